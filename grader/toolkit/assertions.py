"""What a public test can ask about a table. None of it reveals whether it is separable."""

from fractions import Fraction
from typing import Any

import numpy as np

from grader.checks import StudentError, describe, fail
from grader.exhibits import Grid
from grader.messages import say, verbatim
from grader.toolkit.answers import answers_at, as_number, real_inputs
from grader.toolkit.table import Table, as_typed


def assert_matches(function: Any, table: Table) -> None:
    """The function gives each row's label."""
    answers = answers_at(function, table.inputs)
    for answer in answers:
        if isinstance(answer, StudentError):
            raise answer
    assert_outputs(answers, table)


def assert_outputs(answers: list[Any], table: Table) -> None:
    """These answers, one for each row, are the labels."""
    wrong = [row for row, label in enumerate(table.outputs) if as_number(answers[row]) != label]
    if wrong:
        names = [verbatim(f"x{axis}") for axis, _ in enumerate(table.inputs[0], 1)]
        grid = Grid(
            [*names, say("toolkit.expected"), say("toolkit.actual")],
            [
                [*map(str, inputs), str(label), describe(answer)]
                for inputs, label, answer in zip(table.inputs, table.outputs, answers, strict=True)
            ],
            wrong,
        )
        if all(answer is None for answer in answers):
            fail(say("toolkit.only_none"), grid)
        *_, label, value = grid.rows[wrong[0]]
        first = {"point": table.inputs[wrong[0]], "label": label, "value": value}
        fail(say("toolkit.wrong_rows", count=len(wrong), total=len(answers), **first), grid)


def assert_takes_reals(function: Any, table: Table) -> None:
    """Off the table too, the function chooses between two outputs according to its inputs."""
    points = [*table.inputs, *real_inputs(table)]
    answered = answers_by_point(points, answers_at(function, points))
    # A wrong label on the rows already fails `assert_matches`, and must not cost points twice.
    allowed = {*table.labels, *(as_number(answered.get(row)) for row in table.inputs)} - {None}
    assert_among(answered, allowed, table)
    if len(set(map(as_number, answered.values()))) < 2:
        fail(say("toolkit.constant"))


def answers_by_point(points: list[Any], answers: list[Any]) -> dict[Any, Any]:
    """Any error is raised again, except for overflows at up to half of the points.

    A steep sigmoid overflows `math.exp` far from its line, and is a perceptron all the same.
    """
    errors = [answer for answer in answers if isinstance(answer, StudentError)]
    for error in errors:
        if not isinstance(error, OverflowError) or 2 * len(errors) > len(answers):
            raise error
    pairs = zip(points, answers, strict=True)
    return {point: answer for point, answer in pairs if not isinstance(answer, StudentError)}


def assert_among(answered: dict[Any, Any], allowed: set[Any], table: Table) -> None:
    low, high = table.labels
    for point, answer in answered.items():
        if as_number(answer) not in allowed:
            fail(say("toolkit.no_label", point=point, value=describe(answer), low=low, high=high))


def read_weights(value: Any, table: Table) -> list[Fraction]:
    """A weight for each input and then beta, as the student meant them. Fails on anything else."""
    count = len(table.inputs[0]) + 1
    is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)
    if not is_sequence or len(value) != count or None in map(as_number, value):
        fail(say("toolkit.not_weights", count=count, value=describe(value)))
    return list(map(_as_meant, value))


def _as_meant(value: Any) -> Fraction:
    """The decimal that was typed, or the simple fraction, such as 1 / 3, that was worked out."""
    number = as_number(value)
    if not isinstance(number, float):
        return Fraction(number)
    simple = Fraction(number).limit_denominator(1000)
    # A float32 prints as it was typed only while it is still a float32.
    return simple if float(simple) == number else as_typed(np.ravel(value)[0])


def read_claim(value: Any) -> bool:
    """A bool or a numpy bool. Fails on anything else."""
    if not isinstance(value, bool | np.bool_):
        fail(say("toolkit.not_a_claim", value=describe(value)))
    return bool(value)
