"""Layout, Back and print, in Chromium and in Firefox."""

import re
import subprocess

import msgspec
import pytest

from grader.assignment import Assignment, Spec
from grader.exhibits import Grid
from grader.messages import verbatim
from grader.reports.files import write_class_files, write_student_pages
from grader.results import Grade, Result
from tests.browser import new_page
from tests.firefox import firefox_page
from tests.reports.grades import check, exercise

pytest_plugins = ["tests.browser"]

EXERCISES = [{"id": f"e{n}", "title": f"Exercise number{n}", "points": 77} for n in range(26)]
SPEC = msgspec.convert({"title": "Wide", "exercise": EXERCISES}, Spec)
ROW = ["0.3", "0.6", "-1", "array([0.1234…, -0.7654…])"]
GRID = Grid(list(map(verbatim, ["x1", "x2", "Expected", "Yours"])), [ROW], [0])
NAMES = {1: "Nguyễn Văn Đức", 2: "김예시", 3: "기예시"}


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def tab(request, tmp_path_factory):
    if request.param == "firefox":
        opened = firefox_page(tmp_path_factory.mktemp("profile"))
    else:
        opened = new_page(request.getfixturevalue("browser"))
    with opened as page:
        yield page


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    def student(number):
        exercises = {each.id: exercise(check(77)) for each in SPEC.exercises}
        exercises["e0"] = exercise(check(77, "failed", grid=GRID), hint="sum")
        exercises["e25"] = exercise(check(61), check(16, "failed"))
        attention = [verbatim(f"Reason {number}")] * (number < 35)
        result = Result(f"s{number:02}", "graded", exercises, attention=attention)
        return Grade(result, NAMES.get(number, ""))

    folder, grades = tmp_path_factory.mktemp("out"), list(map(student, range(80)))
    write_student_pages(folder, SPEC, grades[1], "en")
    write_class_files(folder, Assignment(folder, "wide", SPEC, ""), grades, "en")
    return folder


def visit(tab, path, width=1000):
    tab.set_viewport_size({"width": width, "height": 600})
    tab.goto("about:blank")  # A page that is only loaded again keeps its search.
    tab.goto(path.as_uri())


def each(tab, selector, value="it.textContent"):
    return tab.evaluate(f"[...document.querySelectorAll('{selector}')].map((it) => {value})")


def test_a_search_needs_no_accents_and_is_still_in_force_after_back(tab, out):
    visit(tab, out / "index.html")
    tab.fill("input", "기")
    assert each(tab, ".roll td:first-child") == ["s03"]
    tab.fill("input", "nguyen duc")
    tab.click(".roll th:nth-child(4) button")
    tab.click(".roll td a")
    assert each(tab, ".who bdi") == [NAMES[1], "s01"]
    tab.go_back()
    assert each(tab, "input", "it.value") == ["nguyen duc"]
    assert each(tab, ".roll td:first-child") == ["s01"]
    assert each(tab, "[aria-sort]") == ["Score"]


def test_the_header_and_the_ids_stay_in_view(tab, out):
    visit(tab, out / "index.html")
    each(tab, ".roll tr:nth-child(60) td:last-child", "it.scrollIntoView({block: 'end'})")
    is_seen = (
        "(({x, y, width, height}) => it.contains(document.elementFromPoint("
        "x + width / 2, y + height / 2)))(it.getBoundingClientRect())"
    )
    cells = ".roll th:last-child, .roll tr:nth-child(58) :is(td:first-child, td:nth-child(4))"
    assert each(tab, cells, is_seen) == [True, True, False]


def test_a_table_of_results_fits_a_small_phone(tab, out):
    visit(tab, out / "feedback/s01.html", 320)
    assert tab.evaluate("[innerWidth, document.documentElement.scrollWidth <= 320]") == [320, True]
    assert each(tab, ".scroll", "it.scrollWidth - it.clientWidth") == [0]


def test_what_needs_attention_is_shown_or_counted(tab, out):
    visit(tab, out / "index.html")
    assert each(tab, "#attention > ul", "it.scrollHeight - it.clientHeight") == [0]
    assert len(each(tab, "#attention > ul > li")) == 30
    assert each(tab, "#attention .more > summary") == ["Show 5 more"]


def test_paper_has_the_groups_names_every_column_and_a_header_on_each_sheet(tab, out):
    visit(tab, out / "index.html")
    command = ["pdftotext", "-layout", "-", "-"]
    text = subprocess.run(command, input=tab.pdf(), capture_output=True, check=True).stdout.decode()
    assert "Reason 34" in text
    assert "s79" in text.partition("Look at the sum.")[2].partition("Failed the check")[0]
    sheets = [sheet for sheet in text.split("\f") if re.search(r"s\d\d +Graded", sheet)]
    assert len(sheets) > 1
    assert all("Status" in sheet and "number25" in sheet for sheet in sheets)
    assert len(re.findall(r"(?m) 77 +61 *$", text)) == 80
