"""The one path from a submission to a result. A worker holds one Grader."""

import asyncio
import signal
from types import FrameType

from grader.assignment import Assignment
from grader.checks.scoring import BrokenTest, Scheme, Scoring
from grader.intake.main_file import open_submission
from grader.intake.submission import Submission, Unreadable, Work
from grader.messages import say
from grader.results import Result
from grader.runner.program import SandboxedProgram
from grader.sandbox.process import WarmProcess

# A test's own code gets this many times the student's time, before it counts as stuck.
_TESTS_OWN_TIME = 10


class Grader:
    """Raises GraderFault when the machine fails it, after which it is not to be used again."""

    def __init__(self, assignment: Assignment, warm: WarmProcess) -> None:
        self._assignment = assignment
        self._warm = warm
        self._scheme = Scheme(assignment)
        self._data = assignment.data_files()
        self._loop = asyncio.new_event_loop()
        self._passed: dict[bool, set[str]] = {}
        signal.signal(signal.SIGVTALRM, _stop_a_stuck_test)

    def grade(self, submission: Submission, *, public_only: bool = False) -> Result:
        """With `public_only`, neither the result nor the time taken depends on a hidden test."""
        try:
            work = open_submission(submission, self._assignment.spec.names)
        except Unreadable as unreadable:
            return Result(submission.id, "unreadable", notes=[unreadable.why])
        try:
            result, doubtful = self._mark(submission.id, work, public_only)
            for name, error in doubtful.items():
                if name not in self._passed_by_the_solution(public_only):
                    raise BrokenTest(error)
                result.attention.append(say("checks.test_error", error=error))
        except BrokenTest as broken:
            return Result.grader_error(submission.id, str(broken))
        return result.public_only() if public_only else result

    def _mark(self, student: str, work: Work, public_only: bool) -> tuple[Result, dict[str, str]]:
        spec = self._assignment.spec
        answers = [each.names for each in spec.exercises]
        program = SandboxedProgram(self._warm, self._loop, work, self._data, spec.limits, answers)
        marking = Scoring(self._scheme, program, _time_the_test)
        try:
            program.run()
            prose = [cell.source for cell in work.cells if cell.kind == "markdown"]
            marking.mark(prose, public_only=public_only)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
            program.close()
        result = Result(
            student,
            "graded",
            marking.exercises,
            work.main_file,
            work.is_script,
            program.cells,
            work.notes,
            [*work.attention, *program.attention, *marking.attention],
        )
        return result, marking.doubtful

    def _passed_by_the_solution(self, public_only: bool) -> set[str]:
        """A test that the solution passes is sound, so an error in it comes from the answer."""
        if public_only not in self._passed and self._assignment.solutions:
            path = self._assignment.solutions[0]
            solution = Submission("solution", {path.name: path.read_bytes()})
            work = open_submission(solution, self._assignment.spec.names)
            checks = self._mark(solution.id, work, public_only)[0].checks
            self._passed[public_only] = {each.name for each in checks if each.outcome == "passed"}
        return self._passed.get(public_only, set())


def _time_the_test(students_seconds: float) -> None:
    signal.setitimer(signal.ITIMER_VIRTUAL, _TESTS_OWN_TIME * max(students_seconds, 2))


def _stop_a_stuck_test(_number: int, _frame: FrameType | None) -> None:
    raise TimeoutError("the test's own code did not finish")
