"""Kills, a full disk and two runs at once lose nothing, and leave no half of a file."""

import json
import random
import re
import resource
import signal
import sqlite3
import subprocess
import time
from contextlib import closing
from operator import methodcaller

import pytest

from tests.classes import FOUR, SIX, TEN, make_course, scores, succeed, write
from tests.forks import run_forked
from tests.support import GRADER

WORK = {f"s{n:02}": [(TEN, 10), (SIX, 6), (FOUR, 4)][n % 3] for n in range(40)}
EXPECTED = {student: score for student, (_, score) in WORK.items()}


@pytest.fixture
def course(tmp_path):
    files = {f"work/{student}.py": f"{code}# {student}\n" for student, (code, _) in WORK.items()}
    return write(make_course(tmp_path), files)


def start(course, out="out"):
    return subprocess.Popen(
        [GRADER, "grade", "sums", "work", "--out", out, "--jobs", "1"],
        cwd=course,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's background job starts with Ctrl-C ignored, and would pass that on.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def pages(course):
    return list(course.glob("out/feedback/*.html"))


def upset(course, accident, chance):
    """Let a run write a few more pages, then have something happen to it."""
    enough = len(pages(course)) + chance.randint(1, 3)
    run = start(course)
    while len(pages(course)) < enough and run.poll() is None:
        time.sleep(0.002)
    time.sleep(chance.uniform(0, 0.01))
    accident(run)
    _, errors = run.communicate(timeout=60)
    assert "Traceback" not in errors
    check_nothing_is_torn(course)
    return run.returncode, errors


def check_nothing_is_torn(course):
    for page in course.glob("out/**/*.html"):
        assert page.read_text("utf-8").rstrip().endswith("</html>")
    for results in course.glob("out/results.json"):
        json.loads(results.read_bytes())
    with closing(sqlite3.connect(course / "gradebook.db")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def count(course, table):
    with closing(sqlite3.connect(course / "gradebook.db")) as database:
        return database.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


def check_next_run_carries_on(course):
    done = len(pages(course))
    said = succeed(course, "grade", "work", "--out", "out")
    assert int(re.search(r"(\d+) unchanged", said)[1]) >= done > 0
    assert scores(course / "out") == EXPECTED
    assert count(course, "attempts") == len(WORK)
    assert not list(course.glob("out/**/.*"))


def test_a_run_that_is_killed_or_stopped_is_carried_on(course):
    chance = random.Random(9)
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT):
        status, errors = upset(course, methodcaller("send_signal", number), chance)
        if number != signal.SIGKILL:
            assert (status, errors.splitlines()[-1][:8]) == (128 + number, "Stopped.")
    # Even those whom no run reached are on record, so no older grade can pass for theirs.
    write(course, {"sheet.csv": f"id,score\n{max(WORK)},\n"})
    refused = run_forked("export", "sums", "sheet.csv", "--out", "upload.csv", cwd=course)
    assert "have not been graded since" in refused.stderr
    write(course, {"out/feedback/.0123456789abcdef.draft": "<html"})
    check_next_run_carries_on(course)


def test_a_full_disk_stops_the_run_with_one_line(course):
    def fill_up(run):
        resource.prlimit(run.pid, resource.RLIMIT_FSIZE, (1000, 1000))

    chance = random.Random(4)
    for _ in range(3):
        status, errors = upset(course, fill_up, chance)
        assert (status, errors.count("Error:")) == (1, 1)
    check_next_run_carries_on(course)


def test_runs_at_once_agree(course):
    runs = [start(course, out) for out in ("out", "out", "other")]
    for run in runs:
        _, errors = run.communicate(timeout=120)
        assert run.returncode == 0, errors
    check_nothing_is_torn(course)
    assert scores(course / "out") == scores(course / "other") == EXPECTED
    assert count(course, "attempts") == count(course, "results") == len(WORK)
