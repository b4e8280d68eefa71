"""Run cells a statement at a time, so that one that fails costs only itself."""

import ast
import codeop
import errno
import inspect
import linecache
import signal
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib.util import decode_source
from pathlib import Path
from traceback import walk_stack
from typing import Any, Literal

from IPython.core.async_helpers import get_asyncio_loop

from grader.guest import plots
from grader.guest.errors import cell_file, places_of, summary_of
from grader.guest.importing import load_with
from grader.guest.shell import Shell
from grader.guest.snapshots import GlobalSnapshots
from grader.guest.statements import Unparsed, has_fallback, statements_of
from grader.source import without_strings_and_comments
from grader.wire.protocol import MAX_PROBLEMS, Accident, RunCell


def exhausted_by(error: BaseException) -> Literal["memory", "disk"] | None:
    if isinstance(error, MemoryError):
        return "memory"
    if isinstance(error, OSError) and error.errno in (errno.EFBIG, errno.EMFILE):
        return "disk"
    return None


class LeftOut(BaseException):
    """The rest of a statement that has other statements inside it may not run."""


@dataclass
class Scope:
    """The main file, or a helper module."""

    namespace: dict[str, Any]
    file: str = ""
    is_helper: bool = False
    compile: Any = field(default_factory=codeop.Compile)  # It remembers `from __future__`.


class Cells:
    def __init__(
        self,
        shell: Shell,
        definitions: GlobalSnapshots,
        ask_leave: Callable[[int, str], bool],
        is_script: bool,
    ) -> None:
        self._shell, self._definitions = shell, definitions
        self._ask_leave, self._is_script = ask_leave, is_script
        self._main = Scope(shell.user_ns)
        self._main.compile.flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._problems: list[Accident] = []
        self._room_for_problems = MAX_PROBLEMS
        self._number, self._line, self._helper = 0, 1, ""
        self._is_asking = False
        self._files: set[str] = set()
        shell.run_nested = lambda source: self._run_nested("\n" * self._line + source, self._main)
        shell.run_file = self._run_helper
        shell.skip_shell_line = partial(self._report, "shell")
        shell.report_error = self._report_error

    def take_over_imports_from(self, folder: Path) -> None:
        """An accident in a helper module, too, costs only its own statement."""
        load_with(self._run_helper, folder)

    def run(self, cell: RunCell) -> list[Accident]:
        file, source = cell_file(cell.number), cell.source
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        self._main.file, self._number, self._line = file, cell.number, 1
        self._problems, self._is_asking = [], True
        if self._is_script:
            self._run(source, self._main)
        else:
            shows_value = not _ends_quietly(source)
            self._run(self._shell.spell_out_automagic(source), self._main, shows_value=shows_value)
        self._definitions.end_cell()
        # A script's figure is built over many cells, so it waits for `show` or the end.
        if plots.are_open() and (cell.is_last or not self._is_script):
            self._guard(plots.show_all if self._may_run() else plots.close_all)
        signal.setitimer(signal.ITIMER_REAL, 0)  # A forgotten alarm would kill an innocent cell.
        self._is_asking = False
        return self._problems

    def _run(self, source: str, scope: Scope, *, shows_value: bool = False) -> None:
        self._files.add(scope.file)
        statements = statements_of(source, self._shell.transform_cell)
        for statement in statements:
            if scope.is_helper:
                self._helper = f"{Path(scope.file).name}:{statement.lineno}"
            else:
                self._line = statement.lineno
            if isinstance(statement, Unparsed):
                self._report("syntax", statement.error)
            elif self._may_run():
                self._execute(statement, scope, shows_value and statement is statements[-1])

    def _run_helper(self, file: str, namespace: dict[str, Any]) -> None:
        source = decode_source(Path(file).read_bytes())
        self._run_nested(source, Scope(namespace, file, is_helper=True))

    def _run_nested(self, source: str, scope: Scope) -> None:
        outer = self._line, self._helper
        try:
            self._run(source, scope)
        finally:
            self._line, self._helper = outer
        if not self._may_run():
            raise LeftOut

    def _may_run(self) -> bool:
        """During a test, or in a thread, there is nobody to ask."""
        if not self._is_asking or threading.current_thread() is not threading.main_thread():
            return True
        return self._ask_leave(self._line, self._helper)

    def _execute(self, statement: ast.stmt, scope: Scope, shows_value: bool) -> None:
        tree: Any = ast.Module([statement], [])
        mode = "exec"
        if shows_value and isinstance(statement, ast.Expr):
            tree, mode = ast.Expression(statement.value), "eval"
        try:
            code = scope.compile(tree, scope.file, mode)
        except (SyntaxError, ValueError, RecursionError) as error:
            self._report("syntax", error, getattr(error, "lineno", None))
            return

        def evaluate() -> None:
            value = eval(code, scope.namespace)
            if code.co_flags & inspect.CO_COROUTINE:
                value = get_asyncio_loop().run_until_complete(value)
            if value is not None:
                self._shell.show(value)

        self._guard(evaluate)
        if not scope.is_helper:
            self._definitions.record(code.co_names)

    def _guard(self, action: Callable[[], None]) -> None:
        console = self._shell.console
        was_flooded, depth = console.flooded, sys.getrecursionlimit()
        try:
            action()
        except LeftOut:
            pass
        except BaseException as error:
            self._report_error(error)
        sys.setrecursionlimit(max(depth, sys.getrecursionlimit()))
        console.mend()
        if console.flooded and not was_flooded:
            self._report("flood")

    def _report_error(self, error: BaseException) -> None:
        if exhausted_by(error) or (isinstance(error, ImportError) and self._has_fallback()):
            raise error
        places = places_of(error)
        # The statement's own frame comes first. Those below it may be in any cell.
        line = places[0][1] if places and places[0][0] == self._number else None
        self._report("error", error, line, places[-1] if places else None)

    def _has_fallback(self) -> bool:
        """Whether the student is ready for the helper that is being imported to fail."""
        return any(
            has_fallback(statement, line)
            for frame, line in walk_stack(inspect.currentframe())
            if (file := frame.f_code.co_filename) in self._files
            for statement in statements_of(
                "".join(linecache.getlines(file)), self._shell.transform_cell
            )
        )

    def _report(
        self,
        kind: Literal["error", "syntax", "shell", "flood"],
        error: BaseException | None = None,
        line: int | None = None,
        source: tuple[int, int] | None = None,
    ) -> None:
        line = line if line and not self._helper else self._line
        name, message = summary_of(error) if error is not None else ("", "")
        problem = Accident(kind, line, name, message, source, self._helper)
        if self._room_for_problems and problem not in self._problems[-1:]:
            self._room_for_problems -= 1
            self._problems.append(problem)


def _ends_quietly(source: str) -> bool:
    return ";" in source and without_strings_and_comments(source).rstrip().endswith(";")
