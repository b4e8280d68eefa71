"""A torch course's tests work on a student's network as they would in one process."""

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
"""
TESTS = """
import torch
from solution import Net, descend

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
"""
SPEC = """
title = "t"
suite = {student = ["solution.py"]}
exercise = [{id = "all", points = 3, tests = ["test_net.py"]}]
"""


def test_gradients_and_changes_in_place_cross_in_both_directions(tmp_path):
    files = {"assignment.toml": SPEC, "suite/test_net.py": TESTS, "solution.py": RIGHT}
    answers = {
        "right": RIGHT,
        "cuts the graph": RIGHT.replace("self.layer(x)", "self.layer(x.detach())"),
        "rebinds": RIGHT.replace("weight -= rate", "weight = weight - rate"),
    }
    work = {name: {"solution.py": code.encode()} for name, code in answers.items()}
    results = grade_all(make_course(tmp_path, files), "demo", work)
    assert {
        name: [check.name.partition("::")[2] for check in each.checks if check.outcome != "passed"]
        for name, each in results.items()
    } == {"right": [], "cuts the graph": ["test_backward"], "rebinds": ["test_descend"]}
