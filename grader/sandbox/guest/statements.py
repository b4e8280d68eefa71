"""Find the top-level statements of a cell, including those of a cell that does not parse."""

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from textwrap import dedent

from grader.blocks import split_blocks

# These only measure or quieten a cell, which is still a cell of statements.
_TRANSPARENT_MAGIC = re.compile(
    r"\A((?:[ \t]*(?:#.*)?\n)*+)[ \t]*%%(?:(?:time|timeit|prun)\b.*|capture[ \t]*$)", re.MULTILINE
)
_PROMPT = re.compile(r"^(?:In ?\[[\d ]*\]:| +\.{3,}:|>>>|\.\.\.(?= |$)) ?", re.MULTILINE)
_FIRST_PROMPT = re.compile(r"^(?:In ?\[[\d ]*\]:|>>>) ", re.MULTILINE)
_PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError, RuntimeError)


@dataclass
class Unparsed:
    lineno: int
    error: Exception


Translate = Callable[[str], str]
"""Turns IPython's syntax into Python."""


def statements_of(source: str, translate: Translate) -> list[ast.stmt | Unparsed]:
    """In order, with line numbers that count from the cell's first line."""
    source = _TRANSPARENT_MAGIC.sub(r"\1", source)
    try:
        found: list[ast.stmt | Unparsed] = [*_parse(source, 1, translate)]
    except _PARSE_ERRORS:
        if _FIRST_PROMPT.search(source):
            source = _PROMPT.sub("", source)
        found = list(_rescue(dedent(source), 1, translate, long_strings=True))
    return [part for statement in found for part in _one_import_each(statement)]


def _parse(source: str, first_line: int, translate: Translate) -> list[ast.stmt]:
    try:
        # Most cells are plain Python, and translating costs more than running them.
        module = ast.parse(source)
    except SyntaxError:
        blank_lines = source[: len(source) - len(source.lstrip())].count("\n")
        module = ast.parse("\n" * blank_lines + translate(source))
    return (ast.increment_lineno(module, first_line - 1) if first_line > 1 else module).body


def _rescue(
    source: str, first_line: int, translate: Translate, *, long_strings: bool
) -> Iterator[ast.stmt | Unparsed]:
    for offset, block in split_blocks(source, long_strings=long_strings):
        line = first_line + offset - 1
        try:
            yield from _parse(block, line, translate)
        except _PARSE_ERRORS as error:
            if long_strings and re.search(r"\n(?:def|class) ", block):
                yield from _rescue(block, line, translate, long_strings=False)
                continue
            within = getattr(error, "lineno", None) or 1
            yield Unparsed(line + min(within - 1, block.rstrip().count("\n")), error)


def _one_import_each(statement: ast.stmt | Unparsed) -> list[ast.stmt | Unparsed]:
    """`import missing, numpy` must still import numpy."""
    if isinstance(statement, ast.Import) and len(statement.names) > 1:
        return [ast.copy_location(ast.Import([name]), statement) for name in statement.names]
    return [statement]
