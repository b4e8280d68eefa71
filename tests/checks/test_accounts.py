"""What a student reads when an ordinary assert fails, with no diagnosis to help."""

import ast
import random
import re
from textwrap import dedent, indent

import numpy as np
import pytest

from grader.assignment import load_assignment
from grader.checks.claims import claim_of, keep_operands
from grader.checks.describing import Comparer, describe
from grader.checks.lending import Exposure
from grader.checks.precedent import Precedent
from grader.reports.feedback import feedback_page
from grader.results import Grade
from grader.runner.advice import meaning
from tests.classes import write
from tests.masters import block, cell, master_file
from tests.reports.grades import words
from tests.support import grade_all, make_course, notebook, run_grader

STUDENT = """
import numpy as np

def f(x): return x
def sort(xs): xs.sort(); return xs[0]
def first(xs): return xs[0]
answer = 'a'

class Stack:
    def __init__(self): self.items = []
    def push(self, item): self.items.append(item)
    def pop(self): return self.items.pop(0)

class Sum:
    def __init__(self, n): self.n = n
    def __add__(self, other): return Sum(self.n)
    def __sub__(self, other): pass
    def __eq__(self, other): return self.n == other.n

class Rude:
    def __call__(self, x): return x.size
    def __repr__(self): raise KeyError
"""
IMPORTS = """
import math, sys, unittest
import numpy as np, pandas as pd, pytest
t = unittest.TestCase()
"""
FRAME = "pd.testing.assert_frame_equal(f(pd.DataFrame({'a': [1, 2]})), pd.DataFrame(%s))"
# A test's code, and a part of what the student reads.
CASES = {
    "x = 5\nassert f(x) == 6": "`f(5)` is `5`, but should be `6`.",
    "assert 6 == f(5), 'Count again'": "Count again\n`f(5)` is `5`, but should be `6`.",
    "got, expected = f(5), 6\nassert expected == got": "`got` is `5`, but should be `6`. "
    "The test's last call was `f(5)`, which returned `5`.",
    "a, b = f(5) + 1, 7\nassert a == b": "should be equal, but are not. `a` is `6`. `b` is `7`.",
    "xs = [2, 1]\nassert student.sort(xs) == 2": "`sort([2, 1])` is `1`",
    "assert f(None) == 6": "ends without returning a value",
    "assert f('6') == 6": "The type is `str`, but should be `int`.",
    "assert f([1, 2]) == (1, 2)": "The type is `list`, but should be `tuple`.",
    "assert f([1, 2]) == [1, 2, 3]": "The length is 2, but should be 3.",
    "assert f([0] * 40) == [0] * 39 + [7]": "At `[39]` yours has `0`, where `7` is expected.",
    "assert f({'b': [1, 2]}) == {'b': [1, 3]}": "At `['b'][1]` yours has `2`, where `3` is",
    "assert f({'a': 1}) == {'a': 1, 'b': 2}": "The key `'b'` is missing.",
    "assert f({1, 2}) == {1}": "`2` should not be there.",
    "assert f('a\\nb ') == 'a\\nb'": "line 2, at character 2: `'b'` is expected, and yours has `'b␣'`",
    "assert f(0.1 + 0.2) == 0.3": "is `0.30000000000000004`, but should be `0.3`.",
    "assert f(1 / 3) == pytest.approx(0.5)": "is `0.3333…`, but should be close to `0.5`.",
    "assert abs(f(1) - 2) < 0.01": "is `1`, but should be close to `2`.",
    "assert f([np.float64(1.5)]) == [2]": "is `[1.5]`, but should be `[2]`.",
    "assert np.allclose(f([2.001, 3.5]), np.array([2, 3]), atol=0.01)": "At `[1]` yours has `3.5`",
    "assert np.allclose(f(np.ones((2, 3))), np.ones((3, 2)))": "shape is `(2, 3)`, but should be",
    "assert (f(np.array([1, 2])) == 1).all()": "At `[1]` yours has `2`, where `1` is expected.",
    "np.testing.assert_allclose(np.ones((2, 2)), f(np.eye(2)))": "At `[0, 1]` yours has `0.0`",
    FRAME % "{'a': [1, 5]}": "At `['a'].loc[1]` yours has `2`, where `5` is expected.",
    FRAME % "{'b': [1, 2]}": "The columns are `['a']`, but should be `['b']`.",
    FRAME % "{'a': [1.0, 2]}": "At `['a'].dtype` yours has `'int64'`",
    "t.assertEqual(f([1]), [2], 'Mine')": "Mine\n`f([1])` is `[1]`, but should be `[2]`.",
    "t.assertAlmostEqual(f(1.5), 2.5, 3)": "is `1.5`, but should be close to `2.5`.",
    "t.assertTrue(f(0))": "`f(0)` is `0`, but should be true.",
    "t.assertIn(3, f([1]))": "It is not true that `3 in f([1])`.",
    "assert isinstance(student.answer, int)": "`answer` is `'a'`. The type is `str`, but should",
    "x = f(11)\nassert x and 0 < x < 10": "It is not true that `0 < x < 10`. `x` is `11`.",
    "with pytest.raises(ValueError): f(1)": "should have raised `ValueError` here, but raised "
    "nothing. The test's last call was `f(1)`, which returned `1`.",
    "t.assertRaises(KeyError, f, 1)": "should have raised `KeyError`",
    "with pytest.raises(IndexError, match='empty'): student.first([])": "should match `'empty'`",
    "with pytest.raises(KeyError):\n    assert student.first([])": "raised `IndexError",
    "with pytest.raises(KeyError): student.first([])": "The test expects `KeyError` here.",
    "assert f(1) == 2 != 3": "`f(1)` is `1`, but should be `2`.",
    "student.first([])": "`first([])` raised `IndexError: list index out of range`. That position",
    "student.Stack()(1)": "only if its class has a `__call__` method",
    "s = student.Stack()\ns.push(1), s.push(2)\nassert s.pop() == 2": "`s.pop()` is `1`",
    "assert student.Stack() == 1": "is `<Stack object>`, but should be `1`.",
    "student.Rude()(1)": "`Rude.__call__(1)` raised `AttributeError: 'int' object has no attribute "
    "'size'`. That object has no attribute",
    "if f(1) != 2: raise AssertionError('Mine')": "says: Mine\n`f(1)` is `1`, but should be `2`.",
    "if f(1) > 5 or f(2) < 3: raise AssertionError": "It is not true that `f(2) >= 3`.",
    "if not f(1): raise KeyError\nelse: assert f(1) == 2": "`f(1)` is `1`, but should be `2`.",
    "assert f([1]).shape == (3, 2)": "could not run `f([1]).shape` (`AttributeError",
    "with pytest.raises(IndexError) as it: student.first([])\nassert str(it.value) == 'Empty'": (
        "The error's message is `'list index out of range'`, but should be `'Empty'`."
    ),
    "assert f(student.Stack()).size == 0": "could not run `f(Stack()).size` (`AttributeError",
    "student.first(1)": "A value has a type that does not fit",
    "student.Stack().pop(1)": "Check that its `def` line starts with `self`",
    "student.Rude(1)": "a class needs an `__init__` method",
    "assert student.Stack() == student.Stack()": "class has an `__eq__` method",
    "assert student.Sum(1) + student.Sum(2) == student.Sum(3)": "`Sum(3)` should be equal, but",
    "assert student.Sum(1) - student.Sum(2) == student.Sum(3)": "`Sum(1) - Sum(2)` is `None`",
    "assert f([sys.executable]) == []": "is `['python']`",
    "s = student.Stack()\nassert s.items == [1]": "The test had made `Stack()`.",
    "assert student.Rude() == 1": "is `<Rude>`, but should be `1`.",
}


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    tests = (
        f"@pytest.mark.exercise('all')\ndef test_{number}(student):\n    f = student.f\n"
        + indent(code, "    ")
        for number, code in enumerate(CASES)
    )
    files = {
        "assignment.toml": 'title = "All"\npackages = ["pandas"]\nexercise = [{id = "all", points = 1}]',
        # A test whose own code raises counts only if the solution passes it.
        "solution.py": f"{STUDENT}\nf = lambda x: np.ones((3, 2))\nStack.__call__ = abs",
        "test_public.py": "\n".join([IMPORTS, *tests]),
    }
    course = make_course(tmp_path_factory.mktemp("course"), files)
    result = grade_all(course, "demo", {"student": STUDENT})["student"]
    assert result.status == "graded", result.attention
    return {code: check.failure for code, check in zip(CASES, result.checks, strict=True)}


