"""Run the public tests of a master notebook on a student's machine, with the grader's own code."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from grader.checker.local import LocalProgram
from grader.checks.cell_tests import score_question
from grader.checks.notebook import NotebookRun, NotebookTests
from grader.checks.remote import RemoteSession
from grader.intake.details import cell_details
from grader.intake.submission import Work
from grader.master.model import CellTest, Master, MasterCell, Question
from grader.results import Cell, ExerciseResult
from grader.runner.places import Arranger

# A notebook's history lacks the cell that set the checker up.
_SET_UP = Cell(-1, "code", "check = submit = lambda *_, **__: None")


def run_master_tests(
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
        work = Work("", program.is_script, program.cells, notebook=program.notebook)
        arrangement = Arranger(master).arrange(work, cell_details(work))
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
