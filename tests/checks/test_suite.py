"""How tests become points, and what an author is told about a mistake in them."""

import pytest

from grader.assignment import load_assignment
from grader.errors import InputError
from tests.support import grade_all, make_course

SPEC = 'title = "t"\n[[exercise]]\nid = "f"\npoints = 6\ndefines = ["f(x)"]\n'


def a_test(
    name="test_f",
    mark='exercise("f")',
    arguments="student",
    body="assert student.f(1) == 2",
    doc='"Doc."',
):
    return f"import pytest\n@pytest.mark.{mark}\ndef {name}({arguments}):\n    {doc}\n    {body}\n"


def a_method(definition):
    return (
        "import pytest, unittest\n@pytest.mark.exercise('f')\n@pytest.mark.usefixtures('student')\n"
        f"class TestF(unittest.TestCase):\n    {definition}\n"
    )


def grade(tmp_path, files, answer="def f(x): return 2 * x"):
    course = make_course(tmp_path, {"assignment.toml": SPEC, **files})
    return grade_all(course, "demo", {"kim": answer})["kim"]


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "has no tests"),
        ({"test_public.py": "def test(:"}, "assignments/demo/test_public.py, line 1: SyntaxError"),
        ({"test_hidden.py": "\nimport nope"}, "test_hidden.py, line 2: ModuleNotFoundError"),
        (
            {"test_public.py": a_test(), "conftest.py": "1 / 0"},
            "conftest.py, line 1: ZeroDivisionError",
        ),
        (
            {"test_public.py": a_test(mark='exercise("g")')},
            "test_f (exercise 'g') is for no tested exercise",
        ),
        ({"test_public.py": a_test(mark='excercise("f")')}, "excercise"),
        (
            {"test_public.py": a_test(mark='exercise("f", points=2)')},
            "worth 6, but its tests' points add up to 2",
        ),
        ({"test_public.py": a_test(arguments="studnet")}, "'studnet', which is no fixture"),
        ({"test_public.py": a_test(arguments="")}, "everyone would pass"),
        (
            {"test_public.py": a_test(), "diagnoses.py": a_test("diagnose_f", doc="")},
            "has no docstring",
        ),
        ({"test_public.py": a_test() * 2}, "test_f is defined 2 times"),
        ({"test_public.py": a_test(), "test_more.py": ""}, "test_more.py is never run"),
        ({"test_public.py": a_method("async def test_f(self): pass")}, "is async"),
        (
            {"test_public.py": a_method("@unittest.expectedFailure\n    def test_f(self): pass")},
            "is expected to fail",
        ),
        ({"test_public.py": a_method("def test_f(self): pass\n    " * 2)}, "defined 2 times"),
        ({"test_public.py": a_test(body="assert (student.f, 'why')")}, "is always true"),
        ({"test_public.py": a_test(body="return student.f(1) == 2")}, "returns its verdict"),
        (
            {"test_public.py": a_test() + "class More:\n    def test_g(self, student): pass"},
            "test_g is never run",
        ),
        ({"test_public.py": ""}, "exercise 'f' has no test"),
    ],
)
def test_a_mistake_in_the_tests_is_one_line_with_its_place(tmp_path, files, words):
    with pytest.raises(InputError) as error:
        grade(tmp_path, files)
    assert words in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (SPEC + "[", "Correct the TOML"),
        (SPEC.replace("points", "pionts"), "exercise 'f': Object contains unknown field `pionts`"),
        (SPEC.replace("6", "-6"), "exercise 'f': Expected `float` > 0"),
        (SPEC + SPEC.partition("\n")[2], "2 exercises have the id 'f'"),
        (SPEC.replace("f(x)", "my f"), "no Python name"),
        ('packages = ["nope"]\n' + SPEC, "'nope' is not installed"),
        (SPEC + "[tables.t]\nrows = [[0, 0], [1, 1, 1]]", "row 2 has 3 values"),
        (SPEC + "[tables.t]\nrows = [[0, 1], [1, 1]]", "needs exactly two"),
        (SPEC + '[deadline]\nat = 2027-03-01T23:59:00\ntimezone = "Seoul"', "no time zone"),
    ],
)
def test_a_mistake_in_the_spec_names_the_file_and_the_cure(tmp_path, spec, words):
    with pytest.raises(InputError, match=r"^assignments/demo/assignment\.toml: ") as error:
        load_assignment(make_course(tmp_path, {"assignment.toml": spec}), "demo")
    assert words in str(error.value)


