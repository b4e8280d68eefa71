"""What a call did: which of the student's functions it called, and which packages it used."""

import dis
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any

_NOT_FUNCTIONS = ("<listcomp>", "<setcomp>", "<dictcomp>", "<genexpr>")
_MAX_CALLS = 10_000
_MAX_ITEMS = 16


def is_helper(module_globals: Mapping[str, Any], folder: Path) -> bool:
    """Whether these are the globals of one of the student's own modules."""
    file = str(module_globals.get("__file__"))
    return file.startswith(str(folder)) and "site-packages" not in file


class Tracer:
    def __init__(self, namespace: dict[str, Any], folder: Path) -> None:
        self._namespace = namespace
        self._folder = folder
        self.calls: list[str] = []
        self.returned: list[Any] = []
        self._running: dict[FrameType, int] = {}
        self.packages: set[str] = set()

    def run(self, call: Callable[[], Any]) -> Any:
        for value in list(self._namespace.values()):
            if type(value).__name__ == "_lru_cache_wrapper":
                value.cache_clear()  # A cached call would not be seen.
        previous = sys.getprofile()
        sys.setprofile(self._observe)
        try:
            return call()
        finally:
            sys.setprofile(previous)
            del self.calls[:1], self.returned[:1]  # The traced function itself.

    def _observe(self, frame: FrameType, event: str, argument: Any) -> None:
        if event == "call":
            if self._is_students(frame):
                if frame.f_code.co_name not in _NOT_FUNCTIONS and len(self.calls) < _MAX_CALLS:
                    self._running[frame] = len(self.calls)
                    self.calls.append(self._name_of(frame.f_code))
                    self.returned.append(None)
            elif frame.f_back and self._is_students(frame.f_back):
                self._note(frame.f_globals.get("__name__"))
        elif event == "return" and self._is_students(frame):
            if frame in self._running:
                self.returned[self._running.pop(frame)] = _as_numbers(argument)
            # Operators and ufuncs raise no event, so look at the values that the code handled.
            for value in (argument, *_values_loaded(frame)):
                self._note(_module_of(value))

    def _is_students(self, frame: FrameType) -> bool:
        return frame.f_globals is self._namespace or is_helper(frame.f_globals, self._folder)

    def _name_of(self, code: CodeType) -> str:
        if code.co_name == "<lambda>":
            for name, value in self._namespace.items():
                if getattr(value, "__code__", None) is code:
                    return name
        return code.co_name

    def _note(self, module: object) -> None:
        if isinstance(module, str):
            self.packages.add(module.partition(".")[0])


def _as_numbers(value: Any) -> Any:
    if type(value).__module__ == "numpy" and getattr(value, "size", _MAX_ITEMS + 1) <= _MAX_ITEMS:
        value = value.tolist()
    if type(value) in (list, tuple) and len(value) <= _MAX_ITEMS:
        return [_as_numbers(each) for each in value if each is not value]
    return value if type(value) in (bool, int, float) else None


def _values_loaded(frame: FrameType) -> Iterator[Any]:
    variables, attributes = _names_loaded(frame.f_code)
    local = frame.f_locals
    for name in variables:
        value: Any = local[name] if name in local else frame.f_globals.get(name)
        yield value
        if type(value) in (list, tuple):
            yield from value[:10]
        elif type(value) is dict:
            yield from list(value.values())[:10]
        elif not isinstance(value, ModuleType):
            fields = getattr(value, "__dict__", {})
            yield from (fields[attribute] for attribute in attributes if attribute in fields)


@cache
def _names_loaded(code: CodeType) -> tuple[set[str], set[str]]:
    variables: set[str] = set()
    attributes: set[str] = set()
    for instruction in dis.get_instructions(code):
        if "LOAD" in instruction.opname and "CONST" not in instruction.opname:
            names = instruction.argval
            target = attributes if instruction.opname == "LOAD_ATTR" else variables
            target.update(names if isinstance(names, tuple) else [names])
    return variables, attributes


def _module_of(value: Any) -> object:
    if isinstance(value, ModuleType):
        return value.__name__
    return getattr(value, "__module__", None) or type(value).__module__
