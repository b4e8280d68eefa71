"""A suite's requests go straight to the sandbox, and every limit still holds."""

import pytest

from tests.checks.support import make_suite
from tests.support import grade_all

TESTS = """
    import hw
    def test_before(): assert hw.same(1) == 1
    def test_work(): assert all(hw.work(back) == 1 for back in [lambda: 0] * 200)
    def test_after(): assert hw.same(2) == 2
"""
CODE = "import os, time\ndef same(x): return x\ndef work(back):\n    {}\n    return 1"
WORK = {
    "right": ("pass", "passed"),
    "loops": ("for _ in range(10**9): pass", "timeout"),
    "sleeps": ("time.sleep(20)", "timeout"),
    "calls back for ever": ("for _ in range(10**6): back()", "timeout"),
    "is a little slow each time": ("sum(range(10**6))", "timeout"),
    "dies": ("os._exit(0)", "crashed"),
    "takes memory": ("bytearray(10**11)", "crashed"),
    "fills the disk": ("[open(str(n), 'w').write('x' * 900_000) for n in range(5)]", "crashed"),
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    work = {name: CODE.format(line) for name, (line, _) in WORK.items()}
    folder, limits = tmp_path_factory.mktemp("course"), "test_seconds = 0.2, disk_mb = 1"
    course = make_suite(folder, {"test_hw.py": TESTS}, CODE.format("pass"), limits=limits)
    return grade_all(course, "demo", work)


@pytest.mark.parametrize("name", WORK)
def test_a_limit_costs_only_the_test_that_met_it(results, name):
    assert [each.outcome for each in results[name].checks] == ["passed", WORK[name][1], "passed"]
