# 퍼셉트론 과제 (예시 학생 02, 가상의 제출물)
import numpy as np


def perceptron(x, w, b):
    """가중합이 0보다 크면 1을 돌려준다."""
    return int(np.dot(w, x) + b > 0)


# 1. AND 게이트
def AND(x1, x2):
    return perceptron([x1, x2], [0.5, 0.5], -0.7)

for a, c in [(0, 0), (1, 0), (0, 1), (1, 1)]:
    print(a, c, '->', AND(a, c))


# 2. NAND 게이트
def NAND(x1, x2):
    return perceptron([x1, x2], [-0.5, -0.5], 0.7)

print(NAND(0, 0), NAND(1, 0), NAND(0, 1), NAND(1, 1))


# 3. OR 게이트
def OR(x1, x2):
    return perceptron([x1, x2], [0.5, 0.5], -0.2)


# 4. 다른 가중치 찾기
# (w1, w2, beta) 순서
nand_weights = (-2, -2, -3)
or_weights = (1, 1, 0)


# 5. 넘파이로 만든 게이트
def NAND_np(x1, x2):
    return perceptron([x1, x2], [-0.5, -0.5], 0.7)

def OR_np(x1, x2):
    return perceptron([x1, x2], [0.5, 0.5], -0.2)


# 6. 게이트로 조합한 XOR
def XOR(x1, x2):
    s1 = NAND(x1, x2)  # 1층
    s2 = OR(x1, x2)
    return AND(s1, s2)  # 2층

print(XOR(0, 0), XOR(1, 0), XOR(0, 1), XOR(1, 1))


# 7. 표 1
# (0, 0)만 0이므로 b는 음수
def table1(x1, x2):
    return perceptron([x1, x2], [-2, 1], -0.5)


# 8. 표 2
def table2(x1, x2):
    return perceptron([x1, x2], [1, 1], 1)


# 9. 표 3
table3_separable = True

def table3(x1, x2):
    w1, w2, b = 4, -0.5, -0.4
    tmp = x1 * w1 + x2 * w2 + b
    if tmp <= 1:
        return -1
    elif tmp > 1:
        return 1


# 10. 표 4
# 어떻게 그어도 직선 하나로는 안 나뉜다
table4_separable = False


# 11. 학습 알고리즘
def train_perceptron(X, y, max_epochs=1000):
    n, d = X.shape
    w, b, count = np.zeros(d), 0.0, 0
    for _ in range(max_epochs):
        changed = False
        for xi, yi in zip(X, y):
            if yi * (xi @ w + b) <= 0:
                w += yi * xi
                b += yi
                count += 1
                changed = True
        if not changed:
            break
    return w, b, count


X = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], dtype=float)
y = np.array([-1, -1, -1, 1])
print(train_perceptron(X, y))
