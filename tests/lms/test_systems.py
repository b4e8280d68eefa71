"""Downloads from Canvas, Moodle and Blackboard, alone and with a roster."""

from datetime import datetime

import pytest

from grader.gradebook.people import Person
from grader.lms.identify import find_submissions
from tests.intake.support import handed_in, written, zipped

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
    with find_submissions(written(tmp_path / ("a.zip" if form == "zip" else "a"), files)) as found:
        read = {student.lms_id: student.attempts[-1].read() for student in found.students}
    assert {id: (each.id, each.files, each.late) for id, each in read.items()} == {
        "4821": ("4821", {"hw.ipynb": b"1", "gates_2_3_x.py": b"2"}, False),
        "4822": ("4822", {"과제 1.ipynb": b"4"}, True),
        "4823": ("4823", {"hw.ipynb": b"3"}, False),
        "4824": ("4824", {"link.html": b"5"}, False),
    }


def test_canvas_with_anonymous_grading(tmp_path):
    written(tmp_path, {"anon_a7Kq2_11_hw.py": b"1", "LATE_anon_b9Zx1_12_hw.py": b"2"})
    with find_submissions(tmp_path) as found:
        late = {student.id: student.attempts[-1].late for student in found.students}
    assert late == {"a7Kq2": False, "b9Zx1": True}


def test_a_file_uploaded_to_canvas_again_replaces_the_first(tmp_path):
    files = {"kim_1_9_hw.py": b"old", "kim_1_8_rows.csv": b"0", "kim_LATE_1_10_hw-1.py": b"new"}
    with find_submissions(written(tmp_path, files)) as found:
        first, last = (attempt.read() for attempt in found.students[0].attempts)
    assert (first.files, first.late) == ({"hw.py": b"old", "rows.csv": b"0"}, False)
    assert (last.files, last.late) == ({"hw-1.py": b"new", "rows.csv": b"0"}, True)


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
    with find_submissions(path) as found:
        student = found.students[0]
    assert student.name == "김 민수"
    assert student.feedback_folder == "김 민수_5176644_assignsubmission_file" + joint.strip("/")


def test_the_last_blackboard_attempt_counts(tmp_path):
    files = {
        "Week 1_gates_m_kim_attempt_2026-03-02-09-00-00_hw.py": b"new",
        "Week 1_gates_m_kim_attempt_2026-03-02-09-00-00.txt": b"Name: Minsu Kim (m_kim)\r\n",
        "Week 1_gates_m_kim_attempt_2026-03-01-23-59-59_hw.py": b"old",
        "Week 1_gates_m_lee_attempt_2026-03-01-10-00-00.txt": b"No files were attached.",
    }
    with find_submissions(
        written(tmp_path / "a.zip", files), [Person("7", "", "", ("M_KIM",))]
    ) as found:
        kim, lee = found.students
        assert [each.read().files for each in kim.attempts] == [
            {"hw.py": b"old"},
            {"hw.py": b"new"},
        ]
    assert (kim.id, kim.lms_id, kim.name, lee.id) == ("7", "m_kim", "Minsu Kim", "m_lee")
    assert kim.attempts[-1].submitted_at == datetime(2026, 3, 2, 9)


def test_the_lms_own_sheet_ties_accounts_to_student_numbers(tmp_path):
    roster = [
        Person("20260001", "Kim, Minsu", "4821"),
        Person("20260003", "Kim, Minsu", "4823"),
        Person("20260004", "Park, Jiho", "9999"),
    ]
    with find_submissions(written(tmp_path, CANVAS), roster) as found:
        ids = {student.lms_id: student.id for student in found.students}
    assert ids == {"4821": "20260001", "4822": "4822", "4823": "20260003", "4824": "4824"}
    assert [student.id for student in found.missing] == ["20260004"]


def test_a_registrars_roster_ties_by_name_or_number_and_never_guesses(tmp_path):
    roster = [
        Person("20260001", "김민수"),
        Person("20260002", "김민수"),
        Person("20260003", "이서연"),
        Person("20260004", "박지호"),
        Person("20260005", "최하늘"),
    ]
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
    with find_submissions(written(tmp_path, files), roster) as found:
        tied = {each.lms_id: each.id for each in found.students if each.id != each.lms_id}
    assert tied == {"11": "20260002", "13": "20260003", "17": "20260005"}
    assert {each.graded_as for each in found.unmatched} == {"12", "14", "15", "16"}
    assert "Haneul Choi" in found.students[-1].attention[0]["en"]
