"""Watch a sandbox from outside: the time and disk space of all its processes.

Passing one of the assignment's limits raises Stopped, and counts against the student. Meeting one
of the machine's own raises GraderFault, and never does.
"""

import fcntl
import math
import os
import shutil
import signal
import stat
import subprocess
import tempfile
import time
import weakref
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path

import msgspec

from grader.errors import GraderFault
from grader.wire.protocol import Settings
from grader.wire.tree import Cause, Stopped

TICK_SECONDS = 0.02
MAX_THREADS = 200  # In all of a sandbox's processes together.
REFUSAL_MARK = ".wanted-a-process"
# Code may sleep, or take in all, this many times its CPU allowance.
SLEEP_FACTOR = 3
WALL_FACTOR = 20

_STATE, _PARENT, _THREADS, _EXIT_CODE = 0, 1, 17, 49  # Positions in `_status()`.
_LEAST_BYTES_PER_ENTRY, _MOST_BYTES_CLAIMED = 4096, 10**8
_SECONDS_TOO_FEW_TO_FILL_A_DISK = 0.001
_SECONDS_BETWEEN_READING_MAPS = 0.2
_MAX_OPEN_IN_ALL = 1024  # Pipes and sockets hold memory that is counted nowhere else.
_LONGEST_CENSUS = 2**14
# Reading about a process raises one of these once it has died.
_GONE = (FileNotFoundError, PermissionError, ProcessLookupError)


class Census(msgspec.Struct, array_like=True):
    """What the warm process knows of a sandbox's child processes."""

    children: list[int] = []
    cpu_of_ended: float = 0
    stop: Cause | None = None
    """Why the warm process is holding the sandbox still."""
    fault: str = ""
    """How the machine let it down."""


