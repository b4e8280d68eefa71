"""Keep hold of every process that a sandbox starts, by tracing them as a debugger would.

The kernel attaches each new thread and process to the warm process before it runs, shows each one
that ends to the warm process before its parent, and kills them all if the warm process dies. So no
process can get away or take its CPU time with it, and no namespace or cgroup is needed. Ordinary
system calls are not traced: the filter in `syscalls` hands over only the few named in `Reason`.
"""

import ctypes
import errno
import os
import platform
import re
import signal
import socket
import stat
import struct
import time
from contextlib import ExitStack, suppress
from enum import IntEnum

from grader.sandbox.meter import (
    MAX_THREADS,
    TICK_SECONDS,
    Census,
    CensusFile,
    cpu_seconds,
    parent_of,
    read_proc,
)
from grader.wire.protocol import Settings
from grader.wire.tree import Cause

# A service manager sends these to every process at once. That must not look like a student's crash.
SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

# From the kernel's headers.
_CONTINUE, _FINISH_CALL, _GET_MESSAGE, _GET_SIGNAL = 7, 24, 0x4201, 0x4202
_GET_REGISTERS, _SET_REGISTERS, _SEIZE, _PAUSE, _LISTEN = range(0x4204, 0x4209)
_GENERAL_REGISTERS, _MARK_ENDS_OF_CALLS, _END_OF_CALL = 1, 1, signal.SIGTRAP | 0x80
_FORK, _VFORK, _CLONE, _EXEC, _VFORK_DONE, _SECCOMP, _STOP = 1, 2, 3, 4, 5, 7, 128
_KILL_ON_EXIT, _THREADS_TOO = 1 << 20, 0x40000000
_OUR_GROUP, _CURRENT_FOLDER, _LONGEST_PATH = 0, -100, 4096
_OPTIONS = (
    _KILL_ON_EXIT
    | _MARK_ENDS_OF_CALLS
    | sum(1 << event for event in (_FORK, _VFORK, _CLONE, _EXEC, _VFORK_DONE, _SECCOMP))
)
# Where a system call's first three arguments and its result are, among the registers.
_ARGUMENTS, _RESULT = ((14, 13, 12), 10) if platform.machine() == "x86_64" else ((0, 1, 2), 0)

_NO_SUCH_PID = 2**31 - 1
_NOTHING = ~0o111  # Not a descriptor, not an address, and not the mode of an executable file.
_REST_AFTER_MEASURING = 4  # Times as long as the measuring took.
# CPU seconds in which code can fill a few MB, and a few hundred.
_LITTLE_WORK, _MUCH_WORK = 0.005, 0.2
_CROWD = 16  # More children than this can keep the warm process from getting a core.
_PEEK = os.WEXITED | os.WSTOPPED | os.WNOWAIT | os.WNOHANG | _THREADS_TOO

_libc = ctypes.CDLL(None, use_errno=True)


class Reason(IntEnum):
    """Why the filter handed a system call over."""

    FORK = 0
    SIGNAL = 1
    THREAD_EXIT = 2
    CHMOD = 3
    FCHMOD = 4
    FCHMODAT = 5


def can_trace() -> bool:
    """Yama's stricter settings, a container's filter or a debugger may forbid it."""
    waiting, release = os.pipe()
    if not (pid := os.fork()):
        os.close(release)
        os._exit(len(os.read(waiting, 1)))
    try:
        _ptrace(_SEIZE, pid, 0, _OPTIONS)
    except OSError:
        return False
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        os.close(waiting)
        os.close(release)
    return True


