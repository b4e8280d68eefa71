"""Marking by hand, one question at a time: a written answer, or an override of the tests."""

import re
import time
from contextlib import suppress
from dataclasses import dataclass

from starlette.responses import Response

from grader.assignment import Exercise
from grader.errors import InputError
from grader.gradebook.comments import Comments
from grader.gradebook.grades import Gradebook, MarkConflict, Marking, read_score
from grader.messages import Text, say
from grader.reports.html import ByteBudget, number
from grader.reports.listing import guidance, listing, written_answer
from grader.results import Grade, Result
from grader.service.context import Context, Refusal, found
from grader.service.course import LoadedAssignment
from grader.service.staff import ClassList

CODE_BYTES = 100_000
LONGEST_COMMENT = 2000
SECONDS_RESERVED = 300
# An answer that is no string is kept as its description. Every plot reads `<Figure ...>`.
_ABRIDGED = re.compile(r"<\w|\.\.\.|…")


@dataclass
class Draft:
    """What the form holds."""

    score: str = ""
    comment: str = ""
    criteria: tuple[int, ...] = ()
    is_shared: bool = True
    """The others with the same answer get this mark too."""


class Answers:
    """The class's answers to one written question, in the order of the students' ids."""

    def __init__(self, assignment: LoadedAssignment, exercise: Exercise) -> None:
        self._book, self._exercise = assignment.book, exercise.id
        self.class_list = ClassList(assignment, late_days=0)  # Penalties do not matter here.
        self._grades = {
            grade.id: grade
            for grade in self.class_list.grades
            if exercise.manual and (exercise.id in grade.marks or self._wording(grade.result))
        }
        self.is_marked = {
            student: exercise.id in grade.marks and not grade.marks[exercise.id].stale
            for student, grade in self._grades.items()
        }
        """A mark from before a resubmission is not enough."""

    def before(self, student: str) -> str:
        return max((each for each in self._grades if each < student), default="")

    def after(self, student: str) -> str:
        return min((each for each in self._grades if each > student), default="")

    def equal_to(self, student: str) -> list[str]:
        """The others with the same answer, unless they were given a different mark for it."""
        if not (own := self._grades.get(student)) or not (wording := self._wording(own.result)):
            return []
        if not own.result.exercises[self._exercise].answer_cells and _ABRIDGED.search(wording):
            return []
        team = self._book.teammates(student)
        return [
            other
            for other, grade in self._grades.items()
            if other not in team
            and self._wording(grade.result) == wording
            and (not self.is_marked[other] or self._have_one_mark(own, grade))
        ]

    def _have_one_mark(self, one: Grade, other: Grade) -> bool:
        return one.marks.get(self._exercise) == other.marks.get(self._exercise)

    def _wording(self, result: Result) -> str:
        tested = result.exercises.get(self._exercise)
        return (tested.written or "").strip() if tested else ""


def show(context: Context) -> Response:
    """The student who is named, or else the next answer that has no mark."""
    exercise = _exercise(context)
    if context.field("student"):
        return _form(context, exercise, context.student)
    answers = Answers(context.assignment, exercise)
    taken, after = _open_elsewhere(context, exercise), context.field("after")
    if unmarked := [student for student, is_marked in answers.is_marked.items() if not is_marked]:
        student = min(unmarked, key=lambda each: (each in taken, each <= after, each))
        return context.to_staff_page("mark", exercise.id, student=student, back=after)
    previous = after or max(answers.is_marked, default="")
    return context.page("marked.html", exercise=exercise, answers=answers, previous=previous)


def save(context: Context) -> Response:
    book, exercise, student = context.book, _exercise(context), context.student
    ticked = context.form.getlist("criteria")
    criteria = tuple(each for each in range(len(exercise.rubric)) if str(each) in ticked)
    draft = Draft(context.field("score"), context.field("comment"), criteria)
    draft.is_shared = bool(context.field("equal"))
    attempt = book.attempts.get(context.field("attempt"), student)
    seen = context.field("seen")
    if not re.fullmatch(r"\d{1,18}", seen) or (context.field("attempt") and not attempt):
        raise Refusal(400, say("service.bad_form"))
    try:
        score = None if context.field("clear") else _score(exercise, draft)
        kept = Draft() if score is None else draft
        mark = exercise, score, kept.comment, context.person.id
        with book.database.transaction():
            students = [student, *_teammates(book, student, exercise)]
            # After a resubmission, the answer that was read is not the one that others equal.
            if attempt == book.counted(student):
                attempt = None  # Each mark is about that student's own attempt.
                if draft.is_shared:
                    students += Answers(context.assignment, exercise).equal_to(student)
            book.mark(students, *mark, seen=int(seen), attempt=attempt, criteria=kept.criteria)
    except MarkConflict as conflict:
        return _form(context, exercise, student, draft, conflict=conflict.current)
    except Refusal as refusal:
        return _form(context, exercise, student, draft, mistake=refusal.why)
    if not exercise.manual:
        return context.report_act_on("student", student=student)
    if then := student if score is None else context.field("then"):
        return context.to_staff_page("mark", exercise.id, student=then)
    return context.to_staff_page("mark", exercise.id, after=student)


