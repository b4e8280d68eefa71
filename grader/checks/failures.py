"""The ways in which a student's answer fails a test, and how each is put to the student."""

import re
from collections.abc import Callable, Sequence
from typing import NoReturn

import pytest

from grader.checks.accounts import Account
from grader.checks.describing import shortened
from grader.errors import GraderFault
from grader.exhibits import Grid
from grader.messages import Text, say, verbatim
from grader.results import Excerpt, Failure, Outcome, Place
from grader.wire.tree import Stopped

_UNDEFINED = re.compile(
    r"(?:NameError: name|AttributeError: module|ModuleNotFoundError: No module named) '(\w+)'"
)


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
    if type(error).__name__ == "UnexpectedException":  # A doctest's example raised.
        return _causes(vars(error)["exc_info"][1])
    # `pytest.warns` complains even if an error cut its block short.
    if type(error) is pytest.fail.Exception and "DID NOT WARN" in str(error) and error.__context__:
        return _causes(error.__context__)
    members = getattr(error, "exceptions", None) or vars(error).get("failures", [])
    return [cause for each in members for cause in _causes(each)] or [error]


def explain(
    error: BaseException, why_stopped: Callable[[Stopped], Text], account: Account | None = None
) -> tuple[Outcome, Failure] | None:
    """None for an error in the test's own code."""
    account = account or Account()
    match error:
        case Missing():
            name = error.args[0]
            return "missing", Failure(say("checks.missing", name=name), undefined=name)
        case Stopped():
            failure = Failure(account.of_stop(why_stopped(error)))
            return "timeout" if error.timed_out else "crashed", failure
        case StudentError():
            found = _UNDEFINED.match(error.summary)
            name = found[1] if found else ""
            reason, words = account.of_error(error), shortened(error.summary, 300)
            return "failed", Failure(reason, place=error.place, undefined=name, error=words)
        case Failed():
            return "failed", Failure(error.reason, error.grid, transcript=error.transcript)
        case AssertionError() | pytest.fail.Exception() | pytest.skip.Exception():
            return "failed", account.of_assertion(error)
    # These go by name, since their modules are slow to import.
    if type(error).__name__ == "SkipTest":
        return "failed", account.of_assertion(error)
    if type(error).__name__ == "DocTestFailure":
        example, got = vars(error)["example"], vars(error)["got"]
        return "failed", account.of_example(example.source, example.want, got)
    return None
