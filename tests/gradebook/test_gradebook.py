"""The gradebook as a library: what `grader grade` and the service build on."""

import random
import sqlite3
import stat
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from grader.assignment import load_assignment
from grader.errors import GraderFault, InputError
from grader.gradebook.attempts import HashedSubmission
from grader.gradebook.database import FORMAT, Database
from grader.gradebook.fingerprint import Fingerprint
from grader.gradebook.grades import Gradebook, MarkConflict
from grader.gradebook.people import Identity
from grader.intake.submission import Submission
from grader.lms.importing import assign, import_download
from grader.results import Cell, ExerciseResult, Result
from tests.classes import DEADLINE, edit, make_course, write

DUE = datetime(2027, 3, 15, 23, 59)


@pytest.fixture
def book(tmp_path):
    make_course(tmp_path, DEADLINE)
    with Database(tmp_path) as opened:
        yield Gradebook(opened, load_assignment(tmp_path, "sums"))


def hand_in(book, code, at=None, source="file", late=False, student="ann"):
    submission = HashedSubmission(Submission(student, {"a.py": code}, at, late))
    return book.attempts.record(book.people.own_identity(student, source), submission)


def download(book, name, files):
    import_download(book, write(book.assignment.course / name, files), "ta")


def result(score):
    exercises = {"double": ExerciseResult(score, 6, "failed")}
    return Result("ann", "graded", exercises, cells=[Cell(1, "code", "x = 1")])


def reloaded(book):
    return Gradebook(book.database, load_assignment(book.assignment.course, "sums"))


def test_an_attempt_comes_back_as_it_went_in(book):
    submission = Submission("ann", {"z.py": b"\0\xff", "과제/a.py": b""}, DUE, late=True)
    attempt = book.attempts.record(
        book.people.own_identity("ann", "file"), HashedSubmission(submission)
    )
    assert book.attempts.read(book.attempts.get(attempt.public_id)) == submission
    assert book.attempts.get(str(attempt.number)) is None


def test_equal_files_are_stored_once(book):
    for student in ("ann", "bob", "ann"):
        download(book, student, {f"{student}.py": "same"})
    assert book.database.run("SELECT count(*) FROM contents") == [(1,)]
    assert len(book.attempts.of("ann")) == 1


def test_only_its_owner_can_read_the_gradebook(book, tmp_path):
    hand_in(book, b"1")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("gradebook*")}
    assert modes == dict.fromkeys(["gradebook.db", "gradebook.db-wal", "gradebook.db-shm"], 0o600)


def test_the_latest_time_counts_in_whatever_order_attempts_arrive(book):
    chance = random.Random(5)
    for student in map(str, range(20)):
        hours = chance.choices(range(8), k=6)
        for hour in hours:
            at = DUE + timedelta(hours=hour)
            in_utc = (at - timedelta(hours=9)).replace(tzinfo=UTC)
            hand_in(book, bytes([hour]), chance.choice([at, in_utc]), student=student)
        assert book.attempts.read(book.counted(student)).files == {"a.py": bytes([max(hours)])}


@pytest.mark.parametrize("at", [None, DUE])
def test_going_back_to_earlier_work_counts_and_keeps_its_result(book, at):
    fingerprint = Fingerprint(book.assignment)
    book.results.store(hand_in(book, b"first", at), result(3), fingerprint)
    second = hand_in(book, b"second", at)
    third = hand_in(book, b"first", at)
    assert book.counted("ann") == third
    assert book.grade("ann").score == 3
    assert book.grade("ann", second).status == "pending"


def test_seeing_a_download_again_does_not_displace_a_later_upload(book):
    files = {"Ann Lee_51_assignsubmission_file/a.py": "lms"}
    download(book, "moodle", files)
    [student] = book.students()
    upload = hand_in(book, b"service", datetime.now(UTC), "service", student=student)
    download(book, "moodle", files)
    grade = book.grade(student)
    assert book.counted(student) == upload
    assert "moodle" in grade.attention[0]["en"]


def test_a_correction_takes_work_and_marks_to_the_right_student(book):
    account = book.people.add_identity(Identity("canvas", "4821"), ["ann"])
    book.attempts.record(account, HashedSubmission(Submission("ann", {"a.py": b"1"})))
    book.mark(["ann"], book.exercise("double"), 2, "Nearly.", "ta")
    assign(book, [book.people.identities[account]], ["bob"], "ta")
    assert (book.counted("ann"), book.grade("ann").marks) == (None, {})
    assert book.grade("bob").marks["double"].score == 2
    assert book.people.find("4821") == "bob"


