"""Score one program: every test, diagnosis and picture, in the order that keeps secrets.

Whatever can carry a student's own text to their page runs before the first hidden test.
"""

import io
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import TYPE_CHECKING, Any, TypeAlias

from grader.checks.describing import describe, encodable
from grader.checks.failures import Missing, StudentError, explain, main_error
from grader.checks.fixtures import Inspection, Student
from grader.checks.hints import NameHints, defined_names
from grader.checks.lending import is_verdict
from grader.checks.marked import MarkedSuite
from grader.checks.remote import Opening, RemoteSession
from grader.checks.suite import Role, Suite, Test, Verdict, shown_path
from grader.errors import InputError
from grader.exhibits import Exhibit
from grader.guest.snapshots import AFTER_ITS_CELL
from grader.messages import Text, pick, say
from grader.results import Check, ExerciseResult, Failure, Hint, Outcome, worst_outcome
from grader.wire.tree import Stopped

if TYPE_CHECKING:  # Students' checkers carry this module, and not that one.
    from grader.assignment import Assignment, Exercise, Spec

_MAX_HINTS = 2
_MAX_PRINTED = 1000
_MAX_WRITTEN = 20_000
_SHARE_OF_TIME_FOR_EXTRAS = 0.25
# What a sound test can raise when an answer is not of the form that it expects.
_FROM_ODD_ANSWERS = (
    TypeError, ValueError, LookupError, AttributeError, ArithmeticError, StopIteration,
    RecursionError, MemoryError, TimeoutError,
)  # fmt: skip

# The answers that are replaced for a try. Each has 0 for the test's stand-in, or else the snapshot
# with which the student's own answer passed its tests.
Replaced: TypeAlias = frozenset[tuple[str, int]]


class BrokenTest(Exception):
    """A test failed by its own fault, so there is no grade to give."""


@dataclass
class TestRun:
    outcome: Outcome
    failure: Failure | None = None
    test_error: str | None = None
    """The test's own code raised this."""
    is_broken: bool = False
    """No answer, however odd, explains that error."""
    is_blind: bool = False
    """It failed without a look at the student's work, perhaps in its own set-up."""
    is_unsure: bool = False
    """As in a `RemoteSession`."""
    snapshot: int = 0
    """The one to which globals were rewound for this run, if any."""
    other_snapshots: list[int] = field(default_factory=list)
    """Those in which the globals that it used were different."""
    note: Text | None = None
    share: float | None = None
    """As in a `Verdict`."""
    error: BaseException | None = None
    place: str = ""
    """The line of the test at which it failed."""
    names: list[str] = field(default_factory=list)
    """As in a `Check`."""
    looked_up: set[str] = field(default_factory=set)
    exhibits: list[Exhibit] = field(default_factory=list)


@dataclass
class Scores:
    exercises: dict[str, ExerciseResult]
    attention: list[Text] = field(default_factory=list)
    doubtful: dict[str, str] = field(default_factory=dict)
    """Tests that raised, perhaps only because the answer was odd, with their errors."""
    blind: dict[str, str] = field(default_factory=dict)
    """Tests that failed without a look at the student's work, with their reasons."""


def load_suite(assignment: "Assignment") -> MarkedSuite:
    exercises = [each for each in assignment.spec.exercises if not each.manual]
    names = {each.id: each.names for each in exercises}
    suite = MarkedSuite(assignment.folder, names, assignment.seed)
    if not assignment.gives_feedback:
        suite.drop("diagnosis", "picture")
    for exercise in exercises:
        advice = f'Mark one with @pytest.mark.exercise("{exercise.id}")'
        share_points(suite, exercise, advice)
    return suite


