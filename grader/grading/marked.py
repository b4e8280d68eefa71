"""Run tests that were written for Grader: in the worker, unless they share a folder."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from grader.assignment import Assignment
from grader.checks.folder import SharedFolder
from grader.checks.precedent import Precedent
from grader.checks.remote import RemoteSession
from grader.checks.scoring import BrokenTest, Scores, Scoring, load_suite
from grader.errors import InputError
from grader.files import contents_under
from grader.intake.submission import Work
from grader.runner.program import SandboxedProgram, Start
from grader.wire.protocol import Settings


class MarkedGrading:
    def __init__(
        self, assignment: Assignment, settings: Settings, on_start: Callable[[float], None]
    ) -> None:
        self._assignment, self._on_start = assignment, on_start
        self._suite, self._precedent = load_suite(assignment), Precedent()
        self.sandbox_files = assignment.data_files()
        if self._suite.shares_files:
            from grader.grading.test_process import TestProcesses

            # The student can put a link in `tmp_path`, so whatever opens it must be confined.
            folder, self._suite.scratch = assignment.folder, Path(settings.scratch)
            self._shared = SharedFolder(folder, self._suite.scratch, contents_under(folder))
            self._processes = TestProcesses(settings, folder)

    def grade(
        self, work: Work, open_reference: Callable[[], Work], start: Start, public_only: bool
    ) -> tuple[SandboxedProgram, Scores]:
        graded = self._score(work, start, public_only)
        # Most tests never need to know what they did with the reference, so it is run only now.
        if self._precedent.was_missed and self._assignment.solutions():
            self._precedent = Precedent(is_recording=True)
            with suppress(InputError, BrokenTest):  # `verify` says what is wrong with it.
                self._score(open_reference(), start, public_only=False)
            self._precedent.is_recording, self._precedent.is_known = False, True
            return self._score(work, start, public_only)
        return graded

    def _score(
        self, work: Work, start: Start, public_only: bool
    ) -> tuple[SandboxedProgram, Scores]:
        prose = [cell.source for cell in work.cells if cell.kind == "markdown"]

        def score(program: Any) -> Scores:
            session = RemoteSession(program, self._precedent)
            scoring = Scoring(self._assignment.spec, self._suite, session, self._on_start)
            return scoring.score(prose, public_only=public_only)

        def in_the_test_process(relayed: Any) -> tuple[Scores | None, str, Precedent]:
            self._shared.enter(self._precedent, self.sandbox_files)
            os.chdir(self._assignment.folder)
            try:
                return score(relayed), "", self._precedent
            except BrokenTest as broken:
                return None, str(broken), self._precedent

        with start(work, SandboxedProgram) as program:
            if not self._suite.shares_files:
                return program, score(program)
            kind: Any = tuple[Scores | None, str, Precedent]
            scores, why, self._precedent = self._processes.run(program, in_the_test_process, kind)
        if not scores:
            raise BrokenTest(why)
        return program, scores
