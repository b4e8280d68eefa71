"""Run a student's code for the tests in the checker's own process, as a sandbox would run it."""

import _thread
import builtins
import importlib
import io
import os
import posixpath
import re
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import partial
from itertools import islice, product
from pathlib import Path
from traceback import walk_stack
from types import FrameType, ModuleType
from typing import Any, NoReturn, TypeVar
from unittest.mock import patch

from grader.checker.magics import FileCommands, NotRun, as_python, with_variables
from grader.guest import libraries
from grader.guest.agent import Agent
from grader.guest.cells import CellRunner, summary_of
from grader.guest.needs import needed_places
from grader.guest.newer_syntax import NewerSyntax
from grader.guest.programs import MainFile, put_input, standard_streams_restored
from grader.guest.snapshots import GlobalSnapshots
from grader.messages import Text, say, verbatim
from grader.notebooks import as_utf8, program_text, source_text
from grader.results import Cell, Place
from grader.runner.budget import Step, TimeBudget
from grader.source import imports
from grader.wire.tree import MAX_PRINTED, Stopped, Tree

Value = TypeVar("Value")

_PATH = re.compile(r"""(?<=["'])[\w./ -]{1,200}(?=["'])|(?<![\w./-])[\w./-]{1,200}\.\w+""")
_MOST_BYTES_COPIED, _MOST_FILES_COPIED = 100_000_000, 2000
_TICK_SECONDS = 0.01
# Code may wait three times its allowance and three seconds more, since a laptop may be busy.
_WAITING_FACTOR, _WAITING_GRACE = 3, 3


class Session:
    """The notebook that the student is working in. It follows the cells as they run."""

    def __init__(self) -> None:
        self.shell: Any = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        self.namespace = self.shell.user_ns if self.shell else vars(sys.modules["__main__"])
        self.snapshots = GlobalSnapshots(self.namespace)
        self._sources: dict[str, str] = {}
        if self.shell:
            self._sources = {each: each for each in self.shell.history_manager.input_hist_raw[:-1]}
            self._record_definitions()
            self.shell.events.register("pre_run_cell", self._record_source)
            self.shell.events.register("post_run_cell", self._record_definitions)

    @property
    def cells(self) -> list[Cell]:
        return [Cell(number, "code", each) for number, each in enumerate(self._sources.values(), 1)]

    @contextmanager
    def left_as_it_was(self) -> Iterator[None]:
        before = dict(self.namespace)
        self.namespace.update(exit=sys.exit, quit=sys.exit)  # IPython's own would end the kernel.
        try:
            yield
        finally:
            self.snapshots.restore()
            for name in self.namespace.keys() - before.keys():
                del self.namespace[name]
            self.namespace.update(before)

    def _record_source(self, cell: Any) -> None:
        """Where the editor names its cells, one that is run again replaces its earlier text."""
        self._sources[getattr(cell, "cell_id", None) or cell.raw_cell] = cell.raw_cell

    def _record_definitions(self, _result: object = None) -> None:
        self.snapshots.record([name for name in self.namespace if not name.startswith("_")])
        self.snapshots.end_cell()


