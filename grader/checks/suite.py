"""Collect an assignment's tests once, refuse mistakes in them, and run them for each student.

pytest has no public way to run a collected test many times, so this module reaches into it.
"""

import ast
import inspect
import os
import re
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path
from traceback import walk_tb
from typing import Any, Literal, TypeAlias

import pytest
from _pytest.compat import is_async_function
from _pytest.config import ConftestImportFailure, _prepareconfig
from _pytest.python import get_direct_param_fixture_func
from _pytest.skipping import evaluate_skip_marks

from grader.errors import InputError
from grader.guest.tracing import Contents, put_back
from grader.messages import LANGUAGES, Text

Role: TypeAlias = Literal["public", "hidden", "diagnosis", "picture"]

PUBLIC, HIDDEN, DIAGNOSES = _FILES = "test_public.py", "test_hidden.py", "diagnoses.py"

_SETTINGS = Path(__file__).with_name("pytest.ini")
_TRANSLATION = re.compile(rf"^[ \t]*({'|'.join(LANGUAGES)}):", re.MULTILINE)


@dataclass(eq=False)
class Test:
    __test__ = False

    item: Any
    role: Role
    exercise: str
    title: Text
    own_points: float | None
    """As its mark gives them. None where it takes a share of the exercise's."""
    stand_ins: dict[str, Any]
    seed: int
    is_plain: bool
    """Whether it is a function that takes only its parameters and our fixtures, with no hooks."""
    containers: Contents
    """The lists, dicts and sets in its parameters, as the author wrote them."""
    points: float = 0


class _Plugin:
    """Serves our fixtures, and keeps what pytest reports."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.reports: list[tuple[pytest.TestReport, BaseException | None]] = []
        self.load_error: tuple[Path, BaseException] | None = None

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
    def seed(self) -> Any:
        return self.values["seed"]

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Any:
        """pytest never resets a fixture that a BaseException left, such as a timeout."""
        try:
            return (yield)
        except BaseException as error:
            key = fixturedef.cache_key(request)
            fixturedef.cached_result = (None, key, (error, error.__traceback__))
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Any:
        report = yield
        self.keep(report, call)
        return report

    def keep(self, report: pytest.TestReport, call: pytest.CallInfo[None]) -> None:
        self.reports.append((report, call.excinfo.value if call.excinfo else None))

    def pytest_exception_interact(self, node: pytest.Collector, call: pytest.CallInfo[Any]) -> None:
        if call.when == "collect" and call.excinfo and not self.load_error:
            self.load_error = node.path, call.excinfo.value


class Suite:
    """`exercises` has the id of each tested exercise, with the names that it asks for."""

    def __init__(
        self, folder: Path, exercises: Mapping[str, Sequence[str]], course_seed: str = ""
    ) -> None:
        self.folder = folder
        self.exercise_of = {
            name: key for key, names in exercises.items() for name in names or [key]
        }
        self._plugin = _Plugin()
        self._session = _collect(folder, self._plugin)
        _refuse_lost_tests(folder, {item.originalname for item in self._session.items})
        self.tests: list[Test] = []
        self._by_role: dict[tuple[str, Role], list[Test]] = defaultdict(list)
        for item in self._session.items:
            try:
                if not _is_skipped(item):
                    self.tests.append(_read(item, list(exercises), course_seed))
            except (ValueError, pytest.fail.Exception) as mistake:
                mark = item.get_closest_marker("exercise")
                which = f" (exercise {mark.args[0]!r})" if mark and mark.args else ""
                words = " ".join(str(mistake).split())
                raise InputError(f"{shown_path(item.path)}: {item.name}{which} {words}.") from None
            # Nobody reads pytest's account of a failure, which takes milliseconds to write.
            item.repr_failure = item._repr_failure_py = lambda *_, **__: "failed"
        for test in self.tests:
            self._by_role[test.exercise, test.role].append(test)
        self._state = self._session._setupstate
        add = self._state.addfinalizer
        self._state.addfinalizer = lambda action, node: add(partial(_finalize, action), node)

    def select(self, exercise: str, *roles: Role) -> list[Test]:
        return [test for role in roles for test in self._by_role[exercise, role]]

    def drop(self, *roles: Role) -> None:
        for (_, role), tests in self._by_role.items():
            if role in roles:
                tests.clear()

    def run(self, test: Test, fixtures: dict[str, Any], following: Any) -> list[BaseException]:
        """What went wrong, by pytest's own reports: nothing, if the test passed.

        Fixtures that the `following` item shares with this one are not torn down.
        """
        item = test.item
        self.tear_down(item)
        put_back(test.containers)  # Its last run may have changed them, with `pop`, say.
        self._plugin.values, self._plugin.reports = fixtures | {"seed": test.seed}, []
        stays_in_module = following and following.path == item.path
        try:
            if test.is_plain and (stays_in_module or not self._state.stack):
                self._call(item)
            else:
                item._report_sections.clear()
                vars(item).pop("_instance", None)  # A test in a class gets a new one each time.
                vars(item).pop("_obj", None)
                item._initrequest()
                item.ihook.pytest_runtest_protocol(item=item, nextitem=following)
        except BaseException as error:  # pytest lets KeyboardInterrupt and its own Exit through.
            self.tear_down()
            return [error]
        finally:
            # A unittest method can have more errors than there are reports to carry them.
            vars(item).pop("_excinfo", None)
        return _errors(self._plugin.reports)

    def _call(self, item: Any) -> None:
        """With nothing to set up or tear down, those phases would only cost more than the test."""
        item.funcargs = self._plugin.values | _parameters(item)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", pytest.PytestReturnNotNoneWarning)
            call = pytest.CallInfo.from_call(item.runtest, "call")
        self._plugin.keep(pytest.TestReport.from_item_and_call(item, call), call)

    def tear_down(self, following: Any = None) -> None:
        """Fixtures that a diagnosis or an interrupted test left set up. No grade depends on it."""
        with suppress(Exception):
            self._state.teardown_exact(following)

    def place_of(self, error: BaseException) -> str:
        return _place_of(error, self.folder) or self.folder.name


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


def _collect(folder: Path, plugin: _Plugin) -> Any:
    files = [str(path) for name in _FILES if (path := folder / name).exists()]
    if not files:
        raise InputError(f"{shown_path(folder)} has no tests. Write {PUBLIC} or {HIDDEN} in it.")
    # Bytecode is matched to source by size and second, so a quick edit could go unseen.
    sys.dont_write_bytecode = True
    # The option for this is newer than some students' pytest.
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    options = [f"--rootdir={folder}", f"--confcutdir={folder}", f"--config-file={_SETTINGS}"]
    try:
        config = _prepareconfig(options, [plugin])
    except ConftestImportFailure as failure:
        raise _load_error(folder, failure.path, failure.cause) from None
    config._do_configure()
    config.pluginmanager.unregister(name="terminalreporter")
    session = pytest.Session.from_config(config)
    config.hook.pytest_sessionstart(session=session)
    session.perform_collect(files)
    if plugin.load_error:
        raise _load_error(folder, *plugin.load_error)
    # The asserts are rewritten by now. All that this would add is long and slow diffs.
    config.pluginmanager.unregister(name="assertion")
    return session


def _load_error(folder: Path, path: Path, error: BaseException) -> InputError:
    if isinstance(error, pytest.Collector.CollectError) and error.__cause__:
        error = error.__cause__
    words = " ".join(str(error.msg if isinstance(error, SyntaxError) else error).split())
    where = _place_of(error, folder) or shown_path(path)
    return InputError(
        f"{where}: {type(error).__name__}: {words}. Correct it, so that the tests load."
    )


def _place_of(error: BaseException, folder: Path) -> str | None:
    """The last line of the assignment's own code that the error passed through."""
    lines = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        lines.append((error.filename, error.lineno or 1))
    own = [(Path(file), line) for file, line in lines if folder in Path(file).parents]
    return f"{shown_path(own[-1][0])}, line {own[-1][1]}" if own else None


