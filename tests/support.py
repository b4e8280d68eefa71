"""What tests share: running the real command, and making notebooks."""

import json
import subprocess
import sys
from contextlib import chdir
from pathlib import Path
from textwrap import dedent

from click.testing import CliRunner

from grader.assignment import load_assignment
from grader.cli import main
from grader.grading.pool import Pool
from grader.intake.submission import Submission

REPOSITORY = Path(__file__).parent.parent
GRADER = str(Path(sys.executable).with_name("grader"))


def run_grader(*arguments, cwd=REPOSITORY, **options):
    return subprocess.run(
        [GRADER, *map(str, arguments)],
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
        **options,
    )


def run_here(*arguments, cwd=REPOSITORY):
    """As `run_grader`, but in this process, which saves Python's start."""
    with chdir(cwd):
        done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    return subprocess.CompletedProcess(arguments, done.exit_code, done.stdout, done.stderr)


def notebook(*sources):
    cells = [
        {
            "cell_type": "code",
            "metadata": {},
            "execution_count": None,
            "outputs": [],
            "source": each,
        }
        for each in sources
    ]
    document = {"nbformat": 4, "nbformat_minor": 4, "metadata": {}, "cells": cells}
    return json.dumps(document, ensure_ascii=False).encode()


def grade_all(course, name, files, jobs=1):
    """Grade {id: bytes} in real workers. A dict in the place of bytes is a folder of files."""
    submissions = ((each, submission(each, files[each])) for each in files)
    with Pool(jobs) as pool:
        return dict(pool.grade_all(load_assignment(course, name), submissions))


def submission(student, content):
    if isinstance(content, str):
        content = dedent(content).encode()
    if isinstance(content, bytes):
        content = {"hw.ipynb" if content.lstrip().startswith(b"{") else "hw.py": content}
    return Submission(student, content)


def make_course(course, files, name="demo"):
    """Write one assignment from {file name: text}. `solution.py` goes where it belongs."""
    for file, text in files.items():
        path = course / ("solutions" if file == "solution.py" else "assignments") / name / file
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text), "utf-8")
    return course
