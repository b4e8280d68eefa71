"""The perceptron assignment's public and hidden tests, for tools that test inside the kernel.

They ask what assignments/perceptron asks, with numpy alone so that they cost a peer no import.
There are no diagnoses and no pictures.
"""

import sys
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from benchmarks.answers import BITS, TABLES, Rows

Names: TypeAlias = dict[str, Any]
Array: TypeAlias = NDArray[np.float64]

_ROWS: dict[str, Rows] = {**TABLES, "XOR": list(zip(BITS, [0, 1, 1, 0], strict=True))}
_GATES = ("AND", "NAND", "OR", "NAND_np", "OR_np")


def _rows(name: str) -> Rows:
    return _ROWS[name.removesuffix("_np")]


def _matches(name: str, student: Names) -> None:
    assert all(student[name](*inputs) == label for inputs, label in _rows(name))


def _is_perceptron(name: str, student: Names) -> None:
    _matches(name, student)
    random = np.random.RandomState(0)
    rows = np.array([inputs for inputs, _ in _rows(name)], dtype=float)
    around = rows.repeat(3, axis=0) + random.uniform(-0.02, 0.02, (12, 2))
    spread = random.uniform(-1, 1, (42, 2)) * np.repeat([2, 5, 80], [24, 12, 6])[:, None]
    points = np.vstack([rows, around, spread])
    outputs = np.array([student[name](*point) for point in points.tolist()])
    assert set(outputs) == {label for _, label in _rows(name)}
    # A line divides them exactly when all steps from one class to the other fit in a half-plane.
    steps = (points[outputs == 1][:, None] - points[outputs != 1]).reshape(-1, 2)
    angles = np.sort(np.arctan2(steps[:, 1], steps[:, 0]))
    assert np.diff(angles, append=angles[0] + 2 * np.pi).max() > np.pi


def _weights(student: Names) -> None:
    for name, table in (("nand_weights", "NAND"), ("or_weights", "OR")):
        w1, w2, beta = (Fraction(str(each)) for each in student[name])
        assert all((w1 * x1 + w2 * x2 > beta) == label for (x1, x2), label in _rows(table))
    assert tuple(student["nand_weights"]) != (-0.5, -0.5, -0.7)


def _called_by(name: str, student: Names) -> list[str]:
    """The modules of the functions that it calls on one row, itself first."""
    modules: list[str] = []

    def note(frame: Any, event: str, argument: Any) -> None:
        if event == "call":
            modules.append(frame.f_globals.get("__name__", ""))
        elif event == "c_call":
            modules.append(argument.__module__ or "")

    sys.setprofile(note)
    try:
        student[name](1, 0)
    finally:
        sys.setprofile(None)
    return modules


def _numpy_gates(student: Names) -> None:
    for name in ("NAND_np", "OR_np"):
        _is_perceptron(name, student)
        assert any(module.startswith("numpy") for module in _called_by(name, student))


def _xor(student: Names) -> None:
    assert _called_by("XOR", student).count("__main__") > 1
    own = {name: student[name] for name in _GATES if name in student}
    try:
        _matches("XOR", student)
    except Exception:  # One mistake is charged once, so try again with right gates.
        student.update({name: partial(_look_up, name) for name in own})
        _matches("XOR", student)
    finally:
        student.update(own)


def _look_up(name: str, *inputs: float) -> int:
    return next(label for row, label in _rows(name) if row == inputs)


def _table3(student: Names) -> None:
    _claims("table3_separable", True, student)
    _is_perceptron("table3", student)


def _claims(name: str, truth: bool, student: Names) -> None:
    assert isinstance(student[name], bool | np.bool_) and student[name] == truth


def _learning(student: Names) -> None:
    learner, bits = student["train_perceptron"], np.array(BITS, dtype=float)
    both, either = np.array([-1.0, -1, -1, 1]), np.array([-1.0, 1, 1, -1])
    for x, y, epochs in (
        (bits, both, 1000),
        (bits, both, 2),
        (bits, either, 1),
        (bits, either, 13),
    ):
        _learns_alike(learner, x, y, epochs)
    random = np.random.RandomState(0)
    for rows, width in ((5, 1), (16, 2), (10, 3), (7, 9)):
        drawn = random.randint(-12, 13, (8 * rows, width)) / 4
        line = np.append(random.randint(1, 5, width), 2)
        x = drawn[abs(drawn @ line[:-1] + line[-1]) >= 2][:rows]
        y = np.sign(x @ line[:-1] + line[-1])
        w, b, updates = _learns_alike(learner, x, y, 30)
        assert all(y * (x @ w + b) > 0)
        # The convergence theorem's bound, by the line that made the data.
        assert 1 <= updates <= (1 + (x**2).sum(axis=1).max()) * (line @ line) / 4


def _learns_alike(learner: Any, x: Array, y: Array, epochs: int) -> tuple[Array, float, int]:
    w, b, updates = np.zeros(x.shape[1]), 0.0, 0
    for _ in range(epochs):
        before = updates
        for row, label in zip(x, y, strict=True):
            if label * (row @ w + b) <= 0:
                w, b, updates = w + label * row, b + label, updates + 1
        if updates == before:
            break
    their_w, *rest = learner(x.copy(), y.astype(int), epochs)
    assert np.allclose([*their_w, *rest], [*w, b, updates])
    return w, b, updates


EXERCISES: dict[str, tuple[int, Callable[[Names], None]]] = {
    "and": (5, partial(_is_perceptron, "AND")),
    "nand": (5, partial(_is_perceptron, "NAND")),
    "or": (5, partial(_is_perceptron, "OR")),
    "weights": (10, _weights),
    "numpy_gates": (10, _numpy_gates),
    "xor": (10, _xor),
    "table1": (10, partial(_is_perceptron, "table1")),
    "table2": (10, partial(_is_perceptron, "table2")),
    "table3": (10, _table3),
    "table4": (5, partial(_claims, "table4_separable", False)),
    "learning": (20, _learning),
}
"""Each exercise's points, and its one test."""


def check(exercise: str, student: Names) -> None:
    EXERCISES[exercise][1](student)
