"""Answers to the perceptron assignment, right and wrong, graded in the real sandbox."""

import re
import shutil
import subprocess
import sys
from collections import defaultdict
from itertools import chain, zip_longest
from textwrap import dedent

import pytest

from grader.assignment import load_assignment
from grader.reports.feedback import feedback_page
from grader.results import Grade
from tests.checker.test_checker import assert_agreement_on_the_sample_class
from tests.support import REPOSITORY, grade_all, notebook

ASSIGNMENT = load_assignment(REPOSITORY, "perceptron")
EXERCISES = [exercise.id for exercise in ASSIGNMENT.spec.exercises]
SOLUTION = (ASSIGNMENT.solution_folder / "solution.py").read_text("utf-8").split("\n\n\n")
LEARNER = SOLUTION[-1]


def answer(*cells):
    """Cells that take the place of those in the solution that define the same names."""
    return list(map(dedent, cells))


def handed_in(cells):
    new = set().union(*map(defined, cells))
    return notebook(*(cell for cell in SOLUTION if not defined(cell) & new), *cells)


def defined(cell):
    return {a or b for a, b in re.findall(r"^(?:def (\w+)|(\w+) =)", cell, re.MULTILINE)}


def gate(name, expression):
    return f"def {name}(x1, x2):\n    return {expression}"


def learner(*changes):
    source = LEARNER
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    return source


def weights(nand, or_="(1, 1, 0.5)"):
    return f"nand_weights = {nand}\nor_weights = {or_}"


def lost(result):
    assert (result.status, result.attention) == ("graded", [])
    return {name for name, each in result.exercises.items() if each.score < each.max_score}


def hints(result):
    keys = (hint.key for exercise in result.exercises.values() for hint in exercise.hints)
    return sorted(key.removeprefix("diagnose_") for key in keys)


WRONG_NAND = gate("NAND", "int(x1 + x2 > 1.5)")
GLOBAL_DATA = "X = np.array([[0.0, 0], [1, 0], [0, 1], [1, 1]])\ny = np.array([-1, -1, -1, 1])\n"
STEP = "def step(z):\n    return (np.array(z) > 0).astype(int)"
WEIGHTS = "np.array([-1, -1])"
UNIT = "class Unit:\n    def __init__(self, w, c): self.w, self.c = w, c\n"
UNITS = "n, o, d = Unit(-1, -1.5), Unit(1, 0.5), Unit(1, 1.5)\ndef XOR(a, b):\n"
LAYER = "def layer(*x): return (sum(x) > np.array([0.5, 1.5])).astype(int)\n"
PAIR = "def pair(*x): return OR(*x), AND(*x)\n"
CIRCUIT = "AND(NAND(a, b), OR(a, b))"
MEMOIZE = """
def memoize(f):
    seen = {}
    def wrapper(*x):
        try:
            return seen[x]
        except KeyError:
            y = seen[x] = f(*x)
            return y
    return wrapper
"""
TRIED = "\nfor p in (0, 1):\n    print(XOR(p, 0), XOR(p, 1))"
# Each checks the circuit's output `y`, and then returns what stands for {}.
CHECKS = {
    "assert": "assert y == a ^ b\n    return {}",
    "raise": "if y != (a + b) % 2:\n        raise ValueError(y)\n    return {}",
    "an error value": "return {} if y == a ^ b else -1",
    "helper": "def same(p, q): assert p == q\n    same(y, a ^ b)\n    return {}",
    "library": "[a ^ b].index(y)\n    return {}",
}


def checked(check, result):
    return f"def XOR(a, b):\n    y = {CIRCUIT}\n    {CHECKS[check].format(result)}"


