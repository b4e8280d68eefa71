"""A whole term in real Chromium: a TA who has only a browser, and a student with a phone.

Each page costs Chromium a fifth of a second, so the rarer acts are sent as plain requests.
"""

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
from tests.service.serving import PUBLICLY_RIGHT, RIGHT, invite, make_course, serving, until

pytest_plugins = ["tests.browser"]
expect.set_options(timeout=30_000)

LAPTOP, PHONE = {"width": 900, "height": 600}, {"width": 360, "height": 740}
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
        return say(key, **values)[self.language] if re.fullmatch(r"[a-z]+\.[a-z_]+", key) else key

    def go(self, *links):
        for words in map(self.words, links):
            self._click(self.page.get_by_role("link", name=words).first)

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
        new_page(browser, locale="en-GB", viewport=LAPTOP) as laptop,
        new_page(browser, locale="ko-KR", viewport=PHONE) as phone,
    ):
        ta, kim = Visitor(laptop, "en"), Visitor(phone, "ko")
        enrol_and_invite(service, ta)
        replace_and_revoke_a_link(service)
        open_and_read(service, ta, kim)
        work_as_a_group(service, kim)
        sort_out_a_download(service, ta)
        move_the_deadline_and_release(service, ta)
        ask_for_a_regrade(service, ta, kim)
    mark_a_group(service)
    close_the_books(service)


def send(service, path, who="Ann", file=None, **fields):
    """The text of the page, or the error, that a form leads to."""
    files = file and {"file": (file.name, file.read_bytes())}
    service.http.cookies.clear()  # They would keep the last language.
    return service.ask(who, "POST", path, data=fields, files=files, follow_redirects=True).text


def undo_offered(service, page):
    return send(service, "/course/undo", act=re.search(r'name="act" value="(\d+)"', page)[1])


def enrol_and_invite(service, ta):
    wrong = send(service, "/course/roster?lang=ko", file=service.course / "assignments/course.toml")
    assert say("people.no_id_column", file="course.toml")["ko"] in wrong
    ta.page.goto(service.link("Ann"))
    ta.go("home.first_a_roster")
    ta.press("home.load", file=service.course / "roster.csv")
    ta.sees("acts.roster", file="roster.csv", count=5, new=5)
    send(service, "/course/add", id="s6", name="Flo Six")

    ta.go("home.links")
    ta.press("home.mail_links")
    ta.sees("home.mailed", sent=5, count=6)
    ta.sees("s6 Flo Six")  # She has no address.
    service.tokens |= {to[:2]: token_in(letter) for (to,), letter in service.box.letters}
    assert f"{service.url}/join#" in service.box.letters[0][1].get_content()
    log = (service.course / "service.log").read_text()
    assert service.tokens["s1"] not in ta.page.content() + log


def replace_and_revoke_a_link(service):
    def working():
        return [service.get(each, "/api/assignments").is_success for each in ("old", "new")]

    flo = {"who": "student", "student": "s6"}
    for link in ("old", "new"):
        page = service.ask("Ann", "POST", "/course/links", data=flo | {"replace": "yes"}).text
        service.tokens[link] = re.search(r"/join#(\w+)", page)[1]
    assert working() == [False, True]
    page = service.ask("Ann", "POST", "/course/revoke", data=flo, follow_redirects=True).text
    assert working() == [False, False]
    undo_offered(service, page)
    assert working() == [False, True]
    assert say("home.own_link")["en"] in send(service, "/course/undo", act="1")


def open_and_read(service, ta, kim):
    assert service.get("s1", "/assignments/sums/task").status_code == 404
    lab = service.get("Ann", "/assignments/lab/task").text
    assert "YOUR CODE HERE" in lab and "<mover" in lab and "secret" not in lab
    ta.go("service.assignments", "2999-03-15")
    ta.press("home.open")

    kim.page.goto(service.link("s1"))
    kim.go("덧셈", "term.read_task")
    kim.sees("덧셈 문제")
    task = kim.page.locator(".task")
    expect(task.locator("math mtable, table math, img[src^=data]")).to_have_count(3)
    expect(task.locator("a")).to_have_attribute("href", "https://example.invalid/a.png")
    assert not re.search("alert|def double", task.inner_html())
    kim.go("덧셈")


