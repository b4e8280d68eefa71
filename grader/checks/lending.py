"""How a test's own functions, classes and objects go to the student's code, and work for it.

That code may use an object as the test meant it to. It may not climb from there to anything else,
read what is private, or tamper with what the test will ask of the object afterwards.
"""

import dataclasses
import io
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from enum import Enum
from functools import cache, lru_cache, partial
from pathlib import Path
from traceback import walk_tb
from types import CellType, CodeType, FrameType, FunctionType, MethodType, ModuleType, TracebackType
from typing import Any

from grader.checks.describing import encodable
from grader.checks.failures import Missing, StudentError
from grader.checks.precedent import TEST_FILES, Precedent
from grader.checks.surroundings import ImportPath, is_mock, original_path
from grader.wire import libraries
from grader.wire.peer import OPERATIONS, import_path
from grader.wire.proxies import (
    FORWARDED,
    UNCHANGEABLE,
    ClassBody,
    RemoteVars,
    essentials_of,
    is_proxy,
)
from grader.wire.signatures import outline_of
from grader.wire.tree import MAX_MESSAGE, ORIGINAL_BUILTINS, Stopped, Tree

__builtins__ = ORIGINAL_BUILTINS

Session = Any  # A RemoteSession, whose module imports this one.

_MADE_BY_PYTHON = {"__classcell__", "__classdictcell__", "__dict__", "__weakref__", "_abc_impl"}
_MAX_CALLERS = 3
TEST_TOOLS = {"pytest", "_pytest", "pluggy", "unittest", "mock", "hypothesis", "doctest", "nose"}
TEST_TOOLS |= {"grader", "gradescope_utils", "pytest_mock", "freezegun", "bdb", "__main__"}
_CLOSED_TYPES = (ModuleType, FrameType, CodeType, TracebackType, CellType)
_CLOSED_PACKAGES = {"pytest", "_pytest", "pluggy", "hypothesis", "grader", "ctypes", "_ctypes"}
# Each of these follows a path of attributes, evaluates text, or reaches raw memory or a file.
_CLIMBING = {"format", "format_map", "vformat", "get_field", "mro", "eval", "query", "ctypes"}
_CLIMBING |= {"cffi", "enable_load_extension", "load_extension"}
_CLIMBING |= {"manager", "root", "parent", "handlers"}  # Of a logger.
_HARMLESS = {"__name__", "__qualname__", "__doc__", "__module__", "__annotations__"}
_HARMLESS |= {"_fields", "_asdict", "_replace", "__match_args__"}
_DESCRIBING = {"__repr__", "__str__", "__hash__", "__fspath__"}
_STANDARD_LIBRARY = str(Path(os.__file__).parent)


def lent_by_name(session: Session, value: Any, encode_part: Callable[[Any], Tree]) -> Tree:
    """What the sandbox can import or build for itself, so that it runs there. Otherwise None."""
    kind = type(value)
    if kind is ImportPath:
        return ["import", *value.path]
    if is_proxy(value):
        return None
    if (path := import_path(value) or original_path(value)) and session.can_import(path[0]):
        return ["import", *path]
    parts: tuple[Any, ...] = ()
    if issubclass(kind, type) and value in session.copied_classes:
        return encode_part(session.copied_classes[value])
    if issubclass(kind, Enum) and session.can_import(kind.__module__):
        parts = kind, value.value
    elif kind is RemoteVars:
        parts = vars, value.proxy
    elif kind is property:
        parts = kind, value.fget, value.fset, value.fdel, value.__doc__
    elif kind is classmethod or kind is staticmethod:
        parts = kind, value.__func__
    elif issubclass(kind, tuple) and session.is_shared(kind.__module__) and hasattr(kind, "_make"):
        parts = kind, *value
    elif not issubclass(kind, type):  # Such as a stopped clock's kind of datetime.
        return libraries.encode(value, encode_part, as_base=True)
    return ["made", *map(encode_part, parts)] if parts else None


def about_own(session: Session, value: Any) -> Any:
    """As `Agent.adopt` reads it."""
    if issubclass(type(value), BaseException):
        if is_verdict(value):  # Its words may hold an expected value.
            return "", (), (), ()
        public = tuple(pair for pair in vars(value).items() if not pair[0].startswith("_"))
        return encodable(str(value))[:MAX_MESSAGE], value.args, public, essentials_of(value)
    if type(value) is FunctionType:
        return outline_of(value)
    return value.__class__ if is_mock(value) and value.__class__ is not type(value) else None