SUITE = {
    "parts.py": "def add(x, y):\n    return x + y",
    "boxes.py": (BOXES := "class Toy: pass\nclass Box:\n    def put(self, toy): return 1"),
    "ask.py": "number = input()\nprint(int(number) + 1)",
    "test_box.py": "from boxes import *\ndef test_put():\n    assert Box().put(Toy()) == 1",
    "test_ask.py": """
        import subprocess, sys

        def test_ask():
            run = subprocess.run([sys.executable, "ask.py"], input=b"1", capture_output=True)
            assert run.stdout == b"2\\n"
    """,
    "sums.py": '''
        def double(x):
            """
            >>> double(2)
            4
            """
            return 2 * x

        def half(x):
            return x / 2

        from parts import add
    ''',
    "test_sums.py": """
        import unittest
        import pytest
        import sums

        class TestSums(unittest.TestCase):
            def test_each(self):
                for x in (1, 2, 3):
                    with self.subTest(x):
                        self.assertEqual(2 * x, sums.double(x))

        def test_half():
            assert sums.half(1) == 0.5

        @pytest.mark.parametrize("x", [[1], "가", "a"])
        def test_repeats(x):
            assert sums.double(x) == x + x

        def test_doctest():
            import doctest
            doctest.testmod(sums, raise_on_error=True)

        def test_doctests_counted():
            import doctest
            assert doctest.testmod(sums).failed == 0

        def test_doctests_as_a_suite():
            import doctest
            assert doctest.DocTestSuite(sums).run(unittest.TestResult()).wasSuccessful()

        def test_add():
            assert sums.add(1, 2) == 3
    """,
    "test_secret.py": "from sums import double\ndef test_large():\n    assert double(4321) == 8642",
}


