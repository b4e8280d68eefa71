"""A course as it lies on disk: the shapes of assignment.toml and course.toml, and their loading."""

import keyword
import math
import re
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from posixpath import basename, dirname
from sys import float_info
from typing import Annotated, Any, Literal, TypeAlias, TypeVar, get_args
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, Struct, field

from grader.errors import InputError
from grader.files import contents_under, files_under, matches
from grader.master.model import Master, Question
from grader.master.read import load_master
from grader.messages import Text, say, verbatim
from grader.source import split_blocks

SPEC_FILE = "assignment.toml"
SEED_FILE = "assignments/seed.txt"
COURSE_FILE = "assignments/course.toml"

Positive: TypeAlias = Annotated[float, Meta(gt=0, le=1e6)]
Count: TypeAlias = Annotated[int, Meta(gt=0, le=1_000_000)]
Whole: TypeAlias = Annotated[int, Meta(ge=0, le=1_000_000)]
Percent: TypeAlias = Annotated[float, Meta(ge=0, le=100)]
Identifier: TypeAlias = Annotated[str, Meta(pattern=r"^[\w-]+$")]
Language: TypeAlias = Literal["ko", "en"]
Wording: TypeAlias = str | dict[Language, str]
Title: TypeAlias = Annotated[Wording, 'title = "Sums", or title = { ko = "합계", en = "Sums" }']
Finite: TypeAlias = int | Annotated[float, Meta(ge=-float_info.max, le=float_info.max)]
Row: TypeAlias = Annotated[list[Finite], Meta(min_length=2)]
Exercises: TypeAlias = Annotated[list["Exercise"], Meta(min_length=1)]


class SpecSection(Struct, forbid_unknown_fields=True):
    """A misspelt key is an error. The message shows the key's annotated example, or its default."""


class Limits(SpecSection):
    """Times are CPU seconds."""

    statement_seconds: Positive = 5
    test_seconds: Positive = 2
    submission_seconds: Positive = 60
    memory_mb: Count = 1024
    disk_mb: Count = 100
    output_kb: Annotated[int, Meta(gt=0, le=2000)] = 1000


class Deadline(SpecSection):
    at: Annotated[datetime, Meta(tz=False), "at = 2027-03-15T23:59:00, with no quotes or offset"]
    """As the clock shows it in `timezone`."""
    timezone: Annotated[str, 'timezone = "Asia/Seoul"']
    penalty_percent_per_day: Percent = 0
    max_penalty_percent: Percent = 100
    grace_minutes: Whole = 0
    max_late_days: Annotated[Whole | None, "max_late_days = 2"] = None
    """How many of the course's late days a student may spend here."""
    assumed_days_late: Annotated[Whole, "assumed_days_late = 1"] = 0
    """For work that the LMS calls late without giving a time."""


class Criterion(SpecSection):
    """One line of the rubric for a written answer."""

    wording: Wording = field(name="text")
    points: Positive

    @property
    def text(self) -> Text:
        return _as_text(self.wording)


class Exercise(SpecSection):
    id: Annotated[Identifier, 'id = "mean_2", with only letters, digits, _ and -']
    points: Annotated[Positive, "points = 5"]
    wording: Title = field(name="title", default="")
    defines: Annotated[list[str], 'defines = ["total", "mean(values)", "class Layer"]'] = []
    manual: Annotated[bool, "manual = true"] = False
    """Staff mark it by hand. The answer is the string in the name that it defines."""
    rubric: Annotated[list[Criterion], 'rubric = [{ text = "Gives a reason", points = 2 }]'] = []
    extra_credit: Annotated[bool, "extra_credit = true"] = False
    """Its points add to the score, and not to the maximum."""
    tests: Annotated[list[str], 'tests = ["test_sums.py::TestMean"]'] = []
    """Patterns for its tests in a `[suite]`. A test belongs to the first exercise that matches."""

    @property
    def title(self) -> Text:
        title = _as_text(self.wording or self.id)
        return say("page.extra_credit", title=title) if self.extra_credit else title

    @property
    def names(self) -> list[str]:
        return [each.removeprefix("class ").partition("(")[0].strip() for each in self.defines]


