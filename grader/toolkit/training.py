"""Run a student's learning algorithm, and read its `(w, b, updates)`.

The students' checker ships this module, so the reference algorithm is kept in `learning`.
"""

from collections.abc import Iterator, Sequence
from math import isclose
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from grader.checks import StudentError, describe, fail
from grader.exhibits import Grid
from grader.messages import say, verbatim
from grader.toolkit.answers import answers_at, as_number
from grader.toolkit.table import Table

_MAX_WEIGHTS = 10_000


class Data(NamedTuple):
    X: Sequence[Sequence[float]]
    y: Sequence[int]
    """Each is -1 or 1."""

    @classmethod
    def of(cls, table: Table) -> "Data":
        return cls(table.inputs, [1 if fires else -1 for fires in table.fires])

    def arguments(self, *rest: int) -> tuple[Any, ...]:
        """Fresh arrays for each call, since the student's code may change them."""
        return np.array(self.X, dtype=float), np.array(self.y), *rest


class Trained(NamedTuple):
    w: tuple[float, ...]
    b: float
    updates: float

    def agrees(self, other: "Trained") -> bool:
        """Equal but for rounding, which the order of summing can change."""
        ours, theirs = (*self.w, self.b, self.updates), (*other.w, other.b, other.updates)
        return len(ours) == len(theirs) and all(
            isclose(a, b, abs_tol=1e-9) for a, b in zip(ours, theirs, strict=True)
        )

    def cells(self) -> list[str]:
        """As text for a grid. Adding 0 turns -0.0 into 0.0."""
        w = ", ".join(f"{each + 0:g}" for each in self.w[:8]) + (", …" if self.w[8:] else "")
        return [f"({w})", f"{self.b + 0:g}", f"{self.updates:g}"]


def as_trained(value: object) -> Trained | None:
    if not isinstance(value, tuple | list) or len(value) != 3:
        return None
    w, b, updates = value
    if not isinstance(w, tuple | list | np.ndarray):
        return None
    if (w.size if isinstance(w, np.ndarray) else len(w)) > _MAX_WEIGHTS:
        return None
    numbers = list(map(as_number, [*(w.flat if isinstance(w, np.ndarray) else w), b, updates]))
    if any(each is None or abs(each) > 1e300 for each in numbers):
        return None
    *weights, bias, count = map(float, numbers)
    return Trained(tuple(weights), bias, count)


def answer_to(function: Any, data: Data, *max_epochs: int) -> Any:
    """What it returns or raises."""
    return next(answers_to(function, [(data, *max_epochs)]))


def answers_to(function: Any, runs: Sequence[tuple[Any, ...]]) -> Iterator[Any]:
    """For several runs in one request. Each is the data, and perhaps `max_epochs`."""
    answers = answers_at(function, [data.arguments(*rest) for data, *rest in runs])
    return (_by_name(function, answer, *run) for answer, run in zip(answers, runs, strict=True))


def _by_name(function: Any, answer: Any, data: Data, *max_epochs: int) -> Any:
    """If `max_epochs` could not go by position, the answer when it goes by name."""
    if max_epochs and isinstance(answer, TypeError) and "positional argument" in str(answer):
        try:
            return function(*data.arguments(), max_epochs=max_epochs[0])
        except StudentError as error:
            return answer if "'max_epochs'" in str(error) else error
    return answer


def train(function: Any, data: Data, *max_epochs: int) -> Trained:
    """The student's result. Fails unless it has the right shape."""
    return _as_result(answer_to(function, data, *max_epochs), data)


def train_each(function: Any, runs: Sequence[tuple[Any, ...]]) -> Iterator[Trained]:
    """The first run goes alone, since most mistakes show there, and the others go together."""
    yield train(function, *runs[0])
    yield from map(_as_result, answers_to(function, runs[1:]), (run[0] for run in runs[1:]))


def _as_result(answer: Any, data: Data) -> Trained:
    if isinstance(answer, StudentError):
        raise answer
    trained = as_trained(answer)
    if trained is None or len(trained.w) != len(data.X[0]):
        fail(say("toolkit.not_trained", value=describe(answer), width=len(data.X[0])))
    return trained


def assert_separates(trained: Trained, data: Data) -> None:
    """y·(w·x + b) is positive on every row."""
    scores = [y * (sum(map(mul, trained.w, x)) + trained.b) for x, y in zip(*data, strict=True)]
    if wrong := [row for row, score in enumerate(scores) if not score > 0]:
        grid = Grid(
            [verbatim("x"), verbatim("y"), verbatim("y·(w·x + b)")],
            [
                [str(tuple(x)), str(y), f"{score + 0:g}"]
                for x, y, score in zip(data.X, data.y, scores, strict=True)
            ],
            wrong,
        )
        w, b, _ = trained.cells()
        fail(say("toolkit.not_separated", w=w, b=b), grid)


def assert_agrees(trained: Trained, expected: Trained) -> None:
    if not trained.agrees(expected):
        fail(say("toolkit.other_result"), side_by_side(trained, expected))


def side_by_side(trained: Trained, expected: Trained) -> Grid:
    rows = list(zip(Trained._fields, expected.cells(), trained.cells(), strict=True))
    return Grid(
        [say("toolkit.value"), say("toolkit.expected"), say("toolkit.actual")],
        [list(row) for row in rows],
        [index for index, (_, ours, theirs) in enumerate(rows) if ours != theirs],
    )
