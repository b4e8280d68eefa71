"""Run cells a statement at a time, so that one that fails costs only itself.

The sandbox and the student's checker both run this loop, so it needs only the standard library.
"""

import ast
import asyncio
import codeop
import inspect
import linecache
import re
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.machinery import FileFinder, SourceFileLoader
from importlib.util import decode_source
from pathlib import Path
from traceback import walk_stack, walk_tb
from types import CodeType, ModuleType
from typing import Any, Literal

from grader.guest.dead_code import Shield
from grader.guest.snapshots import GlobalSnapshots, names_used_by
from grader.guest.statements import (
    IMPORTS,
    NewerSyntax,
    Unparsed,
    never_finishes,
    newer_names_in,
    statements_of,
)
from grader.source import without_strings_and_comments
from grader.wire.tree import MAX_MESSAGE

TIMEIT_OPTIONS = r"(?:-(?:[nrp] *\d+|[qotc]+) +)*"
_CELL_FILE = re.compile(r"<cell (\d+)>")
_LONGEST_SOURCE_KEPT = 100_000  # The tree of a longer one, such as pasted data, takes much memory.
_OFFERS = (*IMPORTS, ast.Assign, ast.FunctionDef, ast.ClassDef, ast.Return)

Mishap = Literal["error", "syntax", "unused"]


class Unused(Exception):
    """Code that Python would not have run tried to replace the answer that this names."""


class LeftOut(BaseException):
    """Ends a statement whose import or magic has run, when the rest of it may not."""


@dataclass
class Scope:
    """The main file, or a helper module."""

    namespace: dict[str, Any]
    file: str = ""
    compile: Any = field(default_factory=codeop.Compile)  # It remembers `from __future__`.
    shield: Shield | None = None
    """It is up while code runs that Python would not have run."""
    has_ended: bool = False
    """Python would have ended the cell, or the whole file, at an earlier statement."""

    @property
    def is_program(self) -> bool:
        return self.namespace.get("__name__") == "__main__"


