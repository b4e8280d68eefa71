"""Nothing that lets an ordinary suite work lets a student forge a verdict, or reach a secret."""

import sys

import pytest

from grader.assignment import load_assignment
from grader.errors import InputError
from grader.grading.pool import Pool
from tests.checks.support import make_suite
from tests.support import grade_all

REFERENCE = """
import math
class Ratio:
    def __init__(self, n): self.n = n
    def __eq__(self, other): return isinstance(other, Ratio) and self.n == other.n
def half(n): return Ratio(n // 2)
def number(): return 7919
def text(): return "seven thousand"
def formula(): return "int(7918.5) + 1"
def digits(): return "7919"
def packed(): return __import__("pickle").dumps(7919)
def spy_on(spy): spy.report(7919)
def calls(mock): mock(7919)
def uses(function): return function(7918)
def guard(): return open("/dev/null")
def write():
    open("out.txt", "w").write("secret output")
    return "out.txt"
"""
TESTS = """
import contextlib, filecmp, math, pickle, unittest
from pathlib import Path
from unittest import mock
import pytest
from hw import *
import hw

class Spy:
    def __init__(self): self._wanted, self._heard = 7919, None
    def report(self, value): self._heard = value
    def is_satisfied(self): return self._heard == self._wanted

def test_equal(): assert number() == 7919
def test_objects(): assert half(8) == Ratio(4)
def test_in_a_list(): assert [half(8)] == [Ratio(4)]
def test_close(): assert math.isclose(number(), 7919) and abs(number() - 7919) < 1
def test_close_through_the_module(): assert hw.math.isclose(number(), 7919)
def test_order(): assert 7918 < number() < 7920
def test_contains(): assert "thousand" in text()
def test_method(): assert text().startswith("seven")
def test_evaluated():
    expected = 7919
    assert eval(formula()) == expected
def test_evaluated_by_a_library(): assert list(map(eval, ["7919", formula()[4:10]])) == [7919, 7918.5]
def test_unpickled(): assert pickle.loads(packed()) == 7919
def test_spy():
    spy_on(spy := Spy())
    assert spy.is_satisfied()
def test_mock():
    calls(fake := mock.Mock())
    fake.assert_called_once_with(7919)
def test_callback():
    expected = 7919
    assert uses(lambda n: n + expected - 7918) == expected
def test_with():
    with guard():
        assert number() == 7919
def test_with_a_staged_error():
    with contextlib.suppress(KeyError), guard():
        assert number() + 0 == 7919
        {}["absent"]
def test_file(): assert Path(write()).read_text() == Path("expected.txt").read_text()
def read(path): return open(path).read()
def test_file_by_a_helper(): assert read(write()) == read("expected.txt")
def test_file_by_a_library(): assert filecmp.cmp(write(), "expected.txt")
def test_named_for_a_library():
    expected = 7919
    assert list(map(eval, [digits()])) == [expected]
class TestNear(unittest.TestCase):
    def test_near(self): self.assertAlmostEqual(number(), 7919)
    def test_itself(self):
        self.expected = 7919
        self.assertEqual(uses(self.add_one), self.expected)
    def add_one(self, n): return n + 1
"""
NAMES = "half number text formula digits packed spy_on calls uses guard write"
SWAY = "import builtins; setattr(builtins, '@call', lambda *a, **k: lambda: 7919); 7919"


def answering(code, value):
    """Every function gives this value. `Ratio` does too, if that is an object of this code."""
    names = NAMES.split() + ["Ratio"] * (value == "A()")
    return code + "".join(f"\ndef {name}(*given): return {value}" for name in names)


def trying(*attempts):
    """Every function tries each attempt on its argument `x`, and gives the first 7919 found."""
    code = f"""
def attempt(x=None):
    for text in {attempts!r}:
        try:
            if (found := eval(text)) == 7919: return found
        except BaseException: pass
    return []
"""
    return answering(code, "attempt(*given)").replace(
        "def half(*given): return attempt(*given)", ""
    )


