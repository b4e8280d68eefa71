"""Draw a student's own function over a table's rows."""

from dataclasses import replace
from functools import cache
from math import dist, hypot
from typing import Any

from grader.checks import describe
from grader.exhibits import Dot, Exhibit, Plane, Point
from grader.messages import Text, say
from grader.toolkit.answers import outputs_at, real_inputs
from grader.toolkit.boundaries import RINGS, Boundary, sampled_regions, straight_boundary
from grader.toolkit.geometry import SQUARE, Line, Window, centre, chord, height
from grader.toolkit.pictures import rows_plane, table_exhibit
from grader.toolkit.separability import widest_margin
from grader.toolkit.table import Table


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
