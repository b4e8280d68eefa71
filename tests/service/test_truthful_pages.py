"""In real Chromium: no page misleads a student or a marker, and nothing typed is lost."""

import csv
import io
import re
import shutil
import zipfile
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from playwright.sync_api import expect

from tests.browser import new_page
from tests.classes import SIX, TEN, edit, write
from tests.service.proxy import behind_nginx
from tests.service.serving import RIGHT, make_course, released, serving, until

pytest_plugins = ["tests.browser"]
expect.set_options(timeout=30_000)

PHONE = {"width": 360, "height": 740}
LONG_NAME = "Maria Magdalena Wolfeschlegelsteinhausenbergerdorff de la Cruz y Example"


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """`sums` was due 30 hours ago, and everyone has one late day. `free` has no deadline."""
    course = make_course(tmp_path_factory.mktemp("course"))
    for folder in ("assignments", "solutions"):
        shutil.copytree(course / folder / "sums", course / folder / "free")
    free, sums = (course / f"assignments/{each}/assignment.toml" for each in ("free", "sums"))
    text = re.sub(r"(?s)\[deadline].*?\n\n", "", free.read_text("utf-8"))
    free.write_text(text.replace("Sums", "Free").replace("덧셈", "자유"), "utf-8")
    due = datetime.now(ZoneInfo("Asia/Seoul")) - timedelta(hours=30)
    edit(sums, "2999-03-15T23:59:00", f"{due:%Y-%m-%dT%H:%M:%S}")
    edit(sums, 'title = { ko = "덧셈"', 'max_attempts = 2\ntitle = { ko = "덧셈"')
    edit(course / "roster.csv", "학생 s24", LONG_NAME)
    write(course, {"assignments/course.toml": "late_days = 1\n"})
    with serving(course) as served:
        yield served


@pytest.fixture(scope="module")
def visit(browser, service):
    """Opens a path. Staff share one tab and students another, since a new one is slow to make."""
    with ExitStack() as stack:
        tabs = {each: stack.enter_context(new_page(browser)) for each in ("staff", "student")}
        signed_in = {}

        def visit(who, path, language="en"):
            page = tabs["staff" if who == "Ann" else "student"]
            if signed_in.get(page) != who:
                signed_in[page] = who
                page.context.clear_cookies()
                form = page.request.get(f"{service.url}/join").text()
                key = re.search(r'name="form_key" value="(\w+)"', form)[1]
                fields = {"form_key": key, "link": service.tokens[who]}
                page.request.post(f"{service.url}/join", form=fields)
            page.goto(f"{service.url}{path}{'&' if '?' in path else '?'}lang={language}")
            return page

        tabs["student"].set_viewport_size(PHONE)
        yield visit


def file(name, content):
    data = content.encode() if isinstance(content, str) else content
    return {"name": name, "mimeType": "application/octet-stream", "buffer": data}


def zipped(files):
    with zipfile.ZipFile(data := io.BytesIO(), "w") as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return data.getvalue()


def hand_in(page, name, content):
    page.locator("[type=file]").set_input_files(file(name, content))
    page.locator("form:has(.drop) button").click()


def bring_in(page, name, content):
    page.locator("[action$=import] [name=file]").set_input_files(file(name, content))
    page.locator("[action$=import] button").click()


def answer(service, **answers):
    for student, words in answers.items():
        service.hand_in(student, f"{TEN}why = {words!r}\n")
    service.grades()


def mark(service, student, score, comment, exercise="why", by="Bo"):
    path = f"/staff/sums/mark/{exercise}?student={student}"
    seen = re.search(r'name="seen" value="(\d+)"', service.get(by, path).text)[1]
    fields = {"seen": seen, "score": score, "comment": comment}
    assert service.ask(by, "POST", path, data=fields).status_code == 303


def marks(service, *students):
    grades = service.grades()
    return [grades[each]["exercises"]["why"]["score"] for each in students]


def shows(page, *texts):
    for text in texts:
        expect(page.locator("main")).to_contain_text(text)


def lacks(page, *texts):
    assert [text for text in texts if text in page.locator("main").inner_text()] == []


