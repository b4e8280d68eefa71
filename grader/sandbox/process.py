"""Where student code runs.

    worker (trusted) ── control socket ── warm process
        │                                     │ fork, once for each run
        └─────────── channel ──────────── sandbox

The worker starts one warm process (`process`, `warm`), which imports what is slow to import and
never sees a test or a submission. It forks a sandbox, which locks itself in (`confinement`) and
only then reads from the channel. The worker times it and measures its folder (`meter`). When the
worker says so, or dies, the warm process kills the sandbox and empties the folder.

`guest` is the code that runs inside. Nothing that it sends is trusted: `channel` bounds the bytes,
and `values` turns them into plain data.
"""

import math
import os
import shutil
import signal
import site
import socket
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from grader.assignment import Limits
from grader.errors import GraderFault, SandboxUnavailable
from grader.sandbox.meter import EXIT_CODE, STATE, TICK_SECONDS, Meter, fill_folder, remove_path
from grader.wire.protocol import Channel, Ready, Settings
from grader.wire.tree import Stopped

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
        fill_folder(self._folder, files)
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
        remove_path(self._folder)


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


# Far beyond anything that the limits let a submission take, even on a busy machine.
_BACKSTOP_IN_SUBMISSIONS = 60


def new_sandbox_settings(limits: Limits, packages: list[str], private: Sequence[Path]) -> Settings:
    """This makes the scratch folder, which the caller must see removed."""
    if sys.platform != "linux":
        raise SandboxUnavailable(
            "Student code runs only in the sandbox, which needs Linux. "
            "Use the Dockerfile or WSL2: see docs/sandbox.md."
        )
    longest = max(limits.submission_seconds, limits.test_seconds, Limits().submission_seconds)
    return Settings(
        scratch=str(Path(tempfile.mkdtemp(prefix="grader-")).resolve()),
        packages=packages,
        private=[str(path.resolve()) for path in private],
        memory_bytes=limits.memory_mb * 2**20,
        disk_bytes=limits.disk_mb * 10**6,
        output_bytes=limits.output_kb * 1000,
        cpu_seconds=math.ceil(_BACKSTOP_IN_SUBMISSIONS * longest),
    )
