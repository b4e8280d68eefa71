"""A whole term in real Chromium: a TA who has only a browser, and students with phones."""

import csv
import io
import re
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from grader.messages import say
from tests.browser import new_page
from tests.classes import FOUR, SIX, column, scores, succeed, write, write_zip
from tests.masters import cell, graded, master_file
from tests.service.mailbox import mail_server, token_in
from tests.service.serving import PUBLICLY_RIGHT, RIGHT, invite, make_course, serving

pytest_plugins = ["tests.browser"]
expect.set_options(timeout=30_000)

PHONE = {"width": 360, "height": 740}
NAMES = {"s1": "김민수", "s2": "Bo <b>Lee</b>", "s3": "박지호", "s4": "Di Four", "s5": "Ed Five"}
HANDOUT = r"""# Sums

Let $f(x) = 2x$. <script>alert(1)</script>

$$ g(x) = \begin{cases} x / 2 & x > 0 \\ 0 & \text{otherwise} \end{cases} + LONG $$

| $x$ | WIDE |
| --: | --- |
| 1 | 2 |

![A line](line.svg) ![<i>Far</i> away](https://example.invalid/a.png)

{{ answer double }}
""".replace("LONG", " + ".join(["x^2"] * 25)).replace("WIDE", "w" * 90)
MASTER = [
    cell("markdown", r"Find $\bar{x}$."),
    graded("code", "a", "def mean(x):\n    ### BEGIN SOLUTION\n    return 'secret'\n    ### END SOLUTION", solution=True),
    graded("code", "t", "assert mean(1)\n### BEGIN HIDDEN TESTS\nassert mean(2) == 'secret'\n### END HIDDEN TESTS", grade=True, points=1),
]  # fmt: skip
COPIED = "".join(f"print(sorted(range({n}), key=str)[{'-' * n}1])\n" for n in range(2, 32))


class Visitor:
    """Finds things by their words in its own language. Every page must fit its screen."""

    def __init__(self, page, language):
        self.page, self.language = page, language

    def words(self, key, **values):
        if key == "Sums" and self.language == "ko":
            return "덧셈"
        return say(key, **values)[self.language] if re.fullmatch(r"[a-z]+\.[a-z_]+", key) else key

    def go(self, *links):
        for words in map(self.words, links):
            exact = self.page.get_by_role("link", name=words, exact=True)
            link = exact if exact.count() else self.page.get_by_role("link", name=words)
            self._click(link.first)

    def press(self, key, within=None, **fields):
        within = within or self.page
        button = within.get_by_role("button", name=self.words(key), exact=True).first
        for name, value in fields.items():
            field = button.locator("xpath=ancestor::form").locator(f"[name={name}]").first
            field.set_input_files(value) if name == "file" else field.fill(value)
        self._click(button)

    def sees(self, key, **values):
        expect(self.page.locator("main")).to_contain_text(self.words(key, **values))

    def entry(self, words):
        return self.page.locator(".entries li, form.card").filter(has_text=words).last

    def _click(self, target):
        with self.page.expect_navigation():
            target.click()
        self.check_width()

    def check_width(self):
        width = self.page.viewport_size["width"]
        expect(self.page.locator("html")).to_have_js_property("scrollWidth", width)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    course = make_course(tmp_path_factory.mktemp("course"))
    spec = course / "assignments/sums/assignment.toml"
    rules = "draft = true\nmax_group = 2\nmax_attempts = 2\n"
    spec.write_text(rules + spec.read_text("utf-8"), "utf-8")
    files = {
        "assignments/course.toml": "late_days = 1",
        "assignments/sums/handout.en.md": HANDOUT,
        "assignments/sums/handout.ko.md": HANDOUT.replace("Sums", "덧셈 문제"),
        "assignments/sums/line.svg": '<svg xmlns="http://www.w3.org/2000/svg" width="900" height="9"/>',
        "assignments/lab/assignment.toml": 'title = "Lab"\ndraft = true\n[notebook]\nmaster = "lab.ipynb"',
        "assignments/lab/lab.ipynb": master_file(MASTER).decode(),
        "roster.csv": "id,name,email\n" + "".join(f"{i},{n},{i}@example.edu\n" for i, n in NAMES.items()),
    }  # fmt: skip
    write(course, files)
    with mail_server() as box:
        options = "--smtp", f"smtp://{box.address}", "--mail-from", "ta@example.edu"
        with serving(course, invite(course, "--staff", "Ann"), *options) as served:
            served.box = box
            yield served


