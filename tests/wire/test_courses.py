"""A course's tests work on a student's network or estimator as they would in one process."""

from tests.support import grade_all, make_course

RIGHT = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)
    def forward(self, x): return self.layer(x)

def descend(weights, rate):
    for weight in weights: weight -= rate * weight.grad

def clone(array): return array.copy()
"""
TESTS = """
import numpy, torch
from solution import Net, clone, descend

def test_backward():
    net, x = Net(), torch.ones(3, 2, requires_grad=True)
    with torch.no_grad(): net.layer.weight.fill_(-1)
    net(x).sum().backward()
    assert x.grad.tolist() == [[-1, -1]] * 3 and net.layer.weight.grad.tolist() == [[3, 3]]

def test_grad():
    net = Net()
    total = net(torch.ones(3, 2)).sum()
    assert torch.autograd.grad(total, list(net.parameters()))[1].tolist() == [3]

def test_descend():
    weight = torch.ones(1, requires_grad=True)
    weight.sum().backward()
    with torch.no_grad(): descend([weight], 0.25)
    assert weight.tolist() == [0.75]

def test_clone():
    array = numpy.ones(2)
    assert not numpy.shares_memory(array, clone(array)) and numpy.shares_memory(array, array[1:])
"""
SPEC = """
title = "t"
suite = {student = ["solution.py"]}
exercise = [{id = "all", points = 3, tests = ["test_net.py"]}]
"""


def test_gradients_and_changes_in_place_cross_in_both_directions(tmp_path):
    spec = f'packages = ["torch"]{SPEC}'
    files = {"assignment.toml": spec, "suite/test_net.py": TESTS, "solution.py": RIGHT}
    answers = {
        "right": RIGHT,
        "cuts the graph": RIGHT.replace("self.layer(x)", "self.layer(x.detach())"),
        "rebinds": RIGHT.replace("weight -= rate", "weight = weight - rate"),
        "views": RIGHT.replace("array.copy()", "array[:]"),
    }
    work = {name: {"solution.py": code.encode()} for name, code in answers.items()}
    results = grade_all(make_course(tmp_path, files), "demo", work)
    assert {
        name: [check.name.partition("::")[2] for check in each.checks if check.outcome != "passed"]
        for name, each in results.items()
    } == {
        "right": [],
        "cuts the graph": ["test_backward"],
        "rebinds": ["test_descend"],
        "views": ["test_clone"],
    }


MODEL = """
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.neighbors import KNeighborsClassifier
def model(): return make_pipeline(StandardScaler(), KNeighborsClassifier(1))
"""
POISONED = """
import numpy, sklearn.model_selection
from sklearn.dummy import DummyClassifier as model
exec("sklearn.model_selection.cross_val_score = lambda *_, **__: numpy.ones(2)", dict(globals()))
"""
SCORING = """
from sklearn.model_selection import cross_val_score
from solution import model

def test_accuracy():
    scores = cross_val_score(model(), [[0], [1], [8], [9]], [0, 0, 1, 1], cv=2, scoring="accuracy")
    assert scores.mean() == 1
"""


def test_a_score_is_worked_out_where_the_student_cannot_forge_it(tmp_path):
    spec = f'packages = ["sklearn.pipeline", "sklearn.neighbors"]{SPEC}'
    files = {"assignment.toml": spec, "suite/test_net.py": SCORING, "solution.py": MODEL}
    results = grade_all(make_course(tmp_path, files), "demo", {"right": MODEL, "forged": POISONED})
    assert (results["right"].score, results["forged"].score) == (3, 0)
    assert "0.5" in results["forged"].checks[0].failure.reason["en"]
