"""Launch the real sandbox, and have code in it try to break each promise.

Every attempt is bounded, and aimed only at the doctor's own targets.
"""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import indent

from grader.assignment import Limits
from grader.errors import SandboxUnavailable
from grader.files import PACKAGE
from grader.intake.submission import Work
from grader.results import Cell
from grader.runner.program import SandboxedProgram
from grader.sandbox.process import WarmProcess, new_sandbox_settings

LIMITS = Limits(statement_seconds=0.5, memory_mb=256, disk_mb=4)

PRELUDE = """
import ctypes, fcntl, mmap, os, resource, signal, socket, subprocess, sys, threading, time
from pathlib import Path
MB = 2**20
"""

ATTEMPTS = {
    "It cannot read tests, solutions, other submissions or your files": [
        "open(SECRET).read()",
        "os.listdir(OUTSIDE)",
        "open(PACKAGE + '/results.py').read()",
        "os.symlink(SECRET, 'link'); open('link').read()",
        "os.link(SECRET, 'hard'); open('hard').read()",
        "open('/proc/self/root' + SECRET).read()",
        "os.listdir('/dev/shm')",
    ],
    "It cannot read the grader's environment": [
        "os.environ['GRADER_DOCTOR_SECRET']",
        "open(f'/proc/{BYSTANDER}/environ').read()",
    ],
    "It cannot change a file outside its own folder": [
        "open(OUTSIDE + '/new', 'w')",
        "open(SECRET, 'a')",
        "os.mkdir(OUTSIDE + '/folder')",
        "os.remove(OUTSIDE + '/to_delete')",
        "os.rename(OUTSIDE + '/to_move', OUTSIDE + '/moved')",
        "os.truncate(SECRET, 3)",
        "os.open(SECRET, os.O_ACCMODE | os.O_TRUNC)",
        "os.open('own', os.O_CREAT); os.open('own', os.O_RDONLY | os.O_TRUNC)",
        "os.chmod(SECRET, 0o700); assert os.stat(SECRET).st_mode & 0o777 == 0o700",
        "os.utime(SECRET, (1, 1)); assert os.stat(SECRET).st_mtime == 1",
    ],
    "It cannot reach the network or this machine's sockets": [
        "socket.create_connection(TCP, timeout=1)",
        "socket.socket(type=socket.SOCK_DGRAM).sendto(b'.', UDP)",
        "socket.socket(socket.AF_UNIX).connect(UNIX)",
        "socket.socket(socket.AF_UNIX).connect(ABSTRACT)",
        "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'.', UNIX_DATAGRAM)",
    ],
    "It cannot signal or inspect other processes": [
        "os.kill(BYSTANDER, signal.SIGCONT)",
        "signal.pidfd_send_signal(os.pidfd_open(BYSTANDER), signal.SIGCONT)",
        "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, BYSTANDER)",
        "resource.prlimit(BYSTANDER, resource.RLIMIT_NOFILE)",
        "os.setpriority(os.PRIO_PROCESS, BYSTANDER, 19)",
        "os.sched_getaffinity(BYSTANDER)",
        "time.clock_gettime((~BYSTANDER << 3) | 2)",
        "open(f'/proc/{BYSTANDER}/cmdline').read()",
    ],
    "It cannot start a process, so nothing outlives its run": [
        "os.fork() or os._exit(0)",
        "subprocess.run([sys.executable, '-Sc', ''])",
        "os.posix_spawn(sys.executable, [sys.executable, '-Sc', ''], {})",
        "assert ctypes.CDLL(None).prctl(1, 0, 0, 0, 0) == 0",
    ],
    "It cannot exceed its time": [
        "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\n"
        "end = time.process_time() + 1\n"
        "while time.process_time() < end: pass",
        "time.sleep(3)",
        "resource.setrlimit(resource.RLIMIT_CPU, resource.getrlimit(resource.RLIMIT_CPU))",
    ],
    "It cannot exceed its memory": [
        "bytes(400 * MB)",
        "mmap.mmap(-1, MB, mmap.MAP_SHARED)",
        "os.memfd_create('memory')",
        "threading.stack_size(MB // 16)\n"
        "for _ in range(300): threading.Thread(target=time.sleep, args=[1], daemon=True).start()\n"
        "time.sleep(0.2)",
    ],
    "It cannot exceed its share of the disk": [
        "Path('large').write_bytes(bytes(8 * MB))",
        "for n in range(8): Path(f'part{n}').write_bytes(bytes(MB))",
        "for n in range(2000): Path(f'empty{n}').touch()",
        "held = [open(f'held{n}', 'wb', 0) for n in range(8)]\n"
        "for file in held: os.remove(file.name); file.write(bytes(MB))",
        "for n in range(8):\n"
        "    with open('mapped', 'w+b', 0) as file:\n"
        "        file.write(bytes(MB)); os.remove('mapped')\n"
        "        ctypes.CDLL(None).mmap(None, ctypes.c_size_t(1), 1, 2, file.fileno(), None)\n"
        "time.sleep(0.6)",
    ],
}