def test_a_term(browser, service):
    with (
        new_page(browser, locale="en-GB") as laptop,
        new_page(browser, locale="ko-KR", viewport=PHONE) as kims,
        new_page(browser, locale="en-GB", viewport=PHONE) as bos,
    ):
        play(service, Visitor(laptop, "en"), Visitor(kims, "ko"), Visitor(bos, "en"))


def play(service, ta, kim, bo):
    ta.page.goto(service.link("Ann"))
    enrol_and_invite(service, ta)
    open_and_read(service, ta, kim, bo)
    work_as_a_group(service, ta, kim, bo)
    sort_out_a_download(service, ta)
    move_the_deadline_and_release(service, ta, kim)
    ask_for_a_regrade(service, ta, kim, bo)
    close_the_books(service, ta)


def works(service, token):
    service.tokens["anyone"] = token
    return service.get("anyone", "/api/assignments").status_code == 200


def enrol_and_invite(service, ta):
    ta.go("home.first_a_roster")
    ta.press("home.load", file=service.course / "assignments/course.toml")
    ta.sees("people.no_id_column", file="course.toml")
    ta.page.go_back()
    ta.press("home.load", file=service.course / "roster.csv")
    ta.sees("acts.roster", file="roster.csv", count=5, new=5)
    ta.page.get_by_text(ta.words("home.add_student")).click()
    ta.press("home.add", id="s6", name="Flo Six")

    ta.go("home.links")
    ta.press("home.mail_links")
    ta.sees("home.mailed", sent=5, count=6)
    service.tokens |= {to[:2]: token_in(letter) for (to,), letter in service.box.letters}
    assert f"{service.url}/join#" in service.box.letters[0][1].get_content()
    assert (
        service.tokens["s1"] not in ta.page.content() + (service.course / "service.log").read_text()
    )

    ta.go("s6 Flo Six")  # She has no address.
    ta.press("home.make_link")
    first = ta.page.locator("#link").inner_text().partition("#")[2]
    ta.go("s6 Flo Six")
    ta.press("home.make_link")
    second = ta.page.locator("#link").inner_text().partition("#")[2]
    assert (works(service, first), works(service, second)) == (False, True)
    ta.go("s6 Flo Six")
    ta.press("home.revoke")
    assert not works(service, second)
    ta.press("home.undo")
    assert works(service, second)
    ta.press("home.undo", ta.entry(ta.words("acts.made_links", who="Ann")))
    ta.sees("home.own_link")


def open_and_read(service, ta, kim, bo):
    assert service.get("s1", "/assignments/sums/task").status_code == 404
    ta.go("service.assignments", "Lab", "term.read_task")
    ta.sees("def mean(x):")
    assert "<mover" in ta.page.content() and "secret" not in ta.page.content()
    ta.go("Grader", "2999-03-15")
    ta.press("home.open")

    kim.page.goto(service.link("s1"))
    bo.page.goto(service.link("s2"))
    kim.go("Sums", "term.read_task")
    kim.sees("덧셈 문제")
    expect(
        kim.page.locator(".task math mtable, .task table math, .task img[src^=data]")
    ).to_have_count(3)
    expect(kim.page.locator(".task a")).to_have_attribute("href", "https://example.invalid/a.png")
    assert not re.search("alert|def double", kim.page.locator(".task").inner_html())
    kim.go("Sums")


def work_as_a_group(service, ta, kim, bo):
    earlier = service.hand_in("s1", RIGHT)
    kim.go("term.work_in_a_group")
    kim.press("term.ask_them", members="s9")
    kim.sees("people.cannot_join", student="s9")
    kim.press("term.ask_them", members="S2")
    assert "Lee" not in kim.page.content()
    assert service.get("s2", f"/submissions/{earlier}").status_code == 404
    asked = {"action": "agree", "members": ["s1", "s2"]}
    assert service.ask("s3", "POST", "/assignments/sums/group", data=asked).status_code == 400

    bo.go("Sums", "term.you_are_asked")
    bo.press("term.agree")
    bo.sees("term.staff_change_groups")
    bo.go("Sums")
    bo.press("service.hand_in", file=write(service.course, {"hw.py": PUBLICLY_RIGHT}) / "hw.py")
    seen = [service.get(each, f"/submissions/{earlier}").status_code for each in ("s2", "s3")]
    assert seen == [200, 404] and service.upload("s1", RIGHT).status_code == 429

    ta.go("Grader")
    ta.press("home.find", q="민수")
    ta.go("s1 김민수", ta.words("home.attempts") + ": 2")
    ta.press("home.grant", count="3")
    ta.sees("home.uploads_left", count=3)
    ta.press("home.choose", ta.page.locator(".entries li").last)
    assert service.result("s1", earlier)["counts"] and not service.result("s2", earlier)["counts"]
    ta.press("home.choose_latest")


