"""A TA says who is who, whose work is whose and which of it counts, and takes it back."""

import shutil

import pytest

from tests.classes import FOUR, SIX, TEN, do, edit, make_course, scores, succeed, write, write_zip
from tests.forks import run_forked

KIM, LEE, PARK = "20260001", "20260002", "20260003"
ROSTER = f"학번,이름,조\n{KIM},김민수,1\n{LEE},이서연,\n{PARK},박지호,1\n"


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    course = make_course(tmp_path_factory.mktemp("people"))
    edit(course / "assignments/sums/assignment.toml", "title =", "max_group = 2\ntitle =")
    files = {f"{KIM}.py": TEN, "이서연.py": FOUR, "Park, J.py": SIX, "stray.py": "x = 1"}
    write(course / "a", files)
    write(course, {"roster.csv": ROSTER})
    succeed(course, "grade", "a", "--roster", "roster.csv", "--out", "out")
    return course


@pytest.fixture
def course(graded, tmp_path):
    return shutil.copytree(graded, tmp_path / "course", ignore=shutil.ignore_patterns("out"))


def regraded(course, *arguments):
    succeed(course, "grade", *arguments, "--out", "out")
    return scores(course / "out")


def test_waiting_files_are_assigned_or_discarded_and_a_student_is_dropped(course):
    assert "Park, J.py" in do(course, "waiting")
    do(course, "assign", "sums", "Park, J.py", PARK)
    assert "Discarded 1." in do(course, "discard", "sums", "stray.py", "stray.py")
    do(course, "drop", "이 서연")  # By name, as on the pages.
    assert regraded(course, "a") == {KIM: 10, PARK: 6}
    assert do(course, "waiting") == "No file is waiting.\n"
    assert f"{LEE},이서연,dropped" in do(course, "people")
    assert "is dropped" in run_forked("assign", "sums", "stray.py", LEE, cwd=course).stderr


def test_staff_choose_an_attempt_and_form_groups(course):
    assert "other work too" in do(course, "assign", "sums", "stray.py", KIM)
    listed = do(course, "attempts", "sums", KIM, "--choose", "1", "--grant", "2").splitlines()
    assert listed[0].endswith("counts")
    assert "Uploads left: 102." in listed
    assert do(course, "group", "sums", "--list", "roster.csv") == f"{KIM} + {PARK}\n"
    do(course, "attempts", "sums", PARK, "--choose", "1")
    do(course, "override", "sums", PARK, "half", "1", "--reason", "Absent.")
    assert regraded(course) == {KIM: 10, LEE: 4, PARK: 7}


def test_another_assignments_download_is_held_back_until_accepted_and_can_be_undone(course):
    write_zip(course / "wrong.zip", {f"{KIM}.py": "y = 1", f"{LEE}.py": "y = 2"})
    assert regraded(course, "wrong.zip") == {KIM: 10, LEE: 4, PARK: 0}
    assert "3  " in do(course, "history", "sums").splitlines()[-1]
    do(course, "accept", "3")
    assert regraded(course) == {KIM: 0, LEE: 0, PARK: 0}
    do(course, "undo")  # It is held back again at once, and not only at the next grading.
    write(course, {"sheet.csv": f"id,score\n{KIM},\n"})
    succeed(course, "export", "sheet.csv", "--out", "upload.csv")
    assert (course / "upload.csv").read_text() == f"id,score\n{KIM},10\n"
    do(course, "undo")
    do(course, "undo", "3")
    assert regraded(course) == {KIM: 10, LEE: 4, PARK: 0}


@pytest.mark.parametrize(
    ("name", "size"),
    [("kim_4{0}1_{1}0{0}_hw.py", 1), ("Sums_u{0}_attempt_2027-03-0{1}-09-00-00_hw.py", 3)],
)
def test_a_small_class_keeps_its_grades_from_another_assignments_download(tmp_path, name, size):
    course = make_course(tmp_path)
    write_zip(course / "right.zip", {name.format(at, 1): TEN for at in range(size)})
    others = ["y = 1", "y = 2", TEN + "y = 3"][:size]
    write_zip(course / "wrong.zip", {name.format(at, 2): code for at, code in enumerate(others)})
    right = regraded(course, "right.zip")
    assert list(right.values()) == [10] * size
    assert regraded(course, "wrong.zip") == right
    do(course, "accept", "2")
    assert 0 in regraded(course).values()


def test_a_later_roster_finds_a_pair_and_an_undone_import_leaves_nobody(course):
    (course / "gradebook.db").unlink()
    write(course, {"b/덧셈_김민수_박지호.py": TEN, "c/typo.py": TEN})
    regraded(course, "c")
    do(course, "undo")
    regraded(course, "b")
    assert "not on this roster" not in do(course, "people", "roster.csv")
    assert regraded(course) == {KIM: 10, LEE: 0, PARK: 10}


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("people a/stray.py", "no column of student ids"),
        ("people --name Kim", "--add ID"),
        ("drop nobody", "no student 'nobody'"),
        (f"drop {KIM} --clear", "is not dropped"),
        (f"assign sums #99 {KIM}", "no file of sums"),
        (f"assign sums {KIM} {LEE}", "different names"),
        (f"assign sums stray.py {KIM} {LEE} {PARK}", "max_group"),
        (f"discard sums stray.py {KIM}.py", "is not waiting"),
        (f"attempts sums {KIM} --choose 0", "no attempt 0"),
        (f"group sums {KIM} {LEE} {PARK}", "max_group"),
        ("undo 99", "no act 99"),
        ("accept 2", "held back"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(graded, command, words):
    before = (graded / "gradebook.db").read_bytes()
    run = run_forked(*command.split(), cwd=graded)
    assert (run.returncode, words in run.stderr) == (2, True), run.stderr
    assert (graded / "gradebook.db").read_bytes() == before
