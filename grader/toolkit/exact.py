"""Labelled points as whole numbers, so that no verdict on them depends on rounding."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from math import gcd, lcm
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Points: TypeAlias = Sequence[Sequence[Fraction | int | float]]
Numbers: TypeAlias = NDArray[Any]
"""An array of Python's own numbers, which neither overflow nor round."""
Indices: TypeAlias = NDArray[np.intp]


@dataclass(frozen=True)
class Cloud:
    """Point i is `rows[i] / unit`."""

    rows: Numbers
    unit: int
    labels: NDArray[np.bool_]

    @classmethod
    def of(cls, points: Points, labels: Sequence[bool]) -> "Cloud":
        if len(points) != len(labels) or len(set(map(len, points))) > 1:
            raise ValueError("Each point needs one label, and as many coordinates as the others.")
        try:
            ratios = [_ratio(value) for point in points for value in point]
        except (ValueError, OverflowError):
            raise ValueError("A coordinate is not a finite number.") from None
        unit = lcm(*{denominator for _, denominator in ratios})
        whole = np.array([top * (unit // bottom) for top, bottom in ratios], dtype=object)
        width = len(points[0]) if len(points) else 0
        return cls(whole.reshape(len(points), width), unit, np.array(labels, dtype=bool))

    @property
    def has_both_labels(self) -> bool:
        return bool(self.labels.any() and not self.labels.all())

    def augmented(self) -> Numbers:
        """The rows, each with a 1 appended to its point."""
        return np.column_stack([self.rows, np.full(len(self.rows), self.unit, dtype=object)])

    def centred(self) -> Numbers:
        """The rows about a typical point. Moving them all alike changes no distance."""
        sample = np.sort(self.rows[:99], axis=0)
        rows: Numbers = self.rows - sample[len(sample) // 2]
        return rows

    def signed(self, rows: Numbers) -> Numbers:
        return np.where(self.labels[:, None], rows, -rows)

    def gap(self, w: Sequence[int]) -> tuple[int, int]:
        """The highest w·row among the False rows, and the lowest among the True."""
        heights = self.rows @ np.array(w, dtype=object)
        return heights[~self.labels].max(), heights[self.labels].min()


def _ratio(value: Fraction | int | float) -> tuple[int, int]:
    return (int(value), 1) if isinstance(value, np.integer) else value.as_integer_ratio()


def roundings(direction: Sequence[int]) -> Iterator[list[int]]:
    """Whole-number vectors that point ever more nearly this way, ending with the way itself."""
    longest = max(map(abs, direction))
    limit = 1
    while limit < longest:
        ratios = [Fraction(each, longest).limit_denominator(limit) for each in direction]
        scale = min(limit, lcm(*(ratio.denominator for ratio in ratios)))
        yield lowest_terms([(2 * each * scale + longest) // (2 * longest) for each in direction])
        limit *= max(10, 10 ** (limit.bit_length() // 24))
    yield lowest_terms(direction)


def lowest_terms(vector: Sequence[int]) -> list[int]:
    divisor = gcd(*vector) or 1
    return [each // divisor for each in vector]


class Shortlist:
    """Finds a row that is on the wrong side, looking first among those that were before.

    A few dozen rows decide even a long table, and exact arithmetic on all of them is slow.
    """

    def __init__(self, first: Indices, total: int) -> None:
        self.rows = first
        self.total = total

    def worst(self, slack: Callable[[Indices], Numbers]) -> int | None:
        """A row whose slack is negative, or None if there is none in the whole table."""
        slacks = slack(self.rows)
        if not (slacks < 0).any():
            slacks = slack(np.arange(self.total))
            lowest = np.argsort(slacks)[:300]
            self.rows, slacks = lowest, slacks[lowest]
        return int(self.rows[slacks.argmin()]) if slacks.min() < 0 else None
