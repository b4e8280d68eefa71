"""An assignment as it lies on disk: the shape of assignment.toml, and the loading of it."""

import keyword
import math
import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any, Literal, TypeAlias
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from msgspec import Meta, Struct, field

from grader.errors import InputError
from grader.files import files_under
from grader.messages import Text, verbatim

Positive: TypeAlias = Annotated[float, Meta(gt=0, le=1e6)]
Count: TypeAlias = Annotated[int, Meta(gt=0, le=1_000_000)]
Identifier: TypeAlias = Annotated[str, Meta(pattern=r"^[\w-]+$")]
Language: TypeAlias = Literal["ko", "en"]
Wording: TypeAlias = str | dict[Language, str]


class SpecSection(Struct, forbid_unknown_fields=True):
    """A misspelt key is an error, never a silent default."""


class Limits(SpecSection):
    """Times are CPU seconds."""

    statement_seconds: Positive = 5
    test_seconds: Positive = 2
    submission_seconds: Positive = 60
    memory_mb: Count = 1024
    disk_mb: Count = 100
    output_kb: Annotated[int, Meta(gt=0, le=2000)] = 1000


class Deadline(SpecSection):
    at: datetime
    """As the clock shows it in `timezone`."""
    timezone: str
    penalty_percent_per_day: Annotated[float, Meta(ge=0, le=100)] = 0


class Criterion(SpecSection):
    """One line of the rubric for a written answer."""

    wording: Wording = field(name="text")
    points: Positive

    @property
    def text(self) -> Text:
        return _as_text(self.wording)


class Exercise(SpecSection):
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


class TableSpec(SpecSection):
    """A truth table. Its rule is: the larger label where w·x + b > threshold."""

    rows: Annotated[list[list[int | float]], Meta(min_length=1)]
    """Each row is the inputs, then the label."""
    threshold: int | float = 0
    wording: Wording = field(name="title", default="")

    @property
    def title(self) -> Text | None:
        return _as_text(self.wording) if self.wording else None


class Spec(SpecSection):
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


_TITLE = 'title = "Sums", or title = { ko = "합계", en = "Sums" }'
# By the section that each belongs in. The empty name is the top of the file.
EXAMPLES = {
    "": {
        "title": _TITLE,
        "language": 'language = "ko", or "en"',
        "packages": 'packages = ["pandas"]',
        "max_attempts": "max_attempts = 100",
        "draft": "draft = true",
        "exercise": "[[exercise]] above each exercise",
        "limits": "[limits] above the limits",
        "deadline": "[deadline] above `at` and `timezone`",
        "tables": "[tables.NAME] above each table",
    },
    "exercise": {
        "id": 'id = "mean_2", with only letters, digits, _ and -',
        "points": "points = 5",
        "title": _TITLE,
        "defines": 'defines = ["total", "mean(values)", "class Layer"]',
        "manual": "manual = true",
        "rubric": 'rubric = [{ text = "Gives a reason", points = 2 }]',
    },
    "limits": {
        "statement_seconds": "statement_seconds = 5",
        "test_seconds": "test_seconds = 2",
        "submission_seconds": "submission_seconds = 60",
        "memory_mb": "memory_mb = 1024",
        "disk_mb": "disk_mb = 100",
        "output_kb": "output_kb = 1000",
    },
    "deadline": {
        "at": "at = 2027-03-15T23:59:00, with no quotes",
        "timezone": 'timezone = "Asia/Seoul"',
        "penalty_percent_per_day": "penalty_percent_per_day = 10",
    },
    "tables": {
        "rows": "rows = [[0, 0, 0], [1, 1, 1]]",
        "threshold": "threshold = 1",
        "title": _TITLE,
    },
}


def with_hint(message: str, document: dict[str, Any]) -> str:
    """msgspec's account of a mistake, with the exercise that it is in and what to write."""
    place = "".join(re.findall(r"`\$([^`]*)`$", message))
    steps = re.findall(r"\.(\w+)", place) + re.findall(r"field `(.*?)`", message)
    section, key = steps[:2] if steps[1:] else ("", "".join(steps))
    if at := re.match(r"\.exercise\[(\d+)\]", place):
        exercise = document["exercise"][int(at[1])]
        if isinstance(exercise, dict) and "id" in exercise:
            message = f"exercise {exercise['id']!r}: {message}"
    return f"{message.replace('`$.', '`')}. {_hint(section, key)}"


def _hint(section: str, key: str) -> str:
    examples = EXAMPLES.get(section, EXAMPLES[""])
    homes = [name for name, keys in EXAMPLES.items() if key in keys and key not in examples]
    for home in homes:
        heading = {"exercise": "[[exercise]]", "tables": "[tables.NAME]"}.get(home, f"[{home}]")
        return f"Move it under {heading}" if home else "Move it above the first [section]"
    for meant in get_close_matches(key.lower(), examples, 1):
        return f"Write {examples[meant]}"
    return f"The keys there are: {', '.join(examples)}"


SPEC_FILE = "assignment.toml"
SEED_FILE = "assignments/seed.txt"


