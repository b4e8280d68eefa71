"""Draw a table with its verdict: the line that divides it, or the reason why none does."""

from dataclasses import replace
from fractions import Fraction

from grader.exhibits import Dot, Exhibit, Plane
from grader.messages import Text, say
from grader.toolkit.geometry import SQUARE, Window, chord, cut, written
from grader.toolkit.separability import Inseparable, Separable
from grader.toolkit.table import Table


def table_exhibit(table: Table) -> Exhibit:
    """The verdict in words, with a picture if the table has two inputs."""
    verdict = table.verdict
    if isinstance(verdict, Separable):
        return _line_exhibit(table, verdict)
    return _witness_exhibit(table, verdict)


def rows_plane(table: Table, window: Window) -> Plane:
    low, high = (written(label) for label in sorted({row[-1] for row in table.rows}))
    dots = list(map(Dot, map(window.position, table.points), table.fires))
    return Plane((low, high), dots, window.x.ticks(), window.y.ticks())


def _line_exhibit(table: Table, verdict: Separable) -> Exhibit:
    caption = say(
        "toolkit.separable",
        w=_bracketed(verdict.w),
        b=written(verdict.b),
        threshold=written(table.threshold),
        label=table.labels[1],
    )
    if len(verdict.w) != 2:
        return Exhibit(caption)
    window = Window(table.points)
    line = window.line(verdict.w, verdict.b - table.threshold)
    plane = replace(
        rows_plane(table, window), regions=[cut(SQUARE, line)[0]], widest_line=chord(SQUARE, line)
    )
    return Exhibit(caption, plane=plane)


def _witness_exhibit(table: Table, verdict: Inseparable) -> Exhibit:
    low, high = (
        [row for row, weight in enumerate(verdict.witness) if weight and table.fires[row] == fires]
        for fires in (False, True)
    )
    meeting = tuple(
        sum((verdict.witness[row] * table.points[row][axis] for row in high), Fraction(0))
        for axis in range(len(table.points[0]))
    )
    caption = _why_not(table, _bracketed(meeting), one_point=len(low) == len(high) == 1)
    if len(meeting) != 2:
        return Exhibit(caption)
    window = Window(table.points)
    hulls = [[window.position(table.points[row]) for row in rows] for rows in (low, high)]
    plane = replace(rows_plane(table, window), hulls=hulls, meeting=window.position(meeting))
    return Exhibit(caption, plane=plane)


def _why_not(table: Table, point: str, *, one_point: bool) -> Text:
    low, high = table.labels
    if one_point:
        return say("toolkit.both_labels", point=point, low=low, high=high)
    return say("toolkit.inseparable", point=point, low=low, high=high)


def _bracketed(values: tuple[Fraction, ...]) -> str:
    return f"({', '.join(map(written, values))})"
