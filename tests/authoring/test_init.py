import subprocess

import pytest

from grader.assignment import assignment_names, load_assignment
from tests.support import REPOSITORY, run_here


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_course_gets_the_examples_and_its_own_seed(tmp_path):
    for name in ("one", "two"):
        assert run_here("init", name, cwd=tmp_path).returncode == 0
    assert assignment_names(tmp_path / "one") == assignment_names(REPOSITORY)
    examples = (load_assignment(tmp_path / "one", each) for each in assignment_names(REPOSITORY))
    assert all(each.spec.draft for each in examples)
    seeds = {load_assignment(tmp_path / name, "perceptron").seed for name in ("one", "two")}
    assert len(seeds - {""}) == 2
    assert (tmp_path / "one/.github/workflows/grade.yml").is_file()
    assert not list(tmp_path.rglob("__pycache__"))


def test_git_ignores_grades_and_students_work_even_with_rules_of_its_own(tmp_path):
    (tmp_path / ".gitignore").write_text("notes.txt")
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    assert run_here("init", ".", cwd=tmp_path).returncode == 0
    private = ["notes.txt", "gradebook.db", "gradebook.db-wal", "submissions/a.py", "build/a.csv"]
    shared = ["assignments/seed.txt", "assignments/a/data/b.csv", "vendor/grader.whl"]
    ignored = subprocess.run(
        ["git", "check-ignore", *private, *shared], cwd=tmp_path, capture_output=True, text=True
    )
    assert ignored.stdout.split() == private


@pytest.mark.parametrize("taken", ["Makefile", "vendor", "assignments/mine/assignment.toml"])
def test_nothing_is_written_where_something_would_be_replaced(tmp_path, taken):
    (tmp_path / taken).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / taken).write_text("mine")
    before = contents(tmp_path)
    done = run_here("init", tmp_path)
    assert (done.returncode, contents(tmp_path)) == (2, before)
    assert "already" in done.stderr