MEMOS = {
    "a global": f"known = {{}}\ndef XOR(a, b):\n    if (a, b) not in known:\n"
    f"        known[a, b] = {CIRCUIT}\n    return known[a, b]{TRIED}",
    "a decorator": f"{MEMOIZE}N = memoize(NAND)\n@memoize\n"
    f"def XOR(a, b):\n    return N(N(a, N(a, b)), N(b, N(a, b))){TRIED}",
}
XORS_FROM_GATES = {
    **{f"checked by {check}": checked(check, "y") for check in CHECKS},
    **{f"memo in {place}": source for place, source in MEMOS.items()},
    "checks each gate": "def XOR(a, b):\n    n, o = NAND(a, b), OR(a, b)\n"
    "    assert (n, o) == (1 - a * b, a | b)\n    return AND(n, o)",
    "vectorized": "A, N, O = map(np.vectorize, [AND, NAND, OR])\n"
    + gate("XOR", "A(N(x1, x2), O(x1, x2))"),
    "first layer written out": gate("XOR", "AND(x1 or x2, int(x1 + x2 < 1.5))"),
    "difference": gate("XOR", "OR(x1, x2) - AND(x1, x2)"),
    "not as a difference": gate("XOR", "AND(1 - AND(x1, x2), OR(x1, x2))"),
    "short circuit": gate("XOR", "NAND(x1, x2) and OR(x1, x2)"),
    "two halves": gate("XOR", "OR(AND(x1, not x2), AND(not x1, x2))"),
    "four nands": "def XOR(a, b):\n    n = NAND(a, b)\n    return NAND(NAND(a, n), NAND(b, n))",
    "cached gates": "import functools\nN = functools.cache(NAND)\n"
    + gate("XOR", "N(N(x1, N(x1, x2)), N(x2, N(x1, x2)))"),
    "defaults": "def XOR(a, b, f=AND, g=NAND, h=OR):\n    return f(g(a, b), h(a, b))",
    "lambdas": "p = lambda w, c: lambda a, b: w * (a + b) > c\n"
    + gate("XOR", "p(1, 1.5)(p(-1, -1.5)(x1, x2), p(1, 0.5)(x1, x2))"),
    "nested gates": "def XOR(a, b):\n    def hidden(w, c): return int(w * (a + b) > c)\n"
    "    return int(hidden(1, 0.5) + hidden(-1, -1.5) > 1.5)",
    "objects": "class Unit:\n    def __init__(self, w, c): self.w, self.c = w, c\n"
    "    def __call__(self, *x): return int(self.w * sum(x) > self.c)\n"
    + gate("XOR", "Unit(1, 1.5)(*[Unit(*each)(x1, x2) for each in [(1, 0.5), (-1, -1.5)]])"),
    "layers": f"{STEP}\ndef XOR(*x):\n    h = step(np.dot([[1, 1], [-1, -1]], x) + [-0.5, 1.5])\n"
    "    return step(h.sum() - 1.5)",
    "sigmoids": "def unit(w, c, a, b): return 1 / (1 + np.exp(c - w * (a + b)))\n"
    + gate("XOR", "round(unit(20, 30, unit(20, 10, x1, x2), unit(-20, -30, x1, x2)))"),
    "prints its gates": "def XOR(a, b):\n    y = AND(NAND(a, b), OR(a, b))\n"
    "    print(y, NAND(a, b), OR(a, b), AND(a, b), a ^ b)\n    return y",
    "inputs kept in objects": UNIT + "    def set(self, *x): self.x = x\n"
    "    def get(self): return int(self.w * sum(self.x) > self.c)\n"
    + UNITS
    + "    n.set(a, b), o.set(a, b), d.set(n.get(), o.get())\n    return d.get()",
    "outputs kept in objects": UNIT
    + "    def run(self, *x): self.y = int(self.w * sum(x) > self.c)\n"
    + UNITS
    + "    n.run(a, b), o.run(a, b), d.run(n.y, o.y)\n    return d.y",
    "cached methods": f"import functools\n{UNIT}    @functools.cache\n"
    "    def run(self, *x): return int(self.w * sum(x) > self.c)\n"
    + UNITS
    + "    return d.run(n.run(a, b), o.run(a, b))",
    "cached gates in a dict": "import functools\n"
    "G = dict(enumerate(map(functools.cache, [AND, NAND, OR])))\n"
    + gate("XOR", "G[0](G[1](x1, x2), G[2](x1, x2))"),
    "one reused array": "x = np.zeros(2)\ndef unit(x, w, c): return int(w * x.sum() > c)\n"
    "def XOR(a, b):\n    x[:] = a, b\n    x[:] = unit(x, 1, 0.5), unit(x, -1, -1.5)\n"
    "    return unit(x, 1, 1.5)",
    "checked by a helper that returns it": "def same(y, z):\n    assert y == z\n    return y\n"
    f"def XOR(a, b): return same({CIRCUIT}, a ^ b)",
    "fed to more gates": f"def XOR(a, b):\n    y = {CIRCUIT}\n    return OR(AND(a, y), AND(b, y))",
    "sum of gates compared": gate("XOR", "NAND(x1, x2) + OR(x1, x2) == 2"),
    "difference of a layer's outputs": LAYER + gate("XOR", "layer(x1, x2) @ [1, -1]"),
    "difference of a pair": PAIR + gate("XOR", "np.subtract(*pair(x1, x2))"),
}
XORS_NOT_FROM_GATES = {
    **{f"checked by {check} and ignored": checked(check, "a ^ b") for check in CHECKS},
    "operator on thresholds": checked("assert", "int(a + b > 0.5) ^ int(a + b > 1.5)"),
    "operator in a gate": gate("hat", "x1 ^ x2")
    + "\n"
    + gate("XOR", "hat(x1 + x2 > 0.5, x1 + x2 > 1.5)"),
    "ignored gate": "def XOR(a, b):\n    AND(a, b)\n    return a ^ b",
    "ignored circuit": "def XOR(a, b):\n    AND(NAND(a, b), OR(a, b))\n    return (a + b) % 2",
    "unequal gates": gate("XOR", "int(OR(x1, x2) != AND(x1, x2))"),
    "unequal outputs of a layer": LAYER + gate("XOR", "np.not_equal(*layer(x1, x2))"),
    "operator on a pair of thresholds": "def pair(*x): return sum(x) > 0.5, sum(x) > 1.5\n"
    "def XOR(a, b):\n    p, q = pair(a, b)\n    return p ^ q",
    "unequal pair": PAIR + gate("XOR", "np.not_equal(*pair(x1, x2))"),
    "checks gates and ignores them": "def XOR(a, b):\n"
    "    assert (OR(a, b), AND(a, b)) == (a or b, a and b)\n    return a ^ b",
    "gate after the operator": gate("XOR", "AND(x1 ^ x2, OR(x1, x2))"),
    "passed through gates": gate("XOR", "OR(AND(x1, x1 ^ x2), AND(x2, x1 ^ x2))"),
    "passed through a helper's gate": gate("half", "AND(x1, abs(x1 - x2))")
    + "\n"
    + gate("XOR", "OR(half(x1, x2), half(x2, x1))"),
    "split before a gate": "def XOR(a, b):\n    y = a != b\n    return OR(a and y, b and y)",
    "gates that only copy": gate("XOR", "AND(x1, x1) ^ OR(x2, x2)"),
    "lookup": gate("XOR", "[[0, 1], [1, 0]][AND(x1, x1)][x2]"),
    "lookup of gates": gate("XOR", "{(0, 0): 0, (1, 0): 1, (1, 1): 0}[OR(x1, x2), AND(x1, x2)]"),
    "counted": gate("total", "x1 + x2") + "\n" + gate("XOR", "int(total(x1, x2) == 1)"),
    "tidied": gate("bits", "int(x1), int(x2)") + "\n" + gate("XOR", "len(set(bits(x1, x2))) - 1"),
}
# Each defines something, and then names the weights of NAND in it.
ARRAYS_KEPT_IN = {
    "a nested dict": (f"W = {{'nand': [({WEIGHTS}, 0)]}}", "W['nand'][0][0]"),
    "a class": (f"class Base: w = {WEIGHTS}\nclass Gate(Base): pass", "Gate.w"),
    "slots": (
        "import dataclasses\n@dataclasses.dataclass(slots=True)\nclass Gate: w: object\n"
        f"units = [Gate({WEIGHTS})]",
        "units[0].w",
    ),
    "a large dict": (f"W = {{'w': {WEIGHTS}, **dict.fromkeys(range(500))}}", "W['w']"),
    "a function": (f"def held(): pass\nheld.w = {WEIGHTS}\nname = 'w'", "getattr(held, name)"),
    "a namespace": (f"import types\nkept = types.SimpleNamespace(w={WEIGHTS})", "kept.w"),
}
IGNORED_NUMPY = [
    *["import numpy", "np", "np.pi", "if x1 > 9e99: np.dot(x1, x2)", "'np.dot'"],
    *["x = np.array([x1, x2])", "print(np.dot([-1, -1], [x1, x2]))"],
    "assert (np.sum([x1, x2]) < 1.5) == (x1 + x2 < 1.5)",
]
NUMPY_SUMS = ["x1 * w[0] + x2 * w[1]", "np.sum([-x1, -1 * x2])", "(x1 * w + w * x2)[0]"]
NUMPY_SUMS += ["float(w @ [float(x1), float(x2)])", "np.dot([-1, -1], [F(x1), F(x2)])"]

