"""Whether a plane divides labelled points, with a proof either way, and how widely it can.

Floats are taken exactly as given. For the decimal 0.1, pass `Fraction("0.1")`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from math import ceil, floor, inf

import numpy as np

from grader.toolkit import simplex
from grader.toolkit.exact import Cloud, Points, lowest_terms, roundings
from grader.toolkit.nearest import shortest_sum


@dataclass(frozen=True)
class Separable:
    """w·x + b is positive on the True rows and negative on the others."""

    w: tuple[Fraction, ...]
    b: Fraction


@dataclass(frozen=True)
class Inseparable:
    """A weight ≥ 0 for each row, summing to 1 in each class, that gives both the same mean."""

    witness: tuple[Fraction, ...]


@dataclass(frozen=True)
class Margin:
    """The plane w·x + b = 0, with |w| = 1, and its distance from the nearest row."""

    w: tuple[float, ...]
    b: float
    margin: float


def separate(points: Points, labels: Sequence[bool]) -> Separable | Inseparable:
    """Decide exactly. Rows that all have one label are separable."""
    return _separate(Cloud.of(points, labels))


def widest_separator(points: Points, labels: Sequence[bool]) -> Separable | Inseparable:
    """As `separate`, with a plane whose margin is the widest to twelve digits."""
    cloud = Cloud.of(points, labels)
    verdict = _separate(cloud)
    if isinstance(verdict, Inseparable) or not cloud.has_both_labels:
        return verdict
    direction, squared = shortest_sum(cloud.signed(cloud.centred()), 1 * cloud.labels)
    for w in roundings(direction):
        low, high = cloud.gap(w)
        if high > low and (high - low) ** 2 >= squared * _dot(w, w) * (1 - Fraction(1, 10**12)):
            break
    return _whole(w, Fraction(low + high, 2 * cloud.unit))


def widest_margin(points: Points, labels: Sequence[bool]) -> Margin:
    """Raises ValueError if the rows are inseparable. With one label the margin is infinite."""
    plane = widest_separator(points, labels)
    if isinstance(plane, Inseparable):
        raise ValueError("These rows are not separable, so they have no margin.")
    if not any(plane.w):
        return Margin(tuple(map(float, plane.w)), float(plane.b), inf)
    w, b, margin = measure(plane, points, labels)
    return Margin(tuple(map(float, w)), float(b), float(margin))


def measure(
    plane: Separable, points: Points, labels: Sequence[bool]
) -> tuple[list[Decimal], Decimal, Decimal]:
    """The w, b and margin of a plane scaled to |w| = 1, as decimals, which cannot underflow."""
    cloud = Cloud.of(points, labels)
    *w, b = (int(each) for each in (*plane.w, plane.b))
    low, high = cloud.gap(w)
    length = Decimal(_dot(w, w)).sqrt()
    nearest = min(high + b * cloud.unit, -low - b * cloud.unit)
    return [each / length for each in w], b / length, nearest / length / cloud.unit


def mistake_bound(points: Points, labels: Sequence[bool]) -> float:
    """The convergence theorem's (R/γ)², on the rows with a 1 appended. Infinite if inseparable."""
    cloud = Cloud.of(points, labels)
    if isinstance(_separate(cloud), Inseparable):
        return inf
    if not len(points):
        return 0.0
    rows = cloud.augmented()
    _, squared = shortest_sum(cloud.signed(rows), np.zeros(len(points), dtype=np.intp))
    bound = (rows * rows).sum(axis=1).max() / squared
    return float(Decimal(bound.numerator) / bound.denominator)


def _separate(cloud: Cloud) -> Separable | Inseparable:
    if not cloud.has_both_labels:
        return _whole([0] * cloud.rows.shape[1], Fraction(-1 if cloud.labels.all() else 1))
    direction, deciding = simplex.estimate(cloud)
    if not _divides(cloud, direction):
        answer = _clash(cloud) or simplex.decide(cloud, deciding)
        if isinstance(answer, dict):
            zero = Fraction(0)
            return Inseparable(tuple(answer.get(row, zero) for row in range(len(cloud.rows))))
        direction = answer
    return _tidy(cloud, direction)


def _divides(cloud: Cloud, w: Sequence[int]) -> bool:
    low, high = cloud.gap(w)
    return low < high


def _clash(cloud: Cloud) -> dict[int, Fraction] | None:
    """One point with both labels, which is the plainest witness that there is."""
    first: dict[tuple[int, ...], int] = {}
    for row, point in enumerate(cloud.rows.tolist()):
        earlier = first.setdefault(tuple(point), row)
        if cloud.labels[earlier] != cloud.labels[row]:
            return {earlier: Fraction(1), row: Fraction(1)}
    return None


def _tidy(cloud: Cloud, direction: Sequence[int]) -> Separable:
    """The first rounding that still separates, with a short b well inside the gap."""
    w = next(each for each in roundings(direction) if _divides(cloud, each))
    low, high = cloud.gap(w)
    start, end = Fraction(3 * low + high, 4 * cloud.unit), Fraction(low + 3 * high, 4 * cloud.unit)
    scale = 1
    while ceil(start * scale) > floor(end * scale):
        scale *= 2
    return _whole(w, Fraction(round((start + end) / 2 * scale), scale))


def _whole(w: Sequence[int], threshold: Fraction) -> Separable:
    """The plane w·x = threshold, in the smallest whole numbers."""
    *w, b = lowest_terms([*(each * threshold.denominator for each in w), -threshold.numerator])
    return Separable(tuple(map(Fraction, w)), Fraction(b))


def _dot(left: Sequence[int], right: Sequence[int]) -> int:
    return sum(a * b for a, b in zip(left, right, strict=True))