def shown_path(path: Path) -> str:
    """From the last `assignments` folder on."""
    _, found, rest = path.as_posix().rpartition("/assignments/")
    return f"assignments/{rest}" if found else path.name


def _refuse_lost_tests(folder: Path, collected: set[str]) -> None:
    """Tests that would silently never run, or never fail. `collected` are the tests' names."""
    for path in sorted(folder.glob("*.py")):
        file = shown_path(path)
        if path.name in _FILES:
            for node in ast.walk(ast.parse(path.read_bytes())):
                if mistake := _mistake_in(node, collected):
                    raise InputError(f"{file}: {mistake}.")
        elif path.name.startswith("test"):
            raise InputError(f"{file} is never run. Move its tests to {PUBLIC} or {HIDDEN}.")


def _mistake_in(node: ast.AST, collected: set[str]) -> str | None:
    match node:
        case ast.Module(body) | ast.ClassDef(body=body):
            names = Counter(
                each.name
                for each in body
                if isinstance(each, ast.FunctionDef | ast.ClassDef)
                # Elsewhere a name can be repeated on purpose, as a property's setter is.
                and (isinstance(node, ast.Module) or each.name.startswith("test"))
            )
            for name, count in names.items():
                if count > 1 and name != "_":
                    return f"{name} is defined {count} times. Rename one"
        case ast.Assert(ast.Tuple([_, *_])):
            return f"the assert in line {node.lineno} is always true. Remove its outer brackets"
        case ast.FunctionDef(name, body=[*_, last]) if name.startswith("test"):
            takes_student = {"student", "submission"} & {each.arg for each in node.args.args}
            if name not in collected and takes_student and node.args.args[0].arg == "self":
                return f"{name} is never run. Name its class Test..., and give it no __init__"
            if name in collected and isinstance(last, ast.Return) and _is_verdict(last.value):
                return f"{name} returns its verdict, which pytest ignores. Use assert"
    return None