def work_as_a_group(service, kim):
    def who_sees():
        return [service.get(each, f"/submissions/{earlier}").is_success for each in ("s2", "s3")]

    earlier, group = service.hand_in("s1", RIGHT), "/assignments/sums/group"
    kim.go("term.work_in_a_group")
    kim.press("term.ask_them", members="S2")
    assert "Lee" not in kim.page.content()
    assert "at most 2" in send(service, group, "s3", action="agree", members=["s1", "s2"])
    assert who_sees() == [False, False]
    assert "asked to join" in service.get("s2", "/assignments/sums").text
    assert "Only the staff" in send(service, group, "s2", action="agree", members=["s1", "s2"])
    assert who_sees() == [True, False]
    service.hand_in("s2", PUBLICLY_RIGHT)
    assert service.upload("s1", RIGHT).status_code == 429

    assert "Uploads left: 3" in send(service, "/staff/sums/grant", student="s1", count="3")
    send(service, "/staff/sums/choose", student="s1", attempt=earlier)
    assert service.result("s1", earlier)["counts"] and not service.result("s2", earlier)["counts"]
    send(service, "/staff/sums/choose", student="s1", attempt="latest")


def sort_out_a_download(service, ta):
    def imports(name, files):
        send(service, "/staff/sums/import", file=write_zip(service.course / name, files))
        service.grades()

    imports("a.zip", {"s3.py": SIX + COPIED, "whose.py": FOUR + COPIED, "notes.py": "x = 1"})
    ta.go("home.files")
    link = ta.entry("whose.py").get_by_role("link").evaluate("link => link.href")
    assert service.get("Ann", link).text == FOUR + COPIED
    ta.press("home.assign", ta.entry("whose.py"), students="di four")
    ta.press("home.discard")
    ta.sees("home.files_waiting", count=0)
    pairs = until(
        lambda: "pair-1" in (got := service.get("Ann", "/staff/sums/similar").text) and got
    )
    assert 'student=s4">s4 Di Four</a>' in pairs

    imports("other.zip", {"s3.py": "y = 1", "s4.py": "y = 2"})
    flags = service.get("Ann", "/staff/sums").text
    assert "under Files" in flags and "<code>grader " not in flags
    held = re.search(r'name="act" value="(\d+)"', service.get("Ann", "/staff/sums/files").text)[1]
    send(service, "/staff/sums/accept", act=held)
    assert service.grades()["s3"]["score"] == 0
    send(service, "/course/undo", act=held)
    send(service, "/staff/sums/groups", students=["s4", "Ed Five"])
    assert [service.grades()[each]["score"] for each in ("s3", "s4", "s5")] == [6, 4, 4]
    parted = send(service, "/staff/sums/groups", students="s4")
    assert re.search(r"Ed Five</bdi></a> 4 → 0", parted)
    undo_offered(service, parted)


def move_the_deadline_and_release(service, ta):
    before = service.grades()["s1"]["score"]
    past = datetime.now(ZoneInfo("Asia/Seoul")) - timedelta(days=2.5)
    ta.go("home.dates")
    ta.press("home.move_deadline", at=f"{past:%Y-%m-%d %H:%M}")
    after = round(0.8 * before, 2)  # One of three days is free.
    assert service.grades()["s1"]["score"] == after
    ta.sees(f"s1 김민수 {before:g} → {after:g}")
    extend_for_one_and_for_the_group(service)
    send(service, "/staff/sums/mark/why", student="s1", seen="0", score="2", comment="Thin")
    own = service.get("s1", "/scores").text.partition("<main>")[2]
    assert "Late days used: 1" in own and "/ 15" not in own and "%" not in own
    service.staff("release", released="yes")


