"""The commands that look at a whole class."""

from datetime import UTC, datetime
from pathlib import Path

import click

from grader.assignment import assignment_names
from grader.authoring.release import any_release
from grader.cli.gradebook import (
    count_or_list,
    course_here,
    in_ci,
    language_option,
    open_database,
    open_gradebook,
)
from grader.gradebook.alike import alike_work
from grader.gradebook.totals import course_totals
from grader.intake.submission import clean_name
from grader.messages import pick
from grader.reports.outputs import notes_in, require_folder, require_ours, write_page
from grader.reports.similar import similar_page
from grader.reports.totals import totals_csv, totals_page


@click.command()
@click.option("--out", type=Path, required=True, metavar="DIR", help="The folder for the files.")
@language_option
def totals_command(out: Path, language: str | None) -> None:
    """Add up each student's total for the course, as a page and a CSV. It runs no code.

    Weights and dropped scores come from assignments/course.toml. The exit status is 1 if a
    total is incomplete because a grade is not known yet.
    """
    page, sheet = _writable_page(out, "totals.html"), out / "totals.csv"
    require_ours(sheet, notes_in(page))
    with open_database() as database:
        totals = course_totals(course_here(), database, datetime.now(UTC))
    language = language or totals.language
    write_page(page, totals_page(totals, language), {sheet.name: totals_csv(totals, language)})

    unknown, counted = totals.unknown(), ", ".join(totals.max_scores) or "none"
    click.echo(f"Students: {len(totals.students)}. Assignments that count: {counted}.")
    for reason in totals.left_out:
        click.echo(pick(reason, "en"))
    for reason, students in unknown:
        click.echo(count_or_list(pick(reason, "en"), students))
    click.echo(f"Open {page}")
    if unknown:
        raise SystemExit(1)


@click.command()
@click.argument("assignment")
@click.option("--out", type=Path, required=True, metavar="DIR", help="The folder for the page.")
@click.option("--top", type=click.IntRange(1, 200), default=20, metavar="N", help="Pairs to list.")
@language_option
def similar_command(assignment: str, out: Path, top: int, language: str | None) -> None:
    """Show the most alike submissions side by side. It runs no code and changes no grade."""
    page = _writable_page(out, "similar.html")
    with open_gradebook(assignment) as book:
        spec = book.assignment.spec
        release = any_release(book.assignment)
        found = alike_work(book, release.files, top).found
    write_page(page, similar_page(spec, found, language or spec.language))

    click.echo(f"Submissions compared: {found.compared}. Pairs listed: {len(found.pairs)}.")
    for pair in [] if in_ci() else found.pairs:
        click.echo(f"{pair.score:7.1f}  {' and '.join(map(clean_name, pair.labels))}")
    if found.too_plain:
        click.echo(f"Too little distinctive code to tell: {len(found.too_plain)}")
    click.echo(f"This is evidence to read, not a verdict. Open {page}")


def _writable_page(out: Path, name: str) -> Path:
    require_folder(out, (Path("assignments", each) for each in assignment_names(Path.cwd())))
    require_ours(out / name)
    return out / name