RIGHT = {
    **{f"xor: {name}": answer(source) for name, source in XORS_FROM_GATES.items()},
    **{
        f"arrays in {place}": answer(source, gate("NAND_np", f"int({w} @ [x1, x2] + 1.5 > 0)"))
        for place, (source, w) in ARRAYS_KEPT_IN.items()
    },
    **{
        total: answer(
            f"from fractions import Fraction as F\nw = {WEIGHTS}",
            gate("NAND_np", f"int({total} + 1.5 > 0)"),
        )
        for total in NUMPY_SUMS
    },
    "numpy checked against Python, and remembered": answer(
        """
        sums = {}
        def NAND_np(*x):
            if x not in sums:
                sums[x] = int(np.sum(x) < 1.5)
                assert sums[x] == (sum(x) < 1.5)
            return sums[x]
        """
    ),
    "numpy for the step alone": answer(gate("OR_np", "int(np.where(x1 + x2 > 0.5, 1, 0))")),
    "numpy in code that has no source": answer("OR_np = eval('lambda *x: np.sum(x) > 0.5')"),
    "default set inside": answer(learner("=1000", "=None", "(max_epochs)", "(max_epochs or 1000)")),
    "keyword-only cap": answer(learner("max_epochs=1000", "*, max_epochs=1000")),
    "rows on the line": answer(
        gate("AND", "int(0.5 * x1 + 0.5 * x2 > 0.5)"), gate("table2", "int(x1 + x2 >= 0)")
    ),
    "return types": answer(
        "AND = lambda a, b: a + b > 1.5",
        gate("OR", "np.heaviside(x1 + x2 - 0.5, 0)"),
        gate("NAND", "np.array([x1 + x2]) < 1.5"),
        gate("table1", "float(x2 - x1 > 0.5)"),
        gate("table3", "np.sign(np.array([[x1 - 0.4]]))"),
        "table4_separable = np.False_",
    ),
    "extreme weights": answer(
        gate("AND", "int(1e300 * x1 + 1e300 * x2 > 1.5e300)"),
        gate("OR", "int(1e-300 * x1 + 1e-300 * x2 > 5e-301)"),
        gate("table1", "int(-1e9 * x1 + x2 > 0.5)"),
        gate("table2", "int(x1 + x2 > -1.9999999)"),
    ),
    "sigmoids": answer(
        "import math",
        gate("AND", "round(1 / (1 + math.exp(-400 * (x1 + x2) + 600)))"),
        gate("OR", "np.round(1 / (1 + np.exp(-20 * (x1 + x2) + 10)))"),
    ),
    "objects and partials": answer(
        """
        from functools import partial
        class Neuron:
            def __init__(self, w, b):
                self.w, self.b = np.array(w), b
            def __call__(self, *x):
                print("called with", x)
                return int(self.w @ x + self.b > 0)
        AND = Neuron([1, 1], -1.5)
        OR_np = Neuron([1, 1], -0.5)
        NAND = lambda a, b: 1 - AND(a, b)
        """,
        f"{LEARNER.replace('train_perceptron', 'fit')}\ntrain_perceptron = partial(fit)",
    ),
    "helpers under other names": answer(
        "def fire(w, b, *x):\n    return int(np.dot(w, x) + b > 0)",
        gate("OR_np", "fire([1, 1], -0.5, x1, x2)"),
        gate("XOR", "fire([1, -1], -0.5, fire([1, 1], 0, x1, x2), fire([1, 1], -1, x1, x2))"),
    ),
    "xor from one named gate": answer(gate("XOR", "x1 + x2 - 2 * AND(x1, x2)")),
    "decimal weights": answer(weights("(-0.1, -0.7, -0.8)", "[0.3, 0.3, 0]")),
    "float32 weights": answer(weights("np.array([-0.1, -0.2, -0.3], dtype='float32')")),
    "thirds as weights": answer(weights("(-1 / 3, -2 / 3, -1)")),
    "reused globals": answer(
        "w, b = 1, -1.5\n" + gate("AND", "int(w * x1 + w * x2 + b > 0)"),
        "w, b = -1, 1.5\n" + gate("NAND", "int(w * x1 + w * x2 + b > 0)"),
        gate("XOR", "AND(NAND(x1, x2), OR(x1, x2))"),
    ),
    "learner that changes its data": answer(
        learner("return w,", "X *= 0\n    y *= 0\n    return w.tolist(),")
    ),
}

