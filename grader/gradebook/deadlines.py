"""When work is due, what lateness costs, and times as people write them.

No lateness is stored. Late days are spent anew for each grade, in the order of the deadlines, so a
later extension, undo or edit gives them back.
"""

import math
import os
import re
import unicodedata
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, date, datetime, time, timedelta
from functools import lru_cache
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from msgspec import structs

from grader.assignment import (
    COURSE_FILE,
    SPEC_FILE,
    Assignment,
    Deadline,
    Spec,
    assignment_names,
    load_assignment,
    load_course_spec,
)
from grader.errors import InputError
from grader.gradebook.database import Database
from grader.gradebook.fingerprint import stamp
from grader.messages import Text, say
from grader.results import Grade

UNITS = {
    **dict.fromkeys(("w", "week", "weeks", "주"), timedelta(weeks=1)),
    **dict.fromkeys(("d", "day", "days", "일간"), timedelta(days=1)),
    **dict.fromkeys(("h", "hour", "hours", "시간"), timedelta(hours=1)),
}
CLOCK = re.compile(
    r"(?P<before>오전|오후)? ?(?<![\d:+])(?P<hour>\d\d?)(?=:|시| ?[ap]\.?m)"
    r"(:(?P<minute>\d\d)(:(?P<second>\d\d)(\.\d+)?)?|시( ?(?P<korean_minute>\d\d?)분)?)?"
    r" ?(?P<after>[ap]\.?m\.?)? ?(?P<offset>z|utc|gmt|[+-]\d\d(:?\d\d)?)?$"
)
DAY_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %B %Y", "%d %b %Y", "%B %d %Y", "%b %d %Y")


def zoned(time: datetime, deadline: Deadline | None) -> datetime:
    """The time on the deadline's clock, which is also the clock of a time without a zone."""
    if deadline is None:
        return time.astimezone()
    zone = ZoneInfo(deadline.timezone)
    return time.astimezone(zone) if time.tzinfo else time.replace(tzinfo=zone)


def instant(time: datetime, deadline: Deadline | None) -> datetime:
    """For comparing. Within one zone Python compares clock faces, which summer time upsets."""
    return zoned(time, deadline).astimezone(UTC)


def due(deadline: Deadline, extension: datetime | None) -> datetime:
    """One student's deadline. An extension never brings it forward."""
    return max(instant(time, deadline) for time in (deadline.at, extension) if time)


def end_of_grace(deadline: Deadline, extension: datetime | None) -> datetime:
    """The last moment at which one student's work is on time."""
    return due(deadline, extension) + timedelta(minutes=deadline.grace_minutes)


def days_late(submitted_at: datetime, deadline: Deadline, extension: datetime | None) -> int:
    """Every 24 hours begun count as a day."""
    overdue = instant(submitted_at, deadline) - end_of_grace(deadline, extension)
    return max(0, math.ceil(overdue / timedelta(days=1)))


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


# Staff may set `draft` and the deadline in the browser. assignment.toml is never written to, since
# it may be in git or read-only. Each change notes what the file said, and holds only while the file
# still says that. So whichever was changed last counts.


def schedule_changes(database: Database) -> list[Any]:
    """The rows that count, oldest first."""
    query = "SELECT assignment, key, written, value FROM schedule WHERE act NOT IN undone"
    return database.run(f"{query} AND NOT is_outdated ORDER BY number")


def scheduled(database: Database, assignment: Assignment) -> Assignment:
    """The assignment as its files give it, with the changes that hold."""
    spec, in_file = assignment.spec, _written(assignment.spec)
    changes = {
        key: value
        for name, key, written, value in schedule_changes(database)
        if name == assignment.name and written == in_file[key]
    }
    if "draft" in changes:
        spec = structs.replace(spec, draft=changes["draft"] == "true")
    if "deadline" in changes:
        clock, timezone = changes["deadline"].split(" ", 1)
        at = datetime.fromisoformat(clock)
        deadline = structs.replace(spec.deadline or Deadline(at, ""), at=at, timezone=timezone)
        spec = structs.replace(spec, deadline=deadline)
    return replace(assignment, spec=spec) if changes else assignment


def follow_file(database: Database, assignment: Assignment) -> None:
    """End the changes that an edit has overtaken, so that a later edit cannot revive them."""
    query = "UPDATE schedule SET is_outdated = 1 WHERE assignment = ? AND key = ? AND written != ?"
    for key, written in _written(assignment.spec).items():
        database.run(f"{query} AND NOT is_outdated", assignment.name, key, written)


