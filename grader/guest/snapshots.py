"""Remember each function's globals as they stood when the student saw it work.

Beginners reuse `w` and `b` from one function to the next. Three moments are kept, because they set
them above the function, or below it in the same cell, or in the lines up to the next function.
"""

import builtins
import copy
import dis
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

AFTER_ITS_CELL, WHEN_DEFINED, BEFORE_THE_NEXT = SNAPSHOTS = (1, 2, 3)

_ABSENT = object()
_STORE_GLOBAL = dis.opmap["STORE_GLOBAL"]
_MAX_ITEMS_COPIED = 10_000
_MAX_DEPTH_COPIED = 4
_MAX_BYTES_KEPT = 2**25

Globals = dict[str, Any]


class GlobalSnapshots:
    def __init__(self, namespace: Globals) -> None:
        self._namespace = namespace
        self.history: dict[str, list[Callable[..., Any]]] = {}
        self._snapshots: dict[tuple[int, int], Globals] = {}
        self._of_this_cell: list[object] = []
        self._latest: list[object] = []
        self._displaced: list[tuple[Globals, str, object]] = []
        self._reused: set[str] | None = None
        self._rewound: object = None
        self._as_left: Globals = {}
        self._moved_on: set[str] = set()

    def record(self, names: Iterable[str]) -> None:
        """Call after each statement, with the names that it may have bound."""
        new, self._reused = [], None
        for name in names:
            value = self._namespace.get(name)
            known = self.history.get(name, [])
            if callable(value) and not (known and known[-1] is value):
                self.history[name] = [*known, value]
                new.append(value)
        if new:
            self._remember(self._latest, BEFORE_THE_NEXT)
            self._remember(new, WHEN_DEFINED)
            self._latest = new
            self._of_this_cell += new

    def end_cell(self) -> None:
        self._remember(self._of_this_cell, AFTER_ITS_CELL)
        self._of_this_cell = []

    def snapshots_to_try(self, function: object) -> list[int]:
        """Those at which its globals were other than they are now, and than at the ones before."""
        moments, tried = [], [self._namespace]
        for moment in SNAPSHOTS:
            then = self._then(function, moment)
            if not any(_agree(other, then) for other in tried):
                moments.append(moment)
                tried.append(then)
        return moments

    def rewind(self, function: object, moment: int, keep: Iterable[str]) -> None:
        """What the test's earlier calls did to a global stays, or a broken `clear` would pass."""
        then = self._then(function, moment)
        if function is self._rewound or (self._as_left and not then):
            return
        self._moved_on.update(self._differing(self._as_left))
        for name in then.keys() - set(keep) - self._moved_on:
            self.bind(self._namespace, name, then[name])
        self._rewound = function
        self._as_left = {
            name: _copy(self._namespace.get(name, _ABSENT)) for name in self.reused_names()
        }
        if then and hasattr(function, "cache_clear"):
            function.cache_clear()

    def bind(self, namespace: Globals, name: str, value: object = _ABSENT) -> None:
        """Until `restore`."""
        self._displaced.append((namespace, name, namespace.get(name, _ABSENT)))
        _set(namespace, name, value)

    def restore(self) -> None:
        while self._displaced:
            _set(*self._displaced.pop())
        self._rewound, self._as_left, self._moved_on = None, {}, set()

    def reused_names(self) -> set[str]:
        """The globals that the cells changed. Call before any test can change others."""
        if self._reused is None:
            self._reused = {
                name for then in self._snapshots.values() for name in self._differing(then)
            }
        return self._reused

    def _differing(self, then: Globals) -> list[str]:
        return [name for name in then if not _agree(self._namespace, {name: then[name]})]

    def _then(self, function: object, moment: int) -> Globals:
        then = self._snapshots.get((id(function), moment), {})
        return {name: then[name] for name in then.keys() & self.reused_names()}

    def _remember(self, functions: list[object], moment: int) -> None:
        for function in functions:
            with suppress(Exception):  # Looking at a student's object can run their code.
                self._snapshots[id(function), moment] = self._snapshot(function)

    def _snapshot(self, function: object) -> Globals:
        then: Globals = {}
        own_state: set[str] = set()
        pending, seen = [function], set()
        while pending:
            if id(current := pending.pop()) in seen:
                continue
            seen.add(id(current))
            pending.extend(_parts(current))
            if isinstance(current, FunctionType) and current.__globals__ is self._namespace:
                for code in _codes_in(current.__code__):
                    own_state.update(_globals_stored(code))
                    for name in set(code.co_names) - then.keys():
                        if name in self._namespace:
                            then[name] = _copy(self._namespace[name])
                            pending.append(self._namespace[name])
                        elif hasattr(builtins, name):  # A later `sum = 0` hides it.
                            then[name] = _ABSENT
        # A function that carries state from call to call is wrong by its own doing.
        return {
            name: value
            for name, value in then.items()
            if name not in own_state and not _is_too_big_to_keep(value)
        }


def _set(namespace: Globals, name: str, value: object) -> None:
    if value is _ABSENT:
        namespace.pop(name, None)
    else:
        namespace[name] = value


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _globals_stored(code: CodeType) -> list[str]:
    if _STORE_GLOBAL not in code.co_code[::2]:  # Nearly always, and `dis` is slow.
        return []
    return [each.argval for each in dis.get_instructions(code) if each.opcode == _STORE_GLOBAL]


def _agree(other: Globals, then: Globals) -> bool:
    try:
        return all(_same(other.get(name, _ABSENT), then[name]) for name in then)
    except Exception:  # Looking at a student's object can run their code.
        return False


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
    # numpy.vectorize keeps its function in `pyfunc`.
    wrapped = ("__wrapped__", "pyfunc") if callable(value) else ()
    return [getattr(value, name) for name in wrapped if hasattr(value, name)]


def _is_small_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return bool(numpy and type(value) is numpy.ndarray and value.size <= _MAX_ITEMS_COPIED)


def _is_too_big_to_keep(value: Any) -> bool:
    """Its old versions would use up memory that the student believes to be free."""
    numpy = sys.modules.get("numpy")
    return bool(numpy and type(value) is numpy.ndarray and value.nbytes > _MAX_BYTES_KEPT)


def _is_small(value: Any) -> bool:
    """Counting what is nested in it too."""
    room, pending = _MAX_ITEMS_COPIED, [value]
    while pending and room >= 0:
        if type(each := pending.pop()) in (list, dict):
            if (room := room - len(each)) >= 0:
                pending.extend(each.values() if type(each) is dict else each)
        elif _is_small_array(each):
            room -= each.size // 10  # Its items are far cheaper to copy.
    return room >= 0


def _copy(value: Any, depth: int = 0) -> Any:
    """Small data is copied, because `w[0] = -1` reuses a global too."""
    kind = type(value)
    if _is_small_array(value):
        return value.copy()
    if kind in (list, dict) and depth < _MAX_DEPTH_COPIED and _is_small(value):
        if kind is list:
            return [_copy(item, depth + 1) for item in value]
        return {key: _copy(item, depth + 1) for key, item in value.items()}
    if not depth and _is_students(kind) and hasattr(value, "__dict__") and not callable(value):
        twin = copy.copy(value)
        vars(twin).update({name: _copy(field, 1) for name, field in vars(value).items()})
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
