"""Recover where in the unit square a function fires, by asking it about points.

Its boundary is found where it crosses a ring. The crossings suggest one or two lines, and
the lines are believed only if the function keeps to one answer all round each piece they cut.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby, pairwise
from math import dist
from typing import TypeAlias

from grader.exhibits import Point, Segment
from grader.toolkit.geometry import (
    SQUARE,
    Line,
    Polygon,
    between,
    centre,
    cut,
    edges,
    height,
    through,
)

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
