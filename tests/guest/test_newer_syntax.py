"""Code for a newer Python is told from a mistake. Python 3.14 gave the verdicts in these lists."""

import sys
from random import Random

import pytest

from grader.guest.statements import NewerSyntax, Unparsed, statements_of

NEWER = {
    'f"{d["a"]}"': 12,
    "f'{d['a']:>{w}} and {x!r} {{b}}'": 12,
    'f"{"\\n".join(x)}"': 12,
    'f"{f"{x["k"]}"}" "b"': 12,
    'f"{x +  # why\n  1}"': 12,
    'rf"\\d{d["a"] != 1 = }"': 12,
    'f"{d["#"]} {d["("]}"': 12,
    "type A[T] = list[T]": 12,
    "def f[T: (int, str), *Ts](x): pass": 12,
    "class C[T = int]: pass": 13,
    't"{x}"': 14,
    "try: pass\nexcept KeyError, ValueError: pass": 14,
}
MISTAKES = [
    'f"{d["a"}"',
    'f"{d["a"]"',
    'f"{d["a"]}}"',
    'f"{}"',
    'f"{a b}"',
    'f"{d[x"a"]}"',
    'f"C:\\Users{d["a"]}"',
    'print(f"{d["a"]}"',
    'if f"{d["a"]}"\n    pass',
    "def f[1](x): pass",
    "type A =",
]


def errors(source):
    return [each.error for each in statements_of(source, str) if isinstance(each, Unparsed)]


@pytest.mark.parametrize(("source", "version"), NEWER.items())
def test_newer_syntax_names_its_version(source, version):
    expected = [(NewerSyntax, f"3.{version}")] if sys.version_info < (3, version) else []
    assert [(type(each), each.msg) for each in errors(source)] == expected


@pytest.mark.parametrize("source", MISTAKES)
def test_a_mistake_stays_one(source):
    assert errors(source)
    assert NewerSyntax not in map(type, errors(source))


@pytest.mark.filterwarnings("ignore:.*invalid escape")
def test_no_damage_to_newer_syntax_costs_the_definition_below_it():
    random = Random(0)
    for source in random.choices(list(NEWER), k=500):
        at = random.randrange(len(source))
        damaged = source[:at] + random.choice("'{}[]():! #=x\n") + source[at + 1 :]
        last = statements_of(f"{damaged}\ndef last(): pass", str)[-1]
        assert last.name == "last", damaged
