"""One submission's feedback: its score, the thing to fix first, each exercise, and the code."""

import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import permutations
from typing import Literal
from zoneinfo import ZoneInfo

from markupsafe import Markup

from grader.assignment import Exercise, Spec
from grader.messages import Text, pick, say
from grader.reports.definitions import Cause, Snippet, StudentCode, is_accident
from grader.reports.html import ByteBudget, document, render
from grader.reports.listing import EXCERPT_LINES, excerpt, listing, written_answer
from grader.reports.tables import figure
from grader.results import Check, ExerciseResult, Failure, Grade, Hint, Mark, Place, Result

Reader = Literal["student", "staff", "public"]
"""Staff also see why hidden tests failed. "public" is a student before the grades are released."""
State = Literal["full", "partial", "none", "waiting"]

CONTENT_BYTES = 172_000
"""What a page of 200 KB leaves after its style and headings. Plots are not counted."""
HEADING_BYTES = 900
"""For each exercise."""
MOST_DEFINITIONS = 3


def feedback_page(spec: Spec, grade: Grade, language: str) -> str:
    """Final feedback, safe to hand to that student."""
    return Pages(spec, grade, language).page("student")


class Pages:
    """The pages of one grade. Every reader sees the same listing, so it is rendered once."""

    def __init__(self, spec: Spec, grade: Grade, language: str) -> None:
        self._spec, self._grade, self._language = spec, grade, language
        self._code = StudentCode(grade.result.cells)
        self._bytes = max(CONTENT_BYTES - HEADING_BYTES * len(spec.exercises), 40_000)

    def page(self, reader: Reader, **links: str) -> str:
        """A whole file."""
        title = f"{self._grade.id} · {pick(self._spec.title, self._language)}"
        return document(self.body(reader, **links), title, self._language)

    def body(self, reader: Reader, **links: str) -> Markup:
        """A fragment with no script or inline style, to be shown with `stylesheet()`.

        Staff may get a `class_link`, and a `notebook_link` or the name of an `edited_file`.
        """
        grade = self._seen_by(reader)
        entries = exercise_views(self._spec, grade, self._code, is_scored=reader != "public")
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
            focus=first_thing_to_fix(entries),
            accidents=other_accidents(grade.result, entries),
            handed_in=time and f"{time:%Y-%m-%d %H:%M %Z}".strip(),
            links=links,
            budget=ByteBudget(0.4 * self._bytes),
            excerpt=excerpt,
            figure=figure,
            written_answer=written_answer,
        )
        return assessment + self._listing

    @cached_property
    def _listing(self) -> Markup:
        budget = ByteBudget(0.6 * self._bytes)
        return listing(self._grade.result, self._language, budget, self._code)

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
    code: StudentCode
    asked: Collection[str]
    """The names that any exercise asks for."""
    earlier: Sequence["ExerciseView"]
    """Those above it that lost points."""
    state: State = "waiting"

    @property
    def is_lost(self) -> bool:
        return self.state in ("partial", "none")

    @property
    def begun(self) -> bool:
        is_found = any(check.outcome != "missing" for check in self.tested.checks)
        is_written = self.passed or (is_found and not self.is_unwritten)
        return bool(is_written or self.tested.written or self.mark)

    @cached_property
    def failed(self) -> list[Check]:
        return sorted((it for it in self.tested.checks if it.outcome != "passed"), key=_order)

    @cached_property
    def passed(self) -> list[Check]:
        return [check for check in self.tested.checks if check.outcome == "passed"]

    @cached_property
    def failures(self) -> list[tuple[Check, Failure | None]]:
        """The failed checks, alike ones together. Each has its failure, if that is news."""
        groups: dict[Hashable, list[tuple[Check, Failure | None]]] = {}
        for check in self.failed:
            failure = check.failure
            is_symptom = failure and self.causes and self.code.why_undefined(failure.undefined)
            failure = None if is_symptom or self.is_unwritten else failure
            group = groups.setdefault(_gist(failure) if failure else bool(check.failure), [])
            group.append((check, None if group else failure))
        return [pair for group in groups.values() for pair in group]

    @property
    def hints(self) -> list[Hint]:
        """Without a guess at why a definition did not run, where the cause is known."""
        hints = self.tested.hints
        return [each for each in hints if not (self.causes and each.key.startswith("did_not_run:"))]

    @property
    def second_tries(self) -> list[Text]:
        notes = {tuple(check.note.items()): check.note for check in self.passed if check.note}
        return list(notes.values())

    @cached_property
    def names(self) -> list[str]:
        """The student's names that the lost points are about, the most telling first."""
        asked, names = self.exercise.names, []
        for hint in self.tested.hints:
            quoted = _quoted_in(hint.text)
            is_misnamed = hint.key.startswith("near_miss:")
            names += quoted if is_misnamed else [name for name in quoted if name in asked]
        for check in sorted(self.failed, key=lambda check: not check.points):
            mentioned = [*check.names, *_quoted_in(check.title)]
            names += [name for name in mentioned if name.partition(".")[0] in asked]
            names += check.names if not asked else []
        return list(dict.fromkeys(names or asked))

    @cached_property
    def definitions(self) -> list[Snippet]:
        """What was graded. In a cell that was made for the answer, that is the whole cell."""
        if not self.is_lost or self.exercise.manual:
            return []
        cells = {each.cell.number: each for each in self.code.whole_cells(self.tested.answer_cells)}
        shown = (cells.get(each.cell.number, each) for each in self._named)
        found = list(({each.place: each for each in shown} or cells).values())
        # A class is shown in the place of its methods, unless it is too long to show whole.
        for outer, inner in permutations(found, 2):
            if outer.holds(inner.place):
                if len(outer.lines) > EXCERPT_LINES:
                    found = [each for each in found if each is not outer]
                else:
                    found = [outer if each is inner else each for each in found]
        return list(dict.fromkeys(found))[:MOST_DEFINITIONS]

    @cached_property
    def _named(self) -> list[Snippet]:
        names = self.names[: 4 * MOST_DEFINITIONS]
        return [each for name in names for each in self.code.definitions(name)]

    @cached_property
    def _used(self) -> list[Snippet]:
        """What its definitions take from elsewhere in the student's code."""
        names = self.code.names_read_by(self.definitions) if self.definitions else []
        used = (each for name in names for each in self.code.definitions(name))
        return [each for each in used if not self.shows(each.place)]

    @cached_property
    def excerpts(self) -> list[Snippet]:
        """Its definitions, the helpers in which tests met errors, and what the definitions use."""
        if not (self.is_lost and self.failed):
            return self.definitions
        others = list(filter(None, map(self.code.at, self.raised_at[:MOST_DEFINITIONS])))
        if not self.causes:
            used = [it for it in self._used if it.name not in self.asked and not it.is_import]
            others += (each for each in used if each.is_function)
            if any(each.is_function for each in self.definitions):
                others += (each for each in used if not each.is_function)
        unseen = {each.place: each for each in others if not self.shows(each.place)}
        found = self.definitions + list(unseen.values())[:MOST_DEFINITIONS]
        if found or self.causes or self.tested.outcome == "missing":
            return found
        return self.code.whole_program(EXCERPT_LINES)  # Its tests use no definition.

    def shows(self, place: Place) -> bool:
        return any(each.holds(place) for each in self.definitions)

    def leading_to(self, place: Place, graded: list[Snippet]) -> list[Snippet]:
        """The code that raised and the code that called it, since either may be to blame."""
        holder = next((each for each in self.excerpts if each.holds(place)), self.code.at(place))
        raising = [holder] if holder else []
        callers = [each for each in graded if not each.holds(place)]
        # Another exercise's answer has tests of its own, so its caller is the likelier culprit.
        answers = (each for name in self.asked for each in self.code.definitions(name))
        is_borrowed = not self.shows(place) and any(each.holds(place) for each in answers)
        return callers + raising if is_borrowed else raising + callers

    @cached_property
    def builds_on(self) -> tuple[str, "ExerciseView"] | None:
        """An earlier exercise's wrong answer that it uses, where nothing else explains its loss."""
        used = [] if self.causes or self.hints else self._used
        found = ((it.name, other) for it in used for other in self.earlier if other.shows(it.place))
        return next(found, None)

    def met_earlier(self, cause: Cause) -> "ExerciseView | None":
        """An earlier exercise whose tests met the same error, of which this is only a result."""
        error = cause.incident.error
        for other in (each for each in self.earlier if not (each.causes or each.mark)):
            for failure in filter(None, (check.failure for check in other.failed)):
                lacking = f"NameError: name '{failure.undefined}' is not defined"
                if error and error in (failure.error, lacking):
                    return other
        return None

    @cached_property
    def is_unwritten(self) -> bool:
        answers = self.definitions and (self._named or self.definitions)
        return bool(answers) and all(each.is_placeholder for each in answers) and not self.hints

    @cached_property
    def causes(self) -> list[Cause]:
        """The accidents that left the answer, or something that it needs, undefined."""
        if not self.is_lost:
            return []
        failures = [check.failure for check in self.failed if check.failure]
        undefined = dict.fromkeys(each.undefined for each in failures if each.undefined)
        names = [name.partition(".")[0] for name in self.names]
        found = [
            *map(self.code.why_undefined, undefined),
            *map(self.code.broken, names),
            *self.code.broken_behind(names if self.failed and (undefined or not failures) else []),
        ]
        distinct: dict[Snippet, Cause] = {}
        for cause in filter(None, found):
            if cause.is_certain or not distinct:
                distinct.setdefault(cause.snippet, cause)
        return list(distinct.values())[:MOST_DEFINITIONS]

    @property
    def why_missing(self) -> Text:
        if names := ", ".join(f"`{name}`" for name in self.exercise.names):
            return say("page.focus_missing", names=names)
        return say("page.no_answer" if self.exercise.manual else "page.not_found")

    @cached_property
    def raised_at(self) -> list[Place]:
        return [each.place for _, each in self.failures if each and each.place]


