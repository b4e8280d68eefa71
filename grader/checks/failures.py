"""The ways in which a student's answer fails a test, and how each is put to the student."""

import re
import reprlib
from collections.abc import Callable, Sequence
from typing import NoReturn

import pytest

from grader.errors import GraderFault
from grader.exhibits import Grid
from grader.messages import Text, joined, say, verbatim
from grader.results import Excerpt, Failure, Outcome, Place
from grader.wire.tree import Stopped

_MAX_DESCRIPTION = 200
_MAX_REASON = 600
_brief = reprlib.Repr()
_brief.maxlevel = 3
_brief.maxstring = _brief.maxother = 80


class Missing(AttributeError):
    """The student defined no such name."""


class Failed(AssertionError):
    def __init__(self, reason: Text, grid: Grid | None, transcript: Sequence[Excerpt] = ()) -> None:
        super().__init__(*reason.values())
        self.reason = reason
        self.grid = grid
        self.transcript = list(transcript)


class StudentError(BaseException):
    """The student's code raised. Each one is also of the built-in type that was raised."""

    place: Place | None = None
    words = ""
    """Its message, cut short."""

    @property
    def summary(self) -> str:
        return ": ".join(filter(None, (type(self).__name__, self.words)))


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


def main_error(errors: list[BaseException]) -> BaseException:
    """The first, since later ones often follow from it. Raises what is no verdict at all."""
    errors = [cause for error in errors for cause in _causes(error)]
    for error in errors:
        if isinstance(error, GraderFault | KeyboardInterrupt) and not isinstance(
            error, StudentError
        ):
            raise error
    return next((error for error in errors if isinstance(error, Missing)), errors[0])


def _causes(error: BaseException) -> list[BaseException]:
    if isinstance(error, StudentError):
        return [error]
    # An error in teardown is wrapped, and so is a StopIteration that passes through a generator.
    if type(error) is RuntimeError and error.__cause__:
        return _causes(error.__cause__)
    # `pytest.warns` complains even if an error cut its block short.
    if type(error) is pytest.fail.Exception and "DID NOT WARN" in str(error) and error.__context__:
        return _causes(error.__context__)
    return [cause for each in getattr(error, "exceptions", []) for cause in _causes(each)] or [
        error
    ]


def explain(
    error: BaseException, why_stopped: Callable[[Stopped], Text]
) -> tuple[Outcome, Failure] | None:
    """None for an error in the test's own code."""
    match error:
        case Missing():
            return "missing", Failure(
                say("checks.missing", name=error.args[0]), undefined=error.args[0]
            )
        case Stopped():
            return "timeout" if error.timed_out else "crashed", Failure(why_stopped(error))
        case StudentError():
            found = re.match(
                r"NameError: name '(\w+)' is not|AttributeError: module '(\w+)'", error.summary
            )
            failure = Failure(say("checks.raised", error=error.summary), place=error.place)
            failure.undefined = (found[1] or found[2]) if found else ""
            return "failed", failure
        case Failed():
            return "failed", Failure(error.reason, error.grid, transcript=error.transcript)
        case AssertionError() | pytest.fail.Exception() | pytest.skip.Exception():
            return "failed", Failure(_explain_assertion(str(error)))
        case Exception() if type(error).__name__ == "SkipTest":  # unittest is slow to import.
            return "failed", Failure(_explain_assertion(str(error)))
    return None


def _explain_assertion(message: str) -> Text:
    """Keep the author's words, the comparison and the calls; drop pytest's other workings."""
    words, found, workings = encodable(message).partition("assert ")
    if not found:
        return verbatim(words.strip()[:_MAX_REASON]) if words.strip() else say("checks.wrong")
    comparison, *details = workings.replace("`", "'").split("\n")
    calls = [
        say("checks.gave", call=step[2][:_MAX_REASON], value=step[1][:_MAX_REASON])
        for line in details
        if (step := re.fullmatch(r" \+  (?:where|and) +(.*?) = (.*\))", line))
        and "approx" not in line
        and step[1] != step[2]
    ]
    parts = [
        verbatim(words.strip()[:_MAX_REASON]),
        *calls[:2],
        say("checks.untrue", comparison=comparison[:_MAX_REASON]),
    ]
    return joined(parts)
