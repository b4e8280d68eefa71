"""Read an nbgrader source notebook: metadata says what each cell is, and comments mark regions."""

import ast
import math
import re
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from grader.master import autotests
from grader.master.model import CellTest, Master, Question, Role, question_id
from grader.master.source import Beside, CellList, SourceCell, as_mapping, source_cells, unused

CONFIG_FILE = "nbgrader_config.py"
_KINDS = ("grade", "solution", "locked", "task")
_CODE_STUB = "# YOUR CODE HERE\nraise NotImplementedError()"
_LIST_ITEM = re.compile(r"(?m)^ *(?:[-*+]|\d+\.) +(.+)")
_POINTS = re.compile(r"(?i)(?<![\d.])(\d+(?:\.\d+)?) ?(?:points?\b|pts?\b|marks?\b|점)")


class Cut(NamedTuple):
    """A cell's text, without the lines that mark one kind of region."""

    whole: str
    outside: str
    inside: list[str]


def is_nbgrader(cells: list[SourceCell]) -> bool:
    return any(_metadata(cell).get(kind) for cell in cells for kind in ("grade", "task"))


def read_settings(config: bytes | None) -> dict[str, Any]:
    """The plain values that nbgrader_config.py assigns, by class and name. It is never run."""
    settings = {}
    with suppress(SyntaxError, ValueError):
        for node in ast.parse(config or b"").body:
            if isinstance(node, ast.Assign):
                with suppress(ValueError, TypeError):
                    name = ast.unparse(node.targets[0]).partition(".")[2]
                    settings[name] = ast.literal_eval(node.value)
    return settings


def read_nbgrader(cells: list[SourceCell], beside: Beside) -> Master:
    settings = read_settings(beside(CONFIG_FILE))
    names = (settings.get(f"IncludeHeaderFooter.{each}") for each in ("header", "footer"))
    files = (beside(name) if name and isinstance(name, str) else None for name in names)
    header, footer = (source_cells(data) if data else [] for data in files)
    reader = NbgraderReader(settings)
    for cell in (*header, *cells, *footer):
        reader.read(cell)
    first = reader.first_autotest
    return Master(
        "nbgrader",
        tuple(reader.cells.cells),
        tuple(reader.questions),
        notes=tuple(reader.notes),
        autotests=autotests.read_config(beside, first) if first else {},
    )