class ProcessTree:
    """A sandbox and all that it has started. A task is a thread, and its id is a `tid`."""

    def __init__(self, root: int, census_file: CensusFile, settings: Settings) -> None:
        self._root, self._census_file = root, census_file
        self._scratch = os.fsencode(settings.scratch)
        self._memory_limit = settings.memory_bytes
        self._look_at = self._measure_at = self._cpu_when_measured = 0.0
        self._census = Census()
        self._tasks = {root}
        """Their ids cannot be given to anything else until we have waited for them."""
        self._children: set[int] = set()
        self._zombies: set[int] = set()
        self._ever_inside = {root, os.getpid()}  # The warm process passes on signals for a group.
        self._signalled: set[int] = set()
        # A child of vfork uses its parent's memory, which must not be counted twice. Only the
        # parent's report says what kind a child is, and the child may report first.
        self._reported_by_parent: set[int] = set()
        self._borrowers: dict[int, int] = {}

    def trace(self) -> None:
        _ptrace(_SEIZE, self._root, 0, _OPTIONS)

    def end_with(self, helper: int) -> None:
        """Have another child of the warm process killed along with the tree."""
        self._tasks.add(helper)

    def spare_root(self) -> None:
        self._tasks.remove(self._root)

    def attend(self) -> float | None:
        """Deal with one task that has stopped or ended. Returns how soon to call again."""
        if self._children and time.monotonic() > self._look_at:
            self._check_memory_if_due()
        if not (found := os.waitid(os.P_PGID, _OUR_GROUP, _PEEK)):
            return TICK_SECONDS if self._children else None
        tid = found.si_pid
        if found.si_code in (os.CLD_TRAPPED, os.CLD_STOPPED):
            # Not waitpid, which would bury a task that has been killed in the meantime.
            stop = None
            with suppress(ChildProcessError):
                stop = os.waitid(os.P_PID, tid, os.WSTOPPED | os.WNOHANG | _THREADS_TOO)
            if stop and stop.si_code == os.CLD_TRAPPED:
                with suppress(ProcessLookupError):
                    self._resume(tid, *divmod(stop.si_status, 256))
        elif tid == self._root:
            self._kill_all()  # The root is left unburied, so that the meter can see how it ended.
            return None
        else:
            self._bury(tid, found.si_code == os.CLD_KILLED and found.si_status == signal.SIGKILL)
        return 0

    def close(self) -> None:
        """Returns once every task is gone. One that was still being born is killed as it shows."""
        self._kill_all()
        with suppress(ChildProcessError):
            while True:
                tid, status = os.waitpid(_OUR_GROUP, _THREADS_TOO)
                if os.WIFSTOPPED(status):
                    os.kill(tid, signal.SIGKILL)

    def _resume(self, tid: int, event: int, number: int) -> None:
        self._admit(tid)
        self._borrowers.pop(tid, None)
        request, delivered = _CONTINUE, 0
        if event in (_FORK, _VFORK, _CLONE):
            self._admit(child := _message_from(tid))
            self._reported_by_parent.add(child)
            if event == _VFORK:
                self._borrowers[tid] = child
        elif event == _EXEC:
            self._check_new_program(tid)
        elif event == _SECCOMP and (reason := Reason(_message_from(tid))) != Reason.FORK:
            self._check_call(tid, reason)
        elif event == _SECCOMP:
            request = _FINISH_CALL  # It stops at the end of the call only if no child is born.
        elif number == _END_OF_CALL:
            if -_Registers(tid).values[_RESULT] in (errno.EAGAIN, errno.ENOMEM):
                self._census.fault = "the machine refused a process; raise `ulimit -u` or pids.max"
                self._publish()
        elif event == _STOP and number != signal.SIGTRAP:
            request = _LISTEN  # It stays stopped until a SIGCONT, as it would untraced.
        elif not event and not self._is_shutdown(tid, number):
            delivered = number
        if not self._census.stop:
            _ptrace(request, tid, 0, delivered)

    def _admit(self, tid: int) -> None:
        if tid in self._tasks:
            return
        try:
            os.waitid(os.P_PID, tid, _PEEK)
        except ChildProcessError:
            return  # It came and went before its parent reported it.
        self._tasks.add(tid)
        with suppress(OSError):  # Only the id of a process names a CPU clock.
            cpu_seconds(tid)
            self._children.add(tid)
            self._ever_inside.add(tid)
            self._publish()
        # A child that nobody waits for still takes up one of the machine's process ids.
        self._zombies = {pid for pid in self._zombies if os.path.lexists(f"/proc/{pid}")}
        if len(self._tasks | self._zombies) > MAX_THREADS:
            self._stop("threads")

    def _bury(self, tid: int, was_killed: bool) -> None:
        if tid in self._children:
            self._children.remove(tid)
            self._zombies.add(tid)
            self._census.cpu_of_ended += cpu_seconds(tid)
            if was_killed and tid not in self._signalled:
                self._census.fault = "a sandbox's child process was killed from outside"
            self._publish()
        self._forget(tid)
        os.waitpid(tid, _THREADS_TOO)

    def _forget(self, tid: int) -> None:
        self._tasks.discard(tid)
        self._borrowers.pop(tid, None)
        self._reported_by_parent = set(self._children)  # It may have died before it could report.

    def _check_new_program(self, pid: int) -> None:
        self._forget(_message_from(pid))  # The thread that called exec has taken the process's id.
        self._tasks.add(pid)
        try:
            os.stat(f"/proc/{pid}/exe")  # noqa: PTH116
        except PermissionError:  # A program that cannot be read hides its memory and open files.
            self._stop("crash")
        except OSError:
            pass  # It has been killed in the meantime.

    def _check_call(self, tid: int, reason: Reason) -> None:
        """A call is refused by spoiling its arguments, which the filter then reads again.

        On ARM64 the kernel keeps its own copy of the first, so no refusal rests on that alone.
        """
        if reason == Reason.THREAD_EXIT:
            # Without its main thread, /proc would show nothing of a process that still runs.
            if tid in self._children and b"\nThreads:\t1\n" not in read_proc(tid, "status"):
                self._kill(tid)
            return
        registers = _Registers(tid)
        first, second, _ = (registers.values[index] for index in _ARGUMENTS)
        number = ctypes.c_int(first).value
        if reason == Reason.SIGNAL:
            if first != self._root:  # An origin's filter hands over what its copy's own allows.
                registers.set_arguments(*self._aim_signal(number, ctypes.c_int(second).value))
        else:
            places = {Reason.CHMOD: (_CURRENT_FOLDER, first), Reason.FCHMOD: (number, 0)}
            _make_executable(tid, *places.get(reason, (number, second)), self._scratch)
            registers.set_arguments(_NOTHING, _NOTHING, _NOTHING)

    def _aim_signal(self, target: int, number: int) -> tuple[int, ...]:
        """The arguments with which a call of kill may go on."""
        if (pid := abs(target)) in self._children:
            self._signalled.add(pid)
            if target < 0 and number in range(signal.NSIG):
                # Nobody really leads a group, so a child's descendants stand in for its group.
                for each in self._descendants_of(pid):
                    self._signalled.add(each)
                    os.kill(each, number)
            return (pid,)
        if pid in self._zombies and os.path.lexists(f"/proc/{pid}"):
            return self._root, 0  # It succeeds and does nothing, as it would for the zombie.
        return _NO_SUCH_PID, _NO_SUCH_PID

    def _descendants_of(self, ancestor: int) -> list[int]:
        parents, family = {pid: parent_of(pid) for pid in self._children}, [ancestor]
        for member in family:
            family.extend(pid for pid, parent in parents.items() if parent == member)
        return family[1:]

    def _check_memory_if_due(self) -> None:
        """Measuring can be slow, so a rest follows it. Much work in the tree cuts that short."""
        cpu = self._census.cpu_of_ended + sum(map(cpu_seconds, (self._root, *self._children)))
        is_rested = time.monotonic() > self._measure_at
        if cpu - self._cpu_when_measured > (_LITTLE_WORK if is_rested else _MUCH_WORK):
            started = time.process_time()
            if len(self._children) > _CROWD:
                for tid in self._tasks:
                    with suppress(ProcessLookupError):
                        _ptrace(_PAUSE, tid, 0, 0)  # Until `attend` comes to it.
            self._check_memory()
            rest = _REST_AFTER_MEASURING * (time.process_time() - started)
            self._measure_at, self._cpu_when_measured = time.monotonic() + rest, cpu
        self._look_at = time.monotonic() + TICK_SECONDS

    def _check_memory(self) -> None:
        """The kernel holds each process to the limit. This holds their sum to it."""

        def sizes(file: str, *fields: bytes) -> list[int]:
            return [_bytes_in(pid, file, *fields) for pid in owners]

        children = (self._children & self._reported_by_parent).difference(self._borrowers.values())
        owners = [self._root, *children]
        # As for one process, what Python and the assignment's packages take is free.
        room = self._memory_limit + _bytes_in(os.getpid(), "status", b"RssAnon")
        room -= sum(sizes("status", b"VmPTE"))
        # The first sum is quick, but counts a page once for each process that shares it. In the
        # second, a process that ends passes its share to those that are read later, so it is
        # taken twice.
        if (
            sum(sizes("status", b"RssAnon", b"VmSwap")) > room
            and sum(shares := sizes("smaps_rollup", b"Pss_Anon", b"SwapPss")) > room
            and sum(map(min, shares, sizes("smaps_rollup", b"Pss_Anon", b"SwapPss"))) > room
        ):
            self._stop("memory")

    def _stop(self, cause: Cause) -> None:
        """The worker may be busy with a test, so the children do not wait for it to notice."""
        self._census.stop = self._census.stop or cause
        self._publish()
        for pid in self._children:
            self._kill(pid)

    def _is_shutdown(self, tid: int, number: int) -> bool:
        if number not in SHUTDOWN_SIGNALS:
            return False
        details = ctypes.create_string_buffer(128)
        _ptrace(_GET_SIGNAL, tid, 0, ctypes.addressof(details))
        (sender,) = struct.unpack_from("16xi", details)
        return sender not in self._ever_inside

    def _publish(self) -> None:
        self._census.children = sorted(self._children)
        self._census_file.write(self._census)

    def _kill(self, tid: int) -> None:
        self._signalled.add(tid)
        with suppress(ProcessLookupError):  # A thread loses its id when it calls exec.
            os.kill(tid, signal.SIGKILL)

    def _kill_all(self) -> None:
        for tid in self._tasks:
            self._kill(tid)