def test_marking_by_keyboard_with_equal_answers_and_comments_that_can_be_corrected(service, visit):
    service.hand_in("s01", f"import time\ntime.sleep(2)\n{TEN}why = 'It doubles.'\n")
    page = visit("Ann", "/staff/sums/mark/why")
    shows(page, "More answers may be on their way")
    lacks(page, "Nothing left to mark")
    expect(page.locator("#answer")).to_have_text("It doubles.")

    answer(service, s02="No idea.", s03=" It doubles.\n", s04="Twice, as in 2 and 4.")
    page.reload()
    expect(page.locator(".desk .code")).to_contain_text("return 2 * x")
    expect(page.get_by_label("Names the rule")).to_be_focused()
    expect(page.locator("#marking kbd")).to_have_text(["1", "2", "S", "C", "Enter", "N"])
    shows(page, "the others with the same answer (1)")
    page.keyboard.type("1cAd an example.")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#answer")).to_have_text("No idea.")
    assert marks(service, "s01", "s03") == [3, 3]

    page.keyboard.type("s0cName the rule.")
    for key in ("Escape", "Shift+Digit1", "n"):  # Next saves too.
        page.keyboard.press(key)
    page.wait_for_url("**student=s03")
    page.keyboard.press("p")
    page.wait_for_url("**student=s02*")
    expect(page.get_by_label("Comment")).to_have_value("Name the rule.\nAd an example.")
    offered = page.locator("[data-comment]")
    expect(offered).to_have_text(["⇧1 Ad an example.", "⇧2 Name the rule."])

    many = [f"Remark {number}." for number in range(14)]
    mark(service, "s04", "4", "\n".join(many))
    page.reload()
    expect(offered).to_have_count(16)
    mark(service, "s04", "5", "Good.")
    page.get_by_role("link", name="Edit or remove comments").click()
    page.get_by_label("Students who have it: 3").fill("Add an example.")
    page.get_by_role("button", name="Save").first.click()
    expect(page.get_by_role("status")).to_contain_text("Undo")
    page.locator("form:has([value='Good.'])").get_by_role("button", name="Remove").click()
    page.get_by_role("link", name="Back to marking").click()
    expect(offered).to_have_text(["⇧1 Add an example.", "⇧2 Name the rule."])
    comments = [
        service.status("Ann", work)["exercises"]["why"]["comment"]
        for each in ("s02", "s03", "s04")
        for work in re.findall(r"submissions/(\w+)", service.get(each, "/assignments/sums").text)
    ]
    assert comments == ["Name the rule.\nAdd an example.", "Add an example.", "Good."]
    assert marks(service, "s01", "s02", "s03", "s04") == [3, 0, 3, 5]


@pytest.mark.parametrize(("student", "rival"), [("s05", None), ("s06", "1")])
def test_back_restores_a_whole_draft_and_overwrites_nobody(service, visit, student, rival):
    answer(service, **{student: f"As {student} sees it."})
    page = visit("Ann", f"/staff/sums/mark/why?student={student}")
    page.get_by_label("Names the rule").check()
    page.get_by_label("Score").fill("4")
    page.get_by_label("Comment").fill("Mine.")
    page.locator(".desk h2 a").click()
    page.wait_for_url("**/student?*")
    if rival:
        mark(service, student, rival, "Theirs.")
    page.go_back()
    shows(page, "It is not saved yet")
    page.get_by_role("button", name="Save and go on").click()
    if rival:
        expect(page.get_by_role("alert")).to_contain_text("Theirs.")
        assert marks(service, student) == [1]
        page.get_by_role("link", name="한국어").click()
        expect(page.get_by_role("alert")).to_contain_text("Bo 님이")
        page.get_by_role("button", name="내 점수로 바꾸기").click()
    expect(page.locator("#marking")).to_have_count(0)
    assert marks(service, student) == [4]
    page.keyboard.press("p")
    expect(page.locator("[name=comment]")).to_have_value("Mine.")
    expect(page.locator(".draft")).to_have_count(0)


def test_answers_that_are_only_described_alike_are_not_marked_together(service):
    for student, last in (("s21", 1), ("s22", 2)):
        service.hand_in(student, f"{TEN}why = [0] * 1000 + [{last}]\n")
    service.grades()
    assert "same answer" not in service.get("Ann", "/staff/sums/mark/why?student=s21").text
    for student in ("s21", "s22"):
        mark(service, student, "5", "")


