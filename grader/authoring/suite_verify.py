"""Prove a suite sound."""

from collections.abc import Iterator

import msgspec

from grader.assignment import SPEC_FILE, Assignment
from grader.authoring.importing import Converted, draft_course
from grader.authoring.mutants import equal_to_everything
from grader.authoring.suite_release import SuiteRelease, suite_release
from grader.authoring.verify import (
    MAX_MUTANTS,
    Proof,
    WholeVerification,
    grade_in_order,
)
from grader.errors import InputError
from grader.files import matches
from grader.grading.pool import Pool
from grader.intake.submission import Submission, listed
from grader.results import ListedTest, Result

_REPEATS = 3
_SECONDS_FOR_MUTANTS = 60
_SECONDS_FOR_A_TEST = 0.005
_LEAST_MUTANTS = 10


class SuiteVerification(WholeVerification):
    def __init__(self, assignment: Assignment, jobs: int) -> None:
        assert assignment.spec.suite
        self._suite = assignment.spec.suite
        reference = assignment.solutions()["solution"]
        for path in self._suite.student:
            if not any(matches(each, [path]) for each in reference):
                raise InputError(
                    f"solutions/{assignment.name} has no {path}. Put the solution there."
                )
        super().__init__(assignment, jobs)

    def proofs(self) -> Iterator[Proof]:
        assignment, release = self._assignment, suite_release(self._assignment)
        with Pool(1) as pool, Pool(self._jobs) as mutant_pool:
            every_test = pool.list_tests(assignment)
            tests = [each for each in every_test if not matches(each.name, self._suite.left_out)]
            problems = [each.problem for each in tests if each.problem]
            hint = "Correct each, or add it to `left_out` in the spec"
            yield Proof(
                "Every test passes from outside the sandbox", problems and [*problems, hint]
            )
            if problems:
                return
            results = grade_in_order(pool, assignment, self._as_saved)
            yield Proof("The solution scores full marks", unsolved := self._losses(results))
            stubs = [Submission("the stubs", release.stubs)]
            yield Proof("The untouched stubs lose points", self._full_marks(pool, stubs))
            yield Proof("The release holds nothing hidden", release.leaks)
            if unsolved:
                return
            faults = self._release_faults(pool, release, results[0])
            yield Proof("The solution passes the public tests in the release", faults)
            tight, room = self._tight_limits(mutant_pool)
            yield room
            if not room.faults:
                yield from self._mutant_proofs(mutant_pool, tight, _most_mutants(tests))
                cheats = list(equal_to_everything(self._solutions[0]))
                faults = self._full_marks(pool, cheats)
                yield Proof("A module that equals everything loses points", faults)
                again = grade_in_order(pool, assignment, self._as_saved * _REPEATS)
                yield Proof("Two runs agree", list(dict.fromkeys(self._losses(again))))

    def advice(self) -> Iterator[str]:
        if left_out := self._suite.left_out:
            yield f"The spec leaves these tests out of the grade: {listed(left_out)}"
        yield from super().advice()

    def _release_faults(self, pool: Pool, release: SuiteRelease, graded: Result) -> list[str]:
        """The release is run as a suite of its own, which shows any file or name that it lacks."""
        public = {each.name for each in graded.checks if not each.hidden}
        # A function is taken out whole, even if only some of its cases are hidden.
        cut = {each.name.partition("[")[0] for each in graded.checks if each.hidden}
        if not (public := {name for name in public if name.partition("[")[0] not in cut}):
            return []
        files = {f"suite/{path}": data for path, data in release.suite.items()}
        files[SPEC_FILE] = (self._assignment.folder / SPEC_FILE).read_bytes()
        converted = Converted(files, self._solutions[0].files)
        with draft_course(self._assignment.course, self._assignment.name, converted) as draft:
            suite = msgspec.structs.replace(self._suite, collect=release.tests, hidden=[])
            draft.spec.suite = msgspec.structs.replace(suite, left_out=[])
            draft.spec.exercises = [msgspec.structs.replace(draft.spec.exercises[0], tests=["*"])]
            try:
                found = {each.name: each for each in pool.list_tests(draft)}
            except InputError as error:
                return [str(error)]
        faults = [
            f"{name}: {found[name].reason if name in found else 'it is not in the release'}"
            for name in sorted(public)
            if name not in found or found[name].outcome != "passed"
        ]
        return faults and [*faults[:3], "List the files that they need in `given`, or hide them"]


def _most_mutants(tests: list[ListedTest]) -> int:
    """A slow suite gets a smaller sample."""
    seconds = sum(each.seconds + _SECONDS_FOR_A_TEST for each in tests)
    return min(max(int(_SECONDS_FOR_MUTANTS / seconds), _LEAST_MUTANTS), MAX_MUTANTS)
