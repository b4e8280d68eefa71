"""The warm process: import once, then fork one sandbox after another."""

import _posixsubprocess
import ctypes
import errno
import fcntl
import gc
import os
import posix
import select
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from grader.errors import SandboxUnavailable
from grader.guest.main import Guest
from grader.sandbox.branches import (
    MAX_PRELOADS_BYTES,
    NO_PRELOADS,
    SAME_AGAIN,
    Branches,
    Preloads,
    read_path,
)
from grader.sandbox.confine import STARTUP_FOLDER, Confinement, library_folders, package_folders
from grader.sandbox.meter import REFUSAL_MARK, CensusFile, remove_path
from grader.sandbox.tree import SHUTDOWN_SIGNALS, ProcessTree
from grader.wire.protocol import Channel, Ready, Settings

_LONGEST_RENAME_REQUEST = 2**14
_STARTS_A_PROCESS = {"os.fork", "os.system", "os.posix_spawn", "subprocess.Popen"}

_libc = ctypes.CDLL(None)


def main(control: socket.socket, settings: Settings) -> None:
    for number in SHUTDOWN_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    try:
        confinement, guest = Confinement(settings), Guest(settings)
        confinement.refuse_threads()
    except SandboxUnavailable as refusal:
        control.send(str(refusal).encode())
        return
    _keep_only_readable_import_paths()
    os.chdir("/")  # An empty entry in LD_LIBRARY_PATH would load libraries from the scratch folder.
    gc.freeze()  # The collector would otherwise write to, and so copy, every page in every sandbox.

    def serve(withheld: list[socket.socket]) -> Preloads | None:
        confinement.adopt_orphans()
        request = SAME_AGAIN
        # Emptied before any other path is taken too, since libraries read files in their home.
        while _empty(Path(settings.scratch)):
            if request != SAME_AGAIN:
                return read_path(request)
            request = _run_sandbox(control, withheld, confinement, guest, settings)
        return None

    with closing(Branches(guest.preload, serve)) as branches:
        branches.follow(NO_PRELOADS)


def _keep_only_readable_import_paths() -> None:
    libraries, packages = library_folders(), package_folders()
    others = (path for each in sys.path if (path := Path(each).resolve()) not in packages)
    standard = [path for path in others if any(map(path.is_relative_to, libraries))]
    # As in Jupyter, a student's own random.py does not replace Python's.
    sys.path[:] = [*map(str, standard), "", *map(str, packages)]
    # A Python that student code starts finds the same packages.
    elsewhere = (each for each in packages if not each.is_relative_to(Path(sys.prefix).resolve()))
    os.environ["PYTHONPATH"] = os.pathsep.join(map(str, (STARTUP_FOLDER, *elsewhere)))
    os.environ["PYTHONDONTWRITEBYTECODE"] = "1"
    del os.environ["PYTHONUSERBASE"]


def _empty(scratch: Path) -> bool:
    """Whether that worked. The worker would write the next files through any link left there."""
    for path in scratch.iterdir():  # The folder stays, since Landlock's grant is on its inode.
        remove_path(path)
    return not any(scratch.iterdir())


def _run_sandbox(
    control: socket.socket,
    withheld: list[socket.socket],
    rules: Confinement,
    guest: Guest,
    settings: Settings,
) -> bytes:
    """Keep one sandbox until the worker is done with it. Returns the worker's next request."""
    scratch = Path(settings.scratch)
    inside, outside = socket.socketpair()
    rename_client, rename_server = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def be_the_sandbox() -> None:
        os.chdir(scratch)
        channel = Channel(inside)
        os.register_at_fork(after_in_child=inside.close)
        os.dup2(sys.stdout.fileno(), sys.stderr.fileno())  # Both now lead nowhere.
        if rules.is_traced:  # The warm process holds these back when they come from outside.
            for number in SHUTDOWN_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
        else:
            _mark_attempts_to_start_a_process(scratch / REFUSAL_MARK)
        if rules.abi == 1:
            _send_renames_to(rename_client)
        else:
            rename_client.close()
        try:
            rules.lock_in()
        except SandboxUnavailable as refusal:
            channel.send(Ready(str(refusal)))
        except OSError as error:
            channel.send(Ready(f"The kernel refused the sandbox ({error}). See docs/sandbox.md."))
        else:
            guest.serve(channel)

    pid = _fork(be_the_sandbox, control, outside, rename_server, *withheld)
    census_file = CensusFile(_libc.memfd_create(b"census", 0))  # conda's Python lacks os's own.
    with (
        rename_client,
        rename_server,
        closing(census_file),
        closing(ProcessTree(pid, census_file, settings)) as tree,
        _told_of_children() as news,
    ):
        if rules.is_traced:
            tree.trace()  # Before the worker has the channel, and so before any student code runs.
        with inside, outside:
            socket.send_fds(control, [b"%d" % pid], [outside.fileno(), census_file.descriptor])
        watched = [control, news, rename_server]
        while control not in (ready := select.select(watched, [], [], tree.attend())[0]):
            if news in ready:
                news.recv(4096)
            if rename_server in ready:
                watched.remove(rename_server)
                # In a child, so that no later sandbox inherits the names of this student's files.
                serve = partial(_serve_renames, rename_server, scratch)
                tree.end_with(_fork(serve, control, rename_client, *withheld))
        return control.recv(MAX_PRELOADS_BYTES)