def test_a_file_without_work_is_refused_at_no_cost_in_either_language(service, visit):
    page = visit("s07", "/assignments/sums")
    page.locator("[type=file]").set_input_files(file("숙제.pdf", b"%PDF-1.7"))
    page.get_by_role("link", name="한국어").click()
    expect(page.locator(".file")).to_have_text("파일 선택숙제.pdf")
    page.get_by_role("button", name="제출하기").click()
    shows(page, "PDF 파일로 보여", "차감하지 않았습니다")
    page.get_by_role("link", name="English").click()
    shows(page, "appears to be a PDF", "Hand in the notebook", "it used no attempt")
    page.get_by_role("link", name="Sums").click()
    shows(page, "Attempts left: 2")
    service.hand_in("s07", SIX)
    wrong = service.hand_in("s07", "x = 1")
    shows(visit("s07", "/assignments/sums"), "If you need another, ask your TA")
    shows(visit("s07", f"/submissions/{wrong}", "ko"), "올바른 파일이 맞는지")


def test_several_files_are_handed_in_together(service, visit):
    page = visit("s21", "/assignments/free")
    files = [file("hw.py", "from mine import *"), file("mine.py", TEN)]
    page.locator("[type=file]").set_input_files(files)
    expect(page.locator(".file")).to_contain_text("hw.py, mine.py")
    page.get_by_role("button", name="Hand in").click()
    shows(page, "double doubles.", "half halves.")
    expect(page.locator(".receipt [href*=files]")).to_have_text(["hw.py", "mine.py"])
    twins = [("file", ("hw.py", each)) for each in (TEN, SIX)]
    refused = service.ask("s21", "POST", "/assignments/free/submissions", files=twins)
    assert "same name" in refused.json()["error"]


def test_a_late_attempt_states_its_cost_and_can_be_taken_back(service, visit):
    service.staff("extend", student="s08", until="3 days")
    page = visit("s08", "/assignments/sums")
    shows(page, "Each day after the deadline, or part of a day, costs 10%", "late days (1 left)")
    hand_in(page, "hw.py", TEN)
    shows(page, "Public test results")
    service.staff("extend", student="s08", until=_next_second())

    page = visit("s08", "/assignments/sums")
    shows(page, "is late. Days late: 1. Late days used here: 1.")
    hand_in(page, "hw.py", SIX)
    expect(page.get_by_label("may lower my grade")).to_be_focused()
    page.get_by_label("may lower my grade").check()
    page.get_by_role("button", name="Hand in").click()
    expect(page.locator("#late")).to_contain_text("It replaces your attempt of")
    assert "go back" in service.result("s08", page.url.rpartition("/")[2])["notes"][0]
    assert service.grades()["s08"]["score"] == 6
    page.get_by_role("button", name="Go back to that attempt").click()  # With no attempt left.
    shows(page, "so that time counts")
    assert (service.grades()["s08"]["score"], service.grades()["s08"]["late"]) == (10, False)

    hand_in(visit("s09", "/assignments/sums"), "hw.py", TEN)
    expect(page.locator("#late")).to_contain_text("That costs 10% of the score.")


def _next_second():
    """A time after all that has been handed in, and by now in the past."""
    moment = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=1)
    until(lambda: datetime.now(UTC) > moment)
    return moment.isoformat()


