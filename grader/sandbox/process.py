"""The trusted side's hold on the warm process and on the sandboxes that it forks."""

import os
import shutil
import signal
import site
import socket
import struct
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from grader.errors import GraderFault, SandboxUnavailable
from grader.sandbox import scratch
from grader.sandbox.channel import Channel
from grader.sandbox.meter import EXIT_CODE, STATE, TICK_SECONDS, Meter
from grader.sandbox.protocol import Ready, Settings
from grader.sandbox.stopped import Stopped

_LIBRARY_THREADS = ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "BLIS")
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in _LIBRARY_THREADS}
# What Python and its libraries need in order to start, and nothing else of the user's.
_INHERITED = ("LD_LIBRARY_PATH", "PYTHONPATH", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_START_SECONDS = 60
_LEAST_FREE_BYTES = 2**16


class Sandbox:
    """One locked-in process. Any use of `channel` or `meter` may raise Stopped."""

    def __init__(self, connection: socket.socket, meter: Meter) -> None:
        self.meter = meter
        self.channel = Channel(connection, meter.watch)
        self.connection = connection
        tick = struct.pack("ll", 0, int(TICK_SECONDS * 1e6))
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            connection.setsockopt(socket.SOL_SOCKET, option, tick)

    def was_killed_from_outside(self) -> bool:
        """By a person, or by the kernel when the whole machine ran out of memory."""
        # Its socket closes a moment before its exit status can be read.
        for _ in range(50):
            fields = self.meter.status()
            if fields[STATE] == b"Z":
                return int(fields[EXIT_CODE]) == signal.SIGKILL
            time.sleep(0.002)
        return False


class WarmProcess:
    """Starts at once and warms up in the background. It holds one sandbox at a time."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._folder = Path(settings.scratch)
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            arguments = [str(theirs.fileno()), msgspec.json.encode(settings).decode()]
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "grader.sandbox.warm", *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                cwd=self._folder,
                env=_environment(self._folder),
            )

    def open_sandbox(self, files: Mapping[str, bytes]) -> Sandbox:
        words, descriptors, _, _ = socket.recv_fds(self._control, 4096, 1)
        if not words:
            raise GraderFault("the warm process died")
        if not descriptors:
            raise SandboxUnavailable(words.decode())
        scratch.fill(self._folder, files)
        meter = Meter(int(words), self._folder, self.settings.disk_bytes)
        sandbox = Sandbox(socket.socket(fileno=descriptors[0]), meter)
        meter.allow(_START_SECONDS)
        try:
            ready = sandbox.channel.receive()
        except Stopped:
            raise GraderFault("a sandbox died before it ran anything") from None
        assert isinstance(ready, Ready)
        if ready.refusal:
            raise SandboxUnavailable(ready.refusal)
        return sandbox

    def close_sandbox(self, sandbox: Sandbox) -> None:
        is_full = shutil.disk_usage(self._folder).free < _LEAST_FREE_BYTES
        self._control.send(b".")
        sandbox.connection.close()
        if is_full:  # The student's code may have failed only for that.
            raise GraderFault(f"the disk under {self._folder.parent} is full")

    def close(self) -> None:
        """Returns once the sandbox is dead and its folder is gone. Any thread may call it."""
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        self._process.wait()
        self._control.close()
        scratch.remove(self._folder)


def _environment(folder: Path) -> dict[str, str]:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser())
    return {
        "PYTHONUSERBASE": site.getuserbase(),
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        **ONE_THREAD,
        "GRADER_SANDBOX": "1",  # So that a student's checker does nothing.
        "JOBLIB_MULTIPROCESSING": "0",  # Its tasks then run in turn, whatever `n_jobs` is.
        "PATH": os.defpath,
        "HOME": str(folder),
        "TMPDIR": str(folder),
        "LANG": "C.UTF-8",
        "PYTHONUTF8": "1",
        "PYTHONBREAKPOINT": "0",
        "PYTHONHASHSEED": "0",
        "MALLOC_ARENA_MAX": "1",  # Each arena reserves 64 MB of the memory limit.
        "MPLCONFIGDIR": str(cache / "grader" / "matplotlib"),
        "MPL_IGNORE_SYSTEM_FONTS": "1",
    }
