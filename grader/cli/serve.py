"""The commands of the service: `serve` and `invite`."""

import os
import shlex
import sys
from collections import Counter
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import click

from grader.cli.gradebook import author, count_or_list, course_here, print_csv, usable_cores
from grader.errors import InputError
from grader.gradebook.database import FILE_NAME, Database
from grader.gradebook.invitations import Invitations, links_table, personal_link, require_address
from grader.gradebook.people import People
from grader.intake.submission import MAX_BYTES, clean_name
from grader.lms.model import PeopleSheet
from grader.lms.roster import enrol, read_roster

DEFAULT_PORT = 8000
MOST_JOBS_BY_DEFAULT = 8
ROLES = {False: "student", True: "staff"}


@click.command()
@click.argument("roster", type=Path, required=False)
@click.option("--only", multiple=True, metavar="ID", help="Just this student of the roster.")
@click.option("--staff", multiple=True, metavar="NAME", help="Invite a member of staff.")
@click.option(
    "--url",
    default=f"http://127.0.0.1:{DEFAULT_PORT}",
    envvar="GRADER_URL",
    show_default=True,
    help="The service's public address.",
)
@click.option("--replace", "replaces", is_flag=True, help="End these people's earlier links.")
@click.option("--revoke", multiple=True, metavar="ID", help="End a student's or staff's links.")
@click.option("--list", "lists", is_flag=True, help="List who has a link.")
def invite_command(
    roster: Path | None,
    only: tuple[str, ...],
    staff: tuple[str, ...],
    url: str,
    replaces: bool,
    revoke: tuple[str, ...],
    lists: bool,
) -> None:
    """Print a new personal link for each person, as CSV. It cannot be shown again.

    Earlier links keep working until --replace or --revoke ends them.

    \b
    grader invite roster.csv --url https://grader.example.edu > links.csv
    grader invite roster.csv --only 20260001 --replace
    grader invite --staff "Head TA"
    grader invite --revoke 20260001
    """
    if bool(roster or staff) + bool(revoke) + lists != 1 or (only and not roster):
        raise InputError("Give a ROSTER or --staff NAME, or else one of --revoke ID and --list.")
    require_address(url)
    sheet = read_roster(roster) if roster else None
    with Database(course_here()) as database, database.transaction():
        invitations = Invitations(database)
        if lists:
            links = Counter((each.id, each.is_staff) for each in invitations.live())
            rows = [(id, ROLES[is_staff], count) for (id, is_staff), count in links.items()]
            print_csv([("id", "role", "links"), *rows])
        elif revoke:
            _revoke(invitations, [*map(_tidy, revoke)])
        else:
            students = _students(database, sheet, only) if sheet else []
            _invite(invitations, students, [*map(_tidy, staff)], url, replaces=replaces)


def _students(database: Database, roster: PeopleSheet, only: tuple[str, ...]) -> list[str]:
    students = enrol(database, roster, author())
    people = People.of(database)
    wanted = {typed: people.find(typed) for typed in map(_tidy, only)}
    if unknown := [typed for typed, student in wanted.items() if student not in students]:
        raise InputError(f"{roster.file.path} has no student {min(unknown)!r}. Check the id.")
    if only:
        return [each for each in students if each in wanted.values()]
    return [each for each in students if each not in people.dropped]


def _invite(
    invitations: Invitations, students: list[str], staff: list[str], url: str, *, replaces: bool
) -> None:
    earlier = invitations.of(set(students)) + invitations.of(set(staff), is_staff=True)
    tokens = [
        *invitations.add(students, author(), replace=replaces).items(),
        *invitations.add(staff, author(), is_staff=True, replace=replaces).items(),
    ]
    # Before the commit: if the links cannot be written, the old ones must not end.
    print_csv(links_table(url, tokens))
    if again := list(dict.fromkeys(each.id for each in earlier)):
        fate = "no longer work" if replaces else "still work, until --replace or --revoke ends them"
        click.echo(count_or_list(f"Invited before, and the earlier links {fate}", again), err=True)


def _revoke(invitations: Invitations, ids: list[str]) -> None:
    links = [each for each in invitations.live() if each.id in ids]
    if unknown := set(ids) - {each.id for each in links}:
        raise InputError(f"{min(unknown)!r} has no link, so nothing was revoked. See --list.")
    invitations.revoke(links, author())
    click.echo(count_or_list("Signed out, with no link left", ids))


def _tidy(typed: str) -> str:
    if not typed.strip():
        raise InputError("A name or an id is empty. Write it out.")
    return clean_name(typed.strip())


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=DEFAULT_PORT, show_default=True)
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="By default, the cores, up to 8.")
@click.option(
    "--max-upload",
    type=click.IntRange(1, MAX_BYTES // 10**6),
    default=25,
    show_default=True,
    metavar="MB",
    help="The largest file that a student may hand in.",
)
@click.option("--backup", type=Path, metavar="FILE", help="Only copy the gradebook, even in use.")
@click.option("--url", default="", envvar="GRADER_URL", help="Its public address, for new links.")
@click.option(
    "--smtp",
    default="",
    envvar="GRADER_SMTP",
    metavar="smtp://USER@HOST:PORT",
    help="The server that mails links. Its password is in GRADER_SMTP_PASSWORD.",
)
@click.option("--mail-from", default="", envvar="GRADER_MAIL_FROM", help="Who the mail is from.")
def serve_command(
    host: str,
    port: int,
    jobs: int | None,
    max_upload: int,
    backup: Path | None,
    url: str,
    smtp: str,
    mail_from: str,
) -> None:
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
        from grader.service.app import serve
        from grader.service.mail import PASSWORD_VARIABLE, MailServer
    except ModuleNotFoundError:
        raise InputError(
            "The service needs Starlette and uvicorn. Install the grader's `service` extra."
        ) from None
    jobs = jobs or min(usable_cores(), MOST_JOBS_BY_DEFAULT)
    password = os.environ.pop(PASSWORD_VARIABLE, "")  # So that no worker inherits it.
    mail_server = MailServer.at(smtp, mail_from, password) if smtp else None
    url = url and require_address(url)
    serve(course, (host, port), jobs, max_upload * 10**6, url, mail_server, partial(_welcome, url))


def _welcome(public_url: str, url: str, invitations: Invitations, drafts: Iterable[str]) -> None:
    click.echo(f"Serving on {url}")
    url = public_url or url
    for name in drafts:
        click.echo(f"{name} is a draft, and is hidden until you open it on the staff's pages.")
    program = [sys.executable, "-m", "grader"] if sys.argv[0].endswith(".py") else sys.argv[:1]
    invite = shlex.join([*program, "invite", "--url", url])
    if not invitations.counts(is_staff=True):
        if sys.stdout.isatty():  # Anything else may be a log.
            token = invitations.add([author()], author(), is_staff=True)[author()]
            click.echo(f"Your staff link, shown only this once: {personal_link(url, token)}")
        else:
            click.echo(f"For a staff link, run: {invite} --staff NAME")
    if not invitations.counts():
        click.echo(f"Invite students on the staff's pages, or run: {invite} roster.csv")