def _fork(work: Callable[[], None], *withheld: socket.socket) -> int:
    """Do `work` in a child without the `withheld` sockets."""
    if not (pid := os.fork()):
        try:
            for each in withheld:
                each.close()
            work()
        finally:
            os._exit(0)
    return pid


@contextmanager
def _told_of_children() -> Iterator[socket.socket]:
    """A socket that becomes readable when a child or a traced task stops or ends."""
    news, bell = socket.socketpair()
    with news, bell:
        bell.setblocking(False)
        signal.set_wakeup_fd(bell.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        try:
            yield news
        finally:
            # Python complains of one that comes just as its handler is taken off.
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
            signal.set_wakeup_fd(-1)


def _mark_attempts_to_start_a_process(mark: Path) -> None:
    """They fail on this machine, which staff must hear of even if the student catches the error."""
    fork_exec = _posixsubprocess.fork_exec

    def marked_fork_exec(*arguments: Any) -> int:
        mark.touch()  # `multiprocessing` calls this directly, and it raises no audit event.
        return fork_exec(*arguments)

    _posixsubprocess.fork_exec = marked_fork_exec
    sys.addaudithook(lambda event, _: mark.touch() if event in _STARTS_A_PROCESS else None)


def _send_renames_to(server: socket.socket) -> None:
    """Landlock's first ABI refuses every rename into another folder, so those are done outside."""
    lock = threading.Lock()

    def rename(src: Any, dst: Any, **folders: int | None) -> None:
        try:
            posix.rename(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            paths = []
            for path, folder in (
                (src, folders.get("src_dir_fd")),
                (dst, folders.get("dst_dir_fd")),
            ):
                start = Path("/proc/self", "cwd" if folder is None else f"fd/{folder}").readlink()
                paths.append(bytes(start / os.fsdecode(path)))
            with lock:
                fcntl.lockf(server, fcntl.LOCK_EX)  # Forked children share the socket.
                server.send(b"\0".join(paths))
                code = int(server.recv(8))
                fcntl.lockf(server, fcntl.LOCK_UN)
            if code:
                raise OSError(code, os.strerror(code), src, None, dst) from None

    os.rename = os.replace = rename


def _serve_renames(client: socket.socket, scratch: Path) -> None:
    def pinned(path: Path, stack: ExitStack) -> Path:
        """By way of its open folder, which student code cannot swap for a link after the check."""
        stack.callback(os.close, descriptor := os.open(path.parent, os.O_PATH | os.O_DIRECTORY))
        folder = Path(f"/proc/self/fd/{descriptor}")
        if not folder.readlink().is_relative_to(scratch):
            raise OSError(errno.EACCES, "outside the scratch folder")
        return folder / path.name

    while request := client.recv(_LONGEST_RENAME_REQUEST):
        source, target = (Path(os.fsdecode(each)) for each in request.split(b"\0"))
        try:
            with ExitStack() as stack:
                pinned(source, stack).rename(pinned(target, stack))
            client.send(b"0")
        except OSError as error:
            client.send(str(error.errno).encode())


if __name__ == "__main__":
    gc.disable()
    given = msgspec.json.decode(sys.argv.pop(), type=Settings)
    try:
        with suppress(ConnectionError):
            main(socket.socket(fileno=int(sys.argv.pop())), given)
    except Exception:
        traceback.print_exc()
    finally:
        remove_path(Path(given.scratch))
        os._exit(0)
