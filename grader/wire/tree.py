"""The plain data that crosses the sandbox's boundary, its limits, and how a run is stopped."""

import builtins
import sys
from typing import Any, Literal, TypeAlias

MAX_TREE_BYTES = 8 * 2**20
MAX_BLOB_BYTES = 256 * 2**20
MAX_PRINTED = 1_000_000
MAX_MESSAGE = 500

# A module that sets its `__builtins__` to these is safe from a test's or a student's patches.
ORIGINAL_BUILTINS: Any = dict(vars(builtins))

Tree: TypeAlias = Any
"""None, a bool, a number, a string, or a list that starts with a tag."""
Cause: TypeAlias = Literal["time", "waiting", "crash", "memory", "disk", "threads"]


class TooLarge(Exception):
    def __str__(self) -> str:
        return "the value is too large or too deeply nested to be checked"


class Blob:
    """Raw bytes that travel beside the tree. Not a dataclass, which msgspec would copy into it."""

    __match_args__ = ("data",)

    def __init__(self, data: memoryview) -> None:
        self.data = data

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blob) and self.data == other.data


class StackRoom:
    """Raises the recursion limit for a block, since an exchange must not break off half way."""

    added = 0

    def __enter__(self) -> None:
        try:
            sys.setrecursionlimit(sys.getrecursionlimit())  # It must be possible to put it back.
        except RecursionError:
            raise RecursionError("maximum recursion depth exceeded") from None
        # The first is for values of the greatest depth. Each nested one is for its own frames.
        self._frames = 40 if StackRoom.added else 500
        StackRoom.added += self._frames
        sys.setrecursionlimit(sys.getrecursionlimit() + self._frames)

    def __exit__(self, *_: object) -> None:
        StackRoom.added -= self._frames
        sys.setrecursionlimit(sys.getrecursionlimit() - self._frames)


class Stopped(BaseException):
    """The student's doing, unlike a GraderFault. No `except Exception` in a test swallows it."""

    def __init__(self, cause: Cause) -> None:
        super().__init__(cause)
        self.cause: Cause = cause

    @property
    def timed_out(self) -> bool:
        return self.cause in ("time", "waiting")