def test_an_imported_suite_leads_to_the_line_and_keeps_its_secrets(tmp_path):
    write(tmp_path / "source", {name: dedent(text) for name, text in SUITE.items()})
    (tmp_path / "assignments").mkdir()
    (tmp_path / "solutions").mkdir()
    modules = ["--student", "sums.py", "parts.py", "boxes.py", "ask.py"]
    done = run_grader("import", "source", "--name=sums", *modules, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    sums = b"def Half(x):\n    return x / 2\n\ndef double(x):\n    return 2\nfrom parts import add"
    work = {"sums.py": sums, "parts.py": b"def add(x, y):\n    return x - y"}
    work["boxes.py"] = BOXES.replace("1", "2").encode()
    work["ask.py"] = b"number = input()\nprint(number + 1)"
    result = grade_all(tmp_path, "sums", {"student": work})["student"]
    page = feedback_page(load_assignment(tmp_path, "sums").spec, Grade(result), "en")
    assert "double(2) is 2, but should be 4." in words(page)
    doctests = [check.failure for check in result.checks if "doctest" in check.name]
    said = [(failure.reason["en"], failure.printed) for failure in doctests]
    assert said == [("`double(2)` gave `2`, but should give `4`.", "")] * 3
    assert "parts.py, line 1 def add(x, y):" in words(page)
    titles = [check.title["en"] for check in result.checks if "repeats" in check.name]
    assert titles == ["repeats (case 1)", "repeats (case 2)", "repeats [a]"]
    assert "This replaces" not in words(page)
    box, ask = (words(page.partition(f'id="exercise-{it}"')[2])[:700] for it in ("box", "ask"))
    assert re.search("class Box.*class Toy", box)
    assert re.search(r"ask.py, line 2 print\(number \+ 1\).*Your code raised TypeError", ask)
    assert "Your code defines Half; call it exactly half" in words(page)
    assert (
        "sums.py, line 4 def double(x):" in words(page.partition('id="exercise-secret"')[2])[:200]
    )
    assert not re.search("4321|8642", page)


def test_an_imported_notebook_leads_to_the_cell_and_explains_its_doctest(tmp_path):
    answer = cell("code", "def shout(word):\n    return word.upper()  # SOLUTION")
    tests = [
        cell("code", "shout('a b')", "'A B'"),
        cell("code", "# HIDDEN\nshout('secret')", "'SECRET'"),
    ]
    question = [*block("SOLUTION", answer), *block("TESTS", *tests)]
    (tmp_path / "hw.ipynb").write_bytes(
        master_file(block("QUESTION", *question, config="name: q1"))
    )
    (tmp_path / "assignments").mkdir()
    (tmp_path / "solutions").mkdir()
    done = run_grader("import", "hw.ipynb", "--name=hw", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    work = notebook("def shout(word):\n    return word.upper().replace(' ', '  ') + ' '")
    result = grade_all(tmp_path, "hw", {"student": work})["student"]
    page = words(feedback_page(load_assignment(tmp_path, "hw").spec, Grade(result), "en"))
    assert "but should give 'A B'." in page
    assert "Only white space differs" in page
    assert "Cell 1, line 1 def shout(word):" in page
    assert "secret" not in page.lower()


@pytest.mark.parametrize("code", CASES)
def test_a_failure_is_explained_in_both_languages(failures, code):
    reason = failures[code].reason
    assert CASES[code] in reason["en"]
    outside_code = re.sub(r"`[^`]*`|Count again|Mine|shape", "", reason["ko"])
    assert re.search("[가-힣]", outside_code)
    assert not re.search("[A-Za-z]", outside_code)


def test_calls_on_an_object_are_listed(failures):
    (calls,) = next(failures[code] for code in CASES if "push" in code).transcript
    assert re.findall(r"(\w+\(\d?\))", calls.text) == ["Stack()", "push(1)", "push(2)", "pop()"]


def test_a_small_table_that_was_passed_is_shown(failures):
    given = failures[FRAME % "{'a': [1, 5]}"].transcript[-1]
    assert (given.label["en"], given.text.split()) == ("The table that `f` was given", [*"a0112"])


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("1 + 'a'", "these two types"),
        ("1.5 ^ 2", "is not a power"),
        ("np.ones(2) ^ 2", "is not a power"),
        ("a = [1]; a(0)", "A value was called"),
        ("len + 1", "lacks its `()`"),
        ("... + 1", "still `...`"),
        ("int('a')", "cannot be read as a number"),
        ("a, b = [1]", "number of values"),
        ("next(iter([]))", "none left"),
        ("np.zeroes", "That module has nothing"),
        ("import colections", "Did you mean `collections`?"),
        ("np.ones(2) @ np.ones(3)", "shapes of two arrays"),
        ("np.ones(2) + np.ones(3)", "shapes of two arrays"),
        ("not np.ones(2)", "`.any()`"),
        ("a = np.arange(2); a += 0.5", "cannot hold the result"),
        ("if a = 1: pass", "Compare values with `==`"),
        ("raise ValueError('mine')", ""),
    ],
)
def test_pythons_own_words_are_given_a_meaning(code, said):
    with pytest.raises(Exception) as raised:
        exec(code, {"np": np})
    found = meaning(describe(raised.value))
    assert said in found["en"] if said else found is None


