"""Put a test's right answers in the place of a student's, wherever their code keeps them.

What came from the wrong answer must go too. A *memo* is filled by calls, as in
`if key not in known: known[key] = f(key)`, and is emptied. What a top-level statement made,
as in `known = [f(0), f(1)]` or by calling `fill()`, is computed again.
"""

import ast
import copy
import gc
import inspect
import io
import operator
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import redirect_stdout, suppress
from functools import cache, lru_cache, partial
from itertools import chain, islice
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Literal

from grader.guest.modules import StudentFiles
from grader.guest.snapshots import GlobalSnapshots, codes_in, globals_in, is_array, is_from_numpy
from grader.guest.statements import statements_of
from grader.source import reachable
from grader.wire.proxies import is_proxy

# Few submissions match both of these, and only those are parsed in search of memos.
_MAY_STORE = re.compile(r"(?m)^(?:[ \t]|def ).*(?:\] *=[^=]|\.update\(|None *:)|setdefault")
_MAY_LOOK_UP = re.compile(r"\bif .*(?:\bin |not |None|= *-1)|\.get\(|except|default|__missing__")
_FILLS_ITSELF = re.compile(r"def __missing__\((\w+), (\w+)\)(?s:.*)\b\1\[\2\] = ")
_CACHED: Any = type(cache(len))
# Stand-ins are not looked for in what is deeper or larger, which can only be data.
_MAX_DEPTH, _MAX_ITEMS = 8, 1000
# Among the names that a function fills, these stand for what its caller gives it.
_OWNER, _ARGUMENT = "<owner>", "<argument>"
# How a memo shows that a result is not known yet. The last two are items in its place.
_Blank = Literal["no key", "no value", None, -1]
_Function = ast.FunctionDef | ast.Lambda
# Something that a value holds, after the function and the key by which it can be replaced.
_Slot = tuple[Callable[..., None], Any, Any]
# A name that is set or filled, and the names that go into that.
_Flow = tuple[str, set[str]]


class StandIn:
    """A test's function, under the name of the student's that it replaces."""

    def __init__(self, name: str, function: Any, original: Any) -> None:
        self.__name__ = self.__qualname__ = name
        self._function, self._original = function, original
        self.is_unused = True

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        self.is_unused = False
        if options and self._original:  # The student may have named the parameters differently.
            with suppress(TypeError, ValueError):
                bound = inspect.signature(self._original).bind(*arguments, **options)
                arguments, options = bound.args, bound.kwargs
        return self._function(*arguments, **options)


