"""The ways in which student code ends its own sandbox."""

from typing import Literal, TypeAlias

Cause: TypeAlias = Literal["time", "waiting", "crash", "memory", "disk", "threads"]


class Stopped(BaseException):
    """The student's doing, unlike a GraderFault. No `except Exception` in a test swallows it."""

    def __init__(self, cause: Cause) -> None:
        super().__init__(cause)
        self.cause: Cause = cause

    @property
    def timed_out(self) -> bool:
        return self.cause in ("time", "waiting")
