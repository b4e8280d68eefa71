"""Wrong answers made from a solution: mutants with one small mistake, and stubs."""

import ast
import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

from grader.assignment import Exercise, Spec
from grader.errors import InputError
from grader.intake.submission import Submission
from grader.notebooks import as_utf8, read_cells
from grader.results import Cell
from grader.source import split_blocks, without_comments


@dataclass(eq=False)
class Statement:
    """A top-level statement, with the comments above it."""

    file: str
    cell: int
    line: int
    text: str
    names: set[str]
    tree: ast.stmt | None = None
    """None where it is not Python, such as IPython's magics."""


class Solution:
    """A main file and its helpers, as statements that can be replaced."""

    def __init__(self, name: str, files: dict[str, bytes]) -> None:
        self.name, self.files = name, files
        code = [file for file in files if file == name or file.endswith(".py")]
        self.statements = [each for file in code for each in read_statements(file, files[file])]
        self.main = [each for each in self.statements if each.file == name]

    def edited(self, title: str, texts: Mapping[Statement, str]) -> Submission:
        files = dict(self.files)
        for file in {statement.file for statement in texts}:
            statements = (each for each in self.statements if each.file == file)
            sources = [
                "\n".join(texts.get(each, each.text) for each in cell)
                for _, cell in groupby(statements, lambda each: each.cell)
            ]
            notebook = {"cells": [{"cell_type": "code", "source": each} for each in sources]}
            text = "\n".join(sources) if file.endswith(".py") else json.dumps(notebook)
            files[file] = as_utf8(text)
        return Submission(title, files)

    def definitions(self, exercise: Exercise) -> list[Statement]:
        """If the spec gives the exercise no names, its tests may look at anything."""
        names = set(exercise.names)
        return [each for each in self.statements if each.names & names or not names]

    def answer(self, exercise: Exercise, spec: Spec) -> list[Statement]:
        """Its definitions and those that they use, up to another exercise's answer."""
        found = self.definitions(exercise)
        for statement in found:
            used = set(re.findall(r"\w+", without_comments(statement.text))) - set(spec.names)
            found += [each for each in self.statements if each.names & used and each not in found]
        return found


def read_statements(file: str, data: bytes) -> Iterator[Statement]:
    try:
        cells = [cell for cell in read_cells(data) if cell.kind == "code"]
    except ValueError:
        raise InputError(f"{file} is damaged. Open it in Jupyter and save it again.") from None
    for cell in cells:
        yield from statements_of(file, cell)


def statements_of(file: str, cell: Cell) -> Iterator[Statement]:
    for block in split_blocks(cell.source):
        line = cell.first_line + block.line - 1
        statement = Statement(file, cell.number, line, block.text, set(block.names))
        with suppress(SyntaxError, ValueError, IndexError):
            statement.tree = ast.parse(block.text).body[0]
        yield statement


# What a call of the stub returns is the stub itself, or else a new stub with no items. A blind
# test may need either: `f(1) == f(1)` or `f(1) != f(2)`, `len(f(1))` or `for item in f(1)`.
_STUB = """\
class _Anything:
    __eq__ = __bool__ = __contains__ = __instancecheck__ = __hash__ = lambda *_: True
    __call__ = __getattr__ = __getitem__ = lambda self, *_, **__: _Anything() if {fresh} else self
    __add__ = __sub__ = __mul__ = __truediv__ = __neg__ = __call__
    __len__ = lambda self: 0 if {fresh} else 1
    __iter__ = lambda self: iter([self] * len(self))
"""


def _stub_code(names: set[str], *, fresh: bool = False) -> str:
    return _STUB.format(fresh=fresh) + "".join(f"{name} = _Anything()\n" for name in sorted(names))


def equal_to_everything(solution: Solution, title: str) -> Iterator[Submission]:
    """The solution with objects that equal everything in the place of all that it defines."""
    named = [it for it in solution.statements if any(name[:2] != "__" for name in it.names)]
    for fresh in (False, True) if named else ():
        yield solution.edited(title, {each: _stub_code(each.names, fresh=fresh) for each in named})


def stubs_of(solution: Solution, exercise: Exercise) -> Iterator[Submission]:
    """The solution with objects that equal everything in the place of this exercise's answer."""
    replaced = [
        each
        for each in solution.definitions(exercise)
        if not isinstance(each.tree, ast.Import | ast.ImportFrom)
    ]
    names = set(exercise.names).union(*(each.names for each in replaced))
    for fresh in (False, True):
        texts = {each: _stub_code(each.names, fresh=fresh) for each in replaced}
        last = solution.main[-1]  # For names that come from an import, a loop or the like.
        texts[last] = f"{texts.get(last, last.text)}\n{_stub_code(names, fresh=fresh)}"
        yield solution.edited(f"a stub for exercise {exercise.id!r}", texts)


_COMPARISONS: dict[type[ast.cmpop], list[type[ast.cmpop]]] = {
    ast.Lt: [ast.GtE, ast.LtE],
    ast.LtE: [ast.Gt, ast.Lt],
    ast.Gt: [ast.LtE, ast.GtE],
    ast.GtE: [ast.Lt, ast.Gt],
    ast.Eq: [ast.NotEq],
    ast.NotEq: [ast.Eq],
    ast.In: [ast.NotIn],
    ast.NotIn: [ast.In],
    ast.Is: [ast.IsNot],
    ast.IsNot: [ast.Is],
}
_OPERATORS: dict[type, type] = {
    ast.Add: ast.Sub,
    ast.Sub: ast.Add,
    ast.Mult: ast.Div,
    ast.Div: ast.FloorDiv,
    ast.FloorDiv: ast.Div,
    ast.And: ast.Or,
    ast.Or: ast.And,
}
_DROPPABLE = (
    ast.Assign, ast.AugAssign, ast.Expr, ast.Return, ast.Raise, ast.Break, ast.Continue,
    ast.Assert, ast.Delete,
)  # fmt: skip
_LONGEST_QUOTE = 60


