"""An assignment's tests, whichever way they are written, and pytest's verdict on each.

pytest has no public way to run a collected test many times, so this module reaches into it.
"""

import os
import re
import sys
import tempfile
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from pathlib import Path
from traceback import walk_tb
from typing import Any, Literal, TypeAlias

import pytest
from _pytest.config import _prepareconfig

from grader.checks.remote import RemoteSession
from grader.messages import LANGUAGES, Text

Role: TypeAlias = Literal["public", "hidden", "diagnosis", "picture"]

_TRANSLATION = re.compile(rf"^[ \t]*({'|'.join(LANGUAGES)}):", re.MULTILINE)


@dataclass(eq=False)
class Test:
    __test__ = False

    name: str
    """Its node id."""
    role: Role
    exercise: str
    title: Text
    seed: int
    own_points: float | None = None
    """None where it takes a share of the exercise's."""
    stand_ins: dict[str, Any] = field(default_factory=dict)
    points: float = 0


@dataclass
class Verdict:
    errors: list[BaseException]
    """What went wrong, by pytest's own reports: nothing, if the test passed."""
    share: float | None = None
    """Of its points, where the test itself gave partial credit."""


class Suite(ABC):
    is_proven = False
    """The reference has passed every test, so an error in one comes from the student's answer."""
    starts_each_test_clean = True
    """What a test changed in the student's globals, or they in its data, is undone after it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.exercise_of: dict[str, str] = {}
        """For each name that the spec asks for."""
        self.tests: list[Test] = []
        self._by_role: dict[tuple[str, Role], list[Test]] = defaultdict(list)

    def add(self, test: Test) -> None:
        self.tests.append(test)
        self._by_role[test.exercise, test.role].append(test)

    def select(self, exercise: str, *roles: Role) -> list[Test]:
        return [test for role in roles for test in self._by_role[exercise, role]]

    def in_order(self, exercises: list[str], role: Role) -> list[Test]:
        return [test for each in exercises for test in self.select(each, role)]

    def drop(self, *roles: Role) -> None:
        for (_, role), tests in self._by_role.items():
            if role in roles:
                tests.clear()

    def load(self, test: Test, session: RemoteSession) -> BaseException | None:
        """Whatever must happen before the test's own time starts. Returns why it failed."""
        return None

    @abstractmethod
    def run(
        self, test: Test, session: RemoteSession, fixtures: dict[str, Any], following: Test | None
    ) -> Verdict:
        """Fixtures that the `following` test shares with this one are not torn down."""

    @abstractmethod
    def tear_down(self) -> None:
        """Fixtures that a diagnosis or an interrupted test left set up. No grade depends on it."""

    def place_of(self, error: BaseException) -> str:
        return place_of(error, self.folder) or self.folder.name


