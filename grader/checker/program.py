"""The `Link` to code that runs in the checker's own process."""

import ast
import asyncio
import codeop
import inspect
import io
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from grader.checker.alarm import Alarm
from grader.checker.cells import translate
from grader.checker.notebook import Session
from grader.checker.surroundings import as_when_graded, helper_sources, left_as_it_was
from grader.guest import seeding
from grader.guest.agent import Agent
from grader.guest.errors import cell_file, summary_of
from grader.guest.statements import Unparsed, statements_of
from grader.messages import Text, say, verbatim
from grader.results import Cell, Place
from grader.wire.tree import MAX_PRINTED, Stopped, Tree


class LocalProgram:
    """A live session's objects are used as they stand. A file's cells are run first."""

    def __init__(
        self,
        cells: list[Cell],
        limits: dict[str, float],
        home: Path,
        *,
        script: Path | None = None,
        session: Session | None = None,
    ) -> None:
        self._cells, self._limits, self._home = cells, limits, home
        self._script, self._session = script, session
        self._code = "\n".join(cell.source for cell in cells)
        self._alarm = Alarm()
        self._agent: Agent | None = None
        self._ran_with_input = False
        self._output: str | None = None
        self._left_out: dict[tuple[int, int], Text] = {}
        self.errors: list[tuple[Place, Text]] = []
        """Top-level statements that failed."""

    @contextmanager
    def running(self, data: Path) -> Iterator[None]:
        namespace = self._session.namespace if self._session else {}
        with (
            as_when_graded(self._home, self._code, data),
            left_as_it_was(namespace),
            self._alarm.ticking(),
        ):
            try:
                self.allow(0)
                yield
            finally:
                if self._session:
                    self._session.definitions.restore()

    @property
    def is_script(self) -> bool:
        return self._script is not None

    @property
    def sources(self) -> list[str]:
        return [*(cell.source for cell in self._cells), *helper_sources(self._home, self._code)]

    @property
    def output(self) -> str:
        if self._output is None:  # A session's went to the browser, so its cells run again.
            agent, seconds = self._agent, self._alarm.seconds
            self._run_until_it_survives()
            self._agent, self.errors = agent, []
            self._alarm.allow(seconds)
        return self._output or ""

    @property
    def is_slow_to_restart(self) -> bool:
        return False

    def allow(self, seconds: float) -> None:
        if self._ran_with_input or not self._agent:
            self._ran_with_input = False
            if self._session:
                self._agent = self._agent_for(self._session.namespace)
                self._agent.definitions = self._session.definitions
            else:
                self._run_until_it_survives()
        self._alarm.allow(seconds)

    def ask(self, request: list[Tree], serve: Callable[[list[Tree]], list[Tree]]) -> list[Tree]:
        assert self._agent
        self._serve = serve
        return self._alarm.time(partial(self._agent.answer, request))

    def rerun(self, typed: Sequence[str]) -> str:
        self._ran_with_input = True
        output, _ = self._run(typed, {})
        self._alarm.allow(self._limits["test_seconds"])
        return output

    def place(self, cell: int, line: int) -> Place | None:
        starts = {each.number: each.first_line for each in self._cells}
        return Place(cell, starts[cell] + line - 1) if cell in starts else None

    def explain(self, stop: Stopped) -> Text:
        if stop.cause == "time":
            return say("runner.time", seconds=f"{self._alarm.seconds:.3g}")
        return say("runner.waiting") if stop.timed_out else say("runner.crash")

    def close(self) -> None:
        self._agent = None

    def _agent_for(self, namespace: dict[str, Any]) -> Agent:
        return Agent(namespace, self._home, lambda request: self._serve(request), _is_fatal)

    def _run_until_it_survives(self) -> None:
        """As in the grader, a statement that hangs is left out of a fresh run."""
        while True:
            try:
                self._output, self.errors = self._run((), self._left_out)
                return
            except Stopped as stop:
                self._left_out[self._step] = self.explain(stop)

    def _run(
        self, typed: Sequence[str], left_out: dict[tuple[int, int], Text]
    ) -> tuple[str, list[tuple[Place, Text]]]:
        namespace = self._fresh_namespace()
        self._agent = self._agent_for(namespace)
        sys.stdin = io.StringIO("".join(f"{line}\n" for line in typed))
        compiler = codeop.Compile()  # It remembers `from __future__`.
        compiler.flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        printed, errors = _Bounded(), []
        with redirect_stdout(printed.as_stream()), redirect_stderr(_Bounded().as_stream()):
            for cell in self._cells:
                for count, statement in enumerate(statements_of(cell.source, translate)):
                    self._step = (cell.number, count)
                    names: set[str] = set()
                    error = left_out.get(self._step) or self._execute(
                        statement, compiler, namespace, names
                    )
                    self._agent.definitions.record(names)
                    if error:
                        line = cell.first_line + statement.lineno - 1
                        errors.append((Place(cell.number, line), error))
                self._agent.definitions.end_cell()
        return printed.getvalue().decode(errors="replace"), errors

    def _fresh_namespace(self) -> dict[str, Any]:
        if not self._session:
            seeding.seed()
        sys.modules["__main__"] = ModuleType("__main__")
        namespace = vars(sys.modules["__main__"])
        namespace.update(exit=sys.exit, quit=sys.exit, display=lambda *_, **__: None)
        if self._script:
            namespace["__file__"] = str(Path.cwd() / self._script.name)
        return namespace

    def _execute(
        self, statement: ast.stmt | Unparsed, compiler: Any, namespace: Any, names: set[str]
    ) -> Text | None:
        """What went wrong, if anything. Adds to `names` those that it may have bound."""
        try:
            if isinstance(statement, Unparsed):
                raise statement.error
            code = compiler(ast.Module([statement], []), cell_file(self._step[0]), "exec")
            names.update(code.co_names)
            self._alarm.allow(self._limits["statement_seconds"])
            self._alarm.time(partial(_evaluate, code, namespace))
        except BaseException as error:
            if _is_fatal(error):
                raise
            return verbatim(f"`{': '.join(filter(None, summary_of(error)))}`")
        return None


def _evaluate(code: CodeType, namespace: dict[str, Any]) -> None:
    value = eval(code, namespace)
    if code.co_flags & inspect.CO_COROUTINE:
        asyncio.run(value)


def _is_fatal(error: BaseException) -> bool:
    return isinstance(error, Stopped | KeyboardInterrupt)


class _Bounded(io.BytesIO):
    def write(self, data: Any) -> int:
        return super().write(data) if self.tell() < MAX_PRINTED else len(data)

    def close(self) -> None:
        """What was printed is read after the stream is gone."""

    def as_stream(self) -> io.TextIOWrapper:
        return io.TextIOWrapper(self, "utf-8", "replace", newline="\n", write_through=True)
