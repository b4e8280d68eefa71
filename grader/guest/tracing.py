"""Watch a call: what it calls, which packages it uses, and what follows when a part is changed."""

import __future__

import ast
import builtins
import gc
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from inspect import CO_VARARGS, isroutine
from itertools import islice, product
from types import CodeType, FrameType, FunctionType, ModuleType, NoneType
from typing import Any, NamedTuple, TypeAlias

from grader.guest.snapshots import codes_in, is_array, is_from_numpy
from grader.guest.stand_ins import Replacer, StandIn, uncached
from grader.guest.statements import statements_of

_NOT_FUNCTIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_MAX_CALLS = 10_000
_MAX_NUMBERS = 16
_MAX_ITEMS_SEARCHED = 100
_MAX_VALUES_SEARCHED = 2000
# Each of these can work out XOR with no call, so a trace shows its value too.
_OPERATORS = (ast.BitXor, ast.Mod, ast.Eq, ast.NotEq)
_MAY_HAVE_OPERATOR = re.compile(r"[%^]|[=!]=")

# Lists, dicts, sets and arrays, each with a copy of what it held at some moment.
Contents: TypeAlias = list[tuple[Any, Any]]


class _Call(NamedTuple):
    name: str
    frame: FrameType
    arguments: dict[str, Any]
    """They include the variables of an enclosing function."""
    contents: Contents
    """Of the arguments, since an object can be given its inputs before it is called."""


