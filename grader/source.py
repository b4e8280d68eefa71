"""Read Python source without running it: its top-level blocks, and what they define and import.

Students' code may not parse and has not been sandboxed yet, so patterns do this, not `ast`.
"""

import re
from itertools import accumulate
from typing import NamedTuple

from grader.results import Cell

_LONG_STRING = "|".join(
    rf"{q}{q}{q}[^{q}\\]*(?:(?:\\.|{q}(?!{q}{q}))[^{q}\\]*)*{q}{q}{q}" for q in "'\""
)
_OTHER_TOKENS = r"""
    | '[^'\\\n]*(?:\\.[^'\\\n]*)*'? | "[^"\\\n]*(?:\\.[^"\\\n]*)*"? | \#[^\n]* | \\.
    | [][(){}\n] | ^(?:def|class|import)\b
"""
_TOKEN = re.compile(_LONG_STRING + _OTHER_TOKENS, re.VERBOSE | re.DOTALL | re.MULTILINE)
_CONTINUES = re.compile(r"\s|$|#|[])}]|\.\.\. |(?:else|elif|except|finally)\b")
_DEFINITION = re.compile(r"(?:@.*?^)?(?:async +)?(?:def|class) +(\w+)", re.DOTALL | re.MULTILINE)
_ASSIGNMENT = re.compile(r"(?:[\w,* ]+=(?!=))+|\([\w,* ]+\) *=(?!=)|\w+(?= *:[^=\n]+=(?!=))")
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


def script_cells(source: str) -> list[Cell]:
    """A script is run as a notebook with a cell for each block."""
    blocks = enumerate(split_blocks(source), 1)
    return [Cell(number, "code", block.text, block.line) for number, block in blocks]


def block_at(cell: Cell, line: int) -> Block:
    """The block that holds a line, counted as a `Place` counts it."""
    above = [each for each in split_blocks(cell.source) if each.line <= line - cell.first_line + 1]
    return above[-1] if above else Block(1, "")


def imports(source: str) -> dict[str, set[str]]:
    """Each imported module, by its name as written, with the names that are taken from it."""
    found: dict[str, set[str]] = {}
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
    """The names in `a.b as c, d`, less the aliases."""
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
    return _TOKEN.sub(lambda token: "" if token[0][0] == "#" else token[0], source)


def without_strings_and_comments(source: str) -> str:
    return _TOKEN.sub(lambda token: "" if token[0][0] in "'\"#" else token[0], source)
