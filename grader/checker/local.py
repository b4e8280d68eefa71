"""Run a student's code for the tests in the checker's own process, as a sandbox would run it."""

import builtins
import io
import json
import os
import posixpath
import re
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from functools import cache, partial
from itertools import islice, product
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest.mock import patch

from grader.checker.alarm import Alarm, is_fatal
from grader.checker.cells import LocalRunner, as_python
from grader.guest import libraries
from grader.guest.agent import Agent
from grader.guest.needs import needed_places
from grader.guest.programs import MainFile, put_input, standard_streams_restored
from grader.guest.snapshots import GlobalSnapshots
from grader.intake.submission import Work
from grader.messages import Text, say
from grader.notebooks import as_utf8, program_text, source_text
from grader.results import Cell, Place
from grader.runner.budget import Step, TimeBudget
from grader.source import imports
from grader.wire.tree import MAX_PRINTED, Stopped, Tree

_PATH = re.compile(r"""(?<=["'])[\w./ -]{1,200}(?=["'])|(?<![\w./-])[\w./-]{1,200}\.\w+""")
_MOST_BYTES_COPIED, _MOST_FILES_COPIED = 100_000_000, 2000


@cache
def assignment_folder() -> Path:
    return next(Path(__file__).parents[2].glob("assignments/*"))


@cache
def spec() -> Any:
    """The public part of the assignment's spec."""
    return json.loads((assignment_folder() / "assignment.json").read_bytes())


class Session:
    """The notebook that the student is working in. It follows the cells as they run."""

    def __init__(self) -> None:
        self.shell: Any = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        self.namespace = self.shell.user_ns if self.shell else vars(sys.modules["__main__"])
        self.snapshots = GlobalSnapshots(self.namespace)
        self._sources: dict[str, str] = {}
        if self.shell:
            self._sources = {each: each for each in self.shell.history_manager.input_hist_raw[:-1]}
            self.snapshots.sources = self._sources
            self._record_definitions()
            self.shell.events.register("pre_run_cell", self._record_source)
            self.shell.events.register("post_run_cell", self._record_definitions)

    @property
    def work(self) -> Work:
        sources = enumerate(self._sources.values(), 1)
        return Work("notebook.ipynb", False, [Cell(at, "code", each) for at, each in sources])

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

    @contextmanager
    def showing_nothing(self) -> Iterator[None]:
        """Cells that are run again must not put their tables and plots under `check()`."""
        try:
            with patch.object(getattr(self.shell, "display_pub", self), "publish", create=True):
                yield
        finally:
            if plots := sys.modules.get("matplotlib.pyplot"):
                plots.close("all")

    def _record_source(self, cell: Any) -> None:
        """Where the editor names its cells, one that is run again replaces its earlier text."""
        self._sources[getattr(cell, "cell_id", None) or cell.raw_cell] = cell.raw_cell

    def _record_definitions(self, _result: object = None) -> None:
        self.snapshots.record([name for name in self.namespace if not name.startswith("_")])
        self.snapshots.end_cell()


