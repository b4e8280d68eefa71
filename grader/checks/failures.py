"""The ways in which a student's answer fails a test."""

import reprlib
from typing import Any, NoReturn

from grader.exhibits import Grid
from grader.messages import Text, verbatim
from grader.results import Place

_MAX_DESCRIPTION = 200
_brief = reprlib.Repr()
_brief.maxlevel = 3
_brief.maxstring = _brief.maxother = 80


class Missing(AttributeError):
    """The student defined no such name."""


class Failed(AssertionError):
    def __init__(self, reason: Text, grid: Grid | None) -> None:
        super().__init__(*reason.values())
        self.reason = reason
        self.grid = grid


class StudentError(BaseException):
    """The student's code raised. Each one is also of the built-in type that was raised."""

    place: Place | None = None
    words = ""
    original: Any = None
    """A handle on the exception itself."""

    def __str__(self) -> str:
        return self.words

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self.original, name)

    @property
    def summary(self) -> str:
        return ": ".join(filter(None, (type(self).__name__, str(self))))


def fail(reason: str | Text, grid: Grid | None = None) -> NoReturn:
    raise Failed(verbatim(reason) if isinstance(reason, str) else reason, grid)


def describe(value: object) -> str:
    """A value, briefly, as the student would write it."""
    if isinstance(value, StudentError):
        text = value.summary
    elif type(value).__module__ == "numpy" and getattr(value, "shape", None) == ():
        text = str(value)
    elif isinstance(value, int) and value.bit_length() > 1000:
        text = f"<an int of {value.bit_length()} bits>"
    else:
        try:
            text = _brief.repr(value)
        except ValueError:  # It holds an int with too many digits to print.
            text = f"<{type(value).__name__}>"
    return encodable(" ".join(text.split("\n")))[:_MAX_DESCRIPTION]


def encodable(text: str) -> str:
    """A student's string may hold lone surrogates, which cannot be stored or shown."""
    return text.encode(errors="replace").decode()
