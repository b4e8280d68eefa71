"""Run the student's code as `python prog.py` would, with real descriptors 0, 1 and 2.

It runs in this process, so that a test can look at the program's names afterwards. What Python
does on its way out must therefore be done here. The student's checker runs this module too.
"""

import ast
import asyncio
import atexit
import codeop
import gc
import io
import linecache
import logging
import os
import re
import runpy
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, NamedTuple

from grader.guest.cells import CellRunner, plain_path_hooks
from grader.wire.tree import Stopped

MAX_STREAM_BYTES = 2_000_000
# What a right program may raise when it is run with no input, arguments or files.
FROM_LACK_OF_INPUT = re.compile(r"SystemExit|(EOF|Index|Value|FileNotFound)Error")
# A small file can be rewritten within one tick of the clock, so its content is compared too.
_SMALL_FILE_BYTES = 2**16
_BUFFERED = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
_FROM_COLAB = re.compile(r"^(?:from|import) google\.colab\b", re.MULTILINE)
_OUR_FILES = re.escape(f"{Path(__file__).parent.parent}{os.sep}")
_OUR_FRAME = re.compile(rf'^  File "(?:<frozen runpy>|{_OUR_FILES}).*\n(?:    .*\n)*', re.MULTILINE)


class MainFile(NamedTuple):
    name: str
    is_script: bool
    sources: list[str]
    """The text of a script, or of each code cell of a notebook."""
    module: str
    """What `python -m` is to run instead, where the submission is a package."""


class StandardInput:
    """Descriptor 0, with one lasting stream on it, since code keeps `sys.stdin.readline`."""

    def __init__(self) -> None:
        self._open()

    def take(self) -> bytes:
        """Empty it, and return what nobody has read."""
        sys.stdin = self._stream
        try:
            return self._stream.read().encode(errors="surrogateescape")
        except OSError:  # The descriptor is closed, as after `with open(0)`.
            put_input(b"")
        except ValueError:  # The stream itself is closed.
            put_input(b"")
            self._open()
        return b""

    def add(self, data: bytes) -> None:
        put_input(self.take() + data)

    def _open(self) -> None:
        raw = io.BufferedReader(io.FileIO(0, closefd=False))
        sys.stdin = self._stream = io.TextIOWrapper(raw, "utf-8", "surrogateescape", "\n")


def put_input(data: bytes) -> None:
    _open_closed_descriptors()
    with TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        os.dup2(file.fileno(), 0)


@contextmanager
def standard_streams_restored() -> Iterator[None]:
    _open_closed_descriptors()
    with ExitStack() as undo:
        for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
            undo.callback(os.close, saved := os.dup(descriptor))
            undo.callback(os.dup2, saved, descriptor)
            for each in (name, f"__{name}__"):
                undo.callback(setattr, sys, each, getattr(sys, each))
        yield


