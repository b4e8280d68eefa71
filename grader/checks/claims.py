"""Make a failed assert remember its source and the value of each of its parts.

A *claim* is an `assert`, or a statement that calls something named `assert...`, as those of
unittest, numpy and pandas are, or a `with` that expects an error. `assert mean(xs) == 2` becomes:

    @0 = @1 = @2 = @3 = "@mean(xs) == 2"
    try:
        assert (@0 := (@1 := mean((@2 := xs))) == (@3 := 2))
    except Exception as @error:
        @error.__dict__["@mean(xs) == 2"] = @0, @1, @2, @3
        raise
    finally:
        del @0, @1, @2, @3

No call is added and nothing is evaluated twice, so the verdict cannot change.
"""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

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
_MAX_PARTS = 60


@dataclass
class FailedClaim:
    test: ast.expr
    values: dict[ast.expr, Any]
    """Of the parts that Python got as far as to evaluate."""


def claim_of(error: BaseException) -> FailedClaim | None:
    """The innermost claim that this error came out of."""
    for key, values in vars(error).items():
        if key.startswith("@"):
            test = ast.parse(key[1:], mode="eval").body
            parts = zip(_parts(test), values, strict=False)
            return FailedClaim(test, {part: value for part, value in parts if value is not key})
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


def expects_error(node: ast.expr) -> bool:
    return called(node) in ("raises", "assertRaises", "assertRaisesRegex", "assert_raises")


def called(node: ast.expr) -> str:
    """`allclose` for `np.allclose(a, b)`. Empty for what is not a call."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name)):
            return name
    return ""


def _watched(statement: ast.stmt, test: ast.expr) -> list[ast.stmt]:
    # The claims in the body of a `with` use the same names, so it keeps only its source.
    parts = [] if isinstance(statement, ast.With) else list(_parts(test))[:_MAX_PARTS]
    key, names = f"@{ast.unparse(test)}", [f"_{at}" for at in range(len(parts))]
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
    """It and what it is made of, short of anything that has a scope of its own."""
    inner: list[ast.expr] = []
    match node:
        case ast.Starred():
            return
        case ast.Compare(left, _, others):
            inner = [left, *others]
        case ast.BinOp(left, _, right):
            inner = [left, right]
        case ast.BoolOp(_, values):
            inner = values
        case ast.UnaryOp(_, value) | ast.Attribute(value) | ast.Subscript(value) | ast.Await(value):
            inner = [value]
        case ast.Call(function, arguments, keywords):
            owner = [function.value] if isinstance(function, ast.Attribute) else []
            inner = [*owner, *arguments, *(each.value for each in keywords)]
    yield node
    for each in inner:
        yield from _parts(each)
