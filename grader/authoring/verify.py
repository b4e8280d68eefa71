"""Prove an assignment sound by grading its solutions, its starters and wrong answers.

All of them go through a pool, as a student's work does, so none runs outside the sandbox.
"""

import json
import marshal
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from posixpath import basename
from typing import NamedTuple

import msgspec

from grader.assignment import SEED_FILE, Assignment, Limits
from grader.authoring.filling import answers_for
from grader.authoring.mutants import Mutant, Solution, mutants_of, stubs_of
from grader.authoring.release import Release, draft_release
from grader.errors import InputError
from grader.grading.pool import Pool
from grader.intake.submission import Submission, listed
from grader.messages import pick
from grader.reports.tables import table_verdicts
from grader.results import Check, Result

MAX_MUTANTS = 400
# A solution must pass with each limit divided by this.
_HEADROOM = 3
# A mutant that never ends uses up its time in every test, so it gets less if the solution allows.
_MUTANT_TIME_DIVISOR = 20
_REPEATS = 3
_ADDRESS_OR_PATH = re.compile(r"0x[0-9a-f]+|/\S+")

# Graded as a submission, this runs the checker's command as a student would, but in the sandbox.
_CHECKER_DRIVER = """\
def run_checker():
    import marshal, os, pathlib, runpy, sys

    sys.argv, files = marshal.loads(pathlib.Path("files.dat").read_bytes())
    for name, data in files.items():
        pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
        pathlib.Path(name).write_bytes(data)
    del os.environ["GRADER_SANDBOX"]  # While it is set, the checker does nothing.
    # The sandbox would import the checker's modules a statement at a time, and hide their errors.
    sys.path_hooks[:] = [hook for hook in sys.path_hooks if "grader" not in hook.__module__]
    sys.path_importer_cache.clear()
    os._exit = lambda status: None
    runpy.run_path(sys.argv[0], run_name="__main__")

run_checker()
"""


class Proof(NamedTuple):
    claim: str
    faults: list[str]