def expression(generator, depth):
    forms = ["0", "2", "x"]
    if depth:
        forms = ["f({})", "({} and {})", "({} or {})", "(not {})", "({} < {} < {})", "({} // {})"]
        forms += ["f(*[{}])", "f(it={})", "({}).real", "[{}, {}][0]", "all(f(x) for x in [{}])"]
    return generator.choice(forms).format(
        *(expression(generator, depth - 1) for _ in range(3 * bool(depth)))
    )


def test_keeping_operands_changes_neither_a_verdict_nor_what_is_evaluated():
    def run(tree):
        seen = []
        names = {"x": 1, "f": lambda it: seen.append(it) or it}
        try:
            exec(compile(tree, "test", "exec"), names)
        except Exception as error:
            return seen, set(names), repr(error), claim_of(error)
        return seen, set(names), "", None

    generator = random.Random(1)
    for _ in range(300):
        form = generator.choice(["assert {}, f('why')", "if {}: raise KeyError\nelse: assert f(1)"])
        source = form.format(expression(generator, 3))
        keep_operands(tree := ast.parse(source))
        *outcome, claim = run(tree)
        assert outcome == list(run(ast.parse(source))[:3])
        assert bool(claim) == bool(outcome[-1])


def test_a_students_code_cannot_read_the_operands_from_a_tests_error():
    keep_operands(tree := ast.parse("if len('secret'): raise KeyError"))
    with pytest.raises(KeyError) as raised:
        exec(compile(tree, "test", "exec"), {})
    (name,) = vars(raised.value)
    assert Exposure(Precedent(), print).readable(raised.value, (name,)) == ()


def test_a_difference_is_found_exactly_where_values_differ():
    def value(depth):
        if not depth or generator.random() < 0.3:
            return generator.choice([0, 1, "", "a", "a ", None])
        items = [value(depth - 1) for _ in range(generator.randrange(3))]
        return generator.choice([list, tuple, lambda them: dict(enumerate(them))])(items)

    generator = random.Random(1)
    for _ in range(2000):
        one, other = [value(2)], [value(2)]
        assert (Comparer().difference(one, other) is None) == (one == other)


def test_values_are_written_as_a_student_would():
    assert describe({"b": np.float32(0.1), "a": (np.int64(2), ...)}) == "{'b': 0.1, 'a': (2, ...)}"
    assert describe([0.99999999, 1.23456789e-9, 0.5]) == "[0.9999…, 1.2345…e-09, 0.5]"
