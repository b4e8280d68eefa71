"""One mistake is charged once, and never not at all."""

import pytest

from grader.assignment import load_assignment
from grader.grading.pool import Pool
from tests.support import grade_all, make_course, submission

SPEC = """
title = "t"
exercise = [
    {id = "double", points = 2, defines = ["double(x)"]},
    {id = "quadruple", points = 2, defines = ["quadruple(x)"]},
]
"""
PUBLIC = """
import pytest
RIGHT = dict(double=lambda x: 2 * x, quadruple=lambda x: 4 * x, helper=lambda x: 2 * x)
pytestmark = pytest.mark.stand_ins(**RIGHT)

@pytest.mark.exercise("double", points=1)
def test_double(student): assert student.double(1) == 2

@pytest.mark.exercise("double", points=0)
def test_for_practice(student): assert student.double(6) == 12

@pytest.mark.exercise("quadruple")
def test_quadruple(student): assert student.quadruple(3) == 12
"""
HIDDEN = """
import pytest
from test_public import pytestmark

@pytest.mark.exercise("double")
def test_double(student): assert student.double(3) == 6
"""

WRONG_DOUBLE = "def double(x): return 0\n"
TWICE = "def quadruple(x): return double(double(x))\n"
KEPT_IN = {
    "a global": TWICE,
    "another name": "twice = double\ndef quadruple(x): return twice(twice(x))",
    "a default": "def quadruple(x, f=double, *, g=double): return f(g(x))",
    "a closure": "quadruple = (lambda f: lambda x: f(f(x)))(double)",
    "containers": "F = {'f': [(double,)]}\ndef quadruple(x): return 2 * F['f'][0][0](x)",
    "a partial": "import functools\nquadruple = functools.partial(lambda f, x: f(f(x)), double)",
    "an object": (
        "import dataclasses\n@dataclasses.dataclass(frozen=True, slots=True)\nclass Twice:\n"
        "    f: object\n    def __call__(self, x): return self.f(self.f(x))\n"
        "quadruple = Twice(double)"
    ),
    "a class": "class F: f = double\ndef quadruple(x): return F.f(F.f(x))",
    "a static method": "class F: f = staticmethod(double)\nquadruple = lambda x: 2 * F().f(x)",
    "a bound method": (
        "class F:\n    def __init__(self): self.f = double\n"
        "    def twice(self, x): return self.f(self.f(x))\nquadruple = F().twice"
    ),
    "records": (
        "import collections, types\n"
        "F = types.SimpleNamespace(pair=collections.namedtuple('Pair', 'f g')(double, abs))\n"
        "def quadruple(x): return 2 * F.pair.f(x)"
    ),
    "an object that is changed later": (
        "class F:\n    def __init__(self, f): self.steps = [f]\nf = F(double)\n"
        "f.steps.insert(0, lambda x: 2 * x)\ndef quadruple(x): return f.steps[1](f.steps[0](x))"
    ),
    "a ufunc": "import numpy\nf = numpy.frompyfunc(double, 1, 1)\nquadruple = lambda x: f(f(x))",
    "a cache": "import functools\n@functools.cache\n" + TWICE,
    "other parameter names": "def double(n): return 0\ndef quadruple(x): return 2 * double(n=x)",
}
# Each remembers results of the wrong `double`, also from the student's own call below it.
REMEMBERED_IN = {
    "a dict": "seen = {}\ndef quadruple(x):\n    if x not in seen: seen[x] = double(2 * x)\n    return seen[x]",
    "a dict by default": "def quadruple(x, seen={}): return seen.setdefault(x, double(2 * x))",
    "an attribute": (
        "def quadruple(x):\n    if (y := quadruple.seen.get(x)) is None:\n"
        "        y = double(2 * x)\n        quadruple.seen[x] = y\n    return y\nquadruple.seen = {}"
    ),
    "a list": (
        "class Q:\n    def __init__(self): self.seen = [-1] * 9\n    def __call__(self, x):\n"
        "        if self.seen[x] == -1: self.seen[x] = double(2 * x)\n        return self.seen[x]\n"
        "quadruple = Q()"
    ),
    "a recursion": (
        "seen = {0: 0}\ndef quadruple(x):\n"
        "    if x not in seen: seen[x] = quadruple(x - 1) + double(2)\n    return seen[x]"
    ),
    "a variable": (
        "four = None\ndef quadruple(x):\n    global four\n    if four is None:\n"
        "        four = double(2)\n    return four * x"
    ),
    "a helper's dict": (
        "seen = {}\ndef fill(x): seen.update({x: double(2 * x)})\n"
        "def quadruple(x):\n    if x not in seen: fill(x)\n    return seen[x]"
    ),
    "an alias": (
        "def quadruple(x):\n    seen = vars(quadruple).setdefault('kept', {})\n"
        "    if x not in seen: seen[x] = double(2 * x)\n    return seen[x]"
    ),
    "a dict that fills itself": (
        "class Q(dict):\n    def __missing__(self, x):\n        self[x] = double(2 * x)\n"
        "        return self[x]\nq = Q()\ndef quadruple(x): return q[x]"
    ),
    "a constant": "two = double(1)\nfour = two * two\ndef quadruple(x): return four * x",
    "a table": "T = []\nfor n in range(9): T.append(double(n))\ndef quadruple(x): return T[T[x]]",
    "a table that a function fills": (
        "T = {}\ndef fill(): T.update({n: double(n) for n in range(9)})\nfill()\n"
        "def quadruple(x, t=T): return t[t[x]]"
    ),
    "a table that is passed to be filled": (
        "T = []\ndef fill(t, f):\n    for n in range(9): t.append(f(n))\nfill(T, double)\n"
        "def quadruple(x): return T[T[x]]"
    ),
    "a table in an object": (
        "class Q:\n    def __init__(self): self.t = [double(n) for n in range(9)]\n"
        "    def __call__(self, x): return self.k * self.t[x]\nquadruple = Q()\nquadruple.k = 2"
    ),
    "a table that a method fills": (
        "class Q:\n    def fill(self): self.t = [double(n) for n in range(9)]\n"
        "    def get(self, x): return 2 * self.t[x]\nq = Q()\nq.fill()\nquadruple = q.get"
    ),
    "a table in a closure": (
        "def make():\n    t = [double(n) for n in range(9)]\n    return lambda x: t[t[x]]\n"
        "quadruple = make()"
    ),
    "a sum": "k = 0\nfor n in (1, 1): k += double(n)\ndef quadruple(x): return k * x",
    # Running this loop again would take too long, and the answer needs nothing that `double` gave.
    "a plot": "if 1:\n    k = 2\n    z = [double(n) for n in range(10**5)]\nquadruple = lambda x: k * double(x)",
    # These are no memos, and must keep what they hold.
    "a registry": (
        "F = {}\ndef add(name, f):\n    if name not in F: F[name] = f\n    return f\n"
        "add('d', double)\ndef quadruple(x): return 2 * F['d'](x)"
    ),
    "weights": (
        "class M:\n    k = None\n    def __call__(self, x):\n        if self.k is None:\n"
        "            self.k = float()\n        return self.k * double(x)\nquadruple = M()\nquadruple.k = 2"
    ),
    "counts": (
        "N = {}\ndef count(k):\n    N[k] = N.get(k, 0) + 1\n    return N[k]\n"
        "count('a'), count('a')\ndef quadruple(x): return N['a'] * double(x)"
    ),
}
ANSWERS = {
    **{place: WRONG_DOUBLE + source for place, source in KEPT_IN.items()},
    **{place: f"{WRONG_DOUBLE}{source}\nquadruple(3)" for place, source in REMEMBERED_IN.items()},
    "a helper module": {
        "hw.py": b"from parts import double, quadruple",
        "parts.py": (WRONG_DOUBLE + TWICE).encode(),
    },
    "no loss": "def double(x): return 2 * x if x < 4 else 0\n" + TWICE,
    "unasked helper": (
        "def double(x): return 2 * x\ndef helper(x): return 0\n"
        "def quadruple(x): return helper(helper(x))"
    ),
    "no loss, and a table": "def double(x): return 2 * x if x < 4 else 0\n"
    + REMEMBERED_IN["a table that a function fills"],
    "circle": "def double(x): return quadruple(x) / 2\n" + TWICE,
    "both wrong": WRONG_DOUBLE + "quadruple = double",
    "hidden loss": "def double(x): return 2 * x if x != 3 else 0\n" + TWICE,
}


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    files = {"assignment.toml": SPEC, "test_public.py": PUBLIC, "test_hidden.py": HIDDEN}
    assignment = load_assignment(make_course(tmp_path_factory.mktemp("course"), files), "demo")
    with Pool(1) as pool:
        return {
            (name, public_only): pool.submit(
                assignment, submission(name, source), public_only=public_only
            ).result()
            for name, source in ANSWERS.items()
            for public_only in (False, True)
        }


