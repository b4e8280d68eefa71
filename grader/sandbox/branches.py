"""Let each sandbox start with the libraries that its own submission uses, and import each once.

    warm process ─┬─ no more libraries ────────┬─ no more ── sandbox, sandbox, ...
                  │                            └─ sympy ──── sandbox, ...
                  └─ the assignment's ─────────┬─ no more ── sandbox, ...
                                               └─ sklearn.svm ── sandbox, ...

Each branch is a fork that has imported its libraries. What a sandbox starts with therefore depends
only on its own path, and never on who was graded before. The processes take turns: a request goes
down to its leaf, which forks sandboxes until the worker asks for another path, and passes that up.
"""

import fcntl
import gc
import os
import signal
import socket
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeAlias

import msgspec

from grader.sandbox.confine import die_with_parent, reopen_files

Preloads: TypeAlias = tuple[tuple[str, ...], tuple[str, ...]]
"""A path to a leaf: the modules of the assignment, and then the submission's own."""
NO_PRELOADS: Preloads = ((), ())
Kind: TypeAlias = Literal["fresh", "origin", "copy"]
Request: TypeAlias = Preloads | Kind | Literal["end", "keep"] | None
"""The worker asks for a leaf, for a sandbox from it, or for the end of one. None ends all."""
_LONGEST_REQUEST = 2**16
_MAX_BRANCHES = 6  # From one process. The one that was used longest ago makes way.
_READY = b"."


class Branches:
    """The branches of this process. `serve` runs in a leaf, and returns the next path or None."""

    def __init__(
        self, load: Callable[[str], None], serve: Callable[[list[socket.socket]], Preloads | None]
    ) -> None:
        self._load, self._serve = load, serve
        self._depth = 0
        self._trunk: list[socket.socket] = []
        self._branches: dict[tuple[str, ...], tuple[int, socket.socket]] = {}
        self._left_out: set[str] = set()

    def follow(self, path: Preloads | None) -> Preloads | None:
        """Work until a path leads elsewhere, and return it. None means that all is done."""
        ours = path and path[: self._depth]
        while path and path[: self._depth] == ours:
            if self._depth == len(path):
                path = self._serve(self._trunk)
            else:
                link = self._link_to(path[self._depth])
                send(link, path)
                path = receive(link)
        return path

    def close(self) -> None:
        while self._branches:
            self._end(next(iter(self._branches)))

    def _link_to(self, modules: tuple[str, ...]) -> socket.socket:
        branch = self._branches.pop(modules, None)
        while not branch:
            branch = self._grow(modules)
        self._branches[modules] = branch
        if len(self._branches) > _MAX_BRANCHES:
            self._end(next(iter(self._branches)))
        return branch[1]

    def _grow(self, modules: tuple[str, ...]) -> tuple[int, socket.socket] | None:
        """None if one of the modules cannot be imported ahead. It is left out from then on."""
        link, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if not (pid := os.fork()):
            link.close()
            self._be_a_branch(modules, theirs)
        theirs.close()
        last = b""
        while (news := link.recv(_LONGEST_REQUEST)) not in (_READY, b""):
            last = news
        if news:
            return pid, link
        link.close()
        if os.waitpid(pid, 0)[1] == signal.SIGKILL or not last:  # No library's doing.
            raise ConnectionAbortedError
        self._left_out.add(last.decode())
        return None

    def _be_a_branch(self, modules: tuple[str, ...], trunk: socket.socket) -> NoReturn:
        try:
            die_with_parent()
            for link in (*self._trunk, *(link for _, link in self._branches.values())):
                link.close()
            self._depth, self._trunk, self._branches = self._depth + 1, [trunk], {}
            reopen_files()
            shared = _shared_with_forks()
            for module in (each for each in modules if each not in self._left_out):
                trunk.send(module.encode())
                self._load(module)
                if not _shared_with_forks() <= shared or _starts_a_thread_in_forks():
                    os._exit(1)
            gc.freeze()
            trunk.send(_READY)
            while path := receive(trunk):
                send(trunk, self.follow(path))
            self.close()
        except ConnectionError:
            pass
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)

    def _end(self, modules: tuple[str, ...]) -> None:
        pid, link = self._branches.pop(modules)
        link.close()
        os.waitpid(pid, 0)


def _shared_with_forks() -> set[str]:
    """Threads, which a fork would lose, and what one sandbox could write to and the next read."""
    found = {f"thread {each.name}" for each in Path("/proc/self/task").iterdir()}
    for descriptor in Path("/proc/self/fd").iterdir():
        with suppress(OSError):  # One of them was the listing's own.
            if fcntl.fcntl(int(descriptor.name), fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY:
                found.add(f"{descriptor.name} {descriptor.readlink()}")
    maps = Path("/proc/self/maps").read_text("utf-8", "replace").splitlines()
    return found.union(line for line in maps if " rw-s " in line)


def _starts_a_thread_in_forks() -> bool:
    if not (pid := os.fork()):
        os._exit(len(list(Path("/proc/self/task").iterdir())) > 1)
    return os.waitpid(pid, 0)[1] != 0


def send(link: socket.socket, request: Request) -> None:
    link.send(msgspec.json.encode(request))


def receive(link: socket.socket) -> Any:
    return msgspec.json.decode(link.recv(_LONGEST_REQUEST) or b"null", type=Request)
