"""Whether a function, or a list of weights, is a perceptron for a table."""

from collections.abc import Sequence
from fractions import Fraction
from functools import cache, lru_cache
from operator import mul
from typing import Any

from grader.checks import fail
from grader.messages import say
from grader.toolkit.answers import Inputs, answers_at, as_number, outputs_at, scattered
from grader.toolkit.assertions import answers_by_point, assert_among, assert_outputs
from grader.toolkit.separability import is_separable
from grader.toolkit.table import Table


def assert_perceptron(function: Any, table: Table) -> None:
    """The function gives the table, and on real inputs one line divides its two outputs."""
    points = probes(table)
    answers = answers_at(function, points)
    answered = answers_by_point(points, answers)
    assert_outputs(answers[: len(table.rows)], table)
    assert_among(answered, set(table.labels), table)
    if not _divided(tuple(answered), tuple(map(as_number, answered.values()))):
        fail(say("toolkit.no_line"))


def is_one_line(function: Any, table: Table) -> bool:
    """Whether it is some perceptron with this table's labels, even if its rows are wrong."""
    outputs = outputs_at(function, probes(table))
    return set(outputs) == set(table.labels) and _divided(tuple(probes(table)), tuple(outputs))


def fire(weights: Sequence[Fraction], table: Table) -> list[float]:
    """Each row's output under "the larger label if w·x > beta", in exact arithmetic."""
    *w, beta = weights
    return [table.labels[sum(map(mul, w, point)) > beta] for point in table.points]


@cache
def probes(table: Table) -> list[Inputs]:
    """The rows, some points that closely surround each, and more points spread widely."""
    spread = scattered(table, [*[1] * 24, *[2.5] * 12, *[40] * 6])
    some = spread[: len(table.inputs[0]) + 1]
    middle = [sum(column) / len(some) for column in zip(*some, strict=True)]
    # These steps sum to zero, so no line can cut a row off from all its neighbours.
    around = [
        tuple(x + (to - start) / 50 for x, to, start in zip(row, point, middle, strict=True))
        for row in table.inputs
        for point in some
    ]
    return [*table.inputs, *around, *spread]


@lru_cache(maxsize=1024)  # Many students choose much the same line.
def _divided(points: tuple[Inputs, ...], outputs: tuple[Any, ...]) -> bool:
    return is_separable(points, [each == outputs[0] for each in outputs])
