"""A student's modules, which run only when a suite's tests import them."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from grader.intake.submission import Work
from grader.results import Place
from grader.runner.program import SandboxedProgram

_OF_SYNTAX = ("syntax", "newer_python")


class ImportedProgram(SandboxedProgram):
    """A notebook that stands for the module is run first, as any other notebook is."""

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
