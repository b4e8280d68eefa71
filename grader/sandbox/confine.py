"""Lock a process in: resource limits, no capabilities, Landlock and seccomp."""

import ctypes
import os
import platform
import resource
import signal
import socket
import stat
import struct
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from enum import IntFlag
from pathlib import Path
from typing import IO

import msgspec

from grader.errors import SandboxUnavailable
from grader.wire.protocol import Settings

_libc = ctypes.CDLL(None, use_errno=True)


def call(function: str, *arguments: int | bytes) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return result


# These numbers are the same on every architecture.
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_ASK_VERSION = _PATH_BENEATH = 1
_TCP_BIND_AND_CONNECT = _SIGNALS_AND_ABSTRACT_SOCKETS = 0b11


class Access(IntFlag):
    WRITE_FILE = 1 << 1
    READ_FILE = 1 << 2
    READ_DIR = 1 << 3
    REMOVE_DIR = 1 << 4
    REMOVE_FILE = 1 << 5
    MAKE_DIR = 1 << 7
    MAKE_FILE = 1 << 8
    MOVE = 1 << 13
    TRUNCATE = 1 << 14

    READ = READ_FILE | READ_DIR
    ON_FILES = READ_FILE | WRITE_FILE | TRUNCATE
    # No links, sockets, pipes or devices: the trusted side meets only files and folders.
    OWN = READ | ON_FILES | REMOVE_DIR | REMOVE_FILE | MAKE_DIR | MAKE_FILE | MOVE


def kernel_abi() -> int:
    """The kernel's Landlock version, or 0 if it has none that works."""
    try:
        return call("syscall", _CREATE_RULESET, 0, 0, _ASK_VERSION)
    except OSError:
        return 0


def make_ruleset(abi: int, grants: Iterable[tuple[Path, Access]]) -> int:
    """A descriptor for rules that deny all that this ABI can, except `grants`."""
    handled = (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(abi, 16)) - 1
    attributes = struct.pack(
        "QQQ",
        handled,
        _TCP_BIND_AND_CONNECT if abi >= 4 else 0,
        _SIGNALS_AND_ABSTRACT_SOCKETS if abi >= 6 else 0,
    )
    ruleset = call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for path, access in grants:
        try:
            target = os.open(path, os.O_PATH)
        except (FileNotFoundError, PermissionError):
            continue
        if not stat.S_ISDIR(os.fstat(target).st_mode):
            access &= Access.ON_FILES
        rule = struct.pack("=Qi", access & handled, target)
        call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
        os.close(target)
    return ruleset


def enforce_ruleset(ruleset: int) -> None:
    call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib")
_SYSTEM_DATA = ("/etc/ld.so.cache", "/etc/localtime", "/usr/share/zoneinfo", "/dev/urandom")
_PACKAGE = Path(__file__).resolve().parents[1]


def package_folders() -> list[Path]:
    """Where packages are installed. Not an editable project's folder, which may be a course."""
    folders = (Path(each).resolve() for each in sys.path if each)
    return [
        each for each in folders if each.name.endswith("-packages") or any(each.glob("*.dist-info"))
    ]


def library_folders() -> list[Path]:
    folders: list[str | Path] = [
        *_SYSTEM_LIBRARIES,
        Path(sys.base_prefix, "lib"),
        sysconfig.get_path("stdlib"),
        *filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)),
    ]
    return list(dict.fromkeys(Path(folder).resolve() for folder in folders))


def grants(scratch: Path, private: list[Path]) -> Iterator[tuple[Path, Access]]:
    libraries, packages = library_folders(), package_folders()
    # An installed grader carries the example assignments, and so may any other environment's.
    hidden = {_PACKAGE, *(path.resolve() for path in private)}
    hidden.update(folder / _PACKAGE.name for folder in packages)
    for folder in libraries:
        hidden.update(path.resolve() for path in folder.glob("python3*/*-packages"))
    hidden.difference_update(packages)
    for folder in (*libraries, *packages):
        yield from ((path, Access.READ) for path in _all_but(folder, hidden))
        if folder in packages or folder.name.startswith("python3"):
            yield folder, Access.READ_DIR  # `import` lists them.
    yield from ((Path(path), Access.READ) for path in _SYSTEM_DATA)
    yield Path(os.devnull), Access.ON_FILES
    yield scratch, Access.OWN


def _all_but(path: Path, hidden: set[Path]) -> Iterator[Path]:
    """Landlock can only grant, so a folder with a secret in it is granted piece by piece."""
    if path in hidden:
        return
    inside = {secret for secret in hidden if secret.is_relative_to(path) and secret.exists()}
    if not inside:
        yield path
        return
    on_the_way = {secret.relative_to(path).parts[0] for secret in inside}
    for entry in os.scandir(path):
        if entry.name in on_the_way:
            yield from _all_but(Path(entry), inside)
        elif not entry.is_symlink():  # A grant on a link would be a grant on its target.
            yield Path(entry)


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
        abi = kernel_abi()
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
        allowed = grants(Path(settings.scratch), list(map(Path, settings.private)))
        self._ruleset = make_ruleset(min(abi, settings.landlock_abi or abi), allowed)

    def lock_in(self) -> None:
        call("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
        self._limit_resources()
        call("capset", struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24))
        call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
        enforce_ruleset(self._ruleset)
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
