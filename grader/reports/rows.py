"""The little that the class-wide files need to know of each student."""

from datetime import datetime

from msgspec import Struct

from grader.assignment import Spec
from grader.messages import Text, say
from grader.reports.exercises import awaits_mark
from grader.reports.html import clip, printable
from grader.results import Outcome, Standing, Status


class Score(Struct, array_like=True, gc=False):
    score: float | None
    outcome: Outcome
    by_hand: bool = False
    awaiting_mark: bool = False


class Mistake(Struct, array_like=True):
    exercise: str
    key: str
    text: Text


class Row(Struct):
    id: str
    name: str
    status: Status
    score: float | None
    """After marks by hand and any late penalty. None when the grader itself failed."""
    exercises: dict[str, Score]
    """Every exercise of the assignment, in its order."""
    submitted_at: datetime | None = None
    late: bool = False
    penalty_percent: float = 0
    mistakes: list[Mistake] = []
    attention: list[Text] = []


def row_of(spec: Spec, standing: Standing) -> Row:
    result = standing.result
    return Row(
        id=result.id,
        name=printable(standing.name),
        status=result.status,
        score=standing.score,
        exercises={
            exercise.id: Score(
                None if result.status == "grader_error" else standing.score_of(exercise.id),
                standing.outcome_of(exercise.id, exercise.points),
                by_hand=exercise.id in standing.marks,
                awaiting_mark=awaits_mark(exercise, standing),
            )
            for exercise in spec.exercises
        },
        submitted_at=standing.submitted_at,
        late=standing.late,
        penalty_percent=standing.penalty_percent,
        mistakes=[
            Mistake(name, hint.key, _short(hint.text))
            for name, exercise in result.exercises.items()
            for hint in exercise.hints
        ],
        attention=[_short(reason) for reason in attention_of(standing)[:10]],
    )


def attention_of(standing: Standing) -> list[Text]:
    """Every reason for staff to look at this student."""
    result = standing.result
    reasons = [*result.attention, *standing.attention]
    if result.status == "unreadable":
        return (result.notes[:1] or [say("class.unreadable")]) + reasons
    if result.status == "grader_error":
        return reasons or [say("class.grader_error")]
    return reasons


def _short(text: Text) -> Text:
    return {language: clip(words, 500) for language, words in text.items()}
