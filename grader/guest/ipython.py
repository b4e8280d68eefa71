"""IPython's magics and display, with every output kept for the feedback and no way outside."""

import base64
import builtins
import io
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NoReturn

from IPython.core.displaypub import DisplayPublisher
from IPython.core.interactiveshell import InteractiveShell
from IPython.core.magic import needs_local_scope
from IPython.utils.syspathcontext import prepended_to_syspath
from traitlets.config import Config

from grader.guest import figures
from grader.guest.cells import TIMEIT_OPTIONS, CellRunner
from grader.guest.processes import StandardStreams, run_shell_line, without_installs
from grader.wire.protocol import MAX_HTML_BYTES, MAX_IMAGE_BYTES, MAX_IMAGES, MAX_OUTPUTS, Shown
from grader.wire.tree import MAX_MESSAGE

_INSTALLERS = ("pip", "conda", "mamba", "micromamba", "uv", "tensorflow_version")
_REPEATS = re.compile(r"-[nr]\s*\d+")
_MAX_TABLES = 100
_JUPYTERS_COLUMNS = 20
_SHOWN_TYPES = ["text/plain", "text/html", "image/png", "image/jpeg"]


class Console:
    """Standard input and output, and whatever else a cell shows, kept within bounds."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pieces: list[tuple[Any, bytearray, dict[str, Any]]] = []
        self.streams: StandardStreams | None = None
        self.flooded = False
        self._reset()

    def _reset(self) -> None:
        self._pieces.clear()
        self._room, self._outputs = self._limit, MAX_OUTPUTS
        self._images, self._image_room = MAX_IMAGES, MAX_IMAGE_BYTES
        # HTML has room of its own, so that it never crowds out what a test reads.
        self._tables, self._html_room = _MAX_TABLES, MAX_HTML_BYTES

    def attach(self) -> None:
        """A copy of a sandbox calls this again, since it must have files of its own."""
        if self.streams:
            self.streams.close()
        else:
            self._reset()
            sys.stdout, sys.stderr = self._open("stdout"), self._open("stderr")
            sys.__stdout__, sys.__stderr__ = sys.stdout, sys.stderr  # type: ignore[misc]
        self.streams = StandardStreams()

    def hide_displays(self) -> None:
        self._images = self._tables = 0

    def repair_streams(self) -> None:
        """Replace a stream that the last statement closed or broke."""
        for name in ("stdout", "stderr"):
            try:
                getattr(sys, name).flush()
            except Exception:
                setattr(sys, name, self._open(name))

    def write(self, kind: str, data: bytes) -> None:
        if self.streams and self.streams.is_in_child:
            self.streams.write("stderr" if kind == "stderr" else "stdout", data)
        else:
            self.collect()
            self._keep(kind, data)

    def collect(self) -> None:
        """Take in what children and C code have written, ahead of whatever is shown next."""
        if self.streams and not self.streams.is_in_child:
            with suppress(OSError):  # Student code may have closed the files.
                for name, data in self.streams.read(self._room + 1):
                    self._keep(name, data)

    def _keep(self, kind: str, data: bytes) -> None:
        continues = self._pieces and self._pieces[-1][0] == kind
        kept = data[: self._room] if continues or self._outputs else b""
        self.flooded |= len(kept) < len(data)
        self._room -= len(kept)
        if continues:
            self._pieces[-1][1].extend(kept)
        elif kept:
            self._add(kind, kept)

    @property
    def _has_room_for_images(self) -> bool:
        return self._images > 0 and self._outputs > 0

    @property
    def has_room_for_html(self) -> bool:
        return self._tables > 0 and self._outputs > 0

    def show_value(self, text: str, html: str, **about: str) -> None:
        self.collect()
        if about["role"] == "update":
            self._forget(lambda _, earlier: about.items() <= earlier.items())
        data = text.encode(errors="replace")
        kept = data[: self._room] if self._outputs else b""
        self.flooded |= len(kept) < len(data)
        self._room -= len(kept)
        self._tables -= bool(html)
        if self._tables >= 0 and len(markup := html.encode(errors="replace")) <= self._html_room:
            self._html_room -= len(markup)
            about["html"] = markup.decode()
        if self._outputs and (kept or about.get("html") or about["display_id"]):
            self._add("value", kept, about)

    def show_image(self, kind: Literal["png", "jpeg"], data: bytes, **about: str) -> None:
        self.collect()
        if self._has_room_for_images and len(data) <= self._image_room:
            self._images -= 1
            self._image_room -= len(data)
            self._add(kind, data, about)
        else:
            self.flooded = True

    def show_figures(self) -> None:
        pyplot = sys.modules["matplotlib.pyplot"]
        try:
            for number in pyplot.get_fignums():
                if not self._has_room_for_images:
                    self.flooded = True
                elif (figure := pyplot.figure(number)).get_children()[1:]:  # It is not blank.
                    self.show_image("png", figures.render(figure))
        finally:
            pyplot.close("all")

    def clear(self, wait: bool) -> None:
        self.collect()
        clears = [at for at, piece in enumerate(self._pieces) if piece[0].startswith("clear")]
        # What the clear before this one removed is gone for good, once anything has followed it.
        if clears and clears[-1] + 1 < len(self._pieces):
            self._forget(lambda at, about: at < clears[-1] and about.get("role") != "update")
        if self._outputs:
            self._add("clear_later" if wait else "clear", b"")

    def take(self) -> list[Shown]:
        pieces, self._pieces = self._pieces, []
        return [
            Shown(kind, image=bytes(data), **about)
            if kind in ("png", "jpeg")
            else Shown(kind, data.decode(errors="replace"), **about)
            for kind, data, about in pieces
        ]

    def _add(self, kind: str, data: bytes, about: dict[str, str] | None = None) -> None:
        self._outputs -= 1
        self._pieces.append((kind, bytearray(data), about or {}))

    def _forget(self, is_unseen: Callable[[int, dict[str, str]], bool]) -> None:
        """Give back the room of what nobody will see, or a progress display would use it all."""
        pieces, self._pieces = self._pieces, []
        for at, (kind, data, about) in enumerate(pieces):
            if is_unseen(at, about):
                self._outputs += 1
                self._room += 0 if kind in ("png", "jpeg") else len(data)
            else:
                self._pieces.append((kind, data, about))

    def _open(self, name: str) -> io.TextIOWrapper:
        # A real wrapper, because scripts call `reconfigure`, `detach` and `buffer` on it.
        return io.TextIOWrapper(_Sink(self, name), "utf-8", "replace", write_through=True)


class _Sink(io.RawIOBase):
    def __init__(self, console: Console, name: str) -> None:
        self._console = console
        self.name = name

    def write(self, data: Any) -> int:
        self._console.write(self.name, data)
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 2 if self.name == "stderr" else 1

    def close(self) -> None:
        """Does nothing, because a wrapper that is thrown away closes its stream."""


class Publisher(DisplayPublisher):
    shell: "Shell"

    def publish(self, data: dict[str, Any], *_: Any, **options: Any) -> None:
        display_id = (options.get("transient") or {}).get("display_id") or ""
        self.show(data, "update" if options.get("update") else "display", str(display_id))

    def show(self, data: dict[str, Any], role: str, display_id: str = "") -> None:
        console, formatter = self.shell.console, self.shell.display_formatter
        about = {"role": role, "display_id": ascii(display_id)[1:-1][:MAX_MESSAGE]}
        for kind in ("png", "jpeg"):
            if image := data.get(f"image/{kind}"):
                image = base64.b64decode(image) if isinstance(image, str) else image
                console.show_image(kind, image, **about)
                return
        console.show_value(str(data.get("text/plain", "")), str(data.get("text/html", "")), **about)
        if formatter and not console.has_room_for_html:  # Making it costs the student's time.
            formatter.formatters["text/html"].enabled = False

    def clear_output(self, wait: bool = False) -> None:
        self.shell.console.clear(wait)


def _as_table(frame: Any) -> Any:
    """pandas takes this shell for a terminal, and would make far more columns than in Jupyter."""
    pandas, option = sys.modules["pandas"], "display.max_columns"
    chosen = pandas.get_option(option)
    with pandas.option_context(option, _JUPYTERS_COLUMNS if chosen == 0 else chosen):
        return frame._repr_html_()


class Shell(InteractiveShell):
    """What IPython would run or report by itself is handed to the runner."""

    console: Console
    display_pub: Publisher
    runner: CellRunner
    skip_install: Callable[[], None]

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
        formatter.formatters["image/png"].for_type("matplotlib.figure.Figure", figures.render)
        for name in ("pandas.DataFrame", "pandas.core.frame.DataFrame"):  # pandas 3, and 2.
            formatter.formatters["text/html"].for_type(name, _as_table)
        # A model's diagram is slow to make, and means nothing without its styles.
        formatter.formatters["text/html"].for_type("sklearn.base.BaseEstimator", lambda _: None)
        for name in _INSTALLERS:
            shell.register_magic_function(lambda _: shell.skip_install(), "line", name)
        # Colab has `%%shell`.
        shell.register_magic_function(lambda _, cell: shell.system(cell), "cell", "shell")
        shell.register_magic_function(lambda _: None, "line", "matplotlib")
        shell.register_magic_function(shell._time_once, "line", "timeit")
        shell.register_magic_function(lambda it: shell.runner.autoreload(it), "line", "autoreload")
        shell.register_magic_function(shell._aimport, "line", "aimport")
        # IPython's extension would read every module, and complain of those that it may not.
        extensions: Any = shell.extension_manager
        load = extensions.load_extension
        extensions.load_extension = lambda name: None if name == "autoreload" else load(name)
        shell.user_ns.update(exit=sys.exit, quit=sys.exit)
        del shell.user_ns["open"]  # IPython's own refuses `open(0)`.
        shell.builtin_trap.activate()
        vars(builtins).update(exit=sys.exit, quit=sys.exit)  # IPython hides them from modules.
        return shell

    def run_cell(self, raw_cell: str, *_: object, **__: object) -> None:
        """Magics such as `%%capture` call this with the rest of their cell."""
        self.runner.run_rest_of_cell(raw_cell)

    def safe_execfile(self, fname: Any, *where: Any, **_: object) -> None:
        """`%run` calls this."""
        path = Path(fname).expanduser().resolve()
        with prepended_to_syspath(str(path.parent)):
            self.runner.run_helper(str(path), where[0])

    def system(self, cmd: str) -> None:
        if cmd.rstrip().endswith("&"):
            raise OSError("Background processes not supported.")
        expanded = self.var_expand(cmd, depth=1)  # type: ignore[no-untyped-call]
        command = self._without_installs(expanded)
        self.user_ns["_exit_code"] = run_shell_line(command) if command.strip() != "true" else 0

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        command = self._without_installs(cmd)
        return super().getoutput(command, split, depth + 1)  # type: ignore[no-untyped-call]

    def _find_with_lazy_load(self, type_: str, magic_name: str) -> Any:
        """`run_cell_magic` cannot be wrapped instead, because magics read its caller's locals."""
        magic = super()._find_with_lazy_load(type_, magic_name)
        if magic and type_ == "cell" and magic_name in ("bash", "sh", "script"):
            return lambda line, cell: magic(line, self._without_installs(cell))
        return magic

    def _without_installs(self, commands: str) -> str:
        if (rest := without_installs(commands)) != commands:
            self.skip_install()
        return rest

    def showtraceback(self, *_: object, **__: object) -> None:
        """IPython calls this for errors that it catches itself, as in a magic or a `__repr__`."""
        if error := sys.exception():
            self.runner.handle(error)

    def show(self, value: object) -> None:
        formatter: Any = self.display_formatter
        self.display_pub.show(formatter.format(value)[0], "result")

    def rehearse(self) -> None:
        """Call in the warm process, so that no sandbox pays for lazy imports and empty caches."""
        self.input_transformer_manager.transform_cell("%matplotlib inline")
        self.show([1.5])

    def ask_exit(self) -> NoReturn:
        raise SystemExit

    def init_virtualenv(self) -> None:
        """IPython would look for a virtual environment, which the sandbox has no use for."""

    def _aimport(self, line: str) -> None:
        for name in re.findall(r"(?<![\w.-])[\w.]+", line):  # `-name` only stops its reloading.
            exec(f"import {name}", self.user_ns)

    @needs_local_scope
    def _time_once(self, line: str, local_ns: dict[str, Any]) -> object:
        """`%timeit` would repeat its statement for seconds on end."""
        from IPython.core.magics.execution import ExecutionMagics

        once = re.sub(f"^{TIMEIT_OPTIONS}", lambda it: f"-n1 -r1 {_REPEATS.sub('', it[0])}", line)
        return ExecutionMagics(self).timeit(once, local_ns=local_ns)
