"""Compile an assignment's test code so that it works on objects that are in the sandbox.

    f(a, b=1)       becomes  @call(f, a, b=1)()
    a.__doc__       becomes  @special(a, "__doc__")
    a is b          becomes  @is(a, b)
    a.b = c         becomes  @watch(a, "b").b = c
    @d class A      becomes  @decorator(d) class A
    class A(B, C)   becomes  class A(B, C, metaclass=@maker())
    del a           becomes  del a; @free()

These seven are built-ins under names that no other code can spell.
"""

import ast
import builtins
import linecache
import re
import warnings
from functools import cache
from importlib.machinery import FileFinder, SourceFileLoader
from importlib.util import decode_source
from pathlib import Path
from types import CodeType
from typing import Any

from grader.checks.calls import (
    LITERALS,
    ClassMaker,
    class_decorator,
    free_unused,
    is_same,
    prepare_call,
    special_attribute,
)
from grader.checks.claims import keep_operands
from grader.checks.precedent import TEST_FILES, WORDS
from grader.checks.surroundings import watch
from grader.wire.proxies import is_special

_HOOKS: dict[str, Any] = {"@call": prepare_call, "@special": special_attribute, "@is": is_same}
_HOOKS |= {
    "@watch": watch,
    "@free": free_unused,
    "@decorator": class_decorator,
    "@maker": ClassMaker,
}


@cache
def compile_test(source: str, file: str, mode: str = "exec", flags: int = 0) -> CodeType:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Every worker would repeat an "invalid escape sequence".
        tree: Any = compile(source, file, mode, flags | ast.PyCF_ONLY_AST, dont_inherit=True)
    keep_operands(tree)
    ast.fix_missing_locations(_Rewriter().visit(tree))
    vars(builtins).update(_HOOKS)
    TEST_FILES.add(file)
    WORDS.update(re.findall(r"\w+", source))
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    code: CodeType = compile(tree, file, mode, flags, dont_inherit=True)
    return code


class TestLoader(SourceFileLoader):
    __test__ = False

    def get_code(self, fullname: str) -> CodeType:
        return compile_test(decode_source(Path(self.path).read_bytes()), self.path)


def rewriting_finder(folder: Path, entry: str) -> FileFinder:
    """A path hook, once `folder` is filled in, for the modules under that folder."""
    if not Path(entry).resolve().is_relative_to(folder.resolve()):
        raise ImportError(entry)
    return FileFinder(entry, (TestLoader, [".py"]))


class _Rewriter(ast.NodeTransformer):
    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        if isinstance(node.value, str | bytes):
            LITERALS.add(node.value)
        return node

    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        prepared = _hook("@call", node, node.func, *node.args)
        prepared.keywords = node.keywords
        return ast.copy_location(ast.Call(prepared, [], []), node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        self.generic_visit(node)
        owner = node.value.id if isinstance(node.value, ast.Name) else ""
        if owner.startswith("@") or owner == "self":
            return node
        if not isinstance(node.ctx, ast.Load):
            node.value = _hook("@watch", node, node.value, ast.Constant(node.attr))
        elif is_special(node.attr):
            return _hook("@special", node, node.value, ast.Constant(node.attr))
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.expr:
        self.generic_visit(node)
        match node:
            case ast.Compare(left, [ast.Is() | ast.IsNot() as how], [right]):
                if not isinstance(getattr(right, "value", right), ast.Constant | bool | None):
                    same = _hook("@is", node, left, right)
                    is_negated = isinstance(how, ast.IsNot)
                    return (
                        ast.copy_location(ast.UnaryOp(ast.Not(), same), node)
                        if is_negated
                        else same
                    )
        return node

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.stmt:
        self.generic_visit(node)
        node.decorator_list = [_hook("@decorator", each, each) for each in node.decorator_list]
        if node.keywords or len(node.bases) > 1:
            maker = _hook("@maker", node)
            maker.keywords, node.keywords = node.keywords, [ast.keyword("metaclass", maker)]
        return node

    def visit_Delete(self, node: ast.Delete) -> list[ast.stmt]:
        self.generic_visit(node)
        # A claim deletes names of its own, and its account still needs the calls.
        is_of_a_name = any(isinstance(it, ast.Name) and it.id[0] != "@" for it in node.targets)
        return [node, ast.Expr(_hook("@free", node))] if is_of_a_name else [node]

    def visit_match_case(self, node: ast.match_case) -> ast.match_case:
        """A pattern can hold no call."""
        pattern, node.pattern = node.pattern, ast.MatchAs()
        self.generic_visit(node)
        node.pattern = pattern
        return node


def _hook(name: str, original: ast.AST, *arguments: ast.expr) -> ast.Call:
    return ast.copy_location(ast.Call(ast.Name(name, ast.Load()), list(arguments), []), original)
