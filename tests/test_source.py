import ast
import random

import pytest

from grader.notebooks import read_cells, source_text
from grader.source import Block, imports, split_blocks, without_comments
from tests.support import notebook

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


def test_a_script_that_is_run_may_have_spaces_in_its_name():
    assert imports("%run 'my file.py' --fast\n# %run old.py") == {"my file": {"*"}}


@pytest.mark.parametrize("line", ["%run gates.py", "%run -i 'gates.py'", '  %run "gates.py"  # x'])
def test_running_a_script_imports_all_of_it(line):
    assert imports(line) == {"gates": {"*"}}


def random_statement(draw):
    a, b, c = draw.sample(["a", "w_1", "가중치", "define", "imported", "classes", "elsewhere"], 3)
    value = draw.choice(
        ["1", "'# import no'", '"""\nimport no\nno = 1\n"""', "[\n1,  # ]\n]", "f(no=1)", "'\\''"]
    )
    forms = [
        f"{a} = {value}",
        f"{a} = {b} = {value}",
        f"{a}, *{b} = {value}",
        f"({a}, {b}) = {value}",
        f"[{a}, ({b}, {c})] = {value}",
        f"({a},\n {b}) = {value}",
        f"{a}\t= {value}",
        f"{a}: dict[str, int] = {value}",
        f"{a}.{b} = {value}",
        f"{a}[{b}] = {value}",
        f"{a}({b}={value})",
        f"{a} == {value}",
        f"{a} *= {value}",
        f"assert {a} <= {value}",
        f"lambda {a}={value}: 0",
        f"@{b}({value})\nasync def {a}({c}={value}):\n    from {b} import {c}",
        f"def\t{a}(): return {value}",
        f"class {a}({b}):\n    {c} = {value}",
        f"import {a}.{b} as {c}, {b}",
        f"from {a}.{b} import (\n    {c} as {a},  # no\n    {b},\n)",
        f"from {a} \\\n    import *",
        f"if {value}: import {a}; import {b}",
        f"try: {a} = 1\nexcept {b}: pass",
    ]
    return draw.choice(forms)


def defined_by(node):
    if hasattr(node, "name"):
        return [node.name]
    targets = [node.target] if isinstance(node, ast.AnnAssign) else getattr(node, "targets", [])
    names = [each for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)]
    return [name.id for name in names if isinstance(name.ctx, ast.Store)]


def test_definitions_imports_and_comments_are_those_that_python_finds():
    draw = random.Random(3)
    for _ in range(500):
        source = draw.choice(["\n", "  # it's (\n"]).join(random_statement(draw) for _ in range(4))
        tree = ast.parse(source)
        names = [sorted(block.names) for block in split_blocks(source)]
        assert names == [sorted(defined_by(node)) for node in tree.body], source
        imported = {}
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom):
                imported.setdefault(node.module, set()).update(each.name for each in node.names)
            elif isinstance(node, ast.Import):
                imported = {each.name: set() for each in node.names} | imported
        assert imports(source) == imported, source
        assert ast.dump(ast.parse(without_comments(source))) == ast.dump(tree)
        assert "it's" not in without_comments(source)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp949"])
def test_scripts_and_notebooks_give_the_same_cells_in_any_encoding(encoding):
    code = ["# 가중치를 정한다\nw = '논리곱'", "b = 1"]
    for text in ("\r\n".join(code), notebook(*code).decode()):
        assert [cell.source for cell in read_cells(text.encode(encoding))] == code


@pytest.mark.parametrize(
    ("data", "word"),
    [
        ("name = 'café crème'".encode("cp1252"), "café crème"),
        ("# coding: koi8-r\nname = 'мир'".encode("koi8-r"), "мир"),
        ("# coding: nonsense\nname = '논리곱'".encode(), "논리곱"),
        ("# coding: rot13\nname = '논리곱'".encode(), "논리곱"),
        ("name = '가중치'  # ".encode() + b"\x81\xff", "가중치"),
    ],
)
def test_a_script_reads_as_it_was_meant(data, word):
    assert word in source_text(data)


@pytest.mark.parametrize(
    "data", [b'{"cells": [', b'{"cells": 3}', b'{"nbformat": 4}', b'{"worksheets": [1]}']
)
def test_a_damaged_notebook_is_a_value_error(data):
    with pytest.raises(ValueError):
        read_cells(data)
