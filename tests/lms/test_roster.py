"""Rosters as people save them, and how file names are matched to them."""

import contextlib
import random

import openpyxl
import pytest

from grader.errors import InputError
from grader.lms.roster import read_groups, read_roster
from tests.intake.support import mutated, written
from tests.lms.support import handed_in, received

PEOPLE = [("김민수", "", ["00260001"]), ("이서연", "", ["20260002"])]
REGISTRAR = (
    "2026학년도 1학기 수강생 명단,,,\r\n\r\n"
    "번호,학과,학 번,성명(한글)\r\n1,수학과,00260001,김민수\r\n"
    ",,,\r\n번호,학과,학 번,성명(한글)\r\n"
    "2,수학과, 20260002 ,이서연\r\n2,수학과,20260002,이서연\r\n"
    ",,합계,2명\r\n,,출력일: 2026-03-02,\r\n"
)


def people_in(path):
    return [(row.name, row.account, row.ids) for row in read_roster(path).rows]


def roster_of(tmp_path, text, encoding="utf-8"):
    (tmp_path / "roster.csv").write_bytes(text.encode(encoding))
    return people_in(tmp_path / "roster.csv")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (REGISTRAR, "cp949"),
        (REGISTRAR.replace(",", "\t"), "utf-16"),
        ("이름;학번\n김민수;'00260001\n이서연;20260002.0\n", "utf-8-sig"),
        ("Student ID,Last name,First name\n00260001,김,민수\n20260002,이,서연\n", "utf-8"),
    ],
)
def test_a_roster_reads_the_same_however_it_was_saved(tmp_path, text, encoding):
    assert roster_of(tmp_path, text, encoding) == PEOPLE


def test_a_workbook_keeps_the_leading_zeros_that_it_shows(tmp_path):
    book = openpyxl.Workbook()
    for row in [["명단"], ["학번", "이름"], [260001, "김민수"], [20260002, "이서연"]]:
        book.active.append(row)
    book.active["A3"].number_format = "00000000"
    book.save(tmp_path / "roster.xlsx")
    assert people_in(tmp_path / "roster.xlsx") == PEOPLE


def test_a_workbooks_cover_sheet_is_passed_over(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["2026학년도 1학기 출석부"])
    names = book.create_sheet()
    for row in [["학번", "이름"], ["00260001", "김민수"], [20260002, "이서연"]]:
        names.append(row)
    book.save(tmp_path / "roster.xlsx")
    assert people_in(tmp_path / "roster.xlsx") == PEOPLE


@pytest.mark.parametrize(
    ("text", "person"),
    [
        (
            "Student,ID,SIS User ID,SIS Login ID,Section,Gates (12)\n,,,,,Manual Posting\n"
            '    Points Possible,,,,,100\n"Kim, Minsu",4821,20260001,mkim,A,95\n',
            ("Kim, Minsu", "4821", ["20260001", "4821", "mkim"]),
        ),
        (
            "LastName,FirstName,ID,Section,Email (12)\nKim,Minsu,4821,A,95\n",
            ("Minsu Kim", "4821", ["4821"]),
        ),
        (
            "식별자,전체 이름,이메일 주소,성적\n참가자5176644,김 민수,m@example.org,\n",
            ("김 민수", "5176644", ["5176644", "m@example.org"]),
        ),
        (
            "Identifier,Full name,ID number\nParticipant 5176644,Minsu Kim,20260001\n",
            ("Minsu Kim", "5176644", ["20260001", "5176644"]),
        ),
        (
            "Last Name,First Name,Username,Student ID\nKim,Minsu,mkim,20260001\n",
            ("Minsu Kim", "mkim", ["20260001", "mkim"]),
        ),
    ],
)
def test_an_lms_sheet_is_a_roster(tmp_path, text, person):
    assert roster_of(tmp_path, text) == [person]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("20260001,Kim\n", "no column of student ids"),
        ("id,name\n", "no students"),
        ("id,name\n1,Kim\n1,Lee\n", "row 3.*row 2"),
        ("id,name\n1,Kim\n,Lee\n", "row 3: Lee has no id"),
        ("id,name\n2.02601E+11,Kim\n", "rounded"),
        ("학번,이름,학번,이름\n1,김,2,이\n", "several columns"),
    ],
)
def test_a_doubtful_roster_is_refused_with_the_cause(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        roster_of(tmp_path, text)


@pytest.mark.parametrize(
    ("name", "id"),
    [
        ("hw1_20260001.ipynb", "20260001"),
        ("20260001김민수.py", "20260001"),
        ("김민수 과제.py", "20260001"),
        ("hw 00012345.py", "12345"),
        ("KIM.minsu-hw.py", "kim.minsu"),
        ("kim_hw.py", "kim"),
        ("120260001.py", None),
        ("kim2.py", None),
        ("20269999_김민수.py", None),
        ("20260002_김민수.py", None),
        ("20260001_20260002.py", None),
    ],
)
def test_a_roster_id_must_be_a_whole_token_and_the_only_one(tmp_path, name, id):
    roster = "id,name\n20260001,김민수\n20260002,이서연\n12345,\nkim,\nkim.minsu,\n"
    course = received(written(tmp_path, {name: b""}), roster)
    assert (list(course.counted()), course.waiting()) == (([id], []) if id else ([], [name]))
    assert course.book().students() == ["12345", "20260001", "20260002", "kim", "kim.minsu"]


def test_files_that_bear_one_number_are_one_submission(tmp_path):
    files = {"20260002_hw.py": b"1", "20260002_gates.py": b"2"}
    assert handed_in(written(tmp_path, files), REGISTRAR) == {"20260002": files}


def test_the_roster_tells_one_students_zip_from_a_class(tmp_path):
    own = written(tmp_path / "20260002.zip", {"hw.ipynb": b"", "handout.ipynb": b""})
    class_of_one = written(tmp_path / "all.zip", {"20260002.ipynb": b""})
    assert list(handed_in(own, REGISTRAR)) == ["20260002"]
    assert list(handed_in(class_of_one, REGISTRAR)) == ["20260002"]


@pytest.mark.parametrize("none", ["", "-", "N/A", "#N/A", "#REF!", "없음"])
def test_a_list_of_groups_joins_only_those_who_are_in_one(tmp_path, none):
    rows = f"id,조\na,Team A\nb,team-a\nc,{none}\nd,{none}\ne,1-11\nf,11-1\na,1-11\n"
    (tmp_path / "groups.csv").write_text(rows, "utf-8")
    # The command refuses a student who is in two groups, so both must reach it.
    assert read_groups(tmp_path / "groups.csv") == [["a", "b"], ["c"], ["d"], ["e", "a"], ["f"]]


def check_any_roster(path, seed):
    path.write_bytes(mutated(REGISTRAR.encode(), random.Random(seed)))
    with contextlib.suppress(InputError):
        ids = [row.ids[0] for row in read_roster(path).rows]
        assert all(ids)
        assert len(set(ids)) == len(ids)


def test_any_bytes_give_a_roster_or_an_input_error(tmp_path):
    for seed in range(150):
        check_any_roster(tmp_path / "roster.csv", seed)