class Replacer:
    """Changes the student's objects for one test, until `snapshots.restore` puts them back."""

    def __init__(self, snapshots: GlobalSnapshots, files: StudentFiles) -> None:
        self.snapshots, self._namespace, self.files = snapshots, snapshots.namespace, files
        self.changed: set[str] = set()
        """The globals that it has set."""

    def bind(self, name: str, *value: object) -> None:
        self.snapshots.bind(self._namespace, name, *value)
        self.changed.add(name)

    def stand_in(self, stand_ins: dict[str, Any], kept: list[str]) -> None:
        """A function that is a `kept` answer too is replaced only under the stand-in's name."""
        replacements = {
            id(old): new
            for name, new in stand_ins.items()
            if callable(old := self._namespace.get(name))
            and all(old is not self._namespace.get(each) for each in kept)
        }

        def replacement_of(_name: object, value: Any) -> Any:
            if is_cached := uncached(value) is not value:
                # What it remembers came from the other version of the function that it calls.
                value.cache_clear()
                self.snapshots.undo.append(value.cache_clear)
            inner = value.__wrapped__ if is_cached or type(value) is staticmethod else value
            return replacements.get(id(value), replacements.get(id(inner), value))

        self.replace_everywhere(replacement_of)
        for name, stand_in in stand_ins.items():
            self.bind(name, stand_in)
        self.forget_memos()
        before = len(self.snapshots.undo)
        _compute_again(self.snapshots, set(stand_ins))
        # Then the old objects are as good, and have every change that the rerun has missed.
        if all(type(each) is StandIn and each.is_unused for each in stand_ins.values()):
            self.snapshots.undo_since(before)

    def forget_memos(self) -> None:
        if (memos := _memos_in(tuple(self.snapshots.sources.values()))).blanks:
            self.replace_everywhere(memos.emptied)

    def replace_everywhere(self, replacement_of: Callable[[Any, Any], Any]) -> None:
        """In all that the student's globals lead to. It is given each value's name or key too."""
        searched: dict[int, Any] = {}

        def replaced(name: object, value: Any, depth: int) -> Any:
            new = replacement_of(name, value)
            if new is not value or depth > _MAX_DEPTH or id(value) in searched or is_proxy(value):
                return new
            make = tuple if type(value) is tuple else getattr(type(value), "_make", None)
            if make and isinstance(value, tuple) and len(value) <= _MAX_ITEMS:
                items = [replaced(None, each, depth + 1) for each in value]
                return value if all(map(operator.is_, items, value)) else make(items)
            if (
                type(value).__name__ == "ufunc"
            ):  # One from `numpy.frompyfunc` holds a function, and is immutable.
                for held in filter(callable, gc.get_referents(value)):
                    if (new := replaced(None, held, depth + 1)) is not held:
                        return sys.modules["numpy"].frompyfunc(new, value.nin, value.nout)
                return value
            searched[id(value)] = value
            for put, key, old in self._contents(value):
                if (new := replaced(key, old, depth + 1)) is not old:
                    with suppress(AttributeError, TypeError):  # Not everything can be changed.
                        put(value, key, new)
                        self.snapshots.undo.append(partial(put, value, key, old))
            return value

        before = dict(self._namespace)
        replaced(None, self._namespace, 0)
        self.changed.update(name for name in before if before[name] is not self._namespace[name])

    def _contents(self, value: Any) -> list[_Slot]:
        names: list[str] = []
        contents: list[_Slot] = []
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            is_small = len(value) <= _MAX_ITEMS or value is self._namespace
            return [(operator.setitem, key, item) for key, item in items] if is_small else []
        if isinstance(value, partial):
            state = value.func, value.args, value.keywords, vars(value)
            return [(lambda each, _, new: each.__setstate__(new), None, state)]
        if isinstance(value, type):
            members = vars(value) if self.files.defines(value) else {}
            return [(setattr, name, member) for name, member in members.items()]
        if type(value) is FunctionType:
            names = ["__kwdefaults__", *vars(value)]
            contents += [(_set_default, *each) for each in _defaults(value).items()]
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                with suppress(ValueError):  # It is empty.
                    contents.append((partial(_set_cell, cell), name, cell.cell_contents))
        elif type(value) in (MethodType, _CACHED, staticmethod, classmethod, property):
            names = ["__self__", "__func__", "__wrapped__", "fget"]
        elif type(value).__name__ == "vectorize":
            names = ["pyfunc", "_ufunc"]
        elif isinstance(value, ModuleType):
            names = list(vars(value)) if self.files.owns(vars(value)) else []
        elif type(value) is SimpleNamespace or self.files.defines(type(value)):
            names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
        put = object.__setattr__  # It may be frozen.
        for name in names:
            with suppress(Exception):  # It may be unset, and reading it can run the student's code.
                contents.append((put, name, getattr(value, name)))
        return contents


def uncached(value: Any) -> Any:
    return value.__wrapped__ if type(value) is _CACHED else value


def _defaults(function: FunctionType) -> dict[str, Any]:
    code, values = function.__code__, function.__defaults__ or ()
    return dict(zip(code.co_varnames[: code.co_argcount][-len(values) :], values, strict=False))


def _set_default(function: FunctionType, name: str, value: object) -> None:
    function.__defaults__ = tuple((_defaults(function) | {name: value}).values())


def _set_cell(cell: Any, _function: object, _name: str, value: object) -> None:
    cell.cell_contents = value


class _Memos:
    """Each is known by the name of the variable or attribute that holds it."""

    def __init__(self, nodes: list[ast.AST]) -> None:
        self.blanks: dict[str, _Blank] = {}
        functions = [node for node in nodes if isinstance(node, _Function)]
        for node in nodes:
            if isinstance(node, _Function):
                self.blanks |= _memos_of(node, functions)
            elif isinstance(node, ast.ClassDef) and _FILLS_ITSELF.search(ast.unparse(node)):
                self.blanks[node.name] = "no key"  # Such a dict is known by its class.
        # The keys that each starts with, such as the base cases of a recursion.
        self._seeds = defaultdict[str, set[object]](set)
        stores = Counter(_holder(node) for node in nodes if _is_store(node))
        for target, value in chain.from_iterable(map(_assignments, nodes)):
            if (name := _holder(target)) in self.blanks:
                self._seeds[name].update(_keys_given(target, value, self.blanks[name]))
                stores[name] -= getattr(value, "value", 0) is None
        for name, blank in list(self.blanks.items()):
            if blank == "no value" and stores[name] > 1:  # Other code sets it too, as in training.
                del self.blanks[name]

    def emptied(self, name: object, value: Any) -> Any:
        """An empty copy, if this is a memo."""
        if type(value).__name__ in self.blanks and isinstance(value, dict):
            name = type(value).__name__
        if type(name) is not str or name not in self.blanks:
            return value
        if (blank := self.blanks[name]) == "no value":
            return None
        is_memo = isinstance(value, dict) or (blank != "no key" and _is_filled(value))
        return _emptied(value, blank, self._seeds[name]) if is_memo else value


