"""The commands that say who is who, whose work is whose, and which of it counts."""

from collections.abc import Iterable
from pathlib import Path

import click

from grader.assignment import assignment_names, load_assignment
from grader.cli.gradebook import (
    REGRADE,
    author,
    count_or_list,
    open_database,
    open_gradebook,
    print_csv,
)
from grader.errors import InputError
from grader.gradebook.deadlines import zoned
from grader.gradebook.grades import MOST_GRANTED, Gradebook, StudentRecord
from grader.gradebook.invitations import Invitations
from grader.gradebook.people import Identity, People
from grader.intake.submission import UNPRINTABLE, clean_name
from grader.lms.importing import assign, discard, movable_files, waiting_files
from grader.lms.roster import add_student, enrol, join_students, read_groups, read_roster
from grader.messages import pick, say


@click.command()
@click.argument("roster", type=Path, required=False)
@click.option("--add", metavar="ID", help="Put one student on the roster, or rename one.")
@click.option("--name", default="", help="That student's name.")
@click.option("--email", default="", help="That student's address, for mailing their link.")
def people_command(roster: Path | None, add: str | None, name: str, email: str) -> None:
    """List the course's people as CSV, or add to them from a ROSTER.

    A roster only adds. To take a student out, use `grader drop`.
    """
    if (roster and add is not None) or ((name or email) and add is None):
        raise InputError("Give a ROSTER, or --add ID with --name NAME, or neither.")
    if add is not None and not add.strip():
        raise InputError(say("people.empty_id"))
    sheet = read_roster(roster) if roster else None
    database = open_database(create=bool(sheet or add))
    if sheet:
        students = set(enrol(database, sheet, author()))
        after = People.of(database)
        click.echo(f"Students on this roster: {len(students)}. On any: {len(after.roster)}.")
        if others := sorted(set(after.everyone()) - students - after.dropped):
            click.echo(count_or_list("In the course and not on this roster", others))
    elif add:
        student = add_student(database, add, name, email.strip(), author())
        click.echo(f"{student} is on the roster.")
    else:
        _print_people(People.of(database))


def _print_people(people: People) -> None:
    rows = [("id", "name", "role", "identities")]
    invitations = Invitations(people.database)
    linked = invitations.counts()
    for student in people.everyone():
        role = "student" if student in people.roster else "not on a roster"
        known = people.known_as(student) + ["link"] * (student in linked)
        role = "dropped" if student in people.dropped else role
        rows.append((student, people.name(student), role, " ".join(sorted(known))))
    rows += [(name, name, "staff", "link") for name in sorted(invitations.counts(is_staff=True))]
    print_csv(rows)


@click.command()
@click.argument("student")
@click.option("--clear", is_flag=True, help="Take the student back in.")
def drop_command(student: str, clear: bool) -> None:
    """Take a student out of every list, statistic and export. Their work is kept."""
    people = People.of(open_database())
    student = people.require(student)
    people.set_dropped(student, not clear, author())
    click.echo(f"{student} is {'back in the course' if clear else 'dropped'}. {REGRADE}")


@click.command()
@click.argument("assignment", required=False)
def waiting_command(assignment: str | None) -> None:
    """List the files that match nobody for certain. They are not graded until they are assigned."""
    database = open_database()
    names = [assignment] if assignment else assignment_names(Path.cwd())
    books = [Gradebook(database, load_assignment(Path.cwd(), name)) for name in names]
    lines = [
        f"{book.assignment.name}  #{file.number}  {pick(text, 'en')}"
        for book in books
        for file, text in waiting_files(book).items()
    ]
    if lines:
        lines.append("Next: `grader assign ASSIGNMENT FILE STUDENT`, or `grader discard`.")
    _echo(lines or ["No file is waiting."])


@click.command()
@click.argument("assignment")
@click.argument("file")
@click.argument("students", nargs=-1, required=True)
def assign_command(assignment: str, file: str, students: tuple[str, ...]) -> None:
    """Say whose a FILE is, by its name or by its number in `grader waiting`.

    In the place of FILE, a student's id joins that student to another, in every assignment.

    \b
    grader assign perceptron Untitled.ipynb 20260001
    grader assign perceptron '#17' 20260001 20260002
    grader assign perceptron kim~2 kim
    """
    book = open_gradebook(assignment)
    people = book.people
    owners = people.require_all(students, assignment)
    if identities := _files_called(book, file):
        assign(book, identities, owners, author())
        lines = [f"{file} now belongs to {' and '.join(owners)}."]
        moved = {each.number for each in identities}
        for owner in owners:
            if any(each.identity not in moved for each in book.attempts.of(owner)):
                lines.append(f"{owner} has other work too. `grader attempts` shows which counts.")
    elif (old := people.find(file, assignment)) and len(owners) == 1:
        join_students(people, old, owners[0], author())
        lines = [f"{old} and {owners[0]} are one student now, in every assignment."]
    else:
        raise InputError(f"{file!r} is no file of {assignment}. `grader waiting` lists them.")
    _echo([*lines, REGRADE])


@click.command()
@click.argument("assignment")
@click.argument("files", nargs=-1, required=True)
def discard_command(assignment: str, files: tuple[str, ...]) -> None:
    """Take FILES off the waiting list. They are kept, and `grader undo` brings them back."""
    book = open_gradebook(assignment)
    identities: list[Identity] = []
    for file in files:
        if not (found := _files_called(book, file)):
            raise InputError(f"{file!r} is not waiting. `grader waiting` lists what is.")
        identities += [each for each in found if each not in identities]
    discard(book, identities, author())
    click.echo(f"Discarded {len(identities)}. {REGRADE}")


