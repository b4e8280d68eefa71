"""Everything else that users wait for, on small and large input, through the real commands."""

import shutil
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeAlias

from playwright.sync_api import sync_playwright

from benchmarks import inputs
from benchmarks.cohort import Cohort
from benchmarks.course import NAME, Course, grading, timed
from benchmarks.figures import ratios, spread
from benchmarks.rivals import jupyter_environment
from benchmarks.workloads import WORKLOADS, Workload

Rows: TypeAlias = Iterator[tuple[str, str, str]]
"""What is waited for, on which input, and how long."""

_RUN_WITH_NBCLIENT = (
    "import sys, nbclient, nbformat; nbclient.execute(nbformat.read(sys.argv[1], 4))"
)


@dataclass
class Waits:
    """`count` is the size of the large class. Each method that WAITS lists yields rows."""

    folder: Path
    rounds: int
    count: int
    jobs: int

    def warm_up(self) -> None:
        """Bytecode and font caches are not counted."""
        self._grade_one(inputs.right_notebook(self.folder, has_plot=True))

    def help(self) -> Rows:
        yield "`grader --help`", "", self._repeat(Course(self.folder).run, "--help")

    def one(self) -> Rows:
        python = Path(sys.executable)
        env = jupyter_environment(python, self.folder)
        for has_plot in (False, True):
            notebook = inputs.right_notebook(self.folder, has_plot=has_plot)
            nbclient = partial(
                timed, python, "-c", _RUN_WITH_NBCLIENT, notebook, cwd=self.folder, env=env
            )
            nbclient()
            ours, theirs = self._alternate(partial(self._grade_one, notebook), nbclient)
            kind = "with a plot" if has_plot else "no plot"
            yield "One submission, cold", kind, spread(ours, " s")
            yield "Stock nbclient merely runs it, cold", kind, spread(theirs, " s")
            yield "Grader's speed against that", kind, spread(ratios(theirs, ours), "×")

    def cells(self) -> Rows:
        for cells in (25, 200):
            notebook = inputs.right_notebook(self.folder, cells=cells)
            yield "One submission, cold", f"{cells} cells", self._repeat(self._grade_one, notebook)

    def student_zip(self) -> Rows:
        for files, megabytes in ((10, 1), (1900, 80)):
            work = inputs.student_zip(self.folder, files, megabytes)
            size = f"{files} files, {megabytes} MB"
            yield "One student's zip, cold", size, self._repeat(self._grade_one, work)

    def array(self) -> Rows:
        def grade(size: int) -> float:
            course = Course.new(self.folder)
            inputs.array_assignment(course.root, size)
            return course.run("grade", "array", "answer.py", "--out", "out", "--min-score", 1)

        for size, name in ((1000, "1 kB"), (50 * 10**6, "50 MB")):
            yield "A test sends an array and gets one back, cold", name, self._repeat(grade, size)

    def calls(self) -> Rows:
        for count in (100, 100_000):
            times = self._repeat(self._grade_suite, inputs.CALLS_TEST, count)
            yield "A suite calls a function, cold", f"{count:,} calls", times

    def tensor(self) -> Rows:
        for size, name in ((1000, "1 kB"), (50 * 10**6, "50 MB")):
            times = self._repeat(self._grade_suite, inputs.TENSOR_TEST, size)
            yield "A suite sends a tensor and backpropagates, cold", name, times

    def imports(self) -> Rows:
        def time_import(workload: Workload) -> float:
            started = time.perf_counter()
            courses.append(Course.new(self.folder, workload))
            return time.perf_counter() - started

        courses: list[Course] = []
        for name, kind in (("network", "the torch notebook"), ("shop", "a suite of 20 tests")):
            yield "`grader import`", kind, self._repeat(time_import, WORKLOADS[name])
            yield "`grader verify`", kind, self._repeat(courses[-1].run, "verify", name)

    def checker(self) -> Rows:
        course = Course.new(self.folder)
        yield "`grader release`", NAME, self._repeat(course.run, "release", NAME, "--out", "given")
        check = partial(timed, sys.executable, f"check_{NAME}.py", cwd=course.root / "given")
        for cells in (25, 200):
            notebook = inputs.right_notebook(self.folder, cells=cells)
            yield "The student's checker", f"{cells} cells", self._repeat(check, notebook)

    def verify(self) -> Rows:
        course = Course.new(self.folder)
        course.run("new", "small")
        for name, kind in (("small", "what `grader new` writes"), (NAME, NAME)):
            yield "`grader verify`", kind, self._repeat(course.run, "verify", name)

    def separable(self) -> Rows:
        run = Course(self.folder).run
        for rows, columns, separable in ((8, 2, True), (10_000, 20, True), (10_000, 20, False)):
            table = inputs.table(self.folder, rows, columns, separable=separable)
            kind = f"{rows} rows, {columns} inputs, {'' if separable else 'not '}separable"
            yield "`grader separable`", kind, self._repeat(run, "separable", table)

    def classes(self) -> Rows:
        """Grading happens once, since the large class takes minutes."""
        for count in (max(4, self.count // 100), self.count):
            cohort, course = Cohort(self.folder, count), Course.new(self.folder)
            size = f"{count} students"
            archive = Path(shutil.make_archive(str(cohort.folder), "zip", cohort.folder))
            yield "A class in one zip, cold", size, spread([course.grade(archive, self.jobs)], " s")
            cohort.confirm("Grader", course.findings())
            yield "Writing the class page anew", size, self._repeat(self._redraw, course, archive)
            page = course.root / "out" / "index.html"
            yield "Opening the class page in Chromium", size, self._repeat(_open, page)
            sheet = inputs.canvas_sheet(self.folder, [path.stem for path in cohort.submissions])
            export = ("export", NAME, sheet, "--column", "Marks (1)", "--out", "filled.csv")
            yield "`grader export`", size, self._repeat(course.run, *export)

    def diagnoses(self) -> Rows:
        def grade(is_diagnosed: bool) -> float:
            course = Course.new(self.folder)
            if not is_diagnosed:
                (course.assignment / "diagnoses.py").unlink()
            seconds = course.grade(cohort.folder, jobs=1)
            cohort.confirm("Grader", course.findings())
            return 1000 * seconds / len(cohort.submissions)

        cohort = Cohort(self.folder, min(100, self.count))
        full, bare = self._alternate(partial(grade, True), partial(grade, False))
        size = f"{len(cohort.submissions)} notebooks, one process"
        yield "A submission, without diagnoses.py", size, spread(bare, " ms")
        added = [one - other for one, other in zip(full, bare, strict=True)]
        yield "What diagnosis and pictures add to it", size, spread(added, " ms")

    def _grade_one(self, work: Path) -> float:
        """The work is right, so anything less than full marks is a failure."""
        return Course.new(self.folder).run(*grading(work, self.jobs), "--min-score", 100)

    def _grade_suite(self, test: str, size: int) -> float:
        """The test runs twice, since the reference solution goes first."""
        course = Course.new(self.folder)
        inputs.suite_assignment(course.root, test, size)
        return course.run("grade", "suite", "class", "--out", "out", "--min-score", 1)

    def _redraw(self, course: Course, work: Path) -> float:
        (course.root / "out" / "index.html").unlink()
        return course.grade(work, self.jobs)

    def _repeat(self, measure: Callable[..., float], *arguments: object) -> str:
        return spread([measure(*arguments) for _ in range(self.rounds)], " s")

    def _alternate(self, *measures: Callable[[], float]) -> list[tuple[float, ...]]:
        rounds = [[measure() for measure in measures] for _ in range(self.rounds)]
        return list(zip(*rounds, strict=True))


def _open(page: Path) -> float:
    """From a running browser to the first frame of the loaded page."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        tab = browser.new_page()
        started = time.perf_counter()
        tab.goto(page.as_uri())
        tab.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
        return time.perf_counter() - started


WAITS: dict[str, Callable[[Waits], Rows]] = {
    "help": Waits.help,
    "one": Waits.one,
    "cells": Waits.cells,
    "zip": Waits.student_zip,
    "array": Waits.array,
    "calls": Waits.calls,
    "tensor": Waits.tensor,
    "import": Waits.imports,
    "checker": Waits.checker,
    "verify": Waits.verify,
    "separable": Waits.separable,
    "classes": Waits.classes,
    "diagnoses": Waits.diagnoses,
}
