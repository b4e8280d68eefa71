"""What staff set in the browser in the place of assignment.toml's `draft` and `[deadline]`.

The file is never written to, since it may be in git or read-only. Each change notes what the file
said, and holds only while the file still says that. So whichever was changed last counts.
"""

from dataclasses import replace
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from msgspec import structs

from grader.assignment import Assignment, Deadline, Spec
from grader.errors import InputError
from grader.gradebook.database import Database
from grader.gradebook.deadlines import read_time
from grader.gradebook.history import acting
from grader.messages import Text, say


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
    with acting(database, author, "schedule", in_file.name, summary) as act:
        row = None, act, in_file.name, key, _written(in_file.spec)[key], value, False
        database.insert("schedule", row)


def _written(spec: Spec) -> dict[str, str]:
    deadline = f"{spec.deadline.at.isoformat()} {spec.deadline.timezone}" if spec.deadline else ""
    return {"draft": "true" if spec.draft else "false", "deadline": deadline}
