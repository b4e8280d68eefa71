"""Otter, through the function beneath `otter run`: no container, zip, PDF or page.

It cannot read an nbgrader master, so each test cell becomes a test file with the same code.
"""

import json
import shutil
from pathlib import Path

from otter.execute import grade_notebook  # type: ignore[import-not-found]

from benchmarks.contestants import Findings, cells_of, master, points_of, serve
from benchmarks.contestants.checks import EXERCISES
from benchmarks.coursework import notebook_of, write_notebook

_TEST = """\
from otter.test_files import test_case

OK_FORMAT = False
name = {exercise!r}
points = {points}

@test_case(hidden=True)
def test(env):
    exec({code!r}, env)
"""
_CHECK = "from benchmarks.contestants.checks import check\ncheck({!r}, globals())"


def read_tests() -> dict[str, tuple[float, str]]:
    """The points and code of each exercise."""
    if not (notebook := master()):
        return {name: (points, _CHECK.format(name)) for name, (points, _) in EXERCISES.items()}
    return {
        cell["metadata"]["nbgrader"]["grade_id"]: (points, "".join(cell["source"]))
        for cell in cells_of(notebook)
        if (points := points_of(cell))
    }


TESTS = read_tests()


def write_assignment() -> None:
    Path("tests").mkdir()
    for exercise, (points, code) in TESTS.items():
        test = _TEST.format(exercise=exercise, points=points, code=code)
        Path("tests", f"q_{exercise}.py").write_text(test, "utf-8")


def hand_in(notebooks: list[Path]) -> None:
    """Without the released test cells, which Otter would run as well as its own."""
    shutil.rmtree("submitted", ignore_errors=True)
    for path in notebooks:
        cells = [cell for cell in cells_of(path) if not points_of(cell)]
        write_notebook(Path("submitted", path.name), notebook_of(cells))


def run(notebooks: list[Path]) -> Findings:
    findings: Findings = {}
    tests = [str(path.resolve()) for path in Path("tests").glob("*.py")]
    for path in notebooks:
        results = grade_notebook(f"submitted/{path.name}", tests_glob=tests, test_dir="tests")
        findings[path.stem] = {
            "lost": [
                name for name, (points, _) in TESTS.items() if results.get_score(name) < points
            ],
            "has_plot": "image/png" in json.dumps(results.notebook),
        }
    return findings


if __name__ == "__main__":
    write_assignment()
    serve(run, hand_in)
