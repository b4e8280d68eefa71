"""Run cells in the checker, which has no IPython, with the grader's limits on time."""

import importlib
import os
import shlex
import sys
from pathlib import Path
from typing import Any
from unittest.mock import patch

from grader.checker.alarm import Alarm, is_fatal
from grader.checker.magics import FileCommands, NotRun, as_python, with_variables
from grader.guest.cells import CellRunner, summary_of
from grader.guest.newer_syntax import NewerSyntax
from grader.guest.snapshots import GlobalSnapshots
from grader.messages import Text, say, verbatim
from grader.runner.budget import Step, TimeBudget


class LocalRunner(CellRunner):
    """The translated magics reach it by the name `_magic`."""

    def __init__(
        self,
        namespace: dict[str, Any],
        snapshots: GlobalSnapshots,
        folder: Path,
        is_script: bool,
        alarm: Alarm,
        budget: TimeBudget,
        left_out: dict[Step, Text],
    ) -> None:
        super().__init__(namespace, snapshots, folder, is_script)
        self._alarm, self._budget, self._left_out = alarm, budget, left_out
        self._is_charged, self.place = True, ""
        self.step: Step = (0, 0)
        self.errors: list[tuple[int, int, Text]] = []
        namespace["_magic"] = self

    def start_cell(self, number: int) -> bool:
        """Parsing the cell is its step 0, which can take too long like any other."""
        self.end_statement()
        self._number, self._line, self.step = number, 1, (number, -1)
        return self.may_run()

    def end_statement(self) -> None:
        if not self._is_charged:
            self._budget.charge(self.step, self._alarm.used)
            self._is_charged = True

    def translate(self, source: str) -> str:
        return as_python(source)

    def may_run(self) -> bool:
        self.end_statement()
        self.step = (self._number, self.step[1] + 1)
        self.place = (self._helper or f"{self._number}:{self._line}") if self.step[1] else ""
        self._alarm.allow(self._budget.allowance(self.step, self.place))
        why = self._left_out.get(self.step)
        if not (why or self._budget.allows(self.step)):
            why = say("checker.out_of_time")
        if why:
            self._note(self._line, why)
        self._is_charged = bool(why)
        return not why

    def is_fatal(self, error: BaseException) -> bool:
        return is_fatal(error)

    def report(self, kind: str, error: BaseException, line: int) -> None:
        if kind == "unused":
            why = say("runner.unused", name=error)
        elif isinstance(error, NewerSyntax):
            why = say("checker.newer_python", needed=error.msg)
        elif isinstance(error, NotRun):
            why = say("checker.shell")
        else:
            why = verbatim(f"`{': '.join(filter(None, summary_of(error)))}`")
        self._note(line, why)

    def system(self, script: str, has_variables: bool = True) -> list[str]:
        """Returns the lines that it printed, for `files = !ls`."""
        script = with_variables(script, self._main.namespace) if has_variables else script
        try:
            return FileCommands(self._folder).run(script).splitlines()
        except NotRun as error:
            self.report("error", error, self._line)
            return []
        finally:
            importlib.invalidate_caches()

    def go_to(self, folder: str) -> None:
        folder = with_variables(folder, self._main.namespace).strip(" \"'")
        os.chdir(FileCommands(self._folder).path(folder))
        sys.path_importer_cache.clear()

    def write_file(self, appends: str | None, name: str, text: str) -> None:
        path = FileCommands(self._folder).path(name.strip(" \"'"))
        with path.open("a" if appends else "w", encoding="utf-8") as file:
            file.write(text.removesuffix("\n") + "\n")
        importlib.invalidate_caches()

    def run_file(self, is_interactive: str | None, command: str) -> None:
        argv = shlex.split(with_variables(command, self._main.namespace), comments=True)
        file = Path(f"{argv[0].removesuffix('.py')}.py").resolve()
        own = {"__name__": "__main__", "__file__": str(file)}
        names = self._main.namespace if is_interactive else dict(own)
        with patch.multiple(sys, path=[str(file.parent), *sys.path], argv=argv):
            self.run_helper(str(file), names)
        self._main.namespace.update({name: names[name] for name in names if name not in own})

    def _note(self, line: int, why: Text) -> None:
        if self._helper:
            why = say("runner.in_helper", place=self._helper, advice=why)
        self.errors.append((self._number, line, why))