class LocalProgram:
    """The `Program` that tests see. A file's cells are run, and a session is used as it stands."""

    is_slow_to_restart = is_sandboxed = False

    def __init__(self, work: Work, home: Path, session: Session | None = None) -> None:
        """`home` is the folder that has the student's other files."""
        self.work, self._home, self._session = work, home, session
        self.is_script, self.is_live = work.is_script, bool(session)
        self.cells = cells = [cell for cell in work.cells if cell.kind == "code"]
        self._name = posixpath.basename(work.main_file)
        self._helpers = _helpers_of("\n".join(cell.source for cell in cells), home)
        self.sources = [*(cell.source for cell in cells), *self._helpers.values()]
        folders = {posixpath.dirname(name) for name in ("", *self._helpers)}
        self._named_files = _files_named("\n".join(self.sources), home, folders)
        self._alarm = Alarm()
        self._agent: Agent | None = None
        self._run: tuple[LocalRunner, _BoundedOutput] | None = None
        self._cells_run = 0
        self._ran_whole = self.is_tested_whole = False
        self._output: str | None = None
        self._left_out: dict[Step, Text] = {}
        limits = spec()["limits"]
        self._budget = TimeBudget(limits["statement_seconds"], limits["submission_seconds"])
        self._answers = [each["names"] for each in spec()["exercise"]]
        self.errors: list[tuple[Place | None, Text]] = []
        """Top-level statements that failed."""

    @contextmanager
    def running(self) -> Iterator[None]:
        """Make this Python look like a sandbox's, in a scratch folder, and then put it back."""
        with ExitStack() as undo:
            scratch = undo.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            self._root = Path(scratch).resolve()
            self._scratch = self._root / spec()["subfolder"]
            self._scratch.mkdir(parents=True, exist_ok=True)
            undo.enter_context(working_in(self._scratch))
            # With this variable, `check` and `submit` in the student's code do nothing.
            undo.enter_context(patch.dict(os.environ, GRADER_SANDBOX="1"))
            undo.enter_context(patch.object(builtins, "input", _input))
            for name in ("_exit", "abort", "execv", "execve", "kill"):
                undo.enter_context(patch.object(os, name, _sparing_the_checker(getattr(os, name))))
            path, hooks = ["", str(self._home), *sys.path], [*sys.path_hooks]
            undo.enter_context(patch.multiple(sys, path=path, path_hooks=hooks))
            undo.enter_context(standard_streams_restored())
            put_input(b"")
            undo.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
            undo.callback(self._forget_helpers)
            if self._session:
                undo.enter_context(self._session.left_as_it_was())
            undo.enter_context(self._alarm.ticking())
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
        if self._ran_whole:
            self._budget.excuse_a_replay()
            self._ran_whole, self._agent = False, None
        if not self._agent:
            if self._session:
                self._reset_files()
                self._agent = self._agent_for(self._session.namespace, self._home)
                self._agent.definitions = self._session.snapshots
            else:
                self._run_until_it_survives()
        self._alarm.allow(seconds)

    def advance(self, place: int, serve: Callable[[list[Tree]], list[Tree]]) -> bool:
        """Run on, until this many cells have run. False if it must start again from the first."""
        self._serve = serve
        if self._session:
            self.allow(0)
        return self.is_live or self._run_to(place)

    def ask(self, request: list[Tree], serve: Callable[[list[Tree]], list[Tree]]) -> list[Tree]:
        assert self._agent
        self._serve = serve
        return self._alarm.time(partial(self._agent.answer, request))

    @contextmanager
    def afresh(self) -> Iterator[MainFile]:
        self._ran_whole = self.is_tested_whole = True
        test_seconds = spec()["limits"]["test_seconds"]
        runner = self._start(self._budget.for_a_run(test_seconds), {})
        assert self._agent
        self._agent.runner = runner
        if self._session:  # Its cells lack the one that set the checker up.
            vars(sys.modules["__main__"]).update(check=lambda *_: None, submit=lambda *_: None)
        runner.start_cell(0)
        sources = program_text(self.cells, self.is_script)
        yield MainFile(self._name, self.is_script, sources, self.work.module)
        self._alarm.allow(test_seconds)

    def place(self, cell: int | str, line: int) -> Place | None:
        starts = {each.number: each.first_line for each in self.cells}
        if isinstance(cell, str) or cell not in starts:
            return None
        return Place(cell, starts[cell] + line - 1)

    def explain(self, stop: Stopped) -> Text:
        if stop.cause == "time":
            return say("runner.time", seconds=f"{self._alarm.seconds:.3g}")
        return say("runner.waiting") if stop.timed_out else say("runner.crash")

    def close(self) -> None:
        self._agent = self._run = None

    def _agent_for(self, namespace: dict[str, Any], folder: Path) -> Agent:
        return Agent(namespace, folder, lambda request: self._serve(request), is_fatal)

    def _run_until_it_survives(self) -> None:
        self._run = None
        while not self._run_to(len(self.cells)):
            pass

    def _run_to(self, place: int) -> bool:
        """As in the grader, a statement that hangs is left out of a fresh run."""
        if not self._run:
            self._run = self._start(self._budget, self._left_out), _BoundedOutput()
            self._cells_run = 0
        runner, printed = self._run
        cells = [each for each in self.cells[self._cells_run : place] if each.kind == "code"]
        self._cells_run = max(self._cells_run, place)
        try:
            with (
                redirect_stdout(printed.as_stream()),
                redirect_stderr(_BoundedOutput().as_stream()),
            ):
                for cell in cells:
                    if runner.start_cell(cell.number):
                        self._alarm.time(partial(runner.run_cell, cell.number, cell.source))
            runner.end_statement()
            if place == len(self.cells):
                runner.finish()
        except Stopped as stop:
            self._budget.charge(runner.step, min(self._alarm.used, self._alarm.seconds), fatal=True)
            reconsider = partial(self._budget.reconsider, runner.step, runner.place)
            if not (stop.timed_out and reconsider(self._find_needed)):
                self._left_out[runner.step] = self.explain(stop)
            self.close()
            return False
        self._output = printed.getvalue().decode(errors="replace")
        self.errors = [(self.place(cell, line), why) for cell, line, why in runner.errors]
        return True

    def _find_needed(self) -> list[str]:
        cells = {cell.number: cell.source for cell in self.cells if cell.kind == "code"}
        return needed_places(cells, self._helpers, self._answers, as_python)

    def _start(self, budget: TimeBudget, left_out: dict[Step, Text]) -> LocalRunner:
        self._forget_helpers()
        self._reset_files()
        if not self._session:  # A notebook's own random numbers are left alone.
            libraries.seed()
        sys.modules["__main__"] = ModuleType("__main__")
        namespace = vars(sys.modules["__main__"])
        namespace.update(exit=sys.exit, quit=sys.exit, display=lambda *_, **__: None)
        if self.is_script:
            namespace["__file__"] = str(self._scratch / self._name)
        self._agent = self._agent_for(namespace, self._scratch)
        snapshots = self._agent.definitions
        snapshots.expect(self._answers, self.is_script)
        return LocalRunner(
            namespace, snapshots, self._scratch, self.is_script, self._alarm, budget, left_out
        )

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
        for name in spec()["given"]:
            (self._root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(assignment_folder() / name, self._root / name)

    def _forget_helpers(self) -> None:
        """So that the next import runs them again."""
        sys.path_importer_cache.clear()
        helpers = {
            name.partition(".")[0]
            for name, module in list(sys.modules.items())
            if type(module) is ModuleType
            and str(vars(module).get("__file__")).startswith(str(self._root))
            and name != "__main__"
        }
        for name in [name for name in sys.modules if name.partition(".")[0] in helpers]:
            del sys.modules[name]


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


def _sparing_the_checker(real: Callable[..., None]) -> Callable[..., None]:
    """In the place of a function that ends the student's process, which is the checker's too."""
    checker = os.getpid()

    def end(*arguments: Any) -> None:
        # `os.kill(os.getpid(), 9)` is how a notebook restarts itself on Colab.
        if os.getpid() != checker or (real.__name__ == "kill" and arguments != (checker, 9)):
            return real(*arguments)
        is_main_thread = threading.current_thread() is threading.main_thread()
        raise Stopped("crash") if is_main_thread else SystemExit

    return end


def _input(prompt: object = "") -> str:
    """Jupyter's own `input` asks the browser, whatever sys.stdin is."""
    print(prompt, end="")
    if line := sys.stdin.readline():
        return line.removesuffix("\n")
    raise EOFError("EOF when reading a line")
