"""`grader export`: fill in the LMS's grade sheet."""

from pathlib import Path

import click

from grader.classroom.export import export
from grader.classroom.summary import count_or_list
from grader.cli.shared import language_option, open_gradebook
from grader.errors import InputError
from grader.files import write_atomically
from grader.gradebook.database import FILE_NAME


@click.command()
@click.argument("assignment")
@click.argument("sheet", type=Path)
@click.option("--out", type=Path, required=True, metavar="FILE", help="The sheet to upload.")
@click.option("--column", help="The heading of the column to fill, if it is not the title.")
@click.option("--feedback", type=Path, metavar="FILE.zip", help="Also write Moodle's feedback zip.")
@language_option
def command(
    assignment: str,
    sheet: Path,
    out: Path,
    column: str | None,
    feedback: Path | None,
    language: str | None,
) -> None:
    """Fill in the grade sheet downloaded from the LMS. No other cell changes."""
    if feedback and feedback.resolve() in (sheet.resolve(), out.resolve()):
        raise InputError("--feedback would overwrite the sheet. Give it a name of its own.")
    for target in filter(None, (out, feedback)):
        if target.is_dir() or target.name.startswith(FILE_NAME):
            raise InputError(f"{target} is a folder or the gradebook. Name a file to write.")
    with open_gradebook(assignment) as book:
        spec = book.assignment.spec
        done = export(book, sheet, column, (language or spec.language) if feedback else None)
    for path, data in ((out, done.sheet), (feedback, done.feedback)):
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data)
    click.echo(f"Filled in {len(done.filled)} grades under {done.heading!r}: {out}")
    for maximum in sorted(done.scaled_to):
        click.echo(f"Scores out of {spec.max_score:g} were scaled to the sheet's {maximum:g}.")
    for remark, students in done.remarks.items():
        click.echo(count_or_list(remark, students))
    if feedback:
        click.echo(f"Their feedback pages, for Moodle: {feedback}")
