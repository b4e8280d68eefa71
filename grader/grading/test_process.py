"""Run one student's tests in a process of their own, forked from the worker and then confined.

    worker ── relay ── test process
       │                    │
    sandbox ────────────────┘

Tests that were written for other graders were never meant to be trusted with a student's strings.
So this process can do no more than a sandbox, and whatever a test leaves behind ends with it. It
reaches the student's program through the worker, which goes on metering that. While the sandbox
that was open at the fork lives, requests go straight to it, which halves the trips.
"""

import gc
import importlib
import os
import signal
import socket
import struct
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import msgspec

from grader.checks.lending import TEST_TOOLS, is_library
from grader.errors import GraderFault, InputError
from grader.files import PACKAGE
from grader.guest.programs import MainFile
from grader.messages import catalogue
from grader.runner.program import SandboxedProgram
from grader.sandbox.confine import Confinement
from grader.sandbox.process import sandbox_environment
from grader.wire.protocol import Answer, Ask, Channel, Exhausted, Settings
from grader.wire.tree import ORIGINAL_BUILTINS, Blob, Cause, StackRoom, Stopped, TooLarge, Tree

__builtins__ = ORIGINAL_BUILTINS

Outcome = TypeVar("Outcome")

# It may import a library, and it holds a copy of every value as well as the value.
_EXTRA_MEMORY = 3 * 2**30
_SECONDS_ASLEEP_BEFORE_WAKING, _WAKINGS = 60, 3
_SECONDS_BETWEEN_CHECKS = 0.005
_KEEP_THE_SANDBOX = {"allow", "ask", "check", "seconds_used", "sources", "is_slow_to_restart"}
_now = partial(time.clock_gettime, time.CLOCK_MONOTONIC)  # freezegun would stop `monotonic`.
_ALARMS = (signal.SIGALRM, signal.SIGVTALRM)
_set_signal_mask = sys.modules["_signal"].pthread_sigmask  # `signal`'s own is ten times as slow.


class TestProcesses:
    """`folder` holds the tests. A test process can list it, and cannot read its files."""

    __test__ = False

    def __init__(self, settings: Settings, folder: Path) -> None:
        memory = 2 * settings.memory_bytes + _EXTRA_MEMORY
        settings = msgspec.structs.replace(settings, memory_bytes=memory)
        readable = [PACKAGE / "messages", PACKAGE / "toolkit"]
        self._confinement = Confinement(settings, tests=folder, readable=readable)
        self._scratch = Path(settings.scratch)

    def run(
        self, program: SandboxedProgram, work: Callable[[Any], Outcome], kind: type[Outcome]
    ) -> Outcome:
        """Call `work` there, with a stand-in for `program`. It returns data of this `kind`."""
        ours, theirs = socket.socketpair()
        if not (pid := os.fork()):
            self._be_the_test_process(theirs, program, work)
        theirs.close()
        try:
            with ours:
                outcome = _Relay(ours, pid, program).serve()
        finally:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        match outcome:
            case "returned", Blob(data):
                return msgspec.msgpack.decode(data, type=kind)
            case "refused", str(why):
                raise InputError(why)
        raise GraderFault(f"the tests' process failed: {outcome[-1]}")

    def _be_the_test_process(
        self, connection: socket.socket, program: SandboxedProgram, work: Callable[[Any], Any]
    ) -> NoReturn:
        channel = Channel(connection)
        try:
            os.environ.clear()
            os.environ.update(sandbox_environment(self._scratch))
            self._confinement.lock_in()
            nowhere = os.open(os.devnull, os.O_RDWR)
            for descriptor in (0, 1, 2):
                os.dup2(nowhere, descriptor)
            kept = sorted(each.fileno() for each in (connection, program.connection) if each)
            for low, high in pairwise([2, *kept, 2**20]):
                os.closerange(low + 1, high)
            outcome = work(RelayedProgram(channel, program))
            reply = ["returned", Blob(memoryview(msgspec.msgpack.encode(outcome)))]
        except InputError as error:
            reply = ["refused", str(error)]
        except BaseException as error:
            places = traceback.extract_tb(error.__traceback__)[-3:]
            where = ", ".join(f"{each.filename}:{each.lineno}" for each in places)
            reply = ["failed", f"{type(error).__name__}: {error} ({where})"]
        try:
            channel.send(Answer(reply))
        finally:
            os._exit(0)


def libraries_since(before: set[str]) -> list[str]:
    """Those that a test process has imported, beside the modules that it had `before`."""
    new = (name for name in list(sys.modules) if name not in before)
    return [name for name in new if is_library(name) or name.partition(".")[0] in TEST_TOOLS]


def import_for_tests(modules: list[str]) -> None:
    """In the worker, so that no test process has to."""
    for name in modules:
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            importlib.import_module(name)
    for area in ("boundary", "checks", "differences"):  # The words for a failure.
        catalogue(area)
    gc.freeze()  # The collector would otherwise copy their pages in every test process.


