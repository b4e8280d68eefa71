"""Keep each mutable value that crosses the same as its copy on the other side.

A list, dict, array or the like gets a key when it first crosses, and both sides hold it under that
key. It is sent apart from whatever contains it, so shared parts and cycles survive. Every message
also brings the new contents of the linked values that have changed since the last one.
"""

import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import is_
from typing import Any, Protocol

from grader.wire import libraries
from grader.wire.tree import ORIGINAL_BUILTINS, TooLarge, Tree
from grader.wire.values import CONTAINERS, Codec, References, check_hashes

__builtins__ = ORIGINAL_BUILTINS

_EXACT = {each.__name__: each for each in (*CONTAINERS, OrderedDict, Counter, defaultdict)}
_NESTING = (*CONTAINERS, tuple, frozenset)
# Looking at every link for every message would be quadratic in a test that holds much and calls
# often. So looks are paid for from a credit, in units of one list item. Without credit, only the
# values that a message mentions are looked at. A look that finds a change earns credit back.
_FULL_CREDIT, _CREDIT_FOR_A_MESSAGE, _COST_OF_A_LINK, _REWARD = 20_000_000, 1000, 50, 20
# Lists that share their parts can stand for more items than any test could print or compare.
_MAX_ITEMS_UNFOLDED = 100_000_000


class Records(References, Protocol):
    def is_record(self, kind: type) -> bool:
        """Whether both sides have this class, so that its instances can cross as their fields."""

    def is_sentinel(self, value: object) -> bool:
        """Whether only its identity matters."""


@dataclass(slots=True)
class Link:
    key: int
    value: Any
    base: type | None
    """A container's built-in class, `object` for a record, or None for a value of a library."""
    snapshot: Any = None
    size: int = 0

    def take_snapshot(self) -> None:
        if self.base:
            self.snapshot = _items(self.value, self.base)
            self.size = _COST_OF_A_LINK + len(self.snapshot)
        elif type(self.value) is bytearray:
            self.snapshot, self.size = bytes(self.value), _COST_OF_A_LINK + len(self.value) // 100
        else:
            self.snapshot = libraries.snapshot(self.value)
            self.size = 10 * _COST_OF_A_LINK + _count(self.value) // 10

    def has_changed(self) -> bool:
        if self.base:
            items = _items(self.value, self.base)
            return len(items) != len(self.snapshot) or not all(map(is_, items, self.snapshot))
        if type(self.value) is bytearray:
            return bool(self.value != self.snapshot)
        return libraries.has_changed(self.value, self.snapshot)


