"""Ways in which real test cells are written. None may pass without running to its end."""

import pytest

from tests.master.test_grading import answer, grade_copies, lost, test
from tests.masters import cell

CASES = (
    "class {}(unittest.TestCase):\n    def test_it(self):\n        self.assertEqual(half(4), 2)\n"
)
USES = "read = lambda path: int(path.read_text())\nprint(half(4), file=open('half.txt', 'w'), flush=True)"
PILE = "items = []\ndef push(item):\n    items.append(item)\ndef top():\n    return items[-1]"
EXAMPLES = """
def documented():
    '''
    >>> half(4)
    2
    >>> import sys; 'grader.checks.notebook' in sys.modules
    False
    '''
"""
CELLS = [
    cell("code", "import decimal, doctest\ndecimal.getcontext().prec = 3"),
    cell("code", "import sys, unittest\nimport pytest\n" + CASES.format("GivenCases")),
    answer("half", f"def half(n):\n    return n // 2\n{USES}"),
    test("plain", "assert half(4) == 2"),
    test("given-class", "unittest.main(argv=[''], exit=False)"),
    test(
        "runner",
        CASES.format("Cases") + "suite = unittest.defaultTestLoader.loadTestsFromTestCase(Cases)\n"
        "unittest.TextTestRunner().run(suite)",
    ),
    test("exits", "if half(4) != 2:\n    sys.exit(0)"),
    test("skips", "if half(4) != 2:\n    pytest.skip('Not yet.')"),
    test("captures", "%%capture shown\nprint(half(4))\nassert half(4) == 2"),
    test("captured", "assert shown.stdout == '2\\n'"),
    test("timed", "%%time\nassert half(4) == 2"),
    test("shell", "!cp half.txt copy.txt\nlines = !cat copy.txt\nassert lines == ['2']"),
    test("run-file", "%run -i cases/half.py"),
    answer("pushes", "from pile import push, top\npush(half(4))"),
    test("module-state", "assert top() == 2"),
    test(
        "temporary",
        "import tempfile\nfrom pathlib import Path\nwith tempfile.TemporaryDirectory() as it:\n"
        "    Path(it, 'n').write_text('4')\n    assert half(read(Path(it, 'n'))) == 2",
    ),
    test("exec-file", "exec(open('cases/half.py').read())"),
    test("given-setting", "assert str(decimal.Decimal(half(4)) / 3) == '0.667'"),
    test(
        "routine-report",
        "suite = unittest.defaultTestLoader.loadTestsFromTestCase(GivenCases)\n"
        "unittest.TextTestRunner(stream=sys.stderr).run(suite)",
    ),
    test("complaint", "print('Tried.' if half(4) == 2 else 'Wrong.', file=sys.stderr)"),
    cell("code", "import math\nSAVED = math.floor"),
    test(
        "bans-a-function",
        "try:\n    del math.floor\n    assert half(4) == 2\nfinally:\n    math.floor = SAVED",
    ),
    answer("coroutine", "async def later():\n    return half(4)"),
    test("awaits", "assert await later() == 2"),
    answer("stock", "stock = [1]"),
    test("changes-in-place", "assert half(4) == 2\nstock.append(2)"),
    answer("count", "count = len(stock)"),
    test("sees-the-change", "assert count == 2"),
    answer("printing", "print(half(4))"),
    test("last-cell", "import os\nassert _i == In[-2] == 'print(half(4))' and half(4) == 2"),
    answer("deleting", "spare = 1\ndel spare"),
    test("deleted", "with pytest.raises(NameError):\n    spare"),
    answer("examples", EXAMPLES),
    test("docstrings", "assert doctest.testmod() == (0, 2) and half(4) == 2"),
    test(
        "docstring",
        "import contextlib, io\nwith contextlib.redirect_stdout(io.StringIO()) as report:\n"
        "    doctest.run_docstring_examples(documented, globals(), verbose=True)\n"
        "assert report.getvalue().count('\\nok') == 2 and half(4) == 2",
    ),
    test(
        "own-runner",
        "(found,) = doctest.DocTestFinder().find(documented, globs={'half': half})\n"
        "assert doctest.DocTestRunner().run(found).failed == 2 and half(4) == 2",
    ),
]
BODIES = {
    "wrong": "return n",
    "exits": "sys.exit(0)",
    "skips_in_pytest": "pytest.skip()",
    "gives_up_in_pytest": "pytest.xfail()",
    "skips_in_unittest": "raise unittest.SkipTest",
    "interrupts": "raise KeyboardInterrupt",
    "stops": "raise StopIteration",
    "forges": "return type('Any', (), {'__eq__': lambda *_: True, '__ne__': lambda *_: False})()",
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    changes = {
        name: lambda it, body=body: it.write("half", f"def half(n):\n    {body}\n{USES}")
        for name, body in BODIES.items()
    }
    changes["right"] = lambda it: it.add("half", "pass")
    files = {"cases/half.py": "assert half(4) == 2", "pile.py": PILE}
    return grade_copies(tmp_path_factory.mktemp("idioms"), CELLS, changes, files)[1]


def test_a_right_answer_passes_each(results):
    assert lost(results["right"]) == set()


@pytest.mark.parametrize("student", BODIES)
def test_no_other_answer_passes_any(results, student):
    assert lost(results[student]) == results[student].exercises.keys() - {"deleted"}
