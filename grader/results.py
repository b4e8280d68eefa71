"""A Result is what the tests found. A Grade adds what people decided.

Both hold everything, for staff. `for_student` and `public_only` are the only ways
by which any of it reaches a student.
"""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal, TypeAlias

from grader.exhibits import Exhibit, Grid
from grader.messages import Text, say

Status: TypeAlias = Literal["graded", "unreadable", "not_submitted", "grader_error", "pending"]
"""A pending submission is in the gradebook and has not been graded yet. No report shows one."""
Outcome: TypeAlias = Literal["passed", "missing", "crashed", "timeout", "failed"]

PRECEDENCE: tuple[Outcome, ...] = ("missing", "crashed", "timeout", "failed")


@dataclass(frozen=True, order=True)
class Place:
    """A line of the student's code."""

    cell: int
    """Counted from 1 over all cells, as `Cell.number` is."""
    line: int
    """Counted from 1 in the cell, or in the file for a script."""

    def in_words(self, is_script: bool, file: str = "") -> Text:
        if file:
            return say("boundary.line_of_file", file=file, line=self.line)
        if is_script:
            return say("runner.line", line=self.line)
        return say("runner.cell_and_line", cell=self.cell, line=self.line)


@dataclass
class Excerpt:
    """A part of what a run of the whole program was given, or of what it gave."""

    label: Text
    text: str


@dataclass
class Failure:
    """Why a test did not pass. It may quote the test's inputs and the student's code."""

    reason: Text
    grid: Grid | None = None
    place: Place | None = None
    printed: str = ""
    transcript: list[Excerpt] = field(default_factory=list)
    undefined: str = ""
    """The student's name that the test, or their own code, needed and did not find."""
    error: str = ""
    """Python's own words, if the student's code raised."""


@dataclass
class Check:
    """One test's verdict."""

    name: str
    """The pytest node id, for staff."""
    title: Text
    hidden: bool
    points: float
    outcome: Outcome
    failure: Failure | None = None
    note: Text | None = None
    """Why a test passed at the second try."""
    names: list[str] = field(default_factory=list)
    """The student's names that it is about, such as `mean` or `Stack.pop`."""
    earned: float = 0
    """Partial credit from a test that did not pass."""


@dataclass
class Hint:
    """A recognised mistake. Students who made the same one have the same key."""

    key: str
    text: Text
    public: bool = True
    """False where it is shown only because a hidden test failed."""


@dataclass
class ExerciseResult:
    score: float
    max_score: float
    outcome: Outcome
    checks: list[Check] = field(default_factory=list)
    hints: list[Hint] = field(default_factory=list)
    exhibits: list[Exhibit] = field(default_factory=list)
    """May give answers away, so they are for final feedback only."""
    written: str | None = None
    """The student's answer, in an exercise that staff mark by hand."""
    needs_newer_python: bool = False
    """It lost points, perhaps only because the grader's Python could not read some of the code."""
    answer_cells: list[int] = field(default_factory=list)
    """The numbers of the cells that hold the answer, where the assignment marks them."""
    is_anywhere: bool = False
    """No cell is known to hold the written answer. `written` then only tells submissions apart."""

    @property
    def first_wrong(self) -> Check | None:
        """The first test that found an answer and took points from it."""
        lost = (check for check in self.checks if check.points and check.failure)
        return next((check for check in lost if check.outcome != "missing"), None)

    def is_explained_by(self, check: Check) -> bool:
        """A public test with no points of its own may be all that shows the student's error."""
        return self.outcome != "passed" and not check.hidden and check.outcome != "missing"

    def outline(self) -> "ExerciseResult":
        """With only that test, and of its failure only the reason."""
        checks = []
        if not self.hints and (check := self.first_wrong) and check.failure:
            checks = [replace(check, failure=Failure(check.failure.reason))]
        return replace(self, checks=checks, exhibits=[])


@dataclass
class Output:
    kind: Literal["stdout", "stderr", "value", "png", "jpeg", "error"]
    content: str
    """Text, or an image as checked base64."""
    html: str = ""
    """Another form of a value, such as a table. It has been through the sanitiser."""
    is_result: bool = False
    """The cell ended with this value, rather than displaying it."""
    line: str = ""
    """For an error, the line that raised it, as a traceback quotes it."""


@dataclass
class Incident:
    """A statement that raised, hung, crashed or was left out."""

    kind: Literal["error", "syntax", "newer_python", "timeout", "crashed", "limit", "skipped"]
    line: int
    advice: Text
    error: str = ""
    """Python's own words, such as "NameError: name 'w' is not defined"."""
    is_echo: bool = False
    """It only follows from an earlier one."""


@dataclass
class Cell:
    number: int
    kind: Literal["code", "markdown"]
    source: str
    first_line: int = 1
    """A script's cells keep the file's line numbers."""
    outputs: list[Output] = field(default_factory=list)
    incidents: list[Incident] = field(default_factory=list)
    file: str = ""
    """Its module, if the work has several."""


