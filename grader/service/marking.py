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


def show(context: Context) -> Response:
    """The student who is named, or else the next answer that has no mark."""
    exercise = _exercise(context)
    if context.field("student"):
        return _form(context, exercise, named_student(context))
    answers = _answers(context, exercise)
    taken, after = _open_elsewhere(context, exercise), context.field("after")
    if unmarked := [student for student, is_marked in answers.items() if not is_marked]:
        student = min(unmarked, key=lambda each: (each in taken, each <= after, each))
        return context.to_staff_page("mark", exercise.id, student=student)
    return context.page("marked.html", exercise=exercise, answers=answers)


def save(context: Context) -> Response:
    book, exercise, student = context.assignment.book, _exercise(context), named_student(context)
    ticked = context.form.getlist("criteria")
    criteria = tuple(each for each in range(len(exercise.rubric)) if str(each) in ticked)
    draft = Draft(context.field("score"), context.field("comment"), criteria)
    attempt = book.attempts.get(context.field("attempt"), student)
    seen = context.field("seen")
    if not re.fullmatch(r"\d{1,18}", seen) or (context.field("attempt") and not attempt):
        raise Refusal(400, say("service.bad_form"))
    try:
        score = None if context.field("clear") else _score(exercise, draft)
        kept = Draft() if score is None else draft
        # A written answer is the whole group's. An override adjusts one member.
        students = book.teammates(student) if exercise.manual else [student]
        mark = students, exercise, score, kept.comment, context.person.id
        book.mark(*mark, seen=int(seen), attempt=attempt, criteria=kept.criteria)
    except MarkConflict as conflict:
        return _form(context, exercise, student, draft, conflict=conflict.current)
    except Refusal as refusal:
        return _form(context, exercise, student, draft, mistake=refusal.why)
    if exercise.manual and score is not None:
        return context.to_staff_page("mark", exercise.id, after=student)
    return context.to_staff_page("student", student=student, done="saved")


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


def _answers(context: Context, exercise: Exercise) -> dict[str, bool]:
    """Whether each student's answer is marked. A mark from before a resubmission is not enough."""
    answers = {}
    for grade in context.assignment.book.outlines() if exercise.manual else ():
        tested, mark = grade.result.exercises.get(exercise.id), grade.marks.get(exercise.id)
        if mark or (tested and tested.written):
            answers[grade.id] = bool(mark and not mark.stale)
    return answers


def _open_elsewhere(context: Context, exercise: Exercise) -> dict[str, str]:
    """The students whose answer a colleague has open, each with that colleague."""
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
        answers=_answers(context, exercise),
        draft=draft or Draft(),
        current=current,
        # A form sent back for a typing mistake does not point out a colleague's new mark.
        seen=context.field("seen") if mistake else current.number if current else 0,
        conflict=conflict,
        mistake=mistake,
        colleague=_open_elsewhere(context, exercise).get(student),
        comments=book.comments(exercise.id, COMMENTS_OFFERED),
    )
