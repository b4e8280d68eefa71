"""Real submissions' pages lead to the line that is to blame."""

import random
import re

import pytest

from grader.assignment import load_assignment
from grader.messages import verbatim
from grader.reports.definitions import StudentCode
from grader.reports.feedback import Pages
from grader.results import Cell, Grade, Incident
from tests.reports.grades import words
from tests.support import grade_all, make_course, notebook

COURSE = {
    "assignment.toml": """
        title = "Sums"
        packages = ["numpy"]
        exercise = [
            { id = "double", points = 3, defines = ["double(x)"] },
            { id = "half", points = 5, defines = ["half(x)"] },
            { id = "third", points = 7, defines = ["third(x)"] },
        ]
    """,
    "test_public.py": """
        import pytest

        @pytest.mark.exercise("double")
        def test_double(student):
            assert student.double(2) == 4

        @pytest.mark.exercise("half", points=0)
        def test_half(student):
            assert student.half(2) == 1
    """,
    "test_hidden.py": """
        import pytest

        @pytest.mark.exercise("half")
        def test_half_of_more(student):
            assert student.half(8) == 4

        @pytest.mark.exercise("third")
        def test_third(student):
            assert student.third(9) == 3
    """,
}
DOUBLE, HALF, THIRD = ANSWERS = [
    f"def {name}(x):\n    return scale(x, {by})"
    for name, by in [("double", "2"), ("half", "1 / 2"), ("third", "1 / 3")]
]
SCALE = "def scale(x, by):\n    return x * by"
IN_NUMPY = "def scale(x, by):\n    return np.multiply(x, by)"
WORK = {
    "misspelt import": notebook("import nunpy as np", IN_NUMPY, *ANSWERS, "double(1)"),
    "broken helper": notebook(SCALE.replace(":", ""), *ANSWERS),
    "absent module": notebook("from mine import scale", *ANSWERS),
    "absent star": notebook("from mine import *", *ANSWERS),
    "broken module": {
        "hw.ipynb": notebook("from mine import scale", *ANSWERS),
        "mine.py": f"import nunpy as np\n{IN_NUMPY}".encode(),
    },
    "chain": notebook("a = 1 / 0", "b = a", SCALE.replace("* by", "* by * b"), *ANSWERS),
    "own error": notebook(SCALE, DOUBLE, HALF.replace("(x, ", "(y, "), THIRD),
    "overwritten": notebook(SCALE, *ANSWERS, "# Another try\ndef third(x):\n    return x"),
    "local name": notebook("by = 1 / 0", SCALE, DOUBLE, HALF, THIRD.replace("3", "4")),
    "stub": notebook(SCALE, DOUBLE, HALF, 'def third(x):\n    """A third."""\n    ...'),
    "no import": notebook(*(each.replace("scale", "np.multiply") for each in ANSWERS)),
    "wrong helper": notebook(SCALE.replace("*", "+ 1 +"), *ANSWERS),
    "shadowed": notebook(SCALE, *ANSWERS, "third = abs or third"),
    "text": notebook(SCALE, HALF, THIRD, 'def double(x):\n    return "<b>4</b>"'),
    "two faults": notebook("import nunpy as np", IN_NUMPY, DOUBLE, HALF, THIRD.replace(":", "")),
    "leftover": notebook(SCALE, DOUBLE, HALF, "third = abs", "third = open('third.txt')"),
    "built on": notebook(
        SCALE, DOUBLE.replace("2", "4"), HALF, "def third(x):\n    return double(x) / 6"
    ),
    "method": notebook(
        "class Scaler:\n    def up(self):\n        pass\n    def __call__(self, x):\n        return 2(x)",
        "double = half = Scaler()",
    ),
    "wrong constant": notebook("ONE = 2", SCALE, DOUBLE, HALF, THIRD.replace("1 /", "ONE /")),
    "wrong argument": notebook(SCALE, HALF, THIRD, DOUBLE.replace("2", "None")),
    "borrowed": notebook(SCALE, DOUBLE, THIRD, "def half(x):\n    return double(None)"),
    "same error": notebook(
        SCALE, HALF, DOUBLE.replace("(x, ", "(y, "), "third = double(1) and abs"
    ),
    "swapped letters": notebook(SCALE, DOUBLE, HALF, THIRD.replace("third", "thrid")),
    "harmless": notebook(
        SCALE, *ANSWERS, "import numpy\nnumpy.mean([])\nfrom numpy import nothing\nnothing"
    ),
}


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    course = make_course(tmp_path_factory.mktemp("course"), COURSE)
    spec, results = load_assignment(course, "demo").spec, grade_all(course, "demo", WORK)
    return {name: Pages(spec, Grade(results[name]), "en").page("student") for name in results}


def part(page, name):
    return words(re.search(rf'(?s)id="{name}">(.*?)</section>', page)[1])


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("misspelt import", "Did you mean numpy? Cell 1, line 1 import nunpy as np"),
        ("broken helper", "needs a colon"),
        ("absent module", "hand it in too"),
        ("absent star", "If scale was to come from there"),
        ("broken module", "mine.py:1"),
        ("chain", "ZeroDivisionError"),
    ],
)
def test_the_first_cause_is_named_with_all_that_it_cost(pages, name, said):
    first = part(pages[name], "first")
    assert said in first
    assert re.findall(r"Cell \d+", first) == ["Cell 1"]
    assert first.endswith("double half third Points lost in these exercises: 15")
    assert "Cause This exercise needs" in part(pages[name], "exercise-third")
    assert 'id="accidents"' not in pages[name]