def comments(context: Context) -> Response:
    exercise = _exercise(context)
    offered = Comments(context.book, exercise.id).offered()
    return context.page("comments.html", exercise=exercise, comments=offered)


def change_comment(context: Context) -> Response:
    exercise, old, new = _exercise(context), context.field("old"), context.field("comment")
    book, author = context.book, context.person.id
    known = Comments(book, exercise.id)
    with book.database.transaction():
        if old not in known.offered():
            raise Refusal(409, say("service.comment_gone"))
        if context.field("remove"):
            known.retire(old, author)
        elif not new:
            raise Refusal(400, say("service.no_comment"))
        elif len(new) > LONGEST_COMMENT:
            raise Refusal(400, say("service.long_comment", count=LONGEST_COMMENT))
        elif new != old:
            known.reword(old, new, author)
    return context.report_act_on("mark", exercise.id, "comments", student=context.field("student"))


def _exercise(context: Context) -> Exercise:
    return found(context.book.exercises.get(context.request.path_params["exercise"]))


def _score(exercise: Exercise, draft: Draft) -> float:
    score = -1.0
    if draft.criteria and not draft.score:
        score = round(sum(exercise.rubric[each].points for each in draft.criteria), 2)
    with suppress(InputError):
        score = read_score(draft.score)
    if not 0 <= score <= exercise.points:
        raise Refusal(400, say("service.bad_score", points=number(exercise.points)))
    if len(draft.comment) > LONGEST_COMMENT:
        raise Refusal(400, say("service.long_comment", count=LONGEST_COMMENT))
    if not draft.comment and (score < exercise.points or not exercise.manual):
        raise Refusal(400, say("service.no_comment"))
    return score


def _teammates(book: Gradebook, student: str, exercise: Exercise) -> list[str]:
    """Those who share the student's mark for a written answer. An override is for one student.

    Whoever has another attempt that counts, or another score, as from a regrade, keeps their own.
    """

    def score(member: str) -> float | None:
        mark = book.grade(member, outline=True).marks.get(exercise.id)
        return mark.score if mark and not mark.stale else None

    def work(member: str) -> str | None:
        attempt = book.counted(member)
        return attempt.work if attempt else None

    others = book.teammates(student)[1:] if exercise.manual else []
    with_same_work = (each for each in others if work(each) == work(student))
    return [each for each in with_same_work if score(each) in (None, score(student))]


def _open_elsewhere(context: Context, exercise: Exercise) -> dict[str, str]:
    """The students whose answer a colleague has open, each with that colleague."""
    return {
        student: marker
        for (*question, marker), (student, since) in context.service.being_marked.copy().items()
        if question == [context.assignment.name, exercise.id]
        and marker != context.person.id
        and time.monotonic() - since < SECONDS_RESERVED
    }


def _marked_earlier(book: Gradebook, student: str, marking: Marking) -> Result | None:
    """The result of the attempt that a mark was given to."""
    attempts = (each for each in book.attempts.of(student) if each.checksum == marking.checksum)
    return next(map(book.results.read, attempts), None)


def _form(
    context: Context,
    exercise: Exercise,
    student: str,
    draft: Draft | None = None,
    *,
    conflict: Marking | None = None,
    mistake: Text | None = None,
) -> Response:
    book = context.book
    with book.database.lock:  # The form must name the very attempt and mark that it shows.
        current = book.latest_markings(student).get(exercise.id)
        attempt, grade = book.counted(student), book.grade(student)
    marker = (context.assignment.name, exercise.id, context.person.id)
    context.service.being_marked[marker] = student, time.monotonic()
    is_unsaved = draft is not None
    if draft is None and current and current.score is not None:
        criteria = tuple(map(int, current.criteria.split()))
        draft = Draft(str(number(current.score)), current.reason, criteria)
    answers, mark = Answers(context.assignment, exercise), grade.marks.get(exercise.id)
    back = context.field("back")
    return context.page(
        "marking.html",
        409 if conflict else 400 if mistake else 200,
        exercise=exercise,
        grade=grade,
        attempt=attempt,
        tested=grade.result.exercises.get(exercise.id),
        earlier=current and mark and mark.stale and _marked_earlier(book, student, current),
        code=lambda language: listing(grade.result, language, ByteBudget(CODE_BYTES)),
        written_answer=written_answer,
        guidance=guidance(book.assignment.master, exercise.id),
        answers=answers,
        teammates=_teammates(book, student, exercise),
        previous=back if back != student and back in answers.is_marked else answers.before(student),
        draft=draft or Draft(),
        is_unsaved=is_unsaved,
        current=current,
        # A form sent back for a typing mistake shows no colleague's new mark, so none is seen.
        seen=context.field("seen") if mistake else getattr(conflict or current, "number", 0),
        conflict=conflict,
        mistake=mistake,
        colleague=_open_elsewhere(context, exercise).get(student),
        comments=Comments(book, exercise.id).offered(),
    )
