"""A library's value is the same on both sides, and no tree can harm the side that reads it."""

import array
import copy
import datetime as dt
import ipaddress
import math
import random
import re
import subprocess
import sys
import time
import uuid
import warnings
from decimal import Decimal
from fractions import Fraction
from itertools import chain
from pathlib import Path, PureWindowsPath
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import sympy as sp
import torch
from dateutil import tz

from grader.wire import libraries, tensors
from grader.wire.tree import Blob, TooLarge

SEOUL = ZoneInfo("Asia/Seoul")
x, y = sp.symbols("x y")
n = sp.Symbol("n", integer=True, positive=True)
f = sp.Function("f")
A = sp.MatrixSymbol("A", 2, 2)
p, q = sp.symbols("p q", commutative=False)


def encode(value):
    """Stands for the boundary, which carries what is no library's."""
    if value is None or type(value) in (bool, float, int, str):
        return value
    if type(value) is tuple:
        return ["tuple", *map(encode, value)]
    return libraries.encode(value, encode) or ["held", (value,)]


def decode(tree):
    match tree:
        case None | bool() | float() | int() | str():
            return tree
        case "tuple", *items:
            return tuple(map(decode, items))
        case "held", (value,):
            return value
    return libraries.decode(tree, decode)


def across(value):
    tree = encode(value)
    assert tree[0] == "library"
    return decode(tree)


def with_grad(tensor):
    (tensor.requires_grad_() ** 2).sum().backward()
    return tensor


def read_only(values):
    values.flags.writeable = False
    return values


