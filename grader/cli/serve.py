"""`grader serve`: start the service, or back up the gradebook."""

import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

import click

from grader.cli.shared import DEFAULT_PORT, author, course_here, personal_link, usable_cores
from grader.errors import InputError
from grader.gradebook import Database
from grader.gradebook.database import FILE_NAME
from grader.gradebook.invitations import Invitations
from grader.intake.limits import MAX_BYTES
from grader.intake.roster import Person

MOST_JOBS_BY_DEFAULT = 8


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True)
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="By default, one for each core.")
@click.option(
    "--max-upload",
    type=click.IntRange(1, MAX_BYTES // 10**6),
    default=25,
    show_default=True,
    metavar="MB",
    help="The largest file that a student may hand in.",
)
@click.option("--backup", type=Path, metavar="FILE", help="Only copy the gradebook, even in use.")
def command(host: str, port: int, jobs: int | None, max_upload: int, backup: Path | None) -> None:
    """Run the service, where students hand in and staff mark. `grader invite` lets them in."""
    course = course_here()
    if backup:
        if not (course / FILE_NAME).exists():
            raise InputError("This course has no gradebook yet, so there is nothing to back up.")
        with Database(course) as database:
            database.back_up(backup)
        click.echo(f"Backed up the gradebook to {backup}")
        return
    if sys.platform != "linux":
        raise InputError("The service runs student code, which needs Linux. Use Docker or WSL2.")
    if not host:  # An unset shell variable, which would mean every address.
        raise InputError("--host is empty. Name an address, such as 127.0.0.1.")
    try:
        from grader.service.server import serve
    except ModuleNotFoundError:
        raise InputError(
            "The service needs Starlette and uvicorn. Install the grader's `service` extra."
        ) from None
    jobs = jobs or min(usable_cores(), MOST_JOBS_BY_DEFAULT)
    serve(course, (host, port), jobs, max_upload * 10**6, _welcome)


def _welcome(url: str, invitations: Invitations, drafts: Iterable[str]) -> None:
    click.echo(f"Serving on {url}")
    for name in drafts:
        click.echo(f"{name} is hidden until you remove `draft = true` from its assignment.toml.")
    program = [sys.executable, "-m", "grader"] if sys.argv[0].endswith(".py") else sys.argv[:1]
    invite = shlex.join([*program, "invite", "--url", url])
    if not any(each.is_staff for each in invitations.live()):
        if sys.stdout.isatty():  # Anything else may be a log.
            token = invitations.add(Person(author()), is_staff=True)
            click.echo(f"Your staff link, shown only this once: {personal_link(url, token)}")
        else:
            click.echo(f"For a staff link, run: {invite} --staff NAME")
    if not invitations.roster():
        click.echo(f"For the students' links, run: {invite} roster.csv")
