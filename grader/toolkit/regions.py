"""Draw a student's own function over a table's rows, by calling it on many points.

We find where its output changes along a ring round the picture. Those crossings suggest one or
two lines, which are drawn only if the function keeps to one output in each piece that they cut.
Otherwise the picture shows its outputs on a grid.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import groupby, pairwise
from math import dist, hypot
from operator import mul
from typing import Any, TypeAlias

from grader.checks import describe
from grader.exhibits import Dot, Exhibit, Grid, Point, Segment
from grader.messages import Text, say, verbatim
from grader.toolkit import pictures
from grader.toolkit.answers import outputs_at, real_inputs
from grader.toolkit.perceptrons import fire
from grader.toolkit.pictures import Line, Polygon, between, centre, edges, height, through
from grader.toolkit.separability import widest_margin
from grader.toolkit.table import Table

Answers: TypeAlias = dict[Point, bool | None]
"""Whether the function fires at each position, or None where it gives no label."""
Ask: TypeAlias = Callable[[list[Point]], Answers]
"""Calls the function at these positions, with one request to the sandbox."""
Boundary: TypeAlias = tuple[list[Line], list[Polygon]]
"""Some lines, and those of the pieces between them in which the function fires."""

ROUNDS, PARTS = 3, 8
"""Each round cuts the segment that holds a crossing into so many parts, and keeps one."""
BLUR = 0.004
"""Nearer to a recovered line than this, either answer is possible."""
TILES = 14
# Two lines that meet inside the outer ring cross it only twice, so a tighter ring is tried next.
OUTER_INSET, INNER_INSET = 0, 0.24


def function_exhibit(name: str, function: Any, table: Table) -> Exhibit | None:
    """Its regions, with wrong rows marked. None if it gives no label on any row."""
    canvas = _canvas(table)
    ring = _ring(OUTER_INSET)
    answers = outputs_at(function, [*table.inputs, *real_inputs(table), *map(canvas.inputs, ring)])
    outputs, beyond = answers[: len(table.rows)], answers[len(table.rows) : -len(ring)]
    if set(outputs).isdisjoint(table.labels):
        return None
    # A wrong label on the rows, such as 0 for -1, need not hide a good line.
    firing = {each: each == table.labels[1] for each in {*table.labels, *outputs} - {None}}

    def ask(positions: list[Point]) -> Answers:
        if positions is ring:  # Nearly every picture needs it, so it went with the first request.
            found = answers[-len(ring) :]
        else:
            found = outputs_at(function, map(canvas.inputs, positions))
        return dict(zip(positions, map(firing.get, found), strict=True))

    rows = list(zip(canvas.plane.dots, outputs, table.outputs, strict=True))
    dots = [Dot(dot.at, dot.fires, output != label) for dot, output, label in rows]
    plane = replace(canvas.plane, dots=dots)
    boundary = _straight_boundary(ask, {dot.at: firing.get(output) for dot, output, _ in rows})
    if boundary is None:
        if set(ask(_ring(INNER_INSET)).values()) == {None}:
            return Exhibit(say("toolkit.rows_only", name=name), plane=plane)
        plane.regions = _sampled_regions(ask)
        return Exhibit(say("toolkit.sampled", name=name), plane=plane)
    lines, plane.regions = boundary
    plane.own_lines = list(filter(None, map(pictures.chord, lines)))
    if not lines:
        return Exhibit(say("toolkit.no_boundary", name=name), plane=plane)
    if len(lines) == 2:
        return Exhibit(say("toolkit.two_lines", name=name), plane=plane)
    if outputs != table.outputs or not table.separable:
        return Exhibit(say("toolkit.one_line", name=name), plane=plane)
    for point, output in zip(real_inputs(table), beyond, strict=True):
        position = canvas.position(point)
        if output is not None and _contradicts(boundary, position, firing.get(output)):
            caption = say("toolkit.bends", name=name, point=point, value=describe(output))
            return Exhibit(caption, plane=plane)
    plane.widest_line = canvas.widest_line
    return Exhibit(canvas.compare_margins(name, lines[0]), plane=plane)


def weights_exhibit(name: str, weights: Sequence[Fraction], table: Table) -> Exhibit:
    """The line of the rule `w·x > beta`, and what that rule makes of each row."""
    *w, beta = weights
    sums = [sum(map(mul, w, point), Fraction()) for point in table.points]
    outputs = fire(weights, table)
    wrong = [row for row, label in enumerate(table.outputs) if outputs[row] != label]
    grid = Grid(
        [verbatim("x"), verbatim("w·x > beta"), say("toolkit.expected"), say("toolkit.actual")],
        [
            [str(x), f"{pictures.written(total)} > {pictures.written(beta)}", str(label), str(got)]
            for x, total, label, got in zip(table.inputs, sums, table.outputs, outputs, strict=True)
        ],
        wrong,
    )
    window = pictures.Window(table.points)
    plane = window.plane(table)
    for row in wrong:
        plane.dots[row].wrong = True
    line = window.line(w, -beta) if any(w) else (0, 0, 1 if beta < 0 else -1)
    plane.regions = list(filter(None, pictures.cut(pictures.SQUARE, line)[:1]))
    plane.own_lines = list(filter(None, [pictures.chord(line)]))
    return Exhibit(say("toolkit.weights", name=name), grid, plane)


class _Canvas:
    """All that a table's picture needs and that is the same for every student."""

    def __init__(self, table: Table) -> None:
        window = pictures.Window(table.points)
        self.plane = window.plane(table)
        self.left, self.width = float(window.x.start), float(window.x.length)
        self.bottom, self.height = float(window.y.start), float(window.y.length)
        if table.separable:
            verdict = pictures.table_exhibit(table).plane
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


