"""What a sandbox does: run the cells, then answer the tests."""

import errno
import gc
import importlib
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Literal

from grader.errors import SandboxUnavailable
from grader.guest import figures, libraries
from grader.guest.agent import Agent
from grader.guest.cells import CellRunner, places_of, summary_of
from grader.guest.ipython import Console, Shell
from grader.guest.needs import needed_places
from grader.guest.processes import write_script_on_demand
from grader.guest.rehearsal import Rehearsal
from grader.guest.snapshots import GlobalSnapshots
from grader.guest.startup.sitecustomize import adapt_to_the_sandbox, after_import
from grader.wire.protocol import (
    MAX_PROBLEMS,
    ORIGINS_FILE,
    Accident,
    Answer,
    Ask,
    Begin,
    Channel,
    Exhausted,
    FindNeeded,
    Finished,
    MayRun,
    Needed,
    Ready,
    RunCell,
    Settings,
    Starting,
)
from grader.wire.tree import TooLarge, Tree

# Students' code runs below our own frames, and must be able to recurse as deeply as at home.
_OUR_FRAMES = 30
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


class Guest:
    """Made in the warm process, so that every sandbox inherits it ready."""

    _runner: "GuestRunner"
    _folder: Path

    def __init__(self, settings: Settings) -> None:
        self._scratch = Path(settings.scratch)
        self._shell = Shell.create(Console(settings.output_bytes), self._scratch)
        adapt_to_the_sandbox()
        after_import("multiprocessing.spawn", write_script_on_demand)
        self._agent: Agent | None = None
        figures.use_own_backend(self._show_figures)
        for package in settings.packages:
            try:
                importlib.import_module(package)
            except Exception as error:
                raise SandboxUnavailable(f"Cannot import {package}: {error}") from error
        self._shell.rehearse()
        self._rehearsal = Rehearsal(self._shell)
        self._rehearsal.catch_up()

    def preload(self, module: str) -> None:
        """If it cannot be imported, a student who asks for it gets the error then."""
        libraries.seed_random()  # For generators that a library makes as it is imported.
        with suppress(Exception), _without_the_current_folder():
            importlib.import_module(module)
            self._rehearsal.catch_up()

    def _show_figures(self) -> None:
        """During a test they stay open, so that it can look at them after `plt.show()`."""
        if not (self._agent and self._agent.is_testing):
            self._shell.console.show_figures()

    def serve(self, connection: socket.socket, *, is_origin: bool = False) -> None:
        """An origin's copies each call this again, and go on from where it ended."""
        channel = self._channel = Channel(connection)
        self._shell.console.attach()
        channel.send(Ready())
        begin = channel.receive()
        if isinstance(begin, FindNeeded):
            translate = self._shell.transform_cell
            places = needed_places(begin.cells, begin.modules, begin.answers, translate)
            channel.send(Needed(places))
            begin = channel.receive()
        assert isinstance(begin, Begin)
        if not self._agent:
            self._agent = self._begin(begin)
        elif sys.argv[:1] == [ORIGINS_FILE]:
            sys.argv[0] = Path(begin.main_file).name
        # A copy's folder has been deleted, and made again only if a file lies in it.
        self._folder.mkdir(parents=True, exist_ok=True)
        os.chdir(self._folder)
        agent, runner = self._agent, self._runner
        runner.attach(channel, begin.is_seen)
        if not is_origin:
            os.register_at_fork(after_in_child=connection.close)
            libraries.seed_forks()
            libraries.keep_threads_from_exiting()
        try:
            while True:
                match channel.receive():
                    case RunCell() as cell:
                        finished = runner.run(cell)
                        if is_origin:
                            self._folder = Path.cwd()
                        channel.send(finished)
                    case Ask(body):
                        try:
                            runner.finish()
                            channel.send(Answer(agent.answer(body)))
                        except TooLarge:
                            channel.send(Answer(agent.too_large()))
        except (MemoryError, OSError) as error:
            channel.send(Exhausted(_exhausted_by(error) or "memory"))

    def _begin(self, begin: Begin) -> Agent:
        folder = self._folder = self._scratch / begin.folder
        folder.mkdir(parents=True, exist_ok=True)
        os.chdir(folder)
        os.environ["MPLCONFIGDIR"] = str(self._scratch / ".matplotlib")
        sys.argv = [Path(begin.main_file).name]
        sys.dont_write_bytecode = True
        sys.setrecursionlimit(sys.getrecursionlimit() + _OUR_FRAMES)
        sys.setswitchinterval(0.0005)  # A stray busy thread must not slow each call by 5 ms.
        libraries.seed_libraries()
        if begin.is_script:
            self._shell.user_ns["__file__"] = str(folder / sys.argv[0])
        elif (home := (self._scratch / begin.main_file).parent) != folder:
            sys.path.insert(0, str(home))  # It stands for a module there, with its neighbours.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()
        agent = Agent(self._shell.user_ns, self._scratch, self._call_back, _exhausted_by)
        agent.definitions.expect(begin.answers, begin.is_script)
        self._runner = GuestRunner(self._shell, agent.definitions, self._scratch, begin.is_script)
        agent.runner = self._runner
        return agent

    def _call_back(self, body: list[Tree]) -> list[Tree]:
        assert self._agent
        answer = self._channel.ask(body, self._agent.answer)
        assert isinstance(answer, Answer)
        return answer.body


