"""nbgrader's `autograde` and `generate_feedback`, in process and a batch at a time.

Each process has a course and a database of its own, so none waits for a lock.
"""

import logging
import shutil
from pathlib import Path
from typing import Any

from nbgrader import converters  # type: ignore[import-not-found]
from nbgrader.api import Gradebook  # type: ignore[import-not-found]
from nbgrader.coursedir import CourseDirectory  # type: ignore[import-not-found]
from traitlets.config import Config

from benchmarks.contestants import Findings, cells_of, master, points_of, serve
from benchmarks.contestants.checks import EXERCISES
from benchmarks.coursework import code, notebook_of, write_notebook

MASTER = master()
NAME = MASTER.stem if MASTER else "perceptron"
FILE = f"{NAME}/{NAME}.ipynb"

config = Config()
config.Execute.shutdown_kernel = "immediate"  # A graceful one waits for the kernel to exit.
course = CourseDirectory(root=str(Path.cwd()), assignment_id=NAME, course_id="bench")


def write_assignment() -> None:
    if MASTER:
        shutil.copytree(MASTER.parent, Path("source", NAME))
    else:
        write_notebook(Path("source", FILE), notebook_of(_perceptron_tests()))
    _convert(converters.GenerateAssignment)


def _perceptron_tests() -> list[dict[str, Any]]:
    tests = []
    for exercise, (points, _) in EXERCISES.items():
        cell = code(
            f"from benchmarks.contestants.checks import check\ncheck({exercise!r}, globals())"
        )
        kind = {"grade": True, "locked": True, "solution": False, "schema_version": 3}
        cell["metadata"] = {"nbgrader": kind | {"grade_id": exercise, "points": points}}
        tests.append(cell)
    return tests


def hand_in(notebooks: list[Path]) -> None:
    """A student's notebook in nbgrader's form holds the released test cells."""
    for folder in ("submitted", "autograded", "feedback"):
        shutil.rmtree(folder, ignore_errors=True)
    for path in notebooks:
        cells = cells_of(path) + ([] if MASTER else cells_of(Path("release", FILE)))
        write_notebook(Path("submitted", path.stem, FILE), notebook_of(cells))


def run(notebooks: list[Path]) -> Findings:
    _convert(converters.Autograde)
    _convert(converters.GenerateFeedback)
    findings: Findings = {}
    tests = (cell for cell in cells_of(Path("source", FILE)) if points_of(cell))
    tested = {cell["metadata"]["nbgrader"]["grade_id"] for cell in tests}
    with Gradebook(course.db_url, course.course_id) as book:
        for path in notebooks:
            grades = book.find_submission_notebook(NAME, NAME, path.stem).grades
            page = Path("feedback", path.stem, FILE).with_suffix(".html").read_text("utf-8")
            lost = {grade.name for grade in grades if grade.score < grade.max_score}
            findings[path.stem] = {
                "lost": list(lost & tested),
                "has_plot": 'src="data:image/png' in page,
            }
    return findings


def _convert(converter: Any) -> None:
    converter(coursedir=course, config=config, log=logging.getLogger("nbgrader")).start()


if __name__ == "__main__":
    write_assignment()
    serve(run, hand_in)