def test_manage_warns_before_the_release_and_every_page_is_true_after_it(service, visit):
    older = service.hand_in("s10", RIGHT)
    service.grades()
    mark(service, "s10", "5", "Well put.")
    newer = service.hand_in("s10", f"{TEN}why = 'Second thoughts.'\n")
    mark(service, "s11", "4", "Shown in class.", "half")
    service.staff("extend", student="s12", until="3 days")
    extended = service.hand_in("s12", TEN)
    service.grades()
    page = visit("Ann", "/staff/sums/manage")
    bring_in(page, "all.zip", zipped({"s13.ipynb": '{"cells": [{"cell_type', "s14.py": SIX}))
    shows(page, "Students: 2")
    service.grades()
    page = visit("Ann", "/staff/sums/manage")
    expect(page.locator("details:has-text('need marking again') a")).to_have_text(["s10 학생 s10"])
    page = visit("Ann", "/staff/sums/mark/why?student=s10")
    expect(page.locator("details:has-text('that was marked')")).to_contain_text("is two times")

    with released(service):
        page = visit("s10", f"/submissions/{older}")
        shows(page, "This attempt does not count", "These are the public tests only")
        lacks(page, "when the grades are released", "will read and mark")
        page.get_by_role("link", name="See the one that counts").click()
        assert page.url.endswith(newer)
        expect(page.locator(".score")).to_have_text("13.5 / 15")
        shows(page, "given to a different attempt")
        lacks(page, "Full marks")
        expect(visit("s10", "/").locator(".standing").last).to_contain_text("13.5 / 15")

        page = visit("s11", "/")
        expect(page.locator(".standing").last).to_have_text("Not submitted 4 / 15")
        page.get_by_role("link", name="Sums").click()
        shows(page, "Shown in class.")

        page = visit("s12", f"/submissions/{extended}")
        shows(page, "when the extension ends")
        lacks(page, "when the grades are released")
        service.hand_in("s12", SIX)

        visit("s13", "/assignments/sums").get_by_role("link", name="See your feedback").click()
        shows(page, "was cut off", "talk to your TA")
        lacks(page, "hand it in", "hand that in")

    service.grades()
    with visit("Ann", "/staff/sums/manage").expect_download() as download:
        visit("Ann", "/staff/sums/manage").get_by_role("link", name="grades.csv").click()
    rows = csv.DictReader(io.StringIO(download.value.path().read_text("utf-8-sig")))
    assert [row["id"] for row in rows if row["after_release"] == "yes"] == ["s12"]


def test_staffs_files_are_refused_in_plain_words_and_nobody_is_left_out_in_silence(service, visit):
    sheet = (
        "Identifier,ID number,Grade,Maximum Grade\nParticipant 1,s15,,15\nParticipant 2,s16,,15\n"
    )
    page = visit("Ann", "/staff/sums/manage")
    bring_in(page, "grades.csv", sheet)
    shows(page, "nothing was brought in", "A grade sheet goes under Export")
    works = f"{TEN}# 15", f"{RIGHT}# 16"
    nameless = zipped({"who_1.py": works[0], "who_2.py": works[1]})
    bring_in(visit("Ann", "/staff/sums/manage"), "all.zip", nameless)
    expect(page.locator(".callout.good")).to_have_count(0)
    shows(page, "None of this work was matched", "matches no one")
    lacks(page, "grades.csv")
    renamed = zipped({"s15.py": works[0], "s16.py": works[1]})
    bring_in(visit("Ann", "/staff/sums/manage"), "all.zip", renamed)
    shows(page, "Students: 2", "No longer waiting", "who_1.py")
    service.grades()
    lacks(visit("Ann", "/staff/sums"), "matches no one")
    discarded = service.get("Ann", "/staff/sums/files").text
    service.staff("assign", file=re.search(r'"file" value="(\d+)', discarded)[1], students="s23")
    assert service.grades()["s23"]["score"] == 10

    def export(content):
        visit("Ann", "/staff/sums/manage", "ko")
        page.locator("[action$=sheet] [name=file]").set_input_files(file("sheet.csv", content))
        page.get_by_role("button", name="Moodle용 피드백 zip").click()

    export("id,Quiz\ns15,\n")
    shows(page, "채울 열을 다음 중에서 골라")
    lacks(page, "--", "column", "/")
    export(sheet)
    shows(page, "피드백 1개")
    expect(page.locator("li:has-text('서술형 답안을 아직')")).to_contain_text("s16")
    with page.expect_download() as download:
        page.get_by_role("link", name="Moodle용 피드백 zip").click()
    assert len(zipfile.ZipFile(download.value.path()).namelist()) == 1

    service.staff("extend", student="s17", until="1 hour")  # It has run out.
    service.staff("extend", student="s18", until="3 days")
    extensions = visit("Ann", "/staff/sums/manage").locator("section:has(datalist)")
    expect(extensions).to_contain_text("s18")
    expect(extensions.get_by_role("link", name="s17")).to_have_count(0)


