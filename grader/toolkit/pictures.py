"""Draw a table with its verdict: the line that divides it, or the reason why none does.

A picture is the unit square. A *position* is a place in it, and a *point* is a row's inputs.
"""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from math import ceil, floor, hypot
from typing import TypeAlias

from grader.exhibits import Dot, Exhibit, Plane, Point, Segment, Tick
from grader.messages import say
from grader.toolkit.separability import Inseparable, Separable
from grader.toolkit.table import Table

Polygon: TypeAlias = list[Point]
Line: TypeAlias = tuple[float, float, float]
"""(a, b, c) is the line a·x + b·y + c = 0."""

SQUARE: Polygon = [(0, 0), (1, 0), (1, 1), (0, 1)]


def table_exhibit(table: Table) -> Exhibit:
    """The verdict in words, with a picture if the table has two inputs."""
    if isinstance(table.verdict, Separable):
        return _line_exhibit(table, table.verdict)
    return _witness_exhibit(table, table.verdict)


def _line_exhibit(table: Table, verdict: Separable) -> Exhibit:
    w, b, threshold = _bracketed(verdict.w), written(verdict.b), written(table.threshold)
    caption = say("toolkit.separable", w=w, b=b, threshold=threshold, label=table.labels[1])
    if len(verdict.w) != 2:
        return Exhibit(caption)
    window = Window(table.points)
    plane, line = window.plane(table), window.line(verdict.w, verdict.b - table.threshold)
    plane.regions, plane.widest_line = [cut(SQUARE, line)[0]], chord(line)
    return Exhibit(caption, plane=plane)


def _witness_exhibit(table: Table, verdict: Inseparable) -> Exhibit:
    used = [row for row, weight in enumerate(verdict.witness) if weight]
    meeting = verdict.shared_mean(table.points)
    low, high = table.labels
    if len(used) == 2:
        caption = say("toolkit.both_labels", point=_bracketed(meeting), low=low, high=high)
    else:
        caption = say("toolkit.inseparable", point=_bracketed(meeting), low=low, high=high)
    if len(meeting) != 2:
        return Exhibit(caption)
    window = Window(table.points)
    plane = window.plane(table)
    dots = [plane.dots[row] for row in used]
    plane.hulls = [[dot.at for dot in dots if dot.fires == fires] for fires in (False, True)]
    plane.meeting = window.position(meeting)
    return Exhibit(caption, plane=plane)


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

    def plane(self, table: Table) -> Plane:
        """The axes and the table's rows."""
        low, high = (written(label) for label in sorted({row[-1] for row in table.rows}))
        dots = list(map(Dot, map(self.position, table.points), table.fires))
        return Plane((low, high), dots, self.x.ticks(), self.y.ticks())

    def line(self, w: Sequence[Fraction], b: Fraction) -> Line:
        """Where w·x + b = 0 lies in the square."""
        across, up = w[0] * self.x.length, w[1] * self.y.length
        offset = w[0] * self.x.start + w[1] * self.y.start + b
        size = max(abs(across), abs(up))
        return float(across / size), float(up / size), float(offset / size)


class Axis:
    """Maps values to positions from 0 to 1, exactly, so that their size does not matter."""

    def __init__(self, middle: Fraction, span: Fraction) -> None:
        self.length = 2 * span  # The rows take up the middle half.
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


def chord(line: Line) -> Segment | None:
    """The part of the line that is inside the picture."""
    above, below = cut(SQUARE, line)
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


def _bracketed(values: Sequence[Fraction]) -> str:
    return f"({', '.join(map(written, values))})"