@dataclass(frozen=True)
class Assignment:
    course: Path
    name: str
    spec: Spec
    seed: str
    """The course's own value, from which hidden data is drawn."""

    @property
    def folder(self) -> Path:
        return self.course / "assignments" / self.name

    @property
    def solution_folder(self) -> Path:
        return self.course / "solutions" / self.name

    @property
    def solutions(self) -> list[Path]:
        """The reference answers: solution.py, solution.ipynb or both."""
        candidates = (self.solution_folder / f"solution{suffix}" for suffix in (".py", ".ipynb"))
        return [path for path in candidates if path.is_file()]

    def data_files(self) -> dict[str, bytes]:
        """What students get beside their own files, by path: everything under data/."""
        return {
            path.relative_to(self.folder).as_posix(): path.read_bytes()
            for path in files_under(self.folder / "data")
        }

    def files(self) -> list[Path]:
        """Every file of the course on which a grade for this assignment can depend."""
        shared = [*sorted(self.folder.parent.glob("[!.]*.py")), self.course / SEED_FILE]
        return [*files_under(self.folder), *self.solutions, *filter(Path.is_file, shared)]


def assignment_names(course: Path) -> list[str]:
    return sorted(path.parent.name for path in course.glob(f"assignments/*/{SPEC_FILE}"))


def require_assignments(course: Path) -> list[str]:
    if not (names := assignment_names(course)):
        raise InputError(f"No assignments in {course}. Run this from a course's root folder.")
    return names


def load_assignment(course: Path, name: str) -> Assignment:
    name = name.rstrip("/").removeprefix("assignments/")
    if name not in (known := require_assignments(course)):
        raise InputError(f"No assignment named {name!r}. This course has: {', '.join(known)}.")
    seed = course / SEED_FILE
    return Assignment(
        course.resolve(),
        name,
        _read_spec(course, f"assignments/{name}/{SPEC_FILE}"),
        seed.read_bytes().decode("utf-8-sig", "replace").strip() if seed.is_file() else "",
    )


def _read_spec(course: Path, file: str) -> Spec:
    try:
        document = tomllib.loads((course / file).read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{file}: TOML must be UTF-8. Save it again as UTF-8.") from None
    except (tomllib.TOMLDecodeError, OSError, RecursionError) as error:
        raise InputError(f"{file}: {error}. Correct the TOML there.") from None
    try:
        spec = msgspec.convert(document, Spec)
    except msgspec.ValidationError as error:
        raise InputError(f"{file}: {with_hint(str(error), document)}.") from None
    for mistake in _mistakes(spec):
        raise InputError(f"{file}: {mistake}.")
    return spec


def _mistakes(spec: Spec) -> Iterator[str]:
    for repeated, count in Counter(exercise.id for exercise in spec.exercises).items():
        if count > 1:
            yield f"{count} exercises have the id {repeated!r}. Give each its own"
    for exercise in spec.exercises:
        yield from (f"exercise {exercise.id!r}: {each}" for each in _exercise_mistakes(exercise))
    for name, table in spec.tables.items():
        yield from (f"table {name!r}: {each}" for each in _table_mistakes(table))
    for module in spec.packages:
        package = module.partition(".")[0]
        if not package.isidentifier() or find_spec(package) is None:
            yield (
                f"the package {package!r} is not installed. Install it beside the grader, "
                "and list it by the name that `import` takes"
            )
    if spec.deadline:
        yield from _deadline_mistakes(spec.deadline)


def _exercise_mistakes(exercise: Exercise) -> Iterator[str]:
    for name in exercise.names:
        if not name.isidentifier() or keyword.iskeyword(name):
            yield f'{name!r} is no Python name. Write defines = ["total", "mean(values)"]'
    if exercise.manual and len(exercise.defines) != 1:
        yield 'a written answer needs one name to hold it. Add defines = ["answer"]'
    if exercise.rubric and not exercise.manual:
        yield "only a written answer has a rubric. Add manual = true"
    if exercise.rubric:
        total = sum(criterion.points for criterion in exercise.rubric)
        if not math.isclose(total, exercise.points):
            yield f"the rubric adds up to {total:g}. Make it add up to {exercise.points:g}"


def _table_mistakes(table: TableSpec) -> Iterator[str]:
    width = len(table.rows[0])
    for number, row in enumerate(table.rows, 1):
        if len(row) < 2 or len(row) != width:
            yield f"row {number} has {len(row)} values. Give every row its inputs, then its label"
        if not all(map(math.isfinite, row)):
            yield f"row {number} has a value that is not finite. Use ordinary numbers"
    if not math.isfinite(table.threshold):
        yield "the threshold is not finite. Use an ordinary number"
    if len(labels := {row[-1] for row in table.rows}) != 2:
        yield f"the last column has {len(labels)} different labels. A table needs exactly two"


def _deadline_mistakes(deadline: Deadline) -> Iterator[str]:
    if deadline.at.tzinfo:
        yield "deadline: write `at` without an offset, since `timezone` gives it"
    try:
        ZoneInfo(deadline.timezone)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        yield f'deadline: {deadline.timezone!r} is no time zone. Use a name such as "Asia/Seoul"'