class SuiteSpec(SpecSection):
    """Tests that were written for plain pytest. They lie in the assignment's folder `suite/`."""

    student: Annotated[list[str], Meta(min_length=1), 'student = ["sums.py"]']
    """The modules and packages that students write, by their paths in that folder."""
    given: Annotated[list[str], 'given = ["words.txt", "data/*"]'] = []
    """Patterns for the files there that students get, and that their code can read."""
    hidden: Annotated[list[str], 'hidden = ["test_more.py", "test_sums.py::test_large"]'] = []
    """Patterns for the tests that students do not get, and for given files that only those use."""
    collect: Annotated[list[str], 'collect = ["tests.py", "examples.txt"]'] = []
    """The files with tests or doctests. With none, pytest finds them by their names."""
    left_out: Annotated[list[str], 'left_out = ["test_sums.py::test_network"]'] = []
    """Patterns for the tests that take no part in the grade."""


class NotebookSpec(SpecSection):
    """One notebook, in nbgrader's format or Otter's, holds the text, solutions and tests."""

    master: Annotated[str, Meta(pattern=r"^([^/.][^/]*/)*[^/]+\.ipynb$"), 'master = "lab.ipynb"']
    """It lies in a subfolder if its code reaches out of its own, as with `../data/x.csv`."""
    given: Annotated[list[str], 'given = ["data", "helpers.py"]'] = []
    """Patterns for the assignment's files that students get, and that their code can read."""


class TableSpec(SpecSection):
    """A truth table. Its rule is: the larger label where w·x + b > threshold."""

    rows: Annotated[list[Row], Meta(min_length=1), "rows = [[0, 0, 0], [1, 1, 1]]"]
    """Each row is the inputs, then the label."""
    threshold: Finite = 0
    wording: Title = field(name="title", default="")

    @property
    def title(self) -> Text | None:
        return _as_text(self.wording) if self.wording else None


class Spec(SpecSection):
    wording: Title = field(name="title")
    exercises: Annotated[Exercises, "[[exercise]] above each exercise"] = field(name="exercise")
    language: Annotated[Language, 'language = "ko", or "en"'] = "en"
    packages: Annotated[list[str], 'packages = ["pandas"]'] = []
    """Modules to import once, in the warm process, instead of once for each student."""
    limits: Annotated[Limits, "[limits] above the limits"] = field(default_factory=Limits)
    deadline: Annotated[Deadline | None, "[deadline] above `at` and `timezone`"] = None
    max_attempts: Count = 100
    """How many times a student may hand in through the service."""
    max_group: Annotated[Count, "max_group = 2"] = 1
    """How many students may share one submission."""
    draft: Annotated[bool, "draft = true"] = False
    """The service leaves it out."""
    tables: Annotated[dict[Identifier, TableSpec], "[tables.NAME] above each table"] = {}
    suite: Annotated[SuiteSpec | None, "[suite] above `student`"] = None
    notebook: Annotated[NotebookSpec | None, "[notebook] above `master`"] = None

    @property
    def title(self) -> Text:
        return _as_text(self.wording)

    @property
    def max_score(self) -> float:
        return round(sum(each.points for each in self.exercises if not each.extra_credit), 2)

    @property
    def max_with_extra_credit(self) -> float:
        return round(sum(each.points for each in self.exercises), 2)

    @property
    def names(self) -> list[str]:
        return [name for exercise in self.exercises for name in exercise.names]


class Category(SpecSection):
    """Assignments that together make up one share of the course's total."""

    wording: Title = field(name="title")
    assignments: Annotated[list[str], Meta(min_length=1), 'assignments = ["sums", "lab*"]']
    weight: Annotated[Positive, "weight = 40"]
    drop_lowest: Annotated[Whole, "drop_lowest = 1"] = 0

    @property
    def title(self) -> Text:
        return _as_text(self.wording)