# A submission, the exercises that it loses, and its hints: these and no others.
WRONG = {
    **{
        name: (answer(xor), "xor", "xor_without_gates") for name, xor in XORS_NOT_FROM_GATES.items()
    },
    **{
        line: (
            answer(f"def NAND_np(x1, x2):\n    {line}\n    return x1 + x2 < 1.5"),
            "numpy_gates",
            "",
        )
        for line in IGNORED_NUMPY
    },
    "numpy beside a sum of floats": (
        answer("def OR_np(*x):\n    np.sum(x)\n    return float(x[0]) + float(x[1]) > 0.5"),
        "numpy_gates",
        "",
    ),
    "xor that fails on a right gate beside a wrong one": (
        answer(
            gate("NAND_np", "np.dot([-1, -1], [x1, x2]) + 1.5 > 0"),
            gate("OR_np", "int(x1 + x2 > 0.5)"),
            gate("XOR", "AND(NAND_np(x1, x2) + NAND_np(x1, x2) - 1, OR(x1, x2))"),
        ),
        "numpy_gates xor",
        "",
    ),
    "xor that fails on its gates' bools": (
        answer(
            gate("AND", "x1 + x2 > 1.5"),
            gate("NAND", "np.dot([-1, -1], [x1, x2]) + 1.5 > 0"),
            gate("OR", "np.dot([1, 1], [x1, x2]) - 0.5 > 0"),
        ),
        "xor",
        "",
    ),
    "near miss": (
        notebook(*(cell.replace("NAND(", "nand_gate(") for cell in SOLUTION)),
        "nand",
        "near_miss:NAND",
    ),
    "blank": (notebook("import numpy as np"), " ".join(EXERCISES), ""),
    "lecture's weights": (answer(weights("[-0.5, -0.5, -0.70]")), "weights", ""),
    "odd weights": (answer(weights("(-1, -1, float('nan'))", "'abc'")), "weights", ""),
    "bias for threshold": (answer(weights("(-1, -1, 1.5)")), "weights", "bias_for_threshold"),
    "logic": (answer(gate("NAND", "int(not (x1 and x2))")), "nand", "table_without_a_line"),
    "dictionary": (answer(gate("OR", "{0: 0, 1: 1, 2: 1}[x1 + x2]")), "or", "table_without_a_line"),
    "no numpy": (answer(gate("NAND_np", "int(x1 + x2 < 1.5)")), "numpy_gates", ""),
    "no function": (answer("table1 = 1"), "table1", ""),
    "wrong threshold": (answer(gate("AND", "int(x1 + x2 > 0.5)")), "and", ""),
    "always equal": (
        answer(
            "class Yes:\n    __eq__ = lambda *_: True\nclass One(int):\n    __eq__ = Yes.__eq__",
            gate("table1", "Yes()"),
            gate("table2", "One(7 + (x1 > 0))"),
        ),
        "table1 table2",
        "",
    ),
    "wrong claims": (
        answer("table3_separable = False", "table4_separable = True"),
        "table3 table4",
        "",
    ),
    "claims that are no bools": (
        answer("table3_separable = 1", "table4_separable = None"),
        "table3 table4",
        "claim_is_no_bool",
    ),
    "xor operator": (answer(gate("XOR", "int(x1) ^ int(x2)")), "xor", "xor_without_gates"),
    "wrapped operator": (
        answer(gate("hat", "x1 ^ x2"), gate("XOR", "hat(x1, x2)")),
        "xor",
        "xor_without_gates",
    ),
    "wrong gate in xor": (answer(gate("XOR", "AND(AND(x1, x2), OR(x1, x2))")), "xor", ""),
    "gates in the wrong order": (answer(gate("XOR", "NAND(OR(x1, x2), AND(x1, x2))")), "xor", ""),
    "xor with no gates defined": (
        notebook('"def AND"', gate("XOR", "AND(NAND(x1, x2), OR(x1, x2))")),
        " ".join(EXERCISES),
        "",
    ),
    "carried": (answer(WRONG_NAND), "nand", "returns_swapped"),
    "carried and miswired": (
        answer(WRONG_NAND, gate("XOR", "AND(x1, OR(x1, x2))")),
        "nand xor",
        "returns_swapped",
    ),
    "carried through defaults": (
        answer(WRONG_NAND, XORS_FROM_GATES["defaults"]),
        "nand",
        "returns_swapped",
    ),
    **{
        f"carried through a memo in {place}": (
            answer(WRONG_NAND, source),
            "nand",
            "returns_swapped",
        )
        for place, source in MEMOS.items()
    },
    "carried and ignored": (
        answer(WRONG_NAND, XORS_NOT_FROM_GATES["ignored circuit"]),
        "nand xor",
        "returns_swapped xor_without_gates",
    ),
    "carried from a gate that does not parse": (
        answer("def AND(x1, x2)\n    return 1"),
        "and",
        "did_not_run:AND",
    ),
    "prints": (
        answer(gate("OR", "print(int(x1 + x2 > 0.5))")),
        "or",
        "prints_instead_of_returning",
    ),
    "sign of b": (answer(gate("AND", "int(x1 + x2 + 1.5 > 0)")), "and", "sign_of_bias"),
    "sign of beta": (answer(gate("table2", "int(x1 + x2 > 1)")), "table2", "sign_of_bias"),
    "ignores arguments": (
        answer(gate("OR_np", "int(np.dot([0, 1], [1, 1]) > 0.5)")),
        "numpy_gates",
        "arguments_ignored",
    ),
    "one array": (answer("AND = lambda x: int(sum(x) > 1.5)"), "and", "takes_one_array"),
    "no brackets": (
        answer(gate("OR", "int(np.array(x1, x2).sum() > 0.5)")),
        "or",
        "array_without_brackets",
    ),
    "overwritten": (notebook(*SOLUTION, gate("OR", "int(x1 + x2 < 0.2)")), "or", "overwritten"),
    "rounding": (
        answer(gate("NAND", "int(-0.1 * x1 - 0.7 * x2 > -0.8)")),
        "nand",
        "row_on_the_line",
    ),
    "raw inputs": (
        answer("def XOR(a, b):\n    s, t = NAND(a, b), OR(a, b)\n    return AND(a, b)"),
        "xor",
        "last_gate_fed_raw_inputs",
    ),
    "raw inputs and wrong gates": (
        answer(
            gate("AND", "int(x1 + x2 > 5)"),
            "def XOR(a, b):\n    s, t = NAND(a, b), OR(a, b)\n    return AND(a, b)",
        ),
        "and xor",
        "last_gate_fed_raw_inputs",
    ),
    "xor ignores arguments": (
        answer(gate("XOR", "AND(NAND(1, 0), OR(1, 0))")),
        "xor",
        "arguments_ignored",
    ),
    "zero weights": (
        answer(gate("AND", "int(0 * x1 + 0 * x2 > 0)")),
        "and",
        "inputs_carry_no_weight",
    ),
    "debug prints": (
        answer(
            gate("AND", "print('sum', x1 + x2 - 1.5)"),
            gate("table1", "print('here')"),
            gate("XOR", "print(x1, x2)"),
            learner("return w, b, updates", "print('done after', updates)"),
        ),
        "and table1 xor learning",
        "",
    ),
    "object with no call": (answer("class Unit: pass\ntable1 = Unit()"), "table1", ""),
    "claim in quotes": (answer("table4_separable = 'False'"), "table4", "claim_is_no_bool"),
    "one layer": (answer(gate("XOR", "int(x1 + x2 > 0.5)")), "xor", "xor_as_one_perceptron"),
    "zero": (answer(gate("table3", "int(x1 + 0.6 > 1)")), "table3", "zero_for_minus_one"),
    **{
        name: (answer(source), "learning", hint)
        for name, source, hint in [
            ("strict", learner("<= 0", "< 0"), "never_leaves_zero"),
            ("one pass", learner("range(max_epochs)", "range(1)"), "one_pass_only"),
            (
                "reset",
                learner("before =", "w, b, updates = np.zeros(len(X[0])), 0, 0\n        before ="),
                "reset_in_each_pass",
            ),
            (
                "stub",
                LEARNER.partition("    for")[0] + "    return w, b, updates",
                "nothing_is_learned",
            ),
            (
                "times zero",
                learner("before =", "w = w * 0\n        before ="),
                "reset_in_each_pass",
            ),
            ("no bias", learner("b += label", "pass"), "bias_never_updated"),
            ("bias reset", learner("before =", "b = 0\n        before ="), ""),
            ("reversed", learner("w +=", "w -=", "b +=", "b -="), "update_reversed"),
            ("bias reversed", learner("b +=", "b -="), "update_reversed"),
            ("globals", GLOBAL_DATA + learner("(X, y, m", "(A, t, m"), "globals_read"),
            ("global labels", GLOBAL_DATA + learner("(X, y, m", "(X, t, m"), "globals_read"),
            ("no cap", learner("for _ in range(max_epochs)", "while True"), "max_epochs_ignored"),
            ("two columns", learner("X.shape[1]", "2"), "two_inputs_only"),
            ("printed", learner("return w, b, updates", "print(w, b, updates)"), "result_printed"),
            ("miscounts", learner("return w, b, updates", "return w, b, _"), "updates_miscounted"),
            ("one pass too many", learner("(max_epochs)", "(max_epochs + 1)"), ""),
            ("another default", learner("=1000", "=100"), ""),
            ("capped", learner("(max_epochs)", "(min(max_epochs, 100))"), ""),
            ("capped at the default", learner("(max_epochs)", "(min(max_epochs, 1000))"), ""),
            (
                "default not used",
                learner("(max_epochs)", "({1000: 50}.get(max_epochs, max_epochs))"),
                "",
            ),
            ("1000 elsewhere", learner("=1000", "=10, patience=1000"), ""),
            ("whole weights", learner("w += label * x", "w += (label * x).astype(int)"), ""),
            ("rows backwards", learner("zip(X, y,", "zip(X[::-1], y[::-1],"), ""),
            ("results out of order", learner("return w, b,", "return b, w,"), ""),
        ]
    },
}

