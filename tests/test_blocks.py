import ast
import random

from grader.blocks import split_blocks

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
