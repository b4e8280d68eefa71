"""Pages in real browsers: Chromium, and for layout, Back and print also Firefox."""

import re
import subprocess

import msgspec
import pytest

from grader.assignment import Assignment, Spec, load_assignment
from grader.exhibits import Grid
from grader.messages import verbatim
from grader.reports.feedback import Pages
from grader.reports.files import write_class_files, write_student_pages
from grader.results import Grade, Mark, Result
from tests.browser import new_page
from tests.firefox import firefox_page
from tests.reports.grades import assignment, check, exercise, grade
from tests.support import grade_all, make_course, notebook

pytest_plugins = ["tests.browser"]

MARKUP = "<img src=x onerror=document.title='ran'><b id=planted>\"'&amp;"
PAGES = ["index.html", f"staff/{MARKUP}.html", f"feedback/{MARKUP}.html"]
NESTED = "{" * 240 + "x" + "}" * 240
PROSE = f"""{MARKUP}

<script>document.title = 'ran'</script>

[link](https://example.invalid) <https://example.invalid> ![picture](picture.png) **bold**

$x^2 \\text{{<b id=planted>}} \\color{{red}} y$ $\\href{{https://example.invalid}}{{x}}$
${NESTED}$

``` "><b id=planted>
code
```
"""
COURSE = {
    "assignment.toml": """
        title = "Echo"
        packages = ["matplotlib.pyplot"]
        [[exercise]]
        id = "shout"
        points = 4
        defines = ["shout(word)"]
    """,
    "solution.py": "def shout(word):\n    return word.upper()  # SOLUTION_TEXT\n",
    "test_public.py": '''
        import pytest

        @pytest.mark.exercise("shout")
        def test_hello(student):
            """`shout` raises its voice."""
            assert student.shout("hello") == "HELLO"
    ''',
    "test_hidden.py": '''
        import pytest

        @pytest.mark.exercise("shout")
        @pytest.mark.parametrize("word", ["secret_one", "secret_two"])
        def test_any_word(student, word):
            """It works for any word."""
            assert student.shout(word) == word.upper(), "TEST_SOURCE"
    ''',
    "diagnoses.py": """
        import pytest
        from grader.exhibits import Exhibit

        @pytest.mark.exercise("shout")
        def show_answer(student, show):
            show(Exhibit({"en": f"It said {student.shout('hello')}."}))
    """,
}
ECHOES = {
    "prints": "print(word)",
    "warns": "import sys; print(word, file=sys.stderr)",
    "raises": "raise ValueError(word)",
    "returns": "return word",
    "remembers": "seen.append(word); return seen",
    "displays": "display(word)",
    "names_a_class": "return type(word, (), {})()",
    "names_an_exception": "raise type(word, (Exception,), {})()",
    "names_a_variable": "globals()[f'shout_{word}'] = 1",
    "exits": "raise SystemExit(word)",
    "plots": "word == 'hello' or (plt.title(word), plt.show())",
}


def markup_notebook():
    code = notebook(
        PROSE,
        f"# {MARKUP}\nprint({MARKUP!r})\n{MARKUP!r}",
        f"raise ValueError({MARKUP!r})",
        f"from IPython.display import HTML\nHTML({MARKUP!r})",
        "import matplotlib.pyplot as plt\nplt.plot([1, 2]);",
        f"def shout(word):\n    print({MARKUP!r})\n    raise KeyError({MARKUP!r} + '\\ud800\\0')",
    )
    return code.replace(b'"code"', b'"markdown"', 1)


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    course = make_course(tmp_path_factory.mktemp("course"), COURSE)
    start = "import matplotlib.pyplot as plt\nseen = []"
    files = {
        name: notebook(start, f"def shout(word):\n    {echo}") for name, echo in ECHOES.items()
    }
    files[MARKUP] = {"<b id=planted>.ipynb": markup_notebook()}
    results = grade_all(course, "demo", files)
    assert {result.status for result in results.values()} == {"graded"}
    assignment = load_assignment(course, "demo")
    grades = []
    for name, result in results.items():
        marks = {"shout": Mark(1, MARKUP)} if name == MARKUP else {}
        grades.append(Grade(result, MARKUP, marks, attention=[verbatim(MARKUP)]))
        write_student_pages(course / "out", assignment.spec, grades[-1], "en")
    write_class_files(course / "out", assignment, grades, "en", [verbatim(MARKUP)])
    return assignment.spec, results, course / "out"


@pytest.mark.parametrize("name", ECHOES)
def test_nothing_hidden_reaches_a_student_who_echoes_it(graded, name):
    spec, results, out = graded
    feedback = (out / f"feedback/{name}.html").read_text("utf-8")
    for shown in (feedback, Pages(spec, Grade(results[name]), "en").page("public")):
        assert not re.search("(?i)secret_|TEST_SOURCE|SOLUTION_TEXT|test_any_word|base64", shown)
    assert "It works for any word." in feedback
    assert "secret_one" in (out / f"staff/{name}.html").read_text("utf-8")