class NbgraderReader:
    def __init__(self, settings: dict[str, Any]) -> None:
        def markers(owner: str, name: str, words: str) -> tuple[str, ...]:
            keys = ((f"{owner}.{at}_{name}_delimeter", at.upper()) for at in ("begin", "end"))
            return tuple(str(settings.get(key) or f"{at} {words}") for key, at in keys)

        self._solution = markers("ClearSolutions", "solution", "SOLUTION")
        self._hidden = markers("ClearHiddenTests", "test", "HIDDEN TESTS")
        self._scheme = markers("ClearMarkScheme", "mark_scheme", "MARK SCHEME")
        stub = settings.get("ClearSolutions.code_stub")
        self._code_stub = str(as_mapping(stub).get("python", _CODE_STUB))
        self._text_stub = str(settings.get("ClearSolutions.text_stub", "YOUR ANSWER HERE"))
        self.cells = CellList()
        self.questions: list[Question] = []
        self.notes: list[str] = []
        self.first_autotest: SourceCell | None = None
        self._grade_ids: set[str] = set()
        self._question_ids: set[str] = set()
        self._answers: list[str] = []  # Those that the next test cell is about.
        self._are_answers_tested = False
        self._is_after_task = False

    def read(self, cell: SourceCell) -> None:
        metadata = _metadata(cell)
        is_graded, is_solution, is_locked, is_task = (bool(metadata.get(each)) for each in _KINDS)
        grade_id = self._grade_id(cell) if any(metadata.get(each) for each in _KINDS) else ""
        is_test = is_graded and cell.kind == "code" and not is_solution
        if is_test and (text := autotests.numbered(cell)) != cell.text:
            cell, self.first_autotest = replace(cell, text=text), self.first_autotest or cell
        scheme = self._cut(cell, cell.text, self._scheme)
        hidden = self._cut(cell, scheme.outside, self._hidden)
        stub = self._code_stub if cell.kind == "code" else self._text_stub
        solution = self._cut(cell, hidden.outside, self._solution, stub)
        starter = stub if is_solution and not solution.inside else solution.outside

        role: Role = "test" if is_test else "answer" if is_solution or solution.inside else "given"
        if hidden.inside and not is_test:
            self.notes.append(f"cell {cell.number}: it is no test cell, so hidden tests never run")
        locked = role != "answer" and (is_locked or is_graded)
        text = starter if is_test else solution.whole
        name = self.cells.add(cell, role, text, starter, grade_id=grade_id, locked=locked)
        if role == "answer" and cell.kind == "code":
            self._answers = [name] if self._are_answers_tested else [*self._answers, name]
            self._are_answers_tested = False
        if not (is_graded or is_task):
            return

        # The first versions of nbgrader took no points as 0.
        points = metadata.get("points")
        points = cell.points(points if metadata.get("schema_version") else points or 0)
        question = Question(unused(question_id(grade_id), self._question_ids), points, (name,))
        if is_test:
            self._add_tested(question, cell, hidden)
        else:
            self._add_manual(question, "\n\n".join(scheme.inside), is_task)

    def _add_tested(self, question: Question, cell: SourceCell, hidden: Cut) -> None:
        name, place = question.id, question.answers[0]
        whole = CellTest(name, place, cell.number, "cell", hidden.whole, question.points, False)
        tests = [whole]
        if any(each.strip() for each in hidden.inside):
            visible = [replace(whole, code=hidden.outside, points=0)] * _is_code(hidden.outside)
            tests = [*visible, replace(whole, id=f"{name}-hidden", hidden=True)]
        self.questions.append(replace(question, answers=tuple(self._answers), tests=tuple(tests)))
        self._are_answers_tested, self._is_after_task = True, False

    def _add_manual(self, question: Question, scheme: str, is_task: bool) -> None:
        if self._is_after_task and not question.points and not is_task:
            task = self.questions[-1]  # The task has the points, and this is where it is answered.
            self.questions[-1] = replace(task, answers=task.answers + question.answers)
            return
        rubric = _rubric(scheme, question.points)
        self.questions.append(replace(question, manual=True, mark_scheme=scheme, rubric=rubric))
        self._is_after_task = is_task

    def _grade_id(self, cell: SourceCell) -> str:
        metadata = _metadata(cell)
        name = str(metadata.get("grade_id") or "").encode(errors="ignore").decode()
        if not name and (metadata.get("grade") or metadata.get("task")):
            raise cell.mistake("it is graded, but has no grade_id. Give it an ID")
        if name in self._grade_ids:
            raise cell.mistake(f"an earlier cell has the ID {name!r:.70} too. Give each its own")
        self._grade_ids.update(filter(None, [name]))
        return name

    def _cut(self, cell: SourceCell, text: str, markers: tuple[str, ...], stub: str = "") -> Cut:
        begin, end = markers
        whole: list[str] = []
        outside: list[str] = []
        inside: list[str] = []
        begun_at: int | None = None
        for line in text.split("\n"):
            if _marks(line, begin):
                if begun_at is not None:
                    raise cell.mistake(f"{begin} comes twice. Add {end} between")
                begun_at, indent = len(whole), line[: len(line) - len(line.lstrip())]
                outside += [indent + each for each in stub.splitlines()]
            elif not _marks(line, end):
                whole.append(line)
                outside += [line] * (begun_at is None)
            elif begun_at is not None:
                inside.append("\n".join(whole[begun_at:]))
                begun_at = None
            elif not inside and not stub:
                # nbgrader would release it all, though the author probably misspelt a marker.
                self.notes.append(f"cell {cell.number}: all before its {end} is withheld")
                inside, outside = ["\n".join(whole)], []
        if begun_at is not None:
            raise cell.mistake(f"{begin} is never closed. Add a line with {end}")
        return Cut("\n".join(whole), "\n".join(outside), inside)


def _metadata(cell: SourceCell) -> dict[str, Any]:
    return as_mapping(cell.metadata.get("nbgrader"))


def _marks(line: str, marker: str) -> bool:
    """A comment that is only the marker counts in any case, so that a slip gives nothing away."""
    is_comment = line.lstrip().startswith("#")
    return marker in line or (is_comment and line.strip("#= \t").upper().split() == marker.split())


def _is_code(text: str) -> bool:
    """Whether it has more than comments and strings. An autotest is a comment."""
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        values = (getattr(each, "value", None) for each in ast.parse(text).body)
        return "AUTOTEST" in text or not all(isinstance(each, ast.Constant) for each in values)
    return True


def _rubric(scheme: str, total: float) -> tuple[tuple[str, float], ...]:
    """The items of a list that each name their points, as in "- The axes have labels: 1 point"."""
    items = ((line.strip(), _POINTS.findall(line)) for line in _LIST_ITEM.findall(scheme))
    rubric = tuple((line, float(found[0])) for line, found in items if len(found) == 1)
    points = [each for _, each in rubric]
    return rubric if all(points) and math.isclose(sum(points), total) else ()
