"""Split a cell into its top-level statements, even if the cell as a whole does not parse."""

import ast
import copy
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from textwrap import dedent
from typing import Any

from grader.source import split_blocks

# These magics only time a cell or hide its output, so the cell is run as an ordinary one.
_TRANSPARENT_MAGIC = re.compile(
    r"\A((?:[ \t]*(?:#.*)?\n)*)[ \t]*%%(?:(?:time|prun)\b.*|capture[ \t]*$)", re.MULTILINE
)
_PROMPT = re.compile(r"^(?:In ?\[[\d ]*\]:| +\.{3,}:|>>>|\.\.\.(?= |$)) ?", re.MULTILINE)
_FIRST_PROMPT = re.compile(r"^(?:In ?\[[\d ]*\]:|>>>) ", re.MULTILINE)
_SURE_START = re.compile(r"(?:def|class|import|from) |\w+(?:, *\w+)* = ")
_PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError, RuntimeError)
_TIMEIT = re.compile(r"\A((?:[ \t]*(?:#.*)?\n)*)[ \t]*%%timeit\b(?: +-(?:[nrp] *\d+|[qotc]+))* *")
_AS_A_FUNCTION = "try:\n def _timed(): pass\n _timed()\nfinally:\n del _timed"
# The syntax of newer Pythons.
_OPENING = re.compile(r"""#.*|(?P<prefix>\b(?i:[ftb]r?|r[ftb]?|u))?(?P<quote>\"{3}|'{3}|["'])""")
_IN_FIELD = re.compile(rf"{_OPENING.pattern}|!=|[][(){{}}!:]")
_IN_TEXT = re.compile(r"""\\N\{[\w -]+\}|\\[^{}]|\{\{|\}\}|[{}"'\n]""")
_CONVERSION = re.compile(r"(?:![rsa]\s*)?")
_PARAMETERS = r"\[((?:[^][]|\[(?:[^][]|\[[^][]*\])*\])+)\]"
_GENERIC = re.compile(rf"(?m)^([ \t]*(?:(?:async +)?def|class|type) +\w+ *){_PARAMETERS}")
_ALIAS = re.compile(r"(?m)((?:^|[:;])[ \t]*)type +(?=\w+ *=)")
# Python 2's `except ValueError, e:` is a mistake, so the last name must look like a class.
_BARE_TUPLE = re.compile(r"(?m)^([ \t]*except\*? +)((?:[\w.]+ *, *)+(?:\w+\.)*[A-Z]\w+) *:")
# What students are likely to use of the newer standard libraries, by the version that added it.
_NEWER_NAMES = {
    "math.sumprod": 12, "itertools.batched": 12, "random.binomialvariate": 12,
    "typing.override": 12, "math.fma": 13, "copy.replace": 13, "statistics.kde": 13,
    "warnings.deprecated": 13, "os.process_cpu_count": 13, "heapq.heapify_max": 14,
    "heapq.heappush_max": 14, "heapq.heappop_max": 14,
}  # fmt: skip
_NEWER_WORD = re.compile("|".join(name.partition(".")[2] for name in _NEWER_NAMES))
IMPORTS = (ast.Import, ast.ImportFrom)

Translate = Callable[[str], str]


class NewerSyntax(SyntaxError):
    """Its message is the oldest version of Python that can run the code."""


@dataclass
class Unparsed:
    lineno: int
    error: Exception


def statements_of(source: str, translate: Translate) -> list[ast.stmt | Unparsed]:
    if magic := _TIMEIT.match(source):
        return _in_a_function(statements_of(magic[1] + source[magic.end() :], translate))
    source = _TRANSPARENT_MAGIC.sub(r"\1", source)
    try:
        found: list[ast.stmt | Unparsed] = [*_parse(source, 1, translate)]
    except _PARSE_ERRORS:
        if _FIRST_PROMPT.search(source):
            source = _PROMPT.sub("", source)
        found = list(_rescue(split_blocks(dedent(source)), translate))
    return [part for statement in found for part in _one_import_each(statement)]