class CensusFile:
    """The warm process writes it and the worker reads it. The sandbox never has it."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor, self._written = descriptor, msgspec.json.encode(Census())
        self.close = weakref.finalize(self, os.close, descriptor)

    def write(self, census: Census) -> None:
        if (text := msgspec.json.encode(census)) != self._written:
            self._written = text
            with self._locked():
                os.ftruncate(self.descriptor, os.pwrite(self.descriptor, text, 0))

    def read(self) -> tuple[Census, float]:
        """The census, and the CPU seconds of every child that there has been."""
        if not os.pread(self.descriptor, 1, 0):
            return Census(), 0
        with self._locked():  # Meanwhile no child is buried, so each is counted exactly once.
            census = msgspec.json.decode(os.pread(self.descriptor, _LONGEST_CENSUS, 0), type=Census)
            try:
                return census, census.cpu_of_ended + sum(map(cpu_seconds, census.children))
            except OSError:
                raise GraderFault("the warm process died") from None

    @contextmanager
    def _locked(self) -> Iterator[None]:
        fcntl.lockf(self.descriptor, fcntl.LOCK_EX)
        try:
            yield
        finally:
            fcntl.lockf(self.descriptor, fcntl.LOCK_UN)


class Meter:
    """Waiting for a core or a disk on a busy machine is neither CPU time nor sleep."""

    def __init__(self, pid: int, keeper: int, census_file: CensusFile, settings: Settings) -> None:
        """`keeper` is the branch of the warm process that traces it."""
        self._pid, self._keeper = pid, keeper
        self._census_file, self._census = census_file, Census()
        self._hidden_files: set[int] = set()
        self._folder = Path(settings.scratch)
        self._disk_limit = settings.disk_bytes + _folder_size(self._folder, math.inf)
        self._disk_ran_short = False
        self._threads_refused = [file.read_bytes() for file in _refusal_counters()]
        self._last_tick = self._maps_read_at = time.monotonic()
        self._cpu = 0.0  # At the last reading.
        self._cpu_when_measured = self._cpu_when_maps_read = -math.inf
        self.allow(math.inf)

    def allow(self, seconds: float) -> None:
        """Begin a new stretch of work."""
        self._allowance = seconds
        self._cpu_at_start = self._cpu_seconds()
        self._slept = self._wall = self._used_when_settled = 0.0

    @property
    def used(self) -> float:
        cpu = self._cpu_seconds() - self._cpu_at_start
        return max(cpu, self._slept / SLEEP_FACTOR, self._wall / WALL_FACTOR)

    def watch(self, silent: bool) -> None:
        """Called while the worker waits. `silent` means that a whole tick brought no data."""
        # A longer gap is the worker's own: it ran a test, or was itself kept waiting.
        gap = min(time.monotonic() - self._last_tick, 2 * TICK_SECONDS)
        if gap < TICK_SECONDS and not silent:
            return
        status = _status(self._pid)
        # Once the main thread has exited, /proc shows none of the files that the others hold.
        # And a child may keep the channel open after the first process has died.
        if status[_STATE] == b"Z" and (silent or int(status[_THREADS]) > 1):
            raise Stopped("crash")
        # A process that has stopped for the warm process is working for as long as that is.
        is_asleep = silent and not any(map(_is_working, [*self._processes, self._keeper]))
        self._wall += gap
        # On a busy machine, many ticks pass in which it gets no time to write anything.
        measuring = self._check_disk() if self._may_have_written() else 0
        if is_asleep:
            self._slept += gap + measuring
        if self._slept > self._allowance * SLEEP_FACTOR:
            raise Stopped("waiting")
        if self.used > self._allowance:
            raise Stopped("time")
        if int(status[_THREADS]) > MAX_THREADS:
            raise Stopped("threads")
        if self._census.stop:
            raise Stopped(self._census.stop)
        self._last_tick = time.monotonic()

    def settle(self) -> float:
        """End a stretch, so that what it wrote is never blamed on the next. Returns its time."""
        if (used := self.used) - self._used_when_settled > _SECONDS_TOO_FEW_TO_FILL_A_DISK:
            self._check_disk()
            used = self._used_when_settled = max(used, self._wall / WALL_FACTOR)
        if self._census.stop:
            raise Stopped(self._census.stop)
        return used

    def was_killed(self) -> bool:
        """From outside: by a person, or by the kernel when the machine ran out of memory.

        The kernel notes how a process ends before it closes the process's sockets.
        """
        return int(_status(self._pid)[_EXIT_CODE]) == signal.SIGKILL

    def was_refused_a_process(self) -> bool:
        return os.path.lexists(self._folder / REFUSAL_MARK)

    @property
    def threads(self) -> int:
        return int(_status(self._pid)[_THREADS])

    def footprint(self) -> set[object]:
        """All that a fork of the sandbox would lose, or would share with every other fork."""
        self._cpu_seconds()
        found: set[object] = {(self.threads, *self._census.children, self._census.cpu_of_ended)}
        with suppress(*_GONE):
            for link in Path(f"/proc/{self._pid}/fd").iterdir():
                file = link.readlink()
                # A file elsewhere is open only for reading, and a fork opens it again.
                if not file.is_absolute() or file.is_relative_to(self._folder):
                    found.add((link, file))
        maps = read_proc(self._pid, "maps").splitlines()
        found.update(line for line in maps if b" rw-s " in line or bytes(self._folder) in line)
        for path, status in _walk(self._folder):
            is_folder = stat.S_ISDIR(status.st_mode)
            found.add(path if is_folder else (path, status.st_size, status.st_ctime_ns))
        return found

    def check_machine(self) -> None:
        """Raise GraderFault if student code may have failed for want of what it was promised."""
        if not has_room(self._folder, _LEAST_BYTES_PER_ENTRY):
            # Unless the student has filled it, by passing the assignment's limit.
            self._disk_ran_short |= self._bytes_left(self._open_files()) >= 0
        if self._disk_ran_short:
            raise GraderFault(f"the disk under {self._folder.parent} is full; free some space")
        if self._threads_refused != [file.read_bytes() for file in _refusal_counters()]:
            raise GraderFault("the machine refused a thread; raise its cgroup's pids.max")
        if fault := self._census_file.read()[0].fault:
            raise GraderFault(fault)

    @property
    def _processes(self) -> list[int]:
        return [self._pid, *self._census.children]

    def _cpu_seconds(self) -> float:
        self._census, of_children = self._census_file.read()
        self._cpu = cpu_seconds(self._pid) + of_children
        return self._cpu

    def _may_have_written(self) -> bool:
        return self._cpu_seconds() > self._cpu_when_measured or self._are_maps_due()

    def _are_maps_due(self) -> bool:
        may_differ = bool(self._hidden_files) or self._cpu > self._cpu_when_maps_read
        return may_differ and time.monotonic() - self._maps_read_at > _SECONDS_BETWEEN_READING_MAPS

    def _check_disk(self) -> float:
        """Returns how long it took. A sandbox can make that long, so it counts as time passed."""
        started, self._cpu_when_measured = time.thread_time(), self._cpu
        # The free space is read before and after, since the sandbox writes and deletes meanwhile.
        free = _free_bytes(self._folder)
        left = self._bytes_left(held := self._open_files())
        if left < 0 or len(held) > _MAX_OPEN_IN_ALL or self._hides_files():
            raise Stopped("disk")
        self._disk_ran_short |= free < left and _free_bytes(self._folder) < left
        self._wall += (seconds := time.thread_time() - started)
        return seconds

    def _bytes_left(self, held: Mapping[tuple[int, int], os.stat_result]) -> float:
        deleted = (
            each for each in held.values() if stat.S_ISREG(each.st_mode) and not each.st_nlink
        )
        left = self._disk_limit - sum(each.st_size for each in deleted)
        return left - _folder_size(self._folder, left)

    def _open_files(self) -> dict[tuple[int, int], os.stat_result]:
        """By device and inode. A running program holds its own file too."""
        held = {}
        for pid in self._processes:
            with suppress(*_GONE):
                for name in ("../exe", *os.listdir(f"/proc/{pid}/fd")):  # noqa: PTH208
                    try:
                        status = os.stat(f"/proc/{pid}/fd/{name}")  # noqa: PTH116
                    except FileNotFoundError:
                        continue
                    held[status.st_dev, status.st_ino] = status
        return held

    def _hides_files(self) -> bool:
        """A deleted file that is mapped but not open keeps its space, and cannot be measured."""
        if not self._are_maps_due():
            return False
        folder = bytes(self._folder)
        maps = (read_proc(pid, "maps") for pid in self._processes)
        lines = (line for each in maps if folder in each for line in each.split(b"\n"))
        deleted = (line for line in lines if line.endswith(b" (deleted)") and folder in line)
        hidden = {int(line.split()[4]) for line in deleted}
        if hidden:
            hidden -= {inode for _, inode in self._open_files()}
        self._maps_read_at, self._cpu_when_maps_read = time.monotonic(), self._cpu
        # Files may have been closed since the maps were read, so they must be seen twice.
        before, self._hidden_files = self._hidden_files, hidden
        return min(len(before), len(hidden)) > 1


def cpu_seconds(pid: int) -> float:
    return time.clock_gettime((~pid << 3) | 2)  # What clock_getcpuclockid(3) returns.


def read_proc(pid: int, name: str) -> bytes:
    """A file of /proc, which is empty if the process has gone."""
    with suppress(*_GONE):
        return Path(f"/proc/{pid}/{name}").read_bytes()
    return b""


def _status(pid: int) -> list[bytes]:
    """The fields of proc_pid_stat(5), from the state on."""
    with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:  # noqa: PTH123, which is slower.
        return file.read().rpartition(b")")[2].split()


def parent_of(pid: int) -> int:
    return int(_status(pid)[_PARENT])


def _is_working(pid: int) -> bool:
    """It is running, or waits for a core or a disk."""
    with suppress(*_GONE):
        return _status(pid)[_STATE] in (b"R", b"D")
    return False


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
        if data.startswith(b"#!"):  # A test may run `./hw.py`, and an upload keeps no mode.
            (scratch / name).chmod(0o755)


def remove_path(path: Path) -> None:
    try:
        if not path.is_symlink() and path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    except (OSError, RecursionError):
        # Folders that are unreadable, or nested deeper than Python can follow.
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, "--", path], capture_output=True, check=False)


def _folder_size(scratch: Path, limit: float) -> float:
    """The bytes in it, counted no further than `limit`. What cannot be counted is too much."""
    total = 0
    try:
        for _, status in _walk(scratch):
            if (total := total + max(status.st_size, _LEAST_BYTES_PER_ENTRY)) > limit:
                break
    except OSError:
        return math.inf
    return total


def _walk(scratch: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Student code may meanwhile remove anything, or swap a folder for a link to another."""
    folders = [(str(scratch), scratch.lstat())]
    while folders:
        folder, known = folders.pop()
        with suppress(FileNotFoundError, NotADirectoryError), ExitStack() as stack:
            stack.callback(os.close, opened := os.open(folder, os.O_RDONLY | os.O_DIRECTORY))
            if not os.path.samestat(os.fstat(opened), known):
                continue
            for entry in stack.enter_context(os.scandir(opened)):
                with suppress(FileNotFoundError):
                    found = f"{folder}/{entry.name}", entry.stat(follow_symlinks=False)
                    yield found
                    if stat.S_ISDIR(found[1].st_mode):
                        folders.append(found)
