"""Grade by a master notebook: once the reference, and then each student in a test process."""

import doctest
import os
import re
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from posixpath import basename, join
from typing import Any

from grader.assignment import SPEC_FILE, Assignment
from grader.checks.calls import LITERALS
from grader.checks.cell_globals import MainModule
from grader.checks.cell_tests import CellVerdict, score_question, steps_of
from grader.checks.folder import SharedFolder
from grader.checks.hints import NameHints, defined_names
from grader.checks.imports import SuiteImporter, sources_of
from grader.checks.lending import call_inside
from grader.checks.notebook import NotebookRun, NotebookTests
from grader.checks.precedent import Precedent
from grader.checks.redirects import redirect
from grader.checks.remote import RemoteSession
from grader.checks.rewrite import compile_test
from grader.checks.scoring import BrokenTest, Scores
from grader.checks.surroundings import ImportPath
from grader.errors import InputError
from grader.files import contents_under
from grader.grading.test_process import TestProcesses, import_for_tests, libraries_since
from grader.intake.details import cell_details
from grader.intake.submission import Work
from grader.master.set_up import checker_module, master_set_up
from grader.results import ExerciseResult
from grader.runner.places import Arrangement, Arranger
from grader.runner.program import SandboxedProgram, Start
from grader.runner.run import Openings
from grader.runner.written import WrittenAnswers
from grader.wire.protocol import Settings
from grader.wire.proxies import is_proxy

_MISSING_MODULE = re.compile(r"No module named '(?!google\b)([\w.]+)'")
_OTTERS_SET_UP = '# Initialize Otter\nimport otter\ngrader = otter.Notebook("{}")'


@dataclass
class Findings:
    """What comes back from a test process."""

    verdicts: dict[str, CellVerdict]
    defined: dict[str, bool] | None
    precedent: Precedent | None = None
    """This and the rest only for the reference."""
    need_a_run: list[str] = field(default_factory=list)
    modules: list[str] = field(default_factory=list)


