"""Call a student's function on points, and read what comes back as numbers."""

import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Any, TypeAlias

import numpy as np

from grader.checks import Handle, call_each, describe, fail
from grader.messages import say
from grader.toolkit.table import Table

Inputs: TypeAlias = tuple[float, ...]


def answers_at(function: Any, points: Iterable[Sequence[object]]) -> list[Any]:
    """What it returns for each point, or the exception that it raises there, in one request."""
    if isinstance(function, Handle) and not callable(function):
        fail(say("toolkit.not_callable", value=describe(function)))
    if not callable(function):
        fail(say("toolkit.not_a_function", value=describe(function)))
    return call_each(function, points)


def outputs_at(function: Any, points: Iterable[Sequence[object]]) -> list[float | None]:
    """What it returns for each point as a number, or None where it gives no number."""
    return list(map(as_number, answers_at(function, points)))


def matches(function: Any, table: Table) -> bool:
    return outputs_at(function, table.inputs) == table.outputs


def as_number(value: object) -> Any:
    """A finite real number as it is, or taken out of a one-element array. Otherwise None."""
    if type(value) is int:  # Nearly always, and this is called a thousand times a student.
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.item() if value.size == 1 else None
    if isinstance(value, Decimal):
        return Fraction(value) if value.is_finite() else None
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, int | Fraction) else None


def scattered(table: Table, reaches: Iterable[float]) -> list[Inputs]:
    """Points round the table's middle. Each `reach` gives one, at most so many widths away.

    The steps are irrational. Points on a grid would land on students' lines, where rounding
    gives mixed answers.
    """
    ends = [(min(column), max(column)) for column in zip(*table.inputs, strict=True)]
    steps = [2 ** ((axis + 1) / (len(ends) + 1)) for axis in range(len(ends))]
    return [
        tuple(
            (low + high) / 2 + (high - low or 1) * reach * (2 * (index * step % 1) - 1)
            for (low, high), step in zip(ends, steps, strict=True)
        )
        for index, reach in enumerate(reaches, 1)
    ]


@cache
def real_inputs(table: Table) -> list[Inputs]:
    """A few points off the table, near and far, short enough to type."""
    reaches = [0.5, 0.5, 1, 1, 2, 2, 30, 30, 30, 30, 30, 30]
    return [tuple(round(each, 2) for each in point) for point in scattered(table, reaches)]