class Tracer:
    """For one test. A call is named like `mean#3`, alike in every run that reaches it alike."""

    def __init__(self, replacer: Replacer) -> None:
        self._replacer, self._snapshots = replacer, replacer.snapshots
        self._names: dict[tuple[str, str, int], str] = {}
        self._seen: dict[tuple[str, int], _Call] = {}
        self._is_uncached = self._is_rewritten = False
        self._codes: set[CodeType] = set()
        """Of the student's functions that have run."""
        self._numpy_places: list[str] = []
        self._saw_exact_numbers = False
        self._usual: list[Any] = []
        """The function's results when nothing is changed."""
        self._outcomes = defaultdict[tuple[str, str], set[bool]](set)

    def call(self, function: Any, *values: Any) -> tuple[Any, ...]:
        """The fields of a `Trace`."""
        with self._watching(0, {}, packages := set[str]()):
            result = uncached(function)(*values)
        names = [call.partition("#")[0] for call in self._calls]
        return result, names, list(map(self._returned.get, self._calls)), sorted(packages)

    def each(self, function: Any, rows: list[Any], changes: dict[str, Any]) -> list[Any]:
        traces = self._trace_rows(function, rows, changes)
        results = [trace[""] for trace in traces]
        self._usual = self._usual if changes else results
        sets_a_result = any(type(changes[name]) is list for name in changes if "(" not in name)
        was_noticed = any(result not in self._usual for result in results)
        needs_hooks = sets_a_result or was_noticed or (not changes and self._ran_an_operator())
        if self._is_rewritten or not needs_hooks:
            return traces
        self._rewrite_functions()
        self.each(function, rows, {})  # To learn the usual outcome of each condition.
        return self.each(function, rows, changes)

    def decides_with_numpy(self, function: Any, rows: list[Any]) -> bool | None:
        """Whether a number that numpy gave it can, if pushed far enough, change its result."""
        self._trace_rows(function, rows, {})  # To find the code to rewrite.
        rewritten = self._rewrite_functions()
        self._codes.clear()
        usual = [_first_number(trace[""]) for trace in self._trace_rows(function, rows, {})]
        if len(set(usual)) != 2:
            return None
        # The last numbers come first, since a change in early ones may keep a loop from ending.
        places = dict.fromkeys(reversed(self._numpy_places))
        for place, factor, row in product(places, (-1000.0, 1000.0), range(len(rows))):
            result = _first_number(self._trace(function, row, rows[row], {place: factor})[""])
            if result not in (None, usual[row]):
                return True
        return None if self._saw_exact_numbers or self._codes - rewritten else False

    def _ran_an_operator(self) -> bool:
        for code in self._codes:
            lines = self._snapshots.sources.get(code.co_filename, "").split("\n")
            last = max(line or 0 for *_, line in code.co_lines())
            if any(map(_MAY_HAVE_OPERATOR.search, lines[code.co_firstlineno - 1 : last])):
                return True
        return False

    def _forget(self) -> None:
        """A call that a cache answered would not be seen."""
        sources = self._snapshots.sources.values()
        if not self._is_uncached and any("cache" in each for each in sources):
            self._replacer.replace_everywhere(lambda _, value: uncached(value))
        self._is_uncached = True
        self._replacer.forget_memos()

    def _trace_rows(self, function: Any, rows: list[Any], changes: dict[str, Any]) -> list[Any]:
        return [self._trace(function, *each, changes) for each in enumerate(rows)]

    def _trace(self, function: Any, number: int, row: Any, changes: dict[str, Any]) -> Any:
        result = None
        with self._watching(number, changes), suppress(Exception, SystemExit):
            result = uncached(function)(*row)
        return self._returned | self._extras | {"": as_numbers(result)}

    def _rewrite_functions(self) -> set[CodeType]:
        """Give those that have run new code, which calls the next four methods, and return it."""
        self._is_rewritten = True
        for hook in (self._condition, self._result, self._operator, self._value):
            self._snapshots.bind(vars(builtins), f"_{hook.__name__}__", hook)
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | __future__.annotations.compiler_flag
        codes: dict[object, list[CodeType]] = defaultdict(list)
        for file in {code.co_filename for code in self._codes} & self._snapshots.sources.keys():
            starts = {code.co_firstlineno for code in self._codes if code.co_filename == file}
            for statement in statements_of(self._snapshots.sources[file], str):
                if not isinstance(statement, ast.stmt) or starts.isdisjoint(_lines_of(statement)):
                    continue
                with suppress(Exception):  # It did not compile when its cell ran either.
                    module = _WithHooks().visit(ast.Module([statement], []))
                    compiled = compile(ast.fix_missing_locations(module), file, "exec", flags)
                    for code in codes_in(compiled):
                        codes[_identity(code)].append(code)

        def change_code(_name: object, value: Any) -> Any:
            if type(value) is FunctionType and len(new := codes[_identity(value.__code__)]) == 1:
                self._snapshots.undo.append(partial(setattr, value, "__code__", value.__code__))
                value.__code__ = new[0]
            return value

        self._replacer.replace_everywhere(change_code)
        return set[CodeType]().union(*codes.values())

    def _condition(self, place: str, value: object) -> bool:
        """One that had the same outcome on all rows is a self-check, and keeps that outcome.

        Otherwise it would notice a change, and so hide whether the result follows that change.
        """
        outcomes = self._outcomes[sys._getframe(1).f_code.co_filename, place]
        if not self._changes:
            outcomes.add(bool(value))
        return min(outcomes) if len(outcomes) == 1 and self._running else bool(value)

    def _result(self, value: Any) -> Any:
        change = self._running and self._changes.get(self._running[-1].name)
        return _refilled(value, iter(change)) if change and type(change) is list else value

    def _operator(self, place: str, value: Any) -> Any:
        """It is traced, and can be set, like the arguments of a call."""
        if not self._running:
            return value
        name = f"{self._running[-1].name}@{place}()"
        if name in self._changes:
            value = _refilled(value, iter(self._changes[name]))
        self._returned[name] = as_numbers(value)
        return value

    def _value(self, place: str, value: Any) -> Any:
        # From fractions numpy computes fractions, which do not show who made them.
        self._saw_exact_numbers |= type(value).__module__ in ("fractions", "decimal")
        if not (is_from_numpy(value) and getattr(value, "dtype", bool) != bool):  # noqa: E721
            return value
        place = f"{sys._getframe(1).f_code.co_filename}:{place}"
        if not self._changes:
            self._numpy_places.append(place)
        return (abs(value) + 1) * self._changes[place] if place in self._changes else value

    @contextmanager
    def _watching(
        self, row: int, changes: Mapping[str, Any], packages: set[str] | None = None
    ) -> Iterator[None]:
        self._forget()
        self._row, self._changes, self._packages = row, changes, packages
        self._running: list[_Call] = []
        self._counts: Counter[tuple[str, str]] = Counter()
        self._calls: list[str] = []
        self._returned: dict[str, Any] = {}
        # The attributes left by methods that gave None.
        self._extras: dict[str, Any] = {}
        previous = sys.getprofile()
        sys.setprofile(self._observe)
        try:
            yield
        finally:
            sys.setprofile(previous)
            if self._calls:  # The first is of the traced function itself.
                self._returned.pop(f"{self._calls[0]}()", None)
                self._returned.pop(self._calls.pop(0), None)

    def _name_of(self, frame: FrameType) -> str | None:
        """The name of the student's function, or of the stand-in, that a frame runs."""
        code = frame.f_code
        if code is StandIn.__call__.__code__:
            return str(frame.f_locals["self"].__name__)
        if not self._replacer.files.owns(frame.f_globals):
            return None
        if code.co_name == "<lambda>":
            for name, value in self._snapshots.namespace.items():
                if type(value) is FunctionType and value.__code__ is code:
                    return name
        return code.co_name

    def _observe(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "call" and len(self._calls) < _MAX_CALLS:
            if (name := self._name_of(frame)) and name not in _NOT_FUNCTIONS:
                self._enter(frame, name)
        elif event == "return" and self._running and self._running[-1].frame is frame:
            self._leave(self._running.pop(), argument)
        if self._packages is not None:
            modules = self._modules_used(frame, event, argument)
            self._packages.update(each.partition(".")[0] for each in modules if type(each) is str)

    def _enter(self, frame: FrameType, function: str) -> None:
        caller = self._running[-1].name if self._running else ""
        self._counts[caller, function] += 1
        key = caller, function, self._counts[caller, function]
        name = self._names.setdefault(key, f"{function}#{len(self._names)}")
        arguments = dict(frame.f_locals)
        contents = []
        if not self._changes or f"{name}()" in self._changes:
            self._take_arguments(frame, f"{name}()")
        if type(row := self._changes.get(name)) is int:
            other = self._seen[name, row]
            contents = [(container, container.copy()) for container, _ in other.contents]
            frame.f_locals.update(other.arguments)
            put_back(other.contents)
        elif not self._changes and self._packages is None:
            self._seen[name, self._row] = _Call(name, frame, arguments, _contents(arguments))
        self._calls.append(name)
        self._codes.add(frame.f_code)
        self._running.append(_Call(name, frame, arguments, contents))

    def _take_arguments(self, frame: FrameType, name: str) -> None:
        """Note the numbers among them, once those are changed as the test wants."""
        code, values = frame.f_code, frame.f_locals
        count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & CO_VARARGS)
        names = code.co_varnames[:count]
        if name in self._changes:
            numbers = iter(self._changes[name])
            values.update({each: _refilled(values[each], numbers) for each in names})
        self._returned[name] = [as_numbers(values.get(each)) for each in names]

    def _leave(self, call: _Call, result: Any) -> None:
        change = self._changes.get(call.name)
        self._returned[call.name] = as_numbers(result)
        if result is None and call.frame.f_code.co_argcount:
            owner = call.arguments.get(call.frame.f_code.co_varnames[0])
            self._extras[call.name] = as_numbers(list(_attributes(owner).values()))
        if type(change) is int:
            call.frame.f_locals.update(call.arguments)
            if result is not None:  # Otherwise what it changed is its result.
                put_back(call.contents)

    def _modules_used(self, frame: FrameType, event: str, argument: Any) -> list[object]:
        if not self._name_of(frame):
            is_called = event == "call" and frame.f_back and self._name_of(frame.f_back)
            return [frame.f_globals.get("__name__")] if is_called else []
        if event == "c_call":
            return [_module_of(argument), type(getattr(argument, "__self__", None)).__module__]
        # Operators and ufuncs raise no event, so look at the values that the code worked on.
        return list(map(_module_of, _values_used(frame, argument))) if event == "return" else []


