"""A student's program, run in a sandbox and kept alive for the tests.

When a statement hangs, crashes or exhausts something, its sandbox is thrown away and the cells are
replayed in a fresh one without it. Nothing is ever interrupted and resumed, so the state that tests
see does not depend on when a limit happened to strike.

Most tests come after the last cell. Those of a master notebook come between cells, with `advance`.
"""

import asyncio
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import Any, TypeAlias, TypeVar

from grader.assignment import Limits
from grader.errors import GraderFault
from grader.guest.programs import MainFile
from grader.intake.main_file import without_bundle
from grader.intake.submission import MAX_CELLS, Work
from grader.messages import Text, say
from grader.notebooks import program_text
from grader.results import Cell, Incident, Place
from grader.runner.advice import Adviser, excuse_lack_of_input, explain_stop, in_helper, why_stopped
from grader.runner.budget import Step, TimeBudget
from grader.runner.outputs import CellOutcome, execute_cells
from grader.sandbox.process import Sandbox, WarmProcess, missing_programs
from grader.wire.protocol import (
    MAX_HTML_BYTES,
    MAX_IMAGE_BYTES,
    MAX_OUTPUTS,
    MAX_PROBLEMS,
    Answer,
    AnyMessage,
    Ask,
    Begin,
    Exhausted,
    FindNeeded,
    Finished,
    MayRun,
    Needed,
    RunCell,
    Shown,
    Starting,
)
from grader.wire.tree import Stopped, TooLarge, Tree

Expected = TypeVar("Expected")
Start: TypeAlias = Callable[..., AbstractContextManager[Any]]
"""Takes a submission's work and a class of program, and keeps that running for a block."""
Serve: TypeAlias = Callable[[list[Tree]], list[Tree]]

_SECONDS_TO_FIND_NEEDED = 5


def _no_callbacks(_request: list[Tree]) -> list[Tree]:
    raise Stopped("crash")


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
        self.cells = work.cells

    def run(self) -> None:
        """Finish the first run, which is the only one whose outputs and incidents anybody sees."""
        try:
            self.cells = self._loop.run_until_complete(self._run_until_it_survives().executed())
        except Stopped:
            self.cells = [
                replace(
                    cell,
                    incidents=[each for (at, _), each in self._fatal.items() if at == cell.number],
                )
                for cell in self.cells
            ]
        self._is_seen = False

    def advance(self, place: int, serve: Serve = _no_callbacks) -> bool:
        """Run on, until this many cells have run. `serve` answers their calls of a test's objects.

        False if a statement was stopped. The next call then starts again from the first cell.
        """
        if not (self._sandbox and self._run):
            if self._budget.is_beyond_replay:
                raise Stopped("time")
            self.close()
            self._sandbox = self._warm.open_sandbox(self._files)
            work = self._work
            begin = Begin(work.folder, work.main_file, work.is_script, self._answers, self._is_seen)
            self._run = Run(self._sandbox, begin, work, self._limits, self._budget, self._fatal)
        run = self._run
        try:
            with self._closing_if_stopped():
                run.advance(place, serve)
        except Stopped as stop:
            reconsider = partial(self._budget.reconsider, run.step, run.place)
            if not (stop.timed_out and reconsider(self._find_needed)):
                self._fatal[run.step] = run.blame(stop)
            return False
        return True

    def rewind(self) -> None:
        """Go back to before the first cell, for tests that need a run of their own."""
        self.close()
        self._budget.excuse_a_replay()

    @property
    def attention(self) -> list[Text]:
        if self._was_refused_a_process or (
            self._sandbox and self._sandbox.meter.was_refused_a_process()
        ):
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
        return _printed(self.cells)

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
            answer = _expect(Answer, message)
            meter.settle()
        return answer.body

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
        return _place_in(self.cells, int(cell), line) if is_shown else None

    def explain(self, stop: Stopped) -> Text:
        return why_stopped(stop, self._allowed, self._limits)

    def _mentions(self, program: str) -> bool:
        return any(re.search(rf"(?<![\w.]){program}(?![\w.(])", each) for each in self.sources)

    def _allow(self, seconds: float) -> None:
        assert self._sandbox
        self._sandbox.meter.allow(seconds)
        self._allowed = seconds

    def _run_until_it_survives(self) -> "Run":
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
            places = _expect(Needed, sandbox.channel.receive()).places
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
            killed = sandbox and stop.cause == "crash" and sandbox.was_killed_from_outside()
            self.close()
            if killed:
                raise GraderFault("a sandbox was killed from outside") from None
            raise