def set_open(database: Database, in_file: Assignment, is_open: bool, author: str) -> None:
    summary = say("acts.opened" if is_open else "acts.hidden")
    _change(database, in_file, "draft", "false" if is_open else "true", summary, author)


def move_deadline(
    database: Database, in_file: Assignment, typed: str, timezone: str, author: str
) -> None:
    """A length of time, such as "3 days", counts from the deadline as it is now."""
    try:
        zone = ZoneInfo(timezone)
    except (KeyError, ValueError, OSError):
        raise InputError(say("people.no_time_zone", typed=timezone[:100])) from None
    old = scheduled(database, in_file).spec.deadline
    start = old.at.replace(tzinfo=ZoneInfo(old.timezone)).astimezone(zone) if old else None
    # With no deadline yet, a length of time counts from now.
    start = (start or datetime.now(zone)).replace(tzinfo=None, microsecond=0)
    time = read_time(typed, Deadline(start, timezone))
    if time.fold:  # A deadline is a clock face and a zone, which would mean the earlier moment.
        raise InputError(say("people.repeated_hour", typed=typed))
    at = time.replace(tzinfo=None)
    summary = say("acts.deadline", time=f"{at:%Y-%m-%d %H:%M:%S} ({timezone})")
    _change(database, in_file, "deadline", f"{at.isoformat()} {timezone}", summary, author)


def _change(
    database: Database, in_file: Assignment, key: str, value: str, summary: Text, author: str
) -> None:
    with database.acting(author, "schedule", in_file.name, summary) as act:
        row = None, act, in_file.name, key, _written(in_file.spec)[key], value, False
        database.insert("schedule", row)


def _written(spec: Spec) -> dict[str, str]:
    deadline = f"{spec.deadline.at.isoformat()} {spec.deadline.timezone}" if spec.deadline else ""
    return {"draft": "true" if spec.draft else "false", "deadline": deadline}


# Times as people write them.


def read_time(typed: str, deadline: Deadline | None) -> datetime:
    """A day with or without a clock time, or a length of time after the deadline."""
    text = " ".join(unicodedata.normalize("NFKC", typed).lower().split())
    # Without the plus, "19일" would as likely be a day of the month.
    span = re.fullmatch(r"\+? ?(\d{1,3}) ?(\D+)", re.sub(r"^(\+.*일)$", r"\1간", text))
    if span and span[2] in UNITS:
        if deadline is None:
            raise InputError(say("people.no_deadline", typed=typed))
        length = int(span[1]) * UNITS[span[2]]
        if UNITS[span[2]] < timedelta(days=1):
            return zoned(instant(deadline.at, deadline) + length, deadline)
        return zoned(deadline.at + length, deadline)
    clock = CLOCK.search(text)
    days = _days(text[: clock.start()] if clock else text)
    if len(days) > 1:
        raise InputError(say("people.two_days", typed=typed, one=days[0], other=days[1]))
    try:
        [day] = days
        if not 1970 < day.year < 3000:
            raise ValueError
        moment = _at_clock(day, clock) if clock else datetime.combine(day, time(23, 59, 59))
    except ValueError:
        raise InputError(say("people.no_time", typed=typed[:100])) from None
    if instant(moment, deadline) != instant(moment.replace(fold=1), deadline):
        raise InputError(say("people.clocks_change", typed=typed))
    return zoned(moment, deadline)


def _days(text: str) -> list[date]:
    """Every day that the text could mean."""
    text = re.sub(r"(?<=\d)(st|nd|rd|th|t$)| at ?$|[년월일,./-]", " ", text)
    text = re.sub(r"^(\d{4})(\d\d)(\d\d) ?$", r"\1 \2 \3", text)
    days = set()
    for each in DAY_FORMATS:
        with suppress(ValueError):
            days.add(datetime.strptime(text.strip(), each).date())
    return sorted(days)


def _at_clock(day: date, clock: re.Match[str]) -> datetime:
    hour, minute = int(clock["hour"]), int(clock["minute"] or clock["korean_minute"] or 0)
    second = int(clock["second"] or 0)
    if half := clock["before"] or clock["after"]:
        if not 1 <= hour <= 12:
            raise ValueError
        hour = hour % 12 + 12 * half.startswith(("오후", "p"))
    next_day = (hour, minute, second) == (24, 0, 0)
    moment = datetime.combine(
        day + timedelta(next_day), time(0 if next_day else hour, minute, second)
    )
    if clock["offset"] in ("z", "utc", "gmt"):
        return moment.replace(tzinfo=UTC)
    return datetime.fromisoformat(moment.isoformat() + (clock["offset"] or ""))