class CourseSpec(SpecSection):
    late_days: Annotated[Whole, "late_days = 3"] = 0
    """How many each student may spend over the whole course."""
    categories: Annotated[list[Category], "[[category]] above each category"] = field(
        name="category", default=[]
    )


def _as_text(wording: Wording) -> Text:
    return verbatim(wording) if isinstance(wording, str) else dict(wording.items())


@dataclass(frozen=True)
class Assignment:
    course: Path
    name: str
    spec: Spec
    seed: str
    """The course's own value, from which hidden data is drawn."""
    gives_feedback: bool = True
    """Whether its diagnoses and pictures run. No grade depends on them."""
    master: Master | None = None
    """What the spec's `[notebook]` names. The spec's exercises are then its questions."""

    @property
    def folder(self) -> Path:
        return self.course / "assignments" / self.name

    @property
    def suite_folder(self) -> Path:
        return self.folder / "suite"

    @property
    def subfolder(self) -> str:
        """The one in which the master lies, and so in which a student's copy of it runs."""
        return dirname(self.spec.notebook.master) if self.spec.notebook else ""

    @property
    def solution_folder(self) -> Path:
        return self.course / "solutions" / self.name

    def solutions(self) -> dict[str, dict[str, bytes]]:
        """For solution.py and solution.ipynb, if there: that file and its helpers, by path."""
        if self.master and (notebook := self.spec.notebook):
            # Beside the notebook, students may write modules. The solution's own lie in its folder.
            files = _matching(self.solution_folder, ["*.py"]).items()
            modules = {name: data for name, data in files if not name.startswith("sample_class/")}
            main = basename(notebook.master)
            return {main: {main: self.master.reference(), **modules}}
        if suite := self.spec.suite:
            return {"solution": _matching(self.solution_folder, suite.student)}
        mains = (self.solution_folder / name for name in ("solution.py", "solution.ipynb"))
        return {main.name: _with_helpers(main) for main in mains if main.is_file()}

    def data_files(self) -> dict[str, bytes]:
        """What students get beside their own files, by path: everything under data/."""
        if notebook := self.spec.notebook:
            files = _matching(self.folder, notebook.given).items()
            return {name: data for name, data in files if name not in (notebook.master, SPEC_FILE)}
        if suite := self.spec.suite:
            return _matching(self.suite_folder, suite.given)
        return {f"data/{name}": data for name, data in contents_under(self.folder / "data").items()}

    def files(self) -> list[Path]:
        """Every file of the course on which a grade for this assignment can depend."""
        paths = (self.solution_folder / name for each in self.solutions().values() for name in each)
        own = set(filter(Path.is_file, paths))  # A master's reference is no file.
        shared = [*sorted(self.folder.parent.glob("[!.]*.py")), self.course / SEED_FILE]
        return [*files_under(self.folder), *sorted(own), *filter(Path.is_file, shared)]


def _matching(folder: Path, patterns: list[str]) -> dict[str, bytes]:
    paths = {path.relative_to(folder).as_posix(): path for path in files_under(folder)}
    return {name: path.read_bytes() for name, path in paths.items() if matches(name, patterns)}


