"""Prove an assignment sound by grading its solutions, its starters and wrong answers.

All of them go through a pool, as a student's work does, so none runs outside the sandbox.
`Verification` has the proofs for an assignment with marked tests. `verify_imported` changes some
of them for a master notebook and for a suite.
"""

import json
import marshal
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from posixpath import basename
from typing import NamedTuple

import msgspec

from grader.assignment import SEED_FILE, Assignment, Limits
from grader.authoring.mutants import Mutant, Solution, mutants_of, stubs_of
from grader.authoring.release import Release, any_release
from grader.checks.marked import DIAGNOSES
from grader.errors import InputError
from grader.files import contents_under
from grader.grading.pool import Pool
from grader.intake.submission import LITTER, Submission
from grader.messages import pick
from grader.reports.tables import table_verdicts
from grader.results import Check, Result

MAX_MUTANTS = 400
REPEATS = 3
_MUTANTS_FOR_HINTS = 30
# A solution must pass with each limit divided by this.
_HEADROOM = 3
# A mutant that never ends uses up its time in every test, so it gets less if the solution allows.
_MUTANT_TIME_DIVISOR = 20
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
    """Call its methods within `running`."""

    def __init__(self, assignment: Assignment, solutions: Sequence[Solution] = ()) -> None:
        self._assignment, self._spec = assignment, assignment.spec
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
        self._release = any_release(assignment)  # A mistake here stops it before any grading.
        self._tight = self._for_mutants(_MUTANT_TIME_DIVISOR)

    @contextmanager
    def running(self, jobs: int) -> Iterator[None]:
        with Pool(1) as self._pool, Pool(jobs) as self._mutant_pool:
            if jobs > 1:  # It then starts while the first proofs are made.
                self._mutant_pool.start_worker(self._tight)
            yield

    def proofs(self) -> Iterator[Proof]:
        """Each as soon as it is known. Those that need a right solution wait for one."""
        solved, results = self._solution_proof()
        yield solved
        yield self._untouched_proof()
        yield Proof("The release holds nothing hidden", self._release.leaks)
        if not solved.faults:
            yield from self._release_proofs(results[0])
            yield (room := self._room_proof())
            if not room.faults:
                yield from self._wrong_answer_proofs()
                yield Proof("Two runs agree", self._disagreements(results))

    def advice(self) -> Iterator[str]:
        """Paragraphs on what is weak but fails no proof."""
        if tried := [each for each in self._mutants if each in self._graded]:
            survivors = [each for each in tried if not self._losses([self._graded[each]])]
            sample = f" (a sample of {len(self._mutants)})" if tried != self._mutants else ""
            caught = len(tried) - len(survivors)
            lines = [f"The tests caught {caught} of {len(tried)} mutants of the solution{sample}."]
            heading = "These still earn full marks. Add a test for each that is a wrong answer:"
            lines += [heading, *(f"  {each.title}" for each in survivors)] if survivors else []
            yield "\n".join(lines)
        if not (self._assignment.seed or self._spec.suite or self._spec.notebook):
            yield (
                "This course has no seed of its own, so anyone can work out its hidden tests' "
                "random data. Make one before students hand in:\n"
                f'  python3 -c "import secrets; print(secrets.token_hex(16))" > {SEED_FILE}'
            )

    def hints(self, *, in_full: bool) -> str:
        """Which wrong answers get which hint, since only a person can tell a false one."""
        path = self._assignment.folder / DIAGNOSES
        text = path.read_text("utf-8", "replace") if path.exists() else ""
        names = re.findall(r"(?m)^\s*def (diagnose_\w+)", text)
        fired: dict[str, list[str]] = {name: [] for name in names}
        if not fired:
            return ""
        # A mutant that met a limit would only take as long again.
        failing = [each for each in self._graded if _failed_within_limits(self._graded[each])]
        tried = failing if in_full else _sample(failing, _MUTANTS_FOR_HINTS)
        students = list(_sample_class(self._assignment))
        for result in self._grade([*(each.submission() for each in tried), *students]):
            for exercise, tested in result.exercises.items():
                for hint in (each for each in tested.hints if each.key in fired):
                    lines = fired[hint.key]
                    lines += [] if lines else [f"  {hint.key}: {pick(hint.text, 'en')}"]
                    lines.append(f"    {result.id} (in {exercise!r})")
        more = f" of {len(failing)} (--all-hints tries them all)" if tried != failing else ""
        report = [
            f"Hints for sample students ({len(students)}) and failing mutants "
            f"({len(tried)}{more}). Check that each is true of the code that got it:",
            *(line for lines in fired.values() for line in dict.fromkeys(lines)),
        ]
        if unused := [name for name in fired if not fired[name]]:
            report.append(f"  Nothing got these: {', '.join(unused)}")
        return "\n".join(report)

    def _grade(self, submissions: Iterable[Submission], *, tight: bool = False) -> list[Result]:
        """In their order. If `tight`, as mutants are: with less time, and with no diagnoses."""
        pool = self._mutant_pool if tight else self._pool
        assignment = self._tight if tight else self._assignment
        results = dict(pool.grade_all(assignment, enumerate(submissions)))
        return [results[number] for number in sorted(results)]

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

    def _solution_proof(self) -> tuple[Proof, list[Result]]:
        results = self._grade(self._as_saved)
        faults = self._losses(results)
        # A solution cannot read the spec, so editing a table can leave it out of date.
        tables = table_verdicts(self._spec) if faults else []
        if titled := [each for each in tables if self._spec.tables[each.name].title]:
            faults.append("If you edited a table, make the solution agree with it:")
            faults += (f"  {each.name}: {pick(each.statement, 'en')}" for each in titled)
        return Proof("The solution scores full marks", faults), results

    def _untouched_proof(self) -> Proof:
        assert isinstance(self._release, Release)
        starters = self._release.starters.items()
        results = self._grade(Submission(name, {name: data}) for name, data in starters)
        checks = (check for result in results for check in result.checks)
        passed = {check.name for check in checks if check.points and check.outcome == "passed"}
        faults = [why_ungraded(each) for each in results if each.status != "graded"] + [
            f"{name} passes with no answer. Make it ask for the answer first"
            for name in sorted(passed)
        ]
        return Proof("The untouched handout scores 0", faults)

    def _release_proofs(self, graded: Result) -> Iterator[Proof]:
        release, solution = self._release, self._solutions[0]
        assert isinstance(release, Release)
        files = solution.files | {basename(release.checker_name): release.checker}
        if release.handout:
            # As a student hands it in: with the given code, the calls of `check`, and the checker.
            starter = release.handout.filled(solution)
            filled = starter.script() if solution.name.endswith(".py") else starter.notebook()
            title = "the starter with the solution's answers"
            handed_in = Submission(title, files | {solution.name: filled})
            losses = self._losses(self._grade([handed_in]))
            yield Proof("The solution scores full marks inside the starter too", losses)
        command = [basename(release.checker_name), solution.name, "--json", "--lang=en"]
        packed = marshal.dumps((command, files))
        driver = Submission("checker", {"driver.py": _CHECKER_DRIVER.encode(), "files.dat": packed})
        # The checker does in one statement what the limits allow for many, so it may need more.
        for assignment in (self._assignment, self._with_limits(0.05, 0.3)):
            run = self._pool.submit(assignment, driver, public_only=True).result()
            if not (faults := _checker_faults(run, graded)):
                break
        yield Proof("The checker agrees with the grader", faults)

    def _room_proof(self) -> Proof:
        """Mutants get the smallest limits that the solution meets."""
        for tight in (self._tight, self._for_mutants(_HEADROOM)):
            self._tight = tight
            again = self._grade(self._as_saved, tight=True)
            if not (over_limit := self._losses(again) + _stopped_statements(again)):
                break
        hint = f"With 1/{_HEADROOM} of each limit. Raise it under [limits], or shrink the test"
        return Proof("The limits leave room", over_limit and [*over_limit, hint])

    def _for_mutants(self, time_divisor: float) -> Assignment:
        return replace(self._with_limits(time_divisor, _HEADROOM), gives_feedback=False)

    def _with_limits(self, time_divisor: float, size_divisor: float) -> Assignment:
        limits = {
            name: value / time_divisor if "seconds" in name else math.ceil(value / size_divisor)
            for name, value in msgspec.structs.asdict(self._spec.limits).items()
        }
        spec = msgspec.structs.replace(self._spec, limits=Limits(**limits))
        return replace(self._assignment, spec=spec)

    def _grade_mutants(self, mutants: list[Mutant], most: int) -> None:
        sample = _sample([each for each in mutants if each not in self._graded], most)
        results = self._grade((each.submission() for each in sample), tight=True)
        self._graded.update(zip(sample, results, strict=True))

    def _wrong_answer_proofs(self) -> Iterator[Proof]:
        self._grade_mutants(self._mutants, MAX_MUTANTS)
        blind = []
        for name in (exercise.id for exercise in self._tested):
            own = [each for each in self._mutants if name in each.exercises]
            # The sample may have passed over this exercise, or its mutants may be right answers.
            for more in (own, [each for each in self._coarse_mutants if name in each.exercises]):
                if own and not self._catches_a_mutant(name):
                    self._grade_mutants(more, MAX_MUTANTS)
            if own and not self._catches_a_mutant(name):
                blind.append(
                    f"exercise {name!r} gives full marks to every mutant of its answer. "
                    "Add a test that compares the answer with the right value"
                )
        yield Proof("Each exercise's tests catch a mutant", blind)

        solution = self._solutions[0]
        stubs = [(each.id, stub) for each in self._tested for stub in stubs_of(solution, each)]
        stubbed = list(self._mutant_pool.grade_all(self._tight, stubs))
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

    def _disagreements(self, results: list[Result]) -> list[str]:
        """Unseeded data shows in why a test fails, so each test gets a mutant that fails it."""
        first = list(zip(self._as_saved, results, strict=True)) * REPEATS
        covered: set[str] = set()
        for mutant in sorted(self._graded, key=lambda m: -len(_wrong_values(self._graded[m]))):
            if (failed := _wrong_values(self._graded[mutant])) - covered:
                covered |= failed
                first.append((mutant.submission(), self._graded[mutant]))
        submissions = [submission for submission, _ in first]
        second = self._grade(submissions)
        if differing := _differing((result for _, result in first), second):
            # The mutants ran without diagnoses, whose calls can change what later calls give.
            other = dict(self._mutant_pool.grade_all(self._assignment, enumerate(submissions)))
            differing = _differing((other[number] for number in sorted(other)), second)
        return [why_ungraded(each) for each in second if each.score is None][:3] + [
            f"{name} treats the same code differently. Draw its data from the `seed` fixture"
            for name in sorted(differing)
        ]