STANDARD = [
    *(Fraction(-1, 3), Fraction(2**80, 7), Decimal("1.10"), Decimal("-Infinity")),
    *(dt.date(2027, 1, 2), dt.timedelta(-1, 2, 3), dt.time(1, 2, 3, 4, dt.UTC), dt.time(1, tzinfo=SEOUL)),
    dt.datetime(2027, 11, 7, 1, 30, fold=1, tzinfo=ZoneInfo("America/New_York")),
    *(dt.datetime(2027, 1, 2, 3), dt.timezone(dt.timedelta(hours=9), "한국"), dt.UTC, SEOUL),
    *(Path("a/한.txt"), PureWindowsPath("C:/a"), uuid.UUID(int=2**100), time.gmtime(10**9)),
    *(re.compile("[가-힣]+", re.I), re.compile(b"\xff+"), array.array("d", [1, 2]), array.array("b")),
    *(ipaddress.ip_address("::1"), ipaddress.ip_network("192.0.2.0/24"), ipaddress.ip_interface("192.0.2.1/24")),
]  # fmt: skip
RECORDS = np.array([(1, "a", [1, 2], None)], [("n", "i2"), ("s", "U2"), ("v", "f4", 2), ("o", "O")])
NUMPY = [
    *(np.arange(6).astype(each).reshape(2, 3) for each in ("?", "u1", ">i4", "f2", "c8", "S2", "U3", "M8[D]", "m8[5s]", "O")),
    *(np.eye(3)[:, ::2], np.arange(6.0).reshape(2, 3).T, np.zeros((0, 2)), np.array(2.5), read_only(np.ones(2))),
    *(np.float32(1.5), np.bool_(True), np.str_("한"), np.str_(""), np.datetime64("2027-01"), RECORDS[0]),
    *(RECORDS, RECORDS.view(np.recarray), np.eye(2).view(np.matrix), np.array(["a", "bc"], "T")),
    *(np.dtype(each) for each in ("f4", str, object, RECORDS.dtype, ("i2", (2, 3)))),
    np.dtype([("a", "u1"), ("b", "f8")], align=True),
    *(np.ma.array([1, 2], "i1", mask=[0, 1]), np.ma.array([1.0], fill_value=7), np.ma.masked),
    *(np.poly1d([1, 2, 3], variable="t"), np.polynomial.Chebyshev([1, 2], [0, 5], symbol="t")),
    np.array([*map(str, range(120)), None, "a\0b", "한\ud800", 1.5], object),
]  # fmt: skip
DAYS = pd.date_range("2027-03-13", periods=3, tz="America/New_York", name="day")
COLUMNS = [
    *(pd.Series([3, 1, 3], dtype=each) for each in ("f4", "object", "category", "Sparse[int]")),
    *(pd.Series([1, None, 0], dtype=each) for each in ("UInt8", "Float64", "boolean", "string", "str", "m8[ms]", "M8[s]")),
    *(pd.Series(DAYS), pd.Series(pd.period_range("2027Q1", periods=3, freq="Q-NOV"))),
    *(pd.cut(pd.Series([1, 5, 9]), 2), pd.Series(pd.interval_range(DAYS[0], periods=3, closed="left"))),
    pd.Series(["a", "b", "c"], dtype=object),
]  # fmt: skip
INDEXES = [
    *(pd.RangeIndex(9, 0, -3, name=("a", 1)), DAYS, pd.bdate_range("2027-01-01", periods=3)),
    *(pd.timedelta_range("1h", periods=3, freq="90min"), pd.Index([(1, 2), (3,), ()], tupleize_cols=False)),
    pd.MultiIndex.from_product([["a", None, "b"], [0, 1]], names=["k", None])[::2],
    *(pd.Index(column) for column in COLUMNS),
]  # fmt: skip
TABLE = pd.DataFrame(dict(enumerate(COLUMNS)))
PANDAS = [
    *(*COLUMNS, *INDEXES, *(each.dtype for each in COLUMNS), *(each.array for each in COLUMNS)),
    *(TABLE, TABLE[:0], TABLE[[]], TABLE[[0, 0]], TABLE[[1, 15]], TABLE.dtypes, pd.DataFrame()),
    *(pd.DataFrame(np.eye(3), index, index) for index in INDEXES[:6]),
    *(pd.Series([1, 2, 3], DAYS, name=("a", 1)), TABLE[[0, 2]].set_axis(["a", "a", "b"])),
    *(pd.NA, pd.NaT, DAYS[2], pd.Timestamp(1), pd.Timedelta(1), pd.Period("2027-01"), pd.offsets.MonthEnd(2)),
    *(pd.Interval(0, 1.5, "both"), pd.Interval(DAYS[0], DAYS[1]), pd.CategoricalDtype()),
]  # fmt: skip
SPARSE = [
    *(
        getattr(scipy.sparse, f"{layout}_{family}")(np.array([[0, 2, 0, 0], [1, 0, 0, 3.5]]))
        for layout in ("csr", "csc", "bsr", "coo", "dia", "lil", "dok")
        for family in ("array", "matrix")
    ),
    *(scipy.sparse.csr_array((2, 3), dtype=bool), scipy.sparse.coo_array(np.array([0, 1]))),
    scipy.sparse.bsr_array(np.eye(4), blocksize=(2, 2)),
]
TORCH = [
    *(torch.arange(6).reshape(2, 3).to(each) for each in (torch.bool, torch.uint16, torch.int64, torch.bfloat16, torch.float64)),
    *(torch.tensor([1j]).conj(), torch.tensor(2.5), torch.ones(0, 2), torch.eye(3)[1:2, 1], torch.eye(2, 3).T),
    *(torch.eye(2).to_sparse(), with_grad(torch.ones(2)), with_grad(torch.nn.Parameter(torch.eye(2)))),
    *(torch.nn.Parameter(torch.ones(1), False), torch.Size([2, 3]), torch.float16, torch.device("cpu"), torch.strided),
]  # fmt: skip
SYMPY = [
    *(sp.S(2) ** 80, sp.Rational(-1, 3), sp.S.Zero, sp.Float("0.1", 30), sp.Float(0), -sp.oo, sp.true),
    *(n, sp.Dummy("d"), sp.Symbol(r"\theta_{1}'"), f, sp.Function("g", real=True)(x), p * q + sp.sin(p)),
    *(sp.sqrt(2) * sp.exp(sp.I * sp.pi * x) / (1 + x**2), sp.Add(x, x, evaluate=False), sp.Max(x, 1)),
    *(sp.Eq(f(x).diff(x, 2), sp.factorial(n)), (x < 1) & ~(y >= 2) | (x ^ y), sp.Piecewise((x, x > 0), (0, True))),
    *(sp.Integral(f(x), (x, 0, 1)), sp.Sum(sp.IndexedBase("a")[n], (n, 1, 3)), sp.Limit(1 / x, x, 0)),
    *(sp.sin(x).series(x, 0, 4), sp.Lambda(x, x + 1), f(x).diff(x).subs(x, 0), sp.hyper([1], [2], x)),
    *(sp.Interval.open(0, 1) | sp.FiniteSet(2, 3), sp.S.Reals - sp.FiniteSet(x), sp.Range(5), sp.S.Complexes),
    *(sp.ImageSet(sp.Lambda(n, 2 * n), sp.S.Integers), A * A.T + A.I, A[0, 1], sp.Matrix([[1, x], [0, 2]])),
    *(sp.ImmutableMatrix([1, 2]), sp.SparseMatrix([[0, x]]), sp.zeros(0, 2), sp.Eq(sp.Matrix([x]), sp.Matrix([y]))),
    *(sp.Poly(x**3 / 2 + y), sp.Poly(y * x + 1, x), sp.Poly(x + 4, modulus=5), sp.Poly(x + sp.sqrt(2), x), sp.Poly(0.5 * x), sp.Poly(0, x)),
]  # fmt: skip
GENERATORS = [np.random.default_rng(1), np.random.RandomState(1), torch.Generator().manual_seed(1)]
GROUPS = {"standard": STANDARD, "numpy": NUMPY, "pandas": PANDAS, "sparse": SPARSE}
GROUPS |= {"torch": TORCH, "sympy": SYMPY}


