"""Whether a plane divides labelled points, with a proof either way, and how widely it can.

HiGHS gives a quick answer in floats, which is checked in whole numbers. If the check fails, an
exact simplex method decides. The widest margin comes from Wolfe's nearest-point algorithm.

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
class Separable:
    """w·x + b is positive on the True rows and negative on the others."""

    w: tuple[Fraction, ...]
    b: Fraction

    def certificate(self) -> dict[str, Any]:
        return {"separable": True, "w": [*map(str, self.w)], "b": str(self.b)}


@dataclass(frozen=True)
class Inseparable:
    """A weight ≥ 0 for each row, summing to 1 in each class, that gives both the same mean."""

    witness: tuple[Fraction, ...]

    def certificate(self) -> dict[str, Any]:
        return {"separable": False, "witness": [*map(str, self.witness)]}

    def shared_mean(self, points: Sequence[Sequence[Fraction]]) -> list[Fraction]:
        used = [row for row, weight in enumerate(self.witness) if weight]
        weights = np.array([self.witness[row] for row in used])
        return list(weights @ np.array([points[row] for row in used]) / 2)


@dataclass(frozen=True)
class Margin:
    """The plane w·x + b = 0, with |w| = 1, and its distance from the nearest row."""

    w: tuple[float, ...]
    b: float
    margin: float


def separate(points: Points, labels: Sequence[bool]) -> Separable | Inseparable:
    """Decide exactly. Rows that all have one label are separable."""
    table = _IntegerTable(points, labels)
    direction = _decide(table)
    if not isinstance(direction, list):
        return direction
    w, low, high = _rounded(table, direction)
    # The threshold with the fewest binary places in the middle half of the gap.
    start, end = (3 * low + high) / 4, (low + 3 * high) / 4
    scale = next(2**n for n in count() if ceil(start * 2**n) <= floor(end * 2**n))
    return _plane(w, Fraction(round((start + end) / 2 * scale), scale))


def is_separable(points: Points, labels: Sequence[bool]) -> bool:
    """As exact as `separate`, and quicker, since it does not look for round numbers."""
    return not isinstance(_decide(_IntegerTable(points, labels)), Inseparable)


def widest_separator(points: Points, labels: Sequence[bool]) -> Separable | Inseparable:
    """As `separate`, with a plane whose margin is the widest to twelve digits."""
    table = _IntegerTable(points, labels)
    if not isinstance(verdict := _decide(table), list):
        return verdict
    direction, squared = _shortest_sum(table.signed(table.centred()), 1 * table.labels)
    w, low, high = _rounded(table, direction, squared * (1 - Fraction(1, 10**12)))
    return _plane(w, (low + high) / 2)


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
    table = _IntegerTable(points, labels)
    *w, b = map(int, (*plane.w, plane.b))
    low, high = table.gap(w)
    length = Decimal(sum(each**2 for each in w)).sqrt()
    nearest = min(high + b * table.unit, -low - b * table.unit)
    return [each / length for each in w], b / length, nearest / length / table.unit


def mistake_bound(points: Points, labels: Sequence[bool]) -> float:
    """The convergence theorem's (R/γ)², on the rows with a 1 appended. Infinite if inseparable."""
    table = _IntegerTable(points, labels)
    if isinstance(_decide(table), Inseparable):
        return inf
    if not len(points):
        return 0.0
    rows = table.augmented()
    _, squared = _shortest_sum(table.signed(rows), np.zeros(len(points), dtype=np.intp))
    bound = (rows * rows).sum(axis=1).max() / squared
    return float(Decimal(bound.numerator) / bound.denominator)


