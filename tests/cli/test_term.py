"""Late days, extra credit, extensions and totals, by command."""

import json
from xml.etree import ElementTree

import pytest

from tests import classes
from tests.browser import new_page
from tests.classes import DEADLINE, FOUR, SIX, TEN, column, edit, scores, succeed, write
from tests.forks import run_forked
from tests.service import serving

pytest_plugins = ["tests.browser"]

BONUS = '[[exercise]]\nid = "third"\npoints = 2\ndefines = ["third(x)"]\nextra_credit = true\n'
BONUS_TEST = '''
@pytest.mark.exercise("third")
def test_third(student):
    """`third` gives a third."""
    assert student.third(6) == 2
'''
THIRD = "def third(x):\n    return x / 3\n"
WORK = {
    "ann_1_11_hw.py": TEN + THIRD,
    "bob_2_12_hw.py": TEN,
    "cy_LATE_3_13_hw.py": SIX,
    "di_4_14_hw.py": FOUR + THIRD,
}
ROSTER = "Student,ID,SIS User ID,Section\n" + "".join(
    f"{name},{number},{id},A\n"
    for number, (id, name) in enumerate(
        {"ann": "Ann", "bob": "=1+1", "cy": "Cy", "di": "Di", "ed": "<b>Ed</b>"}.items(), 1
    )
)


def totals(course, *arguments):
    return run_forked("totals", *arguments, cwd=course)


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    deadline = DEADLINE.replace("2027", "2020") + "assumed_days_late = 2\n"
    root = classes.make_course(tmp_path_factory.mktemp("term"), BONUS + deadline)
    write(root / "assignments/sums", {"test_public.py": classes.TESTS + BONUS_TEST})
    write(root, {"solutions/sums/solution.py": TEN + THIRD, "roster.csv": ROSTER})
    classes.write_zip(root / "canvas.zip", WORK)
    succeed(root, "grade", "canvas.zip", "--roster", "roster.csv", "--out", "out")
    return root


def feedback(course, student):
    return (course / f"out/feedback/{student}.html").read_text("utf-8")


def test_extra_credit_adds_to_the_score_and_not_to_the_maximum(course):
    results = json.loads((course / "out/results.json").read_bytes())
    assert results["max_score"] == 10
    assert scores(course / "out") == {"ann": 12, "bob": 10, "cy": 4.8, "di": 6, "ed": 0}
    exercises = results["students"][0]["exercises"]
    assert [each["extra_credit"] for each in exercises.values()] == [False, False, True]
    assert "<strong>12</strong> / 10" in feedback(course, "ann")
    assert "Every exercise is right" in feedback(course, "ann")


def test_the_class_page_shows_what_late_work_lost(course):
    assert (course / "out/index.html").read_text("utf-8").count(">late −20%<") == 1


def test_leaving_extra_credit_out_is_no_failure(course):
    assert "Every required exercise is right" in feedback(course, "bob")
    assert "Extra credit: third" in feedback(course, "bob")
    assert "Fix this first" not in feedback(course, "bob")
    suite = ElementTree.parse(course / "out/junit.xml").find("testsuite[@name='bob']")
    assert (suite.get("failures"), suite.get("skipped")) == ("0", "1")


def test_min_score_may_ask_for_extra_credit(course):
    run = run_forked("grade", "sums", "--out", "out", "--min-score", 13, cwd=course)
    assert "from 0 to 12" in run.stderr


def test_the_starter_names_extra_credit(course):
    succeed(course, "release", "--out", "release")
    starters = [path.read_text("utf-8") for path in (course / "release").rglob("*.py")]
    assert any("Extra credit: third (points: 2)" in each for each in starters)


