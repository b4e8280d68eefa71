"""The commands that look at a whole class."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import click

from grader.authoring.release import draft_release
from grader.cli.gradebook import in_ci, language_option, open_gradebook
from grader.errors import InputError
from grader.gradebook.grades import Gradebook
from grader.intake.submission import Submission, clean_name
from grader.reports.outputs import require_ours, write_page
from grader.reports.similar import PAGE_NAME, similar_page
from grader.similarity import compare


@click.command()
@click.argument("assignment")
@click.option("--out", type=Path, required=True, metavar="DIR", help="The folder for the page.")
@click.option("--top", type=click.IntRange(1, 200), default=20, metavar="N", help="Pairs to list.")
@language_option
def similar_command(assignment: str, out: Path, top: int, language: str | None) -> None:
    """Show the most alike submissions side by side. It runs no code and changes no grade."""
    page = out / PAGE_NAME
    if any(each.exists() and not each.is_dir() for each in (out, *out.parents)):
        raise InputError(f"--out must be a folder, and a file is in the way of {out}.")
    require_ours(page)
    with open_gradebook(assignment) as book:
        spec = book.assignment.spec
        if out.resolve().is_relative_to(book.assignment.folder.resolve()):
            raise InputError("--out would become part of the assignment. Put it outside.")
        release = draft_release(book.assignment)
        found = compare(_counted_work(book), release.files, spec.names, top)
    out.mkdir(parents=True, exist_ok=True)
    write_page(page, similar_page(spec, found, language or spec.language))

    click.echo(f"Submissions compared: {found.compared}. Pairs listed: {len(found.pairs)}.")
    for pair in [] if in_ci() else found.pairs:
        click.echo(f"{pair.score:7.1f}  {' and '.join(map(clean_name, pair.labels))}")
    if found.too_plain:
        click.echo(f"Too little distinctive code to tell: {len(found.too_plain)}")
    click.echo(f"This is evidence to read, not a verdict. Open {page}")


def _counted_work(book: Gradebook) -> Iterator[tuple[str, Submission]]:
    """Each attempt that counts, with who handed it in. A group's attempt comes once."""
    members = defaultdict(list)
    for student in book.students():
        if attempt := book.counted(student):
            members[attempt.number].append((f"{student} {book.people.name(student)}", attempt))
    for group in members.values():
        yield ", ".join(who.strip() for who, _ in group), book.attempts.read(group[0][1])