def test_students_markup_stays_text(browser, graded):
    requests = []
    # The page's own policy is the second line of defence. This is a test of the first.
    with new_page(browser, bypass_csp=True, offline=True) as tab:
        tab.on("request", lambda request: requests.append(request.url))
        for count, path in enumerate(PAGES, 1):
            tab.goto((graded[2] / path).as_uri())
            assert tab.title() != "ran"
            assert len(requests) == count
            planted = "#planted, main script, [onerror], .prose a, .prose img, [style], img[src=x]"
            assert tab.locator(planted).count() == 0
            assert tab.inner_text("main").count(MARKUP) >= 7


def test_a_failure_leads_to_its_line_and_the_plot_is_there(page, graded):
    page.goto((graded[2] / "index.html").as_uri())
    page.locator(".roll").get_by_role("link", name=MARKUP).click()
    page.get_by_role("link", name="Cell 6, line 3").first.click()
    assert "raise KeyError" in page.inner_text("li:target")
    assert "KeyError" in page.inner_text("li:target .incident")
    assert "ValueError" in page.inner_text("#c3-1 .incident")
    assert page.locator(".outputs img").evaluate("image => image.naturalWidth") > 100
    assert page.inner_text(".prose strong") == "bold"
    assert page.locator(".prose msup").count() == 1


def test_pages_fit_a_phone_and_follow_dark_mode_except_on_paper(page, graded):
    page.set_viewport_size({"width": 320, "height": 600})
    for path in PAGES:
        page.goto((graded[2] / path).as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") == 320
    assert page.locator("script").count() == 0
    backgrounds = []
    for media in ("screen", "print"):
        page.emulate_media(media=media, color_scheme="dark")
        backgrounds.append(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert backgrounds == ["rgb(20, 22, 26)", "rgb(255, 255, 255)"]


def test_a_class_of_3000_can_be_searched_and_sorted(page, tmp_path):
    def student(number):
        mean = exercise(check(4, "failed"), hint="sum") if number % 3 else exercise(check(4))
        return grade(f"s{number}", mean=mean)

    rows = [*map(student, range(2999)), Grade(Result("last", "grader_error"))]
    rows[2500].name = "김예시"
    rows[2500].marks = {"mean": Mark(0, ""), "spread": Mark(5.5, "")}
    write_class_files(tmp_path, assignment(tmp_path), rows, "en")
    page.goto((tmp_path / "index.html").as_uri())
    ids = page.locator(".roll tbody td:first-child")
    assert ids.count() == 200
    assert page.inner_text("#mistakes summary").split("\n")[0] == "1999"
    assert page.inner_text("#attention a") == "last"
    page.locator(".roll th button", has_text="Score").click()
    assert ids.all_inner_texts()[:3] == ["last", "s2500", "s1"]
    page.fill("input", "예시")
    assert ids.all_inner_texts() == ["s2500"]
    assert ids.locator("a").get_attribute("href") == "staff/s2500.html"
    page.fill("input", "s1")
    page.click(".tools button")
    assert ids.count() == 1111


# Layout, Back and print.

EXERCISES = [{"id": f"e{n}", "title": f"Exercise number{n}", "points": 77} for n in range(26)]
SPEC = msgspec.convert({"title": "Wide", "exercise": EXERCISES}, Spec)
ROW = ["0.3", "0.6", "-1", "array([0.1234…, -0.7654…])"]
GRID = Grid(list(map(verbatim, ["x1", "x2", "Expected", "Yours"])), [ROW], [0])
NAMES = {1: "Nguyễn Văn Đức O’Mẫu", 2: "김예시", 3: "기, 예시"}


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
    for typed in ("기", "기예시"):
        tab.fill("input", typed)
        assert each(tab, ".roll td:first-child") == ["s03"]
    tab.fill("input", "nguyen duc o'm")
    tab.click(".roll th:nth-child(4) button")
    tab.click(".roll td a")
    assert each(tab, ".who bdi") == [NAMES[1], "s01"]
    tab.go_back()
    assert each(tab, "input", "it.value") == ["nguyen duc o'm"]
    assert each(tab, ".roll td:first-child") == ["s01"]
    assert each(tab, "[aria-sort]") == ["Score"]


def test_concerns_are_shown_or_counted_and_the_header_and_the_ids_stay_in_view(tab, out):
    visit(tab, out / "index.html")
    assert each(tab, "#attention > ul", "it.scrollHeight - it.clientHeight") == [0]
    assert len(each(tab, "#attention > ul > li")) == 30
    assert each(tab, "#attention .more > summary") == ["Show 5 more"]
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