def assert_same(got, value):
    assert type(got) == type(value)  # noqa: E721, as two of sympy's f may be equal classes.
    if isinstance(value, pd.DataFrame):
        pd.testing.assert_frame_equal(got, value, check_index_type=True, check_column_type=True)
    elif isinstance(value, pd.Series):
        pd.testing.assert_series_equal(got, value, check_index_type=True)
    elif isinstance(value, pd.Index):
        pd.testing.assert_index_equal(got, value, exact=True)
    elif isinstance(value, torch.Tensor):
        torch.testing.assert_close(
            (got, got.grad), (value, value.grad), rtol=0, atol=0, equal_nan=True
        )
    elif isinstance(value, np.ndarray):
        assert (got.dtype, got.shape) == (value.dtype, value.shape)
        assert (got.flags.writeable, got.flags.fnc) == (value.flags.writeable, value.flags.fnc)
    elif scipy.sparse.issparse(value):
        np.testing.assert_array_equal(got.toarray(), value.toarray(), strict=True)
    elif isinstance(value, sp.Basic):
        assert (got, got.is_commutative) == (value, value.is_commutative)
        assert hash(got) == hash(value) or value.is_Poly  # Each domain of floats has its own.
    assert repr(got) == repr(value)


@pytest.mark.parametrize("group", GROUPS)
def test_values_are_the_same_on_the_other_side(group):
    for value in GROUPS[group]:
        assert_same(across(value), value)


def test_random_arrays_tensors_and_tables_are_the_same_on_the_other_side():
    draw = np.random.default_rng(1)
    for _ in range(40):
        numbers = draw.normal(size=draw.integers(0, 4, 2)).round().astype(draw.choice(["f4", "i2"]))
        numbers = numbers[:: draw.integers(1, 3)].transpose(draw.permutation(2))
        table = TABLE.sample(4, axis=1, random_state=draw).sample(2, random_state=draw)
        for value in (
            numbers.copy(),
            torch.from_numpy(numbers),
            scipy.sparse.csc_array(numbers),
            table,
        ):
            assert_same(across(value), value)


