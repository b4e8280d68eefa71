"""How late work is, what that costs, and the course's budget of late days.

Nothing here is stored. Late days are spent anew for each grade, in the order of the deadlines, so
a later extension, undo or edit gives them back.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from pathlib import Path

from grader.assignment import (
    COURSE_FILE,
    SPEC_FILE,
    Assignment,
    Deadline,
    assignment_names,
    load_assignment,
    load_course_spec,
)
from grader.errors import InputError
from grader.gradebook.attempts import Attempt
from grader.gradebook.deadlines import days_late, due, instant, zoned
from grader.gradebook.fingerprint import stamp
from grader.messages import say
from grader.results import Grade


def add_lateness(
    grade: Grade, same_work: Sequence[Attempt], deadline: Deadline | None, until: datetime | None
) -> None:
    """The same bytes are the same attempt, so their first arrival decides.

    `until` is the student's extension.
    """
    if any(each.submitted_at for each in same_work):
        times = (each.received_at for each in same_work)
        grade.submitted_at = time = min(times, key=lambda each: instant(each, deadline))
        if deadline:
            grade.days_late = days_late(time, deadline, until)
            grade.submitted_at, grade.late = zoned(time, deadline), grade.days_late > 0
    elif next((each for each in same_work if each.revision), same_work[0]).late:
        grade.late = not until
        if until:
            grade.attention.append(say("gradebook.late_with_extension"))
        elif deadline and deadline.assumed_days_late:
            grade.days_late = deadline.assumed_days_late
        elif deadline and deadline.penalty_percent_per_day:
            grade.attention.append(say("gradebook.late_without_time"))


def penalty_percent(days: int, deadline: Deadline) -> float:
    return min(deadline.max_penalty_percent, days * deadline.penalty_percent_per_day)


def late_days_to_spend(grade: Grade, deadline: Deadline, left: int) -> int:
    """As many as the work needs, but none if they would not lower its penalty."""
    days, most = grade.days_late, deadline.max_late_days
    spent = min(days, left, left if most is None else most)
    helps = penalty_percent(days - spent, deadline) < penalty_percent(days, deadline)
    return spent if helps and not grade.is_held else 0


def deadline_order(assignment: Assignment) -> tuple[float, str]:
    """A key to sort by. Assignments without a deadline come last."""
    deadline = assignment.spec.deadline
    return due(deadline, None).timestamp() if deadline else float("inf"), assignment.name


@dataclass
class LateDayRules:
    """What a course's files say about its late days."""

    budget: int
    assignments: list[Assignment] = field(default_factory=list)
    broken: dict[str, str] = field(default_factory=dict)
    """Why each of the other assignments did not load."""


def late_day_rules(course: Path) -> LateDayRules | None:
    """As the files are now, or None if there is no budget. Only edited files cost a reading."""
    if not (budget := _budget(course, stamp(f"{course}/{COURSE_FILE}"))):
        return None
    folders = os.scandir(f"{course}/assignments")
    specs = frozenset((each.name, stamp(f"{each.path}/{SPEC_FILE}")) for each in folders)
    return _rules(course, budget, specs)


@lru_cache(maxsize=1)
def _budget(course: Path, _stamp: object) -> int:
    return load_course_spec(course).late_days


@lru_cache(maxsize=1)
def _rules(course: Path, budget: int, _stamps: object) -> LateDayRules:
    rules = LateDayRules(budget)
    for name in assignment_names(course):
        try:
            rules.assignments.append(load_assignment(course, name))
        except InputError as error:
            rules.broken[name] = str(error)
    return rules
