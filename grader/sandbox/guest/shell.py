"""An IPython shell in which a statement that fails costs only itself."""

import ast
import base64
import errno
import inspect
import linecache
import re
import signal
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType
from typing import Any, Literal, NoReturn

from IPython.core.async_helpers import get_asyncio_loop
from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.text import SList
from traitlets.config import Config

from grader.blocks import without_strings_and_comments
from grader.sandbox.guest import plots
from grader.sandbox.guest.console import Console
from grader.sandbox.guest.errors import cell_file, places_of, summary_of
from grader.sandbox.guest.statements import Unparsed, statements_of
from grader.sandbox.protocol import MAX_PROBLEMS, Problem, RunCell

_SHELL_LINE_MAGICS = ("pip", "conda", "mamba", "micromamba", "uv", "tensorflow_version")
_SHELL_CELL_MAGICS = ("bash", "sh", "shell", "script", "cmd", "python", "python3")
_REPEATS = re.compile(r"^(\s*-[nr]\s*\d+)+")
_SHOWN_TYPES = ["text/plain", "image/png", "image/jpeg"]


def exhausted_by(error: BaseException) -> Literal["memory", "disk"] | None:
    if isinstance(error, MemoryError):
        return "memory"
    if isinstance(error, OSError) and error.errno in (errno.EFBIG, errno.EMFILE):
        return "disk"
    return None


def _ends_quietly(source: str) -> bool:
    return ";" in source and without_strings_and_comments(source).rstrip().endswith(";")


class Publisher(DisplayPublisher):
    shell: "Shell"

    def publish(self, data: dict[str, Any], *_: Any, **__: Any) -> None:
        for kind in ("png", "jpeg"):
            if image := data.get(f"image/{kind}"):
                image = base64.b64decode(image) if isinstance(image, str) else image
                self.shell.console.show_image(kind, image)
                return
        if text := data.get("text/plain"):
            self.shell.console.write("value", text.encode(errors="replace"))

    def clear_output(self, wait: bool = False) -> None:
        self.shell.console.clear()


