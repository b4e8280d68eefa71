"""The service follows what staff decide by command: groups, attempts, imports and undo."""

import pytest

from tests.classes import SIX, do, edit, write_zip
from tests.service.serving import RIGHT, make_course, serving


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    course = make_course(tmp_path_factory.mktemp("course"))
    spec = course / "assignments/sums/assignment.toml"
    edit(spec, 'title = { ko = "덧셈"', 'max_group = 2\nmax_attempts = 2\ntitle = { ko = "덧셈"')
    with serving(course) as served:
        yield served


def test_a_group_shares_its_work_and_its_written_mark_but_not_an_override(service):
    do(service.course, "group", "sums", "s01", "s02")
    work = service.hand_in("s01", RIGHT)
    assert service.result("s02", work)["counts"]
    assert service.get("s03", f"/api/submissions/{work}").status_code == 404
    assert service.staff("mark/why", student="s01", seen="0", score="5").status_code == 303
    alone = {"student": "s02", "seen": "0", "score": "1", "comment": "Did not help"}
    assert service.staff("mark/half", **alone).status_code == 303
    assert [service.grades()[each]["score"] for each in ("s01", "s02")] == [15, 12]


def test_an_upload_that_cannot_be_read_does_not_count_and_staff_can_allow_another(service):
    readable = service.hand_in("s04", SIX)
    assert service.upload("s04", b"%PDF-1.7\n\0", "hw.pdf").status_code == 400
    assert service.result("s04", readable)["counts"] and service.grades()["s04"]["score"] == 6
    service.hand_in("s04", SIX + "\n")
    assert service.upload("s04", RIGHT).status_code == 429
    do(service.course, "attempts", "sums", "s04", "--grant", "1")
    service.hand_in("s04", RIGHT)
    assert service.grades()["s04"]["score"] == 10


def test_the_wrong_download_replaces_no_grade_and_the_right_one_can_be_undone(service, tmp_path):
    students = [f"s{number}" for number in range(10, 16)]

    def scores_after(name, text):
        download = write_zip(tmp_path / name, {f"{each}.py": text for each in students})
        files = {"file": (name, download.read_bytes())}
        assert service.ask("Ann", "POST", "/staff/sums/import", files=files).is_success
        return {service.grades()[each]["score"] for each in students}

    assert scores_after("first.zip", SIX) == {6}
    assert scores_after("other.zip", "def triple(x):\n    return 3 * x\n") == {6}
    assert scores_after("second.zip", RIGHT) == {10}
    do(service.course, "undo")
    assert {service.grades()[each]["score"] for each in students} == {6}


def test_a_dropped_student_leaves_the_exports_and_comes_back_with_their_work(service):
    service.hand_in("s20", SIX)
    do(service.course, "drop", "s20")
    assert "s20" not in service.grades()
    do(service.course, "drop", "s20", "--clear")
    assert service.grades()["s20"]["score"] == 6
