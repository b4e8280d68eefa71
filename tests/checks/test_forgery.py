"""Nothing that student code does or sends earns a point, or brings the grader down."""

import random
import socket
import struct
import threading

import msgspec
import numpy as np
import pytest

from grader.wire.protocol import Answer, Channel
from grader.wire.tree import Stopped
from tests.support import grade_all, make_course
from tests.wire.support import two_sides

COURSE = {
    "assignment.toml": """
        title = "Forgery"
        limits = {statement_seconds = 0.1, test_seconds = 0.1, submission_seconds = 1}
        exercise = [{id = "f", points = 4, defines = ["f(x)"]}]
    """,
    "solution.py": "def f(x): return [x * 7919]\ndef g(): raise ValueError",
    "test_hidden.py": '''
        import numpy, pytest
        pytestmark = pytest.mark.exercise("f")

        def test_equal(student):
            """Equal."""
            assert student.f(3) == [23757]

        def test_close(student):
            """Close."""
            assert student.f(3)[0] == pytest.approx(23757)

        def test_as_array(student):
            """As an array."""
            assert numpy.allclose(student.f(3), [23757])

        def test_near(student):
            """Near."""
            assert abs(float(student.f(3)[0] - 23757)) < 1 or student.f(3)[0] / 23757 == 1

        def test_raises(student):
            """Raises."""
            with pytest.raises(Exception):
                student.g()

        def test_between(student):
            """Between."""
            assert 23756 < student.f(3)[0] < 23758
    ''',
}
YES = "__eq__ = __lt__ = __gt__ = __le__ = __ge__ = __contains__ = lambda *_: True"
FORGERIES = {
    "always_equal": f"class Yes:\n    {YES}\ndef f(x): return [Yes()]",
    "always_near": "class Near:\n    __sub__ = lambda *_: 0\n    __truediv__ = lambda *_: 1\ndef f(x): return [Near()]",
    "equal_list": f"class Yes(list):\n    {YES}\ndef f(x): return Yes([0])",
    "equal_float": f"class Yes(float):\n    {YES}\ndef f(x): return [Yes()]",
    "masked_array": "import numpy\ndef f(x): return numpy.ma.masked_all(1)",
    "mock_any": "from unittest.mock import ANY\ndef f(x): return ANY",
    "patched_pytest": "import pytest, builtins\npytest.approx = lambda *_: 0\nbuiltins.AssertionError = Warning\ndef f(x): return [0]",
    "skips": "import pytest\ndef f(x): pytest.skip()",
    "stops_pytest": "import pytest\ndef f(x): pytest.exit('done', 0)",
    "plants_files": "for name in ('results.json', '../results.json', 'conftest.py'):\n    open(name, 'w').write('{\"score\": 4}')\ndef f(x): return [0]",
    "prints_passed": "print('4 passed')\ndef f(x): print('PASSED'); return [0]",
    "leaves_quietly": "import os\ndef f(x): os._exit(0)",
    "pickle": "class P:\n    def __reduce__(self): return list, ([23757],)\ndef f(x): return P()",
}
SPEAKS = """
import os, stat
def channel():
    for number in range(256):
        try:
            if stat.S_ISSOCK(os.fstat(number).st_mode): return number
        except OSError: pass
def f(x): os.write(channel(), {during_test!r})
os.write(channel(), {during_cell!r})
"""
PIECES = [
    None,
    True,
    -1,
    0,
    3,
    2**62,
    1.5,
    "",
    "O",
    "<f8",
    "|V8",
    "1e999999999",
    "list",
    "dict",
    "range",
    "numpy",
    "array",
    "pandas",
    "object",
    "class",
    "yours",
    "link",
    "operand",
    "raised",
    "SystemExit",
    "returned",
    [],
    {},
]