def sort_out_a_download(service, ta):
    def imports(name, files):
        ta.go("service.tab_manage")
        ta.press("service.import_go", file=write_zip(service.course / name, files))
        service.grades()
        ta.go("home.files")

    imports("a.zip", {"s3.py": SIX + COPIED, "whose.py": FOUR + COPIED, "notes.py": "x = 1"})
    with ta.page.expect_download() as download:
        ta.entry("whose.py").get_by_role("link").click()
    assert download.value.path().read_text() == FOUR + COPIED
    ta.press("home.assign", ta.entry("whose.py"), students="di four")
    ta.press("home.discard")
    ta.sees("home.files_waiting", count=0)
    ta.go("home.similar")
    expect(ta.page.locator("#pair-1 .owners a")).to_have_text(["s3 박지호", "s4 Di Four"])

    imports("other.zip", {"s3.py": "y = 1", "s4.py": "y = 2"})
    ta.press("home.accept")
    assert service.grades()["s3"]["score"] == 0
    ta.press("home.undo", ta.entry("other.zip"))
    ta.go("Grader", "Sums", "home.groups")
    ta.page.locator("[name=students]").nth(1).fill("s5")
    ta.press("home.set_group", students="s4")
    assert [service.grades()[each]["score"] for each in ("s3", "s4", "s5")] == [6, 4, 4]


def move_the_deadline_and_release(service, ta, kim):
    before = service.grades()["s1"]["score"]
    ta.go("home.dates")
    ta.press("home.move_deadline", at="soon")
    ta.sees("people.no_time", typed="soon")
    ta.page.go_back()
    past = datetime.now(ZoneInfo("Asia/Seoul")) - timedelta(days=2.5)
    ta.press("home.move_deadline", at=f"{past:%Y-%m-%d %H:%M}")
    assert service.grades()["s1"]["score"] == round(0.8 * before, 2)  # One of three days is free.
    assert (
        service.staff("mark/why", student="s1", seen="0", score="2", comment="Thin").status_code
        == 303
    )

    kim.go("Grader", "term.scores")
    kim.sees("term.late_days_used", count=1)
    assert "/ 15" not in kim.page.content() and "%" not in kim.page.inner_text("main")
    ta.go("service.tab_manage")
    ta.page.get_by_label(ta.words("service.release_sure")).check()
    ta.press("service.release")


def ask_for_a_regrade(service, ta, kim, bo):
    kim.go("Sums", "term.regrade")
    kim.page.select_option("[name=exercise]", "why")
    kim.press("term.send", reason="예를 <b>들었습니다</b>")
    bo.go("Grader", "Sums", "term.regrade")
    ta.go("Grader", ta.words("home.requests_open", count=1))
    ta.sees("예를 <b>들었습니다</b>")
    ta.press("home.send_reply", reply="So you did.", score="5")
    ta.sees("home.requests_open", count=0)

    kim.page.reload()
    kim.sees("So you did.")
    bo.page.reload()
    assert not re.search("들었습니다|So you did", bo.page.content())
    score = service.grades()["s1"]["score"]
    for student in (kim, bo):
        student.go("Grader", "term.scores")
        student.sees(f"{score:g} / 15")
        student.sees(f"{round(100 * score / 15, 2):g}%")


def close_the_books(service, ta):
    ta.go("home.totals", "s3")
    ta.press("home.drop")
    ta.go("home.history")
    ta.press("home.find", q="박지호")
    expect(ta.entry(ta.words("acts.dropped", student="s3"))).to_contain_text("Ann")
    sheet = service.get("Ann", "/course/totals.csv").content.decode("utf-8-sig")
    shown = {row["id"]: float(row["sums"]) for row in csv.DictReader(io.StringIO(sheet))}
    assert list(shown) == ["s1", "s2", "s4", "s5", "s6"]

    # Commands start afresh, as the service would after a restart.
    course = write(service.course, {"sheet.csv": "id,Sums\ns1,\n"})
    succeed(course, "grade", "--out", "out")
    succeed(course, "export", "sheet.csv", "--out", "up.csv")
    assert scores(course / "out") == shown
    assert float(column(course / "up.csv", "Sums")[0]) == shown["s1"]
