"""The assignments that are timed, and a generated class for each."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from random import Random
from typing import TypeAlias

from benchmarks.coursework import Losses, write_class, write_notebook

Edit: TypeAlias = tuple[str, str]
"""Text in the solution, and what a student writes in its place."""

REPOSITORY = Path(__file__).resolve().parent.parent
_SOURCES = REPOSITORY / "benchmarks" / "sources"
_HIDDEN = re.compile(r"\n### BEGIN HIDDEN TESTS.*?### END HIDDEN TESTS", re.DOTALL)
_MARKER = re.compile(r" *### (BEGIN|END) SOLUTION\n?")


@dataclass(frozen=True, eq=False)
class Workload:
    name: str
    source: Path | None = None
    """The nbgrader master, or the module that a unittest suite tests. Every tool gets this one."""
    styles: list[Edit] = field(default_factory=list)
    """Each student makes some of these, which change no grade."""
    mistakes: list[tuple[str, Edit]] = field(default_factory=list)
    """Each with the exercise that it costs. Every second student makes one."""
    sample: int = 8
    """How many submissions each of a rival's processes takes in a round."""

    @property
    def is_suite(self) -> bool:
        return self.source is not None and self.source.suffix == ".py"

    def write_class(self, folder: Path, count: int) -> Losses:
        if not self.source:
            return write_class(folder, count)
        folder.mkdir(parents=True)
        write = _write_module if self.is_suite else _write_notebook
        losses: Losses = {}
        for number in range(count):
            student, random = f"2099{number:04}", Random(number)
            mistakes = random.sample(self.mistakes, number % 2)
            edits = [edit for _, edit in mistakes]
            edits += [style for style in self.styles if random.random() < 0.5]
            write(self.source, folder / student, _editor(edits))
            losses[student] = {exercise for exercise, _ in mistakes}
        return losses


def _editor(edits: list[Edit]) -> Callable[[str], str]:
    def edit(code: str) -> str:
        for old, new in edits:
            code = code.replace(old, new)
        return code

    return edit


def _write_module(solution: Path, student: Path, edit: Callable[[str], str]) -> None:
    student.mkdir()
    code = f"# By {student.name}\n{edit(solution.read_text('utf-8'))}"
    (student / solution.name).write_text(code, "utf-8")


def _write_notebook(master: Path, student: Path, edit: Callable[[str], str]) -> None:
    """As nbgrader would release it, and then filled in."""
    notebook = json.loads(master.read_bytes())
    for cell in notebook["cells"]:
        source = _HIDDEN.sub("", "".join(cell["source"]))
        if cell["metadata"].get("nbgrader", {}).get("solution"):
            source = f"# By {student.name}\n{edit(_MARKER.sub('', source))}"
        cell["source"] = source.splitlines(keepends=True)
    write_notebook(student.with_suffix(".ipynb"), notebook)


PERCEPTRON = Workload("perceptron")
_BIKES = Workload(
    "bikes",
    REPOSITORY / "assignments" / "bikes" / "bikes.ipynb",
    styles=[
        ("days = raw.dropna()", "days = raw.dropna()\ndays.describe()"),
        ('["rentals"].mean()', '.rentals.agg("mean")'),
        ("per_degree = model.coef_[0]", "(per_degree,) = model.coef_\nprint(per_degree)"),
        (', hue="weather")', ")"),
    ],
    mistakes=[
        ("weather", ("ascending=False", "ascending=True")),
        ("model", ("LinearRegression()", "LinearRegression(fit_intercept=False)")),
    ],
    sample=4,
)
_NETWORK = Workload(
    "network",
    _SOURCES / "network" / "network.ipynb",
    styles=[
        ("self.hidden(inputs).relu()", "torch.relu(self.hidden(inputs))"),
        ("lr=0.05", "lr=0.08"),
        ("losses.append(loss.item())", "losses.append(loss.item())\n    print(step, losses[-1])"),
    ],
    mistakes=[
        ("loss", ("chosen).mean()", "chosen).sum()")),
        ("layers", ("16", "32")),
        ("training", ("    optimizer.step()\n", "")),
    ],
    sample=4,
)
_SHOP = Workload(
    "shop",
    _SOURCES / "shop" / "shop.py",
    styles=[("_counts", "_held"), ("cents %= coin", "cents -= cents // coin * coin")],
    mistakes=[
        ("stock", ("count > self", "count >= self")),
        ("prices", ("// 100", "/ 100")),
        ("orders", ("item.lower()", "item")),
    ],
)
WORKLOADS = {each.name: each for each in (PERCEPTRON, _BIKES, _NETWORK, _SHOP)}
