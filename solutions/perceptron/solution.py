"""Reference answers to the perceptron assignment."""

import numpy as np


def AND(x1, x2):
    return 1 if x1 + x2 - 1.5 > 0 else 0


def NAND(x1, x2):
    return 1 if -x1 - x2 + 1.5 > 0 else 0


def OR(x1, x2):
    return 1 if x1 + x2 - 0.5 > 0 else 0


nand_weights = (-1, -1, -1.5)
or_weights = (1, 1, 0.5)


def NAND_np(x1, x2):
    return int(np.dot([-1, -1], [x1, x2]) + 1.5 > 0)


def OR_np(x1, x2):
    return int(np.dot([1, 1], [x1, x2]) - 0.5 > 0)


def XOR(x1, x2):
    return AND(NAND(x1, x2), OR(x1, x2))


def table1(x1, x2):
    return 1 if -x1 + x2 - 0.5 > 0 else 0


def table2(x1, x2):
    return 1 if x1 + x2 + 1 > 0 else 0


table3_separable = True


def table3(x1, x2):
    return 1 if 1.9 * x1 - 0.2 * x2 + 0.31 > 1 else -1


# (0.5, 0.5) lies midway between the two zeros, and midway between the two ones.
table4_separable = False


def train_perceptron(X, y, max_epochs=1000):
    w, b, updates = np.zeros(X.shape[1]), 0.0, 0
    for _ in range(max_epochs):
        before = updates
        for x, label in zip(X, y, strict=True):
            if label * (w @ x + b) <= 0:
                w += label * x
                b += label
                updates += 1
        if updates == before:
            break
    return w, b, updates
