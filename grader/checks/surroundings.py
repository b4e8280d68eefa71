"""What a test changes about the world it runs in, so that the student's code can meet the same."""

import os
import sys
from collections.abc import Callable, Iterator
from functools import cache
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from grader.checks.precedent import WORDS
from grader.wire.peer import Patch, import_path
from grader.wire.proxies import is_proxy, real_class
from grader.wire.tree import ORIGINAL_BUILTINS, StackRoom

__builtins__ = ORIGINAL_BUILTINS

_ABSENT = object()
# The student's output reaches these by itself, and the rest is this process's own business.
_NOT_PATCHED = {"stdout", "stderr", "path", "modules", "meta_path", "displayhook", "_"}
# For each module: how to read a setting, how to set it, and its usual value.
_SETTINGS = [
    ("sys", "getrecursionlimit", "setrecursionlimit", "1000"),
    ("torch", "is_grad_enabled", "set_grad_enabled", "True"),
    ("torch", "get_default_dtype", "set_default_dtype", "torch.float32"),
]
# A generator's state goes in only once the test has seeded it. It never comes out, since the
# student could then choose the test's random inputs.
GENERATORS = {
    "random": ("getstate", "setstate"),
    "numpy.random": ("get_state", "set_state"),
    "torch": ("get_rng_state", "set_rng_state"),
}

_watched: dict[tuple[int, str], tuple[Any, str, Any]] = {}
_environ, _working_folder = os.environ, os.getcwd


def watch(owner: Any, name: str) -> Any:
    """Call before test code sets or deletes an attribute. Returns `owner`."""
    is_global = issubclass(type(owner), (ModuleType, type)) and not is_proxy(owner)
    is_new = is_global and (id(owner), name) not in _watched and name not in _NOT_PATCHED
    # Each mock has a class of its own, which nothing can import.
    if is_new and (import_path(owner) or original_path(owner)):
        _watched[id(owner), name] = owner, name, vars(owner).get(name, _ABSENT)
    return owner


def undo_patches() -> None:
    """For tests that start again in the same process."""
    for owner, name, original in _watched.values():
        if original is not _ABSENT:
            setattr(owner, name, original)
        elif name in vars(owner):
            delattr(owner, name)


def original_path(value: Any) -> tuple[str, str] | None:
    """Where a function or class was before the test patched it."""
    for owner, name, original in _watched.values():
        if original is value and callable(value) and (path := import_path(owner)):
            return path[0], f"{path[1]}.{name}".lstrip(".")
    return None


@cache
def watch_patching_tools() -> None:
    """They call `setattr` by name, so a global of that name in their modules hears of it."""
    from unittest import mock

    def setattr_watched(owner: Any, name: str, value: object) -> None:
        setattr(watch(owner, name), name, value)

    def delattr_watched(owner: Any, name: str) -> None:
        delattr(watch(owner, name), name)

    for module in (mock, sys.modules["_pytest.monkeypatch"]):
        vars(module).update(setattr=setattr_watched, delattr=delattr_watched)
    # With `autospec`, only the mock of a function has its signature and is bound as a method.
    vars(mock)["FunctionTypes"] += (_StudentsFunctions("function", (), {}),)


class _StudentsFunctions(type):
    def __instancecheck__(cls, value: object) -> bool:
        return real_class(type(value)) in (FunctionType, MethodType)


