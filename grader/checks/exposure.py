"""What the student's code may do with an object that a test gave it.

It may use the object as the test meant it to. It may not climb from there to anything else, read
what is private, or tamper with what the test will ask of the object afterwards.
"""

import io
import os
import sys
from functools import cache, partial
from pathlib import Path
from types import CellType, CodeType, FrameType, FunctionType, ModuleType, TracebackType
from typing import Any

from grader.checks.precedent import TEST_FILES, Precedent
from grader.wire.proxies import FORWARDED, UNCHANGEABLE
from grader.wire.tree import ORIGINAL_BUILTINS

__builtins__ = ORIGINAL_BUILTINS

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


class Exposure:
    def __init__(self, precedent: Precedent) -> None:
        self._precedent = precedent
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
            raise (AttributeError if name else TypeError)(closed_message(target))
        if operation in ("getattr", "get_var") and not self._may_read(target, name):
            self.withheld.add(name[:100])
            raise (AttributeError if operation == "getattr" else KeyError)(name)
        if operation in ("setattr", "set_var", "delattr"):
            self._check_change(target, name)

    def readable(self, target: Any, names: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(name for name in names if not self._is_private(target, name))

    def _may_read(self, target: Any, name: str) -> bool:
        return not self._is_private(target, name) or self._precedent.allows(f"read {name}")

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


def closed_message(target: Any) -> str:
    kind = target if isinstance(target, type) else type(target)
    return f"the test's `{kind.__name__}` cannot be used here"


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


def is_mock(value: Any) -> bool:
    return any(each.__name__ == "NonCallableMock" for each in type(value).__mro__)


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
