"""Watch a call: which of the student's functions it calls, and which packages it uses."""

import gc
import operator
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from inspect import isroutine
from itertools import islice
from types import FrameType, ModuleType, NoneType
from typing import Any, NamedTuple, TypeAlias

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
    """A call is named like `mean#3`, alike in every run that reaches it in the same way."""

    def __init__(self, name_of: Callable[[FrameType], str | None]) -> None:
        """`name_of` gives None for a frame that is not the student's."""
        self._name_of = name_of
        self._names: dict[tuple[str, str, int], str] = {}
        self._seen: dict[tuple[str, int], _Call] = {}
        self.packages: set[str] | None = None

    @contextmanager
    def watching(self, row: int, changes: Mapping[str, int | list[float]]) -> Iterator[None]:
        """A call in `changes` gets the arguments that it had for that row, or gives that list."""
        self._row, self._changes = row, changes
        self._running: list[_Call] = []
        self._counts: Counter[tuple[str, str]] = Counter()
        self._overwritten: Contents = []
        self.calls: list[str] = []
        self.returned: dict[str, Any] = {}
        self.stored: dict[str, Any] = {}
        """For each method that returned None, the attributes that it left on its object."""
        previous = sys.getprofile()
        sys.setprofile(self._observe)
        try:
            yield
        finally:
            sys.setprofile(previous)
            put_back(self._overwritten[::-1])
            if self.calls:  # The first is of the traced function itself.
                self.returned.pop(self.calls.pop(0), None)

    def _observe(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "call" and len(self.calls) < _MAX_CALLS:
            if (name := self._name_of(frame)) and name not in _NOT_FUNCTIONS:
                self._enter(frame, name)
        elif event == "return" and self._running and self._running[-1].frame is frame:
            self._leave(self._running.pop(), argument)
        if self.packages is not None:
            modules = self._modules_used(frame, event, argument)
            self.packages.update(each.partition(".")[0] for each in modules if type(each) is str)

    def _enter(self, frame: FrameType, function: str) -> None:
        caller = self._running[-1].name if self._running else ""
        self._counts[caller, function] += 1
        key = caller, function, self._counts[caller, function]
        name = self._names.setdefault(key, f"{function}#{len(self._names)}")
        arguments = dict(frame.f_locals)
        contents = []
        if type(row := self._changes.get(name)) is int:
            other = self._seen[name, row]
            contents = [(container, container.copy()) for container, _ in other.contents]
            frame.f_locals.update(other.arguments)
            put_back(other.contents)
        elif not self._changes and self.packages is None:
            self._seen[name, self._row] = _Call(name, frame, arguments, _contents(arguments))
        self.calls.append(name)
        self._running.append(_Call(name, frame, arguments, contents))

    def _leave(self, call: _Call, result: Any) -> None:
        change = self._changes.get(call.name)
        if type(change) is list and (type(result) is list or _is_array(result)):
            self._overwritten.append((result, result.copy()))
            (result if type(result) is list else result.flat)[:] = change
        self.returned[call.name] = as_numbers(result)
        if result is None and call.frame.f_code.co_argcount:
            owner = call.arguments.get(call.frame.f_code.co_varnames[0])
            self.stored[call.name] = as_numbers(list(_attributes(owner).values()))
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


def _is_array(value: object) -> bool:
    return type(value).__module__ == "numpy" and isinstance(value, sys.modules["numpy"].ndarray)


def _attributes(value: object) -> dict[str, Any]:
    attributes = getattr(value, "__dict__", None)
    return attributes if type(attributes) is dict and type(value) is not ModuleType else {}


def _contents(arguments: dict[str, Any]) -> Contents:
    """The small lists, dicts and arrays in them, and the attributes of their objects."""
    values, contents = list(arguments.values()), []
    for each in islice(values, _MAX_ITEMS_SEARCHED):
        value: Any = _attributes(each) or each
        if _is_array(value) and value.size <= _MAX_NUMBERS and value.flags.writeable:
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
    for value in islice(values, _MAX_VALUES_SEARCHED):
        if type(value) in (int, float, bool, str, NoneType):
            continue
        if isinstance(value, Collection | partial):
            values += gc.get_referents(value)[-_MAX_ITEMS_SEARCHED:]
        if isinstance(value, ModuleType):
            values += map(vars(value).get, names)
        elif isinstance(value, type) or type(value).__module__ not in ("builtins", "numpy"):
            for name in names:
                with suppress(Exception):  # Reading an attribute can run the student's code.
                    values.append(getattr(value, name))
        # To name a package or its function is not to use it. A call would have raised an event.
        if not (isinstance(value, ModuleType) or isroutine(value)):
            yield value


def _module_of(value: Any) -> object:
    return getattr(value, "__module__", None) or type(value).__module__