SAMPLES = {
    path.stem: {path.name: path.read_bytes()}
    for path in (ASSIGNMENT.solution_folder / "sample_class").iterdir()
}
SOLUTIONS = {name: files[name] for name, files in ASSIGNMENT.solutions().items()}
STUBS = [
    f"def {each}:\n    ..." if "(" in each else f"{each} = None"
    for exercise in ASSIGNMENT.spec.exercises
    for each in exercise.defines
]


CASES = {name: (work, "", "") for name, work in RIGHT.items()} | WRONG
EXERCISE_OF = {name: each.id for each in ASSIGNMENT.spec.exercises for name in each.names}
GATES = {"and", "nand", "or"}


def students():
    """Each is a few cases, of which each changes another exercise. None uses another's answer."""
    columns = defaultdict(list)
    for name, (work, *_) in CASES.items():
        names = set().union(*map(defined, work)) if type(work) is list else ()
        exercises = {EXERCISE_OF[each] for each in names if each in EXERCISE_OF}
        if len(exercises) == 1:
            columns["xor" if exercises <= GATES else exercises.pop()].append(name)
        else:
            yield (name,)
    yield from (tuple(filter(None, row)) for row in zip_longest(*columns.values()))


STUDENT_OF = {name: cases for cases in students() for name in cases}


