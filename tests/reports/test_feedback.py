"""What a feedback page says, to whom, and in how much room."""

import html
import random
import re
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from grader.exhibits import Exhibit, Grid
from grader.messages import verbatim
from grader.reports.feedback import Pages, feedback_page
from grader.reports.listing import highlight
from grader.results import Cell, Grade, Incident, Mark, Output, Place, Result
from tests.reports.grades import SPEC, check, exercise, grade, words


def feedback(student):
    return words(feedback_page(SPEC, student, "en"))


def first_thing(student):
    page = feedback_page(SPEC, student, "en")
    return re.findall(r"#exercise-(\w+)", re.search(r'(?s)id="first".*?</section>', page)[0])


def wrong(points, **options):
    return exercise(check(points, "failed"), **options)


def test_the_costliest_mistake_comes_first():
    assert first_thing(grade(mean=wrong(4), spread=wrong(6))) == ["spread"]


def test_a_mistake_that_we_can_explain_comes_before_a_slightly_costlier_one():
    assert first_thing(grade(mean=wrong(4, hint="sum"), spread=wrong(6))) == ["mean"]


def test_one_mistake_in_two_exercises_counts_as_one():
    shared = {"mean": wrong(4, hint="print"), "mode": wrong(4, hint="print")}
    assert first_thing(grade(**shared, spread=wrong(6, hint="root"))) == ["mean", "mode"]


def test_work_that_was_tried_comes_before_work_that_was_not():
    assert first_thing(grade(mean=wrong(4), spread=exercise(check(6, "missing")))) == ["mean"]


def test_with_nothing_working_the_first_exercise_comes_first():
    assert first_thing(grade(mean=wrong(4), mode=wrong(4), spread=wrong(6))) == ["mean"]


@pytest.mark.parametrize(("line", "blamed"), [(1, False), (3, True)])
def test_an_error_is_blamed_only_for_the_definition_that_it_is_in(line, blamed):
    incident = Incident("syntax", line, verbatim("Close the bracket."))
    cell = Cell(1, "code", "print(\ndef spread(values):\n    return (", incidents=[incident])
    student = grade(cells=[cell], spread=exercise(check(6, "missing")))
    assert ("Fix this first Close the bracket." in feedback(student)) == blamed


@pytest.mark.parametrize(("outcome", "empty"), [("missing", True), ("passed", False)])
def test_a_file_is_called_empty_only_when_no_test_found_anything(outcome, empty):
    nothing = exercise(check(4, "missing"))
    spread = exercise(check(3, "missing"), check(3, outcome))
    page = feedback(grade(mean=nothing, mode=nothing, spread=spread))
    assert ("We found no answers" in page) == empty


def test_a_notebook_shows_the_answers_cell_with_its_errors_and_not_what_later_cells_did():
    error = Incident("error", 3, verbatim("Advice."), "ZeroDivisionError")
    cells = [
        Cell(1, "code", "mean = [0]\nfor i in [0]:\n    mean[i] = 1 / i", incidents=[error]),
        Cell(2, "code", "mean = 'later'"),
    ]
    student = grade(cells=cells, mean=replace(wrong(4), answer_cells=[1]))
    top = feedback(student).partition("Your code")[0]
    assert "mean[i] = 1 / iAdvice. ZeroDivisionError" in top
    assert "later" not in top


def test_checks_that_failed_alike_come_together_and_say_why_once():
    def raised(reason):
        return check(1, "failed", reason, place=Place(1, 2), error="KeyError: 0")

    checks = raised("On one."), check(2, "failed", "Too low."), raised("On two.")
    page = feedback(grade(mean=exercise(*checks))).rpartition("The mean")[2]
    assert re.findall(r"On \w+|Too low|see above", page)[:3] == ["On one", "see above", "Too low"]


def test_marks_lateness_and_second_tries_are_explained():
    second_try = exercise(replace(check(4), note=verbatim("It works with a right `mean`.")))
    student = replace(
        grade(mean=wrong(4), mode=second_try, written="Outliers."),
        marks={"mean": Mark(3, "Only a slip.")},
        submitted_at=datetime(2027, 3, 1, 16, 30, tzinfo=UTC),
        late=True,
        penalty_percent=10,
    )
    student.result.notes.append(verbatim("We graded `work.ipynb`."))
    page = feedback(student)
    for expected in (
        "11.7 / 20",
        "2027-03-02 01:30 KST",
        "You earned 13, and a late penalty of 10% leaves 11.7",
        "Set by your TA (the tests gave 0) Only a slip.",
        "may rise by up to 6",
        "Outliers. Your TA will read and mark this answer.",
        "It works with a right mean.",
        "We graded work.ipynb.",
    ):
        assert expected in page
    assert "Fix this first" not in page


def test_the_graders_fault_is_not_shown_as_a_score():
    page = feedback(Grade(Result("1", "grader_error", attention=[verbatim("Traceback")])))
    assert "not your fault" in page
    assert "/ 20" not in page
    assert "Traceback" not in page


def test_only_staff_see_hidden_failures_and_attention():
    hidden = check(4, "failed", "SECRET input", hidden=True, place=Place(1, 2), printed="SECRET")
    student = replace(grade(mean=exercise(hidden)), attention=[verbatim("SECRET doubt")])
    assert not re.search(
        'SECRET|test_hidden|href="#c1-2|class="(incident|raised)',
        feedback_page(SPEC, student, "en"),
    )
    for detail in ("SECRET input", "SECRET doubt", "test_hidden.py::test_it", "Cell 1, line 2"):
        assert detail in words(Pages(SPEC, student, "en").page("staff"))


