"""Python values as trees of plain data, and back.

Decoding builds only the types named here and runs no code of the sender's. Any other value
stays on its own side, and crosses as a reference.
"""

from collections import deque
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import Any

from grader.wire import arrays
from grader.wire.tree import Blob, TooLarge, Tree

MAX_DEPTH = 50
# Each of these is a few bytes that would otherwise cost the receiver minutes or gigabytes.
MAX_INTEGER_BITS = 500_000
MAX_DECIMAL_EXPONENT = 10_000
MAX_RANGE = 10_000_000
MAX_HASH_COLLISIONS = 1000

_NUMBERS = {bool, int, float}
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
_DATES_AND_TIMES: dict[str, Any] = {kind.__name__: kind for kind in (datetime, date, time)}
_KEYS: type = type({}.keys())
_VIEWS: tuple[type, ...] = (type({}.values()), type({}.items()))


class Codec:
    """Each side has one. `refer` encodes what is not plain data, and `resolve` decodes that."""

    def __init__(self, refer: Callable[[Any], Tree], resolve: Callable[..., Any]) -> None:
        self._refer = refer
        self._resolve = resolve

    def encode(self, value: Any, depth: int = 0) -> Tree:
        kind = type(value)
        if kind is float or kind is bool or value is None:
            return value
        if kind is int and -(2**63) <= value < 2**63:
            return value
        if depth > MAX_DEPTH:
            raise TooLarge
        if kind is str and value.isascii():
            return value
        if kind in _COLLECTIONS.values():
            return [kind.__name__, *self.encode_each(value, depth)]
        if callable(value):
            return self._refer(value)
        return self._encode_other(value, depth) or self._refer(value)

    def encode_each(self, values: Iterable[Any], depth: int) -> list[Tree]:
        items = list(values)
        kinds = set(map(type, items))
        # Most long lists are of numbers, and need no work for each one.
        if kinds <= _NUMBERS and (int not in kinds or max(map(abs, items)) < 2**63):
            return items
        return [self.encode(each, depth + 1) for each in items]

    def decode(self, tree: Tree, depth: int = 0) -> Any:
        """Raises some Exception for anything that `encode` cannot have written."""
        if type(tree) is not list:
            if tree is None or type(tree) in (float, int, bool, str):
                return tree
            raise TypeError("not a tree")
        if depth > MAX_DEPTH + 1:
            raise TooLarge
        tag, *parts = tree
        if tag in _COLLECTIONS:
            items = self.decode_each(parts, depth)
            return _COLLECTIONS[tag](_check_hashes(items) if tag.endswith("set") else items)
        return self._decode_other(tag, parts, depth)

    def decode_each(self, trees: list[Tree], depth: int) -> list[Any]:
        if set(map(type, trees)) <= _NUMBERS:
            return trees[:]
        return [self.decode(each, depth + 1) for each in trees]

    def _encode_other(self, value: Any, depth: int) -> Tree:
        kind = type(value)
        if tree := arrays.encode(value, partial(self.encode, depth=depth + 1)):
            return tree
        # A subclass is read through its base's own methods, so it cannot pose as another value.
        if issubclass(kind, int):
            if int.bit_length(value) > MAX_INTEGER_BITS:
                raise TooLarge
            return ["int", int.__format__(value, "x")]
        if issubclass(kind, float):
            return ["float", float.hex(value)]
        if issubclass(kind, str):
            return ["str", Blob(memoryview(str.encode(value, "utf-8", "surrogatepass")))]
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            return ["record", *self.encode_each([tuple(kind._fields), tuple(value)], depth)]
        if kind is Fraction:
            return ["fraction", *self.encode_each(value.as_integer_ratio(), depth)]
        if kind is Decimal:
            return ["decimal", str(value)]
        if kind is timedelta:
            return ["timedelta", value.days, value.seconds, value.microseconds]
        if kind in _DATES_AND_TIMES.values():
            return [kind.__name__, value.isoformat()]
        if issubclass(kind, dict) and kind.__module__ in ("builtins", "collections"):
            return ["dict", self.encode_each(value, depth), self.encode_each(value.values(), depth)]
        if kind is _KEYS:
            return ["keys", *self.encode_each(value, depth)]
        if kind in _VIEWS:
            return ["list", *self.encode_each(value, depth)]
        if kind in (bytes, bytearray):
            return [kind.__name__, Blob(memoryview(bytes(value)))]
        if kind is complex:
            return ["complex", value.real, value.imag]
        if kind is slice or (kind is range and not value[MAX_RANGE:]):
            return [kind.__name__, *self.encode_each((value.start, value.stop, value.step), depth)]
        return None

    def _decode_other(self, tag: str, parts: list[Tree], depth: int) -> Any:
        match tag, *parts:
            case "dict", list(keys), list(values):
                keys, values = self.decode_each(keys, depth), self.decode_each(values, depth)
                return dict(zip(_check_hashes(keys), values, strict=True))
            case "keys", *_:
                return dict.fromkeys(_check_hashes(self.decode_each(parts, depth))).keys()
            case "int", str(digits) if len(digits) <= MAX_INTEGER_BITS // 4 + 2:
                return int(digits, 16)
            case "float", str(digits):
                return float.fromhex(digits)
            case "str", Blob(data):
                return str(data, "utf-8", "surrogatepass")
            case "bytes", Blob(data):
                return bytes(data)
            case "bytearray", Blob(data):
                return bytearray(data)
            case "complex", float(real), float(imaginary):
                return complex(real, imaginary)
            case "record", fields, values:
                record = Record(self.decode(values, depth + 1))
                record._fields = tuple(self.decode(fields, depth + 1))
                return record
            case "fraction", _, _:
                return Fraction(*self.decode_each(parts, depth))
            case "decimal", str(digits) if abs(Decimal(digits).adjusted()) <= MAX_DECIMAL_EXPONENT:
                return Decimal(digits)
            case "timedelta", int(days), int(seconds), int(microseconds):
                return timedelta(days, seconds, microseconds)
            case "datetime" | "date" | "time", str(text):
                return _DATES_AND_TIMES[tag].fromisoformat(text)
            case "slice", _, _, _:
                return slice(*self.decode_each(parts, depth))
            case "range", _, _, _:
                if not (span := range(*self.decode_each(parts, depth)))[MAX_RANGE:]:
                    return span
            case "numpy" | "pandas", *_:
                return arrays.decode([tag, *parts], partial(self.decode, depth=depth + 1))
        return self._resolve(tag, *parts)


class Record(tuple[Any, ...]):
    """A named tuple, without a class for each set of names."""

    _fields: tuple[str, ...] = ()

    def __getattr__(self, name: str) -> Any:
        if name not in self._fields:
            raise AttributeError(name)
        return self[self._fields.index(name)]


def _check_hashes(keys: list[Any]) -> list[Any]:
    """Keys chosen to share a hash would make building the set or dict quadratic."""
    least_distinct = len(keys) - MAX_HASH_COLLISIONS
    if least_distinct > 0 and len(set(map(hash, keys))) < least_distinct:
        raise TooLarge
    return keys
