"""A written answer that is there reaches a person, however it is broken."""

import pytest

from grader.assignment import load_assignment
from grader.reports.feedback import feedback_page
from grader.results import Grade
from tests.support import grade_all, make_course, notebook

SPEC = """
    title = "Why"
    [[exercise]]
    id = "two"
    points = 1
    defines = ["two"]
    [[exercise]]
    id = "why"
    points = 2
    manual = true
    defines = ["reason"]
"""
TESTS = """
    import pytest
    @pytest.mark.exercise("two")
    def test_two(student):
        assert student.two == 2
"""
STUB = 'reason = """\n\n"""'
BROKEN = {
    "stray_quote": notebook("two = 2", "reason = 'It's because of overfitting'"),
    "never_closed": notebook("two = 2", 'reason = """\nbecause of overfitting\n""'),
    "no_quotes": notebook("two = 2", "reason = because of overfitting"),
    "below_the_stub": notebook("two = 2", STUB + "\nbecause of overfitting"),
    "closed_early": notebook("two = 2", 'reason = """I said"""\nbecause of overfitting\n"""'),
    "misnamed": notebook("two = 2", 'Reasons = "because of overfitting"'),
    "raises": notebook("two = 2", 'reason = f"{because} of overfitting"'),
    "script": 'two = 2\nreason = "I think\nit is because of overfitting"\n',
}
BLANK = {
    "stub": notebook("two = 2", STUB + "\nprint(two)"),
    "none": notebook("two = 2", "reason = None  # Write here."),
    "stub_by_an_error": notebook(STUB + "\ntwo = 2\nprint(three)"),
    "absent": notebook("two = 2"),
}


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    files = {"assignment.toml": SPEC, "test_public.py": TESTS}
    return make_course(tmp_path_factory.mktemp("course"), files)


@pytest.fixture(scope="module")
def results(course):
    sound = notebook("two = 2", 'reason = "It overfits."\nprint(three)')
    return grade_all(course, "demo", BROKEN | BLANK | {"sound": sound})


@pytest.mark.parametrize("student", BROKEN)
def test_a_broken_answer_awaits_a_mark(course, results, student):
    grade = Grade(results[student])
    assert (grade.awaiting_marks, grade.earned) == (["why"], 1)
    page = feedback_page(load_assignment(course, "demo").spec, grade, "en")
    assert "overfitting" in page.partition('class="written"')[2].partition("</section>")[0]


@pytest.mark.parametrize("student", BLANK)
def test_a_blank_answer_awaits_nobody(results, student):
    assert Grade(results[student]).awaiting_marks == []


def test_a_sound_answer_is_shown_as_its_text(results):
    assert results["sound"].exercises["why"].written == "It overfits."