def _open_closed_descriptors() -> None:
    """Or the next file to be opened would take the place of a standard stream."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)


class Interpreter:
    """One run of the program, in a namespace in which nothing has run yet."""

    def __init__(self, main: MainFile, namespace: dict[str, Any], runner: CellRunner) -> None:
        self._main, self._namespace, self._runner = main, namespace, runner
        self._folder, self._pid = Path.cwd(), os.getpid()
        self._exit_at_once, self._register = os._exit, atexit.register
        self._compile: Any = codeop.Compile()  # It remembers `from __future__`.
        self._compile.flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        self._at_exit: list[Callable[[], object]] = []

    def run(
        self, module: str, arguments: list[str], typed: bytes, files: dict[str, bytes]
    ) -> tuple[bytes, bytes, int, dict[str, bytes]]:
        """Returns both outputs, the exit status, and the files that were made or changed."""
        main = self._main
        if main.is_script and not main.module:
            files = {main.name: main.sources[0].encode()} | files
        for name, data in files.items():
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._folder / name).write_bytes(data)
        before = dict(_stamps(self._folder))
        with standard_streams_restored(), TemporaryFile() as out, TemporaryFile() as errors:
            put_input(typed)
            StandardInput()
            sys.stdout, sys.stderr = _stream_to(out, 1), _stream_to(errors, 2)
            vars(sys).update(__stdin__=sys.stdin, __stdout__=sys.stdout, __stderr__=sys.stderr)
            with self._like_a_new_python([main.name, *arguments]):
                status = self._run_to_the_end(module)
            printed, warned = _start_of(out), _start_of(errors)
        changed = (name for name, stamp in _stamps(self._folder) if before.get(name) != stamp)
        written = {name: (self._folder / name).read_bytes() for name in changed}
        if main.module:  # The test may still ask for the package's names.
            with suppress(Exception, SystemExit):
                exec(main.sources[0], self._namespace)
        return printed, warned, status, written

    @contextmanager
    def _like_a_new_python(self, argv: list[str]) -> Iterator[None]:
        changes: list[tuple[object, str, object]] = [
            (sys, "argv", argv),
            (sys, "path_hooks", plain_path_hooks()),
            (sys, "path_importer_cache", {}),
            (os, "_exit", self._exit),
            (os, "execv", partial(self._exec, os.execv)),
            (os, "execve", partial(self._exec, os.execve)),
            (atexit, "register", self._call_at_exit),
            (logging.root, "handlers", []),
        ]
        with ExitStack() as undo:
            for owner, name, value in changes:
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)
            undo.callback(logging.root.setLevel, logging.root.level)
            logging.root.setLevel(logging.WARNING)
            if fileinput := sys.modules.get("fileinput"):
                fileinput.close()  # An earlier run in the checker may have stopped half way.
            yield

    def _run_to_the_end(self, module: str) -> int:
        threads = set(threading.enumerate())
        if module:
            start = partial(runpy.run_module, module, run_name="__main__", alter_sys=True)
            status = self._status_of(start)
        else:
            status = self._status_of(self._run_main_file)
        for thread in set(threading.enumerate()) - threads:
            if not thread.daemon and not _is_in_a_pool(thread):
                thread.join()
        for action in reversed(self._at_exit):
            self._status_of(action)
        for each in {id(each): each for each in self._namespace.values()}.values():
            # The names stay for the test, so nothing is really deleted.
            if type(each).__module__ == "__main__" and hasattr(type(each), "__del__"):
                self._status_of(each.__del__)
        for each in gc.get_objects():  # Beginners often leave their files open.
            if type(each) in _BUFFERED:
                with suppress(OSError, ValueError):
                    each.flush()
        if os.getpid() != self._pid:  # A forked child must not go on to answer the tests.
            self._exit_at_once(status)
        return status

    def _status_of(self, action: Callable[[], object]) -> int:
        try:
            action()
        except SystemExit as leaving:
            if leaving.code is None or isinstance(leaving.code, int):
                return (leaving.code or 0) % 256
            _complain(f"{leaving.code}\n")
            return 1
        except BaseException as error:
            if self._runner.is_fatal(error):
                raise
            _complain(self._traceback_of(error))
            return 1
        return 0

    def _run_main_file(self) -> None:
        main = self._main
        self._namespace["__doc__"] = None
        for number, source in enumerate(main.sources, 1):
            file = str(self._folder / main.name) if main.is_script else f"<code cell {number}>"
            linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
            if main.is_script:
                self._require_valid_syntax(source, file)
            is_notebook = not main.is_script or bool(_FROM_COLAB.search(source))
            for index, statement in enumerate(self._runner.statements_in(source)):
                # Compiled alone, any string would become the program's docstring.
                if not (index and _is_constant(statement)):
                    self._run_statement(statement, file, is_notebook)

    def _run_statement(self, statement: ast.stmt, file: str, is_notebook: bool) -> None:
        if not self._runner.may_run():  # Each statement has a time limit of its own.
            raise Stopped("time")
        try:
            code = self._compile(ast.Module([statement], []), file, "exec")
            if waiting := eval(code, self._namespace):
                asyncio.run(waiting)
        except Exception as error:
            if self._runner.is_fatal(error) or not _is_accident(error, statement, is_notebook):
                raise

    def _require_valid_syntax(self, source: str, file: str) -> None:
        """Python runs nothing of a script that does not compile."""
        try:
            compile(source, file, "exec", dont_inherit=True)
        except SyntaxError as error:
            try:  # A script that was exported from a notebook keeps lines such as `!pip install`.
                compile(self._runner.translate(source), file, "exec", dont_inherit=True)
            except SyntaxError:
                raise error from None

    def _traceback_of(self, error: BaseException) -> str:
        """Without our own frames, and without the name of the scratch folder."""
        text = _OUR_FRAME.sub("", "".join(traceback.format_exception(error)))
        return text.replace(f"{self._folder}{os.sep}", "")

    def _exit(self, status: int) -> None:
        """In the place of `os._exit`, which would end the tests' process too."""
        if os.getpid() != self._pid:
            self._exit_at_once(status)
        self._at_exit.clear()
        raise SystemExit(status)

    def _exec(self, real: Callable[..., None], path: Any, argv: Any, *environment: Any) -> None:
        """In the place of `os.execv`, for the same reason. The other program is run as a child."""
        if os.getpid() != self._pid:
            real(path, argv, *environment)
        self._exit(subprocess.call(argv, executable=path, env=next(iter(environment), None)))

    def _call_at_exit(self, function: Callable[..., Any], /, *values: Any, **options: Any) -> Any:
        """In the place of `atexit.register`. A library's clean-up waits for the real exit."""
        caller = sys._getframe(1).f_globals
        if caller is self._namespace or str(caller.get("__file__")).startswith(str(self._folder)):
            self._at_exit.append(partial(function, *values, **options))
            return function
        return self._register(function, *values, **options)


