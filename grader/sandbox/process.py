"""Start sandboxes, from the trusted side. Three processes take part:

    worker (trusted) ── control socket ── warm process
        │                                     │ fork, once for each run
        └─────────── channel ──────────── sandbox

The worker holds the tests. It starts one warm process (`warm`), which imports what is slow to
import and never sees a test or a submission. That forks a sandbox, which locks itself in
(`confine`, `syscalls`) and only then runs what comes down the channel (`grader.guest`). The worker
times it, measures its folder (`meter`) and trusts nothing that it sends (`grader.wire`). When the
worker is done, or dies, the warm process kills the sandbox and empties the folder.
Whatever the sandbox starts is traced by the warm process (`tree`), and is killed with the sandbox.
It does this work in forks of its own, one for each set of libraries in use (`branches`).
A sandbox may also be a copy of an origin: one that has run only the cells that staff gave.
Before Linux 5.19, the warm process forks one more child for a sandbox that renames a file into
another folder.
"""

import math
import os
import shutil
import site
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from grader.assignment import Limits
from grader.errors import GraderFault, SandboxUnavailable, TooLittleRoom
from grader.sandbox.branches import NO_PRELOADS, Kind, Preloads, Request, send
from grader.sandbox.meter import TICK_SECONDS, CensusFile, Meter, fill_folder, has_room, remove_path
from grader.wire.protocol import Channel, Ready, Settings
from grader.wire.tree import Stopped

_THREADED_LIBRARIES = ("OMP", "OPENBLAS", "MKL", "NUMEXPR", "BLIS")
ONE_THREAD = {f"{library}_NUM_THREADS": "1" for library in _THREADED_LIBRARIES}
# What Python and its libraries need in order to start, and nothing else of the user's.
_INHERITED = ("LD_LIBRARY_PATH", "PYTHONPATH", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.defpath}"
# Notebooks take these for granted, and a small container may lack them.
_USUAL_PROGRAMS = ("bash", "bunzip2", "gunzip", "gzip", "tar", "unzip", "xz")
_START_SECONDS = 60
# The kernel's own CPU limit is this many times a submission's, so the meter always acts first.
_BACKSTOP_FACTOR = 60


def new_sandbox_settings(limits: Limits, packages: list[str], private: Sequence[Path]) -> Settings:
    """Check that the machine can give `limits`, and make a scratch folder for WarmProcess."""
    if sys.platform != "linux":
        raise SandboxUnavailable(
            "Student code runs only in the sandbox, which needs Linux. "
            "Use the Dockerfile or WSL2: see docs/sandbox.md."
        )
    from grader.sandbox.confine import lift_shell_limits

    memory, disk = limits.memory_mb * 2**20, limits.disk_mb * 10**6
    longest = math.ceil(max(limits.submission_seconds, limits.test_seconds))
    lift_shell_limits(memory, disk, longest)
    if not has_room(temporary := Path(tempfile.gettempdir()).resolve(), disk):
        raise TooLittleRoom(
            f"{temporary} has no room for the {limits.disk_mb} MB that a student may write. "
            "Free some disk space or quota, set TMPDIR to another disk, or lower `disk_mb`."
        )
    return Settings(
        scratch=tempfile.mkdtemp(prefix="grader-", dir=temporary),
        packages=packages,
        private=[str(path.resolve()) for path in private],
        memory_bytes=memory,
        disk_bytes=disk,
        output_bytes=limits.output_kb * 1000,
        cpu_seconds=math.ceil(_BACKSTOP_FACTOR * max(longest, Limits().submission_seconds)),
    )


@cache
def missing_programs() -> list[str]:
    return [name for name in _USUAL_PROGRAMS if not shutil.which(name, path=_PATH)]


class Sandbox:
    """A locked-in process and its children. Any use of `channel` or `meter` may raise Stopped."""

    def __init__(self, connection: socket.socket, meter: Meter) -> None:
        self.connection, self.meter = connection, meter
        self.channel = Channel(connection, meter.watch)
        tick = struct.pack("ll", 0, int(TICK_SECONDS * 1e6))
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            connection.setsockopt(socket.SOL_SOCKET, option, tick)