def _files_called(book: Gradebook, typed: str) -> list[Identity]:
    """By number, or by name: a waiting file's if there is one, or else one that has an owner."""
    people, typed = book.people, clean_name(typed).rstrip("/")
    files = movable_files(book)
    named = [
        each for each in files if typed in (f"#{each.number}", each.label, *each.label.split(", "))
    ]
    waiting = [each for each in book.attempts.waiting() if each in named or each.handle == typed]
    found = waiting or named
    if len({tuple(people.owners[each.number]) or each.number for each in found}) > 1:
        numbers = ", ".join(f"#{each.number}" for each in found)
        raise InputError(f"Several files are called {typed!r}. Give one's number: {numbers}.")
    return found


@click.command()
@click.argument("assignment")
@click.argument("student")
@click.option("--choose", type=int, metavar="N", help="Have attempt N count, whatever comes later.")
@click.option("--latest", is_flag=True, help="Have the latest attempt count again.")
@click.option(
    "--grant", type=click.IntRange(1, MOST_GRANTED), metavar="N", help="Allow N more uploads."
)
def attempts_command(
    assignment: str, student: str, choose: int | None, latest: bool, grant: int | None
) -> None:
    """List a student's attempts, choose the one that counts, or allow more."""
    if latest and choose is not None:
        raise InputError("Give one of --choose and --latest.")
    book = open_gradebook(assignment)
    student = book.people.require(student, assignment)
    attempts = book.attempts.of(student)
    if choose is not None and not 1 <= choose <= len(attempts):
        raise InputError(f"{student} has no attempt {choose}. Leave out --choose to list them.")
    if choose or latest:
        book.choose(student, attempts[choose - 1] if choose else None, author())
    if grant:
        book.grant_attempts(student, grant, author())
    counted, lines = book.counted(student), []
    for number, each in enumerate(attempts, 1):
        result = book.results.read(each, outline=True)
        time = zoned(each.received_at, book.assignment.spec.deadline)
        is_late = StudentRecord(book, student, each).lateness().late
        states = {"held back": each.is_held, "late": is_late, "counts": each == counted}
        lines.append(
            f"{number}  {time:%Y-%m-%d %H:%M}  "
            f"{each.source} #{each.identity}  {', '.join(book.attempts.hashes(each))}  "
            f"{f'{result.score:g}' if result.status == 'graded' else result.status}  "
            + ", ".join(state for state, holds in states.items() if holds)
        )
    _echo([*lines, f"Uploads left: {book.attempts_left(student)}."])
    if choose or latest:
        click.echo(REGRADE)


@click.command()
@click.argument("assignment")
@click.argument("students", nargs=-1)
@click.option("--list", "sheet", type=Path, metavar="FILE", help="A roster with a column Group.")
def group_command(assignment: str, students: tuple[str, ...], sheet: Path | None) -> None:
    """Put STUDENTS into a group, whose work counts for each of them. With none, list the groups.

    One student alone leaves their group.
    """
    if students and sheet:
        raise InputError("Give students or --list, not both.")
    typed = read_groups(sheet) if sheet else [list(students)] if students else []
    book = open_gradebook(assignment)
    if typed:
        book.set_groups([book.people.require_all(each, assignment) for each in typed], author())
    groups = book.groups()
    _echo([" + ".join(each) for each in groups] or ["There are no groups."])


@click.command()
@click.argument("assignment", required=False)
def history_command(assignment: str | None) -> None:
    """List what staff have done, in the whole course or in one assignment."""
    name = assignment and load_assignment(Path.cwd(), assignment).name
    lines = [
        f"{act.number}  {act.time.astimezone():%Y-%m-%d %H:%M}  {act.author}  "
        f"{act.assignment or '(course)'}  {act.kind}  {act.summary}"
        + (" (undone)" if act.is_undone else "")
        for act in open_database().acts()
        if not name or act.assignment in ("", name)
    ]
    _echo(lines or ["Nothing has been done yet."])


@click.command()
@click.argument("number", metavar="[ACT]", type=click.IntRange(1, 10**15), required=False)
def undo_command(number: int | None) -> None:
    """Undo an act, such as an import, a roster or a mark, by its number in `grader history`.

    By default it is the last thing that staff did. Undoing is an act too, and can be undone.
    """
    database = open_database()
    if not (number := number or database.last_act()):
        raise InputError("Nothing has been done yet.")
    act = database.undo(number, author())
    _echo([f"Undid act {act.number} ({act.kind}): {act.summary}", REGRADE])


@click.command()
@click.argument("number", metavar="ACT", type=click.IntRange(1, 10**15))
def accept_command(number: int) -> None:
    """Let an import count that was held back as probably the wrong assignment."""
    database = open_database()
    if (act := database.act(number)).kind != "import":
        raise InputError(f"Act {number} is no import. `grader history` lists them.")
    book = Gradebook(database, load_assignment(Path.cwd(), act.assignment))
    book.attempts.accept_import(number, author())
    click.echo(f"Import {number} counts now. {REGRADE}")


def _echo(lines: Iterable[str]) -> None:
    """Names come from students, and must not steer the terminal."""
    for line in lines:
        click.echo(UNPRINTABLE.sub("_", line).rstrip())