class Verification:
    def __init__(
        self, assignment: Assignment, jobs: int, solutions: Sequence[Solution] = ()
    ) -> None:
        self._assignment, self._spec, self._jobs = assignment, assignment.spec, jobs
        self._solutions = [*solutions] or [
            Solution(*each) for each in assignment.solutions().items()
        ]
        if not self._solutions:
            raise InputError(
                f"solutions/{assignment.name} has no solution. "
                "Write solution.py or solution.ipynb in it."
            )
        self._as_saved = [Submission(each.name, each.files) for each in self._solutions]
        self._tested = [each for each in self._spec.exercises if not each.manual]
        self._mutants, self._coarse_mutants = mutants_of(self._solutions, self._spec)
        self._graded: dict[Mutant, Result] = {}

    @cached_property
    def _release(self) -> Release:
        return draft_release(self._assignment)

    def proofs(self) -> Iterator[Proof]:
        """Each as soon as it is known. Those that need a right solution wait for one."""
        leaks = self._release.leaks  # A mistake in the handout stops it before any grading.
        with Pool(1) as pool, Pool(self._jobs) as mutant_pool:
            results = grade_in_order(pool, self._assignment, self._as_saved)
            unsolved = self._losses(results)
            yield Proof("The solution scores full marks", unsolved and unsolved + self._tables())
            yield Proof("The untouched handout scores 0", self._free_points(pool))
            yield Proof("The release holds nothing hidden", leaks)
            if unsolved:
                return
            losses = self._losses(
                grade_in_order(pool, self._assignment, [self._inside_the_starter()])
            )
            yield Proof("The solution scores full marks inside the starter too", losses)
            yield self._checker_agrees(pool, results[0])

            tight, room = self._tight_limits(mutant_pool)
            yield room
            if not room.faults:
                yield from self._wrong_answer_proofs(mutant_pool, tight)
                yield Proof("Two runs agree", self._disagreements(pool, mutant_pool, results))

    def advice(self) -> Iterator[str]:
        """Paragraphs on what is weak but fails no proof."""
        if tried := [each for each in self._mutants if each in self._graded]:
            survivors = [each for each in tried if not self._losses([self._graded[each]])]
            sample = f" (a sample of {len(self._mutants)})" if tried != self._mutants else ""
            caught = len(tried) - len(survivors)
            lines = [f"The tests caught {caught} of {len(tried)} mutants of the solution{sample}."]
            if survivors:
                lines += [
                    "These still earn full marks. Add a test for each that is a wrong answer:"
                ]
            yield "\n".join([*lines, *(f"  {each.title}" for each in survivors)])
        if not (self._assignment.seed or self._spec.suite or self._spec.notebook):
            yield (
                "This course has no seed of its own, so anyone can work out its hidden tests' "
                "random data. Make one before students hand in:\n"
                f'  python3 -c "import secrets; print(secrets.token_hex(16))" > {SEED_FILE}'
            )

    def failing_mutants(self) -> list[Submission]:
        """Without those that met a limit, which would only take as long again."""
        return [each.submission() for each in self._graded if _failed_in_time(self._graded[each])]

    def _losses(self, results: list[Result]) -> list[str]:
        """Why these are short of full marks. A written answer need only be there."""
        losses = [why_ungraded(each) for each in results if each.status != "graded"]
        for result in (each for each in results if each.status == "graded"):
            for exercise in self._spec.exercises:
                about = f"{result.id}, exercise {exercise.id!r}"
                if exercise.manual and exercise.names and not result.exercises[exercise.id].written:
                    losses.append(f"{about}: give {exercise.names[0]} a model answer, as a string")
                lost = lost_checks(result, exercise.id)
                losses += (f"{about}: {check.name}: {_reason(check)}" for check in lost[:2])
        return losses

    def _tables(self) -> list[str]:
        """A solution cannot read the spec, so editing a table can leave it out of date."""
        verdicts = [
            f"  {each.name}: {pick(each.statement, 'en')}"
            for each in table_verdicts(self._spec)
            if self._spec.tables[each.name].title
        ]
        return verdicts and ["If you edited a table, make the solution agree with it:", *verdicts]

    def _free_points(self, pool: Pool) -> list[str]:
        starters = [Submission(name, {name: data}) for name, data in self._release.starters.items()]
        results = grade_in_order(pool, self._assignment, starters)
        checks = (check for result in results for check in result.checks)
        passed = {check.name for check in checks if check.points and check.outcome == "passed"}
        return [why_ungraded(each) for each in results if each.status != "graded"] + [
            f"{name} passes with no answer. Make it ask for the answer first"
            for name in sorted(passed)
        ]

    def _inside_the_starter(self) -> Submission:
        """As a student hands it in: with the given code, the calls of `check`, and the checker."""
        solution, handout = self._solutions[0], self._release.handout
        assert handout
        starter = handout.filled(answers_for(handout, solution))
        filled = starter.script() if solution.name.endswith(".py") else starter.notebook()
        files = {solution.name: filled, self._release.checker_name: self._release.checker}
        return Submission("the starter with the solution's answers", solution.files | files)

    def _checker_agrees(self, pool: Pool, graded: Result) -> Proof:
        # The checker does in one statement what the limits allow for many, so it may need more.
        faults = self._checker_faults(pool, self._assignment, graded)
        faults = faults and self._checker_faults(pool, self._with_limits(0.05, 0.3), graded)
        return Proof("The checker agrees with the grader", faults)

    def _checker_faults(self, pool: Pool, assignment: Assignment, graded: Result) -> list[str]:
        checker, solution = basename(self._release.checker_name), self._solutions[0]
        command = [checker, solution.name, "--json", "--lang=en"]
        packed = marshal.dumps((command, solution.files | {checker: self._release.checker}))
        driver = Submission("checker", {"driver.py": _CHECKER_DRIVER.encode(), "files.dat": packed})
        run = pool.submit(assignment, driver, public_only=True).result()
        outputs = [each for cell in run.cells for each in cell.outputs if each.kind == "stdout"]
        printed = "".join(each.content for each in outputs)
        try:
            local = json.loads(printed.splitlines()[-1])["exercises"]
        except (ValueError, LookupError):
            errors = (i.error or pick(i.advice, "en") for c in run.cells for i in c.incidents)
            return [f"It did not run: {' '.join([printed[-600:], *errors]).strip() or run.status}"]
        faults = []
        for name, exercise in graded.public_only().exercises.items():
            checks = local[name]["checks"]
            if [each["outcome"] for each in checks] != [each.outcome for each in exercise.checks]:
                reason = next((each["reason"] for each in checks if each["reason"]), "")
                faults.append(
                    f"exercise {name!r} comes out differently. Public tests have only data/, "
                    f"the modules that they import and the tables that they name. {reason}"
                )
        return faults

    def _tight_limits(self, pool: Pool) -> tuple[Assignment, Proof]:
        """The assignment with the limits that mutants get, and whether the solution meets them."""
        for limit_divisor in (_MUTANT_TIME_DIVISOR, _HEADROOM):
            tight = replace(self._with_limits(limit_divisor, _HEADROOM), gives_feedback=False)
            again = grade_in_order(pool, tight, self._as_saved)
            if not (over_limit := self._losses(again) + _stopped_statements(again)):
                break
        hint = f"With 1/{_HEADROOM} of each limit. Raise it under [limits], or shrink the test"
        return tight, Proof("The limits leave room", over_limit and [*over_limit, hint])

    def _with_limits(self, time_divisor: float, size_divisor: float) -> Assignment:
        limits = {
            name: value / time_divisor if "seconds" in name else math.ceil(value / size_divisor)
            for name, value in msgspec.structs.asdict(self._spec.limits).items()
        }
        spec = msgspec.structs.replace(self._spec, limits=Limits(**limits))
        return replace(self._assignment, spec=spec)

    def _grade_mutants(
        self, pool: Pool, tight: Assignment, mutants: list[Mutant], most: int = MAX_MUTANTS
    ) -> None:
        untried = [each for each in mutants if each not in self._graded]
        sample = untried[:: math.ceil(len(untried) / most) or 1]
        results = grade_in_order(pool, tight, (each.submission() for each in sample))
        self._graded.update(zip(sample, results, strict=True))

    def _wrong_answer_proofs(self, pool: Pool, tight: Assignment) -> Iterator[Proof]:
        self._grade_mutants(pool, tight, self._mutants)
        blind = []
        for name in (exercise.id for exercise in self._tested):
            own = [each for each in self._mutants if name in each.exercises]
            # The sample may have passed over this exercise, or its mutants may be right answers.
            for more in (own, [each for each in self._coarse_mutants if name in each.exercises]):
                if own and not self._catches_a_mutant(name):
                    self._grade_mutants(pool, tight, more)
            if own and not self._catches_a_mutant(name):
                blind.append(
                    f"exercise {name!r} gives full marks to every mutant of its answer. "
                    "Add a test that compares the answer with the right value"
                )
        yield Proof("Each exercise's tests catch a mutant", blind)

        solution = self._solutions[0]
        stubs = [(each.id, stub) for each in self._tested for stub in stubs_of(solution, each)]
        stubbed = list(pool.grade_all(tight, stubs))
        fooled = {name for name, each in stubbed if each.exercises and not lost_checks(each, name)}
        faults = [
            f"exercise {name!r} gives it full marks. Compare the answer with the right value, as "
            "in `== 4` or `is True`. A bare `assert`, `is not None` and `!=` accept almost anything"
            for name in sorted(fooled)
        ]
        yield Proof("A stub that equals everything loses points", faults)

        wrong = [*self._graded.values(), *(result for _, result in stubbed)]
        errors = [why_ungraded(each) for each in wrong if each.score is None]
        yield Proof("The tests can grade wrong answers", errors[:3])

    def _catches_a_mutant(self, exercise: str) -> bool:
        """A test that only finds a name missing says nothing about the answer."""
        return any(
            check.outcome != "missing"
            for mutant, result in self._graded.items()
            if exercise in mutant.exercises and result.status == "graded"
            for check in lost_checks(result, exercise)
        )

    def _disagreements(self, pool: Pool, other_pool: Pool, results: list[Result]) -> list[str]:
        """Unseeded data shows in why a test fails, so each test gets a mutant that fails it."""
        first = list(zip(self._as_saved, results, strict=True)) * _REPEATS
        covered: set[str] = set()
        for mutant in sorted(self._graded, key=lambda m: -len(_wrong_values(self._graded[m]))):
            if (failed := _wrong_values(self._graded[mutant])) - covered:
                covered |= failed
                first.append((mutant.submission(), self._graded[mutant]))
        submissions = [submission for submission, _ in first]
        second = grade_in_order(pool, self._assignment, submissions)
        if differing := _differing((result for _, result in first), second):
            # The mutants ran without diagnoses, whose calls can change what later calls give.
            differing = _differing(
                grade_in_order(other_pool, self._assignment, submissions), second
            )
        return [why_ungraded(each) for each in second if each.score is None][:3] + [
            f"{name} treats the same code differently. Draw its data from the `seed` fixture"
            for name in sorted(differing)
        ]