class LocalProgram:
    """The `Program` that tests see. A file's cells are run, and a session is used as it stands."""

    is_slow_to_restart = False

    def __init__(
        self,
        cells: list[Cell],
        spec: dict[str, Any],
        home: Path,
        *,
        script: str = "",
        module: str = "",
        session: Session | None = None,
    ) -> None:
        self._cells, self._spec, self._home, self._module = cells, spec, home, module
        self._script, self._session, self.is_script = script, session, bool(script)
        self._helpers = _helpers_of("\n".join(cell.source for cell in cells), home)
        self.sources = [*(cell.source for cell in cells), *self._helpers.values()]
        folders = {posixpath.dirname(name) for name in ("", *self._helpers)}
        self._named_files = _files_named("\n".join(self.sources), home, folders)
        self._alarm = Alarm()
        self._agent: Agent | None = None
        self._ran_whole = self.is_tested_whole = False
        self._output: str | None = None
        self._left_out: dict[Step, Text] = {}
        limits = spec["limits"]
        self._budget = TimeBudget(limits["statement_seconds"], limits["submission_seconds"])
        self._answers = [each["names"] for each in spec["exercise"]]
        self._seconds_to_finish = 0.0
        self.errors: list[tuple[Place | None, Text]] = []
        """Top-level statements that failed."""

    @contextmanager
    def running(self, data: Path) -> Iterator[None]:
        """Make this Python look like a sandbox's, in a scratch folder, and then put it back."""
        with ExitStack() as undo:
            scratch = undo.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            self._scratch, self._data = Path(scratch).resolve(), data
            undo.enter_context(working_in(self._scratch))
            # With this variable, `check` and `submit` in the student's code do nothing.
            undo.enter_context(patch.dict(os.environ, GRADER_SANDBOX="1"))
            undo.enter_context(patch.object(builtins, "input", _input))
            undo.enter_context(patch.object(os, "_exit", partial(_exit, os.getpid(), os._exit)))
            path, hooks = ["", str(self._home), *sys.path], [*sys.path_hooks]
            undo.enter_context(patch.multiple(sys, path=path, path_hooks=hooks))
            undo.enter_context(standard_streams_restored())
            put_input(b"")
            undo.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
            undo.callback(self._forget_helpers)
            if self._session:
                undo.enter_context(self._session.left_as_it_was())
            undo.enter_context(self._alarm.ticking())
            self.allow(0)
            yield

    @property
    def output(self) -> str:
        if self._output is None:  # A session's output went to the browser, so its cells run again.
            agent, seconds = self._agent, self._alarm.seconds
            self._run_until_it_survives()
            self._agent, self.errors = agent, []
            self._alarm.allow(seconds)
        return self._output or ""

    def allow(self, seconds: float) -> None:
        if self._ran_whole or not self._agent:
            self._ran_whole = False
            if self._session:
                self._reset_files()
                self._agent = self._agent_for(self._session.namespace, self._home)
                self._agent.definitions = self._session.snapshots
            else:
                self._run_until_it_survives()
        self._alarm.allow(seconds)

    def ask(self, request: list[Tree], serve: Callable[[list[Tree]], list[Tree]]) -> list[Tree]:
        assert self._agent
        self._serve = serve
        return self._alarm.time(partial(self._agent.answer, request))

    @contextmanager
    def afresh(self) -> Iterator[MainFile]:
        self._ran_whole = self.is_tested_whole = True
        limits = self._spec["limits"]
        runner = self._start({})
        assert self._agent
        self._agent.runner = runner
        if self._session:  # Its cells lack the one that set the checker up.
            vars(sys.modules["__main__"]).update(check=lambda *_: None, submit=lambda *_: None)
        self._alarm.allow(
            max(limits["statement_seconds"], limits["test_seconds"]) + self._seconds_to_finish
        )
        sources = program_text(self._cells, self.is_script)
        yield MainFile(self._script or "notebook.ipynb", self.is_script, sources, self._module)
        self._alarm.allow(limits["test_seconds"])

    def place(self, cell: int, line: int) -> Place | None:
        starts = {each.number: each.first_line for each in self._cells}
        return Place(cell, starts[cell] + line - 1) if cell in starts else None

    def explain(self, stop: Stopped) -> Text:
        if stop.cause == "time":
            return say("runner.time", seconds=f"{self._alarm.seconds:.3g}")
        return say("runner.waiting") if stop.timed_out else say("runner.crash")

    def close(self) -> None:
        self._agent = None

    def _agent_for(self, namespace: dict[str, Any], folder: Path) -> Agent:
        return Agent(namespace, folder, lambda request: self._serve(request), _is_fatal)

    def _run_until_it_survives(self) -> None:
        """As in the grader, a statement that hangs is left out of a fresh run."""
        while True:
            runner = self._start(self._left_out)
            try:
                self._output = self._run(runner)
            except Stopped as stop:
                self._budget.charge(runner.step, self._alarm.used, fatal=True)
                reconsider = partial(self._budget.reconsider, runner.step, runner.place)
                if not (stop.timed_out and reconsider(self._find_needed)):
                    self._left_out[runner.step] = self.explain(stop)
            else:
                self._seconds_to_finish = runner.seconds
                self.errors = [(self.place(cell, line), why) for cell, line, why in runner.errors]
                return

    def _find_needed(self) -> list[str]:
        cells = {cell.number: cell.source for cell in self._cells}
        return needed_places(cells, self._helpers, self._answers, as_python)

    def _start(self, left_out: dict[Step, Text]) -> "LocalRunner":
        self._forget_helpers()
        self._reset_files()
        if not self._session:  # A notebook's own random numbers are left alone.
            libraries.seed()
        sys.modules["__main__"] = ModuleType("__main__")
        namespace = vars(sys.modules["__main__"])
        namespace.update(exit=sys.exit, quit=sys.exit, display=lambda *_, **__: None)
        if self._script:
            namespace["__file__"] = str(self._scratch / self._script)
        self._agent = self._agent_for(namespace, self._scratch)
        snapshots = self._agent.definitions
        snapshots.expect(self._answers, self.is_script)
        return LocalRunner(
            namespace, snapshots, self._scratch, self.is_script, self._alarm, self._budget, left_out
        )

    def _run(self, runner: "LocalRunner") -> str:
        printed = _BoundedOutput()
        with redirect_stdout(printed.as_stream()), redirect_stderr(_BoundedOutput().as_stream()):
            for cell in self._cells:
                if runner.start_cell(cell.number):
                    self._alarm.time(partial(runner.run_cell, cell.number, cell.source))
        runner.end_statement()
        runner.finish()
        return printed.getvalue().decode(errors="replace")

    def _reset_files(self) -> None:
        """Only the helper modules, the files and folders that the code names, and the data."""
        os.chdir(self._scratch)
        for path in self._scratch.iterdir():
            with suppress(OSError):  # Windows keeps a file that is still open.
                (shutil.rmtree if path.is_dir() and not path.is_symlink() else Path.unlink)(path)
        for name in self._named_files | self._helpers.keys():
            copy = self._scratch / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if name in self._helpers:
                copy.write_bytes(as_utf8(self._helpers[name]))
            else:
                shutil.copyfile(self._home / name, copy)
        if self._data.is_dir():
            shutil.copytree(self._data, self._scratch / "data", dirs_exist_ok=True)

    def _forget_helpers(self) -> None:
        """So that the next import runs them again."""
        sys.path_importer_cache.clear()
        helpers = {
            name.partition(".")[0]
            for name, module in list(sys.modules.items())
            if type(module) is ModuleType
            and str(vars(module).get("__file__")).startswith(str(self._scratch))
            and name != "__main__"
        }
        for name in [name for name in sys.modules if name.partition(".")[0] in helpers]:
            del sys.modules[name]


