"""From each LMS's download to the sheet that goes back."""

import zipfile

from tests.classes import (
    DEADLINE,
    FOUR,
    SIX,
    TEN,
    column,
    edit,
    make_course,
    scores,
    succeed,
    write,
    write_zip,
)
from tests.forks import run_forked

CANVAS_SHEET = (
    "Student,ID,SIS User ID,SIS Login ID,Section,Sums quiz (11),HW 2: Sums (12),Current Score\r\n"
    "    Points Possible,,,,,5.00,20.00,(read only)\r\n"
    '"Sample, Ann",4821,20260001,ann,A,4.00,{},80\r\n'
    '"Sample, Bob",4822,020260002,bob,A,,{},\r\n'
    '"Sample, Cy",4823,20260003,cy,A,,EX,\r\n'
    '"Sample, Di",4824,4821,di,A,,,\r\n'
)
CANVAS_UPLOAD = (
    "Student,ID,SIS User ID,SIS Login ID,Section,HW 2: Sums (12)\r\n"
    "    Points Possible,,,,,20.00\r\n"
    '"Sample, Ann",4821,20260001,ann,A,{}\r\n'
    '"Sample, Bob",4822,020260002,bob,A,{}\r\n'
    '"Sample, Cy",4823,20260003,cy,A,EX\r\n'
    '"Sample, Di",4824,4821,di,A,\r\n'
)
MOODLE_SHEET = (
    "\ufeff식별자,전체 이름,이메일 주소,상태,성적,최대 성적,마지막 수정됨(성적)\n"
    '참가자5176644,가 나다,a@example.org,제출됨,{},10.00,"2027년 3월 16일, 오전 9:00"\n'
    "참가자5176645,가 나다,b@example.org,제출됨,{},10.00,-\n"
    "참가자5176646,라 마바,c@example.org,제출물 없음,,10.00,-\n"
)
BLACKBOARD_SHEET = (
    '"Last Name"\t"Username"\t"Student ID"\t"덧셈 [Total Pts: 10 Score] |664617"\n'
    '"Sample"\t"ann"\t"20260001"\t"{}"\n'
    '"Sample"\t"bob"\t"20260002"\t"{}"\n'
)


def exported(course, sheet, *options):
    (course / "sheet.csv").write_bytes(sheet)
    said = succeed(course, "export", "sheet.csv", "--out", "upload.csv", *options)
    return (course / "upload.csv").read_bytes(), said


def test_canvas(tmp_path):
    course, out = make_course(tmp_path), tmp_path / "out"
    monday = {
        "sampleann_4821_993012_hw.py": FOUR,
        "samplebob_LATE_4822_993013_과제 1.py": SIX,
        "samplecy_4823_993014_hw.py": TEN,
        "samplegone_4899_993015_hw.py": TEN,
    }
    tuesday = {"sampleann_4821_993020_hw-1.py": TEN, "samplecy_4823_993014_hw.py": TEN}
    succeed(course, "grade", write_zip(tmp_path / "tue.zip", tuesday), "--out", out)
    said = succeed(course, "grade", write_zip(tmp_path / "mon.zip", monday), "--out", out)
    assert scores(out) == {"4821": 10, "4822": 6, "4823": 10, "4899": 10}
    assert "not in these files (1): 4821" in said
    assert "Late (1): 4822" in said

    blank = CANVAS_SHEET.format("", "3.00").encode()
    sheet, said = exported(course, blank)
    assert sheet == CANVAS_UPLOAD.format(20, 12).encode()
    assert "excused in the LMS (1): 4823" in said
    assert "in no row of the sheet (1): 4899" in said
    assert "Replaced a different grade in the sheet (1): 4822" in said

    # With a roster the same people have other ids, and keep their results and marks.
    succeed(course, "override", "4822", "half", "1.5", "--reason", "Nearly.")
    said = succeed(course, "grade", "mon.zip", "--out", out, "--roster", "sheet.csv")
    assert "0 graded now" in said
    assert scores(out) == {"20260001": 10, "020260002": 7.5, "20260003": 10, "4821": 0}
    assert "see `grader waiting` (1): samplegone_4899" in said
    assert not (out / "feedback/4822.html").exists()
    assert exported(course, blank)[0] == CANVAS_UPLOAD.format(20, 15).encode()

    edit(course / "assignments/sums/test_public.py", "== 2", "== 3")
    refused = run_forked("export", "sums", "sheet.csv", "--out", "new.csv", cwd=course)
    assert (refused.returncode, (course / "new.csv").exists()) == (2, False)
    assert "grader grade sums --out" in refused.stderr
    succeed(course, "grade", "--out", out)
    assert exported(course, blank)[0] == CANVAS_UPLOAD.format(12, 15).encode()


