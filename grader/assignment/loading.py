"""Find an assignment in a course, and refuse a spec that has a mistake in it."""

import keyword
import math
import tomllib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from grader.assignment.cures import with_cure
from grader.assignment.spec import Deadline, Exercise, Spec, TableSpec
from grader.errors import InputError
from grader.files import files_under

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
        raise InputError(f"{file}: {with_cure(str(error), document)}.") from None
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
