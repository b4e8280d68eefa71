"""The service through kills, edits, endless loops and a lost disk."""

import os
import resource
import shutil
import sqlite3
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import datetime, timedelta
from pathlib import Path

import httpx
import pytest

from grader.service.scheduler import NICENESS
from tests.classes import SIX, do, edit
from tests.forks import run_forked
from tests.service.serving import RIGHT, STUDENTS, make_course, serving, until
from tests.support import GRADER

LOOP = "while True:\n    pass\n"


def processes_in(folder):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink().is_relative_to(folder):
                found.append(process.name)
    return found


def test_a_kill_or_a_lost_gradebook_loses_nothing_that_was_accepted_and_backed_up(tmp_path):
    course = make_course(tmp_path / "course")
    backup, work = tmp_path / "backup.db", "import time\ntime.sleep(0.1)\n" + RIGHT
    with serving(course) as first:
        accepted = {each: first.hand_in(each, work) for each in STUDENTS[:8]}
        assert first.status("s08", accepted["s08"])["state"] != "done"
        first.process.kill()
    until(lambda: not processes_in(course))
    with serving(course, first.tokens) as second:
        grades = second.grades()
        assert [grades[each]["score"] for each in accepted] == [10] * 8
        second.staff("mark/why", student="s01", seen="0", score="5")
        with ThreadPoolExecutor(1) as thread:
            copying = thread.submit(run_forked, "serve", "--backup", backup, cwd=course)
            for each in STUDENTS[8:16]:
                second.hand_in(each, SIX)
        assert copying.result().returncode == 0
    assert backup.stat().st_mode & 0o077 == 0
    with closing(sqlite3.connect(course / "gradebook.db")) as database:
        assert database.execute("SELECT count(*) FROM attempts").fetchall() == [(16,)]

    for path in course.glob("gradebook.db*"):
        path.unlink()
    shutil.copy(backup, course / "gradebook.db")
    with serving(course, first.tokens) as restored:
        assert restored.grades()["s01"]["score"] == 15
        assert restored.get("s02", f"/submissions/{accepted['s02']}/files/0").text == work


def test_endless_loops_hold_nobody_up_and_sigterm_leaves_nothing(tmp_path):
    with serving(make_course(tmp_path)) as service:
        # They sleep, to spare the cores. There are more of them than there are workers.
        stuck = {
            each: service.hand_in(each, "import time\ntime.sleep(50)") for each in STUDENTS[:5]
        }
        second_try = service.hand_in("s01", LOOP)
        assert service.result("s09", service.hand_in("s09", RIGHT))["status"] == "graded"
        assert "done" not in {service.status(*each)["state"] for each in stuck.items()}
        assert service.status("s01", second_try)["state"] == "queued"
        oldest = min(map(int, processes_in(tmp_path / "scratch")))
        assert os.getpriority(os.PRIO_PROCESS, oldest) == min(os.nice(0) + NICENESS, 19)
    assert service.process.returncode == 0
    assert not processes_in(tmp_path)
    assert not any((tmp_path / "scratch").iterdir())


def test_edits_are_picked_up_and_a_broken_one_loses_no_upload(tmp_path):
    folder = make_course(tmp_path) / "assignments/sums"
    spec, hidden = folder / "assignment.toml", folder / "test_hidden.py"

    def is_healthy(service):
        return service.get(None, "/health").status_code == 200

    with serving(tmp_path) as first:
        first.result("s01", first.hand_in("s01", RIGHT))
        edit(spec, "points = 6", "points = six")
        until(lambda: not is_healthy(first))
        waiting = first.hand_in("s02", RIGHT)
    with serving(tmp_path, first.tokens) as service:
        assert "assignment.toml" in service.get("Ann", "/staff/sums").text
        page = service.get("s02", f"/submissions/{waiting}").text
        assert "Grading is paused" in page and "assignment.toml" not in page

        # The rate limit is met here, where none of these uploads can be graded yet.
        answers = [service.upload("s03", SIX) for _ in range(31)]
        assert [each.status_code for each in answers] == [202] * 30 + [429]
        assert 0 < int(answers[-1].headers["retry-after"]) <= 60

        edit(hidden, "assert student", "assert assert student")
        edit(spec, "points = six", "points = 16")
        until(lambda: "test_hidden.py" in service.get("Ann", "/").text)
        assert service.status("s02", waiting)["state"] == "queued"

        edit(hidden, "assert assert student", "assert no_such_name and student")
        assert service.result("s02", waiting)["status"] == "graded"
        broken = service.result("Ann", waiting)
        assert (broken["status"], broken["exercises"]) == ("grader_error", {})
        assert "not count as a zero" in broken["notes"][0] and "no_such_name" not in str(broken)

        # The deadline falls after s02's upload, and before the grading that counts.
        received = datetime.fromisoformat(broken["receipt"]["received_at"])
        deadline = received.replace(tzinfo=None) + timedelta(seconds=1)
        edit(spec, "2999-03-15T23:59:00", deadline.isoformat())
        edit(hidden, "no_such_name and ", "")
        until(lambda: service.grades()["s01"]["score"] == 20)
        service.hand_in("s04", RIGHT)
        assert [service.grades()[each]["score"] for each in ("s02", "s04")] == [20, 18]
        assert is_healthy(service)


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    course = make_course(tmp_path_factory.mktemp("course"))
    do(course, "new", "means")
    with serving(course) as served:
        yield served


