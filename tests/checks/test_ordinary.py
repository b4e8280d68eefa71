"""A suite that was written for plain pytest gives the verdicts that it gives there."""

import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.checks.support import make_suite
from tests.support import grade_all

FILES = {path.stem: path.read_text() for path in Path(__file__).with_name("idioms").glob("*.in")}
RIGHT = FILES.pop("hw.py")
DIFFERENT = RIGHT + FILES.pop("different.py")
WRONG = re.sub(r"(?m)^( *).*# wrong: (.*)", r"\1\2", RIGHT)
FILES |= {"words.txt": "to be\n", "expected.txt": "ABC"}
COLLECTED = ["test_objects.py", "test_surroundings.py"]


def under_plain_pytest(folder, code):
    for name, text in {**FILES, "hw.py": code}.items():
        (folder / name).write_text(text)
    (folder / "hw.py").chmod(0o755)
    options = ["-q", "--tb=no", "--junitxml=out.xml", "--disable-plugin-autoload", "--assert=plain"]
    subprocess.run([sys.executable, "-m", "pytest", *options], cwd=folder, capture_output=True)
    cases = ElementTree.parse(folder / "out.xml").iter("testcase")
    return [not [*case.iter("failure"), *case.iter("error")] for case in cases]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    spec = f'given = ["nodes.py", "words.txt"]\ncollect = {[*COLLECTED, "hw.py"]}'
    course = make_suite(tmp_path_factory.mktemp("course"), FILES, RIGHT, spec)
    return grade_all(course, "demo", {"wrong": WRONG, "right": RIGHT, "different": DIFFERENT})


@pytest.mark.parametrize("name", ["right", "different"])
def test_a_right_answer_passes_every_test(results, name):
    result = results[name]
    assert [(each.name, each.failure) for each in result.checks if each.failure] == []
    assert (result.score, result.attention) == (100, [])


def test_the_wrong_answer_fails_the_tests_that_it_fails_under_plain_pytest(results, tmp_path):
    *checks, point, square = results["wrong"].checks
    expected = dict(
        zip((each.name for each in checks), under_plain_pytest(tmp_path, WRONG), strict=True)
    )
    assert {each.name: each.outcome == "passed" for each in checks} == expected
    assert 30 < list(expected.values()).count(False) < len(expected) - 20
    assert (point.outcome, square.outcome) == ("passed", "failed")


def test_a_student_reads_no_name_of_ours(results):
    reasons = " ".join(
        each.failure.reason["en"] for each in results["wrong"].checks if each.failure
    )
    assert (
        re.findall(r".{,99}(?:Handle|Proxy|Remote|StudentError|grader[./]|@\w).{,30}", reasons)
        == []
    )


def test_partial_credit_and_an_error_in_a_second_module(tmp_path):
    tests = """
        import hw
        from gradescope_utils.autograder_utils.decorators import partial_credit
        @partial_credit(10)
        def test_share(set_score=None): set_score(hw.SHARE)
        def test_twice(): assert hw.twice(1) == 2
        delays = [0, 60, 60]
        def test_on_a_busy_machine():
            start = __import__("time").perf_counter()
            assert hw.SHARE and start + delays.pop() < start + 1
    """
    main = b"from util import twice\nSHARE = 10"
    course = make_suite(tmp_path, {"test_hw.py": tests}, main.decode())
    (course / "solutions/demo/util.py").write_text("def twice(n): return 2 * n")
    spec = course / "assignments/demo/assignment.toml"
    spec.write_text(spec.read_text().replace('"hw.py"', '"hw.py", "util.py"'))
    work = {"hw.py": main.replace(b"10", b"8"), "util.py": b"def twice(n):\n    return m"}
    result = grade_all(course, "demo", {"kim": work})["kim"]
    share, twice, timed = result.checks
    assert timed.outcome == "passed"
    assert (result.score, share.earned, share.hidden) == (80, 80, False)
    place = twice.failure.place
    assert (result.cells[place.cell - 1].file, place.line) == ("util.py", 2)
