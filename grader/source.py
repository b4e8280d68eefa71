"""Read Python source without running it: its blocks, definitions and imports.

Students' code may not parse and has not been sandboxed yet, so patterns read it, not `ast`.
They must take linear time, and work on Python 3.10, since the students' checker ships this file.
"""

import re
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import NamedTuple, TypeVar

Node = TypeVar("Node")

_LONG_STRING = "|".join(
    rf"{q}{q}{q}[^{q}\\]*(?:(?:\\.|{q}(?!{q}{q}))[^{q}\\]*)*{q}{q}{q}" for q in "'\""
)
_SHORT_STRING = "|".join(rf"{q}[^{q}\\\n]*(?:\\.[^{q}\\\n]*)*{q}?" for q in "'\"")
STRING = f"{_LONG_STRING}|{_SHORT_STRING}"
_TEXT = re.compile(rf"(?s){STRING}|#[^\n]*|\\.")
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
    )""",
    re.VERBOSE | re.MULTILINE,
)
WRITES_A_MODULE = re.compile(r"\s*%%(?:write)?file +(\S+\.py) *\n")
_RUN = re.compile(r"""(?m)^[ \t]*%run +(?:-i +)?('[^'\n]+'|"[^"\n]+"|\S+)""")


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


def imports(source: str) -> dict[str, set[str]]:
    """Each imported module, by its name as written, with the names that are taken from it."""
    found: dict[str, set[str]] = {}
    for script in _RUN.findall(without_comments(source)):
        found[script.strip("'\"").removesuffix(".py").replace("/", ".")] = {"*"}
    for match in _IMPORT.finditer(without_strings_and_comments(source).replace("\\\n", " ")):
        if module := match["module"]:
            found.setdefault(module, set()).update(_listed(match["names"]))
        else:
            for module in _listed(match["modules"]):
                found.setdefault(module, set())
    return found


def reachable(start: Iterable[Node], leads_to: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """These names or modules, and then all that they use, directly or not."""
    found = list(seen := dict.fromkeys(start))
    for each in found:
        found += (new := dict.fromkeys(other for other in leads_to(each) if other not in seen))
        seen |= new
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
