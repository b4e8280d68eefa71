"""Prove a master notebook or a suite sound.

Their tests were written for another tool, in which an exercise may rightly test little. So a proof
is about the whole grade, and a weak exercise is only advice.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from posixpath import basename

import msgspec

from grader.assignment import SPEC_FILE, Assignment, Exercise, Spec
from grader.authoring.importing import Converted, draft_course
from grader.authoring.mutants import Solution, Statement, equal_to_everything, statements_of
from grader.authoring.release import Release, instantiated
from grader.authoring.starters import master_starter
from grader.authoring.suite_release import SuiteRelease
from grader.authoring.verify import (
    MAX_MUTANTS,
    REPEATS,
    Proof,
    Verification,
    lost_checks,
    why_ungraded,
)
from grader.errors import InputError
from grader.files import matches
from grader.intake.submission import Submission, listed
from grader.master.model import new_entry, notebook_file
from grader.master.set_up import checker_module
from grader.results import Cell, Result

_SECONDS_FOR_MUTANTS, _SECONDS_FOR_A_TEST, _LEAST_MUTANTS = 60, 0.005, 10


class ImportedVerification(Verification):
    _most_mutants: int
    _stubs: str
    _stub_claim: str

    def __init__(self, assignment: Assignment, solutions: Sequence[Solution] = ()) -> None:
        super().__init__(assignment, solutions)
        self._weaknesses: list[str] = []

    def advice(self) -> Iterator[str]:
        yield from dict.fromkeys(self._weaknesses)
        yield from super().advice()

    def _wrong_answer_proofs(self) -> Iterator[Proof]:
        for mutants in (self._mutants, self._coarse_mutants):
            if not any(self._catches_a_mutant(each.id) for each in self._tested):
                self._grade_mutants(mutants, self._most_mutants)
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
        faults = self._full_marks([*equal_to_everything(self._solutions[0], self._stubs)])
        yield Proof(self._stub_claim, faults)

    def _lets_a_mutant_pass(self, exercise: str) -> bool:
        own = (result for mutant, result in self._graded.items() if exercise in mutant.exercises)
        return any(each.exercises and not lost_checks(each, exercise) for each in own)

    def _disagreements(self, _results: list[Result]) -> list[str]:
        return list(dict.fromkeys(self._losses(self._grade(self._as_saved * REPEATS))))

    def _full_marks(self, wrong: list[Submission]) -> list[str]:
        """Also notes each exercise that one of these wrong answers gets in full."""
        faults, tested = [], [each.id for each in self._tested if each.points]
        for result in self._grade(wrong):
            free = [name for name in tested if result.exercises and not lost_checks(result, name)]
            if result.score is None:
                faults.append(why_ungraded(result))
            elif free and free == tested:
                faults.append(f"{result.id}: full marks. Add a test that asks for a right value")
            elif free:
                weakness = f"These exercises give {result.id} full marks: {listed(free)}"
                self._weaknesses.append(weakness)
        return list(dict.fromkeys(faults))


class FilledStarter(Solution):
    """The released notebook with the reference's answers, of which only those can be changed."""

    def __init__(self, assignment: Assignment) -> None:
        assert assignment.master and assignment.spec.notebook
        self._assignment, self._master = assignment, assignment.master
        (self.name,) = assignment.solutions()
        self._answers = {each.id: each.answers for each in self._master.questions if each.tests}
        tested = {name for answers in self._answers.values() for name in answers}
        cells = [each for each in self._master.cells if each.id in tested and each.kind == "code"]
        self._by_cell = {
            each.id: list(statements_of(self.name, Cell(each.number, "code", each.solution)))
            for each in cells
        }
        self.statements = self.main = [
            each
            for cell in cells
            for each in self._by_cell[cell.id]
            if each.text.strip() not in (cell.starter or "")
        ]
        self.files = assignment.solutions()[self.name]
        self.files = self.edited("", {}).files

    def edited(self, title: str, texts: Mapping[Statement, str]) -> Submission:
        sources = {
            name: "\n".join(texts.get(each, each.text) for each in statements)
            for name, statements in self._by_cell.items()
            if not texts.keys().isdisjoint(statements)
        }
        cells = (replace(it, solution=sources.get(it.id, it.solution)) for it in self._master.cells)
        master, assignment = replace(self._master, cells=tuple(cells)), self._assignment
        module = checker_module(assignment.name)
        filled = master_starter(master, assignment.spec.language, module, filled=True)
        return Submission(title, self.files | {self.name: filled})

    def answer(self, exercise: Exercise, spec: Spec) -> list[Statement]:
        cells = self._answers.get(exercise.id, ())
        return [each for name in cells for each in self._by_cell.get(name, [])]


