"""The statement loop and its snapshots, driven as the student's checker drives them."""

import sys
from random import Random

import pytest

from grader.checker.alarm import Alarm
from grader.checker.cells import LocalRunner
from grader.guest.snapshots import GlobalSnapshots
from grader.runner.budget import TimeBudget

BROKEN = [
    "1 / 0",
    "print((1, 2)",
    "if True\n    pass",
    "x = 'open",
    "print(“hi”)",
    "return 1",
    "def broken(:\n    pass",
    "raise SystemExit",
    "import no_such_module",
    "!ls",
    "some words of prose",
    "# a comment with a ' in it",
]
DEFINITIONS = ["def {0}():\n    return {1}", "{0} = lambda: {1}", "{0} = (\n    lambda: {1}\n)"]
F = "k = 1\ndef f(): return k\n"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path_hooks", [*sys.path_hooks])

    def run_cells(*cells, answers=()):
        namespace = {"__name__": "__main__"}
        snapshots = GlobalSnapshots(namespace)
        snapshots.expect(list(answers), False)
        budget = TimeBudget(5, 60)
        runner = LocalRunner(namespace, snapshots, tmp_path, False, Alarm(), budget, {})
        for number, source in enumerate(cells, 1):
            runner.run_cell(number, source)
        return namespace, snapshots

    return run_cells


def test_no_mix_of_broken_statements_costs_a_definition(run):
    random = Random(0)
    for _ in range(300):
        blocks = [random.choice(DEFINITIONS).format(f"f{n}", n) for n in range(3)]
        blocks += random.choices(BROKEN, k=3)
        random.shuffle(blocks)
        namespace, _ = run(source := "\n".join(blocks))
        assert [namespace.get(f"f{n}", str)() for n in range(3)] == [0, 1, 2], source


def test_writefile_writes_any_text_as_it_is(run, tmp_path):
    random = Random(0)
    pieces = ["\n", "%time x", "!ls", "'", '"""', "\\", "\\1", "x = %a", "가", " ", "a?", "%run b"]
    for _ in range(200):
        text = "a" + "".join(random.choices(pieces, k=8)) + "z\n"
        run(f"%%writefile out.txt\n{text}")
        assert (tmp_path / "out.txt").read_text("utf-8") == text


@pytest.mark.parametrize(
    ("cell", "answers", "is_rewound"),
    [
        (f"{F}k = 2\ng = (k, 0)", [["f"], ["g"]], True),
        (f"{F}k = 2\ng = [k for _ in 'a']", [["f"], ["g"]], True),
        (f"{F}k = 2\nclass g:\n    weight = k", [["f"], ["g"]], True),
        (f"{F}k = 2\ng = (0, 0)", [["f"], ["g"]], False),
        (f"{F}k = 2", [["f"], ["k"]], True),
        ("k = 1\ndef g(): return k\ndef f(): return g()\nk = 2", [["f"], ["g"]], False),
        # One exercise names no answer, so any function may be one.
        (f"{F}k = 2\ndef g(): return k", [["f"], []], True),
        (f"{F}k = 2", [[]], False),
        ("k = 1\ndef helper(): return k\ndef f(): return helper()\nk = 2", [[]], False),
    ],
)
def test_a_change_in_its_own_cell_is_undone_only_for_another_answers_sake(
    run, cell, answers, is_rewound
):
    namespace, snapshots = run(cell, answers=answers)
    assert bool(snapshots.snapshots_to_try(namespace["f"])) == is_rewound
