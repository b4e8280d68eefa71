"""Prove a master notebook sound. Every notebook that is graded here is made from its release."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from grader.assignment import Assignment, Exercise, Spec
from grader.authoring.mutants import Solution, Statement, statements_of, stub_code
from grader.authoring.release import instantiated, master_starter
from grader.authoring.verify import Proof, WholeVerification, grade_in_order
from grader.grading.pool import Pool
from grader.intake.submission import Submission
from grader.master.model import new_entry, notebook_file
from grader.master.set_up import checker_module
from grader.results import Cell

# Each one runs the whole notebook, with its data and its plots.
_MOST_MUTANTS = 60
_REPEATS = 3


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

    def stubs(self) -> Iterator[Submission]:
        named = [each for each in self.statements if each.names]
        for fresh in (False, True) if named else ():
            texts = {each: stub_code(each.names, fresh=fresh) for each in named}
            yield self.edited("answers that equal everything", texts)


class MasterVerification(WholeVerification):
    def __init__(self, assignment: Assignment, jobs: int) -> None:
        assignment = instantiated(assignment)
        self._filled = FilledStarter(assignment)
        super().__init__(assignment, jobs, [self._filled])

    def proofs(self) -> Iterator[Proof]:
        assignment, release, name = self._assignment, self._release, self._filled.name
        handed_in = Submission(
            name, self._filled.files | {f"{checker_module(assignment.name)}.py": release.checker}
        )
        blank = notebook_file([new_entry("cell-1", "code", "pass")])
        unanswered = [
            Submission("the untouched starter", release.starters),
            Submission("a blank notebook", {name: blank}),
        ]
        with Pool(1) as pool, Pool(self._jobs) as mutant_pool:
            results = grade_in_order(pool, assignment, [handed_in])
            unsolved = self._losses(results)
            yield Proof("The starter with the solution's answers scores full marks", unsolved)
            faults = self._full_marks(pool, unanswered)
            yield Proof("The untouched starter and a blank notebook lose points", faults)
            yield Proof("The release holds nothing hidden", release.leaks)
            if unsolved:
                return
            yield self._checker_agrees(pool, results[0])
            tight, room = self._tight_limits(mutant_pool)
            yield room
            if not room.faults:
                yield from self._mutant_proofs(mutant_pool, tight, _MOST_MUTANTS)
                faults = self._full_marks(pool, list(self._filled.stubs()))
                yield Proof("Answers that equal everything lose points", faults)
                again = grade_in_order(pool, assignment, self._as_saved * _REPEATS)
                yield Proof("Two runs agree", list(dict.fromkeys(self._losses(again))))
