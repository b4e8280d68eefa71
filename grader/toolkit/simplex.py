"""One question, put twice: is there a point that is a weighted mean of both classes?

If there is, its weights show that no plane separates them. If not, the dual solution is
a direction along which they lie apart (Farkas's lemma). HiGHS answers quickly, in floats.
The simplex method in whole numbers starts from that answer, and is always right.
"""

import threading
from fractions import Fraction
from functools import cache
from math import gcd, lcm
from typing import Any

import numpy as np

from grader.toolkit.exact import Cloud, Indices, Numbers, Shortlist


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