def newer_names_in(source: str, statements: list[ast.stmt | Unparsed]) -> Iterator[Unparsed]:
    """The places at which it uses what this Python's standard library lacks."""
    parsed = (each for each in statements if isinstance(each, ast.stmt))
    for node in chain.from_iterable(map(ast.walk, parsed)) if _NEWER_WORD.search(source) else ():
        match node:
            case ast.Attribute(ast.Name(module), name):
                names = [name]
            case ast.ImportFrom(str(module), aliases):
                names = [each.name for each in aliases]
            case _:
                continue
        version = max(_NEWER_NAMES.get(f"{module}.{name}", 0) for name in names)
        if sys.version_info < (3, version):
            yield Unparsed(node.lineno, NewerSyntax(f"3.{version}"))


def never_finishes(statement: ast.stmt) -> bool:
    """Whether it is plain to see that Python never gets to the statement below it."""
    match statement:
        case ast.Raise() | ast.Assert(ast.Constant(0)):
            return True
        case ast.Expr(ast.Call(ast.Attribute(ast.Name("os"), name))):
            return name in ("_exit", "abort") or name.startswith("exec")
        case ast.While(ast.Constant(1)):
            return not any(isinstance(node, ast.Break) for node in ast.walk(statement))
    return False


def _in_a_function(body: list[ast.stmt | Unparsed]) -> list[ast.stmt | Unparsed]:
    """IPython runs a `%%timeit` cell as a function's body, so its names are its own."""
    statements = [each for each in body if isinstance(each, ast.stmt)]
    if not body or len(statements) < len(body):
        return [each for each in body if isinstance(each, Unparsed)]
    wrapper: Any = ast.parse(_AS_A_FUNCTION).body[0]
    for node in ast.walk(wrapper):
        ast.copy_location(node, statements[0])
    wrapper.body[0].body = statements
    return [wrapper]


def _parse(source: str, first_line: int, translate: Translate) -> list[ast.stmt]:
    try:
        # Most cells are plain Python, and translating costs more than running them.
        module = ast.parse(source)
    except SyntaxError:
        blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
        module = ast.parse("\n" * blank_lines + translate(source))
    return (ast.increment_lineno(module, first_line - 1) if first_line > 1 else module).body


def _rescue(
    blocks: Iterable[tuple[int, str]], translate: Translate
) -> Iterator[ast.stmt | Unparsed]:
    """Parse each block by itself, and save what can be saved of those that fail."""
    for line, block in blocks:
        try:
            yield from _parse(block, line, translate)
        except _PARSE_ERRORS as first_error:
            error = _real_error(block, first_error, translate)
            within = min((getattr(error, "lineno", None) or 1) - 1, block.rstrip().count("\n"))
            pieces = _cut_at_sure_starts(block, line)
            if len(pieces) > 1 and not isinstance(error, NewerSyntax):
                yield from _rescue(pieces, translate)
                continue
            if isinstance(error, IndentationError):
                yield from _above_a_stray_indent(block, line, within, translate)
            yield Unparsed(line + within, error)


def _real_error(block: str, error: Exception, translate: Translate) -> Exception:
    """NewerSyntax if a newer Python can read the block, or else the mistake that it would find."""
    rewriter = _OlderSyntax()
    try:
        older = rewriter.rewrite(block)
        if not rewriter.minor_version:
            return error
        _parse(older, 1, translate)
    except _PARSE_ERRORS as mistake:
        return mistake
    newer = NewerSyntax(f"3.{rewriter.minor_version}")
    newer.lineno = getattr(error, "lineno", None)
    return newer


def _cut_at_sure_starts(block: str, first_line: int) -> list[tuple[int, str]]:
    """An unclosed quote or bracket may have swallowed later definitions. Cut them free."""
    lines = block.split("\n")
    code = [index for index, line in enumerate(lines) if line.strip() and line[0] != "#"]
    later = [
        index
        for above, index in pairwise(code)
        if _SURE_START.match(lines[index]) and lines[above][0] != "@"
    ]
    return [
        (first_line + start + offset - 1, text)
        for start, end in pairwise([0, *later, len(lines)])
        for offset, text in (split_blocks("\n".join(lines[start:end])) if later else [])
    ]


def _above_a_stray_indent(
    block: str, line: int, within: int, translate: Translate
) -> list[ast.stmt]:
    """A simple statement is whole without the indented line below it. Half a function is not."""
    try:
        above = _parse("\n".join(block.split("\n")[:within]), line, translate)
    except _PARSE_ERRORS:
        return []
    return [statement for statement in above if not hasattr(statement, "body")]


def _one_import_each(statement: ast.stmt | Unparsed) -> Iterator[ast.stmt | Unparsed]:
    """`import missing, numpy` must still import numpy."""
    if not isinstance(statement, IMPORTS):
        yield statement
        return
    for name in statement.names:
        single = copy.copy(statement)
        single.names = [name]
        yield single