class NotebookGrading:
    def __init__(
        self,
        assignment: Assignment,
        settings: Settings,
        on_start: Callable[[float], None],
    ) -> None:
        master = assignment.master
        assert master and assignment.spec.notebook
        self._assignment, self._on_start = assignment, on_start
        self._processes = TestProcesses(settings, assignment.folder)
        self._scratch, self._given = Path(settings.scratch), assignment.data_files()
        files, file = contents_under(assignment.folder), assignment.spec.notebook.master
        set_ups = (
            master_set_up(master, checker_module(assignment.name), assignment.spec.language),
            _OTTERS_SET_UP.format(basename(file)),
        )
        self._arranger = Arranger(master, set_ups)
        self._files = {name: files[name] for name in files.keys() - {file, SPEC_FILE}}
        # The tests read their own files from memory, so those are there only by name.
        self.sandbox_files = dict.fromkeys(self._files, b"") | self._given
        self._helpers: dict[str, str] = {}
        for name, data in self._files.items():
            with suppress(SyntaxError, ValueError, RecursionError):  # A test's import shows it.
                for path, source in sources_of({name: data}).items():
                    self._helpers[path] = source
                    compile_test(source, str(assignment.folder / path))  # Once, for every student.
        self._tests = NotebookTests(master, assignment.seed, self._helpers)
        self._master = self._tests.master
        LITERALS.update(self._helpers.values())  # So `exec` of such a file is decided outside.
        for test in master.tests:
            try:
                steps_of(test)
            except (SyntaxError, ValueError) as error:
                raise InputError(f"{file}: cell {test.number}: {error}. Correct it.") from None
        imported = sorted(self._tests.names[True].imported_for_tests())
        installed = [name for name in imported if _is_installed(name.partition(".")[0])]
        modules = [f"{name.replace('.', '/')}.py" for name in imported if name not in installed]
        modules += (name for name in assignment.solutions()[basename(file)] if name.endswith(".py"))
        self._written_by_students = [join(assignment.subfolder, name) for name in modules]
        # Some libraries read files that a test process may not, such as those under `share/`.
        import_for_tests([it for it in installed if f"{it}.py" not in map(basename, self._files)])
        self._reference: Findings | None = None
        self._solved = b""

    def grade(
        self, work: Work, reference: Callable[[], Work], start: Start, public_only: bool
    ) -> tuple[SandboxedProgram, Scores]:
        """The program's `cells` are then the student's own. `work` gains notes."""
        if not self._reference:
            solved = reference()
            self._solved = solved.notebook
            spec = self._assignment.spec
            answers = [each.names for each in spec.exercises]
            self._openings = Openings(solved.folder, self.sandbox_files, spec.limits, answers)
            program, findings = self._run(self._arranged(solved), start, public_only=False)
            self._require_packages(program, findings)
            self._reference = findings
            self._tests.needs_a_run.update(self._reference.need_a_run)
            import_for_tests(self._reference.modules)
        arrangement = self._arranged(work)
        program, findings = self._run(arrangement, start, public_only)
        if work.notebook != self._solved:  # `import` reports what the reference loses.
            self._require_sound_tests(self._reference.verdicts, findings.verdicts)
        program.cells = arrangement.shown(program.cells)
        work.notes += arrangement.notes
        scores = self._score(findings, program.sources, work)
        written = WrittenAnswers(self._master, arrangement, program.cells)
        for question in self._master.questions:
            result = scores.exercises[question.id]
            if question.manual:
                written.read(question, result)
            else:
                result.answer_cells = written.code_of(question)
        return program, scores

    def _require_packages(self, reference: SandboxedProgram, findings: Findings) -> None:
        """A package that this machine lacks must not cost every student the same points."""
        verdicts = [findings.verdicts[each.id] for each in self._master.tests if each.points]
        errors = [each.error for cell in reference.cells for each in cell.incidents]
        errors += (each.failure.reason["en"] for each in verdicts if each.failure)
        missing = _MISSING_MODULE.search("\n".join(errors))
        if missing and any(each.outcome != "passed" for each in verdicts):
            raise InputError(
                f"The master of {self._assignment.name} imports {missing[1]}, which was not found. "
                "Install it beside the grader, or put it beside the master."
            )

    def _require_sound_tests(
        self, reference: dict[str, CellVerdict], verdicts: dict[str, CellVerdict]
    ) -> None:
        """Nobody loses points to a test that the reference fails too."""
        for question in self._master.questions:
            for test in (it for it in question.tests if it.points or question.all_or_nothing):
                own, theirs = reference[test.id], verdicts.get(test.id)
                if theirs and own.failure and theirs.outcome != "passed":
                    raise BrokenTest(
                        f"the reference solution fails the test in cell {test.number} of the "
                        f"master too. Correct one of them: {own.error or own.failure.reason['en']}"
                    )

    def _arranged(self, work: Work) -> Arrangement:
        return self._arranger.arrange(work, cell_details(work))

    def _run(
        self, arrangement: Arrangement, start: Start, public_only: bool
    ) -> tuple[SandboxedProgram, Findings]:
        with start(
            replace(arrangement.work, cells=arrangement.cells), SandboxedProgram, at_once=False
        ) as program:
            program.open_copy = partial(self._openings.copy, arrangement.work, arrangement.opening)
            return program, self._processes.run(
                program, lambda relayed: self._test(relayed, arrangement, public_only), Findings
            )

    def _score(self, findings: Findings, sources: list[str], work: Work) -> Scores:
        assert self._reference
        spec, reference, scores = self._assignment.spec, self._reference.verdicts, Scores({})
        prose = [cell.source for cell in work.cells if cell.kind == "markdown"]
        evidence = NameHints(findings.defined or {}, spec.names, sources, prose)
        for question, exercise in zip(self._master.questions, spec.exercises, strict=True):
            result = ExerciseResult(0, question.points, "missing")
            if not question.manual:
                result = score_question(question, findings.verdicts, reference)
            # A later question may have deleted a name, which was there in its time.
            if findings.defined is not None and any(
                it.outcome == "missing" for it in result.checks
            ):
                hints = evidence.hints(exercise.names, exercise.defines, exercise.title)
                is_public = any(it.outcome == "missing" and not it.hidden for it in result.checks)
                result.hints[:0] = [replace(each, public=is_public) for each in hints]
            scores.exercises[question.id] = result
        return scores

    def _test(self, program: Any, arrangement: Arrangement, public_only: bool) -> Findings:
        """This runs in the test process."""
        before, seconds = set(sys.modules), self._assignment.spec.limits.test_seconds
        precedent = self._reference and self._reference.precedent
        precedent = precedent or Precedent(is_recording=True)
        session, on_restart = self._open_session(program, precedent, arrangement.work)
        run = NotebookRun(
            self._tests, session, arrangement.places, seconds, self._on_start, on_restart
        )
        run.run_public(len(arrangement.cells), takes_copies=not public_only)
        program.run()
        findings = Findings({}, defined_names(session, seconds))
        if not public_only:
            on_copies = run.run_on_copies()
            for name in on_copies if precedent.is_recording else ():
                if run.verdicts[name].outcome != "passed":
                    del run.verdicts[name]
            hidden = (each.id for each in self._master.tests if each.hidden)
            findings.need_a_run = [name for name in hidden if name not in run.verdicts]
            run.run_hidden()
        findings.verdicts = run.verdicts
        if precedent.is_recording:
            findings.precedent = replace(precedent, is_recording=False, is_known=True)
            findings.modules = libraries_since(before)
        return findings

    def _open_session(
        self, program: Any, precedent: Precedent, work: Work
    ) -> tuple[RemoteSession, Callable[[], None]]:
        """And what to do for each new sandbox."""
        paths = (name.removeprefix(f"{work.subfolder}/") for name in self._given)
        modules = [name.removesuffix(".py") for name in paths if name.endswith(".py")]
        shared = [name.removesuffix("/__init__").replace("/", ".") for name in modules]
        session = RemoteSession(program, precedent, shared=shared)
        files = SharedFolder(self._assignment.folder, self._scratch / work.root, self._files)
        importer = SuiteImporter(files, self._written_by_students, ())
        importer.sources = self._helpers
        importer.install(session, is_notebook=False)
        sys.path.insert(0, str(files.real / work.subfolder))
        redirect(session, files)
        _run_docstrings_inside(session)

        def on_restart() -> None:
            importer.forget()
            files.enter(precedent, self._given)
            os.chdir(self._scratch / work.folder)
            tempfile.tempdir = tempfile.mkdtemp(prefix=".tests-", dir=self._scratch)

        return session, on_restart


