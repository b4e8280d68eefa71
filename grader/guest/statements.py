"""Find the top-level statements of a cell, including those of a cell that does not parse."""

import ast
import copy
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from textwrap import dedent

from grader.source import split_blocks

# These only measure or quieten a cell, which is still a cell of statements.
_TRANSPARENT_MAGIC = re.compile(
    r"\A((?:[ \t]*(?:#.*)?\n)*+)[ \t]*%%(?:(?:time|timeit|prun)\b.*|capture[ \t]*$)", re.MULTILINE
)
_PROMPT = re.compile(r"^(?:In ?\[[\d ]*\]:| +\.{3,}:|>>>|\.\.\.(?= |$)) ?", re.MULTILINE)
_FIRST_PROMPT = re.compile(r"^(?:In ?\[[\d ]*\]:|>>>) ", re.MULTILINE)
_SURE_START = re.compile(r"(?:def|class|import|from) |\w+(?:, *\w+)* = ")
_PARSE_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError, RuntimeError)
_IMPORTS = (ast.Import, ast.ImportFrom)
_OFFERS = (*_IMPORTS, ast.Assign, ast.FunctionDef, ast.ClassDef, ast.Return)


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
        found = list(_rescue(split_blocks(dedent(source)), translate))
    return [part for statement in found for part in _one_import_each(statement)]


def has_fallback(statement: ast.stmt | Unparsed, line: int) -> bool:
    """Whether this line is an import in a `try` whose `except` offers something in its place."""
    return isinstance(statement, ast.stmt) and any(
        isinstance(node, ast.Try)
        and any(isinstance(each, _IMPORTS) and each.lineno == line for each in node.body)
        and any(isinstance(each, _OFFERS) for handler in node.handlers for each in handler.body)
        for node in ast.walk(statement)
    )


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
    for line, block in blocks:
        try:
            yield from _parse(block, line, translate)
        except _PARSE_ERRORS as error:
            within = min((getattr(error, "lineno", None) or 1) - 1, block.rstrip().count("\n"))
            if len(pieces := _cut_at_sure_starts(block, line)) > 1:
                yield from _rescue(pieces, translate)
                continue
            if isinstance(error, IndentationError):
                yield from _above_a_stray_indent(block, line, within, translate)
            yield Unparsed(line + within, error)


def _cut_at_sure_starts(block: str, first_line: int) -> list[tuple[int, str]]:
    """An open quote or bracket may have been closed by a much later one."""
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
    if not isinstance(statement, _IMPORTS):
        yield statement
        return
    for name in statement.names:
        single = copy.copy(statement)
        single.names = [name]
        yield single
