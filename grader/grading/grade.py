"""The one path from a submission to a result. A worker holds one Grader."""

import asyncio
import re
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from grader.assignment import Assignment, Spec
from grader.checks.hints import hint_at_missing_names
from grader.checks.scoring import BrokenTest, Scores
from grader.checks.tracebacks import place_tracebacks
from grader.errors import InputError
from grader.grading.autotests import with_autotests
from grader.grading.preloads import Preloader
from grader.intake.modules import opener
from grader.intake.submission import Submission, Unreadable, Work
from grader.messages import say
from grader.results import ListedTest, Result
from grader.runner.advice import OUR_PYTHON
from grader.runner.program import SandboxedProgram
from grader.runner.written import recover_string
from grader.sandbox.process import WarmProcess
from grader.source import without_comments

Running = TypeVar("Running", bound=SandboxedProgram)

# A test's own code gets this many times the student's time, before it counts as stuck.
_TESTS_OWN_TIME = 10


class Grader:
    """Raises GraderFault when the machine fails it, after which it is not to be used again."""

    def __init__(self, assignment: Assignment, warm: WarmProcess) -> None:
        assignment = with_autotests(assignment, lambda bare, probe: Grader(bare, warm).grade(probe))
        self._assignment, self._warm = assignment, warm
        self._preloader = Preloader(assignment, warm.settings.private)
        warm.preload(self._preloader.usual)  # It imports them while the tests are loaded.
        self._open = opener(assignment)
        self._loop = asyncio.new_event_loop()
        self._sound_tests = cache(self._passed_by_the_solution)
        self._grading = _grading_for(assignment)(assignment, warm.settings, _time_the_test)
        signal.signal(signal.SIGVTALRM, _stop_a_stuck_test)

    def list_tests(self) -> list[ListedTest]:
        """Those of a `[suite]`, with how the reference solution does in each."""
        listing: list[ListedTest] = self._grading.survey(
            self._open_reference, self._running
        ).listing
        return listing

    def _open_reference(self) -> Work:
        try:
            return self._open(Submission(*next(iter(self._assignment.solutions().items()))))
        except Unreadable as unreadable:
            raise InputError(f"The reference solution cannot be read: {unreadable}") from None

    def grade(self, submission: Submission, *, public_only: bool = False) -> Result:
        """With `public_only`, neither the result nor the time taken depends on a hidden test."""
        try:
            result, scoring = self._score(submission, public_only)
            # A blind test may still judge what earlier tests collected. The solution tells.
            for name, reason in scoring.blind.items():
                if self._assignment.solutions() and name not in self._sound_tests(public_only):
                    raise BrokenTest(reason)
            for name, error in scoring.doubtful.items():
                if name not in self._sound_tests(public_only):
                    raise BrokenTest(error)
                result.attention.append(say("checks.test_error", error=error))
        except Unreadable as unreadable:
            return Result(submission.id, "unreadable", notes=[unreadable.why])
        except BrokenTest as broken:
            return Result.grader_error(submission.id, str(broken))
        return result.public_only() if public_only else result

    @contextmanager
    def _running(
        self, work: Work, kind: type[Running], *, at_once: bool = True
    ) -> Iterator[Running]:
        spec = self._assignment.spec
        self._warm.preload(self._preloader.choose(work))
        answers = [each.names for each in spec.exercises]
        program = kind(
            self._warm, self._loop, work, self._grading.sandbox_files, spec.limits, answers
        )
        try:
            if at_once:
                program.run()
            yield program
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            program.close()

    def _score(self, submission: Submission, public_only: bool) -> tuple[Result, Scores]:
        spec, work = self._assignment.spec, self._open(submission)
        program, scoring = self._grading.grade(
            work, self._open_reference, self._running, public_only
        )
        result = Result(submission.id, "graded", scoring.exercises, work.main_file, work.is_script)
        result.cells, result.notes = program.cells, work.notes
        result.attention = [*work.attention, *program.attention, *scoring.attention]
        hint_at_missing_names(result, spec.names)
        place_tracebacks(result.exercises.values(), result.cells, result.main_file)
        for exercise in (each for each in spec.exercises if each.manual and each.names):
            recover_string(
                exercise.names[0], spec.names, result.cells, result.exercises[exercise.id]
            )
        if not public_only:
            _doubt_losses(result, program, spec)
        return result, scoring

    def _passed_by_the_solution(self, public_only: bool) -> set[str]:
        """A test that the solution passes is sound, so an error in it comes from the answer."""
        if not (solutions := self._assignment.solutions()):
            return set()
        try:
            result, _ = self._score(Submission(*next(iter(solutions.items()))), public_only)
        except Unreadable:  # That is no fault of the student's.
            return set()
        return {check.name for check in result.checks if check.outcome == "passed"}


def _grading_for(assignment: Assignment) -> Any:
    """A class with `sandbox_files` and `grade`. Only the one that is needed is imported."""
    if assignment.master:
        from grader.grading.notebooks import NotebookGrading

        return NotebookGrading
    if assignment.spec.suite:
        from grader.grading.suites import SuiteGrading

        return SuiteGrading
    from grader.grading.marked import MarkedGrading

    return MarkedGrading


def _doubt_losses(result: Result, program: SandboxedProgram, spec: Spec) -> None:
    """Tell staff of points that a limit or the grader's version of Python may have cost."""
    tested = [(each, result.exercises[each.id]) for each in spec.exercises]
    if not (lost := [(each, its) for each, its in tested if its.score < its.max_score]):
        return
    checks = [check for _, its in lost for check in its.checks if check.points]
    if any(check.outcome in ("timeout", "crashed") for check in checks):
        result.attention.append(say("runner.test_stopped"))
    if program.met_a_limit and any(its.written is None for _, its in lost):
        result.attention.append(say("runner.statement_stopped"))
    incidents = [each for cell in result.cells for each in cell.incidents]
    errors = [each.error for each in incidents]
    errors += (check.failure.reason["en"] for check in checks if check.failure)
    if any(each.kind == "newer_python" for each in incidents) or any(map(_is_newer_method, errors)):
        words = set(re.findall(r"\w+", without_comments("\n".join(program.sources))))
        for exercise, its in lost:
            # No version of Python would find an answer that the code never names.
            is_tried = not exercise.names or not words.isdisjoint(exercise.names)
            its.needs_newer_python = is_tried and its.written is None
        if any(its.needs_newer_python for _, its in lost):
            result.attention.insert(0, say("runner.held_for_python", ours=OUR_PYTHON))


def _is_newer_method(error: str) -> bool:
    """Unlike a library's function, a method cannot be recognised in the code."""
    methods = (
        r"'(int' object has no attribute 'is_integer|PosixPath' object has no attribute 'walk)'"
    )
    return sys.version_info < (3, 12) and bool(re.search(methods, error))


def _time_the_test(students_seconds: float) -> None:
    seconds = _TESTS_OWN_TIME * max(students_seconds, 2)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds, seconds)  # A subtest swallows the first.


def _stop_a_stuck_test(*_: object) -> None:
    raise TimeoutError("the test's own code did not finish")