class Origin:
    """A sandbox that has run only staff's cells, and now forks a copy of itself when asked.

    It stays traced, and so each copy is from birth. Between forks it is in a process group of its
    own, so that no ProcessTree waits for it.
    """

    def __init__(self, pid: int, link: socket.socket) -> None:
        self._pid, self.link = pid, link
        os.setpgid(pid, pid)

    @property
    def own_bytes(self) -> int:
        """The memory that its cells have taken."""
        its, ours = (_bytes_in(pid, "status", b"RssAnon") for pid in (self._pid, os.getpid()))
        return its - ours

    def fork(self, channel: socket.socket) -> int | None:
        """The pid of a copy that will talk over this channel, or None if the origin has died."""
        with suppress(ConnectionError, ProcessLookupError):
            os.setpgid(self._pid, os.getpgrp())
            socket.send_fds(self.link, [b"."], [channel.fileno()])
            while os.waitpid(self._pid, _THREADS_TOO)[1] >> 16 != _FORK:
                _ptrace(_CONTINUE, self._pid, 0, 0)  # This fails if it has ended.
            copy = _message_from(self._pid)
            os.setpgid(self._pid, self._pid)
            _ptrace(_CONTINUE, self._pid, 0, 0)
            return copy
        return None

    def close(self) -> None:
        self.link.close()
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, self._pid, _PEEK)  # Unless it is buried, the pid is still its own.
            os.kill(self._pid, signal.SIGKILL)
            os.waitid(os.P_PID, self._pid, os.WEXITED)