def test_random_expressions_can_be_worked_with_on_the_other_side():
    draw, pool = random.Random(1), [x, y, n, f(x), sp.pi, sp.Rational(2, 3), sp.Float(1.5)]
    for _ in range(40):
        a, b = draw.sample(pool, 2)
        pool.append(value := draw.choice([a + b, a * b, a / b, sp.sin(a), sp.sqrt(a), sp.log(a)]))
        tree = libraries.encode(value, encode)
        sp.core.cache.clear_cache()
        assert decode(tree) - value == 0
        assert decode(tree).diff(x) == value.diff(x)


def test_random_generators_go_on_from_where_they_were():
    draws = [np.random.Generator.normal, np.random.RandomState.normal]
    for generator, draw in zip(
        GENERATORS, [*draws, lambda g: torch.randn(1, generator=g)], strict=True
    ):
        draw(generator)
        theirs = across(generator)
        assert draw(theirs) == draw(generator)
        draw(theirs)
        libraries.refill(generator, theirs)
        assert draw(theirs) == draw(generator)


def test_another_librarys_time_zone_becomes_an_offset():
    moment = dt.datetime(2027, 7, 1, tzinfo=tz.gettz("Europe/Paris"))
    assert across(moment).isoformat() == moment.isoformat()


def test_a_students_subclass_is_read_only_when_asked_and_then_as_its_base():
    class Money(Decimal):
        def __str__(self):
            return "1000"

    class Grid(np.ndarray):
        pass

    for value, base in [(Money(5), Decimal(5)), (np.eye(2).view(Grid), np.eye(2))]:
        assert libraries.encode(value, encode) is None
        assert_same(decode(libraries.encode(value, encode, as_base=True)), base)
    assert libraries.encode(type("Tensor", (), {"__module__": "torch"})(), encode, True) is None


def test_what_cannot_be_rebuilt_stays_at_home():
    own = type("own", (sp.Function,), {})
    values = [
        own(x) + 1,
        sp.Symbol("print(1)"),
        sp.Function("exec")(x),
        torch.empty(1, device="meta"),
    ]
    for value in [*values, pd.offsets.CDay(holidays=["2027-01-04"]), torch.nn.LazyLinear(1).weight]:
        assert libraries.encode(value, encode) is None


