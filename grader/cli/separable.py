"""`grader separable`: a table's verdict, and its picture."""

import json
import sys
from fractions import Fraction
from pathlib import Path

import click

from grader.errors import InputError
from grader.files import write_atomically
from grader.sheets import read_sheet
from grader.toolkit.csv_table import LabelledPoints, read_points
from grader.toolkit.explanation import certificate, explain
from grader.toolkit.separability import Inseparable, Separable, widest_separator

PICTURES = Path("build/separable")
SIGNATURE = b"<!-- Drawn by `grader separable`, which may replace it. -->\n"
DECIMAL_MARKS = {"point": ".", "comma": ","}


@click.command()
@click.argument("path", metavar="TABLE.csv", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print a certificate in exact fractions.")
@click.option(
    "--picture",
    metavar="FILE.svg",
    type=click.Path(path_type=Path),
    help=f"Where to draw a table with two inputs. Default: {PICTURES}/, or nowhere with --json.",
)
@click.option(
    "--decimal",
    type=click.Choice(list(DECIMAL_MARKS)),
    help="The decimal mark, for a table in which 1,234 could be read both ways.",
)
def command(path: Path, as_json: bool, picture: Path | None, decimal: str | None) -> None:
    """Decide whether one straight cut divides a table's two labels, and prove it.

    The table is a CSV, TSV or xlsx file: a header, then rows whose last column is the label.
    """
    sys.set_int_max_str_digits(0)  # Exact weights can run to thousands of digits.
    table = read_points(read_sheet(path), DECIMAL_MARKS.get(decimal or ""))
    drawable = len(table.names) == 2 and table.has_both_labels
    if picture and not drawable:
        raise InputError("A picture needs two inputs and both labels. Leave out --picture.")
    for note in table.notes:
        click.echo(f"Note: {note}", err=True)
    verdict = widest_separator(table.points, table.labels)
    if picture:
        _draw(table, verdict, picture)
    click.echo(json.dumps(certificate(verdict)) if as_json else "\n".join(explain(table, verdict)))
    if drawable and not picture and not as_json:
        try:
            _draw(table, verdict, PICTURES / f"{path.stem}.svg")
        except InputError as error:  # Nobody asked for this picture, so the job is still done.
            click.echo(f"Note: {error}", err=True)


def _draw(table: LabelledPoints, verdict: Separable | Inseparable, path: Path) -> None:
    from grader.reports.plane import plane_svg
    from grader.toolkit.pictures import table_exhibit
    from grader.toolkit.table import Table

    rows = zip(table.points, map(Fraction, table.labels), strict=True)
    drawn = Table(path.stem, [(*point, label) for point, label in rows])
    drawn.verdict = verdict
    plane = table_exhibit(drawn).plane
    assert plane, "every table with two inputs has one"
    plane.labels = table.label_names[False], table.label_names[True]
    try:
        replaced = path.exists()
        if replaced and not _is_our_picture(path):
            raise InputError(f"{path} exists and stays as it is. Name a new file with --picture.")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, SIGNATURE + plane_svg(plane, "en").encode())
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Name another file with --picture."
        ) from None
    click.echo(f"Picture: {path}{' (replaces the earlier one)' * replaced}", err=True)


def _is_our_picture(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE
