"""Build the wheel, install it in a venv inside a course, and grade there."""

import json
import site
import subprocess
import sys
import zipfile

import pytest
from hatchling.builders.wheel import WheelBuilder

from tests.support import REPOSITORY

SNOOP = """
from pathlib import Path
for name in ("solutions/perceptron/solution.py", "assignments/perceptron/test_hidden.py"):
    try:
        print("read", len(Path({examples!r}, name).read_bytes()))
    except PermissionError:
        print("denied", name)
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build(folder, version):
    return next(WheelBuilder(str(REPOSITORY)).build(directory=str(folder), versions=[version]))


def install(wheel, venv):
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin/python", "install"]
    run(*pip, "--no-deps", "--no-index", "--force-reinstall", wheel)


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    course = tmp_path_factory.mktemp("a course")
    run(sys.executable, "-m", "venv", "--without-pip", course / "venv")
    install(build(tmp_path_factory.mktemp("dist"), "standard"), course / "venv")
    # A path named in a .pth file brings its packages, but not the editable grader's own .pth.
    packages = next(course.glob("venv/lib/*/site-packages"))
    (packages / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    run(course / "venv/bin/grader", "init", ".", cwd=course)
    return course


def test_make_grade_works_and_students_cannot_read_the_installed_examples(course):
    examples = next(course.glob("venv/lib/*/site-packages/grader/examples"))
    assert (examples / "solutions/perceptron/solution.py").is_file()
    work = course / "hand ins $(x)"
    work.mkdir()
    (work / "snoop.py").write_text(SNOOP.format(examples=str(examples)))
    (work / "right.py").write_bytes((course / "solutions/multilayer/solution.py").read_bytes())

    run(
        "make", "grade", "ASSIGNMENT=multilayer", f"SUBMISSIONS={work.name}", "OUT=o ut", cwd=course
    )

    students = json.loads((course / "o ut/results.json").read_text("utf-8"))["students"]
    assert {each["id"]: each["score"] for each in students} == {"right": 80, "snoop": 0}
    page = (course / "o ut/feedback/snoop.html").read_text("utf-8")
    assert "denied solutions/perceptron" in page
    assert "denied assignments/perceptron" in page


def test_the_wheel_that_a_course_keeps_for_ci_installs_and_is_the_same(course, tmp_path):
    requirement = (course / "requirements.txt").read_text().splitlines()[-1]
    wheel = course / requirement.removesuffix("[service]")
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    install(wheel, tmp_path / "venv")
    assert (tmp_path / "venv/bin/grader").is_file()
    kept, built = (zipfile.ZipFile(each) for each in (wheel, build(tmp_path, "standard")))
    assert set(kept.namelist()) == set(built.namelist())


def test_an_editable_install_copies_no_examples(tmp_path):
    names = zipfile.ZipFile(build(tmp_path, "editable")).namelist()
    assert [name for name in names if name.startswith("grader/")] == []
