"""Tests that were written for plain pytest, and import the student's modules.

Importing them runs the student's code, so they are collected anew for each student, in a process
of their own. Which tests there are, and what each is worth, comes from a run on the reference.
"""

import asyncio
import doctest
import importlib
import inspect
import io
import os
import posixpath
import re
import sys
from collections import Counter
from collections.abc import Callable
from contextlib import redirect_stderr, suppress
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import pytest
from _pytest.config.findpaths import load_config_dict_from_file
from _pytest.doctest import DoctestItem, DoctestTextfile, _get_checker, _get_runner, get_optionflags

from grader.assignment import Assignment
from grader.checks.calls import LITERALS
from grader.checks.failures import Failed, Missing
from grader.checks.folder import SharedFolder
from grader.checks.imports import SuiteImporter, sources_of
from grader.checks.precedent import Precedent
from grader.checks.public import public_source
from grader.checks.redirects import adapt_doctest, redirect
from grader.checks.remote import Program, RemoteSession
from grader.checks.rewrite import compile_test
from grader.checks.scoring import TestRun, function_name, run_test, share_points
from grader.checks.suite import (
    PytestRunner,
    Role,
    Suite,
    Test,
    Verdict,
    forget_failures,
    parameters_of,
    seed_of,
    shown_path,
    title_of,
)
from grader.errors import InputError
from grader.files import contents_under, matches
from grader.guest.startup.sitecustomize import after_import
from grader.messages import pick, say, verbatim
from grader.results import ListedTest
from grader.wire.proxies import is_proxy
from grader.wire.tree import Stopped

_SETTINGS_FILES = ("pytest.ini", ".pytest.ini", "pyproject.toml", "tox.ini", "setup.cfg")
_PLUGINS = {"pytest_mock": "mocker", "asyncio": "async def", "anyio": "anyio"}
"""Those that are loaded if they are installed and the tests have this word."""
_NOT_NEEDED = "faulthandler junitxml pastebin setuponly setupplan stepwise terminalprogress "
_NOT_NEEDED += "threadexception unraisableexception cacheprovider"
_TRIES_WHEN_TIMED = 3  # A busy machine must not cost points.
_USUAL_NAMES = re.compile(r"(.*/)?(test_[^/]*|[^/]*_test)\.py")


