import ast
import random

import pytest

from grader.source import Block, imports, split_blocks

STATEMENTS = [
    "x = 1  # (",
    "y = [\n1,\n2,\n]",
    "s = '''\ndef not_code():\n\\''' (\n'''",
    '@decorated\n# why\ndef f():\n    """Doc."""\n\n# a note at the edge\n    return ")"',
    "if x:\n    pass\nelif y:\n    pass\nelse:\n    pass",
    "try:\n    pass\nexcept E:\n    pass\nfinally:\n    pass",
    "z = 1 + \\\n2",
    "elsewhere = f(\na=1)",
    "class C:\n    def m(self): pass",
]
BROKEN = [
    "def g(:\n    pass",
    "print((1)",
    "a = 'open",
    "b = [1,\n    2",
    "for c in d\n    pass",
    "e = 1)",
]


def test_blocks_are_the_statements_that_python_finds():
    draw = random.Random(1)
    for _ in range(300):
        source = draw.choice(["\n", "\n\n", "\n# about\n"]).join(draw.choices(STATEMENTS, k=6))
        blocks = split_blocks(source)
        assert [ast.dump(*ast.parse(text).body) for _, text in blocks] == [
            ast.dump(node) for node in ast.parse(source).body
        ]
        assert all(source.split("\n")[line - 1] == text.split("\n")[0] for line, text in blocks)


def test_a_broken_block_swallows_no_other():
    draw = random.Random(2)
    for _ in range(300):
        parts = draw.choices(STATEMENTS, k=5)
        parts.insert(draw.randrange(6), draw.choice(BROKEN))
        assert [text for _, text in split_blocks("\n".join(parts))] == parts


@pytest.mark.parametrize(
    ("block", "names"),
    [
        ("# def no():\n@wraps(\n    f)\nasync def f(x):\n    y = 1", ["f"]),
        ("class Layer\n    pass", ["Layer"]),
        ("w, *b = a = 1, 2", ["w", "b", "a"]),
        ("(w, b) = 1, 2", ["w", "b"]),
        ("rate: float = 0.1", ["rate"]),
        ("x == 1", []),
        ("print(x, end='')", []),
        ("if x: y = 1", []),
        ('"def AND"', []),
    ],
)
def test_a_block_names_what_it_defines(block, names):
    assert Block(1, block).names == names


def test_imports_are_found_in_code_that_does_not_parse():
    source = (
        "import a.b as c, d\ndef f(:\n    from e import (g as h,\n i)\n'import no'\n%run lib/j.py"
    )
    assert imports(source) == {"a.b": set(), "d": set(), "e": {"g", "i"}, "lib.j": {"*"}}
