"""`grader override`: set, clear and list marks by hand."""

import re

import click

from grader.cli.shared import author, open_gradebook
from grader.errors import InputError
from grader.gradebook import Gradebook


# Unknown options are let through so that a negative score gets its own message.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("assignment")
@click.argument("student", required=False)
@click.argument("exercise", required=False)
@click.argument("score", required=False)
@click.option("--reason", default="", help="Why. The student reads this in the feedback.")
@click.option("--clear", is_flag=True, help="Give the exercise back to the tests.")
@click.option("--history", is_flag=True, help="List the marks ever set, and change nothing.")
def command(
    assignment: str,
    student: str | None,
    exercise: str | None,
    score: str | None,
    reason: str,
    clear: bool,
    history: bool,
) -> None:
    """Set a student's mark for one exercise by hand. Regrading never changes it.

    \b
    grader override perceptron 20260001 xor 7.5 --reason "Right idea, one slip."
    grader override perceptron 20260001 xor --clear
    grader override perceptron [20260001 [xor]] --history
    """
    if (score is not None) + clear + history != 1 or not (history or exercise):
        raise InputError("Give STUDENT EXERCISE and one of SCORE, --clear and --history.")
    if score is not None and not reason.strip():
        raise InputError('Say why, for the student to read: add --reason "...".')
    with open_gradebook(assignment) as book:
        students = book.students.ids() if student is None else [_known(book, student)]
        if history or exercise is None:
            lines = _history(book, students, exercise and book.exercise(exercise).id)
            click.echo("\n".join(lines) or "No marks have been set by hand.")
            return
        [student], marked = students, book.exercise(exercise)
        if clear and marked.id not in book.entry(student).marks:
            raise InputError(f"{student} has no mark for {marked.id}. --history lists the marks.")
        points = None if score is None else _number(score)
        book.mark(student, marked, points, reason.strip(), author())
        now = "is back with the tests" if clear else f"is {points:g} of {marked.points:g}"
        click.echo(f"{student}: {marked.id} {now}. Run `grader grade` again to update the pages.")


def _known(book: Gradebook, typed: str) -> str:
    if (student := book.students.find(typed)) is None:
        raise InputError(
            f"The gradebook has no student {typed!r} for {book.assignment.name}. "
            "Use an id from grades.csv, or grade with --roster to add those who did not submit."
        )
    return student


def _number(typed: str) -> float:
    if not re.fullmatch(r"-?(\d+|\d*[.,]\d\d?)", typed.strip()):
        raise InputError(f"{typed!r} is no score. Give a number such as 7 or 7.25.")
    return float(typed.replace(",", ".")) + 0  # The sum turns -0 into 0.


def _history(book: Gradebook, students: list[str], exercise: str | None) -> list[str]:
    lines = []
    for student in students:
        marks, latest = book.entry(student).marks, book.decisions.latest_markings(student)
        for each in book.decisions.markings(student):
            if exercise not in (None, each.exercise):
                continue
            mark = marks.get(each.exercise) if each == latest[each.exercise] else None
            state = "counts, but predates a resubmission" if mark and mark.stale else "counts"
            score = "cleared" if each.score is None else f"{each.score:g}"
            lines.append(
                f"{each.set_at.astimezone():%Y-%m-%d %H:%M}  {student}  {each.exercise}  {score}"
                f"{f' ({state})' if mark else ''}  by {each.author}  {each.reason}".rstrip()
            )
    return lines
