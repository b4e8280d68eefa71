"""Which cells `grader export` fills, and which it must leave."""

import random

import pytest

from grader.assignment import load_assignment
from grader.errors import InputError
from grader.gradebook.attempts import HashedSubmission
from grader.gradebook.database import PERMANENT, Database
from grader.gradebook.fingerprint import Fingerprint
from grader.gradebook.grades import Gradebook
from grader.gradebook.people import Identity
from grader.intake.submission import Submission
from grader.lms.export import export
from grader.results import ExerciseResult, Result
from tests.classes import make_course
from tests.forks import run_forked

ESSAY = '[[exercise]]\nid = "why"\npoints = 10\nmanual = true\ndefines = ["why"]\n'
CANVAS = "Student,ID,SIS User ID,Section,Sums (1)\n"


@pytest.fixture
def book(tmp_path):
    make_course(tmp_path, ESSAY)
    with Database(tmp_path) as database:
        yield Gradebook(database, load_assignment(tmp_path, "sums"))


def graded(book, student, score=5, account=None, status="graded", written=None, newer=False):
    issuer, handle = account or ("file", student)
    identity = book.people.add_identity(Identity(issuer, handle, assignment="sums"), [student])
    attempt = book.attempts.record(identity, HashedSubmission(Submission(student, {"a.py": b""})))
    exercises = {
        "double": ExerciseResult(score, 6, "failed", needs_newer_python=newer),
        "why": ExerciseResult(0, 10, "failed", written=written),
    }
    result = Result(student, status, exercises if status == "graded" else {})
    book.results.store(attempt, result, Fingerprint(book.assignment))


def filled(book, text, column=None):
    path = book.assignment.course / "sheet.csv"
    path.write_text(text, "utf-8")
    return export(book, path, column).sheet.decode()


def test_only_finished_grades_are_filled(book):
    graded(book, "failed", status="grader_error")
    graded(book, "unmarked", written="Because.")
    graded(book, "marked", written="Because.")
    graded(book, "unreadable", status="unreadable")
    book.people.enrol(PERMANENT, "absent", "")
    book.mark(["marked"], book.exercise("why"), 8, "", "ta")
    book.mark(["on_paper"], book.exercise("why"), 2, "", "ta")
    sheet = "학번,점수\nfailed,\nunmarked,\nabsent,\nmarked,{}\nunreadable,{}\non_paper,{}\n"
    assert filled(book, sheet.format("", "", "")) == sheet.format(13, 0, 2)


def test_work_for_a_newer_python_has_no_total_until_it_is_marked(book):
    for student in ("held", "marked"):
        graded(book, student, score=0, newer=True)
    book.mark(["marked"], book.exercise("double"), 0, "It is wrong on any version.", "ta")
    assert [book.grade(each, outline=True).score for each in ("held", "marked")] == [None, 0]
    sheet = "학번,점수\nheld,\nmarked,{}\n"
    assert filled(book, sheet.format("")) == sheet.format(0)


def test_a_row_that_could_be_someone_elses_is_left(book):
    graded(book, "20260001", account=("canvas", "1"))
    graded(book, "2", account=("canvas", "2"))
    for student in ("20260002", "20260003", "007", "07", "0042"):
        graded(book, student)
    doubtful = (
        "another Canvas user,9,20260001,A,\n"
        "two students,2,20260002,A,\n"
        "twice,3,20260003,A,\n"
        "twice,4,20260003,A,\n"
        "zeros lost from either,5,7,A,\n"
    )
    sheet = CANVAS + doubtful + "zeros lost,6,42,A,{}\n"
    assert filled(book, sheet.format("")) == sheet.format(5)


@pytest.mark.parametrize(
    ("sheet", "grade"),
    [
        (
            "Student;ID;SIS User ID;Section;Sums (1)\nPoints Possible;;;;10,00\nA;1;ann;A;{}\n",
            "2,5",
        ),
        (
            "Student;ID;SIS User ID;Section;Sums (1)\nPoints Possible;;;;10.00\nA;1;ann;A;{}\n",
            "2.5",
        ),
        (CANVAS + ',,,,Manual Posting\nPoints Possible,,,,"1,000.00"\nA,1,ann,A,{}\n', "250"),
        ('Identifier,ID number,Grade,Maximum Grade\nParticipant 1,ann,"{}","1,00"\n', "0,25"),
        ("Username,Sums [Total Pts: up to 30 Score] |5\nANN,{}\n", "7.5"),
        ("Username,Sums [Total Pts: 30 Percentage] |5\nann,{}\n", "25"),
        ("학번(Student ID),점수\n ann\u200b,{}\n", "5"),
        ("Section,Sums (1),SIS User ID,ID,Student\nA,{},ann,1,A\n", "5"),
        ("ID,Name,Section,Sums\nann,Ann,A,{}\n", "5"),
        ("학번,점수,최대 성적\nann,{},10\n", "2.5"),
        ("Spring term\n\n이름,학번,1주차 과제 덧셈\n가,ann,{}\n", "5"),
    ],
)
def test_the_sheets_maximum_and_decimal_mark_are_kept(book, sheet, grade):
    graded(book, "ann")
    assert filled(book, sheet.format("")) == sheet.format(grade)


