"""How to describe a library's type, so that `libraries.py` can carry its values.

A kind splits a value into parts, and joins parts into a value. A part is None, a bool, a number, a
string, a memoryview of bytes, a tuple of parts, a value of some kind, or `Foreign`.

Only the types of the parts can be trusted, so `join` checks all else that its library does not. It
is never handed an object of the sender's making, except inside `Foreign`.
"""

import math
import sys
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Any, NamedTuple

from grader.wire.tree import TooLarge

_MAX_EMPTY_SHAPE = 1_000_000


class Kind(NamedTuple):
    cls: type | str
    """The class, or its public dotted name if its library may not be imported."""
    split: Callable[[Any], Sequence[Any]]
    join: Callable[..., Any]
    refill: Callable[[Any, Any], None] | None = None
    """Makes the first value equal to the second. Only a mutable kind has it."""
    state: Callable[[Any], Sequence[Any]] | None = None
    """Parts that differ once the value has changed, if there is a cheaper way than `split`."""

    @property
    def name(self) -> str:
        if isinstance(self.cls, str):
            return self.cls
        return f"{self.cls.__module__.partition('.')[0]}.{self.cls.__name__}"


class Foreign:
    """Values of any type, such as the items of an object array, which the boundary encodes."""

    __match_args__ = ("items",)

    def __init__(self, items: Iterable[Any]) -> None:
        self.items = tuple(items)


class Unsupported(Exception):
    """Raised by `split` for a value that has to stay where it is, and cross as a reference."""


class Library:
    """Stands for a module, which is imported when one of its names is first read."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, name: str) -> Any:
        return getattr(sys.modules.get(self._name) or import_module(self._name), name)


def require(condition: object) -> None:
    if not condition:
        raise ValueError("these are not the parts of such a value")


def all_are(kind: type, values: Iterable[Any]) -> bool:
    """Unlike isinstance, this does not believe a value that claims a class."""
    return all(issubclass(each, kind) for each in set(map(type, values)))


def size_of(shape: Any) -> int:
    """The number of items. An empty array takes no bytes, but looping over its rows takes time."""
    require(type(shape) is tuple and len(shape) <= 64)
    require(all(type(side) is int and 0 <= side < 2**63 for side in shape))
    size: int = math.prod(shape)
    if not size and math.prod(side or 1 for side in shape) > _MAX_EMPTY_SHAPE:
        raise TooLarge
    return size
