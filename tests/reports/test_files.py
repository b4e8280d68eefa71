"""The output folder, and the files in it that other programs read."""

import csv
import json
from dataclasses import replace
from xml.etree import ElementTree

import msgspec
import pytest

from grader.messages import verbatim
from grader.reports.files import write_class_files, write_student_pages
from grader.reports.html import page_name
from grader.reports.tables import TableVerdict
from grader.results import Grade, Hint, Mark, Result
from tests.reports.grades import assignment, check, exercise, grade

CLASS = [
    replace(grade("full", written="Because."), name="김 예시", marks={"why": Mark(6, "Clear")}),
    replace(grade("late", mean=exercise(check(4, "timeout"))), late=True, penalty_percent=25),
    replace(grade("waiting", written="Because."), name="=1+1"),
    Grade(Result("unreadable", "unreadable", notes=[verbatim("It is a PDF.")])),
    Grade(Result("absent", "not_submitted")),
    Grade(Result("fault", "grader_error")),
]
UNMATCHED = [verbatim("`notes.txt` matches no one.")]
TABLES = [
    TableVerdict(name="rows", separable=True, statement=verbatim("Yes."), w=["1/2", "2"], b="-3"),
    TableVerdict(name="cross", separable=False, statement=verbatim("No."), witness=["1", "1"]),
]


def write(out, grades):
    rows = []
    for each in grades:
        write_student_pages(out, assignment(out).spec, each, "en")
        rows.append(replace(each, result=each.result.outline()))
    write_class_files(out, assignment(out), rows, "en", UNMATCHED, TABLES)
    return rows


def files(out):
    paths = (path for path in out.rglob("*") if path.is_file())
    return {path.relative_to(out).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("out")
    write(folder, CLASS)
    return folder


def test_results_give_every_student_every_exercise(out):
    # A float stays a string here, so that 20.0 would not pass for 20.
    results = json.loads((out / "results.json").read_bytes(), parse_float=str)
    students = {student["id"]: student for student in results["students"]}
    assert (results["format"], results["assignment"], results["max_score"]) == (1, "statistics", 20)
    assert {name: (each["status"], each["score"]) for name, each in students.items()} == {
        "absent": ("not_submitted", 0),
        "fault": ("grader_error", None),
        "full": ("graded", 20),
        "late": ("graded", "7.5"),
        "unreadable": ("unreadable", 0),
        "waiting": ("graded", 14),
    }
    for student in students.values():
        assert list(student["exercises"]) == ["mean", "mode", "spread", "why"]
    assert students["late"]["exercises"]["mean"] == {
        "score": 0,
        "max_score": 4,
        "outcome": "timeout",
        "manual": False,
        "extra_credit": False,
    }
    assert {each["score"] for each in students["fault"]["exercises"].values()} == {None}
    assert students["waiting"]["awaiting_marks"] == ["why"]
    assert results["tables"] == {
        "rows": {"separable": True, "w": ["1/2", "2"], "b": "-3", "threshold": "0"},
        "cross": {"separable": False, "witness": ["1", "1"]},
    }


def test_the_sheet_opens_in_excel_and_leaves_the_graders_fault_blank(out):
    data = (out / "grades.csv").read_bytes()
    rows = {row["id"]: row for row in csv.DictReader(data.decode("utf-8-sig").splitlines())}
    assert data.startswith(b"\xef\xbb\xbf")
    assert (rows["full"]["name"], rows["full"]["score"], rows["full"]["why"]) == (
        "김 예시",
        "20",
        "6",
    )
    assert (rows["fault"]["score"], rows["fault"]["mean"], rows["waiting"]["why"]) == ("", "", "")
    assert rows["waiting"]["name"] == "'=1+1"
    assert (rows["late"]["late"], rows["late"]["penalty_percent"]) == ("yes", "25")


def test_junit_tells_a_failure_from_the_graders_error(out):
    root = ElementTree.parse(out / "junit.xml").getroot()
    verdicts = {suite.get("name"): [each.tag for case in suite for each in case] for suite in root}
    assert verdicts == {
        "absent": ["skipped"] * 4,
        "fault": ["error"] * 4,
        "full": [],
        "late": ["failure"] * 2,
        "unreadable": ["failure"] * 4,
        "waiting": ["skipped"],
    }
    assert [root.get(n) for n in ("tests", "failures", "errors", "skipped")] == [
        "24",
        "6",
        "4",
        "5",
    ]


def test_only_those_who_handed_in_get_pages(out):
    pages = [len(list((out / folder).glob("*.html"))) for folder in ("feedback", "staff")]
    assert pages == [len(CLASS) - 1] * 2
    assert not list(out.glob("*/absent.*"))


def test_stored_rows_give_the_same_files_again(tmp_path):
    stored = msgspec.json.encode(write(tmp_path, CLASS))
    before = files(tmp_path)
    rows = msgspec.json.decode(stored, type=list[Grade])[::-1]
    write_class_files(tmp_path, assignment(tmp_path), rows, "en", UNMATCHED, TABLES)
    assert files(tmp_path) == before


def test_our_pages_for_students_who_left_go_and_nothing_else_does(tmp_path):
    write(tmp_path, [grade("stays"), grade("left"), grade("withdrew")])
    (tmp_path / "feedback/notes.html").write_text("<p>A TA's own</p>")
    (tmp_path / "feedback/left copy.html").write_bytes(files(tmp_path)["feedback/left.html"])
    write(tmp_path, [grade("stays"), Grade(Result("withdrew", "not_submitted"))])
    assert {name for name in files(tmp_path) if "/" in name} == {
        "feedback/stays.html",
        "staff/stays.html",
        "staff/stays.ipynb",
        "feedback/notes.html",
        "feedback/left copy.html",
    }


def test_a_page_that_an_earlier_release_wrote_is_recognised(tmp_path):
    old = tmp_path / "feedback/left.html"
    old.parent.mkdir()
    old.write_text('<!doctype html>\n<meta name="generator" content="Grader e2fe7cc59667f2e3">')
    write(tmp_path, [grade("stays")])
    assert not old.exists()


def test_any_id_gets_a_page_of_its_own_inside_the_folder(tmp_path):
    ids = ["../up", ".._up", "a/b", "a\\b", "..", "가" * 200, "가" * 201, '<x a="&">', "bell\a"]
    write(tmp_path / "out", map(grade, ids))
    pages = {f"out/{folder}/{page_name(id)}" for folder in ("feedback", "staff") for id in ids}
    pages |= {f"out/staff/{page_name(id).removesuffix('.html')}.ipynb" for id in ids}
    assert {name for name in files(tmp_path) if name.count("/") > 1} == pages
    assert (len(pages), len(files(tmp_path))) == (3 * len(ids), 3 * len(ids) + 4)
    assert len(ElementTree.parse(tmp_path / "out/junit.xml").getroot()) == len(ids)


@pytest.mark.parametrize(("other", "is_named"), [("avg", True), ("Mean", False)])
def test_a_group_is_told_only_what_holds_for_all_in_it(tmp_path, other, is_named):
    def misnamed(student, name):
        hint = Hint("near_miss", verbatim(f"It goes by another name. You wrote `{name}`."))
        return grade(student, mean=replace(exercise(check(4, "missing")), hints=[hint]))

    write(tmp_path, [misnamed("first", "avg"), misnamed("second", other)])
    page = (tmp_path / "index.html").read_text("utf-8")
    assert "It goes by another name." in page
    assert ("You wrote" in page) == is_named
