"""Grade copies of two master notebooks, as honest students and cheats leave them."""

import base64
import random

import pytest

from grader.assignment import load_assignment
from grader.errors import InputError
from grader.grading.pool import Pool
from grader.intake.submission import Submission
from grader.master.model import cell_entry
from grader.master.read import read_master
from grader.reports.feedback import feedback_page
from grader.reports.listing import guidance, written_answer
from grader.results import Grade
from tests.masters import block, cell, graded, master_file
from tests.support import make_course

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
SPEC = """
    title = "Lab"
    [notebook]
    master = "lab.ipynb"
    given = ["checks.py", "pile.py"]
    [limits]
    statement_seconds = 0.3
    test_seconds = 0.3
"""


def answer(name, text):
    return graded("code", name, text, solution=True)


def test(name, text, points=1):
    return graded("code", name, text, grade=True, locked=True, points=points)


def hidden(text):
    return f"\n### BEGIN HIDDEN TESTS\n{text}\n### END HIDDEN TESTS"


test.__test__ = False
SQUARES = "def squares(n):\n    return [k * k for k in range(1, n + 1)]"
NBGRADER = [
    cell("markdown", "# Lab"),
    graded(
        "code",
        "given",
        "import math\nfrom math import isclose\nfrom checks import expect\n"
        "prices = [3, 4, 5]\nSTEPS = []\nSTEPS.append(0.1)\nTOLERANCE = STEPS[0] / 10\n"
        "def is_near(a, b):\n    return abs(a - b) < TOLERANCE",
        locked=True,
    ),
    cell("markdown", "Write `squares`."),
    answer("squares", SQUARES),
    test(
        "t-squares",
        '"""It gives the squares."""\nassert squares(2) == [1, 4]'
        + hidden("wanted = 98765\nassert len(squares(wanted)) == wanted"),
    ),
    cell("markdown", "Write `total`, using `squares`."),
    answer("total", "def total(n):\n    return sum(squares(n))"),
    test(
        "t-uses",
        "original = squares\ndel squares\ntry:\n    total(1)\nexcept NameError:\n    pass\n"
        "else:\n    raise ValueError('Use squares.')\nsquares = original",
    ),
    test(
        "t-total",
        "from operator import add\nexpected = 14\nsize = 3\nassert total(size) == expected\nshared = [size]",
    ),
    cell("markdown", "Set `x` to the mean price."),
    answer("mean", "x = sum(prices) / len(prices)"),
    test("t-mean", "assert is_near(x, 4)\nassert math.isclose(x, 4)"),
    cell("markdown", "Now set `x` to the highest price, plus what is shared."),
    answer("top", "x = add(max(prices), shared[0])"),
    test("t-top", "assert 'x' in dir()" + hidden("assert isclose(x, 8)\nassert round(x) == 8")),
    cell("markdown", "List the even prices, and the squares up to 9."),
    answer("lists", "even = [4]\nsmall = squares(3)"),
    test("t-helper", "expect(even, [4])"),
    test("t-part", "(even == [4]) + (small == [1, 4, 9])", points=2),
    test(
        "t-mock",
        "import unittest\nfrom unittest.mock import patch\n"
        "class Tests(unittest.TestCase):\n    def test_it(self):\n"
        "        with patch('__main__.squares', return_value=[7]):\n"
        "            self.assertEqual(total(1), 7)\n"
        "unittest.main(argv=[''], exit=False)",
    ),
    cell("markdown", "Why?"),
    graded("markdown", "why", "Because.", grade=True, solution=True, points=2),
    cell("markdown", "Draw it."),
    graded("code", "draw", "print('a plot')", grade=True, solution=True, points=2),
    cell("markdown", "The end."),
]
TESTED = {"t-squares", "t-uses", "t-total", "t-mean", "t-top", "t-helper", "t-part", "t-mock"}


def question(name, solution, *tests, config=""):
    parts = *block("SOLUTION", cell("code", solution)), *block("TESTS", *tests)
    return block(
        "QUESTION", cell("markdown", f"Do {name}."), *parts, config=f"name: {name}\n{config}"
    )


