"""Whether a plane divides labelled points, with a proof either way, and how widely it can.

Floats are taken exactly as given. For the decimal 0.1, pass `Fraction("0.1")`.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from functools import cache
from itertools import count
from math import ceil, floor, gcd, inf, lcm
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


# Wolfe's algorithm for the shortest sum of one weighted mean from each group of vectors.
#
# With the True rows as one group and the negated False rows as another, that sum is the
# shortest way between the classes, and so the direction of the widest margin.


TOLERANCE = Fraction(1, 10**20)


def shortest_sum(vectors: Numbers, groups: Indices) -> tuple[list[int], Fraction]:
    """The sum's direction and its squared length, which must not be zero.

    The search runs in decimals. Its answer is checked exactly, and if it is not within the
    tolerance of the best, the search runs again with twice the digits.
    """
    decimals = np.vectorize(Decimal, otypes=[object])(vectors)
    members = [groups == group for group in range(groups.max() + 1)]
    shortlist = Shortlist(np.arange(1), len(vectors))
    for digits in (57 << doubling for doubling in count()):
        with localcontext(Context(prec=digits)), suppress(ArithmeticError):
            chosen, weights = _search(Corral(decimals, groups), shortlist, digits)
            whole = np.array([max(0, int(each.scaleb(digits))) for each in weights], dtype=object)
            totals = np.array([whole[each[chosen]].sum() for each in members], dtype=object)
            direction = (whole * (totals.prod() // totals[groups[chosen]])) @ vectors[chosen]
            # No sum is shorter than the least that any reaches along this direction.
            heights = vectors @ direction
            reach = Fraction(sum(heights[each].min() for each in members), totals.prod())
            squared = Fraction(direction @ direction, totals.prod() ** 2)
            if reach > squared * (1 - TOLERANCE):
                break
    return list(direction), squared


def _search(corral: "Corral", shortlist: Shortlist, digits: int) -> tuple[list[int], Numbers]:
    vectors, groups = corral.vectors, corral.groups
    previous = Decimal("Infinity")
    while True:
        total = corral.weights @ vectors[corral.chosen]
        squared = total @ total
        levels = np.empty(corral.sums, dtype=object)
        noise = squared.scaleb(6 - digits // 2)
        levels[groups[corral.chosen]] = vectors[corral.chosen] @ total - noise
        entering = shortlist.worst(lambda among: vectors[among] @ total - levels[groups[among]])  # noqa: B023
        # Each exact step shortens the sum, so a step that does not has run out of digits.
        if entering is None or entering in corral.chosen or squared >= previous:
            return corral.chosen, corral.weights
        previous = squared
        corral.add(entering)
        corral.settle()


class Corral:
    """The few vectors that have weight, and the inverse of the equations for their best weights.

    The first equations make each group's weights sum to 1. Then comes one for each vector.
    """

    def __init__(self, vectors: Numbers, groups: Indices) -> None:
        self.vectors, self.groups = vectors, groups
        self.chosen: list[int] = np.unique(groups, return_index=True)[1].tolist()
        self.sums = len(self.chosen)
        self.weights: Numbers = np.full(self.sums, Decimal(1))
        first, identity = vectors[self.chosen], np.diag(self.weights)
        self.inverse: Numbers = np.block([[-first @ first.T, identity], [identity, 0 * identity]])

    def add(self, index: int) -> None:
        vector = self.vectors[index]
        membership = [Decimal(int(group == self.groups[index])) for group in range(self.sums)]
        border = np.array([*membership, *self.vectors[self.chosen] @ vector])
        solved = self.inverse @ border
        edge = np.array([*solved, Decimal(-1)])
        grown = np.outer(edge, edge / (vector @ vector - border @ solved))
        grown[:-1, :-1] += self.inverse
        self.inverse = grown
        self.chosen.append(index)
        self.weights = np.array([*self.weights, Decimal(0)])

    def settle(self) -> None:
        """Move to the best weights, dropping each vector whose weight reaches zero on the way."""
        while True:
            best = self.inverse[self.sums :, : self.sums].sum(axis=1)
            negative = np.flatnonzero(best < 0)
            if not len(negative):
                self.weights = best
                return
            steps = self.weights[negative] / (self.weights[negative] - best[negative])
            self.weights = self.weights + steps.min() * (best - self.weights)
            self._drop(negative[steps.argmin()])

    def _drop(self, position: int) -> None:
        at = self.sums + position
        shrunk = self.inverse - np.outer(self.inverse[at], self.inverse[at] / self.inverse[at, at])
        self.inverse = np.delete(np.delete(shrunk, at, axis=0), at, axis=1)
        self.weights = np.delete(self.weights, position)
        del self.chosen[position]


# One question, put twice: is there a point that is a weighted mean of both classes?
#
# If there is, its weights show that no plane separates them. If not, the dual solution is
# a direction along which they lie apart (Farkas's lemma). HiGHS answers quickly, in floats.
# The simplex method in whole numbers starts from that answer, and is always right.


def estimate(cloud: Cloud) -> tuple[list[int], Indices]:
    """A likely direction from the False rows to the True, and the rows that decide it."""
    rows = cloud.centred()
    spans = [span or 1 for span in np.abs(rows).max(axis=0)]
    count, width = rows.shape
    scaled = (rows / np.array(spans, dtype=object)).astype(float)
    # One variable for each row's weight, then two for each coordinate in which the means differ.
    # The least total difference is sought.
    matrix = np.zeros((count + 2 * width, width + 2))
    matrix[:count] = np.column_stack([cloud.signed(scaled), cloud.labels, ~cloud.labels])
    matrix[count:, :width] = np.vstack([np.eye(width), -np.eye(width)])
    costs = np.repeat([0.0, 1.0], [count, 2 * width])
    values, duals = _minimise(costs, matrix, np.repeat([0.0, 1.0], [width, 2]))
    widest = max(spans)
    direction = [
        round(-dual * 2**53) * (widest << 53) // span
        for dual, span in zip(duals, spans, strict=False)
    ]
    return direction, np.flatnonzero(values[:count])


def decide(cloud: Cloud, likely: Indices) -> list[int] | dict[int, Fraction]:
    """A direction along which the classes lie apart, or else the weights of a shared mean."""
    # With a 1 appended and the False rows negated, the weighted rows must sum to zero. Scaling a
    # row or a coordinate changes nothing in that, so common factors go, to keep numbers short.
    rows = cloud.signed(cloud.augmented())
    row_factors = np.gcd.reduce(rows, axis=1)
    rows //= row_factors[:, None]
    factors = np.array([gcd(*coordinate) or 1 for coordinate in rows.T], dtype=object)
    columns = np.column_stack([rows // factors, np.ones(len(rows), dtype=object)])
    size = columns.shape[1]
    # Phase one of the revised simplex method. The tableau is the right-hand side beside the
    # basis's inverse, both times its determinant, which keeps every entry whole (Bareiss).
    tableau = np.eye(size, size + 1, 1, dtype=int).astype(object)
    tableau[-1, 0] = determinant = 1
    basis = np.full(size, -1)  # -1 stands for an artificial variable.
    lengths = np.abs(columns).max(axis=1)  # Without these, long rows would always enter first.
    shortlist = Shortlist(likely, len(columns))
    while any(tableau[basis < 0, 0]):
        prices = -tableau[basis < 0, 1:].sum(axis=0)
        entering = shortlist.worst(lambda among: columns[among] @ prices // lengths[among])  # noqa: B023
        if entering is None:
            return list(prices[:-2] * (lcm(*factors) // factors[:-1]))
        column = tableau[:, 1:] @ columns[entering]
        leaving = _leaving(tableau, column)
        kept = tableau[leaving]
        tableau = (tableau * column[leaving] - np.outer(column, kept)) // determinant
        tableau[leaving], determinant, basis[leaving] = kept, column[leaving], entering
    weights = {
        int(row): Fraction(value, row_factors[row])
        for row, value in zip(basis, tableau[:, 0], strict=True)
        if value
    }
    each_class = sum(weights.values(), Fraction(0)) / 2
    return {row: weight / each_class for row, weight in weights.items()}


def _leaving(tableau: Numbers, column: Numbers) -> int:
    """The ratio test. Breaking ties lexicographically means that no basis ever comes again."""
    best, *others = np.flatnonzero(column > 0)
    for other in others:
        pairs = zip(tableau[other], tableau[best], strict=True)
        if next(filter(None, (a * column[best] - b * column[other] for a, b in pairs))) < 0:
            best = other
    return int(best)


def _minimise(costs: Numbers, matrix: Numbers, totals: Numbers) -> tuple[Numbers, list[float]]:
    """The x ≥ 0 with x @ matrix = totals that costs least, and the dual solution."""
    variables, equations = matrix.shape
    solver = _solver(threading.get_ident())
    solver.clearModel()
    solver.addRows(equations, totals, totals, 0, [], [], [])
    where, which = np.nonzero(matrix)
    solver.addCols(
        variables,
        costs,
        np.zeros(variables),
        np.full(variables, np.inf),
        len(where),
        np.searchsorted(where, np.arange(variables)),
        which,
        matrix[where, which],
    )
    solver.run()
    solution = solver.getSolution()
    if not solution.dual_valid:
        return np.zeros(variables), [0.0] * equations
    return np.array(solution.col_value), solution.row_dual


@cache
def _solver(thread: int) -> Any:
    """Each thread keeps one, since making it costs as much as solving a small table."""
    import highspy

    solver = highspy.Highs()
    solver.setOptionValue("output_flag", False)
    solver.setOptionValue("threads", 1)
    solver.setOptionValue("presolve", "off")
    solver.setOptionValue("simplex_iteration_limit", 20_000)
    return solver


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
    direction, deciding = estimate(cloud)
    if not _divides(cloud, direction):
        answer = _clash(cloud) or decide(cloud, deciding)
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
