"""What is left of a file of tests once the hidden ones are taken out."""

import ast
import random

from grader.checks.public import public_source

SOURCE = """\
import unittest
import pytest
from secret_data import MORE

SHARED = 1
# SECRET cases
CASES = ["SECRET"]
CASES += MORE


def oracle():
    return CASES  # SECRET


@pytest.fixture
def prepared():
    return oracle(), "SECRET"


def test_open():
    assert SHARED


@pytest.mark.parametrize("n", [1, "SECRET"])
def test_shut(prepared, n):
    assert SHARED
    # SECRET, below the code


class TestMixed(unittest.TestCase):
    def setUp(self): self.value = 1

    def helper(self):
        return "SECRET"

    def test_open(self):
        assert self.value

    @visibility("after_due_date")
    def test_marked(self):
        assert self.helper()


class TestShut(unittest.TestCase):
    def setUp(self):
        self.value = "SECRET"

    def test_shut(self): assert self.value


if SHARED:
    def test_shut_too(): assert "SECRET"
"""


def names_of_tests(source):
    nodes = (each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.FunctionDef))
    return {(each.name, each.lineno) for each in nodes if each.name.startswith("test")}


def test_hidden_tests_go_with_all_that_only_they_use():
    public = public_source(SOURCE, "t.py", ["t.py::test_shut[1]", "*::test_shut", "*_too"])
    assert "secret" not in public.lower()
    assert names_of_tests(public) == {("test_open", 20), ("test_open", 36)}
    assert all(each in public for each in ("SHARED = 1", "def setUp(self): self", "import unit"))
    assert public_source(SOURCE, "hidden/t.py", ["hidden"]) == ""


def test_any_choice_of_tests_leaves_the_others_in_their_lines():
    chance = random.Random(15)
    lines = {"test_open": 20, "test_shut": 25, "TestMixed::test_open": 36}
    lines |= {"TestShut::test_shut": 48, "test_shut_too": 52}
    for _ in range(30):
        hidden = chance.sample(sorted(lines), chance.randint(0, len(lines)))
        public = public_source(SOURCE, "t.py", [f"t.py::{each}" for each in hidden])
        left = {line for name, line in lines.items() if name not in hidden}
        assert {line for _, line in names_of_tests(public)} == left


def test_an_inherited_test_goes_only_if_no_public_class_runs_it():
    source = """
class Shared:
    def test_open(self): pass
    def test_shut(self): pass
class TestA(Shared):
    def test_own(self): pass
class TestB(TestA): pass
"""

    def left(*hidden):
        public = public_source(source, "t.py", [f"t.py::{each}" for each in hidden])
        return {name for name, _ in names_of_tests(public)}

    assert left("TestA::test_shut", "TestB::test_shut") == {"test_open", "test_own"}
    assert left("TestA") == left("TestB") == {"test_open", "test_shut", "test_own"}
    assert left("TestA", "TestB") == set()
