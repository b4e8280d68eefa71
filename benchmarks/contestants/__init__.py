"""The long-lived processes that Grader is timed against. Each runs in its tool's environment.

So nothing here imports `grader`. A contestant reads a list of notebooks on each line of its input,
and answers with how long they took and what it found.
"""

import json
import os
import sys
import time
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
    for line in sys.stdin:
        notebooks = list(map(Path, json.loads(line)))
        prepare(notebooks)
        started = time.perf_counter()
        findings = run(notebooks)
        print(json.dumps([time.perf_counter() - started, findings]), file=answers, flush=True)
