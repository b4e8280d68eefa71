"""The perceptron learning algorithm, data to try it on, and a student's run beside it."""

from collections.abc import Iterator
from functools import cache
from itertools import islice
from operator import mul
from random import Random
from typing import Any

from grader.exhibits import Exhibit, Grid
from grader.messages import Text, say
from grader.toolkit.separability import mistake_bound
from grader.toolkit.table import Table
from grader.toolkit.training import Data, Trained, answers_to, as_trained, side_by_side


def passes(data: Data) -> Iterator[Trained]:
    """The state after each pass, up to the first with no update. Endless if inseparable."""
    w, b, updates, before = (0.0,) * len(data.X[0]), 0.0, 0, -1
    while updates > before:
        before = updates
        for x, y in zip(*data, strict=True):
            if y * (sum(map(mul, w, x)) + b) <= 0:
                w = tuple(weight + y * each for weight, each in zip(w, x, strict=True))
                b += y
                updates += 1
        yield Trained(w, b, updates)


def learn(data: Data, max_epochs: int = 1000) -> Trained:
    return list(islice(passes(data), max_epochs))[-1]


def separable_data(random: Random, rows: int, width: int, first_label: int) -> Data:
    """Random rows, learnt in a few passes and with a bias. Quarters are exact in floats."""
    while True:
        w, b = [random.randint(-4, 4) for _ in range(width)], random.choice([-3, -2, 2, 3])
        drawn = [tuple(random.randint(-12, 12) / 4 for _ in w) for _ in range(4 * rows)]
        scored = [(x, score) for x in drawn if abs(score := sum(map(mul, w, x)) + b) >= 1][:rows]
        data = Data([x for x, _ in scored], [1 if score > 0 else -1 for _, score in scored])
        if len(scored) == rows and data.y[0] == first_label and -first_label in data.y:
            history = list(islice(passes(data), 6))
            if 3 <= len(history) < 6 and history[-1].b and any(x % 1 for x in history[-1].w):
                return data


def learning_exhibits(function: Any, table: Table) -> Iterator[Exhibit]:
    """The student's result beside the expected one, then the first pass at which they differ."""
    data, history, bound = _expected(table)

    def run_for(*caps: int) -> list[Trained | None]:
        return list(map(as_trained, answers_to(function, [(data, cap) for cap in caps])))

    first, last = run_for(1, len(history))
    if last is None:
        return
    caption = say(
        "toolkit.learned",
        table=table.name,
        passes=len(history),
        updates=last.cells()[-1],
        bound=f"{bound:.5g}",
    )
    yield Exhibit(caption, side_by_side(last, history[-1]))
    if first and first.agrees(history[0]) and last.agrees(history[-1]):
        return
    runs = run_for(*range(1, len(history) + 1))
    for index, (run, expected) in enumerate(zip(runs, history, strict=True)):
        if run is None or not run.agrees(expected):
            grid = _pass_by_pass(runs[: index + 1], history)
            yield Exhibit(say("toolkit.parted", number=index + 1), grid)
            return


@cache
def _expected(table: Table) -> tuple[Data, list[Trained], float]:
    data = Data.of(table)
    return data, list(islice(passes(data), 1000)), mistake_bound(table.points, table.fires)


def _pass_by_pass(runs: list[Trained | None], history: list[Trained]) -> Grid:
    """The last run is the first that differs."""
    rows: list[list[Text | str]] = [
        [str(number), ", ".join(expected.cells()), ", ".join(run.cells()) if run else "—"]
        for number, (run, expected) in enumerate(zip(runs, history, strict=False), 1)
    ]
    header = [say("toolkit.pass"), say("toolkit.expected"), say("toolkit.actual")]
    return Grid(header, rows, [len(rows) - 1])
