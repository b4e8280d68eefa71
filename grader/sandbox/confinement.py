"""Lock a process in: resource limits, no capabilities, Landlock and seccomp."""

import ctypes
import os
import platform
import resource
import signal
import socket
import struct
from collections.abc import Callable
from pathlib import Path
from typing import IO

import msgspec

from grader.errors import SandboxUnavailable
from grader.sandbox import landlock, readable
from grader.sandbox.linux import call
from grader.sandbox.protocol import Settings

MAX_OPEN_FILES = 256

_SET_PARENT_DEATH_SIGNAL, _SET_SECCOMP, _SET_NO_NEW_PRIVILEGES = 1, 22, 38
_FILTER_MODE = 2
_CAPABILITIES_VERSION = 0x20080522
_BPF_INSTRUCTION_BYTES = 8


class Confinement:
    """Prepared once in the warm process, so that `lock_in` is only a few system calls."""

    def __init__(self, settings: Settings) -> None:
        if platform.machine() not in ("x86_64", "aarch64"):
            raise SandboxUnavailable("The sandbox needs an x86-64 or ARM64 machine. Grade on one.")
        abi = landlock.kernel_abi()
        if not abi:
            raise SandboxUnavailable(
                "This kernel has no Landlock, or a container blocks it. Use Linux 5.13 or later "
                "with `landlock` in the `lsm=` boot option, and Docker 23 or later."
            )
        try:
            from grader.sandbox.syscalls import SyscallFilter

            self._filter = SyscallFilter()
        except (RuntimeError, OSError) as error:
            raise SandboxUnavailable(
                f"libseccomp does not work here ({error}). Install the package libseccomp2."
            ) from None
        self._settings = settings
        grants = readable.grants(Path(settings.scratch), list(map(Path, settings.private)))
        self._ruleset = landlock.make_ruleset(min(abi, settings.landlock_abi or abi), grants)

    def lock_in(self) -> None:
        call("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
        self._limit_resources()
        call("capset", struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24))
        call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        landlock.enforce(self._ruleset)
        program = ctypes.create_string_buffer(self._filter.program_for(os.getpid()))
        header = struct.pack(
            "HP", len(program) // _BPF_INSTRUCTION_BYTES, ctypes.addressof(program)
        )
        call("prctl", _SET_SECCOMP, _FILTER_MODE, header, 0, 0)
        _prove()

    def _limit_resources(self) -> None:
        # Libraries reserve far more than they use, so memory is counted from here.
        reserved = int(Path("/proc/self/statm").read_bytes().split()[0]) * resource.getpagesize()
        limits = {
            resource.RLIMIT_AS: reserved + self._settings.memory_bytes,
            resource.RLIMIT_FSIZE: self._settings.disk_bytes,
            resource.RLIMIT_CPU: self._settings.cpu_seconds,  # Should the meter itself be stopped.
            resource.RLIMIT_NOFILE: MAX_OPEN_FILES,
            resource.RLIMIT_CORE: 1,  # Unlike 0, this also keeps a dump from a crash reporter.
        }
        for which, wanted in limits.items():
            _, ceiling = resource.getrlimit(which)
            limit = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
            resource.setrlimit(which, (limit, limit))


def _prove() -> None:
    """An emulated kernel may not enforce the rules, and an odd install may lie outside them."""
    if _opens(Path(__file__).open) or _opens(socket.socket):
        raise SandboxUnavailable("This kernel does not enforce the sandbox. Grade on real Linux.")
    for module in (os, msgspec):
        if not _opens(Path(str(module.__file__)).open):
            raise SandboxUnavailable(
                f"Student code could not read {module.__file__}. Run as the user who owns it, "
                "and install packages as copies rather than links."
            )


def _opens(open_it: Callable[[], IO[str] | socket.socket]) -> bool:
    try:
        open_it().close()
    except PermissionError:
        return False
    return True