class WarmProcess:
    """Starts at once and warms up in the background. It holds one sandbox at a time."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.preloads: Preloads | None = None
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
                env=sandbox_environment(self._folder),
                umask=0o022,
            )

    def preload(self, modules: Preloads) -> None:
        """Have the next sandboxes start with these modules. Call it while none is open."""
        if modules != self.preloads:
            self.preloads = modules
            self._ask(modules)

    def open_sandbox(self, files: Mapping[str, bytes]) -> Sandbox:
        sandbox = self.try_to_open("fresh", files)
        assert sandbox
        return sandbox

    def try_to_open(self, kind: Kind, files: Mapping[str, bytes]) -> Sandbox | None:
        """None if this machine can have no origin, or these preloads have none that can be copied.

        An origin runs staff's cells, and is then given to `keep`. It replaces the last one.
        """
        self.preload(self.preloads or NO_PRELOADS)
        self._ask(kind)
        text, descriptors = self._reply()
        if text == b"0":
            return None
        if not descriptors:
            raise SandboxUnavailable(text.decode())
        (pid, keeper), (channel, census) = map(int, text.split()), descriptors
        for each in (pid, keeper):
            with suppress(OSError):  # The worker may have taken a core since it started.
                os.sched_setaffinity(each, os.sched_getaffinity(0))
        fill_folder(self._folder, files)
        meter = Meter(pid, keeper, CensusFile(census), self.settings)
        sandbox = Sandbox(socket.socket(fileno=channel), meter)
        meter.allow(_START_SECONDS)
        try:
            ready = sandbox.channel.receive()
        except Stopped:
            if kind == "copy":  # Staff's cells may have changed what it needs, such as `socket`.
                self.close_sandbox(sandbox)
                return None
            raise GraderFault("a sandbox died before it ran anything") from None
        assert isinstance(ready, Ready)
        if ready.refusal:
            raise SandboxUnavailable(ready.refusal)
        return sandbox

    def close_sandbox(self, sandbox: Sandbox) -> None:
        """Raises GraderFault if the run is not to be trusted, because the machine fell short."""
        with sandbox.connection:
            try:
                sandbox.meter.check_machine()
            finally:
                send(self._control, "end")

    def keep(self, origin: Sandbox) -> None:
        """In the place of `close_sandbox`."""
        with origin.connection:
            origin.meter.check_machine()
            send(self._control, "keep")

    def _ask(self, request: Request) -> None:
        with suppress(ConnectionError):  # The reply will say why.
            send(self._control, request)

    def _reply(self) -> tuple[bytes, list[int]]:
        for _try in range(2):  # If it left a request unread, the kernel reports that first.
            with suppress(ConnectionResetError):
                text, descriptors, _, _ = socket.recv_fds(self._control, 4096, 2)
                if text:
                    return text, descriptors
        raise GraderFault("the warm process died")

    def close(self) -> None:
        """Returns once the sandbox is dead and its folder is gone. Any thread may call it."""
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_RDWR)
        self._process.wait()
        self._control.close()
        remove_path(self._folder)


def sandbox_environment(folder: Path) -> dict[str, str]:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser())
    return {
        "PYTHONUSERBASE": site.getuserbase(),
        **{name: os.environ[name] for name in _INHERITED if name in os.environ},
        **ONE_THREAD,
        "JE_ARROW_MALLOC_CONF": "background_thread:false",  # pyarrow's, which pandas imports.
        "GRADER_SANDBOX": "1",  # So that a student's checker does nothing.
        "GRADER_SCRATCH": str(folder),
        "JOBLIB_TEMP_FOLDER": str(folder),
        "PATH": _PATH,
        "SHELL": shutil.which("bash", path=os.defpath) or "/bin/sh",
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
