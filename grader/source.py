"""Read scripts and notebooks without running them: their cells, blocks, definitions and imports.

Students' code may not parse and has not been sandboxed yet, so patterns read it, not `ast`.
They must take linear time, and work on Python 3.10, since the students' checker ships this file.
"""

import json
import re
from itertools import accumulate
from math import inf
from typing import Any, NamedTuple

from grader.files import NotText, decode
from grader.results import Cell

_NOTEBOOK = re.compile(rb'\{\s*"(cells|metadata|nbformat|nbformat_minor|worksheets)"\s*:')
_CODING = re.compile(r"\A((?:[ \t]*(?:#.*)?\r?\n)?[ \t]*#.*?coding[:=][ \t]*)([-\w.]+)", re.ASCII)
_LONG_STRING = "|".join(
    rf"{q}{q}{q}[^{q}\\]*(?:(?:\\.|{q}(?!{q}{q}))[^{q}\\]*)*{q}{q}{q}" for q in "'\""
)
_SHORT_STRING = "|".join(rf"{q}[^{q}\\\n]*(?:\\.[^{q}\\\n]*)*{q}?" for q in "'\"")
_TEXT = re.compile(rf"(?s){_LONG_STRING}|{_SHORT_STRING}|#[^\n]*|\\.")
"""A string, a comment or an escaped character."""
_TOKEN = re.compile(_TEXT.pattern + r"|[][(){}\n]|^(?:def|class|import)\b", re.MULTILINE)
_CONTINUES = re.compile(r"\s|$|#|[])}]|\.\.\. |(?:else|elif|except|finally)\b")
_DEFINITION = re.compile(r"(?:@.*?^)?(?:async\s+)?(?:def|class)\s+(\w+)", re.DOTALL | re.MULTILINE)
_TARGET = r"[\s(\[*]*\w+[\s)\]]*"
_ASSIGNMENT = re.compile(
    rf"(?:{_TARGET}(?:,{_TARGET})*(?:,[\s)\]]*)?=(?!=))+|(?!try\b)\w+(?= *:[^=\n]+=(?!=))"
)
_IMPORT = re.compile(
    r"""(?:^|[;:])[ \t]*(?:
        from[ \t]+(?P<module>[\w.]+)[ \t]*\bimport\b[ \t]*(?P<names>\([\w\s,]*|[^;\n]*)
        | import[ \t]+(?P<modules>[^;\n]*)
        | %run[ ]+(?:-i[ ]+)?(?P<script>\S+)
    )""",
    re.VERBOSE | re.MULTILINE,
)


class Block(NamedTuple):
    """A top-level statement, with the comments above it."""

    line: int
    text: str

    @property
    def names(self) -> list[str]:
        """What it defines with `def`, `class` or `=`."""
        code = without_strings_and_comments(self.text).lstrip("\n")
        if definition := _DEFINITION.match(code):
            return [definition[1]]
        targets = _ASSIGNMENT.match(code)
        return re.findall(r"\w+", targets[0]) if targets else []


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
    source = entry.get("source") or entry.get("input")
    lines = source if isinstance(source, list) else [source]
    lines = [line for line in lines if isinstance(line, str)]
    ends_dropped = is_old and lines and not lines[0].endswith(("\n", "\r"))  # Early IPython did so.
    text = _tidy(("\n" if ends_dropped else "").join(lines))
    if kind == "code":
        return Cell(number, "code", text)
    if kind == "heading":
        return Cell(number, "markdown", "# " + text.replace("\n", " "))
    return Cell(number, "markdown", text) if kind in ("markdown", "html") else None


def script_cells(source: str) -> list[Cell]:
    """A script is run as a notebook with a cell for each block."""
    blocks = enumerate(split_blocks(source), 1)
    return [Cell(number, "code", block.text, block.line) for number, block in blocks]


def block_at(cell: Cell, line: int) -> Block:
    """The block that holds a line, numbered from the cell's `first_line`."""
    above = [each for each in split_blocks(cell.source) if each.line <= line - cell.first_line + 1]
    return above[-1] if above else Block(1, "")


def imports(source: str) -> dict[str, set[str]]:
    """Each imported module, by its name as written, with the names that are taken from it."""
    found: dict[str, set[str]] = {}
    source = re.sub(r"""(?m)^([ \t]*%run +(?:-i +)?)(['"])(\S+)\2""", r"\1\3", source)  # Unquote.
    for match in _IMPORT.finditer(without_strings_and_comments(source).replace("\\\n", " ")):
        if script := match["script"]:
            found.setdefault(script.removesuffix(".py").replace("/", "."), set()).add("*")
        elif module := match["module"]:
            found.setdefault(module, set()).update(_listed(match["names"]))
        else:
            for module in _listed(match["modules"]):
                found.setdefault(module, set())
    return found


def _listed(names: str) -> list[str]:
    """`a.b` and `d`, for `a.b as c, d`."""
    return re.findall(r"(?:^|[,(])\s*([\w.*]+)", names)


def split_blocks(source: str) -> list[Block]:
    lines = source.split("\n")
    enclosed = _enclosed_lines(source)
    starts = []
    decorated = False
    for index, line in enumerate(lines):
        if enclosed[index] or _CONTINUES.match(line):
            continue
        if not decorated:
            start = index
            while start and lines[start - 1].startswith("#") and not enclosed[start - 1]:
                start -= 1
            starts.append(start)
        decorated = line.startswith("@")
    if not starts or starts[0]:
        starts.insert(0, 0)
    ends = [*starts[1:], len(lines)]
    blocks = (
        (start + 1, "\n".join(lines[start:end])) for start, end in zip(starts, ends, strict=True)
    )
    return [Block(first_line, text) for first_line, text in blocks if text.strip()]


def _enclosed_lines(source: str) -> list[int]:
    """Non-zero for each line that begins inside a string or a bracket that is later closed."""
    steps = [0] * (source.count("\n") + 2)
    opened: list[int] = []
    line = 0
    for token in _TOKEN.findall(source):
        since = line
        line += token.count("\n")
        if token == "\n":
            continue
        if token in ("(", "[", "{"):
            opened.append(line)
        elif token in ("def", "class", "import"):
            opened.clear()  # No bracket can hold these, so any that is open was never closed.
        elif token in (")", "]", "}") and opened:
            since = opened.pop()
        steps[since + 1] += 1
        steps[line + 1] -= 1
    return list(accumulate(steps))


def without_comments(source: str) -> str:
    return _TEXT.sub(lambda token: "" if token[0][0] == "#" else token[0], source)


def without_strings_and_comments(source: str) -> str:
    return _TEXT.sub(lambda token: "" if token[0][0] in "'\"#" else token[0], source)