class LocalRunner(CellRunner):
    """Runs cells with no IPython. The translated magics reach it by the name `_magic`."""

    def __init__(
        self,
        namespace: dict[str, Any],
        snapshots: GlobalSnapshots,
        folder: Path,
        is_script: bool,
        alarm: "Alarm",
        budget: TimeBudget,
        left_out: dict[Step, Text],
    ) -> None:
        super().__init__(namespace, snapshots, folder, is_script)
        self._alarm, self._budget, self._left_out = alarm, budget, left_out
        self._is_charged, self.seconds, self.place = True, 0.0, ""
        self.step: Step = (0, 0)
        self.errors: list[tuple[int, int, Text]] = []
        namespace["_magic"] = self

    def start_cell(self, number: int) -> bool:
        """Parsing the cell is its step 0, which can take too long like any other."""
        self.end_statement()
        self._number, self._line, self.step = number, 1, (number, -1)
        return self.may_run()

    def end_statement(self) -> None:
        if not self._is_charged:
            self._budget.charge(self.step, used := self._alarm.used)
            self._is_charged, self.seconds = True, self.seconds + used

    def translate(self, source: str) -> str:
        return as_python(source)

    def may_run(self) -> bool:
        self.end_statement()
        self.step = (self._number, self.step[1] + 1)
        self.place = (self._helper or f"{self._number}:{self._line}") if self.step[1] else ""
        self._alarm.allow(self._budget.allowance(self.step, self.place))
        why = self._left_out.get(self.step)
        if not (why or self._budget.allows(self.step)):
            why = say("checker.out_of_time")
        if why:
            self._note(self._line, why)
        self._is_charged = bool(why)
        return not why

    def is_fatal(self, error: BaseException) -> bool:
        return _is_fatal(error)

    def report(self, kind: str, error: BaseException, line: int) -> None:
        if kind == "unused":
            why = say("runner.unused", name=error)
        elif isinstance(error, NewerSyntax):
            why = say("checker.newer_python", needed=error.msg)
        elif isinstance(error, NotRun):
            why = say("checker.shell")
        else:
            why = verbatim(f"`{': '.join(filter(None, summary_of(error)))}`")
        self._note(line, why)

    def system(self, script: str, has_variables: bool = True) -> list[str]:
        """Returns the lines that it printed, for `files = !ls`."""
        script = with_variables(script, self._main.namespace) if has_variables else script
        try:
            return FileCommands(self._folder).run(script).splitlines()
        except NotRun as error:
            self.report("error", error, self._line)
            return []
        finally:
            importlib.invalidate_caches()

    def go_to(self, folder: str) -> None:
        folder = with_variables(folder, self._main.namespace).strip(" \"'")
        os.chdir(FileCommands(self._folder).path(folder))
        sys.path_importer_cache.clear()

    def write_file(self, appends: str | None, name: str, text: str) -> None:
        path = FileCommands(self._folder).path(name.strip(" \"'"))
        with path.open("a" if appends else "w", encoding="utf-8") as file:
            file.write(text.removesuffix("\n") + "\n")
        importlib.invalidate_caches()

    def run_file(self, name: str, is_interactive: bool) -> None:
        file = Path(f"{name.removesuffix('.py')}.py").resolve()
        own = {"__name__": "__main__", "__file__": str(file)}
        names = self._main.namespace if is_interactive else dict(own)
        with patch.object(sys, "path", [str(file.parent), *sys.path]):
            self.run_helper(str(file), names)
        self._main.namespace.update({name: names[name] for name in names if name not in own})

    def _note(self, line: int, why: Text) -> None:
        if self._helper:
            why = say("runner.in_helper", place=self._helper, advice=why)
        self.errors.append((self._number, line, why))


