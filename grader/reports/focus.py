"""Choose the one thing to fix first.

Exercises that lose points for the same cause count together. Work that was tried comes before
work that was not, which the student knows about already. Then the cause that costs most wins,
and one that we can explain counts double, because it can be acted on at once.
"""

import re
from collections.abc import Hashable
from dataclasses import dataclass

from grader.messages import Text, say
from grader.reports.exercises import Entry
from grader.results import Cell, Place


@dataclass
class Focus:
    entries: list[Entry]
    advice: Text
    place: Place | None = None
    error: str = ""
    explained: bool = False
    check: Text | None = None
    """The title of the test, where the advice is only what that test found."""

    @property
    def points(self) -> float:
        return sum(entry.exercise.points - entry.score for entry in self.entries)

    @property
    def tried(self) -> bool:
        return self.explained or self.entries[0].tested.outcome != "missing"


def first_thing_to_fix(entries: list[Entry], cells: list[Cell]) -> Focus | None:
    causes: dict[Hashable, Focus] = {}
    for entry in entries:
        if entry.state in ("partial", "none") and not entry.mark:
            cause, focus = _diagnose(entry, cells)
            causes.setdefault(cause, focus).entries.append(entry)
    if not any(entry.passed or entry.score for entry in entries):
        # With nothing working yet, the place to start is the beginning.
        return max(causes.values(), key=lambda focus: focus.tried, default=None)
    return max(
        causes.values(),
        key=lambda focus: (focus.tried, focus.points * (2 if focus.explained else 1)),
        default=None,
    )


def _diagnose(entry: Entry, cells: list[Cell]) -> tuple[Hashable, Focus]:
    """What the exercise's trouble has in common with others', and what to say about it."""
    if entry.tested.outcome == "missing" and (broken := _broken_definition(entry, cells)):
        return entry.exercise.id, broken
    check = next((check for check in entry.failed if check.failure), None)
    failure = check.failure if check else None
    place = failure.place if failure else None
    if entry.tested.hints:
        hint = entry.tested.hints[0]
        return ("hint", hint.key), Focus([], hint.text, place, explained=True)
    if check and failure:
        cause = (place.cell, place.line) if place else entry.exercise.id
        return cause, Focus([], failure.reason, place, check=check.title)
    if entry.tested.outcome == "missing" or not entry.failed:
        names = ", ".join(f"`{name}`" for name in entry.exercise.names)
        advice = say("page.focus_missing", names=names) if names else say("page.no_answer")
    else:
        advice = say("page.focus_hidden", title=entry.failed[0].title)
    return entry.exercise.id, Focus([], advice)


def _broken_definition(entry: Entry, cells: list[Cell]) -> Focus | None:
    """An error in the very statement that would have defined one of the exercise's names."""
    for cell in cells:
        lines = cell.source.split("\n") if cell.incidents else []
        for incident in cell.incidents[:20]:
            above = reversed(lines[: max(0, incident.line - cell.first_line + 1)])
            opening = next((line for line in above if line[:1].isalpha()), "")
            defined = re.match(r"(?:def|class) +(\w+)|(\w+) *=", opening)
            if defined and (defined[1] or defined[2]) in entry.exercise.names:
                place = Place(cell.number, incident.line)
                return Focus([], incident.advice, place, incident.error, explained=True)
    return None
