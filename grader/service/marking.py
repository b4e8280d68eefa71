"""Marking by hand, one question at a time: a written answer, or an override of the tests."""

import re
import time
from dataclasses import dataclass

from starlette.responses import Response

from grader.assignment import Exercise
from grader.gradebook.grades import MarkConflict, Marking
from grader.messages import Text, say
from grader.reports.html import number
from grader.service.context import Context, Refusal, not_found
from grader.service.staff import named_student

COMMENTS_OFFERED = 12
LONGEST_COMMENT = 2000
SECONDS_RESERVED = 300


@dataclass
class Draft:
    """What the form holds."""

    score: str = ""
    comment: str = ""
    criteria: tuple[int, ...] = ()


@dataclass
class WrittenAnswer:
    student: str
    is_marked: bool


def show(visit: Context) -> Response:
    exercise = _exercise(visit)
    answers = _answers(visit, exercise)
    if visit.field("student"):
        return _form(visit, exercise, named_student(visit), answers)
    if student := _next_student(visit, exercise, answers):
        return visit.redirect("staff", visit.edition.name, "mark", exercise.id, student=student)
    return visit.page("marked.html", exercise=exercise, answers=answers)


def save(visit: Context) -> Response:
    book, exercise, student = visit.edition.book, _exercise(visit), named_student(visit)
    ticked = visit.form.getlist("criteria")
    criteria = tuple(each for each in range(len(exercise.rubric)) if str(each) in ticked)
    draft = Draft(visit.field("score"), visit.field("comment"), criteria)
    attempt = book.attempts.get(visit.field("attempt"))
    if not re.fullmatch(r"\d{1,18}", visit.field("seen")) or (
        attempt and attempt.student != student
    ):
        raise Refusal(400, say("service.bad_form"))
    try:
        score = None if visit.field("clear") else _score(exercise, draft)
        book.mark(
            *(student, exercise, score, "" if score is None else draft.comment, visit.person.id),
            seen=int(visit.field("seen")),
            attempt=attempt,
            criteria=() if score is None else criteria,
        )
    except MarkConflict as conflict:
        answers = _answers(visit, exercise)
        return _form(visit, exercise, student, answers, draft, conflict=conflict.current)
    except Refusal as refusal:
        answers = _answers(visit, exercise)
        return _form(visit, exercise, student, answers, draft, mistake=refusal.why)
    name = visit.edition.name
    if exercise.manual and score is not None:
        return visit.redirect("staff", name, "mark", exercise.id, after=student)
    return visit.redirect("staff", name, "student", student=student, done="saved")


def _exercise(visit: Context) -> Exercise:
    for exercise in visit.edition.spec.exercises:
        if exercise.id == visit.request.path_params["exercise"]:
            return exercise
    raise not_found()


def _score(exercise: Exercise, draft: Draft) -> float:
    if draft.criteria and not draft.score:
        score = round(sum(exercise.rubric[each].points for each in draft.criteria), 2)
    elif re.fullmatch(r"\d+|\d*[.,]\d\d?", draft.score):
        score = float(draft.score.replace(",", "."))
    else:
        score = -1
    if not 0 <= score <= exercise.points:
        raise Refusal(400, say("service.bad_score", points=number(exercise.points)))
    if len(draft.comment) > LONGEST_COMMENT:
        raise Refusal(400, say("service.long_comment", count=LONGEST_COMMENT))
    if not draft.comment and (score < exercise.points or not exercise.manual):
        raise Refusal(400, say("service.no_comment"))
    return score


def _answers(visit: Context, exercise: Exercise) -> list[WrittenAnswer]:
    """Everyone who wrote something. A mark from before a resubmission needs another look."""
    answers = []
    for entry, standing in visit.edition.book.outlines() if exercise.manual else ():
        tested = standing.result.exercises.get(exercise.id) if standing else None
        mark = entry.marks.get(exercise.id)
        if mark or (tested and tested.written):
            answers.append(WrittenAnswer(entry.student, is_marked=bool(mark and not mark.stale)))
    return answers


def _next_student(visit: Context, exercise: Exercise, answers: list[WrittenAnswer]) -> str | None:
    """An answer that a colleague has open comes last."""
    taken, after = _open_elsewhere(visit, exercise), visit.field("after")
    unmarked = [each.student for each in answers if not each.is_marked]
    return min(unmarked, key=lambda each: (each in taken, each <= after, each), default=None)


def _open_elsewhere(visit: Context, exercise: Exercise) -> dict[str, str]:
    """Who else is marking, by student."""
    return {
        student: marker
        for (*question, marker), (student, since) in visit.service.being_marked.copy().items()
        if question == [visit.edition.name, exercise.id]
        and marker != visit.person.id
        and time.monotonic() - since < SECONDS_RESERVED
    }


def _form(
    visit: Context,
    exercise: Exercise,
    student: str,
    answers: list[WrittenAnswer],
    draft: Draft | None = None,
    *,
    conflict: Marking | None = None,
    mistake: Text | None = None,
) -> Response:
    book = visit.edition.book
    current = conflict or book.decisions.latest_markings(student).get(exercise.id)
    entry = book.entry(student)
    standing = book.standing(entry, outline=True)
    marker = (visit.edition.name, exercise.id, visit.person.id)
    visit.service.being_marked[marker] = student, time.monotonic()
    if draft is None and current and current.score is not None:
        criteria = tuple(map(int, current.criteria.split()))
        draft = Draft(str(number(current.score)), current.reason, criteria)
    return visit.page(
        "marking.html",
        409 if conflict else 400 if mistake else 200,
        exercise=exercise,
        entry=entry,
        tested=standing and standing.result.exercises.get(exercise.id),
        answers=answers,
        draft=draft or Draft(),
        current=current,
        # After a slip, a colleague's new mark has not been pointed out, so it is still unseen.
        seen=visit.field("seen") if mistake else current.number if current else 0,
        conflict=conflict,
        mistake=mistake,
        colleague=_open_elsewhere(visit, exercise).get(student),
        comments=book.decisions.comments(exercise.id, COMMENTS_OFFERED),
    )