def share_points(suite: Suite, exercise: "Exercise", how_to_add_a_test: str) -> None:
    """Tests with no points of their own share what is left of their exercise's."""
    tests = suite.select(exercise.id, "public", "hidden")
    sharing = sum(test.own_points is None for test in tests)
    given = sum(test.own_points or 0 for test in tests)
    left = 0 if math.isclose(given, exercise.points) else exercise.points - given
    about = f"{shown_path(suite.folder)}: exercise {exercise.id!r}"
    if not tests:
        raise InputError(f"{about} has no test. {how_to_add_a_test}, or set manual = true.")
    if left < 0 or (left and not sharing):
        raise InputError(
            f"{about} is worth {exercise.points:g}, but its tests' points add up to {given:g}. "
            "Change `points=`, or leave it out to share them."
        )
    for test in tests:
        test.points = left / sharing if test.own_points is None else test.own_points


def run_test(
    suite: Suite,
    test: Test,
    session: RemoteSession,
    seconds: float,
    opening: Opening | None = None,
    following: Test | None = None,
) -> TestRun:
    """One try. `following` is as for `Suite.run`."""
    run, printed = TestRun("passed"), io.StringIO()
    fixtures = {
        "student": Student(session),
        "submission": Inspection(session),
        "show": run.exhibits.append,
    }
    with redirect_stdout(printed), redirect_stderr(io.StringIO()), session.in_use():
        not_loaded = suite.load(test, session)
        session.begin(seconds, opening)
        verdict = Verdict([not_loaded]) if not_loaded else None
        verdict = verdict or suite.run(test, session, fixtures, following)
    errors, run.share = verdict.errors, verdict.share
    run.other_snapshots, run.looked_up = sorted(session.other_snapshots), set(session.found)
    # The test may have swallowed either of these, with `pytest.raises`, say.
    if session.stopped:
        errors = [session.stopped]
    elif not errors and session.found and not any(session.found.values()):
        errors = [Missing(*session.found)]
    elif session.failed_example and errors and isinstance(errors[0], AssertionError):
        # What was printed is doctest's own report, which is in English and names our folders.
        errors[0], printed = session.failed_example, io.StringIO()
    if errors and test.role == "diagnosis" and all(type(it) is AssertionError for it in errors):
        run.outcome = "failed"  # Most diagnoses end so, and nobody reads why.
    elif errors:
        _describe_failure(run, errors, suite, session)
        assert run.failure
        is_lack = isinstance(run.error, AttributeError)
        is_withheld = is_lack and str(run.error) in session.exposure.withheld
        run.is_unsure = session.is_unsure or is_withheld
        run.failure.printed = printed.getvalue()[:_MAX_PRINTED]
        run.failure.transcript = run.failure.transcript or session.transcript
        run.names = session.names_in_use(run.error, is_secret=test.role != "public")
    session.restore_arguments()
    return run


def _describe_failure(
    run: TestRun, errors: list[BaseException], suite: Suite, session: RemoteSession
) -> None:
    # An error that the test staged, and that the student's code let through, is the student's.
    staged = [each for each in errors if session.has_lent(each) and not is_verdict(each)]
    error = staged[0] if staged else main_error(errors)
    run.place, run.error = suite.place_of(error), error
    if not staged and (explained := explain(error, session.program.explain, session.account)):
        run.outcome, run.failure = explained
        run.is_blind = not (session.is_used or suite.is_proven)
        return
    summary = encodable(f"{type(error).__name__}: {error}")[:600]
    run.outcome = "failed"
    account = session.account
    run.failure = Failure(account.of_error(error)) if staged else account.of_odd_answer(error)
    if not (staged or suite.is_proven):
        run.test_error = f"{run.place}: {summary}"
        run.is_broken = not isinstance(error, _FROM_ODD_ANSWERS)


