"""The JSON API, which docs/api.md describes."""

from datetime import datetime

from starlette.responses import JSONResponse, Response

from grader.assignment import Exercise, Spec
from grader.gradebook.attempts import Attempt
from grader.gradebook.deadlines import zoned
from grader.messages import pick, say
from grader.reports.exercises import awaits_mark
from grader.reports.html import printable
from grader.results import Standing
from grader.service.context import Context
from grader.service.student import accept_upload, status_of, view

Json = dict[str, object]


def assignments(visit: Context) -> Response:
    listed = []
    for edition in visit.service.course.editions.values():
        own = status_of(edition, "" if visit.is_staff else visit.person.id, visit.now)
        listed.append(
            {
                "name": edition.name,
                "title": pick(edition.spec.title, visit.language),
                "due": own.due and _time(own.due, edition.spec),
                "released": own.is_released,
                "attempts_left": own.attempts_left,
                "submission": own.counted and own.counted.public_id,
            }
        )
    return JSONResponse({"assignments": listed})


def hand_in(visit: Context) -> Response:
    attempt = accept_upload(visit)
    return JSONResponse(_acknowledgement(visit, attempt), 202)


def submission(visit: Context) -> Response:
    answer = _acknowledgement(visit, visit.attempt)
    # Most requests are from someone waiting, and need no more than this.
    if (state := visit.service.dispatcher.follow(visit.edition, visit.attempt)) != "done":
        return JSONResponse(answer | {"state": state})
    seen = view(visit, visit.attempt)
    answer |= {"state": seen.state, "late": seen.receipt.is_late, "counts": seen.receipt.counts}
    if seen.standing and seen.state == "done":
        answer |= _result(visit, seen.standing, is_scored=seen.reader != "public")
    return JSONResponse(answer)


def _acknowledgement(visit: Context, attempt: Attempt) -> Json:
    files = visit.edition.book.attempts.hashes(attempt)
    receipt = {
        "received_at": _time(attempt.received_at, visit.edition.spec),
        "sha256": next(iter(files.values())) if len(files) == 1 else attempt.checksum,
        "files": list(files),
    }
    return {"id": attempt.public_id, "assignment": visit.edition.name, "receipt": receipt}


def _result(visit: Context, standing: Standing, *, is_scored: bool) -> Json:
    result, spec, language = standing.result, visit.edition.spec, visit.language
    notes = list(result.notes)
    if result.status == "grader_error":
        notes += [say("page.grader_error_why"), say("page.grader_error_next")]
    exercises = {
        each.id: _tested(each, standing, language) | (_scored(each, standing) if is_scored else {})
        for each in spec.exercises
        if each.id in result.exercises
    }
    answer: Json = {
        "status": result.status,
        "notes": [printable(pick(note, language)) for note in notes],
        "exercises": exercises,
    }
    if is_scored:
        answer |= {
            "score": standing.score,
            "max_score": spec.max_score,
            "penalty_percent": standing.penalty_percent,
        }
    return answer


def _tested(exercise: Exercise, standing: Standing, language: str) -> Json:
    tested = standing.result.exercises[exercise.id]
    checks = [
        {
            "title": pick(check.title, language),
            "outcome": check.outcome,
            "reason": printable(pick(check.failure.reason, language)) if check.failure else "",
        }
        for check in tested.checks
    ]
    hints = [printable(pick(hint.text, language)) for hint in tested.hints]
    return {"title": pick(exercise.title, language), "checks": checks, "hints": hints}


def _scored(exercise: Exercise, standing: Standing) -> Json:
    mark = standing.marks.get(exercise.id)
    return {
        "score": None if awaits_mark(exercise, standing) else standing.score_of(exercise.id),
        "max_score": exercise.points,
        "comment": mark.reason if mark else "",
    }


def _time(time: datetime, spec: Spec) -> str:
    return zoned(time, spec.deadline).isoformat(timespec="seconds")
