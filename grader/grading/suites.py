"""Run a suite of ordinary tests: once on the reference, then in a process for each student."""

import gc
import importlib
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grader.assignment import Assignment
from grader.checks.exposure import TEST_TOOLS, is_library
from grader.checks.ordinary import OrdinarySuite
from grader.checks.precedent import Precedent
from grader.checks.scoring import Scores, Scoring
from grader.grading.test_process import TestProcesses
from grader.listing import ListedTest
from grader.runner.modules import ImportedProgram
from grader.wire.protocol import Settings


@dataclass
class Survey:
    """What the run on the reference found."""

    listing: list[ListedTest]
    precedent: Precedent
    modules: list[str]
    """The libraries that the tests imported."""


class SuiteGrading:
    def __init__(
        self, assignment: Assignment, settings: Settings, on_start: Callable[[float], None]
    ) -> None:
        self._spec, self._on_start = assignment.spec, on_start
        self.suite = OrdinarySuite(assignment, Path(settings.scratch))
        self._processes = TestProcesses(settings, assignment.suite_folder)

    def survey(self, reference: ImportedProgram) -> Survey:
        def in_the_test_process(relayed: Any) -> Survey:
            before, precedent = set(sys.modules), Precedent(is_recording=True)
            session = self.suite.open_session(relayed, precedent, reference.is_notebook)
            listing = self.suite.survey(session, self._on_start, relayed.seconds_used)
            precedent.is_recording, precedent.is_known = False, True
            new = (name for name in list(sys.modules) if name not in before)
            return Survey(listing, precedent, list(filter(_is_installed, new)))

        return self._processes.run(reference, in_the_test_process, Survey)

    def prepare(self, survey: Survey) -> None:
        """Do once what each student's test process would otherwise do."""
        self.suite.plan(survey.listing)
        self._precedent = survey.precedent
        for name in survey.modules:
            with suppress(Exception):
                importlib.import_module(name)
        gc.freeze()  # The collector would otherwise copy their pages in every test process.

    def score(self, program: ImportedProgram, public_only: bool) -> Scores:
        def in_the_test_process(relayed: Any) -> Scores:
            session = self.suite.open_session(relayed, self._precedent, program.is_notebook)
            scoring = Scoring(self._spec, self.suite, session, self._on_start)
            return scoring.score([], public_only=public_only)

        return self._processes.run(program, in_the_test_process, Scores)


def _is_installed(name: str) -> bool:
    return is_library(name) or name.partition(".")[0] in TEST_TOOLS