class _IntegerTable:
    """Labelled points in whole numbers: point i is `rows[i] / unit`."""

    def __init__(self, points: Points, labels: Sequence[bool]) -> None:
        if len(points) != len(labels) or len(set(map(len, points))) > 1:
            raise ValueError("Each point needs one label, and as many coordinates as the others.")
        values = (int(x) if isinstance(x, np.integer) else x for point in points for x in point)
        try:
            ratios = [value.as_integer_ratio() for value in values]
        except (ValueError, OverflowError):
            raise ValueError("A coordinate is not a finite number.") from None
        self.unit = lcm(*{denominator for _, denominator in ratios})
        whole = np.array([top * (self.unit // bottom) for top, bottom in ratios], dtype=object)
        self.rows = whole.reshape(len(points), len(points[0]) if len(points) else 0)
        self.labels = np.array(labels, dtype=bool)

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


def _decide(table: _IntegerTable) -> list[int] | Separable | Inseparable:
    """A direction along which the two classes lie apart, or the verdict if there is none."""
    if table.labels.all() or not table.labels.any():
        return _plane([0] * table.rows.shape[1], Fraction(-1 if table.labels.all() else 1))
    direction, deciding_rows = _estimate(table)
    low, high = table.gap(direction)
    if low < high:
        return direction
    answer = _point_with_both_labels(table) or _exact_simplex(table, deciding_rows)
    if isinstance(answer, list):
        return answer
    zero = Fraction(0)
    return Inseparable(tuple(answer.get(row, zero) for row in range(len(table.rows))))


def _point_with_both_labels(table: _IntegerTable) -> dict[int, Fraction] | None:
    """The plainest witness that there is."""
    first: dict[tuple[int, ...], int] = {}
    for row, point in enumerate(table.rows.tolist()):
        earlier = first.setdefault(tuple(point), row)
        if table.labels[earlier] != table.labels[row]:
            return {earlier: Fraction(1), row: Fraction(1)}
    return None


def _rounded(
    table: _IntegerTable, direction: list[int], least_squared_gap: Fraction | int = 0
) -> tuple[list[int], Fraction, Fraction]:
    """The coarsest rounding of a direction that keeps the classes so far apart, and its gap."""
    for w in _roundings(direction):
        low, high = table.gap(w)
        if low < high and (high - low) ** 2 >= least_squared_gap * sum(each**2 for each in w):
            break
    return w, Fraction(low, table.unit), Fraction(high, table.unit)


def _roundings(direction: Sequence[int]) -> Iterator[list[int]]:
    """Whole-number vectors that point ever more nearly this way, ending with the way itself."""
    longest = max(map(abs, direction))
    limit = 1
    while limit < longest:
        ratios = [Fraction(each, longest).limit_denominator(limit) for each in direction]
        scale = min(limit, lcm(*(ratio.denominator for ratio in ratios)))
        yield _lowest_terms([(2 * each * scale + longest) // (2 * longest) for each in direction])
        limit *= max(10, 10 ** (limit.bit_length() // 24))
    yield _lowest_terms(direction)


def _lowest_terms(vector: Sequence[int]) -> list[int]:
    divisor = gcd(*vector) or 1
    return [each // divisor for each in vector]


def _plane(w: Sequence[int], threshold: Fraction) -> Separable:
    """The plane w·x = threshold, in the smallest whole numbers."""
    *w, b = _lowest_terms([*(each * threshold.denominator for each in w), -threshold.numerator])
    return Separable(tuple(map(Fraction, w)), Fraction(b))


def _estimate(table: _IntegerTable) -> tuple[list[int], Indices]:
    """A likely direction from the False rows to the True, and the rows that decide it.

    This asks HiGHS for a weighted mean of each class, with the least difference between the two.
    If they differ, the dual solution is a direction along which the classes lie apart (Farkas).
    """
    rows = table.centred()
    spans = [span or 1 for span in np.abs(rows).max(axis=0)]
    height, width = rows.shape
    scaled = (rows / np.array(spans, dtype=object)).astype(float)
    # One variable for each row's weight, then two for each coordinate in which the means differ.
    matrix = np.zeros((height + 2 * width, width + 2))
    matrix[:height] = np.column_stack([table.signed(scaled), table.labels, ~table.labels])
    matrix[height:, :width] = np.vstack([np.eye(width), -np.eye(width)])
    costs = np.repeat([0.0, 1.0], [height, 2 * width])
    values, duals = _minimise(costs, matrix, np.repeat([0.0, 1.0], [width, 2]))
    scale = max(spans) << 53
    direction = [round(-duals[axis] * 2**53) * scale // span for axis, span in enumerate(spans)]
    return direction, np.flatnonzero(values[:height])


def _minimise(costs: Numbers, matrix: Numbers, totals: Numbers) -> tuple[Numbers, list[float]]:
    """The x ≥ 0 with x @ matrix = totals that costs least, and the dual solution."""
    variables, equations = matrix.shape
    lower, upper = np.zeros(variables), np.full(variables, np.inf)
    rows, columns = np.nonzero(matrix)
    starts = np.searchsorted(rows, np.arange(variables))
    solver = _solver(threading.get_ident())
    solver.clearModel()
    solver.addRows(equations, totals, totals, 0, [], [], [])
    solver.addCols(variables, costs, lower, upper, len(rows), starts, columns, matrix[matrix != 0])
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


class _Shortlist:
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


def _exact_simplex(table: _IntegerTable, likely: Indices) -> list[int] | dict[int, Fraction]:
    """The weights of a mean that both classes share, or else a direction that parts them."""
    # With a 1 appended and the False rows negated, the weighted rows must sum to zero. Scaling a
    # row or a coordinate changes nothing in that, so common factors go, to keep numbers short.
    rows = table.signed(table.augmented())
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
    shortlist = _Shortlist(likely, len(columns))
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


def _shortest_sum(vectors: Numbers, groups: Indices) -> tuple[list[int], Fraction]:
    """The shortest sum of one weighted mean from each group: its direction and squared length.

    With the True rows as one group and the negated False rows as another, that sum is the
    shortest way between the classes, and so the direction of the widest margin. It must not be 0.

    The search runs in decimals. Its answer is checked exactly, and unless it is the best to
    twenty digits, the search runs again with twice the precision.
    """
    decimals = np.vectorize(Decimal, otypes=[object])(vectors)
    members = [groups == group for group in range(groups.max() + 1)]
    shortlist = _Shortlist(np.arange(1), len(vectors))
    for digits in (57 << doubling for doubling in count()):
        with localcontext(Context(prec=digits)), suppress(ArithmeticError):
            chosen, weights = _ActiveSet(decimals, groups).search(shortlist, digits)
            whole = np.array([max(0, int(each.scaleb(digits))) for each in weights], dtype=object)
            totals = np.array([whole[each[chosen]].sum() for each in members], dtype=object)
            direction = (whole * (totals.prod() // totals[groups[chosen]])) @ vectors[chosen]
            # No sum is shorter than the least that any reaches along this direction.
            heights = vectors @ direction
            reach = Fraction(sum(heights[each].min() for each in members), totals.prod())
            squared = Fraction(direction @ direction, totals.prod() ** 2)
            if reach > squared * (1 - Fraction(1, 10**20)):
                break
    return list(direction), squared


class _ActiveSet:
    """Wolfe's algorithm, which keeps the few vectors that have weight and improves on them.

    `inverse` is that of the equations for their best weights. The first equations make each
    group's weights sum to 1. Then comes one for each vector.
    """

    def __init__(self, vectors: Numbers, groups: Indices) -> None:
        self.vectors, self.groups = vectors, groups
        self.chosen: list[int] = np.unique(groups, return_index=True)[1].tolist()
        self.sums = len(self.chosen)
        self.weights: Numbers = np.full(self.sums, Decimal(1))
        first, identity = vectors[self.chosen], np.diag(self.weights)
        self.inverse: Numbers = np.block([[-first @ first.T, identity], [identity, 0 * identity]])

    def search(self, shortlist: _Shortlist, digits: int) -> tuple[list[int], Numbers]:
        vectors, groups = self.vectors, self.groups
        previous = Decimal("Infinity")
        while True:
            total = self.weights @ vectors[self.chosen]
            squared = total @ total
            levels = np.empty(self.sums, dtype=object)
            noise = squared.scaleb(6 - digits // 2)
            levels[groups[self.chosen]] = vectors[self.chosen] @ total - noise
            entering = shortlist.worst(lambda among: vectors[among] @ total - levels[groups[among]])  # noqa: B023
            # Each exact step shortens the sum, so a step that does not has run out of digits.
            if entering is None or entering in self.chosen or squared >= previous:
                return self.chosen, self.weights
            previous = squared
            self._add(entering)
            self._settle()

    def _add(self, index: int) -> None:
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

    def _settle(self) -> None:
        """Move to the best weights, dropping each vector whose weight reaches zero on the way."""
        while (best := self.inverse[self.sums :, : self.sums].sum(axis=1)).min() < 0:
            negative = np.flatnonzero(best < 0)
            steps = self.weights[negative] / (self.weights[negative] - best[negative])
            self.weights = self.weights + steps.min() * (best - self.weights)
            self._drop(negative[steps.argmin()])
        self.weights = best

    def _drop(self, position: int) -> None:
        at = self.sums + position
        shrunk = self.inverse - np.outer(self.inverse[at], self.inverse[at] / self.inverse[at, at])
        self.inverse = np.delete(np.delete(shrunk, at, axis=0), at, axis=1)
        self.weights = np.delete(self.weights, position)
        del self.chosen[position]
