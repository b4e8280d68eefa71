"""Cut Python source into its top-level blocks, whether or not it parses."""

import re
from itertools import accumulate

_LONG_STRING = r"""'''(?:[^'\\]|\\.|'(?!''))*+'''|\"\"\"(?:[^"\\]|\\.|"(?!""))*+\"\"\"|"""
_OTHER_TOKENS = r"""
    '(?:[^'\\\n]|\\.)*+'? | "(?:[^"\\\n]|\\.)*+"? | \#[^\n]* | \\.
    | [][(){}\n] | ^(?:def|class|import)\b
"""
_TOKEN = re.compile(_LONG_STRING + _OTHER_TOKENS, re.VERBOSE | re.DOTALL | re.MULTILINE)
_CONTINUES = re.compile(r"\s|$|#|[])}]|\.\.\. |(?:else|elif|except|finally)\b")


def split_blocks(source: str) -> list[tuple[int, str]]:
    """Each block's first line number and text. Comments go with the block below them."""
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
    return [(first_line, text) for first_line, text in blocks if text.strip()]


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
