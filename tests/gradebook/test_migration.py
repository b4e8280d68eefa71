"""A gradebook that the released grader wrote opens whole. format_1.py tells how it was made."""

import json
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from zipfile import ZipFile

import pytest

from grader.assignment import load_assignment
from grader.gradebook.database import Database
from grader.gradebook.grades import Gradebook
from grader.gradebook.invitations import Invitations
from grader.lms.importing import import_download
from grader.lms.roster import read_roster
from tests.classes import SIX, do, scores, write
from tests.gradebook.format_1 import COMMANDS, FILES, RIGHT
from tests.service.serving import serving
from tests.support import GRADER

HERE = Path(__file__).parent
BEFORE = json.loads((HERE / "format_1.json").read_bytes())
SHEETS = {"sums": "canvas.csv", "more": "moodle.csv"}


def change(course, script):
    with closing(sqlite3.connect(course / "gradebook.db")) as connection:
        connection.executescript(script)


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        return [*connection.execute("PRAGMA user_version"), *sorted(connection.iterdump())]


def side_files(course):
    return sorted(
        path.name for path in course.iterdir() if path.name.startswith((".", "gradebook"))
    )


def book_of(database, name):
    return Gradebook(database, load_assignment(database.path.parent, name))


def assert_grades_are_as_before(database):
    for name, before in BEFORE["scores"].items():
        grades = book_of(database, name).outlines()
        # The roster is now the course's, so everyone on it is listed for every assignment.
        assert {each.id: each.score for each in grades} == {"20269992": 0} | before
        assert not any(mark.stale for each in grades for mark in each.marks.values())


@pytest.fixture
def course(tmp_path):
    change(write(tmp_path, FILES), (HERE / "format_1.sql").read_text("utf-8"))
    change(tmp_path, "PRAGMA journal_mode = WAL; UPDATE sign_ins SET expires_at = 1e12")
    return tmp_path


def test_grades_marks_and_decisions_are_whole(course):
    with Database(course) as database:
        assert_grades_are_as_before(database)
        assert database.run("PRAGMA foreign_key_check") == []
        sums, more = (book_of(database, name) for name in SHEETS)
        marks = [(m.score, m.reason, m.author, m.criteria) for m in more.markings("20260001")]
        assert marks == [(3, "No example.", "Tutor", "0"), (5, "Both.", "Tutor", "0 1")]
        assert [each.score for each in sums.markings("20260001")] == [2, None]
        assert sums.extension("20260005").isoformat() == "2027-03-16T23:59:00+09:00"
        assert sums.extension("20260006") is None
        assert (sums.is_released(), more.is_released()) == (True, False)
        first = sums.attempts.of("20260001")[0]
        assert list(sums.attempts.read(first).files) == ["hw.py", "notes.txt"]
        assert sums.people.name("20260005") == "홍길동"
        assert [sums.people.find(each) for each in ("bob", "4824")] == ["20260002", "20260004"]

        acts = database.acts()
        assert len(acts) == 15
        assert acts == sorted(acts, key=lambda act: act.time)
        database.undo(next(a.number for a in acts if a.summary.endswith("why set to 5")), "ta")
        assert more.grade("20260001").score == 13


def test_exports_are_the_same_without_grading_again(course):
    for name, sheet in SHEETS.items():
        feedback = ["--feedback", "feedback.zip"] * (name == "more")
        do(course, "export", name, sheet, "--out", f"{name}.csv", *feedback)
        assert (course / f"{name}.csv").read_text("utf-8-sig") == BEFORE["sheets"][name]
    with ZipFile(course / "feedback.zip") as feedback:
        assert feedback.namelist() == BEFORE["feedback"]


@pytest.mark.parametrize("with_rosters", [True, False])
def test_the_same_downloads_add_nothing(course, with_rosters):
    def counted(database):
        books = [book_of(database, name) for name in SHEETS]
        return [{each: book.counted(each) for each in book.students()} for book in books]

    # Three rules say otherwise. Beside a roster a stranger's file waits, older work with no time
    # counts when it is seen again, and the files in one Canvas download are one attempt.
    (course / "plain/stranger.py").unlink()
    shutil.rmtree(course / "plain/Ann Example")
    for path in course.glob("canvas/*_4824_*"):
        path.unlink()
    with Database(course) as database:
        before = counted(database), database.run("SELECT * FROM attempts")
        for _, name, folder, *options in (each for each in COMMANDS[1:] if each[0] == "grade"):
            roster = read_roster(course / options[1]) if options and with_rosters else None
            import_download(book_of(database, name), course / folder, "ta", roster)
            assert (counted(database), database.run("SELECT * FROM attempts")) == before
        assert_grades_are_as_before(database)


def test_a_new_student_does_not_take_over_a_namesakes_work(course):
    later = FILES["roster.csv"].replace("20260005,홍길동,hong", "20260007,홍길동,hong2")
    do(write(course, {"later.csv": later}), "people", "later.csv")
    with Database(course) as database:
        sums = book_of(database, "sums")
        assert (sums.grade("20260005").score, sums.counted("20260007")) == (8, None)


