"""What a result says about the assignment that produced it."""

import re
from collections.abc import Iterator

from grader.assignment import Spec
from grader.messages import pick
from grader.results import Check, Result

# Addresses and temporary paths.
_DIFFERS_HARMLESSLY = re.compile(r"0x[0-9a-f]+|/\S+")


def losses(result: Result, spec: Spec) -> Iterator[str]:
    """Why this is short of full marks. A written answer need only be there."""
    if result.status != "graded":
        yield f"{result.id}: {why_ungraded(result)}"
        return
    for exercise in spec.exercises:
        found = result.exercises[exercise.id]
        about = f"{result.id}, exercise {exercise.id!r}"
        if exercise.manual and not found.written:
            yield f"{about}: give {exercise.names[0]} a model answer, as a string"
        lost = [each for each in found.checks if each.points and each.outcome != "passed"]
        yield from (f"{about}: {each.name}: {_reason(each)}" for each in lost[:2])


def stopped_statements(results: list[Result]) -> list[str]:
    return [
        f"{result.id}, line {incident.line}: {pick(incident.advice, 'en')}"
        for result in results
        for cell in result.cells
        for incident in cell.incidents
        if incident.kind in ("timeout", "limit")
    ]


def was_stopped(result: Result) -> bool:
    stopped = any(check.outcome in ("timeout", "crashed") for check in result.checks)
    return stopped or bool(stopped_statements([result]))


def wrong_answers(result: Result) -> frozenset[str]:
    """The tests that failed on a value. An error in the student's code quotes no test's data."""
    failed = (check for check in result.checks if check.outcome == "failed")
    return frozenset(check.name for check in failed if check.failure and not check.failure.place)


def _reason(check: Check) -> str:
    return pick(check.failure.reason, "en") if check.failure else ""


def essence(check: Check) -> tuple[object, ...]:
    return check.outcome, check.points, _DIFFERS_HARMLESSLY.sub("", _reason(check))


def why_ungraded(result: Result) -> str:
    return " ".join(pick(text, "en") for text in (*result.attention, *result.notes))
