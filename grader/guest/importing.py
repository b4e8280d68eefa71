"""Have a say in how a module is loaded, whether in the warm process or by a student."""

import sys
from collections.abc import Callable
from importlib.machinery import FileFinder, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any


def load_with(run: Callable[[str, dict[str, Any]], None], folder: Path) -> None:
    """Have `run` execute every module that is imported from within the folder."""

    class Loader(SourceFileLoader):
        def exec_module(self, module: ModuleType) -> None:
            run(self.path, vars(module))

    def finder_for(entry: str) -> FileFinder:
        if not Path(entry).resolve().is_relative_to(folder) or Path(entry).is_file():
            raise ImportError(entry)
        return FileFinder(str(Path(entry).resolve()), (Loader, [".py"]))

    sys.path_hooks.insert(0, finder_for)
    sys.path_importer_cache.pop(str(folder), None)


def after_import(name: str, adjust: Callable[[Any], None]) -> None:
    if name in sys.modules:
        adjust(sys.modules[name])
    else:
        sys.meta_path.insert(0, _Adjuster(name, adjust))


class _Adjuster:
    def __init__(self, name: str, adjust: Callable[[Any], None]) -> None:
        self._name = name
        self._adjust = adjust

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == self._name else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_adjust(module: ModuleType) -> None:
                execute(module)
                self._adjust(module)

            spec.loader.exec_module = execute_and_adjust  # type: ignore[method-assign]
        return spec