class Alarm:
    """Stops slow code. It raises at every tick, because a bare `except:` can swallow one."""

    def __init__(self) -> None:
        self._is_timing = False
        self.allow(0)

    def allow(self, seconds: float) -> None:
        self._tick()
        self._cpu_start, self._wall_start = time.thread_time(), time.monotonic()
        self.seconds = self._cpu_left = seconds
        self._wall_left = seconds * _WAITING_FACTOR + _WAITING_GRACE

    @property
    def used(self) -> float:
        """CPU seconds since the last `allow`."""
        running = time.thread_time() - self._cpu_start if self._is_timing else 0
        return self.seconds - self._cpu_left + running

    def time(self, action: Callable[[], Value]) -> Value:
        """Only what runs in here uses up the allowance."""
        if self._is_timing:
            return action()
        self._cpu_start, self._wall_start = time.thread_time(), time.monotonic()
        trace = sys.gettrace()
        try:
            self._is_timing = True
            value = action()
            self._tick()
        finally:
            self._is_timing = False
            if sys.gettrace() is not trace:
                sys.settrace(trace)
            self._cpu_left -= time.thread_time() - self._cpu_start
            self._wall_left -= time.monotonic() - self._wall_start
        return value

    @contextmanager
    def ticking(self) -> Iterator[None]:
        with ExitStack() as undo:
            # Signals reach only the main thread.
            if threading.current_thread() is threading.main_thread():
                has_timer = hasattr(signal, "setitimer")
                number = signal.SIGALRM if has_timer else signal.SIGTERM
                previous = signal.signal(number, self._tick)
                undo.callback(signal.signal, number, previous or signal.SIG_DFL)
                if has_timer:
                    timer = signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
                    undo.callback(signal.setitimer, signal.ITIMER_REAL, *timer)
                else:
                    undo.enter_context(_ticking_thread(number))
            yield

    def _tick(self, *_: object) -> None:
        if self._is_timing and time.thread_time() - self._cpu_start > self._cpu_left:
            _stop(Stopped("time"))
        if self._is_timing and time.monotonic() - self._wall_start > self._wall_left:
            _stop(Stopped("waiting"))