class OrdinarySuite(Suite):
    """Made in the worker. All but `plan` then runs in a test process that is forked from it."""

    is_proven, starts_each_test_clean = True, False

    def __init__(self, assignment: Assignment, scratch: Path) -> None:
        super().__init__(assignment.suite_folder)
        assert assignment.spec.suite
        self._assignment, self._spec = assignment, assignment.spec.suite
        files = contents_under(self.folder)
        self._given = assignment.data_files()
        self._shared = SharedFolder(self.folder, scratch, files)
        try:
            self._reference = sources_of(assignment.solutions()["solution"])
            self._sources = sources_of(files)
        except (SyntaxError, ValueError) as error:
            raise InputError(
                f"{shown_path(self.folder)}: a module cannot be read: {error}."
            ) from None
        LITERALS.update(files.values(), self._sources.values())
        self._importer = SuiteImporter(self._shared, self._spec.student, self._reference)
        self._public_sources = self._sources
        self._listed: dict[str, ListedTest] = {}
        self._spare_runners = [self._new_runner()]
        self._runner: PytestRunner | None = None
        self._loaded_for: tuple[int, bool] | None = None
        self._not_loaded: dict[tuple[str, bool], BaseException] = {}
        self._compile(self._sources)

    @property
    def sandbox_files(self) -> dict[str, bytes]:
        """What only hidden tests give to the student's code is filled in when those begin."""
        given = {name: data for name, data in self._given.items() if not self._is_hidden(name)}
        return dict.fromkeys(self._shared.files, b"") | given

    def plan(self, listing: list[ListedTest]) -> None:
        """Give the reference's tests their exercises and points."""
        exercises = [each for each in self._assignment.spec.exercises if not each.manual]
        for listed in listing:
            if listed.outcome == "skipped" or matches(listed.name, self._spec.left_out):
                continue
            if listed.problem:
                raise InputError(f"{listed.problem} Or add the test to `left_out` in the spec.")
            owner = next((each.id for each in exercises if matches(listed.name, each.tests)), None)
            if owner is None:
                raise InputError(
                    f"{shown_path(self.folder)}: {listed.name} is in no exercise. Add it to an "
                    "exercise's `tests`, or to `left_out`."
                )
            is_hidden = self._is_hidden(listed.name) or listed.visibility not in (None, "visible")
            role: Role = "hidden" if is_hidden else "public"
            title = say("boundary.hidden_test") if listed.visibility == "hidden" else listed.title
            self.add(Test(listed.name, role, owner, title, self._seed(listed.name)))
            self._listed[listed.name] = listed
        for exercise in exercises:
            tests = self.select(exercise.id, "public", "hidden")
            weights = [self._listed[each.name].weight or 0 for each in tests]
            for test, weight in zip(tests, weights, strict=True) if any(weights) else ():
                test.own_points = exercise.points * weight / sum(weights)
            share_points(self, exercise, "Give it a pattern in `tests` that matches one")
        self._hide_hidden_tests()

    def _hide_hidden_tests(self) -> None:
        """Code that only they need must not meet the student's code before the public tests end."""
        if hidden := [test.name for test in self.tests if test.role == "hidden"]:
            # A function stays if some of its cases are public.
            public = {test.name.partition("[")[0] for test in self.tests if test.role == "public"}
            hidden = [name for name in hidden if name.partition("[")[0] not in public]
            files = {name.partition("::")[0] for name in hidden} & self._sources.keys()
            stripped = {path: public_source(self._sources[path], path, hidden) for path in files}
            self._public_sources = self._sources | stripped
            self._compile(stripped)
            self._spare_runners.append(self._new_runner())

    def _is_hidden(self, name: str) -> bool:
        return matches(name, self._spec.hidden)

    def _seed(self, name: str) -> int:
        return seed_of(name, self._assignment.seed)

    def _compile(self, sources: dict[str, str]) -> None:
        """Once, for every student. A mistake shows when the file is imported."""
        for path, source in sources.items():
            with suppress(SyntaxError, ValueError):
                compile_test(source, str(self.folder / path))

    def _new_runner(self) -> PytestRunner:
        found = (self.folder / name for name in _SETTINGS_FILES if name in self._shared.files)
        settings = next(
            (each for each in found if load_config_dict_from_file(each) is not None), None
        )
        options = [f"--rootdir={self.folder}", f"--confcutdir={self.folder}", "--noconftest"]
        options += [f"--config-file={settings or os.devnull}", "--override-ini=addopts=", "-s"]
        options += ["--override-ini=log_file=", "--override-ini=required_plugins="]
        options += [f"-pno:{name}" for name in _NOT_NEEDED.split()]
        code = "\n".join(self._sources.values())
        for plugin in entry_points(group="pytest11"):
            if plugin.name in _PLUGINS and _PLUGINS[plugin.name] in code:
                options.append(f"-p{plugin.module}")
        try:
            runner = PytestRunner(options, _Hooks())
        except pytest.UsageError as error:
            raise InputError(f"{shown_path(self.folder)}: {error}") from None
        # A conftest.py may import the student's code, so it is loaded only with the tests.
        plugins = runner.config.pluginmanager
        plugins._noconftest, plugins._using_pyargs = False, True
        with redirect_stderr(io.StringIO()):  # Plugins warn of settings that do not matter here.
            runner.start()
        return runner

    # In the test process.

    def open_session(
        self, program: Program, precedent: Precedent, is_notebook: bool
    ) -> RemoteSession:
        modules = [
            path.removesuffix(".py").split("/") for path in self._given if path.endswith(".py")
        ]
        shared = [".".join(steps[at:]) for steps in modules for at in range(len(steps))]
        os.chdir(self._shared.scratch)
        os.environ["PY_IGNORE_IMPORTMISMATCH"] = "1"
        session = RemoteSession(program, precedent, shared=shared, shares_folder=True)
        self._importer.install(session, is_notebook)
        redirect(session, self._shared)
        adapt_doctest(session, self._shared, self._reference)
        after_import("hypothesis", _steady_hypothesis)
        after_import("gradescope_utils.autograder_utils.files", self._as_gradescope)
        return session

    def _as_gradescope(self, module: Any) -> None:
        module.check_submitted_files.__defaults__ = (str(self._shared.scratch),)

    def in_order(self, exercises: list[str], role: Role) -> list[Test]:
        """pytest's own, on which a suite may rely."""
        return [test for test in self.tests if test.role == role]

    def survey(
        self, session: RemoteSession, on_start: Callable[[float], None], used: Callable[[], float]
    ) -> list[ListedTest]:
        """Run every test on the reference. `used` gives the seconds that it took for the last."""
        seconds, listing = self._assignment.spec.limits.test_seconds, []
        files = self._spec.collect or filter(_USUAL_NAMES.fullmatch, sorted(self._sources))
        for file in files:
            on_start(seconds)
            with session.in_use():
                self._load_file(file, session, is_hidden=True)
            loading = used()
            found = [_listed(item, case) for (_, case), item in self._items.get(file, {}).items()]
            if (file, True) in self._not_loaded:
                found = [ListedTest(file, verbatim(file), "failed")]
            self._listed |= {each.name: each for each in found}
            tests = [Test(each.name, "hidden", "", {}, self._seed(each.name)) for each in found]
            for test, following in zip(tests, [*tests[1:], None], strict=False):
                on_start(seconds)
                run = run_test(self, test, session, seconds, None, following)
                listed = self._listed[test.name]
                listed.seconds, loading = used() + loading, 0
                listed.uses_student = session.is_used
                if run.failure:
                    listed.reason = _reason(run)
                    is_skip = type(run.error).__name__ in ("Skipped", "SkipTest", "XFailed")
                    is_skip = (is_skip and not is_proxy(run.error)) or listed.outcome == "skipped"
                    listed.outcome = "skipped" if is_skip else "failed"
                    if not is_skip:
                        listed.problem = _problem(test, run.place, listed.reason, session.doubts)
                elif run.share is not None and run.share < 1 and not session.is_used:
                    listed.outcome = "skipped"  # No answer could earn the rest of its points.
                    listed.reason = "it gives partial credit without a look at the student's code"
            listing += found
        return listing

    def load(self, test: Test, session: RemoteSession) -> BaseException | None:
        file, is_hidden = test.name.partition("::")[0], test.role == "hidden"
        if (file, is_hidden) not in self._not_loaded:
            self._load_file(file, session, is_hidden)
        return self._not_loaded.get((file, is_hidden))

    def _load_file(self, file: str, session: RemoteSession, is_hidden: bool) -> None:
        is_current = self._loaded_for == (session.runs, is_hidden) and not session.stopped
        if is_current and file in self._items:
            return
        limits = self._assignment.spec.limits
        session.begin(limits.statement_seconds + limits.test_seconds)
        try:
            session.start_program()
            if not is_current:
                self._start_again(session, is_hidden)
            self._shared.begin(file)
            _seed_generators(session, self._seed(file))
            items, error = self._collect(file)
        except BaseException as raised:  # pytest lets SystemExit through.
            items, error = [], raised
        if error := session.stopped or error:
            self._not_loaded[file, is_hidden] = self._as_missing(error)
        cases: Counter[str] = Counter()
        self._items[file] = {}
        for item in items:
            function = item.nodeid.partition("[")[0]
            self._items[file][function, cases[function]] = item
            cases[function] += 1

    def _start_again(self, session: RemoteSession, is_hidden: bool) -> None:
        """With a new sandbox, or with the hidden tests, nothing that was collected holds."""
        self._items: dict[str, dict[tuple[str, int], Any]] = {}
        self._loaded_for = session.runs, is_hidden
        self.tear_down()
        self._importer.forget()
        self._importer.sources = self._sources if is_hidden else self._public_sources
        scratch = self._shared.scratch
        for name in filter(self._is_hidden, self._given) if is_hidden else ():
            with suppress(OSError):  # The student's code may have put something in its way.
                (scratch / name).write_bytes(self._given[name])
        self._shared.inputs = {
            each for each in self._given if is_hidden or not self._is_hidden(each)
        }
        self._shared.enter(session.precedent, self._given)
        self._runner = self._spare_runners.pop() if self._spare_runners else self._new_runner()
        self._runner.keep_temporary_files_in(scratch)

    def _collect(self, file: str) -> tuple[list[Any], BaseException | None]:
        assert self._runner
        path, config = self.folder / file, self._runner.config
        if file in self._sources and file not in self._given:
            items, failure = self._runner.collect([path])
            return items, failure[1] if failure else None
        parent = DoctestTextfile.from_parent(self._runner.session, path=path)
        if file.endswith(".py"):
            flags = get_optionflags(config)
            runner = _get_runner(_get_checker(), False, flags, continue_on_failure=False)
            found = doctest.DocTestFinder().find(self._import_file(file))
            make = partial(DoctestItem.from_parent, parent, runner=runner)
            items = [make(name=each.name, dtest=each) for each in found if each.examples]
        else:
            items = list(parent.collect())
        for item in items:
            forget_failures(item)
        return items, None

    def _import_file(self, file: str) -> Any:
        """Under the name that pytest would give it."""
        folder, name = posixpath.split(file.removesuffix(".py").removesuffix("/__init__"))
        while folder and f"{folder}/__init__.py" in (self._reference | self._sources):
            folder, package = posixpath.split(folder)
            name = f"{package}.{name}"
        sys.path.insert(0, str(self.folder / folder))
        return importlib.import_module(name)

    def run(
        self, test: Test, session: RemoteSession, fixtures: dict[str, Any], following: Test | None
    ) -> Verdict:
        assert self._runner
        if not (item := self._item(test)):
            return Verdict([Failed(say("boundary.no_such_case"), None)])
        after = self._item(following) if following and following.role == test.role else None
        listed, function = self._listed[test.name], getattr(item, "function", None)
        session.hears_logs = True
        self._shared.begin(test.name)
        session.start_program()
        _seed_generators(session, test.seed)
        vars(function or _Hooks()).pop("__score__", None)
        # Fixtures of the whole session last into the next file, which is not collected yet.
        after = after or (self._runner.session if following else None)
        for _ in range(_TRIES_WHEN_TIMED):
            errors = self._runner.run(item, after)
            is_late = bool(errors) and type(errors[0]) is AssertionError
            if session.stopped or not (session.is_timed and is_late):
                break
            self._shared.begin(test.name)
        errors = list(map(self._as_missing, errors))
        if errors and listed.error_message:
            errors = [Failed(verbatim(listed.error_message), None)]
        score = getattr(function, "__score__", None)
        is_number = type(score) in (int, float) or type(score).__module__ in ("numpy", "fractions")
        if is_number and listed.weight and score == score:
            return Verdict(errors, float(score) / listed.weight)  # type: ignore[arg-type]
        return Verdict(errors)

    def _item(self, test: Test) -> Any:
        key = test.name.partition("[")[0], self._listed[test.name].case
        return self._items.get(test.name.partition("::")[0], {}).get(key)

    def _as_missing(self, error: BaseException) -> BaseException:
        """`from hw import mean` and `from hw import *` fail in their own ways without a `mean`."""
        is_of_a_name = not is_proxy(error) and type(error) in (ImportError, NameError)
        found = is_of_a_name and re.search(r"name '(\w+)'", str(error))
        return Missing(found[1]).with_traceback(error.__traceback__) if found else error

    def tear_down(self) -> None:
        if self._runner:
            self._runner.tear_down()


