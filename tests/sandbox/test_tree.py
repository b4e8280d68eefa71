"""The limits and the promises cover every process that student code starts.

Every loop here has a fixed end, and every signal goes to a process that the test has started.
"""

import asyncio
import json
import os
import platform
import signal
import stat
import subprocess
import sys
import sysconfig
import time
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from grader.assignment import Limits
from grader.doctor import PRELUDE
from grader.errors import GraderFault
from grader.guest.processes import without_installs
from grader.intake.submission import Work
from grader.results import Cell
from grader.runner.program import SandboxedProgram
from grader.sandbox.confine import _grants
from grader.sandbox.process import WarmProcess, new_sandbox_settings
from grader.wire.tree import Stopped
from tests.sandbox.test_promises import PRINTS, denying
from tests.sandbox.users import as_ordinary_user
from tests.support import GRADER, make_course, notebook

LIMITS = Limits(statement_seconds=2, submission_seconds=2.5, memory_mb=128, disk_mb=4)
EXIT_CALL = 60 if platform.machine() == "x86_64" else 93


def start_warm(abi=None, limits=LIMITS):
    settings = new_sandbox_settings(limits, [], [])
    settings.landlock_abi = abi
    return closing(WarmProcess(settings))


@pytest.fixture(scope="module")
def warm():
    with start_warm(abi=1) as warm:  # Its rules say nothing about signals.
        yield warm


@contextmanager
def running(warm, source, limits=LIMITS):
    work = Work("hw.ipynb", False, [Cell(1, "code", PRELUDE), Cell(2, "code", source)])
    with (
        closing(asyncio.new_event_loop()) as loop,
        closing(SandboxedProgram(warm, loop, work, {}, limits)) as program,
    ):
        program.run()
        yield program


def advice(program):
    return [each.advice["en"] for cell in program.cells for each in cell.incidents]


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return "gone"


def wait_until(condition):
    deadline = time.monotonic() + 15
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


STOPPED = {
    "fork flood": ("for _ in range(250): os.posix_spawnp('sleep', ['sleep', '5'], {})", "too many"),
    "zombies": ("for _ in range(250): os.posix_spawnp('true', ['true'], {})", "too many"),
    "memory": ("in_children(lambda: (b'x' * (70 * MB), time.sleep(4)), 3)", "128 MB of memory"),
    "cpu": ("in_children(lambda: spin(0.15), 5)", "time"),
    "deleted files": ("in_children(lambda: (hold_deleted_files(), time.sleep(4)))", "4 MB"),
    "pipes": (
        "in_children(lambda: ([socket.socketpair() for _ in range(100)], time.sleep(4)), 6)",
        "too many files",
    ),
    "its parent's death": (
        "start(lambda: os.kill(os.getppid(), signal.SIGABRT)), time.sleep(4)",
        "brought Python itself down",
    ),
}


@pytest.mark.parametrize("name", STOPPED)
def test_a_limit_covers_the_children_together(warm, name):
    source, words = STOPPED[name]
    limits = Limits(statement_seconds=0.3, submission_seconds=0.4) if words == "time" else LIMITS
    with running(warm, f"{source}\nprint('next')", limits) as program:
        kinds = [each.kind for each in program.cells[1].incidents]
        assert kinds == ["timeout"] if words == "time" else words in "".join(advice(program))
        assert program.output == "next\n"