class GuestRunner(CellRunner):
    """Runs cells in IPython, and asks the worker before each statement."""

    def __init__(
        self, shell: Shell, snapshots: GlobalSnapshots, folder: Path, is_script: bool
    ) -> None:
        super().__init__(shell.user_ns, snapshots, folder, is_script)
        self._shell = shell
        self._problems: list[Accident] = []
        self._room_for_problems = MAX_PROBLEMS
        shell.runner, shell.skip_install = self, partial(self.report, "shell")

    def attach(self, channel: Channel, is_seen: bool) -> None:
        self._channel, self._is_seen, self._pid = channel, is_seen, os.getpid()
        if not is_seen:
            self._shell.console.hide_displays()

    def run(self, cell: RunCell) -> Finished:
        self._problems = []
        # A script's figure is built over many cells, so it waits for `show` or the end.
        self._shows_figures = cell.is_last or not self._is_script
        self.run_cell(cell.number, self._with_automagic(cell.source))
        signal.setitimer(signal.ITIMER_REAL, 0)  # A forgotten alarm would kill a later cell.
        return Finished(self._shell.console.take(), self._problems)

    def translate(self, source: str) -> str:
        return self._shell.transform_cell(source)  # type: ignore[no-untyped-call,no-any-return]

    def may_run(self) -> bool:
        if os.getpid() != self._pid:
            return True  # A forked child has no channel, and its time counts as its parent's.
        self._channel.send(Starting(self._line, self._helper))
        reply = self._channel.receive()
        assert isinstance(reply, MayRun)
        return reply.granted

    def is_fatal(self, error: BaseException) -> bool:
        if isinstance(error, SystemExit) and os.getpid() != self._pid:
            os._exit(error.code if isinstance(error.code, int) else bool(error.code))
        return bool(_exhausted_by(error))

    def report(
        self,
        kind: Literal["error", "syntax", "unused", "shell", "flood"],
        error: BaseException | None = None,
        line: int = 0,
    ) -> None:
        name, message = summary_of(error) if error is not None else ("", "")
        raised_at = places_of(error)[-1:] if error is not None else []
        source = raised_at[0] if raised_at else None
        problem = Accident(kind, line or self._line, name, message, source, self._helper)
        if self._room_for_problems and problem not in self._problems[-1:]:
            self._room_for_problems -= 1
            self._problems.append(problem)

    def show(self, value: object) -> None:
        super().show(value)
        if self._is_seen:
            self._shell.show(value)

    def end_cell(self) -> None:
        super().end_cell()
        pyplot = sys.modules.get("matplotlib.pyplot")
        if self._shows_figures and pyplot and pyplot.get_fignums():
            show = self._shell.console.show_figures
            self.guard(show if self.may_run() else partial(pyplot.close, "all"))

    def guard(self, action: Callable[[], None]) -> None:
        console = self._shell.console
        was_flooded = console.flooded
        super().guard(action)
        console.repair_streams()
        console.collect()
        if console.flooded and not was_flooded:
            self.report("flood")

    def _with_automagic(self, source: str) -> str:
        """`pwd` or `ls -l` alone in a notebook's cell is a magic, although it parses as Python."""
        word, _, rest = source.strip().partition(" ")
        if self._is_script or "\n" in rest or "=" in rest or word in self._shell.user_ns:
            return source
        return f"%{source.strip()}" if word in ("pwd", "ls", "cd", "who", "whos") else source


@contextmanager
def _without_the_current_folder() -> Iterator[None]:
    sys.path.pop(place := sys.path.index(""))
    try:
        yield
    finally:
        sys.path.insert(place, "")


def _exhausted_by(error: BaseException) -> Literal["memory", "disk"] | None:
    if isinstance(error, MemoryError):
        return "memory"
    if isinstance(error, OSError) and error.errno in (errno.EFBIG, errno.EMFILE):
        return "disk"
    return None
