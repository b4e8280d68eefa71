"""A module as students get it: the reference's signatures and docstrings, with no code."""

import ast
import re
from collections.abc import Collection, Iterator
from copy import copy

from grader.files import matches

_Function = ast.FunctionDef | ast.AsyncFunctionDef
# Python calls these while it makes a class, so a stub that raises could not be imported.
_CLASS_HOOKS = {"__init_subclass__", "__set_name__", "__class_getitem__"}
_ENUM_HOOKS = {"__init__", "__new__", "_generate_next_value_"}


def stub_of(source: str, path: str, used: Collection[str], hidden: Collection[str] = ()) -> str:
    """`used` has the tests' words, also as `module.name`. `hidden` has patterns for doctests."""
    first_line = source.partition("\n")[0] + "\n" if source.startswith("#!") else ""
    return first_line + _Stubs(ast.parse(source), path, used, hidden).text()


class _Stubs:
    def __init__(
        self, tree: ast.Module, path: str, used: Collection[str], hidden: Collection[str]
    ) -> None:
        self._tree, self._path, self._used, self._hidden = tree, path, used, hidden
        self._statements = list(_flattened(tree.body))
        code = (each for each in self._statements if not _is_import(each))
        self._own = {name for each in code for name in _defined_by(each)}
        self._enums: set[str] = set()

    def text(self) -> str:
        stubs = {each: self._stub(each, "") for each in self._statements if not _is_import(each)}
        kept = {each for each in self._statements if self._is_asked_for(each)}
        needed: set[str] = set()
        while True:
            for node in ast.walk(ast.Module([s for each in kept for s in stubs.get(each, [])], [])):
                needed |= {node.id} if isinstance(node, ast.Name) else set()
            more = {each for each in self._statements if _defined_by(each) & needed} - kept
            types = _names_of_types([stub for each in kept for stub in stubs.get(each, [])])
            aliases = {each: [each] for each in kept if _is_alias(each, types)}
            if not more and aliases.items() <= stubs.items():
                break
            kept |= more
            stubs |= aliases

        imports = [self._import(each, needed) for each in self._statements if each in kept]
        if "auto" in needed and self._enums and not any("auto" in _defined_by(k) for k in kept):
            imports.append("from enum import auto")
        parts = [ast.unparse(ast.Module(self._docstring(self._tree, ""), []))]
        parts.append("\n".join(dict.fromkeys(filter(None, imports))))
        parts += dict.fromkeys(ast.unparse(s) for k in stubs if k in kept for s in stubs[k])
        return _laid_out([each for each in parts if each])

    def _is_asked_for(self, node: ast.stmt) -> bool:
        names = _defined_by(node)
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            return True
        if _is_import(node):
            return any(map(self._is_exported, names)) or ("*" in names and self._is_package)
        if isinstance(node, _Function | ast.ClassDef):
            return not node.name.startswith("_") or self._is_tested(node)
        is_constant = any(name.isupper() and not name.startswith("_") for name in names)
        is_function = isinstance(getattr(node, "value", None), ast.Lambda) and any(
            name[0] != "_" for name in names
        )
        return is_constant or is_function or not names.isdisjoint(self._used)

    @property
    def _is_package(self) -> bool:
        return self._path.endswith("__init__.py")

    def _is_exported(self, name: str) -> bool:
        module = self._path.removesuffix(".py").rpartition("/")[2]
        return (name if self._is_package else f"{module}.{name}") in self._used

    def _is_tested(self, node: _Function | ast.ClassDef) -> bool:
        return node.name in self._used or ">>>" in (ast.get_docstring(node) or "")

    def _import(self, node: ast.stmt, needed: set[str]) -> str:
        """With only the names that the stubs need, since the others hint at the solution."""
        if not isinstance(node, ast.Import | ast.ImportFrom):
            return ast.unparse(node) if _is_import(node) else ""
        if getattr(node, "module", "") != "__future__":
            node = copy(node)
            node.names = [
                each
                for each in node.names
                if (name := _bound_name(each)) in needed | {"*"} or self._is_exported(name)
            ]
        return ast.unparse(node)

    def _stub(self, node: ast.stmt, scope: str) -> list[ast.stmt]:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                return [self._function(node, f"{scope}.{node.name}")]
            case ast.ClassDef():
                return [self._class(node, f"{scope}.{node.name}")]
            case ast.Assign([ast.Name(name)], ast.Lambda(arguments)):
                function = ast.parse(f"def {name}({ast.unparse(arguments)}): ...").body[0]
                return self._stub(function, scope)
            case ast.AnnAssign(ast.Name(), value=value):
                stub = copy(node)
                is_default = scope and self._is_plain(value) and "Class" not in ast.dump(node)
                stub.value = value if is_default or not value else ast.Constant(None)
                return [stub]
        names = sorted(_defined_by(node))
        return [ast.parse(f"{name} = None").body[0] for name in names if not name.startswith("__")]

    def _function(self, node: _Function, name: str) -> ast.stmt:
        stub, arguments = copy(node), copy(node.args)
        arguments.defaults = [self._default(each) for each in arguments.defaults]
        arguments.kw_defaults = [each and self._default(each) for each in arguments.kw_defaults]
        stub.args, stub.decorator_list = arguments, self._decorators(node)
        stub.body = [*self._docstring(node, name), *ast.parse("raise NotImplementedError").body]
        return stub

    def _class(self, node: ast.ClassDef, name: str) -> ast.stmt:
        bases = [ast.unparse(each) for each in node.bases]
        is_enum = any(each in self._enums or each.endswith(("Enum", "Flag")) for each in bases)
        self._enums |= {node.name} if is_enum else set()
        left_out = _CLASS_HOOKS | (_ENUM_HOOKS if is_enum else set())
        body = self._docstring(node, name)
        for each in _flattened(node.body):
            names = _defined_by(each) - left_out
            is_public = any(re.fullmatch(r"[^_].*|__.*__", n) or n in self._used for n in names)
            if not is_public or _is_import(each):
                continue
            if is_enum and isinstance(each, ast.Assign):
                body += ast.parse(f"{min(names)} = auto()").body
            else:
                body += self._stub(each, name)
        stub = copy(node)
        stub.body, stub.decorator_list = body or [ast.Pass()], self._decorators(node)
        stub.keywords = [each for each in node.keywords if self._is_plain(each.value)]
        stub.keywords = [each for each in stub.keywords if each.arg in ("metaclass", "total")]
        return stub

    def _decorators(self, node: _Function | ast.ClassDef) -> list[ast.expr]:
        """The reference's own would be stubs too, and raise as the module is imported."""
        return [each for each in node.decorator_list if self._is_plain(each)]

    def _default(self, value: ast.expr) -> ast.expr:
        is_named = isinstance(value, ast.Name) and not value.id.startswith("_")
        return value if is_named or self._is_plain(value) else ast.Constant(None)

    def _is_plain(self, value: ast.expr | None) -> bool:
        """Whether it holds no code of the reference's, and can be worked out without it."""
        return not value or not any(
            isinstance(each, ast.Lambda | ast.comprehension)
            or (isinstance(each, ast.Name) and each.id in self._own)
            for each in ast.walk(value)
        )

    def _docstring(self, node: ast.Module | ast.ClassDef | _Function, name: str) -> list[ast.stmt]:
        """pytest names a doctest after its file, its module and its place in the module."""
        text = ast.get_docstring(node, clean=False)
        steps = self._path.removesuffix(".py").removesuffix("/__init__").split("/")
        ids = (f"{self._path}::{'.'.join(steps[at:])}{name}" for at in range(len(steps)))
        if text and any(matches(each, self._hidden) for each in ids):
            text = text.partition(">>>")[0]
        return [ast.Expr(ast.Constant(text))] if text and text.strip() else []