def test_public_results_are_the_same_whatever_hidden_tests_found():
    def page(outcome):
        mean = exercise(check(1, "failed"), check(3, outcome, hidden=True), hint="sum")
        mean.exhibits.append(Exhibit(verbatim("The answer")))
        mode = exercise(check(4, outcome, hidden=True))
        return Pages(SPEC, grade(mean=mean, mode=mode), "en").page("public")

    assert page("passed") == page("failed")
    assert "Look at the sum." in words(page("passed"))
    assert "def mean(values)" in words(page("passed"))
    assert not re.search(r"The answer|\d / \d|−\d|Points", words(page("passed")))


def test_a_blank_written_answer_is_pointed_out_while_it_can_still_be_written():
    blank, written = (Pages(SPEC, grade(written=each), "en") for each in (" ", "Because."))
    assert "no complete answer yet" in words(blank.page("public"))
    assert "Good work" not in words(blank.page("public"))
    assert "Good work" in words(written.page("public"))


@pytest.mark.parametrize(
    "source",
    [
        "|<b>" * 400 + "\n" + "|-" * 400 + "\n" + "a\n" * 700,
        ("$\\newcommand{\\a}{" + "x" * 300 + "}" + "\\a" * 15 + "$ <b>") * 10,
    ],
    ids=["table", "macros"],
)
def test_markdown_that_would_swell_is_shown_as_typed(source):
    page = feedback_page(SPEC, grade(cells=cells(1, "markdown", source)), "en")
    assert f"<pre>{html.escape(source)}</pre>" in page


def cells(count, kind="code", source="x = 1", **parts):
    return [Cell(number, kind, source, **parts) for number in range(1, count + 1)]


LONG = "<가&" * 5000
INCIDENT = Incident("error", 1, verbatim(LONG), LONG)
GRID = Grid([verbatim(LONG)] * 8, [[LONG] * 8] * 100, [99])


@pytest.mark.parametrize(
    "student",
    [
        grade(cells=cells(1, source="if 1: '<'\n" * 50_000)),
        grade(cells=cells(1, source="1<" * 300_000)),
        grade(cells=cells(5000)),
        grade(cells=cells(500, incidents=[INCIDENT] * 20)),
        grade(cells=cells(50, outputs=[Output("stdout", "<<<<\n" * 999)] * 200)),
        grade(cells=cells(300, "markdown", "$x^2$ " * 2000)),
        grade(cells=cells(9, "markdown", "|a" * 70 + "\n" + "|-" * 70 + "\n" + "|a\n" * 50)),
        grade(
            cells=cells(300, source=LONG, incidents=[INCIDENT], outputs=[Output("value", LONG)]),
            written=LONG * 20,
            mean=exercise(*(check(1, "failed", f"{n}{LONG}", printed=LONG) for n in range(300))),
            mode=exercise(check(4, "failed", grid=GRID)),
        ),
    ],
    ids=["lines", "line", "cells", "errors", "output", "maths", "table", "everything"],
)
def test_a_page_is_under_200_kb_and_says_that_it_was_cut(student):
    for page in (feedback_page(SPEC, student, "en"), Pages(SPEC, student, "en").page("staff")):
        assert len(page.encode()) < 200_000
        assert re.search("left out|…", words(page))


def test_one_huge_exercise_leaves_room_for_the_others_and_for_the_code():
    huge = exercise(*(check(1, "failed", f"{n}{LONG}", grid=GRID) for n in range(300)))
    page = feedback(grade(mean=huge, spread=exercise(check(6, "failed", "Too narrow."))))
    assert "more left out" in page
    assert "Too narrow." in page.rpartition("The spread")[2]
    assert "def mean(values)" in page


def test_an_error_far_down_a_long_file_is_still_shown_at_its_line():
    incident = Incident("error", 30_001, verbatim("Define it first."), "NameError")
    cell = Cell(1, "code", "x = 1\n" * 30_000 + "print(y)", incidents=[incident])
    assert "print(y)Define it first. NameError" in feedback(grade(cells=[cell]))


def test_a_formula_with_a_macro_that_can_multiply_text_is_shown_as_typed():
    formula = r"\def\a#1{#1#1}\a{\a{x}}"
    assert formula in feedback(grade(cells=cells(1, "markdown", f"${formula}$")))


def test_colouring_changes_no_character_and_no_tag_spans_lines():
    pieces = [*"\"'\\\n#<>& 1.é(", '"""', "'''", "def ", "class", "if", "x", "&lt;", "\n"]
    generator = random.Random(1)
    for _ in range(2000):
        source = "".join(generator.choices(pieces, k=generator.randrange(30)))
        lines = [re.sub(r'<span class="\w">([^<]*)</span>', r"\1", n) for n in highlight(source)]
        assert "<" not in "".join(lines)
        assert html.unescape("\n".join(lines)) == source


def test_colours_follow_pythons_tokens():
    [line] = highlight("def iffy(x1): return '#' if x1 else 2.5  # or 'not'")
    assert re.findall(r'class="(\w)">([^<]*)', line) == [
        *[("k", "def"), ("d", "iffy"), ("k", "return"), ("s", "'#'"), ("k", "if")],
        *[("k", "else"), ("n", "2.5"), ("c", "# or 'not'")],
    ]
