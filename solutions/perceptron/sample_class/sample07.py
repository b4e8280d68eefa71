# 퍼셉트론 과제 (예시 학생 07, 가상의 제출물)
import numpy as np


# 1. AND 게이트
def AND(x1, x2):
    # 가중합이 0보다 크면 1
    return 1 if 0.5 * x1 + 0.5 * x2 - 0.5 > 0 else 0

for a, c in [(0, 0), (1, 0), (0, 1), (1, 1)]:
    print(a, c, '->', AND(a, c))


# 2. NAND 게이트
def NAND(x1, x2):
    # 가중합이 0보다 크면 1
    return 1 if -1 * x1 - 1 * x2 + 1.2 > 0 else 0


# 3. OR 게이트
def OR(x1, x2):
    # 가중합이 0보다 크면 1
    return 1 if 0.5 * x1 + 0.5 * x2 - 0.2 > 0 else 0

for a, c in [(0, 0), (1, 0), (0, 1), (1, 1)]:
    print(a, c, '->', OR(a, c))


# 4. 다른 가중치 찾기
# (w1, w2, beta) 순서
nand_weights = (-2, -2, -3)
or_weights = (0.5, 0.5, 0.2)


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
    # 가중합이 0보다 크면 1
    return 1 if -2 * x1 + 1 * x2 - 0.5 > 0 else 0


# 8. 표 2
def table2(x1, x2):
    # 가중합이 0보다 크면 1
    return 1 if 1 * x1 + 1 * x2 + 1 > 0 else 0


# 9. 표 3
table3_separable = True

def table3(x1, x2):
    # 가중합이 1보다 크면 1
    return 1 if 1 * x1 + 0 * x2 + 0.6 > 1 else 0


# 10. 표 4
# 어떻게 그어도 직선 하나로는 안 나뉜다
table4_separable = False


# 11. 학습 알고리즘
def train_perceptron(X, y, max_epochs=1000):
    w = np.zeros(X.shape[1])
    b = 0
    updates = 0
    for epoch in range(max_epochs):
        errors = 0
        for i in range(len(X)):
            if y[i] * (np.dot(w, X[i]) + b) < 0:  # 잘못 분류된 점
                w = w + y[i] * X[i]
                b = b + y[i]
                updates += 1
                errors += 1
        if errors == 0:  # 다 맞으면 끝
            break
    return w, b, updates


X = np.array([[0, 0], [1, 0], [0, 1], [1, 1]], dtype=float)
y = np.array([-1, -1, -1, 1])
print(train_perceptron(X, y))
