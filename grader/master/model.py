"""A master notebook: the one file that holds an assignment's text, solutions and tests.

nbgrader's format and Otter's are both read into these classes, and nothing else knows either.
The students' checker ships this file, so it must work on Python 3.10.
"""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias

CellKind: TypeAlias = Literal["code", "markdown", "raw"]
Role: TypeAlias = Literal["given", "answer", "test"]
TestStyle: TypeAlias = Literal["cell", "doctest", "function"]

_HEADING = re.compile(r"(?m)^#+ +([^<\n]+)")


@dataclass(frozen=True)
class MasterCell:
    id: str
    """Its id in our release. Where the master has ids, nbgrader and Otter release the same one."""
    number: int
    """Its position in the master's file, from 1, for messages to the author."""
    kind: CellKind
    role: Role
    """Students only read or run a given cell. A test cell is where tests run, instead of it."""
    solution: str
    """Its text in the reference solution. No test that is hidden is in it."""
    starter: str | None
    """Its text in the release. None for a place of tests that has no cell there."""
    grade_id: str = ""
    """The name in its nbgrader metadata, which both nbgrader's release and ours carry."""
    locked: bool = False
    attachments: dict[str, Any] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    """Its tags, and how editors are to show it."""


@dataclass(frozen=True)
class CellTest:
    """One test, which passes or fails as a whole.

    - A `cell` is IPython code, and passes if it does not raise. If it ends with a number from 0 to
      `points`, it earns that number.
    - A `doctest` passes if its statements, typed at Python's prompt, show `expected`.
    - A `function` is one `def`, called with the student's values that its parameters name. The
      parameter `env` gets all of them, by name.

    An nbgrader cell with a hidden region gives two tests: the visible part for no points, and the
    whole cell. Both start from the state before that cell.
    """

    id: str
    place: str
    """The id of its test cell."""
    number: int
    """Where its code is in the master's file."""
    style: TestStyle
    code: str
    points: float
    hidden: bool
    expected: str = ""
    success_message: str = ""
    failure_message: str = ""


@dataclass(frozen=True)
class Question:
    """An exercise: an Otter question, or one of nbgrader's graded cells."""

    id: str
    points: float
    """May be 0. Unless it is manual, this is the sum over its tests."""
    answers: tuple[str, ...]
    """The ids of its answer cells. An nbgrader task begins with the given cell that sets it."""
    tests: tuple[CellTest, ...] = ()
    manual: bool = False
    """A manual question has no tests, and any other has at least one."""
    all_or_nothing: bool = False
    mark_scheme: str = ""
    """Markdown for the marker, beside the `solution` of its answer cells."""
    rubric: tuple[tuple[str, float], ...] = ()
    """The lines of the mark scheme with their points, if those add up."""


@dataclass(frozen=True)
class Master:
    dialect: Literal["nbgrader", "otter"]
    cells: tuple[MasterCell, ...]
    questions: tuple[Question, ...]
    seed: int | None = None
    """Before each cell and test, `random` and numpy are seeded with it."""
    seed_variable: str = ""
    """If named, this is set to the seed before each cell, and nothing is seeded."""
    files: tuple[str, ...] = ()
    """Those beside it that it names for students."""
    test_files: tuple[str, ...] = ()
    """Those that it names for its tests alone."""
    notes: tuple[str, ...] = ()
    """For the author: what was not carried over, or was read in another way than its tool does."""
    autotests: dict[str, Any] = field(default_factory=dict)
    """Their templates, for as long as it has autotests that await the reference's values."""
    unsaved: tuple[str, ...] = ()
    """The ids of doctests that were saved with no output, and so await the reference's."""

    @property
    def tests(self) -> list[CellTest]:
        return [test for question in self.questions for test in question.tests]

    def title_of(self, question: Question) -> str:
        """Its id, unless nbgrader made that up. Then its number, and the heading above it."""
        if not re.fullmatch(r"cell-[0-9a-f]{16}", question.id):
            return question.id
        place = question.tests[0].place if question.tests else question.answers[0]
        above = self.cells[: [each.id for each in self.cells].index(place) + 1]
        prose = "\n".join(each.starter or "" for each in above if each.kind == "markdown")
        headings = _HEADING.findall(re.sub(r"(?s)```.*?```", "", prose))
        heading = "".join(headings[-1:]).strip(" #*")[:60]
        return f"({self.questions.index(question) + 1}) {heading}".strip()

    def public(self) -> "Master":
        """Only what students may see."""
        cells = (replace(each, solution=each.starter or "", attachments={}) for each in self.cells)
        questions = []
        for each in self.questions:
            tests = tuple(test for test in each.tests if not test.hidden)
            questions.append(replace(each, tests=tests, mark_scheme="", rubric=()))
        return Master(self.dialect, tuple(cells), tuple(questions))

    def with_tests(self, change: Callable[[CellTest], CellTest]) -> "Master":
        questions = (replace(it, tests=tuple(map(change, it.tests))) for it in self.questions)
        return replace(self, questions=tuple(questions))

    def reference(self) -> bytes:
        """The released cells, with every answer filled in."""
        released = (cell for cell in self.cells if cell.starter is not None)
        return notebook_file(cell_entry(cell, cell.solution) for cell in released)


def cell_entry(cell: MasterCell, source: str) -> dict[str, Any]:
    """As nbformat has it."""
    entry = new_entry(cell.id, cell.kind, source)
    entry["metadata"] = dict(cell.metadata)
    if cell.grade_id:
        entry["metadata"]["nbgrader"] = {"grade_id": cell.grade_id}
    if cell.role != "given" or cell.locked:
        entry["metadata"]["deletable"] = False
    if cell.locked:
        entry["metadata"]["editable"] = False
    # A picture that only a solution or a mark scheme shows must not go along.
    shown = {name: each for name, each in cell.attachments.items() if _shows(source, name)}
    return {**entry, "attachments": shown} if shown and cell.kind != "code" else entry


def _shows(source: str, attachment: str) -> bool:
    return f"attachment:{attachment}".replace("%20", " ") in source.replace("%20", " ")


def new_entry(cell_id: str, kind: str, source: str) -> dict[str, Any]:
    entry = {"cell_type": kind, "id": cell_id, "metadata": {}}
    empty: dict[str, Any] = {"execution_count": None, "outputs": []} if kind == "code" else {}
    return {**entry, **empty, "source": source.splitlines(keepends=True)}


def notebook_file(entries: Iterable[dict[str, Any]]) -> bytes:
    document = {
        "cells": list(entries),
        "metadata": {
            "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
            "language_info": {"name": "python"},
        },
        "nbformat": 4,
        "nbformat_minor": 5,
    }
    return (json.dumps(document, ensure_ascii=False, indent=1) + "\n").encode(errors="replace")


def question_id(name: str) -> str:
    """With only the characters that an exercise's id may have."""
    return re.sub(r"[^\w-]+", "_", name)
