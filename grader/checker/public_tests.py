"""Run the public tests on a student's machine, with the grader's own code."""

import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import takewhile
from typing import Any
from unittest.mock import patch

from grader.checker import display
from grader.checker.display import CheckerError, Report
from grader.checker.local import LocalProgram, assignment_folder, spec, working_in
from grader.checks.cell_tests import score_question
from grader.checks.hints import NameHints, defined_names
from grader.checks.marked import PUBLIC, MarkedSuite
from grader.checks.notebook import NotebookRun, NotebookTests
from grader.checks.precedent import Precedent
from grader.checks.remote import RemoteSession
from grader.checks.scoring import TestRunner
from grader.errors import InputError
from grader.guest.programs import FROM_LACK_OF_INPUT
from grader.intake.details import cell_details
from grader.master.model import CellTest, Master, MasterCell, Question, question_id
from grader.messages import pick, say
from grader.results import Cell, ExerciseResult
from grader.runner.places import Arranger

_MAX_ERRORS_SHOWN = 10
# A notebook's history lacks the cell that set the checker up.
_SET_UP = Cell(-1, "code", "check = submit = lambda *_, **__: None")


def run_public_tests(program: LocalProgram, language: str, wanted: Sequence[str]) -> Report:
    exercises = {each["id"]: each for each in spec()["exercise"]}
    wanted = [question_id(name) if isinstance(name, str) else "" for name in wanted]
    if not all(name in exercises for name in wanted):
        raise CheckerError(say("checker.no_exercise", names=", ".join(exercises)))
    suite = _collect()
    seconds = spec()["limits"]["test_seconds"]

    def in_words(test: Any, result: Any) -> dict[str, Any]:
        title, note = pick(test.title, language), pick(result.note or {}, language)
        check = {"title": title, "outcome": result.outcome, "reason": note}
        if result.failure:
            check |= display.failure_in_words(result.failure, program.is_script, language)
        return check

    report: Report = {"exercises": {}}
    with program.running():
        # There is no reference here, and nothing to gain by cheating.
        session = RemoteSession(program, Precedent(is_recording=True))
        results = {}
        if master := spec()["master"]:
            results = _run_master_tests(master, session, program, wanted or [*exercises], seconds)
        program.allow(0)
        errors = program.errors[:_MAX_ERRORS_SHOWN]
        defined = defined_names(session, seconds) or {}
        asked = [name for each in exercises.values() for name in each["names"]]
        name_hints = NameHints(defined, asked, program.sources)
        # In the spec's order, as in grading.
        chosen = [name for name in exercises if name in (wanted or exercises)]
        tests = suite.in_order(chosen, "public") if suite else []
        runs = TestRunner(suite, session, seconds).run(tests).items() if suite else ()
        if program.is_tested_whole:
            errors = [*takewhile(lambda each: not FROM_LACK_OF_INPUT.search(each[1]["en"]), errors)]
        report["notes"] = [
            display.at_place(say("checker.lost", why=why), place, program.is_script, language)
            for place, why in errors
        ]
        for name in wanted or exercises:
            exercise = exercises[name]
            found = name_hints.hints(exercise["names"], exercise["defines"], exercise["title"])
            hints = [hint.text for hint in found]
            checks = [in_words(test, run) for test, run in runs if test.exercise == name]
            if result := results.get(name):
                checks = [in_words(each, each) for each in result.checks]
                # A later cell may have deleted a name, which was there in its time.
                hints *= any(each.outcome == "missing" for each in result.checks)
                hints += (hint.text for hint in result.hints)
            if not checks:
                missing = (each for each in exercise["names"] if each not in defined)
                hints += [say("checks.missing", name=each) for each in missing]
                is_manual = exercise["manual"]
                hints.append(say("checker.by_hand") if is_manual else say("checker.only_hidden"))
            report["exercises"][name] = {
                "title": pick(exercise["title"], language),
                "checks": checks,
                "hints": [pick(hint, language) for hint in hints],
            }
    return report


@cache
def _collect() -> MarkedSuite | None:
    """The suite, if any. The student's modules are hidden meanwhile, in case names clash."""
    folder = assignment_folder()
    if not (folder / PUBLIC).exists():
        return None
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
            return MarkedSuite(folder, {each["id"]: each["names"] for each in spec()["exercise"]})
    except InputError as error:
        raise CheckerError(say("checker.tests_do_not_load", error=str(error))) from None
    finally:
        take_out()
        sys.modules.update(theirs)


def _run_master_tests(
    public: dict[str, Any],
    session: RemoteSession,
    program: LocalProgram,
    wanted: Sequence[str],
    seconds: float,
) -> dict[str, ExerciseResult]:
    """A live notebook is tested as it stands. Any other is run, with each test at its place."""
    master = _as_master(public)
    questions = [each for each in master.questions if each.id in wanted]
    if program.is_live:
        places = {test.place: 0 for each in questions for test in each.tests}
    else:
        arrangement = Arranger(master).arrange(program.work, cell_details(program.work))
        program.cells = [_SET_UP, *arrangement.cells]
        places = {name: place + 1 for name, place in arrangement.places.items()}
    run = NotebookRun(NotebookTests(master), session, places, seconds)
    real_otter = sys.modules.get("otter")  # The arranged cells put a harmless one in its place.
    try:
        run.run_public(len(program.cells))
    finally:
        with suppress(KeyError):
            del sys.modules["otter"]
        sys.modules.update({"otter": real_otter} if real_otter else {})
    return {each.id: score_question(each, run.verdicts) for each in questions}


def _as_master(public: dict[str, Any]) -> Master:
    cells = (MasterCell(**each) for each in public["cells"])
    questions = (
        Question(
            each["id"],
            each["points"],
            tuple(each["answers"]),
            tuple(CellTest(**test) for test in each["tests"]),
            each["manual"],
        )
        for each in public["questions"]
    )
    return Master(public["dialect"], tuple(cells), tuple(questions))
