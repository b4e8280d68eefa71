"""A varied suite gets the same verdicts from Grader as from plain pytest."""

import json
import subprocess
import sys

import pytest

from tests.support import grade_all, make_course

SPEC = """
title = "t"
limits = {test_seconds = 0.3}
exercise = [{id = "all", points = 1, defines = ["square(n)"]}, {id = "slow", points = 1}]
"""

CONFTEST = """
import pytest

@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    yield
    if item.name == "test_checked_by_a_hook":
        assert item.funcargs["student"].square(3) == 9
"""

TESTS = """
import asyncio, doctest, logging, unittest, warnings
import pytest

pytestmark = pytest.mark.exercise("all")

class Case(unittest.TestCase):
    @pytest.fixture(autouse=True)
    def keep(self, student): self.student = student
    def check(self): self.assertEqual(self.student.square(3), 9)

class TestMethods(Case):
    def test_method(self): self.check()
    def test_subtest(self):
        for n in (2, 3, 0):
            with self.subTest(n=n): self.assertEqual(self.student.square(n), n * n)
    def test_skipped_subtest(self):
        with self.subTest(): self.skipTest("not this one")
        with self.subTest(): self.check()
    def test_cleanups(self):
        for _ in range(4): self.addCleanup(self.check)
    def test_skip(self):
        if self.student.square(3) != 9: self.skipTest("wrong")
    def test_logs(self):
        with self.assertLogs("squares", "INFO"): self.student.square(3)
    def test_unittest_warns(self):
        with self.assertWarns(DeprecationWarning): self.student.square(-1)
    @unittest.skip("never")
    def test_removed(self): self.fail()

class TestAsync(Case, unittest.IsolatedAsyncioTestCase):
    async def test_awaits(self): self.assertEqual(await self.student.later(3), 9)

class TestSetUp(Case):
    def setUp(self): self.check()
    def test_set_up(self): pass

class TestTearDown(Case):
    def tearDown(self): self.check()
    def test_tear_down(self): pass

class TestClassWide(Case):
    @classmethod
    def setUpClass(cls): cls.seen = []
    @classmethod
    def tearDownClass(cls): assert cls.seen == [4, 9]
    def test_class_first(self): self.seen.append(self.student.square(2))
    def test_class_last(self): self.seen.append(self.student.square(3))

@pytest.fixture
def before(student): assert student.square(3) == 9

@pytest.fixture
def after(student):
    yield
    assert student.square(3) == 9

@pytest.fixture(scope="module")
def collected():
    values = []
    yield values
    assert values == [9]

def test_function(student): assert student.square(3) == 9
def test_fixture_set_up(before): pass
def test_fixture_teardown(after): pass
def test_checked_by_a_hook(student): student.square
def test_finalizer(student, request):
    request.addfinalizer(lambda: student.square(3) == 9 or pytest.fail("wrong"))
def test_subtests_fixture(student, subtests):
    for n in (2, 3, 0):
        with subtests.test(n=n): assert student.square(n) == n * n
def test_skip_at_run_time(student):
    if student.square(3) != 9: pytest.skip()
def test_xfail_at_run_time(student):
    if student.square(3) != 9: pytest.xfail()
def test_caplog(student, caplog):
    with caplog.at_level(logging.INFO): student.square(3)
    assert caplog.record_tuples == [("squares", logging.INFO, "squared 3")]
def test_nothing_logged(student, caplog):
    student.square(3)
    assert not caplog.records
def test_recwarn(student, recwarn):
    student.square(-1)
    assert [(each.category.__name__, str(each.message)) for each in recwarn] == [("DeprecationWarning", "negative")]
def test_warns(student):
    with pytest.warns(DeprecationWarning, match="negative"): student.square(-1)
@pytest.mark.filterwarnings("error")
def test_no_warning(student): student.square(3)
def test_capsys(student, capsys):
    student.square(3)
    assert capsys.readouterr().out == ""
def test_unittest_skip(student):
    if student.square(3) != 9: raise unittest.SkipTest("wrong")
def test_coroutine(student): assert asyncio.run(student.later(3)) == 9
def test_nested_subtests(student, subtests):
    with subtests.test(), subtests.test(): assert student.square(3) == 9
@pytest.mark.parametrize("stack", [{"n": [3]}])
def test_uses_up_its_parameter(student, stack): assert student.square(stack["n"].pop()) == 9
def test_exact_type(student):
    square = student.square
    with pytest.raises(TypeError) as caught: square("a")
    assert caught.type == TypeError and caught.type != Exception
def test_doctest(student):
    text = ">>> square(None)\\nTraceback (most recent call last):\\nTypeError: no number"
    test = doctest.DocTestParser().get_doctest(text, {"square": student.square}, "", None, 0)
    assert not doctest.DocTestRunner().run(test).failed
def test_collects(student, collected): collected.append(student.square(3))
def test_last_in_the_module(student): student.square
"""

