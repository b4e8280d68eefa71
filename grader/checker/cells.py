"""A student's file as cells, with no help from nbformat or IPython, which they may not have."""

import codecs
import json
import re
from contextlib import suppress
from pathlib import Path

from grader.checker.problem import CheckerError
from grader.messages import say
from grader.results import Cell
from grader.source import split_blocks

# What IPython's own syntax comes to, as far as a student's answers can depend on it.
_IPYTHON = [
    (r"\A\s*%%(?s:.*)", ""),
    (r"^([ \t]*)%time +", r"\1"),
    (r"^%run +(?:-i +)?(\w+)(?:\.py)? *$", r"from \1 import *"),
    (r"^([ \t]*\w+ *= *)[!%].*", r"\1[]"),
    (r"^([ \t]*)(?:![^=].*|%[a-z].*|\?.*|[\w.]+\?\??|(?:pip|conda) +\w.*)$", r"\1pass"),
]


def read_bytes(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        raise CheckerError(say("checker.no_file", name=str(file))) from None


def read_cells(file: Path) -> tuple[list[Cell], bool]:
    """The code cells, and whether the file is a script."""
    text = as_text(read_bytes(file))
    is_notebook = bool(re.match(r'\s*\{\s*"', text))
    if not (is_notebook or re.search(r"\.py(\.txt)?$", file.name.lower())):
        raise CheckerError(say("checker.not_code", name=file.name))
    if not is_notebook:
        blocks = enumerate(split_blocks(text), 1)
        return [Cell(number, "code", block, line) for number, (line, block) in blocks], True
    try:
        return [
            Cell(number, "code", _tidy("".join(cell.get("source") or "")))
            for number, cell in enumerate(json.loads(text, strict=False)["cells"], 1)
            if cell.get("cell_type", "code") == "code"
        ], False
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise CheckerError(say("checker.not_code", name=file.name)) from None


def as_text(data: bytes) -> str:
    """In the place of `grader.text`, which needs a package that students do not have."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if is_wide else ("utf-8-sig", "cp949"):
        with suppress(UnicodeError):
            return _tidy(data.decode(encoding))
    return _tidy(data.decode("cp1252", "replace"))


def translate(source: str) -> str:
    source = source.lstrip("\n")
    for pattern, plain in _IPYTHON:
        source = re.sub(pattern, plain, source, flags=re.MULTILINE)
    return source


def _tidy(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text).replace("\0", "")
