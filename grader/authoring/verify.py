"""Prove an assignment sound by grading its solutions, its starters and mutants of its solutions."""

import json
import math
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec

from grader.assignment import Assignment, Limits, Spec
from grader.authoring.mutants import Mutant, mutants_of
from grader.authoring.release import Release, draft_release
from grader.authoring.solutions import Solution
from grader.errors import InputError
from grader.grading.pool import Pool
from grader.intake.submission import Submission
from grader.messages import pick
from grader.reports.tables import table_verdicts
from grader.results import Check, Result

# Addresses and temporary paths.
_DIFFERS_HARMLESSLY = re.compile(r"0x[0-9a-f]+|/\S+")


def losses(result: Result, spec: Spec) -> Iterator[str]:
    """Why this is short of full marks. A written answer need only be there."""
    if result.status != "graded":
        yield f"{result.id}: {why_ungraded(result)}"
        return
    for exercise in spec.exercises:
        found = result.exercises[exercise.id]
        about = f"{result.id}, exercise {exercise.id!r}"
        if exercise.manual and not found.written:
            yield f"{about}: give {exercise.names[0]} a model answer, as a string"
        lost = [each for each in found.checks if each.points and each.outcome != "passed"]
        yield from (f"{about}: {each.name}: {_reason(each)}" for each in lost[:2])


def stopped_statements(results: list[Result]) -> list[str]:
    return [
        f"{result.id}, line {incident.line}: {pick(incident.advice, 'en')}"
        for result in results
        for cell in result.cells
        for incident in cell.incidents
        if incident.kind in ("timeout", "limit")
    ]


def was_stopped(result: Result) -> bool:
    stopped = any(check.outcome in ("timeout", "crashed") for check in result.checks)
    return stopped or bool(stopped_statements([result]))


def wrong_answers(result: Result) -> frozenset[str]:
    """The tests that failed on a value. An error in the student's code quotes no test's data."""
    failed = (check for check in result.checks if check.outcome == "failed")
    return frozenset(check.name for check in failed if check.failure and not check.failure.place)


def _reason(check: Check) -> str:
    return pick(check.failure.reason, "en") if check.failure else ""


def essence(check: Check) -> tuple[object, ...]:
    return check.outcome, check.points, _DIFFERS_HARMLESSLY.sub("", _reason(check))


def why_ungraded(result: Result) -> str:
    return " ".join(pick(text, "en") for text in (*result.attention, *result.notes))


