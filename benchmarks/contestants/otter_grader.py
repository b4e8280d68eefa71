"""Otter, through the function beneath `otter run`: no container, zip, PDF or page."""

import json
from pathlib import Path

from otter.execute import grade_notebook  # type: ignore[import-not-found]

from benchmarks.contestants import Findings, serve
from benchmarks.contestants.checks import EXERCISES

_TEST = """\
from otter.test_files import test_case
from benchmarks.contestants.checks import check

OK_FORMAT = False
name = {exercise!r}
points = {points}

@test_case(hidden=True)
def test(env):
    check({exercise!r}, env)
"""
TESTS = {exercise: Path("tests", f"q_{exercise}.py").resolve() for exercise in EXERCISES}


def write_assignment() -> None:
    for exercise, path in TESTS.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(_TEST.format(exercise=exercise, points=EXERCISES[exercise][0]), "utf-8")


def run(notebooks: list[Path]) -> Findings:
    findings: Findings = {}
    for path in notebooks:
        results = grade_notebook(
            str(path), tests_glob=list(map(str, TESTS.values())), test_dir="tests"
        )
        findings[path.stem] = {
            "lost": [
                name for name, (points, _) in EXERCISES.items() if results.get_score(name) < points
            ],
            "has_plot": "image/png" in json.dumps(results.notebook),
        }
    return findings


if __name__ == "__main__":
    write_assignment()
    serve(run)
