"""The system calls that student code may make. Any other fails as not implemented.

To add a call, put its name in one of the three lists below. If it is safe only with certain
arguments, give it a rule in `_rules` instead, with the reason. If it bears on a promise, also add
an attempt to `grader/doctor.py`.
"""

import ctypes.util
import errno
import fcntl
import mmap
import os
import resource
import signal
import socket
import stat
import tempfile
import termios
from collections.abc import Iterator
from typing import Any

from grader.sandbox.tree import Reason

# pyseccomp would ask ldconfig for its libraries, and so miss those of a conda environment.
_find_library = ctypes.util.find_library
try:
    ctypes.util.find_library = lambda name: {"seccomp": "libseccomp.so.2"}.get(name)
    from pyseccomp import (
        ALLOW,
        EQ,
        ERRNO,
        KILL_PROCESS,
        LT,
        MASKED_EQ,
        NE,
        TRACE,
        Arg,
        Attr,
        SyscallFilter,
    )
finally:
    ctypes.util.find_library = _find_library

# These affect only the sandbox itself, or files on which Landlock rules.
ALLOWED = """
    read write readv writev pread64 pwrite64 lseek close close_range dup dup2 dup3 sendfile
    stat lstat fstat newfstatat statx access faccessat faccessat2 getdents getdents64
    readlink readlinkat getcwd chdir fchdir umask flock ftruncate
    mkdir mkdirat rmdir unlink unlinkat rename renameat renameat2 creat mknod mknodat statfs fstatfs
    symlink symlinkat
    brk munmap mremap mprotect madvise msync membarrier
    futex set_robust_list set_tid_address rseq sched_yield exit_group restart_syscall arch_prctl
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait
    sigaltstack alarm setitimer getitimer pause nanosleep gettimeofday time times getrusage
    pipe pipe2 eventfd2 poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait
    recvfrom sendto getsockname getpeername getsockopt shutdown
    getpid gettid getuid geteuid getgid getegid getrlimit getrandom getcpu uname sysinfo
    wait4 waitid getppid getpgrp getgroups getresuid getresgid
"""
# Landlock does not cover these, and seccomp cannot see their paths. They succeed and do nothing,
# so that shutil.copy works. Syncing is here because it would stall the whole machine's disk.
# Every process stays in the worker's group, so that the service can suspend them all.
IGNORED = """
    chown fchown lchown fchownat utime utimes futimesat
    listxattr llistxattr flistxattr fsync fdatasync setsid setpgid
"""
# These would fail anyway. Naming them gives students a PermissionError that says why.
FORBIDDEN = """
    socket connect bind ptrace link linkat truncate
"""

# The filter is compiled once, and each sandbox writes its own pid over this one.
PLACEHOLDER_PID = 0x7ABCDEF1
_LANDLOCK_RESTRICT_SELF, _SET_SECCOMP = 446, 22
_CLONE_THREAD, _CLONE_FILES, _CLONE_UNTRACED = 0x10000, 0x400, 0x800000
_CLONE_VM_AND_VFORK, _CLONE_CHILD_TID = 0x4100, 0x1200000
_CHMOD_MODES = {"chmod": 1, "fchmod": 1, "fchmodat": 2}  # Which argument is the mode.
_SOCKET_TYPE_MASK = 0xF
_SYSTEM_CLOCKS = 16  # Any higher number names the CPU clock of some process.


def compile_filter(*, is_traced: bool, is_origin: bool = False) -> bytes:
    rules = SyscallFilter(ERRNO(errno.ENOSYS))
    rules.set_attr(Attr.ACT_BADARCH, KILL_PROCESS)  # The default would end only one thread.
    for rule in (*_rules(), *(_rules_for_a_tree() if is_traced else _rules_for_one_process())):
        rules.add_rule(*rule)
    if is_origin:  # Each of its copies is sent a channel, and then locks itself in for good.
        rules.add_rule(ALLOW, "recvmsg")
        rules.add_rule(ALLOW, _LANDLOCK_RESTRICT_SELF)
        rules.add_rule(ALLOW, "prctl", Arg(0, EQ, _SET_SECCOMP))
    with tempfile.TemporaryFile() as program:
        rules.export_bpf(program)
        program.seek(0)
        return program.read()