class Surroundings:
    """Tells one sandbox of the changes. `is_shared` says which modules it has too."""

    def __init__(self, is_shared: Callable[[str], bool], *, shares_folder: bool) -> None:
        self._is_shared = is_shared
        self._environment, self._arguments = dict(_environ._data), sys.argv[:]  # type: ignore[attr-defined]
        self._folder = _working_folder() if shares_folder else None
        self._identities: list[tuple[int, str, int]] = []
        self._settings = [each[:3] for each in _SETTINGS]
        self._told: dict[str, str] = {getter: usual for _, getter, _, usual in _SETTINGS}
        self.originals: list[Patch] = []
        """What would undo the patches."""
        self.seeded: set[str] = set()
        self._clock: tuple[Any, ...] = ()
        self._stubs: tuple[Any, ...] = ()
        self._module_count = 0
        watch(sys, "argv")

    def note_seed(self, module: str) -> None:
        if module not in self.seeded:
            self._settings.append((module, *GENERATORS[module]))
        self.seeded.add(module)
        self._told.pop(GENERATORS[module][0], None)

    def note_folder(self) -> None:
        """The student's code may have left the one that the test is about to enter again."""
        self._folder = "?"

    def changes(self) -> tuple[Any, ...]:
        """Patches, variables and settings, for `Agent._surround`. Empty if nothing is new."""
        patches = [
            (owner, name, value)
            for owner, name, original in _watched.values()
            if (value := vars(owner).get(name, _ABSENT)) is not original
            or (name == "argv" and value != self._arguments)
        ]
        identities = [(id(owner), name, id(value)) for owner, name, value in patches]
        variables, settings = self._changed_variables(), tuple(self._changed_settings())
        if identities == self._identities and not variables and not settings:
            return ()
        self._identities, self._patches = identities, patches  # While held, no id is used again.
        originals = (_watched[id(owner), name] for owner, name, _ in patches)
        self.originals = [(owner, name, _boxed(value)) for owner, name, value in originals]
        shared = (
            (owner, name, _boxed(value))
            for owner, name, value in patches
            if (path := import_path(owner) or original_path(owner)) and self._is_shared(path[0])
        )
        return tuple(shared), variables, settings

    def _changed_variables(self) -> tuple[tuple[str, str | None], ...]:
        now, before = _environ._data, self._environment  # type: ignore[attr-defined]
        if now == before:
            return ()
        self._environment = dict(now)
        names = (os.fsdecode(each) for each in {*now, *before} if now.get(each) != before.get(each))
        return tuple((name, _environ.get(name)) for name in names if not name.startswith("PYTEST"))

    def _changed_settings(self) -> Iterator[tuple[Any, Any]]:
        """Each as a function for the sandbox to call, with its argument."""
        if self._folder and self._folder != (folder := _working_folder()):
            self._folder = folder
            yield ImportPath("os", "chdir"), folder
        for name, getter, setter in self._settings:
            if module := sys.modules.get(name):
                value = getattr(module, getter)()
                if name == "sys":
                    value -= StackRoom.added
                if self._told.get(getter) != (state := _state_of(value)):
                    self._told[getter] = state
                    yield ImportPath(name, setter), value
        # freezegun patches every module that it finds, so the sandbox runs its own.
        api = sys.modules.get("freezegun.api")
        is_frozen = api and api.freeze_factories
        clock = (api.freeze_factories[-1](), api.tz_offsets[-1]) if api and is_frozen else ()
        if clock != self._clock:
            self._clock = clock
            yield ImportPath("grader.guest.modules", "stop_clock"), clock
        # A test may put a mock in the place of turtle, say. The search takes milliseconds.
        if "modules" in WORDS and len(sys.modules) != self._module_count:
            self._module_count = len(sys.modules)
            stubs = tuple(pair for pair in list(sys.modules.items()) if _is_stub(pair[1]))
            if stubs or self._stubs:
                self._stubs = stubs
                yield ImportPath("grader.guest.modules", "stub_modules"), stubs


def _is_stub(module: Any) -> bool:
    return type(module) is not ModuleType and (type(module) is SimpleNamespace or is_mock(module))


def is_mock(value: Any) -> bool:
    return any(each.__name__ == "NonCallableMock" for each in type(value).__mro__)


def _boxed(value: Any) -> tuple[Any, ...]:
    return () if value is _ABSENT else (value,)


class ImportPath:
    """It crosses as what the sandbox imports under this name."""

    def __init__(self, module: str, qualname: str) -> None:
        self.path = module, qualname


def _state_of(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(each.tobytes() if hasattr(each, "tobytes") else each for each in value)
    return value.numpy().tobytes() if hasattr(value, "numpy") else str(value)