def _straight_boundary(ask: Ask, known: Answers) -> Boundary | None:
    """Up to two lines that account for every answer, the `known` ones too."""
    for ring in map(_ring, (OUTER_INSET, INNER_INSET)):
        seen = known | ask(ring)
        if None in seen.values():
            return None
        changes = [(start, end) for start, end in edges(ring) if seen[start] != seen[end]]
        for lines in _lines_through(_crossings(ask, changes, seen)):
            if boundary := _confirmed(ask, lines, seen):
                return boundary
    return None


@cache
def _ring(inset: float) -> list[Point]:
    """Twelve positions round the square. It is a little askew, to keep off students' lines."""
    near, far = inset, 1 - inset
    corners = [(near - 1e-4, near), (far, near - 3e-4), (far + 5e-4, far), (near, far + 7e-4)]
    return [
        between(start, end, share) for start, end in edges(corners) for share in (0, 0.34, 0.67)
    ]


def _crossings(ask: Ask, changes: list[Segment], seen: Answers) -> list[Point]:
    """The position in each segment at which the answer changes."""
    for _ in range(ROUNDS if len(changes) in (2, 4) else 0):
        inner = [[between(*ends, part / PARTS) for part in range(1, PARTS)] for ends in changes]
        seen = seen | ask([position for each in inner for position in each])
        changes = [
            next((a, b) for a, b in pairwise([start, *each, end]) if seen[a] != seen[b])
            for (start, end), each in zip(changes, inner, strict=True)
        ]
    return [between(start, end, 0.5) for start, end in changes]


def _lines_through(crossings: list[Point]) -> Iterator[list[Line]]:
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


def _confirmed(ask: Ask, lines: list[Line], seen: Answers) -> Boundary | None:
    """The boundary, if the answers agree in the middle of each piece and close to its edges."""
    pieces = [pictures.SQUARE]
    for line in lines:
        pieces = [part for piece in pieces for part in pictures.cut(piece, line) if part]
    positions = []
    for piece in pieces:
        middle = centre(piece)
        rim = [between(*edge, share) for edge in edges(piece) for share in (0.21, 0.57)]
        positions += [middle, *(between(position, middle, 0.06) for position in rim)]
    answers: dict[int | None, bool | None] = {}
    for position, fires in (seen | ask(positions)).items():
        side = _side(lines, position)
        if fires is None or (side is not None and answers.setdefault(side, fires) != fires):
            return None
    return lines, [piece for piece in pieces if answers.get(_side(lines, centre(piece)))]


def _side(lines: list[Line], position: Point) -> int | None:
    """A number for the piece that the position is in, or None if it is too near a line to tell."""
    side = 0
    for line in lines:
        above = height(line, position)
        if abs(above) <= BLUR:
            return None
        side = 2 * side + (above > 0)
    return side


def _contradicts(boundary: Boundary, position: Point, fires: bool | None) -> bool:
    """Whether an answer is no label, or lies well on the wrong side of the one line."""
    (line,), regions = boundary
    above = height(line, position)
    # The further out, the less exactly the line is known.
    is_clear = abs(above) > 0.02 * (1 + dist(position, (0.5, 0.5)))
    shaded = any(height(line, centre(region)) * above > 0 for region in regions)
    return fires is None or (is_clear and fires != shaded)


def _sampled_regions(ask: Ask) -> list[Polygon]:
    """The tiles in whose middle it fires, joined along each row."""
    middles = [(index + 0.5013) / TILES for index in range(TILES)]
    answers = list(ask([(x, y + 0.0007) for y in middles for x in middles]).values())
    regions = []
    for row in range(TILES):
        left, bottom, top = 0.0, row / TILES, (row + 1) / TILES
        for fires, run in groupby(answers[row * TILES : (row + 1) * TILES]):
            right = left + len(list(run)) / TILES
            if fires:
                regions.append([(left, bottom), (right, bottom), (right, top), (left, top)])
            left = right
    return regions
