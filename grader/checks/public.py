"""A file of tests as students may see it: without its hidden tests and what only those use."""

import ast
import re
from collections.abc import Collection, Iterable, Iterator

from grader.files import matches

_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_NOT_VISIBLE = re.compile(r"\bvisibility\('(?!visible')")


def public_source(source: str, path: str, hidden: Collection[str]) -> str:
    """Every line keeps its number. `hidden` holds patterns for tests, or their names.

    A function goes whole if any one of its sets of parameters is hidden.
    """
    if matches(path, hidden):
        return ""
    tree = ast.parse(source)
    patterns = [each.partition("[")[0] for each in hidden]
    removed = list(_hidden_in(tree, path, patterns, _runs_of(tree, path)))
    return _blanked(source, tree, removed + _left_unused(tree, removed, set(), set()))


def without_helpers(source: str, hidden_words: set[str], public_words: set[str]) -> str:
    """A conftest.py or a helper, without the definitions that only hidden tests name."""
    tree = ast.parse(source)
    return _blanked(source, tree, _left_unused(tree, [], hidden_words, public_words))


def _runs_of(tree: ast.Module, path: str) -> dict[str, list[str]]:
    """For each test in a class, the names under which pytest runs it, there and in its heirs."""
    classes = {each.name: each for each in _statements(tree) if isinstance(each, ast.ClassDef)}
    runs: dict[str, list[str]] = {}
    for heir in classes.values():
        family, seen = [heir], set[str]()
        for member in family:
            names = (ast.unparse(base) for base in member.bases)
            family += [classes[n] for n in names if n in classes and classes[n] not in family]
        bases = [ast.unparse(base) for member in family for base in member.bases]
        if heir.name.startswith("Test") or any("TestCase" in each for each in bases):
            for member in family:
                tests = {getattr(each, "name", "") for each in member.body if _is_test(each)}
                for test in tests - seen:
                    runs.setdefault(f"{path}::{member.name}::{test}", []).append(
                        f"{path}::{heir.name}::{test}"
                    )
                seen |= tests
    return runs


def _hidden_in(
    scope: ast.AST, name: str, hidden: list[str], runs: dict[str, list[str]]
) -> Iterator[ast.stmt]:
    for node in _statements(scope):
        if not isinstance(node, _Definition):
            continue
        is_class, full_name = isinstance(node, ast.ClassDef), f"{name}::{node.name}"
        is_marked = any(_NOT_VISIBLE.search(ast.unparse(each)) for each in node.decorator_list)
        # A wildcard must not take a fixture or a `setUp` that the public tests need.
        is_named = full_name in hidden or (_is_test(node) and matches(full_name, hidden))
        # What a public class inherits must stay.
        its_runs = [each for test in runs if matches(test, [full_name]) for each in runs[test]]
        if its_runs and (is_named or not is_class):
            is_named = all(matches(each, hidden) for each in its_runs)
        if is_marked or is_named:
            yield node
        elif is_class:
            inside = list(_hidden_in(node, full_name, hidden, runs))
            has_public = any(_is_test(each) and each not in inside for each in node.body)
            # It may inherit tests, or pass on its `setUp`.
            is_related = node.name in _words(_statements(scope), but=[node]) or any(
                "TestCase" not in ast.unparse(base) for base in getattr(node, "bases", [])
            )
            yield from [node] if inside and not (has_public or is_related) else inside


def _is_test(node: ast.AST) -> bool:
    if isinstance(node, ast.ClassDef):
        return node.name.startswith("Test") or any(map(_is_test, node.body))
    return isinstance(node, _Definition) and node.name.startswith("test")


def _left_unused(
    tree: ast.Module, removed: list[ast.stmt], hidden_words: set[str], public_words: set[str]
) -> list[ast.stmt]:
    """Constants, helpers, fixtures and imports that hidden code names and no other code does."""
    scopes = [tree, *(each for each in _statements(tree) if isinstance(each, ast.ClassDef))]
    bound = {node: _bound_by(node) for scope in scopes for node in _statements(scope)}
    gone = list(removed)
    while True:
        wanted = hidden_words | _words(gone)
        helpers = [node for node, names in bound.items() if names & wanted and node not in gone]
        needed = public_words | _words([tree], but=gone + helpers)
        while kept := [node for node in helpers if bound[node] & needed]:
            needed |= _words(kept, but=gone)
            helpers = [node for node in helpers if node not in kept]
        # The helpers that these use in turn were needed until now.
        if not helpers:
            return gone[len(removed) :]
        gone += helpers


def _bound_by(node: ast.AST) -> set[str]:
    """The names that a statement defines or adds to, unless it works without being named."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            is_automatic = any("autouse" in ast.unparse(each) for each in node.decorator_list)
            is_hook = re.match(r"__|pytest_|(async)?(set_?up|tear_?down)", node.name, re.IGNORECASE)
            return set() if _is_test(node) or is_automatic or is_hook else {node.name}
        case ast.Import(names) | ast.ImportFrom(names=names):
            return {(each.asname or each.name).partition(".")[0] for each in names}
        case ast.Assign(targets):
            return set().union(*map(_bound_by, targets))
        case ast.AnnAssign(target) | ast.AugAssign(target):
            return _bound_by(target)
        case ast.Tuple(items):
            return set().union(*map(_bound_by, items))
        case ast.Subscript(ast.Name(name)) | ast.Name(name):
            return {name}
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "append" | "extend" | "update"))):
            return {name}
    return set()


def _statements(scope: ast.AST) -> Iterator[ast.stmt]:
    """Those of a module or a class, also from under its `if`, `try` and `with`."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.If | ast.Try | ast.ExceptHandler | ast.With):
            yield from _statements(node)
        elif isinstance(node, ast.stmt):
            yield node


def _words(nodes: Iterable[ast.AST], but: Collection[ast.AST] = ()) -> set[str]:
    """The names that this code uses. A fixture may be named by a parameter or in a string."""
    found, queue, skipped = set(), list(nodes), set(but)
    for node in (each for each in queue if each not in skipped):
        match node:
            case ast.Name(word) | ast.Attribute(attr=word) | ast.arg(word):
                found.add(word)
            case ast.Constant(str(word)) | ast.alias(word):
                found.add(word)
        queue += ast.iter_child_nodes(node)
    return found


def _blanked(source: str, tree: ast.Module, removed: list[ast.stmt]) -> str:
    lines = source.split("\n")
    blocks = [getattr(each, name, []) for each in ast.walk(tree) for name in ("body", "orelse")]
    emptied = {
        block[0]
        for block in blocks
        if isinstance(block, list) and block and block is not tree.body and {*block} <= {*removed}
    }
    # Inner statements first, so that no `pass` is left where a whole class goes.
    for node in sorted(removed, key=lambda each: -each.col_offset):
        start = min(each.lineno for each in [node, *getattr(node, "decorator_list", [])]) - 1
        before = lines[start].encode()[: node.col_offset].decode()
        end, rest = node.end_lineno or start, ""
        if (after := lines[end - 1].encode()[node.end_col_offset :].decode().lstrip())[:1] == ";":
            rest = after
        while start and not before.strip() and lines[start - 1].lstrip().startswith("#"):
            start -= 1
        while lines[end:] and re.match(rf"\s{{{node.col_offset + 1},}}#", lines[end]):
            end += 1
        lines[start:end] = [""] * (end - start)
        if node in emptied or before.strip() or rest:
            lines[start] = f"{before}pass{rest}"
    return "\n".join(lines)
