"""A mutable value and its copy stay the same, and an object's proxy behaves as it does."""

import copy
import enum
import random
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from types import SimpleNamespace

import numpy as np
import pytest

from grader.wire.proxies import REAL_BASES, is_proxy
from grader.wire.tree import Blob, TooLarge
from tests.wire.support import two_sides

MAKERS = [list, dict, set, deque, OrderedDict, Counter, lambda: defaultdict(list), SimpleNamespace]
MAKERS += [bytearray, lambda: np.zeros(2)]


def parts_of(value):
    if isinstance(value, SimpleNamespace):
        value = vars(value)
    if isinstance(value, dict):
        return [*value.values()]
    return [*value] if isinstance(value, list | deque | tuple) else []


def reachable(root):
    found, seen = [root], {id(root)}
    for value in found:
        for part in parts_of(value):
            if not isinstance(part, int) and id(part) not in seen:
                seen.add(id(part))
                found.append(part)
    return found


def picture(root):
    """Equal for two values only if they share their parts in the same way."""
    values = [each for each in reachable(root) if not isinstance(each, tuple)]
    numbers = {id(each): number for number, each in enumerate(values)}

    def name(part):
        if isinstance(part, tuple):
            return tuple(map(name, part))
        return part if isinstance(part, int) else f"#{numbers[id(part)]}"

    def own(value):
        return sorted(value) if isinstance(value, set | dict | bytearray | np.ndarray) else None

    return [(type(each), own(each), [*map(name, parts_of(each))]) for each in values]


def change(root, draw):
    values = [each for each in reachable(root) if not isinstance(each, tuple)]
    target, number = draw.choice(values), draw.randrange(5)
    new = draw.choice([number, draw.choice(MAKERS)(), draw.choice(values), (draw.choice(values),)])
    match target:
        case list() | deque():
            target.pop() if target and number < 2 else target.append(new)
        case dict():
            target.pop(number, None) if number < 1 else target.__setitem__(number, new)
        case SimpleNamespace():
            setattr(target, f"field{number}", new)
        case set():
            target ^= {number}
        case bytearray():
            target.append(number)
        case _:
            target[0] += 1


@pytest.mark.parametrize("seed", range(12))
def test_changes_on_either_side_reach_the_other(seed):
    draw, (outside, inside) = random.Random(seed), two_sides()
    ours = []
    [theirs] = outside.send(ours)
    for _ in range(40):
        for side, root in ((inside, theirs), (outside, ours)):
            for _ in range(draw.randrange(3)):
                change(root, draw)
            side.send()
            assert picture(ours) == picture(theirs)


def test_a_value_that_the_test_has_dropped_is_sent_home_and_forgotten():
    outside, inside = two_sides()
    weights = [[0], [0]]
    inside.send(weights)[0][1][0] += 1
    outside.send()
    inside.send()
    outside.send()
    assert weights == [[0], [1]]
    assert outside.links.end_all() == inside.links.end_all() == []


def test_depth_is_no_limit_for_lists():
    chain = []
    for _ in range(5000):
        chain = [chain]
    assert len(reachable(two_sides()[1].send(chain)[0])) == 5001


def test_shared_parts_cannot_stand_for_a_vast_value():
    vast = [0]
    for _ in range(40):
        vast = [vast, vast]
    with pytest.raises(TooLarge):
        two_sides()[1].send(vast)


class Colour(enum.IntEnum):
    RED = 1


class Stack(list):
    def top(self):
        return self[-1]


class Lost(KeyError):
    pass


class Box:
    def __len__(self):
        return 2


def test_a_proxy_has_the_name_ancestry_and_special_methods_of_its_object():
    values = namedtuple("Point", "x y")(1, 2), Colour.RED, Stack([1]), Box(), Box, Lost, Colour
    point, red, stack, box, box_class, lost, colours = two_sides()[1].send(*values)
    assert (point, point.y, red + 1, red.name) == ((1, 2), 2, 2, "RED")
    stack.append(5)
    assert (stack, stack.top(), values[2]) == ([1, 5], 5, [1, 5])
    assert type(box) is box_class and len(copy.copy(box)) == 2 and list(colours) == [red]
    assert issubclass(lost, LookupError) and not issubclass(lost, IndexError)
    with pytest.raises(TypeError, match="'Box' object is not callable"):
        box()


PIECES = [None, True, -1, 0, 1, 3, 2**62, 1.5, "", "\0", "link", "object", "class", "yours", "list"]
PIECES += ["member", "record", "subclass", "whole", "defaultdict", "builtins", "BaseException"]
PIECES += ["module", "__reduce_ex__", "__class__", "import", "made", [], {}, Blob(memoryview(b"x"))]


def mutated(tree, draw):
    if draw.random() < 0.01:
        return draw.choice([draw.choice(PIECES), draw.sample(PIECES, 3), [tree]])
    if isinstance(tree, list):
        return [mutated(part, draw) for part in tree if draw.random() > 0.003]
    return tree


def test_a_damaged_message_is_refused_or_gives_only_data_and_proxies():
    draw, decoded = random.Random(3), 0
    samples = [[1, "가", {2: {3}}, range(3), {4: 5}.items()], Stack([[1]]), Box, Lost("k"), len]
    samples += [SimpleNamespace(a=deque([1], 2)), defaultdict(list), Colour.RED, random, np.eye(2)]
    for _ in range(1500):
        outside, inside = two_sides()
        try:
            values = outside.unpack(mutated(inside.pack(draw.sample(samples, 2)), draw))
        except Exception:
            continue
        decoded += 1
        for value in values:
            assert is_proxy(value) or not callable(value) or value in REAL_BASES.values()
    assert 200 < decoded < 1400
