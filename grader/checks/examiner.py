"""Give one test its tries, and say how it went."""

import io
import re
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pytest

from grader.checks.failures import Failed, Missing, StudentError, encodable
from grader.checks.remote import Program, RemoteSession
from grader.checks.suite import Suite, Test, where_in
from grader.errors import GraderFault
from grader.exhibits import Exhibit
from grader.messages import Text, joined, say, verbatim
from grader.results import Failure, Outcome
from grader.wire.tree import Stopped

# What a sound test can raise when an answer is not of the form that it expects.
_FROM_ODD_ANSWERS = (
    TypeError, ValueError, LookupError, AttributeError, ArithmeticError, StopIteration,
    RecursionError, MemoryError, TimeoutError,
)  # fmt: skip
_MAX_REASON = 600
_MAX_PRINTED = 1000


@dataclass
class TestRun:
    outcome: Outcome
    failure: Failure | None = None
    test_error: str | None = None
    """The test's own code raised this."""
    may_be_the_answers_fault: bool = True
    moments: list[int] = field(default_factory=list)
    """Earlier ones, at which the globals that it used were different."""
    moment: int = 0
    """The one to which they were rewound for this try."""
    note: Text | None = None
    exhibits: list[Exhibit] = field(default_factory=list)


class Examiner:
    def __init__(self, suite: Suite, folder: Path, link: Program) -> None:
        self._suite, self._folder, self._link = suite, folder, link
        self._stopped: dict[str, TestRun] = {}

    def examine(self, test: Test, seconds: float) -> TestRun:
        """The first try that passes, or else the first try."""
        first = self.try_once(test, seconds)
        if first.outcome != "passed" and first.may_be_the_answers_fault:
            for note, manner in _second_tries(test, first):
                again = self.try_once(test, seconds, **manner)
                if again.outcome == "passed":
                    again.note = note
                    return again
        if first.outcome in ("timeout", "crashed"):
            self._stopped[test.exercise] = TestRun(first.outcome, first.failure)
        return first

    def try_once(self, test: Test, seconds: float, **manner: Any) -> TestRun:
        if test.exercise in self._stopped and self._link.is_slow_to_restart:
            return self._stopped[test.exercise]
        conversation = RemoteSession(self._link, seconds, **manner)
        printed = io.StringIO()
        exhibits: list[Exhibit] = []
        try:
            with redirect_stdout(printed), redirect_stderr(io.StringIO()):
                self._suite.run(test.item, conversation, exhibits)
            if conversation.stopped:
                raise conversation.stopped
            if conversation.found and not any(conversation.found.values()):
                raise Missing(*conversation.found)  # It was swallowed, by `pytest.raises`, say.
            attempt = TestRun("passed")
        except BaseException as error:
            is_ours = not isinstance(error, StudentError)
            if is_ours and isinstance(error, GraderFault | KeyboardInterrupt):
                raise
            attempt = self._understand(conversation.stopped or error)
        finally:
            conversation.end()
        if attempt.failure:
            attempt.failure.printed = printed.getvalue()[:_MAX_PRINTED]
        attempt.moments, attempt.moment = sorted(conversation.moments), manner.get("moment", 0)
        attempt.exhibits = exhibits
        return attempt

    def _understand(self, error: BaseException) -> TestRun:
        if isinstance(error, RuntimeError) and isinstance(error.__cause__, StudentError):
            error = error.__cause__  # A student's StopIteration, met inside a generator.
        match error:
            case Missing():
                return TestRun("missing", Failure(say("checks.missing", name=error.args[0])))
            case Stopped():
                outcome: Outcome = "timeout" if error.timed_out else "crashed"
                return TestRun(outcome, Failure(self._link.explain(error)))
            case StudentError():
                return TestRun(
                    "failed", Failure(say("checks.raised", error=error.summary), place=error.place)
                )
            case Failed():
                return TestRun("failed", Failure(error.reason, error.grid))
            case AssertionError() | pytest.fail.Exception() | pytest.skip.Exception():
                return TestRun("failed", Failure(_explain_assertion(str(error))))
        summary = encodable(f"{type(error).__name__}: {error}")[:_MAX_REASON]
        return TestRun(
            "failed",
            Failure(say("checks.odd_answer", error=summary)),
            test_error=f"{where_in(self._folder, error) or self._folder.name}: {summary}",
            may_be_the_answers_fault=isinstance(error, _FROM_ODD_ANSWERS),
        )


def _second_tries(test: Test, first: TestRun) -> Iterator[tuple[Text, dict[str, Any]]]:
    for moment in first.moments:
        yield say("checks.globals_reused"), {"moment": moment}
    if test.stand_ins and first.outcome != "missing":
        for moment in (0, *first.moments):
            yield say("checks.carried"), {"stand_ins": test.stand_ins, "moment": moment}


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
