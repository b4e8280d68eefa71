"""`grader extend`: set, clear and list extensions."""

import click

from grader.cli.shared import author, open_gradebook
from grader.errors import InputError
from grader.gradebook.lateness import zoned
from grader.gradebook.times import read_time


@click.command()
@click.argument("assignment")
@click.argument("student", required=False)
@click.argument("until", nargs=-1)
@click.option("--clear", is_flag=True, help="Take the extension back.")
def command(assignment: str, student: str | None, until: tuple[str, ...], clear: bool) -> None:
    """Give one student a later deadline. With no student, list the extensions.

    The time is in the deadline's zone unless it has an offset. A day alone means its end.

    \b
    grader extend perceptron 20260001 2027-03-19 18:00
    grader extend perceptron 20260001 "3 days"
    grader extend perceptron 20260001 --clear
    """
    if bool(until) + clear != (student is not None):
        raise InputError("Give a student, and either a time such as 2027-03-19 18:00 or --clear.")
    with open_gradebook(assignment, create=True) as book:
        deadline = book.deadline()
        if student is None:
            students = [each for each in book.students.ids() if book.decisions.extension(each)]
            if not students:
                click.echo("Nobody has an extension.")
        else:
            students = [book.students.find(student) or student.strip()]
            known = book.students.accounts(students[0])
            if not students[0] or (clear and not book.decisions.extension(students[0])):
                raise InputError(f"{student!r} is no student with an extension. Check the id.")
            book.extend(
                students[0], None if clear else read_time(" ".join(until), deadline), author()
            )
            if not known:
                click.echo(f"{students[0]} is new to the gradebook, so check the spelling.")
        for each in students:
            due = zoned(book.decisions.extension(each) or deadline.at, deadline)
            click.echo(f"{each}: due {due:%a %Y-%m-%d %H:%M:%S} ({deadline.timezone})")
