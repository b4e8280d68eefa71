"""Collect an assignment's tests once, and run any of them any number of times.

pytest has no public way to do that, so this module reaches into it.
"""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any

import pytest
from _pytest.config import ConftestImportFailure, _prepareconfig
from _pytest.python import get_direct_param_fixture_func
from _pytest.tmpdir import tmppath_result_key

from grader.checks.conversation import Conversation
from grader.checks.inspection import Inspection
from grader.checks.student import Student
from grader.errors import InputError
from grader.exhibits import Exhibit

PUBLIC, HIDDEN, DIAGNOSES = "test_public.py", "test_hidden.py", "diagnoses.py"

_SETTINGS = Path(__file__).with_name("pytest.ini")


class Fixtures:
    """The pytest plugin."""

    values: dict[str, Any]

    def __init__(self, course_seed: str) -> None:
        self._course_seed = course_seed
        self.errors: list[tuple[Path, BaseException]] = []

    @pytest.fixture
    def student(self) -> Any:
        return self.values["student"]

    @pytest.fixture
    def submission(self) -> Any:
        return self.values["submission"]

    @pytest.fixture
    def show(self) -> Any:
        return self.values["show"]

    @pytest.fixture
    def seed(self, request: pytest.FixtureRequest) -> int:
        secret = self._course_seed if request.path.name == HIDDEN else ""
        return int.from_bytes(sha256(f"{secret} {request.node.name}".encode()).digest()[:4], "big")

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Any:
        """pytest never resets a fixture that a BaseException left, such as a missing name."""
        try:
            return (yield)
        except BaseException as error:
            key = fixturedef.cache_key(request)
            fixturedef.cached_result = (None, key, (error, error.__traceback__))
            raise

    def pytest_exception_interact(self, node: pytest.Collector, call: pytest.CallInfo[Any]) -> None:
        assert call.excinfo
        self.errors.append((node.path, call.excinfo.value))


class Suite:
    def __init__(self, folder: Path, course_seed: str = "") -> None:
        self._fixtures = Fixtures(course_seed)
        files = [
            str(path) for name in (PUBLIC, HIDDEN, DIAGNOSES) if (path := folder / name).exists()
        ]
        if not files:
            raise InputError(
                f"{shown_path(folder)} has no tests. Write {PUBLIC} or {HIDDEN} in it."
            )
        # Bytecode is matched to source by size and second, so a quick edit could go unseen.
        sys.dont_write_bytecode = True
        # The option for this is newer than some students' pytest.
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        place = [f"--rootdir={folder}", f"--confcutdir={folder}", f"--config-file={_SETTINGS}"]
        try:
            config = _prepareconfig(place, [self._fixtures])
        except ConftestImportFailure as failure:
            raise _load_error(folder, failure.path, failure.cause) from None
        config._do_configure()
        config.pluginmanager.unregister(name="terminalreporter")
        self._session = pytest.Session.from_config(config)
        config.hook.pytest_sessionstart(session=self._session)
        self.items: list[Any] = list(self._session.perform_collect(files))
        for path, error in self._fixtures.errors:
            raise _load_error(folder, path, error)
        self._plain = set(filter(_is_plain, self.items))

    def run(self, item: Any, conversation: Conversation, exhibits: list[Exhibit]) -> None:
        """Raises whatever the test raises."""
        self._fixtures.values = {
            "student": Student(conversation),
            "submission": Inspection(conversation),
            "show": exhibits.append,
        }
        with self._set_up(item), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", pytest.PytestReturnNotNoneWarning)
            item.runtest()

    def forget_fixtures(self) -> None:
        """Of every scope, so that no student meets what the one before left in them."""
        self._session._setupstate.teardown_exact(None)

    @contextmanager
    def _set_up(self, item: Any) -> Iterator[None]:
        if item in self._plain:  # Setting up would cost more than the test.
            item.funcargs = self._fixtures.values | parameters_of(item)
            yield
            return
        state = self._session._setupstate
        state.teardown_exact(item)
        item._initrequest()
        vars(item).pop("_instance", None)  # A test in a class gets a new instance each time.
        vars(item).pop("_obj", None)
        item.stash[tmppath_result_key] = {}
        try:
            state.setup(item)
            yield
        finally:
            state.teardown_exact(item.parent)


def parameters_of(item: Any) -> dict[str, Any]:
    return dict(item.callspec.params) if hasattr(item, "callspec") else {}


def _is_plain(item: Any) -> bool:
    """Whether it takes nothing but its own parameters and the fixtures that are mere values."""
    ready_made = (Fixtures.student, Fixtures.submission, Fixtures.show)
    functions = {each.__wrapped__ for each in ready_made} | {get_direct_param_fixture_func}  # type: ignore[attr-defined]
    definitions = item._fixtureinfo.name2fixturedefs
    return not item.cls and all(
        name in definitions
        and getattr(func := definitions[name][-1].func, "__func__", func) in functions
        for name in item.fixturenames
    )


def where_in(folder: Path, error: BaseException) -> str | None:
    """The last line of the assignment's own code that the error passed through."""
    places = [
        f"{shown_path(path)}, line {line}" for path, line in _lines(error) if folder in path.parents
    ]
    return places[-1] if places else None


def _lines(error: BaseException) -> Iterator[tuple[Path, int | None]]:
    traceback = error.__traceback__
    while traceback:
        yield Path(traceback.tb_frame.f_code.co_filename), traceback.tb_lineno
        traceback = traceback.tb_next
    if isinstance(error, SyntaxError) and error.filename:
        yield Path(error.filename), error.lineno


def _load_error(folder: Path, path: Path, error: BaseException) -> InputError:
    if isinstance(error, pytest.Collector.CollectError) and error.__cause__:
        error = error.__cause__
    words = " ".join(str(error.msg if isinstance(error, SyntaxError) else error).split())
    where = where_in(folder, error) or shown_path(path)
    return InputError(
        f"{where}: {type(error).__name__}: {words}. Correct it, so that the tests load."
    )


def shown_path(path: Path) -> str:
    parts = path.parts
    if "assignments" not in parts:
        return path.name
    return "/".join(parts[len(parts) - 1 - parts[::-1].index("assignments") :])
