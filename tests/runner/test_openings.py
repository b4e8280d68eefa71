"""Staff's opening cells are run once for everyone, and nobody is changed by it."""

import asyncio
import json
import os
import signal
from contextlib import closing
from functools import partial
from textwrap import dedent

import pytest

from grader.assignment import Limits, load_assignment
from grader.authoring.release import master_starter
from grader.doctor import PRELUDE
from grader.intake.submission import Work
from grader.results import Cell
from grader.runner.program import SandboxedProgram
from grader.runner.run import Openings
from grader.sandbox.process import WarmProcess, new_sandbox_settings
from tests.masters import cell, graded, master_file
from tests.support import grade_all, make_course, notebook

LIMITS = Limits(statement_seconds=0.5, submission_seconds=3, memory_mb=128, output_kb=1)
FILES = {"data/rows.txt": b"1\n2\n", "helper.py": b"print('helper')\nseen = []"}
FILES["watch.py"] = b"import time\nstart = time.process_time()"
FILES["tools.txt"] = (
    PRELUDE.encode()
)  # As a module it would not be shared, since it reads the clock.
TOOLS = "exec(open('tools.txt').read())"
ANSWERS = [["answer"]]
MARK = "import os\nopened_in = os.getpid()"
WAS_AHEAD = "assert opened_in != os.getpid()"


@pytest.fixture(scope="module")
def warm():
    with closing(WarmProcess(new_sandbox_settings(LIMITS, [], []))) as warm:
        yield warm


def new_openings():
    return Openings("", FILES, LIMITS, ANSWERS)


def run(warm, openings, given, own, files=None, limits=LIMITS):
    """The cells as they were run, and whether the first was run ahead."""
    sources = map(dedent, [MARK, *given, own, WAS_AHEAD])
    cells = [Cell(number, "code", each) for number, each in enumerate(sources, 1)]
    work = Work("kim.ipynb", False, cells, files or {})
    with (
        closing(asyncio.new_event_loop()) as loop,
        closing(SandboxedProgram(warm, loop, work, FILES, limits, ANSWERS)) as program,
    ):
        if openings:
            program.open_copy = partial(openings.copy, work, cells[:-2])
        program.run()
    *cells, last = program.cells
    return cells, not last.incidents


def printed(cells):
    return "".join(each.content for each in cells[-1].outputs)


# Each has a given cell, and a student's cell that would notice if that had been shared wrongly.
SHARED = {
    "values": ("rows = open('data/rows.txt').read().split()\nrows", "rows.pop(), _, In, Out"),
    "random numbers": (
        "import random\nrandom.random(), random.Random().random()",
        "import numpy\nrandom.random(), random.Random().random(), numpy.random.rand()",
    ),
    "a given module": ("import helper", "helper.seen.append(1)\nhelper.seen"),
    "an open file": ("file = open(os.__file__, 'rb', 0)\nfile.read(9)", "file.read(9)"),
    "displays": ("shown = display('old', display_id='a')", "shown.update('new')"),
    "the room for output": ("print('x' * 900)", "print('y' * 900)"),
    "the streams": ("os.write(1, b'a')", "os.write(2, b'b'); os.system('echo c')"),
    "a skipped install": ("!pip install nothing", "1 / 0"),
    "the current folder": ("os.chdir('data')", "print(os.listdir()); open('new', 'w').close()"),
    "the command line": ("import sys\nsys.argv.append('-v')", "sys.argv"),
    "another command line": ("import sys\nsys.argv = ('',)", "sys.argv"),
    "a traceback": ("def fail(): raise ValueError('given')", "fail()"),
    "a replay": ("count = 0", "count += 1\nos.abort()\ncount"),
    "a signal": ("import signal", "signal.raise_signal(signal.SIGINT)\nos.kill(os.getpid(), 9)"),
    "the memory limit": ("kept = b'x' * 80 * 2**20", "len(b'x' * 80 * 2**20)"),
}
NOT_SHARED = {
    "a thread": (
        "from concurrent.futures import ThreadPoolExecutor as Pool\n(pool := Pool(1)).submit(int);",
        "pool.submit(int).result()",
    ),
    "a child": ("import subprocess\nchild = subprocess.Popen('true')", "child.wait()"),
    "an open file of data": ("file = open('data/rows.txt')", "file.readline()"),
    "the clock": ("import time\nstart = time.process_time()", "time.process_time() > start"),
    "a module's clock": ("from watch import *", "time.process_time() > start"),
    "a new file": ("open('made', 'w').write('x')", "open('made').read()"),
    "a changed file": ("open('data/rows.txt', 'w').write('3\\n4\\n')", "!cat data/rows.txt"),
    "a deleted file": ("os.remove('helper.py')", "os.listdir()"),
    "shared memory": (
        "import multiprocessing\nslots = multiprocessing.Semaphore(1)",
        "slots.acquire(False)",
    ),
    "a broken library": ("import socket\nsocket.socket = None", "socket.socket"),
    "an error": ("1 / 0", "2"),
    "a crash": ("os.kill(os.getpid(), 9)", "2"),
}


