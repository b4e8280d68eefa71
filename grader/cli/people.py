"""The commands that say who is who, whose work is whose, and which of it counts."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import click

from grader.assignment import assignment_names, load_assignment
from grader.cli.gradebook import (
    author,
    count_or_list,
    known_student,
    open_database,
    open_gradebook,
    print_csv,
)
from grader.errors import InputError
from grader.gradebook.deadlines import zoned
from grader.gradebook.grades import Gradebook
from grader.gradebook.history import acting, find_act, history, undo
from grader.gradebook.invitations import Invitations
from grader.gradebook.people import FILE, NUMBER, SELF, SERVICE, TEAM, Identity, People
from grader.intake.submission import UNPRINTABLE, clean_name, safe_id
from grader.lms.enrol import enrol, folded
from grader.lms.identify import spellings
from grader.lms.importing import assign, discard, waiting_files
from grader.lms.roster import read_groups, read_roster
from grader.messages import pick

REGRADE = "Run `grader grade` again to update the pages."


@click.command()
@click.argument("roster", type=Path, required=False)
@click.option("--add", metavar="ID", help="Put one student on the roster, or rename one.")
@click.option("--name", default="", help="That student's name.")
def people_command(roster: Path | None, add: str | None, name: str) -> None:
    """List the course's people as CSV, or add to them from a ROSTER.

    A roster only adds. To take a student out, use `grader drop`.
    """
    if (roster and add is not None) or (name and add is None):
        raise InputError("Give a ROSTER, or --add ID with --name NAME, or neither.")
    if add is not None and not add.strip():
        raise InputError("The id is empty. Write it out.")
    sheet = read_roster(roster) if roster else None
    with open_database(create=bool(sheet or add)) as database:
        people = People.of(database)
        if sheet:
            students = set(enrol(database, sheet, author()))
            after = People.of(database)
            click.echo(f"Students on this roster: {len(students)}. On any: {len(after.roster)}.")
            if others := sorted(set(after.everyone()) - students - after.dropped):
                click.echo(count_or_list("In the course and not on this roster", others))
        elif add:
            student, name = safe_id(add.strip()), clean_name(name.strip())
            alike = [each for each in people.everyone() if folded(each) == folded(student)]
            if alike and student not in alike:
                raise InputError(f"The course has a student {alike[0]}. Spell the id that way.")
            with acting(database, author(), "roster", "", f"{student}: added") as act:
                people.enrol(act, student, name or people.name(student))
            click.echo(f"{student} is on the roster.")
        else:
            _print_people(people)


def _print_people(people: People) -> None:
    rows = [("id", "name", "role", "identities")]
    for student in people.everyone():
        role = "student" if student in people.roster else "not on a roster"
        own = (
            each for each in people.identities_of(student) if each.issuer not in (FILE, SELF, TEAM)
        )
        known = {
            "link" if each.issuer == SERVICE else f"{each.issuer}:{each.handle}" for each in own
        }
        role = "dropped" if student in people.dropped else role
        rows.append((student, people.name(student), role, " ".join(sorted(known))))
    staff = {each.id for each in Invitations(people.database).live() if each.is_staff}
    rows += [(name, name, "staff", "link") for name in sorted(staff)]
    print_csv(rows)


@click.command()
@click.argument("student")
@click.option("--clear", is_flag=True, help="Take the student back in.")
def drop_command(student: str, clear: bool) -> None:
    """Take a student out of every list, statistic and export. Their work is kept."""
    with open_database() as database:
        people = People.of(database)
        student = known_student(people, student)
        if clear != (student in people.dropped):
            raise InputError(f"{student} {'is not' if clear else 'is already'} dropped.")
        people.set_dropped(student, not clear, author())
    click.echo(f"{student} is {'back in the course' if clear else 'dropped'}. {REGRADE}")


@click.command()
@click.argument("assignment", required=False)
def waiting_command(assignment: str | None) -> None:
    """List the files that match nobody for certain. They are not graded until they are assigned."""
    with open_database() as database:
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
    with open_gradebook(assignment) as book:
        people = book.people
        owners = list(dict.fromkeys(known_student(people, each, assignment) for each in students))
        if dropped := sorted(people.dropped & owners):
            raise InputError(f"{dropped[0]} is dropped. First `grader drop {dropped[0]} --clear`.")
        if identities := _files_called(book, file):
            assign(book, identities, owners, author())
            lines = [f"{file} now belongs to {' and '.join(owners)}."]
            lines += [
                f"{owner} has other work too. `grader attempts` shows which counts."
                for owner in owners
                if {each.identity for each in book.attempts.of(owner)}
                - {each.number for each in identities}
            ]
        elif (old := people.find(file, assignment)) and len(owners) == 1:
            _join(people, old, owners[0])
            lines = [f"{old} and {owners[0]} are one student now, in every assignment."]
        else:
            raise InputError(f"{file!r} is no file of {assignment}. `grader waiting` lists them.")
    _echo([*lines, REGRADE])


def _join(people: People, old: str, new: str) -> None:
    """Typing `20260001` for the file `20260001.py` must not join two different people."""
    if old == new:
        raise InputError(f"That is {new} already. To move a file, give its whole name.")
    names = [spellings(people.name(each)) for each in (old, new)]
    have_numbers = all(
        any(each.issuer == NUMBER for each in people.identities_of(student))
        for student in (old, new)
    )
    if have_numbers and all(names) and names[0].isdisjoint(names[1]):
        raise InputError(
            f"The roster gives {old} and {new} different names. To move a file, give its whole "
            "name. To join the students, first give them one name with `grader people --add`."
        )
    with acting(people.database, author(), "assign", "", f"{old} is {new}") as act:
        people.merge(act, {old: new})


@click.command()
@click.argument("assignment")
@click.argument("files", nargs=-1, required=True)
def discard_command(assignment: str, files: tuple[str, ...]) -> None:
    """Take FILES off the waiting list. They are kept, and `grader undo` brings them back."""
    with open_gradebook(assignment) as book:
        waiting = book.attempts.waiting()
        identities: list[Identity] = []
        for file in files:
            if not (found := [each for each in _files_called(book, file) if each in waiting]):
                raise InputError(f"{file!r} is not waiting. `grader waiting` lists what is.")
            identities += [each for each in found if each not in identities]
        discard(book, identities, author())
    click.echo(f"Discarded {len(identities)}. {REGRADE}")


def _files_called(book: Gradebook, typed: str) -> list[Identity]:
    """By number, or by name: a waiting file's if there is one, or else one that has an owner."""
    people, typed = book.people, clean_name(typed).rstrip("/")
    files = [people.identities[number] for number in book.attempts.identities()]
    files = [each for each in files if each.issuer != SERVICE]  # An upload's owner is certain.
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
@click.option("--grant", type=click.IntRange(1, 1000), metavar="N", help="Allow N more uploads.")
def attempts_command(
    assignment: str, student: str, choose: int | None, latest: bool, grant: int | None
) -> None:
    """List a student's attempts, choose the one that counts, or allow more."""
    if latest and choose is not None:
        raise InputError("Give one of --choose and --latest.")
    with open_gradebook(assignment) as book:
        student = known_student(book.people, student, assignment)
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
            states = {
                "held back": each.is_held,
                "late": book.is_late(each),
                "counts": each == counted,
            }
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
    with open_gradebook(assignment) as book:
        people = book.people
        groups = [sorted({known_student(people, id, assignment) for id in each}) for each in typed]
        memberships = Counter(id for each in groups for id in each)
        if twice := [id for id, count in memberships.items() if count > 1]:
            raise InputError(f"{twice[0]} is in two groups. Keep one of them.")
        if groups:
            book.set_groups(groups, author())
        found = {tuple(sorted(book.teammates(student))) for student in book.students()}
    _echo([" + ".join(each) for each in sorted(found) if each[1:]] or ["There are no groups."])


