"""The long-lived processes that Grader is timed against. Each runs in its tool's environment.

So nothing here imports `grader`. A contestant reads a list of notebooks on each line of its input,
and answers with how long they took and what it found. Its folder `given` holds the assignment's
master or suite, and the data beside that. The perceptron has none, and its tests are in `checks`.
"""

import json
import os
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias, TypedDict


class Finding(TypedDict):
    lost: list[str] | None
    """The exercises below their maximum, or None from a tool that only runs notebooks."""
    has_plot: bool


Findings: TypeAlias = dict[str, Finding]


def master() -> Path | None:
    return next(Path("given").glob("*.ipynb"), None)


def cells_of(notebook: Path) -> list[dict[str, Any]]:
    return list(json.loads(notebook.read_bytes())["cells"])


def points_of(cell: dict[str, Any]) -> float:
    """Those of a test cell in nbgrader's format. Any other cell has none."""
    kind = cell["metadata"].get("nbgrader", {})
    return float(kind["points"]) if kind.get("grade") and not kind["solution"] else 0


def serve(
    run: Callable[[list[Path]], Findings],
    prepare: Callable[[list[Path]], None] = lambda _: None,
) -> None:
    """Only `run` is timed."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # Kernels print.

    def time_once(notebooks: list[Path]) -> tuple[float, Findings]:
        prepare(notebooks)
        started = time.perf_counter()
        findings = run(notebooks)
        return time.perf_counter() - started, findings

    for line in sys.stdin:
        notebooks = list(map(Path, json.loads(line)))
        try:
            answer = time_once(notebooks)
        except Exception:  # A peer fails now and then. That try is not held against it.
            traceback.print_exc()
            answer = time_once(notebooks)
        print(json.dumps(answer), file=answers, flush=True)