def _stop(stop: Stopped) -> NoReturn:
    """Raise it here, and again at the student's next line, which may be an `except:`."""

    def raise_again(_frame: FrameType, event: str, _value: object) -> Any:
        if event == "line":
            raise stop
        return raise_again

    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_code is Alarm.time.__code__:
            break
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package != "grader" and package not in sys.stdlib_module_names:
            frame.f_trace = raise_again
    sys.settrace(lambda *_: None)  # Without one, Python ignores the frames' own.
    raise stop


@contextmanager
def _ticking_thread(number: signal.Signals) -> Iterator[None]:
    """For Windows. It cannot cut short one long call into C, such as a `sleep`."""
    done = threading.Event()

    def tick() -> None:
        while not done.wait(_TICK_SECONDS):
            _thread.interrupt_main(number)

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


class _BoundedOutput(io.BytesIO):
    def write(self, data: Any) -> int:
        return super().write(data) if self.tell() < MAX_PRINTED else len(data)

    def close(self) -> None:
        """Does nothing, because what was printed is read after the stream is gone."""

    def as_stream(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self, "utf-8", "replace", newline="\n", write_through=True)


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """Python 3.10 has no `contextlib.chdir`."""
    start = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(start)


def _helpers_of(code: str, home: Path) -> dict[str, str]:
    """The text of the student's modules that this code imports, directly or not, by path."""
    helpers: dict[str, str] = {}
    pending = [code]
    while pending:
        for module, names in imports(pending.pop()).items():
            top = module.partition(".")[0]
            # A relative import needs no following, because its package is taken whole.
            is_checker = "set_up" in names
            if is_checker or not top.isidentifier() or top in sys.stdlib_module_names:
                continue
            for file in filter(Path.is_file, (home / f"{top}.py", *home.glob(f"{top}/**/*.py"))):
                if (name := file.relative_to(home).as_posix()) not in helpers:
                    helpers[name] = source_text(file.read_bytes())
                    pending.append(helpers[name])
    return helpers


def _files_named(code: str, home: Path, folders: set[str]) -> set[str]:
    """The student's files that the code names, or names the folder of, from any of `folders`."""
    found: set[str] = set()
    room = _MOST_BYTES_COPIED
    for folder, name in sorted(product(folders, set(_PATH.findall(code)))):
        path = home / folder / name
        if name.startswith("/") or ".." in name or not name.strip("./ "):
            continue
        with suppress(OSError):
            for file in islice(path.rglob("*"), _MOST_FILES_COPIED) if path.is_dir() else [path]:
                if file.is_file() and (size := file.stat().st_size) <= room:
                    found.add(file.relative_to(home).as_posix())
                    room -= size
    return found


def _exit(checker: int, really_exit: Callable[[int], None], status: int) -> None:
    """In the place of `os._exit`, which would end the checker too."""
    if os.getpid() != checker:
        really_exit(status)
    is_main_thread = threading.current_thread() is threading.main_thread()
    raise Stopped("crash") if is_main_thread else SystemExit(status)


def _input(prompt: object = "") -> str:
    """Jupyter's own `input` asks the browser, whatever sys.stdin is."""
    print(prompt, end="")
    if line := sys.stdin.readline():
        return line.removesuffix("\n")
    raise EOFError("EOF when reading a line")


def _is_fatal(error: BaseException) -> bool:
    return isinstance(error, Stopped | KeyboardInterrupt)
