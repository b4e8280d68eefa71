"""The tests that students do not see."""

from random import Random

import numpy as np
import pytest
from networks import (
    BITS,
    SUM_AND_CARRY,
    XOR_NETWORK,
    XOR_OUTPUTS,
    assert_outputs,
    read_adder_weights,
)


def right_layer(W, b):
    return lambda x: (np.dot(W, x) + b > 0).astype(int).tolist()


def right_network(x, W1, b1, W2, b2):
    return right_layer(W2, b2)(right_layer(W1, b1)(x))


# A wrong layer or network has cost points already.
with_right_layer = pytest.mark.stand_ins(Layer=right_layer)
with_right_network = pytest.mark.stand_ins(Layer=right_layer, two_layer=right_network)


def matrix(random, rows, columns):
    """Quarters are exact in binary, so the order of summing cannot matter."""
    return [[random.randint(-8, 8) / 4 for _ in range(columns)] for _ in range(rows)]


def weights(random, outputs, inputs):
    """With these biases no sum is exactly zero, which is another test's to charge."""
    W, (b,) = matrix(random, outputs, inputs), matrix(random, 1, outputs)
    return W, [each + 1 / 32 for each in b]


@pytest.mark.exercise("layer", points=10)
def test_layers_of_any_size(student, seed):
    """Layers of several sizes give the right outputs, each from its own weights.

    ko: 크기가 다른 여러 층이 각자의 가중치로 올바른 값을 출력합니다.
    """
    random = Random(seed)
    given = [weights(random, *size) for size in [(1, 1), (3, 3), (2, 5), (6, 2)]]
    inputs = [matrix(random, 8, len(W[0])) for W, _ in given]
    expected = [list(map(right_layer(*each), xs)) for each, xs in zip(given, inputs, strict=True)]
    layers = [student.Layer(*each) for each in given]
    for case in zip(layers, inputs, expected, strict=True):
        assert_outputs(*case)


@pytest.mark.exercise("layer", points=5)
def test_zero_does_not_fire(student):
    """A sum of exactly zero gives 0, and anything above it gives 1.

    ko: 합이 정확히 0이면 0을, 0보다 조금이라도 크면 1을 출력합니다.
    """
    layer = student.Layer([[1, 1], [1, 1]], [-2, -1.984375])
    assert_outputs(layer, [[1, 1], [3, -1]], [[0, 1], [0, 1]])


@pytest.mark.exercise("network", points=10)
@with_right_layer
def test_network_gives_xor(student):
    """`two_layer` gives XOR's whole table from the handout's weights.

    ko: 과제의 가중치로 `two_layer` 함수가 XOR의 표 전체를 만족합니다.
    """
    assert_outputs(lambda x: student.two_layer(x, *XOR_NETWORK), BITS, XOR_OUTPUTS)


@pytest.mark.exercise("network", points=15)
@with_right_layer
def test_networks_of_any_size(student, seed):
    """`two_layer` works for other weights and sizes.

    ko: `two_layer` 함수가 다른 가중치와 크기에서도 동작합니다.
    """
    random = Random(seed)
    for inputs, hidden, outputs in [(2, 2, 2), (3, 5, 4), (4, 3, 6)]:
        given = (*weights(random, hidden, inputs), *weights(random, outputs, hidden))
        xs = matrix(random, 8, inputs)
        expected = [right_network(x, *given) for x in xs]
        assert_outputs(lambda x, given=given: student.two_layer(x, *given), xs, expected)


@pytest.mark.exercise("half_adder", points=10)
def test_weights_add_bits(student):
    """The network with `adder_weights` gives the sum and the carry.

    ko: `adder_weights`로 만든 신경망이 합과 자리올림을 출력합니다.
    """
    given = read_adder_weights(student.adder_weights)
    assert_outputs(lambda x: right_network(x, *given), BITS, SUM_AND_CARRY)


@pytest.mark.exercise("half_adder", points=10)
@with_right_network
def test_half_adder_is_the_network(student, seed):
    """`half_adder` runs the network with `adder_weights`, on real inputs too.

    ko: `half_adder` 함수가 실수 입력에서도 `adder_weights`로 만든 신경망과 같은 값을 출력합니다.
    """
    half_adder, given = student.half_adder, read_adder_weights(student.adder_weights)
    random = Random(seed)
    xs = [[random.uniform(-1, 2), random.uniform(-1, 2)] for _ in range(40)]
    expected = [right_network(x, *given) for x in xs]
    assert len({tuple(each) for each in expected}) > 1, "The network ignores its inputs."
    assert_outputs(lambda x: half_adder(*x), xs, expected)
