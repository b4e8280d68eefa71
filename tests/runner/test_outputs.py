"""Tables on the pages and in the executed notebook, and what hostile HTML can do to them."""

import json
import random
import re
from html.parser import HTMLParser

import nbformat
import pytest
from markdown_it import MarkdownIt

from grader.runner.outputs import clean_html
from tests.classes import make_course, succeed
from tests.support import notebook

pytest_plugins = ["tests.browser"]

ALLOWED = {
    "table",
    "caption",
    "thead",
    "tbody",
    "tfoot",
    "tr",
    "th",
    "td",
    "p",
    "br",
    "pre",
    "code",
    "b",
    "strong",
    "i",
    "em",
    "sub",
    "sup",
}
HOSTILE = [
    "<script>window.ran = 1</script><table><tr><td>x</td></tr></table>",
    "<img src=x onerror='window.ran = 1'>words",
    "<style>main { display: none }</style><link rel=stylesheet href=x>words",
    "</div></div></section></main><div class='callout good' id=first style='position:fixed;inset:0'>A+</div>",
    "<table class=strip><tr><td colspan=1000000 rowspan=x onclick='window.ran = 1' bgcolor=red>x",
    "<a href='javascript:window.ran = 1'>words</a><form><input autofocus onfocus='window.ran = 1'>",
    "<svg onload='window.ran = 1'></svg><iframe srcdoc=x></iframe><dialog open>words</dialog>",
    "<math><mtext><table><mglyph><style><!--</style><img title='--&gt;&lt;img src=x onerror=ran=1&gt;'>",
    "<meta http-equiv=refresh content=0><base href=x><plaintext>words\u202e",
    "".join(f"<p><b a={n}></p>" for n in range(300)) + "<p>x</p>" * 300,
]
PROSE = (
    "# Title\n\n<script>ran = 1</script>\n\n<img src=x onerror='ran = 1'> [a](javascript:ran=1) "
    "![b](https://example.invalid/b.png) [c] <javascript:ran=1> [d](https://example.invalid/) $a<b$\n\n"
    "[c]: java&#115;cript:ran=1"
)
SHOW = "from IPython.display import HTML, Javascript, Markdown, SVG\n"


class Markup(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))


def assert_is_inert(html):
    for tag, attributes in Markup(html).tags:
        assert tag in ALLOWED and attributes.keys() <= {"colspan", "rowspan"}
        assert all(int(span) < 100 for span in attributes.values())


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    course = make_course(tmp_path_factory.mktemp("course"))
    hostile = json.loads(
        notebook(
            SHOW + f"for each in {HOSTILE!r}: display(HTML(each))",
            "display(Javascript('ran = 1'), Markdown('<script>ran = 1</script>'), SVG('<svg/>'))",
            "raise ValueError('<script>ran = 1</script>')",
        )
    )
    hostile["cells"].append({"cell_type": "markdown", "source": PROSE})
    work = {
        "hostile": json.dumps(hostile).encode(),
        "tables": notebook(
            "import pandas as pd\nframe = pd.DataFrame({'이름': ['<b>', 'y'], 'n': [1, 2]})\nframe",
            "pd.DataFrame([range(100)])",
            "frame.style.highlight_max('n')",
            "",
        ),
        "many": notebook(
            SHOW + "for n in range(150): display(HTML('<table>' + '<tr><td>&lt;&lt;&lt;' * 400))",
            "print('still kept')",
            "for n in range(50): display(n, display_id='same')\ndisplay('x' * 999, display_id='same', update=True);",
        ),
    }
    (course / "class").mkdir()
    for name, data in work.items():
        (course / "class" / f"{name}.ipynb").write_bytes(data)
    succeed(course, "grade", "class", "--out", "out", "--lang", "en")
    return course / "out"


def executed(out, name):
    document = nbformat.read(out / "staff" / f"{name}.ipynb", 4)
    nbformat.validate(document)
    return document.cells


def test_a_frame_is_a_table_that_fits_a_phone(out, page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto((out / "staff/tables.html").as_uri())
    small, wide, styled = page.locator(".rich table").all()
    assert small.locator("td").all_inner_texts() == ["<b>", "1", "y", "2"]
    assert wide.locator("td").count() == 21 and styled.locator("td").count() == 4
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    assert page.get_by_text("Executed notebook").get_attribute("href") == "./tables.ipynb"
    assert 'ipynb"' not in (out / "feedback/tables.html").read_text("utf-8")
    result = executed(out, "tables")[0].outputs[0]
    assert result.output_type == "execute_result" and "<td>y</td>" in result.data["text/html"]


def test_html_neither_runs_nor_touches_the_page(out, page):
    page.goto((out / "staff/hostile.html").as_uri())
    boxes = page.locator(".listing .cell .outputs > .rich").all()
    assert len(boxes) == page.locator(".rich").count() >= 6
    for box in boxes:
        assert_is_inert(box.inner_html())
    assert page.evaluate("window.ran") is None and page.locator("main .prose").is_visible()
    assert "\u202e" not in page.content()


def test_the_notebook_holds_nothing_active(out):
    *code, prose = executed(out, "hostile")
    bundles = [output.data for cell in code for output in cell.outputs if "data" in output]
    assert {kind for data in bundles for kind in data} == {"text/plain", "text/html"}
    for data in bundles:
        assert_is_inert(re.sub(r'^<div class="[\w ]*">', "", data.get("text/html", "")))
    assert code[2].outputs[0].ename == "ValueError"
    markdown = MarkdownIt("commonmark")
    markdown.validateLink = lambda _: True
    tags = Markup(markdown.render(prose.source)).tags
    assert {tag for tag, _ in tags} == {"h1", "p", "a"}
    links = [attributes["href"] for tag, attributes in tags if tag == "a"]
    assert links == ["https://example.invalid/b.png", "https://example.invalid/"]


def test_many_tables_stay_within_the_page_and_cost_no_printed_text(out):
    page = (out / "staff/many.html").read_text("utf-8")
    assert len(page.encode()) < 200_000 and 'class="rich"' in page
    assert executed(out, "many")[1].outputs[0].text == "still kept\n"


def test_an_update_is_not_copied_without_limit(out):
    texts = [output.data["text/plain"] for output in executed(out, "many")[2].outputs]
    assert len(texts) == 50 and 1 <= sum("xxx" in text for text in texts) <= 4


def test_whatever_is_cleaned_is_inert_and_no_larger():
    pieces = re.findall(r"<[^<>]*>|[^<>]+|[<>]", "".join(HOSTILE[1:-1]))
    pieces += [f"<{slash}{tag}>" for tag in sorted(ALLOWED) for slash in ("", "/")]
    generator = random.Random(0)
    for html in HOSTILE + ["".join(generator.choices(pieces, k=30)) for _ in range(300)]:
        assert_is_inert(cleaned := clean_html(html))
        assert len(cleaned) <= 4 * len(html)


def test_a_notebook_that_staff_saved_is_kept_and_a_deleted_one_comes_back(out):
    def grade():
        succeed(out.parent, "grade", "--out", "out", "--lang", "en")
        return (out / "staff/tables.html").read_text("utf-8")

    file = out / "staff/tables.ipynb"
    ours = file.read_bytes()
    file.write_bytes(ours + b"\n")
    assert "was edited" in grade() and file.read_bytes() == ours + b"\n"
    file.unlink()
    assert "was edited" not in grade() and file.read_bytes() == ours