def _order(check: Check) -> tuple[bool, bool, int]:
    """Those that say why come first, then those that cost points, then the simplest."""
    told = check.failure.transcript if check.failure else []
    return not check.failure, not check.points, sum(len(each.text) for each in told)


def _gist(failure: Failure) -> Hashable:
    """The same for failures that a student need read only one of."""
    if failure.error:
        return failure.place, failure.error
    rows = failure.grid.rows if failure.grid else []
    cells = (each if isinstance(each, str) else pick(each, "en") for row in rows for each in row)
    return *failure.reason.values(), *(each.text for each in failure.transcript), *cells


def _quoted_in(text: Text) -> list[str]:
    return re.findall(r"`(\w+)[`(]", " ".join(text.values()))


def exercise_views(
    spec: Spec, grade: Grade, code: StudentCode, *, is_scored: bool
) -> list[ExerciseView]:
    views: list[ExerciseView] = []
    asked = set(spec.names)
    for exercise in spec.exercises:
        tested, mark = grade.result.exercises.get(exercise.id), grade.marks.get(exercise.id)
        if not (tested or mark):
            continue
        tested = tested or ExerciseResult(0, exercise.points, "missing")
        score, lost = grade.score_of(exercise.id), [each for each in views if each.is_lost]
        view = ExerciseView(exercise, tested, score, mark, code, asked, lost)
        if exercise.id not in grade.awaiting_marks:
            if is_scored:
                view.state = _state(score, exercise.points)
            elif exercise.manual:  # That a written answer is blank is no secret.
                view.state, view.tested = "none", replace(tested, outcome="missing")
            elif tested.checks:
                view.state = _state(len(view.passed), len(tested.checks))
        if view.is_lost and tested.answer_cells:
            # Tests that follow their answer in a notebook do not see what later cells do.
            view.code = code.down_to(max(tested.answer_cells))
        views.append(view)
    return views


