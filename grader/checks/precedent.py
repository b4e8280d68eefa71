"""What the tests did with the reference solution, which bounds what they do with a student's.

`answer - 3` hands an expected value to the student's code if `answer` is an object of theirs. That
is right in a test of a class's `__sub__`, and a way to cheat where a number was wanted. The run on
the reference tells the two apart.
"""

import sys
from dataclasses import dataclass, field
from types import FrameType

from grader.wire.tree import ORIGINAL_BUILTINS

__builtins__ = ORIGINAL_BUILTINS

TEST_FILES: set[str] = set()
"""The file name of all code that `rewrite.compile_test` has compiled."""
WORDS: set[str] = set()
"""Every word in that code."""


@dataclass
class Precedent:
    """Of a run on the reference, or of none yet."""

    done: set[str] = field(default_factory=set)
    libraries: dict[str, tuple[str, str]] = field(default_factory=dict)
    """Where `hw.np` and the like can be imported from, by that name."""
    generators: dict[str, str] = field(default_factory=dict)
    """The states of a notebook's seeded generators, at the tests that draw from them."""
    is_recording: bool = False
    is_known: bool = False
    was_missed: bool = False
    """A test needed it while it was not known."""

    def allows(self, what: str, *, if_unknown: bool = False) -> bool:
        """Whether the reference did this in any test."""
        if self.is_recording:
            self.done.add(what)
        elif not self.is_known:
            self.was_missed = True
            return if_unknown
        return what in self.done

    def allows_here(self, what: str, *, if_unknown: bool = False) -> bool:
        """Whether it did so in the function of the tests that is running now."""
        frame = test_frame()
        where = f"{frame.f_code.co_filename}:{frame.f_code.co_firstlineno}" if frame else ""
        return self.allows(f"{what} in {where}", if_unknown=if_unknown)


def test_frame() -> FrameType | None:
    """The innermost frame of the tests' own code."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code.co_filename not in TEST_FILES:
        frame = frame.f_back
    return frame
