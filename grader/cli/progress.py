"""How far a run has come: a bar on a terminal, and a line now and then in a log."""

import sys
import time
from contextlib import ExitStack
from functools import cached_property
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from rich.progress import Progress

SECONDS_BETWEEN_LINES = 5


class Display(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._last_line = time.monotonic()

    def waiting(self) -> None:
        click.echo("Waiting for another run that is writing to the same folder...", err=True)

    def advance(self, done: int, total: int) -> None:
        if sys.stderr.isatty():
            self._bar.update(self._bar.task_ids[0], completed=done, total=total)
        elif time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            click.echo(f"{done} of {total} done", err=True)

    @cached_property
    def _bar(self) -> "Progress":
        """Made at first use, since a run with nothing to grade would mostly be importing rich."""
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            "Grading",
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=5,
        )
        bar.add_task("")
        return self.enter_context(bar)
