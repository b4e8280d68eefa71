"""Python values as trees of plain data, and back.

Decoding builds only the types named here and in `libraries`, and runs no code of the sender's.
Any other value stays on its own side, and crosses as a reference.
"""

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Protocol

from grader.wire import libraries
from grader.wire.tree import ORIGINAL_BUILTINS, Blob, TooLarge, Tree

__builtins__ = ORIGINAL_BUILTINS

MAX_DEPTH = 100
# Each of these is a few bytes that would otherwise cost the receiver minutes or gigabytes.
MAX_INTEGER_BITS = 500_000
MAX_RANGE = 10_000_000
MAX_HASH_COLLISIONS = 1000

CONTAINERS: tuple[type, ...] = (list, dict, set, deque)
_NUMBERS = {bool, int, float}
_SCALARS = {*_NUMBERS, str, type(None)}
_FEW = 8
_COLLECTIONS = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque)}
_VIEWS = {type(getattr({}, name)()): name for name in ("keys", "values", "items")}
_CONSTANTS = {"NotImplemented": NotImplemented, "Ellipsis": ...}


class References(Protocol):
    """What is not plain data."""

    def holds(self, value: object) -> bool: ...

    def refer(self, value: Any, encode_part: Callable[[Any], Tree]) -> Tree: ...

    def resolve(self, tree: Tree, decode_part: Callable[[Tree], Any]) -> Any: ...


class Codec:
    """It makes independent copies. `links.LinkingCodec` makes ones that are kept up to date."""

    def __init__(self, references: References) -> None:
        self._references = references

    def encode(self, value: Any, depth: int = 0) -> Tree:
        kind = type(value)
        if kind is float or kind is bool or value is None:
            return value
        if kind is int and -(2**63) <= value < 2**63:
            return value
        if kind is str and value.isascii():
            return value
        if depth > MAX_DEPTH:
            raise TooLarge
        if kind is tuple or kind is frozenset:
            return [kind.__name__, *self.encode_each(value, depth)]
        if self._references.holds(value) and not issubclass(kind, CONTAINERS):
            return self._references.refer(value, self.encode)
        return (
            self._encode_mutable(value, depth)
            or self._encode_immutable(value, depth)
            or libraries.encode(value, partial(self.encode, depth=depth + 1))
            or self._references.refer(value, partial(self.encode, depth=depth + 1))
        )

    def encode_each(self, values: Iterable[Any], depth: int = 0) -> list[Tree]:
        items = list(values)
        # Most long lists are of numbers, and need no work for each one.
        are_numbers = len(items) > _FEW and (kinds := set(map(type, items))) <= _NUMBERS
        if are_numbers and (int not in kinds or max(map(abs, items)) < 2**63):
            return items
        return [self.encode(each, depth + 1) for each in items]

    def decode(self, tree: Tree, depth: int = 0) -> Any:
        """Raises some Exception for anything that `encode` cannot have written."""
        if type(tree) is not list:
            if type(tree) in _SCALARS:
                return tree
            raise TypeError("not a tree")
        if depth > MAX_DEPTH + 1:
            raise TooLarge
        if (tag := tree[0]) in _COLLECTIONS:
            items = self.decode_each(tree[1:], depth)
            return _COLLECTIONS[tag](check_hashes(items) if tag.endswith("set") else items)
        return self._decode_other(tree, depth)

    def decode_each(self, trees: list[Tree], depth: int = 0) -> list[Any]:
        return [each if type(each) in _SCALARS else self.decode(each, depth + 1) for each in trees]

    def _encode_mutable(self, value: Any, depth: int) -> Tree:
        kind = type(value)
        if kind is list or kind is set or kind is deque:
            return [kind.__name__, *self.encode_each(value, depth)]
        if issubclass(kind, dict) and kind.__module__ in ("builtins", "collections"):
            return ["dict", self.encode_each(value, depth), self.encode_each(value.values(), depth)]
        if kind is bytearray:
            return ["bytearray", Blob(memoryview(bytes(value)))]
        return None

    def _encode_immutable(self, value: Any, depth: int) -> Tree:
        kind = type(value)
        if kind is int:
            if value.bit_length() > MAX_INTEGER_BITS:
                raise TooLarge
            return ["int", format(value, "x")]
        if kind is str:
            return ["str", Blob(memoryview(value.encode("utf-8", "surrogatepass")))]
        if kind is bytes:
            return ["bytes", Blob(memoryview(value))]
        if kind is complex:
            return ["complex", value.real, value.imag]
        if kind is slice or (kind is range and not value[MAX_RANGE:]):
            return [kind.__name__, *self.encode_each((value.start, value.stop, value.step), depth)]
        if kind in _VIEWS:
            return [_VIEWS[kind], *self.encode_each(value, depth)]
        if value is NotImplemented or value is ...:
            return [repr(value)]
        return None

    def _decode_other(self, tree: Tree, depth: int) -> Any:
        match tree:
            case "library", *_:
                return libraries.decode(tree, partial(self.decode, depth=depth + 1))
            case "dict", list(keys), list(values):
                keys, values = self.decode_each(keys, depth), self.decode_each(values, depth)
                return dict(zip(check_hashes(keys), values, strict=True))
            case "str", Blob(data):
                return str(data, "utf-8", "surrogatepass")
            case "int", str(digits) if len(digits) <= MAX_INTEGER_BITS // 4 + 2:
                return int(digits, 16)
            case "bytes", Blob(data):
                return bytes(data)
            case "bytearray", Blob(data):
                return bytearray(data)
            case "complex", float(real), float(imaginary):
                return complex(real, imaginary)
            case "slice", _, _, _:
                return slice(*self.decode_each(tree[1:], depth))
            case "range", _, _, _:
                if not (span := range(*self.decode_each(tree[1:], depth)))[MAX_RANGE:]:
                    return span
            case "keys", *keys:
                return dict.fromkeys(check_hashes(self.decode_each(keys, depth))).keys()
            case "values", *values:
                return dict(enumerate(self.decode_each(values, depth))).values()
            case "items", *pairs:
                pairs = self.decode_each(pairs, depth)
                check_hashes([key for key, _ in pairs])
                return dict(pairs).items()
            case [str(name)] if name in _CONSTANTS:
                return _CONSTANTS[name]
        return self._references.resolve(tree, partial(self.decode, depth=depth + 1))


def check_hashes(keys: list[Any]) -> list[Any]:
    """Keys chosen to share a hash would make building the set or dict quadratic."""
    least_distinct = len(keys) - MAX_HASH_COLLISIONS
    if least_distinct > 0 and len(set(map(hash, keys))) < least_distinct:
        raise TooLarge
    return keys