def _run_docstrings_inside(session: RemoteSession) -> None:
    """The examples in a student's docstring are their code, so they must not run out here."""
    inside, run_here = partial(call_inside, session), doctest.run_docstring_examples

    def testmod(m: Any = None, *rest: Any, **options: Any) -> Any:
        module = None if type(m) is MainModule else m
        return inside(ImportPath("doctest", "testmod"), module, *rest, **options)

    def run_docstring_examples(f: Any, globs: Any, *rest: Any, **options: Any) -> Any:
        if not is_proxy(f):
            return run_here(f, globs, *rest, **options)
        names = ImportPath("__main__", "__dict__")
        return inside(ImportPath("doctest", "run_docstring_examples"), f, names, *rest, **options)

    def compile_example(source: str, *rest: Any) -> Any:
        own = "\n".join(each for each in LITERALS if type(each) is str)
        written = re.findall(r"(?m)(?:>>>|\.\.\.) (.*)", own)
        if not set(filter(None, source.split("\n"))).issubset(written):
            session.doubt("only `testmod` and `run_docstring_examples` run a student's examples")
            raise PermissionError("a test cannot run a student's text outside the sandbox")
        return compile(source, *rest)

    vars(doctest).update(testmod=testmod, run_docstring_examples=run_docstring_examples)
    vars(doctest).update(compile=compile_example)


def _is_installed(package: str) -> bool:
    """A module that only lies in the current folder is not."""
    spec = package.isidentifier() and package != "__main__" and find_spec(package)
    is_standard = package in sys.stdlib_module_names
    return bool(
        spec and (is_standard or "-packages" in f"{spec.origin}{spec.submodule_search_locations}")
    )