SLOW = """
import unittest, pytest

pytestmark = pytest.mark.exercise("slow")

class TestSlow(unittest.TestCase):
    @pytest.fixture(autouse=True)
    def keep(self, student): self.student = student
    def test_slow_subtest(self):
        with self.subTest(): self.student.slow()

@pytest.fixture
def slow_at_the_end(student):
    yield
    student.slow()

def test_slow_teardown(slow_at_the_end): pass
def test_after_those(student): assert student.quick() == 1
"""

RIGHT = """
import logging, warnings
async def later(n): return square(n)
def square(n):
    if type(n) is not int: raise TypeError("no number")
    logging.getLogger("squares").info("squared %d", n)
    if n < 0: warnings.warn("negative", DeprecationWarning)
    return n * n
def slow(): pass
def quick(): return 1
"""
WRONG = """
import logging, warnings
async def later(n): return square(n)
def square(n):
    logging.getLogger().warning("doubled")
    warnings.warn("odd")
    print(n)
    return n + n
def slow(): pass
def quick(): return 2
"""
ANSWERS = {
    "wrong": WRONG,
    "raises": RIGHT + "def square(n): raise OSError('no')",
    "missing": "x = 1",
    "hangs": RIGHT + "def slow():\n    while True: pass",
    "interrupts": RIGHT + "def slow(): raise KeyboardInterrupt",
    "right": RIGHT,  # Last, so that it would meet whatever the others left behind.
}

PLAIN_PLUGIN = """
import importlib, json, os, pytest

passed = {}

@pytest.fixture
def student(): return importlib.import_module(os.environ["ANSWER"])

def pytest_runtest_logreport(report):
    is_fine = report.passed or (report.skipped and hasattr(report, "context"))
    name = report.nodeid.rpartition("::")[2]
    passed[name] = passed.get(name, True) and is_fine

def pytest_unconfigure(): print(json.dumps(passed))
"""


@pytest.fixture(scope="module", params=["with hooks", "without"])
def course(tmp_path_factory, request):
    files = {"assignment.toml": SPEC, "test_public.py": TESTS, "test_hidden.py": SLOW}
    files["solution.py"] = RIGHT
    if request.param == "with hooks":
        files["conftest.py"] = CONFTEST
    return make_course(tmp_path_factory.mktemp("course"), files)


@pytest.fixture(scope="module")
def checks(course):
    results = grade_all(course, "demo", ANSWERS)
    assert [each.attention for each in results.values() if each.status != "graded"] == []
    return {
        student: {check.name.rpartition("::")[2]: check for check in result.checks}
        for student, result in results.items()
    }


@pytest.mark.parametrize("answer", ["right", "wrong"])
def test_the_verdicts_are_plain_pytests(course, checks, answer, tmp_path):
    (tmp_path / "plain.py").write_text(PLAIN_PLUGIN)
    (tmp_path / "answer.py").write_text(ANSWERS[answer])
    output = subprocess.run(
        [sys.executable, "-Bm", "pytest", "-p", "plain", "--tb=no", course / "assignments"],
        cwd=tmp_path,
        env={"ANSWER": "answer", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        check=False,
    ).stdout
    expected = json.loads(output.splitlines()[-1])
    del expected["test_removed"]
    assert {name: each.outcome == "passed" for name, each in checks[answer].items()} == expected
    share_passed = sum(expected.values()) / len(expected)
    assert share_passed == 1 if answer == "right" else share_passed < 0.2


def test_a_missing_name_is_missing_wherever_it_is_met(checks):
    assert {check.outcome for check in checks["missing"].values()} == {"missing"}


def test_a_students_exception_is_quoted_wherever_it_is_met(checks):
    for name in ("method", "subtest", "cleanups", "tear_down", "fixture_teardown", "finalizer"):
        assert "OSError: no" in checks["raises"][f"test_{name}"].failure.reason["en"]


@pytest.mark.parametrize(("student", "outcome"), [("hangs", "timeout"), ("interrupts", "failed")])
def test_a_stop_costs_only_the_test_that_met_it(checks, student, outcome):
    lost = {name: each.outcome for name, each in checks[student].items() if each.failure}
    assert lost == {"test_slow_subtest": outcome, "test_slow_teardown": outcome}
