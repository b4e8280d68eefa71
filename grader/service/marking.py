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


def show(context: Context) -> Response:
    exercise = _exercise(context)
    answers = _answers(context, exercise)
    if context.field("student"):
        return _form(context, exercise, named_student(context), answers)
    if student := _next_student(context, exercise, answers):
        return context.redirect(
            "staff", context.assignment.name, "mark", exercise.id, student=student
        )
    return context.page("marked.html", exercise=exercise, answers=answers)


def save(context: Context) -> Response:
    book, exercise, student = context.assignment.book, _exercise(context), named_student(context)
    ticked = context.form.getlist("criteria")
    criteria = tuple(each for each in range(len(exercise.rubric)) if str(each) in ticked)
    draft = Draft(context.field("score"), context.field("comment"), criteria)
    attempt = book.attempts.get(context.field("attempt"))
    if not re.fullmatch(r"\d{1,18}", context.field("seen")) or (
        attempt and attempt.student != student
    ):
        raise Refusal(400, say("service.bad_form"))
    try:
        score = None if context.field("clear") else _score(exercise, draft)
        book.mark(
            *(student, exercise, score, "" if score is None else draft.comment, context.person.id),
            seen=int(context.field("seen")),
            attempt=attempt,
            criteria=() if score is None else criteria,
        )
    except MarkConflict as conflict:
        answers = _answers(context, exercise)
        return _form(context, exercise, student, answers, draft, conflict=conflict.current)
    except Refusal as refusal:
        answers = _answers(context, exercise)
        return _form(context, exercise, student, answers, draft, mistake=refusal.why)
    name = context.assignment.name
    if exercise.manual and score is not None:
        return context.redirect("staff", name, "mark", exercise.id, after=student)
    return context.redirect("staff", name, "student", student=student, done="saved")


def _exercise(context: Context) -> Exercise:
    for exercise in context.assignment.spec.exercises:
        if exercise.id == context.request.path_params["exercise"]:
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


def _answers(context: Context, exercise: Exercise) -> list[WrittenAnswer]:
    """Everyone who wrote something. A mark from before a resubmission needs another look."""
    answers = []
    for grade in context.assignment.book.outlines() if exercise.manual else ():
        tested = grade.result.exercises.get(exercise.id)
        mark = grade.marks.get(exercise.id)
        if mark or (tested and tested.written):
            answers.append(WrittenAnswer(grade.id, is_marked=bool(mark and not mark.stale)))
    return answers


def _next_student(context: Context, exercise: Exercise, answers: list[WrittenAnswer]) -> str | None:
    """An answer that a colleague has open comes last."""
    taken, after = _open_elsewhere(context, exercise), context.field("after")
    unmarked = [each.student for each in answers if not each.is_marked]
    return min(unmarked, key=lambda each: (each in taken, each <= after, each), default=None)


def _open_elsewhere(context: Context, exercise: Exercise) -> dict[str, str]:
    """Who else is marking, by student."""
    return {
        student: marker
        for (*question, marker), (student, since) in context.service.being_marked.copy().items()
        if question == [context.assignment.name, exercise.id]
        and marker != context.person.id
        and time.monotonic() - since < SECONDS_RESERVED
    }


def _form(
    context: Context,
    exercise: Exercise,
    student: str,
    answers: list[WrittenAnswer],
    draft: Draft | None = None,
    *,
    conflict: Marking | None = None,
    mistake: Text | None = None,
) -> Response:
    book = context.assignment.book
    current = conflict or book.latest_markings(student).get(exercise.id)
    grade = book.grade(student, outline=True)
    marker = (context.assignment.name, exercise.id, context.person.id)
    context.service.being_marked[marker] = student, time.monotonic()
    if draft is None and current and current.score is not None:
        criteria = tuple(map(int, current.criteria.split()))
        draft = Draft(str(number(current.score)), current.reason, criteria)
    return context.page(
        "marking.html",
        409 if conflict else 400 if mistake else 200,
        exercise=exercise,
        grade=grade,
        attempt=book.counted(student),
        tested=grade.result.exercises.get(exercise.id),
        answers=answers,
        draft=draft or Draft(),
        current=current,
        # After a slip, a colleague's new mark has not been pointed out, so it is still unseen.
        seen=context.field("seen") if mistake else current.number if current else 0,
        conflict=conflict,
        mistake=mistake,
        colleague=_open_elsewhere(context, exercise).get(student),
        comments=book.comments(exercise.id, COMMENTS_OFFERED),
    )
