"""A student's program, kept alive for the tests.

When a statement hangs, crashes or exhausts something, its sandbox is thrown away and the cells are
replayed in a fresh one without it. Nothing is ever interrupted and resumed, so the state that tests
see does not depend on when a limit happened to strike.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TypeVar

from grader.assignment import Limits
from grader.errors import GraderFault
from grader.intake.submission import Work
from grader.messages import Text, say
from grader.results import Cell, Incident, Place
from grader.runner.advice import Adviser, explain_stop, in_helper, why_stopped
from grader.runner.budget import Budget, Step
from grader.runner.kernel import execute
from grader.sandbox.process import Sandbox, WarmProcess
from grader.wire.protocol import (
    MAX_IMAGE_BYTES,
    MAX_OUTPUTS,
    MAX_PROBLEMS,
    Answer,
    AnyMessage,
    Begin,
    Exhausted,
    Finished,
    MayRun,
    RunCell,
    Shown,
    Starting,
)
from grader.wire.tree import Stopped, Tree

Expected = TypeVar("Expected")


def expect(kind: type[Expected], message: AnyMessage) -> Expected:
    if isinstance(message, kind):
        return message
    raise Stopped(message.resource if isinstance(message, Exhausted) else "crash")


def place_in(cells: list[Cell], number: int, line: int) -> Place | None:
    """Where a line that the sandbox names really is, if anywhere."""
    for cell in cells:
        if cell.number == number:
            return Place(number, _line_in(cell, line))
    return None


def _line_in(cell: Cell, line: int) -> int:
    return cell.first_line + min(max(line - 1, 0), cell.source.count("\n"))


class Run:
    """If it is stopped, `step`, `line`, `helper` and `allowance` say which statement did it."""

    def __init__(
        self,
        sandbox: Sandbox,
        work: Work,
        limits: Limits,
        budget: Budget,
        fatal: Mapping[Step, Incident],
    ) -> None:
        self._channel, self._meter = sandbox.channel, sandbox.meter
        self._work, self._limits, self._budget, self._fatal = work, limits, budget, fatal
        self._adviser = Adviser(work.is_script)
        self._incidents: dict[int, list[Incident]] = defaultdict(list)
        self._is_out_of_time = False
        # The sandbox keeps within these by itself, unless student code has taken its place.
        self._room = {
            "text": limits.output_kb * 1000,
            "images": MAX_IMAGE_BYTES,
            "outputs": MAX_OUTPUTS,
            "problems": MAX_PROBLEMS,
        }
        self.step: Step = (0, 0)
        self._cell, self._statement = Cell(0, "code", ""), Starting(1)
        self.allowance = 0.0

    @property
    def line(self) -> int:
        """Worked out only when something is to blame, since it reads the whole cell."""
        return _line_in(self._cell, self._statement.line)

    @property
    def helper(self) -> str:
        return self._statement.helper

    def execute(self, loop: asyncio.AbstractEventLoop, typed: Sequence[str]) -> list[Cell]:
        work = self._work
        code = [cell for cell in work.cells if cell.kind == "code" and cell.source.strip()]
        self._channel.send(Begin(work.folder, work.main_file, work.is_script, list(typed)))
        outputs = execute(
            [cell.source for cell in code],
            lambda index: self._run_cell(code[index], is_last=index == len(code) - 1),
            loop,
        )
        shown = {cell.number: each for cell, each in zip(code, outputs, strict=True)}
        return [
            replace(
                cell,
                outputs=shown.get(cell.number, []),
                incidents=sorted(self._incidents[cell.number], key=lambda incident: incident.line),
            )
            for cell in work.cells
        ]

    def _run_cell(self, cell: Cell, *, is_last: bool) -> list[Shown]:
        if not self._enter(cell, 0, Starting(1)):
            return []
        try:
            self._channel.send(RunCell(cell.number, cell.source, is_last))
            while isinstance(message := self._channel.receive(), Starting):
                self._leave()
                self._channel.send(MayRun(self._enter(cell, self.step[1] + 1, message)))
            finished = expect(Finished, message)
            self._take_room(finished)
            self._leave()
        except Stopped:
            self._budget.charge(self.step, self._meter.used, fatal=True)
            raise
        for problem in finished.problems:
            source = problem.source and place_in(self._work.cells, *problem.source)
            line = _line_in(cell, problem.line)
            self._incidents[cell.number].append(self._adviser.advise(problem, cell, line, source))
        return finished.shown

    def _enter(self, cell: Cell, count: int, statement: Starting) -> bool:
        if self._is_out_of_time:  # What is left of the last allowance is for saying no.
            return False
        self.step, self._cell, self._statement = (cell.number, count), cell, statement
        self.allowance = self._budget.allowance(self.step)
        self._meter.allow(self.allowance)
        if self.step in self._fatal:
            self._incidents[cell.number].append(self._fatal[self.step])
            self._adviser.note_failure(cell, self.line)
            return False
        if not self._budget.allows(self.step):
            self._is_out_of_time = True
            advice = say("runner.out_of_time", seconds=f"{self._limits.submission_seconds:g}")
            self._incidents[cell.number].append(Incident("timeout", self.line, advice))
            return False
        return True

    def _leave(self) -> None:
        self._meter.settle()
        if not self._is_out_of_time:
            self._budget.charge(self.step, self._meter.used)

    def _take_room(self, finished: Finished) -> None:
        self._room["text"] -= sum(len(each.text) for each in finished.shown)
        self._room["images"] -= sum(len(each.image) for each in finished.shown)
        self._room["outputs"] -= len(finished.shown)
        self._room["problems"] -= len(finished.problems)
        if min(self._room.values()) < 0:
            raise Stopped("crash")


class SandboxedProgram:
    """The `Link` through which tests reach a submission."""

    def __init__(
        self,
        warm: WarmProcess,
        loop: asyncio.AbstractEventLoop,
        work: Work,
        data: Mapping[str, bytes],
        limits: Limits,
    ) -> None:
        self._warm, self._loop, self._work, self._limits = warm, loop, work, limits
        self._files = _with_data(work, data)
        self._budget = Budget(limits)
        self._fatal: dict[Step, Incident] = {}
        self._sandbox: Sandbox | None = None
        self._ran_with_input = False
        self.cells = work.cells

    def run(self) -> None:
        """The first run, and the only one whose outputs and incidents anybody sees."""
        try:
            self.cells = self._run_until_it_survives()
        except Stopped:
            self.cells = [
                replace(
                    cell,
                    incidents=[each for (at, _), each in self._fatal.items() if at == cell.number],
                )
                for cell in self.cells
            ]

    @property
    def attention(self) -> list[Text]:
        if self._budget.ran_out:
            return [say("runner.cut_short")]
        return [say("runner.slow_to_replay")] if self._budget.replays_are_costly else []

    @property
    def is_slow_to_restart(self) -> bool:
        return self._budget.replays_are_costly

    def close(self) -> None:
        sandbox, self._sandbox = self._sandbox, None
        if sandbox:
            self._warm.close_sandbox(sandbox)

    @property
    def sources(self) -> list[str]:
        helpers = (data for name, data in self._work.files.items() if name.endswith(".py"))
        return [
            *(cell.source for cell in self.cells if cell.kind == "code"),
            *(data.decode(errors="replace") for data in helpers),
        ]

    @property
    def output(self) -> str:
        return _printed(self.cells)

    def allow(self, seconds: float) -> None:
        if self._ran_with_input:
            self.close()
        if not self._sandbox:
            self._run_until_it_survives()
        assert self._sandbox
        self._sandbox.meter.allow(seconds)

    def ask(self, request: list[Tree], serve: Callable[[list[Tree]], list[Tree]]) -> list[Tree]:
        assert self._sandbox
        with self._closing_if_stopped():
            answer = expect(Answer, self._sandbox.channel.ask(request, serve))
            self._sandbox.meter.settle()
        return answer.body

    def rerun(self, typed: Sequence[str]) -> str:
        # What hung for want of input now gets its chance, and this test pays if it hangs again.
        self.close()
        with self._closing_if_stopped():
            cells = self._start(Budget(self._limits), {}).execute(self._loop, typed)
        assert self._sandbox
        self._sandbox.meter.allow(self._limits.test_seconds)
        self._ran_with_input = True
        return _printed(cells)

    def place(self, cell: int, line: int) -> Place | None:
        return place_in(self.cells, cell, line)

    def explain(self, stop: Stopped) -> Text:
        return why_stopped(stop, self._limits.test_seconds, self._limits)

    def _start(self, budget: Budget, fatal: Mapping[Step, Incident]) -> Run:
        self._sandbox = self._warm.open_sandbox(self._files)
        self._ran_with_input = False
        return Run(self._sandbox, self._work, self._limits, budget, fatal)

    def _run_until_it_survives(self) -> list[Cell]:
        while not self._budget.is_beyond_replay:
            run = self._start(self._budget, self._fatal)
            try:
                with self._closing_if_stopped():
                    return run.execute(self._loop, ())
            except Stopped as stop:
                incident = explain_stop(stop, run.line, run.allowance, self._limits)
                self._fatal[run.step] = in_helper(run.helper, incident)
        raise Stopped("time")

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


def _with_data(work: Work, data: Mapping[str, bytes]) -> dict[str, bytes]:
    """The assignment's data goes beside the main file, in the place of any copy handed in."""
    given = {PurePosixPath(work.folder, name): content for name, content in data.items()}
    folders = {folder for path in given for folder in path.parents}
    kept = {
        name: content
        for name, content in work.files.items()
        if (path := PurePosixPath(name)) not in folders and given.keys().isdisjoint(path.parents)
    }
    return kept | {str(path): content for path, content in given.items()}


def _printed(cells: list[Cell]) -> str:
    return "".join(each.content for cell in cells for each in cell.outputs if each.kind == "stdout")