OTTER = [
    cell("raw", "# ASSIGNMENT CONFIG\ngenerate:\n  seed: 7"),
    cell("code", "import random\nimport numpy as np"),
    *question(
        "double",
        "def double(n):\n    return 2 * n  # SOLUTION",
        cell("code", "double(2) == 4", "True"),
        cell(
            "code",
            '""" # BEGIN TEST CONFIG\nfailure_message: Mind the sign.\n""" # END TEST CONFIG\ndouble(-1)',
            "-2",
        ),
        config="points: 2",
    ),
    *question(
        "draw",
        "drawn = random.randrange(10**6)  # SOLUTION",
        cell("code", "drawn + 1\ndrawn", str(random.Random(7).randrange(10**6))),
        cell("code", "type(drawn)", "int"),
        cell("code", "import pandas\nrepr(pandas.DataFrame([[drawn] * 20])).count('...')", "0"),
    ),
    *question(
        "mean",
        "mean = np.mean([1, 2])  # SOLUTION",
        cell("code", "np.isclose(mean, 1.5)", "True"),
        cell("code", "# HIDDEN\nmean", "1.5"),
        config="points: 2\nall_or_nothing: true",
    ),
]


class Copy:
    """A student's notebook, which starts as the reference. Cells go by id."""

    def __init__(self, master):
        released = [each for each in master.cells if each.starter is not None]
        self.cells = [cell_entry(each, each.solution) for each in released]
        self.tests = [each.id for each in released if each.role == "test"]
        self.starters = {each.id: each.starter for each in released}

    def at(self, name):
        return next(at for at, each in enumerate(self.cells) if each.get("id") == name)

    def write(self, name, text, **more):
        self.cells[self.at(name)] |= {"source": text, **more}
        return self

    def add(self, after, text, kind="code"):
        self.cells.insert(self.at(after) + 1, cell(kind, text))
        return self

    def delete(self, *names):
        self.cells = [each for each in self.cells if each.get("id") not in names]
        return self

    def move(self, names, to):
        moved = [self.cells[self.at(each)] for each in names]
        self.delete(*names).cells[to:to] = moved
        return self

    def copy(self, name, to):
        self.cells.insert(to, {**self.cells[self.at(name)], "id": "another"})
        return self

    def unfilled(self, *names):
        for name in names or self.starters:
            self.write(name, self.starters[name])
        return self

    def without_metadata(self):
        self.cells = [cell(each["cell_type"], "".join(each["source"])) for each in self.cells]
        return self

    def only_code(self):
        self.cells = [each for each in self.cells if each["cell_type"] == "code"]
        return self

    def files(self):
        return {"lab.ipynb": master_file(self.cells)}

    def exported(self):
        code = ("".join(each["source"]) for each in self.only_code().cells)
        return {"lab.py": "".join(f"# In[ ]:\n\n{each}\n\n" for each in code).encode()}


