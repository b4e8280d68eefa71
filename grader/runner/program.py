"""A student's program, kept alive for the tests.

When a statement hangs, crashes or exhausts something, its sandbox is thrown away and the cells are
replayed in a fresh one without it. Nothing is ever interrupted and resumed, so the state that tests
see does not depend on when a limit happened to strike.
"""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePosixPath

from grader.assignment import Limits
from grader.errors import GraderFault
from grader.intake.submission import Work
from grader.messages import Text, say
from grader.results import Cell, Incident, Place
from grader.runner.advice import explain_stop, in_helper, why_stopped
from grader.runner.budget import Budget, Step
from grader.runner.run import Run, expect, place_in
from grader.sandbox.process import Sandbox, WarmProcess
from grader.sandbox.protocol import Answer
from grader.sandbox.stopped import Stopped
from grader.sandbox.tree import Tree


class Program:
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
