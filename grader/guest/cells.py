"""Run cells a statement at a time, so that one that fails costs only itself.

The sandbox and the student's checker both run this loop, so it needs only the standard library.
"""

import ast
import asyncio
import codeop
import copy
import inspect
import linecache
import re
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.machinery import FileFinder, SourceFileLoader
from importlib.util import decode_source
from itertools import pairwise
from pathlib import Path
from textwrap import dedent
from traceback import walk_stack, walk_tb
from types import CodeType, ModuleType
from typing import Any, Literal

from grader.guest.snapshots import GlobalSnapshots, names_used_by
from grader.source import split_blocks, without_strings_and_comments
from grader.wire.tree import MAX_MESSAGE

_CELL_FILE = re.compile(r"<cell (\d+)>")
# These magics only time a cell or hide its output, so the cell is run as an ordinary one.
_TRANSPARENT_MAGIC = re.compile(
    r"\A((?:[ \t]*(?:#.*)?\n)*)[ \t]*%%(?:(?:time|timeit|prun)\b.*|capture[ \t]*$)", re.MULTILINE
)
_PROMPT = re.compile(r"^(?:In ?\[[\d ]*\]:| +\.{3,}:|>>>|\.\.\.(?= |$)) ?", re.MULTILINE)
_FIRST_PROMPT = re.compile(r"^(?:In ?\[[\d ]*\]:|>>>) ", re.MULTILINE)
_SURE_START = re.compile(r"(?:def|class|import|from) |\w+(?:, *\w+)* = ")
_PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError, RuntimeError)
_IMPORTS = (ast.Import, ast.ImportFrom)
_OFFERS = (*_IMPORTS, ast.Assign, ast.FunctionDef, ast.ClassDef, ast.Return)

Translate = Callable[[str], str]


class LeftOut(BaseException):
    """Ends a statement whose import or magic has run, when the rest of it may not."""


@dataclass
class Unparsed:
    lineno: int
    error: Exception


@dataclass
class Scope:
    """The main file, or a helper module."""

    namespace: dict[str, Any]
    file: str = ""
    compile: Any = field(default_factory=codeop.Compile)  # It remembers `from __future__`.


class CellRunner(ABC):
    """A subclass says what IPython's syntax means, which statements run, and where errors go."""

    def __init__(
        self, namespace: dict[str, Any], snapshots: GlobalSnapshots, folder: Path, is_script: bool
    ) -> None:
        self._snapshots, self._folder, self._is_script = snapshots, folder, is_script
        self._main = Scope(namespace)
        self._main.compile.flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._files: set[str] = set()
        self._is_in_cell = False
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
    def report(self, kind: Literal["error", "syntax"], error: BaseException, line: int) -> None:
        """Hear of a statement that failed, at this line of the cell."""

    def show(self, value: object) -> None:
        """Hear of the value that a notebook's cell ends with."""
        self._main.namespace["_"] = value

    def end_cell(self) -> None:
        self._snapshots.end_cell()

    def run_cell(self, number: int, source: str) -> None:
        file = f"<cell {number}>"
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        self._main.file, self._number, self._line, self._is_in_cell = file, number, 1, True
        self._run(source, self._main, shows_value=not (self._is_script or _ends_quietly(source)))
        self.end_cell()
        self._is_in_cell = False

    def run_rest_of_cell(self, source: str) -> None:
        """The lines below a magic such as `%%capture`."""
        self._run_nested("\n" * self._line + source, self._main)

    def run_helper(self, file: str, namespace: dict[str, Any]) -> None:
        self._run_nested(decode_source(Path(file).read_bytes()), Scope(namespace, file))

    def statements_in(self, source: str) -> list[ast.stmt]:
        """Those of a cell that parse."""
        found = _statements_of(source, self.translate)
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
        self._files.add(scope.file)
        statements = _statements_of(source, self.translate)
        for statement in statements:
            if scope is self._main:
                self._line = statement.lineno
            else:
                self._helper = f"{Path(scope.file).name}:{statement.lineno}"
            if isinstance(statement, Unparsed):
                self.report("syntax", statement.error, self._line)
            elif self._is_allowed():
                self._execute(statement, scope, shows_value and statement is statements[-1])

    def _run_nested(self, source: str, scope: Scope) -> None:
        outer = self._line, self._helper
        try:
            self._run(source, scope)
        finally:
            self._line, self._helper = outer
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
            return
        self.guard(partial(self._evaluate, code, scope.namespace))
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
            for statement in _statements_of("".join(linecache.getlines(file)), self.translate)
        )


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


