"""A student and two TAs, in real Chromium."""

from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from tests.browser import new_page
from tests.classes import SIX
from tests.service.serving import PUBLICLY_RIGHT, RIGHT, make_course, serving

pytest_plugins = ["tests.browser"]
expect.set_options(timeout=30_000)

DROP = """(text) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], "숙제.py"));
  document.querySelector(".drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    with serving(make_course(tmp_path_factory.mktemp("course"))) as served:
        yield served


def test_from_a_students_link_through_marking_and_release_to_feedback(browser, service):
    with (
        new_page(browser, locale="ko-KR") as student,
        new_page(browser, locale="en-GB") as ann,
        new_page(browser, locale="en-GB") as bo,
    ):
        sent = []
        student.on("request", lambda each: sent.append(f"{each.url.split('#')[0]} {each.headers}"))
        student.goto(service.link("s01"))
        student.get_by_role("link", name="덧셈").click()
        student.wait_for_load_state()
        student.evaluate(DROP, PUBLICLY_RIGHT)
        student.get_by_role("button", name="제출하기").click()
        expect(student.get_by_text("공개 테스트를 모두 통과했습니다")).to_be_visible()
        expect(student.locator(".receipt")).to_contain_text("숙제.py")
        expect(student.locator(".score")).to_have_count(0)
        assert not any(service.tokens["s01"] in each for each in sent)
        service.result("s02", service.hand_in("s02", RIGHT.replace("two times", "double")))

        for page, who, gets in ((ann, "Ann", "s01"), (bo, "Bo", "s02")):
            page.goto(service.link(who))
            page.get_by_role("link", name="Sums").click()
            page.get_by_role("link", name="Mark: Why").click()
            expect(page.locator(".desk h2").first).to_contain_text(gets)
        expect(ann.locator("blockquote")).to_have_text("Because <b>twice</b> is two times.")
        ann.get_by_label("Names the rule").check()
        expect(ann.get_by_label("Score")).to_have_value("3")
        ann.get_by_label("Comment").fill("Add an example.")
        ann.get_by_role("button", name="Save and go on").click()
        expect(ann.get_by_text("Bo has this answer open too")).to_be_visible()
        ann.get_by_role("button", name="Add an example.").click()
        ann.get_by_label("Score").fill("2")

        bo.get_by_label("Score").fill("4")
        bo.get_by_label("Comment").fill("Nearly there.")
        bo.keyboard.press("Control+Enter")
        expect(bo.get_by_text("Nothing left to mark")).to_be_visible()
        ann.get_by_role("button", name="Save and go on").click()
        expect(ann.get_by_role("alert")).to_contain_text("Nearly there.")
        expect(ann.get_by_label("Comment")).to_have_value("Add an example.")
        assert service.grades()["s02"]["score"] == 14
        ann.get_by_role("button", name="Replace it with mine").click()
        ann.get_by_role("link", name="Manage").click()
        assert service.grades()["s02"]["score"] == 12
        ann.get_by_label("cannot be unseen").check()
        ann.get_by_role("button", name="Release grades").click()
        expect(ann.get_by_text("Grades are out")).to_be_visible()

        student.get_by_role("link", name="English").click()
        expect(student.locator(".score")).to_have_text(f"{service.grades()['s01']['score']:g} / 15")
        expect(student.get_by_text("Add an example.")).to_be_visible()
        ann.get_by_role("button", name="Withdraw").click()
        expect(ann.get_by_role("button", name="Release grades")).to_be_visible()


def test_the_class_page_follows_results_and_keeps_sort_search_and_focus(page, service):
    page.goto(service.link("Ann"))
    page.get_by_role("link", name="Sums").click()
    for _ in range(2):
        page.get_by_role("button", name="Score").click()
    page.get_by_role("searchbox").press_sequentially("s1")
    service.hand_in("s15", SIX)
    rows = page.locator(".roll tbody tr")
    expect(rows.first).to_contain_text("s15")
    expect(rows).to_have_count(10)
    page.keyboard.type("7")
    expect(rows).to_have_count(1)


def test_a_student_can_hand_in_without_scripts(browser, service):
    with new_page(browser, java_script_enabled=False) as page:
        page.goto(service.url)
        page.get_by_label("Personal link").fill(f" <{service.link('s03')}> ")
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("link", name="Sums").click()
        file = {"name": "hw.py", "mimeType": "text/plain", "buffer": RIGHT.encode()}
        page.locator("[type=file]").set_input_files(file)
        page.get_by_role("button", name="Hand in").click()
        expect(page.get_by_text("Every public test passed")).to_be_visible()


def test_another_persons_link_does_not_switch_accounts_unasked(page, service):
    page.goto(service.link("s04"))
    expect(page.get_by_role("link", name="Sums")).to_be_visible()
    page.goto(service.link("s05"))
    expect(page.get_by_text("You are signed in as 학생 s04")).to_be_visible()
    assert not urlsplit(page.url).fragment
    page.get_by_role("button", name="Sign in as 학생 s05").click()
    expect(page.locator(".me")).to_have_text("학생 s05")
