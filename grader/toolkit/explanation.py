"""The verdict on a spreadsheet's table: as a certificate for programs, and in words."""

from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from fractions import Fraction

from grader.toolkit.csv_table import LabelledPoints
from grader.toolkit.separability import Inseparable, Separable, measure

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
