"""A class and one ten times as large: the time for each submission, and everyone's memory."""

import subprocess
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import click
import psutil  # type: ignore[import-untyped]

from benchmarks.cohort import Cohort
from benchmarks.course import GRADER, Course, environment, grading
from benchmarks.figures import print_table

_SAMPLE_SECONDS = 0.05
_ROLES = ("Coordinator", "Largest worker", "Largest warm process")


@dataclass
class Run:
    count: int
    seconds: float = 0
    peaks: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    """In MB, by role."""


def measure_growth(folder: Path, count: int, jobs: int) -> None:
    _grade(folder, 4, jobs)  # Bytecode and font caches.
    least, small, large = (_grade(folder, each, jobs) for each in (4, count, 10 * count))
    figures = {
        "Whole run, s": [run.seconds for run in (small, large)],
        "For each, ms": [1000 * run.seconds / run.count for run in (small, large)],
        "For each, less start-up, ms": [
            1000 * (run.seconds - least.seconds) / (run.count - least.count)
            for run in (small, large)
        ],
        **{f"{role}, peak MB": [small.peaks[role], large.peaks[role]] for role in _ROLES},
    }
    print_table(
        ["Submissions", str(small.count), str(large.count), "Change"],
        ([name, f"{a:.1f}", f"{b:.1f}", f"{b / a - 1:+.0%}"] for name, (a, b) in figures.items()),
    )


def _grade(folder: Path, count: int, jobs: int) -> Run:
    cohort, course, run = Cohort(folder, count), Course.new(folder), Run(count)
    started = time.perf_counter()
    with subprocess.Popen(
        [str(GRADER), *grading(cohort.folder, jobs)],
        cwd=course.root,
        env=environment(),
        stdout=subprocess.DEVNULL,
    ) as process:
        family: dict[int, str] = {}
        found_at = 0.0
        while process.poll() is None:
            with suppress(psutil.Error, OSError):
                if time.perf_counter() - found_at > 0.5:  # Finding them reads all of /proc.
                    family, found_at = _family(process.pid), time.perf_counter()
                for pid, role in family.items():
                    run.peaks[role] = max(run.peaks[role], _peak_megabytes(pid))
            time.sleep(_SAMPLE_SECONDS)
    run.seconds = time.perf_counter() - started
    if process.returncode:
        raise click.ClickException(f"Grading {count} notebooks failed.")
    cohort.confirm("Grader", course.findings())
    return run


def _family(coordinator: int) -> dict[int, str]:
    """Each role's processes are the children of the one before."""
    roles: dict[int, str] = {}
    generation = [psutil.Process(coordinator)]
    for role in _ROLES:
        roles |= {process.pid: role for process in generation}
        generation = [child for process in generation for child in process.children()]
    return roles


def _peak_megabytes(pid: int) -> float:
    """The kernel's own high-water mark, so a peak between two samples is not missed."""
    lines = Path(f"/proc/{pid}/status").read_text("utf-8").splitlines()
    kibibytes = next((int(line.split()[1]) for line in lines if line.startswith("VmHWM")), 0)
    return kibibytes * 1024 / 1e6
