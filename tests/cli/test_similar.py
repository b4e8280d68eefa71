"""`grader similar`, and its page in Chromium."""

import pytest

from benchmarks.similarity import record
from grader.assignment import load_assignment
from grader.comparing import alike_work
from grader.gradebook.database import Database
from grader.gradebook.grades import Gradebook
from tests.browser import new_page
from tests.classes import TEN, make_course, succeed, write
from tests.forks import run_forked
from tests.support import notebook
from tests.test_similarity import WORK, honest

pytest_plugins = ["tests.browser"]

MARKUP = "<img src=x onerror=document.title='ran'><b id=planted>"


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    root = make_course(tmp_path_factory.mktemp("course"))
    files = {f"s{number}": {"hw.py": honest(number).encode()} for number in range(8)}
    copy = WORK.replace("seen = {}", f"seen = {{}}  # {MARKUP}").replace("total", "t")
    files[f"kim{MARKUP}"] = {f"{MARKUP}.ipynb": notebook("open('ran', 'w')", copy)}
    files["lee"] = {"hw.py": WORK.encode()}
    files["park"] = {"hw.pdf": b"%PDF-1.4"}
    record(root, "sums", files)
    return root


@pytest.mark.parametrize(
    ("language", "words"), [("en", "not a verdict"), ("ko", "판정이 아닙니다")]
)
def test_the_page_shows_a_pair_side_by_side_as_text(course, browser, language, words):
    printed = succeed(course, "similar", "--out", "out", "--lang", language)
    assert "Submissions compared: 10. Pairs listed: 1." in printed
    assert f"kim{MARKUP} and lee" in printed
    assert not (course / "ran").exists()
    with new_page(browser) as page:
        page.goto((course / "out" / "similar.html").as_uri())
        assert words in page.inner_text("main")
        assert "park" in page.text_content("details")
        assert page.locator("#planted, img, #too-plain").count() == 0
        left, right = page.locator(".sides:has(.cell)").first.locator(".cell").all()
        assert f"seen = {{}}  # {MARKUP}" in left.locator("mark").all_inner_texts()[2]
        assert "total -= limit % 13" in "".join(right.locator("mark").all_inner_texts())
        assert left.bounding_box()["y"] == right.bounding_box()["y"]
        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_ci_names_nobody(course):
    printed = succeed(course, "similar", "--out", "out", CI="true")
    assert "Pairs listed: 1" in printed
    assert "lee" not in printed


@pytest.mark.parametrize("out", ["mine", "mine/similar.html", "assignments/sums/out"])
def test_it_writes_over_nothing_of_the_users(course, out):
    write(course, {"mine/similar.html": "My notes"})
    run = run_forked("similar", "sums", "--out", out, cwd=course)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert (course / "mine/similar.html").read_text() == "My notes"


def test_a_short_assignment_accuses_nobody_and_only_the_attempt_that_counts_is_read(tmp_path):
    course = make_course(tmp_path)
    record(course, "sums", {student: {"hw.py": WORK.encode()} for student in "ab"})
    write(course, {f"class/{student}.py": TEN for student in "abcdef"})
    succeed(course, "grade", "class", "--out", "out")
    grades = (course / "out/results.json").read_bytes()
    assert "Pairs listed: 0" in succeed(course, "similar", "--out", "out")
    assert "too little distinctive code" in (course / "out/similar.html").read_text("utf-8")
    succeed(course, "grade", "class", "--out", "out")
    assert (course / "out/results.json").read_bytes() == grades


def test_students_who_share_an_attempt_are_compared_as_one(course):
    with Database(course) as database:
        book = Gradebook(database, load_assignment(course, "sums"))
        book.assignment.spec.max_group = 2
        book.set_groups([["lee", "s0"]], "ta")
        _, labels = alike_work(book, 1)
    assert [label for label in labels if "lee" in label or "s0" in label] == ["lee, s0"]