@pytest.fixture(scope="module")
def results():
    files = SOLUTIONS | SAMPLES | {"stubs": notebook(*STUBS)}
    for cases in set(STUDENT_OF.values()):
        works = [CASES[name][0] for name in cases]
        files[cases[0]] = handed_in([*chain(*works)]) if type(works[0]) is list else works[0]
    graded = grade_all(REPOSITORY, "perceptron", files)
    return graded | {name: graded[cases[0]] for name, cases in STUDENT_OF.items()}


def captions(result, exercise):
    return " ".join(each.caption["en"] for each in result.exercises[exercise].exhibits)


@pytest.mark.parametrize("name", SOLUTIONS)
def test_the_solutions_are_right(results, name):
    assert (lost(results[name]), hints(results[name]), results[name].score) == (set(), [], 100)


@pytest.mark.parametrize("name", CASES)
def test_only_a_mistake_costs_points_in_its_own_exercise_and_gets_its_own_hint(results, name):
    _, exercises, expected_hints = zip(*map(CASES.get, STUDENT_OF[name]), strict=True)
    assert lost(results[name]) == set(" ".join(exercises).split())
    assert hints(results[name]) == sorted(" ".join(expected_hints).split())


def test_every_diagnosis_has_a_case():
    source = (ASSIGNMENT.folder / "diagnoses.py").read_text("utf-8")
    cases = {hint for _, _, hints in WRONG.values() for hint in hints.split() if ":" not in hint}
    assert set(re.findall(r"def diagnose_(\w+)", source)) == cases