def extend_for_one_and_for_the_group(service):
    def late():
        return [service.grades()[each]["late"] for each in ("s1", "s2")]

    send(service, "/staff/sums/extend", student="김 민수", until="5 days")
    assert late() == [False, True]
    page = send(service, "/staff/sums/extend", student="s1", until="5 days", group="yes")
    assert late() == [False, False] and "lowered" not in page
    page = send(service, "/staff/sums/extend", student="s1", clear="yes", group="yes")
    assert late() == [True, True] and "or may lower: 2" in page


def mark_a_group(service):
    """A teammate keeps the score from their own regrade, and the mark for their own attempt."""

    def mark(student, score):
        path = f"/staff/sums/mark/why?student={student}"
        known = re.findall(r'name="(seen|attempt)" value="(\w*)"', service.get("Ann", path).text)
        send(service, path, **dict(known), score=score, comment="So.")
        return [service.grades()[each]["exercises"]["why"]["score"] for each in ("s1", "s2")]

    assert mark("s1", "4") == [4, 4]
    send(service, "/assignments/sums/regrade", "s2", exercise="why", reason="Please")
    queue = service.get("Ann", "/course/requests").text
    fields = dict(re.findall(r'name="(seen|request)" value="(\d+)"', queue))
    send(service, "/staff/sums/reply", **fields, reply="Yes.", score="5")
    assert mark("s1", "3") == [3, 5]
    assert mark("s2", "3") == [3, 3]
    page = service.get("Ann", "/staff/sums/student?student=s2").text
    first = re.findall(r'name="attempt" value="(\w+)"', page)[-1]
    send(service, "/staff/sums/choose", student="s2", attempt=first)
    assert mark("s2", "1") == [3, 1]


def ask_for_a_regrade(service, ta, kim):
    kim.go("덧셈", "term.regrade")
    kim.page.select_option("[name=exercise]", "why")
    kim.press("term.send", reason="예를 <b>들었습니다</b>")
    ta.page.goto(f"{service.url}/course/requests")
    ta.sees("예를 <b>들었습니다</b>")
    ta.press("home.send_reply", reply="So you did.", score="5")
    ta.sees("home.requests_open", count=0)

    own, teammates = (service.get(each, "/assignments/sums/regrade").text for each in ("s1", "s2"))
    assert "So you did." in own and not re.search("들었습니다|So you did", teammates)
    grades = service.grades()
    assert [grades[each]["exercises"]["why"]["score"] for each in ("s1", "s2")] == [5, 5]
    kim.page.goto(f"{service.url}/scores")
    kim.sees(f"{grades['s1']['score']:g} / 15")
    kim.sees(f"{round(100 * grades['s1']['score'] / 15, 2):g}%")


def close_the_books(service):
    assert "student=s3" in service.get("Ann", "/course/people?q=지호").text
    send(service, "/course/drop", student="s3", dropped="yes")
    history = service.get("Ann", "/course/history?q=박지호&lang=ko").text
    assert re.search(r"s3</a>: 수강 취소\s*<small>.* · <bdi>Ann", history)
    sheet = service.get("Ann", "/course/totals.csv").content.decode("utf-8-sig")
    shown = {row["id"]: float(row["sums"]) for row in csv.DictReader(io.StringIO(sheet))}
    assert list(shown) == ["s1", "s2", "s4", "s5", "s6"]

    # Commands start afresh, as the service would after a restart.
    course = write(service.course, {"sheet.csv": "id,Sums\ns1,\n"})
    succeed(course, "grade", "--out", "out")
    succeed(course, "export", "sheet.csv", "--out", "up.csv")
    assert scores(course / "out") == shown
    assert float(column(course / "up.csv", "Sums")[0]) == shown["s1"]