class MasterVerification(ImportedVerification):
    """Every notebook that is graded here is made from the release."""

    _release: Release
    _most_mutants = 60  # Each runs the whole notebook, with its data and its plots.
    _stubs = "answers that equal everything"
    _stub_claim = "Answers that equal everything lose points"

    def __init__(self, assignment: Assignment) -> None:
        assignment = instantiated(assignment)
        self._filled = FilledStarter(assignment)
        super().__init__(assignment, [self._filled])

    def _solution_proof(self) -> tuple[Proof, list[Result]]:
        checker = {basename(self._release.checker_name): self._release.checker}
        results = self._grade([Submission(self._filled.name, self._filled.files | checker)])
        claim = "The starter with the solution's answers scores full marks"
        return Proof(claim, self._losses(results)), results

    def _untouched_proof(self) -> Proof:
        blank = {self._filled.name: notebook_file([new_entry("cell-1", "code", "pass")])}
        starter = Submission("the untouched starter", self._release.starters)
        faults = self._full_marks([starter, Submission("a blank notebook", blank)])
        return Proof("The untouched starter and a blank notebook lose points", faults)


class SuiteVerification(ImportedVerification):
    _release: SuiteRelease
    _stubs = "a module that equals everything"
    _stub_claim = "A module that equals everything loses points"

    def __init__(self, assignment: Assignment) -> None:
        assert assignment.spec.suite
        self._suite = assignment.spec.suite
        reference = assignment.solutions()["solution"]
        for path in self._suite.student:
            if not any(matches(each, [path]) for each in reference):
                raise InputError(
                    f"solutions/{assignment.name} has no {path}. Put the solution there."
                )
        super().__init__(assignment)

    def proofs(self) -> Iterator[Proof]:
        every_test = self._pool.list_tests(self._assignment)
        tests = [each for each in every_test if not matches(each.name, self._suite.left_out)]
        problems = [each.problem for each in tests if each.problem]
        hint = "Correct each, or add it to `left_out` in the spec"
        yield Proof("Every test passes from outside the sandbox", problems and [*problems, hint])
        if not problems:
            # A slow suite gets a smaller sample of mutants.
            affordable = _SECONDS_FOR_MUTANTS / sum(
                it.seconds + _SECONDS_FOR_A_TEST for it in tests
            )
            self._most_mutants = min(max(int(affordable), _LEAST_MUTANTS), MAX_MUTANTS)
            yield from super().proofs()

    def advice(self) -> Iterator[str]:
        if left_out := self._suite.left_out:
            yield f"The spec leaves these tests out of the grade: {listed(left_out)}"
        yield from super().advice()

    def _untouched_proof(self) -> Proof:
        stubs = Submission("the stubs", self._release.stubs)
        return Proof("The untouched stubs lose points", self._full_marks([stubs]))

    def _release_proofs(self, graded: Result) -> Iterator[Proof]:
        yield Proof("The solution passes the public tests in the release", self._lacks(graded))

    def _lacks(self, graded: Result) -> list[str]:
        """The release is run as a suite of its own, which shows any file or name that it lacks."""
        public = {each.name for each in graded.checks if not each.hidden}
        # A function is taken out whole, even if only some of its cases are hidden.
        cut = {each.name.partition("[")[0] for each in graded.checks if each.hidden}
        if not (public := {name for name in public if name.partition("[")[0] not in cut}):
            return []
        files = {f"suite/{path}": data for path, data in self._release.suite.items()}
        files[SPEC_FILE] = (self._assignment.folder / SPEC_FILE).read_bytes()
        converted = Converted(files, self._solutions[0].files)
        with draft_course(self._assignment.course, self._assignment.name, converted) as draft:
            suite = msgspec.structs.replace(self._suite, collect=self._release.tests, hidden=[])
            draft.spec.suite = msgspec.structs.replace(suite, left_out=[])
            draft.spec.exercises = [msgspec.structs.replace(draft.spec.exercises[0], tests=["*"])]
            try:
                found = {each.name: each for each in self._pool.list_tests(draft)}
            except InputError as error:
                return [str(error)]
        faults = [
            f"{name}: {found[name].reason if name in found else 'it is not in the release'}"
            for name in sorted(public)
            if name not in found or found[name].outcome != "passed"
        ]
        return faults and [*faults[:3], "List the files that they need in `given`, or hide them"]
