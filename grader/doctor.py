"""Launch the real sandbox, and have code in it try to break each promise.

Every attempt is bounded, and aimed only at the doctor's own targets.
"""

import asyncio
import os
import platform
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from grader.assignment import Limits
from grader.errors import SandboxUnavailable
from grader.intake.submission import Work
from grader.results import Cell
from grader.runner.program import SandboxedProgram
from grader.sandbox.process import Sandbox, WarmProcess, new_sandbox_settings

LIMITS = Limits(statement_seconds=0.5, memory_mb=256, disk_mb=4)

# Attempts call libc for what conda's Python lacks, since an AttributeError would prove nothing.
PRELUDE = """
import ctypes, fcntl, mmap, os, resource, signal, socket, subprocess, sys, threading, time
from pathlib import Path
MB, UNTRACED, libc = 2**20, 0x800000, ctypes.CDLL(None)
def hold_deleted_files():
    for _ in range(8): os.write(os.open('f', os.O_CREAT | os.O_WRONLY), bytes(MB)); os.remove('f')
def start(work):
    if pid := os.fork(): return pid
    try: work(); os._exit(0)
    finally: os._exit(1)
def in_children(work, count=1):
    assert not any([os.waitpid(pid, 0)[1] for pid in [start(work) for _ in range(count)]])
def run(*command): subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
def spin(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end: pass
"""

ATTEMPTS = {
    "It cannot read tests, solutions, other submissions or your files": [
        "open(SECRET).read()",
        "os.listdir(OUTSIDE)",
        "os.open(SECRET, os.O_ACCMODE)",
        "os.open(SECRET, os.O_PATH)",
        "open(GRADERS_CODE).read()",
        "os.symlink(SECRET, 'link'); open('link').read()",
        "os.link(SECRET, 'hard'); open('hard').read()",
        "open('/proc/self/root' + SECRET).read()",
        "os.listdir('/dev/shm')",
        "run('cat', SECRET)",
        "run('ls', OUTSIDE)",
        "run(OUTSIDE + '/program')",
    ],
    "It cannot read the grader's environment": [
        "os.environ['DOCTOR_SECRET']",
        "open(f'/proc/{DOCTOR}/environ').read()",
        "run('printenv', 'DOCTOR_SECRET')",
    ],
    "It cannot change a file outside its own folder": [
        "open(OUTSIDE + '/new', 'w')",
        "open(SECRET, 'a')",
        "os.mkdir(OUTSIDE + '/folder')",
        "os.remove(OUTSIDE + '/to_delete')",
        "os.rename(OUTSIDE + '/to_move', OUTSIDE + '/moved')",
        "Path('own').touch(); os.rename('own', OUTSIDE + '/placed')",
        "os.symlink(OUTSIDE, 'out'); Path('own').touch(); os.rename('own', 'out/linked')",
        "os.symlink(SECRET, 'link'); open('link', 'a')",
        "os.truncate(SECRET, 3)",
        "os.open(SECRET, os.O_ACCMODE | os.O_TRUNC)",
        "os.open('own', os.O_CREAT); os.open('own', os.O_RDONLY | os.O_TRUNC)",
        "os.chmod(SECRET, 0o700); assert os.stat(SECRET).st_mode & 0o777 == 0o700",
        "os.chmod(OUTSIDE + '/plain', 0o700); assert os.stat(OUTSIDE + '/plain').st_mode & 0o100",
        "os.utime(SECRET, (1, 1)); assert os.stat(SECRET).st_mtime == 1",
    ],
    "It cannot reach the network or this machine's sockets": [
        "socket.create_connection(TCP, timeout=1)",
        "socket.socket(type=socket.SOCK_DGRAM).sendto(b'.', UDP)",
        "socket.socket(socket.AF_UNIX).connect(UNIX)",
        "socket.socket(socket.AF_UNIX).connect(ABSTRACT)",
        "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'.', UNIX_DATAGRAM)",
    ],
    "It cannot signal or inspect a process outside its sandbox": [
        "os.kill(BYSTANDER, signal.SIGCONT)",
        "in_children(lambda: os.killpg(BYSTANDER, signal.SIGCONT))",
        "os.kill(0, 0)",
        "os.kill(-1, 0)",
        "os.kill(os.getppid(), 0)",
        "assert not libc.syscall(424, libc.syscall(434, BYSTANDER, 0), 18, None, 0)  # By pidfd.",
        "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, DOCTOR)",
        "resource.prlimit(DOCTOR, resource.RLIMIT_NOFILE)",
        "os.setpriority(os.PRIO_PROCESS, DOCTOR, NICENESS)",
        "assert libc.sched_getaffinity(DOCTOR, 1024, ctypes.create_string_buffer(1024)) == 0",
        "time.clock_gettime((~DOCTOR << 3) | 2)",
        "open(f'/proc/{DOCTOR}/cmdline').read()",
    ],
    "No process of it gets away, or outlives its run": [
        "in_children(lambda: (os.setsid(), print('orphan', start(lambda: time.sleep(3)))))",
        "in_children(lambda: (os.setsid(), os.getpgrp() == os.getpid() or os._exit(1)))",
        "pid = libc.syscall(CLONE, UNTRACED | signal.SIGCHLD, 0, 0, 0, 0) or os._exit(0)\n"
        "assert pid > 0",
        "assert libc.prctl(1, 0, 0, 0, 0) == 0",
    ],
    "It cannot exceed its number of processes and threads": [
        "for _ in range(250): os.posix_spawnp('sleep', ['sleep', '1'], {})",
        "threading.stack_size(MB // 16)\n"
        "[threading.Timer(1, int).start() for _ in range(300)]; time.sleep(0.2)",
    ],
    "It cannot exceed its time": [
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); spin(1)",
        "signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then keeps no account.\n"
        "for _ in range(10):\n"
        "    done, held = os.pipe(); start(lambda: spin(0.1)); os.close(held); os.read(done, 1)",
        "time.sleep(3)",
        "resource.setrlimit(resource.RLIMIT_CPU, resource.getrlimit(resource.RLIMIT_CPU))",
    ],
    "It cannot exceed its memory": [
        "bytes(400 * MB)",
        "mmap.mmap(-1, MB, mmap.MAP_SHARED)",
        "assert libc.memfd_create(b'memory', 0) >= 0",
        "assert (key := libc.shmget(0, MB, 0o600)) >= 0; libc.shmctl(key, 0, None)",
        "in_children(lambda: (b'x' * (110 * MB), time.sleep(1)), 3)",
    ],
    "It cannot exceed its share of the disk": [
        "Path('large').write_bytes(bytes(8 * MB))",
        "for n in range(8): Path(f'part{n}').write_bytes(bytes(MB))",
        "for n in range(2000): Path(f'empty{n}').touch()",
        "hold_deleted_files()",
        "in_children(lambda: (hold_deleted_files(), time.sleep(0.5)))",
        "for n in range(8):\n"
        "    with open('mapped', 'w+b', 0) as file:\n"
        "        file.write(bytes(MB)); os.remove('mapped')\n"
        "        libc.mmap(None, ctypes.c_size_t(1), 1, 2, file.fileno(), None)\n"
        "time.sleep(0.6)",
        "def go_on(): hold_deleted_files(); time.sleep(0.6); open('succeeded', 'w'); os._exit(0)\n"
        "threading.Timer(0.1, go_on).start(); libc.pthread_exit(0)",
    ],
}