class LinkingCodec(Codec):
    """The side that `decides` when a link ends is the tests', and it uses the even keys."""

    def __init__(self, references: Records, *, decides: bool) -> None:
        super().__init__(references)
        self._records, self._decides = references, decides
        self._links: dict[int, Link] = {}
        self._by_id: dict[int, Link] = {}
        self._last_key = int(not decides)
        self._credit, self._total_size = _FULL_CREDIT, 0
        self._new: list[Tree] = []
        self._unsent: list[Link] = []
        self._mentioned: list[Link] = []
        self.before_change: Callable[[Link], None] = lambda _: None

    def has(self, value: object) -> bool:
        return id(value) in self._by_id

    def renew_credit(self) -> None:
        self._credit = _FULL_CREDIT

    def pack(self, values: Iterable[Any], codec: Codec, *, syncs: bool = True) -> list[Tree]:
        """The values, with all that the other side must learn first."""
        self._new, self._unsent = [], []
        try:
            trees = codec.encode_each(values)
            unused = self._look_for_changes() if syncs and self._links else []
            contents = [self._contents(link) for link in self._unsent]  # The list grows meanwhile.
        except BaseException:
            self.take_back()
            raise
        self._mentioned = []
        return [self._new, contents, trees, self._end(unused)]

    def take_back(self) -> None:
        """The last message could not be sent."""
        self._end([key for key, *_ in self._new])

    def unpack(self, message: list[Tree]) -> list[Any]:
        new, contents, trees, ended = message
        self._mentioned = []
        changed = self._fill(new, contents) if new or contents else []
        values = self.decode_each(trees)
        if self._decides and len(self._mentioned) > len(new):  # Something is in two places.
            _check_unfolded_size([values, *changed])
        self._end(ended)
        return values

    def _fill(self, new: list[Tree], contents: list[Tree]) -> list[Any]:
        """Make the new values, and return those whose contents came."""
        for key, *kind in new:
            if key in self._links or key % 2 != self._decides:
                raise ValueError("not a new key")
            self._add(key, *self._make(kind))
        filled = [(self._links[key], items) for key, items in contents]
        # Records come first, since a set may need their fields to hash them.
        for link, items in sorted(filled, key=lambda each: each[0].base is not object):
            if link.snapshot is not None:
                self.before_change(link)
            if link.base:
                refill(link.value, link.base, self.decode_each(items))
            else:
                refill(link.value, None, self.decode(items))
        for key in {key for key, *_ in (*new, *contents)}:
            self._remember(self._links[key])
        return [link.value for link, _ in filled]

    def end_all(self) -> list[int]:
        return self._end(list(self._links))

    def _encode_mutable(self, value: Any, depth: int) -> Tree:
        if link := self._by_id.get(id(value)):
            self._mentioned.append(link)
            return ["link", link.key]
        kind, part = type(value), partial(self.encode, depth=depth + 1)
        base = next((each for each in CONTAINERS if issubclass(kind, each)), None)
        if base and _EXACT.get(kind.__name__) is kind:
            extra = getattr(value, "default_factory", None) or getattr(value, "maxlen", None)
            making = [kind.__name__, part(extra)]
        elif base:
            making = ["subclass", self._records.refer(value, part)]
        elif self._records.is_record(kind) and not self._records.is_sentinel(value):
            base, making = object, ["record", part(kind)]
        elif (kind is bytearray or libraries.is_mutable(value)) and (
            tree := self._whole(value, depth)
        ):
            making = ["whole", tree]
        else:
            return None
        self._last_key += 2
        link = self._add(self._last_key, value, base)
        self._new.append([link.key, *making])
        self._unsent.append(link) if base else self._remember(link)
        return ["link", link.key]

    def _decode_other(self, tree: Tree, depth: int) -> Any:
        if tree[0] != "link":
            return super()._decode_other(tree, depth)
        self._mentioned.append(link := self._links[tree[1]])
        return link.value

    def _make(self, making: list[Tree]) -> tuple[Any, type | None]:
        """A new value, empty unless it is a library's, and its base."""
        name, part = making[0], self.decode(making[1])
        if name == "whole" and (type(part) is bytearray or libraries.is_mutable(part)):
            return part, None
        if name == "record" and self._records.is_record(part):
            return part.__new__(part), object
        if name == "subclass":
            value = part
        elif name == "deque":
            value = deque(maxlen=part)
        else:
            value = defaultdict(part) if name == "defaultdict" else _EXACT[name]()
        return value, next(each for each in CONTAINERS if issubclass(type(value), each))

    def _contents(self, link: Link) -> Tree:
        self._remember(link)
        if link.base:
            return [link.key, self.encode_each(link.snapshot)]
        return [link.key, self._whole(link.value, 0)]

    def _whole(self, value: Any, depth: int) -> Tree:
        tree = super()._encode_mutable(value, depth)
        return tree or libraries.encode(value, partial(self.encode, depth=depth + 1))

    def _look_for_changes(self) -> list[int]:
        """Returns the keys of the values that nothing on this side holds any more."""
        self._credit = min(self._credit + _CREDIT_FOR_A_MESSAGE, _FULL_CREDIT)
        is_paid = self._credit >= self._total_size
        links = self._links.values() if is_paid else self._reachable(self._mentioned)
        fresh = {key for key, *_ in self._new}
        changed = [link for link in links if link.key not in fresh and link.has_changed()]
        self._unsent += changed
        if not is_paid:
            return []
        self._credit += self._total_size * (_REWARD if changed else -1)
        return self._unused(fresh | {link.key for link in changed}) if self._decides else []

    def _unused(self, busy: set[int]) -> list[int]:
        keys = []
        for link in self._links.values():
            # One reference is the link's, and the other is this call's.
            if link.key not in busy and sys.getrefcount(link.value) <= 2:
                keys.append(link.key)
                del self._by_id[id(link.value)]
                link.value = link.snapshot = None  # Its parts, which come later, may now be unused.
        return keys

    def _reachable(self, start: list[Link]) -> Iterator[Link]:
        seen, values = set(), [link.value for link in start]
        for value in values:
            if id(value) not in seen:
                seen.add(id(value))
                if link := self._by_id.get(id(value)):
                    yield link
                parts = link.snapshot if link and link.base else value if not link else None
                values += [
                    each for each in parts or () if type(each) is tuple or id(each) in self._by_id
                ]

    def _add(self, key: int, value: Any, base: type | None) -> Link:
        link = self._links[key] = self._by_id[id(value)] = Link(key, value, base)
        return link

    def _remember(self, link: Link) -> None:
        self._total_size -= link.size
        link.take_snapshot()
        self._total_size += link.size

    def _end(self, keys: list[int]) -> list[int]:
        for key in keys:
            if link := self._links.pop(key, None):
                self._by_id.pop(id(link.value), None)
                self._total_size -= link.size
        return keys


def _items(value: Any, base: Any) -> list[Any]:
    """Through the base's own methods, so that a subclass cannot pose as another value."""
    if base is object:
        value, base = vars(value), dict
    if base is dict:
        base = OrderedDict if issubclass(type(value), OrderedDict) else dict
        return [*base.keys(value), *base.values(value)]
    return [*base.__iter__(value)]


def refill(value: Any, base: Any, items: Any) -> None:
    """Give a linked value new contents. For a library's, `items` is another such value."""
    if base is None:
        if type(value) is bytearray:
            value[:] = memoryview(items)
        else:
            libraries.refill(value, items)
    elif base is list or base is deque:
        base.clear(value)
        base.extend(value, items)
    elif base is set:
        set.clear(value)
        set.update(value, check_hashes(items))
    else:
        half = len(items) // 2
        pairs: Iterable[Any] = zip(check_hashes(items[:half]), items[half:], strict=True)
        if base is object:  # A field must not take the place of a method that a test relies on.
            kind, value = type(value), vars(value)
            pairs = [pair for pair in pairs if not callable(getattr(kind, pair[0], None))]
        base = OrderedDict if issubclass(type(value), OrderedDict) else dict
        base.clear(value)
        for key, item in pairs:
            base.__setitem__(value, key, item)


def _count(array: Any) -> int:
    count = 1
    for side in getattr(array, "shape", ()):
        count *= side
    return count


def _check_unfolded_size(root: list[Any]) -> None:
    sizes: dict[int, int] = {}
    stack: list[tuple[Any, list[Any] | None]] = [(root, None)]
    while stack:
        value, parts = stack.pop()
        if parts is not None:
            sizes[id(value)] += sum(sizes[id(each)] for each in parts)
            if sizes[id(value)] > _MAX_ITEMS_UNFOLDED:
                raise TooLarge
        elif id(value) not in sizes:
            base = next(each for each in _NESTING if issubclass(type(value), each))
            items = _items(value, base)
            parts = [each for each in items if issubclass(type(each), _NESTING)]
            sizes[id(value)] = len(items)
            stack += [(value, parts), *((each, None) for each in parts)]
