"""Tests that are written for Grader, with its fixtures and its `exercise` mark.

They import nothing of the student's, so they are collected once and run for one student after
another. Mistakes in them are refused when they load.
"""

import ast
import inspect
import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pytest
from _pytest.compat import is_async_function
from _pytest.config import ConftestImportFailure
from _pytest.python import get_direct_param_fixture_func
from _pytest.skipping import evaluate_skip_marks

from grader.checks.remote import RemoteSession
from grader.checks.rewrite import rewriting_finder
from grader.checks.suite import (
    PytestRunner,
    Role,
    Suite,
    Test,
    Verdict,
    parameters_of,
    place_of,
    seed_of,
    shown_path,
    title_of,
)
from grader.errors import InputError
from grader.guest.tracing import Contents, put_back

PUBLIC, HIDDEN, DIAGNOSES = _FILES = "test_public.py", "test_hidden.py", "diagnoses.py"

_SETTINGS = Path(__file__).with_name("pytest.ini")


@dataclass
class Collected:
    item: Any
    is_plain: bool
    """Whether it is a function that takes only its parameters and our fixtures, with no hooks."""
    containers: Contents
    """The lists, dicts and sets in its parameters, as the author wrote them."""


class _Fixtures:
    def __init__(self) -> None:
        self.values: dict[str, Any] = {}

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


class MarkedSuite(Suite):
    """`exercises` has the id of each tested exercise, with the names that it asks for."""

    def __init__(
        self, folder: Path, exercises: Mapping[str, Sequence[str]], course_seed: str = ""
    ) -> None:
        super().__init__(folder)
        self.exercise_of = {
            name: key for key, names in exercises.items() for name in names or [key]
        }
        self._fixtures = _Fixtures()
        self._runner, items = _collect(folder, self._fixtures)
        _refuse_lost_tests(folder, {item.originalname for item in items})
        self._collected: dict[Test, Collected] = {}
        self.shares_files = any("tmp_path" in item.fixturenames for item in items)
        self.scratch: Path | None = None
        """The student's folder, in which `tmp_path` then lies."""
        for item in items:
            try:
                if not _is_skipped(item):
                    self.add(test := _read(item, list(exercises), course_seed))
                    containers = _containers(parameters_of(item).values())
                    self._collected[test] = Collected(item, _is_plain(item), containers)
            except (ValueError, pytest.fail.Exception) as mistake:
                mark = item.get_closest_marker("exercise")
                which = f" (exercise {mark.args[0]!r})" if mark and mark.args else ""
                words = " ".join(str(mistake).split())
                raise InputError(f"{shown_path(item.path)}: {item.name}{which} {words}.") from None

    def run(
        self, test: Test, session: RemoteSession, fixtures: dict[str, Any], following: Test | None
    ) -> Verdict:
        collected = self._collected[test]
        item = collected.item
        after = following and self._collected[following].item
        after = item.parent if test.role in ("diagnosis", "picture") else after
        put_back(collected.containers)  # Its last run may have changed them, with `pop`, say.
        self._fixtures.values = fixtures | {"seed": test.seed}
        session.hears_logs = not collected.is_plain
        session.is_used |= "submission" in item.fixturenames
        if self.scratch and "tmp_path" in item.fixturenames:
            session.start_program()
            self._runner.keep_temporary_files_in(self.scratch)
        self._runner.tear_down(item)
        stays_in_module = after and after.path == item.path
        if collected.is_plain and (stays_in_module or not self._runner.state.stack):
            return Verdict(self._runner.watch(item, partial(self._call, item)))
        return Verdict(self._runner.run(item, after))

    def _call(self, item: Any) -> None:
        """With nothing to set up or tear down, those phases would only cost more than the test."""
        item.funcargs = self._fixtures.values | parameters_of(item)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", pytest.PytestReturnNotNoneWarning)
            call = pytest.CallInfo.from_call(item.runtest, "call")
        self._runner.keep(pytest.TestReport.from_item_and_call(item, call), call)

    def tear_down(self) -> None:
        self._runner.tear_down()


def _collect(folder: Path, fixtures: _Fixtures) -> tuple[PytestRunner, list[Any]]:
    files = [path for name in _FILES if (path := folder / name).exists()]
    if not files:
        raise InputError(f"{shown_path(folder)} has no tests. Write {PUBLIC} or {HIDDEN} in it.")
    sys.path_hooks.insert(0, partial(rewriting_finder, folder))
    sys.path_importer_cache.clear()
    options = [f"--rootdir={folder}", f"--confcutdir={folder}", f"--config-file={_SETTINGS}"]
    try:
        runner = PytestRunner(options, fixtures)
    except ConftestImportFailure as failure:
        raise _load_error(folder, failure.path, failure.cause) from None
    runner.start()
    items, not_loaded = runner.collect(files)
    if not_loaded:
        raise _load_error(folder, *not_loaded)
    return runner, items


def _load_error(folder: Path, path: Path, error: BaseException) -> InputError:
    words = " ".join(str(error.msg if isinstance(error, SyntaxError) else error).split())
    where = place_of(error, folder) or shown_path(path)
    return InputError(
        f"{where}: {type(error).__name__}: {words}. Correct it, so that the tests load."
    )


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
    seed = seed_of(item.name, course_seed if role == "hidden" else "")
    title = title_of(item.originalname, item.function.__doc__, parameters_of(item))
    return Test(item.nodeid, role, exercise, title, seed, points, stand_ins)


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


def _containers(parameters: Iterable[Any]) -> Contents:
    values, found = list(parameters), {}
    for value in values:
        if type(value) in (tuple, list, dict, set) and id(value) not in found:
            found[id(value)] = value
            values += value.values() if type(value) is dict else value
    return [(each, each.copy()) for each in found.values() if type(each) is not tuple]
