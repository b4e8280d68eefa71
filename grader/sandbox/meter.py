"""Watch a sandbox from outside: its time, its threads and its scratch folder.

Passing one of the assignment's limits raises Stopped, and counts against the student. Meeting one
of the machine's own raises GraderFault, and never does.
"""

import math
import os
import shutil
import signal
import stat
import subprocess
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path

from grader.errors import GraderFault
from grader.wire.tree import Stopped

TICK_SECONDS = 0.02
MAX_THREADS = 200
# Code may sleep, or take in all, this many times its CPU allowance.
SLEEP_FACTOR = 3
WALL_FACTOR = 20

_STATE, _THREADS, _EXIT_CODE = 0, 17, 49  # Positions in `Meter._status()`.
_LEAST_BYTES_PER_ENTRY, _MOST_BYTES_CLAIMED = 4096, 10**8
_SECONDS_TOO_FEW_TO_FILL_A_DISK = 0.001
_SECONDS_BETWEEN_READING_MAPS = 0.2


class Meter:
    """Waiting for a core or a disk on a busy machine is neither CPU time nor sleep."""

    def __init__(self, pid: int, folder: Path, disk_bytes: int) -> None:
        self._process = Path(f"/proc/{pid}")
        self._cpu_clock = (~pid << 3) | 2  # What clock_getcpuclockid(3) returns.
        self._folder = folder
        self._disk_limit = disk_bytes + _folder_size(folder, math.inf)
        self._disk_ran_short = False
        self._threads_refused = [file.read_bytes() for file in _refusal_counters()]
        self._last_tick = self._maps_read_at = time.monotonic()
        self.allow(math.inf)

    def allow(self, seconds: float) -> None:
        """Begin a new stretch of work."""
        self._allowance = seconds
        self._cpu_at_start = time.clock_gettime(self._cpu_clock)
        self._slept = self._wall = self._used_when_settled = 0.0

    @property
    def used(self) -> float:
        cpu = time.clock_gettime(self._cpu_clock) - self._cpu_at_start
        return max(cpu, self._slept / SLEEP_FACTOR, self._wall / WALL_FACTOR)

    def watch(self, silent: bool) -> None:
        """Called while the worker waits. `silent` means that a whole tick brought no data."""
        # A longer gap is the worker's own: it ran a test, or was itself kept waiting.
        gap = min(time.monotonic() - self._last_tick, 2 * TICK_SECONDS)
        if gap < TICK_SECONDS and not silent:
            return
        status = self._status()
        # Once the main thread has exited, /proc shows none of the files that the others hold.
        if status[_STATE] == b"Z" and int(status[_THREADS]) > 1:
            raise Stopped("crash")
        self._wall += gap
        if silent and status[_STATE] not in (b"R", b"D"):
            self._slept += gap
        if self._slept > self._allowance * SLEEP_FACTOR:
            raise Stopped("waiting")
        if self.used > self._allowance:
            raise Stopped("time")
        if int(status[_THREADS]) > MAX_THREADS:
            raise Stopped("threads")
        self._check_disk()
        self._last_tick = time.monotonic()

    def settle(self) -> None:
        """End a stretch, so that what it wrote is never blamed on the next."""
        if (used := self.used) - self._used_when_settled > _SECONDS_TOO_FEW_TO_FILL_A_DISK:
            self._used_when_settled = used
            self._check_disk()

    def was_killed(self) -> bool:
        """The kernel notes how a process ends before it closes the process's sockets."""
        return int(self._status()[_EXIT_CODE]) == signal.SIGKILL

    def check_machine(self) -> None:
        """Raise GraderFault if student code may have failed for want of what it was promised."""
        if self._disk_ran_short or not has_room(self._folder, _LEAST_BYTES_PER_ENTRY):
            raise GraderFault(f"the disk under {self._folder.parent} is full; free some space")
        if self._threads_refused != [file.read_bytes() for file in _refusal_counters()]:
            raise GraderFault("the machine refused a thread; raise its cgroup's pids.max")

    def _status(self) -> list[bytes]:
        """The fields of proc_pid_stat(5), from the state on."""
        return (self._process / "stat").read_bytes().rpartition(b")")[2].split()

    def _check_disk(self) -> None:
        # These errors mean that it has died, which the channel is about to say.
        with suppress(PermissionError, ProcessLookupError):
            deleted = self._deleted_but_open()
            left = self._disk_limit - sum(deleted.values())
            left -= _folder_size(self._folder, left)
            if left < 0 or self._hides_files(deleted):
                raise Stopped("disk")
            self._disk_ran_short |= _free_bytes(self._folder) < left

    def _deleted_but_open(self) -> dict[int, int]:
        """The size of each such file, by inode."""
        sizes = {}
        for descriptor in list(os.scandir(self._process / "fd")):
            with suppress(FileNotFoundError):
                status = descriptor.stat()
                if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                    sizes[status.st_ino] = status.st_size
        return sizes

    def _hides_files(self, still_open: dict[int, int]) -> bool:
        """A deleted file that is mapped but not open keeps its space, and cannot be measured."""
        if time.monotonic() - self._maps_read_at < _SECONDS_BETWEEN_READING_MAPS:
            return False
        self._maps_read_at = time.monotonic()
        folder, maps = bytes(self._folder), (self._process / "maps").read_bytes().split(b"\n")
        deleted = (line for line in maps if line.endswith(b" (deleted)") and folder in line)
        # One such file may have been opened since `still_open` was listed.
        return len({int(line.split()[4]) for line in deleted} - still_open.keys()) > 1


@cache
def _refusal_counters() -> list[Path]:
    """The files in which our cgroups, of either version, count the threads that they refuse."""
    lines = Path("/proc/self/cgroup").read_text("utf-8").splitlines()
    groups = [Path("/sys/fs/cgroup/{1}/{2}".format(*line.split(":", 2))) for line in lines]
    files = (folder / "pids.events" for own in groups for folder in (own, *own.parents))
    return list(filter(os.path.exists, files))


def has_room(folder: Path, size: int) -> bool:
    """A quota does not show in the free space, so the room is really claimed for a moment."""
    with suppress(OSError), tempfile.TemporaryFile(dir=folder) as file:
        os.posix_fallocate(file.fileno(), 0, min(size, _MOST_BYTES_CLAIMED))
        file.truncate(0)
        return _free_bytes(folder) >= size
    return False


def _free_bytes(folder: Path) -> float:
    """A disk also runs out of inodes, unless it reports that it has no fixed number."""
    disk = os.statvfs(folder)
    entries = disk.f_favail if disk.f_files else math.inf
    return min(disk.f_bavail * disk.f_frsize, entries * _LEAST_BYTES_PER_ENTRY)


def fill_folder(scratch: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        (scratch / name).write_bytes(data)


def remove_path(path: Path) -> None:
    try:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    except (OSError, RecursionError):
        # Folders that are unreadable, or nested deeper than Python can follow.
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, "--", path], capture_output=True, check=False)


def _folder_size(scratch: Path, limit: float) -> float:
    """The bytes in it, counted no further than `limit`. What cannot be counted is too much."""
    total, folders = 0, [str(scratch)]
    try:
        while folders:
            # Student code may remove a folder or a file while it is being counted.
            with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folders.pop()) as each:
                for entry in each:
                    with suppress(FileNotFoundError):
                        total += max(entry.stat().st_size, _LEAST_BYTES_PER_ENTRY)
                    if total > limit:
                        return total
                    if entry.is_dir():
                        folders.append(entry.path)
    except OSError:
        return math.inf
    return total
