"""`grader separable`: a table's verdict in words or as a certificate, and its picture."""

import json
import sys
from collections.abc import Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import click

from grader.errors import InputError
from grader.files import write_atomically
from grader.sheets import read_sheet
from grader.toolkit.separability import Inseparable, Separable, measure, widest_separator
from grader.toolkit.spreadsheet import LabelledPoints, read_points

PICTURES = Path("build/separable")
SIGNATURE = b"<!-- Drawn by `grader separable`, which may replace it. -->\n"
DECIMAL_MARKS = {"point": ".", "comma": ","}
LONGEST_EXACT = 24
"""Characters. A longer number is shown rounded, since `--json` has it in full."""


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
def separable_command(path: Path, as_json: bool, picture: Path | None, decimal: str | None) -> None:
    """Decide whether one straight cut divides a table's two labels, and prove it.

    The table is a CSV, TSV or xlsx file: a header, then rows whose last column is the label.
    """
    sys.set_int_max_str_digits(0)  # Exact weights can run to thousands of digits.
    table = read_points(read_sheet(path), DECIMAL_MARKS.get(decimal or ""))
    drawable = len(table.names) == 2 and len(table.label_names) == 2
    if picture and not drawable:
        raise InputError("A picture needs two inputs and both labels. Leave out --picture.")
    for note in table.notes:
        click.echo(f"Note: {note}", err=True)
    verdict = widest_separator(table.points, table.labels)
    if picture:
        _draw(table, verdict, picture)
    click.echo(json.dumps(verdict.certificate()) if as_json else _explain(table, verdict))
    if drawable and not picture and not as_json:
        try:
            _draw(table, verdict, PICTURES / f"{path.stem}.svg")
        except InputError as error:  # Nobody asked for this picture, so the job is still done.
            click.echo(f"Note: {error}", err=True)


def _explain(table: LabelledPoints, verdict: Separable | Inseparable) -> str:
    labels = table.label_names
    counts = (f"{table.labels.count(each):,} labelled {labels[each]}" for each in sorted(labels))
    lines = [f"Rows: {', '.join(counts)}."]
    if len(labels) < 2:
        return f"{lines[0]}\nSeparable, since every row has the same label: take w = 0 and b = 1."
    if isinstance(verdict, Separable):
        lines += _explain_plane(table, verdict)
        numbers = [*verdict.w, verdict.b]
    else:
        lines += _explain_witness(table, verdict)
        numbers = [*filter(None, verdict.witness), *verdict.shared_mean(table.points)]
    if any(_number(each).startswith("~") for each in numbers):
        lines.append("\n~ marks a rounded number. --json gives the exact certificate.")
    return "\n".join(lines)


def _explain_plane(table: LabelledPoints, plane: Separable) -> Iterator[str]:
    w, b, margin = measure(plane, table.points, table.labels)
    yield f"Separable: w*x + b > 0 on exactly the rows labelled {table.label_names[True]}."
    yield f"The widest margin is {margin:.6g}, with these weights:\n"
    exact, scaled = map(_number, (*plane.w, plane.b)), (f"{each:.6g}" for each in (*w, b))
    rows = zip(exact, scaled, (*table.names, "b"), strict=True)
    yield from _aligned([("weight", "if |w| = 1", "of"), *rows])


def _explain_witness(table: LabelledPoints, verdict: Inseparable) -> Iterator[str]:
    point = f"({', '.join(map(_number, verdict.shared_mean(table.points)))})"
    every = zip(table.labels, table.row_numbers, verdict.witness, strict=True)
    used = sorted((label, number, weight) for label, number, weight in every if weight)
    if len(used) == 2:
        first, second = sorted(number for _, number, _ in used)
        yield f"Not separable: rows {first} and {second} give the point {point} both labels."
        return
    yield f"Not separable: the point {point} lies within both classes."
    yield "With these weights, it is the mean of the rows of either label:\n"
    rows = [(str(row), _number(weight), table.label_names[label]) for label, row, weight in used]
    yield from _aligned([("row", "weight", "label"), *rows])


def _aligned(rows: Sequence[tuple[str, str, str]]) -> Iterator[str]:
    """The user's own words come last, where the width of Hangul cannot upset the columns."""
    first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
    return (f"  {a:>{first}}  {b:>{second}}  {' '.join(words.split())}" for a, b, words in rows)


def _number(value: Fraction) -> str:
    decimal = Decimal(value.numerator) / value.denominator
    exact = f"{decimal:f}" if decimal == value else str(value)
    return exact if len(exact) <= LONGEST_EXACT else f"~{decimal:.6g}"


def _draw(table: LabelledPoints, verdict: Separable | Inseparable, path: Path) -> None:
    from grader.reports.tables import plane_svg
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
        if replaced and not (path.is_file() and _first_bytes(path) == SIGNATURE):
            raise InputError(f"{path} exists and stays as it is. Name a new file with --picture.")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, SIGNATURE + plane_svg(plane, "en").encode())
    except OSError as error:
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Name another file with --picture."
        ) from None
    click.echo(f"Picture: {path}{' (replaces the earlier one)' * replaced}", err=True)


def _first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(SIGNATURE))