class _WithHooks(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.pattern):  # It can hold no call.
            return node
        self.generic_visit(node)
        match node:
            case ast.If() | ast.IfExp() | ast.Assert():
                node.test = _call("__condition__", _place(node), node.test)
            case ast.BinOp(op=operator) | ast.Compare(ops=[operator]) if (
                type(operator) in _OPERATORS
            ):
                return _call("__operator__", _place(node), node)
            case ast.BinOp() | ast.Call():
                return _call("__value__", _place(node), node)
            case ast.AugAssign(ast.Name(name)):
                value = _call("__value__", _place(node), ast.Name(name, ast.Load()))
                return [node, ast.Assign([node.target], value)]
            case ast.Return(ast.expr() as value):
                node.value = _call("__result__", value)
            case ast.Lambda(body=value):
                node.body = _call("__result__", value)
            case ast.Expr():  # It may be a library's check, such as `np.testing.assert_equal`.
                carry_on = ast.ExceptHandler(ast.Name("Exception", ast.Load()), None, [ast.Pass()])
                return ast.Try([node], [carry_on], [], [])
        return node


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(name, ast.Load()), list(arguments), [])


def _place(node: ast.stmt | ast.expr) -> ast.Constant:
    return ast.Constant(f"{node.lineno}:{node.col_offset}-{node.end_col_offset}")


