"""One pass over a program's cells in one sandbox, which must ask before each statement.

Notebooks usually open with cells that staff gave. `Openings` runs those once, in a sandbox that
is then copied for each run, and the run takes over what they showed and the time that they took.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import TypeAlias, TypeVar

from grader.assignment import Limits
from grader.intake.submission import Work
from grader.messages import say
from grader.results import Cell, Incident, Place
from grader.runner.advice import Adviser, explain_stop, in_helper
from grader.runner.budget import Step, TimeBudget
from grader.runner.outputs import execute_cells
from grader.sandbox.branches import Preloads
from grader.sandbox.process import Sandbox, WarmProcess
from grader.wire.protocol import (
    MAX_HTML_BYTES,
    MAX_IMAGE_BYTES,
    MAX_OUTPUTS,
    MAX_PROBLEMS,
    ORIGINS_FILE,
    Answer,
    AnyMessage,
    Ask,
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
Serve: TypeAlias = Callable[[list[Tree]], list[Tree]]

_READS_THE_CLOCK = re.compile(
    r"\b(?:(?:process_|thread_)?time|perf_counter|monotonic|default_timer|(?:utc)?now|today)(?:_ns)?\("
)


def no_callbacks(_request: list[Tree]) -> list[Tree]:
    raise Stopped("crash")


@dataclass
class Record:
    """What a cell did."""

    finished: Finished
    steps: list[tuple[Starting, float]]
    """Each with the seconds that it took."""


Records: TypeAlias = dict[int, Record]
"""By the cell's number."""
Copy: TypeAlias = tuple[Sandbox, Records]


class Run:
    def __init__(
        self,
        sandbox: Sandbox,
        begin: Begin,
        cells: list[Cell],
        limits: Limits,
        budget: TimeBudget,
        fatal: Mapping[Step, Incident],
    ) -> None:
        self._channel, self._meter = sandbox.channel, sandbox.meter
        self._cells, self._limits, self._budget, self._fatal = cells, limits, budget, fatal
        self._adviser = Adviser(begin.is_script)
        self._incidents: dict[int, list[Incident]] = defaultdict(list)
        self._begin: Begin | None = begin
        self._code = [cell for cell in cells if _has_code(cell)]
        self.records: Records = {}
        """A cell that has one from the start was run by the sandbox's origin."""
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

    def advance(self, place: int, serve: Serve = no_callbacks) -> None:
        if self._begin:
            self._channel.send(self._begin)
            self._begin = None
        for cell in self._cells[self._done : place]:
            self._done += 1
            if _has_code(cell):
                self._run_cell(cell, serve)

    async def executed(self) -> list[Cell]:
        """The cells with their incidents, and with the outputs that nbclient builds."""
        outcomes = (
            (cell, self._shown_by(cell), self._incidents[cell.number]) for cell in self._code
        )
        # Most cells only define something, and leave nothing to build.
        outputs = await execute_cells([each for each in outcomes if any(each[1:])])
        return [
            replace(
                cell,
                outputs=outputs.get(cell.number, []),
                incidents=sorted(self._incidents[cell.number], key=lambda incident: incident.line),
            )
            for cell in self._cells
        ]

    def _shown_by(self, cell: Cell) -> list[Shown]:
        record = self.records.pop(cell.number, None)
        return record.finished.shown if record else []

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

    def _run_cell(self, cell: Cell, serve: Serve) -> None:
        if record := self.records.get(cell.number):
            self._take_room(record.finished)
            for count, (statement, seconds) in enumerate(record.steps):
                self._start_statement(cell, count, statement)
                if seconds > self._allowance:
                    raise Stopped("time")
                self._budget.charge(self.step, seconds)
        elif self._start_statement(cell, 0, Starting(1)):
            record = self.records[cell.number] = self._send_cell(cell, serve)
        for problem in record.finished.problems if record else ():
            source = problem.source and place_in(self._cells, *problem.source)
            line = _line_in(cell, problem.line)
            self._incidents[cell.number].append(self._adviser.advise(problem, cell, line, source))

    def _send_cell(self, cell: Cell, serve: Serve) -> Record:
        steps = []
        try:
            self._channel.send(RunCell(cell.number, cell.source, cell is self._code[-1]))
            while isinstance(message := self._channel.receive(), Starting | Ask):
                if isinstance(message, Ask):
                    self._channel.send(Answer(serve(message.body)))
                    continue
                steps.append(self._end_statement())
                self._channel.send(MayRun(self._start_statement(cell, self.step[1] + 1, message)))
            finished = expect(Finished, message)
            self._take_room(finished)
            return Record(finished, [*steps, self._end_statement()])
        except Stopped:
            # On a busy machine it is stopped late, which must not cost later statements their time.
            self._budget.charge(self.step, min(self._meter.used, self._allowance), fatal=True)
            raise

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

    def _end_statement(self) -> tuple[Starting, float]:
        used = self._meter.settle()
        if not self._is_out_of_time:
            self._budget.charge(self.step, used)
        return self._statement, used

    def _take_room(self, finished: Finished) -> None:
        self._room["text"] -= sum(len(each.text) for each in finished.shown)
        self._room["images"] -= sum(len(each.image) for each in finished.shown)
        self._room["html"] -= sum(len(each.html) for each in finished.shown)
        self._room["outputs"] -= len(finished.shown)
        self._room["problems"] -= len(finished.problems)
        if min(self._room.values()) < 0:
            raise Stopped("crash")