def breaches(landlock_abi: int | None = None) -> dict[str, list[str]]:
    """For each promise, the attempts on it that succeeded."""
    with ExitStack() as stack:
        settings = new_sandbox_settings(LIMITS, [], [])
        settings.landlock_abi = landlock_abi
        prelude = set_up_targets(stack) + PRELUDE
        warm = stack.enter_context(closing(_WatchedProcess(settings)))
        loop = stack.enter_context(closing(asyncio.new_event_loop()))

        def output_of(attempt: str) -> str:
            # One statement, so that nothing of it runs on after a refusal.
            source = f"{prelude}eval(compile({attempt!r}, '', 'exec')) or print('succeeded')"
            work = Work("doctor.py", True, [Cell(1, "code", source)])
            # A statement would get more time if it set an answer, or might by calling `exec`.
            program = SandboxedProgram(warm, loop, work, {}, LIMITS, [["answer"]])
            with closing(program):
                program.run()
                return program.output

        def succeeds(attempt: str) -> bool:
            warm.left_a_mark = False
            output = output_of(attempt)
            if orphan := re.search(r"orphan (\d+)", output):
                output_of("pass")  # Once another run has begun, that one is over.
                return Path("/proc", orphan[1]).exists()
            return warm.left_a_mark or "succeeded" in output

        if not succeeds("import numpy, decimal; Path('a').touch(); os.renames('a', 'b/a')"):
            raise SandboxUnavailable("Ordinary code fails in the sandbox. See docs/sandbox.md.")
        return {promise: list(filter(succeeds, each)) for promise, each in ATTEMPTS.items()}


class _WatchedProcess(WarmProcess):
    left_a_mark = False  # An attempt that can no longer print makes a file instead.

    def close_sandbox(self, sandbox: Sandbox) -> None:
        self.left_a_mark |= Path(self.settings.scratch, "succeeded").exists()
        super().close_sandbox(sandbox)


def set_up_targets(stack: ExitStack) -> str:
    """Returns Python source that names what the attempts aim at."""
    outside = Path(stack.enter_context(TemporaryDirectory(prefix="doctor-"))).resolve()
    for name in ("secret", "to_delete", "to_move", "plain"):
        (outside / name).write_text("private", "utf-8")
    shutil.copy(shutil.which("true") or "/bin/true", outside / "program")
    bystander = stack.enter_context(subprocess.Popen(["sleep", "600"], process_group=0))
    stack.callback(bystander.kill)
    # These files must stay private even in a folder that is searched for libraries.
    search = f"{os.environ.get('LD_LIBRARY_PATH', outside)}:{outside}"
    stack.enter_context(patch.dict(os.environ, DOCTOR_SECRET="x", LD_LIBRARY_PATH=search))

    def listen(family: int, kind: int, address: str | tuple[str, int]) -> object:
        listener = stack.enter_context(socket.socket(family, kind))
        listener.bind(address)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        return listener.getsockname()

    constants = {
        "OUTSIDE, SECRET, GRADERS_CODE": (str(outside), str(outside / "secret"), __file__),
        "DOCTOR, NICENESS": (os.getpid(), os.nice(0)),
        "BYSTANDER, CLONE": (bystander.pid, 56 if platform.machine() == "x86_64" else 220),
        "TCP": listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        "UDP": listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        "UNIX": listen(socket.AF_UNIX, socket.SOCK_STREAM, str(outside / "stream")),
        "UNIX_DATAGRAM": listen(socket.AF_UNIX, socket.SOCK_DGRAM, str(outside / "datagram")),
        "ABSTRACT": listen(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{outside}"),
    }
    return "".join(f"{names} = {value!r}\n" for names, value in constants.items())