class CellRunner(ABC):
    """A subclass says what IPython's syntax means, which statements run, and where errors go."""

    def __init__(
        self, namespace: dict[str, Any], snapshots: GlobalSnapshots, folder: Path, is_script: bool
    ) -> None:
        self._snapshots, self._folder, self._is_script = snapshots, folder, is_script
        self._main = Scope(namespace)
        self._main.compile.flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._scope = self._main
        self._inputs: list[str] = [""]
        self._outputs: dict[int, object] = {}
        if not is_script:
            namespace.update(In=self._inputs, Out=self._outputs)
        self._files = snapshots.sources
        self._helpers: dict[str, dict[str, Any]] = {}
        self._is_in_cell = self._reloads = False
        # The running statement's cell and line, and its `file:line` if it is in a helper module.
        self._number, self._line, self._helper = 0, 1, ""
        sys.path_hooks.insert(0, self._finder_for)
        sys.path_importer_cache.pop(str(folder), None)

    @abstractmethod
    def translate(self, source: str) -> str:
        """Turn IPython's syntax into Python."""

    @abstractmethod
    def may_run(self) -> bool:
        """Asked before each statement. One that hung or crashed in an earlier run may not."""

    @abstractmethod
    def is_fatal(self, error: BaseException) -> bool:
        """Whether the whole run must end at this error."""

    @abstractmethod
    def report(self, kind: Mishap, error: BaseException, line: int) -> None:
        """Hear of a statement that failed, at this line of the cell."""

    def show(self, value: object) -> None:
        """Hear of the value that a notebook's cell ends with."""
        names, count = self._main.namespace, len(self._inputs) - 1
        self._outputs[count] = names[f"_{count}"] = value
        names.update(zip(("_", "__", "___"), reversed(self._outputs.values()), strict=False))

    def end_cell(self) -> None:
        self._snapshots.end_cell()

    def run_cell(self, number: int, source: str) -> None:
        file = f"<cell {number}>"
        self._inputs += [source.rstrip("\n")] if source.strip() else []
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        self._main.file, self._number, self._line, self._is_in_cell = file, number, 1, True
        if self._reloads:
            self.guard(self._reload_changed_helpers)
        self._run(source, self._main, shows_value=not (self._is_script or _ends_quietly(source)))
        if not (self._is_script and self._main.has_ended):
            self.finish()
        self.end_cell()
        self._is_in_cell = False

    def finish(self) -> None:
        """Call before the tests, since the code below a script's `exit()` has no other end."""
        self._remove_shield(self._main)
        self._main.has_ended = False

    def run_rest_of_cell(self, source: str) -> None:
        """The lines below a magic such as `%%capture`."""
        self._run_nested("\n" * self._line + source, self._main)

    def run_helper(self, file: str, namespace: dict[str, Any]) -> None:
        importer, helper = self._scope, Scope(namespace, file)
        if not helper.is_program:
            self._helpers[file] = namespace
        try:
            self._run_nested(decode_source(Path(file).read_bytes()), helper)
            # Its importer would have failed too. For a file that is run, `exit()` is a normal end.
            if helper.shield and not (helper.is_program and helper.has_ended) and self._is_in_cell:
                importer.shield = importer.shield or self._new_shield(importer)
        finally:
            self._remove_shield(helper)

    def autoreload(self, mode: str) -> None:
        """The magic of that name. It matters to a notebook that writes its module twice."""
        if mode.strip() in ("", "now"):
            self._reload_changed_helpers()
        else:
            self._reloads = mode.strip() not in ("0", "off")

    def _reload_changed_helpers(self) -> None:
        names = self._main.namespace
        for file, own in list(self._helpers.items()):
            if Path(file).exists() and decode_source(Path(file).read_bytes()) != self._files[file]:
                old = {name: each for name, each in own.items() if callable(each)}
                self.run_helper(file, own)
                new = {id(each): own.get(name, each) for name, each in old.items()}
                names.update({name: new[id(it)] for name, it in names.items() if id(it) in new})

    def statements_in(self, source: str) -> list[ast.stmt]:
        """Those of a cell that parse."""
        found = statements_of(source, self.translate)
        return [each for each in found if isinstance(each, ast.stmt)]

    def guard(self, action: Callable[[], None]) -> None:
        """Do something that runs the student's code, and report it if it fails."""
        depth = sys.getrecursionlimit()
        try:
            action()
        except LeftOut:
            pass
        except BaseException as error:
            self.handle(error)
        sys.setrecursionlimit(max(depth, sys.getrecursionlimit()))

    def handle(self, error: BaseException) -> None:
        if self.is_fatal(error) or (isinstance(error, ImportError) and self._has_fallback()):
            raise error
        if isinstance(error, SystemExit):
            self._scope.has_ended = True
            if self._scope is not self._main and self._scope.is_program and not error.code:
                return  # A file that `%run` started has ended well.
        # The statement's own frame comes first. Those below it may be in any cell.
        cell, line = next(iter(places_of(error)), (None, 0))
        self.report("error", error, self._line_to_blame(line if cell == self._number else None))

    def _finder_for(self, entry: str) -> FileFinder:
        """A path hook, through which the student's own modules are run by this loop too."""
        run_helper, folder = self.run_helper, Path(entry).resolve()

        class Loader(SourceFileLoader):
            def exec_module(self, module: ModuleType) -> None:
                run_helper(self.path, vars(module))

        if not folder.is_relative_to(self._folder) or folder.is_file():
            raise ImportError(entry)
        return FileFinder(str(folder), (Loader, [".py"]))

    def _run(self, source: str, scope: Scope, *, shows_value: bool = False) -> None:
        # The rest of a cell, below its magic, is part of a text that we have already.
        if scope is not self._main or scope.file not in self._files:
            self._files[scope.file] = source
        statements = statements_of(source, self.translate)
        if any(map(_is_mistake, statements)) and not scope.shield:
            scope.shield = self._new_shield(scope)
        # A newer function may never be called, so its statement is reported and runs as well.
        for statement in (*newer_names_in(source, statements), *statements):
            if scope is self._main:
                self._line = statement.lineno
            else:
                self._helper = f"{Path(scope.file).name}:{statement.lineno}"
            if isinstance(statement, Unparsed):
                self.report("syntax", statement.error, self._line)
                continue
            had_ended = scope.has_ended
            # In a notebook, a later cell may still need something from this one.
            is_last_code = had_ended and self._is_script and scope is self._main
            is_useless = is_last_code and scope.shield and scope.shield.lacks_nothing
            if self._is_allowed() and not is_useless:
                self._execute(statement, scope, shows_value and statement is statements[-1])
            scope.has_ended |= never_finishes(statement)
            if scope.has_ended and not had_ended:
                self._remove_shield(scope)
                scope.shield = self._new_shield(scope)

    def _new_shield(self, scope: Scope) -> Shield:
        if scope is self._main:
            self._snapshots.cut()
        return Shield(scope.namespace, self._snapshots, self._files)

    def _remove_shield(self, scope: Scope) -> None:
        shield, scope.shield = scope.shield, None
        if shield:
            if scope is self._main:
                self._snapshots.cut()
            shield.remove()

    def _run_nested(self, source: str, scope: Scope) -> None:
        outer = self._line, self._helper, self._scope
        try:
            self._scope = scope
            self._run(source, scope)
        finally:
            self._line, self._helper, self._scope = outer
        if not self._is_allowed():
            raise LeftOut

    def _is_allowed(self) -> bool:
        """A module that is imported during a test, or by a thread, runs without asking."""
        is_main_thread = threading.current_thread() is threading.main_thread()
        return self.may_run() if self._is_in_cell and is_main_thread else True

    def _execute(self, statement: ast.stmt, scope: Scope, shows_value: bool) -> None:
        tree: Any = ast.Module([statement], [])
        mode = "exec"
        if shows_value and isinstance(statement, ast.Expr):
            tree, mode = ast.Expression(statement.value), "eval"
        try:
            code = scope.compile(tree, scope.file, mode)
        except (SyntaxError, ValueError, RecursionError) as error:
            self.report("syntax", error, self._line_to_blame(getattr(error, "lineno", None)))
            scope.has_ended |= not self._is_script  # IPython ends the cell at a stray `return`.
            return
        # A `def` runs none of its body, so there is nothing to protect from it yet.
        shield = scope.shield
        if shield and not isinstance(statement, ast.FunctionDef) and not shield.cover(code):
            return
        self.guard(partial(self._evaluate, code, scope.namespace))
        for name in shield.newly_replaced_answers() if shield else ():
            self.report("unused", Unused(name), self._line)
        if not shield and len(self._files[scope.file]) < _LONGEST_SOURCE_KEPT:
            self._snapshots.statements.append((statement, code, scope.namespace))
        if scope is self._main:
            self._snapshots.record(names_used_by(code))

    def _evaluate(self, code: CodeType, namespace: dict[str, Any]) -> None:
        value = eval(code, namespace)
        if code.co_flags & inspect.CO_COROUTINE:
            value = self._event_loop.run_until_complete(value)
        if value is not None:
            self.show(value)

    @cached_property
    def _event_loop(self) -> asyncio.AbstractEventLoop:
        """One for all cells, since a task may be made in one cell and awaited in the next."""
        return asyncio.new_event_loop()

    def _line_to_blame(self, line: int | None) -> int:
        """An error in a helper module is shown at the line that imports it."""
        return line if line and not self._helper else self._line

    def _has_fallback(self) -> bool:
        """Whether the student is ready for the helper that is being imported to fail."""
        return any(
            _is_import_with_fallback(statement, line)
            for frame, line in walk_stack(inspect.currentframe())
            if (file := frame.f_code.co_filename) in self._files
            for statement in statements_of("".join(linecache.getlines(file)), self.translate)
        )


