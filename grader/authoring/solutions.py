"""The reference answers, as code that can be searched and changed."""

import ast
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from grader.errors import InputError
from grader.intake.formats import read_notebook
from grader.intake.submission import MAX_JSON_VALUES, Submission, Unreadable
from grader.source import as_utf8, source_text


@dataclass
class Solution:
    name: str
    cells: dict[int, str]
    """A notebook's code by cell number. A script is cell 0."""

    @classmethod
    def read(cls, path: Path) -> "Solution":
        if path.suffix == ".py":
            return cls(path.name, {0: source_text(path.read_bytes())})
        try:
            cells = read_notebook(path.name, path.read_bytes(), MAX_JSON_VALUES)
        except Unreadable as error:
            raise InputError(f"solutions/{path.parent.name}: {error}") from None
        return cls(path.name, {each.number: each.source for each in cells if each.kind == "code"})

    def statements(self, number: int) -> list[ast.stmt]:
        """A cell's top-level statements. IPython's own lines are passed over."""
        lines = self.cells[number].split("\n")
        without_magics = ["" if line.startswith(("%", "!")) else line for line in lines]
        for source in (lines, without_magics):
            with suppress(SyntaxError, ValueError):
                return ast.parse("\n".join(source)).body
        return []

    def submission(self) -> Submission:
        if 0 in self.cells:
            return Submission(self.name, {self.name: as_utf8(self.cells[0])})
        cells = [{"cell_type": "code", "source": source} for source in self.cells.values()]
        return Submission(self.name, {self.name: json.dumps({"cells": cells}).encode()})


def names_bound(statement: ast.stmt) -> set[str]:
    if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return {statement.name}
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {name.id for name in names if isinstance(name.ctx, ast.Store)}
