"""Make a failed claim remember its source and the value of each of its parts.

A *claim* is an `assert`, a statement that calls something named `assert...`, a `with` that expects
an error, or an `if` that only raises. `assert mean(xs) == 2` becomes:

    @0 = @1 = @2 = @3 = KEY
    try:
        assert (@0 := (@1 := mean((@2 := xs))) == (@3 := 2))
    except Exception as @error:
        @error.__dict__[KEY] = @0, @1, @2, @3
        raise
    finally:
        del @0, @1, @2, @3

KEY is a string that holds the source. No call is added and nothing is evaluated twice, so the
verdict cannot change.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from grader.wire.tree import ORIGINAL_BUILTINS

__builtins__ = ORIGINAL_BUILTINS

_TEMPLATE = """
{targets} = None
try:
    pass
except Exception as error:
    error.__dict__[None] = {names},
    raise
finally:
    del {names}
"""
# It has the form of a special name, which a student's code may not read from a test's error.
_KEY = re.compile(r"(?s)__(assert|if) (.*)__")
_MAX_PARTS = 60
_OPPOSITES: dict[type, type] = {
    ast.Eq: ast.NotEq, ast.Is: ast.IsNot, ast.In: ast.NotIn, ast.Lt: ast.GtE, ast.Gt: ast.LtE,
}  # fmt: skip
_OPPOSITES |= {other: one for one, other in _OPPOSITES.items()}


@dataclass
class FailedClaim:
    test: ast.expr
    values: dict[ast.expr, Any]
    """Of the parts that Python got as far as to evaluate."""

    def decisive(self, part: ast.expr | None = None) -> ast.expr:
        """The part of `a and b`, `a == b != c` or `(a == b).all()` that made it false."""
        match test := part or self.test:
            case ast.BoolOp(ast.And(), operands) if test in self.values:
                return self.decisive(self._last_reached(operands))
            case ast.Compare(left, operators, [_, _, *_] as others) if others[0] in self.values:
                at = others.index(self._last_reached(others))
                if isinstance(operators[at], ast.Eq):
                    return ast.Compare([left, *others][at], [ast.Eq()], [others[at]])
            case ast.Call(_, [inner, *_]) if called(test) in ("all", "bool", "assertTrue"):
                return test if isinstance(inner, ast.GeneratorExp) else self.decisive(inner)
            case ast.Call(ast.Attribute(ast.Compare() | ast.Call() as inner, "all"), []):
                return self.decisive(inner)
        return test

    def unfinished(self, part: ast.expr | None = None) -> ast.expr:
        """The smallest part that raised."""
        part = part or self.test
        inner = next((each for each in _inner(part) if each not in self.values), None)
        return self.unfinished(inner) if inner else part

    def opposite(self, test: ast.expr) -> ast.expr:
        """What `if test: raise ...` claims."""
        opposite: ast.expr = ast.UnaryOp(ast.Not(), test)
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                return operand
            case ast.BoolOp(ast.Or(), operands):
                return self.opposite(self._last_reached(operands))
            case ast.Compare(left, [operator], others):
                opposite = ast.Compare(left, [_OPPOSITES[type(operator)]()], others)
        if test in self.values:
            self.values[opposite] = False
        return opposite

    def _last_reached(self, operands: list[ast.expr]) -> ast.expr:
        return next((each for each in reversed(operands) if each in self.values), operands[0])


def claim_of(error: BaseException) -> FailedClaim | None:
    """The innermost claim that this error came out of."""
    for key, values in vars(error).items():
        if found := _KEY.fullmatch(key):
            test = ast.parse(found[2], mode="eval").body
            parts = zip(_parts(test), values, strict=False)
            claim = FailedClaim(test, {part: value for part, value in parts if value is not key})
            if found[1] == "if" and test in claim.values:
                claim.test = claim.opposite(test)
            return claim
    return None


def keep_operands(tree: ast.Module) -> None:
    """Rewrite each claim in place."""
    ast.fix_missing_locations(_Claims().visit(tree))


class _Claims(ast.NodeTransformer):
    def visit_Assert(self, node: ast.Assert) -> list[ast.stmt]:
        return _watched(node, node.test)

    def visit_Expr(self, node: ast.Expr) -> list[ast.stmt]:
        return _watched(node, node.value) if called(node.value).startswith("assert") else [node]

    def visit_With(self, node: ast.With) -> list[ast.stmt]:
        self.generic_visit(node)
        manager = node.items[-1].context_expr
        return _watched(node, manager) if expects_error(manager) else [node]

    def visit_If(self, node: ast.If) -> list[ast.stmt]:
        self.generic_visit(node)
        match node.body:
            case [ast.Raise(ast.expr())]:
                # The claims in its `else` use the same names, so they must come after it.
                otherwise, node.orelse = node.orelse, []
                return [*_watched(node, node.test, "if"), *otherwise]
        return [node]


def expects_error(node: ast.expr) -> bool:
    return called(node) in ("raises", "assertRaises", "assertRaisesRegex", "assert_raises")


def called(node: ast.expr) -> str:
    """`allclose` for `np.allclose(a, b)`. Empty for what is not a call."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return ""


def _watched(statement: ast.stmt, test: ast.expr, form: str = "assert") -> list[ast.stmt]:
    # The claims in the body of a `with` use the same names, so it keeps only its source.
    parts = [] if isinstance(statement, ast.With) else list(_parts(test))[:_MAX_PARTS]
    key, names = f"__{form} {ast.unparse(test)}__", [f"_{at}" for at in range(len(parts))]
    names = names or [f"_line{statement.lineno}"]
    wrapper: Any = ast.parse(_TEMPLATE.format(targets=" = ".join(names), names=", ".join(names)))
    for node in ast.walk(wrapper):
        ast.copy_location(node, statement)
        # A name that starts with @ cannot clash with one of the test's own.
        if isinstance(node, ast.Name) and node.id != "Exception":
            node.id = f"@{node.id.lstrip('_')}"
        elif isinstance(node, ast.ExceptHandler):
            node.name = "@error"
        elif isinstance(node, ast.Constant):
            node.value = key
    wrapper.body[1].body = [_Naming(parts).visit(statement)]
    return list(wrapper.body)


class _Naming(ast.NodeTransformer):
    def __init__(self, parts: list[ast.expr]) -> None:
        self._names: dict[ast.AST, str] = {part: f"@{at}" for at, part in enumerate(parts)}

    def visit(self, node: Any) -> Any:
        self.generic_visit(node)
        if name := self._names.get(node):
            return ast.copy_location(ast.NamedExpr(ast.Name(name, ast.Store()), node), node)
        return node


def _parts(node: ast.expr) -> Iterator[ast.expr]:
    yield node
    for each in _inner(node):
        yield from _parts(each)


def _inner(node: ast.expr) -> list[ast.expr]:
    """What it is made of, in the order of evaluation, unless it has a scope of its own."""
    match node:
        case ast.Compare(left, _, others):
            return [left, *others]
        case ast.BinOp(left, _, right):
            return [left, right]
        case ast.BoolOp(_, values):
            return values
        case ast.UnaryOp(_, value) | ast.Attribute(value) | ast.Subscript(value) | ast.Await(value):
            return [value]
        case ast.Call(function, arguments, keywords):
            owner = [function.value] if isinstance(function, ast.Attribute) else []
            plain = (each for each in arguments if not isinstance(each, ast.Starred))
            return [*owner, *plain, *(each.value for each in keywords)]
    return []
