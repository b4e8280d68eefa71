"""A folder of ordinary tests, through import, grade, release and verify."""

import ast
import json
import os
import shutil
import subprocess
import sys
import tomllib
from textwrap import dedent

import pytest

from grader.assignment import load_assignment
from grader.authoring.release import release_files
from grader.authoring.stubs import stub_of
from grader.authoring.suite_import import read_suite
from grader.errors import InputError
from grader.files import contents_under
from tests.intake.support import written, zipped
from tests.support import notebook, run_grader

REFERENCE = '''\
from counting import START


def _lines(path):
    with open(path) as file:
        return [line for line in file if line.strip() and not line.startswith("#")]


def count(path):
    """How many lines say something."""
    return START + len(_lines(path))
'''
PROJECT = {
    "README.md": "Count the lines.",
    "src/lines.py": REFERENCE,
    "src/counting.py": "START = 0\n",
    "pytest.ini": "[pytest]\npythonpath = src\n",
    "tests/test_other_exercise.py": "def test_free():\n    assert 1\n",
    "old/lines.py": REFERENCE,
    ".git/config": "",
    "env/pyvenv.cfg": "",
    "data/1.in": "a\n\nb\n",
    "data/1.out": "2",
    "data/2.in": "a\n#\nb\nc\n",
    "data/2.out": "3",
    "tests/test_lines.py": """\
        import pytest
        from lines import count

        LONG = "data/2.in", "data/2.out"

        def test_short():
            assert count("data/1.in") == int(open("data/1.out").read())

        def test_long_hidden():
            assert count(LONG[0]) == int(open(LONG[1]).read())

        def test_mistaken():
            assert count("data/1.in") == 7
        """,
    "tests/tests.py": """\
        import unittest
        import lines

        class Errors(unittest.TestCase):
            def test_no_file(self):
                self.assertRaises(FileNotFoundError, lines.count, "nothing")
        """,
}


def folder_of(path, files):
    return written(path, {name: dedent(text).encode() for name, text in files.items()})


def new_course(path):
    for name in ("assignments", "solutions"):
        (path / name).mkdir(parents=True)
    return path


def spec_of(course, name):
    return tomllib.loads((course / "assignments" / name / "assignment.toml").read_text())


def scores(course, name, files):
    written(course / "class", files)
    done = run_grader("grade", name, "class", "--out", "out", "--jobs", "1", cwd=course)
    assert done.returncode == 0, done.stderr
    students = json.loads((course / "out/results.json").read_text())["students"]
    return {each["id"]: each["score"] for each in students}


def plain_pytest(folder):
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-P", "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    return done.stdout.splitlines()[-1]


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    course = new_course(tmp_path_factory.mktemp("course"))
    source = folder_of(tmp_path_factory.mktemp("source"), PROJECT)
    before = sorted(source.rglob("*"))
    done = run_grader("import", source, "--name", "lines", "--student", "src/lines.py", cwd=course)
    assert done.returncode == 0, done.stderr
    assert sorted(source.rglob("*")) == before
    return course, done.stdout


def test_import_writes_its_choices_down(imported):
    course, said = imported
    spec = spec_of(course, "lines")
    assert spec["suite"] == {
        "student": ["src/lines.py"],
        "collect": ["tests/test_lines.py", "tests/tests.py"],
        "given": ["data/1.in", "data/2.in", "src/counting.py"],
        "hidden": ["tests/test_lines.py::test_long_hidden", "data/2.in"],
        "left_out": ["tests/test_lines.py::test_mistaken"],
    }
    assert [(each["id"], each["points"]) for each in spec["exercise"]] == [
        ("lines", 2),
        ("tests", 1),
    ]
    assert spec["draft"] and "test_mistaken" in said
    assert "scores 3 of the 3 points" in said
    assert not [each for each in contents_under(course) if "old/" in each or "env/" in each]
    assert sorted(each.name for each in course.iterdir()) == ["assignments", "solutions"]


def test_a_class_is_graded_however_it_hands_in(imported):
    counts_all = b"def count(path):\n    return len(open(path).read().split())\n"
    copies = b"def count(path):\n    return int(open(path.replace('.in', '.out')).read())\n"
    files = {
        "zip.zip": zipped(
            {"p/src/lines.py": REFERENCE, "p/tests/test_lines.py": "def test_a(): 1"}
        ),
        "notebook.ipynb": notebook("%time 1", REFERENCE),
        "wrong/Lines (1).py": counts_all,
        "copier/lines.py": copies,
    }
    assert scores(imported[0], "lines", files) == {"zip": 3, "notebook": 3, "wrong": 2, "copier": 1}


def test_the_release_holds_only_what_is_public(imported, tmp_path):
    assert run_grader("release", "lines", "--out", tmp_path, cwd=imported[0]).returncode == 0
    files = contents_under(tmp_path)
    assert [name for name in files if name.startswith(("data", "README"))] == [
        "README.md",
        "data/1.in",
        "data/1.out",
    ]
    assert b"data/2" not in files["tests/test_lines.py"]
    assert b"_lines" not in files["src/lines.py"]
    (tmp_path / "src/lines.py").write_text(REFERENCE)
    assert plain_pytest(tmp_path).startswith("2 passed in")


def test_verify_proves_it_sound(imported):
    done = run_grader("verify", "lines", "--jobs", "1", cwd=imported[0])
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok     A module that equals everything loses points" in done.stdout


