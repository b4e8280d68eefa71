"""What a test or a diagnosis shows beside its words. These are data; reports draw them."""

from dataclasses import dataclass, field
from typing import TypeAlias

from grader.messages import Text

Point: TypeAlias = tuple[float, float]
Segment: TypeAlias = tuple[Point, Point]


@dataclass
class Grid:
    """A small table, such as expected against actual, row by row."""

    header: list[Text]
    rows: list[list[Text | str]]
    wrong: list[int] | None = None
    """Which rows are wrong, or None where rows are neither right nor wrong."""


@dataclass
class Dot:
    """One row of a table."""

    at: Point
    fires: bool
    """Whether it has the larger label."""
    wrong: bool = False


@dataclass
class Tick:
    at: float
    text: str


@dataclass
class Plane:
    """A table's rows in the plane. Positions run from (0, 0), at the lower left, to (1, 1)."""

    labels: tuple[str, str]
    """The smaller, then the larger."""
    dots: list[Dot]
    x_ticks: list[Tick]
    y_ticks: list[Tick]
    regions: list[list[Point]] = field(default_factory=list)
    """Convex polygons in which the output is the larger label."""
    own_lines: list[Segment] = field(default_factory=list)
    """Where the student's function changes its output."""
    widest_line: Segment | None = None
    hulls: list[list[Point]] = field(default_factory=list)
    """Where no line exists: for each label, some rows that have `meeting` between them."""
    meeting: Point | None = None


@dataclass
class Exhibit:
    caption: Text
    grid: Grid | None = None
    plane: Plane | None = None
