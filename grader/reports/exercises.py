"""Each exercise as one reader is to see it: its tests together with what people decided."""

from dataclasses import dataclass, replace
from typing import Literal

from grader.assignment import Exercise, Spec
from grader.messages import Text
from grader.results import Check, ExerciseResult, Failure, Grade, Mark

State = Literal["full", "partial", "none", "waiting"]


@dataclass
class ExerciseView:
    exercise: Exercise
    tested: ExerciseResult
    score: float
    mark: Mark | None
    state: State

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
        """The failed checks. One that fails just as one shortly before does not say so again."""
        told = [check.failure for check in self.failed]
        return [
            (check, None if check.failure in told[max(0, index - 4) : index] else check.failure)
            for index, check in enumerate(self.failed)
        ]

    @property
    def second_tries(self) -> list[Text]:
        notes = {tuple(check.note.items()): check.note for check in self.passed if check.note}
        return list(notes.values())


def scored_entries(spec: Spec, grade: Grade) -> list[ExerciseView]:
    entries = []
    for exercise in spec.exercises:
        tested, mark = grade.result.exercises.get(exercise.id), grade.marks.get(exercise.id)
        if tested or mark:
            score = grade.score_of(exercise.id)
            waiting = exercise.id in grade.awaiting_marks
            state = "waiting" if waiting else _state(score, exercise.points)
            tested = tested or ExerciseResult(0, exercise.points, "missing")
            entries.append(ExerciseView(exercise, tested, score, mark, state))
    return entries


def public_entries(spec: Spec, grade: Grade) -> list[ExerciseView]:
    """With no scores to go by, an exercise is as good as its public checks.

    A written answer has none, but that it is blank is no secret.
    """
    entries = scored_entries(spec, grade)
    for entry in entries:
        checks = entry.tested.checks
        entry.state = _state(len(entry.passed), len(checks)) if checks else "waiting"
        if entry.exercise.manual and entry.exercise.id not in grade.awaiting_marks:
            entry.state, entry.tested = "none", replace(entry.tested, outcome="missing")
    return entries


def _state(earned: float, possible: float) -> State:
    return "full" if earned >= possible else "partial" if earned > 0 else "none"
