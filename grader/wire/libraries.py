"""Values of libraries as trees, and back. No library is imported until a value needs it.

A tree is ["library", the name of a kind, *parts]. Each module beside this one lists the kinds of
one library, and `kinds.py` says what a kind is.
"""

import operator
import sys
from array import array
from collections.abc import Callable
from typing import Any

from grader.wire import frames, ndarrays, standard, symbolic, tensors
from grader.wire.kinds import Foreign, Kind, Unsupported, require
from grader.wire.tree import Blob, TooLarge, Tree

_KINDS = {
    kind.name: kind
    for module in (standard, ndarrays, frames, symbolic, tensors)
    for kind in module.KINDS
}
_BY_LIBRARY_AND_CLASS = {(name.split(".")[0], name.split(".")[-1]): _KINDS[name] for name in _KINDS}
_SCALARS = frozenset([type(None), bool, int, float, str])
_MIN_TEXTS_PACKED = 100
_MAX_CLASSES_KNOWN = 5000
# By id, since hashing a class may run its metaclass's code. Holding the class keeps its id taken.
_known_classes: dict[int, tuple[type, Kind | None, Kind | None]] = {}


def encode(value: Any, encode_part: Callable[[Any], Tree], as_base: bool = False) -> Tree | None:
    """None for any other value, and for a student's subclass unless `as_base` is true."""
    if not _kind_of(value, as_base):
        return None
    try:
        parts = _take_apart(value)
    except Unsupported:
        return None
    except RecursionError:
        raise TooLarge from None
    return _to_tree(parts, encode_part)


def decode(tree: Tree, decode_part: Callable[[Tree], Any]) -> Any:
    """Raises some Exception for anything that `encode` cannot have written."""
    require(type(tree) is list and tree[0] == "library")
    return _from_tree(tree, decode_part)


def is_mutable(value: Any) -> bool:
    kind = _kind_of(value, as_base=False)
    return bool(kind and kind.refill)


def snapshot(value: Any) -> object:
    return _frozen(_state(value))


def has_changed(value: Any, before: object) -> bool:
    return bool(before != _state(value))


def refill(target: Any, source: Any) -> None:
    """Make `target` equal to `source`, in place. Raises some Exception if it cannot be."""
    kind = _kind_of(target, as_base=True)
    if not kind or not kind.refill or kind is not _kind_of(source, as_base=True):
        raise TypeError("a value cannot change its type")
    kind.refill(target, source)


def _kind_of(value: Any, as_base: bool) -> Kind | None:
    cls = type(value)
    if not (known := _known_classes.get(id(cls))):
        if len(_known_classes) > _MAX_CLASSES_KNOWN:
            _known_classes.clear()
        kind = next(filter(None, map(_kind_of_exactly, cls.__mro__)), None)
        known = _known_classes[id(cls)] = cls, kind, kind if kind and _is_own(cls, kind) else None
    return known[1] if as_base else known[2]


def _kind_of_exactly(cls: type) -> Kind | None:
    library = _library_of_class(cls)
    if not (kind := _BY_LIBRARY_AND_CLASS.get((library, cls.__name__))):
        return None
    if isinstance(kind.cls, str):
        find = operator.attrgetter(kind.cls.partition(".")[2])
        return kind if library in sys.modules and find(sys.modules[library]) is cls else None
    return kind if kind.cls is cls else None


def _is_own(cls: type, kind: Kind) -> bool:
    """Whether the kind's own library defined this class. sympy's f(x) has no module at all."""
    return _library_of_class(cls) in (kind.name.partition(".")[0], "None", "freezegun")


def _library_of_class(cls: type) -> str:
    return str(cls.__module__).partition(".")[0]


def _take_apart(part: Any) -> Any:
    """Like a tree, but with its scalars, bytes and foreign values still as they are."""
    cls = type(part)
    if cls in _SCALARS or cls is memoryview or cls is Foreign:
        return part
    if cls is tuple:
        return ["parts", *map(_take_apart, part)]
    if not (kind := _kind_of(part, as_base=True)):
        raise Unsupported
    return ["library", kind.name, *map(_take_apart, kind.split(part))]


