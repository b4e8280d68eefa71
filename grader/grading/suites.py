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
from grader.checks.tracebacks import place_tracebacks
from grader.grading.preloads import known_modules_of_tests
from grader.grading.test_process import TestProcesses, import_for_tests, libraries_since
from grader.intake.submission import Work
from grader.results import Failure, ListedTest
from grader.runner.program import ImportedProgram, Start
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
        self._suite = OrdinarySuite(assignment, Path(settings.scratch))
        self._processes = TestProcesses(settings, assignment.suite_folder)
        import_for_tests(known_modules_of_tests(assignment.suite_folder))
        self._precedent: Precedent | None = None
        self.sandbox_files = self._suite.sandbox_files

    def survey(self, open_reference: Callable[[], Work], start: Start) -> Survey:
        def in_the_test_process(relayed: Any) -> Survey:
            before, precedent = set(sys.modules), Precedent(is_recording=True)
            session = self._suite.open_session(relayed, precedent, reference.is_notebook)
            listing = self._suite.survey(session, self._on_start, relayed.seconds_used)
            precedent.is_recording, precedent.is_known = False, True
            return Survey(listing, precedent, libraries_since(before))

        with start(open_reference(), ImportedProgram) as reference:
            return self._processes.run(reference, in_the_test_process, Survey)

    def grade(
        self, work: Work, open_reference: Callable[[], Work], start: Start, public_only: bool
    ) -> tuple[ImportedProgram, Scores]:
        if not self._precedent:
            survey = self.survey(open_reference, start)
            self._suite.plan(survey.listing)
            self._precedent = survey.precedent
            import_for_tests(survey.modules)
        precedent = self._precedent

        def in_the_test_process(relayed: Any) -> Scores:
            session = self._suite.open_session(relayed, precedent, program.is_notebook)
            scoring = Scoring(self._spec, self._suite, session, self._on_start)
            return scoring.score([], public_only=public_only)

        with start(work, ImportedProgram) as program:
            scores = self._processes.run(program, in_the_test_process, Scores)
        place_tracebacks(scores.exercises.values(), program.cells, work.main_file)
        failures = (check.failure for each in scores.exercises.values() for check in each.checks)
        program.explain_syntax_errors(
            [each.place for each in failures if each and each.place and _is_of_syntax(each)]
        )
        return program, scores


def _is_of_syntax(failure: Failure) -> bool:
    return bool(re.search(r"`(Syntax|Indentation|Tab)Error", failure.reason["en"]))