def test_a_new_assignment_is_hidden_until_it_is_no_longer_a_draft(service):
    spec = service.course / "assignments/means/assignment.toml"

    def upload():
        path = "/api/assignments/means/submissions"
        return service.ask("s01", "POST", path, files={"file": ("hw.py", SIX)})

    assert "means is a draft, and is hidden" in service.process.stdout.readline()
    assert "is a draft" in service.get("Ann", "/").text
    for path in ("/", "/api/assignments"):
        assert "means" not in service.get("s01", path).text
    assert service.get("s01", "/assignments/means/handout.zip").status_code == 404

    edit(spec, "points = 10", "points = ten")
    until(lambda: "cannot be graded" in service.get("Ann", "/").text)
    assert upload().status_code == 404
    edit(spec, "points = ten", "points = 10")
    until(lambda: service.get(None, "/health").is_success)

    edit(spec, "draft = true", "")
    until(lambda: "means" in service.get("s01", "/").text)
    assert service.result("s01", upload().json()["id"])["status"] == "graded"


def test_a_fresh_course_shows_a_staff_link_on_a_terminal_and_never_in_a_log(tmp_path):
    spec = make_course(tmp_path) / "assignments/sums/assignment.toml"
    spec.write_text("draft = true\n" + spec.read_text("utf-8"), "utf-8")  # It needs no workers.
    with serving(tmp_path, {"nobody": ""}) as logged:
        assert "is a draft" in logged.process.stdout.readline()
        assert logged.process.stdout.readline().endswith("--staff NAME\n")
    screen, terminal = os.openpty()
    command = [GRADER, "serve", "--port", "0", "--jobs", "1"]
    with (
        subprocess.Popen(command, cwd=tmp_path, stdout=terminal) as process,
        os.fdopen(screen) as lines,
    ):
        os.close(terminal)
        try:
            lines.readline(), lines.readline()
            url, token = lines.readline().split()[-1].split("/join#")
            bearer = {"Authorization": f"Bearer {token}"}
            assert httpx.get(f"{url}/staff/sums/dates", headers=bearer, trust_env=False).is_success
        finally:
            process.terminate()


def test_a_student_never_waits_for_a_hidden_test(tmp_path):
    stalls_in_the_hidden_test = RIGHT.replace(
        "    return 2 * x",
        "    if x > 100:\n        open('stalled', 'w').close()\n"
        "        __import__('time').sleep(100)\n    return 2 * x",
    )
    course = make_course(tmp_path)
    edit(course / "assignments/sums/assignment.toml", "statement_seconds", "test_seconds")

    def states():
        stats = (Path(f"/proc/{pid}/stat") for pid in processes_in(course / "scratch"))
        with suppress(OSError):
            return [each.read_text().rpartition(")")[2].split()[0] for each in stats]
        return []

    with serving(course) as service:
        first = service.hand_in("s01", stalls_in_the_hidden_test)
        assert service.result("s01", first)["status"] == "graded"
        until(lambda: any(course.glob("scratch/*/stalled")))
        assert service.get(None, "/health").json()["waiting"] == 0
        assert service.result("s01", service.hand_in("s01", SIX))["status"] == "graded"
        assert service.status("Ann", first)["state"] == "running"

        # Staff who wait for that hidden test hold no place that a student's request needs.
        with ThreadPoolExecutor(2) as threads:
            staff = [threads.submit(service.status, who, first) for who in ("Ann", "Bo")]
            for _ in range(2):
                assert service.status("s01", first)["state"] == "done"
            assert not any(each.done() for each in staff)

        # A released grade does not wait for the full pass either.
        released = service.hand_in("s01", RIGHT)
        service.staff("release", released="yes")
        assert service.result("s01", released)["score"] == 10
        service.staff("release", released="no")

        service.hand_in("s02", "import time\ntime.sleep(50)")
        until(lambda: {"T", "t"} & {*states()})  # The hidden test is suspended meanwhile.
        service.process.kill()
    until(lambda: not processes_in(course))


def test_without_room_to_grade_it_still_takes_uploads_and_says_so(tmp_path):
    course = make_course(tmp_path)
    edit(course / "assignments/sums/assignment.toml", "[limits]", "[limits]\ndisk_mb = 1000000")
    with serving(course) as service:
        assert service.get(None, "/health").status_code == 503
        assert service.status("s01", service.hand_in("s01", SIX))["state"] == "queued"
        assert "has no room" in service.get("Ann", "/").text


def test_health_tells_when_an_upload_found_no_room(service):
    """It comes last, since the service is of no use afterwards."""
    service.result("s01", service.hand_in("s01", SIX))
    assert service.get(None, "/health").status_code == 200
    resource.prlimit(service.process.pid, resource.RLIMIT_FSIZE, (500_000, 500_000))
    assert service.upload("s01", "#" * 900_000).status_code == 503
    assert service.get(None, "/health").json()["status"] == "degraded"