def _to_tree(part: Any, encode_part: Callable[[Any], Tree]) -> Tree:
    cls = type(part)
    if cls is list:
        return [_to_tree(each, encode_part) for each in part]
    if cls is memoryview:
        return Blob(part)
    if cls is Foreign:
        return _foreign_to_tree(part.items, encode_part)
    if (cls is str and not part.isascii()) or (cls is int and abs(part) >= 2**63):
        return encode_part(part)
    return part


def _from_tree(tree: Tree, decode_part: Callable[[Tree], Any]) -> Any:
    if type(tree) in _SCALARS:
        return tree
    match tree:
        case Blob(data):
            return data
        case "parts", *parts:
            return tuple([_from_tree(each, decode_part) for each in parts])
        case "library", str(name), *parts:
            return _KINDS[name].join(*[_from_tree(each, decode_part) for each in parts])
        case "foreign", *parts:
            return _foreign_from_tree(parts, decode_part)
    scalar = decode_part(tree)
    require(type(scalar) is int or type(scalar) is str)
    return scalar


def _foreign_to_tree(items: tuple[Any, ...], encode_part: Callable[[Any], Tree]) -> Tree:
    """Many strings travel as raw bytes, since a table's text can be more than a tree may hold."""
    places = [at for at, item in enumerate(items) if type(item) is str and "\0" not in item]
    if len(places) < _MIN_TEXTS_PACKED:
        return ["foreign", encode_part(items)]
    text = "\0".join([items[at] for at in places]).encode("utf-8", "surrogatepass")
    others = tuple([item for item in items if type(item) is not str or "\0" in item])
    where = array("q", places).tobytes()
    return ["foreign", encode_part(others), Blob(memoryview(where)), Blob(memoryview(text))]


def _foreign_from_tree(parts: list[Tree], decode_part: Callable[[Tree], Any]) -> Foreign:
    others = decode_part(parts[0])
    require(type(others) is tuple)
    if len(parts) == 1:
        return Foreign(others)
    _, places, text = parts
    places, text = places.data.cast("q"), str(text.data, "utf-8", "surrogatepass")
    texts = dict(zip(places, text.split("\0", len(places)), strict=True))
    count, rest = len(places) + len(others), iter(others)
    require(len(texts) == len(places) and min(texts) >= 0 and max(texts) < count)
    return Foreign([texts[at] if at in texts else next(rest) for at in range(count)])


def _state(part: Any) -> Any:
    cls = type(part)
    if cls is float:
        return part.hex()
    if cls in _SCALARS or cls is memoryview:
        return part
    if cls is Foreign:
        return _SameItems(part.items)
    if cls is tuple:
        return list(map(_state, part))
    try:
        kind = _kind_of(part, as_base=True)
        return kind and list(map(_state, (kind.state or kind.split)(part)))
    except Unsupported:
        return None


def _frozen(state: Any) -> Any:
    if type(state) is list:
        return list(map(_frozen, state))
    # A bytearray compares itself with a memoryview by memcmp, which bytes does not.
    return bytearray(state) if type(state) is memoryview else state


class _SameItems:
    """Compares foreign values without running their code. A change inside one is not seen here."""

    def __init__(self, items: tuple[Any, ...]) -> None:
        self._items = items

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, _SameItems) or len(self._items) != len(other._items):
            return False
        pairs = (self._items, other._items)
        return all(map(operator.is_, *pairs)) or all(map(_is_same, *pairs))


def _is_same(first: Any, second: Any) -> bool:
    """A library may make an immutable item anew each time that it is read."""
    if first is second or type(first) is not type(second):
        return first is second
    if any(type(first) is cls for cls in (str, bytes, int, float)):
        return repr(first) == repr(second)
    kind = _kind_of(first, as_base=False)
    return bool(kind and not kind.refill and snapshot(first) == _state(second))
