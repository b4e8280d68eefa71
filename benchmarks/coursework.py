"""A made-up class of perceptron notebooks, the same on every machine.

Half have a plot and half have one mistake, independently. Outputs are cleared.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from random import Random
from typing import Any, TypeAlias

from benchmarks.answers import MISTAKES, TABLES, Author

Losses: TypeAlias = dict[str, set[str]]
"""For each student, the exercises that score below their maximum."""
Notebook: TypeAlias = dict[str, Any]

_TRIALS = [
    "for x1, x2 in {rows}:\n    print(x1, x2, '->', {name}(x1, x2))",
    "print([{name}(a, b) for a, b in {rows}])",
    "for xs in {rows}:\n    y = {name}(xs[0], xs[1])\n    print(f'{name}{{xs}} = {{y}}')",
]
_TRAINING = """\
X = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], dtype=float)
y = np.array([-1, -1, -1, 1])
w, b, updates = train_perceptron(X, y)
print("w =", w, "b =", b, "updates =", updates)"""
_PLOTS = [
    """\
points = np.array({points})
xs = np.linspace(-1.5, 1.5, 100)
plt.scatter(points[:, 0], points[:, 1], c={labels}, cmap="coolwarm", s={size})
plt.plot(xs, ({beta} - {w1} * xs) / {w2}, "k--")
plt.xlabel("x1")
plt.ylabel("x2")
plt.title("{name}")
plt.grid(True)
plt.show()""",
    """\
fig, ax = plt.subplots(figsize=(5, 5))
for (x1, x2), label in zip({points}, {labels}):
    ax.scatter(x1, x2, s={size}, marker="o" if label == 1 else "x")
xs = np.arange(-1.5, 1.6, 0.1)
ax.plot(xs, ({beta} - {w1} * xs) / {w2}, label="boundary")
ax.set_title("{name}")
ax.legend()
plt.show()""",
]


def write_class(folder: Path, count: int, seed: int = 0) -> Losses:
    """A smaller class is the start of a larger one, and every four students hold every kind."""
    folder.mkdir(parents=True, exist_ok=True)
    losses: Losses = {}
    for number in range(count):
        student = f"2099{number:04}"
        random = Random(f"{seed} {number}")
        has_plot, has_mistake = Random(f"{seed} {number // 4}").sample(
            [(False, False), (False, True), (True, False), (True, True)], 4
        )[number % 4]
        mistake = random.choice(list(MISTAKES)) if has_mistake else None
        notebook = coursework(student, Author(random, mistake), has_plot)
        write_notebook(folder / f"{student}.ipynb", notebook)
        losses[student] = {MISTAKES[mistake]} if mistake else set()
    return losses


def coursework(student: str, author: Author, has_plot: bool) -> Notebook:
    return notebook_of(list(_cells(student, author, has_plot)))


def notebook_of(cells: list[dict[str, Any]]) -> Notebook:
    kernel = {"display_name": "Python 3", "language": "python", "name": "python3"}
    return {
        "cells": [cell | {"id": f"cell-{number}"} for number, cell in enumerate(cells)],
        "metadata": {"kernelspec": kernel, "language_info": {"name": "python"}},
        "nbformat": 4,
        "nbformat_minor": 5,
    }


def write_notebook(path: Path, notebook: Notebook) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(notebook, ensure_ascii=False, indent=1), "utf-8")


def code(source: str) -> dict[str, Any]:
    return _text(source) | {"cell_type": "code", "execution_count": None, "outputs": []}


def _text(source: str) -> dict[str, Any]:
    return {"cell_type": "markdown", "metadata": {}, "source": source.splitlines(keepends=True)}


def _cells(student: str, author: Author, has_plot: bool) -> Iterator[dict[str, Any]]:
    def trial(name: str, table: str) -> str:
        rows = [inputs for inputs, _ in TABLES[table]]
        return author.random.choice(_TRIALS).format(name=name, rows=rows)

    yield _text(f"# 퍼셉트론 과제\n\n학번: {student}")
    yield code("import numpy as np" + ("\nimport matplotlib.pyplot as plt" if has_plot else ""))
    yield _text("## 1. 논리 게이트\n\n$w_1 x_1 + w_2 x_2 > \\beta$ 이면 1, 아니면 0을 출력한다.")
    for gate in ("AND", "NAND", "OR"):
        yield code(author.gate(gate))
        yield code(trial(gate, gate))
    yield code(author.declared_weights() + "\nnand_weights, or_weights")
    yield _text("## 2. 넘파이와 XOR")
    yield code(author.numpy_gate("NAND") + "\n\n\n" + author.numpy_gate("OR"))
    yield code(trial("NAND_np", "NAND") + "\n" + trial("OR_np", "OR"))
    yield code(author.xor())
    yield code(trial("XOR", "OR"))
    yield _text("## 3. 표\n\n각 표를 **직선 하나**로 나눌 수 있는지 확인한다.")
    for table in ("table1", "table2"):
        yield code(author.gate(table) + "\n\n\n" + trial(table, table))
    yield code("table3_separable = True\n\n\n" + author.gate("table3"))
    yield code(trial("table3", "table3"))
    yield code(f"table4_separable = {author.mistake == 'table4 claimed'}")
    yield _text("## 4. 학습 알고리즘")
    yield code(author.learner())
    yield code(_TRAINING)
    if has_plot:
        yield code(_plot(author))


def _plot(author: Author) -> str:
    name = author.random.choice(["AND", "OR", "table1", "table2"])
    w1, w2, beta = author.weights(name)
    points, labels = map(list, zip(*TABLES[name], strict=True))
    size = author.random.randrange(60, 160, 10)
    return author.random.choice(_PLOTS).format(
        name=name, points=points, labels=labels, size=size, w1=w1, w2=w2, beta=beta
    )
