"""Watch a sandbox from outside: its time, its threads and its scratch folder."""

import os
import shutil
import stat
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from grader.wire.tree import Stopped

_LEAST_BYTES_PER_ENTRY = 4096


def fill_folder(scratch: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        path = scratch / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def folder_size(scratch: Path, limit: float) -> float:
    """The bytes in it, counted no further than `limit`. What cannot be counted is too much."""
    total = 0
    folders = [str(scratch)]
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    total += _size_of(entry, folders)
                    if total > limit:
                        return total
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return float("inf")
    return total


def empty_folder(scratch: Path) -> None:
    """The folder itself stays, because Landlock's grant is on its inode."""
    for path in scratch.iterdir():
        remove_path(path)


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


def _size_of(entry: os.DirEntry[str], folders: list[str]) -> int:
    try:
        status = entry.stat(follow_symlinks=False)
    except FileNotFoundError:
        return 0
    if stat.S_ISDIR(status.st_mode):
        folders.append(entry.path)
    return max(status.st_size, _LEAST_BYTES_PER_ENTRY)


TICK_SECONDS = 0.02
MAX_THREADS = 200
# Code may sleep, or take in all, this many times its CPU allowance.
SLEEP_FACTOR = 3
WALL_FACTOR = 20

STATE, THREADS, EXIT_CODE = 0, 17, 49  # Positions in `Meter.status()`.
_TOO_SHORT_TO_FILL_A_DISK = 0.001
_SECONDS_BETWEEN_LOOKS_AT_MAPS = 0.2


class Meter:
    """Waiting for a core on a busy machine is neither CPU time nor sleep."""

    def __init__(self, pid: int, folder: Path, disk_bytes: int) -> None:
        self._process = Path(f"/proc/{pid}")
        self._cpu_clock = (~pid << 3) | 2  # What clock_getcpuclockid(3) returns.
        self._folder = folder
        self._disk_limit = disk_bytes + folder_size(folder, float("inf"))
        self._last_tick = self._last_look_at_maps = time.monotonic()
        self.allow(float("inf"))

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
        # A longer gap is the worker's own: it ran a test, or was itself kept waiting.
        gap = min(time.monotonic() - self._last_tick, 2 * TICK_SECONDS)
        if gap < TICK_SECONDS and not silent:
            return
        status = self.status()
        self._wall += gap
        if silent and status[STATE] != b"R":
            self._slept += gap
        if self._slept > self._allowance * SLEEP_FACTOR:
            raise Stopped("waiting")
        if self.used > self._allowance:
            raise Stopped("time")
        if int(status[THREADS]) > MAX_THREADS:
            raise Stopped("threads")
        self._check_disk()
        self._last_tick = time.monotonic()

    def settle(self) -> None:
        """End a stretch, so that what it wrote is never blamed on the next."""
        if (used := self.used) - self._used_when_settled > _TOO_SHORT_TO_FILL_A_DISK:
            self._used_when_settled = used
            self._check_disk()

    def status(self) -> list[bytes]:
        """The fields of proc_pid_stat(5), from the state on."""
        return (self._process / "stat").read_bytes().rpartition(b")")[2].split()

    def _check_disk(self) -> None:
        visible = folder_size(self._folder, self._disk_limit)
        # These errors mean that it has died, which the channel is about to say.
        with suppress(PermissionError, ProcessLookupError):
            deleted = self._deleted_but_open()
            if visible + sum(deleted.values()) > self._disk_limit or self._hides_files(deleted):
                raise Stopped("disk")

    def _deleted_but_open(self) -> dict[int, int]:
        sizes = {}
        with os.scandir(self._process / "fd") as descriptors:
            for descriptor in descriptors:
                with suppress(FileNotFoundError):
                    status = descriptor.stat()
                    if stat.S_ISREG(status.st_mode) and not status.st_nlink:
                        sizes[status.st_ino] = status.st_size
        return sizes

    def _hides_files(self, still_open: dict[int, int]) -> bool:
        """A deleted file that is mapped but not open keeps its space, and cannot be measured."""
        if time.monotonic() - self._last_look_at_maps < _SECONDS_BETWEEN_LOOKS_AT_MAPS:
            return False
        self._last_look_at_maps = time.monotonic()
        folder = bytes(self._folder)
        mapped = {
            int(line.split()[4])
            for line in (self._process / "maps").read_bytes().split(b"\n")
            if line.endswith(b" (deleted)") and folder in line
        }
        # One may have been opened a moment ago.
        return len(mapped - still_open.keys()) > 1