@dataclass
class Result:
    id: str
    status: Status
    exercises: dict[str, ExerciseResult] = field(default_factory=dict)
    """Every exercise when graded; otherwise empty."""
    main_file: str = ""
    is_script: bool = False
    cells: list[Cell] = field(default_factory=list)
    notes: list[Text] = field(default_factory=list)
    """For the student: why a file is unreadable, which file was graded, and so on."""
    attention: list[Text] = field(default_factory=list)
    """For staff: why a person should look at this submission."""

    @classmethod
    def grader_error(cls, student: str, error: str) -> "Result":
        return cls(student, "grader_error", attention=[say("checks.grader_error", error=error)])

    @property
    def score(self) -> float | None:
        """What the tests gave. None, never zero, where they have not been run to the end."""
        if self.status in ("grader_error", "pending"):
            return None
        return round(sum(exercise.score for exercise in self.exercises.values()), 2)

    @property
    def has_answers(self) -> bool:
        return any(exercise.outcome != "missing" for exercise in self.exercises.values())

    @property
    def checks(self) -> list[Check]:
        return [check for exercise in self.exercises.values() for check in exercise.checks]

    def outline(self) -> "Result":
        """Enough for a list of the class, and far smaller: no cells and few checks."""
        exercises = {name: exercise.outline() for name, exercise in self.exercises.items()}
        return replace(self, exercises=exercises, cells=[])

    def for_student(self) -> "Result":
        """Final feedback: of hidden tests, only the verdicts and what staff wrote."""
        exercises = {
            name: replace(
                exercise,
                checks=[
                    replace(check, name="", failure=None if check.hidden else check.failure)
                    for check in exercise.checks
                    if check.points or check.outcome == "passed" or exercise.is_explained_by(check)
                ],
            )
            for name, exercise in self.exercises.items()
        }
        return replace(self, exercises=exercises, attention=[])

    def public_only(self) -> "Result":
        """Before grades are released: nothing that depends on a hidden test.

        Even a public test's points can, so every score here is zero and none is to be shown.
        """
        exercises = {}
        for name, exercise in self.exercises.items():
            checks = [
                replace(check, name="", points=0, earned=0)
                for check in exercise.checks
                if not check.hidden
            ]
            hints = [hint for hint in exercise.hints if hint.public]
            public = ExerciseResult(0, exercise.max_score, worst_outcome(checks), checks, hints)
            public.written, public.answer_cells = exercise.written, exercise.answer_cells
            exercises[name] = replace(public, is_anywhere=exercise.is_anywhere)
        return replace(self, exercises=exercises, attention=[])


def worst_outcome(checks: list[Check]) -> Outcome:
    outcomes = {check.outcome for check in checks}
    return next((outcome for outcome in PRECEDENCE if outcome in outcomes), "passed")


@dataclass
class Mark:
    """A score set by hand: an override, or the mark for a written answer."""

    score: float
    reason: str
    """The student reads this."""
    stale: bool = False
    """It was set before the attempt that now counts was handed in."""


@dataclass
class LateDays:
    """A student's budget of late days, at one assignment."""

    used: int
    left: int
    """After this assignment and those that were due before it."""


@dataclass
class Grade:
    result: Result
    name: str = ""
    marks: dict[str, Mark] = field(default_factory=dict)
    submitted_at: datetime | None = None
    late: bool = False
    penalty_percent: float = 0
    attention: list[Text] = field(default_factory=list)
    """For staff, beside the result's own."""
    is_held: bool = False
    """The work is probably another assignment's, so this grade goes into no sheet or total."""
    days_late: int = 0
    """Counting those that late days paid for."""
    late_days: LateDays | None = None
    """None unless the course has a budget of them."""

    @property
    def id(self) -> str:
        return self.result.id

    @property
    def status(self) -> Status:
        return self.result.status

    def score_of(self, exercise: str) -> float:
        if exercise in self.marks:
            return self.marks[exercise].score
        tested = self.result.exercises.get(exercise)
        return tested.score if tested else 0

    def outcome_of(self, exercise: str, max_score: float) -> Outcome:
        if self.score_of(exercise) >= max_score:
            return "passed"
        tested = self.result.exercises.get(exercise)
        if tested is None:
            return "missing"
        return "failed" if tested.outcome == "passed" else tested.outcome

    @property
    def awaiting_marks(self) -> list[str]:
        """The exercises that the tests could not score, and that nobody has marked."""
        return [
            name
            for name, tested in self.result.exercises.items()
            if (tested.needs_newer_python or (tested.written and tested.written.strip()))
            and name not in self.marks
        ]

    @property
    def needs_newer_python(self) -> bool:
        """There is no total until a newer Python has graded it, or staff have marked by hand."""
        exercises = self.result.exercises
        return any(exercises[name].needs_newer_python for name in self.awaiting_marks)

    @property
    def reasons_to_look(self) -> list[Text]:
        """Every reason for staff to look at this student."""
        reasons = [*self.result.attention, *self.attention]
        if self.status == "unreadable":
            return (self.result.notes[:1] or [say("class.unreadable")]) + reasons
        if self.status == "grader_error":
            return reasons or [say("class.grader_error")]
        return reasons

    @property
    def earned(self) -> float:
        """The total before any late penalty."""
        return round(sum(map(self.score_of, self.result.exercises | self.marks)), 2)

    @property
    def score(self) -> float | None:
        if (tested := self.result.score) is None or self.needs_newer_python:
            return None
        return round((self.earned if self.marks else tested) * (1 - self.penalty_percent / 100), 2)

    def for_student(self) -> "Grade":
        return replace(self, result=self.result.for_student(), attention=[])

    def public_only(self) -> "Grade":
        return Grade(self.result.public_only())


@dataclass
class ListedTest:
    name: str
    """Its node id. For a file that did not load, the file's path."""
    title: Text
    outcome: Literal["passed", "failed", "skipped"]
    reason: str = ""
    """Why it did not pass."""
    problem: str | None = None
    """For its author, if it failed: where, and what to write instead."""
    seconds: float = 0
    """How long the reference worked for it."""
    uses_student: bool = False
    """Whether it asked anything of the reference, once its file had loaded."""
    case: int = 0
    """Its place among its function's sets of parameters, whose names may vary with the student."""
    weight: float | None = None
    """This and the rest are what the decorators of gradescope-utils say."""
    number: str | None = None
    visibility: str | None = None
    error_message: str | None = None
