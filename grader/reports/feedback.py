"""One submission's feedback: its score, the thing to fix first, each exercise, and the code."""

import re
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal
from zoneinfo import ZoneInfo

from markupsafe import Markup

from grader.assignment import Exercise, Spec
from grader.messages import Text, pick, say
from grader.reports.html import ByteBudget, document, render
from grader.reports.listing import listing
from grader.reports.written import written_answer
from grader.results import Cell, Check, ExerciseResult, Failure, Grade, Mark, Place

Reader = Literal["student", "staff", "public"]
"""Staff also see why hidden tests failed. "public" is a student before the grades are released."""
State = Literal["full", "partial", "none", "waiting"]

CONTENT_BYTES = 172_000
"""What a page of 200 KB leaves after its style and headings. Plots are not counted."""
HEADING_BYTES = 900
"""For each exercise."""


def feedback_page(spec: Spec, grade: Grade, language: str) -> str:
    """Final feedback, safe to hand to that student."""
    return Pages(spec, grade, language).page("student")


class Pages:
    """The pages of one grade. Every reader sees the same listing, so it is rendered once."""

    def __init__(self, spec: Spec, grade: Grade, language: str) -> None:
        self._spec, self._grade, self._language = spec, grade, language
        self._bytes = max(CONTENT_BYTES - HEADING_BYTES * len(spec.exercises), 40_000)

    def page(self, reader: Reader, **links: str) -> str:
        """A whole file."""
        title = f"{self._grade.id} · {pick(self._spec.title, self._language)}"
        return document(self.body(reader, **links), title, self._language)

    def body(
        self, reader: Reader, class_link: str = "", notebook_link: str = "", edited_file: str = ""
    ) -> Markup:
        """A fragment with no script or inline style, to be shown with `stylesheet()`.

        The links are for staff. `edited_file` is in the place of the executed notebook.
        """
        grade = self._seen_by(reader)
        entries = _exercise_views(self._spec, grade, is_scored=reader != "public")
        time, deadline = grade.submitted_at, self._spec.deadline
        if time and time.tzinfo and deadline:
            time = time.astimezone(ZoneInfo(deadline.timezone))
        assessment = render(
            "assessment.html",
            self._language,
            spec=self._spec,
            grade=grade,
            reader=reader,
            entries=entries,
            written_answer=written_answer,
            focus=first_thing_to_fix(entries, grade.result.cells),
            handed_in=time and f"{time:%Y-%m-%d %H:%M %Z}".strip(),
            class_link=class_link,
            notebook_link=notebook_link,
            edited_file=edited_file,
            budget=ByteBudget(0.4 * self._bytes),
        )
        return assessment + self._listing

    @cached_property
    def _listing(self) -> Markup:
        return listing(self._grade.result, self._language, ByteBudget(0.6 * self._bytes))

    def _seen_by(self, reader: Reader) -> Grade:
        """The templates get nothing that their reader may not see."""
        if reader == "staff":
            return replace(self._grade, attention=self._grade.reasons_to_look)
        return self._grade.for_student() if reader == "student" else self._grade.public_only()


@dataclass
class ExerciseView:
    """An exercise as one reader sees it: its tests, together with what staff decided."""

    exercise: Exercise
    tested: ExerciseResult
    score: float
    mark: Mark | None
    state: State = "waiting"

    @property
    def begun(self) -> bool:
        found = any(check.outcome != "missing" for check in self.tested.checks)
        return bool(found or self.tested.written or self.mark)

    @property
    def failed(self) -> list[Check]:
        return [check for check in self.tested.checks if check.outcome != "passed"]

    @property
    def passed(self) -> list[Check]:
        return [check for check in self.tested.checks if check.outcome == "passed"]

    @property
    def failures(self) -> list[tuple[Check, Failure | None]]:
        """The failed checks, each with its failure unless that repeats one of the last four."""
        earlier = [check.failure for check in self.failed]
        return [
            (check, None if check.failure in earlier[max(0, index - 4) : index] else check.failure)
            for index, check in enumerate(self.failed)
        ]

    @property
    def second_tries(self) -> list[Text]:
        notes = {tuple(check.note.items()): check.note for check in self.passed if check.note}
        return list(notes.values())


def _exercise_views(spec: Spec, grade: Grade, *, is_scored: bool) -> list[ExerciseView]:
    views = []
    for exercise in spec.exercises:
        tested, mark = grade.result.exercises.get(exercise.id), grade.marks.get(exercise.id)
        if not (tested or mark):
            continue
        tested = tested or ExerciseResult(0, exercise.points, "missing")
        view = ExerciseView(exercise, tested, grade.score_of(exercise.id), mark)
        if exercise.id not in grade.awaiting_marks:
            if is_scored:
                view.state = _state(view.score, exercise.points)
            elif exercise.manual:  # That a written answer is blank is no secret.
                view.state, view.tested = "none", replace(tested, outcome="missing")
            elif tested.checks:
                view.state = _state(len(view.passed), len(tested.checks))
        views.append(view)
    return views


def _state(earned: float, possible: float) -> State:
    return "full" if earned >= possible else "partial" if earned > 0 else "none"


@dataclass
class Focus:
    """One cause of lost points, with the exercises that it affects."""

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
    """Work that was tried comes before work that is missing, and then the costliest cause wins.

    A cause that we can explain counts double, because the student can act on it at once.
    Extra credit is never something to fix.
    """
    causes: dict[Hashable, Focus] = {}
    for entry in entries:
        if entry.state in ("partial", "none") and not (entry.mark or entry.exercise.extra_credit):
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
    """The advice for one exercise, under a key that exercises with the same cause share."""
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