def checker_faults(release: Release, solution: Submission, result: Result) -> list[str]:
    """The checker has no sandbox, so this is for staff's own code only."""
    with tempfile.TemporaryDirectory() as folder:
        for name, data in {release.checker_name: release.checker, **solution.files}.items():
            Path(folder, name).write_bytes(data)
        done = subprocess.run(
            [sys.executable, release.checker_name, *solution.files, "--json", "--lang=en"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    if done.returncode or not done.stdout:
        return [f"It did not run: {(done.stdout + done.stderr).strip()[-600:]}"]
    local = json.loads(done.stdout.splitlines()[-1])["exercises"]
    faults = []
    for name, exercise in result.public_only().exercises.items():
        checks = local[name]["checks"]
        if [each["outcome"] for each in checks] != [each.outcome for each in exercise.checks]:
            reason = next((each["reason"] for each in checks if each["reason"]), "")
            faults.append(
                f"exercise {name!r} comes out differently. Public tests have only data/, "
                f"the modules that they import and the tables that they name. {reason}"
            )
    return faults


ROOM = 3
"""A solution must pass with each limit divided by this."""
MAX_MUTANTS = 400

# Mutants that never end cost their whole allowance in every test, so they get as little as will do.
_HASTE = 20
_REPEATS = 3


@dataclass
class Proof:
    claim: str
    faults: list[str]


@dataclass
class Survivors:
    tried: int = 0
    possible: int = 0
    mutants: list[Mutant] = field(default_factory=list)


class Verification:
    def __init__(self, assignment: Assignment, jobs: int) -> None:
        if not assignment.solutions:
            raise InputError(
                f"solutions/{assignment.name} has no solution. "
                "Write solution.py or solution.ipynb in it."
            )
        self._assignment, self._jobs = assignment, jobs
        self._solutions = list(map(Solution.read, assignment.solutions))
        self._as_saved = [
            Submission(path.name, {path.name: path.read_bytes()}) for path in assignment.solutions
        ]
        self._release = draft_release(assignment)
        self.survivors = Survivors()

    def proofs(self) -> Iterator[Proof]:
        """Each as soon as it is known. Those that need a right solution wait for one."""
        with ExitStack() as pools:
            pool = pools.enter_context(Pool(1))
            results = _grade(pool, self._assignment, self._as_saved)
            unsolved = self._losses(results)
            yield Proof("The solution scores full marks", unsolved and unsolved + self._tables())
            yield Proof("The untouched handout scores 0", list(self._handout_faults(pool)))
            yield Proof("The release holds nothing hidden", self._release.leaks)
            if unsolved:
                return
            yield Proof(
                "The solution scores full marks inside the starter too",
                self._losses(_grade(pool, self._assignment, self._inside_the_starter())),
            )
            yield Proof(
                "The checker agrees with the grader",
                checker_faults(self._release, self._as_saved[0], results[0]),
            )
            for haste in (_HASTE, ROOM):
                hasty, tight = (
                    pools.enter_context(Pool(self._jobs)),
                    _tightened(self._assignment, haste),
                )
                again = _grade(hasty, tight, self._as_saved)
                if not (cramped := self._losses(again) + stopped_statements(again)):
                    break
                hasty.close()
            cure = f"With 1/{ROOM} of each limit. Raise it under [limits], or make the test smaller"
            yield Proof("The limits leave room", cramped and [*cramped, cure])
            if cramped:
                return
            graded = self._grade_mutants(hasty, tight)
            errors = [
                f"{m.where}, {m.change}: {why_ungraded(r)}" for m, r in graded if r.score is None
            ]
            yield Proof("The tests can grade wrong answers", errors[:3])
            yield Proof("Two runs agree", self._disagreements(pool, results, graded))

    def _losses(self, results: list[Result]) -> list[str]:
        return [fault for each in results for fault in losses(each, self._assignment.spec)]

    def _tables(self) -> list[str]:
        """A solution is written out like a student's work, so an edit of a table can outdate it."""
        tables = self._assignment.spec.tables
        verdicts = [
            f"  {each.name}: {pick(each.statement, 'en')}"
            for each in table_verdicts(self._assignment.spec)
            if tables[each.name].title
        ]
        return verdicts and ["If you edited a table, make the solution agree with it:", *verdicts]

    def _handout_faults(self, pool: Pool) -> Iterator[str]:
        starters = self._release.starters.items()
        for result in _grade(
            pool, self._assignment, [Submission(name, {name: data}) for name, data in starters]
        ):
            if result.status != "graded":
                yield f"{result.id}: {why_ungraded(result)}"
            elif result.score:
                yield from (
                    f"{check.name} passes with no answer. Make it ask for the answer first"
                    for check in result.checks
                    if check.points and check.outcome == "passed"
                )
                return

    def _inside_the_starter(self) -> list[Submission]:
        """As a student hands it in: with the set-up, the calls of `check`, and the checker."""
        name = next(each for each in self._release.starters if each.endswith(".py"))
        script = self._release.starters[name]
        cells = self._solutions[0].cells
        whole = (
            {0: f"{script.decode()}\n{cells[0]}"} if 0 in cells else {-1: script.decode(), **cells}
        )
        submission = Solution(self._solutions[0].name, whole).submission()
        submission.id = f"{name} with the solution in it"
        submission.files[self._release.checker_name] = self._release.checker
        return [submission]

    def _grade_mutants(self, pool: Pool, tight: Assignment) -> list[tuple[Mutant, Result]]:
        mutants: list[Mutant] = []
        for solution in self._solutions:
            # A notebook and a script of the same code need not be mutated twice.
            seen = {each.identity for each in mutants}
            found = mutants_of(solution, self._assignment.spec)
            mutants += (each for each in found if each.identity not in seen)
        chosen = mutants[:: math.ceil(len(mutants) / MAX_MUTANTS) or 1]
        results = _grade(pool, tight, [each.solution.submission() for each in chosen])
        graded = list(zip(chosen, results, strict=True))
        survivors = [mutant for mutant, result in graded if not self._losses([result])]
        self.survivors = Survivors(len(chosen), len(mutants), survivors)
        return graded

    def _disagreements(
        self, pool: Pool, results: list[Result], mutants: list[tuple[Mutant, Result]]
    ) -> list[str]:
        """Failing answers matter most: a test's unseeded data shows in why they failed."""
        first = list(zip(self._as_saved, results, strict=True)) * _REPEATS
        by_failures = {
            wrong_answers(result): (mutant.solution.submission(), result)
            for mutant, result in mutants
            if result.status == "graded" and not was_stopped(result)
        }
        covered: set[str] = set()
        for failures in sorted(by_failures, key=len, reverse=True):
            if not covered.issuperset(failures):
                covered.update(failures)
                first.append(by_failures[failures])
        second = _grade(pool, self._assignment, [submission for submission, _ in first])
        differing = {
            before.name.partition("[")[0]
            for (_, one), two in zip(first, second, strict=True)
            for before, after in zip(one.checks, two.checks, strict=False)
            if essence(before) != essence(after)
        }
        return [
            f"{name} treats the same code differently. Draw its data from the `seed` fixture"
            for name in sorted(differing)
        ]


def _grade(pool: Pool, assignment: Assignment, submissions: list[Submission]) -> list[Result]:
    results = dict(pool.grade_all(assignment, enumerate(submissions)))
    return [results[number] for number in range(len(submissions))]


def _tightened(assignment: Assignment, haste: int) -> Assignment:
    limits = {
        name: value / haste if name.endswith("_seconds") else math.ceil(value / ROOM)
        for name, value in msgspec.structs.asdict(assignment.spec.limits).items()
    }
    spec = msgspec.structs.replace(assignment.spec, limits=Limits(**limits))
    return replace(assignment, spec=spec)
