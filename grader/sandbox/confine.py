"""Lock a process in: resource limits, no capabilities, Landlock and seccomp."""

import ctypes
import fcntl
import os
import platform
import re
import resource
import select
import signal
import socket
import stat
import struct
import sys
import sysconfig
import zoneinfo
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

import msgspec

from grader.errors import SandboxUnavailable, TooLittleRoom
from grader.sandbox.meter import MAX_THREADS
from grader.sandbox.tree import can_trace
from grader.wire.protocol import Settings

MAX_OPEN_FILES = 256
STACK_BYTES = 8 * 2**20
_ULIMITS = {
    resource.RLIMIT_AS: "bytes of memory (ulimit -v)",
    resource.RLIMIT_DATA: "bytes of data (ulimit -d)",
    resource.RLIMIT_STACK: "bytes of stack (ulimit -s)",
    resource.RLIMIT_FSIZE: "bytes in a file (ulimit -f)",
    resource.RLIMIT_NOFILE: "open files (ulimit -n)",
    resource.RLIMIT_NPROC: "threads for your user (ulimit -u)",
    resource.RLIMIT_CPU: "CPU seconds (ulimit -t)",
}

_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib")
_SYSTEM_PROGRAMS = ("/bin", "/usr/bin", "/usr/libexec", "/usr/include")
_DEVICES = ("/dev/urandom", "/dev/random", "/dev/zero", "/proc/cpuinfo", "/proc/meminfo")
_SYSTEM_DATA = ("/etc/ld.so.cache", "/etc/localtime", *_DEVICES, *zoneinfo.TZPATH)
_PACKAGE = Path(__file__).resolve().parents[1]
STARTUP_FOLDER = _PACKAGE / "guest" / "startup"

# From the kernel's headers. They are the same on every architecture.
_SET_PARENT_DEATH_SIGNAL, _SET_SECCOMP, _SET_NO_NEW_PRIVILEGES, _FILTER_MODE = 1, 22, 38, 2
_SET_CHILD_SUBREAPER = 36
_CAPABILITIES_VERSION = 0x20080522
_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF, _ASK_VERSION, _PATH_BENEATH = 444, 445, 446, 1, 1
_TCP_BIND_AND_CONNECT = _SIGNALS_AND_ABSTRACT_SOCKETS = 0b11
_RUN, _WRITE_FILE, _READ_FILE, _LIST, _REMOVE_DIR, _REMOVE_FILE = (1 << bit for bit in range(6))
_MAKE_DIR, _MAKE_FILE, _MAKE_PIPE, _MAKE_SYMLINK = (1 << bit for bit in (7, 8, 10, 12))
_MOVE, _TRUNCATE = 1 << 13, 1 << 14
_READ, _USE_FILE = _RUN | _READ_FILE | _LIST, _RUN | _READ_FILE | _WRITE_FILE | _TRUNCATE
# No sockets or devices. Landlock rules on where a symbolic link leads, but it does not bind the
# grader, which must therefore never trust a path in the scratch folder to stay there.
_MAKE = _MAKE_DIR | _MAKE_FILE | _MAKE_PIPE | _MAKE_SYMLINK
_OWN = _LIST | _USE_FILE | _REMOVE_DIR | _REMOVE_FILE | _MAKE | _MOVE

_libc = ctypes.CDLL(None, use_errno=True)


