"""A tiny course, and the downloads of a class that takes it."""

import csv
import io
import json
import zipfile

from tests.forks import run_forked

SPEC = """
title = { ko = "덧셈", en = "Sums" }

[[exercise]]
id = "double"
points = 6
defines = ["double(x)"]

[[exercise]]
id = "half"
points = 4
defines = ["half(x)"]
"""
DEADLINE = """
[deadline]
at = 2027-03-15T23:59:00
timezone = "Asia/Seoul"
penalty_percent_per_day = 10
"""
TESTS = '''
import pytest


@pytest.mark.exercise("double")
def test_double(student):
    """`double` doubles."""
    assert student.double(2) == 4


@pytest.mark.exercise("half")
def test_half(student):
    """`half` halves."""
    assert student.half(4) == 2
'''
SIX = "def double(x):\n    return 2 * x\n"
FOUR = "def half(x):\n    return x / 2\n"
TEN = SIX + FOUR


def make_course(root, more_spec=""):
    return write(
        root,
        {
            "assignments/sums/assignment.toml": SPEC + more_spec,
            "assignments/sums/test_public.py": TESTS,
            "solutions/sums/solution.py": TEN,
        },
    )


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return folder


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


def edit(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new), "utf-8")


def do(course, *arguments, **variables):
    """What a command that must succeed prints."""
    run = run_forked(*arguments, cwd=course, **variables)
    assert run.returncode == 0, run.stderr
    return run.stdout


def succeed(course, command, *arguments, **variables):
    """As `do`, for `sums`. It grades with one worker, since each is slow to start."""
    jobs = ["--jobs", 1] if command == "grade" else []
    return do(course, command, "sums", *jobs, *arguments, **variables)


def scores(out):
    students = json.loads((out / "results.json").read_bytes())["students"]
    return {student["id"]: student["score"] for student in students}


def column(path, heading, delimiter=","):
    text = path.read_text("utf-8-sig")
    return [row[heading] for row in csv.DictReader(io.StringIO(text), delimiter=delimiter)]
