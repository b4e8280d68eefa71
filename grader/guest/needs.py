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

from grader.guest.statements import IMPORTS, Translate, never_finishes, statements_of
from grader.source import WRITES_A_MODULE, reachable

_WRAPPING_MAGIC = re.compile(r"(?m)^[ \t]*%%capture\b.*|(?<![^\s=])%time +")
_FILE_NAME = re.compile(r"\b\w+\.[A-Za-z]\w*")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_BINDINGS = (ast.Assign, ast.AnnAssign, ast.NamedExpr, ast.For, ast.comprehension, ast.withitem)
# These functions and libraries leave their arguments as they are, but for the few listed below.
_READERS = {*dir(builtins), "np", "numpy", "math", "plt", "pd", "time"}
_WRITERS = {"setattr", "next", "shuffle", "copyto", "put", "at", "fill_diagonal", "out"}
_WRITERS |= {"save", "savez", "savez_compressed", "savetxt", "file"}
# What these return shares nothing with their arguments.
_MAKERS = {"len", "range", "int", "float", "zeros", "ones", "zeros_like", "array", "dot", "shape"}
# These stand for what is printed, for files that the code does not name, and for unknown globals.
_OUTPUT, _ANY_FILE, _ANY_NAME = "<output>", "<file>", "<name>"
_READS_A_FILE = re.compile(r"open|load(txt)?|read_\w+")
_WRITES_A_FILE = re.compile(r"write\w*|dump|save|to_(csv|pickle|json)")
_STARTS_A_PROGRAM = {"system", "run_cell_magic", "subprocess"}
_UNCHANGEABLE = (ast.Constant, ast.UnaryOp, ast.unaryop, ast.Tuple, ast.Load)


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
    rewrites: set[str] = field(default_factory=set)
    """The globals that its functions assign to, the files that it names, and the output."""
    attributes: set[str] = field(default_factory=set)
    is_definition: bool = False
    """If so, it reads and changes names only when something calls it."""
    makes_data: bool = True
    """A library, a function or a constant is not data, and no call changes it."""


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
    modules, sources = dict(modules), []
    for number, source in cells.items():
        if magic := WRITES_A_MODULE.match(source):
            modules[magic[1]] = source[magic.end() :]
        else:
            sources.append((str(number), source))
    own = {part.removesuffix(".py") for path in modules for part in path.split("/")}
    main = list(_effects_in(sources, own, translate))
    helpers = [
        list(_effects_in([(path.rpartition("/")[2], source)], own, translate))
        for path, source in modules.items()
    ]
    everything = {name for each in main for name in each.sets | each.may_set} - {"_"} | {_OUTPUT}
    wanted = set[str]().union(*(names or everything for names in answers or [[]]))
    wanted.add(_ANY_NAME)
    in_main, in_helpers = _needed_in(main, wanted), list[Effects]()
    # A module's names are taken by `import` or as attributes, also by other modules.
    for _ in helpers:
        wanted = wanted.union(*(each.reads | each.attributes for each in in_main + in_helpers))
        in_helpers = [each for helper in helpers for each in _needed_in(helper, wanted)]
    return [each.place for each in in_main + in_helpers]


def _needed_in(statements: list[Effects], answers: set[str]) -> list[Effects]:
    """Work upwards from the end, keeping the set of names whose values still matter."""
    data = {name for each in statements if each.makes_data for name in each.sets | each.may_set}
    data.update(*(each.rewrites for each in statements))
    defined = {name for each in statements if each.is_definition for name in each.sets}
    # Using a name can read what a function of that name reads, and change what it was made from.
    called_reads, linked = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for each in statements:
        for name in each.sets | each.may_set:
            called_reads[name] |= each.reads if each.is_definition else each.reads & defined
            linked[name] |= each.changes | each.rewrites | (each.reads & defined)
            if not each.is_definition:
                linked[name] |= each.reads

    # A function reads its globals late, and may be tested with any value that they have had.
    read_late = _closure(answers, called_reads) - answers
    wanted, needed = set(answers), []
    for each in reversed(statements):
        touched = each.changes | each.rewrites | (each.reads & defined)
        changed = set() if each.is_definition else _closure(touched, linked) & data
        if any(name in wanted or name in read_late for name in each.sets | each.may_set | changed):
            needed.append(each)
            wanted = (wanted - each.sets) | _closure(each.reads, called_reads)
    return needed


def _closure(names: set[str], leads_to: Mapping[str, set[str]]) -> set[str]:
    return set(reachable(names, lambda name: leads_to.get(name, ())))


def _effects_in(
    sources: list[tuple[str, str]], own_modules: set[str], translate: Translate
) -> Iterator[Effects]:
    readers = set(_READERS)
    for file, source in sources:
        for statement in statements_of(_WRAPPING_MAGIC.sub("", source), translate):
            if isinstance(statement, ast.stmt) and not never_finishes(statement):
                with suppress(SyntaxError, RecursionError):  # It will not run either.
                    effects = _effects_of(statement, f"{file}:{statement.lineno}", readers)
                    effects.makes_data &= not _imports_a_library(statement, own_modules)
                    if _only_reads_arguments(statement, readers):
                        readers |= effects.sets
                    elif effects.makes_data or effects.is_definition:
                        readers -= effects.sets
                    yield effects


