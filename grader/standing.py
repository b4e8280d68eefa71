"""A student's grade: the tests' result together with what people decided."""

from dataclasses import dataclass, field
from datetime import datetime

from grader.messages import Text
from grader.results import Outcome, Result


@dataclass
class Mark:
    """A score set by hand: an override, or the mark for a written answer."""

    score: float
    reason: str
    """The student reads this."""
    stale: bool = False
    """It was set before the attempt that now counts was handed in."""


@dataclass
class Standing:
    result: Result
    name: str = ""
    marks: dict[str, Mark] = field(default_factory=dict)
    submitted_at: datetime | None = None
    late: bool = False
    penalty_percent: float = 0
    attention: list[Text] = field(default_factory=list)
    """For staff, beside the result's own."""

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
    def earned(self) -> float:
        """The total before any late penalty."""
        return round(sum(map(self.score_of, self.result.exercises | self.marks)), 2)

    @property
    def score(self) -> float | None:
        if self.result.score is None:
            return None
        return round(self.earned * (1 - self.penalty_percent / 100), 2)
