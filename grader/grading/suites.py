"""Run a suite of ordinary tests: once on the reference, then in a process for each student."""

import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from grader.assignment import Assignment
from grader.checks.ordinary import OrdinarySuite
from grader.checks.precedent import Precedent
from grader.checks.scoring import Scores, Scoring
from grader.grading.test_process import TestProcesses, import_for_tests, libraries_since
from grader.listing import ListedTest
from grader.results import Failure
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
            return Survey(listing, precedent, libraries_since(before))

        return self._processes.run(reference, in_the_test_process, Survey)

    def prepare(self, survey: Survey) -> None:
        """Do once what each student's test process would otherwise do."""
        self.suite.plan(survey.listing)
        self._precedent = survey.precedent
        import_for_tests(survey.modules)

    def score(self, program: ImportedProgram, public_only: bool) -> Scores:
        def in_the_test_process(relayed: Any) -> Scores:
            session = self.suite.open_session(relayed, self._precedent, program.is_notebook)
            scoring = Scoring(self._spec, self.suite, session, self._on_start)
            return scoring.score([], public_only=public_only)

        scores = self._processes.run(program, in_the_test_process, Scores)
        failures = (check.failure for each in scores.exercises.values() for check in each.checks)
        program.explain_syntax_errors(
            [each.place for each in failures if each and each.place and _is_of_syntax(each)]
        )
        return scores


def _is_of_syntax(failure: Failure) -> bool:
    return bool(re.search(r"`(Syntax|Indentation|Tab)Error", failure.reason["en"]))
