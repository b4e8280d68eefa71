"""The end of every import: try the new assignment in a draft course, then move it into place."""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from sys import stdlib_module_names
from typing import Any

from grader.assignment import SEED_FILE, SPEC_FILE, Assignment, load_assignment
from grader.authoring.scaffold import check_new_name
from grader.errors import InputError
from grader.files import draft_beside
from grader.grading.pool import Pool
from grader.intake.submission import Submission
from grader.messages import pick
from grader.results import Result
from grader.source import imports

_LINES_SHOWN = 10


@dataclass
class Converted:
    """What a reader made of another tool's assignment."""

    files: dict[str, bytes]
    """By path under assignments/NAME, with the spec."""
    solution: dict[str, bytes] = field(default_factory=dict)
    """By path under solutions/NAME."""
    notes: list[str] = field(default_factory=list)
    """For the author: what could not be carried over."""
    missing_packages: list[str] = field(default_factory=list)


def add_assignment(course: Path, name: str, imported: Converted) -> list[str]:
    """Returns what to tell the author. Writes nothing unless the reference can be graded."""
    check_new_name(course, name)
    with draft_course(course, name, imported) as draft:
        with Pool(1, [course]) as pool:
            reference = Submission(*next(iter(draft.solutions().items())))
            result = pool.submit(draft, reference).result()
        most = sum(each.points for each in draft.spec.exercises if not each.manual)
        if result.status != "graded" or (most and not result.score):
            reasons = [pick(each, "en") for each in (*result.attention, *result.notes)]
            raise refusal(imported, _losses(result) or reasons)
        _move_in(draft, course)
    return [
        f"Wrote assignments/{name} and solutions/{name}.",
        *imported.notes,
        *_to_install(imported),
        f"The reference solution scores {result.score:g} of the {most:g} points that tests give.",
        *(f"  {each}" for each in _losses(result)),
        f"Look over assignments/{name}/{SPEC_FILE}, then run: grader verify {name}",
    ]


def refusal(imported: Converted, reasons: list[str]) -> InputError:
    lines = ["The reference solution earns no points, so nothing was written."]
    return InputError("\n  ".join([*lines, *_to_install(imported), *shortened(reasons)]))


@contextmanager
def draft_course(course: Path, name: str, imported: Converted) -> Iterator[Assignment]:
    """The assignment, in a course of its own that is deleted afterwards."""
    draft = draft_beside(course / name)
    files = {f"assignments/{name}/{path}": data for path, data in imported.files.items()}
    files |= {f"solutions/{name}/{path}": data for path, data in imported.solution.items()}
    if (course / SEED_FILE).is_file():
        files[SEED_FILE] = (course / SEED_FILE).read_bytes()
    try:
        (draft / "solutions" / name).mkdir(parents=True)
        for path, data in files.items():
            (draft / path).parent.mkdir(parents=True, exist_ok=True)
            (draft / path).write_bytes(data)
        yield load_assignment(draft, name)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _move_in(draft: Assignment, course: Path) -> None:
    """The assignment's folder goes last, since nothing reads a solution without it."""
    solution = course / "solutions" / draft.name
    solution.parent.mkdir(exist_ok=True)
    shutil.move(draft.solution_folder, solution)
    try:
        shutil.move(draft.folder, course / "assignments" / draft.name)
    except BaseException:
        shutil.rmtree(solution)
        raise


def _to_install(imported: Converted) -> list[str]:
    names = ", ".join(imported.missing_packages)
    return [f"It imports packages that are not installed: {names}. Install them."] if names else []


def _losses(result: Result) -> list[str]:
    losses = [
        f"{check.name}: {pick(check.failure.reason, 'en') if check.failure else check.outcome}"
        for check in result.checks
        if check.points and check.outcome != "passed"
    ]
    return shortened(losses)


def shortened(lines: list[str]) -> list[str]:
    more = len(lines) - _LINES_SHOWN
    return [*lines[:_LINES_SHOWN], f"and {more} more"] if more > 1 else lines


def packages_used(sources: Iterable[str], own_files: Iterable[str]) -> tuple[list[str], list[str]]:
    """The libraries that this code imports: those that are installed, and those that are not."""
    own = {part.removesuffix(".py") for path in own_files for part in path.split("/")}
    installed, missing = set(), set()
    for module in {module for source in sources for module in imports(source)}:
        package = module.partition(".")[0]
        if package.isidentifier() and package not in own | stdlib_module_names | {"__main__"}:
            installed.add(module) if find_spec(package) else missing.add(package)
    return sorted(installed), sorted(missing)


def toml_lines(values: Mapping[str, Any]) -> str:
    """`key = value` for each string, number, boolean or list. A long list has an item a line."""
    lines = []
    for key, value in values.items():
        text = json.dumps(value, ensure_ascii=False)
        if isinstance(value, list) and len(f"{key} = {text}") > 100:
            text = json.dumps(value, ensure_ascii=False, indent=4)
        lines.append(f"{key} = {text}\n".replace("\x7f", r"\u007f"))  # JSON leaves DEL bare.
    return "".join(lines)