@pytest.mark.parametrize("name", SHARED | NOT_SHARED)
def test_outputs_are_the_same_with_it_and_without(warm, name):
    given, own = (SHARED | NOT_SHARED)[name]
    given = [given, "given_in = os.getpid()"]
    alone, was_ahead = run(warm, None, given, own)
    assert not was_ahead
    openings = new_openings()
    for _student in range(2):
        assert run(warm, openings, given, own) == (alone, True)
    cells, _ = run(warm, openings, given, "assert given_in != opened_in")
    assert bool(cells[-1].incidents) == (name in SHARED)


def test_a_thread_that_starts_in_each_fork_is_never_left_unconfined(warm):
    given = """
        import threading
        os.register_at_fork(after_in_child=lambda: threading.Timer(5, int).start())
    """
    cells, _ = run(warm, new_openings(), [given], "print(threading.active_count())")
    assert printed(cells) == "1\n"


def test_a_students_own_file_is_met_by_the_given_cells(warm):
    openings, given = new_openings(), ["names = sorted(os.listdir())"]
    assert run(warm, openings, given, "pass")[1]
    cells, was_ahead = run(warm, openings, given, "print(names)", {"own.py": b""})
    assert (printed(cells), was_ahead) == (
        "['data', 'helper.py', 'own.py', 'tools.txt', 'watch.py']\n",
        False,
    )


def test_their_time_is_charged_to_each_student(warm):
    given, own = [TOOLS, "spin(0.2)"], "spin(0.2)"
    limits = Limits(statement_seconds=0.3, submission_seconds=0.42)
    assert not run(warm, None, given[:1], own, limits=limits)[0][-1].incidents
    cells, _ = run(warm, Openings("", FILES, limits, ANSWERS), given, own, limits=limits)
    assert [each.kind for each in cells[-1].incidents] == ["timeout"]


@pytest.mark.parametrize(("own", "is_needed"), [("answer = slow", True), ("answer = 1", False)])
def test_a_slow_one_is_shared_by_those_whose_answers_need_it(warm, own, is_needed):
    given = [TOOLS, "slow = spin(0.15) or 1"]
    limits = Limits(statement_seconds=0.1, submission_seconds=2)
    alone, _ = run(warm, None, given, own, limits=limits)
    assert bool(alone[2].incidents) != is_needed
    openings = Openings("", FILES, limits, ANSWERS)
    assert run(warm, openings, given, own, limits=limits) == (alone, is_needed)


def test_an_origin_that_is_killed_is_made_again(warm):
    openings = new_openings()
    os.kill(int(printed(run(warm, openings, [], "print(opened_in)")[0])), signal.SIGKILL)
    assert run(warm, openings, [], "pass")[1]


AT_THE_ORIGIN = [
    "os.kill(opened_in, signal.SIGCONT)",
    "open(f'/proc/{opened_in}/mem', 'rb')",
    "libc.prctl(22, 2, None, 0, 0); assert ctypes.get_errno() == 14  # It could add a filter.",
    "one, other = socket.socketpair(); one.send(b'.'); other.recvmsg(1)",
]


def test_a_copy_cannot_reach_its_origin(warm):
    own = f"""
        libc = ctypes.CDLL(None, use_errno=True)
        print(sum(os.path.exists(f'/proc/self/fd/{{number}}') for number in range(3, 256)))
        for attempt in {AT_THE_ORIGIN}:
            try: exec(attempt); print(attempt)
            except (OSError, AssertionError): pass
    """
    cells, was_ahead = run(warm, new_openings(), [TOOLS], own)
    # Only its channel and its two files of output are open.
    assert (printed(cells), was_ahead) == ("3\n", True)


def test_a_master_is_graded_alike_with_it_and_without(tmp_path):
    answer = "### BEGIN SOLUTION\nrows.append(3)\n### END SOLUTION"
    test = "assert last() > 2\n### BEGIN HIDDEN TESTS\nassert last() == 3\n### END HIDDEN TESTS"
    given = f"{MARK}\nrows = [1, 2]\ndef last(): return rows[-1]\nrows"
    master = [
        cell("code", given),
        graded("code", "answer", answer, solution=True),
        graded("code", "test", test, grade=True, points=1),
    ]
    spec = 'title = "t"\nlanguage = "ko"\n[notebook]\nmaster = "hw.ipynb"'
    course = make_course(tmp_path, {"assignment.toml": spec})
    (course / "assignments/demo/hw.ipynb").write_bytes(master_file(master))
    released = master_starter(load_assignment(course, "demo").master, "ko", "check_demo")
    set_up = "".join(json.loads(released)["cells"][0]["source"])
    notebooks = {
        "right": notebook(given, "rows.append(3)\nrows", WAS_AHEAD),
        "wrong": notebook(set_up, given, "rows.append(4)\nrows", WAS_AHEAD),
        "edited": notebook(given.replace("2]", "2, 3]"), "rows", WAS_AHEAD),
    }
    alone = {f"{it} alone": {"hw.ipynb": notebooks[it], "notes.txt": b"x"} for it in notebooks}
    results = grade_all(course, "demo", notebooks | alone)
    for name, score in {"right": 1, "wrong": 0, "edited": 1}.items():
        one, other = results[name], results[f"{name} alone"]
        assert (one.exercises, one.cells[:-1]) == (other.exercises, other.cells[:-1])
        assert one.exercises["test"].score == score
    assert [name for name in results if not results[name].cells[-1].incidents] == ["right", "wrong"]