def test_untouched_stubs_earn_nothing_and_get_no_hint(results):
    assert (results["stubs"].score, hints(results["stubs"])) == (0, [])


def test_a_carried_mistake_is_said_to_be_charged_once(results):
    assert all(check.note for check in results["carried"].exercises["xor"].checks)


def test_public_tests_earn_three_fifths_and_check_no_claim(results):
    for name, exercise in results["solution.py"].exercises.items():
        public = sum(check.points for check in exercise.checks if not check.hidden)
        assert public == pytest.approx(0 if name == "table4" else 0.6 * exercise.max_score)
    before_release = [results[name].public_only() for name in ("wrong claims", "solution.py")]
    assert before_release[0].exercises == before_release[1].exercises


def test_every_title_and_hint_is_in_both_languages(results):
    for result in results.values():
        for exercise in result.exercises.values():
            texts = [each.title for each in exercise.checks] + [h.text for h in exercise.hints]
            for text in texts:
                assert re.search("[가-힣]", text["ko"])
                assert not re.search("[가-힣]", text["en"])


def test_pictures_show_margins_verdicts_and_where_learning_parts(results):
    assert "about 0.35: the widest possible" in captions(results["solution.py"], "and")
    assert "margin is about 0;" in captions(results["rows on the line"], "and")
    assert "Two straight lines" in captions(results["solution.py"], "xor")
    assert "w·x + b > 1" in captions(results["blank"], "table3")
    assert "(0.5, 0.5)" in captions(results["blank"], "table4")
    assert re.search(r"updates: 18\..* = 51\.$", captions(results["solution.py"], "learning"))
    assert "first differ at pass 2" in captions(results["one pass"], "learning")