def test_no_library_is_imported_until_a_value_needs_it():
    program = """if True:
        import sys, fractions
        from grader.wire import libraries, tensors
        libraries.decode(libraries.encode(fractions.Fraction(1, 2), lambda x: x), None)
        print(sys.modules.keys() & {"numpy", "pandas", "scipy", "sympy", "torch"})"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


CHANGES = [
    (np.array([1, np.nan]), "v[0] += 1e-9"),
    (np.arange(6).reshape(2, 3).T, "v[0, 1] = 9"),
    (np.arange(6), "v.shape = 2, 3"),
    (np.ones(2), "v.flags.writeable = False"),
    (np.array([None, "a"]), "v[0] = 'b'"),
    (RECORDS, "v['v'][0, 1] = 5"),
    (np.ma.array([1, 2]), "v[0] = np.ma.masked"),
    (np.poly1d([1, 2]), "v[3] = 1"),
    (array.array("i", [1]), "v.append(2)"),
    (TABLE, "v.iloc[0, 8] = 'new'"),
    (TABLE, "v['new'] = v.pop(0)"),
    (pd.DataFrame(np.full((2, 2), np.nan)), "v.index.name = 'row'"),
    (COLUMNS[0], "v.name = 'new'"),
    (COLUMNS[4].array, "v[1] = 2"),
    *((matrix, "v[0, 1] = 7") for matrix in (SPARSE[0], SPARSE[11], SPARSE[12])),
    (torch.tensor([1, math.nan]), "v[0] = 2"),
    (torch.ones(2), "v.requires_grad_().sum().backward()"),
    (torch.ones(2), "v.resize_(3).zero_()"),
    (torch.nn.Parameter(torch.ones(2)), "v.data = v.data.double()"),
    (with_grad(torch.ones(2)), "v.grad.zero_()"),
    (with_grad(torch.ones(2)), "v.grad = None"),
    (sp.Matrix([[1, x], [2, 3]]), "v.row_del(1)"),
]


def test_a_change_is_noticed_and_can_be_made_to_the_original():
    for value, change in CHANGES:
        ours = copy.deepcopy(value)
        theirs = across(ours)
        before = libraries.snapshot(theirs)
        assert libraries.is_mutable(theirs) and not libraries.has_changed(theirs, before), change
        exec(change, {"v": theirs, "np": np})
        assert libraries.has_changed(theirs, before), change
        libraries.refill(ours, across(theirs))
        assert_same(ours, theirs)


def test_a_value_that_is_left_alone_has_not_changed():
    for value in filter(libraries.is_mutable, chain(*GROUPS.values(), GENERATORS)):
        assert not libraries.has_changed(value, libraries.snapshot(value)), value


@pytest.mark.parametrize("other", [np.ones(3), np.ones(2, int), torch.ones(2)])
def test_an_array_cannot_be_refilled_with_something_else(other):
    with pytest.raises((TypeError, ValueError)):
        libraries.refill(np.ones(2), other)


class Side:
    """One end of a boundary at which a tensor that comes back is the one that was sent."""

    def __init__(self, other=None):
        self.copies, self.calls, self.other = {}, 0, other or Side(self)

    def send(self, value):
        if isinstance(value, tuple):
            return tuple(map(self.send, value))
        if isinstance(value, torch.Tensor):
            if id(value) not in self.copies:
                tree = libraries.encode(value, lambda part: ["held", (self.send(part),)])
                self.copies[id(value)] = theirs = decode(tree)
                self.other.copies[id(theirs)] = value
            return self.copies[id(value)]
        return (lambda *arguments: self.call(value, arguments)) if callable(value) else value

    def call(self, function, arguments):
        self.calls += 1
        return self.send(function(*self.other.send(arguments)))


def test_gradients_reach_the_leaves_on_both_sides(monkeypatch):
    monkeypatch.setattr(tensors, "_numbers_shown", 0)  # An earlier test may have made an Agent.
    torch.manual_seed(0)
    net, inputs = torch.nn.Linear(3, 3).double(), torch.randn(2, 3, dtype=torch.double)
    student, leaves = Side(), [inputs.requires_grad_(), *net.parameters()]

    def loss(layer):
        hidden = inputs * 2
        for _ in range(12):
            hidden = hidden + layer(hidden).tanh()
        return hidden.sum()

    expected = torch.autograd.grad(loss(net), leaves)
    loss(student.send(net)).backward()
    torch.testing.assert_close([leaf.grad for leaf in leaves], expected)
    assert student.calls == 24  # One forward and one backward for each step.
    assert id(net.weight) not in student.copies


def test_a_students_small_model_comes_along_so_that_a_test_can_ask_for_its_gradients(monkeypatch):
    monkeypatch.setattr(tensors, "_numbers_shown", 0)  # So that it is put back.
    tensors.show_small_leaves()
    net, student = torch.nn.Linear(1, 1), Side()
    output = student.send(net)(torch.ones(1))
    assert torch.autograd.grad(output, student.send(net.bias))[0].tolist() == [1]
    assert net.bias.grad is None


def test_first_and_second_derivatives_can_be_checked_across_the_boundary():
    cube = Side().send(lambda values: values**3)
    values = torch.tensor([1.0, 2.0], dtype=torch.double, requires_grad=True)
    (first,) = torch.autograd.grad(cube(values).sum(), values, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), values)
    assert (first.tolist(), second.tolist()) == ([3, 12], [6, 12])
    with torch.no_grad():
        assert not cube(values).requires_grad


def forged(value, old, new):
    def swap(tree):
        if type(tree) is type(old) and tree == old:
            return new
        return list(map(swap, tree)) if type(tree) is list else tree

    tree = swap(encode(value))
    assert tree != encode(value)
    return tree


def test_trees_that_would_run_code_read_files_or_corrupt_memory_are_refused():
    empty, starts = scipy.sparse.csr_array((2, 3)), encode(np.zeros(3, "i4"))
    trees = [
        forged(np.ones(1), "<f8", "|O"),
        forged(np.zeros(1, "M8[s]"), "<M8[s]", "<M8[0s]"),
        forged(np.zeros(1, "i4") - 1, "<i4", "<U1"),
        forged(np.zeros((0, 7)), 7, 10**12),
        forged(np.random.RandomState(1), 624, 10**6),
        forged(SEOUL, "Asia/Seoul", "../zoneinfo/UTC"),
        forged(pd.Int8Dtype(), "Int8", "datetime64[ns, dateutil/Asia/Seoul]"),
        forged(pd.RangeIndex(7), 7, 10**12),
        forged(empty, starts, encode(np.array([0, 9, 0], "i4"))),
        forged(SPARSE[0], 4, 2),
        forged(torch.eye(3).to_sparse(), ["parts", 3, 3], ["parts", 2, 2]),
        forged(torch.float16, "float16", "load"),
        forged(sp.sin(x), "sin", "sympify"),
        forged(sp.sin(x), "x", "print(1)"),
        forged(sp.sin(x), encode(x)[2], "print(1)"),
        forged(f(x), "f", "ｅｘｅｃ"),
        encode(sp.Pow(9, sp.Pow(9, 9, evaluate=False), evaluate=False)),
        encode(sp.FiniteSet(*(k * sys.hash_info.modulus for k in range(110)))),
        forged(re.compile("a"), "a", "[\0-\uffff]" * 11),
        forged(Decimal(7), "7", "1e999999"),
    ]
    for tree in trees:
        with pytest.raises((ValueError, KeyError, RuntimeError, TooLarge)):
            decode(tree)


def test_a_view_that_is_larger_than_memory_is_not_spelled_out():
    for view in (np.broadcast_to(0.0, 10**12), torch.zeros(1).expand(10**12)):
        with pytest.raises(TooLarge):
            encode(view)


def lists_in(tree):
    if type(tree) is list:
        yield tree
        for each in tree:
            yield from lists_in(each)


def mutated(tree, draw, spares):
    tree = copy_of(tree)
    for _ in range(draw.randint(1, 2)):
        node = draw.choice([each for each in lists_in(tree) if each])
        at = draw.randrange(len(node))
        alike = spares.get(type(node[at]), [None])
        if isinstance(node[at], Blob) and (data := bytearray(node[at].data)):
            data[draw.randrange(len(data))] = draw.choice([0, 1, 2, 127, 128, 255])
            alike = [Blob(memoryview(data))]
        unlike = draw.choice(list(spares.values()))
        choices = [[draw.choice(alike)]] * 4 + [[draw.choice(unlike)], [], [node[at]] * 2]
        node[at : at + 1] = copy_of(draw.choice(choices))
    return tree


def copy_of(tree):
    return list(map(copy_of, tree)) if type(tree) is list else tree


def fuzz(values, seed, rounds):
    """How many mutated trees gave a value. A crash or a hang is what fails."""
    draw, trees, decoded = random.Random(seed), list(map(encode, values)), 0
    spares = {int: [-1, 10**6, 2**31, 2**62, -(2**63)] * 20, float: [math.nan, 1e308]}
    for node in lists_in(trees):
        for part in node:
            spares.setdefault(type(part), []).append(part)
    for _ in range(rounds):
        tree = mutated(draw.choice(trees), draw, spares)
        try:
            with warnings.catch_warnings(action="ignore"):
                value = decode(tree)
                decoded += 1
                if scipy.sparse.issparse(value) and max(value.shape) < 100:
                    value.T.tocsr().toarray()  # Follows every index.
        except MemoryError:
            raise
        except Exception:
            continue
    return decoded


@pytest.mark.parametrize("group", [*GROUPS, "generators"])
def test_a_mutated_tree_gives_a_value_or_an_exception(group):
    assert 0 < fuzz(GROUPS.get(group, GENERATORS), seed=1, rounds=2000) < 2000