class Confinement:
    """Prepared once in the warm process, so that `lock_in` is only a few system calls."""

    def __init__(
        self, settings: Settings, *, tests: Path | None = None, readable: Iterable[Path] = ()
    ) -> None:
        """A process that runs the `tests` may list their folder, and may start no other."""
        if platform.machine() not in ("x86_64", "aarch64"):
            raise SandboxUnavailable("The sandbox needs an x86-64 or ARM64 machine. Grade on one.")
        self.abi = min(kernel_abi(), settings.landlock_abi or sys.maxsize)
        if not self.abi:
            raise SandboxUnavailable(
                "This kernel has no Landlock, or a container blocks it. Use Linux 5.13 or later "
                "with `landlock` in the `lsm=` boot option, and Docker 23 or later."
            )
        self.is_traced = not tests and can_trace()
        try:
            from grader.sandbox.syscalls import PLACEHOLDER_PID, compile_filter

            program = compile_filter(is_traced=self.is_traced)
            self._filter_parts = program.split(struct.pack("I", PLACEHOLDER_PID))
        except OSError as error:
            raise SandboxUnavailable(
                f"libseccomp does not work here ({error}). Install the system's package "
                "libseccomp2, or libseccomp from conda-forge."
            ) from None
        self._settings = settings
        extra = [*((path, _READ) for path in readable), *([(tests, _LIST)] if tests else [])]
        self._ruleset = _make_ruleset(self.abi, [*_grants(settings), *extra])

    def lock_in(self, *, is_origin: bool = False) -> None:
        """An origin may only do more in that its copies can `restrict` themselves."""
        from grader.sandbox.syscalls import compile_filter

        self.refuse_threads()
        try:
            die_with_parent()
            self._limit_resources()
            _call("capset", struct.pack("Ii", _CAPABILITIES_VERSION, 0), bytes(24))
            _call("prctl", _SET_NO_NEW_PRIVILEGES, 1, 0, 0, 0)
            if is_origin:
                # Its pid is left out, or the filter would let its copies signal it.
                self._enforce(compile_filter(is_traced=True, is_origin=True))
            else:
                self.restrict()
        except OSError as error:
            why = f"The kernel refused the sandbox ({error}). See docs/sandbox.md."
            raise SandboxUnavailable(why) from None

    def restrict(self) -> None:
        """The last step of `lock_in`, after which no rule can be added."""
        self._enforce(struct.pack("I", os.getpid()).join(self._filter_parts))
        os.close(self._ruleset)

    def _enforce(self, seccomp_filter: bytes) -> None:
        _call("syscall", _RESTRICT_SELF, self._ruleset, 0)
        program = ctypes.create_string_buffer(seccomp_filter)
        header = struct.pack("HP", len(program) // 8, ctypes.addressof(program))  # 8 bytes a step.
        _call("prctl", _SET_SECCOMP, _FILTER_MODE, header, 0, 0)
        self._check_the_rules_work()

    def refuse_threads(self) -> None:
        """A thread from before the fork is lost in it, and one from after is never confined."""
        if len(os.listdir("/proc/self/task")) > 1:  # noqa: PTH208
            raise SandboxUnavailable(
                f"A library starts a thread when it is loaded (one of {self._settings.packages}). "
                "Take it out of `packages` in assignment.toml. Students can still import it."
            )

    def _limit_resources(self) -> None:
        # Libraries reserve far more than they use, so memory is counted from here.
        pages = Path("/proc/self/statm").read_bytes().split()
        reserved, data = (int(pages[field]) * resource.getpagesize() for field in (0, 5))
        _raise_limit(resource.RLIMIT_DATA, data + self._settings.memory_bytes)
        _raise_limit(resource.RLIMIT_AS, memory := reserved + self._settings.memory_bytes)
        limits = {
            resource.RLIMIT_AS: memory,
            resource.RLIMIT_FSIZE: self._settings.disk_bytes,
            resource.RLIMIT_NOFILE: MAX_OPEN_FILES,
            resource.RLIMIT_CPU: self._settings.cpu_seconds,  # In case the meter itself is stopped.
            resource.RLIMIT_CORE: 1,  # Unlike 0, this also keeps a dump from a crash reporter.
        }
        for which, limit in limits.items():
            with suppress(ValueError):  # The last two may be lower already.
                resource.setrlimit(which, (limit, limit))

    def _check_the_rules_work(self) -> None:
        """An emulated kernel may not enforce them, and an odd install may lie outside them."""
        for open_forbidden in (Path(__file__).open, socket.socket):
            with suppress(PermissionError), open_forbidden():
                raise SandboxUnavailable("This kernel ignores the sandbox. Grade on real Linux.")
        try:
            for path in (os.__file__, msgspec.__file__, self._settings.scratch):
                os.close(os.open(path, os.O_RDONLY))
        except PermissionError:
            cure = "Run as the user who owns it, and install packages as copies rather than links."
            if re.match("/mnt/[a-z]/", path):
                cure = "Landlock fails on WSL2's Windows drives. Move it to your Linux home folder."
            raise SandboxUnavailable(f"Student code could not read {path}. {cure}") from None


def adopt_orphans() -> None:
    """Call in the process that forks the sandboxes. A container may have no init to do it."""
    _call("prctl", _SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    _call("prctl", _SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)


def reopen_files() -> None:
    """Call after a fork, which shares its position in each open file with every other fork.

    Libraries keep files open for reading, as matplotlib does with its fonts.
    """
    for descriptor in _open_descriptors():
        has_position = stat.S_IFMT(os.fstat(descriptor).st_mode) in (stat.S_IFREG, stat.S_IFDIR)
        if has_position and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            own = os.open(f"/proc/self/fd/{descriptor}", os.O_RDONLY)
            os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
            os.dup2(own, descriptor, os.get_inheritable(descriptor))
            os.close(own)


def _open_descriptors() -> set[int]:
    """A sandbox may not list them in /proc."""
    poll, possible = select.poll(), range(MAX_OPEN_FILES)
    for descriptor in possible:
        poll.register(descriptor, 0)
    return set(possible) - {each for each, events in poll.poll(0) if events & select.POLLNVAL}


def kernel_abi() -> int:
    """The kernel's Landlock version, or 0 if it has none that works."""
    return max(0, int(_libc.syscall(_CREATE_RULESET, None, None, _ASK_VERSION)))


def lift_shell_limits(memory_bytes: int, disk_bytes: int, cpu_seconds: int) -> None:
    """Free this process and its children from the shell's limits, which are not a student's."""
    os.umask(os.umask(0o077) & 0o077)  # We must be able to use our own files.
    _raise_limit(resource.RLIMIT_AS, memory_bytes)
    _raise_limit(resource.RLIMIT_DATA, memory_bytes)
    _raise_limit(resource.RLIMIT_FSIZE, disk_bytes)
    _raise_limit(resource.RLIMIT_NOFILE, MAX_OPEN_FILES)
    _raise_limit(resource.RLIMIT_CPU, cpu_seconds)
    # Exactly this much, because each thread's stack is as large and counts as the student's memory.
    hard = _raise_limit(resource.RLIMIT_STACK, STACK_BYTES)
    resource.setrlimit(resource.RLIMIT_STACK, (STACK_BYTES, hard))
    if user := os.getuid():  # This limit counts all of a user's threads, and does not bind root.
        running = 0
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):  # It may have ended.
                if process.stat().st_uid == user:
                    running += len(list((process / "task").iterdir()))
        _raise_limit(resource.RLIMIT_NPROC, running + MAX_THREADS)


def _raise_limit(which: int, needed: int) -> int:
    """Raise a soft limit to the hard one, and return that."""
    _, hard = resource.getrlimit(which)
    if hard != resource.RLIM_INFINITY and hard < needed:
        raise TooLittleRoom(
            f"This shell allows {hard:,} {_ULIMITS[which]}, and the assignment needs {needed:,}. "
            "Grade from a shell with a higher limit: see docs/sandbox.md."
        )
    resource.setrlimit(which, (hard, hard))
    return hard


def package_folders() -> list[Path]:
    """Where packages are installed. Not an editable project's folder, which may be a course."""
    folders = (Path(each).resolve() for each in sys.path if each)
    return [each for each in folders if each.match("*-packages") or any(each.glob("*.dist-info"))]


def library_folders() -> set[Path]:
    python = (f"{sys.base_prefix}/lib", sysconfig.get_path("stdlib"))
    return {Path(folder).resolve() for folder in (*_SYSTEM_LIBRARIES, *python)}


def _grants(settings: Settings) -> Iterator[tuple[Path, int]]:
    libraries, packages = library_folders(), package_folders()
    # An installed grader carries the example assignments, and so may any other environment's.
    hidden = {_PACKAGE, *map(Path, settings.private), *(each / "grader" for each in packages)}
    for folder in libraries:
        hidden.update(path.resolve() for path in folder.glob("python3*/*-packages"))
    hidden.difference_update(packages)
    for folder in (*libraries, *packages):
        hidden.update(_courses_in(str(folder), depth=2))  # Looking deeper would slow every start.
        if folder in packages and not folder.match("*-packages"):
            # Any folder may be on PYTHONPATH, so only what was installed there is shown.
            installed = (each.files or [] for each in distributions(path=[str(folder)]))
            names = {file.parts[0] for files in installed for file in files}
            hidden.update(path for path in folder.glob("*") if path.name not in names)
        yield from ((path, _READ) for path in _all_but(folder, hidden))
        if folder in packages or folder.name.startswith("python3"):
            yield folder, _LIST  # `import` lists them.
    for program in {Path(each).resolve() for each in (*_SYSTEM_PROGRAMS, sys.executable)}:
        yield from ((path, _READ) for path in _all_but(program, hidden))
    # The environment's `bin` may be one that staff use too, so only its programs are shown.
    for path in Path(sysconfig.get_path("scripts")).resolve().glob("*"):
        mode = path.lstat().st_mode
        if stat.S_ISREG(mode) and mode & stat.S_IXUSR and path not in hidden:
            yield path, _READ
    yield from ((path, _READ) for path in (Path(sys.prefix, "pyvenv.cfg"), STARTUP_FOLDER))
    # Some packages install their data here, as one that datascience imports does.
    for path in Path(sys.prefix, "share").resolve().glob("*"):
        if path.name != "grader" and any((each / path.name).is_dir() for each in packages):
            yield from ((each, _READ) for each in _all_but(path, hidden))
    # Any folder may be on LD_LIBRARY_PATH too, so only its shared libraries are shown.
    for name in filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)):
        for pattern in ("*.so", "*.so.[0-9]*"):
            yield from ((path, _READ) for path in Path(name).glob(pattern) if path.is_file())
    yield from ((Path(path), _READ) for path in _SYSTEM_DATA)
    yield Path(os.devnull), _USE_FILE
    yield Path(settings.scratch), _OWN