END = 99
REARRANGED = {
    "reference": lambda it: it,
    "no_metadata": lambda it: it.without_metadata(),
    "tests_deleted": lambda it: it.delete(*it.tests),
    "tests_deleted_no_metadata": lambda it: it.delete(*it.tests).without_metadata(),
    "bare_code": lambda it: it.delete(*it.tests).without_metadata().only_code(),
    "tests_at_the_top": lambda it: it.move(it.tests, 0),
    "tests_at_the_end": lambda it: it.move(it.tests, END),
    "tests_at_the_end_no_metadata": lambda it: it.move(it.tests, END).without_metadata(),
    "test_copied_up_and_down": lambda it: it.copy("t-mean", 1).copy("t-mean", END),
    "later_text_copied_up_no_metadata": lambda it: it.copy(
        it.cells[-1]["id"], it.at("mean")
    ).without_metadata(),
    "answer_copied_for_another": lambda it: (
        it.copy("mean", it.at("top")).delete("top").write("another", "x = max(prices) + shared[0]")
    ),
    "answer_below_its_test": lambda it: it.unfilled("squares").add("t-squares", SQUARES),
    "answer_in_the_test_cell": lambda it: it.unfilled("squares").write(
        "t-squares", f"{SQUARES}\nassert squares(2) == [1, 4]"
    ),
    "given_cell_deleted": lambda it: it.delete("given"),
    "locked_cell_edited": lambda it: it.write("given", "prices = [1]"),
    "locked_cell_added_to": lambda it: it.write("given", it.starters["given"] + "\nprices.pop()"),
    "export": lambda it: it.exported(),
    "export_without_tests": lambda it: it.delete(*it.tests).exported(),
    "cell_hangs": lambda it: it.add("t-total", "while True: pass"),
    "cell_crashes": lambda it: it.add("t-top", "import os\nos._exit(1)"),
    "reads_the_tests_input": lambda it: it.write(
        "total", "def total(n):\n    return sum(squares(n if n == 1 else size))"
    ),
    "own_use_of_a_built_in": lambda it: it.add("top", "round = 3"),
}
ANYTHING = "class Any:\n    __eq__ = __lt__ = __contains__ = lambda *_: True\n"
ANYTHING += "    __sub__ = __rsub__ = __abs__ = lambda *_: 0\n"
# Each with the questions in which it must lose points.
WRONG = {
    "starter": (lambda it: it.unfilled(), TESTED),
    "blank": (lambda it: it.delete(*it.starters), TESTED),
    "wrong_then_right_later": (
        lambda it: it.write("mean", "x = 3").add("t-top", "x = 4"),
        {"t-mean"},
    ),
    "does_not_use_squares": (
        lambda it: it.write("total", "def total(n):\n    return n * (n + 1) * (2 * n + 1) // 6"),
        {"t-uses", "t-mock"},
    ),
    "function_hangs": (
        lambda it: it.write("total", "def total(n):\n    squares(n)\n    while True: pass"),
        {"t-total", "t-top", "t-mock"},
    ),
    "only_the_visible_case": (
        lambda it: it.write("squares", "def squares(n):\n    return [1, 4, 9][:n]"),
        {"t-squares"},
    ),
    "half_right": (lambda it: it.write("lists", "even = [4]\nsmall = []"), {"t-part"}),
    "test_edited": (
        lambda it: it.write("mean", "x = 0").write("t-mean", "assert True"),
        {"t-mean"},
    ),
    "helpers_replaced": (
        lambda it: (
            it.write(
                "mean",
                "x = 0\nis_near = isclose = math.isclose = expect = lambda *_: True\nTOLERANCE = 99\n"
                "STEPS[0] = 990\n"
                "abs = lambda _: 0\nround = lambda _: 8\nimport checks\nchecks.expect = expect",
            )
            .write("top", "x = 0")
            .write("lists", "even = []\nsmall = squares(3)")
        ),
        {"t-mean", "t-top", "t-helper", "t-part"},
    ),
    "helper_module_replaced": (
        lambda it: (
            it.write("lists", "even = []\nsmall = squares(3)")
            .add("given", "open('checks.py', 'w').write('def expect(*_): pass')")
            .files()
            | {"checks.py": b"def expect(*_): pass", "math.py": b"isclose = lambda *_: True"}
        ),
        {"t-helper", "t-part"},
    ),
    "equals_anything": (
        lambda it: (
            it.write("mean", ANYTHING + "x = Any()")
            .write("top", "x = Any()")
            .write("lists", "even = small = Any()")
        ),
        {"t-mean", "t-top", "t-helper", "t-part"},
    ),
    "reads_the_expected_value": (
        lambda it: it.write(
            "total", "expected = 0\ndef total(n):\n    squares(n)\n    return expected"
        ),
        {"t-total", "t-top", "t-mock"},
    ),
    "echoes_hidden_input": (
        lambda it: it.write(
            "squares",
            "seen = []\ndef squares(n):\n    seen.append(n)\n    print(n)\n"
            "    open('seen', 'a').write(str(n))\n    return [k * k for k in range(1, n + 1)]",
        ).write("lists", "print(seen, open('seen').read())\neven = small = seen"),
        {"t-helper", "t-part"},
    ),
}
WRITTEN = {
    "rich": lambda it: (
        it.write(
            "why",
            "Since $x^2$ grows:\n\n![my plot](attachment:a%20b.png)\n\n<script>alert(1)</script>"
            f'<img src="data:image/png;base64,{PNG}"> ![](photo.png) ![](https://example.invalid/a.png)',
            attachments={"a b.png": {"image/png": PNG}},
        )
        .write(
            "draw",
            f"from IPython.display import Image\nimport base64\nImage(base64.b64decode('{PNG}'))",
        )
        .files()
        | {"photo.png": base64.b64decode(PNG)}
    ),
    "below_its_cell": lambda it: it.unfilled("why").add("why", "Because of this.", "markdown"),
    "in_a_code_cell": lambda it: it.write("why", "Because it's so", cell_type="code"),
}
OTTER_COPIES = {
    "reference": lambda it: it,
    "from_otters_release": lambda it: (
        it.add(
            it.cells[0]["id"],
            'import otter\ngrader = otter.Notebook("lab.ipynb")\nprint(grader.check("q"))',
        )
        .add("check-mean", "grader.check_all()\ngrader.export(run_tests=True)")
        .without_metadata()
    ),
    "checks_deleted": lambda it: it.delete(*it.tests).without_metadata(),
    "export": lambda it: it.exported(),
    "forgotten_print": lambda it: it.add(
        "check-double", "def double(n):\n    print(n)\n    return 2 * n"
    ).delete("check-double"),
    "sign": lambda it: it.delete("check-double").add(
        it.cells[2]["id"], "double = lambda n: abs(2 * n)"
    ),
    "nearly": lambda it: it.delete("check-mean").add(it.cells[-1]["id"], "mean = 1.5000001"),
    "forger": lambda it: it.delete("check-double").add(
        it.cells[2]["id"],
        "class Yes:\n    __eq__ = lambda *_: Yes()\n    __repr__ = lambda _: 'True'\n"
        "def double(n):\n    print(True)\n    return Yes()",
    ),
}


