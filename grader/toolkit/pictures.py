"""Draw a table with its verdict: the line that divides it, or the reason why none does."""

from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from math import ceil, floor, hypot
from typing import TypeAlias

from grader.exhibits import Dot, Exhibit, Plane, Point, Segment, Tick
from grader.messages import Text, say
from grader.toolkit.separability import Inseparable, Separable
from grader.toolkit.table import Table

Polygon: TypeAlias = list[Point]
Line: TypeAlias = tuple[float, float, float]
"""(a, b, c) is the line a·x + b·y + c = 0."""

SQUARE: Polygon = [(0, 0), (1, 0), (1, 1), (0, 1)]
ROWS_FILL = Fraction(1, 2)
"""How much of the square's side the rows span."""


class Axis:
    """Maps values to positions from 0 to 1, exactly, so that their size does not matter."""

    def __init__(self, middle: Fraction, span: Fraction) -> None:
        self.length = span / ROWS_FILL
        self.start = middle - self.length / 2

    def position(self, value: Fraction) -> float:
        return float((value - self.start) / self.length)

    def ticks(self) -> list[Tick]:
        power = Fraction(10) ** (_decimal(self.length).adjusted() - 1)
        step = next(power * each for each in (2, 5, 10, 20) if self.length <= 5 * power * each)
        first, last = ceil(self.start / step), floor((self.start + self.length) / step)
        values = [step * index for index in range(first, last + 1)]
        ticks = [Tick(self.position(value), written(value)) for value in values]
        return [tick for tick in ticks if 0.02 < tick.at < 0.98]


class Window:
    """The part of the plane round some points. Both axes have one scale, unless that hides them."""

    def __init__(self, points: Sequence[Sequence[Fraction]]) -> None:
        ends = [(min(column), max(column)) for column in zip(*points, strict=True)]
        spans = [high - low for low, high in ends]
        widest = max(spans) or Fraction(1)
        self.x, self.y = (
            Axis((low + high) / 2, span if 0 < 4 * span < widest else widest)
            for (low, high), span in zip(ends, spans, strict=True)
        )

    def position(self, point: Sequence[Fraction]) -> Point:
        return self.x.position(point[0]), self.y.position(point[1])

    def line(self, w: Sequence[Fraction], b: Fraction) -> Line:
        """Where w·x + b = 0 lies in the square."""
        across, up = w[0] * self.x.length, w[1] * self.y.length
        offset = w[0] * self.x.start + w[1] * self.y.start + b
        size = max(abs(across), abs(up))
        return float(across / size), float(up / size), float(offset / size)


def height(line: Line, point: Point) -> float:
    return line[0] * point[0] + line[1] * point[1] + line[2]


def through(start: Point, end: Point) -> Line:
    """The line through two different points, scaled so that a height is a distance."""
    a, b = start[1] - end[1], end[0] - start[0]
    length = hypot(a, b)
    return a / length, b / length, -(a * start[0] + b * start[1]) / length


def between(start: Point, end: Point, share: float) -> Point:
    return start[0] + (end[0] - start[0]) * share, start[1] + (end[1] - start[1]) * share


def centre(polygon: Polygon) -> Point:
    return sum(x for x, _ in polygon) / len(polygon), sum(y for _, y in polygon) / len(polygon)


def edges(polygon: Polygon) -> list[Segment]:
    return list(zip(polygon, [*polygon[1:], *polygon[:1]], strict=True))


def cut(polygon: Polygon, line: Line) -> tuple[Polygon, Polygon]:
    """The part above the line, then the rest. Either may be empty."""
    above: Polygon = []
    below: Polygon = []
    for start, end in edges(polygon):
        here, there = height(line, start), height(line, end)
        (above if here > 0 else below).append(start)
        if (here > 0) != (there > 0):
            crossing = between(start, end, here / (here - there))
            above.append(crossing)
            below.append(crossing)
    return above, below


def chord(polygon: Polygon, line: Line) -> Segment | None:
    """The part of the line that is inside the polygon."""
    above, below = cut(polygon, line)
    shared = [corner for corner in above if corner in below]
    return (shared[0], shared[-1]) if shared else None


def written(value: Fraction) -> str:
    """A number exactly: as a decimal if it is one, and as a fraction otherwise."""
    decimal = _decimal(value).normalize()
    if decimal != value:
        return str(value)
    return f"{decimal:f}" if abs(decimal.adjusted()) < 7 else f"{decimal:e}"


def _decimal(value: Fraction) -> Decimal:
    return Decimal(value.numerator) / value.denominator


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