def _courses_in(folder: str, depth: int) -> Iterator[Path]:
    with suppress(OSError), os.scandir(folder) as entries:
        # A link may lead anywhere, and so is not asked what it is.
        for path in (each.path for each in entries if each.is_symlink() or each.is_dir()):
            is_likely = os.access(f"{path}/assignments", os.F_OK)
            if is_likely and any(Path(path).glob("assignments/*/assignment.toml")):
                yield Path(path)
            elif depth > 1:
                yield from _courses_in(path, depth - 1)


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


def _make_ruleset(abi: int, grants: Iterable[tuple[Path, int]]) -> int:
    """A descriptor for Landlock rules that deny all that this ABI can, except `grants`."""
    handled = (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(abi, 16)) - 1  # One bit for each right.
    network = _TCP_BIND_AND_CONNECT if abi >= 4 else 0
    scopes = _SIGNALS_AND_ABSTRACT_SOCKETS if abi >= 6 else 0
    attributes = struct.pack("QQQ", handled, network, scopes)
    ruleset = _call("syscall", _CREATE_RULESET, attributes, len(attributes), 0)
    for path, access in grants:
        try:
            target = os.open(path, os.O_PATH)
        except (FileNotFoundError, PermissionError):
            continue
        rule = struct.pack("=Qi", access & handled & (_OWN if path.is_dir() else _USE_FILE), target)
        _call("syscall", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
        os.close(target)
    return ruleset


def _call(function: str, *arguments: int | bytes) -> int:
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    result: int = getattr(_libc, function)(*words)
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result