ALLOWED = {
    "a pool that shares a large object": (
        "big = b'x' * (90 * MB)\nin_children(lambda: (big.count(b'y'), time.sleep(0.2)), 4)\n"
        "for _ in range(20): run('true')",
        "",
    ),
    "many children in turn": ("for _ in range(220): run('true')", ""),
    "output in order": (
        "print(1); os.system('echo 2'); in_children(lambda: print(3)); libc.write(1, b'4', 1); print(5)",
        "1\n2\n3\n45\n",
    ),
    "a child that goes on with the cell": (
        "pid = os.fork()\nif not pid: sys.exit(3)\nprint(os.waitpid(pid, 0)[1] >> 8)",
        "3\n",
    ),
    "a child's SIGKILL for the first process ends only the child": (
        "print(os.waitpid(start(lambda: os.kill(os.getppid(), 9)), 0)[1] % 128)",
        f"{signal.SIGSYS:d}\n",
    ),
    "a child cannot hide behind a dead main thread": (
        "def hide(): threading.Timer(4, int).start(); libc.pthread_exit(0)\n"
        "print(os.waitpid(start(hide), 0)[1])",
        "9\n",
    ),
    "a new program has no privileges and no channel": (
        "os.close(os.open('locked', os.O_CREAT, 0))\n!cat locked\n"
        "!for n in $(seq 3 30); do test -S /dev/fd/$n && echo $n; done",
        "cat: locked: Permission denied\n",
    ),
    "a child that ends by the bare exit call, as assembly does": (
        f"print(os.waitpid(start(lambda: libc.syscall({EXIT_CALL}, 3)), 0)[1] >> 8)",
        "3\n",
    ),
    "a signal for a child that has just ended": (
        "pid = start(int); os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT); os.kill(pid, 15)",
        "",
    ),
    "a signal for a child's group": (
        "shell = subprocess.Popen('sleep 20 | (echo; cat)', shell=True, stdout=-1, process_group=0)\n"
        "shell.stdout.readline(); os.killpg(os.getpgid(shell.pid), 15); print(shell.stdout.read())",
        "b''\n",
    ),
    "a timeout": (
        "try: subprocess.run(['sleep', '20'], timeout=0.1)\n"
        "except subprocess.TimeoutExpired: print('late')",
        "late\n",
    ),
    "symbolic links and copied modes": (
        "!mkdir a b; cp -p /bin/echo a; ln -s ../a/echo a/link; ln -s /usr a/usr; ln -s . a/loop\n"
        "os.rename('a/link', 'b/link')\n!b/link hello; readlink b/link",
        "hello\n../a/echo\n",
    ),
    "renames between folders": (
        "!mkdir a b; touch a/x; mv a/x b; python -c \"import os; os.rename('b/x', 'a/y')\"; ls a",
        "y\n",
    ),
}


@pytest.mark.parametrize("name", ALLOWED)
def test_within_the_limits_children_just_work(warm, name):
    source, expected = ALLOWED[name]
    with running(warm, source) as program:
        assert (advice(program), program.output) == ([], expected)


def test_a_program_whose_path_is_too_long_to_read_is_no_fault_of_the_graders():
    source = """def run_from_the_depths():
    run('cp', '/bin/true', '.'); top = os.open('.', os.O_RDONLY)
    for _ in range(20): os.mkdir('d' * 250); os.chdir('d' * 250)
    os.rename('true', 'true', src_dir_fd=top); os.execv('./true', ['true'])
"""
    source += "in_children(run_from_the_depths)\nprint('next')"
    with start_warm() as warm, running(warm, source) as program:
        assert program.output == "next\n"


CROWD = """def fill_all_at_once():
    wait, go = os.pipe(); log = os.open('log', os.O_CREAT | os.O_WRONLY | os.O_APPEND)
    def fill():
        os.close(go); os.read(wait, 1)
        kept = [(b'x' * MB, os.write(log, b'.')) for _ in range(20)]; time.sleep(9)
    for _ in range(60): start(fill)
    os.close(go); time.sleep(9)
fill_all_at_once()"""


def test_a_crowd_of_children_cannot_outrun_the_measuring_of_their_memory(monkeypatch):
    limits, megabytes = Limits(statement_seconds=10, memory_mb=256), []
    with start_warm(limits=limits) as warm:
        log, close = Path(warm.settings.scratch, "log"), warm.close_sandbox

        def count_and_close(sandbox):
            megabytes.append(log.stat().st_size if log.exists() else 0)
            close(sandbox)

        monkeypatch.setattr(warm, "close_sandbox", count_and_close)
        with running(warm, CROWD, limits) as program:
            assert "256 MB of memory" in "".join(advice(program))
    assert 0 < megabytes[0] < 1000