class WholeVerification(Verification):
    """For tests that were written for another tool, in which an exercise may rightly test little.

    So a proof is about the whole grade, and a weak exercise is only advice.
    """

    @cached_property
    def _weaknesses(self) -> list[str]:
        return []

    def advice(self) -> Iterator[str]:
        yield from dict.fromkeys(self._weaknesses)
        yield from super().advice()

    def _full_marks(self, pool: Pool, wrong: list[Submission]) -> list[str]:
        """Also notes each exercise that one of these wrong answers gets in full."""
        faults, tested = [], [each.id for each in self._tested if each.points]
        for result in grade_in_order(pool, self._assignment, wrong):
            free = [name for name in tested if result.exercises and not lost_checks(result, name)]
            if result.score is None:
                faults.append(why_ungraded(result))
            elif free and free == tested:
                faults.append(f"{result.id}: full marks. Add a test that asks for a right value")
            elif free:
                self._weaknesses.append(
                    f"These exercises give {result.id} full marks: {listed(free)}"
                )
        return list(dict.fromkeys(faults))

    def _mutant_proofs(self, pool: Pool, tight: Assignment, most: int) -> Iterator[Proof]:
        for mutants in (self._mutants, self._coarse_mutants):
            if not any(self._catches_a_mutant(each.id) for each in self._tested):
                self._grade_mutants(pool, tight, mutants, most)
        mutated = {name for each in self._graded for name in each.exercises}
        tried = [each.id for each in self._tested if each.points and each.id in mutated]
        blind, faults = [name for name in tried if not self._catches_a_mutant(name)], []
        if blind and blind == tried:
            faults = ["Every mutant gets full marks. Add a test that asks for a right value"]
        elif weak := [name for name in blind if self._lets_a_mutant_pass(name)]:
            self._weaknesses.append(f"These exercises caught no mutant: {listed(weak)}")
        yield Proof("The tests catch a mutant", faults)
        errors = [why_ungraded(each) for each in self._graded.values() if each.score is None]
        yield Proof("The tests can grade wrong answers", errors[:3])

    def _lets_a_mutant_pass(self, exercise: str) -> bool:
        own = (result for mutant, result in self._graded.items() if exercise in mutant.exercises)
        return any(each.exercises and not lost_checks(each, exercise) for each in own)