def _flattened(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """With the definitions from under `if` and `try`, but not those of the main program."""
    for node in body:
        if isinstance(node, ast.If) and "__main__" in ast.dump(node.test):
            continue
        if isinstance(node, ast.If | ast.Try) and not _is_import(node):
            yield from _flattened(node.body)
        else:
            yield node


def _is_import(node: ast.stmt) -> bool:
    """Also an `if` or a `try` that only imports."""
    if isinstance(node, ast.If | ast.Try):
        inside = [each for each in ast.walk(node) if isinstance(each, ast.stmt)][1:]
        return all(isinstance(each, ast.Import | ast.ImportFrom | ast.Pass) for each in inside)
    return isinstance(node, ast.Import | ast.ImportFrom)


def _bound_name(alias: ast.alias) -> str:
    return (alias.asname or alias.name).partition(".")[0]


def _defined_by(node: ast.stmt) -> set[str]:
    if isinstance(node, _Function | ast.ClassDef):
        return {node.name}
    if _is_import(node):
        return {_bound_name(each) for each in ast.walk(node) if isinstance(each, ast.alias)}
    targets = getattr(node, "targets", [])
    if isinstance(node, ast.AnnAssign) or type(node).__name__ == "TypeAlias":  # From Python 3.12.
        targets = [getattr(node, "target", None) or vars(node)["name"]]
    names = (each for target in targets for each in ast.walk(target) if isinstance(each, ast.Name))
    return {each.id for each in names if isinstance(each.ctx, ast.Store)}


def _names_of_types(stubs: list[ast.stmt]) -> set[str]:
    """Those in annotations and among base classes."""
    types: list[ast.AST | None] = []
    for node in (each for stub in stubs for each in ast.walk(stub)):
        types += [getattr(node, "annotation", None), getattr(node, "returns", None)]
        types += getattr(node, "bases", [])
    types += [each.value for each in stubs if isinstance(each, ast.Assign)]
    nodes = (each for tree in types if tree for each in ast.walk(tree))
    return {each.id for each in nodes if isinstance(each, ast.Name)}


def _is_alias(node: ast.stmt, types: set[str]) -> bool:
    """An assignment whose value a signature needs, such as a TypeVar or a named tuple."""
    is_assignment = not (isinstance(node, _Function | ast.ClassDef) or _is_import(node))
    return is_assignment and not types.isdisjoint(_defined_by(node))


def _laid_out(parts: list[str]) -> str:
    """Two blank lines round a function or a class, and none between constants."""
    text, above = "", ""
    for part in parts:
        is_block = any(re.match(r"@|(async )?def |class ", each) for each in (above, part))
        are_constants = all(re.match(r"\w+(:| =)", each) for each in (above, part))
        text += ("" if not above else "\n\n\n" if is_block else "\n" * (2 - are_constants)) + part
        above = part
    return f"{text}\n" if text else ""
