"""A student's program, run in a sandbox and kept alive for the tests.

When a statement hangs, crashes or exhausts something, its sandbox is thrown away and the cells are
replayed in a fresh one without it. Nothing is ever interrupted and resumed, so the state that tests
see does not depend on when a limit happened to strike.

Most tests come after the last cell. Those of a master notebook come between cells, with `advance`.
"""

import asyncio
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from socket import socket
from typing import Any, TypeAlias

from grader.assignment import Limits
from grader.errors import GraderFault
from grader.guest.programs import MainFile
from grader.intake.main_file import without_bundle
from grader.intake.submission import MAX_CELLS, Work
from grader.messages import Text, say
from grader.notebooks import program_text
from grader.results import Incident, Place
from grader.runner.advice import excuse_lack_of_input, why_stopped
from grader.runner.budget import Step, TimeBudget
from grader.runner.run import Copy, Run, Serve, expect, no_callbacks, place_in
from grader.sandbox.process import Sandbox, WarmProcess, missing_programs
from grader.wire.protocol import Answer, Begin, FindNeeded, MayRun, Needed, Starting
from grader.wire.tree import Cause, Stopped, TooLarge, Tree

Start: TypeAlias = Callable[..., AbstractContextManager[Any]]
"""Takes a submission's work and a class of program, and keeps that running for a block."""

_SECONDS_TO_FIND_NEEDED = 5
_OF_SYNTAX = ("syntax", "newer_python")


