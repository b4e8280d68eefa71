"""Watch a call: which of the student's functions it calls, and which packages it uses."""

import gc
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from inspect import isroutine
from itertools import islice
from types import FrameType, ModuleType, NoneType
from typing import Any

_NOT_FUNCTIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_MAX_CALLS = 10_000
_MAX_NUMBERS = 16
_MAX_ITEMS_SEARCHED = 100
_MAX_VALUES_SEARCHED = 2000


class Tracer:
    """A call is named like `mean#3`, alike in every run that reaches it in the same way."""

    def __init__(self, name_of: Callable[[FrameType], str | None]) -> None:
        """`name_of` gives None for a frame that is not the student's."""
        self._name_of = name_of
        self._names: dict[tuple[str, str, int], str] = {}
        self._arguments: dict[tuple[str, int], dict[str, Any]] = {}
        self.packages: set[str] | None = None

    @contextmanager
    def watching(self, row: int, borrowed: Mapping[str, int]) -> Iterator[None]:
        """Each call in `borrowed` gets the arguments that it had in the run for another row."""
        self._row, self._borrowed = row, borrowed
        self._running: list[tuple[FrameType, str, dict[str, Any]]] = []
        self._counts: Counter[tuple[str, str]] = Counter()
        self.calls: list[str] = []
        self.returned: dict[str, Any] = {}
        previous = sys.getprofile()
        sys.setprofile(self._observe)
        try:
            yield
        finally:
            sys.setprofile(previous)
            if self.calls:  # The first is of the traced function itself.
                self.returned.pop(self.calls.pop(0), None)

    def _observe(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "call" and len(self.calls) < _MAX_CALLS:
            if (name := self._name_of(frame)) and name not in _NOT_FUNCTIONS:
                self._enter(frame, name)
        elif event == "return" and self._running and self._running[-1][0] is frame:
            _, call, own_arguments = self._running.pop()
            self.returned[call] = as_numbers(argument)
            if call in self._borrowed:  # They include variables of the enclosing function.
                frame.f_locals.update(own_arguments)
        if self.packages is not None:
            modules = self._modules_used(frame, event, argument)
            self.packages.update(each.partition(".")[0] for each in modules if type(each) is str)

    def _enter(self, frame: FrameType, name: str) -> None:
        caller = self._running[-1][1] if self._running else ""
        self._counts[caller, name] += 1
        key = caller, name, self._counts[caller, name]
        call = self._names.setdefault(key, f"{name}#{len(self._names)}")
        arguments = dict(frame.f_locals)
        self.calls.append(call)
        self._running.append((frame, call, arguments))
        if not self._borrowed:
            self._arguments[call, self._row] = arguments
        elif call in self._borrowed:
            frame.f_locals.update(self._arguments[call, self._borrowed[call]])

    def _modules_used(self, frame: FrameType, event: str, argument: Any) -> list[object]:
        if not self._name_of(frame):
            is_called = event == "call" and frame.f_back and self._name_of(frame.f_back)
            return [frame.f_globals.get("__name__")] if is_called else []
        if event == "c_call":
            return [_module_of(argument), type(getattr(argument, "__self__", None)).__module__]
        # Operators and ufuncs raise no event, so look at the values that the code worked on.
        return list(map(_module_of, _values_used(frame, argument))) if event == "return" else []


def as_numbers(value: Any, depth: int = 0) -> Any:
    """A number, or a few in lists. None for anything else."""
    if type(value).__module__ == "numpy" and getattr(value, "size", sys.maxsize) <= _MAX_NUMBERS:
        value = value.tolist()
    if type(value) in (list, tuple) and len(value) <= _MAX_NUMBERS and depth < 3:
        return [as_numbers(each, depth + 1) for each in value]
    return value if type(value) in (bool, int, float) else None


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