def _ends_quietly(source: str) -> bool:
    return ";" in source and without_strings_and_comments(source).rstrip().endswith(";")


def _statements_of(source: str, translate: Translate) -> list[ast.stmt | Unparsed]:
    """The top-level statements in order, even if the cell as a whole does not parse."""
    source = _TRANSPARENT_MAGIC.sub(r"\1", source)
    try:
        found: list[ast.stmt | Unparsed] = [*_parse(source, 1, translate)]
    except _PARSE_ERRORS:
        if _FIRST_PROMPT.search(source):
            source = _PROMPT.sub("", source)
        found = list(_rescue(split_blocks(dedent(source)), translate))
    return [part for statement in found for part in _one_import_each(statement)]


def _is_import_with_fallback(statement: ast.stmt | Unparsed, line: int) -> bool:
    """Whether this line is an import in a `try` whose `except` offers something in its place."""
    return isinstance(statement, ast.stmt) and any(
        isinstance(node, ast.Try)
        and any(isinstance(each, _IMPORTS) and each.lineno == line for each in node.body)
        and any(isinstance(each, _OFFERS) for handler in node.handlers for each in handler.body)
        for node in ast.walk(statement)
    )


def _parse(source: str, first_line: int, translate: Translate) -> list[ast.stmt]:
    try:
        # Most cells are plain Python, and translating costs more than running them.
        module = ast.parse(source)
    except SyntaxError:
        blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
        module = ast.parse("\n" * blank_lines + translate(source))
    return (ast.increment_lineno(module, first_line - 1) if first_line > 1 else module).body


def _rescue(
    blocks: Iterable[tuple[int, str]], translate: Translate
) -> Iterator[ast.stmt | Unparsed]:
    """Parse each block by itself, and save what can be saved of those that fail."""
    for line, block in blocks:
        try:
            yield from _parse(block, line, translate)
        except _PARSE_ERRORS as error:
            within = min((getattr(error, "lineno", None) or 1) - 1, block.rstrip().count("\n"))
            if len(pieces := _cut_at_sure_starts(block, line)) > 1:
                yield from _rescue(pieces, translate)
                continue
            if isinstance(error, IndentationError):
                yield from _above_a_stray_indent(block, line, within, translate)
            yield Unparsed(line + within, error)


def _cut_at_sure_starts(block: str, first_line: int) -> list[tuple[int, str]]:
    """An unclosed quote or bracket may have swallowed later definitions. Cut them free."""
    lines = block.split("\n")
    code = [index for index, line in enumerate(lines) if line.strip() and line[0] != "#"]
    later = [
        index
        for above, index in pairwise(code)
        if _SURE_START.match(lines[index]) and lines[above][0] != "@"
    ]
    return [
        (first_line + start + offset - 1, text)
        for start, end in pairwise([0, *later, len(lines)])
        for offset, text in (split_blocks("\n".join(lines[start:end])) if later else [])
    ]


def _above_a_stray_indent(
    block: str, line: int, within: int, translate: Translate
) -> list[ast.stmt]:
    """A simple statement is whole without the indented line below it. Half a function is not."""
    try:
        above = _parse("\n".join(block.split("\n")[:within]), line, translate)
    except _PARSE_ERRORS:
        return []
    return [statement for statement in above if not hasattr(statement, "body")]


def _one_import_each(statement: ast.stmt | Unparsed) -> Iterator[ast.stmt | Unparsed]:
    """`import missing, numpy` must still import numpy."""
    if not isinstance(statement, _IMPORTS):
        yield statement
        return
    for name in statement.names:
        single = copy.copy(statement)
        single.names = [name]
        yield single