def _rules() -> Iterator[tuple[Any, ...]]:
    """Each is an action, a call's name, and conditions on its arguments, counted from 0."""
    ignore, forbid = ERRNO(0), ERRNO(errno.EPERM)
    for action, names in ((ALLOW, ALLOWED), (ignore, IGNORED), (forbid, FORBIDDEN)):
        yield from ((action, name) for name in names.split())

    # Landlock checks only opens for reading or writing, which mode 3 and O_PATH are not.
    # Before ABI 3, it also lets O_TRUNC empty a file that is opened only for reading.
    checked = os.O_ACCMODE | os.O_TRUNC | os.O_PATH
    for name, flags in (("open", 1), ("openat", 2)):
        for mode in (0, os.O_WRONLY, os.O_RDWR, os.O_WRONLY | os.O_TRUNC, os.O_RDWR | os.O_TRUNC):
            yield ALLOW, name, Arg(flags, MASKED_EQ, checked, mode)
        yield forbid, name, Arg(flags, MASKED_EQ, checked, os.O_ACCMODE)
        # cp and mv need this. It tells no more about a folder than chdir and stat do.
        folder = os.O_PATH | os.O_DIRECTORY
        yield ALLOW, name, Arg(flags, MASKED_EQ, checked | folder, folder)
    # Not F_SETOWN, which aims a signal at any process, nor F_SETLEASE, which stalls its opens.
    for name in ("DUPFD", "DUPFD_CLOEXEC", "GETFD", "SETFD", "GETFL", "SETFL"):
        yield ALLOW, "fcntl", Arg(1, EQ, getattr(fcntl, f"F_{name}"))
    for command in (fcntl.F_GETLK, fcntl.F_SETLK, fcntl.F_SETLKW):
        yield ALLOW, "fcntl", Arg(1, EQ, command)
    for name in ("TCGETS", "TIOCGWINSZ", "FIONBIO", "FIONREAD", "FIOCLEX", "FIONCLEX"):
        yield ALLOW, "ioctl", Arg(1, EQ, getattr(termios, name))
    # Path.touch first sets the time to now, and creates the file only if that fails.
    yield forbid, "utimensat", Arg(1, NE, 0), Arg(2, EQ, 0)
    yield ignore, "utimensat", Arg(1, NE, 0), Arg(2, NE, 0)
    yield ignore, "utimensat", Arg(1, EQ, 0)
    # `ls -l` reports any other error, and `cp -p` sets a file's mode only after this one.
    for name in ("getxattr", "lgetxattr", "fgetxattr", "setxattr", "lsetxattr", "fsetxattr"):
        yield ERRNO(errno.ENOTSUP), name

    # Shared anonymous memory stays allocated after most of it is unmapped, past RLIMIT_AS.
    yield ALLOW, "mmap", Arg(3, MASKED_EQ, mmap.MAP_SHARED, 0)
    yield ALLOW, "mmap", Arg(3, MASKED_EQ, mmap.MAP_SHARED | mmap.MAP_ANONYMOUS, mmap.MAP_SHARED)
    # asyncio needs a pair of sockets. A datagram socket could still send to any address.
    stream = Arg(1, MASKED_EQ, _SOCKET_TYPE_MASK, socket.SOCK_STREAM)
    yield ALLOW, "socketpair", Arg(0, EQ, socket.AF_UNIX), stream

    # Threads must have one table of open files, which the meter reads.
    thread = _CLONE_THREAD | _CLONE_FILES
    yield ALLOW, "clone", Arg(0, MASKED_EQ, thread | _CLONE_UNTRACED, thread)
    # A SIGKILL for the first process kills its sender with SIGSYS instead. So a sandbox that
    # dies of SIGKILL was killed from outside, which is not held against the student.
    for name, argument in (("kill", 1), ("tgkill", 2)):
        for number in range(signal.SIGRTMIN):
            action = KILL_PROCESS if number == signal.SIGKILL else ALLOW
            yield action, name, Arg(0, EQ, PLACEHOLDER_PID), Arg(argument, EQ, number)
    # It may read its own limits, and change only that of its stack, for deep recursion.
    yield ALLOW, "prlimit64", Arg(0, EQ, 0), Arg(2, EQ, 0)
    yield ALLOW, "prlimit64", Arg(0, EQ, 0), Arg(1, EQ, resource.RLIMIT_STACK)
    for itself in (0, PLACEHOLDER_PID):
        yield ALLOW, "sched_getaffinity", Arg(0, EQ, itself)
    for name in ("clock_gettime", "clock_getres", "clock_nanosleep"):
        yield ALLOW, name, Arg(0, LT, _SYSTEM_CLOCKS)


def _rules_for_a_tree() -> Iterator[tuple[Any, ...]]:
    """A call that is handed to the warm process fails if that is not tracing the caller."""
    # Exactly what fork and posix_spawn ask for. Other flags make namespaces or escape the tracing.
    for flags in (0, _CLONE_CHILD_TID, _CLONE_VM_AND_VFORK):
        yield TRACE(Reason.FORK), "clone", Arg(0, EQ, flags | signal.SIGCHLD)
    for name in ("fork", "vfork"):
        yield TRACE(Reason.FORK), name
    for name in ("kill", "tgkill"):
        yield TRACE(Reason.SIGNAL), name, Arg(0, NE, PLACEHOLDER_PID)
    yield TRACE(Reason.THREAD_EXIT), "exit"
    yield ALLOW, "execve"
    for name, mode in _CHMOD_MODES.items():
        yield TRACE(Reason[name.upper()]), name, Arg(mode, MASKED_EQ, stat.S_IXUSR, stat.S_IXUSR)
        yield ERRNO(0), name, Arg(mode, MASKED_EQ, stat.S_IXUSR, 0)


def _rules_for_one_process() -> Iterator[tuple[Any, ...]]:
    forbid = ERRNO(errno.EPERM)
    yield forbid, "clone", Arg(0, MASKED_EQ, _CLONE_THREAD, 0)
    for name in ("fork", "vfork", "execve"):
        yield forbid, name
    for name in ("kill", "tgkill"):
        yield forbid, name, Arg(0, NE, PLACEHOLDER_PID)
    yield ALLOW, "exit"
    for name in _CHMOD_MODES:
        yield ERRNO(0), name