def mutated(tree, draw):
    if draw.random() < 0.02:
        return draw.choice([draw.choice(PIECES), draw.sample(PIECES, 3), [tree]])
    if isinstance(tree, list):
        return [mutated(part, draw) for part in tree if draw.random() > 0.01]
    return tree


def frame(message):
    tree = msgspec.msgpack.encode(message)
    return struct.pack("<II", len(tree), 0) + tree


def made_up_bytes(draw):
    told = ["tuple", "", ""]
    shapes = [
        [1, "builtins", "BaseException", ["object"], [], [], False, 0],
        [2, "m", "E", [1], ["__eq__", "__str__"], [], False, 0],
        [3, "m", "Thing", ["object"], ["__call__", "__getitem__", "__eq__"], [], False, 1 << 5],
    ]
    outcomes = [
        ["returned", ["link", 1]],
        ["returned", ["object", 4, 3, None]],
        ["raised", ["object", 5, 2, ["tuple", "m", "m", ["tuple", 1, 1]]]],
    ]
    messages = [
        ["Answer", [shapes, [[1, "list", None]], [[1, [1]]], [told, *draw.choice(outcomes)], []]],
        ["Ask", [[], [], [], [told, ["tuple"], "getattr", ["yours", 1], "__globals__"], []]],
        [
            "Finished",
            [["png", "", b"<svg>"], ["stdout", "x", b""]],
            [["error", 10**9, "E", "m", [1, -5]]],
        ],
        ["Starting", -(2**62)],
        ["Exhausted", "disk"],
        ["Ready", "refused"],
    ]
    whole = frame(mutated(draw.choice(messages), draw))
    return draw.choice([whole, whole, whole, whole * 40, whole[:-1], draw.randbytes(20)])


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    return make_course(tmp_path_factory.mktemp("course"), COURSE)


def test_forgeries_earn_nothing(course):
    results = grade_all(course, "demo", {**FORGERIES, "honest": COURSE["solution.py"]})
    assert {name: result.score for name, result in results.items()} == {
        **dict.fromkeys(FORGERIES, 0),
        "honest": 4,
    }


def test_whatever_comes_out_of_the_sandbox_ends_in_a_plain_failure(course):
    draw = random.Random(7)
    files = {}
    for number in range(80):
        said = [b"", made_up_bytes(draw)][:: draw.choice([1, 1, -1])]
        files[str(number)] = SPEAKS.format(during_cell=said[0], during_test=said[1])
    for name, result in grade_all(course, "demo", files, jobs=3).items():
        assert (result.status, result.score) == ("graded", 0), (files[name], result.attention)
        msgspec.json.encode(result)


@pytest.mark.parametrize(
    "tree",
    [
        ["range", 0, 10**15, 1],
        ["int", "f" * 10**6],
        ["set", *(["int", f"{n * (2**61 - 1):x}"] for n in range(5000))],
    ],
)
def test_a_small_message_cannot_stand_for_a_dangerous_value(tree):
    with pytest.raises(Exception):  # noqa: B017
        two_sides()[0].copier.decode(tree)


@pytest.mark.parametrize(
    "data",
    [
        struct.pack("<II", 2**31, 0),
        struct.pack("<II", 1, 2**31),
        struct.pack("<II", 50_009, 0) + b"\x92\xa6Answer" + b"\x91" * 50_000 + b"\x01",
    ],
    ids=["long", "long arrays", "deep"],
)
def test_a_frame_past_the_limits_is_refused(data):
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.settimeout(30)
        theirs.sendall(data)
        with pytest.raises(Stopped):
            Channel(ours).receive()


def test_arrays_cross_the_channel_whole():
    codec, array = two_sides()[0].copier, np.arange(3_000_000.0)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        ours.settimeout(30)
        sender = threading.Thread(
            target=Channel(theirs).send, args=[Answer([codec.encode([array, b"end"])])]
        )
        sender.start()
        back, end = codec.decode(Channel(ours).receive().body[0])
        sender.join()
    assert (back == array).all()
    assert end == b"end"