class SandboxedProgram:
    """The `Program` through which tests reach a submission."""

    is_sandboxed = True

    def __init__(
        self,
        warm: WarmProcess,
        loop: asyncio.AbstractEventLoop,
        work: Work,
        data: Mapping[str, bytes],
        limits: Limits,
        answers: Sequence[list[str]] = (),
    ) -> None:
        self._warm, self._loop, self._work, self._limits = warm, loop, work, limits
        self._files, self._answers = _with_data(work, data), list(answers)
        self._budget = TimeBudget(limits.statement_seconds, limits.submission_seconds)
        self._fatal: dict[Step, Incident] = {}
        self._sandbox: Sandbox | None = None
        self._run: Run | None = None
        self._is_seen = True
        self._run_budget: TimeBudget | None = None  # Set once a test has run the whole program.
        self._was_refused_a_process = False
        self._allowed = limits.test_seconds
        self.open_copy: Callable[[WarmProcess], Copy | None] | None = None
        """May give a sandbox in which the first cells have been run already."""
        self.cells = work.cells

    def run(self) -> None:
        """Finish the first run, which is the only one whose outputs and incidents anybody sees."""
        try:
            self.cells = self._loop.run_until_complete(self._run_until_it_survives().executed())
        except Stopped:
            fatal = self._fatal.items()
            self.cells = [
                replace(cell, incidents=[each for (at, _), each in fatal if at == cell.number])
                for cell in self.cells
            ]
        self._is_seen = False

    def advance(self, place: int, serve: Serve = no_callbacks) -> bool:
        """Run on, until this many cells have run. `serve` answers their calls of a test's objects.

        False if a statement was stopped. The next call then starts again from the first cell.
        """
        if not (self._sandbox and self._run):
            if self._budget.is_beyond_replay:
                raise Stopped("time")
            self.close()
            work, copy = self._work, self.open_copy(self._warm) if self.open_copy else None
            self._sandbox, done = copy or (self._warm.open_sandbox(self._files), {})
            begin = Begin(work.folder, work.main_file, work.is_script, self._answers, self._is_seen)
            run = Run(self._sandbox, begin, work.cells, self._limits, self._budget, self._fatal)
            self._run, run.records = run, done
        run = self._run
        try:
            with self._closing_if_stopped():
                run.advance(place, serve)
        except Stopped as stop:
            reconsider = partial(self._budget.reconsider, run.step, run.place)
            if stop.timed_out and reconsider(self._find_needed):
                return False
            if self.open_copy and run.step[0] in run.records:
                self.open_copy = None  # A given cell took too long for this student.
            else:
                self._fatal[run.step] = run.blame(stop)
            return False
        return True

    def rewind(self) -> None:
        """Go back to before the first cell, for tests that need a run of their own."""
        self.close()
        self._budget.excuse_a_replay()

    @property
    def attention(self) -> list[Text]:
        """For staff, once the program is closed."""
        if self._was_refused_a_process:
            return [say("runner.no_processes")]
        if wanted := [name for name in missing_programs() if self._mentions(name)]:
            return [say("runner.missing_programs", names=", ".join(wanted))]
        if self._budget.ran_out:
            return [say("runner.cut_short")]
        return [say("runner.slow_to_replay")] if self._budget.replays_are_costly else []

    @property
    def met_a_limit(self) -> bool:
        return any(incident.kind != "crashed" for incident in self._fatal.values())

    @property
    def is_slow_to_restart(self) -> bool:
        return self._budget.replays_are_costly

    def close(self) -> None:
        sandbox, self._sandbox, self._run = self._sandbox, None, None
        if sandbox:
            self._was_refused_a_process |= sandbox.meter.was_refused_a_process()
            self._warm.close_sandbox(sandbox)

    @property
    def sources(self) -> list[str]:
        cells = (cell.source for cell in self.cells if cell.kind == "code")
        return [*cells, *self._modules.values()]

    @property
    def output(self) -> str:
        outputs = (each for cell in self.cells for each in cell.outputs)
        return "".join(each.content for each in outputs if each.kind == "stdout")

    def allow(self, seconds: float) -> None:
        if self._run_budget:
            self.rewind()
            self._run_budget = None
        if not self._sandbox:
            self._run_until_it_survives()
        self._allow(seconds)

    def ask(self, request: list[Tree], serve: Serve) -> list[Tree]:
        assert self._sandbox
        channel, meter, step = self._sandbox.channel, self._sandbox.meter, (0, 0)
        with self._closing_if_stopped():
            message = channel.ask(request, serve)
            while isinstance(message, Starting) and (budget := self._run_budget):
                budget.charge(step, meter.settle())
                if not budget.allows(step := (0, step[1] + 1)):
                    raise Stopped("time")
                self._allow(budget.allowance(step))
                channel.send(MayRun(True))
                message = channel.receive()
            answer = expect(Answer, message)
            meter.settle()
        return answer.body

    @property
    def connection(self) -> socket | None:
        """To the open sandbox. Whoever asks through it must call `check` meanwhile."""
        return self._sandbox.connection if self._sandbox else None

    def check(self, is_silent: bool, cause: Cause | None = None) -> None:
        """Raises Stopped if the sandbox has passed a limit, or the caller has found a `cause`."""
        with self._closing_if_stopped():
            if cause or not self._sandbox:
                raise Stopped(cause or "crash")
            self._sandbox.meter.watch(is_silent)
            if not is_silent:
                self._sandbox.meter.settle()

    @contextmanager
    def afresh(self) -> Iterator[MainFile]:
        self.close()
        work, limits = self._work, self._limits
        sandbox = self._sandbox = self._warm.open_sandbox(self._files)
        self.cells = excuse_lack_of_input(self.cells)
        self._run_budget = self._budget.for_a_run(limits.test_seconds)
        self._allow(self._run_budget.allowance((0, 0)))
        with self._closing_if_stopped():
            sandbox.channel.send(Begin(work.folder, work.main_file, work.is_script, []))
        sources = program_text(work.cells, work.is_script)
        yield MainFile(PurePosixPath(work.main_file).name, work.is_script, sources, work.module)
        self._allow(limits.test_seconds)

    def place(self, cell: int | str, line: int) -> Place | None:
        is_shown = isinstance(cell, int) and cell <= MAX_CELLS
        return place_in(self.cells, int(cell), line) if is_shown else None

    def explain(self, stop: Stopped) -> Text:
        return why_stopped(stop, self._allowed, self._limits)

    def _mentions(self, program: str) -> bool:
        return any(re.search(rf"(?<![\w.]){program}(?![\w.(])", each) for each in self.sources)

    def _allow(self, seconds: float) -> None:
        assert self._sandbox
        self._sandbox.meter.allow(seconds)
        self._allowed = seconds

    def _run_until_it_survives(self) -> Run:
        while not self.advance(len(self._work.cells)):
            pass
        assert self._run
        return self._run

    def _find_needed(self) -> list[str]:
        """A sandbox works this out, because the worker never parses a student's code."""
        cells = {cell.number: cell.source for cell in self._work.cells if cell.kind == "code"}
        sandbox = self._sandbox = self._warm.open_sandbox({})
        sandbox.meter.allow(max(self._limits.statement_seconds, _SECONDS_TO_FIND_NEEDED))
        places = []
        with suppress(Stopped, TooLarge), self._closing_if_stopped():
            sandbox.channel.send(FindNeeded(cells, self._modules, self._answers))
            places = expect(Needed, sandbox.channel.receive()).places
        self.close()
        return places

    @property
    def _modules(self) -> dict[str, str]:
        return {
            name: without_bundle(data).decode(errors="replace")
            for name, data in self._work.files.items()
            if name.endswith(".py")
        }

    @contextmanager
    def _closing_if_stopped(self) -> Iterator[None]:
        try:
            yield
        except Stopped as stop:
            sandbox = self._sandbox
            killed = sandbox and stop.cause == "crash" and sandbox.meter.was_killed()
            self.close()
            if killed:
                raise GraderFault("a sandbox was killed from outside") from None
            raise


