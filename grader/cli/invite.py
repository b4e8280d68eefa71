"""`grader invite`: make, list and revoke personal links."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import click

from grader.classroom.summary import count_or_list
from grader.cli.shared import DEFAULT_PORT, course_here, personal_link
from grader.errors import InputError
from grader.gradebook import Database
from grader.gradebook.invitations import Invitations
from grader.intake.names import clean_name, safe_id
from grader.intake.roster import Person, read_roster
from grader.sheets import write_csv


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
def command(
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
    if not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", url):
        raise InputError(f"{url!r} is no address. Write --url as https://grader.example.edu.")
    people = [(person, False) for person in (_students(roster, only) if roster else [])]
    people += [(Person(name), True) for name in dict.fromkeys(map(_tidy, staff))]
    with Database(course_here()) as database, database.transaction():
        invitations = Invitations(database)
        links = Counter((each.person.id, each.is_staff) for each in invitations.live())
        if lists:
            rows = [
                (id, "staff" if is_staff else "student", n) for (id, is_staff), n in links.items()
            ]
            _print([("id", "role", "links"), *rows])
        elif revoke:
            _revoke(invitations, [*map(_tidy, revoke)], links)
        else:
            _invite(invitations, people, url, links, replaces=replaces)


def _students(roster: Path, only: tuple[str, ...]) -> list[Person]:
    people, wanted = read_roster(roster), set(map(_tidy, only))
    if unknown := wanted - {person.id for person in people}:
        raise InputError(f"{roster} has no student {min(unknown)!r}. Check the id.")
    return [replace(each, id=safe_id(each.id)) for each in people if each.id in wanted or not only]


def _invite(
    invitations: Invitations,
    people: list[tuple[Person, bool]],
    url: str,
    links: Counter[tuple[str, bool]],
    *,
    replaces: bool,
) -> None:
    rows = [("id", "token", "link")]
    for person, is_staff in people:
        if replaces:
            invitations.revoke(person.id, is_staff=is_staff)
        token = invitations.add(person, is_staff=is_staff)
        rows.append((person.id, token, personal_link(url, token)))
    # Before the commit: if the links cannot be written, the old ones must not end.
    _print(rows)
    if again := [person.id for person, is_staff in people if links[person.id, is_staff]]:
        fate = "no longer work" if replaces else "still work, until --replace or --revoke ends them"
        click.echo(count_or_list(f"Invited before, and the earlier links {fate}", again), err=True)


def _revoke(invitations: Invitations, ids: list[str], links: Counter[tuple[str, bool]]) -> None:
    if unknown := set(ids) - {id for id, _ in links}:
        raise InputError(f"{min(unknown)!r} has no link, so nothing was revoked. See --list.")
    for id, is_staff in links:
        if id in ids:
            invitations.revoke(id, is_staff=is_staff)
    click.echo(count_or_list("Signed out, with no link left", ids))


def _tidy(typed: str) -> str:
    if not typed.strip():
        raise InputError("A name or an id is empty. Write it out.")
    return clean_name(typed.strip())


def _print(rows: Iterable[Iterable[object]]) -> None:
    click.echo(write_csv(rows).decode("utf-8-sig").replace("\r\n", "\n"), nl=False)
