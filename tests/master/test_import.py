"""From another tool's master to grades and to the student's own check, by the real commands."""

import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import nbformat
import pytest

from grader.assignment import load_assignment
from grader.authoring.notebook_import import read_notebook
from grader.intake.modules import opener
from grader.intake.submission import Submission
from tests.masters import NBGRADER, OTTER, block, cell, graded, master_file
from tests.support import REPOSITORY, grade_all, run_grader, run_here

BESIDE = {
    "shop.py": "PRICES = [int(line) for line in open('prices.txt')]",
    "prices.txt": "1\n2\n3",
    "data/day1.csv": "1,2",
    "pictures/a plot.png": "",
    "expected.txt": "15",
    "notes.txt": "For staff",
}
MARKED_BY_HAND = [
    graded("code", "a", "%%writefile own.py\nn = 1", solution=True, grade=True, points=2),
    graded("code", "for-practice", "import own\nassert own.n", grade=True, points=0),
]
GRADEBOOK = """
    CREATE TABLE student (id, first_name, last_name, email, lms_user_id);
    INSERT INTO student VALUES ('sample1', 'Sample', 'One', 'one@example.edu', NULL), ('s2', NULL, NULL, NULL, NULL);
    CREATE TABLE assignment (id, name, duedate);
    INSERT INTO assignment VALUES ('a', 'ps 1', '2027-03-15 14:59:00.000000');
"""
# Runs a notebook's cells in IPython, as a student's kernel does.
STUDENTS_KERNEL = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for source in json.loads(sys.argv[1]):
    shell.run_cell(source, store_history=True)
"""


def write(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def answered(released, answers):
    """The released notebook, with each text replaced by a student's."""
    notebook = nbformat.reads(released.read_text("utf-8"), 4)
    for each in notebook.cells:
        each.source = next((new for old, new in answers.items() if old in each.source), each.source)
    return notebook


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    """A whole nbgrader course, in which one notebook is malformed, after its import."""
    root = tmp_path_factory.mktemp("moved")
    broken = master_file([*NBGRADER, NBGRADER[3]])
    write(root / "old/source", {"ps2/broken.ipynb": broken, "ps 1/hw.ipynb": master_file(NBGRADER)})
    write(root / "old/source/ps 1", BESIDE)
    write(root / "old/source", {"by-hand/hw.ipynb": master_file(MARKED_BY_HAND)})
    with closing(sqlite3.connect(root / "old/gradebook.db")) as database:
        database.executescript(GRADEBOOK)
    (root / "new/assignments").mkdir(parents=True)
    before = contents(root / "old")
    done = run_grader("import", root / "old", cwd=root / "new")
    assert contents(root / "old") == before
    return root / "new", done


def test_a_course_brings_its_students_and_due_dates_and_names_what_failed(moved):
    course, done = moved
    assert done.returncode == 2, done.stdout + done.stderr
    assert "scores 5 of the 5 points" in done.stdout
    assert "broken.ipynb: cell 10: an earlier cell has the ID" in done.stdout
    assert {each.name for each in course.glob("assignments/*")} == {"by-hand", "ps_1"}
    spec = load_assignment(course, "ps_1").spec
    assert (spec.draft, str(spec.deadline.at), spec.deadline.timezone) == (
        True,
        "2027-03-15 14:59:00",
        "UTC",
    )
    assert re.search(r"(?m)^sample1,Sample One,student", run_here("people", cwd=course).stdout)


def test_tests_need_carry_no_points_and_a_module_that_a_cell_writes_is_not_missing(moved):
    course, done = moved
    assert load_assignment(course, "by-hand").spec.exercises[0].manual
    assert "not installed" not in done.stdout


def test_the_release_has_no_secret_and_is_graded_with_its_autotests(moved):
    course, _ = moved
    assert run_here("release", "ps_1", "--out=out", cwd=course).returncode == 0
    released = {path.relative_to(course / "out").as_posix() for path in contents(course / "out")}
    assert released == {"hw.ipynb", "check_ps_1.py", *BESIDE} - {"expected.txt"}
    starter = course / "out/hw.ipynb"
    assert not re.search("secret|3.00[23]|3002|AUTOTEST", starter.read_text("utf-8"))

    def work(mean, top):
        answers = {"def mean": f"mean = lambda values: {mean}", "# YOUR CODE": f"top = {top}"}
        return nbformat.writes(answered(starter, answers)).encode()

    files = {
        "right": work("sum(values) / len(values)", "3 * 1.001"),
        "wrong": work("2", "3.0"),
        "peeks": work("2 if len(values) == 3 else int(open('expected.txt').read())", "3"),
        "untouched": starter.read_bytes(),
    }
    scores = {name: each.score for name, each in grade_all(course, "ps_1", files).items()}
    assert scores == {"right": 5, "wrong": 0, "peeks": 0, "untouched": 0}


def test_of_a_students_notebooks_the_one_from_this_master_is_graded(moved):
    open_work = opener(load_assignment(moved[0], "ps_1"))
    other = master_file([cell("markdown", "Another task"), cell("code", "y = 1")])
    files = {"ps0/a.ipynb": other, "ps1/hw.ipynb": master_file([NBGRADER[0], cell("code", "pass")])}
    assert open_work(Submission("s", files)).main_file == "ps1/hw.ipynb"
    files["z.ipynb"] = master_file([cell("code", "top = 3")])
    assert open_work(Submission("s", files)).main_file == "z.ipynb"


