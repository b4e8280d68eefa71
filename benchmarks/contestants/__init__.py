"""The long-lived processes that Grader is timed against. Each runs in its tool's environment.

So nothing here imports `grader`. A contestant reads a list of notebooks on each line of its input,
and answers with how long they took and what it found.
"""

import json
import os
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias, TypedDict


class Finding(TypedDict):
    lost: list[str] | None
    """The exercises below their maximum, or None from a tool that only runs notebooks."""
    has_plot: bool


Findings: TypeAlias = dict[str, Finding]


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
