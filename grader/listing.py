"""What a run on the reference solution says of each test in a suite."""

from dataclasses import dataclass
from typing import Literal

from grader.messages import Text


@dataclass
class ListedTest:
    name: str
    """Its node id. For a file that did not load, the file's path."""
    title: Text
    outcome: Literal["passed", "failed", "skipped"]
    reason: str = ""
    """Why it did not pass."""
    problem: str | None = None
    """For its author, if it failed: where, and what to write instead."""
    seconds: float = 0
    """How long the reference worked for it."""
    uses_student: bool = False
    """Whether it asked anything of the reference, once its file had loaded."""
    case: int = 0
    """Its place among its function's sets of parameters, whose names may vary with the student."""
    weight: float | None = None
    """This and the rest are what the decorators of gradescope-utils say."""
    number: str | None = None
    visibility: str | None = None
    error_message: str | None = None