def test_a_draft_outlives_a_change_of_language_and_a_long_name_fits_a_phone(service, visit):
    page = visit("Ann", "/staff/sums/mark/half?student=s24")
    page.get_by_label("Comment").fill("Half a thought")
    page.get_by_role("link", name="한국어").click()
    expect(page.get_by_label("코멘트")).to_have_value("Half a thought")
    page.get_by_role("link", name="버리기").click()
    expect(page.get_by_label("코멘트")).to_have_value("")

    def is_on_screen(locator):
        box = locator.bounding_box()
        return box["x"] + box["width"] <= PHONE["width"]

    work = service.hand_in("s24", TEN)
    service.grades()
    with released(service):
        assert is_on_screen(visit("s24", f"/submissions/{work}").locator(".score"))
    page.set_viewport_size(PHONE)
    visit("Ann", "/staff/sums")
    assert is_on_screen(page.locator(".roll tr:has-text('s24') > :nth-child(4)"))


@pytest.mark.parametrize(
    "asked", ["//elsewhere.invalid/", "a/%2e%2e/%2e%2e/x", "https://elsewhere.invalid"]
)
def test_signing_in_leads_nowhere_outside_the_service(service, asked):
    service.http.cookies.clear()
    form = service.http.get("/join", params={"next": asked}).text
    key = re.search(r'name="form_key" value="(\w+)"', form)[1]
    joined = service.http.post("/join", data={"link": service.tokens["s19"], "form_key": key})
    service.http.cookies.clear()
    assert joined.headers["location"] == "./"


def test_from_link_to_feedback_through_nginx_with_https_under_a_prefix(browser, service, tmp_path):
    options = {"ignore_https_errors": True, "locale": "en-US", "timezone_id": "America/Phoenix"}
    with (
        behind_nginx(service, tmp_path) as url,
        new_page(browser, **options) as student,
        new_page(browser, **options) as staff,
    ):
        student.goto(f"{url}/assignments/free")
        student.wait_for_url("**/ai/join*")
        student.goto(f"{url}/join#{service.tokens['s20']}")
        student.wait_for_url(f"{url}/assignments/free")
        [cookie] = (each for each in student.context.cookies() if each["httpOnly"])
        assert (cookie["path"], cookie["secure"]) == ("/ai", True)
        hand_in(student, "숙제.py", RIGHT)
        shows(student, "Every public test passed")
        expect(student.locator(".receipt")).to_contain_text("MST")
        student.goto(f"{url}/join#{service.tokens['s20']}")  # One's own link asks nothing.
        student.wait_for_url(f"{url}/")
        shows(student, "MST where you are")

        staff.goto(f"{url}/join#{service.tokens['Ann']}")
        staff.wait_for_url(f"{url}/")
        staff.goto(f"{url}/staff/free/mark/why")
        expect(staff.get_by_label("Names the rule")).to_be_focused()
        staff.keyboard.type("12\n")
        shows(staff, "Nothing left to mark")
        staff.get_by_role("link", name="Manage").click()
        staff.get_by_label("cannot be unseen").check()
        staff.get_by_role("button", name="Release grades").click()
        shows(staff, "Grades are out")

        student.reload()
        student.get_by_role("link", name="Free").click()
        student.get_by_role("link", name="See your feedback").click()
        expect(student.locator(".score")).to_have_text("15 / 15")
        with student.expect_download() as download:
            student.get_by_role("link", name="숙제.py").click()
        assert download.value.path().read_text() == RIGHT
        student.get_by_role("button", name="Sign out").click()
        student.wait_for_url(f"{url}/join")
    log = (tmp_path / "access.log").read_text()
    assert all(path.startswith("/ai/") for path in re.findall(r'"(?:GET|POST) (\S+)', log))
    assert service.tokens["s20"] not in log


def test_a_roster_that_comes_with_a_download_has_other_assignments_graded_too(service):
    def bring(name, work, **roster):
        files = {"file": ("all.zip", zipped(work)), **roster}
        assert service.ask("Ann", "POST", f"/staff/{name}/import", files=files).is_success

    bring("sums", {"20269001.py": SIX, "20269002.py": TEN})
    assert "20269001" not in service.grades()
    roster = "roster.csv", "id\n20269001\n20269002\n"
    bring("free", {"20269001.py": TEN, "20269002.py": SIX}, roster=roster)
    assert service.grades()["20269001"]["score"] == 6