class _OlderSyntax:
    """Tells code that only a newer Python can read from code that no Python can.

    The newer constructs are rewritten in older syntax, line for line. What comes out is only
    parsed, and never run: if it parses, the student made no mistake.
    """

    def __init__(self) -> None:
        self.minor_version = 0
        """What the rewritten constructs need: 12 for Python 3.12."""

    def rewrite(self, source: str) -> str:
        source = _GENERIC.sub(self._without_parameters, self._without_new_strings(source))
        for pattern, older, version in ((_ALIAS, r"\1", 12), (_BARE_TUPLE, r"\1(\2):", 14)):
            if sys.version_info < (3, version) and pattern.search(source):
                source = pattern.sub(older, source)
                self._needs(version)
        return source

    def _needs(self, minor_version: int) -> None:
        self.minor_version = max(self.minor_version, minor_version)

    def _without_parameters(self, generic: re.Match[str]) -> str:
        version = 13 if "=" in generic[2] else 12
        if sys.version_info >= (3, version) or not _parses(f"def f({generic[2]}): pass"):
            return generic[0]
        self._needs(version)
        return generic[1] + "\\\n" * generic[2].count("\n")

    def _without_new_strings(self, source: str) -> str:
        """An f-string or t-string that only a newer Python accepts becomes an empty string."""
        pieces, position = [], 0
        while opening := _OPENING.search(source, position):
            try:
                end = self._end_of(source, opening)
            except SyntaxError:
                break
            text, prefix = source[opening.start() : end], (opening["prefix"] or "").lower()
            version = {"f": 12, "t": 14}.get(prefix.strip("r"), 0)
            if sys.version_info < (3, version) and not _parses(text):
                self._needs(version)
                text = '"""' + "\n" * text.count("\n") + '""" '
            pieces += [source[position : opening.start()], text]
            position = end
        return "".join(pieces) + source[position:]

    def _end_of(self, source: str, opening: re.Match[str]) -> int:
        """Where a comment or a string ends. Raises SyntaxError if no Python would accept it."""
        if not (quote := opening["quote"]):
            return opening.end()
        prefix, position = (opening["prefix"] or "").lower(), opening.end()
        has_fields = prefix.strip("r") in ("f", "t")
        while token := _IN_TEXT.search(source, position):
            position = token.end()
            if source.startswith(quote, token.start()):
                if has_fields and "r" not in prefix:
                    _check_escapes(source[opening.end() : token.start()])
                return token.start() + len(quote)
            if (token[0] == "\n" and len(quote) == 1) or (token[0] == "}" and has_fields):
                break
            if token[0] == "{" and has_fields:
                position = self._end_of_field(source, position, quote)
        raise SyntaxError

    def _end_of_field(self, source: str, start: int, quote: str) -> int:
        """For `{value!r:>{width}}`, given the position after its first brace."""
        position, depth, code = start, 0, ""
        while token := _IN_FIELD.search(source, position):
            if not depth and token[0] in ("!", ":", "}"):
                break
            code += source[position : token.start()]
            if token["quote"] or token[0][0] == "#":
                position = self._end_of(source, token)
                code += '"" ' if token["quote"] else ""
            else:
                position, code = token.end(), code + token[0]
                depth += (token[0] in "([{") - (token[0] in ")]}")
        if not token:
            raise SyntaxError
        code = (code + source[position : token.start()]).strip().removesuffix("=")
        conversion = _CONVERSION.match(source, token.start())
        assert conversion
        position = conversion.end()
        if not (code and _parses(f"({code})") and source.startswith((":", "}"), position)):
            raise SyntaxError
        while position < len(source) and not source.startswith((quote, "\n"), position):
            position += 1
            if source[position - 1] == "}":
                return position
            if source[position - 1] == "{":
                position = self._end_of_field(source, position, quote)
        raise SyntaxError


def _check_escapes(text: str) -> None:
    """`f"C:\\Users"` is a mistake in every version."""
    for escape in re.findall(r"\\(?:[xuU]\w{,8}|N(?:\{[\w -]+\})?|.)", text):
        ast.parse(f'"{escape}"' if escape[1] in "xuUN" else "")


def _parses(source: str) -> bool:
    try:
        ast.parse(source)
    except SyntaxError:
        return False
    return True
