"""Find the top-level statements that the answers depend on, without running any.

These may be slow, while any other is stopped after a few seconds. A doubt is settled in the
statement's favour, because a wrong yes costs only time.
"""

import ast
import builtins
import re
import symtable
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from grader.guest.statements import IMPORTS, Translate, never_finishes, statements_of

_WRITES_A_MODULE = re.compile(r"\A\s*%%(?:write)?file +(\S+\.py) *\n")
_WRAPPING_MAGIC = re.compile(r"(?m)^[ \t]*%%capture\b.*|(?<![^\s=])%time +")
_FILE_NAME = re.compile(r"\b\w+\.[A-Za-z]\w*")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
# These functions and libraries leave their arguments as they are, but for the few listed below.
_READERS = {*dir(builtins), "np", "numpy", "math", "plt", "pd", "time"}
_WRITERS = {"setattr", "next", "shuffle", "copyto", "put", "at", "fill_diagonal", "out"}
_OUTPUT = "print"


@dataclass
class Effects:
    """What one statement does to global names. A file's name is treated as one of them."""

    place: str
    reads: set[str] = field(default_factory=set)
    sets: set[str] = field(default_factory=set)
    """Certainly, so that what they held before no longer matters."""
    may_set: set[str] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)
    """Perhaps, in place."""
    attributes: set[str] = field(default_factory=set)
    is_definition: bool = False
    """If so, it reads and changes names only when something calls it."""
    is_import: bool = False


def needed_places(
    cells: Mapping[int, str],
    modules: Mapping[str, str],
    answers: list[list[str]],
    translate: Translate,
) -> list[str]:
    """Each is `cell:line`, or `file:line` in a module.

    `answers` has each exercise's names. Where there are none, its tests may look at any name, and
    at what is printed.
    """
    modules = dict(modules)
    main: list[Effects] = []
    for number, source in cells.items():
        if magic := _WRITES_A_MODULE.match(source):
            modules[magic[1]] = source[magic.end() :]
        else:
            main += _effects_in(source, str(number), translate)
    helpers = [
        list(_effects_in(source, PurePosixPath(path).name, translate))
        for path, source in modules.items()
    ]
    everything = {name for each in main for name in each.sets | each.may_set} | {_OUTPUT}
    wanted = set[str]().union(*(names or everything for names in answers or [[]]))
    in_main, in_helpers = _needed_in(main, wanted), list[Effects]()
    # A module's names are taken by `import` or as attributes, also by other modules.
    for _ in helpers:
        wanted = wanted.union(*(each.reads | each.attributes for each in in_main + in_helpers))
        in_helpers = [each for helper in helpers for each in _needed_in(helper, wanted)]
    return [each.place for each in in_main + in_helpers]


def _needed_in(statements: list[Effects], answers: set[str]) -> list[Effects]:
    """Work upwards from the end, keeping the set of names whose values still matter."""
    modules = {name for each in statements if each.is_import for name in each.sets}
    defined = {name for each in statements if each.is_definition for name in each.sets}
    # Using a name can read what a function of that name reads, and change what it was made from.
    called_reads, linked = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for each in statements:
        for name in each.sets | each.may_set:
            called_reads[name] |= each.reads if each.is_definition else each.reads & defined
            linked[name] |= each.changes | (each.reads & defined)
            if not each.is_definition:
                linked[name] |= each.reads

    # A function reads its globals late, and may be tested with any value that they have had.
    read_late = _closure(answers, called_reads) - answers
    wanted, needed = set(answers), []
    for each in reversed(statements):
        touched = each.changes | (each.reads & defined)
        changed = set() if each.is_definition else _closure(touched, linked) - modules - defined
        if any(name in wanted or name in read_late for name in each.sets | each.may_set | changed):
            needed.append(each)
            wanted = (wanted - each.sets) | _closure(each.reads, called_reads)
    return needed


def _closure(names: set[str], leads_to: Mapping[str, set[str]]) -> set[str]:
    found, pending = set(names), list(names)
    while pending:
        new = leads_to.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def _effects_in(source: str, file: str, translate: Translate) -> Iterator[Effects]:
    for statement in statements_of(_WRAPPING_MAGIC.sub("", source), translate):
        if isinstance(statement, ast.stmt) and not never_finishes(statement):
            with suppress(SyntaxError, RecursionError):  # It will not run either.
                yield _effects_of(statement, f"{file}:{statement.lineno}")


def _effects_of(statement: ast.stmt, place: str) -> Effects:
    effects = Effects(place, is_import=isinstance(statement, IMPORTS))
    value = getattr(statement, "value", None)
    effects.is_definition = isinstance(statement, _DEFINITIONS) or isinstance(value, ast.Lambda)
    bound = _note_symbols(statement, effects)
    touched = set[str]()
    for node in ast.walk(statement):
        match node:
            case ast.Call():
                touched.update(_touched_by(node))
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                touched.add(_root(node))
                if not effects.is_definition:
                    effects.may_set.add(_root(node))
            case ast.AugAssign(ast.Name(name)) if name in bound:
                effects.reads.add(name)
                touched.add(name)
            case ast.For(iter=ast.Name(name)) if not effects.is_definition:
                touched.add(name)  # Its items can be changed through the loop's variable.
            case ast.Attribute(attr=name) | ast.alias(name):
                effects.attributes.add(name)
            case ast.Constant(str(text)):
                effects.reads.update(files := _FILE_NAME.findall(text))
                touched.update(files)
    effects.changes |= touched & effects.reads
    is_certain = effects.is_definition or not hasattr(statement, "body")
    (effects.sets if is_certain else effects.may_set).update(bound)
    if isinstance(statement, ast.Expr):
        effects.sets.add("_")
    return effects


def _note_symbols(statement: ast.stmt, effects: Effects) -> set[str]:
    """Add the globals that it reads, and those that its functions assign. Returns its own."""
    # Unlike a notebook, `symtable` may refuse an `await` at the top level.
    module = symtable.symtable(ast.unparse(statement).replace("await ", ""), "", "exec")
    bound, tables = set[str](), [module]
    for table in tables:
        tables += table.get_children()
        for symbol in table.get_symbols():
            if table is module or symbol.is_global():
                if symbol.is_referenced():
                    effects.reads.add(symbol.get_name())
                if symbol.is_assigned() or symbol.is_imported():
                    (bound if table is module else effects.changes).add(symbol.get_name())
    return bound


def _touched_by(call: ast.Call) -> set[str]:
    root = _root(call.func)
    words = {root, getattr(call.func, "attr", ""), *(each.arg for each in call.keywords)}
    if root in _READERS and not words & _WRITERS:
        return {root} & {_OUTPUT}
    return {root, *map(_root, (*call.args, *call.keywords))}


def _root(node: ast.AST) -> str:
    """`model`, for `model.layers[0].fit`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Starred | ast.keyword):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