def test_points_go_only_to_tests_that_ran_and_passed(tmp_path):
    hidden = (
        a_test("test_own", mark='exercise("f", points=3)')
        + a_test("test_wrong", body="assert student.f(1) == 5")
        + a_test("test_skips", body="pytest.skip()")
        + a_test("test_removed", mark='skipif(True, reason="")\n@pytest.mark.exercise("f")')
    )
    exercise = grade(tmp_path, {"test_public.py": a_test(), "test_hidden.py": hidden}).exercises[
        "f"
    ]
    assert [(each.points, each.outcome) for each in exercise.checks] == [
        (1, "passed"),
        (3, "passed"),
        (1, "failed"),
        (1, "failed"),
    ]
    assert (exercise.score, exercise.outcome) == (4, "failed")


@pytest.mark.parametrize(
    "body", ["student.f(undefined)", "len(student.f(1))", "return bool(student.f(1) == 5)"]
)
def test_a_broken_test_is_no_students_zero(tmp_path, body):
    result = grade(
        tmp_path, {"test_public.py": a_test(body=body), "solution.py": "def f(x): return 2 * x"}
    )
    assert (result.status, result.score) == ("grader_error", None)
    assert result.attention


@pytest.mark.parametrize(
    "body",
    [
        "return False",
        "yield",
        "with self.subTest(): undefined",
        "self.addCleanup(lambda: undefined)",
    ],
)
def test_a_broken_unittest_method_gives_no_grade(tmp_path, body):
    result = grade(tmp_path, {"test_public.py": a_method(f"def test_f(self):\n        {body}")})
    assert (result.status, result.score) == ("grader_error", None)


@pytest.mark.parametrize("set_up", ["assert 1 == 2", "pytest.importorskip('not_installed')"])
def test_a_set_up_that_fails_for_the_solution_too_is_nobodys_zero(tmp_path, set_up):
    test = f"@classmethod\n    def setUpClass(cls): {set_up}\n    def test_f(self): pass"
    result = grade(tmp_path, {"test_public.py": a_method(test), "solution.py": "f = abs"})
    assert (result.status, result.score) == ("grader_error", None)


def test_an_answer_that_trips_a_sound_test_fails_and_is_flagged(tmp_path):
    files = {
        "test_public.py": a_test(body="assert student.f(1) - 2 == 0"),
        "solution.py": "f = lambda x: 2",
    }
    result = grade(tmp_path, files, "def f(x): print(2)")
    assert (result.status, result.score) == ("graded", 0)
    assert "test_public.py, line 5: TypeError" in result.attention[0]["en"]
    assert result.exercises["f"].checks[0].failure.printed == "2\n"


def test_a_broken_diagnosis_changes_no_grade(tmp_path):
    diagnoses = a_test("diagnose_broken", body="undefined") + a_test(
        "diagnose_same", body="assert student.f(1) == 1", doc='"""Unchanged.\n\n    ko: 그대로."""'
    )
    result = grade(
        tmp_path, {"test_public.py": a_test(), "diagnoses.py": diagnoses}, "f = lambda x: x"
    )
    assert (result.status, result.score) == ("graded", 0)
    assert [hint.text for hint in result.exercises["f"].hints] == [
        {"en": "Unchanged.", "ko": "그대로."}
    ]
    assert "NameError" in result.attention[0]["en"]