def test_gradescope_and_doctests(tmp_path):
    course = new_course(tmp_path / "course")
    tests = """\
        import unittest
        from gradescope_utils.autograder_utils.decorators import number, visibility, weight
        from twice import twice

        class TestTwice(unittest.TestCase):
            @weight(1.5)
            @number("2.1")
            def test_one(self):
                self.assertEqual(twice(1), 2)

            @weight(3)
            @number("2.2")
            @visibility("after_published")
            def test_three(self):
                self.assertEqual(twice(3), 6)
        """
    code = 'def twice(n):\n    """\n    >>> twice(4)\n    8\n    """\n    return 2 * n\n'

    def spec_for(name, files):
        source = folder_of(tmp_path / name, {"twice.py": code, **files})
        converted = read_suite(source, ["twice"], course, name)
        return tomllib.loads(converted.files["assignment.toml"].decode())

    spec = spec_for("weighted", {"test_twice.py": tests})
    assert [(each["id"], each["points"]) for each in spec["exercise"]] == [("q2", 4.5)]
    assert spec["suite"]["hidden"] == ["test_twice.py::TestTwice::test_three"]
    assert spec_for("examples", {})["suite"]["collect"] == ["twice.py"]


@pytest.mark.parametrize(
    ("module", "path"),
    [
        (".twice", "week3/twice.py"),
        ("term.week3.twice", "term/week3/twice.py"),
        ("twice", "twice.py"),
    ],
)
def test_a_folder_that_is_a_package(tmp_path, module, path):
    right = "def twice(n):\n    return 2 * n\n"
    test = f"from {module} import twice\ndef test_it():\n    assert twice(4) == 8\n"
    files = {"__init__.py": "", "twice.py": right, "test_twice.py": test}
    source, course = folder_of(tmp_path / "term/week3", files), new_course(tmp_path / "course")
    done = run_grader("import", source, "--name", "twice", "--student", "twice.py", cwd=course)
    assert done.returncode == 0, done.stderr
    assert spec_of(course, "twice")["suite"]["student"] == [path]
    handed_in = {"right/twice.py": right.encode(), "wrong/twice.py": b"twice = abs"}
    assert scores(course, "twice", handed_in) == {"right": 1, "wrong": 0}

    run_grader("release", "twice", "--out", "release", cwd=course)
    assert plain_pytest(course / "release").startswith("1 failed")
    (course / "release" / path).write_text(right)
    assert plain_pytest(course / "release").startswith("1 passed")


def test_a_release_that_holds_the_solution_is_refused(imported, tmp_path):
    course = shutil.copytree(imported[0], tmp_path / "course")
    (course / "assignments/lines/handout.en.md").write_text(f"Like this:\n{REFERENCE}")
    with pytest.raises(InputError, match="holds the solution's _lines"):
        release_files(load_assignment(course, "lines"))


@pytest.mark.parametrize(("student", "words"), [("../b.py", "names nothing"), ("a.py", "no tests")])
def test_a_folder_that_is_no_suite_is_refused(tmp_path, student, words):
    course, source = new_course(tmp_path / "course"), folder_of(tmp_path / "source", {"a.py": "x"})
    with pytest.raises(InputError, match=words):
        read_suite(source, [student], course, "a")
    assert sorted(each.name for each in course.rglob("*")) == ["assignments", "solutions"]


def test_a_refused_import_leaves_nothing(tmp_path):
    files = {"a.py": "import absent_package", "test_a.py": "import a\ndef test_a(): a.x"}
    course, source = new_course(tmp_path / "course"), folder_of(tmp_path / "source", files)
    done = run_grader("import", source, "--name", "a", "--student", "a.py", cwd=course)
    assert (done.returncode, "not installed: absent_package" in done.stderr) == (2, True)
    assert sorted(each.name for each in course.rglob("*")) == ["assignments", "solutions"]


def test_a_stub_can_be_imported_and_tells_no_secret():
    source = '''\
        """Shapes."""
        import heapq
        from dataclasses import dataclass, field
        from enum import IntEnum
        from typing import TypeVar

        T = TypeVar("T")
        LIMIT = len("SECRET")
        _TABLE = {"SECRET": 1}

        def memoize(function):
            return "SECRET" and function

        @memoize
        def best(items: list[T], most=LIMIT * 2, *, key=lambda each: "SECRET") -> T:
            """The best item."""
            return heapq.nlargest(most, items)

        double = lambda n: "SECRET"

        def _tested(): return "SECRET"

        class Colour(IntEnum):
            RED = len("SECRET")

        class _Base:
            def __init_subclass__(cls): "SECRET".lower()

        @dataclass(frozen=True)
        class Box(_Base):
            side: int = 1
            tags: list = field(default_factory=list)

            @property
            def area(self): return "SECRET"

            @area.setter
            def area(self, value): self._grow("SECRET")

            def _grow(self, by): ...

        if __name__ == "__main__":
            print("SECRET")
        '''
    stub, names = stub_of(dedent(source), "shapes.py", {"_tested"}), {}
    exec(stub, names)
    assert not [each for each in ("SECRET", "heapq", "_TABLE", "_grow") if each in stub]
    assert {"LIMIT", "double", "_tested"} <= names.keys()
    assert (names["best"].__doc__, ast.get_docstring(ast.parse(stub))) == (
        "The best item.",
        "Shapes.",
    )
    assert (names["Box"]().side, names["Colour"].RED.name) == (1, "RED")
    with pytest.raises(NotImplementedError):
        names["Box"]().area  # noqa: B018