class _Hooks:
    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, obj: object) -> list[Any] | None:
        """Nothing of the student's is a test."""
        return [] if is_proxy(obj) else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: Any) -> bool | None:
        """An `async` test, if no plugin has taken it."""
        if not inspect.iscoroutinefunction(function := pyfuncitem.obj):
            return None
        names = pyfuncitem._fixtureinfo.argnames
        asyncio.run(function(**{name: pyfuncitem.funcargs[name] for name in names}))
        return True


def _listed(item: Any, case: int) -> ListedTest:
    function = getattr(item, "function", None)
    name, _, case_name = item.name.partition("[")
    first_paragraph = inspect.cleandoc(getattr(function, "__doc__", None) or "").split("\n\n")[0]
    title = title_of(name, first_paragraph, {}) if function else verbatim(item.name)
    # pytest escapes letters beyond ASCII, and calls a list or an object by its parameter, as `xs0`.
    made_up = [r"\\", *(rf"\b{each}\d+\b" for each in parameters_of(item))]
    if re.search("|".join(made_up), case_name):
        title = say("boundary.case", title=title, number=case + 1)
    elif case_name:
        title = {key: f"{words} [{case_name}"[:200] for key, words in title.items()}
    is_expected_to_fail = item.get_closest_marker("xfail") or getattr(
        function, "__unittest_expecting_failure__", False
    )
    listed = ListedTest(
        item.nodeid, title, "skipped" if is_expected_to_fail else "passed", case=case
    )
    listed.weight = getattr(function, "__weight__", None)
    listed.number = getattr(function, "__number__", None)
    is_marked = item.get_closest_marker("hidden")
    listed.visibility = getattr(function, "__visibility__", is_marked and "after_published")
    listed.error_message = getattr(function, "__hide_errors__", None)
    return listed


