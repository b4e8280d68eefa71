"""What a test can do with a student's code. Each function here is an assignment's own test."""

import ast

import pytest

from tests.support import grade_all, make_course

STUDENT = """
import collections, dataclasses, datetime, decimal, enum, fractions, math
import numpy as np, pandas as pd
from helper import shout
# import sklearn
note = "import torch"
print("loaded")
name = input("name? ")
print("hello", name)

def same(value): return value
def greet(name, *, mark="!"): return name + mark
def count(n):
    yield from range(n)
def naturals():
    n = 0
    while True:
        yield n
        n += 1
def apply_twice(f, x): return f(f(x))
def guarded(f):
    try: return f()
    except ZeroDivisionError: return "caught"
class Empty(IndexError): pass
class Stack:
    def __init__(self, *items): self.items = list(items)
    def push(self, item): self.items.append(item)
    def pop(self):
        if not self.items:
            error = Empty("nothing to pop")
            error.size = 0
            raise error
        return self.items.pop()
    def __len__(self): return len(self.items)
    def __getitem__(self, at): return self.items[at]
    def __add__(self, other): return Stack(*self.items, *other.items)
    def __eq__(self, other): return self.items == other.items
    def __str__(self): return f"Stack{self.items}"
def add_typed(): print(int(input("a? ")) + int(input("b? ")))
def sort_in_place(items):
    items.sort()
    return items
def scale(array, by): array *= by
def remember(key, *, into): into[key] = True
def add_column(frame): frame["twice"] = frame["n"] * 2
def totals(path): return pd.read_csv(path).groupby("kind")["n"].sum()
def upper_file(source, target): open(target, "w").write(open(source).read().upper())
def norm(x): return float(np.sqrt(square(x) + square(x)))
def square(x): return x * x
Point = collections.namedtuple("Point", "x y")
origin = Point(0, 1)
tally = collections.Counter("aab")
LIMIT = 1
def limit():
    "The limit."
    return LIMIT
def total(items): return sum(items)
def leave(code): print("bye", file=__import__("sys").stderr); raise SystemExit(code)
class Door:
    def __enter__(self): self.open = True; return self
    def __exit__(self, *_): self.open = False; return True
    def __contains__(self, key): return key == "key"
    def __repr__(self): return "Door()"
    def __float__(self): return 0.5
    def __mul__(self, by): return self
basket, jar = [], []
def put(x): basket.append(x), jar.append(x)
def broken_clear(): basket = jar = []
def sizes(): return len(basket)
def jar_size(): return len(jar)
jar.append("demo")
def lookup(key): return {}[key]
def decode(): b"\\xff".decode()
"""

