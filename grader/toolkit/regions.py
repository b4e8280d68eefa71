"""Draw a student's own function over a table's rows, by calling it on many points."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby, pairwise
from math import dist, hypot
from typing import Any, TypeAlias

from grader.checks import describe
from grader.exhibits import Dot, Exhibit, Plane, Point, Segment
from grader.messages import Text, say
from grader.toolkit.answers import outputs_at, real_inputs
from grader.toolkit.pictures import (
    SQUARE,
    Line,
    Polygon,
    Window,
    between,
    centre,
    chord,
    cut,
    edges,
    height,
    rows_plane,
    table_exhibit,
    through,
)
from grader.toolkit.separability import widest_margin
from grader.toolkit.table import Table

# Recover where in the unit square a function fires, by asking it about points.
#
# Its boundary is found where it crosses a ring. The crossings suggest one or two lines, and
# the lines are believed only if the function keeps to one answer all round each piece they cut.


Ask: TypeAlias = Callable[[list[Point]], list[bool | None]]
"""Whether the function fires at each point, or None where it gives no label. One trip."""

ROUNDS, PARTS = 3, 8
"""Each round narrows a crossing to one of so many parts, in one trip."""
BLUR = 0.004
"""Nearer to a recovered line than this, either answer is possible."""
TILES = 14


def _ring(inset: float) -> list[Point]:
    """Twelve points round the square. It is a little askew, to keep off students' lines."""
    near, far = inset, 1 - inset
    corners = [(near - 1e-4, near), (far, near - 3e-4), (far + 5e-4, far), (near, far + 7e-4)]
    return [
        between(start, end, share) for start, end in edges(corners) for share in (0, 0.34, 0.67)
    ]


# Two lines that meet inside the outer ring cross it only twice, so a tighter ring is tried next.
RINGS = [_ring(0), _ring(0.24)]


@dataclass
class Boundary:
    lines: list[Line]
    regions: list[Polygon]
    """Where the function fires."""


def straight_boundary(ask: Ask, known: dict[Point, bool | None]) -> Boundary | None:
    """Up to two lines that account for every answer, the `known` ones too."""
    for ring in RINGS:
        answers = ask(ring)
        seen = known | dict(zip(ring, answers, strict=True))
        if None in seen.values():
            return None
        changes = [(start, end) for start, end in edges(ring) if seen[start] != seen[end]]
        for lines in _suggested(_narrowed(ask, changes, seen)):
            if boundary := _confirmed(ask, lines, seen):
                return boundary
    return None


def sampled_regions(ask: Ask) -> list[Polygon]:
    """The tiles in whose middle it fires, joined along each row."""
    middles = [(index + 0.5013) / TILES for index in range(TILES)]
    answers = ask([(x, y + 0.0007) for y in middles for x in middles])
    regions = []
    for row in range(TILES):
        left, bottom, top = 0.0, row / TILES, (row + 1) / TILES
        for fires, run in groupby(answers[row * TILES : (row + 1) * TILES]):
            right = left + len(list(run)) / TILES
            if fires:
                regions.append([(left, bottom), (right, bottom), (right, top), (left, top)])
            left = right
    return regions


def _narrowed(ask: Ask, changes: list[Segment], seen: dict[Point, bool | None]) -> list[Point]:
    """The point in each segment at which the answer changes."""
    for _ in range(ROUNDS if len(changes) in (2, 4) else 0):
        inner = [[between(*ends, part / PARTS) for part in range(1, PARTS)] for ends in changes]
        points = [point for each in inner for point in each]
        seen = seen | dict(zip(points, ask(points), strict=True))
        changes = [
            next((a, b) for a, b in pairwise([start, *each, end]) if seen[a] != seen[b])
            for (start, end), each in zip(changes, inner, strict=True)
        ]
    return [between(start, end, 0.5) for start, end in changes]


def _suggested(crossings: list[Point]) -> Iterator[list[Line]]:
    match crossings:
        case []:
            yield []
        case [a, b]:
            yield [through(a, b)]
        case [a, b, c, d]:
            # The shorter pairing is usually the right one.
            pairings = [[(a, b), (c, d)], [(b, c), (d, a)]]
            for pairs in sorted(pairings, key=lambda each: dist(*each[0]) + dist(*each[1])):
                yield [through(*pair) for pair in pairs]


def _confirmed(ask: Ask, lines: list[Line], seen: dict[Point, bool | None]) -> Boundary | None:
    pieces = [SQUARE]
    for line in lines:
        pieces = [part for piece in pieces for part in cut(piece, line) if part]
    points = [point for piece in pieces for point in _just_inside(piece)]
    answers: dict[int | None, bool | None] = {}
    for point, fires in (seen | dict(zip(points, ask(points), strict=True))).items():
        side = _side(lines, point)
        if fires is None or (side is not None and answers.setdefault(side, fires) != fires):
            return None
    return Boundary(lines, [piece for piece in pieces if answers.get(_side(lines, centre(piece)))])