class RelayedProgram:
    """The `Program` of a test process. Any public method of the real one can be called on it."""

    is_sandboxed = True

    def __init__(self, channel: Channel, program: SandboxedProgram) -> None:
        self._channel, self._kind = channel, type(program)
        self.place = program.place  # It depends on nothing that changes.
        self._is_running = False  # Nothing but answered requests since the last `allow`.
        self._allowance: float | None = None
        self._direct = Channel(program.connection, self._watch) if program.connection else None
        self._checked_at = _now()

    def __getattr__(self, name: str) -> Any:
        if isinstance(getattr(self._kind, name), property):
            return self._call(name)
        return partial(self._call, name)

    def ask(self, request: list[Tree], serve: Callable[[list[Tree]], list[Tree]]) -> Any:
        if not (direct := self._direct):
            return self._call("ask", request, serve)
        reply = None
        try:
            reply = _exchange(direct, Ask(request))
            while isinstance(reply, Ask):
                reply = _exchange(direct, Answer(serve(reply.body)))
            if isinstance(reply, Answer):
                return reply.body
            cause: Cause = reply.resource if isinstance(reply, Exhausted) else "crash"
        except (Stopped, Exception) as error:
            if isinstance(error, TooLarge) and not reply:  # Nothing was sent.
                raise
            cause = _cause_of(error)
        return self._call("check", False, cause)

    def allow(self, seconds: float) -> None:
        """If there is no program to start, this saves a trip by going with the next call."""
        if self._is_running:
            self._allowance = seconds
        else:
            self._call("allow", seconds)
            self._is_running = True

    def explain(self, stop: Stopped) -> Any:
        return self._call("explain", stop.cause)

    @contextmanager
    def afresh(self) -> Iterator[MainFile]:
        yield MainFile(*self._call("enter_afresh"))
        self._call("leave_afresh")

    def _watch(self, is_silent: bool) -> None:
        """The worker does not see direct requests, so it is told when to look at the sandbox."""
        if is_silent or _now() - self._checked_at > _SECONDS_BETWEEN_CHECKS:
            self._call("check", is_silent)
            self._checked_at = _now()

    def _call(self, name: str, *arguments: Any) -> Any:
        serve = arguments[-1] if arguments and callable(arguments[-1]) else None
        request = [name, self._allowance, bool(serve), *(arguments[:-1] if serve else arguments)]
        was_running, self._is_running = self._is_running, False
        direct, self._direct = self._direct, None
        reply = _exchange(self._channel, Ask(request))
        self._allowance = None
        while isinstance(reply, Ask):
            assert serve
            try:
                answer = _attempt(serve, reply.body)
            except Exception as error:  # The worker waits for an answer, whatever happens here.
                answer = ["stopped", _cause_of(error)]
            reply = _exchange(self._channel, Answer(answer))
        outcome = _outcome_of(reply.body)
        if name in _KEEP_THE_SANDBOX:
            self._is_running, self._direct = was_running, direct
        return outcome


def _exchange(channel: Channel, message: Ask | Answer) -> Any:
    """A test's own alarm waits for the reply, which would otherwise be taken for the next."""
    before = _set_signal_mask(signal.SIG_BLOCK, _ALARMS)
    try:
        channel.send(message)
        return channel.receive()
    finally:
        _set_signal_mask(signal.SIG_SETMASK, before)


def _cause_of(error: BaseException) -> Cause:
    if isinstance(error, Stopped):
        return error.cause
    return "time" if isinstance(error, TimeoutError) else "crash"


class _Relay:
    """The worker's end."""

    def __init__(self, connection: socket.socket, pid: int, program: SandboxedProgram) -> None:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, struct.pack("ll", 1, 0))
        self._channel, self._pid, self._program = Channel(connection, self._watch), pid, program
        self._seconds_asleep = 0

    def serve(self) -> list[Tree]:
        """Its requests, until it answers."""
        try:
            while isinstance(message := self._channel.receive(), Ask):
                self._channel.send(Answer(_attempt(self._perform, *message.body)))
        except Stopped:
            raise GraderFault("the tests' process died") from None
        assert isinstance(message, Answer)
        return message.body

    def _perform(
        self, name: str, seconds: float | None, has_callbacks: bool, *arguments: Any
    ) -> Any:
        if seconds is not None:
            self._program.allow(seconds)
        if name.startswith("_"):
            raise GraderFault(f"the tests' process asked for {name}")
        if name == "explain":
            return self._program.explain(Stopped(arguments[0]))
        if name == "enter_afresh":
            self._afresh = ExitStack()  # The last block may have been cut short.
            return list(self._afresh.enter_context(self._program.afresh()))
        if name == "leave_afresh":
            return self._afresh.close()
        found = getattr(self._program, name)
        if not callable(found):
            return found
        return found(*arguments, *([self._call_back] if has_callbacks else []))

    def _call_back(self, request: list[Tree]) -> Any:
        with StackRoom():
            self._channel.send(Ask(request))
            return _outcome_of(self.serve())

    def _watch(self, is_silent: bool) -> None:
        """A test may wait for ever, as for a lock that the student's code was to release."""
        if not is_silent:
            self._seconds_asleep = 0
        elif Path(f"/proc/{self._pid}/stat").read_text().rpartition(") ")[2].startswith("S"):
            self._seconds_asleep += 1
            if self._seconds_asleep > _SECONDS_ASLEEP_BEFORE_WAKING * _WAKINGS:
                raise GraderFault("a test never ended")
            if not self._seconds_asleep % _SECONDS_ASLEEP_BEFORE_WAKING:
                os.kill(self._pid, signal.SIGVTALRM)


def _attempt(action: Callable[..., Any], *arguments: Any) -> list[Tree]:
    try:
        return ["returned", action(*arguments)]
    except Stopped as stop:
        return ["stopped", stop.cause]
    except TooLarge:
        return ["too large", None]


def _outcome_of(reply: list[Tree]) -> Any:
    how, value = reply
    if how == "returned":
        return value
    raise Stopped(value) if how == "stopped" else TooLarge()