@pytest.mark.parametrize(
    ("sheet", "complaint"),
    [
        ("Student,ID,SIS User ID,Section,Sums quiz (1)\nA,1,ann,A,\n", "'Sums quiz.*--column"),
        ("Student,ID,SIS User ID,Section,Sums (1),Sums (2)\nA,1,ann,A,,\n", "2 columns"),
        (CANVAS + 'Points Possible,,,,"1,000"\nA,1,ann,A,\n', "not clearly one number"),
        (CANVAS + "A,1,ann,A,\nPoints Possible,,,,n/a\n", "not clearly one number"),
        ("학번,점수,최대 성적\nann,,\nbob,,10\n", "not clearly one number"),
        (CANVAS + "Points Possible,,,,0\nA,1,ann,A,\n", "0 points"),
        ("Identifier,ID number,Grade,Scale\nParticipant 1,ann,,Pass\n", "scale"),
        (CANVAS + "ann,1,,A,\n", "No row"),
        ("학번,점수,학번,점수\nann,,bob,\n", "several columns"),
        ("Name,Sums\nann,\n", "no column of student ids"),
        ("", "no column of student ids"),
    ],
)
def test_a_doubtful_sheet_is_refused(book, sheet, complaint):
    graded(book, "ann")
    with pytest.raises(InputError, match=complaint):
        filled(book, sheet)


@pytest.mark.parametrize("column", ["Lab (2)", "lab", "2"])
def test_a_column_can_be_named(book, column):
    graded(book, "ann")
    sheet = "Student,ID,SIS User ID,Section,Sums (1),Lab (2)\nA,1,ann,A,,\n"
    assert filled(book, sheet, column) == "Student,ID,SIS User ID,Section,Lab (2)\nA,1,ann,A,5\n"


@pytest.mark.parametrize("sis", ["SIS User ID", "Username"])
def test_canvas_gets_only_who_is_who_and_our_column_and_nothing_over_n_a(book, sis):
    graded(book, "ann")
    graded(book, "bob")
    path = book.assignment.course / "sheet.csv"
    path.write_text(
        f"LastName,FirstName,ID,{sis},Section,Notes,Essay (7),Sums (1),Final Score\n"
        ",,,,,,,Manual Posting\n"
        "Points Possible,,,,,,10,40,(read only)\n"
        'Sample,Ann,1,ann,"A, B","two\nlines",3,,30\n'
        "Sample,Bob,2,bob,A,,4,N/A,40\n"
    )
    done = export(book, path)
    assert done.sheet.decode() == (
        f"LastName,FirstName,ID,{sis},Section,Sums (1)\n"
        ",,,,,Manual Posting\n"
        "Points Possible,,,,,40\n"
        'Sample,Ann,1,ann,"A, B",10\n'
        "Sample,Bob,2,bob,A,N/A\n"
    )
    assert (list(done.filled), done.concerned) == (["ann"], {"gradebook.left_unassigned": ["bob"]})


@pytest.mark.parametrize(
    ("sheet", "grade"),
    [
        ("Identifier,ID number,Grade,Maximum Grade\nParticipant 1,ann,{},10\n", 10),
        (CANVAS + "Points Possible,,,,10\nA,1,ann,A,{}\n", 11),
        ("Username,Sums [Total Pts: 10 Score] |5\nann,{}\n", 11),
    ],
)
def test_only_moodle_has_a_score_above_the_maximum_capped(book, sheet, grade):
    graded(book, "ann", 22)
    assert filled(book, sheet.format("")) == sheet.format(grade)
    remarks = export(book, book.assignment.course / "sheet.csv").concerned
    assert ("gradebook.capped" in remarks) == (grade == 10)


def test_everyone_gets_their_own_grade_in_any_order(book):
    chance = random.Random(3)
    numbers = chance.sample(range(100, 200), 40)
    for number in numbers:
        graded(book, str(number), number / 100, ("canvas", str(number)))
    for _ in range(10):
        # Every student number is also somebody's Canvas number.
        rows = list(zip(chance.sample(numbers, 40), chance.sample(numbers, 40), strict=True))
        blank = "".join(f"A,{own},{other},A,\n" for own, other in rows)
        full = "".join(f"A,{own},{other},A,{own / 100:g}\n" for own, other in rows)
        assert filled(book, CANVAS + blank) == CANVAS + full


def test_a_wrong_override_is_refused_in_one_line(book):
    graded(book, "ann")
    for arguments, complaint in {
        "bob double 1 --reason x": "no student 'bob'",
        "ann triple 1 --reason x": "double, half, why",
        "ann double 6.01 --reason x": "0 to 6",
        "ann double -1 --reason x": "0 to 6",
        "ann double nan --reason x": "no score",
        "ann double 1": "--reason",
        "ann double --clear": "no mark",
    }.items():
        run = run_forked("override", "sums", *arguments.split(), cwd=book.assignment.course)
        assert (run.returncode, run.stderr.count("\n")) == (2, 1)
        assert complaint in run.stderr
    assert book.markings("ann") == []