def test_a_result_is_stored_once_however_many_threads_offer_one(book):
    attempt, fingerprint = hand_in(book, b"1"), Fingerprint(book.assignment)
    with ThreadPoolExecutor(6) as threads:
        kept = list(
            threads.map(lambda n: book.results.store(attempt, result(n), fingerprint), range(6))
        )
    assert kept.count(True) == 1
    assert book.results.read(attempt) == result(kept.index(True))
    [outline] = book.outlines()
    assert (outline.score, outline.result.cells) == (kept.index(True), [])


def test_a_grader_error_is_never_reused(book):
    attempt, fingerprint = hand_in(book, b"1"), Fingerprint(book.assignment)
    book.results.store(attempt, Result("ann", "grader_error"), fingerprint)
    assert not book.results.label(attempt).is_reusable(fingerprint)
    assert book.results.store(attempt, result(6), fingerprint)


def test_of_two_people_marking_at_once_the_second_is_told(book, tmp_path):
    hand_in(book, b"1")

    def mark(author):
        with Database(tmp_path) as own:
            try:
                Gradebook(own, book.assignment).mark(
                    ["ann"], book.exercise("double"), 1, "", author, seen=0
                )
            except MarkConflict as conflict:
                return conflict.current.author
            return author

    with ThreadPoolExecutor(4) as threads:
        winners = set(threads.map(mark, "abcd"))
    [marking] = book.markings("ann")
    assert winners == {marking.author}


def test_a_mark_follows_the_exercise_when_the_spec_changes(book):
    book.mark(["ann"], book.exercise("double"), 6, "", "ta")
    book.mark(["ann"], book.exercise("half"), 4, "", "ta")
    edit(book.assignment.folder / "assignment.toml", "points = 6", "points = 5")
    edit(book.assignment.folder / "assignment.toml", 'id = "half"', 'id = "halve"')
    book = reloaded(book)
    grade = book.grade("ann")
    assert (grade.score, len(grade.attention)) == (5, 2)


@pytest.mark.parametrize(
    ("overdue", "percent"),
    [(0, 0), (1, 10), (86_400, 10), (86_401, 20), (86_400 * 30, 100)],
)
def test_each_day_begun_costs_its_penalty(book, overdue, percent):
    hand_in(book, b"1", DUE + timedelta(seconds=overdue))
    grade = book.grade("ann")
    assert (grade.late, grade.penalty_percent) == (percent > 0, percent)


def test_late_without_a_time_is_flagged_and_costs_nothing(book):
    hand_in(book, b"1", late=True)
    grade = book.grade("ann")
    assert (grade.late, grade.penalty_percent, grade.submitted_at) == (True, 0, None)
    assert grade.attention


@pytest.mark.parametrize(
    ("file", "old", "new", "matters"),
    [
        ("assignments/sums/assignment.toml", "03-15", "03-16", False),
        ("assignments/sums/assignment.toml", "title", "# A remark.\ntitle", False),
        ("assignments/sums/assignment.toml", "points = 6", "points = 7", True),
        ("assignments/sums/test_public.py", "== 4", "== 5", True),
        ("solutions/sums/solution.py", "2 * x", "x + x", True),
    ],
)
def test_the_fingerprint_follows_what_can_change_a_result(book, file, old, new, matters):
    before = Fingerprint(book.assignment)
    edit(book.assignment.course / file, old, new)
    assert (Fingerprint(reloaded(book).assignment).tests != before.tests) == matters


def test_a_new_file_is_an_edit_and_a_swap_file_is_not(book):
    fingerprint = Fingerprint(book.assignment)
    (book.assignment.folder / ".test_public.py.swp").touch()
    assert not fingerprint.edited()
    (book.assignment.folder / "conftest.py").touch()
    assert fingerprint.edited()


def test_a_later_format_shuts_this_grader_out(book, tmp_path):
    book.database.run(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(InputError, match="newer grader"):
        Database(tmp_path)


def test_a_file_that_is_no_gradebook_is_left_alone(tmp_path):
    path = tmp_path / "gradebook.db"
    other = sqlite3.connect(path)
    other.execute("CREATE TABLE student (id)")
    other.close()
    for content, complaint in [(path.read_bytes(), "another program"), (b"text" * 99, "damaged")]:
        path.write_bytes(content)
        with pytest.raises(InputError, match=complaint):
            Database(tmp_path)
        assert path.read_bytes() == content


def test_a_folder_where_no_gradebook_can_be_made_is_explained(tmp_path):
    with pytest.raises(GraderFault, match="may write to it and to its folder"):
        Database(tmp_path / "gone")
