"""What the tests need of a student's running program: a sandbox, or the student's own Python."""

from collections.abc import Callable, Sequence
from typing import Protocol

from grader.messages import Text
from grader.results import Place
from grader.sandbox.stopped import Stopped
from grader.sandbox.tree import Tree


class Link(Protocol):
    @property
    def sources(self) -> list[str]:
        """The code of each cell and helper module."""

    @property
    def output(self) -> str:
        """What the program printed."""

    @property
    def is_slow_to_restart(self) -> bool:
        """Whether one exercise's hangs are using up the restarts that the others may need."""

    def allow(self, seconds: float) -> None:
        """Begin a test, with the program running and this much time."""

    def ask(self, request: list[Tree], serve: Callable[[list[Tree]], list[Tree]]) -> list[Tree]:
        """Put a request to the program's Agent, and `serve` its callbacks meanwhile."""

    def rerun(self, typed: Sequence[str]) -> str:
        """Run the program afresh with these lines for `input()`, and return what it printed."""

    def place(self, cell: int, line: int) -> Place | None:
        """Where a line that the Agent names is."""

    def explain(self, stop: Stopped) -> Text:
        """Why a test was stopped."""

    def close(self) -> None:
        """Give up on this run of the program."""