def _side(lines: list[Line], point: Point) -> int | None:
    """A number for the piece that the point is in, or None if it is too near a line to tell."""
    side = 0
    for line in lines:
        above = height(line, point)
        if abs(above) <= BLUR:
            return None
        side = 2 * side + (above > 0)
    return side


def _just_inside(piece: Polygon) -> list[Point]:
    """The middle, and two points close to each edge."""
    middle = centre(piece)
    rim = [between(*edge, share) for edge in edges(piece) for share in (0.21, 0.57)]
    return [middle, *(between(point, middle, 0.06) for point in rim)]


def function_exhibit(name: str, function: Any, table: Table) -> Exhibit | None:
    """Its regions, with wrong rows marked. None if it gives no label on any row."""
    canvas = _canvas(table)
    answers = outputs_at(function, [*table.inputs, *real_inputs(table)])
    outputs, beyond = answers[: len(table.rows)], answers[len(table.rows) :]
    if set(outputs).isdisjoint(table.labels):
        return None
    # A wrong label on the rows, such as 0 for -1, need not hide a good line.
    firing = {each: each == table.labels[1] for each in {*table.labels, *outputs} - {None}}

    def ask(positions: list[Point]) -> list[bool | None]:
        return list(map(firing.get, outputs_at(function, map(canvas.inputs, positions))))

    rows = list(zip(canvas.plane.dots, outputs, table.outputs, strict=True))
    dots = [Dot(dot.at, dot.fires, output != label) for dot, output, label in rows]
    plane = replace(canvas.plane, dots=dots)
    boundary = straight_boundary(ask, {dot.at: firing.get(output) for dot, output, _ in rows})
    if boundary is None:
        if set(ask(RINGS[1])) == {None}:
            return Exhibit(say("toolkit.rows_only", name=name), plane=plane)
        plane.regions = sampled_regions(ask)
        return Exhibit(say("toolkit.sampled", name=name), plane=plane)
    plane.regions = boundary.regions
    plane.own_lines = [each for line in boundary.lines if (each := chord(SQUARE, line))]
    if outputs == table.outputs and table.separable and len(boundary.lines) == 1:
        for point, output in zip(real_inputs(table), beyond, strict=True):
            position = canvas.position(point)
            if output is not None and _contradicts(boundary, position, firing.get(output)):
                caption = say("toolkit.bends", name=name, point=point, value=describe(output))
                return Exhibit(caption, plane=plane)
        plane.widest_line = canvas.widest_line
        return Exhibit(canvas.compare_margins(name, boundary.lines[0]), plane=plane)
    return Exhibit(_caption(name, boundary), plane=plane)


def _contradicts(boundary: Boundary, position: Point, fires: bool | None) -> bool:
    """Whether an answer is no label, or lies well on the wrong side of the one line."""
    (line,) = boundary.lines
    above = height(line, position)
    # The further out, the less exactly the line is known.
    is_clear = abs(above) > 0.02 * (1 + dist(position, (0.5, 0.5)))
    shaded = any(height(line, centre(region)) * above > 0 for region in boundary.regions)
    return fires is None or (is_clear and fires != shaded)


def _caption(name: str, boundary: Boundary) -> Text:
    match boundary.lines:
        case []:
            return say("toolkit.no_boundary", name=name)
        case [_]:
            return say("toolkit.one_line", name=name)
    return say("toolkit.two_lines", name=name)


class _Canvas:
    """All that a table's picture needs and that is the same for every student."""

    def __init__(self, table: Table) -> None:
        window = Window(table.points)
        self.plane: Plane = rows_plane(table, window)
        self.left, self.width = float(window.x.start), float(window.x.length)
        self.bottom, self.height = float(window.y.start), float(window.y.length)
        if table.separable:
            verdict = table_exhibit(table).plane
            self.widest_line = verdict.widest_line if verdict else None
            self.widest = widest_margin(table.points, table.fires).margin

    def inputs(self, position: Point) -> Point:
        return self.left + self.width * position[0], self.bottom + self.height * position[1]

    def position(self, inputs: tuple[float, ...]) -> Point:
        return (inputs[0] - self.left) / self.width, (inputs[1] - self.bottom) / self.height

    def compare_margins(self, name: str, line: Line) -> Text:
        nearest = min(abs(height(line, dot.at)) for dot in self.plane.dots)
        margin = nearest / hypot(line[0] / self.width, line[1] / self.height)
        # The line is known to about a thousandth of the picture, and so is the margin.
        if nearest < 0.001:
            return say("toolkit.no_margin", name=name, widest=f"{self.widest:.2g}")
        if margin > 0.99 * self.widest:
            return say("toolkit.widest_margin", name=name, widest=f"{self.widest:.2g}")
        return say("toolkit.margin", name=name, margin=f"{margin:.2g}", widest=f"{self.widest:.2g}")


_canvas = cache(_Canvas)