def copy_of_class(
    session: Session, name: str, bases: tuple[type, ...], members: Any, options: Any
) -> Any:
    """Make a test's class in the sandbox. Its methods stay here, and get proxies as `self`."""
    if any(each.__name__ == "TestCase" for base in bases for each in base.__mro__):
        session.doubt("a class of tests derives from a student's class. Keep the two apart")
        raise NotImplementedError("a class of tests cannot derive from a student's class")
    inside = tuple(_as_base(session, each) for each in bases)
    assignments = members.assignments if type(members) is ClassBody else members.items()
    names = members.keys() - _MADE_BY_PYTHON
    pairs = tuple(pair for pair in assignments if pair[0] in names)
    made = session.ask("subclass", name, inside, pairs, tuple(options.items()))
    if "__classcell__" in members:
        members["__classcell__"].cell_contents = made
    return made


def _as_base(session: Session, kind: type) -> type:
    if is_proxy(kind) or not is_tests_own(kind) or session.is_shared(kind.__module__):
        return kind
    if kind not in session.copied_classes:
        copy = copy_of_class(session, kind.__name__, kind.__bases__, vars(kind), {})
        session.copied_classes[kind] = copy
    return session.copied_classes[kind]  # type: ignore[no-any-return]


def serve(session: Session, callers: Any, operation: Any, operands: list[Any]) -> tuple[str, Any]:
    """Carry out what the student's code asks of a test's object, if it may."""
    target = operands[0]
    try:
        if operation == "copy_class" and isinstance(target, type) and is_tests_own(target):
            session.exposure.check("call", target)
            return "returned", _as_base(session, target)
        if operation == "fields":
            return "returned", _public_fields(target)
        if operation == "outline" and type(target) is MethodType:
            return "returned", outline_of(target.__func__)
        session.exposure.check(operation, *operands)
        action = partial(OPERATIONS[operation], *operands)
        for file, function in tuple(callers)[:_MAX_CALLERS]:
            action = partial(_frame_named(f"<{file:.100}>", f"{function:.100}"), action)
        with ExitStack() as undo:
            if operation == "call" and is_mock(target):
                _wrap_inside(session, target, undo)
            result = action()
        if operation in ("dir", "var_names"):
            result = session.exposure.readable(target, result)
        return "returned", result
    except Stopped:
        raise
    except BaseException as error:
        if is_verdict(error) and not _is_staged(session, error):
            session.callback_failure = error  # The student's `except` must not hide it.
        return "raised", error


def _is_staged(session: Session, error: BaseException) -> bool:
    """Whether the same `assert` failed for the reference, as it does in a test's validator."""
    if type(error) is not AssertionError:
        return False
    frames = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    places = [each for each in frames if each[0] in TEST_FILES]
    return bool(session.precedent.allows_here(f"failure at {places}"))


def _public_fields(target: Any) -> tuple[tuple[str, bool], ...]:
    """Of a dataclass: each one's name, and whether its constructor takes it."""
    fields = getattr(target, "__dataclass_fields__", None) and dataclasses.fields(target)
    return tuple((each.name, each.init) for each in fields or () if not each.name.startswith("_"))


def is_verdict(error: BaseException) -> bool:
    """Whether it is about the test, and not a part of what the test stages for the student."""
    if isinstance(error, StudentError):
        return False
    is_from_tool = type(error).__module__.partition(".")[0] in TEST_TOOLS - {"__main__"}
    is_outcome = any(each.__name__ == "OutcomeException" for each in type(error).__mro__)
    return is_from_tool or is_outcome or isinstance(error, AssertionError | Missing)


def _wrap_inside(session: Session, mock: Any, undo: ExitStack) -> None:
    """`Mock(wraps=open)` must not open a file out here at the student's word."""
    for name in ("_mock_wraps", "_mock_side_effect"):
        function = vars(mock).get(name)
        path = callable(function) and (import_path(function) or original_path(function))
        is_error = isinstance(function, type) and issubclass(function, BaseException)
        if path and session.can_import(path[0]) and not is_error:
            vars(mock)[name] = partial(call_inside, session, ImportPath(*path))
            undo.callback(vars(mock).__setitem__, name, function)


def call_inside(session: Session, function: Any, /, *arguments: Any, **options: Any) -> Any:
    """Call a library's function in the sandbox."""
    return session.ask("call_library", function, tuple(options), *arguments, *options.values())


