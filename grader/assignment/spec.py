"""The shape of assignment.toml."""

from datetime import datetime
from typing import Annotated, Literal, TypeAlias

from msgspec import Meta, Struct, field

from grader.messages import Text, verbatim

Positive: TypeAlias = Annotated[float, Meta(gt=0, le=1e6)]
Count: TypeAlias = Annotated[int, Meta(gt=0, le=1_000_000)]
Identifier: TypeAlias = Annotated[str, Meta(pattern=r"^[\w-]+$")]
Language: TypeAlias = Literal["ko", "en"]
Wording: TypeAlias = str | dict[Language, str]


class Section(Struct, forbid_unknown_fields=True):
    """A misspelt key is an error, never a silent default."""


class Limits(Section):
    """Times are CPU seconds."""

    statement_seconds: Positive = 5
    test_seconds: Positive = 2
    submission_seconds: Positive = 60
    memory_mb: Count = 1024
    disk_mb: Count = 100
    output_kb: Annotated[int, Meta(gt=0, le=2000)] = 1000


class Deadline(Section):
    at: datetime
    """As the clock shows it in `timezone`."""
    timezone: str
    penalty_percent_per_day: Annotated[float, Meta(ge=0, le=100)] = 0


class Criterion(Section):
    """One line of the rubric for a written answer."""

    wording: Wording = field(name="text")
    points: Positive

    @property
    def text(self) -> Text:
        return _as_text(self.wording)


class Exercise(Section):
    id: Identifier
    points: Positive
    wording: Wording = field(name="title", default="")
    defines: list[str] = []
    """What the student writes: a name, or a signature such as "AND(x1, x2)"."""
    manual: bool = False
    """Staff mark it by hand. The answer is the string in the name that it defines."""
    rubric: list[Criterion] = []

    @property
    def title(self) -> Text:
        return _as_text(self.wording or self.id)

    @property
    def names(self) -> list[str]:
        return [each.removeprefix("class ").partition("(")[0].strip() for each in self.defines]


class TableSpec(Section):
    """A truth table. Its rule is: the larger label where w·x + b > threshold."""

    rows: Annotated[list[list[int | float]], Meta(min_length=1)]
    """Each row is the inputs, then the label."""
    threshold: int | float = 0
    wording: Wording = field(name="title", default="")

    @property
    def title(self) -> Text | None:
        return _as_text(self.wording) if self.wording else None


class Spec(Section):
    wording: Wording = field(name="title")
    exercises: Annotated[list[Exercise], Meta(min_length=1)] = field(name="exercise")
    language: Language = "en"
    packages: list[str] = []
    """Modules to import once, in the warm process, instead of once for each student."""
    limits: Limits = field(default_factory=Limits)
    deadline: Deadline | None = None
    max_attempts: Count = 100
    """How many times a student may hand in through the service."""
    draft: bool = False
    """The service leaves it out."""
    tables: dict[Identifier, TableSpec] = {}

    @property
    def title(self) -> Text:
        return _as_text(self.wording)

    @property
    def max_score(self) -> float:
        return round(sum(exercise.points for exercise in self.exercises), 2)

    @property
    def names(self) -> list[str]:
        return [name for exercise in self.exercises for name in exercise.names]


def _as_text(wording: Wording) -> Text:
    if isinstance(wording, str):
        return verbatim(wording)
    return dict(wording.items())
