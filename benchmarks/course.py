"""Run and time the real `grader` command, in a course that is thrown away afterwards."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import click

from benchmarks.contestants import Findings
from grader.sandbox.process import ONE_THREAD

REPOSITORY = Path(__file__).resolve().parent.parent
GRADER = Path(sys.executable).with_name("grader")
NAME = "perceptron"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="grader-bench-") as folder:
        yield Path(folder)


def environment() -> dict[str, str]:
    """For every tool: one thread in numeric libraries, and bytecode kept."""
    return os.environ | ONE_THREAD | {"PYTHONDONTWRITEBYTECODE": ""}


def timed(*command: object, cwd: Path, env: dict[str, str] | None = None) -> float:
    """Seconds on the clock. A command that fails ends the benchmark."""
    words = list(map(str, command))
    started = time.perf_counter()
    done = subprocess.run(
        words, cwd=cwd, env=env or environment(), capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise click.ClickException(f"{' '.join(words)} failed:\n{done.stdout}{done.stderr}")
    return time.perf_counter() - started


@dataclass
class Course:
    root: Path

    @classmethod
    def new(cls, parent: Path) -> "Course":
        """With the perceptron assignment and no gradebook, so no stored result."""
        root = Path(tempfile.mkdtemp(prefix="course-", dir=parent))
        leave_out = shutil.ignore_patterns("sample_class", "__pycache__")
        for part in ("assignments", "solutions"):
            shutil.copytree(REPOSITORY / part / NAME, root / part / NAME, ignore=leave_out)
        return cls(root)

    @property
    def assignment(self) -> Path:
        return self.root / "assignments" / NAME

    def run(self, *arguments: object) -> float:
        return timed(GRADER, *arguments, cwd=self.root)

    def grade(self, work: Path, jobs: int) -> float:
        return self.run(*grading(work, jobs))

    def findings(self) -> Findings:
        out = self.root / "out"
        findings: Findings = {}
        for student in json.loads((out / "results.json").read_bytes())["students"]:
            if student["status"] != "graded":
                raise click.ClickException(f"Grader left {student['id']} {student['status']}.")
            exercises = student["exercises"].items()
            page = (out / "feedback" / f"{student['id']}.html").read_text("utf-8")
            findings[student["id"]] = {
                "lost": [name for name, each in exercises if each["score"] < each["max_score"]],
                "has_plot": 'src="data:image/png' in page,
            }
        return findings


def grading(work: Path, jobs: int) -> list[str]:
    return ["grade", NAME, str(work), "--out", "out", "--jobs", str(jobs)]