def _lines_of(statement: ast.stmt) -> range:
    first, *_ = getattr(statement, "decorator_list", None) or [statement]
    return range(first.lineno, (statement.end_lineno or statement.lineno) + 1)


def _identity(code: CodeType) -> tuple[object, ...]:
    """What a function's code keeps when it is rewritten."""
    return code.co_filename, code.co_firstlineno, code.co_name, code.co_freevars, code.co_varnames


def as_numbers(value: Any, depth: int = 0) -> Any:
    """A number, or a few in lists. None for anything else."""
    if type(value).__module__ == "numpy" and getattr(value, "size", sys.maxsize) <= _MAX_NUMBERS:
        value = value.tolist()
    if type(value) in (list, tuple) and len(value) <= _MAX_NUMBERS and depth < 3:
        return [as_numbers(each, depth + 1) for each in value]
    return value if type(value) in (bool, int, float) else None


def _first_number(numbers: Any) -> Any:
    return _first_number(next(iter(numbers), None)) if type(numbers) is list else numbers


def _refilled(value: Any, numbers: Iterator[float]) -> Any:
    """A value of the same shape, with the next of these numbers in the places of its own."""
    if as_numbers(value) is None:
        return value
    if is_array(value):
        return sys.modules["numpy"].array(_refilled(value.tolist(), numbers))
    if type(value) in (list, tuple):
        return type(value)(_refilled(each, numbers) for each in value)
    return next(numbers, value)


def _attributes(value: object) -> dict[str, Any]:
    attributes = getattr(value, "__dict__", None)
    return attributes if type(attributes) is dict and type(value) is not ModuleType else {}


def _contents(arguments: dict[str, Any]) -> Contents:
    """The small lists, dicts and arrays in them, and the attributes of their objects."""
    values, contents = list(arguments.values()), []
    for each in islice(values, _MAX_ITEMS_SEARCHED):
        value: Any = _attributes(each) or each
        if is_array(value) and value.size <= _MAX_NUMBERS and value.flags.writeable:
            contents.append((value, value.copy()))
        elif type(value) in (tuple, list, dict) and len(value) <= _MAX_NUMBERS:
            values += value.values() if type(value) is dict else value
            if type(value) is not tuple:
                contents.append((value, value.copy()))
    return contents


def put_back(contents: Contents) -> None:
    for container, held in contents:
        if type(container) in (dict, set):
            container.clear()
            container.update(held)
        else:
            container[slice(None) if type(container) is list else ...] = held


def _values_used(frame: FrameType, returned: object) -> Iterator[Any]:
    """Its variables, the items in them, and those of their attributes that the code names."""
    code = frame.f_code
    names = {*code.co_names, *(each for each in code.co_consts if type(each) is str)}
    values = [returned, *frame.f_locals.values(), *map(frame.f_globals.get, code.co_names)]
    names.update(each for each in values if type(each) is str)
    for value in islice(values, _MAX_VALUES_SEARCHED):
        if type(value) in (int, float, bool, str, NoneType):
            continue
        if isinstance(value, Collection | partial):
            values += gc.get_referents(value)[-_MAX_ITEMS_SEARCHED:]
        if isinstance(value, dict | ModuleType | FunctionType):
            values += map((value if isinstance(value, dict) else vars(value)).get, names)
        elif isinstance(value, type) or type(value).__module__ not in ("builtins", "numpy"):
            for name in names:
                with suppress(Exception):  # Reading an attribute can run the student's code.
                    values.append(getattr(value, name))
        # To name a package or its function is not to use it. A call would have raised an event.
        if not (isinstance(value, ModuleType) or isroutine(value)):
            yield value


def _module_of(value: Any) -> object:
    return getattr(value, "__module__", None) or type(value).__module__
