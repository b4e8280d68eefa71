"""Mark one program: every test, diagnosis and picture, in the order that keeps secrets.

Whatever can carry a student's own text to their page runs before the first hidden test.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from grader.assignment import Assignment, Exercise
from grader.checks.examiner import Examiner, TestRun
from grader.checks.failures import Missing, StudentError, describe, encodable
from grader.checks.hints import NameHints, defined_names
from grader.checks.remote import Program, RemoteSession
from grader.checks.suite import Role, Suite, Test, read_tests, refuse_lost_tests, share_points
from grader.guest.snapshots import AFTER_ITS_CELL
from grader.messages import Text, say
from grader.results import Check, ExerciseResult, Hint, worst_outcome
from grader.wire.tree import Stopped

_MAX_HINTS = 2
_MAX_WRITTEN = 20_000
_SHARE_OF_TIME_FOR_EXTRAS = 0.25


class BrokenTest(Exception):
    """A test failed by its own fault, so there is no grade to give."""


class Scheme:
    """An assignment's tests, collected and checked."""

    def __init__(self, assignment: Assignment) -> None:
        self.spec = assignment.spec
        self.folder: Path = assignment.folder
        self.suite = Suite(self.folder, assignment.seed)
        tested = {each.id: each.points for each in self.spec.exercises if not each.manual}
        refuse_lost_tests(self.folder)
        tests = read_tests(self.suite.items, tested)
        share_points(self.folder, tests, tested)
        self.tests: dict[tuple[str, Role], list[Test]] = defaultdict(list)
        for test in tests:
            self.tests[test.exercise, test.role].append(test)


class Scoring:
    def __init__(
        self, scheme: Scheme, link: Program, time_the_test: Callable[[float], None]
    ) -> None:
        """`time_the_test` hears the student's allowance, and stops a test that is stuck."""
        self._scheme, self._link, self._time_the_test = scheme, link, time_the_test
        self._examiner = Examiner(scheme.suite, scheme.folder, link)
        self._seconds = scheme.spec.limits.test_seconds
        self._passed_at: dict[str, int] = {}
        self.exercises = {
            each.id: ExerciseResult(0, each.points, "missing") for each in scheme.spec.exercises
        }
        self.attention: list[Text] = []
        self.doubtful: dict[str, str] = {}
        """Tests that raised, perhaps only because the answer was odd, with their errors."""

    def mark(self, prose: list[str], *, public_only: bool) -> None:
        spec = self._scheme.spec
        self._scheme.suite.forget_fixtures()
        self._hint_at_names(prose)
        for exercise in filter(lambda each: each.manual, spec.exercises):
            self._read_written_answer(exercise)
        tested = [each.id for each in spec.exercises if not each.manual]
        # Public tests come first, and so meet the same state as in the student's checker.
        for exercise_id in tested:
            self._test(exercise_id, "public")
        failed_in_public = set(filter(self._has_failed, tested))
        for exercise_id in tested:
            if exercise_id in failed_in_public:
                self._diagnose(exercise_id, public=True)
            if not public_only:
                self._draw(exercise_id)
        if public_only:
            return
        for exercise_id in tested:
            self._test(exercise_id, "hidden")
        for exercise_id in tested:
            if self._has_failed(exercise_id) and exercise_id not in failed_in_public:
                self._diagnose(exercise_id, public=False)  # Safe now: a hint is staff's own text.
            _add_up(self.exercises[exercise_id])

    def _has_failed(self, exercise: str) -> bool:
        return worst_outcome(self.exercises[exercise].checks) != "passed"

    def _hint_at_names(self, prose: list[str]) -> None:
        spec = self._scheme.spec
        defined = defined_names(self._link, self._seconds)
        if defined is None:
            return
        evidence = NameHints(defined, spec.names, self._link.sources, prose)
        for exercise in spec.exercises:
            self.exercises[exercise.id].hints += evidence.hints(exercise.names, exercise.defines)

    def _read_written_answer(self, exercise: Exercise) -> None:
        try:
            answer = RemoteSession(self._link, self._seconds).look_up(exercise.names[0])
        except (Missing, Stopped, StudentError):
            return
        text = answer.strip() if isinstance(answer, str) else describe(answer)
        if text and answer is not None:
            result = self.exercises[exercise.id]
            result.written, result.outcome = encodable(text[:_MAX_WRITTEN]), "failed"

    def _test(self, exercise: str, role: Role) -> None:
        for test in self._scheme.tests[exercise, role]:
            self._time_the_test(self._seconds)
            attempt = self._examiner.examine(test, self._seconds)
            if attempt.test_error and not attempt.may_be_the_answers_fault:
                raise BrokenTest(attempt.test_error)
            if attempt.moment:
                self._passed_at[exercise] = attempt.moment
            if attempt.test_error:
                self.doubtful[test.item.nodeid] = attempt.test_error
            self.exercises[exercise].checks.append(_as_check(test, attempt))

    def _diagnose(self, exercise: str, *, public: bool) -> None:
        hints = self.exercises[exercise].hints
        if all(check.outcome == "missing" for check in self.exercises[exercise].checks):
            return
        for test, attempt in self._extras(exercise, "diagnosis"):
            if attempt.outcome == "passed" and all(hint.text != test.title for hint in hints):
                hints.append(Hint(test.item.originalname, test.title, public))
                if len(hints) >= _MAX_HINTS:
                    return

    def _draw(self, exercise: str) -> None:
        for _, attempt in self._extras(exercise, "picture"):
            self.exercises[exercise].exhibits.extend(attempt.exhibits)

    def _extras(self, exercise: str, role: Role) -> Iterator[tuple[Test, TestRun]]:
        # They look at the function that the student saw, not at what later globals made of it.
        moment = self._passed_at.get(exercise, AFTER_ITS_CELL if role == "diagnosis" else 0)
        seconds = self._seconds * _SHARE_OF_TIME_FOR_EXTRAS
        for test in self._scheme.tests[exercise, role]:
            self._time_the_test(seconds)
            attempt = self._examiner.try_once(test, seconds, moment=moment)
            if attempt.test_error and not attempt.may_be_the_answers_fault:
                self.attention.append(say("checks.diagnosis_error", error=attempt.test_error))
            yield test, attempt
            if attempt.outcome in ("timeout", "crashed"):
                return  # The others would only wait as long again.


def _add_up(exercise: ExerciseResult) -> None:
    counted = [check for check in exercise.checks if check.points]
    exercise.outcome = worst_outcome(counted)
    if exercise.outcome == "passed":
        exercise.score = exercise.max_score
    else:
        earned = sum(check.points for check in counted if check.outcome == "passed")
        exercise.score = max(0, min(round(earned, 2), round(exercise.max_score - 0.01, 2)))


def _as_check(test: Test, attempt: TestRun) -> Check:
    return Check(
        name=test.item.nodeid,
        title=test.title,
        hidden=test.role == "hidden",
        points=test.points or 0,
        outcome=attempt.outcome,
        failure=attempt.failure,
        note=attempt.note,
    )