@click.command()
@click.argument("assignment", required=False)
def history_command(assignment: str | None) -> None:
    """List what staff have done, in the whole course or in one assignment."""
    name = assignment and load_assignment(Path.cwd(), assignment).name
    with open_database() as database:
        lines = [
            f"{act.number}  {act.time.astimezone():%Y-%m-%d %H:%M}  {act.author}  "
            f"{act.assignment or '(course)'}  {act.kind}  {act.summary}"
            + (" (undone)" if act.is_undone else "")
            for act in history(database)
            if not name or act.assignment in ("", name)
        ]
    _echo(lines or ["Nothing has been done yet."])


@click.command()
@click.argument("number", metavar="[ACT]", type=click.IntRange(1, 10**15), required=False)
def undo_command(number: int | None) -> None:
    """Undo an act, such as an import, a roster or a mark, by its number in `grader history`.

    By default it is the last one. Undoing is an act too, so it can be undone in its turn.
    """
    with open_database() as database:
        last = database.value("SELECT max(number) FROM acts")
        if not (number := number or last):
            raise InputError("Nothing has been done yet.")
        act = undo(database, number, author())
    _echo([f"Undid act {act.number} ({act.kind}): {act.summary}", REGRADE])


@click.command()
@click.argument("number", metavar="ACT", type=click.IntRange(1, 10**15))
def accept_command(number: int) -> None:
    """Let an import count that was held back as probably the wrong assignment."""
    with open_database() as database:
        if (act := find_act(database, number)).kind != "import":
            raise InputError(f"Act {number} is no import. `grader history` lists them.")
        book = Gradebook(database, load_assignment(Path.cwd(), act.assignment))
        book.attempts.accept_import(number, author())
    click.echo(f"Import {number} counts now. {REGRADE}")


def _echo(lines: Iterable[str]) -> None:
    """Names come from students, and must not steer the terminal."""
    for line in lines:
        click.echo(UNPRINTABLE.sub("_", line).rstrip())