class Run:
    """One pass over the cells in one sandbox, which must ask before it runs each statement."""

    def __init__(
        self,
        sandbox: Sandbox,
        begin: Begin,
        work: Work,
        limits: Limits,
        budget: TimeBudget,
        fatal: Mapping[Step, Incident],
    ) -> None:
        self._channel, self._meter = sandbox.channel, sandbox.meter
        self._work, self._limits, self._budget, self._fatal = work, limits, budget, fatal
        self._adviser = Adviser(work.is_script)
        self._incidents: dict[int, list[Incident]] = defaultdict(list)
        self._begin: Begin | None = begin
        self._code = [cell for cell in work.cells if cell.kind == "code" and cell.source.strip()]
        self._shown: dict[int, list[Shown]] = {}
        self._done = 0
        self._is_out_of_time = False
        # Our code in the sandbox keeps within these, but student code can take its place.
        self._room = {
            "text": limits.output_kb * 1000,
            "images": MAX_IMAGE_BYTES,
            "html": MAX_HTML_BYTES,
            "outputs": MAX_OUTPUTS,
            "problems": MAX_PROBLEMS,
        }
        # The statement that is running.
        self.step: Step = (0, 0)
        self._cell, self._statement, self._allowance = Cell(0, "code", ""), Starting(1), 0.0

    def advance(self, place: int, serve: Serve) -> None:
        if self._begin:
            self._channel.send(self._begin)
            self._begin = None
        for cell in self._work.cells[self._done : place]:
            self._done += 1
            if cell.kind == "code" and cell.source.strip():
                self._shown[cell.number] = self._run_cell(cell, serve)

    async def executed(self) -> list[Cell]:
        """The cells with their incidents, and with the outputs that nbclient builds."""

        def outcome_of(cell: Cell) -> CellOutcome:
            return self._shown.pop(cell.number), self._incidents[cell.number]

        outputs = await execute_cells(self._code, outcome_of)
        return [
            replace(
                cell,
                outputs=outputs.get(cell.number, []),
                incidents=sorted(self._incidents[cell.number], key=lambda incident: incident.line),
            )
            for cell in self._work.cells
        ]

    @property
    def place(self) -> str:
        """The running statement's, as `needed_places` names it. Parsing a cell has none."""
        place = self._statement.helper or f"{self._cell.number}:{self._statement.line}"
        return place if self.step[1] else ""

    def blame(self, stop: Stopped) -> Incident:
        """What to say at the statement that was running when the run was stopped."""
        line = _line_in(self._cell, self._statement.line)
        incident = explain_stop(stop, line, self._allowance, self._limits)
        return in_helper(self._statement.helper, incident)

    def _run_cell(self, cell: Cell, serve: Serve) -> list[Shown]:
        if not self._start_statement(cell, 0, Starting(1)):
            return []
        try:
            self._channel.send(RunCell(cell.number, cell.source, cell is self._code[-1]))
            while isinstance(message := self._channel.receive(), Starting | Ask):
                if isinstance(message, Ask):
                    self._channel.send(Answer(serve(message.body)))
                    continue
                self._end_statement()
                self._channel.send(MayRun(self._start_statement(cell, self.step[1] + 1, message)))
            finished = _expect(Finished, message)
            self._take_room(finished)
            self._end_statement()
        except Stopped:
            self._budget.charge(self.step, self._meter.used, fatal=True)
            raise
        for problem in finished.problems:
            source = problem.source and _place_in(self._work.cells, *problem.source)
            line = _line_in(cell, problem.line)
            self._incidents[cell.number].append(self._adviser.advise(problem, cell, line, source))
        return finished.shown

    def _start_statement(self, cell: Cell, count: int, statement: Starting) -> bool:
        """Whether it may run."""
        # No more time is granted once it has run out, or a sandbox could go on asking for ever.
        if self._is_out_of_time:
            return False
        self.step, self._cell, self._statement = (cell.number, count), cell, statement
        self._allowance = self._budget.allowance(self.step, self.place)
        self._meter.allow(self._allowance)
        if incident := self._fatal.get(self.step):
            self._adviser.note_failure(cell, incident.line)
        elif not self._budget.allows(self.step):
            self._is_out_of_time = True
            advice = say("runner.out_of_time", seconds=f"{self._limits.submission_seconds:g}")
            incident = Incident("timeout", _line_in(cell, statement.line), advice)
        else:
            return True
        self._incidents[cell.number].append(incident)
        return False

    def _end_statement(self) -> None:
        used = self._meter.settle()
        if not self._is_out_of_time:
            self._budget.charge(self.step, used)

    def _take_room(self, finished: Finished) -> None:
        self._room["text"] -= sum(len(each.text) for each in finished.shown)
        self._room["images"] -= sum(len(each.image) for each in finished.shown)
        self._room["html"] -= sum(len(each.html) for each in finished.shown)
        self._room["outputs"] -= len(finished.shown)
        self._room["problems"] -= len(finished.problems)
        if min(self._room.values()) < 0:
            raise Stopped("crash")


def _expect(kind: type[Expected], message: AnyMessage) -> Expected:
    if isinstance(message, kind):
        return message
    raise Stopped(message.resource if isinstance(message, Exhausted) else "crash")


def _place_in(cells: list[Cell], number: int, line: int) -> Place | None:
    """The sandbox may name any cell and line, so they are checked against the real ones."""
    cell = next((each for each in cells if each.number == number), None)
    return Place(number, _line_in(cell, line)) if cell else None


def _line_in(cell: Cell, line: int) -> int:
    """This reads the whole cell, so call it only for a line that is to blame."""
    return cell.first_line + min(max(line - 1, 0), cell.source.count("\n"))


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


def _printed(cells: list[Cell]) -> str:
    return "".join(each.content for cell in cells for each in cell.outputs if each.kind == "stdout")
