"""A value is the same on both sides of the channel."""

import random
import socket
import struct
from collections import Counter, OrderedDict, defaultdict, deque
from datetime import date, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import msgspec
import numpy as np
import pandas as pd
import pytest

from grader.wire.protocol import Answer, Channel
from grader.wire.tree import Stopped
from tests.wire.support import two_sides

LEAVES = [None, True, -7, 2**70, 0.1, 1j, "a", "한\ud800", b"\0", Fraction(1, 3), Decimal("1.10")]
LEAVES += [date(2027, 1, 2), datetime(2027, 1, 2, 3), timedelta(1, 2, 3), range(1, 9, 2)]


def across(value):
    return two_sides()[1].send(value)[0]


def nested(draw, depth):
    if not depth:
        return draw.choice(LEAVES)
    parts = [nested(draw, draw.randrange(depth)) for _ in range(draw.randrange(4))]
    key = draw.choice(LEAVES)
    return draw.choice([parts, tuple(parts), deque(parts), {key: parts}, {key}, frozenset([key])])


def test_nested_built_in_values_keep_their_types():
    draw = random.Random(1)
    for _ in range(300):
        value = nested(draw, 4)
        assert repr(across(value)) == repr(value)


def test_the_standard_librarys_collections_keep_their_types():
    for value in (OrderedDict(a=1), Counter("aab"), defaultdict(list, a=[1]), deque([1], 2)):
        assert repr(across(value)) == repr(value)


@pytest.mark.parametrize("name", [None, "n", ("a", 1)])
@pytest.mark.parametrize("dtype", ["float32", "Int64", "category", "object", "string"])
def test_pandas_values_keep_their_names_and_dtypes(dtype, name):
    series = pd.Series([3, 1, 3], index=["x", "y", "x"], dtype=dtype, name=name)
    pd.testing.assert_series_equal(across(series), series)
    pd.testing.assert_frame_equal(across(series.to_frame()), series.to_frame())


def test_arrays_keep_their_shapes_and_dtypes():
    for array in (np.eye(3, dtype="f4")[:, ::2], np.array([[None, "a"]]), np.zeros((0, 2))):
        np.testing.assert_array_equal(across(array), array, strict=True)


def test_frames_may_arrive_in_any_pieces():
    draw, messages = random.Random(2), [Answer(["x" * size]) for size in (0, 5, 9000, 1, 20_000)]
    encoded = map(msgspec.msgpack.encode, messages)
    stream = bytearray(b"".join(struct.pack("<II", len(each), 0) + each for each in encoded))
    ours, theirs = socket.socketpair()

    def send_more(silent):
        if silent and stream:
            del stream[: theirs.send(stream[: draw.choice([1, 3, 50, 10_000])])]
        elif silent:
            theirs.close()

    with ours, theirs:
        ours.setblocking(False)
        channel = Channel(ours, send_more)
        assert [channel.receive() for _ in messages] == messages
        with pytest.raises(Stopped):
            channel.receive()
