"""The handout's examples, and how answers are read. Students' checkers carry this file."""

import numpy as np

from grader.checks import describe, fail

NAND_AND_OR = ([[-2, -2], [2, 2]], [3, -1])
XOR_NETWORK = (*NAND_AND_OR, [[2, 2]], [-3])
BITS = [[0, 0], [1, 0], [0, 1], [1, 1]]
XOR_OUTPUTS = [[0], [1], [1], [0]]
SUM_AND_CARRY = [[0, 0], [1, 0], [1, 0], [0, 1]]


def numbers(value):
    """A list, tuple or array of numbers as an array. None for anything else."""
    try:
        array = np.array(value) if isinstance(value, list | tuple | np.ndarray) else None
    except ValueError:  # Its rows differ in length.
        return None
    return array if array is not None and array.dtype.kind in "biuf" else None


def assert_callable(layer):
    if not callable(layer):
        fail(
            {
                "ko": "층을 `layer(x)`처럼 호출할 수 없습니다. `__call__` 메서드를 정의하세요.",
                "en": "A layer cannot be called as `layer(x)`. Give it a `__call__` method.",
            }
        )


def assert_outputs(function, inputs, expected):
    assert_callable(function)
    for x, outputs in zip(inputs, expected, strict=True):
        answer = function(list(x))
        if numbers(answer) is None or numbers(answer).ravel().tolist() != outputs:
            given, got = describe(x), describe(answer)
            fail(
                {
                    "ko": f"입력 `{given}`의 출력은 `{outputs}`이어야 하는데 `{got}`입니다.",
                    "en": f"On `{given}` the outputs should be `{outputs}`, but are `{got}`.",
                }
            )


def read_adder_weights(value):
    """Four arrays that fit together, from two inputs to two outputs."""
    parts = list(map(numbers, value)) if isinstance(value, list | tuple) else []
    shapes = [getattr(part, "shape", None) for part in parts]
    size = shapes[0][0] if shapes and shapes[0] else 0
    if shapes != [(size, 2), (size,), (2, size), (2,)]:
        fail(
            {
                "ko": "`(W1, b1, W2, b2)`의 크기는 차례로 m×2, m, 2×m, 2여야 합니다.",
                "en": "`(W1, b1, W2, b2)` must have the sizes m×2, m, 2×m and 2.",
            }
        )
    return parts