def _is_verdict(value: ast.expr | None) -> bool:
    return isinstance(value, ast.Compare | ast.BoolOp | ast.UnaryOp)


def _is_skipped(item: Any) -> bool:
    return bool(evaluate_skip_marks(item)) or _is_decorated(item, "__unittest_skip__")


def _is_decorated(item: Any, flag: str) -> bool:
    return any(getattr(each, flag, False) for each in (item.function, item.cls))


def _read(item: Any, exercises: list[str], course_seed: str) -> Test:
    role = _role(item)
    mark = item.get_closest_marker("exercise")
    if not mark or len(mark.args) != 1 or mark.kwargs.keys() - {"points"}:
        raise ValueError('needs a mark: @pytest.mark.exercise("id") or ("id", points=2)')
    exercise, points = mark.args[0], mark.kwargs.get("points")
    if exercise not in exercises:
        known = ", ".join(exercises)
        raise ValueError(f"is for no tested exercise of the spec. Use one of: {known}")
    if points is not None and not (isinstance(points, int | float) and points >= 0):
        raise ValueError("has odd points. Give a number, zero or more")
    if item.get_closest_marker("xfail") or _is_decorated(item, "__unittest_expecting_failure__"):
        raise ValueError("is expected to fail, which has no meaning for a grade. Remove the mark")
    is_awaited = inspect.iscoroutinefunction(item.function) and hasattr(item.cls, "asyncSetUp")
    if is_async_function(item.function) and not is_awaited:
        raise ValueError(
            "is async. Use asyncio.run in a plain function, or IsolatedAsyncioTestCase"
        )
    if unknown := set(item.fixturenames) - {*item._fixtureinfo.name2fixturedefs, "request"}:
        raise ValueError(f"takes {min(unknown)!r}, which is no fixture. Check its spelling")
    if role != "picture" and not {"student", "submission"} & set(item.fixturenames):
        raise ValueError(
            "looks at no student, so everyone would pass. Give it the `student` fixture"
        )
    if role == "diagnosis" and not item.function.__doc__:
        raise ValueError("has no docstring. Write the hint that the student should read")
    stand_ins = getattr(item.get_closest_marker("stand_ins"), "kwargs", {})
    secret = course_seed if role == "hidden" else ""
    seed = int.from_bytes(sha256(f"{secret} {item.name}".encode()).digest()[:4], "big")
    containers = _containers(_parameters(item).values())
    title, is_plain = _title(item), _is_plain(item)
    return Test(item, role, exercise, title, points, stand_ins, seed, is_plain, containers)


def _role(item: Any) -> Role:
    is_test = item.name.startswith(("test", "runTest"))
    if is_test == (item.path.name == DIAGNOSES):
        raise ValueError(
            f"is in the wrong file. {DIAGNOSES} holds diagnose_* and show_*, the others test_*"
        )
    if is_test:
        return "hidden" if item.path.name == HIDDEN else "public"
    return "diagnosis" if item.name.startswith("diagnose_") else "picture"


def _is_plain(item: Any) -> bool:
    definitions = item._fixtureinfo.name2fixturedefs
    if item.cls or "request" in item.fixturenames or "filterwarnings" in item.keywords:
        return False
    conftests = item.config.pluginmanager._conftest_plugins
    if any(name.startswith("pytest_runtest") for each in conftests for name in vars(each)):
        return False
    functions = [definitions[name][-1].func for name in item.fixturenames]
    return all(f is get_direct_param_fixture_func or f.__module__ == __name__ for f in functions)


def _parameters(item: Any) -> dict[str, Any]:
    return item.callspec.params if hasattr(item, "callspec") else {}


def _containers(parameters: Iterable[Any]) -> Contents:
    values, found = list(parameters), {}
    for value in values:
        if type(value) in (tuple, list, dict, set) and id(value) not in found:
            found[id(value)] = value
            values += value.values() if type(value) is dict else value
    return [(each, each.copy()) for each in found.values() if type(each) is not tuple]


def _title(item: Any) -> Text:
    from_name = item.originalname.removeprefix("test").replace("_", " ")
    untagged, *tagged = _TRANSLATION.split(item.function.__doc__ or from_name)
    title = dict.fromkeys(LANGUAGES, untagged if untagged.strip() else "".join(tagged[1:2]))
    title.update(zip(tagged[::2], tagged[1::2], strict=True))

    def fill(language: str, field: re.Match[str]) -> str:
        value = _parameters(item).get(field[1], field[0])
        return str(value.get(language, value) if isinstance(value, dict) else value)

    return {
        language: re.sub(r"\{(\w+)\}", partial(fill, language), " ".join(words.split()))
        for language, words in title.items()
    }