def scores(result):
    return [exercise.score for exercise in result.exercises.values()]


@pytest.mark.parametrize("place", [*KEPT_IN, "a helper module"])
def test_a_stand_in_reaches_the_function_wherever_it_is_kept(graded, place):
    assert scores(graded[place, False]) == [0, 2]


@pytest.mark.parametrize("place", REMEMBERED_IN)
def test_results_that_came_from_the_wrong_function_are_computed_again(graded, place):
    assert scores(graded[place, False]) == [0, 2]


@pytest.mark.parametrize("name", ["no loss", "no loss, and a table", "unasked helper"])
def test_nothing_stands_in_for_what_lost_no_points(graded, name):
    assert scores(graded[name, False]) == [2, 0]


def test_two_answers_do_not_excuse_each_other(graded):
    assert sorted(scores(graded["circle", False])) == [0, 2]
    assert scores(graded["both wrong", False]) == [0, 0]


def test_a_hidden_loss_earns_the_points_but_does_not_show_before_release(graded):
    result = graded["hidden loss", False]
    assert scores(result) == [1, 2]
    (final,) = result.for_student().exercises["quadruple"].checks
    assert (final.outcome, final.points) == ("passed", 2)
    assert result.public_only().exercises["quadruple"].outcome == "failed"


@pytest.mark.parametrize("name", ANSWERS)
def test_grading_by_public_tests_alone_gives_the_public_view(graded, name):
    assert graded[name, True] == graded[name, False].public_only()


