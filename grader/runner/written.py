"""Find the answers that people mark: cells of a notebook, and strings that did not survive."""

import base64
import binascii
import posixpath
import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from hashlib import sha256
from urllib.parse import unquote

from grader.intake.details import CellDetails
from grader.master.model import Master, Question
from grader.results import Cell, ExerciseResult, Output
from grader.runner.matching import Match, pieces_of, plain_text
from grader.runner.outputs import image_kind
from grader.runner.places import Arrangement

MAX_WRITTEN = 20_000
MAX_PICTURE_BYTES = 12_000_000
"""For all of one submission's pasted pictures."""
_MOST_CELLS, _MOST_PICTURES = 40, 20

_PICTURE = re.compile(
    r"!\[(?P<words>[^\]\n]{0,300})\]\(\s{0,9}<?(?P<link>[^\n<>\"'()]++(?:\(\d{1,3}\)[^\n<>\"'()]*+)?)"
    r">?(?:\s{0,9}\"[^\"\n]{0,300}\")?\)"
    r"|<img\s[^<>]{0,300}?\bsrc=[\"']?(?P<source>[^\n<>\"']++)[^<>]{0,300}>"
)
# What our release and Otter's add to the master's cells.
_TOOL_CELL = re.compile(
    r"(?m)^(?:import otter|grader\.(?:check_all|export)\(|check\(\)|.*\bset_up\b)"
)
_OURS = re.compile(r"id:grader-\d+$")
_OTTER_PROSE = re.compile(r"(?m)^## Submission\n\nMake sure you|^To double-check your work, the")
_ASSIGNED = re.compile(r"(?m)^[ \t]*(\w{1,100})[ \t]*(?::[ \t]*str[ \t]*)?=(?!=)")
_STRING_OPENING = re.compile(r"""\A\s*\(?\s*(?:None\b|[rfu]{1,2}(?=['"]))?""")


class WrittenAnswers:
    """Those in one student's copy of a master notebook."""

    def __init__(self, master: Master, arrangement: Arrangement, cells: list[Cell]) -> None:
        """`cells` are the student's, with their outputs. They get their pictures here."""
        self._master, self._matches = master, arrangement.matches
        self._work, self._details = arrangement.work, arrangement.details
        self._cells = {cell.number: cell for cell in cells}
        self._index = {cell.id: at for at, cell in enumerate(master.cells)}
        self._released = [plain_text(cell.starter or "") for cell in master.cells]
        self._room = MAX_PICTURE_BYTES
        self._with_pictures: set[int] = set()

    def code_of(self, question: Question) -> list[int]:
        """The numbers of the cells that hold the answer to a tested question."""
        answers = {self._index[each] for each in question.answers}
        untouched = [each.cell.number for each in self._matches if each.origin in answers]
        numbers = [] if self._work.is_script else self._numbers(question) or untouched[:_MOST_CELLS]
        return [number for number in numbers if self._cells[number].kind == "code"]

    def _numbers(self, question: Question) -> list[int]:
        """Of the cells in which the student answered it, or added something below the answer."""
        answers = [self._index[each] for each in question.answers]
        found = {match.cell.number for index in answers for match in self._answering(index)}
        return sorted(found)[:_MOST_CELLS]

    def read(self, question: Question, result: ExerciseResult) -> None:
        """An answer that may be anywhere in the submission goes to a person too."""
        cells = [self._cells[number] for number in self._numbers(question)]
        if cells and not self._work.is_script:
            for cell in cells:
                self._add_pictures(cell)
            record(result, cells)
        elif not self._is_left_blank(question) and any(map(self._is_students, self._matches)):
            result.written, result.outcome = _digest(self._work.cells), "failed"
            result.is_anywhere = True

    def _answering(self, index: int) -> Iterator[Match]:
        present = {each.origin for each in self._matches if each.origin is not None}
        own = [each for each in self._matches if each.origin == index and not self._is_stub(each)]
        yield from own if self._master.cells[index].role == "answer" else ()
        # It may be below its cell, or in the place of the question's.
        section = max((each for each in present if each <= index), default=None)
        latest = -1
        found = False
        for match in self._matches if section is not None else ():
            latest = max(match.copies, default=-1 if match.origin is not None else latest)
            if match.section == section and match.origin is None and latest < index:
                found |= self._is_students(match)
                yield from [match] * self._is_students(match)
        if not (own or found):
            above = (each for each in self._matches if each.origin in (index - 1, index))
            yield from (it for it in above if it.cell.kind == "markdown" and self._is_edited(it))

    def _is_left_blank(self, question: Question) -> bool:
        """Whether its cells are there, and as they were released. A task has no cell to fill."""
        answers = {self._index[each] for each in question.answers}
        blank = {each.origin for each in self._matches if self._is_stub(each)}
        cells = {index for index in answers if self._master.cells[index].role == "answer"}
        return bool(cells) and cells <= blank and not self._work.is_script

    def _is_students(self, match: Match) -> bool:
        if match.origin is None:
            is_a_tool = match.cell.kind == "code" and _TOOL_CELL.search(match.cell.source)
            is_a_tool = is_a_tool or _OTTER_PROSE.search(match.cell.source)
            details = self._details.get(match.cell.number)
            is_ours = any(map(_OURS.match, details.labels if details else ()))
            return not (match.copies or is_a_tool or is_ours or self._is_stub(match))
        return self._master.cells[match.origin].role == "answer" and not self._is_stub(match)

    def _is_edited(self, match: Match) -> bool:
        given = self._master.cells[match.origin or 0]
        return given.role == "given" and not given.locked and not self._is_stub(match)

    def _is_stub(self, match: Match) -> bool:
        """Whether it has nothing that the release did not have."""
        text = plain_text(match.cell.source)
        if match.origin is None:
            return not text or text in self._released
        return text in ("", self._released[match.origin])

    def _add_pictures(self, cell: Cell) -> None:
        """Each becomes one of the cell's outputs, which its text names as `attachment:N`."""
        if cell.kind != "markdown" or cell.number in self._with_pictures:
            return
        self._with_pictures.add(cell.number)
        details, outputs = self._details.get(cell.number), list[Output]()

        def take(found: re.Match[str]) -> str:
            data = self._picture((found["link"] or found["source"]).strip(), details)
            kind, words = image_kind(data), found["words"] or ""
            if not kind or len(data) > self._room or len(outputs) >= _MOST_PICTURES:
                return f"![{words}](unread)"
            self._room -= len(data)
            outputs.append(Output(kind, base64.b64encode(data).decode()))
            return f"![{words}](attachment:{len(outputs) - 1})"

        source = _PICTURE.sub(take, details.source if details else cell.source)
        cell.source = source[:MAX_WRITTEN].encode(errors="ignore").decode().replace("\r\n", "\n")
        cell.outputs = outputs

    def _picture(self, link: str, details: CellDetails | None) -> bytes:
        if link.startswith("data:"):
            return _decoded(link.partition(";base64,")[2])
        if link.startswith("attachment:") and details:
            name = link.removeprefix("attachment:")
            bundle = details.attachments.get(name) or details.attachments.get(unquote(name))
            return _decoded(next(iter(bundle.values()), "")) if isinstance(bundle, dict) else b""
        path = posixpath.normpath(posixpath.join(self._work.folder, unquote(link[:1000])))
        return self._work.files.get(path, b"")


