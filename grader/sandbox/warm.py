"""The warm process: import once, then fork one sandbox after another."""

import errno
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
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from grader.errors import SandboxUnavailable
from grader.guest.main import Guest
from grader.sandbox.confine import Confinement, library_folders, package_folders
from grader.sandbox.meter import remove_path
from grader.wire.protocol import Channel, Ready, Settings

_LONGEST_RENAME_REQUEST = 2**14


def main(control: socket.socket, settings: Settings) -> None:
    scratch = Path(settings.scratch)
    # A service manager signals every process at once. That must not look like a student's crash.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    try:
        confinement, guest = Confinement(settings), Guest(settings)
        confinement.refuse_threads()
    except SandboxUnavailable as refusal:
        control.send(str(refusal).encode())
        return
    _keep_only_readable_import_paths()
    gc.freeze()  # The collector would otherwise write to, and so copy, every page in every sandbox.
    while _run_sandbox(control, confinement, guest, scratch):
        for path in scratch.iterdir():  # The folder stays, since Landlock's grant is on its inode.
            remove_path(path)


def _keep_only_readable_import_paths() -> None:
    libraries, packages = library_folders(), package_folders()
    others = (path for each in sys.path if (path := Path(each).resolve()) not in packages)
    standard = [path for path in others if any(map(path.is_relative_to, libraries))]
    # As in Jupyter, a student's own random.py does not replace Python's.
    sys.path[:] = [*map(str, standard), "", *map(str, packages)]
    for name in ("PYTHONPATH", "PYTHONUSERBASE"):
        os.environ.pop(name, None)


def _run_sandbox(control: socket.socket, rules: Confinement, guest: Guest, scratch: Path) -> bool:
    """Keep one sandbox until the worker is done with it. Returns whether it wants another."""
    inside, outside = socket.socketpair()
    rename_client, rename_server = socket.socketpair(type=socket.SOCK_SEQPACKET)

    def be_the_sandbox() -> None:
        channel = Channel(inside)
        os.dup2(sys.stdout.fileno(), sys.stderr.fileno())  # Both now lead nowhere.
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

    with (
        rename_client,
        rename_server,
        _fork(be_the_sandbox, control, outside, rename_server) as pid,
    ):
        with inside, outside:
            socket.send_fds(control, [b"%d" % pid], [outside.fileno()])
        if control in select.select([control, rename_server], [], [])[0]:
            return bool(control.recv(1))
        # In a child, so that no later sandbox inherits the names of this student's files.
        with _fork(lambda: _serve_renames(rename_server, scratch), control, rename_client):
            return bool(control.recv(1))


@contextmanager
def _fork(work: Callable[[], None], *withheld: socket.socket) -> Iterator[int]:
    """Do `work` in a child without the `withheld` sockets. It is killed at the end of the block."""
    if not (pid := os.fork()):
        try:
            for each in withheld:
                each.close()
            work()
        finally:
            os._exit(0)
    try:
        yield pid
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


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
                server.send(b"\0".join(paths))
                if code := int(server.recv(8)):
                    raise OSError(code, os.strerror(code), src, None, dst) from None

    os.rename = os.replace = rename


def _serve_renames(client: socket.socket, scratch: Path) -> None:
    """Student code cannot make links, so a path that lies in `scratch` now stays there."""
    while request := client.recv(_LONGEST_RENAME_REQUEST):
        source, target = (Path(os.fsdecode(each)).resolve() for each in request.split(b"\0"))
        try:
            if scratch not in source.parents or scratch not in target.parents:
                raise OSError(errno.EACCES, "outside the scratch folder")
            source.rename(target)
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
