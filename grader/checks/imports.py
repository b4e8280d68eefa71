"""`import` in a suite's tests. A student's module is imported in the sandbox, and gives a proxy."""

import importlib
import importlib.util
import os
import posixpath
import sys
from collections.abc import Collection
from functools import partial
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import decode_source
from itertools import takewhile
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import _pytest.pathlib

from grader.checks.folder import SharedFolder
from grader.checks.lending import call_inside
from grader.checks.remote import RemoteSession
from grader.checks.rewrite import compile_test
from grader.files import matches
from grader.wire.proxies import is_proxy
from grader.wire.tree import Stopped


class SuiteImporter:
    """Nothing in the scratch folder is ever loaded into this process."""

    def __init__(
        self, folder: SharedFolder, student: list[str], reference: Collection[str]
    ) -> None:
        self._folder, self._student, self._reference = folder, student, reference
        self._imported: set[str] = set()
        self.sources: dict[str, str] = {}
        """Of the suite's modules, by path."""

    def install(self, session: RemoteSession, is_notebook: bool) -> None:
        self._session, self._is_notebook = session, is_notebook
        sys.path_hooks.insert(0, self._finder_for)
        # The old one is kept, since freeing it would copy thousands of pages from the worker.
        self._old_finders, sys.path_importer_cache = sys.path_importer_cache, {}
        roots = {""}
        for path in self._student:
            while path := posixpath.dirname(path):
                roots.add(path)
        sys.path[:0] = [str(self._folder.real / each) for each in sorted(roots)]
        for name in {posixpath.basename(path).removesuffix(".py") for path in self._student}:
            sys.modules.pop(name, None)  # A student's `statistics` is not Python's.
        sys.modules[__name__] = sys.modules.pop(__name__)  # Whatever follows it is newer.
        self._load_files_by_path()
        _pytest.pathlib.resolve_package_path = self._package_of

    def _package_of(self, path: Path) -> Path | None:
        """The outermost one. Tests may lie in a student's package, whose files are not on disk."""
        files, package = {*self.sources, *self._reference}, None
        for folder in path.parents:
            is_package = self._folder.relative(folder / "__init__.py") in files
            if not (is_package and folder.name.isidentifier()) or not self._folder.relative(folder):
                break
            package = folder
        return package

    def forget(self) -> None:
        """So that the next import loads them again."""
        self._imported.clear()
        # Merely looking at thousands of libraries' modules would copy their pages from the worker.
        for name in list(takewhile(__name__.__ne__, reversed(sys.modules))):
            if is_proxy(module := sys.modules[name]) or self._is_ours(module):
                del sys.modules[name]

    def _is_ours(self, module: Any) -> bool:
        spec = getattr(module, "__dict__", {}).get("__spec__")
        return getattr(spec, "loader_state", None) is self

    def _finder_for(self, entry: str) -> Any:
        if (folder := self._folder.relative(os.path.realpath(entry))) is None:
            raise ImportError(entry)
        return SimpleNamespace(find_spec=lambda name, _=None: self._find(folder, name))

    def _find(self, folder: str, name: str) -> ModuleSpec | None:
        stem = posixpath.join(folder, name.rpartition(".")[2])
        for path in (f"{stem}/__init__.py", f"{stem}.py"):
            if path in self.sources:
                return self._spec(name, path, lambda _: None, partial(self._run, path))
            is_handed_in = matches(path, self._student) and (self._folder.scratch / path).exists()
            if path in self._reference or is_handed_in:
                root = "/".join(stem.split("/")[: -name.count(".") - 1])
                return self._spec(name, path, partial(self._import, root), self._reload)
        if any(each.startswith(f"{stem}/") for each in (*self.sources, *self._reference)):
            spec = ModuleSpec(name, None, loader_state=self)
            spec.submodule_search_locations = [str(self._folder.real / stem)]
            return spec
        return None

    def _spec(self, name: str, path: str, create: Any, execute: Any) -> ModuleSpec:
        # A test may hand a path beside its `__file__` to the student's code.
        file = self._folder.scratch / path
        loader: Any = SimpleNamespace(create_module=create, exec_module=execute)
        loader.get_source = lambda _: decode_source(file.read_bytes())
        spec = ModuleSpec(name, loader, origin=str(file), loader_state=self)
        spec.has_location = True
        if path.endswith("/__init__.py"):
            spec.submodule_search_locations = [str(file.parent)]
        return spec

    def _run(self, path: str, module: ModuleType) -> None:
        exec(compile_test(self.sources[path], str(self._folder.real / path)), vars(module))

    def _import(self, root: str, spec: ModuleSpec) -> Any:
        is_fresh = spec.name in self._imported  # The test has taken it out of `sys.modules`.
        self._imported.add(spec.name)
        module = self._session.ask("import", spec.name, root, is_fresh, self._is_notebook)
        if not (is_proxy(module) and issubclass(type(module), ModuleType)):
            raise Stopped("crash")
        module.__name__, spec.loader_state = spec.name, "imported"
        return module

    def _reload(self, module: Any) -> None:
        if module.__spec__.loader_state != "imported" and not self._is_notebook:
            call_inside(self._session, importlib.reload, module)

    def _load_files_by_path(self) -> None:
        """For `spec_from_file_location`, which asks no finder."""
        run_here = SourceFileLoader.exec_module

        def create_module(loader: SourceFileLoader, spec: ModuleSpec) -> Any:
            if (path := self._folder.relative(loader.path)) is None or path in self.sources:
                return None
            inside = partial(call_inside, self._session)
            file = str(self._folder.scratch / path)
            return inside(
                importlib.util.module_from_spec,
                inside(importlib.util.spec_from_file_location, spec.name, file),
            )

        def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
            if is_proxy(module):
                self._session.ask("getattr", module, "__loader__").exec_module(module)
            elif (path := self._folder.relative(loader.path)) is None:
                run_here(loader, module)
            elif path in self.sources:
                self._run(path, module)
            else:  # The test has brought a module of its own, as `load_module` does for `__main__`.
                made = create_module(loader, ModuleSpec(module.__name__, loader))
                exec_module(loader, made)
                if sys.modules.get(module.__name__) is module:
                    sys.modules[module.__name__] = made
                else:
                    names = self._session.exported_by(made)
                    vars(module).update({name: getattr(made, name) for name in names})

        SourceFileLoader.create_module = create_module  # type: ignore[method-assign,assignment]
        SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign,assignment]


def sources_of(files: dict[str, bytes]) -> dict[str, str]:
    return {path: decode_source(data) for path, data in files.items() if path.endswith(".py")}