def _with_helpers(main: Path) -> dict[str, bytes]:
    """Only what its code imports or quotes, since a draft beside it could be graded instead."""
    files, reserved = [main], (main.stem, "sample_class")
    beside = {path for path in main.parent.iterdir() if path.stem not in reserved}
    for file in files:
        code = file.read_text("utf-8", "replace") if file.suffix in (".py", ".ipynb") else ""
        for path in sorted(beside):
            name = re.escape(path.name.removesuffix(".py")) + r"(\.py)?"
            if re.search(rf"""(from|import|%run) ([\w. ]+,)* *{name}\b|["'/]{name}["'/\\]""", code):
                beside.remove(path)
                files += [path] if path.is_file() else files_under(path)
    return {path.relative_to(main.parent).as_posix(): path.read_bytes() for path in files}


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
    file, seed_file = f"assignments/{name}/{SPEC_FILE}", course / SEED_FILE
    document, master = _read_toml(course, file), None
    if "notebook" in document:
        spec, master = _with_master(course, file, document)
    else:
        spec = _convert(document, file, Spec)
    if mistake := next(_mistakes(spec), None):
        raise InputError(f"{file}: {mistake}.")
    seed = seed_file.read_bytes().decode("utf-8-sig", "replace") if seed_file.is_file() else ""
    return Assignment(course.resolve(), name, spec, seed.strip(), master=master)


def _with_master(course: Path, file: str, document: dict[str, Any]) -> tuple[Spec, Master]:
    """The master's questions are the exercises. An `[[exercise]]` of the same id adds to one."""
    written = document.get("exercise") or [{"id": "_"}]
    if isinstance(written, list) and all(isinstance(each, dict) for each in written):
        if stated := {key for each in written for key in each} & {"points", "manual", "defines"}:
            raise InputError(f"{file}: the notebook decides `{min(stated)}`. Take it out here.")
        written = [{**each, "points": 1} for each in written]
    spec = _convert({**document, "exercise": written}, file, Spec)
    assert spec.notebook
    path = Path(file).parent / spec.notebook.master
    master = load_master(course / path, path.as_posix())
    added = {each.id: each for each in spec.exercises} if document.get("exercise") else {}
    spec.exercises = [_exercise(master, it, added.pop(it.id, None)) for it in master.questions]
    if added:
        known = ", ".join(each.id for each in master.questions)
        raise InputError(f"{file}: the notebook has no question {min(added)!r}. It has: {known}.")
    return spec, master


def _exercise(master: Master, question: Question, added: Exercise | None) -> Exercise:
    exercise = added or Exercise(question.id, 1)
    exercise.points, exercise.manual = question.points, question.manual
    exercise.wording = exercise.wording or master.title_of(question)
    exercise.rubric = exercise.rubric or [Criterion(*each) for each in question.rubric]
    used = {word for test in question.tests for word in re.findall(r"\w+", test.code)}
    answers = (each for each in master.cells if each.id in question.answers and each.kind == "code")
    blocks = (block for each in answers for block in split_blocks(each.solution))
    wanted = (name for it in blocks for name in it.names if name in used and name.isidentifier())
    exercise.defines = [name for name in dict.fromkeys(wanted) if not keyword.iskeyword(name)]
    return exercise


def load_course_spec(course: Path) -> CourseSpec:
    is_there = (course / COURSE_FILE).exists()
    return _convert(_read_toml(course, COURSE_FILE) if is_there else {}, COURSE_FILE, CourseSpec)


Shape = TypeVar("Shape", bound=SpecSection)
Sections: TypeAlias = dict[str, type[SpecSection]]

_SECTIONS: dict[type[SpecSection], Sections] = {
    Spec: {
        "": Spec,
        "[[exercise]]": Exercise,
        "[limits]": Limits,
        "[deadline]": Deadline,
        "[suite]": SuiteSpec,
        "[notebook]": NotebookSpec,
        "[tables.NAME]": TableSpec,
    },
    CourseSpec: {"": CourseSpec, "[[category]]": Category},
}


