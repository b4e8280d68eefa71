# 퍼셉트론 과제 (예시 학생 10, 가상의 제출물)
import numpy as np


# 1. AND 게이트
def AND(x1, x2):
    x = np.array([x1, x2])
    w = np.array([0.5, 0.5])  # 가중치
    b = -0.7  # 편향
    if np.sum(w * x) + b > 0:
        return 1
    else:
        return 0

print(AND(0, 0), AND(1, 0), AND(0, 1), AND(1, 1))


# 2. NAND 게이트
def NAND(x1, x2):
    x = np.array([x1, x2])
    w = np.array([-1, -1])  # 가중치
    b = 1.2  # 편향
    if np.sum(w * x) + b > 0:
        return 1
    else:
        return 0


# 3. OR 게이트
def OR(x1, x2):
    x = np.array([x1, x2])
    w = np.array([0.5, 0.5])  # 가중치
    b = -0.2  # 편향
    if np.sum(w * x) + b > 0:
        return 1
    else:
        return 0

for a, c in [(0, 0), (1, 0), (0, 1), (1, 1)]:
    print(a, c, '->', OR(a, c))


# 4. 다른 가중치 찾기
# (w1, w2, beta) 순서
nand_weights = (-0.3, -0.4, -0.6)
or_weights = (1, 1, 0)


# 5. 넘파이로 만든 게이트
def NAND_np(x1, x2):
    x = np.array([x1, x2])
    w = np.array([-0.5, -0.5])  # 가중치
    b = 0.7  # 편향
    if np.sum(w * x) + b > 0:
        return 1
    else:
        return 0

def OR_np(x1, x2):
    x = np.array([x1, x2])
    w = np.array([0.5, 0.5])  # 가중치
    b = -0.2  # 편향
    if np.sum(w * x) + b > 0:
        return 1
    else:
        return 0


# 6. 게이트로 조합한 XOR
def XOR(x1, x2):
    s1 = NAND(x1, x2)  # 1층
    s2 = OR(x1, x2)
    return AND(s1, s2)  # 2층

print(XOR(0, 0), XOR(1, 0), XOR(0, 1), XOR(1, 1))


# 7. 표 1
# (0, 0)만 0이므로 b는 음수
def table1(x1, x2):
    x = np.array([x1, x2])
    w = np.array([-1, 1])  # 가중치
    b = -0.5  # 편향
    if np.sum(w * x) + b > 0:
        return 1
    else:
        return 0


# 8. 표 2
def table2(x1, x2):
    x = np.array(x1, x2)
    w = np.array([1, 1])  # 가중치
    b = 1.5  # 편향
    if np.sum(w * x) + b > 0:
        return 1
    else:
        return 0


# 9. 표 3
table3_separable = True

def table3(x1, x2):
    x = np.array([x1, x2])
    w = np.array([5, 0])  # 가중치
    b = -1  # 편향
    if np.sum(w * x) + b > 1:
        return 1
    else:
        return -1


# 10. 표 4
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
        return w, b, count


X = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], dtype=float)
y = np.array([-1, -1, -1, 1])
print(train_perceptron(X, y))