def test_an_edit_to_the_course_file_rewrites_the_pages_and_regrades_nothing(course):
    write(course, {"assignments/course.toml": "late_days = 3"})
    try:
        said = succeed(course, "grade", "--out", "out")
        assert "0 graded now" in said
        assert "the late penalty (1): cy 4.8 -> 6" in said
        assert "used here: 2. Left after this assignment: 1." in feedback(course, "cy")
        assert "used here: 0. Left after this assignment: 3." in feedback(course, "ann")
        assert totals(course, "--out", "days").returncode == 0
        assert column(course / "days/totals.csv", "late_days_left") == list("33133")
    finally:
        (course / "assignments/course.toml").unlink()
    succeed(course, "grade", "--out", "out")
    assert "Late days" not in feedback(course, "ann")


def test_totals_are_a_sheet_and_a_page(course, browser):
    run = totals(course, "--out", "out", "--lang", "ko")
    assert run.returncode == 0, run.stderr
    assert column(course / "out/totals.csv", "total") == ["120", "100", "48", "60", "0"]
    assert column(course / "out/totals.csv", "name")[1] == "'=1+1"
    with new_page(browser, viewport={"width": 375, "height": 700}) as page:
        page.goto((course / "out/totals.html").as_uri())
        page.get_by_role("button", name="총점 %").click()
        assert page.locator("tbody td:nth-child(2)").all_inner_texts()[:2] == ["<b>Ed</b>", "Cy"]
        assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_an_outdated_grade_leaves_the_total_empty(course):
    tests = course / "assignments/sums/test_public.py"
    edit(tests, "a third.", "one third.")
    try:
        run = totals(course, "--out", "outdated")
    finally:
        edit(tests, "one third.", "a third.")
    assert run.returncode == 1
    assert "Run `grader grade` for it (4): ann, bob, cy, di" in run.stdout
    assert column(course / "outdated/totals.csv", "total") == ["", "", "", "", "0"]


@pytest.mark.parametrize("name", ["totals.csv", "totals.html"])
def test_totals_replace_only_their_own_files(course, tmp_path, name):
    assert [totals(course, "--out", tmp_path).returncode for _ in range(2)] == [0, 0]
    write(tmp_path, {name: "mine"})
    assert "Grader did not write" in totals(course, "--out", tmp_path).stderr
    assert (tmp_path / name).read_text() == "mine"


def test_verify_checks_the_course_file(tmp_path):
    course = write(classes.make_course(tmp_path), {"assignments/course.toml": "late_day = 3"})
    run = run_forked("verify", "sums", cwd=course)
    assert (run.returncode, "Write late_days = 3" in run.stderr) == (2, True)


def test_an_extension_needs_no_deadline_and_says_when_it_shortens_one(tmp_path):
    course = classes.make_course(tmp_path)
    assert "due Fri 2027-03-19 18:00" in succeed(course, "extend", "ann", "2027-03-19 18:00")
    assert "shortens" not in succeed(course, "extend", "ann", "2027-03-20 18:00")
    assert "that ran to 2027-03-20 18:00" in succeed(course, "extend", "ann", "2027-03-18 18:00")
    assert succeed(course, "extend", "ann", "--clear") == "ann: no deadline\n"


def test_the_service_follows_the_course_file_without_a_restart(tmp_path):
    course = serving.make_course(tmp_path)
    edit(course / "assignments/sums/assignment.toml", "2999", "2020")
    with serving.serving(course) as served:
        submission = served.hand_in("s01", TEN)
        assert served.grades()["s01"]["score"] == 0
        assert "costs 100% of the score" in served.get("s01", "/assignments/sums").text
        write(course, {"assignments/course.toml": "late_days = 100000"})
        assert served.grades()["s01"]["score"] == 10
        assert "Late days used here" in served.get("s01", "/assignments/sums").text
        late_days = served.result("Ann", submission)["late_days"]
        assert late_days["used"] + late_days["left"] == 100_000

        write(course, {"assignments/course.toml": "late_days = "})
        assert "assignments/course.toml" in served.get("Ann", "/staff/sums").text
        assert served.result("s01", served.hand_in("s01", SIX))["late"]
