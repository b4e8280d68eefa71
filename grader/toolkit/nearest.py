"""Wolfe's algorithm for the shortest sum of one weighted mean from each group of vectors.

With the True rows as one group and the negated False rows as another, that sum is the
shortest way between the classes, and so the direction of the widest margin.
"""

from contextlib import suppress
from decimal import Context, Decimal, localcontext
from fractions import Fraction
from itertools import count

import numpy as np

from grader.toolkit.exact import Indices, Numbers, Shortlist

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
