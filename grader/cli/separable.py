"""`grader separable`: a table's verdict in words or as a certificate, and its picture."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import click

from grader.errors import InputError
from grader.files import write_atomically
from grader.sheets import read_sheet
from grader.toolkit.separability import Inseparable, Separable, measure, widest_separator
from grader.toolkit.spreadsheet import LabelledPoints, read_points

LONGEST_EXACT = 24
"""Characters. A longer number is shown rounded, since `--json` has it in full."""


def certificate(verdict: Separable | Inseparable) -> dict[str, object]:
    if isinstance(verdict, Separable):
        return {"separable": True, "w": [*map(str, verdict.w)], "b": str(verdict.b)}
    return {"separable": False, "witness": [*map(str, verdict.witness)]}


def explain(table: LabelledPoints, verdict: Separable | Inseparable) -> Iterator[str]:
    labels = table.label_names
    counts = (f"{table.labels.count(each):,} labelled {labels[each]}" for each in sorted(labels))
    yield f"Rows: {', '.join(counts)}."
    if isinstance(verdict, Inseparable):
        yield from _witness(table, verdict.witness)
    elif table.has_both_labels:
        yield from _plane(table, verdict)
    else:
        yield "Separable, since every row has the same label: take w = 0 and b = 1."


def _plane(table: LabelledPoints, plane: Separable) -> Iterator[str]:
    w, b, margin = measure(plane, table.points, table.labels)
    yield f"Separable: w*x + b > 0 on exactly the rows labelled {table.label_names[True]}."
    yield f"The widest margin is {_rounded(margin)}, with these weights:"
    yield ""
    exact = [*map(_number, (*plane.w, plane.b))]
    rows = zip(exact, map(_rounded, (*w, b)), (*table.names, "b"), strict=True)
    yield from _aligned([("weight", "if |w| = 1", "of"), *rows])
    yield from _rounding_note(exact)


def _witness(table: LabelledPoints, witness: Sequence[Fraction]) -> Iterator[str]:
    used = sorted(
        (row for row, weight in enumerate(witness) if weight), key=table.labels.__getitem__
    )
    mean = [
        _number(sum(witness[row] * table.points[row][axis] for row in used if table.labels[row]))
        for axis in range(len(table.names))
    ]
    point = f"({', '.join(mean)})"
    if len(used) == 2:
        first, second = sorted(table.row_numbers[row] for row in used)
        yield f"Not separable: rows {first} and {second} give the point {point} both labels."
        yield from _rounding_note(mean)
        return
    yield f"Not separable: the point {point} lies within both classes."
    yield "With these weights, it is the mean of the rows of either label:"
    yield ""
    weights = [_number(witness[row]) for row in used]
    rows = (
        (str(table.row_numbers[row]), weight, table.label_names[table.labels[row]])
        for row, weight in zip(used, weights, strict=True)
    )
    yield from _aligned([("row", "weight", "label"), *rows])
    yield from _rounding_note(mean + weights)


def _aligned(rows: Sequence[tuple[str, str, str]]) -> Iterator[str]:
    """The user's own words come last, where the width of Hangul cannot upset the columns."""
    first, second = (max(len(row[column]) for row in rows) for column in (0, 1))
    return (f"  {a:>{first}}  {b:>{second}}  {' '.join(words.split())}" for a, b, words in rows)


def _rounding_note(shown: Iterable[str]) -> list[str]:
    if any(each.startswith("~") for each in shown):
        return ["", "~ marks a rounded number. --json gives the exact certificate."]
    return []


def _number(value: Fraction | int) -> str:
    decimal = Decimal(value.numerator) / value.denominator
    exact = f"{decimal:f}" if decimal == value else str(value)
    return exact if len(exact) <= LONGEST_EXACT else f"~{_rounded(decimal)}"


def _rounded(value: Decimal) -> str:
    return f"{value:.6g}"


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
def separable_command(path: Path, as_json: bool, picture: Path | None, decimal: str | None) -> None:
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