class PytestRunner:
    """One pytest session, as whose plugin it keeps what pytest reports."""

    def __init__(self, options: list[str], *plugins: object) -> None:
        self._reports: list[tuple[pytest.TestReport, BaseException | None]] = []
        self._load_error: tuple[Path, BaseException] | None = None
        self._folders: dict[Path, pytest.Collector | None] = {}
        # Bytecode is matched to source by size and second, so a quick edit could go unseen.
        sys.dont_write_bytecode = True
        # The option for this is newer than some students' pytest.
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        self.config = _prepareconfig([*options, "--assert=plain"], [self, *plugins])

    def start(self) -> None:
        self.config._do_configure()
        self.config.pluginmanager.unregister(name="terminalreporter")
        self.config.pluginmanager.unregister(name="assertion")
        self.session = pytest.Session.from_config(self.config)
        self.config.hook.pytest_sessionstart(session=self.session)
        # This search, of every attribute of every class, could only lead to a warning.
        vars(self.session._fixturemanager)["_check_for_wrapped_fixture"] = lambda *_: None
        self.state = self.session._setupstate
        add = self.state.addfinalizer
        self.state.addfinalizer = lambda action, node: add(partial(_finalize, action), node)  # type: ignore[method-assign,assignment]

    def collect(self, files: Iterable[Path]) -> tuple[list[Any], tuple[Path, BaseException] | None]:
        """The items, and the first file that did not load with its error."""
        self._load_error = None
        try:
            items: list[Any] = list(self.session.perform_collect(list(map(str, files))))
        except pytest.UsageError:  # As when a conftest.py on the way to the file did not load.
            if not self._load_error:
                raise
            items = []
        for item in items:
            forget_failures(item)
        return items, self._load_error

    def keep_temporary_files_in(self, scratch: Path) -> None:
        tempfile.tempdir = tempfile.mkdtemp(prefix=".tests-", dir=scratch)
        self.config._tmp_path_factory._basetemp = Path(tempfile.tempdir)  # type: ignore[attr-defined]

    def run(self, item: Any, following: Any) -> list[BaseException]:
        """The `following` node's fixtures are not torn down."""

        def with_all_phases() -> None:
            item._report_sections.clear()
            if isinstance(item, pytest.Function):
                vars(item).pop("_instance", None)  # A test in a class gets a new one each time.
                vars(item).pop("_obj", None)
            item._initrequest()
            item.ihook.pytest_runtest_protocol(item=item, nextitem=following)

        return self.watch(item, with_all_phases)

    def watch(self, item: Any, action: Callable[[], None]) -> list[BaseException]:
        """What went wrong in the reports that `action` led to."""
        self.tear_down(item)
        self._reports = []
        try:
            action()
        except BaseException as error:  # pytest lets KeyboardInterrupt and its own Exit through.
            self.tear_down()
            return [error]
        finally:
            # A unittest method can have more errors than there are reports to carry them.
            vars(item).pop("_excinfo", None)
        return _errors(self._reports)

    def tear_down(self, following: Any = None) -> None:
        with suppress(Exception):
            self.state.teardown_exact(following)

    def keep(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        if report.failed and RemoteSession.active:
            RemoteSession.active.has_failed = True
        self._reports.append((report, call.excinfo.value if call.excinfo else None))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Any:
        """pytest never resets a fixture that a BaseException left, such as a timeout."""
        try:
            if fixturedef.argname in ("capfd", "capfdbinary") and RemoteSession.active:
                RemoteSession.active.ask("hear_descriptors")
            return (yield)
        except BaseException as error:
            key = fixturedef.cache_key(request)
            fixturedef.cached_result = (None, key, (error, error.__traceback__))
            raise

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Any:
        report = yield
        self.keep(report, call)
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_directory(self, path: Path) -> Any:
        """Files are collected one by one, and a conftest.py serves only its folder's first node."""
        return self._folders.setdefault(path, (yield))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Any:
        forget_failures(collector)
        report = yield
        if (failure := report.call.excinfo) and not self._load_error:
            error = failure.value
            is_wrapped = isinstance(error, pytest.Collector.CollectError) and error.__cause__
            self._load_error = (
                collector.path,
                (is_wrapped or getattr(error, "cause", None) or error),
            )
        return report


def forget_failures(node: Any) -> None:
    """Nobody reads pytest's account of a failure or its place, which take milliseconds to write."""
    vars(node)["location"] = (node.nodeid, 0, node.name)
    node.repr_failure = node._repr_failure_py = lambda *_, **__: "failed"


def _errors(reports: list[tuple[pytest.TestReport, BaseException | None]]) -> list[BaseException]:
    """A skip is no pass, unless it is of one subtest and another passed."""
    subtests = [report for report, _ in reports if report.when == "call"][:-1]
    may_skip = set(map(id, subtests)) if any(each.passed for each in subtests) else set()
    return [
        AssertionError() if error is None else error
        for report, error in reports
        if report.failed or (report.skipped and id(report) not in may_skip)
    ]


def _finalize(finalizer: Callable[[], object]) -> None:
    """After any error but an Exception, pytest would leave the other fixtures as they are."""
    try:
        finalizer()
    except BaseException as error:
        raise RuntimeError("in teardown") from error


def place_of(error: BaseException, folder: Path) -> str | None:
    """The last line of the assignment's own code that the error passed through."""
    lines = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    if type(error) in (SyntaxError, IndentationError) and error.filename:  # type: ignore[attr-defined]
        lines.append((error.filename, error.lineno or 1))  # type: ignore[attr-defined]
    own = [(file, line) for file, line in lines if file.startswith(f"{folder}{os.sep}")]
    return f"{shown_path(Path(own[-1][0]))}, line {own[-1][1]}" if own else None


def shown_path(path: Path) -> str:
    """From the last `assignments` folder on."""
    _, found, rest = path.as_posix().rpartition("/assignments/")
    return f"assignments/{rest}" if found else path.name


def seed_of(name: str, secret: str) -> int:
    return int.from_bytes(sha256(f"{secret} {name}".encode()).digest()[:4], "big")


def parameters_of(item: Any) -> dict[str, Any]:
    return item.callspec.params if hasattr(item, "callspec") else {}


def title_of(name: str, docstring: str | None, parameters: Mapping[str, Any]) -> Text:
    from_name = name.removeprefix("test").replace("_", " ")
    untagged, *tagged = _TRANSLATION.split(docstring or from_name)
    title = dict.fromkeys(LANGUAGES, untagged if untagged.strip() else "".join(tagged[1:2]))
    title.update(zip(tagged[::2], tagged[1::2], strict=True))

    def fill(language: str, field: re.Match[str]) -> str:
        value = parameters.get(field[1], field[0])
        return str(value.get(language, value) if isinstance(value, dict) else value)

    return {
        language: re.sub(r"\{(\w+)\}", partial(fill, language), " ".join(words.split()))
        for language, words in title.items()
    }