def _effects_of(statement: ast.stmt, place: str, readers: set[str]) -> Effects:
    effects, value = Effects(place), getattr(statement, "value", None)
    effects.is_definition = isinstance(statement, _DEFINITIONS) or isinstance(value, ast.Lambda)
    is_constant = value and all(isinstance(each, _UNCHANGEABLE) for each in ast.walk(value))
    is_path = isinstance(getattr(value, "value", None), str)  # Any string may be one.
    bound = _note_symbols(statement, effects)
    has_own_state = "classmethod" in effects.reads
    effects.makes_data = is_path or has_own_state or not (effects.is_definition or is_constant)
    for node in ast.walk(statement):
        match node:
            case ast.Call(ast.Name("print")):
                effects.rewrites.add(_OUTPUT)
            case ast.Expr(ast.Constant() as docstring):
                docstring.value = ""  # It names no file, whatever it says.
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                if not effects.is_definition:
                    effects.may_set.add(_root(node))
                elif _root(node) in effects.reads:  # It may be a class, or a function.
                    effects.rewrites.add(_root(node))
            case ast.AugAssign(ast.Name(name)) if name in bound:
                effects.reads.add(name)
            case ast.For(iter=ast.Name(name)) if not effects.is_definition:
                effects.changes.add(name)  # Its items can be changed through the loop's variable.
            case ast.Attribute(attr=name) | ast.alias(name):
                effects.attributes.add(name)
            case ast.Constant(str(text)):
                effects.reads.update(files := _FILE_NAME.findall(text))
                effects.rewrites.update(files)
    if any(map(_READS_A_FILE.fullmatch, effects.reads | effects.attributes)):
        effects.reads.add(_ANY_FILE)
    is_unnamed = not any("." in name for name in effects.rewrites)
    writes_a_file = is_unnamed and any(map(_WRITES_A_FILE.fullmatch, effects.attributes))
    if writes_a_file or _STARTS_A_PROGRAM & (effects.reads | effects.attributes):
        effects.rewrites.add(_ANY_FILE)
    if effects.reads & {"exec", "globals"}:
        effects.rewrites.add(_ANY_NAME)
    effects.changes |= set(_touched_in(statement, readers)) & effects.reads
    is_certain = effects.is_definition or not hasattr(statement, "body")
    (effects.sets if is_certain else effects.may_set).update(bound)
    if isinstance(statement, ast.Expr):
        effects.sets.add("_")
    return effects


def _imports_a_library(statement: ast.stmt, own_modules: set[str]) -> bool:
    return isinstance(statement, IMPORTS) and own_modules.isdisjoint(
        re.findall(r"\w+", ast.unparse(statement))
    )


def _only_reads_arguments(function: ast.stmt, readers: set[str]) -> bool:
    if not isinstance(function, ast.FunctionDef) or function.decorator_list:
        return False
    given = {each.arg for each in ast.walk(function) if isinstance(each, ast.arg)}
    leads_to = defaultdict[str, set[str]](set)
    for node in ast.walk(function):
        if isinstance(node, _BINDINGS):
            head = (each for each in ast.iter_child_nodes(node) if isinstance(each, ast.expr))
            names = [name for each in head for name in _parts_of(each)]
            for target in (each for each in names if isinstance(each.ctx, ast.Store)):
                leads_to[target.id].update(each.id for each in names)
    return given.isdisjoint(_closure(set(_touched_in(function, readers)), leads_to))


def _parts_of(node: ast.AST) -> Iterator[ast.Name]:
    """The names whose objects this expression may hand on. Arithmetic makes a new one."""
    last_word = getattr(called := getattr(node, "func", node), "attr", getattr(called, "id", ""))
    if isinstance(node, ast.Name):
        yield node
    elif not isinstance(node, ast.BinOp | ast.Compare) and last_word not in _MAKERS:
        for child in ast.iter_child_nodes(node):
            yield from _parts_of(child)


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
                    (bound if table is module else effects.rewrites).add(symbol.get_name())
    return bound


def _touched_in(statement: ast.stmt, readers: set[str]) -> Iterator[str]:
    """The names whose objects it may change in place."""
    for node in ast.walk(statement):
        match node:
            case ast.Call(function, arguments, keywords):
                root = _root(function)
                words = {root, getattr(function, "attr", ""), *(each.arg for each in keywords)}
                if root not in readers or words & _WRITERS:
                    given = (function, *arguments, *keywords)
                    yield from (name.id for each in given for name in _parts_of(each))
            case ast.Attribute(ctx=ast.Store()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                yield _root(node)
            case ast.AugAssign(ast.Name(name)):
                yield name


def _root(node: ast.AST) -> str:
    """`model`, for `model.layers[0].fit`."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""
