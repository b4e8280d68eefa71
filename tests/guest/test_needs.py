"""Which statements an answer depends on. The one in question is marked with a comment."""

import pytest

from grader.checker.cells import as_python
from grader.guest.needs import needed_places

SLOW = "import numpy as np\nfrom library import slow\n"
TRAIN = """
def step(w, x): return int(np.dot(w, x) > 0)
def train(X, y):
    w = np.zeros(X.shape[1])
    while w.any():
        for x, label in zip(X, y):
            w += (label - step(w, x)) * x
    return w
"""
NEEDED = [
    "answer = slow()  # ?",
    "a, b = slow()  # ?\nc = a\nanswer = c",
    "def answer(): return w\nw = slow()  # ?",
    "w = slow()  # ?\ndef answer(): return w\nw = 0",
    "def inner(): return w\ndef answer(): return inner()\nw = slow()  # ?",
    "w = 0\nwhile w < 9: w += 1  # ?\nanswer = w",
    "while True:  # ?\n    answer = slow()\n    if answer: break",
    "answer = []\nfor n in range(9): answer.append(n)  # ?",
    "answer = {}\nfor n in range(9): answer[n] = 1  # ?",
    "w = [0]\nslow(w)  # ?\nanswer = w[0]",
    "w = [0]\nnp.random.shuffle(w)  # ?\nanswer = w[0]",
    "def train():\n    global answer\n    answer = 1\ndef main(): train()\nmain()  # ?",
    "w = []\ndef train(): w.append(1)\ntrain()  # ?\nanswer = w",
    "net = slow()\nopt = slow(net.parameters())\nfor _ in range(9): opt.step()  # ?\nanswer = net",
    "class C: pass\nC.w = slow()  # ?\nanswer = C()",
    "class C:\n    def f(self): return w\nw = slow()  # ?\nanswer = C()",
    "answer = lambda: w\nw = slow()  # ?",
    "np.save('w.npy', slow())  # ?\nanswer = np.load('w.npy')",
    "!python train.py > w.txt  # ?\nanswer = open('w.txt').read()",
    "!python train.py  # ?\nanswer = open('w.txt').read()",
    "np.save(f'w{1}', slow())  # ?\nanswer = np.load('w1.npy')",
    "globals()['answer'] = slow()  # ?",
    "%time answer = slow()  # ?",
    "answer = await slow()  # ?",
    "slow()  # ?\nanswer = _",
    "w = slow()  # ?\nif slow: w = 0\nanswer = w",
    "import torch  # ?\ndef answer(): return torch",
    "def fit(w): w[0] = 1\nw = [0]\nfit(w)  # ?\nanswer = w[0]",
    "def fit(w): w += [1]\ndef run(v): fit(v)\nw = []\nrun(w)  # ?\nanswer = w[0]",
    "def fit(net):\n    for n, w in enumerate(net): w -= 1\nnet = []\nfit(net)  # ?\nanswer = net",
    "def fit(net):\n    opt = slow(net.all())\n    opt.step()\nn = []\nfit(n)  # ?\nanswer = n",
    "def fit(w): pass\ndef fit(w): w.pop()\nw = [0]\nfit(w)  # ?\nanswer = w",
    "def first(w): return w[0]\nw = [[0]]\nfirst(w).pop()  # ?\nanswer = w",
    "w = [0]\nslow([w], 1)  # ?\nanswer = w",
    "class C: pass\ndef fit(): C.w = 1\nfit()  # ?\nanswer = C()",
    "class C:\n    @classmethod\n    def fit(c): c.w = 1\nC.fit()  # ?\nanswer = C()",
    "path = 'w'\nwith open(path, 'w') as f: print(slow(), file=f)  # ?\nanswer = open(path)",
    "path = 'w.npy'\nnp.save(path, slow())  # ?\nanswer = np.load(path)",
    "input = [0]\ninput.pop()  # ?\nanswer = input",
    "from mine import model\nmodel.fit()  # ?\nanswer = model",
    "import mine\nmine.train()  # ?\ndef answer(x): return mine.predict(x)",
    "n = 0\ndef count():\n    global n\n    n += 1\ncount()  # ?\nanswer = n",
    "def save(): open('w.txt', 'w')\nsave()  # ?\nanswer = open('w.txt').read()",
]
NOT_NEEDED = [
    "answer = 1\nslow()  # ?",
    "np.save('log.npy', slow())  # ?\nanswer = np.load('w.npy')",
    "answer = 1\nwhile answer: print(answer)  # ?",
    "w = slow()  # ?\nw = 1\nanswer = w",
    "w = 1\nanswer = w\nw = slow()  # ?",
    "answer = slow()  # ?\nanswer = 1",
    "while True: answer = 1  # ?",
    "def answer(X, w): return X\nX = [1]\nw, b = answer(X, 0)  # ?",
    "w = [1]\ndef answer(x): return np.dot(w, x)\nwhile answer(1): pass  # ?",
    "def answer():\n    for i in range(9): pass\ni = 0\nwhile i < 9: pass  # ?",
    f"{TRAIN}X = np.eye(2)\ntrain(X, [0, 1])  # ?\nanswer = train(X, [1, 1])",
    "def answer(): print(1)\nwhile answer: print(answer())  # ?",
    "def answer(X): return range(len(X))\nX = list(range(4))\nanswer(X)  # ?",
    "rate, shape = -0.1, (2, 2)\ndef answer(x): return rate * x\nslow(rate, shape)  # ?",
    "def answer():\n    'Trains, e.g. by steps.'\nanswer()  # ?",
]


@pytest.mark.parametrize("code", NEEDED + NOT_NEEDED)
def test_a_statement_is_needed_if_it_can_change_an_answer(code):
    line = code[: code.index("# ?")].count("\n") + 1
    places = needed_places({1: SLOW, 2: code}, {"mine.py": ""}, [["answer"]], as_python)
    assert (f"2:{line}" in places) == (code in NEEDED)


def test_an_exercise_that_names_no_answer_may_need_any_name_or_output():
    cells = {1: "x = slow()", 2: "print(slow())", 3: "while 1 > 0: pass", 4: "slow()"}
    assert set(needed_places(cells, {}, [[]], as_python)) == {"1:1", "2:1"}


def test_a_module_that_a_cell_writes_is_followed():
    cells = {1: "%%writefile mine.py\nanswer = slow()\nother = slow()", 2: "from mine import *"}
    assert needed_places(cells, {}, [["answer"]], as_python) == ["mine.py:1"]
