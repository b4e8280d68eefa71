"""Run the public tests through the grader's own examiner, and say how each went."""

import os
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any
from unittest.mock import patch

from grader.checker.display import Report
from grader.checker.problem import CheckerError
from grader.checker.program import LocalProgram
from grader.checker.surroundings import working_in
from grader.checks.examiner import Examiner, TestRun
from grader.checks.hints import NameHints, defined_names
from grader.checks.suite import PUBLIC, Suite, Test, read_tests
from grader.errors import InputError
from grader.messages import Text, pick, say
from grader.results import Place

_MAX_ERRORS_SHOWN = 10


def run_public_tests(
    folder: Path, spec: dict[str, Any], program: LocalProgram, language: str, wanted: Sequence[str]
) -> Report:
    exercises = {each["id"]: each for each in spec["exercise"]}
    for name in wanted:
        if not isinstance(name, str) or name not in exercises:
            raise CheckerError(say("checker.no_exercise", names=", ".join(exercises)))
    suite, tests = _collect(folder, tuple(exercises))
    seconds = spec["limits"]["test_seconds"]
    asked = [name for each in exercises.values() for name in each["names"]]
    words = _Words(language, program.is_script)
    found: dict[str, dict[str, Any]] = {}
    with program.running(folder / "data"):
        errors = program.errors[:_MAX_ERRORS_SHOWN]
        defined = defined_names(program, seconds) or {}
        evidence = NameHints(defined, asked, program.sources)
        for name in wanted or exercises:
            exercise = exercises[name]
            missing = [each for each in exercise["names"] if each not in defined]
            hints = evidence.hints(exercise["names"], exercise["defines"])
            found[name] = {
                "title": pick(exercise["title"], language),
                "checks": [
                    words.check(test, Examiner(suite, folder, program).examine(test, seconds))
                    for test in tests
                    if suite and test.exercise == name
                ],
                "hints": [pick(hint.text, language) for hint in hints],
            }
            if not found[name]["checks"]:
                found[name]["hints"] += words.unchecked(exercise, missing)
    return {
        "exercises": found,
        "notes": [words.at(place, say("checker.lost", why=why)) for place, why in errors],
    }


@cache
def _collect(folder: Path, exercises: tuple[str, ...]) -> tuple[Suite | None, list[Test]]:
    """The student may have modules of the same names as the tests', so neither sees the other's."""
    if not (folder / PUBLIC).exists():
        return None, []
    names = {path.stem for path in folder.iterdir() if path.suffix == ".py" or path.is_dir()}

    def take_out() -> dict[str, Any]:
        clashing = [name for name in sys.modules if name.partition(".")[0] in names]
        return {name: sys.modules.pop(name) for name in clashing}

    theirs = take_out()
    environment = {name: value for name, value in os.environ.items() if "PYTEST_" not in name}
    try:
        with (
            patch.multiple(
                sys, path=[*sys.path], meta_path=[*sys.meta_path], dont_write_bytecode=True
            ),
            patch.dict(os.environ, environment, clear=True),
            working_in(folder),
        ):
            suite = Suite(folder)
        return suite, read_tests(suite.items, dict.fromkeys(exercises, 0))
    except InputError as error:
        raise CheckerError(say("checker.tests_do_not_load", error=str(error))) from None
    finally:
        take_out()
        sys.modules.update(theirs)


class _Words:
    def __init__(self, language: str, is_script: bool) -> None:
        self._language, self._is_script = language, is_script

    def check(self, test: Test, attempt: TestRun) -> dict[str, Any]:
        check: dict[str, Any] = {"title": self._of(test.title), "outcome": attempt.outcome}
        check["reason"] = self._of(attempt.note or "")
        if failure := attempt.failure:
            check.update(reason=self.at(failure.place, failure.reason), printed=failure.printed)
            if grid := failure.grid:
                rows = [
                    list(map(self._of, grid.header)),
                    *(list(map(self._of, r)) for r in grid.rows),
                ]
                check.update(grid=rows, wrong=grid.wrong or [])
        return check

    def unchecked(self, exercise: dict[str, Any], missing: list[str]) -> list[str]:
        texts = [say("checks.missing", name=name) for name in missing]
        texts.append(say("checker.by_hand") if exercise["manual"] else say("checker.only_hidden"))
        return list(map(self._of, texts))

    def at(self, place: Place | None, text: Text) -> str:
        if not place:
            return self._of(text)
        return f"{self._of(text)} ({self._of(place.in_words(self._is_script))})"

    def _of(self, text: Text | str) -> str:
        return text if isinstance(text, str) else pick(text, self._language)
