"""The one path from a submission to a result. A worker holds one Grader."""

import asyncio
import signal
from functools import cached_property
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
        signal.signal(signal.SIGVTALRM, _stop_a_stuck_test)

    def grade(self, submission: Submission) -> Result:
        try:
            work = open_submission(submission, self._assignment.spec.names)
        except Unreadable as unreadable:
            return Result(submission.id, "unreadable", notes=[unreadable.why])
        try:
            result, doubtful = self._mark(submission.id, work)
            for name, error in doubtful.items():
                if name not in self._passed_by_the_solution:
                    raise BrokenTest(error)
                result.attention.append(say("checks.test_error", error=error))
        except BrokenTest as broken:
            return Result.grader_error(submission.id, str(broken))
        return result

    def _mark(self, student: str, work: Work) -> tuple[Result, dict[str, str]]:
        program = SandboxedProgram(
            self._warm, self._loop, work, self._data, self._assignment.spec.limits
        )
        marking = Scoring(self._scheme, program, _time_the_test)
        try:
            program.run()
            marking.mark([cell.source for cell in work.cells if cell.kind == "markdown"])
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

    @cached_property
    def _passed_by_the_solution(self) -> set[str]:
        """A test that the solution passes is sound, so an error in it comes from the answer."""
        for path in self._assignment.solutions[:1]:
            solution = Submission("solution", {path.name: path.read_bytes()})
            result, _ = self._mark(
                solution.id, open_submission(solution, self._assignment.spec.names)
            )
            return {check.name for check in result.checks if check.outcome == "passed"}
        return set()


def _time_the_test(students_seconds: float) -> None:
    signal.setitimer(signal.ITIMER_VIRTUAL, _TESTS_OWN_TIME * max(students_seconds, 2))


def _stop_a_stuck_test(_number: int, _frame: FrameType | None) -> None:
    raise TimeoutError("the test's own code did not finish")
