"""Read a notebook's or a script's bytes into cells, however the file was saved.

The students' checker ships this file, so it must work on Python 3.10.
"""

import json
import re
from math import inf
from typing import Any

from grader.files import NotText, decode
from grader.results import Cell
from grader.source import Block, split_blocks

_NOTEBOOK = re.compile(rb'\{\s*"(cells|metadata|nbformat|nbformat_minor|worksheets)"\s*:')
_CODING = re.compile(r"\A((?:[ \t]*(?:#.*)?\r?\n)?[ \t]*#.*?coding[:=][ \t]*)([-\w.]+)", re.ASCII)


def read_cells(data: bytes) -> list[Cell]:
    """The cells of a notebook or a script. Raises ValueError for a damaged notebook."""
    text = source_text(data)
    return notebook_cells(text) if is_notebook(data) else script_cells(text)


def is_notebook(data: bytes) -> bool:
    """Whether it starts like one, in any encoding. It may still be damaged."""
    head = data[:20_000].replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe").lstrip()
    return bool(_NOTEBOOK.match(head)) or (head.startswith(b"{") and b'"cell_type"' in data)


def source_text(data: bytes) -> str:
    """A notebook's JSON, or a script's code with Unix line ends. A coding line is obeyed."""
    encoding: str = json.detect_encoding(data)  # Tells UTF-8 from UTF-16, by the first bytes.
    if encoding.startswith("utf-8"):
        data = data.replace(b"\0", b"")
        declared = _CODING.match(data[:500].decode("latin-1"))
        encoding = declared[2] if declared and not data.isascii() else encoding
    try:
        text = decode(data, encoding)
    except NotText:  # A stray byte in a comment must not cost the whole file.
        text = data.decode("utf-8-sig", errors="replace")
    return text if is_notebook(data) else _tidy(text)


def as_utf8(source: str) -> bytes:
    """A script as a file that Python can import, whatever its coding line said."""
    return (_CODING.sub(r"\1utf-8", source[:500]) + source[500:]).encode()


def cell_text(value: object, between: str = "") -> str:
    """Of what nbformat saves as a string or as a list of lines."""
    lines = value if isinstance(value, list) else [value]
    return _tidy(between.join(each for each in lines if isinstance(each, str)))


def _tidy(text: str) -> str:
    """With Unix line ends, and no lone surrogates or nulls, which Python cannot compile."""
    text = text.encode(errors="ignore").decode("utf-8-sig").replace("\0", "")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def notebook_cells(text: str, max_cells: float = inf) -> list[Cell]:
    """The code and markdown cells, in nbformat 3 or 4. Only their type and source need be valid.

    Raises ValueError if the notebook is damaged, and OverflowError past `max_cells`.
    """
    try:
        notebook = json.loads(text, strict=False)
        is_old = "cells" not in notebook
        sheets = notebook["worksheets"] if is_old else [notebook]
        entries = [entry for sheet in sheets for entry in sheet["cells"]]
    except (RecursionError, LookupError, TypeError) as error:
        raise ValueError("not a notebook") from error
    if len(entries) > max_cells:
        raise OverflowError("too many cells")
    cells = (_cell(number, entry, is_old) for number, entry in enumerate(entries, 1))
    return [cell for cell in cells if cell]


def _cell(number: int, entry: Any, is_old: bool) -> Cell | None:
    entry = entry if isinstance(entry, dict) else {}
    kind = str(entry.get("cell_type") or "code").lower()
    source: Any = entry.get("source") or entry.get("input")
    has_lines = is_old and isinstance(source, list)
    ends_dropped = has_lines and not cell_text(source[:1]).endswith("\n")  # Early IPython did so.
    text = cell_text(source, "\n" if ends_dropped else "")
    if kind == "code":
        return Cell(number, "code", text)
    if kind == "heading":
        return Cell(number, "markdown", "# " + text.replace("\n", " "))
    return Cell(number, "markdown", text) if kind in ("markdown", "html") else None


def script_cells(source: str) -> list[Cell]:
    """A script is run as a notebook with a cell for each block."""
    blocks = enumerate(split_blocks(source), 1)
    return [Cell(number, "code", block.text, block.line) for number, block in blocks]


def program_text(cells: list[Cell], is_script: bool) -> list[str]:
    """A script's blocks as one text again, each at its own line, or a notebook's code cells."""
    if not is_script:
        return [cell.source for cell in cells if cell.kind == "code"]
    lines: list[str] = []
    for cell in cells:
        lines += [""] * (cell.first_line - 1 - len(lines)) + cell.source.split("\n")
    return ["\n".join(lines)]


def block_at(cell: Cell, line: int) -> Block:
    """The block that holds a line, numbered from the cell's `first_line`."""
    above = [each for each in split_blocks(cell.source) if each.line <= line - cell.first_line + 1]
    return above[-1] if above else Block(1, "")
