"""Copies of a solution with one small mistake in each."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass, replace

from grader.assignment import Spec
from grader.authoring.solutions import Solution, names_bound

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


@dataclass
class Mutant:
    solution: Solution
    """With the change made."""
    where: str
    change: str
    identity: tuple[str, str]
    """The same for the same change to the same statement in another file."""


def mutants_of(solution: Solution, spec: Spec) -> Iterator[Mutant]:
    for number, source in solution.cells.items():
        for statement in solution.statements(number):
            if not _is_an_answer(statement, spec):
                continue
            for node, after in _changes(statement):
                cell = f", cell {number}" if number else ""
                fate = "dropped" if isinstance(after, ast.Pass) else f"-> {_quoted(after)}"
                cells = solution.cells | {number: _splice(source, node, after)}
                yield Mutant(
                    replace(solution, cells=cells),
                    f"{solution.name}{cell}, line {node.lineno}",
                    f"{_quoted(node)} {fate}",
                    (ast.dump(statement), ast.dump(node) + ast.dump(after)),
                )


def _is_an_answer(statement: ast.stmt, spec: Spec) -> bool:
    """Not a written answer, and not a demonstration, unless the program itself is asked for."""
    written = {name for each in spec.exercises if each.manual for name in each.names}
    is_demonstration = isinstance(statement, ast.Expr | ast.Assert | ast.If | ast.For)
    asks_for_a_program = not all(each.defines for each in spec.exercises)
    return not names_bound(statement) & written and (asks_for_a_program or not is_demonstration)


def _changes(node: ast.AST) -> Iterator[tuple[ast.expr | ast.stmt, ast.AST]]:
    match node:
        case ast.JoinedStr() | ast.Expr(value=ast.Constant()):
            return  # Before Python 3.12, positions inside an f-string are unreliable.
        case ast.UnaryOp(op=ast.USub() | ast.Not(), operand=operand):
            yield node, operand
            if isinstance(operand, ast.Constant):
                return
        case ast.Constant(value=bool(value)):
            yield node, ast.Constant(not value)
        case ast.Constant(value=int(value) | float(value)):
            yield node, ast.Constant(-value or value + 1)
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
