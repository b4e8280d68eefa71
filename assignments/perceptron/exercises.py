"""Which function belongs to which exercise and table. Students' checkers carry this file."""

import pytest

from grader.toolkit.table import load_spec, load_tables

TABLES = load_tables(__file__)
POINTS = {exercise["id"]: exercise["points"] for exercise in load_spec(__file__)["exercise"]}

# What the student defines: its exercise, and the table that it must produce.
ANSWERS = {
    "AND": ("and", "AND"),
    "NAND": ("nand", "NAND"),
    "OR": ("or", "OR"),
    "nand_weights": ("weights", "NAND"),
    "or_weights": ("weights", "OR"),
    "NAND_np": ("numpy_gates", "NAND"),
    "OR_np": ("numpy_gates", "OR"),
    "XOR": ("xor", "table4"),
    "table1": ("table1", "table1"),
    "table2": ("table2", "table2"),
    "table3": ("table3", "table3"),
}
TABLE_OF = {name: TABLES[table] for name, (_, table) in ANSWERS.items()}

GATES = ["AND", "NAND", "OR", "NAND_np", "OR_np"]
PERCEPTRONS = [*GATES, "table1", "table2"]


def right_gate(name):
    return lambda x1, x2: TABLE_OF[name].lookup(x1, x2)


# A wrong gate has cost points already, so XOR is tried again with a right one.
with_right_gates = pytest.mark.stand_ins(**{name: right_gate(name) for name in GATES})


def worth(exercise, share):
    """Give a test this share of its exercise's points."""
    return pytest.mark.exercise(exercise, points=share * POINTS[exercise])


def each(*names, share=None):
    """Run a test once for each name, in that name's exercise."""
    cases = []
    for name in names:
        exercise, _ = ANSWERS[name]
        mark = worth(exercise, share) if share else pytest.mark.exercise(exercise)
        cases.append(pytest.param(name, marks=mark))
    return pytest.mark.parametrize("name", cases)
