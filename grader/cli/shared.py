"""What several commands have in common."""

import getpass
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from grader.assignment import load_assignment
from grader.assignment.loading import require_assignments
from grader.errors import InputError
from grader.gradebook import Database, Gradebook
from grader.gradebook.database import FILE_NAME
from grader.messages import LANGUAGES

DEFAULT_PORT = 8000

language_option = click.option(
    "--lang",
    "language",
    type=click.Choice(LANGUAGES),
    help="The pages' language. By default, the assignment's.",
)


@contextmanager
def open_gradebook(assignment: str, *, create: bool = False) -> Iterator[Gradebook]:
    loaded = load_assignment(Path.cwd(), assignment)
    if not create and not (loaded.course / FILE_NAME).exists():
        raise InputError(
            "This course has no gradebook yet. Grade a real class first: "
            "the sample class does not enter it."
        )
    with Database(loaded.course) as database:
        yield Gradebook(database, loaded)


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


def personal_link(url: str, token: str) -> str:
    """Browsers send a fragment to no server, so the token reaches no log and no referrer."""
    return f"{url.rstrip('/')}/join#{token}"
