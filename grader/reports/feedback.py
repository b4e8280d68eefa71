"""One submission's page, for each of its three readers.

A body is a fragment for another page's frame, to be shown with `stylesheet()`. It has no
style attribute and no script. A page is a whole file.
"""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Literal
from zoneinfo import ZoneInfo

from markupsafe import Markup

from grader.assignment import Spec
from grader.messages import Text, pick, say
from grader.reports.exercises import ExerciseView, public_entries, scored_entries
from grader.reports.html import document, render, size, stylesheet
from grader.reports.listing import listing
from grader.results import Cell, Grade, Place

# Choose the one thing to fix first.
#
# Exercises that lose points for the same cause count together. Work that was tried comes before
# work that was not, which the student knows about already. Then the cause that costs most wins,
# and one that we can explain counts double, because it can be acted on at once.


@dataclass
class Focus:
    entries: list[ExerciseView]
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


def first_thing_to_fix(entries: list[ExerciseView], cells: list[Cell]) -> Focus | None:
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


def _diagnose(entry: ExerciseView, cells: list[Cell]) -> tuple[Hashable, Focus]:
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


def _broken_definition(entry: ExerciseView, cells: list[Cell]) -> Focus | None:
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


Reader = Literal["student", "staff", "public"]
"""Staff also see why hidden tests failed. "public" is a student before the grades are released."""

PAGE_BYTES = 195_000
"""Not counting the student's images, and leaving some for a frame."""
ASSESSMENT_BYTES = 120_000
DETAILS = (64, 16, 4, 1, 0)
"""How many checks of an exercise, or rows of a grid, to show. Texts shrink in step."""


def feedback_page(spec: Spec, grade: Grade, language: str) -> str:
    """Final feedback, safe to hand to that student."""
    return Pages(spec, grade, language).page("student")


class Pages:
    """Draws what the readers' pages have in common only once."""

    def __init__(self, spec: Spec, grade: Grade, language: str) -> None:
        self._spec, self._grade, self._language = spec, grade, language
        self._listings: dict[int, Markup] = {}

    def page(self, reader: Reader, *, seal: str = "", class_link: str = "") -> str:
        title = f"{self._grade.result.id} · {pick(self._spec.title, self._language)}"
        return document(self.body(reader, class_link), title, self._language, seal=seal)

    def body(self, reader: Reader, class_link: str = "") -> Markup:
        grade = self._seen_by(reader)
        assessment = self._assessment(grade, reader, class_link)
        # In coarse steps, so that the readers' rooms are usually the same.
        room = (PAGE_BYTES - size(stylesheet() + str(assessment))) // 60_000 * 60_000
        if grade.result.cells and room not in self._listings:
            self._listings[room] = listing(grade.result, self._language, room)
        return assessment + self._listings.get(room, "")

    def _seen_by(self, reader: Reader) -> Grade:
        """The templates get nothing that their reader may not see."""
        grade = self._grade
        if reader == "staff":
            return replace(grade, attention=grade.reasons_to_look)
        return grade.for_student() if reader == "student" else grade.public_only()

    def _assessment(self, grade: Grade, reader: Reader, class_link: str) -> Markup:
        entries = (public_entries if reader == "public" else scored_entries)(self._spec, grade)
        focus = first_thing_to_fix(entries, grade.result.cells)
        for detail in DETAILS:
            html = render(
                "assessment.html",
                self._language,
                spec=self._spec,
                grade=grade,
                result=grade.result,
                reader=reader,
                entries=entries,
                focus=focus,
                handed_in=self._handed_in(grade),
                class_link=class_link,
                detail=detail,
            )
            if size(html) <= ASSESSMENT_BYTES:
                break
        return html

    def _handed_in(self, grade: Grade) -> str:
        time, deadline = grade.submitted_at, self._spec.deadline
        if time and time.tzinfo and deadline:
            time = time.astimezone(ZoneInfo(deadline.timezone))
        return f"{time:%Y-%m-%d %H:%M %Z}".strip() if time else ""