def test_pictures_mark_the_rows_that_cost_points(results):
    def wrong_rows(name, exercise):
        return [dot.wrong for dot in results[name].exercises[exercise].exhibits[-1].plane.dots]

    assert wrong_rows("wrong threshold", "and") == [False, True, True, False]
    assert wrong_rows("zero", "table3") == [True, False, False, False]
    assert not any(wrong_rows("reused globals", "and"))
    assert "with your own gates" in captions(results["carried"], "xor")


def test_wrong_weights_are_drawn_with_the_sum_for_each_row(results):
    (exhibit,) = results["bias for threshold"].exercises["weights"].exhibits
    assert exhibit.grid.rows[1] == ["(1, 0)", "-1 > 1.5", "1", "0"]
    assert [dot.wrong for dot in exhibit.plane.dots] == [True, True, True, False]


def test_an_object_that_cannot_be_called_is_told_what_it_lacks(results):
    reason = results["object with no call"].exercises["table1"].checks[0].failure.reason
    assert "`__call__`" in reason["en"]


def test_every_sample_student_who_lost_points_is_led_to_a_line(results):
    losing = [results[name] for name in SAMPLES if 0 < results[name].score < 100]
    assert len(losing) == 15
    for result in losing:
        page = feedback_page(ASSIGNMENT.spec, Grade(result), "ko")
        first = re.search(r'(?s)id="first".*?</section>', page)[0]
        line = re.search('href="#(c[0-9-]+)', first)[1]
        assert f'id="{line}"' in page


def test_the_sample_class_has_perfect_middling_and_unreadable_work(results):
    assert {name for name in SAMPLES if results[name].status != "graded"} == {"sample20"}
    perfect = {name for name in SAMPLES if results[name].score == 100}
    assert perfect == {"sample01", "sample02", "sample03", "sample18"}
    assert len(set().union(*(hints(results[name]) for name in SAMPLES))) >= 17


def test_the_checker_agrees_on_the_sample_class(tmp_path, results):
    assert_agreement_on_the_sample_class("perceptron", tmp_path, results)


def test_editing_a_row_of_table3_flips_the_claim_and_drops_the_function(tmp_path, results):
    folder = shutil.copytree(ASSIGNMENT.folder, tmp_path / "assignments" / "perceptron")
    spec = folder / "assignment.toml"
    spec.write_text(spec.read_text("utf-8").replace("[0.3, 0.6, -1]", "[0.8, 0.6, -1]"), "utf-8")
    files = {"no": notebook("table3_separable = False"), "yes": notebook(*SOLUTION)}
    edited = grade_all(tmp_path, "perceptron", files)
    no, yes = (edited[name].exercises["table3"] for name in files)
    assert (no.score, no.outcome, yes.score) == (10, "passed", 0)
    assert "No single perceptron" in captions(edited["no"], "table3")
    as_before = results["blank"].public_only().exercises["table3"]
    assert edited["no"].public_only().exercises["table3"] == as_before


def test_public_tests_import_nothing_heavy_or_secret():
    code = "import sys, test_public; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-Bc", code], cwd=ASSIGNMENT.folder)
    secret = {f"grader.toolkit.{name}" for name in ("learning", "perceptrons", "separability")}
    assert not {"msgspec", "jinja2", "highspy", *secret} & set(modules.decode().split())


@pytest.mark.parametrize("language", ["ko", "en"])
def test_the_handout_has_every_table_and_a_cell_for_every_exercise(language):
    handout = (ASSIGNMENT.folder / f"handout.{language}.md").read_text("utf-8")
    assert re.findall(r"{{ answer (\w+) }}", handout) == EXERCISES
    assert set(re.findall(r"{{ table (\w+) }}", handout)) == set(ASSIGNMENT.spec.tables)
    assert all(f"`{name}" in handout for name in ASSIGNMENT.spec.names)