TESTS = """
import collections, datetime, decimal, fractions, inspect, io, itertools
from pathlib import Path
from unittest import mock
import numpy as np, pandas as pd, pytest
from grader.checks import Handle, StudentError, call_each

pytestmark = pytest.mark.exercise("all")
SHARED = [3, 1, 2]

def test_plain_values_come_back_equal(student):
    for value in [None, True, -2**70, 1.5, 2j, "가\\ud800", b"\\0", (1, [2]), {1: {2}}, frozenset([1]), range(3),
                  collections.deque([1]), fractions.Fraction(1, 3), decimal.Decimal("0.1"),
                  datetime.date(2027, 1, 2), datetime.timedelta(1), np.float32(2), np.True_, np.str_("a")]:
        back = student.same((value,))[0]
        assert back == value and type(back) is type(value)
    assert (student.origin, student.origin.y, student.tally) == ((0, 1), 1, {"a": 2, "b": 1})

def test_arrays(student):
    for array in [np.eye(3)[:, ::2], np.array(5), np.zeros((0, 2)), np.array(["a", "bc"]),
                  np.array([1, None]), np.array(["2027-01-02"], "M8[D]"), np.ones(2_000_000)]:
        np.testing.assert_array_equal(student.same((array,))[0], array, strict=True)

def test_frames(student):
    frame = pd.DataFrame({
        "n": [1, 2], "s": ["a", None], "k": pd.Categorical(["x", "y"], ordered=True), "i": pd.array([1, None]),
        "t": pd.to_datetime(["2027-01-02", None]).tz_localize("Asia/Seoul"), "o": [[1], "x"], "c": pd.cut([1, 5], 2),
    })
    dated = pd.DataFrame({"n": [1.0, 2.0]}, pd.date_range("2027-01-01", periods=2))
    for each in (frame, frame.set_index(["n", "k"]), frame.iloc[:0], dated, dated.to_period("M")):
        pd.testing.assert_frame_equal(student.same((each,))[0], each)

def test_data_files(student):
    assert student.totals("data/things.csv").to_dict() == {"a": 4, "b": 2}

def test_files(student, submission):
    submission.write("in.txt", "abc")
    student.upper_file("in.txt", "out.txt")
    assert submission.read("out.txt") == "ABC"

def test_a_shared_folder(student, tmp_path):
    (tmp_path / "in.txt").write_bytes((Path(__file__).parent / "letters.txt").read_bytes())
    student.upper_file(tmp_path / "in.txt", tmp_path / "out.txt")
    assert (tmp_path / "out.txt").read_text() == "ABC"

def test_patches_and_objects_go_in(student, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda _: "2")
    with mock.patch("builtins.print") as shown:
        student.add_typed()
    shown.assert_called_once_with(4)
    assert student.apply_twice(lambda text: text, stream := io.StringIO()) is stream

def test_keywords_and_helpers(student):
    assert student.greet(mark="?", name=student.shout("hi")) == "HI?"
    assert "greet" in student and "absent" not in student

def test_classes(student, submission):
    stack = student.Stack(1)
    stack.push(2)
    assert (len(stack), stack[0], list(stack), str(stack + stack)) == (2, 1, [1, 2], "Stack[1, 2, 1, 2]")
    stack.items = []
    assert not stack and not hasattr(stack, "peek")
    assert student.same(stack) is stack
    assert stack == student.Stack() and submission.method(stack, "__eq__")(student.Stack()) is True

def test_generators(student):
    assert list(student.count(3)) == [0, 1, 2]
    assert list(itertools.islice(student.naturals(), 2)) == [0, 1]

def test_callbacks(student):
    assert student.apply_twice(lambda x: student.square(x) + 1, 2) == 26
    assert student.apply_twice(abs, -1) == 1
    assert student.guarded(lambda: 1 / 0) == "caught"

def test_exceptions(student):
    for kind in (IndexError, LookupError, student.Empty):
        with pytest.raises(kind, match="^nothing to pop$"):
            student.Stack().pop()
    with pytest.raises(KeyError):
        student.lookup("k")
    with pytest.raises(UnicodeDecodeError, match="invalid start byte"):
        student.decode()
    four, error = call_each(student.square, [(2,), ("x",)])
    assert four == 4 and isinstance(error, TypeError) and isinstance(error, StudentError)

def test_typed_input_and_printed_output(student, submission, capsys):
    submission.type("3", "4")
    student.add_typed()
    assert capsys.readouterr().out == "a? b? 7\\n"

def test_whole_program(student, submission):
    assert submission.output == "loaded\\nname? "
    assert submission.run("Kim") == "loaded\\nname? hello Kim\\n"
    assert student.name == "Kim"

def test_the_next_test_sees_the_ordinary_run(student):
    assert "name" not in student

@pytest.mark.parametrize("again", [1, 2])
def test_changes_in_place(student, again):
    assert SHARED == [3, 1, 2]
    assert student.sort_in_place(SHARED) is SHARED
    assert SHARED == [1, 2, 3]
    array, seen, frame = np.ones(2), {}, pd.DataFrame({"n": [1]})
    student.scale(array, 3), student.remember("k", into=seen), student.add_column(frame)
    assert (array.tolist(), seen, frame["twice"].tolist()) == ([3, 3], {"k": True}, [2])

def test_rules_about_source(student, submission):
    assert {"numpy", "pandas", "math", "string"} <= submission.imports
    assert not {"sklearn", "torch"} & submission.imports
    assert "sklearn" not in submission.source and "def shout" in submission.source
    assert submission.source_of("square") == "def square(x): return x * x"
    trace = submission.trace(student.norm, 1)
    assert trace.calls == ["square", "square"] and "numpy" in trace.packages
    assert "numpy" not in submission.trace(student.square, 1).packages

def test_introspection(student):
    assert (student.limit.__doc__, student.total.__doc__) == ("The limit.", None)
    assert str(inspect.signature(student.greet)) == "(name, *, mark='!')"
    assert isinstance(student.Door(), student.Door) and not isinstance(student.Door(), student.Stack)
    assert callable(student.Door) and not callable(student.Door())
    assert hasattr(student, "greet") and getattr(student, "absent", 3) == 3

def test_special_methods(student):
    with student.Door() as door:
        assert door.open
    assert not door.open and "key" in door and "nail" not in door
    assert (repr(door * 2), float(door)) == ("Door()", 0.5)

@pytest.mark.parametrize("again", [1, 2])
def test_setting_a_global(student, monkeypatch, again):
    assert student.limit() == 1
    monkeypatch.setattr(student, "LIMIT", 5)
    assert student.limit() == 5
    student.LIMIT = 6
    assert student.limit() == 6

def test_iterators_go_in(student):
    assert student.total(n * n for n in range(4)) == 14

def test_details_of_exceptions(student, capsys):
    with pytest.raises(SystemExit) as left:
        student.leave(3)
    with pytest.raises(KeyError) as lost:
        student.lookup("k")
    with pytest.raises(student.Empty) as empty:
        student.Stack().pop()
    assert (left.value.code, lost.value.args, empty.value.size) == (3, ("k",), 0)
    assert capsys.readouterr().err == "bye\\n"

@pytest.fixture
def stack(student):
    return student.Stack(7)

@pytest.fixture(scope="session")
def tickets():
    return itertools.count()

def test_wide_fixtures_are_made_for_each_student(student, tickets):
    assert student.same(next(tickets)) == 0

def test_an_ordered_dict_changes_in_place(student):
    seen = collections.OrderedDict(a=1)
    student.remember("k", into=seen)
    assert list(seen) == ["a", "k"]

class TestOrdinaryPytest:
    def test_fixtures(self, stack, tmp_path, monkeypatch, seed):
        assert not hasattr(self, "ran")
        self.ran = True
        assert stack.pop() == pytest.approx(7) and tmp_path.is_dir() and isinstance(seed, int)
"""