class _BoundedFile(io.FileIO):
    """An endless loop that prints is to run out of time, and not to fill the disk."""

    room = MAX_STREAM_BYTES

    def write(self, data: Any) -> int:
        if self.room <= 0:
            return len(data)
        self.room -= len(data)
        return super().write(data)


def _stream_to(file: IO[bytes], descriptor: int) -> io.TextIOWrapper:
    """Written line by line, as to a terminal, so that it keeps its order with a child's output."""
    os.dup2(file.fileno(), descriptor)
    buffer = io.BufferedWriter(_BoundedFile(descriptor, "w", closefd=False))
    return io.TextIOWrapper(buffer, "utf-8", "replace", "\n", True, write_through=True)


def _start_of(file: IO[bytes]) -> bytes:
    file.seek(0)
    return file.read(MAX_STREAM_BYTES)


def _complain(text: str) -> None:
    with suppress(AttributeError, OSError, ValueError):  # The program may have closed it.
        sys.stderr.write(text)


def _is_constant(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _is_accident(error: Exception, statement: ast.stmt, is_notebook: bool) -> bool:
    """Whether the program may well get past this statement on the student's own computer.

    It may have a package that we lack. In Jupyter, one runs the next cell after an error, but an
    error that follows the reading of input is the program's answer to that input.
    """
    is_import = isinstance(statement, ast.Import | ast.ImportFrom)
    if is_import and isinstance(error, ModuleNotFoundError):
        return True
    try:
        return is_notebook and os.lseek(0, 0, os.SEEK_CUR) == 0
    except OSError:  # It was read and closed, by `with open(0)`.
        return False


def _is_in_a_pool(thread: threading.Thread) -> bool:
    """An executor that was never shut down keeps its threads waiting for more work."""
    work = getattr(thread, "_target", None) or thread
    return str(getattr(work, "__module__", "")).startswith("concurrent.futures")


def _stamps(folder: Path) -> Iterator[tuple[str, object]]:
    """Each file, with something that changes when it does. Libraries' caches are left out."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [each for each in folders if not each.startswith((".", "__pycache__"))]
        for path in filter(Path.is_file, (Path(parent, name) for name in sorted(names))):
            about = path.stat()
            content = path.read_bytes() if about.st_size <= _SMALL_FILE_BYTES else about.st_size
            yield path.relative_to(folder).as_posix(), (about.st_mtime_ns, content)