class ImportedProgram(SandboxedProgram):
    """A student's modules, which run only when a suite's tests import them.

    A notebook that stands for the module is run first, as any other notebook is.
    """

    def __init__(self, warm: Any, loop: Any, work: Work, *rest: Any) -> None:
        self.is_notebook = not work.is_script
        self._files_cells = {work.main_file: work.cells} if work.is_script else {}
        self._files_cells |= work.other_modules
        for file, cells in self._files_cells.items() if work.other_modules else ():
            for cell in cells:
                cell.file = file
        super().__init__(warm, loop, work if self.is_notebook else replace(work, cells=[]), *rest)

    def run(self) -> None:
        super().run()
        self.cells = [*self.cells, *(cell for each in self._files_cells.values() for cell in each)]

    def place(self, cell: int | str, line: int) -> Place | None:
        if isinstance(cell, int):
            return super().place(cell, line)
        code = [each for each in self._files_cells.get(cell, []) if each.kind == "code"]
        found = next((each for each in reversed(code) if each.first_line <= line), None)
        if not found:
            return None
        return Place(found.number, min(line, found.first_line + found.source.count("\n")))

    def explain_syntax_errors(self, places: Collection[Place]) -> None:
        """Say, beside each, what is wrong there, which may be only that our Python is too old."""
        self.close()
        for cells in self._files_cells.values():
            if not any(place.cell == cell.number for place in places for cell in cells):
                continue
            work = replace(self._work, cells=cells, is_script=True)
            program = SandboxedProgram(self._warm, self._loop, work, self._files, self._limits)
            try:
                program.run()
            finally:
                program.close()
            for cell, ran in zip(cells, program.cells, strict=True):
                cell.incidents = [each for each in ran.incidents if each.kind in _OF_SYNTAX]

    def seconds_used(self) -> float:
        """Since the test began."""
        return self._sandbox.meter.used if self._sandbox else self._allowed


def _with_data(work: Work, data: Mapping[str, bytes]) -> dict[str, bytes]:
    """The assignment's data goes beside the main file, in the place of any copy handed in."""
    given = {PurePosixPath(work.root, name): content for name, content in data.items()}
    folders = {folder for path in given for folder in path.parents}
    kept = {
        name: content
        for name, content in work.files.items()
        if (path := PurePosixPath(name)) not in folders and given.keys().isdisjoint(path.parents)
    }
    return kept | {str(path): content for path, content in given.items()}
