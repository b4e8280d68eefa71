"""Ways in which students write the perceptron exercises, rightly and wrongly."""

from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from textwrap import dedent
from typing import TypeAlias

Weights: TypeAlias = tuple[float, float, float]
"""w1, w2 and beta: the larger label where w1·x1 + w2·x2 > beta."""
Rows: TypeAlias = list[tuple[tuple[float, float], int]]

BITS = [(0, 0), (1, 0), (0, 1), (1, 1)]
TABLES: dict[str, Rows] = {
    "AND": list(zip(BITS, [0, 0, 0, 1], strict=True)),
    "NAND": list(zip(BITS, [1, 1, 1, 0], strict=True)),
    "OR": list(zip(BITS, [0, 1, 1, 1], strict=True)),
    "table1": [((0, 0), 0), ((-1, 0), 1), ((-1, 1), 1), ((0, 1), 1)],
    "table2": [((-1, -1), 0), ((-1, 1), 1), ((1, -1), 1), ((1, 1), 1)],
    "table3": [((0.3, 0.6), -1), ((0.5, 0.1), 1), ((0.7, 2), 1), ((1.2, 0.5), 1)],
}

# Each mistake, and the one exercise that it costs.
MISTAKES = {
    "AND prints": "and",
    "NAND swapped": "nand",
    "OR by logic": "or",
    "lecture's weights": "weights",
    "no numpy": "numpy_gates",
    "XOR from raw inputs": "xor",
    "table1 swapped": "table1",
    "table2 sign of b": "table2",
    "table3 gives 0": "table3",
    "table4 claimed": "table4",
    "strictly less": "learning",
    "b never updated": "learning",
}

_PLAIN_GATES = [
    """
    def {name}(x1, x2):
        w1, w2, beta = {w1}, {w2}, {beta}
        tmp = x1 * w1 + x2 * w2
        if tmp <= beta:
            return {low}
        else:
            return {high}
    """,
    """
    def {name}(x1, x2):
        # 가중치와 편향
        w1 = {w1}
        w2 = {w2}
        b = {b}
        if w1 * x1 + w2 * x2 + b > 0:
            return {high}
        return {low}
    """,
    """
    def {name}(a, b):
        total = {w1} * a + {w2} * b
        return {high} if total > {beta} else {low}
    """,
]
_NUMPY_GATES = [
    """
    def {name}(x1, x2):
        x = np.array([x1, x2])
        w = np.array([{w1}, {w2}])
        b = {b}
        tmp = np.sum(w * x) + b
        if tmp <= 0:
            return {low}
        else:
            return {high}
    """,
    """
    def {name}(x1, x2):
        w = np.array([{w1}, {w2}])
        return {high} if np.dot(w, [x1, x2]) > {beta} else {low}
    """,
]
_XORS = [
    """
    def XOR(x1, x2):
        s1 = NAND(x1, x2)
        s2 = OR(x1, x2)
        y = AND({last})
        return y
    """,
    """
    def XOR(x1, x2):
        s1, s2 = OR(x1, x2), NAND(x1, x2)  # hidden layer
        return AND({last})
    """,
]
_LEARNERS = [
    """
    def train_perceptron(X, y, max_epochs=1000):
        w = np.zeros(X.shape[1])
        b = 0.0
        updates = 0
        for epoch in range(max_epochs):
            m = 0
            for xi, yi in zip(X, y):
                if yi * (np.dot(w, xi) + b) {test} 0:
                    w = w + yi * xi
                    {bias}
                    m += 1
            updates += m
            if m == 0:
                break
        return w, b, updates
    """,
    """
    def train_perceptron(X, y, max_epochs=1000):
        n, d = X.shape
        w, b, count = np.zeros(d), 0, 0
        for _ in range(max_epochs):
            changed = False
            for i in range(n):
                xi, yi = X[i], y[i]
                if yi * (xi @ w + b) {test} 0:  # 잘못 분류된 경우
                    w += yi * xi
                    {bias}
                    count += 1
                    changed = True
            if not changed:
                break
        return w, b, count
    """,
]


@dataclass
class Author:
    """One made-up student, who makes at most one mistake."""

    random: Random
    mistake: str | None

    def weights(self, table: str) -> Weights:
        """Any right ones, with no row so near the line that rounding could matter."""
        while True:
            w1, w2, beta = (self.random.randint(-30, 30) / 10 for _ in range(3))
            scores = ((w1 * x1 + w2 * x2 - beta, y) for (x1, x2), y in TABLES[table])
            if all(score > 0.04 if y == 1 else score < -0.04 for score, y in scores):
                return w1, w2, beta

    def gate(self, table: str) -> str:
        if self.mistake == f"{table} by logic":
            return f"def {table}(x1, x2):\n    return int(bool(x1 or x2))"
        source = self._perceptron(table, table, _PLAIN_GATES + _NUMPY_GATES[:1])
        if self.mistake == f"{table} prints":
            return "\n".join(_printing(source))
        return source

    def numpy_gate(self, table: str) -> str:
        styles = _PLAIN_GATES if self.mistake == "no numpy" else _NUMPY_GATES
        return self._perceptron(f"{table}_np", table, styles)

    def declared_weights(self) -> str:
        nand = self.weights("NAND")
        while nand == (lectures := (-0.5, -0.5, -0.7)):
            nand = self.weights("NAND")
        if self.mistake == "lecture's weights":
            nand = lectures
        return f"nand_weights = {nand}\nor_weights = {self.weights('OR')}"

    def xor(self) -> str:
        last = "x1, x2" if self.mistake == "XOR from raw inputs" else "s1, s2"
        return self._one_of(_XORS, last=last)

    def learner(self) -> str:
        test = "<" if self.mistake == "strictly less" else "<="
        bias = "# b += yi" if self.mistake == "b never updated" else "b += yi"
        return self._one_of(_LEARNERS, test=test, bias=bias)

    def _perceptron(self, name: str, table: str, styles: list[str]) -> str:
        w1, w2, beta = self.weights(table)
        low, high = sorted({y for _, y in TABLES[table]})
        if self.mistake == f"{name} swapped":
            low, high = high, low
        if self.mistake == f"{name} gives 0":
            low = 0
        if self.mistake == f"{name} sign of b":
            beta = -beta
        return self._one_of(
            styles, name=name, w1=w1, w2=w2, beta=beta, b=0 - beta, low=low, high=high
        )

    def _one_of(self, styles: list[str], **fields: object) -> str:
        return dedent(self.random.choice(styles)).strip().format(**fields)


def _printing(source: str) -> Iterator[str]:
    for line in source.splitlines():
        indent, is_return, value = line.partition("return ")
        yield f"{indent}print({value})" if is_return else line
