"""Split a cell into its top-level statements, even if the cell as a whole does not parse."""

import ast
import copy
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from textwrap import dedent
from typing import Any

from grader.guest.newer_syntax import NewerSyntax, Rewriter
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
IMPORTS = (ast.Import, ast.ImportFrom)

Translate = Callable[[str], str]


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


def never_finishes(statement: ast.stmt) -> bool:
    """Whether it is plain to see that Python never gets to the statement below it."""
    match statement:
        case ast.Raise() | ast.Assert(ast.Constant(0)):
            return True
        case ast.Expr(ast.Call(ast.Attribute(ast.Name("os"), "_exit" | "abort"))):
            return True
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
    rewriter = Rewriter()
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
