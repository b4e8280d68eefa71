"""Reference answers to the multilayer assignment."""

import numpy as np


class Layer:
    def __init__(self, W, b):
        self.W = np.array(W)
        self.b = np.array(b)

    def __call__(self, x):
        # `@` raises ValueError when the sizes do not match.
        return (self.W @ x + self.b > 0).astype(int)


def two_layer(x, W1, b1, W2, b2):
    return Layer(W2, b2)(Layer(W1, b1)(x))


# The first layer is OR and AND. The sum is OR without AND, and the carry is AND.
adder_weights = ([[2, 2], [2, 2]], [-1, -3], [[2, -2], [0, 2]], [-1, -1])


def half_adder(x1, x2):
    return two_layer([x1, x2], *adder_weights)


why_step = """
No. The second layer would compare W2 (W1 x + b1) + b2 with zero, and that equals
(W2 W1) x + (W2 b1 + b2). So the network is a single perceptron, and no one straight line
divides the zeros of XOR from its ones.
"""