@lru_cache(maxsize=1)
def _memos_in(sources: tuple[str, ...]) -> _Memos:
    text = "\n".join(sources)
    if not (_MAY_STORE.search(text) and _MAY_LOOK_UP.search(text)):
        return _Memos([])
    parsed = (each for source in sources for each in statements_of(source, str))
    return _Memos(
        [node for each in parsed if isinstance(each, ast.stmt) for node in ast.walk(each)]
    )


def _emptied(value: Any, blank: _Blank, seeds: set[object]) -> Any:
    if not isinstance(value, dict | list):
        return value * 0 - 1 if is_array(value) and blank == -1 else blank
    kept = copy.copy(value)
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        if blank == "no key" and key not in seeds:
            del kept[key]
        elif key not in seeds or isinstance(value[key], dict):
            kept[key] = _emptied(value[key], blank, set())
    return kept


def _is_store(node: ast.AST) -> bool:
    return isinstance(node, ast.arg) or isinstance(getattr(node, "ctx", None), ast.Store)


def _holder(node: ast.AST) -> str:
    """`known`, for `known[a][b]`, `self.known[a]` or `state["known"][a]`."""
    match node:
        case ast.Subscript(slice=ast.Constant(str(name))):
            return name
        case ast.Call(ast.Attribute(attr="get" | "setdefault"), [ast.Constant(str(name)), *_]):
            return name
        case ast.Subscript(value) | ast.Call(ast.Attribute(value, "keys")):
            return _holder(value)
    return str(getattr(node, "id", None) or getattr(node, "attr", getattr(node, "arg", "")))


def _assignments(node: ast.AST) -> list[tuple[ast.AST, ast.expr]]:
    match node:
        case ast.Assign(targets, value):
            return [(each, value) for each in targets]
        case ast.AnnAssign(target, value=ast.expr() as value) | ast.AugAssign(target, _, value):
            return [(target, value)]
        case ast.Call(ast.Attribute(holder, "setdefault"), [key, value]):
            return [(ast.Subscript(holder, key), value)]
        case ast.Call(ast.Attribute(holder, "update"), [ast.Dict([ast.expr() as key], [value])]):
            return [(ast.Subscript(holder, key), value)]
        case ast.Call(ast.Attribute(holder, "append" | "extend" | "add" | "update"), [value]):
            return [(holder, value)]
        case ast.arguments(args=names, defaults=values):
            return list(zip(reversed(names), reversed(values), strict=False))
    return []


def _memos_of(function: _Function, functions: list[_Function]) -> dict[str, _Blank]:
    """Where it looks for its result, and where it or a helper stores what it has computed."""
    if not (looked_up := dict(_looked_up(function))):
        return {}
    mentioned = _names(function)
    parts = [function, *(each for each in functions if getattr(each, "name", None) in mentioned)]
    nodes = [node for part in parts for node in ast.walk(part)]
    assigned = [
        each for node in nodes if type(node) is not ast.arguments for each in _assignments(node)
    ]
    given = {node.arg for node in nodes if isinstance(node, ast.arg)}
    outer = (node.names for node in nodes if isinstance(node, ast.Global | ast.Nonlocal))
    own = {target.id for target, _ in assigned if isinstance(target, ast.Name)}.difference(*outer)
    returns = (node for node in ast.walk(function) if isinstance(node, ast.Return | ast.Lambda))
    returned = set[str]().union(*map(_names, returns))
    results = [value for target, value in assigned if _holder(target) in returned]
    # A count or a total is state, which cannot be computed again.
    totals = {_holder(node.target) for node in nodes if isinstance(node, ast.AugAssign)}
    filled = {
        name
        for target, value in assigned
        if (value in results or _names(value) & returned & own)
        and (name := _holder(target)) not in totals | _names(value)
        and not (isinstance(value, ast.Constant) or _holder(value) in given)
        and not (name in own and isinstance(target, ast.Name))
    }
    # As in `known = self.known`, a local name may stand for the memo.
    homes = {target.id: _holder(value) for target, value in assigned if type(target) is ast.Name}
    return {
        homes[name] if name in own else name: looked_up[name] for name in filled & looked_up.keys()
    }


