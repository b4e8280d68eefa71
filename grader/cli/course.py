"""The commands that write files about a whole class: `export`, `totals` and `similar`."""

from datetime import UTC, datetime
from pathlib import Path

import click

from grader.assignment import assignment_names
from grader.cli.gradebook import (
    count_or_list,
    course_here,
    in_ci,
    language_option,
    open_database,
    open_gradebook,
)
from grader.comparing import alike_work
from grader.errors import InputError
from grader.files import write_atomically
from grader.gradebook.database import FILE_NAME
from grader.gradebook.totals import course_totals
from grader.intake.submission import clean_name
from grader.lms.export import Export, export, is_earlier_export
from grader.messages import pick, say
from grader.reports.outputs import checksum, notes_in, require_folder, require_ours, write_page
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
    totals = course_totals(course_here(), open_database(), datetime.now(UTC))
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
    book = open_gradebook(assignment)
    spec = book.assignment.spec
    found, _ = alike_work(book, top)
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


@click.command()
@click.argument("assignment")
@click.argument("sheet", type=Path)
@click.option("--out", type=Path, required=True, metavar="FILE", help="The sheet to upload.")
@click.option("--column", help="The heading of the column to fill, if it is not the title.")
@click.option("--feedback", type=Path, metavar="FILE.zip", help="Also write Moodle's feedback zip.")
@language_option
def export_command(
    assignment: str,
    sheet: Path,
    out: Path,
    column: str | None,
    feedback: Path | None,
    language: str | None,
) -> None:
    """Fill in the grade sheet downloaded from the LMS, and write the copy to upload."""
    if feedback and feedback.resolve() in (sheet.resolve(), out.resolve()):
        raise InputError("--feedback would overwrite the sheet. Give it a name of its own.")
    for target in filter(None, (out, feedback)):
        if target.is_dir() or target.name.startswith(FILE_NAME):
            raise InputError(f"{target} is a folder or the gradebook. Name a file to write.")
    book = open_gradebook(assignment)
    spec = book.assignment.spec
    done = export(book, sheet, column, (language or spec.language) if feedback else None)
    files = {out: done.sheet} | ({feedback: done.feedback} if feedback else {})
    # A sheet has no room for a signature, so the gradebook keeps its checksum.
    with book.database.transaction():
        for path, data in files.items():
            book.database.insert("exports", [checksum(data)], "OR IGNORE")
            written = book.database.column("SELECT hash FROM exports")
            if not _can_do_without(path, sheet, done):
                require_ours(path, written)
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, data)
    click.echo(f"Filled in {len(done.filled)} grades under {done.heading!r}: {out}")
    for maximum in sorted(done.scaled_to):
        click.echo(f"Scores out of {spec.max_score:g} were scaled to the sheet's {maximum:g}.")
    for remark, students in done.concerned.items():
        click.echo(count_or_list(say(remark)["en"], students))
    if feedback:
        click.echo(f"Their feedback pages, for Moodle: {feedback}")


def _can_do_without(path: Path, sheet: Path, done: Export) -> bool:
    """The downloaded sheet if it is only added to, or an export from before checksums were kept."""
    if not path.is_file() or path.is_symlink():
        return False
    if path.samefile(sheet):
        return done.only_adds
    upgrade = Path(f"{FILE_NAME}.format-1")
    is_older = upgrade.exists() and path.stat().st_mtime <= upgrade.stat().st_mtime
    return is_older and is_earlier_export(path, sheet, done.heading)
