"""What all commands on the gradebook share, and two of them: `override` and `extend`."""

import getpass
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

import click

from grader.assignment import load_assignment, require_assignments
from grader.errors import InputError
from grader.gradebook.database import FILE_NAME, Database
from grader.gradebook.deadlines import read_time, zoned
from grader.gradebook.grades import Gradebook, read_score
from grader.intake.submission import safe_id
from grader.messages import LANGUAGES
from grader.sheets import write_csv

REGRADE = "Run `grader grade` again to update the pages."

language_option = click.option(
    "--lang",
    "language",
    type=click.Choice(LANGUAGES),
    help="The pages' language. By default, the assignment's.",
)


def open_database(*, create: bool = False) -> Database:
    """It is closed when the command ends."""
    course = course_here()
    if not create and not (course / FILE_NAME).exists():
        raise InputError(
            "This course has no gradebook yet. Grade a real class first: "
            "the sample class does not enter it."
        )
    return click.get_current_context().with_resource(Database(course))


def open_gradebook(assignment: str, *, create: bool = False) -> Gradebook:
    loaded = load_assignment(Path.cwd(), assignment)
    return Gradebook(open_database(create=create), loaded)


def author() -> str:
    """Who is running the command, for the history."""
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "staff"


def usable_cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return usable or 1


def course_here() -> Path:
    course = Path.cwd().resolve()
    require_assignments(course)
    return course


def in_ci() -> bool:
    return any(
        os.environ.get(name, "").lower() not in ("", "0", "false")
        for name in ("CI", "GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY")
    )


def print_csv(rows: Iterable[Iterable[object]]) -> None:
    click.echo(write_csv(rows).decode("utf-8-sig").replace("\r\n", "\n"), nl=False)


def count_or_list(remark: str, items: Sequence[str]) -> str:
    return f"{remark}: {len(items)}" if in_ci() else f"{remark} ({len(items)}): {', '.join(items)}"


# Unknown options are let through so that a negative score gets its own message.
@click.command(context_settings={"ignore_unknown_options": True})
@click.argument("assignment")
@click.argument("student", required=False)
@click.argument("exercise", required=False)
@click.argument("score", required=False)
@click.option("--reason", default="", help="Why. The student reads this in the feedback.")
@click.option("--clear", is_flag=True, help="Give the exercise back to the tests.")
@click.option("--group", is_flag=True, help="Also for those who share the student's work.")
@click.option("--history", is_flag=True, help="List the marks ever set, and change nothing.")
def override_command(
    assignment: str,
    student: str | None,
    exercise: str | None,
    score: str | None,
    reason: str,
    clear: bool,
    group: bool,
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
    book = open_gradebook(assignment)
    students = book.students() if student is None else [book.people.require(student, assignment)]
    if history or exercise is None:
        lines = _history(book, students, exercise and book.exercise(exercise).id)
        click.echo("\n".join(lines) or "No marks have been set by hand.")
        return
    [student], marked = students, book.exercise(exercise)
    if clear and marked.id not in book.grade(student, outline=True).marks:
        raise InputError(f"{student} has no mark for {marked.id}. --history lists the marks.")
    points = None if score is None else read_score(score)
    students = book.teammates(student) if group else students
    book.mark(students, marked, points, reason.strip(), author())
    now = "is back with the tests" if clear else f"is {points:g} of {marked.points:g}"
    who = ", ".join(students)
    click.echo(f"{who}: {marked.id} {now}. {REGRADE}")


def _history(book: Gradebook, students: list[str], exercise: str | None) -> list[str]:
    lines = []
    for student in students:
        marks, latest = book.grade(student, outline=True).marks, book.latest_markings(student)
        for each in book.markings(student):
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


@click.command()
@click.argument("assignment")
@click.argument("student", required=False)
@click.argument("until", nargs=-1)
@click.option("--clear", is_flag=True, help="Take the extension back.")
@click.option("--group", is_flag=True, help="Also for those who share the student's work.")
def extend_command(
    assignment: str, student: str | None, until: tuple[str, ...], clear: bool, group: bool
) -> None:
    """Give one student a later deadline. With no student, list the extensions.

    The time is in the deadline's zone, or else this machine's, unless it has an offset. A day
    alone means its end.

    \b
    grader extend perceptron 20260001 2027-03-19 18:00
    grader extend perceptron 20260001 "3 days"
    grader extend perceptron 20260001 --clear
    """
    if bool(until) + clear != (student is not None):
        raise InputError("Give a student, and either a time such as 2027-03-19 18:00 or --clear.")
    book = open_gradebook(assignment, create=True)
    if student is None:
        lines = [_due(book, each) for each in book.students() if book.extension(each)]
        click.echo("\n".join(lines) or "Nobody has an extension.")
        return
    known = book.people.find(student, assignment)
    student = known or (student.strip() and safe_id(student.strip()))
    teammates, deadline = book.teammates(student), book.assignment.spec.deadline
    earlier = {each: book.extension(each) for each in (teammates if group else [student])}
    if not student or (clear and not any(earlier.values())):
        raise InputError(f"{student!r} is no student with an extension. Check the id.")
    time = None if clear else read_time(" ".join(until), deadline)
    book.extend(student, time, author(), with_group=group)
    if not known:
        click.echo(f"{student} is new to the gradebook, so check the spelling.")
    for each, before in earlier.items():
        if time and before and time < before:
            was = f"{zoned(before, deadline):%Y-%m-%d %H:%M}"
            click.echo(f"This shortens an extension that ran to {was}. `grader undo` restores it.")
        click.echo(_due(book, each))
    if others := [each for each in teammates if each not in earlier]:
        click.echo(f"Nothing changes for {', '.join(others)}. Add --group to include them.")


def _due(book: Gradebook, student: str) -> str:
    deadline = book.assignment.spec.deadline
    if not (time := book.extension(student) or (deadline and deadline.at)):
        return f"{student}: no deadline"
    time = zoned(time, deadline)
    zone = deadline.timezone if deadline else time.tzname()
    return f"{student}: due {time:%a %Y-%m-%d %H:%M:%S} ({zone})"
