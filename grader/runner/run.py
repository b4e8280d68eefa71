"""One run of the cells, from top to bottom, in one sandbox."""

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from grader.assignment import Limits
from grader.intake.submission import Work
from grader.messages import say
from grader.results import Cell, Incident, Place
from grader.runner import kernel
from grader.runner.advice import Adviser
from grader.runner.budget import Budget, Step
from grader.sandbox import protocol
from grader.sandbox.process import Sandbox
from grader.sandbox.protocol import Begin, Exhausted, Finished, Leave, RunCell, Shown, Starting
from grader.sandbox.stopped import Stopped

Expected = TypeVar("Expected")


def expect(kind: type[Expected], message: protocol.AnyMessage) -> Expected:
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
            "images": protocol.MAX_IMAGE_BYTES,
            "outputs": protocol.MAX_OUTPUTS,
            "problems": protocol.MAX_PROBLEMS,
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
        outputs = kernel.execute(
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
                self._channel.send(Leave(self._enter(cell, self.step[1] + 1, message)))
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