def _checker_faults(run: Result, graded: Result) -> list[str]:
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


def _sample(mutants: list[Mutant], most: int) -> list[Mutant]:
    return mutants[:: math.ceil(len(mutants) / most) or 1]


def _sample_class(assignment: Assignment) -> Iterator[Submission]:
    for path in sorted(assignment.solution_folder.glob("sample_class/*")):
        if not LITTER.fullmatch(path.name):
            files = contents_under(path) if path.is_dir() else {path.name: path.read_bytes()}
            yield Submission(path.name, files)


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
    failed = _failed_within_limits(result)
    return {check.name for check in failed if check.failure and not check.failure.place}


def _failed_within_limits(result: Result) -> list[Check]:
    outcomes = {check.outcome for check in result.checks}
    if outcomes & {"timeout", "crashed"} or _stopped_statements([result]):
        return []
    return [check for check in result.checks if check.outcome == "failed"]


def _reason(check: Check) -> str:
    return pick(check.failure.reason, "en") if check.failure else ""


def _verdict(check: Check) -> tuple[object, ...]:
    return check.outcome, check.points, _ADDRESS_OR_PATH.sub("", _reason(check))


def why_ungraded(result: Result) -> str:
    reasons = (pick(text, "en") for text in (*result.attention, *result.notes))
    return f"{result.id}: {' '.join(reasons)}"
