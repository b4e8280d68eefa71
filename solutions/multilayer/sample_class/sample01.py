# Made up: all right, without numpy.
class Layer:
    def __init__(self, W, b):
        self.W, self.b = W, b

    def __call__(self, x):
        if len(x) != len(self.W[0]):
            raise ValueError("입력의 개수가 다릅니다")
        sums = [sum(w * v for w, v in zip(row, x)) + b for row, b in zip(self.W, self.b)]
        return [1 if total > 0 else 0 for total in sums]


def two_layer(x, W1, b1, W2, b2):
    hidden = Layer(W1, b1)(x)
    return Layer(W2, b2)(hidden)


adder_weights = (
    [[-0.5, -0.5], [0.5, 0.5], [0.5, 0.5]],
    [0.7, -0.2, -0.7],
    [[0.5, 0.5, 0], [0, 0, 1]],
    [-0.7, -0.5],
)


def half_adder(x1, x2):
    s, c = two_layer([x1, x2], *adder_weights)
    return s, c


why_step = """
만들 수 없습니다. 일차식에 일차식을 넣으면 다시 일차식이므로 퍼셉트론 하나와 같고,
XOR은 직선 하나로 나눌 수 없습니다.
"""