def test_an_lms_number_that_is_another_students_id_stays_apart(course):
    change(
        course,
        "UPDATE accounts SET handle = '20269992', student = '20269992' "
        "WHERE source = 'moodle' AND handle = '702'",
    )
    with Database(course) as database:
        more = book_of(database, "more")
        assert (more.grade("20269992~2").score, more.counted("20269992")) == (14, None)


def test_a_student_with_another_id_in_each_assignment_becomes_one(course):
    change(
        course,
        "DELETE FROM accounts WHERE assignment = 'more' AND handle = '20260002';"
        "UPDATE accounts SET student = '702', name = 'Bob Sample' "
        "WHERE assignment = 'more' AND student = '20260002'",
    )
    with Database(course) as database:
        assert_grades_are_as_before(database)
        database.undo(1, "ta")
        assert book_of(database, "more").grade("702").score == 14


def test_links_cookies_and_receipts_still_work(course):
    with Database(course) as database:
        holders = {
            who: (invitation := Invitations(database).with_cookie(cookie)) and invitation.id
            for who, cookie in BEFORE["cookies"].items()
        }
    assert holders == {"20260002": "20260002", "Tutor": "Tutor", "20260003": None}
    with serving(course, BEFORE["tokens"]) as served:
        for receipt in BEFORE["receipts"]:
            assert served.result("20260001", receipt)
            assert served.get("20260002", f"/submissions/{receipt}").status_code == 404
        assert served.get("20260001", f"/submissions/{receipt}/files/0").text.startswith(RIGHT)
        assert served.get("20260003", "/api/assignments").status_code == 401
        assert served.get("Tutor", "/staff/sums").status_code == 200
        assert served.get("20260002", "/staff/sums").status_code in (403, 404)
        path, files = "/api/assignments/more/submissions", {"file": ("hw.py", SIX)}
        assert served.ask("20260002", "POST", path, files=files).status_code == 202


def test_damaged_results_are_graded_again(course):
    change(
        course,
        "UPDATE results SET result = 'text', outline = x'c1' WHERE account = 6;"
        "UPDATE results SET outline = (SELECT outline FROM results WHERE account = 7);"
        "UPDATE memos SET value = x'c1'; UPDATE invitations SET details = x'c1'",
    )
    with Database(course) as database:
        sums = book_of(database, "sums")
        assert sums.grade("20260002").status == "pending"
        assert sums.grade("20260004", outline=True).score == 9
    do(course, "grade", "sums", "--out", "out")
    assert scores(course / "out") == BEFORE["scores"]["sums"]


def test_of_several_processes_one_makes_the_backup_and_migrates(course):
    before = dump(course / "gradebook.db")
    with closing(sqlite3.connect(course / "gradebook.db")) as writer:
        writer.execute("BEGIN IMMEDIATE")  # So that all of them find format 1.
        code = (
            "import pathlib; from grader.gradebook.database import Database; print(flush=True)\n"
            "with Database(pathlib.Path()): pass"
        )
        command = [sys.executable, "-c", code]
        runs = [subprocess.Popen(command, cwd=course, stdout=subprocess.PIPE) for _ in range(3)]
        for run in runs:
            with run.stdout:
                run.stdout.readline()
    assert [run.wait(60) for run in runs] == [0, 0, 0]
    with Database(course) as database:
        assert_grades_are_as_before(database)
    assert side_files(course) == ["gradebook.db", "gradebook.db.format-1"]
    assert dump(course / "gradebook.db.format-1") == before
    assert (course / "gradebook.db.format-1").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("where", ["os.fsync", "migration._copy_results"])
def test_a_killed_upgrade_changes_nothing(course, where):
    before = dump(course / "gradebook.db")
    code = (
        "import os, pathlib; from grader.gradebook import database, migration\n"
        f"{where} = lambda _: os.kill(os.getpid(), 9)\n"
        "database.Database(pathlib.Path())"
    )
    run = subprocess.run([sys.executable, "-c", code], cwd=course, check=False)
    assert run.returncode == -signal.SIGKILL
    assert dump(course / "gradebook.db") == before
    with Database(course) as database:
        assert_grades_are_as_before(database)
    assert not list(course.glob(".*"))
    assert dump(course / "gradebook.db.format-1") == before


@pytest.mark.parametrize("room", [0.5, 1], ids=["for the backup", "for the new tables"])
def test_an_upgrade_without_room_changes_nothing(course, room):
    before = dump(course / "gradebook.db")
    limit = int(room * (course / "gradebook.db").stat().st_size)
    run = subprocess.run(
        [GRADER, "history"],
        cwd=course,
        capture_output=True,
        text=True,
        check=False,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
    )
    assert run.returncode != 0
    assert "Free some disk space" in run.stderr
    assert "Traceback" not in run.stderr
    assert dump(course / "gradebook.db") == before
    assert side_files(course) == ["gradebook.db"]