def _read_toml(course: Path, file: str) -> dict[str, Any]:
    try:
        return tomllib.loads((course / file).read_text("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{file}: TOML must be UTF-8. Save it again as UTF-8.") from None
    except (tomllib.TOMLDecodeError, OSError, RecursionError) as error:
        raise InputError(f"{file}: {error}. Correct the TOML there.") from None


def _convert(document: dict[str, Any], file: str, shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(document, shape)
    except msgspec.ValidationError as error:
        raise InputError(f"{file}: {_with_hint(str(error), document, _SECTIONS[shape])}.") from None


def _with_hint(message: str, document: dict[str, Any], sections: Sections) -> str:
    """msgspec's account of a mistake, with the exercise that it is in and what to write."""
    place = "".join(re.findall(r"`\$([^`]*)`$", message))
    steps = re.findall(r"\.(\w+)", place) + re.findall(r"field `(.*?)`", message)
    section, key = steps[:2] if steps[1:] else ("", "".join(steps))
    at = re.match(r"\.exercise\[(\d+)\]", place)
    if at and isinstance(exercise := document["exercise"][int(at[1])], dict) and "id" in exercise:
        message = f"exercise {exercise['id']!r}: {message}"
    return f"{message.replace('`$.', '`')}. {_hint(section, key, sections)}"


def _hint(section: str, key: str, sections: Sections) -> str:
    kind = next((kind for heading, kind in sections.items() if section in heading), sections[""])
    keys = {each.encode_name: each for each in msgspec.structs.fields(kind)}
    homes = [heading for heading, kind in sections.items() if key in kind.__struct_encode_fields__]
    if homes and key not in keys:
        return f"Move it under {homes[0]}" if homes[0] else "Move it above the first [section]"
    if meant := "".join(get_close_matches(key.lower(), keys, 1)):
        examples = (each for each in get_args(keys[meant].type) if isinstance(each, str))
        return "Write " + next(examples, f"{meant} = {keys[meant].default}")
    return f"The keys there are: {', '.join(keys)}"


def _mistakes(spec: Spec) -> Iterator[str]:
    """Those that the types cannot rule out."""
    ids = [exercise.id for exercise in spec.exercises]
    for exercise in spec.exercises:
        if (count := ids.count(exercise.id)) > 1:
            yield f"{count} exercises have the id {exercise.id!r}. Give each its own"
        for mistake in _exercise_mistakes(exercise, spec):
            yield f"exercise {exercise.id!r}: {mistake}"
    if all(exercise.extra_credit for exercise in spec.exercises):
        yield "every exercise is extra credit, so there is no maximum. Make one of them required"
    for name, table in spec.tables.items():
        yield from (f"table {name!r}: {each}" for each in _table_mistakes(table))
    for module in spec.packages:
        package = module.partition(".")[0]
        if not package.isidentifier() or find_spec(package) is None:
            yield f"the package {package!r} is not installed. Install it, and list its import name"
    if deadline := spec.deadline:
        try:
            ZoneInfo(deadline.timezone)
        except (KeyError, ValueError, OSError):
            yield f'deadline: {deadline.timezone!r} is no time zone. Use one such as "Asia/Seoul"'


def _exercise_mistakes(exercise: Exercise, spec: Spec) -> Iterator[str]:
    for name in exercise.names:
        if not name.isidentifier() or keyword.iskeyword(name):
            yield f'{name!r} is no Python name. Write defines = ["total", "mean(values)"]'
    if exercise.manual and len(exercise.defines) != 1 and not spec.notebook:
        yield 'a written answer needs one name to hold it. Add defines = ["answer"]'
    if exercise.rubric and not exercise.manual:
        yield "only a written answer has a rubric. Add manual = true"
    total = sum(criterion.points for criterion in exercise.rubric)
    if exercise.rubric and not math.isclose(total, exercise.points):
        yield f"the rubric adds up to {total:g}. Make it add up to {exercise.points:g}"


def _table_mistakes(table: TableSpec) -> Iterator[str]:
    for number, row in enumerate(table.rows, 1):
        if len(row) != len(table.rows[0]):
            yield f"row {number} has {len(row)} values. Give every row its inputs, then its label"
    if len(labels := {row[-1] for row in table.rows}) != 2:
        yield f"the last column has {len(labels)} different labels. A table needs exactly two"