def _decoded(text: object) -> bytes:
    try:
        return base64.b64decode("".join(text) if isinstance(text, list | str) else "")
    except (binascii.Error, ValueError, TypeError):
        return b""


def record(result: ExerciseResult, cells: Sequence[Cell]) -> None:
    """Two answers have the same `written` only if they also show the same."""
    text = "\n\n".join(cell.source.strip() for cell in cells)
    result.answer_cells = [cell.number for cell in cells]
    result.written, result.outcome = f"{text[:MAX_WRITTEN]}\n({_digest(cells)})", "failed"


def _digest(cells: Sequence[Cell]) -> str:
    shown = [[cell.source.strip(), *(each.content for each in cell.outputs)] for cell in cells]
    return sha256(repr(shown).encode()).hexdigest()[:12]


def recover_string(name: str, asked: list[str], cells: list[Cell], result: ExerciseResult) -> None:
    """Show the marker the code of an answer that the student began, and Python did not get whole.

    `asked` are all the names that the assignment asks for.
    """
    found: list[Cell] = []
    is_open = False
    for cell in cells:
        assigned = list(_ASSIGNED.finditer(cell.source))
        is_garbled = any(each.kind == "syntax" for each in cell.incidents)
        if own := [each for each in assigned if _means(each[1], name, asked)]:
            is_open, rest = True, cell.source[own[-1].end() :]
            # Where Python could read the cell, only this one statement is the answer.
            is_sound = cell.kind == "code" and not is_garbled
            if (is_garbled or not result.written) and _has_words(rest, is_sound):
                found.append(cell)
        elif is_open := is_open and is_garbled and not assigned:
            found.append(cell)  # In a script, the text after a stray quote is a cell of its own.
    if found:
        record(result, found[:_MOST_CELLS])


def _means(found: str, name: str, asked: list[str]) -> bool:
    if found in asked:
        return found == name
    return get_close_matches(found.lower(), map(str.lower, asked), 1, 0.8) == [name.lower()]


def _has_words(rest: str, is_sound: bool) -> bool:
    value = _STRING_OPENING.sub("", rest)
    if is_sound:
        value = "".join(each.key for each in pieces_of(f"_ = {value}")[:1])[2:]
    return bool(re.search(r"\w", value))