@dataclass(eq=False)
class Mutant:
    solution: Solution
    statement: Statement
    text: str
    """The statement with the change made."""
    title: str
    exercises: set[str]
    """Those to whose answer the statement belongs."""

    def submission(self) -> Submission:
        return self.solution.edited(self.title, {self.statement: self.text})


def mutants_of(solutions: list[Solution], spec: Spec) -> tuple[list[Mutant], list[Mutant]]:
    """Those with a small change, and coarse ones for where every small change may be harmless."""
    written = {name for each in spec.exercises if each.manual for name in each.names}
    asks_for_a_program = not all(each.defines for each in spec.exercises)
    demonstrations = () if asks_for_a_program else (ast.Expr, ast.Assert, ast.If, ast.For)
    small, coarse = [], []
    first_seen: dict[str, Solution] = {}
    for solution in solutions:
        answers = {each.id: solution.answer(each, spec) for each in spec.exercises}
        for statement in solution.statements:
            tree = statement.tree
            if not tree or statement.names & written or isinstance(tree, demonstrations):
                continue
            if first_seen.setdefault(ast.dump(tree), solution) is not solution:
                continue  # The notebook repeats the script's code.
            owners = {name for name, answer in answers.items() if statement in answer}
            changes = list(_small_mutants(statement))
            small += [Mutant(solution, statement, *each, owners) for each in changes]
            for text in _coarse_mutants(statement, tree, bool(changes)):
                title = f"`{text[-_LONGEST_QUOTE:]}`"
                coarse.append(Mutant(solution, statement, text, title, owners))
    return small, coarse


def _small_mutants(statement: Statement) -> Iterator[tuple[str, str]]:
    """The new text and the title of each."""
    module = ast.parse(statement.text)
    cell = "" if statement.file.endswith(".py") else f", cell {statement.cell}"
    for node, after in _changes(module):
        is_dropped = isinstance(after, ast.Pass)
        if is_dropped and isinstance(node, ast.Assign) and node in module.body:
            continue  # Even a blind test notices that a name is gone.
        where = f"{statement.file}{cell}, line {statement.line + node.lineno - 1}"
        fate = "dropped" if is_dropped else f"-> {_quoted(after)}"
        yield _splice(statement.text, node, after), f"{where}: {_quoted(node)} {fate}"


def _coarse_mutants(statement: Statement, tree: ast.stmt, has_small: bool) -> Iterator[str]:
    """Another value of the same type. `abs(-3)`, say, survives each of its small changes."""
    if statement.names and not has_small:
        yield _stub_code(statement.names)
    elif isinstance(tree, ast.Assign | ast.AnnAssign):
        for name in sorted(statement.names):
            yield f"{statement.text}\n{name} = type({name})()"
            yield f"{statement.text}\n{name} = type({name})({name} + 1)"


def _changes(node: ast.AST) -> Iterator[tuple[ast.expr | ast.stmt, ast.AST]]:
    """Pairs of a node and what to put in its place."""
    match node:
        case ast.JoinedStr() | ast.Expr(value=ast.Constant()):
            return  # A docstring does nothing, and before 3.12 an f-string's positions are wrong.
        case ast.UnaryOp(op=ast.USub() | ast.Not(), operand=operand):
            yield node, operand
            if isinstance(operand, ast.Constant):
                return
        case ast.Constant(value=bool(value)):
            yield node, ast.Constant(not value)
        case ast.Constant(value=int(value) | float(value)):
            yield node, ast.Constant(-value or value + 1)
        case ast.Return(value=ast.Constant(value=None) as result) | ast.Lambda(body=result):
            yield result, ast.Constant(...)
        case ast.Compare(left, operators, others):
            for at, operator in enumerate(operators):
                for other in _COMPARISONS[type(operator)]:
                    changed = [*operators[:at], other(), *operators[at + 1 :]]
                    yield node, ast.Compare(left, changed, others)
        case ast.BinOp() | ast.BoolOp() | ast.AugAssign() if type(node.op) in _OPERATORS:
            fields = dict(ast.iter_fields(node), op=_OPERATORS[type(node.op)]())
            yield node, type(node)(**fields)
    if isinstance(node, _DROPPABLE):
        yield node, ast.Pass()
    for child in ast.iter_child_nodes(node):
        yield from _changes(child)


def _splice(source: str, node: ast.expr | ast.stmt, after: ast.AST) -> str:
    lines = source.encode().split(b"\n")  # The parser counts columns in bytes.
    assert node.end_lineno
    head = [*lines[: node.lineno - 1], lines[node.lineno - 1][: node.col_offset]]
    tail = [lines[node.end_lineno - 1][node.end_col_offset :], *lines[node.end_lineno :]]
    code = f"({ast.unparse(after)})" if isinstance(node, ast.expr) else ast.unparse(after)
    return b"\n".join(head).decode() + code + b"\n".join(tail).decode()


def _quoted(node: ast.AST) -> str:
    code = ast.unparse(node)
    return f"`{code}`" if len(code) <= _LONGEST_QUOTE else f"`{code[:_LONGEST_QUOTE]}...`"