def _reason(run: TestRun) -> str:
    """The words for a student would blame the answer for an error in the test's own code."""
    assert run.failure
    if isinstance(run.error, AssertionError | Missing | Stopped) or is_proxy(run.error):
        return pick(run.failure.reason, "en")
    return f"{type(run.error).__name__}: {run.error}"


def _problem(test: Test, place: str, reason: str, doubts: list[str]) -> str:
    """A doubt at the line that failed is the likely cause. An earlier one may be."""
    why = f"the reference solution fails it: {' '.join(reason.split()).rstrip('.')}"
    if doubts:
        line, _, doubt = doubts[-1].partition(": ")
        why = doubt if place.endswith(line) else f"{why}. In {doubts[-1]}"
    return f"{place}: {function_name(test)}: {why}."


def _seed_generators(session: RemoteSession, seed: int) -> None:
    """Every student meets the same random inputs. A suite that sets a seed keeps its own."""
    for name, function in (("random", "seed"), ("numpy.random", "seed"), ("torch", "manual_seed")):
        if name in sys.modules and name not in session.surroundings.seeded:
            getattr(sys.modules[name], function)(seed)


def _steady_hypothesis(hypothesis: Any) -> None:
    """Its deadlines would time the boundary, and its database would link students."""
    checks = list(hypothesis.HealthCheck)
    phases = [each for each in hypothesis.Phase if each.name != "explain"]
    options = {"deadline": None, "database": None, "suppress_health_check": checks}
    hypothesis.settings.register_profile(
        "grader", derandomize=True, phases=phases, report_multiple_bugs=False, **options
    )
    hypothesis.settings.load_profile("grader")