def _names(node: ast.AST) -> set[str]:
    return set(map(_holder, ast.walk(node)))


def _looked_up(function: _Function) -> Iterator[tuple[str, _Blank]]:
    """The places at which it asks whether a result is known."""
    for node in ast.walk(function):
        match node:
            case (
                ast.Compare(_, [ast.In() | ast.NotIn()], [holder])
                | ast.Call(ast.Attribute(holder, "get" | "setdefault"))
                | ast.If(ast.UnaryOp(ast.Not(), holder))
            ):
                yield _holder(holder), "no key"
            case ast.Try([first, *_], [_, *_]):
                items = (each for each in ast.walk(first) if isinstance(each, ast.Subscript))
                yield from ((_holder(each), "no key") for each in items)
            case ast.Compare(ast.Subscript() as holder, [_], [ast.Constant(None)]):
                yield _holder(holder), None
            case ast.Compare(ast.Subscript() as holder, [_], [ast.UnaryOp(_, ast.Constant(1))]):
                yield _holder(holder), -1
            case ast.Compare(ast.Name() | ast.Attribute() as holder, [_], [ast.Constant(None)]):
                yield _holder(holder), "no value"


def _keys_given(target: ast.AST, value: ast.expr, blank: object) -> Iterator[object]:
    """Those that are written out in `known = {0: 1}`, `known = [1] + blanks` or `known[0] = 1`."""
    while isinstance(value, ast.BinOp):
        value = value.left
    keys: list[Any] = [target.slice] if isinstance(target, ast.Subscript) else []
    for key in keys or getattr(value, "keys", []):
        with suppress(ValueError, TypeError):
            yield ast.literal_eval(key)
    for index, item in enumerate(getattr(value, "elts", ())):
        if isinstance(item, ast.Constant) and item.value != blank:
            yield index


def _compute_again(snapshots: GlobalSnapshots, replaced: set[str]) -> None:
    """Rerun the statements that made what the answers read, if the `replaced` had a part in it.

    An object or a function is made again only if making it may have called one of them.
    """
    flows = [_flows_in(statement, code) for statement, code, _ in snapshots.statements]
    statements = [statement for statement, *_ in snapshots.statements]
    functions = _Functions(statements, snapshots.answers - replaced)
    fills = [functions.fills(each, replaced) for each in statements]
    answers = snapshots.answers or snapshots.namespace
    needed = set(reachable(answers, _linked(chain(*flows)).__getitem__)) - replaced
    stale, remade = (needed & _made_from(replaced, chain(*each)) for each in (flows, fills))
    for (_, code, namespace), flow, fill in zip(snapshots.statements, flows, fills, strict=True):
        has_stale_data = any(name in stale and _is_data(namespace.get(name)) for name, _ in flow)
        if not (has_stale_data or any(name in remade for name, _ in fill)):
            continue
        names = {*globals_in(code, "STORE_NAME"), *dict(flow + fill)} & namespace.keys()
        before = {name: namespace[name] for name in names}
        kept = {name: value for name, value in before.items() if not _is_data(value)}
        for name in names:  # The end of the test is to undo it all, also what is filled in place.
            snapshots.bind(namespace, name, kept[name] if name in kept else copy.copy(before[name]))
        with suppress(Exception, SystemExit), redirect_stdout(io.StringIO()):
            exec(code, namespace)
        namespace.update({name: kept[name] for name in kept.keys() - remade})


def _linked(flows: Iterable[_Flow]) -> defaultdict[str, set[str]]:
    links = defaultdict[str, set[str]](set)
    for name, others in flows:
        links[name] |= others
    return links


def _made_from(names: set[str], flows: Iterable[_Flow]) -> set[str]:
    used_in = _linked((source, {name}) for name, sources in flows for source in sources)
    return set(reachable(names, used_in.__getitem__))


