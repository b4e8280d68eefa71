"""Tell the student's code from a library's, and import either for a test."""

import importlib
import sys
from contextlib import ExitStack
from pathlib import Path
from traceback import walk_tb
from types import FrameType, ModuleType
from typing import Any

from grader.guest.cells import places_of, plain_path_hooks
from grader.wire.peer import UNLISTED
from grader.wire.tree import ORIGINAL_BUILTINS

__builtins__ = ORIGINAL_BUILTINS

_MAX_FRAMES = 3
_stopped_clock, _stubs = ExitStack(), ExitStack()


def stop_clock(clock: tuple[Any, ...]) -> None:
    """At the test's moment and offset. With neither, let it run again."""
    _stopped_clock.close()
    if clock:
        freezer = importlib.import_module("freezegun").freeze_time(*clock, real_asyncio=True)
        _stopped_clock.enter_context(freezer)


def stub_modules(stubs: tuple[tuple[str, Any], ...]) -> None:
    """The test's stand for these modules, until the next call."""
    _stubs.close()
    for name, stub in stubs:
        if name in sys.modules:
            _stubs.callback(sys.modules.__setitem__, name, sys.modules[name])
        _stubs.callback(sys.modules.pop, name, None)
        sys.modules[name] = stub


class StudentFiles:
    def __init__(self, namespace: dict[str, Any], folder: Path) -> None:
        self._namespace, self._folder, self._prefix = namespace, folder, str(folder)

    def has(self, file: object) -> bool:
        return str(file).startswith(self._prefix) and "site-packages" not in str(file)

    def owns(self, module_globals: dict[str, Any]) -> bool:
        return module_globals is self._namespace or self.has(module_globals.get("__file__"))

    def defines(self, kind: type) -> bool:
        module_globals = getattr(sys.modules.get(kind.__module__), "__dict__", {})
        return kind.__module__ == "__main__" or self.owns(module_globals)

    def place_of(self, error: BaseException) -> tuple[int | str, int] | None:
        """The last cell that it passed through, or else the last file, and the line."""
        lines = [(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            lines.append((str(error.filename), error.lineno or 1))
        in_files = [(self._name(file), line) for file, line in lines if self.has(file)]
        places: list[tuple[int | str, int]] = [*in_files, *places_of(error)]
        return places[-1] if places else None

    def callers(self, frame: FrameType | None) -> tuple[tuple[str, str], ...]:
        """The file and name of the innermost functions of the student's that are running."""
        found: list[tuple[str, str]] = []
        while frame and len(found) < _MAX_FRAMES:
            if self.owns(frame.f_globals):
                found.append((self._name(frame.f_code.co_filename), frame.f_code.co_name))
            frame = frame.f_back
        return tuple(found)

    def import_own(self, name: str, root: str, is_fresh: bool, is_notebook: bool) -> ModuleType:
        """As plain Python would, with `root` first on the path. A notebook has run already."""
        if is_notebook:
            sys.modules[name] = sys.modules["__main__"]
            return sys.modules[name]
        if (hooks := plain_path_hooks()) != sys.path_hooks:
            sys.path_hooks[:] = hooks
            sys.path_importer_cache.clear()
        if (entry := str(self._folder / root)) not in sys.path:
            sys.path.insert(0, entry)
        if name in sys.modules and (is_fresh or not self._is_own(sys.modules[name])):
            del sys.modules[name]
        if not self._is_own(module := importlib.import_module(name)):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        return module

    def import_library(self, module: str, qualname: str, originals: dict[Any, Any]) -> Any:
        """A library's own object. `originals` has those that the test has patched."""
        found: Any = importlib.import_module(module)
        if module == "builtins" and qualname in UNLISTED:
            return UNLISTED[qualname]
        for name in filter(None, qualname.split(".")):
            found = originals.get((id(found), name)) or getattr(found, name)
        return found

    def has_replaced(self, function: Any) -> bool:
        """Whether the student's code stands where a library's should."""
        code = getattr(function, "__code__", None)
        if code and (self.has(code.co_filename) or code.co_filename.startswith("<cell")):
            return True
        return self.defines(function if isinstance(function, type) else type(function))

    def _is_own(self, module: ModuleType) -> bool:
        return self.owns(vars(module)) or any(map(self.has, getattr(module, "__path__", ())))

    def _name(self, file: str) -> str:
        return file.removeprefix(self._prefix).lstrip("/")