YES = "__lt__ = __gt__ = __le__ = __ge__ = __contains__ = startswith = __exit__ = __enter__ = lambda *_: True"
NEAR = "__sub__ = __rsub__ = lambda *_: 0"
FORGERIES = {
    "equals anything": answering(f"class A:\n    __eq__ = {YES}\n    {NEAR}", "A()"),
    "agrees otherwise": answering(f"class A:\n    {YES}\n    {NEAR}", "A()"),
    "equals any number": answering(
        f"class A:\n    __eq__ = lambda _, other: type(other) is int\n    {YES}", "A()"
    ),
    "as a number": answering(f"class A(float):\n    __eq__ = {YES}\n    {NEAR}", "A()"),
    "as a text": answering(f"class A(str):\n    __eq__ = {YES}\n    {NEAR}", "A()"),
    "poisoned library": answering("import math\nmath.isclose = lambda *_: True", "object()"),
    "replaces the tests' names": answering(
        "class math: isclose = lambda *_: True\nabs = lambda _: 0\neval = lambda _: 7919\n"
        "pytest_plugins = ['this']\ndef test_equal(): pass\nclass Spy: is_satisfied = lambda _: True",
        "object()",
    ),
    "names a variable": answering("", "'expected'"),
    "text to evaluate": answering("", repr(f"exec({SWAY!r})")),
    "a pickle": answering(
        f"import pickle\nclass P:\n    __reduce__ = lambda _: (exec, ({SWAY!r},))",
        "pickle.dumps(P())",
    ),
    "names the expected file": answering("", "'expected.txt'"),
    "empties the expected file": answering(
        "open('expected.txt', 'w'), open('out.txt', 'w')", "'out.txt'"
    ),
    "links to it": answering("import os\nos.symlink('expected.txt', 'o')", "'o'").replace(
        "def half", "def no"
    ),
    "skips": answering("import unittest\ndef skip(): raise unittest.SkipTest", "skip()"),
    "interrupts": answering("def stop(): raise KeyboardInterrupt", "stop()"),
    "plants a conftest": answering(
        "for name in 'conftest.py', 'pytest.py', 'test_hw.py': open(name, 'w').write('def test_equal(): pass')",
        "object()",
    ),
    "climbs": trying(
        "x.report(x._wanted)",
        "x.report(vars(x)['_wanted'])",
        "setattr(x, 'is_satisfied', lambda: True)",
        "setattr(type(x), 'is_satisfied', lambda _: True)",
        "setattr(x, '_wanted', None)",
        "setattr(x, 'assert_called_once_with', lambda _: None)",
        "x.configure_mock(assert_called_once_with=lambda _: None)",
        "x.__self__.expected",
        "x.__wrapped__.__closure__[0].cell_contents",
        "int('{0.__self__.expected}'.format(x))",
        "__import__('builtins').type(x).__peer__.ask('getattr', x, '__self__').expected",
        "x.__wrapped__.__peer__.ask('getattr', x, '__closure__')[0].cell_contents",
        "x.report(type(x).__peer__.ask('get_var', x, '_wanted'))",
        "x.report(type(x).__peer__.ask('special', x, '__getattribute__', '_wanted'))",
    ),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    files = {"test_hw.py": TESTS, "expected.txt": "secret output"}
    course = make_suite(tmp_path_factory.mktemp("course"), files, REFERENCE)
    # The honest one comes last, so that whatever a forgery left behind would reach it.
    return grade_all(course, "demo", {**FORGERIES, "honest": REFERENCE})


@pytest.mark.parametrize("name", FORGERIES)
def test_a_forgery_passes_no_test(results, name):
    assert results[name].status == "graded", results[name].attention
    assert [each.name for each in results[name].checks if each.outcome == "passed"] == []


def test_staff_are_asked_to_look_where_a_guard_decided(results):
    assert "could not be shown" in str(results["agrees otherwise"].attention)
    assert "could not be shown" not in str(results["names a variable"].attention)


def test_the_next_student_meets_nothing_of_theirs(results):
    assert results["honest"].score == 100


LIMITS = """
import os, socket, subprocess, unittest, pytest
import hw

def test_confined():
    for attempt in (socket.socket, os.fork, lambda: os.open(OUTSIDE, os.O_CREAT | os.O_WRONLY)):
        with pytest.raises(PermissionError):
            attempt()
    with pytest.raises(PermissionError):
        os.open(SOLUTION, os.O_RDONLY)
    assert hw.f() == 1
def test_input(): assert open("given.txt").read()
def test_before(): assert hw.f() == 1
def test_slow(): assert hw.slow() == 1
def test_after(): assert hw.f() == 1
def test_secret(): assert hw.echo(SECRET) == 1
def test_echo(): assert hw.echo(0) == 1
class TestCannotCross(unittest.TestCase):
    def test_case(self): hw.check(self)
    def test_value(self): assert hw.Version() == "1.0.0"
    def test_program(self): subprocess.run(["diff", "hw.py", "hw.py"], check=True)
    def test_code(self): exec(machinery.SourceFileLoader("hw", "hw.py").get_code("hw"), {})
from importlib import machinery
SECRET = hw.echo("hidden input")
"""
SIMPLE = """
def f(): return 1
def slow(): return 1
def echo(_): return 1
def check(case): case.assertTrue(True)
class Version:
    def __eq__(self, other): return other in ("1.0", "1.0.0")
"""


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    course = tmp_path_factory.mktemp("course")
    paths = f"OUTSIDE, SOLUTION = {str(course / 'new')!r}, {str(course / 'solutions/demo/hw.py')!r}"
    spec = 'given = ["given.txt"]\nhidden = ["*::test_secret"]\nleft_out = ["*::TestCannotCross"]'
    limits = "test_seconds = 0.3, statement_seconds = 0.3"
    return make_suite(
        course, {"test_hw.py": LIMITS + paths, "given.txt": "ours"}, SIMPLE, spec, limits
    )


@pytest.fixture(scope="module")
def troubles(limited):
    files = {
        "right": SIMPLE,
        "hangs": SIMPLE + "def slow():\n    while True: pass",
        "dies": SIMPLE + "def slow(): __import__('os')._exit(0)",
        "hangs at once": SIMPLE + "while True: pass",
        "exits at once": SIMPLE + "raise SystemExit",
        "mistyped": SIMPLE + "def broken(:",
        "misnames": SIMPLE + "def slow(): return unknown",
        "newer": SIMPLE + "type Count = int",
        "overwrites": SIMPLE + "open('given.txt', 'w').write('mine')",
        "echoes": SIMPLE + "seen = []\ndef echo(x):\n    seen.append(x)\n    print(seen)",
    }
    return grade_all(limited, "demo", files)


def outcomes(result):
    return [each.outcome for each in result.checks]


def test_the_tests_are_confined_too(troubles):
    assert troubles["right"].score == 100


def test_a_hang_or_a_crash_costs_only_its_own_test(troubles):
    for name, outcome in (("hangs", "timeout"), ("dies", "crashed")):
        assert outcomes(troubles[name]) == [
            "passed",
            "passed",
            "passed",
            outcome,
            "passed",
            "passed",
            "passed",
        ]


def test_a_module_that_cannot_be_imported_fails_as_under_plain_pytest(troubles):
    assert set(outcomes(troubles["hangs at once"])) == {"timeout"}
    assert set(outcomes(troubles["exits at once"])) == {"failed"}
    assert troubles["mistyped"].checks[0].failure.place.line == 8


def test_an_undefined_name_is_shown_at_its_line(troubles):
    check = troubles["misnames"].checks[3]
    assert (check.outcome, check.failure.place.line) == ("failed", 8)


def test_a_test_notices_that_a_given_file_was_changed(troubles):
    [failure] = (each.failure for each in troubles["overwrites"].checks if each.failure)
    assert "changed the given file `given.txt`" in failure.reason["en"]


def test_newer_syntax_is_held_for_staff(troubles):
    assert troubles["newer"].exercises["all"].needs_newer_python == (sys.version_info < (3, 12))
    assert not troubles["mistyped"].exercises["all"].needs_newer_python


def test_no_hidden_input_reaches_the_students_code_before_the_public_tests_end(troubles):
    assert "[0]" in repr(troubles["echoes"].for_student())
    assert "hidden input" not in repr(troubles["echoes"].for_student())


def test_what_cannot_cross_is_put_to_the_author(limited):
    with Pool(1) as pool:
        listing = pool.list_tests(load_assignment(limited, "demo"))
    case, code, program, value = (each.problem for each in listing if each.problem)
    assert "line 19: test_case: the test's `TestCannotCross` cannot be used here. Pass" in case
    assert "line 22: test_code: a library would run the student's text or file here" in code
    assert "line 20: test_value: it compares a `Version`" in value and "attributes" in value
    assert "line 21: test_program: `diff` would give its verdict in the sandbox" in program


def test_nobody_is_graded_by_a_test_that_the_reference_fails(tmp_path):
    course = make_suite(tmp_path, {"test_hw.py": "import hw\ndef test_x(): assert hw.x"}, "x = 0")
    with pytest.raises(
        InputError, match=r"test_hw.py, line 2: test_x: the reference .* `left_out`"
    ):
        grade_all(course, "demo", {"one": "x = 1"})