def test_time_that_it_takes_to_measure_a_sandbox_counts_as_its_own(warm, monkeypatch):
    def open_files_of_a_crowd():
        end = time.thread_time() + 0.2
        while time.thread_time() < end:
            pass
        return {}

    meter = (sandbox := warm.open_sandbox({})).meter
    monkeypatch.setattr(meter, "_open_files", open_files_of_a_crowd)
    meter.allow(0.005)
    try:
        with pytest.raises(Stopped):
            meter.watch(True)
    finally:
        warm.close_sandbox(sandbox)


def test_the_grader_follows_no_link_out_of_the_scratch_folder(warm, tmp_path):
    (kept := tmp_path / "kept").write_bytes(bytes(5 * 10**6))
    kept.chmod(0o400)
    source = f"""os.symlink({str(tmp_path)!r}, 'out'); os.chmod('out/kept', 0o777)
os.makedirs('a/real'); os.symlink({str(tmp_path)!r}, 'a/link')
def swap():
    for _ in range(30000): libc.renameat2(-100, b'a/real', -100, b'a/link', 2)
swapper = start(swap)
for n in range(1000):
    Path('own').touch()
    try: os.rename('own', 'a/real/placed')
    except OSError: pass
"""
    with running(warm, source) as program:
        assert advice(program) == []
    with running(warm, "print(os.listdir())") as program:
        assert program.output == "[]\n"
    assert (list(tmp_path.iterdir()), stat.S_IMODE(kept.stat().st_mode)) == ([kept], 0o400)


def test_nothing_outside_the_sandbox_runs_in_the_scratch_folder(warm):
    with running(warm, "pass"):
        assert Path(f"/proc/{warm._process.pid}/cwd").readlink() == Path("/")


def test_only_the_programs_in_the_environments_bin_are_shown(tmp_path, monkeypatch):
    (tmp_path / "download").mkdir()
    for name in ("gradebook.db", "download/kim.py", "tool"):
        (tmp_path / name).touch()
    (tmp_path / "tool").chmod(0o755)
    (tmp_path / "link").symlink_to("download")
    get_path = sysconfig.get_path
    monkeypatch.setattr(
        sysconfig, "get_path", lambda name: tmp_path if name == "scripts" else get_path(name)
    )
    settings = new_sandbox_settings(LIMITS, [], [])
    Path(settings.scratch).rmdir()
    granted = [path for path, _ in _grants(settings) if path.is_relative_to(tmp_path)]
    assert granted == [tmp_path / "tool"]


DAEMON = "in_children(lambda: (os.setsid(), print(start(lambda: time.sleep(20)))))"


def test_a_daemon_ends_even_if_the_warm_process_is_killed():
    with start_warm() as warm, pytest.raises((GraderFault, BrokenPipeError)):  # noqa: SIM117
        with running(warm, DAEMON) as program:
            daemon = int(program.output)
            assert state(daemon) not in ("gone", "Z")
            warm._process.kill()
            wait_until(lambda: state(daemon) in ("gone", "Z"))


def test_a_daemon_is_suspended_with_the_rest_and_outlasts_a_service_managers_signal(warm):
    with running(warm, DAEMON) as program:
        daemon = int(program.output)
        assert os.getpgid(daemon) == os.getpgid(0)  # The service sends SIGSTOP to this group.
        os.kill(daemon, signal.SIGTERM)
        os.kill(daemon, signal.SIGSTOP)
        # It also stops for a moment at each signal, until the warm process has looked at that.
        wait_until(lambda: all(time.sleep(0.02) or state(daemon) == "t" for _ in range(5)))
        os.kill(daemon, signal.SIGCONT)
        wait_until(lambda: state(daemon) == "S")
    wait_until(lambda: state(daemon) == "gone")


