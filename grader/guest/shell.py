"""IPython, for its magics and its display, with nothing that reaches outside."""

import base64
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.syspathcontext import prepended_to_syspath
from IPython.utils.text import SList
from traitlets.config import Config

from grader.guest import plots
from grader.guest.console import Console

_SHELL_LINE_MAGICS = ("pip", "conda", "mamba", "micromamba", "uv", "tensorflow_version")
_SHELL_CELL_MAGICS = ("bash", "sh", "shell", "script", "cmd", "python", "python3")
_REPEATS = re.compile(r"^(\s*-[nr]\s*\d+)+")
_SHOWN_TYPES = ["text/plain", "image/png", "image/jpeg"]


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
    # What IPython would do by itself is handed to whoever runs the cells.
    run_nested: Callable[[str], None]
    run_file: Callable[[str, dict[str, Any]], None]
    skip_shell_line: Callable[[], None]
    report_error: Callable[[BaseException], None]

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
        shell.user_ns.update(exit=sys.exit, quit=sys.exit)
        shell.builtin_trap.activate()
        return shell

    def run_cell(self, raw_cell: str, *_: object, **__: object) -> None:
        """Magics such as `%%capture` call this with the rest of their cell."""
        self.run_nested(raw_cell)

    def safe_execfile(self, fname: Any, *where: Any, **_: object) -> None:
        """`%run` calls this."""
        path = Path(fname).expanduser().resolve()
        with prepended_to_syspath(str(path.parent)):
            self.run_file(str(path), where[0])

    def system(self, *_: object) -> None:
        self.skip_shell_line()

    def getoutput(self, *_: object, **__: object) -> SList:
        self.system()
        return SList()

    def showtraceback(self, *_: object, **__: object) -> None:
        """IPython calls this for errors that it catches itself, as in a magic or a `__repr__`."""
        if error := sys.exception():
            self.report_error(error)

    def rehearse(self) -> None:
        """In the warm process, so that no sandbox pays for IPython's lazy imports."""
        self.input_transformer_manager.transform_cell("%matplotlib inline")
        self.show([1.5])
        self.user_ns["_"] = ""

    def show(self, value: object) -> None:
        self.user_ns["_"] = value
        formatter: Any = self.display_formatter
        self.display_pub.publish(formatter.format(value)[0])

    def spell_out_automagic(self, source: str) -> str:
        """`pwd` or `ls -l` alone in a cell is a magic, although it parses as Python."""
        word, _, rest = source.strip().partition(" ")
        if "\n" in rest or "=" in rest or word in self.user_ns:
            return source
        return f"%{source.strip()}" if word in ("pwd", "ls", "cd", "who", "whos") else source

    def ask_exit(self) -> NoReturn:
        raise SystemExit

    def init_virtualenv(self) -> None:
        """There is nothing to look for."""

    def _time_once(self, line: str) -> object:
        """`%timeit` would repeat its statement for seconds on end."""
        from IPython.core.magics.execution import ExecutionMagics

        return ExecutionMagics(self).timeit(f"-n1 -r1 {_REPEATS.sub('', line)}")
