"""The benchmark runs, and gives no figure for a run whose grades are wrong."""

import json
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from random import Random

import click
import nbformat
import pytest

from benchmarks.answers import MISTAKES, Author
from benchmarks.cohort import Cohort
from benchmarks.contestants.checks import EXERCISES, check
from benchmarks.coursework import coursework, write_class
from benchmarks.workloads import WORKLOADS
from grader.assignment import load_assignment
from grader.notebooks import read_cells
from tests.support import REPOSITORY, grade_all


def test_the_class_is_distinct_repeatable_and_evenly_mixed(tmp_path):
    losses = write_class(tmp_path / "large", 100)
    write_class(tmp_path / "small", 10)
    texts = {path.stem: path.read_text("utf-8") for path in (tmp_path / "large").iterdir()}
    assert len({text.replace(student, "") for student, text in texts.items()}) == 100
    kinds = Counter(
        (bool(losses[student]), "plt.show()" in text) for student, text in texts.items()
    )
    assert list(kinds.values()) == [25] * 4
    for path in (tmp_path / "small").iterdir():
        assert path.read_text("utf-8") == texts[path.stem]
        nbformat.validate(json.loads(texts[path.stem]))


def test_each_mistake_costs_its_exercise_with_our_tests_and_with_the_peers():
    exercises = load_assignment(REPOSITORY, "perceptron").spec.exercises
    assert {each.id: each.points for each in exercises} == {
        name: points for name, (points, _) in EXERCISES.items()
    }
    notebooks, expected = {}, {}
    for number, mistake in enumerate([None, *MISTAKES] * 3):
        student = f"{number} {mistake}"
        notebooks[student] = coursework(student, Author(Random(number), mistake), has_plot=False)
        expected[student] = {MISTAKES[mistake]} if mistake else set()
    files = {student: json.dumps(notebook).encode() for student, notebook in notebooks.items()}
    assert expected == {
        student: {name for name, each in result.exercises.items() if each.score < each.max_score}
        for student, result in grade_all(REPOSITORY, "perceptron", files).items()
    }
    assert expected == {student: lost_with_the_peers(each) for student, each in notebooks.items()}


def lost_with_the_peers(notebook):
    names, lost = {"__name__": "__main__"}, set(EXERCISES)
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            with suppress(TypeError):  # A gate that prints gives XOR a None.
                exec("".join(cell["source"]), names)
    for exercise in EXERCISES:
        with suppress(Exception):
            check(exercise, names)
            lost.remove(exercise)
    return lost


@pytest.mark.parametrize("name", ["bikes", "network", "shop"])
def test_the_other_classes_are_distinct_and_hold_every_style_and_mistake(name, tmp_path):
    workload = WORKLOADS[name]
    losses = workload.write_class(tmp_path / "class", 30)
    files = [path for path in (tmp_path / "class").rglob("*") if path.is_file()]
    code = {"\n".join(cell.source for cell in read_cells(path.read_bytes())) for path in files}
    assert len(code) == 30 and sum(map(bool, losses.values())) == 15
    assert not any("HIDDEN" in each or "SOLUTION" in each for each in code)
    for old, new in [*workload.styles, *(edit for _, edit in workload.mistakes)]:
        assert {(old in each, new in each) for each in code} > {(True, new in old)}, old


def test_a_tool_that_disagrees_gets_no_figure(tmp_path):
    cohort = Cohort(tmp_path, 4)
    lenient = {path.stem: {"lost": [], "has_plot": False} for path in cohort.submissions[1:]}
    with pytest.raises(click.ClickException, match=r"(?s)Lenient disagrees.*no result.*lost \[\]"):
        cohort.confirm("Lenient", lenient)
    blind = {path.stem: {"lost": None, "has_plot": False} for path in cohort.submissions}
    with pytest.raises(click.ClickException, match=r"(?s)on 2 submissions.*no plot"):
        cohort.confirm("Blind", blind)


def test_the_comparison_runs_from_end_to_end():
    options = "--only perceptron --no-peers --count 8 --sample 2 --rounds 1 --jobs 1"
    command = [sys.executable, "-m", "benchmarks", *options.split()]
    done = subprocess.run(command, cwd=REPOSITORY, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    for words in ("| Grader, 8 students", "| stock nbclient", "| the floor", "unchanged rerun"):
        assert words in done.stdout


def test_the_benchmark_of_records_upgrades_a_course_and_gives_everyone_a_total():
    command = [sys.executable, "-m", "benchmarks.records", "--count", "8", "--assignments", "3"]
    printed = subprocess.check_output(command, cwd=REPOSITORY, text=True)
    assert printed.splitlines()[-1].startswith("| 8 ")
