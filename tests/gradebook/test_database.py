"""The file itself: its log, its plans at scale, and the view that the docs offer."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from grader.assignment import load_assignment
from grader.gradebook.attempts import HashedSubmission
from grader.gradebook.database import Database
from grader.gradebook.fingerprint import Fingerprint
from grader.gradebook.grades import Gradebook
from grader.gradebook.people import Identity, People
from grader.intake.submission import Submission
from grader.results import ExerciseResult, Result
from tests.classes import SPEC, make_course, write
from tests.support import REPOSITORY

WRITER = """
import os, pathlib, sys
from grader.gradebook.database import Database
with Database(pathlib.Path()) as database:
    print(flush=True)
    sys.stdin.read()
    largest = 0
    for number in range(200):
        with database.transaction(durable=False):
            database.insert("contents", (f"{os.getpid()} {number}", bytes(100_000)))
        largest = max(largest, os.path.getsize(os.path.realpath("gradebook.db") + "-wal"))
    print(largest)
"""


@pytest.fixture
def book(tmp_path):
    write(make_course(tmp_path), {"assignments/sums/assignment.toml": "max_group = 2\n" + SPEC})
    with Database(tmp_path) as database:
        yield Gradebook(database, load_assignment(tmp_path, "sums"))


def hand_in(book, owners, score):
    with book.database.acting("ta", "import", "sums", {"en": ""}) as act:
        identity = book.people.add_identity(Identity("file", "hw", assignment="sums"), owners)
        work = HashedSubmission(Submission("", {"a.py": bytes([score])}))
        attempt = book.attempts.record(identity, work, act=act)
    result = Result("", "graded", {"double": ExerciseResult(score, 6, "failed")})
    book.results.store(attempt, result, Fingerprint(book.assignment))
    book.public_results.store(attempt, result, Fingerprint(book.assignment))


@pytest.mark.parametrize("is_linked", [False, True])
def test_the_log_stays_small_while_two_processes_write(tmp_path, is_linked):
    if is_linked:
        (tmp_path / "gradebook.db").symlink_to("elsewhere.db")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    runs = [subprocess.Popen([sys.executable, "-c", WRITER], cwd=tmp_path, **pipes) for _ in "ab"]
    for run in runs:
        run.stdout.readline()
    for run in runs:
        run.stdin.close()
    for run in runs:
        with run:
            assert int(run.stdout.read()) < 16_000_000  # Of 40 MB written.
    with Database(tmp_path) as database:
        assert database.run("PRAGMA integrity_check") == [("ok",)]
        assert database.value("SELECT count(*) FROM contents") == 400


def test_nobody_can_write_during_a_checkpoint(book, monkeypatch):
    """That is what SQLite's WAL-reset bug needs."""
    connect, refusals = sqlite3.connect, []

    def try_to_write(statement):
        with closing(connect(book.database.path, timeout=0)) as rival:
            try:
                rival.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:
                refusals.append(statement)

    def watched(path):
        connection = connect(path)
        connection.set_trace_callback(try_to_write)
        return connection

    monkeypatch.setattr(sqlite3, "connect", watched)
    for number in range(2):
        with book.database.transaction():
            book.database.insert("contents", (number, bytes(5_000_000)))
    assert refusals == ["PRAGMA wal_checkpoint(PASSIVE)"]
    assert book.database.value("PRAGMA wal_autocheckpoint") == 0


def test_one_students_grade_reads_no_whole_table(book, monkeypatch):
    hand_in(book, ["ann"], 1)
    book.mark(["ann"], book.exercise("half"), 1, "", "ta")
    people, run, steps = book.people, book.database.run, []

    def explained(statement, *values):
        steps.extend(step for *_, step in run(f"EXPLAIN QUERY PLAN {statement}", *values))
        return run(statement, *values)

    monkeypatch.setattr(book.database, "run", explained)
    book.grade("ann")
    book.is_released()
    assert book.people is people
    assert [step for step in steps if re.match("SCAN (TABLE )?[a-z]", step)] == []
    assert [step for step in steps if step.endswith("(assignment=?)")] == []


def test_people_are_read_again_when_one_act_ties_an_identity_twice(book):
    with book.database.acting("ta", "roster", "", {"en": ""}) as act:
        identity = book.people.add_identity(Identity("file", "hw"), ["ann"], act)
        book.people.tie(act, identity, ["bob"])
        assert People.of(book.database).owners[identity] == ["bob"]


def test_the_view_follows_groups_corrections_and_undoing(book):
    def tested():
        return book.database.run("SELECT student, score FROM tested ORDER BY 1, 2")

    hand_in(book, ["ann", "bob"], 1)
    hand_in(book, ["cy"], 2)
    hand_in(book, ["dee"], 3)
    hand_in(book, [], 4)
    alone = [("ann", 1), ("bob", 1), ("cy", 2), ("dee", 3)]
    assert tested() == alone
    book.set_groups([["cy", "dee"], ["ann", "eve"]], "ta")
    grouped = [("ann", 1), ("bob", 1), ("cy", 2), ("cy", 3), ("dee", 2), ("dee", 3), ("eve", 1)]
    assert tested() == grouped
    book.set_groups([["cy"], ["eve"]], "ta")
    assert tested() == alone
    book.database.undo(book.database.acts()[-1].number, "ta")
    assert tested() == grouped
    book.database.undo(2, "ta")
    with book.database.acting("ta", "assign", "", {"en": ""}) as act:
        book.people.merge(act, {"bob": "rob"})
    assert tested() == [("ann", 1), ("cy", 3), ("dee", 3), ("eve", 1), ("rob", 1)]


def test_a_new_result_replaces_the_old_ones_scores(book):
    hand_in(book, ["ann"], 1)
    book.results.expire(attempt := book.counted("ann"))
    result = Result("", "graded", {"double": ExerciseResult(5, 6, "failed")})
    book.results.store(attempt, result, Fingerprint(book.assignment))
    assert book.database.run("SELECT score FROM scores") == [(5,)]


def test_each_query_in_the_docs_finds_something(book):
    hand_in(book, ["ann"], 1)
    book.mark(["ann"], book.exercise("half"), 1, "", "ta")
    page = (REPOSITORY / "docs/gradebook.md").read_text("utf-8").replace("perceptron", "sums")
    queries = re.findall(r"```sql\n(.*?)```", page, re.DOTALL)
    assert len(queries) >= 3
    assert all(map(book.database.run, queries))
