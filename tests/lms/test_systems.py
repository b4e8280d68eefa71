"""Downloads from Canvas, Moodle and Blackboard, alone and with a roster."""

from datetime import datetime

import pytest

from grader.lms.download import open_download
from tests.intake.support import written, zipped
from tests.lms.support import handed_in, received

CANVAS = {
    "kimminsu_4821_993012_hw.ipynb": b"1",
    "kimminsu_4821_993013_gates_2_3_x.py": b"2",
    "kimminsu_4823_993015_hw.ipynb": b"3",
    "이서연_LATE_4822_993014_과제 1.ipynb": b"4",
    "parkjiho_4824_link.html": b"5",
}


@pytest.mark.parametrize("form", ["zip", "unpacked", "in a folder", "zip in a folder"])
def test_canvas(tmp_path, form):
    files = {
        "in a folder": {f"submissions/{name}": data for name, data in CANVAS.items()},
        "zip in a folder": {"submissions.zip": zipped(CANVAS)},
    }.get(form, CANVAS)
    read = received(written(tmp_path / ("a.zip" if form == "zip" else "a"), files)).counted()
    assert {id: (each.id, each.files, each.late) for id, each in read.items()} == {
        "4821": ("4821", {"hw.ipynb": b"1", "gates_2_3_x.py": b"2"}, False),
        "4822": ("4822", {"과제 1.ipynb": b"4"}, True),
        "4823": ("4823", {"hw.ipynb": b"3"}, False),
        "4824": ("4824", {"link.html": b"5"}, False),
    }


def test_canvas_with_anonymous_grading(tmp_path):
    written(tmp_path, {"anon_a7Kq2_11_hw.py": b"1", "LATE_anon_b9Zx1_12_hw.py": b"2"})
    late = {id: each.late for id, each in received(tmp_path).counted().items()}
    assert late == {"a7Kq2": False, "b9Zx1": True}


def test_a_students_files_in_one_canvas_download_are_one_attempt(tmp_path):
    files = {"kim_1_9_hw.py": b"1", "kim_1_8_rows.csv": b"0", "kim_LATE_1_10_hw-2.py": b"2"}
    attempts = received(written(tmp_path, files)).book().attempts
    (only,) = map(attempts.read, attempts.of("1"))
    assert (only.files, only.late) == ({"hw.py": b"1", "hw-2.py": b"2", "rows.csv": b"0"}, True)


@pytest.mark.parametrize(
    "names",
    [
        ["hw_1_20260001_kim.ipynb", "hw_1_20260002_lee.ipynb"],
        ["hw_1_20260001_kim.py", "hw_1_20260002_lee.py"],
        ["kim_2026_11_hw.py", "lee_2026_11_hw.py"],
    ],
)
def test_names_that_only_resemble_those_of_canvas_merge_nobody(tmp_path, names):
    assert len(handed_in(written(tmp_path, dict.fromkeys(names, b"")))) == 2


@pytest.mark.parametrize("joint", ["/", "_/", "_"])
def test_moodle_keeps_namesakes_apart(tmp_path, joint):
    files = {
        f"김 민수_5176644_assignsubmission_file{joint}hw.ipynb": b"1",
        f"김 민수_5176644_assignsubmission_onlinetext{joint}onlinetext.html": b"2",
        f"김 민수_5176645_assignsubmission_file{joint}hw.ipynb": b"3",
    }
    path = written(tmp_path / "a.zip", {name.encode("cp949"): data for name, data in files.items()})
    assert handed_in(path) == {
        "5176644": {"hw.ipynb": b"1", "onlinetext.html": b"2"},
        "5176645": {"hw.ipynb": b"3"},
    }
    with open_download(path) as submitters:
        student = submitters[0]
    assert student.name == "김 민수"
    assert student.feedback_folder == "김 민수_5176644_assignsubmission_file" + joint.strip("/")


def test_the_last_blackboard_attempt_counts(tmp_path):
    files = {
        "Week 1_gates_m_kim_attempt_2026-03-02-09-00-00_hw.py": b"new",
        "Week 1_gates_m_kim_attempt_2026-03-02-09-00-00.txt": b"Name: Minsu Kim (m_kim)\r\n",
        "Week 1_gates_m_kim_attempt_2026-03-01-23-59-59_hw.py": b"old",
        "Week 1_gates_m_lee_attempt_2026-03-01-10-00-00.txt": b"No files were attached.",
    }
    course = received(written(tmp_path / "a.zip", files), "id,login\n7,M_KIM\n")
    book = course.book()
    assert [book.attempts.read(each).files for each in book.attempts.of("7")] == [
        {"hw.py": b"old"},
        {"hw.py": b"new"},
    ]
    assert (book.people.find("m_kim"), book.people.name("7")) == ("7", "Minsu Kim")
    assert [each.handle for each in book.attempts.waiting()] == ["m_lee"]
    assert book.counted("7").submitted_at == datetime(2026, 3, 2, 9)


def test_the_lms_own_sheet_ties_accounts_to_student_numbers(tmp_path):
    roster = (
        'Student,ID,SIS User ID\n"Kim, Minsu",4821,20260001\n"Kim, Minsu",4823,20260003\n'
        '"Park, Jiho",9999,20260004\n'
    )
    course = received(written(tmp_path, CANVAS), roster)
    assert course.work() == {"20260001": b"21", "20260003": b"3"}
    assert {each.handle for each in course.book().attempts.waiting()} == {"4822", "4824"}
    assert course.book().students() == ["20260001", "20260003", "20260004"]


def test_a_registrars_roster_ties_by_name_or_number_and_never_guesses(tmp_path):
    names = ["김민수", "김민수", "이서연", "박지호", "최하늘"]
    roster = "id,name\n" + "".join(f"2026000{at},{name}\n" for at, name in enumerate(names, 1))
    uploads = {
        "김 민수_11": "20260002.py",
        "김 민수_12": "hw.py",
        "서연 이_13": "hw.py",
        "Someone Else_14": "hw.py",
        "박지호_15": "hw.py",
        "박지호_16": "hw.py",
        "Haneul Choi_17": "20260005.py",
    }
    files = {f"{who}_assignsubmission_file/{name}": b"" for who, name in uploads.items()}
    course = received(written(tmp_path, files), roster)
    book = course.book()
    tied = {account: book.people.find(account, "sums") for account in ["11", "13", "17"]}
    assert tied == {"11": "20260002", "13": "20260003", "17": "20260005"}
    assert {each.handle for each in book.attempts.waiting()} == {"12", "14", "15", "16"}
    assert "Haneul Choi" in course.doubts("20260005")