class _Registers:
    """Those of a task that has stopped in a system call."""

    def __init__(self, tid: int) -> None:
        self._tid, self.values = tid, (ctypes.c_long * 64)()
        self._span = (ctypes.c_size_t * 2)(
            ctypes.addressof(self.values), ctypes.sizeof(self.values)
        )
        _ptrace(_GET_REGISTERS, tid, _GENERAL_REGISTERS, ctypes.addressof(self._span))

    def set_arguments(self, *arguments: int) -> None:
        for index, argument in zip(_ARGUMENTS, arguments, strict=False):
            self.values[index] = argument
        _ptrace(_SET_REGISTERS, self._tid, _GENERAL_REGISTERS, ctypes.addressof(self._span))


def _make_executable(tid: int, descriptor: int, path_address: int, scratch: bytes) -> None:
    """The arguments are as for fchmodat, in the thread `tid`. With no path, it is fchmod.

    Landlock does not cover chmod, so the sandbox may not call it, and this much is done for it. The
    path stays in one buffer that is then wiped: later sandboxes are copies of this process, and
    must not find the names of this student's files in their memory.
    """
    path = ctypes.create_string_buffer(_LONGEST_PATH + 1)
    with ExitStack() as stack, suppress(OSError, OverflowError):
        stack.callback(ctypes.memset, path, 0, len(path))
        start = "cwd" if descriptor == _CURRENT_FOLDER else f"fd/{descriptor}"
        stack.callback(os.close, file := os.open(f"/proc/{tid}/{start}", os.O_PATH))
        if path_address:
            stack.callback(os.close, memory := os.open(f"/proc/{tid}/mem", os.O_RDONLY))
            os.preadv(memory, [memoryview(path)[:_LONGEST_PATH]], path_address)
            if (file := _libc.openat(file, path, os.O_PATH)) < 0:
                return
            stack.callback(os.close, file)
        # The file that was opened is the one that is checked and changed, whatever is renamed.
        opened, folder = b"/proc/self/fd/%d" % file, scratch + b"/"
        length = _libc.readlink(opened, path, ctypes.c_size_t(len(folder)))
        is_inside = length == len(folder) and ctypes.string_at(path, length) == folder
        if is_inside and stat.S_ISREG(mode := os.fstat(file).st_mode):
            os.chmod(opened, stat.S_IMODE(mode) & 0o777 | 0o111)  # noqa: PTH101


def _bytes_in(pid: int, file: str, *fields: bytes) -> int:
    pattern = rb"^(?:%b):\s+(\d+) kB" % b"|".join(fields)
    return 1024 * sum(map(int, re.findall(pattern, read_proc(pid, file), re.MULTILINE)))


def _message_from(tid: int) -> int:
    """The number that comes with the event at which this task has stopped."""
    message = ctypes.c_ulong()
    _ptrace(_GET_MESSAGE, tid, 0, ctypes.addressof(message))
    return message.value


def _ptrace(*arguments: int) -> None:
    if _libc.ptrace(*map(ctypes.c_long, arguments)) < 0:
        raise OSError(ctypes.get_errno(), f"ptrace: {os.strerror(ctypes.get_errno())}")