def _state(earned: float, possible: float) -> State:
    return "full" if earned >= possible else "partial" if earned > 0 else "none"


@dataclass
class Focus:
    """One cause of lost points, with the exercises that it affects."""

    advice: Text
    definitions: list[Snippet]
    places: list[Place] = field(default_factory=list)
    """The lines that raised."""
    cause: Cause | None = None
    explained: bool = False
    tried: bool = True
    check: Check | None = None
    """The test, where the advice is only what that test found."""
    entries: list[ExerciseView] = field(default_factory=list)

    @property
    def points(self) -> float:
        return sum(entry.exercise.points - entry.score for entry in self.entries)


def first_thing_to_fix(entries: list[ExerciseView]) -> Focus | None:
    """Work that was tried comes before work that is missing, and then the costliest cause wins.

    A cause that we can explain counts double, because the student can act on it at once.
    Extra credit is never something to fix.
    """
    causes: dict[Hashable, Focus] = {}
    for entry in entries:
        if entry.is_lost and not (entry.mark or entry.exercise.extra_credit):
            for key, focus in _diagnoses(entry).items():
                causes.setdefault(key, focus).entries.append(entry)
    # With nothing working yet, the place to start is the beginning.
    has_begun = any(entry.passed or entry.score for entry in entries)

    def urgency(focus: Focus) -> tuple[bool, float]:
        return focus.tried, focus.points * (2 if focus.explained else 1) if has_begun else 0

    return max(causes.values(), key=urgency, default=None)