class _Functions:
    """What a call to one of the student's functions, methods or classes reads and fills."""

    def __init__(self, statements: list[ast.stmt], answers: set[str]) -> None:
        """A call to one of the `answers` tries it out, and fills nothing that it needs."""
        self._reads, self._fills = _linked(()), _linked(())
        for node in chain.from_iterable(map(ast.walk, statements)):
            if isinstance(node, ast.FunctionDef) and node.name not in answers:
                self._add(node.name, node)
            elif isinstance(node, ast.ClassDef) and node.name not in answers:
                self._reads[node.name].update(map(_holder, node.bases))
                for each in node.body:
                    if isinstance(each, ast.FunctionDef) and each.name.endswith("_init__"):
                        self._add(node.name, each)

    def _add(self, name: str, function: ast.FunctionDef) -> None:
        nodes = _run_at_once(function.body)
        own = {node.id for node in nodes if isinstance(node, ast.Name) and _is_store(node)}
        own = own.difference(*(node.names for node in nodes if isinstance(node, ast.Global)))
        given = {node.arg: _ARGUMENT for node in function.args.args}
        given |= {"self": _OWNER, "cls": _OWNER}
        filled = {_root(target) for node in nodes for target, _ in _assignments(node)} - own
        self._reads[name].update(filter(None, map(_holder, nodes)))
        self._fills[name].update(given.get(each, each) for each in filled)

    def _run_by(self, node: ast.AST) -> list[str]:
        """A function that is passed to a call may be run by it."""
        calls = [each for each in _run_at_once([node]) if isinstance(each, ast.Call)]
        names = list(map(_holder, _run_at_once(calls)))
        if isinstance(node, ast.FunctionDef) and node.decorator_list:
            names.append(node.name)
        return reachable(filter(None, names), self._reads.__getitem__)

    def _targets(self, node: ast.AST) -> list[tuple[str, ast.AST]]:
        """What it sets or fills, each with the part of it that gives the value."""
        targets: list[tuple[str, ast.AST]] = [
            (_root(part), value)
            for target, value in _assignments(node)
            for part in getattr(target, "elts", [target])
        ]
        if isinstance(node, ast.Call):
            filled = set[str]().union(*map(self._fills.__getitem__, self._run_by(node)))
            if _OWNER in filled and isinstance(node.func, ast.Attribute):
                filled.add(_root(node.func))
            if _ARGUMENT in filled:
                filled.update(map(_root, node.args))
            targets += [(name, node) for name in filled]
        return targets

    def fills(self, statement: ast.stmt, replaced: set[str]) -> list[_Flow]:
        """As `_flows_in`, but only by what runs at once, and with what its calls fill."""
        targets = [each for node in _run_at_once([statement]) for each in self._targets(node)]
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            targets = [(statement.name, statement)]
        return [
            (name, (set(map(_holder, _run_at_once([value]))) - replaced).union(self._run_by(value)))
            for name, value in targets
        ]


def _run_at_once(parts: Iterable[ast.AST]) -> list[ast.AST]:
    """Their nodes, but for the bodies of the functions that they define."""

    def children(node: ast.AST) -> Iterable[ast.AST]:
        if isinstance(node, _Function):
            return [node.args, *getattr(node, "decorator_list", ())]
        return ast.iter_child_nodes(node)

    return reachable(parts, children)


def _root(node: ast.AST) -> str:
    """`net`, for `net.known[a]`."""
    return _root(node.value) if isinstance(node, ast.Attribute | ast.Subscript) else _holder(node)


def _flows_in(statement: ast.stmt, code: CodeType) -> list[_Flow]:
    """Each name that it sets or fills, with the names that go into that."""
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        return [(statement.name, {name for each in codes_in(code) for name in each.co_names})]
    pairs = (pair for node in ast.walk(statement) for pair in _assignments(node))
    return [
        (_holder(part), _names(value))
        for target, value in pairs
        for part in getattr(target, "elts", [target])
    ]


def _is_filled(value: object) -> bool:
    return issubclass(type(value), dict | list | set) or is_array(value)


def _is_data(value: Any, depth: int = 3) -> bool:
    """Numbers and text, in any container. Stand-ins reach other objects without a rerun."""
    if issubclass(type(value), dict | list | tuple | set) and depth:
        items = value.values() if isinstance(value, dict) else value
        return all(_is_data(each, depth - 1) for each in islice(items, _MAX_ITEMS))
    return issubclass(type(value), int | float | str) or is_from_numpy(value)