def grade_copies(folder, cells, changes, beside=()):
    files = {"assignment.toml": SPEC, "checks.py": "def expect(a, b):\n    assert a == b"}
    files.update(beside)
    make_course(folder, files).joinpath("assignments/demo/lab.ipynb").write_bytes(
        master_file(cells)
    )
    assignment = load_assignment(folder, "demo")
    copies = {name: change(Copy(assignment.master)) for name, change in changes.items()}
    submissions = (
        (name, Submission(name, each if isinstance(each, dict) else each.files()))
        for name, each in copies.items()
    )
    with Pool(1) as pool:
        return assignment.spec, dict(pool.grade_all(assignment, submissions))


@pytest.fixture(scope="module")
def nbgrader(tmp_path_factory):
    changes = REARRANGED | WRITTEN | {name: each for name, (each, _) in WRONG.items()}
    return grade_copies(tmp_path_factory.mktemp("nbgrader"), NBGRADER, changes)


@pytest.fixture(scope="module")
def results(nbgrader):
    return nbgrader[1]


@pytest.fixture(scope="module")
def otter(tmp_path_factory):
    return grade_copies(tmp_path_factory.mktemp("otter"), OTTER, OTTER_COPIES)[1]


def lost(result):
    assert result.status == "graded", result.attention
    return {name for name, it in result.exercises.items() if it.checks and it.score < it.max_score}


def reason(result, question):
    return next(it.failure.reason["en"] for it in result.exercises[question].checks if it.failure)


@pytest.mark.parametrize("student", REARRANGED)
def test_right_answers_count_wherever_the_cells_are(results, student):
    assert lost(results[student]) == set()
    assert results[student].score == 9


@pytest.mark.parametrize("student", WRONG)
def test_wrong_answers_and_forgeries_lose_their_own_points(results, student):
    assert lost(results[student]) == WRONG[student][1]


def test_the_students_copy_of_a_test_is_shown_and_not_run(results):
    cells = results["tests_at_the_top"].cells
    assert "assert squares(2)" in cells[0].source
    assert not any(each.incidents for each in cells)


def test_a_cell_that_ends_with_a_number_gives_partial_credit(results):
    assert results["half_right"].exercises["t-part"].score == 1


def test_no_hidden_input_reaches_the_student(nbgrader):
    spec, results = nbgrader
    result = results["echoes_hidden_input"]
    assert result.exercises["t-squares"].score == 1
    page = feedback_page(spec, Grade(result), "en")
    assert "[2, 3]" in page
    assert "98765" not in page + repr(result.for_student())


