"""Neither the number of workers, nor load, nor a killed process changes a grade."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support import GRADER, make_course

COURSE = {
    "assignment.toml": """
        title = "t"
        limits = {statement_seconds = 0.3, test_seconds = 0.3}
        exercise = [{id = "f", points = 1, defines = ["f()"]}]
    """,
    "test_public.py": '''
        import pytest

        @pytest.mark.exercise("f")
        def test_f(student):
            """It gives 1."""
            assert student.f() == 1
    ''',
}
WORKS_FOR = """
import time
def f():
    end = time.process_time() + {}
    while time.process_time() < end: pass
    return 1
"""
# It says that it has started, and then stays for a while.
LINGERS = "import time\nopen('started', 'w').close()\ntime.sleep(0.5)\nf = lambda: 1"
DESCENDANTS = ["worker", "warm process", "branch", "leaf", "sandbox"]


def start(folder, students, *options):
    course = make_course(folder / "course", COURSE)
    for name in ("class", "tmp"):
        (folder / name).mkdir()
    for name, source in students.items():
        (folder / "class" / f"{name}.py").write_text(source)
    return subprocess.Popen(
        [GRADER, "grade", "demo", folder / "class", "--out", folder / "out", *options],
        cwd=course,
        env=os.environ | {"TMPDIR": str(folder / "tmp")},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def outcomes(folder, run):
    _, errors = run.communicate(timeout=200)
    assert run.returncode == 0, errors
    students = json.loads((folder / "out" / "results.json").read_bytes())["students"]
    return {each["id"]: each["exercises"]["f"]["outcome"] for each in students}


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def line_of_descent(run, folder):
    """From the worker down to the sandbox of a run with one job, once code is running."""
    wait_until(lambda: any(folder.glob("tmp/*/started")))
    pids = [run.pid]
    for _ in DESCENDANTS:
        (child,) = " ".join(
            each.read_text() for each in Path(f"/proc/{pids[-1]}/task").glob("*/children")
        ).split()
        pids.append(int(child))
    return pids[1:]


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@pytest.mark.parametrize(("jobs", "hogs"), [(1, 0), (4, 1)])
def test_grades_are_the_same_however_busy_the_machine_is(tmp_path, jobs, hogs):
    students = {f"quick{n}": WORKS_FOR.format(0.2) for n in range(3)} | {
        "slow": WORKS_FOR.format(0.5)
    }
    spin = "import time\nwhile time.process_time() < 30: pass"
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})  # So that they compete, however large the machine is.
    others = [subprocess.Popen([sys.executable, "-c", spin]) for _ in range(hogs)]
    try:
        found = outcomes(tmp_path, start(tmp_path, students, "--jobs", str(jobs)))
    finally:
        os.sched_setaffinity(0, cores)
        for other in others:
            other.kill()
            other.wait()
    assert found == dict.fromkeys(students, "passed") | {"slow": "timeout"}


@pytest.mark.parametrize("victim", range(len(DESCENDANTS)), ids=DESCENDANTS)
def test_a_killed_process_costs_no_grade_and_no_blame(tmp_path, victim):
    run = start(tmp_path, {"kim": LINGERS}, "--jobs", "1")
    os.kill(line_of_descent(run, tmp_path)[victim], signal.SIGKILL)
    assert outcomes(tmp_path, run) == {"kim": "passed"}
    assert "brought Python" not in (tmp_path / "out/feedback/kim.html").read_text()
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_a_run_leaves_no_process_or_folder(tmp_path, number):
    run = start(tmp_path, {f"kim{n}": LINGERS for n in range(20)}, "--jobs", "1")
    pids = line_of_descent(run, tmp_path)
    run.send_signal(number)
    run.wait(60)
    if number == signal.SIGKILL:
        wait_until(lambda: not any(map(is_running, pids)))
    assert not any(map(is_running, pids))
    assert list((tmp_path / "tmp").iterdir()) == []
    assert b"Traceback" not in run.communicate()[1]
