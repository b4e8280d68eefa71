"""A sandbox's life: run the cells, then answer the tests."""

import gc
import importlib
import os
import sys
from pathlib import Path

from grader.errors import SandboxUnavailable
from grader.guest import plots, pools, seeding
from grader.guest.agent import Agent
from grader.guest.cells import Cells, exhausted_by
from grader.guest.console import Console
from grader.guest.shell import Shell
from grader.wire.protocol import (
    Answer,
    Ask,
    Begin,
    Channel,
    Exhausted,
    Finished,
    MayRun,
    Ready,
    RunCell,
    Settings,
    Starting,
)
from grader.wire.tree import TooLarge, Tree

# Students' scripts run below this module's frames, and get as many as they would at home.
_OUR_FRAMES = 30
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


class Guest:
    """Made in the warm process, so that every sandbox inherits it ready."""

    def __init__(self, settings: Settings) -> None:
        self._scratch = Path(settings.scratch)
        self._console = Console(settings.output_bytes)
        self._shell = Shell.create(self._console, self._scratch)
        pools.use_threads()
        plots.install(self._console)
        seeding.install()
        for package in settings.packages:
            try:
                importlib.import_module(package)
            except Exception as error:
                raise SandboxUnavailable(f"Cannot import {package}: {error}") from error
        plots.rehearse()
        self._shell.rehearse()

    def serve(self, channel: Channel) -> None:
        self._channel = channel
        channel.send(Ready())
        begin = channel.receive()
        assert isinstance(begin, Begin)
        self._agent = self._begin(begin)
        cells = Cells(self._shell, self._agent.definitions, self._ask_leave, begin.is_script)
        cells.take_over_imports_from(self._scratch)
        try:
            while True:
                match channel.receive():
                    case RunCell() as cell:
                        problems = cells.run(cell)
                        channel.send(Finished(self._console.take(), problems))
                    case Ask(body):
                        self._answer(body)
        except (MemoryError, OSError) as error:
            channel.send(Exhausted(exhausted_by(error) or "memory"))

    def _begin(self, begin: Begin) -> Agent:
        folder = self._scratch / begin.folder
        folder.mkdir(parents=True, exist_ok=True)
        os.chdir(folder)
        os.environ["MPLCONFIGDIR"] = str(self._scratch / ".matplotlib")
        sys.argv = [Path(begin.main_file).name]
        sys.dont_write_bytecode = True
        sys.setrecursionlimit(sys.getrecursionlimit() + _OUR_FRAMES)
        sys.setswitchinterval(0.0005)  # A stray busy thread must not slow each call by 5 ms.
        seeding.seed()
        self._console.attach(begin.typed)
        if begin.is_script:
            self._shell.user_ns["__file__"] = str(folder / sys.argv[0])
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()
        return Agent(self._shell.user_ns, self._scratch, self._call_back, exhausted_by)

    def _ask_leave(self, line: int, helper: str) -> bool:
        self._channel.send(Starting(line, helper))
        leave = self._channel.receive()
        assert isinstance(leave, MayRun)
        return leave.granted

    def _answer(self, body: list[Tree]) -> None:
        try:
            self._channel.send(Answer(self._agent.answer(body)))
        except TooLarge:
            self._channel.send(Answer(self._agent.too_large()))

    def _call_back(self, body: list[Tree]) -> list[Tree]:
        answer = self._channel.ask(body, self._agent.answer)
        assert isinstance(answer, Answer)
        return answer.body
