"""The JSON API, which docs/api.md describes."""

from dataclasses import asdict
from datetime import datetime

from starlette.responses import JSONResponse, Response

from grader.assignment import Exercise, Spec
from grader.gradebook.attempts import Attempt
from grader.gradebook.deadlines import zoned
from grader.messages import joined, pick, say
from grader.reports.html import printable
from grader.results import Grade
from grader.service.context import Context
from grader.service.student import accept_upload
from grader.service.views import AssignmentStatus, AttemptView

Json = dict[str, object]


def assignments(context: Context) -> Response:
    student = "" if context.is_staff else context.person.id
    assignments = context.course.assignments.values()
    listed = [
        {
            "name": own.assignment.name,
            "title": pick(own.assignment.spec.title, context.language),
            "due": own.due and _time(own.due, own.assignment.spec),
            "released": own.is_released,
            "attempts_left": own.attempts_left,
            "submission": own.counted and own.counted.public_id,
            "score": own.grade.score if student and own.grade else None,
        }
        for own in (AssignmentStatus(each, student, context.now) for each in assignments)
    ]
    return JSONResponse({"assignments": listed})


def hand_in(context: Context) -> Response:
    attempt = accept_upload(context, [context.one_file("file")])
    return JSONResponse(_acknowledgement(context, attempt), 202)


def submission(context: Context) -> Response:
    seen = AttemptView(context, context.attempt)
    answer = _acknowledgement(context, context.attempt) | {"state": seen.state}
    if seen.state == "done" and seen.grade:
        answer |= {"late": seen.receipt.is_late, "counts": seen.receipt.counts}
        answer |= _result(context, seen, seen.grade)
    return JSONResponse(answer)


def _acknowledgement(context: Context, attempt: Attempt) -> Json:
    files = context.book.attempts.hashes(attempt)
    receipt = {
        "received_at": _time(attempt.received_at, context.assignment.spec),
        "sha256": next(iter(files.values())) if len(files) == 1 else attempt.checksum,
        "files": list(files),
    }
    return {"id": attempt.public_id, "assignment": context.assignment.name, "receipt": receipt}


def _result(context: Context, seen: AttemptView, grade: Grade) -> Json:
    result, spec, language = grade.result, context.assignment.spec, context.language
    is_scored = seen.reader != "public"
    incidents = (each for cell in result.cells for each in cell.incidents)
    # `submit()` shows no code, so it would not say why a right answer is missing.
    notes = result.notes + [each.advice for each in incidents if each.kind == "newer_python"][:1]
    if result.status == "grader_error":
        notes += [say("page.grader_error_why"), say("page.grader_error_next")]
    if seen.lateness:
        way_back = [say("service.way_back_at_link")] if seen.way_back else []
        notes.insert(0, joined([say("service.was_late"), seen.lateness, *way_back]))
    exercises = {
        each.id: _tested(each, grade, language) | (_scored(each, grade) if is_scored else {})
        for each in spec.exercises
        if each.id in result.exercises
    }
    answer: Json = {
        "status": result.status,
        "notes": [printable(pick(note, language)) for note in notes],
        "exercises": exercises,
    }
    if is_scored:
        answer.update(score=grade.score, max_score=spec.max_score)
        answer.update(penalty_percent=grade.penalty_percent)
        answer.update(late_days=grade.late_days and asdict(grade.late_days))
    return answer


def _tested(exercise: Exercise, grade: Grade, language: str) -> Json:
    tested = grade.result.exercises[exercise.id]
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


def _scored(exercise: Exercise, grade: Grade) -> Json:
    mark = grade.marks.get(exercise.id)
    return {
        "score": None if exercise.id in grade.awaiting_marks else grade.score_of(exercise.id),
        "max_score": exercise.points,
        "extra_credit": exercise.extra_credit,
        "comment": mark.reason if mark else "",
        "mark_is_stale": bool(mark and mark.stale),
    }


def _time(time: datetime, spec: Spec) -> str:
    return zoned(time, spec.deadline).isoformat(timespec="seconds")
