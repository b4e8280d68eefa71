"""Find the blocks of an Otter master, in today's format or in that of Otter 3 and before.

Today's marks each block with a cell at both ends. The older one has a fenced `BEGIN QUESTION` in
the question's text, then one answer, then cells that start with a comment such as `# TEST`.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from grader.master.source import SourceCell, read_yaml

_BOUNDARY = re.compile(r"(?i)#\s+(begin|end)\s+(question|prompt|solution|tests)")
_CONFIG = re.compile(r"(?i)#\s+assignment\s+config")
_IGNORED = re.compile(r"(?i)##\s*ignore\s*##|#\s*ignore")
_FENCED = re.compile(r"(?ms)^[ \t]*```otter[ \t]*\n(.*?)^[ \t]*```[ \t]*$")
_OLD_FENCED = re.compile(
    r"(?ms)^[ \t]*```[ \t]*\n[ \t]*BEGIN (QUESTION|ASSIGNMENT)[ \t]*\n(.*?)^[ \t]*```[ \t]*$"
)
_OLD_TEST = re.compile(r'(?i)##?\s*(hidden\s*)?test\b|"""\s*#\s*BEGIN\s*TEST\s*CONFIG')
_OLD_SOLUTION = re.compile(r"(?im)^(<strong>|\*\*)solution:?(</strong>|\*\*)")


@dataclass
class QuestionBlock:
    start: SourceCell
    config: dict[str, Any]
    cells: list[tuple[str, SourceCell]] = field(default_factory=list)
    """Each with the innermost block that it is in: question, prompt, solution or tests."""


@dataclass
class Outline:
    config: dict[str, Any] = field(default_factory=dict)
    config_cell: SourceCell = field(default_factory=lambda: SourceCell(1, "raw", ""))
    parts: list[SourceCell | QuestionBlock] = field(default_factory=list)
    is_old: bool = False


def is_otter(cells: list[SourceCell]) -> bool:
    return any(map(_boundary, _unfenced(cells))) or any(map(_old_settings, cells))


def read_outline(cells: list[SourceCell]) -> Outline:
    kept = [cell for cell in _unfenced(cells) if not _IGNORED.match(cell.text)]
    return _outline(kept) if any(map(_boundary, kept)) else _old_outline(kept)


def _unfenced(cells: list[SourceCell]) -> Iterator[SourceCell]:
    """Colab has no raw cells, so a fenced `otter` block in Markdown stands for one."""
    for cell in cells:
        pieces = _FENCED.split(cell.text) if cell.kind == "markdown" else []
        if len(pieces) < 2:
            yield cell
            continue
        for index, piece in enumerate(pieces):
            if text := piece.strip("\n") if piece.strip() else "":
                yield replace(cell, kind="raw" if index % 2 else "markdown", text=text, id="")


def _boundary(cell: SourceCell) -> tuple[str, ...]:
    found = _BOUNDARY.match(cell.text.lstrip()) if cell.kind == "raw" else None
    return (found[1].upper(), found[2].lower()) if found else ()


def _outline(cells: list[SourceCell]) -> Outline:
    outline = Outline()
    opened: list[tuple[str, SourceCell]] = []
    for cell in cells:
        edge, block = _boundary(cell) or ("", "")
        inner = opened[-1][0] if opened else ""
        if cell.kind == "raw" and _CONFIG.match(cell.text.lstrip()):
            outline.config, outline.config_cell = outline.config | read_yaml(cell.text, cell), cell
        elif edge == "END" and block == inner:
            opened.pop()
        elif edge == "BEGIN" and inner == ("" if block == "question" else "question"):
            opened.append((block, cell))
            if block == "question":
                outline.parts.append(QuestionBlock(cell, read_yaml(cell.text, cell)))
        elif edge and opened and (edge == "BEGIN" or block in dict(opened)):
            raise _never_closed(*opened[-1])
        elif edge:
            lacking = block if edge == "END" else "question"
            raise cell.mistake(f"no `# BEGIN {lacking.upper()}` comes before it. Add that raw cell")
        elif opened and isinstance(question := outline.parts[-1], QuestionBlock):
            question.cells.append((inner, cell))
        else:
            outline.parts.append(cell)
    if opened:
        raise _never_closed(*opened[-1])
    return outline


def _never_closed(block: str, cell: SourceCell) -> ValueError:
    return cell.mistake(f"this block is never closed. Add a raw cell with `# END {block.upper()}`")


def _old_settings(cell: SourceCell) -> re.Match[str] | None:
    return _OLD_FENCED.search(cell.text) if cell.kind == "markdown" else None


def _old_outline(cells: list[SourceCell]) -> Outline:
    outline = Outline(is_old=True)
    question: QuestionBlock | None = None  # The last one, which later tests belong to.
    awaits_answer = False
    for cell in cells:
        settings = _old_settings(cell)
        is_solution = cell.kind == "markdown" and _OLD_SOLUTION.search(cell.text)
        if settings and settings[1] == "ASSIGNMENT":
            outline.config, outline.config_cell = read_yaml(settings[2], cell), cell
        elif settings:
            question, awaits_answer = QuestionBlock(cell, read_yaml(settings[2], cell)), True
            outline.parts.append(question)
            if text := cell.text.replace(settings[0], "").strip():
                question.cells.append(("question", replace(cell, text=text)))
        elif cell.kind == "code" and _OLD_TEST.match(cell.text):
            if not question:
                raise cell.mistake("this test comes before any question. Move it below one")
            # Otter would refuse cells between an answer and its tests, but their sense is plain.
            while isinstance(between := outline.parts[-1], SourceCell):
                at = sum(each.number < between.number for _, each in question.cells)
                question.cells.insert(at, ("question", between))
                outline.parts.pop()
            question.cells.append(("tests", cell))
            awaits_answer = False
        elif question and awaits_answer:
            awaits_answer = cell.kind != "code" and not is_solution
            prose = "prompt" if question.config.get("manual") else "question"
            question.cells.append((prose if awaits_answer else "solution", cell))
        elif is_solution:
            unmarked = {"name": f"cell-{cell.number}", "manual": True, "points": 0}
            outline.parts.append(QuestionBlock(cell, unmarked, [("solution", cell)]))
            question = None
        else:
            outline.parts.append(cell)
    return outline