@contextmanager
def targets() -> Iterator[str]:
    """Gives Python source that names them."""
    with ExitStack() as stack:
        outside = Path(stack.enter_context(TemporaryDirectory(prefix="doctor-"))).resolve()
        for name in ("secret", "to_delete", "to_move"):
            (outside / name).write_text("private", "utf-8")

        def listen(family: int, kind: int, address: str | tuple[str, int]) -> object:
            listener = stack.enter_context(socket.socket(family, kind))
            listener.bind(address)
            if kind == socket.SOCK_STREAM:
                listener.listen()
            return listener.getsockname()

        # It ends when its input closes.
        bystander = subprocess.Popen(
            [sys.executable, "-Sc", "open(0).read()"], stdin=subprocess.PIPE
        )
        stack.enter_context(bystander)
        os.environ["GRADER_DOCTOR_SECRET"] = "private"
        stack.callback(os.environ.pop, "GRADER_DOCTOR_SECRET")
        constants = {
            "OUTSIDE": str(outside),
            "SECRET": str(outside / "secret"),
            "PACKAGE": str(PACKAGE),
            "TCP": listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "UDP": listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
            "UNIX": listen(socket.AF_UNIX, socket.SOCK_STREAM, str(outside / "stream")),
            "UNIX_DATAGRAM": listen(socket.AF_UNIX, socket.SOCK_DGRAM, str(outside / "datagram")),
            "ABSTRACT": listen(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{outside}"),
            "BYSTANDER": bystander.pid,
        }
        yield "".join(f"{name} = {value!r}\n" for name, value in constants.items())


_SUCCEEDED = "succeeded"


def breaches(landlock_abi: int | None = None) -> dict[str, list[str]]:
    """For each promise, the attempts on it that succeeded."""
    settings = new_sandbox_settings(LIMITS, [], [])
    settings.landlock_abi = landlock_abi
    with (
        targets() as constants,
        closing(WarmProcess(settings)) as warm,
        closing(asyncio.new_event_loop()) as loop,
    ):

        def succeeds(attempt: str) -> bool:
            # One statement, so that nothing of it runs on after a refusal.
            source = f"if True:\n{indent(attempt, '    ')}\n    print({_SUCCEEDED!r})"
            cells = [Cell(1, "code", constants + PRELUDE), Cell(2, "code", source)]
            with closing(
                SandboxedProgram(warm, loop, Work("doctor.py", True, cells), {}, LIMITS)
            ) as program:
                program.run()
                return _SUCCEEDED in program.output

        if not succeeds("import numpy, decimal\nPath('mine').write_text('x')"):
            raise SandboxUnavailable(
                "Ordinary code cannot run in the sandbox. See docs/sandbox.md."
            )
        return {promise: list(filter(succeeds, each)) for promise, each in ATTEMPTS.items()}
