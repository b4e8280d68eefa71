"""Collect an assignment's tests once, refuse mistakes in them, and run them for each student."""

import ast
import inspect
import math
import os
import re
import sys
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal, TypeAlias

import pytest
from _pytest.config import ConftestImportFailure, _prepareconfig
from _pytest.python import get_direct_param_fixture_func
from _pytest.skipping import evaluate_skip_marks
from _pytest.tmpdir import tmppath_result_key

from grader.checks.fixtures import Inspection
from grader.checks.remote import RemoteSession, Student
from grader.errors import InputError
from grader.exhibits import Exhibit
from grader.messages import LANGUAGES, Text

# Collect an assignment's tests once, and run any of them any number of times.
#
# pytest has no public way to do that, so this module reaches into it.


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

    def run(self, item: Any, conversation: RemoteSession, exhibits: list[Exhibit]) -> None:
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


Role: TypeAlias = Literal["public", "hidden", "diagnosis", "picture"]

_TRANSLATION = re.compile(rf"^\s*({'|'.join(LANGUAGES)}):", re.MULTILINE)


@dataclass
class Test:
    __test__ = False

    item: Any
    role: Role
    exercise: str
    title: Text
    points: float | None = None
    stand_ins: dict[str, Any] = field(default_factory=dict)


def read_tests(items: list[Any], exercises: Mapping[str, float]) -> list[Test]:
    tests = []
    for item in items:
        try:
            if not evaluate_skip_marks(item):
                tests.append(_read(item, exercises))
        except (ValueError, pytest.fail.Exception) as mistake:
            exercise = next(
                (f" (exercise {m.args[0]!r})" for m in item.iter_markers("exercise") if m.args), ""
            )
            words = " ".join(str(mistake).split())
            raise InputError(f"{shown_path(item.path)}: {item.name}{exercise} {words}.") from None
    return tests


def share_points(folder: Path, tests: list[Test], exercises: Mapping[str, float]) -> None:
    """Tests with no points of their own share what is left of their exercise's."""
    for exercise, total in exercises.items():
        own = [
            each
            for each in tests
            if each.exercise == exercise and each.role in ("public", "hidden")
        ]
        sharing = [each for each in own if each.points is None]
        left = total - sum(each.points or 0 for each in own)
        left = 0 if math.isclose(left, 0, abs_tol=1e-9) else left
        about = f"{shown_path(folder)}: exercise {exercise!r}"
        if not own:
            raise InputError(
                f'{about} has no test. Mark one with @pytest.mark.exercise("{exercise}"), '
                "or set manual = true."
            )
        if left < 0 or (left and not sharing):
            raise InputError(
                f"{about} is worth {total:g}, but its tests' points add up to {total - left:g}. "
                "Change `points=`, or leave it out to share them."
            )
        for test in sharing:
            test.points = left / len(sharing)


def refuse_lost_tests(folder: Path) -> None:
    """Tests that would silently never run."""
    for path in sorted(folder.glob("*.py")):
        if path.name in (PUBLIC, HIDDEN, DIAGNOSES):
            functions = (
                node
                for node in ast.parse(path.read_bytes()).body
                if isinstance(node, ast.FunctionDef)
            )
            for name, count in Counter(function.name for function in functions).items():
                if count > 1 and name != "_":
                    raise InputError(
                        f"{shown_path(path)}: {name} is defined {count} times. Rename one."
                    )
        elif path.name.startswith("test"):
            raise InputError(
                f"{shown_path(path)} is never run. Move its tests to {PUBLIC} or {HIDDEN}."
            )


def _read(item: Any, exercises: Mapping[str, float]) -> Test:
    role = _role(item)
    mark = item.get_closest_marker("exercise")
    if not mark or len(mark.args) != 1 or mark.kwargs.keys() - {"points"}:
        raise ValueError('needs a mark: @pytest.mark.exercise("id") or ("id", points=2)')
    if not isinstance(mark.args[0], str) or mark.args[0] not in exercises:
        raise ValueError(
            f"is for no tested exercise of the spec. Use one of: {', '.join(exercises)}"
        )
    points = mark.kwargs.get("points")
    if points is not None and not (isinstance(points, int | float) and points >= 0):
        raise ValueError("has odd points. Give a number, zero or more")
    if item.get_closest_marker("xfail"):
        raise ValueError("is marked xfail, which has no meaning for a grade. Remove the mark")
    if inspect.iscoroutinefunction(item.function):
        raise ValueError("is async. Make it a plain function")
    known = {*item._fixtureinfo.name2fixturedefs, "request"}
    for unknown in set(item.fixturenames) - known:
        raise ValueError(f"takes {unknown!r}, which is no fixture. Check its spelling")
    if role != "picture" and not {"student", "submission"} & set(item.fixturenames):
        raise ValueError(
            "looks at no student, so everyone would pass. Give it the `student` fixture"
        )
    if role == "diagnosis" and not item.function.__doc__:
        raise ValueError("has no docstring. Write the hint that the student should read")
    stand_ins = item.get_closest_marker("stand_ins")
    return Test(
        item, role, mark.args[0], _title(item), points, dict(stand_ins.kwargs) if stand_ins else {}
    )


def _role(item: Any) -> Role:
    is_test = item.name.startswith("test")
    if is_test == (item.path.name == DIAGNOSES):
        raise ValueError(
            f"is in the wrong file. {DIAGNOSES} holds diagnose_* and show_*, the others test_*"
        )
    if is_test:
        return "hidden" if item.path.name == HIDDEN else "public"
    return "diagnosis" if item.name.startswith("diagnose_") else "picture"


def _title(item: Any) -> Text:
    parameters = parameters_of(item)
    from_name = item.originalname.removeprefix("test").replace("_", " ")
    untagged, *tagged = _TRANSLATION.split(item.function.__doc__ or from_name)
    title = dict.fromkeys(LANGUAGES, untagged if untagged.strip() else "".join(tagged[1:2]))
    title.update(zip(tagged[::2], tagged[1::2], strict=True))

    def fill(words: str, language: str) -> str:
        def parameter(field: re.Match[str]) -> str:
            value = parameters.get(field[1], field[0])
            return str(value.get(language, value) if isinstance(value, dict) else value)

        return re.sub(r"\{(\w+)\}", parameter, " ".join(words.split()))

    return {language: fill(words, language) for language, words in title.items()}