class TestRunner:
    """Gives one program's tests their tries. `on_start` hears the seconds allowed for each."""

    def __init__(
        self,
        suite: Suite,
        session: RemoteSession,
        seconds: float,
        on_start: Callable[[float], None] = lambda _: None,
    ) -> None:
        self._suite, self._session = suite, session
        self._seconds, self._on_start = seconds, on_start
        self._runs: dict[tuple[Test, Replaced], TestRun] = {}
        self._hidden = False
        self._stopped: dict[tuple[str, Replaced], TestRun] = {}

    def run(self, tests: Sequence[Test], *, hidden: bool = False) -> dict[Test, TestRun]:
        """Each test's verdict. With `hidden`, a loss in a hidden test allows stand-ins too."""
        if tests and self._suite.exercise_of and not self._runs:
            self._session.begin(self._seconds, Opening())
            self._session.find_functions(list(self._suite.exercise_of))
        for test, following in zip_longest(tests, tests[1:]):
            self._best_try(test, frozenset(), following)
        self._hidden = hidden
        # The checker may ask for one exercise alone, which can still build on others.
        verdicts = {test: self._best_try(test, frozenset()) for test in tests}
        for test in filter(self._may_be_excused, tests):
            for name in self._stand_ins(test):
                for each in self._counted(self._suite.exercise_of[name]):
                    verdicts[each] = self._best_try(each, frozenset())
        self._excuse(verdicts)
        return {test: verdicts[test] for test in tests}

    def _counted(self, exercise: str) -> list[Test]:
        # Even a public test's share of the points can depend on the hidden tests.
        return [
            each
            for each in self._suite.select(exercise, "public", "hidden")
            if (each.points if self._hidden else each.role == "public" and each.own_points != 0)
        ]

    def _stand_ins(self, test: Test) -> dict[str, Any]:
        """Its own for other exercises' answers, and those on which these may rely in turn."""
        found: dict[str, Any] = {}
        tests = [test]
        for each in tests:
            for name, stand_in in each.stand_ins.items():
                owner = self._suite.exercise_of.get(name, test.exercise)
                if owner != test.exercise and name not in found:
                    found[name] = stand_in
                    tests += self._counted(owner)
        return found

    def _may_be_excused(self, test: Test) -> bool:
        first = self._best_try(test, frozenset())
        is_settled = first.outcome in ("passed", "missing") or first.is_broken
        return not is_settled and bool(self._stand_ins(test))

    def _excuse(self, verdicts: dict[Test, TestRun]) -> None:
        """Pass the tests that fail only through an exercise whose loss is certain."""
        undecided = list(filter(self._may_be_excused, verdicts))

        def losing(tests: Iterable[Test]) -> set[str]:
            failed = (test for test in tests if verdicts[test].outcome != "passed")
            return {test.exercise for test in failed if test in self._counted(test.exercise)}

        def excused(lost: set[str]) -> dict[Test, TestRun]:
            runs = {test: self._with_stand_ins(test, lost, verdicts) for test in undecided}
            return {test: run for test, run in runs.items() if run}

        while undecided:
            lost = losing(verdicts.keys() - undecided)
            passed = excused(lost)
            verdicts |= passed
            decided = set(passed) or set(undecided) - excused(losing(verdicts)).keys()
            if not decided:
                # They fail through each other. Charge the one whose loss excuses the most.
                decided = {max(undecided, key=lambda test: len(excused(lost | losing([test]))))}
            undecided = [test for test in undecided if test not in decided]

    def _with_stand_ins(
        self, test: Test, lost: set[str], verdicts: dict[Test, TestRun]
    ) -> TestRun | None:
        """A try that passes, with stand-ins for the answers of the `lost` exercises."""
        sources = {}
        for name in self._stand_ins(test):
            owner = self._suite.exercise_of[name]
            runs = [verdicts[each] for each in self._counted(owner) if each in verdicts]
            # An exercise may ask for several answers, of which this one passed all its tests.
            is_right = {run.outcome for run in runs if name in run.looked_up} == {"passed"}
            if owner in lost and not is_right:
                sources[name] = 0
            elif snapshots := [run.snapshot for run in runs if run.snapshot]:
                sources[name] = snapshots[0]
        replaced = frozenset(sources.items())
        # What passed with fewer stand-ins, as before the hidden tests, need not run again.
        fewer = [used for each, used in self._runs if each is test and used < replaced]
        for used in (*fewer, replaced):
            if (again := self._best_try(test, used)).outcome == "passed":
                is_carried = any(not snapshot for _, snapshot in used)
                note = say("checks.carried") if is_carried else say("checks.globals_reused")
                return replace(again, note=note)
        return None

    def _best_try(self, test: Test, replaced: Replaced, following: Test | None = None) -> TestRun:
        """The first try, unless it fails and one with earlier globals passes. Worked out once."""
        if (test, replaced) in self._runs:
            return self._runs[test, replaced]
        best = self.try_once(test, self._seconds, 0, replaced, following)
        if best.outcome != "passed" and not best.is_broken:
            for snapshot in best.other_snapshots:
                again = self.try_once(test, self._seconds, snapshot, replaced, following)
                if again.outcome == "passed":
                    best = replace(again, snapshot=snapshot, note=say("checks.globals_reused"))
                    break
        if best.outcome in ("timeout", "crashed"):
            self._stopped[test.exercise, replaced] = replace(best, exhibits=[])
        self._runs[test, replaced] = best
        return best

    def try_once(
        self, test: Test, seconds: float, snapshot: int, replaced: Replaced, following: Test | None
    ) -> TestRun:
        if (test.exercise, replaced) in self._stopped and self._session.program.is_slow_to_restart:
            return self._stopped[test.exercise, replaced]
        self._on_start(seconds)
        offered = self._stand_ins(test) if replaced else {}
        stand_ins = {name: offered[name] for name, source in sorted(replaced) if not source}
        rewound = {name: source for name, source in sorted(replaced) if source}
        kept = sorted(self._suite.exercise_of.keys() - dict(replaced)) if replaced else []
        opening = Opening(snapshot, stand_ins, rewound, kept)
        clean = opening if self._suite.starts_each_test_clean else None
        return run_test(self._suite, test, self._session, seconds, clean, following)