def grade_in_order(
    pool: Pool, assignment: Assignment, submissions: Iterable[Submission]
) -> list[Result]:
    results = dict(pool.grade_all(assignment, enumerate(submissions)))
    return [results[number] for number in sorted(results)]


def _differing(first: Iterable[Result], second: Iterable[Result]) -> set[str]:
    return {
        before.name.partition("[")[0]
        for one, two in zip(first, second, strict=True)
        for before, after in zip(one.checks, two.checks, strict=False)
        if _verdict(before) != _verdict(after)
    }


def lost_checks(result: Result, exercise: str) -> list[Check]:
    checks = result.exercises[exercise].checks
    return [check for check in checks if check.points and check.outcome != "passed"]


def _stopped_statements(results: list[Result]) -> list[str]:
    return [
        f"{result.id}, line {incident.line}: {pick(incident.advice, 'en')}"
        for result in results
        for cell in result.cells
        for incident in cell.incidents
        if incident.kind in ("timeout", "limit")
    ]


def _wrong_values(result: Result) -> set[str]:
    """The tests that failed on a value. None if it met a limit, which a rerun may not meet."""
    outcomes = {check.outcome for check in result.checks}
    if outcomes & {"timeout", "crashed"} or _stopped_statements([result]):
        return set()
    failed = (check for check in result.checks if check.outcome == "failed")
    return {check.name for check in failed if check.failure and not check.failure.place}


def _failed_in_time(result: Result) -> bool:
    outcomes = {check.outcome for check in result.checks}
    return "failed" in outcomes and not ("timeout" in outcomes or _stopped_statements([result]))


def _reason(check: Check) -> str:
    return pick(check.failure.reason, "en") if check.failure else ""


def _verdict(check: Check) -> tuple[object, ...]:
    return check.outcome, check.points, _ADDRESS_OR_PATH.sub("", _reason(check))


def why_ungraded(result: Result) -> str:
    reasons = (pick(text, "en") for text in (*result.attention, *result.notes))
    return f"{result.id}: {' '.join(reasons)}"