def test_each_of_two_faults_in_one_exercise_is_explained(pages):
    third = part(pages["two faults"], "exercise-third")
    assert re.findall(r"This exercise needs (\w+)", third) == ["third", "np"]
    assert "needs a colon" in third
    assert "Did you mean numpy?" in third
    assert part(pages["two faults"], "first").endswith("these exercises: 15")


def test_an_earlier_definition_is_shown_as_what_a_failed_one_left(pages):
    third = part(pages["leftover"], "exercise-third")
    assert "third = open('third.txt')The folder in which the code runs has no file" in third
    assert "Cell 4, line 1 This earlier third was tested" in third


def test_a_wrong_answer_comes_before_the_right_one_that_uses_it(pages):
    first = part(pages["built on"], "first")
    assert "def double" in first
    assert first.endswith("double third Points lost in these exercises: 10")
    assert "This answer uses double from “double”" in part(pages["built on"], "exercise-third")


def test_an_error_that_also_breaks_a_later_definition_is_one_mistake(pages):
    first = part(pages["same error"], "first")
    assert "Cell 3, line 2 def double" in first
    assert first.endswith("double third Points lost in these exercises: 10")


@pytest.mark.parametrize(
    ("name", "shown"),
    [
        ("wrong constant", "def third.*ONE = 2"),
        ("wrong argument", "def scale.*def double"),
        ("borrowed", "def scale.*def half"),
        ("swapped letters", "Your code defines thrid.*def thrid"),
    ],
)
def test_the_box_shows_all_the_code_that_may_be_to_blame(pages, name, shown):
    assert re.search(shown, part(pages[name], "first"))


def test_an_error_in_a_class_leads_to_its_method(pages):
    first = part(pages["method"], "first")
    assert "Cell 1, line 5 def __call__" in first
    assert "missing * or comma" in first


def test_a_line_that_only_met_the_missing_name_points_back(pages):
    assert "np.multiply(x, by)This follows from cell 1, line 1" in words(pages["misspelt import"])


def test_an_error_in_a_test_with_no_points_is_shown(pages):
    first = part(pages["own error"], "first")
    assert "NameError: name 'y' is not defined" in first
    assert "Cell 3, line 2" in first
    assert "Failed check: half" in first


def test_an_overwritten_answer_has_both_places(pages):
    expected = (
        "Cell 5, line 2 This replaces an earlier third: Cell 4, line 1 def third(x): return x"
    )
    assert expected in part(pages["overwritten"], "first")
    assert expected in part(pages["overwritten"], "exercise-third")


def test_an_accident_is_not_blamed_for_a_local_name_of_its_own(pages):
    assert "Cell 5, line 1 def third" in part(pages["local name"], "first")
    assert "Look here too: Cell 1, line 1" in words(pages["local name"])


def test_a_placeholder_is_called_empty(pages):
    assert "still empty" in part(pages["stub"], "first")


def test_a_function_that_returns_text_is_not_called_empty(pages):
    assert "double(2) is '<b>4</b>', but should be 4." in part(pages["text"], "first")
    assert "<b>4" not in pages["text"]


def test_a_forgotten_import_is_one_mistake(pages):
    first = part(pages["no import"], "first")
    assert "defined or imported it" in first
    # Only hidden tests use `third`.
    assert first.endswith("double half Points lost in these exercises: 8")


@pytest.mark.parametrize(
    ("name", "line"), [("wrong helper", "return x + 1 + by"), ("shadowed", "third = abs or third")]
)
def test_the_wrong_line_is_shown_when_it_is_outside_the_answer(pages, name, line):
    assert line in part(pages[name], "first")


def test_a_harmless_accident_is_linked_near_the_top_and_shows_no_path_of_ours(pages):
    top, _, listing = words(pages["harmless"]).partition("Your code")
    assert re.findall(r"cost you no points.*?: (.*?) ✓", top) == ["Cell 5, line 3"]
    assert "RuntimeWarning: Mean of empty slice" in listing
    assert "(numpy/__init__.py)" in listing
    assert "site-packages" not in listing


def test_any_text_can_be_searched_for_definitions():
    pieces = ["def f(", "class f", "f", " = ", "g", "import ", "from ", "*", "if ", " as ", "@"]
    pieces += [*"():#'\n\n\n", "    ", '"""', "...", "\r", "\f"]
    generator = random.Random(1)
    for _ in range(1000):
        source = "".join(generator.choices(pieces, k=generator.randrange(25)))
        error = Incident("error", 2, verbatim(""), "NameError: name 'g' is not defined")
        code = StudentCode([Cell(1, "code", source, incidents=[error])])
        causes = filter(None, [code.why_undefined("f"), *code.broken_behind(["f"])])
        for snippet in (*code.definitions("f.f"), *(each.snippet for each in causes)):
            assert source.split("\n")[snippet.line - 1].startswith(snippet.lines[0])