class Shell(InteractiveShell):
    console: Console

    @classmethod
    def create(cls, console: Console, scratch: Path) -> "Shell":
        config = Config(HistoryManager={"enabled": False})
        shell = cls.instance(
            config=config,
            ipython_dir=str(scratch),
            display_pub_class=Publisher,
            colors="nocolor",
        )
        shell.console = console
        formatter: Any = shell.display_formatter
        formatter.active_types = _SHOWN_TYPES
        formatter.formatters["image/png"].for_type("matplotlib.figure.Figure", plots.render)
        for name in _SHELL_LINE_MAGICS:
            shell.register_magic_function(shell.system, "line", name)
        for name in _SHELL_CELL_MAGICS:
            shell.register_magic_function(shell.system, "cell", name)
        shell.register_magic_function(lambda _: None, "line", "matplotlib")
        shell.register_magic_function(shell._time_once, "line", "timeit")
        return shell

    def rehearse(self) -> None:
        """Run a cell in the warm process, so that no sandbox pays for lazy imports."""
        self.begin(None)
        self.run(RunCell(0, "%matplotlib inline\n(lambda: [1.5])()", True), lambda _: "run")
        self.user_ns["_"] = ""

    def begin(self, script: Path | None) -> None:
        self._is_script = script is not None
        self._room_for_problems = MAX_PROBLEMS
        self.user_ns.update(exit=sys.exit, quit=sys.exit)
        self.builtin_trap.activate()
        if script:
            self.user_ns["__file__"] = str(script)

    def run(self, cell: RunCell, ask_leave: Callable[[int], str]) -> tuple[list[Problem], set[str]]:
        """Run one cell. Returns what went wrong, and the names that it may have bound."""
        file, source = cell_file(cell.number), cell.source
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        self._problems: list[Problem] = []
        self._number, self._line = cell.number, 1
        names: set[str] = set()
        statements = statements_of(self._spell_out_automagic(source), self.transform_cell)
        shows_value = not self._is_script and not _ends_quietly(source)
        leave = "run"
        for statement in statements:
            self._line = statement.lineno
            if isinstance(statement, Unparsed):
                self._report_syntax(statement.error, statement.lineno)
                continue
            leave = ask_leave(statement.lineno)
            if leave == "stop":
                break
            if leave == "run":
                names.update(self._execute(statement, shows_value and statement is statements[-1]))
        # A script's figure is built over many cells, so it waits for `show` or the end.
        if leave != "stop" and plots.are_open() and (cell.is_last or not self._is_script):
            self._guard(plots.show_all if ask_leave(self._line) == "run" else plots.close_all)
        signal.setitimer(signal.ITIMER_REAL, 0)  # A forgotten alarm would kill an innocent cell.
        return self._problems, names

    def system(self, *_: object) -> None:
        self._report(Problem("shell", self._line))

    def getoutput(self, *_: object, **__: object) -> SList:
        self.system()
        return SList()

    def showtraceback(self, *_: object, **__: object) -> None:
        """IPython calls this for errors that it catches itself, as in a magic or a `__repr__`."""
        if error := sys.exception():
            self._report_error(error)

    def ask_exit(self) -> NoReturn:
        raise SystemExit

    def init_virtualenv(self) -> None:
        """There is nothing to look for."""

    def _time_once(self, line: str) -> object:
        """`%timeit` would repeat its statement for seconds on end."""
        from IPython.core.magics.execution import ExecutionMagics

        return ExecutionMagics(self).timeit(f"-n1 -r1 {_REPEATS.sub('', line)}")

    def _spell_out_automagic(self, source: str) -> str:
        """`pwd` or `ls -l` alone in a cell is a magic, although it parses as Python."""
        word, _, rest = source.strip().partition(" ")
        if "\n" in rest or "=" in rest or self._is_script or word in self.user_ns:
            return source
        return f"%{source.strip()}" if word in ("pwd", "ls", "cd", "who", "whos") else source

    def _execute(self, statement: ast.stmt, shows_value: bool) -> tuple[str, ...]:
        tree: Any = ast.Module([statement], [])
        mode = "exec"
        if shows_value and isinstance(statement, ast.Expr):
            tree, mode = ast.Expression(statement.value), "eval"
        try:
            with self.compile.extra_flags(ast.PyCF_ALLOW_TOP_LEVEL_AWAIT):
                code = self.compile(tree, cell_file(self._number), mode)
        except (SyntaxError, ValueError, RecursionError) as error:
            self._report_syntax(error, getattr(error, "lineno", None) or self._line)
            return ()
        self._guard(lambda: self._evaluate(code))
        return tuple(code.co_names)

    def _evaluate(self, code: CodeType) -> None:
        value = eval(code, self.user_global_ns, self.user_ns)
        if code.co_flags & inspect.CO_COROUTINE:
            value = get_asyncio_loop().run_until_complete(value)
        if value is not None:
            self.user_ns["_"] = value
            formatter: Any = self.display_formatter
            self.display_pub.publish(formatter.format(value)[0])

    def _guard(self, action: Callable[[], None]) -> None:
        was_flooded, depth = self.console.flooded, sys.getrecursionlimit()
        try:
            action()
        except BaseException as error:
            self._report_error(error)
        sys.setrecursionlimit(max(depth, sys.getrecursionlimit()))
        self.console.mend()
        if self.console.flooded and not was_flooded:
            self._report(Problem("flood", self._line))

    def _report_error(self, error: BaseException) -> None:
        if exhausted_by(error):
            raise error
        places = places_of(error)
        # The statement's own frame comes first. Those below it may be in any cell.
        line = places[0][1] if places and places[0][0] == self._number else self._line
        self._report(Problem("error", line, *summary_of(error), places[-1] if places else None))

    def _report_syntax(self, error: Exception, line: int) -> None:
        self._report(Problem("syntax", line, *summary_of(error)))

    def _report(self, problem: Problem) -> None:
        if self._room_for_problems:
            self._room_for_problems -= 1
            self._problems.append(problem)