def test_only_the_files_that_a_lone_notebook_needs_come_along(tmp_path):
    solved = "def mean(values):\n secret_total = sum(values)\n return secret_total / len(values)"
    cells = [*NBGRADER, cell("code", "import lacking, answers\nopen('../up.csv')")]
    files = {
        "hw.ipynb": master_file(cells),
        "other.ipynb": master_file(OTTER),
        "answers.py": solved,
    }
    converted = read_notebook(write(tmp_path, BESIDE | files) / "hw.ipynb")
    assert converted.files.keys() == {"assignment.toml", "hw.ipynb", *BESIDE} - {"notes.txt"}
    assert not re.search(b"answers|expected", converted.files["assignment.toml"])
    assert list(converted.solution) == ["answers.py"]
    assert converted.missing_packages == ["lacking"]
    for name in ("answers.py", "expected.txt", "notes.txt", "../up.csv"):
        assert name in "".join(converted.notes)


def test_an_otter_master_checks_itself_in_the_students_kernel(tmp_path):
    answer = block("SOLUTION", cell("code", "twice = lambda f: f(f(1))"))
    tests = block("TESTS", cell("code", "twice(lambda x: share)", "0.17000000000000001"))
    above = "import os, sys\nsys.path.append('..')\nfrom units import UNIT\n"
    above += "share = UNIT * float(open(os.path.join('..', 'data', 'share.txt')).read())"
    cells = [*OTTER, cell("code", above), *block("QUESTION", *answer, *tests, config="name: q3")]
    outside = {"data/share.txt": "0.17", "data/other.txt": "", "units.py": "UNIT = 1"}
    write(tmp_path, {"lab/lab.ipynb": master_file(cells), "assignments/seed.txt": "", **outside})
    done = run_here("import", "lab/lab.ipynb", "--name=lab", cwd=tmp_path)
    assert "scores 6 of the 6 points" in done.stdout, done.stdout + done.stderr
    assert run_here("release", "lab", "--out=out", cwd=tmp_path).returncode == 0
    released = {str(path.relative_to(tmp_path / "out")) for path in contents(tmp_path / "out")}
    assert released == {"lab/lab.ipynb", "lab/check_lab.py", "data/share.txt", "units.py"}
    assert load_assignment(tmp_path, "lab").spec.draft
    notebook = answered(
        tmp_path / "out/lab/lab.ipynb", {"def double": "double = lambda x: abs(2 * x)"}
    )
    sources = [each.source for each in notebook.cells if each.cell_type == "code"]
    sources += ["double = lambda x: 2 * x", "grader.check_all()"]
    command = [sys.executable, "-c", STUDENTS_KERNEL, json.dumps(sources)]
    shown = subprocess.run(
        command, cwd=tmp_path / "out/lab", capture_output=True, text=True, check=True
    ).stdout
    assert re.findall(r"passed: (\d of \d)", shown) == ["1 of 2", "1 of 1", "2 of 3", "3 of 3"], (
        shown
    )
    assert "Mind the sign" in shown
    assert "(q3)" not in shown  # Its title is its id, which is said once.


def test_data_from_above_is_there_wherever_a_student_keeps_the_notebook(tmp_path):
    given = cell(
        "code", "from pathlib import Path\ntext = (Path('../..') / 'data/n.txt').read_text()"
    )
    answer = graded("code", "a", "n = int(text)", solution=True)
    tests = graded(
        "code", "t", "assert n == int(open('../../data/n.txt').read())", grade=True, points=1
    )
    files = {"week/lab/lab.ipynb": master_file([given, answer, tests]), "data/n.txt": "6"}
    converted = read_notebook(write(tmp_path / "old", files) / "week/lab/lab.ipynb")
    write(tmp_path / "assignments/lab", converted.files)
    work = load_assignment(tmp_path, "lab").master.reference()
    homes = ("", "mine/", "week/lab/", "mine/week/lab/")
    results = grade_all(tmp_path, "lab", {f"in {it}": {f"{it}lab.ipynb": work} for it in homes})
    assert [each.score for each in results.values()] == [1] * 4


def test_a_new_notebook_verifies_at_once_and_fails_once_it_is_unsound(tmp_path):
    (tmp_path / "assignments").mkdir()
    assert run_here("new", "lab", "--notebook", cwd=tmp_path).returncode == 0
    done = run_here("verify", "lab", "--jobs=1", cwd=tmp_path)
    assert (done.returncode, "still earn" in done.stdout) == (0, False), done.stdout + done.stderr
    master = tmp_path / "assignments/lab/lab.ipynb"
    text = master.read_text("utf-8").replace("mean(marks) == 77", "callable(mean)")
    text = text.replace(
        '    # END SOLUTION"', '    # END SOLUTION\\ndel mean  # SOLUTION NO PROMPT"'
    )
    master.write_text(text.replace("mean([-1.5, 2, 4.5])", "5 / 3"), "utf-8")
    done = run_here("verify", "lab", "--jobs=1", cwd=tmp_path)
    assert "FAILED The starter with the solution's answers scores full marks" in done.stdout
    assert "FAILED The untouched starter and a blank notebook lose points" in done.stdout


def test_the_pandas_example_grades_its_sample_class():
    files = {
        path.stem: path.read_bytes() for path in REPOSITORY.glob("solutions/bikes/sample_class/*")
    }
    results = grade_all(REPOSITORY, "bikes", files)
    found = {
        name: (each.score, bool(each.exercises["plot"].written)) for name, each in results.items()
    }
    assert found == {
        "sample01": (8, True),
        "sample02": (5, True),
        "sample03": (3, True),
        "sample04": (2, False),
    }
