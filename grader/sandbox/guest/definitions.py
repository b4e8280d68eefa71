"""Remember each function's globals as they stood after the cell that defined it.

Beginners reuse `w` and `b` from cell to cell. Each function worked when they ran its cell.
"""

import builtins
import copy
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

_ABSENT = object()
_MAX_ITEMS_COPIED = 10_000
_MAX_DEPTH_COPIED = 4


class Definitions:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self.history: dict[str, list[Callable[..., Any]]] = {}
        self._globals: dict[int, dict[str, Any]] = {}
        self._displaced: dict[str, Any] = {}

    def record(self, names: Iterable[str]) -> None:
        """Call after each cell, with the names that it may have bound."""
        for name in names:
            value = self._namespace.get(name)
            known = self.history.get(name, [])
            if callable(value) and not (known and known[-1] is value):
                self.history[name] = [*known, value]
                with suppress(Exception):  # Looking at a student's object can run their code.
                    self._globals[id(value)] = self._snapshot(value)

    def have_changed(self, function: object) -> bool:
        then = self._globals.get(id(function), {})
        try:
            return not all(_same(self._namespace.get(name, _ABSENT), then[name]) for name in then)
        except (TypeError, RecursionError):
            return True

    def rewind(self, function: object, keep: Iterable[str]) -> None:
        then = self._globals.get(id(function), {})
        for name in then.keys() - set(keep):
            self.bind(name, then[name])

    def bind(self, name: str, value: object) -> None:
        """Until `restore`."""
        self._displaced.setdefault(name, self._namespace.get(name, _ABSENT))
        self._set(name, value)

    def restore(self) -> None:
        while self._displaced:
            self._set(*self._displaced.popitem())

    def _set(self, name: str, value: object) -> None:
        if value is _ABSENT:
            self._namespace.pop(name, None)
        else:
            self._namespace[name] = value

    def _snapshot(self, function: object) -> dict[str, Any]:
        then: dict[str, Any] = {}
        pending, seen = [function], set()
        while pending:
            if id(current := pending.pop()) in seen:
                continue
            seen.add(id(current))
            pending.extend(_parts(current))
            if isinstance(current, FunctionType) and current.__globals__ is self._namespace:
                for name in set(_names_in(current.__code__)) - then.keys():
                    if name in self._namespace:
                        then[name] = _copy(self._namespace[name])
                        pending.append(self._namespace[name])
                    elif hasattr(builtins, name):  # A later `sum = 0` hides it.
                        then[name] = _ABSENT
        return then


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _is_students(kind: type) -> bool:
    return kind.__module__ == "__main__"


def _parts(value: Any) -> list[Any]:
    """What else runs when this is called."""
    if isinstance(value, FunctionType):
        return [cell.cell_contents for cell in value.__closure__ or ()]
    if isinstance(value, MethodType | staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, partial):
        return [value.func]
    if isinstance(value, type):
        return [*vars(value).values(), *value.__bases__] if _is_students(value) else []
    if _is_students(type(value)):
        return [type(value)]
    return [value.__wrapped__] if callable(value) and hasattr(value, "__wrapped__") else []


def _is_small_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return bool(numpy and type(value) is numpy.ndarray and value.size <= _MAX_ITEMS_COPIED)


def _copy(value: Any, depth: int = 0) -> Any:
    """Small data is copied, because `w[0] = -1` reuses a global too."""
    kind = type(value)
    if _is_small_array(value):
        return value.copy()
    if (
        depth < _MAX_DEPTH_COPIED
        and kind in (list, dict)
        and len(value) <= _MAX_ITEMS_COPIED >> 4 * depth
    ):
        if kind is list:
            return [_copy(item, depth + 1) for item in value]
        return {key: _copy(item, depth + 1) for key, item in value.items()}
    if not depth and _is_students(kind) and hasattr(value, "__dict__") and not callable(value):
        twin = copy.copy(value)
        vars(twin).update(_copy(vars(value), 1))
        return twin
    return value


def _same(now: Any, then: Any) -> bool:
    if now is then:
        return True
    if type(now) is not type(then):
        return False
    if _is_small_array(now):
        return bool(now.shape == then.shape and now.tobytes() == then.tobytes())
    if type(now) is list:
        return len(now) == len(then) and all(map(_same, now, then))
    if type(now) is dict:
        return _same(list(now), list(then)) and _same(list(now.values()), list(then.values()))
    if type(now) in (int, float, str):
        return bool(now == then)
    return _is_students(type(now)) and not callable(now) and _same(vars(now), vars(then))
