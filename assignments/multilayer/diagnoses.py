"""Mistakes that deserve their own hint."""

import pytest
from networks import BITS, NAND_AND_OR, SUM_AND_CARRY, assert_outputs


@pytest.mark.exercise("layer")
def diagnose_no_step(student):
    """The layer returns the weighted sums. Turn each into 1 or 0.

    ko: 층이 가중합을 그대로 돌려줍니다. 각각을 1이나 0으로 바꾸세요.
    """
    assert_outputs(student.Layer(*NAND_AND_OR), [[1, 1]], [[-1, 3]])


@pytest.mark.exercise("layer")
def diagnose_fires_at_zero(student):
    """A sum of exactly zero gives 1 here. The rule says "greater than".

    ko: 합이 정확히 0일 때 1이 나옵니다. 규칙은 "0보다 크면"입니다.
    """
    assert_outputs(student.Layer([[1]], [0]), [[-1], [0]], [[0], [1]])


@pytest.mark.exercise("layer")
def diagnose_transposed(student):
    """The columns of `W` are used as perceptrons. Each row is one perceptron.

    ko: `W`의 열을 퍼셉트론으로 쓰고 있습니다. 퍼셉트론 하나는 `W`의 한 행입니다.
    """
    layer = student.Layer([[0, 2], [0, 0]], [-1, -1])
    assert_outputs(layer, [[1, 0], [0, 1]], [[0, 1], [0, 0]])


@pytest.mark.exercise("half_adder")
def diagnose_swapped(student):
    """The carry comes first here. Give the sum, then the carry.

    ko: 자리올림이 먼저 나옵니다. 합, 자리올림 순서가 되게 하세요.
    """
    assert_outputs(lambda x: student.half_adder(*x), BITS, [row[::-1] for row in SUM_AND_CARRY])


@pytest.mark.exercise("half_adder")
def diagnose_weights_unused(student, submission):
    """`half_adder` adds bits, but not by the network. Call `two_layer` with `adder_weights`.

    ko: `half_adder` 함수가 신경망을 쓰지 않고 더합니다. `adder_weights`로 `two_layer`를 호출하세요.
    """
    assert_outputs(lambda x: student.half_adder(*x), BITS, SUM_AND_CARRY)
    calls = submission.trace(student.half_adder, 0, 1).calls
    assert not calls and "adder_weights" not in submission.source_of("half_adder")