@lru_cache(maxsize=200)
def _frame_named(file: str, function: str) -> Any:
    """A test's callback may look at the stack to see which of the student's functions called it."""

    def call(action: Callable[[], Any]) -> Any:
        return action()

    call.__code__ = call.__code__.replace(co_filename=file, co_name=function)
    return call


class Exposure:
    """What the student's code may do with the test's objects."""

    def __init__(self, precedent: Precedent, doubt: Callable[[str], None]) -> None:
        self._precedent, self._doubt = precedent, doubt
        self._students_own: set[str] = set()
        self.withheld: set[str] = set()
        """The attributes that the student's code asked for and did not get."""

    def check(self, operation: str, target: Any, *rest: Any) -> None:
        """Raises the error that the student's code gets, if it may not."""
        name = rest[0] if operation not in ("call", "copy") and rest else ""
        if not isinstance(name, str):
            raise TypeError("attribute name must be string")
        if operation == "special" and name not in FORWARDED:
            raise TypeError(name)
        is_use = operation in ("call", "signature", "await") or name in _DESCRIBING
        if _is_closed(target, is_use):
            refusal = f"the test's `{_classes_of(target)[0].__name__}` cannot be used here"
            self._doubt(f"{refusal}. Pass the student's code only the values that it needs")
            raise (AttributeError if name else TypeError)(refusal)
        is_secret = operation in ("getattr", "get_var") and self._is_private(target, name)
        if is_secret and not self._precedent.allows(f"read {name}"):
            self.withheld.add(name[:100])
            raise (AttributeError if operation == "getattr" else KeyError)(name)
        if operation in ("setattr", "set_var", "delattr"):
            self._check_change(target, name)

    def readable(self, target: Any, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if not self._is_private(target, name))

    def _is_private(self, target: Any, name: str) -> bool:
        if name in _HARMLESS or name in self._students_own:
            return False
        if name.startswith("_") or isinstance(target, partial):
            return True
        if is_mock(target):
            return name in _mock_names() or name.startswith("assert")
        # The test's own classes may have a `parent` or a `format` of their own.
        classes = _classes_of(target)
        owners = [classes[0], *(each for each in classes if name in vars(each))]
        return name in _CLIMBING and not all(map(is_tests_own, owners))

    def _check_change(self, target: Any, name: str) -> None:
        kind = _classes_of(target)[0]
        is_method = callable(getattr(kind, name, None))
        is_taken = name in getattr(target, "__dict__", ()) or hasattr(kind, name)
        if name.startswith("_") and not (is_taken or name.endswith("__") or is_mock(target)):
            self._students_own.add(name)  # Such as the place where a descriptor keeps its value.
        is_guarded = is_method or self._is_private(target, name) or name in _HARMLESS
        if is_guarded and not self._precedent.allows(f"change {name}"):
            raise AttributeError(UNCHANGEABLE)


def _is_closed(target: Any, is_use: bool) -> bool:
    unittest = sys.modules.get("unittest")
    if unittest and issubclass(_classes_of(target)[0], unittest.TestCase):
        return True
    if isinstance(target, type):  # A library's class could make a file or a process out here.
        return not is_tests_own(target)
    if isinstance(target, _CLOSED_TYPES):
        return True
    package = str(type(target).__module__).partition(".")[0]
    return package in _CLOSED_PACKAGES and not (is_use or isinstance(target, io.IOBase))


def _classes_of(target: Any) -> tuple[type, ...]:
    return (target if issubclass(type(target), type) else type(target)).__mro__


@cache
def _mock_names() -> set[str]:
    from unittest import mock

    return {*dir(mock.Mock()), *dir(mock.AsyncMock())}


def is_tests_own(value: type | FunctionType) -> bool:
    """Whether the assignment defines it, and not a library."""
    module = str(value.__module__)
    return not is_library(module) and module.partition(".")[0] not in TEST_TOOLS - {"__main__"}


def is_library(name: str) -> bool:
    """Whether the sandbox can import the same module, and a test has no reason to keep it here."""
    if name.partition(".")[0] in TEST_TOOLS or name not in sys.modules:
        return False
    module = sys.modules[name]
    if type(module).__module__ == "builtins" and type(module) is not ModuleType:
        return False  # It is the student's.
    file = vars(module).get("__file__") or _STANDARD_LIBRARY
    is_installed = file.startswith(_STANDARD_LIBRARY) or "-packages" in file
    return is_installed and file not in TEST_FILES