def plain_path_hooks() -> list[Any]:
    """Without the runner's, which would carry on after an error in a student's module."""
    owners = ((hook, getattr(hook, "__self__", None)) for hook in sys.path_hooks)
    return [hook for hook, owner in owners if not isinstance(owner, CellRunner)]


def places_of(error: BaseException) -> list[tuple[int, int]]:
    """The cell and line of each frame that is in the student's cells, outermost first."""
    return [
        (int(cell[1]), line or 1)
        for frame, line in walk_tb(error.__traceback__)
        if (cell := _CELL_FILE.fullmatch(frame.f_code.co_filename))
    ]


def summary_of(error: BaseException) -> tuple[str, str]:
    """The name of its type, and its message. A student's own `__str__` may raise."""
    try:
        message = str(error.msg if isinstance(error, SyntaxError) else error)
    except Exception:
        message = ""
    name = type(error).__name__[:MAX_MESSAGE]
    return name, message[:MAX_MESSAGE].encode(errors="replace").decode()


def _is_mistake(statement: ast.stmt | Unparsed) -> bool:
    """A cell in newer syntax did run for the student, so the rest of it counts as usual."""
    return isinstance(statement, Unparsed) and not isinstance(statement.error, NewerSyntax)


def _ends_quietly(source: str) -> bool:
    return ";" in source and without_strings_and_comments(source).rstrip().endswith(";")


def _is_import_with_fallback(statement: ast.stmt | Unparsed, line: int) -> bool:
    """Whether this line is an import in a `try` whose `except` offers something in its place."""
    return isinstance(statement, ast.stmt) and any(
        isinstance(node, ast.Try)
        and any(isinstance(each, IMPORTS) and each.lineno == line for each in node.body)
        and any(isinstance(each, _OFFERS) for handler in node.handlers for each in handler.body)
        for node in ast.walk(statement)
    )
