"""The ways in which a student's answer fails a test, and how each is put to the student."""

import builtins
import re
import reprlib
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any, NoReturn

import pytest

from grader.errors import GraderFault
from grader.exhibits import Grid
from grader.messages import Text, joined, say, verbatim
from grader.results import Excerpt, Failure, Outcome, Place
from grader.wire.tree import Stopped

_MAX_DESCRIPTION = 200
_MAX_REASON = 600
_MAX_MIRRORS = 500
_MAX_NAME = 100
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


class _Mirror(type):
    """So that `type(error) == ValueError` holds where the student raised exactly that."""

    def __eq__(cls, other: object) -> bool:
        is_built_in = cls.__module__ == "builtins"
        return cls is other or (is_built_in and other is getattr(builtins, cls.__name__))

    def __hash__(cls) -> int:
        return hash(getattr(builtins, cls.__name__, cls.__name__))


class RemoteExceptions:
    """Our own mirrors of the student's exception classes, with the same ancestry."""

    def __init__(self) -> None:
        self._classes: dict[str, type[StudentError]] = {}

    def of(self, lineage: list[str]) -> type[StudentError]:
        """`lineage` is the qualified name of the class, and then those of its ancestors."""
        name, *ancestors = lineage
        if name not in self._classes:
            if len(self._classes) + len(lineage) > _MAX_MIRRORS:
                raise ValueError("too many exception classes")
            module, _, short = name.rpartition(".")
            bases: list[type] = [self.of(ancestors[at:]) for at in range(len(ancestors))]
            real = _built_in(module, short)
            mirror = _subclass(short[:_MAX_NAME], [*bases, StudentError, *real])
            if real:
                mirror.__module__ = module  # A doctest compares the printed name.
            self._classes[name] = mirror
        return self._classes[name]


def _built_in(module: str, name: str) -> list[type]:
    real = getattr(builtins, name, None) if module == "builtins" else None
    is_exception = isinstance(real, type) and issubclass(real, BaseException)
    # A group cannot be made without its members.
    return [real] if real and is_exception and not name.endswith("ExceptionGroup") else []


def _subclass(name: str, bases: list[type]) -> Any:
    needed = [
        base
        for base in bases
        if not any(each is not base and issubclass(each, base) for each in bases)
    ]
    # Some built-in ones want particular arguments, and have their own way to print them.
    members: dict[str, object] = {
        "__init__": BaseException.__init__,
        "__str__": StudentError.__str__,
    }
    members |= {
        name: property(attrgetter(f"original.{name}")) for name in ("args", "code", "errno")
    }
    try:
        return _Mirror(name, tuple(needed), members)
    except TypeError:  # Python cannot put these in one order.
        return _Mirror(name, tuple(needed[:1]), members)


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
