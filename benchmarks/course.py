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
from benchmarks.workloads import PERCEPTRON, REPOSITORY, Workload
from grader.sandbox.process import ONE_THREAD

GRADER = Path(sys.executable).with_name("grader")
NAME = PERCEPTRON.name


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
    name: str = NAME

    @classmethod
    def new(cls, parent: Path, workload: Workload = PERCEPTRON) -> "Course":
        """With one assignment and no gradebook, so no stored result. Its spec is not tuned."""
        name, source = workload.name, workload.source
        course = cls(Path(tempfile.mkdtemp(prefix="course-", dir=parent)), name)
        leave_out = shutil.ignore_patterns("sample_class", "__pycache__")
        for part in ("assignments", "solutions"):
            (course.root / part).mkdir()
            if (example := REPOSITORY / part / name).exists():
                shutil.copytree(example, course.root / part / name, ignore=leave_out)
        if source and workload.is_suite:
            course.run("import", source.parent, "--name", name, "--student", source.name)
        elif not course.assignment.exists():
            course.run("import", source, "--name", name)
        return course

    def copy(self) -> "Course":
        """Quicker than importing its assignment again."""
        root = Path(tempfile.mkdtemp(prefix="course-", dir=self.root.parent))
        return Course(shutil.copytree(self.root, root, dirs_exist_ok=True), self.name)

    @property
    def assignment(self) -> Path:
        return self.root / "assignments" / self.name

    def run(self, *arguments: object) -> float:
        return timed(GRADER, *arguments, cwd=self.root)

    def grade(self, work: Path, jobs: int) -> float:
        return self.run(*grading(work, jobs, self.name))

    def findings(self) -> Findings:
        out = self.root / "out"
        findings: Findings = {}
        for student in json.loads((out / "results.json").read_bytes())["students"]:
            if student["status"] != "graded":
                raise click.ClickException(f"Grader left {student['id']} {student['status']}.")
            exercises = (pair for pair in student["exercises"].items() if not pair[1]["manual"])
            page = (out / "feedback" / f"{student['id']}.html").read_text("utf-8")
            findings[student["id"]] = {
                "lost": [name for name, each in exercises if each["score"] < each["max_score"]],
                "has_plot": 'src="data:image/png' in page,
            }
        return findings


def grading(work: Path, jobs: int, name: str = NAME) -> list[str]:
    return ["grade", name, str(work), "--out", "out", "--jobs", str(jobs)]