def _diagnoses(entry: ExerciseView) -> dict[Hashable, Focus]:
    """The advice for one exercise, under keys that exercises with the same cause share."""
    if entry.causes:
        found: dict[Hashable, Focus] = {}
        for it in entry.causes:
            own = Focus(it.incident.advice, [it.snippet], [it.place], it, explained=True)
            found |= _diagnoses(origin) if (origin := entry.met_earlier(it)) else {it.snippet: own}
        return found
    if entry.builds_on and not (earlier := entry.builds_on[1]).mark:
        return _diagnoses(earlier)
    key: Hashable = entry.exercise.id
    # The first excerpt, and any others that define its name again or a name that it reads.
    first, others = entry.excerpts[:1], entry.excerpts[1:]
    shown = first + [each for each in others if each.names & {first[0].name, *first[0].reads}]
    focus = Focus(say("page.unwritten"), shown, entry.raised_at, tried=not entry.is_unwritten)
    if entry.is_unwritten:
        return {key: focus}
    if hints := entry.hints:
        return {("hint", hints[0].key): replace(focus, advice=hints[0].text, explained=True)}
    focus.tried = entry.tested.outcome != "missing"
    if (check := next(iter(entry.failed), None)) and (failure := check.failure):
        focus.advice, focus.check, key = failure.reason, check, failure.place or key
        focus.places = list(filter(None, [failure.place]))
        if failure.place:
            focus.definitions = entry.leading_to(failure.place, shown)
        if failure.undefined and entry.code.is_module(failure.undefined):
            key = "import", failure.undefined
    elif check and focus.tried:
        focus.advice = say("page.focus_hidden", title=check.title)
    else:
        focus.advice = entry.why_missing
    return {key: focus}


def other_accidents(result: Result, entries: list[ExerciseView]) -> list[Place]:
    """Those that are not shown with a lost exercise, and follow from no other or placeholder."""
    causes = [cause.snippet for entry in entries for cause in entry.causes]
    causes += (each for entry in entries if entry.is_lost for each in entry.excerpts)
    places = {
        Place(cell.number, incident.line)
        for cell in result.cells
        for incident in cell.incidents
        if is_accident(incident) and not incident.is_echo and incident.kind != "newer_python"
        if incident.error != "NotImplementedError"
    }
    return sorted(place for place in places if not any(each.holds(place) for each in causes))