class Openings:
    """Those of one assignment, whose notebook lies in `folder` and has the given `files`."""

    def __init__(
        self, folder: str, files: Mapping[str, bytes], limits: Limits, answers: list[list[str]]
    ) -> None:
        self._limits, self._files = limits, files
        main_file = posixpath.join(folder, ORIGINS_FILE)
        self._begin = Begin(folder, main_file, False, answers)
        self._made: dict[Preloads | None, tuple[list[Cell], Records]] = {}
        self._unfit: set[str] = set()
        """The sources of the cells that a copy could not take over."""
        modules = (name for name in files if name.endswith(".py"))
        self._timed_modules = {
            part
            for name in modules
            if _READS_THE_CLOCK.search(files[name].decode(errors="replace"))
            for part in name.removesuffix(".py").split("/")
        }

    def copy(self, work: Work, given: list[Cell], warm: WarmProcess) -> Copy | None:
        """A sandbox that has run as many of this work's `given` cells as can be shared."""
        is_in_place = work.folder == posixpath.dirname(work.main_file) == self._begin.folder
        if work.is_script or not is_in_place or work.files.keys() - self._files.keys():
            return None
        while cells := list(takewhile(self._is_fit, given)):
            made, records = self._made.pop(warm.preloads, ([], {}))
            is_new = made != cells  # Their numbers count too, since tracebacks show them.
            if is_new and not (records := self._run_ahead(warm, cells)):
                continue
            sandbox = warm.try_to_open("copy", self._files)
            if sandbox and sandbox.meter.threads == 1:  # Another would not be fully confined.
                self._made[warm.preloads] = cells, records
                return sandbox, deepcopy(records)
            if sandbox:
                warm.close_sandbox(sandbox)
            if is_new:  # Otherwise the origin has only been ended since, to save memory.
                self._unfit.add(cells[-1].source)
        return None

    def _is_fit(self, cell: Cell) -> bool:
        """A time that was noted once for everyone would make later students seem slow."""
        words = re.findall(r"\w+", cell.source)
        is_timed = _READS_THE_CLOCK.search(cell.source) or self._timed_modules.intersection(words)
        return cell.source not in self._unfit and not is_timed

    def _run_ahead(self, warm: WarmProcess, cells: list[Cell]) -> Records:
        """Make an origin of them, or else note the first that is unfit and return nothing."""
        limits = self._limits
        if not (origin := warm.try_to_open("origin", self._files)):
            self._unfit.add(cells[0].source)
            return {}
        Path(warm.settings.scratch, self._begin.folder).mkdir(parents=True, exist_ok=True)
        # Whether a slow statement may have that long depends on what each student needs of it.
        budget = TimeBudget(limits.submission_seconds, limits.submission_seconds)
        run = Run(origin, self._begin, cells, limits, budget, {})
        footprint = origin.meter.footprint()
        for place, cell in enumerate(cells, 1):
            with suppress(Stopped):
                run.advance(place)
                if not budget.ran_out and origin.meter.footprint() == footprint:
                    problems = run.records[cell.number].finished.problems
                    if all(each.kind == "shell" for each in problems):  # A skipped install.
                        continue
            self._unfit.add(cell.source)
            warm.close_sandbox(origin)
            return {}
        warm.keep(origin)
        return run.records


def _has_code(cell: Cell) -> bool:
    return cell.kind == "code" and bool(cell.source.strip())


def expect(kind: type[Expected], message: AnyMessage) -> Expected:
    if isinstance(message, kind):
        return message
    raise Stopped(message.resource if isinstance(message, Exhausted) else "crash")


def place_in(cells: list[Cell], number: int, line: int) -> Place | None:
    """The sandbox may name any cell and line, so they are checked against the real ones."""
    cell = next((each for each in cells if each.number == number), None)
    return Place(number, _line_in(cell, line)) if cell else None


def _line_in(cell: Cell, line: int) -> int:
    """This reads the whole cell, so call it only for a line that is to blame."""
    return cell.first_line + min(max(line - 1, 0), cell.source.count("\n"))