class Scoring:
    def __init__(
        self, spec: "Spec", suite: Suite, session: RemoteSession, on_start: Callable[[float], None]
    ) -> None:
        self._spec, self._suite, self._session = spec, suite, session
        self._seconds = spec.limits.test_seconds
        self._runner = TestRunner(suite, session, self._seconds, on_start)
        self._passed_with: dict[str, int] = {}
        self.exercises = {
            each.id: ExerciseResult(0, each.points, "missing") for each in spec.exercises
        }
        self._scores = Scores(self.exercises)

    def score(self, prose: list[str], *, public_only: bool) -> Scores:
        self._suite.tear_down()  # No student meets what the one before left in a fixture.
        self._hint_at_names(prose)
        for exercise in filter(lambda each: each.manual, self._spec.exercises):
            self._read_written_answer(exercise)
        tested = [each.id for each in self._spec.exercises if not each.manual]
        public, hidden = (self._suite.in_order(tested, role) for role in ("public", "hidden"))
        # Public tests come first, and so meet the same state as in the student's checker.
        public_runs = self._runner.run(public)
        checks = {test: self._record(test, run) for test, run in public_runs.items()}
        failed_in_public = set(filter(self._has_failed, tested))
        for key in tested:
            if key in failed_in_public:
                self._diagnose(key, public=True)
            if not public_only:
                for _, run in self._run_extras(key, "picture"):
                    self.exercises[key].exhibits += run.exhibits
        if public_only:
            return self._scores
        for test, run in self._runner.run([*public, *hidden], hidden=True).items():
            if test not in checks:
                self._record(test, run)
            elif run.outcome != public_runs[test].outcome:
                # Hidden tests changed which stand-ins it may use. The public verdict must not
                # show that, so it stays, and its points move to a hidden one.
                checks[test].points = 0
                self._record(test, replace(run, names=[])).hidden = True
        for key in tested:
            if self._has_failed(key) and key not in failed_in_public:
                self._diagnose(key, public=False)  # Safe now: a hint is staff's own text.
            _add_up(self.exercises[key])
        return self._scores

    def _record(self, test: Test, run: TestRun) -> Check:
        if run.is_broken:
            raise BrokenTest(run.test_error)
        if run.test_error:
            self._scores.doubtful[test.name] = run.test_error
        if run.is_blind and run.failure:
            self._scores.blind[test.name] = f"{test.name}: {pick(run.failure.reason, 'en')}"
        if run.is_unsure and (note := say("boundary.unsure")) not in self._scores.attention:
            self._scores.attention.append(note)
        if run.snapshot:
            self._passed_with[test.exercise] = run.snapshot
        hidden = test.role == "hidden"
        check = Check(
            test.name, test.title, hidden, test.points, run.outcome, run.failure, run.note
        )
        check.names = run.names
        if run.share is not None and test.points:
            give_partial_credit(check, run.share)
        self.exercises[test.exercise].checks.append(check)
        return check

    def _has_failed(self, exercise: str) -> bool:
        return worst_outcome(self.exercises[exercise].checks) != "passed"

    def _hint_at_names(self, prose: list[str]) -> None:
        defined = defined_names(self._session, self._seconds) if self._spec.names else None
        if defined is not None:
            evidence = NameHints(defined, self._spec.names, self._session.program.sources, prose)
            for each in self._spec.exercises:
                self.exercises[each.id].hints += evidence.hints(
                    each.names, each.defines, each.title
                )

    def _read_written_answer(self, exercise: "Exercise") -> None:
        self._session.begin(self._seconds, Opening())
        try:
            answer = self._session.look_up(exercise.names[0])
        except (Missing, Stopped, StudentError):
            return
        text = answer.strip() if isinstance(answer, str) else describe(answer)
        if text and answer is not None:
            result = self.exercises[exercise.id]
            result.written, result.outcome = encodable(text[:_MAX_WRITTEN]), "failed"

    def _diagnose(self, exercise: str, *, public: bool) -> None:
        hints = self.exercises[exercise].hints
        if all(check.outcome == "missing" for check in self.exercises[exercise].checks):
            return
        for test, run in self._run_extras(exercise, "diagnosis"):
            if run.outcome == "passed" and all(hint.text != test.title for hint in hints):
                hints.append(Hint(function_name(test), test.title, public))
                if len(hints) >= _MAX_HINTS:
                    return

    def _run_extras(self, exercise: str, role: Role) -> Iterator[tuple[Test, TestRun]]:
        # They look at the function that the student saw, not at what later globals made of it.
        snapshot = self._passed_with.get(exercise, AFTER_ITS_CELL if role == "diagnosis" else 0)
        seconds = self._seconds * _SHARE_OF_TIME_FOR_EXTRAS
        for test in self._suite.select(exercise, role):
            run = self._runner.try_once(test, seconds, snapshot, frozenset(), None)
            if run.is_broken:
                self._scores.attention.append(say("checks.diagnosis_error", error=run.test_error))
            yield test, run
            if run.outcome in ("timeout", "crashed"):
                return  # The others would only wait as long again.


def function_name(test: Test) -> str:
    return test.name.partition("[")[0].rpartition("::")[2]


def give_partial_credit(check: Check, share: float) -> None:
    """The test's own word, whether or not it went on to pass."""
    if share >= 1:
        check.outcome, check.failure = "passed", None
        return
    check.earned = share * check.points
    if check.outcome == "passed":
        words = {"earned": f"{check.earned:.4g}", "points": f"{check.points:.4g}"}
        check.outcome, check.failure = "failed", Failure(say("boundary.partial_credit", **words))


def _add_up(exercise: ExerciseResult) -> None:
    counted = [check for check in exercise.checks if check.points]
    exercise.outcome = worst_outcome(counted)
    if exercise.outcome == "passed":
        exercise.score = exercise.max_score
    else:
        earned = sum(each.points if each.outcome == "passed" else each.earned for each in counted)
        exercise.score = max(0, min(round(earned, 2), round(exercise.max_score - 0.01, 2)))
