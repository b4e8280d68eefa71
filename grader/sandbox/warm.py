"""The warm process: import once, then fork one sandbox after another."""

import gc
import os
import signal
import socket
import sys
import traceback
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import msgspec

from grader.errors import SandboxUnavailable
from grader.guest.main import Guest
from grader.sandbox.confine import Confinement, library_folders, package_folders
from grader.sandbox.meter import empty_folder, remove_path
from grader.wire.protocol import Channel, Ready, Settings


def main(control: socket.socket, settings: Settings) -> None:
    folder = Path(settings.scratch)
    # A service manager signals every process at once. That must not look like a student's crash.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    try:
        confinement = Confinement(settings)
        guest = Guest(settings)
        _look_only_where_allowed()
    except SandboxUnavailable as refusal:
        control.send(str(refusal).encode())
        return
    # The collector would otherwise write to, and so copy, every page in every sandbox.
    gc.freeze()
    while True:
        empty_folder(folder)
        ours, theirs = socket.socketpair()
        if not (pid := os.fork()):
            control.close()
            theirs.close()
            _be_a_sandbox(ours, confinement, guest)
        try:
            ours.close()
            with theirs:
                socket.send_fds(control, [b"%d" % pid], [theirs.fileno()])
            worker_is_there = control.recv(1)
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        if not worker_is_there:
            return


def _look_only_where_allowed() -> None:
    libraries, packages = library_folders(), package_folders()
    others = (path for each in sys.path if (path := Path(each).resolve()) not in packages)
    standard = [path for path in others if any(map(path.is_relative_to, libraries))]
    # As in Jupyter, a student's own random.py does not replace Python's.
    sys.path[:] = [*map(str, standard), "", *map(str, packages)]
    for name in ("PYTHONPATH", "PYTHONUSERBASE"):
        os.environ.pop(name, None)


def _be_a_sandbox(connection: socket.socket, confinement: Confinement, guest: Guest) -> NoReturn:
    try:
        channel = Channel(connection)
        os.dup2(sys.stdout.fileno(), sys.stderr.fileno())  # Both now lead nowhere.
        try:
            confinement.lock_in()
        except SandboxUnavailable as refusal:
            channel.send(Ready(str(refusal)))
        except OSError as error:
            channel.send(Ready(f"The kernel refused the sandbox ({error}). See docs/sandbox.md."))
        else:
            guest.serve(channel)
    finally:
        os._exit(0)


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
