"""The tests that students can run.

Those with no points are run again as hidden tests, where right layers can stand in for wrong ones.
"""

import pytest
from networks import (
    BITS,
    NAND_AND_OR,
    SUM_AND_CARRY,
    XOR_NETWORK,
    XOR_OUTPUTS,
    assert_callable,
    assert_outputs,
    read_adder_weights,
)


@pytest.mark.exercise("layer", points=10)
def test_layer_of_gates(student):
    """The handout's layer gives NAND and OR.

    ko: 과제의 예로 만든 층이 NAND와 OR의 값을 출력합니다.
    """
    assert_outputs(student.Layer(*NAND_AND_OR), BITS, [[1, 0], [1, 1], [1, 1], [0, 1]])


@pytest.mark.exercise("layer", points=5)
def test_wrong_number_of_inputs(student):
    """A layer with two inputs raises `ValueError` when it gets one or three.

    ko: 입력이 둘인 층에 값을 하나나 셋 넣으면 `ValueError`가 납니다.
    """
    layer = student.Layer(*NAND_AND_OR)
    assert_callable(layer)
    layer([1, 1])
    for x in ([1], [1, 1, 1]):
        with pytest.raises(ValueError):
            layer(x)


@pytest.mark.exercise("network", points=0)
def test_xor(student):
    """With the handout's weights, `two_layer` gives XOR.

    ko: 과제의 가중치를 넣으면 `two_layer` 함수가 XOR의 값을 출력합니다.
    """
    assert_outputs(lambda x: student.two_layer(x, *XOR_NETWORK), BITS, XOR_OUTPUTS)


@pytest.mark.exercise("half_adder", points=5)
def test_sizes(student):
    """`adder_weights` fits a network with two inputs and two outputs.

    ko: `adder_weights`의 크기가 입력 둘, 출력 둘인 신경망에 맞습니다.
    """
    assert len(read_adder_weights(student.adder_weights)) == 4


@pytest.mark.exercise("half_adder", points=0)
def test_adds_bits(student):
    """`half_adder` gives the sum and the carry.

    ko: `half_adder` 함수가 합과 자리올림을 출력합니다.
    """
    assert_outputs(lambda x: student.half_adder(*x), BITS, SUM_AND_CARRY)