def test_moodle(tmp_path):
    course = make_course(tmp_path)
    folders = [f"가 나다_{number}_assignsubmission_file" for number in (5176644, 5176645)]
    download = write_zip(
        tmp_path / "in.zip", {f"{folders[0]}/hw.py": SIX, f"{folders[1]}/hw.py": TEN}
    )
    succeed(course, "grade", download, "--out", "out")
    succeed(course, "override", "5176644", "half", "1", "--reason", "A fair start.")
    sheet, _ = exported(course, MOODLE_SHEET.format("", "").encode(), "--feedback", "back.zip")
    assert sheet == MOODLE_SHEET.format(7, 10).encode()
    with zipfile.ZipFile(course / "back.zip") as archive:
        assert archive.namelist() == [f"{folder}/feedback.html" for folder in folders]
        pages = [archive.read(name).decode() for name in archive.namelist()]
    assert ["A fair start." in page for page in pages] == [True, False]


def test_moodle_teams(tmp_path):
    course = make_course(tmp_path)
    # Each team's number is that of a participant in the other team.
    red, blue = "Red_3_assignsubmission_file", "Blue_1_assignsubmission_file"
    sheet = (
        "Identifier,Full name,ID number,Group,Grade,Maximum Grade\n"
        "Participant 1,Ann Sample,ann,Red,{},10.00\n"
        "Participant 2,Bob Sample,bob,Red,{},10.00\n"
        "Participant 3,Cy Sample,cy,Blue,{},10.00\n"
        "Participant 4,Di Sample,di,Blue,{},10.00\n"
    )
    blank = sheet.format("", "", "", "")
    write(course, {f"in/{red}/hw.py": SIX, f"in/{blue}/hw.py": FOUR, "sheet.csv": blank})
    succeed(course, "grade", "in", "--out", "out", "--roster", "sheet.csv")

    def check(*grades):
        upload, said = exported(course, blank.encode(), "--feedback", "back.zip")
        assert upload.decode() == sheet.format(*grades)
        with zipfile.ZipFile(course / "back.zip") as archive:
            pages = {name.split("/")[0]: archive.read(name) for name in archive.namelist()}
        return pages, said

    pages, _ = check(6, 6, 4, 4)
    assert {folder: b"<bdi>Red" in page for folder, page in pages.items()} == {red: 1, blue: 0}
    succeed(course, "override", "cy", "double", 1, "--reason", "For both.", "--group")
    succeed(course, "override", "bob", "double", 2, "--reason", "For Bob alone.")
    pages, said = check(6, 2, 5, 5)
    assert list(pages) == [blue]
    assert "pages differ (2): ann, bob" in said

    assert run_forked("drop", "bob", cwd=course).returncode == 0
    succeed(course, "extend", "di", "2999-01-01")
    pages, said = check(6, "", 5, 5)
    assert list(pages) == [red]
    assert "extension is still running (2): cy, di" in said


def test_an_import_that_is_held_back_is_not_exported_until_it_is_accepted(tmp_path):
    course = make_course(tmp_path)
    write(course, {f"in/s{number}.py": f"other = {number}" for number in range(5)})
    succeed(course, "grade", "in", "--out", "out")
    sheet, said = exported(course, b"id,score\ns0,7\n")
    assert (sheet, "held back" in said) == (b"id,score\ns0,7\n", True)
    assert run_forked("accept", 1, cwd=course).returncode == 0
    assert exported(course, b"id,score\ns0,7\n")[0] == b"id,score\ns0,0\n"


def test_blackboard(tmp_path):
    course, out = make_course(tmp_path, DEADLINE), tmp_path / "out"
    first = {
        "Week 2_ann_attempt_2027-03-14-10-00-00_hw.py": FOUR,
        "Week 2_bob_attempt_2027-03-17-09-00-00_hw.py": TEN,
    }
    both = first | {"Week 2_ann_attempt_2027-03-15-23-59-00_hw.py": SIX}
    succeed(course, "grade", write_zip(tmp_path / "new.zip", both), "--out", out)
    assert scores(out) == {"ann": 6, "bob": 8}

    blank = BLACKBOARD_SHEET.format("Needs Grading", "").encode("utf-16")
    assert exported(course, blank)[0] == BLACKBOARD_SHEET.format(6, 8).encode("utf-16")
    assert "2027-03-16 23:59:59" in succeed(course, "extend", "bob", "16 March 2027")
    assert exported(course, blank)[0] == BLACKBOARD_SHEET.format(6, 9).encode("utf-16")

    # An older download changes nothing, and someone who is absent from it keeps their grade.
    older = write_zip(tmp_path / "old.zip", dict([min(first.items())]))
    write(course, {"roster.csv": "학번,이름,Username\n01,=1+1,ann\n02,나,bob\n03,다,cy\n"})
    said = succeed(course, "grade", older, "--out", out, "--roster", "roster.csv")
    assert "0 graded now" in said
    assert "Did not submit (1): 03" in said
    assert scores(out) == {"01": 6, "02": 9, "03": 0}
    assert "'=1+1" in column(out / "grades.csv", "name")
    succeed(course, "extend", "02", "--clear")
    assert exported(course, blank)[0] == BLACKBOARD_SHEET.format(6, 8).encode("utf-16")
