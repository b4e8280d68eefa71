"""Watch a call: what it calls, which packages it uses, and what follows when a part is changed."""

import __future__

import ast
import builtins
import gc
import operator
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from inspect import CO_VARARGS, isroutine
from itertools import islice
from types import CodeType, FrameType, FunctionType, ModuleType, NoneType
from typing import Any, NamedTuple, TypeAlias

from grader.guest.snapshots import codes_in, is_array
from grader.guest.stand_ins import Replacer, StandIn, uncached
from grader.guest.statements import statements_of

_NOT_FUNCTIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_MAX_CALLS = 10_000
_MAX_NUMBERS = 16
_MAX_ITEMS_SEARCHED = 100
_MAX_VALUES_SEARCHED = 2000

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
        self._files: set[str] = set()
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
        traces = [self._trace(function, *each, changes) for each in enumerate(rows)]
        results = [trace[""] for trace in traces]
        self._usual = self._usual if changes else results
        sets_a_result = any(type(changes[name]) is list for name in changes if "(" not in name)
        was_noticed = any(result not in self._usual for result in results)
        if self._is_rewritten or not (sets_a_result or was_noticed):
            return traces
        self._rewrite_functions()
        self.each(function, rows, {})  # To learn the usual outcome of each condition.
        return self.each(function, rows, changes)

    def with_decoys(self, function: Any, row: list[float], decoys: list[float]) -> Any:
        arguments = list(map(Decoy, row, decoys))
        self._forget()
        with suppress(Exception, SystemExit):
            return as_numbers(uncached(function)(*arguments))
        # A self-check may have noticed the decoys. The first run finds the code to rewrite.
        self.each(function, [row], {})
        self._rewrite_functions()
        self.each(function, [row, decoys], {})
        return self._trace(function, 0, arguments, {"": []})[""]  # Any change ends the learning.

    def _forget(self) -> None:
        """A call that a cache answered would not be seen."""
        sources = self._snapshots.sources.values()
        if not self._is_uncached and any("cache" in each for each in sources):
            self._replacer.replace_everywhere(lambda _, value: uncached(value))
        self._is_uncached = True
        self._replacer.forget_memos()

    def _trace(self, function: Any, number: int, row: Any, changes: dict[str, Any]) -> Any:
        result = None
        with self._watching(number, changes), suppress(Exception, SystemExit):
            result = uncached(function)(*row)
        return self._returned | self._extras | {"": as_numbers(result)}

    def _rewrite_functions(self) -> None:
        """Give them code that passes its conditions and results through the next two methods."""
        self._is_rewritten = True
        self._snapshots.bind(vars(builtins), "__condition__", self._condition)
        self._snapshots.bind(vars(builtins), "__result__", self._result)
        flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT | __future__.annotations.compiler_flag
        codes: dict[object, list[CodeType]] = defaultdict(list)
        for file in self._files & self._snapshots.sources.keys():
            for statement in statements_of(self._snapshots.sources[file], str):
                with suppress(Exception):  # It did not compile when its cell ran either.
                    module = _WithHooks().visit(ast.Module([statement], []))  # type: ignore[list-item]
                    compiled = compile(ast.fix_missing_locations(module), file, "exec", flags)
                    for code in codes_in(compiled):
                        codes[_identity(code)].append(code)

        def change_code(_name: object, value: Any) -> Any:
            if type(value) is FunctionType and len(new := codes[_identity(value.__code__)]) == 1:
                self._snapshots.undo.append(partial(setattr, value, "__code__", value.__code__))
                value.__code__ = new[0]
            return value

        self._replacer.replace_everywhere(change_code)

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
        # The arguments that were asked for, and the attributes left by methods that gave None.
        self._extras: dict[str, Any] = {}
        previous = sys.getprofile()
        sys.setprofile(self._observe)
        try:
            yield
        finally:
            sys.setprofile(previous)
            if self._calls:  # The first is of the traced function itself.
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
        if f"{name}()" in self._changes:
            self._take_arguments(frame, f"{name}()")
        if type(row := self._changes.get(name)) is int:
            other = self._seen[name, row]
            contents = [(container, container.copy()) for container, _ in other.contents]
            frame.f_locals.update(other.arguments)
            put_back(other.contents)
        elif not self._changes and self._packages is None:
            self._seen[name, self._row] = _Call(name, frame, arguments, _contents(arguments))
        self._calls.append(name)
        self._files.add(frame.f_code.co_filename)
        self._running.append(_Call(name, frame, arguments, contents))

    def _take_arguments(self, frame: FrameType, name: str) -> None:
        """Note the numbers among them, once those are changed as the test wants."""
        code, values = frame.f_code, frame.f_locals
        count = code.co_argcount + code.co_kwonlyargcount + bool(code.co_flags & CO_VARARGS)
        names = [
            each for each in code.co_varnames[:count] if as_numbers(values.get(each)) is not None
        ]
        numbers = iter(self._changes[name])
        values.update({each: _refilled(values[each], numbers) for each in names})
        self._extras[name] = [as_numbers(values[each]) for each in names]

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
        self.generic_visit(node)
        match node:
            case ast.If() | ast.IfExp() | ast.Assert():
                place = ast.Constant(f"{node.lineno}:{node.col_offset}")
                node.test = _call("__condition__", place, node.test)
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


def _identity(code: CodeType) -> tuple[object, ...]:
    """What a function's code keeps when it is rewritten."""
    return code.co_filename, code.co_firstlineno, code.co_name, code.co_freevars, code.co_varnames


class Decoy(float):
    """A number that is itself to compiled code such as numpy's, but compares as `compared`.

    Arithmetic with plain numbers carries both values along, so a function's result shows whether
    Python or a library did its sums.
    """

    compared: float

    def __new__(cls, value: float, compared: float = 0) -> "Decoy":
        self = super().__new__(cls, value)
        self.compared = compared
        return self


def _decoy_method(operation: Callable[..., Any], order: int = 1) -> Callable[..., Any]:
    """`order` is -1 for a reflected operator."""

    def method(*operands: Any) -> Any:
        operands = operands[::order]
        real = operation(*(float(each) if type(each) is Decoy else each for each in operands))
        if not all(type(each) in (bool, int, float, Decoy) for each in operands):
            return real
        other = operation(*(getattr(each, "compared", each) for each in operands))
        return other if type(other) is bool else Decoy(real, other)

    return method


for _name in ("add", "sub", "mul", "truediv", "neg", "lt", "le", "gt", "ge"):
    setattr(Decoy, f"__{_name}__", _decoy_method(getattr(operator, _name)))
for _name in ("add", "sub", "mul"):
    setattr(Decoy, f"__r{_name}__", _decoy_method(getattr(operator, _name), -1))


def as_numbers(value: Any, depth: int = 0) -> Any:
    """A number, or a few in lists. None for anything else."""
    if type(value).__module__ == "numpy" and getattr(value, "size", sys.maxsize) <= _MAX_NUMBERS:
        value = value.tolist()
    if type(value) in (list, tuple) and len(value) <= _MAX_NUMBERS and depth < 3:
        return [as_numbers(each, depth + 1) for each in value]
    return value if type(value) in (bool, int, float) else None


def _refilled(value: Any, numbers: Iterator[float]) -> Any:
    """A value of the same shape, with the next of these numbers in the places of its own."""
    if is_array(value):
        return sys.modules["numpy"].array(_refilled(value.tolist(), numbers))
    if type(value) in (list, tuple):
        return type(value)(_refilled(each, numbers) for each in value)
    return value if as_numbers(value) is None else next(numbers, value)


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
