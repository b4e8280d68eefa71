"""The seccomp allow-list. A system call that is not named here fails as not implemented."""

import errno
import fcntl
import mmap
import os
import resource
import signal
import socket
import struct
import termios
from collections.abc import Iterator
from typing import Any

import pyseccomp
from pyseccomp import ALLOW, EQ, ERRNO, KILL_PROCESS, LT, MASKED_EQ, NE, Arg

_HARMLESS = """
    read write readv writev pread64 pwrite64 lseek close close_range dup dup2 dup3 sendfile
    stat lstat fstat newfstatat statx access faccessat faccessat2 getdents getdents64
    readlink readlinkat getcwd chdir fchdir umask flock ftruncate
    mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2
    brk munmap mremap mprotect madvise msync membarrier
    futex set_robust_list set_tid_address rseq sched_yield exit exit_group restart_syscall
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait
    sigaltstack alarm setitimer getitimer pause nanosleep gettimeofday time times getrusage
    pipe pipe2 eventfd2 poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait
    recvfrom sendto getsockname getpeername getsockopt shutdown
    getpid gettid getuid geteuid getgid getegid getrlimit getrandom getcpu uname sysinfo
"""
# Landlock does not cover these, and seccomp cannot see their paths. They succeed and do nothing,
# so that shutil.copy works. Syncing is here because it would stall the whole machine's disk.
_IGNORED = """
    chmod fchmod fchmodat chown fchown lchown fchownat utime utimes futimesat
    setxattr lsetxattr fsetxattr listxattr llistxattr flistxattr fsync fdatasync
"""
# These are refused anyway. Naming them gives students a PermissionError that says so.
_FORBIDDEN = """
    socket connect bind fork vfork execve execveat ptrace symlink symlinkat link linkat truncate
"""
_FCNTL_COMMANDS = """
    F_DUPFD F_DUPFD_CLOEXEC F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW
"""  # Not F_SETOWN, which aims a signal at any process, nor F_SETLEASE, which stalls its opens.
_IOCTL_REQUESTS = "TCGETS TIOCGWINSZ FIONBIO FIONREAD FIOCLEX FIONCLEX"

_CLONE_THREAD, _CLONE_FILES = 0x10000, 0x400
_FIRST_CLOCK_OF_A_PROCESS = 16
_STAND_IN_PID = 0x7ABCDEF1


class SyscallFilter:
    """Compiled once, in the warm process. Each sandbox only writes its own pid into it."""

    def __init__(self) -> None:
        rules = pyseccomp.SyscallFilter(ERRNO(errno.ENOSYS))
        for action, name, *conditions in _rules():
            rules.add_rule(action, name, *conditions)
        with os.fdopen(os.memfd_create("filter"), "w+b") as program:
            rules.export_bpf(program)
            program.seek(0)
            self._program = program.read()

    def program_for(self, pid: int) -> bytes:
        return self._program.replace(struct.pack("I", _STAND_IN_PID), struct.pack("I", pid))


def _rules() -> Iterator[tuple[Any, ...]]:
    yield from ((ALLOW, name) for name in _HARMLESS.split())
    yield from ((ERRNO(0), name) for name in _IGNORED.split())
    yield from ((ERRNO(errno.EPERM), name) for name in _FORBIDDEN.split())
    for command in _FCNTL_COMMANDS.split():
        yield ALLOW, "fcntl", Arg(1, EQ, getattr(fcntl, command))
    for request in _IOCTL_REQUESTS.split():
        yield ALLOW, "ioctl", Arg(1, EQ, getattr(termios, request))
    yield from _file_and_memory_rules()
    yield from _process_rules()
    # asyncio needs a pair. A datagram socket could still send to any address.
    yield (
        ALLOW,
        "socketpair",
        Arg(0, EQ, socket.AF_UNIX),
        Arg(1, MASKED_EQ, 0xF, socket.SOCK_STREAM),
    )


def _file_and_memory_rules() -> Iterator[tuple[Any, ...]]:
    # Before ABI 3, Landlock lets O_TRUNC empty any file that is not opened for writing.
    for name, flags in (("open", 1), ("openat", 2)):
        yield ALLOW, name, Arg(flags, MASKED_EQ, os.O_TRUNC, 0)
        for mode in (os.O_WRONLY, os.O_RDWR):
            yield ALLOW, name, Arg(flags, MASKED_EQ, os.O_ACCMODE | os.O_TRUNC, mode | os.O_TRUNC)
    # Path.touch first sets the time to now, and creates the file only if that fails.
    yield ERRNO(errno.EPERM), "utimensat", Arg(2, EQ, 0)
    yield ERRNO(0), "utimensat", Arg(2, NE, 0)
    # Shared anonymous memory stays allocated after most of it is unmapped, past RLIMIT_AS.
    yield ALLOW, "mmap", Arg(3, MASKED_EQ, mmap.MAP_SHARED, 0)
    yield ALLOW, "mmap", Arg(3, MASKED_EQ, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS, mmap.MAP_SHARED)


def _process_rules() -> Iterator[tuple[Any, ...]]:
    # Threads only, and with one table of open files, which the meter reads.
    thread = _CLONE_THREAD | _CLONE_FILES
    yield ALLOW, "clone", Arg(0, MASKED_EQ, thread, thread)
    yield ERRNO(errno.EPERM), "clone", Arg(0, MASKED_EQ, _CLONE_THREAD, 0)
    # Student code can never die of SIGKILL by its own act, neither sent nor from its CPU limit.
    # So a sandbox that does was killed from outside, and that is not held against the student.
    for name, argument in (("kill", 1), ("tgkill", 2)):
        for number in range(signal.SIGRTMIN):
            action = KILL_PROCESS if number == signal.SIGKILL else ALLOW
            yield action, name, Arg(0, EQ, _STAND_IN_PID), Arg(argument, EQ, number)
        yield ERRNO(errno.EPERM), name, Arg(0, NE, _STAND_IN_PID)
    yield ALLOW, "prlimit64", Arg(0, EQ, 0), Arg(2, EQ, 0)
    yield ALLOW, "prlimit64", Arg(0, EQ, 0), Arg(1, EQ, resource.RLIMIT_STACK)
    yield ALLOW, "sched_getaffinity", Arg(0, EQ, 0)
    for name in ("clock_gettime", "clock_getres", "clock_nanosleep"):
        yield ALLOW, name, Arg(0, LT, _FIRST_CLOCK_OF_A_PROCESS)
