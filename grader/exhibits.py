"""What a test or a diagnosis shows beside its words. These are data; reports draw them."""

from dataclasses import dataclass, field
from typing import TypeAlias

from grader.messages import Text

Point: TypeAlias = tuple[float, float]


@dataclass
class Grid:
    """A small table, such as expected against actual, row by row."""

    header: list[Text]
    rows: list[list[Text | str]]
    wrong: list[int] | None = None
    """Which rows are wrong, or None where rows are neither right nor wrong."""


@dataclass
class Plane:
    """A table's points in the plane."""

    points: list[Point] = field(default_factory=list)


@dataclass
class Exhibit:
    caption: Text
    grid: Grid | None = None
    plane: Plane | None = None