def test_a_child_that_is_killed_from_outside_is_the_graders_fault(warm):
    with pytest.raises(GraderFault, match="killed from outside"):  # noqa: SIM117
        with running(warm, DAEMON) as program:
            os.kill(daemon := int(program.output), signal.SIGKILL)
            wait_until(lambda: state(daemon) == "gone")


AS_A_USER = """
import asyncio, resource, sys
from contextlib import closing
from grader.doctor import *
from grader.errors import GraderFault
with closing(WarmProcess(new_sandbox_settings(LIMITS, [], []))) as warm:
    def run(source):
        work = Work("hw.ipynb", False, [Cell(1, "code", PRELUDE + source)])
        with closing(SandboxedProgram(warm, asyncio.new_event_loop(), work, {}, LIMITS)) as program:
            program.run()
            print([each.kind for each in program.cells[0].incidents])
    run("with open(os.open('unreadable', os.O_CREAT | os.O_WRONLY, 0o100), 'wb') as file:\\n"
        "    file.write(Path('/bin/true').read_bytes())\\n"
        "run('./unreadable')")
    sandbox = warm.open_sandbox({})
    resource.prlimit(sandbox.meter._pid, resource.RLIMIT_NPROC, (1, 1))
    warm.open_sandbox = lambda _: sandbox
    try: run("run('true')")
    except GraderFault as fault: print(fault)
"""


def test_for_an_ordinary_user_nothing_hides_and_a_refused_fork_is_the_graders_fault(tmp_path):
    command = [*as_ordinary_user(tmp_path), sys.executable, "-c", AS_A_USER]
    done = subprocess.run(command, capture_output=True, text=True, cwd="/", timeout=200)
    assert done.stdout.startswith("['crashed']\n"), done.stderr
    assert "the machine refused a process" in done.stdout


def test_without_ptrace_there_is_one_process_and_staff_are_told(tmp_path):
    course = make_course(tmp_path, PRINTS)
    caught = "import os\ntry: os.fork() or os._exit(0)\nexcept PermissionError: a = 'HIDDEN-ANSWER'"
    (folder := course / "class").mkdir()
    (folder / "caught.py").write_text(caught)
    (folder / "plain.py").write_text(PRINTS["solution.py"])
    (folder / "shell.ipynb").write_bytes(notebook("!echo"))
    command = [*denying("ptrace"), GRADER, "grade", "demo", "class", "--out", "out"]
    subprocess.run(command, cwd=course, check=True, capture_output=True, timeout=200)
    students = json.loads((course / "out/results.json").read_bytes())["students"]
    told = ["tried to start a process" in json.dumps(each) for each in students]
    assert ([each["score"] for each in students], told) == ([1, 1, 0], [True, False, True])


def test_staff_are_told_of_a_submission_that_needs_a_program_the_machine_lacks(warm, monkeypatch):
    monkeypatch.setattr("grader.runner.program.missing_programs", lambda: ["bash", "unzip"])
    with running(warm, "!unzip data.zip") as program:
        assert "this machine lacks (unzip)" in program.attention[0]["en"]
    with running(warm, "def unzip(pairs): return zip(*pairs)") as program:
        assert program.attention == []


@pytest.mark.parametrize(
    ("commands", "left"),
    [
        ("pip install -q 'a>=1; python_version<\"4\"' 2>&1", "true"),
        ("/usr/bin/python3 -m pip --quiet install x && mkdir y", "true && mkdir y"),
        ("sudo apt-get -qq update; apt install -y a \\\n b\nls", "true ; true ls"),
        ("if true; then conda install x; fi", "if true; then true ; fi"),
        ("echo pip install x; pip list", "echo pip install x; pip list"),
    ],
)
def test_only_the_installs_are_taken_out_of_a_shell_line(commands, left):
    assert without_installs(commands).split() == left.split()