MUST_FAIL = """
import pytest

@pytest.mark.exercise("all")
@pytest.mark.parametrize("size", ["sizes", "jar_size"])
def test_clear(student, size):
    student.put(1)
    student.broken_clear()
    assert student[size]() == 0
"""

NAMES = [
    each.name for each in ast.walk(ast.parse(TESTS)) if getattr(each, "name", "").startswith("test")
]


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    files = {
        "assignment.toml": 'title = "t"\npackages = ["pandas"]\nexercise = [{id = "all", points = 1, defines = ["same"]}]',
        "test_public.py": TESTS,
        "test_hidden.py": MUST_FAIL,
        "letters.txt": "abc",
        "data/things.csv": "kind,n\na,1\nb,2\na,3\n",
    }
    work = {
        "hw.py": STUDENT.encode(),
        "helper.py": b"import string\ndef shout(s): return s.upper()",
    }
    course = make_course(tmp_path_factory.mktemp("course"), files)
    return grade_all(course, "demo", {"first": work, "blank": "x = 1", "second": work})


def test_a_second_try_does_not_undo_what_the_test_did(results):
    assert [each.outcome for each in results["first"].checks if each.hidden] == ["failed"] * 2


@pytest.mark.parametrize("name", NAMES)
def test_it_passes_for_one_student_after_another(results, name):
    title = name.removeprefix("test_").replace("_", " ")
    for result in (results["first"], results["second"]):
        assert result.status == "graded", result.attention
        checks = [check for check in result.exercises["all"].checks if check.title["en"] == title]
        assert checks
        assert [check.failure for check in checks if check.outcome != "passed"] == []
