"""One submission's feedback: its score, the thing to fix first, each exercise, and the code."""

import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import astuple, dataclass, field, replace
from functools import cached_property, lru_cache, partial
from itertools import permutations
from typing import Literal
from zoneinfo import ZoneInfo

from markupsafe import Markup

from grader.assignment import Exercise, Spec
from grader.messages import Text, pick, say
from grader.reports.definitions import Cause, Definition, Snippet, StudentCode, is_accident
from grader.reports.html import ByteBudget, document, macro, render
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

    def body(
        self, reader: Reader, class_link: str = "", notebook_link: str = "", edited_file: str = ""
    ) -> Markup:
        """A fragment with no script or inline style, to be shown with `stylesheet()`.

        The links are for staff. `edited_file` is in the place of the executed notebook.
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
            written_answer=written_answer,
            focus=first_thing_to_fix(entries),
            accidents=other_accidents(grade.result, entries),
            excerpt=excerpt,
            figure=figure,
            passed_checks=partial(_passed_checks, self._language, is_staff=reader == "staff"),
            handed_in=time and f"{time:%Y-%m-%d %H:%M %Z}".strip(),
            class_link=class_link,
            notebook_link=notebook_link,
            edited_file=edited_file,
            budget=ByteBudget(0.4 * self._bytes),
        )
        return assessment + self._listing

    @cached_property
    def _listing(self) -> Markup:
        return listing(
            self._grade.result, self._language, ByteBudget(0.6 * self._bytes), self._code
        )

    def _seen_by(self, reader: Reader) -> Grade:
        """The templates get nothing that their reader may not see."""
        if reader == "staff":
            return replace(self._grade, attention=self._grade.reasons_to_look)
        return self._grade.for_student() if reader == "student" else self._grade.public_only()


def _passed_checks(language: str, checks: list[Check], *, is_staff: bool) -> list[Markup]:
    return [
        _passed_check(language, pick(each.title, language), each.hidden, each.name * is_staff)
        for each in checks
    ]


@lru_cache(maxsize=2048)  # They are most of a page, and a class shares them.
def _passed_check(language: str, title: str, hidden: bool, name: str) -> Markup:
    return Markup(macro("exhibits.html", "passed_check", language)(title, hidden, name))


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
        """Those that say why come first, then those that cost points, then the simplest."""

        def order(check: Check) -> tuple[bool, bool, int]:
            told = check.failure.transcript if check.failure else []
            return not check.failure, not check.points, sum(len(each.text) for each in told)

        return sorted((each for each in self.tested.checks if each.outcome != "passed"), key=order)

    @cached_property
    def passed(self) -> list[Check]:
        return [check for check in self.tested.checks if check.outcome == "passed"]

    @cached_property
    def failures(self) -> list[tuple[Check, Failure | None]]:
        """The failed checks, alike ones together. Each has its failure, if that is news."""
        groups: dict[Hashable, list[tuple[Check, Failure | None]]] = {}
        for check in self.failed:
            failure = check.failure
            if self.is_unwritten or (failure and self.causes and self._why_undefined(failure)):
                failure = None
            group = groups.setdefault(_gist(failure) if failure else bool(check.failure), [])
            group.append((check, None if group else failure))
        return [pair for group in groups.values() for pair in group]

    def _why_undefined(self, failure: Failure) -> Cause | None:
        return self.code.why_undefined(failure.undefined, self._last_cell)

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
            names += quoted if is_misnamed else [name for name in asked if name in quoted]
        for check in sorted(self.failed, key=lambda check: not check.points):
            mentioned = [*check.names, *_quoted_in(check.title)]
            names += [name for name in mentioned if name.partition(".")[0] in asked]
            names += check.names if not asked else []
        return list(dict.fromkeys(names or asked))

    @cached_property
    def definitions(self) -> list[Definition]:
        """What was graded. In a cell that was made for the answer, that is the whole cell."""
        cells = {each.snippet.cell.number: each for each in self._answer_cells}
        shown = [cells.get(each.snippet.cell.number, each) for each in self._named]
        distinct = {(each.snippet.cell.number, each.snippet.line): each for each in shown}
        return _without_overlaps(list(distinct.values()) or self._answer_cells)[:MOST_DEFINITIONS]

    @cached_property
    def _named(self) -> list[Definition]:
        names = self.names[: 4 * MOST_DEFINITIONS] if self._shows_code else []
        return [each for name in names for each in self.code.definitions(name, self._last_cell)]

    @cached_property
    def _answer_cells(self) -> list[Definition]:
        numbers = self.tested.answer_cells if self._shows_code else []
        return [Definition("", each) for each in self.code.whole_cells(numbers)]

    @property
    def _shows_code(self) -> bool:
        return self.is_lost and not self.exercise.manual

    @cached_property
    def excerpts(self) -> list[Definition]:
        """Its definitions, and the helpers in which tests met errors, or else those they call."""
        if self.raised_at:
            found = list(filter(None, map(self.code.at, self.raised_at[:MOST_DEFINITIONS])))
        else:
            helpers = (each for each in self._used if each.name not in self.asked)
            found = [it.snippet for it in helpers if it.snippet.is_function and not self.causes]
        unseen = {astuple(it.place): it for it in found if not self.shows(it.place)}.values()
        return self.definitions + [Definition("", each) for each in unseen][:MOST_DEFINITIONS]

    def shows(self, place: Place) -> bool:
        return any(each.snippet.holds(place) for each in self.definitions)

    @cached_property
    def _used(self) -> list[Definition]:
        """What its definitions take from elsewhere in the student's code."""
        shown = [each.snippet for each in self.definitions]
        names = self.code.names_read_by(shown) if shown else []
        used = (each for name in names for each in self.code.definitions(name, self._last_cell))
        return [each for each in used if not self.shows(each.snippet.place)]

    @cached_property
    def builds_on(self) -> tuple[str, "ExerciseView"] | None:
        """An earlier exercise's wrong answer that it uses, where nothing else explains its loss."""
        if self.causes or self.hints:
            return None
        pairs = ((it, other) for it in self._used for other in self.earlier)
        return next(
            ((it.name, other) for it, other in pairs if other.shows(it.snippet.place)), None
        )

    @property
    def _last_cell(self) -> int | None:
        """Tests that follow their answer in a notebook do not see what later cells do."""
        return max(self.tested.answer_cells, default=None)

    @cached_property
    def is_unwritten(self) -> bool:
        answers = self._named or self._answer_cells
        is_blank = all(each.snippet.is_placeholder for each in answers)
        return bool(answers) and is_blank and not self.hints

    @cached_property
    def causes(self) -> list[Cause]:
        """The accidents that left the answer, or something that it needs, undefined."""
        if not self.is_lost:
            return []
        code, last = self.code, self._last_cell
        failures = [check.failure for check in self.failed if check.failure]
        undefined = {each.undefined: each for each in failures if each.undefined}
        names = [name.partition(".")[0] for name in self.names] if self.failed else []
        found = [
            *map(self._why_undefined, undefined.values()),
            *(code.broken(name, last) for name in names or self.exercise.names),
            *code.broken_behind(names if undefined or not failures else [], last),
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


def _gist(failure: Failure) -> Hashable:
    """The same for failures that a student need read only one of."""
    if failure.error:
        return str(failure.place), failure.error
    rows = failure.grid.rows if failure.grid else []
    cells = (each if isinstance(each, str) else pick(each, "en") for row in rows for each in row)
    return *failure.reason.values(), *(each.text for each in failure.transcript), *cells


def _without_overlaps(definitions: list[Definition]) -> list[Definition]:
    """A class is shown in the place of its methods, unless it is too long to show whole."""
    left_out = [
        outer if len(outer.snippet.lines) > EXCERPT_LINES else inner
        for outer, inner in permutations(definitions, 2)
        if outer.snippet.holds(inner.snippet.place)
    ]
    return [each for each in definitions if each not in left_out]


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

    advice: Text
    definitions: list[Definition]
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
    if not any(entry.passed or entry.score for entry in entries):
        # With nothing working yet, the place to start is the beginning.
        return max(causes.values(), key=lambda focus: focus.tried, default=None)
    return max(
        causes.values(),
        key=lambda focus: (focus.tried, focus.points * (2 if focus.explained else 1)),
        default=None,
    )


def _diagnoses(entry: ExerciseView) -> dict[Hashable, Focus]:
    """The advice for one exercise, under keys that exercises with the same cause share."""
    if entry.causes:
        return {
            each.snippet: Focus(each.incident.advice, [each], [each.place], each, True)
            for each in entry.causes
        }
    if entry.builds_on and not (earlier := entry.builds_on[1]).mark:
        return _diagnoses(earlier)
    key: Hashable = entry.exercise.id
    own = _with_what_it_uses(entry.excerpts)
    focus = Focus(say("page.unwritten"), own, entry.raised_at, tried=not entry.is_unwritten)
    if entry.is_unwritten:
        return {key: focus}
    if hints := entry.hints:
        return {("hint", hints[0].key): replace(focus, advice=hints[0].text, explained=True)}
    focus.tried = entry.tested.outcome != "missing"
    if (check := next(iter(entry.failed), None)) and (failure := check.failure):
        focus.advice, focus.check, focus.places = failure.reason, check, []
        if failure.place:
            key, focus.places = astuple(failure.place), [failure.place]
        if snippet := failure.place and entry.code.at(failure.place):
            shown = [each for each in entry.excerpts if each.snippet.place == snippet.place]
            focus.definitions = shown or [Definition("", snippet)]
        if failure.undefined and entry.code.is_module(failure.undefined):
            key = "import", failure.undefined
    elif check and focus.tried:
        focus.advice = say("page.focus_hidden", title=check.title)
    else:
        focus.advice = entry.why_missing
    return {key: focus}


def _with_what_it_uses(definitions: list[Definition]) -> list[Definition]:
    """The first, and any of the others that define its name again or a name that it reads."""
    first = definitions[:1]
    names = {name for each in first for name in (each.name, *each.snippet.reads)}
    return first + [each for each in definitions[1:] if names & each.snippet.names]


def other_accidents(result: Result, entries: list[ExerciseView]) -> list[Place]:
    """Those that are not shown with a lost exercise, and follow from no other or placeholder."""
    causes = [cause.snippet for entry in entries for cause in entry.causes]
    causes += (each.snippet for entry in entries if entry.is_lost for each in entry.excerpts)
    places = {
        (cell.number, incident.line): Place(cell.number, incident.line)
        for cell in result.cells
        for incident in cell.incidents
        if is_accident(incident) and not incident.is_echo and incident.kind != "newer_python"
        if incident.error != "NotImplementedError"
    }
    return [place for place in places.values() if not any(each.holds(place) for each in causes)]
