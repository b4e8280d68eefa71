"""Read what each collected function is for, and refuse a mistake before any student is graded."""

import ast
import inspect
import math
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

import pytest
from _pytest.skipping import evaluate_skip_marks

from grader.checks.suite import DIAGNOSES, HIDDEN, PUBLIC, parameters_of, shown_path
from grader.errors import InputError
from grader.messages import LANGUAGES, Text

Role: TypeAlias = Literal["public", "hidden", "diagnosis", "picture"]

_TRANSLATION = re.compile(rf"^\s*({'|'.join(LANGUAGES)}):", re.MULTILINE)


@dataclass
class Test:
    __test__ = False

    item: Any
    role: Role
    exercise: str
    title: Text
    points: float | None = None
    stand_ins: dict[str, Any] = field(default_factory=dict)


def read_tests(items: list[Any], exercises: Mapping[str, float]) -> list[Test]:
    tests = []
    for item in items:
        try:
            if not evaluate_skip_marks(item):
                tests.append(_read(item, exercises))
        except (ValueError, pytest.fail.Exception) as mistake:
            exercise = next(
                (f" (exercise {m.args[0]!r})" for m in item.iter_markers("exercise") if m.args), ""
            )
            words = " ".join(str(mistake).split())
            raise InputError(f"{shown_path(item.path)}: {item.name}{exercise} {words}.") from None
    return tests


def share_points(folder: Path, tests: list[Test], exercises: Mapping[str, float]) -> None:
    """Tests with no points of their own share what is left of their exercise's."""
    for exercise, total in exercises.items():
        own = [
            each
            for each in tests
            if each.exercise == exercise and each.role in ("public", "hidden")
        ]
        sharing = [each for each in own if each.points is None]
        left = total - sum(each.points or 0 for each in own)
        left = 0 if math.isclose(left, 0, abs_tol=1e-9) else left
        about = f"{shown_path(folder)}: exercise {exercise!r}"
        if not own:
            raise InputError(
                f'{about} has no test. Mark one with @pytest.mark.exercise("{exercise}"), '
                "or set manual = true."
            )
        if left < 0 or (left and not sharing):
            raise InputError(
                f"{about} is worth {total:g}, but its tests' points add up to {total - left:g}. "
                "Change `points=`, or leave it out to share them."
            )
        for test in sharing:
            test.points = left / len(sharing)


def refuse_lost_tests(folder: Path) -> None:
    """Tests that would silently never run."""
    for path in sorted(folder.glob("*.py")):
        if path.name in (PUBLIC, HIDDEN, DIAGNOSES):
            functions = (
                node
                for node in ast.parse(path.read_bytes()).body
                if isinstance(node, ast.FunctionDef)
            )
            for name, count in Counter(function.name for function in functions).items():
                if count > 1 and name != "_":
                    raise InputError(
                        f"{shown_path(path)}: {name} is defined {count} times. Rename one."
                    )
        elif path.name.startswith("test"):
            raise InputError(
                f"{shown_path(path)} is never run. Move its tests to {PUBLIC} or {HIDDEN}."
            )


def _read(item: Any, exercises: Mapping[str, float]) -> Test:
    role = _role(item)
    mark = item.get_closest_marker("exercise")
    if not mark or len(mark.args) != 1 or mark.kwargs.keys() - {"points"}:
        raise ValueError('needs a mark: @pytest.mark.exercise("id") or ("id", points=2)')
    if not isinstance(mark.args[0], str) or mark.args[0] not in exercises:
        raise ValueError(
            f"is for no tested exercise of the spec. Use one of: {', '.join(exercises)}"
        )
    points = mark.kwargs.get("points")
    if points is not None and not (isinstance(points, int | float) and points >= 0):
        raise ValueError("has odd points. Give a number, zero or more")
    if item.get_closest_marker("xfail"):
        raise ValueError("is marked xfail, which has no meaning for a grade. Remove the mark")
    if inspect.iscoroutinefunction(item.function):
        raise ValueError("is async. Make it a plain function")
    known = {*item._fixtureinfo.name2fixturedefs, "request"}
    for unknown in set(item.fixturenames) - known:
        raise ValueError(f"takes {unknown!r}, which is no fixture. Check its spelling")
    if role != "picture" and not {"student", "submission"} & set(item.fixturenames):
        raise ValueError(
            "looks at no student, so everyone would pass. Give it the `student` fixture"
        )
    if role == "diagnosis" and not item.function.__doc__:
        raise ValueError("has no docstring. Write the hint that the student should read")
    stand_ins = item.get_closest_marker("stand_ins")
    return Test(
        item, role, mark.args[0], _title(item), points, dict(stand_ins.kwargs) if stand_ins else {}
    )


def _role(item: Any) -> Role:
    is_test = item.name.startswith("test")
    if is_test == (item.path.name == DIAGNOSES):
        raise ValueError(
            f"is in the wrong file. {DIAGNOSES} holds diagnose_* and show_*, the others test_*"
        )
    if is_test:
        return "hidden" if item.path.name == HIDDEN else "public"
    return "diagnosis" if item.name.startswith("diagnose_") else "picture"


def _title(item: Any) -> Text:
    parameters = parameters_of(item)
    from_name = item.originalname.removeprefix("test").replace("_", " ")
    untagged, *tagged = _TRANSLATION.split(item.function.__doc__ or from_name)
    title = dict.fromkeys(LANGUAGES, untagged if untagged.strip() else "".join(tagged[1:2]))
    title.update(zip(tagged[::2], tagged[1::2], strict=True))

    def fill(words: str, language: str) -> str:
        def parameter(field: re.Match[str]) -> str:
            value = parameters.get(field[1], field[0])
            return str(value.get(language, value) if isinstance(value, dict) else value)

        return re.sub(r"\{(\w+)\}", parameter, " ".join(words.split()))

    return {language: fill(words, language) for language, words in title.items()}
