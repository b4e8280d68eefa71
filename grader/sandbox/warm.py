"""The warm process: import once, then fork one sandbox after another."""

import _posixsubprocess
import ctypes
import errno
import fcntl
import gc
import os
import posix
import random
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
from typing import Any, cast

import msgspec

from grader.errors import SandboxUnavailable
from grader.guest.main import Guest
from grader.sandbox.branches import Branches, Kind, Preloads, receive
from grader.sandbox.confine import (
    STARTUP_FOLDER,
    Confinement,
    adopt_orphans,
    library_folders,
    package_folders,
    reopen_files,
)
from grader.sandbox.meter import REFUSAL_MARK, CensusFile, remove_path
from grader.sandbox.tree import SHUTDOWN_SIGNALS, Origin, ProcessTree
from grader.wire.protocol import Channel, Ready, Settings
from grader.wire.tree import Stopped

_LONGEST_RENAME_REQUEST = 2**14
_MOST_BYTES_IN_AN_IDLE_ORIGIN = 100 * 2**20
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
    keeper = Keeper(control, settings, confinement, guest)
    with closing(Branches(guest.preload, keeper.serve)) as branches:
        branches.follow(receive(control))


class Keeper:
    """Forks the sandboxes of one leaf of the branches, and keeps each until the worker is done."""

    def __init__(
        self, control: socket.socket, settings: Settings, rules: Confinement, guest: Guest
    ) -> None:
        self._control, self._settings, self._rules, self._guest = control, settings, rules, guest
        self._scratch = Path(settings.scratch)
        self._origin: Origin | None = None
        self._withheld: list[socket.socket] = []

    def serve(self, trunk: list[socket.socket]) -> Preloads | None:
        """Until the worker asks for another leaf, or for nothing more."""
        adopt_orphans()
        self._withheld = [self._control, *trunk]
        path = None
        # Emptied before any other path is taken too, since libraries read files in their home.
        while _empty(self._scratch):
            if not isinstance(request := receive(self._control), str):
                path = request
                break
            self._run(cast(Kind, request))
        if self._origin and (not path or self._origin.own_bytes > _MOST_BYTES_IN_AN_IDLE_ORIGIN):
            self._end_origin()
        return path

    def _run(self, kind: Kind) -> None:
        with ExitStack() as stack:
            outside, inside = map(stack.enter_context, socket.socketpair())
            # An origin is asked for copies over this. Any other sandbox may ask for renames.
            link, theirs = map(stack.enter_context, socket.socketpair(type=socket.SOCK_SEQPACKET))
            pid = self._start(kind, inside, theirs, withheld=[outside, link])
            if not pid:
                self._control.send(b"0")
                return
            census = CensusFile(_libc.memfd_create(b"census", 0))  # conda's Python lacks os's own.
            stack.callback(census.close)
            tree = stack.enter_context(closing(ProcessTree(pid, census, self._settings)))
            if self._rules.is_traced and kind != "copy":
                tree.trace()  # Before the worker has the channel, and so before any student code.
            with inside, outside:
                pids = b"%d %d" % (pid, os.getpid())
                socket.send_fds(self._control, [pids], [outside.fileno(), census.descriptor])
            self._attend(tree, link, theirs)
            if receive(self._control) == "keep" and kind == "origin":
                tree.spare_root()
                self._origin = Origin(pid, link.dup())

    def _start(
        self, kind: Kind, channel: socket.socket, link: socket.socket, withheld: list[socket.socket]
    ) -> int | None:
        """None if there can be no sandbox of this kind."""
        if kind == "copy":
            pid = self._origin.fork(channel) if self._origin else None
            if not pid:
                self._end_origin()
            return pid
        if kind == "origin":
            self._end_origin()
            if not self._rules.is_traced or self._rules.abi == 1:
                return None
        return self._fork(partial(self._be_a_sandbox, channel, link, kind == "origin"), withheld)

    def _attend(self, tree: ProcessTree, link: socket.socket, theirs: socket.socket) -> None:
        with _told_of_children() as news:
            watched = [self._control, news, link]
            while self._control not in (ready := select.select(watched, [], [], tree.attend())[0]):
                if news in ready:
                    news.recv(4096)
                if link in ready:
                    watched.remove(link)
                    # In a child, so that no later sandbox inherits the names of these files.
                    serve = partial(_serve_renames, link, self._scratch)
                    tree.end_with(self._fork(serve, withheld=[theirs]))

    def _be_a_sandbox(self, channel: socket.socket, link: socket.socket, is_origin: bool) -> None:
        os.chdir(self._scratch)
        reopen_files()
        os.dup2(sys.stdout.fileno(), sys.stderr.fileno())  # Both now lead nowhere.
        if self._rules.is_traced:  # The warm process holds these back when they come from outside.
            for number in SHUTDOWN_SIGNALS:
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
        else:
            _mark_attempts_to_start_a_process(self._scratch / REFUSAL_MARK)
        if self._rules.abi == 1:
            _send_renames_to(link)
        elif not is_origin:
            link.close()
        try:
            self._rules.lock_in(is_origin=is_origin)
        except SandboxUnavailable as refusal:
            Channel(channel).send(Ready(str(refusal)))
            return
        if is_origin:
            with channel, suppress(Stopped):  # The worker hangs up after the opening.
                self._guest.serve(channel, is_origin=True)
            channel = _fork_on_request(link)
            reopen_files()
            self._rules.restrict()
        self._guest.serve(channel)

    def _fork(self, work: Callable[[], None], withheld: list[socket.socket]) -> int:
        """Do `work` in a child that has none of our own sockets, nor the `withheld` ones."""
        withheld = [*withheld, *self._withheld, *([self._origin.link] if self._origin else [])]
        if not (pid := os.fork()):
            try:
                for each in withheld:
                    each.close()
                work()
            finally:
                os._exit(0)
        return pid

    def _end_origin(self) -> None:
        if self._origin:
            self._origin.close()
            self._origin = None


def _fork_on_request(link: socket.socket) -> socket.socket:
    """The rest of an origin's life. This returns in each copy, with the copy's channel."""
    state = random.getstate()
    with link:
        while True:
            (descriptor,) = socket.recv_fds(link, 1, 1)[1]
            if not (pid := os.fork()):
                random.setstate(state)  # Python reseeds it at every fork.
                os.set_inheritable(descriptor, False)
                return socket.socket(fileno=descriptor)
            os.close(descriptor)
            with suppress(ChildProcessError):
                os.waitpid(pid, 0)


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