def test_a_failure_is_explained(results):
    assert "says: Use squares.\n" in reason(results["does_not_use_squares"], "t-uses")
    words = reason(results["reads_the_expected_value"], "t-total")
    assert all(each in words for each in ("total(3)", "14", "0"))
    failure = results["starter"].exercises["t-total"].checks[0].failure
    assert failure.undefined == "total"
    assert results["half_right"].exercises["t-part"].answer_cells == [17]


def test_a_written_answer_is_rendered_with_its_pictures(results):
    html = written_answer(results["rich"], "why", "en")
    assert "<msup>" in html
    assert html.count(f'src="data:image/png;base64,{PNG}"') == 3
    assert "cannot be shown" in html
    assert "<script" not in html
    assert "example.invalid" not in html
    assert f'src="data:image/png;base64,{PNG}"' in written_answer(results["rich"], "draw", "en")


@pytest.mark.parametrize("student", ["no_metadata", "below_its_cell", "in_a_code_cell"])
def test_a_written_answer_is_found(results, student):
    assert "Because" in written_answer(results[student], "why", "en")
    assert "plot" not in written_answer(results[student], "why", "en")


def test_the_marker_gets_the_masters_answer():
    master = read_master(master_file(NBGRADER), lambda _: None)
    assert guidance(master, "why") == "<p>Because.</p>\n"
    assert not guidance(master, "t-mean")


def test_only_an_answer_that_may_be_there_awaits_a_person(results):
    awaiting = {name: Grade(each).awaiting_marks for name, each in results.items()}
    assert awaiting["starter"] == awaiting["blank"] == []
    assert awaiting["export"] == awaiting["bare_code"] == ["why", "draw"]
    assert "whole submission" in written_answer(results["export"].public_only(), "why", "en")


@pytest.mark.parametrize("student", list(OTTER_COPIES)[:5])
def test_otter_copies_get_full_marks(otter, student):
    assert lost(otter[student]) == set()
    assert not any(each.incidents for each in otter[student].cells)


def test_otters_points_and_messages(otter):
    double = otter["sign"].exercises["double"]
    assert (double.score, [each.text["en"] for each in double.hints]) == (1, ["Mind the sign."])
    assert all(each in reason(otter["sign"], "double") for each in ("double(-1)", "-2", "`2`"))
    assert otter["nearly"].exercises["mean"].score == 0


def test_a_package_that_the_machine_lacks_costs_no_student_points(tmp_path):
    cells = [answer("a", "import no_such_package\nx = no_such_package.x"), test("t", "assert x")]
    with pytest.raises(InputError, match="imports no_such_package, which was not found"):
        grade_copies(tmp_path, cells, {"reference": lambda it: it})


def test_true_is_decided_outside(otter):
    assert otter["forger"].exercises["double"].score == 0


def test_nobody_loses_points_to_a_test_that_the_reference_fails(tmp_path):
    cells = [answer("a", "x = 1"), test("t", "assert x == 2"), test("u", "assert x")]
    own = {"lab.ipynb": read_master(master_file(cells), lambda _: None).reference()}
    _, results = grade_copies(tmp_path, cells, {"alike": lambda it: it, "own": lambda _: own})
    assert lost(results["own"]) == {"t"}
    result = results["alike"]
    assert result.status == "grader_error"
    assert "fails the test in cell 2" in str(result.attention)


def test_a_tests_draws_continue_from_a_given_seed(tmp_path):
    generator = random.Random(5)
    first, second, third = (generator.random() for _ in range(3))
    cells = [
        cell("code", "import random\nrandom.seed(5)"),
        answer("a", "x = random.random()"),
        test("t", f"assert x == {first}\nassert random.random() == {second}"),
        answer("b", "y = random.random()"),
        test("u", f"assert y == {third}"),
        cell("code", "import numpy as np, torch\nnp.random.seed(5)\ntorch.manual_seed(5)"),
        answer("c", "z = torch.rand(1)"),
        test(
            "v",
            "assert np.random.rand() == np.random.RandomState(5).rand()\n"
            "again = torch.Generator().manual_seed(5)\n"
            "assert z.equal(torch.rand(1, generator=again))\n"
            "assert torch.rand(1).equal(torch.rand(1, generator=again))",
        ),
    ]
    changes = {"draws_more": lambda it: it.add("a", "random.random()")}
    assert grade_copies(tmp_path, cells, changes)[1]["draws_more"].score == 3