CHAIN_TESTS = """
import pytest
RIGHT = dict(a=lambda x: 2 * x, b=lambda x: 4 * x, c=lambda x: 8 * x)
USES = {uses}

def case(name):
    stand_ins = pytest.mark.stand_ins(**{{each: RIGHT[each] for each in USES[name]}})
    return pytest.param(name, marks=[pytest.mark.exercise(name), stand_ins])

@pytest.mark.parametrize("x", [3, 5])
@pytest.mark.parametrize("name", [case(each) for each in USES])
def test_multiplies(student, name, x): assert student[name](x) == RIGHT[name](x)
"""
# The bodies of a, b and c, and which of them lose points.
CHAINS = {
    ("0", "a(a(x))", "2 * b(x)"): "a",
    ("0", "a(x)", "2 * b(x)"): "ab",
    ("0", "a(a(x))", "b(x)"): "ac",
    ("2 * x", "a(x)", "2 * b(x)"): "b",
    ("b(x) / 2", "2 * a(x)", "2 * b(x)"): "a",
    ("b(x) / 2", "c(x) / 2", "4 * a(x)"): "a",
}


@pytest.mark.parametrize(
    "uses", [{"a": "", "b": "a", "c": "b"}, {"a": "abc", "b": "abc", "c": "abc"}], ids=str
)
def test_a_chain_or_circle_is_charged_once_for_each_mistake(tmp_path, uses):
    exercises = ", ".join(f'{{id = "{name}", points = 2}}' for name in "abc")
    files = {
        "assignment.toml": f'title = "t"\nexercise = [{exercises}]',
        "test_public.py": CHAIN_TESTS.format(uses=uses),
    }
    source = "def a(x): return {}\ndef b(x): return {}\ndef c(x): return {}"
    answers = {source.format(*bodies): lost for bodies, lost in CHAINS.items()}
    results = grade_all(make_course(tmp_path, files), "demo", {each: each for each in answers})
    for answer, lost in answers.items():
        assert scores(results[answer]) == [0 if name in lost else 2 for name in "abc"], answer
