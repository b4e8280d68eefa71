"""How a test reaches the student's objects, which stay in the sandbox."""

import copy
import logging
import sys
import threading
import warnings
from asyncio import CancelledError
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from importlib import import_module
from itertools import chain
from types import CoroutineType, ModuleType, coroutine
from typing import Any, ClassVar, NamedTuple, Protocol

from grader.checks import guards
from grader.checks.accounts import Account, Call
from grader.checks.describing import encodable, preview
from grader.checks.failures import Missing, StudentError
from grader.checks.lending import (
    Exposure,
    about_own,
    copy_of_class,
    is_library,
    is_verdict,
    lent_by_name,
    serve,
)
from grader.checks.precedent import Precedent, test_frame
from grader.checks.runs import ProgramRun, transcript_of
from grader.checks.surroundings import Surroundings, watch_patching_tools
from grader.errors import GraderFault
from grader.guest.programs import MainFile
from grader.guest.snapshots import SNAPSHOTS
from grader.messages import Text
from grader.results import Excerpt, Place
from grader.wire.links import Link, refill
from grader.wire.peer import Patch, Peer, look_up
from grader.wire.proxies import ARITHMETIC, COMPARISONS, ClassShape, is_proxy, peer_of, real_class
from grader.wire.tree import (
    MAX_MESSAGE,
    MAX_PRINTED,
    ORIGINAL_BUILTINS,
    StackRoom,
    Stopped,
    TooLarge,
    Tree,
)

__builtins__ = ORIGINAL_BUILTINS

_MAX_NESTED_CALLBACKS = 300
_MAX_EVENTS = 200
_FEW = 50
_CALLS_KEPT, _TEXTS_KEPT = 8, 20
# Calling one of these classes is harmless, so the test gets the real one.
_PLAIN_CLASSES = (bool, type(None), range, slice, bytearray, Counter, OrderedDict, defaultdict)
_PLAIN_MODULES = ("datetime", "decimal", "fractions")


class Program(Protocol):
    is_sandboxed: bool
    """False in the student's checker, where a test's patches reach their code unaided."""

    @property
    def sources(self) -> list[str]:
        """The code of each cell and helper module."""

    @property
    def output(self) -> str:
        """What the program printed."""

    @property
    def is_slow_to_restart(self) -> bool:
        """Whether one exercise's hangs are using up the restarts that the others may need."""

    def allow(self, seconds: float) -> None:
        """Begin a test, with the program running and this much time."""

    def ask(self, request: list[Tree], serve: Callable[[list[Tree]], list[Tree]]) -> list[Tree]:
        """Put a request to the program's Agent, and `serve` its callbacks meanwhile."""

    def afresh(self) -> AbstractContextManager[MainFile]:
        """Start again with no cell run, and within the block allow time for the whole program."""

    def place(self, cell: int | str, line: int) -> Place | None:
        """Where a line that the Agent names is, in a cell or in a file."""

    def explain(self, stop: Stopped) -> Text:
        """Why a test was stopped."""

    def close(self) -> None:
        """Give up on this run of the program."""


class Opening(NamedTuple):
    """How the Agent sets the scene for a test, once it has undone what the last one changed."""

    snapshot: int = 0
    """Functions that the test calls get their globals from this one, if it is not 0."""
    stand_ins: dict[str, Any] = {}  # noqa: RUF012
    rewound: dict[str, int] = {}  # noqa: RUF012
    """Answers that get their globals from these snapshots, whoever calls them."""
    kept: list[str] = []  # noqa: RUF012
    """Answers that no stand-in may replace, even if they are the same function as one it does."""


class RemoteSession(Peer):
    """The tests' side of the boundary, for one student. Call `begin` before each test."""

    active: ClassVar["RemoteSession | None"] = None
    """The one whose test is running."""

    def __init__(
        self,
        program: Program,
        precedent: Precedent | None = None,
        *,
        shared: Sequence[str] = (),
        shares_folder: bool = False,
    ) -> None:
        """`shared` names the assignment's modules that the student's code imports too."""
        self.program, self.precedent = program, precedent or Precedent()
        self.exposure = Exposure(self.precedent, self.doubt)
        self._shared, self.shares_folder = list(shared), shares_folder
        self._one_at_a_time = threading.RLock()
        self._depth = 0
        self._asked: set[str] = set()
        self.texts: deque[str | bytes] = deque(maxlen=_TEXTS_KEPT)
        """The last that the student's code gave, which must not be evaluated here."""
        self._must_start_again = False
        self.stopped: Stopped | GraderFault | None = None
        self.runs = 0
        """How often the program has been started. No proxy outlives the run that made it."""
        watch_patching_tools()
        super().__init__(is_trusted=True)
        self.begin(0)

    def forget(self) -> None:
        super().forget()
        self.surroundings = Surroundings(self.can_import, shares_folder=self.shares_folder)
        self.links.before_change = self._note_change
        self.copied_classes: dict[type, type] = {}
        self.runs += 1
        self._is_new = True
        self._functions: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._proxies_after_sweep = self._lent_after_sweep = 0

    def begin(self, seconds: float, opening: Opening | None = None) -> None:
        """With no `opening`, the student's objects stay as the last test left them."""
        if self.stopped or self._must_start_again:
            self.forget()
        self._seconds: float | None = seconds
        self._opening: Opening | bool = opening or True
        self._undo: dict[int, Callable[[], None]] | None = {} if opening else None
        if opening:
            self.links.end_all()
        self.links.renew_credit()
        self._room_to_print = MAX_PRINTED
        self.callback_failure: BaseException | None = None
        self.stopped, self._must_start_again = None, False
        self.other_snapshots: set[int] = set()
        """Those in which the globals of the functions that it used differ from the final ones."""
        self.found: dict[str, bool] = {}
        self.is_used = self.is_timed = self.hears_logs = False
        self.transcript: list[Excerpt] = []
        """Of its last run of the whole program."""
        self.calls: deque[Call] = deque(maxlen=_CALLS_KEPT)
        self.has_failed = False
        """Calls from then on, as in later subtests, do not explain the failure."""
        self.failed_example: BaseException | None = None
        """The first, in doctests that the test ran by itself."""
        self._first_name = ""
        self.doubts: list[str] = []
        """Why the boundary may be to blame if this test fails, in words for its author."""
        self.is_unsure = False
        """A guard kept a value from an object that might have done the right thing with it."""

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Test code runs within this block, so that its calls know which sandbox to go to."""
        RemoteSession.active = self
        try:
            yield
        finally:
            RemoteSession.active = None

    def start_program(self) -> None:
        """Ahead of the first request, for a test that needs the program's folder."""
        if self._seconds is not None:
            seconds, self._seconds = self._seconds, None
            self._guarded(self.program.allow, seconds)

    @property
    def account(self) -> Account:
        return Account(list(self.calls), self._asked)

    def names_in_use(self, error: BaseException | None = None, *, is_secret: bool) -> list[str]:
        """The student's names that this test used, the latest first.

        Their code can steer a test, and name a class after its input. So a secret test gives only
        the first, and only if the tests themselves chose that name.
        """
        if is_secret:
            return list({self._first_name.partition(".")[0]} & self._asked)
        mentioned = self.account.names_in(error) if error else []
        used = [*mentioned, *self.found, *(call.name for call in self.calls)]
        return list(dict.fromkeys(reversed(used)))

    def _note_use(self, name: str) -> None:
        self.found[name] = True
        self._asked.add(name)
        self._first_name = self._first_name or name

    def doubt(self, why: str) -> None:
        frame = test_frame()
        self.doubts.append(f"line {frame.f_lineno}: {why}" if frame else why)

    # Requests.

    def find_functions(self, names: list[str]) -> None:
        """In one trip, which saves each test a trip to look one up."""
        with suppress(Stopped, StudentError):
            if type(found := self.ask("functions", names, copies=True)) is dict:
                self._functions = {name: each for name, each in found.items() if is_proxy(each)}

    def look_up(self, name: str) -> Any:
        self.is_used = True
        self._note_use(name)
        opening = self._opening
        is_untouched = isinstance(opening, Opening) and not (opening.stand_ins or opening.rewound)
        if is_untouched and name in self._functions:
            return self.named(self._functions[name], name)
        match self.ask("look_up", name):
            case value, tuple(snapshots):
                self.texts += [value] if type(value) in (str, bytes) else []
                self.other_snapshots.update(
                    each for each in snapshots if type(each) is int and each in SNAPSHOTS
                )
                return self.named(value, name)
        self.found[name] = False
        raise Missing(name)

    def ask(self, operation: str, *operands: Any, copies: bool = False) -> Any:
        """With `copies`, a change to an operand or to the result does not reach the other side."""
        if self._depth > _MAX_NESTED_CALLBACKS:
            raise RecursionError("maximum recursion depth exceeded")
        with self._one_at_a_time, StackRoom():
            self.start_program()
            # Or else every later request would look at the linked values in what was ever lent.
            is_under_way = self._depth or self._is_unpacking or self._opening
            if len(self._lent) > 2 * self._lent_after_sweep + _FEW and not is_under_way:
                self._free_idle(collects=False)
            return self._exchange(operation, operands, copies)

    def free_unused(self, *, collects: bool) -> None:
        """Let go of the objects that neither side holds. With `collects`, of cycles too."""
        self.calls.clear()
        self._proxies_after_sweep = 0
        for _ in range(3):  # An object may be held by its bound method, which goes first.
            if not self._free_idle(collects=collects):
                return

    def _free_idle(self, *, collects: bool) -> bool:
        self._lent_after_sweep = len(self._lent)  # So that this request starts no other sweep.
        # One reference is the table's, and the other is this call's.
        idle = {key for key in self._lent if sys.getrefcount(self._lent[key]) <= 2}
        freed = idle.intersection(self.ask("free_unused", tuple(idle), collects))
        self.release(list(freed))
        self._lent_after_sweep = len(self._lent)
        return bool(freed)

    def run(
        self, module: str, arguments: list[str], typed: bytes, files: dict[str, bytes]
    ) -> ProgramRun:
        def run_afresh() -> ProgramRun:
            with self.program.afresh() as main:
                name = module or main.module
                self.transcript = transcript_of(main, name, arguments, typed, files)
                answer = self._exchange("run", (tuple(main), name, arguments, typed, files), True)
            return ProgramRun.from_answer(answer, self.transcript)

        self.restore_arguments()
        self.forget()
        self._seconds, self._opening, self._must_start_again = None, True, True
        run: ProgramRun = self._guarded(run_afresh)
        self.transcript = run.transcript
        return run

    def restore_arguments(self) -> None:
        """The next student must find the test's data as the author wrote it."""
        while self._undo:
            self._undo.popitem()[1]()

    def _note_change(self, link: Link) -> None:
        if self._undo is not None and link.key not in self._undo:
            before = link.snapshot if link.base else copy.copy(link.value)
            self._undo[link.key] = partial(refill, link.value, link.base, before)

    def _guarded(self, action: Callable[..., Any], *arguments: Any) -> Any:
        if self.stopped:
            raise self.stopped
        try:
            return action(*arguments)
        except (Stopped, GraderFault) as stop:
            if not self.stopped:
                self.stopped = stop
                self.program.close()
            raise

    def _exchange(self, operation: str, operands: tuple[Any, ...], copies: bool) -> Any:
        loggers = _loggers() if self.hears_logs else {}
        levels = [[name, logger.level] for name, logger in loggers.items()]
        opening, stand_ins = self._take_opening()
        changes = self.surroundings.changes() if self.program.is_sandboxed else ()
        message = self.pack((stand_ins, changes, *operands), copies=copies and not stand_ins)
        request = [opening, levels, self._released(), operation, copies, message]
        self._opening, self._is_new, self.is_used = False, False, True
        self._depth += 1
        try:
            how, value, events = self._guarded(self._send, request)
        except TooLarge:
            self.take_back()
            raise
        finally:
            self._depth -= 1
        self._replay(events)
        if failure := self.callback_failure:
            self.callback_failure = None
            raise failure
        if how == "raised":
            raise value
        is_argument = how == "operand" and operation == "call" and 1 < value < len(operands)
        return operands[value] if is_argument else value

    def _take_opening(self) -> tuple[list[Any] | None, tuple[Any, ...]]:
        if not self._opening:
            return None, ()
        undoes = isinstance(self._opening, Opening)
        snapshot, stand_ins, rewound, kept = self._opening if undoes else Opening()  # type: ignore[misc]
        opening = [self._is_new, self._shared, undoes, snapshot, rewound, kept]
        return opening, tuple(stand_ins.items())

    def _released(self) -> list[int]:
        """At once while there are few, since a test may expect an object to be freed."""
        if self._is_unpacking or _FEW < len(self._proxies) < 2 * self._proxies_after_sweep:
            return []
        keys = self.unused_proxies()
        self._proxies_after_sweep = len(self._proxies)
        return keys

    def _send(self, request: list[Tree]) -> tuple[str, Any, list[Any]]:
        answer = self.program.ask(request, self._serve)
        with _untrusted():
            events, how, value = self.unpack(answer)
            is_sound = {"returned": True, "operand": type(value) is int}.get(how)
            if not (is_sound or (how == "raised" and issubclass(type(value), BaseException))):
                raise ValueError("not an outcome")
            if type(value) in (str, bytes):
                self.texts.append(value)
            return how, value, _as_events(events)

    def _serve(self, request: list[Tree]) -> list[Tree]:
        """The student's code is using one of the test's objects."""
        with _untrusted():
            told, callers, operation, *operands = self.unpack(request)
            events = _as_events(told)
            if not self.has_lent(operands[0]):
                raise ValueError("not one of the test's objects")
        try:
            self._replay(events)
        except Exception as error:  # As when the test has made warnings errors.
            self.callback_failure = error
        try:
            return self.pack(serve(self, callers, operation, operands))
        except TooLarge as error:
            return self.pack(("raised", ValueError(str(error))))

    def _replay(self, events: list[Any]) -> None:
        """Print, warn and log here as the student's code did there."""
        for stream, text in zip((sys.stdout, sys.stderr), events, strict=False):
            if text := text[: self._room_to_print]:
                self._room_to_print -= len(text)
                stream.write(encodable(text))
        for event in events[2:]:
            if not isinstance(event, logging.LogRecord):
                warnings.warn(event, stacklevel=1)
            elif self.hears_logs:
                loggers = _loggers()
                owners = (name for name in loggers if f"{event.name}.".startswith(f"{name}."))
                loggers[max(owners, key=len, default="")].handle(event)

    # What a proxy does when a test uses it.

    def named(self, value: Any, name: str) -> Any:
        """So that a failure reads `mean([1, 2])`."""
        if self.holds(value) and callable(value):
            self._names[id(value)] = name
        return value

    def name_of(self, proxy: Any) -> str:
        is_class = issubclass(type(proxy), type)
        return proxy.__name__ if is_class else self._names.get(id(proxy)) or type(proxy).__name__

    def hold(self, key: int, proxy: Any) -> None:
        super().hold(key, proxy)
        self._names.pop(id(proxy), None)

    def attribute(self, proxy: Any, name: str) -> Any:
        if isinstance(proxy, StudentError) and name in ("place", "summary", "words"):
            return object.__getattribute__(proxy, name)
        if issubclass(type(proxy), ModuleType):
            return self._of_module(proxy, name)
        value = self.ask("getattr", proxy, name)
        if not (self.holds(value) and callable(value)):
            return value
        if guards.is_plain_method(name) and not self.precedent.allows(f".{name}", if_unknown=True):
            return guards.plain_method(proxy, name, value)
        return self.named(value, f"{self.name_of(proxy)}.{name}")

    def missing_special(self, proxy: Any, name: str) -> Any:
        """scikit-learn asks a model for its tags, and for a copy, by special methods of its own."""
        if not name.startswith("__sklearn_"):
            raise AttributeError(name)
        return self.ask("getattr", proxy, name)

    def _of_module(self, module: Any, name: str) -> Any:
        """Where the reference has a library, as in `hw.np`, the test gets its own."""
        if name == "__all__":
            return self.exported_by(module)
        key, precedent = f"{module.__name__}.{name}", self.precedent
        try:
            value = self.ask("getattr", module, name)
        except AttributeError:
            if key not in precedent.libraries:
                raise Missing(name) from None
            value = None
        if precedent.is_recording and self.holds(value) and (path := self._library_path(value)):
            precedent.libraries[key] = path
        if key in precedent.libraries and not self.has_lent(value):
            library, qualname = precedent.libraries[key]
            import_module(library)
            return look_up(library, qualname)
        self._note_use(name)
        return self.named(value, name)

    def _library_path(self, proxy: Any) -> tuple[str, str] | None:
        is_module = issubclass(type(proxy), ModuleType)
        if (is_module or callable(proxy)) and (path := self.ask("library_path", proxy)):
            return path if is_module or guards.compares(*path) else None
        return None

    def exported_by(self, module: Any, *, private: bool = False) -> list[str]:
        """For `from hw import *`. No name that the reference lacks may replace a test's own."""
        prefix = f"{module.__name__}."
        names = [name for name in self.ask("exported", module, private) if type(name) is str]
        allowed = [name for name in names if self.precedent.allows(f"export {prefix}{name}")]
        imported = (key.removeprefix(prefix) for key in self.precedent.libraries)
        return [
            *allowed,
            *(name for name in imported if f"export {prefix}{name}" in self.precedent.done),
        ]

    def special(self, proxy: Any, name: str, arguments: tuple[Any, ...], options: Any) -> Any:
        if name == "__call__":
            return self._call(proxy, arguments, options)
        if name in COMPARISONS:
            return guards.compare(proxy, name, *arguments)
        if name == "__repr__":
            is_function = id(proxy) in self._names and not issubclass(type(proxy), type)
            return self._names[id(proxy)] if is_function else self.ask("repr", proxy)
        if name in ("__exit__", "__aexit__"):
            return self._leave(proxy, name, arguments[1])
        takes_data = (name in ARITHMETIC or name == "__contains__") and not is_proxy(arguments[0])
        # Without a reference, only subtraction is refused, which `abs(a - b) < 0.01` needs.
        use = guards.use_of(name)
        if takes_data and not self.precedent.allows_here(use, if_unknown="sub" not in name):
            return guards.on_plain_value(proxy, name, arguments)
        result = super().special(proxy, name, arguments, options)
        is_unchecked = takes_data and not (self.precedent.is_known or self.precedent.is_recording)
        if is_unchecked and name in ARITHMETIC and not is_proxy(result):
            return NotImplemented
        return result

    def _call(self, function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        call = Call(self.name_of(function), preview(arguments), preview(options))
        if call.name == type(function).__name__ and call.name in self._asked:
            call.name += ".__call__"  # It is an instance, and `Layer(x)` would make a new one.
        self._first_name = self._first_name or call.name
        if not self.has_failed:
            self.calls.append(call)
        try:
            call.result = super().special(function, "__call__", arguments, options)
        except StudentError as error:
            call.result = error
            raise
        return call.result

    def _leave(self, manager: Any, name: str, error: BaseException | None) -> Any:
        """A context manager hears of an error only if the reference's did.

        It may swallow one that the reference's met at the same line, which is how a test finds out
        that it swallows too much. Swallowing an earlier error could skip the block's asserts.
        """
        kind = "failure" if isinstance(error, AssertionError) and not is_proxy(error) else "error"
        is_ours = isinstance(error, Stopped) or (error and kind == "error" and is_verdict(error))
        allows = self.precedent.allows_here
        if error is not None and not is_ours and allows(f"{kind} in with"):
            line = error.__traceback__ and error.__traceback__.tb_lineno
            is_staged = allows(f"{kind} in with at line {line}")
            result = super().special(manager, name, (type(error), error), {})
            may_swallow = name == "__aexit__" or (result and (allows("swallow") or is_staged))
            return result if may_swallow else None
        result = super().special(manager, name, (None, None), {})
        return _then_none(result) if name == "__aexit__" else None

    def is_same(self, proxy: Any, other: object) -> bool:
        return guards.is_same(proxy, other)

    def subclass(self, name: str, bases: tuple[type, ...], members: Any, options: Any) -> Any:
        return copy_of_class(self, name, bases, members, options)

    # How values cross.

    def originals(self) -> list[Patch]:
        return self.surroundings.originals

    def is_shared(self, module: str) -> bool:
        return module in self._shared

    def can_import(self, module: str) -> bool:
        """Whether the sandbox has this module too."""
        return module in self._shared or is_library(module)

    def find_class(self, module: str, qualname: str) -> type | None:
        if self.is_shared(module) and module not in sys.modules:
            with suppress(Exception):  # Only the student's code has needed it so far.
                import_module(module)
        with suppress(KeyError, TypeError):
            found = look_up(module, qualname) if self.can_import(module) else None
            if issubclass(type(found), type) and self.can_import(found.__module__):
                return found
        return None

    def refer(self, value: Any, encode_part: Callable[[Any], Tree]) -> Tree:
        tree = not self.holds(value) and lent_by_name(self, value, encode_part)
        return tree or super().refer(value, encode_part)

    def about(self, value: Any) -> Any:
        return about_own(self, value)

    def as_a_value(self, kind: type) -> Any:
        if not (real := real_class(kind)) or issubclass(real, BaseException):
            return kind
        is_plain = real in _PLAIN_CLASSES or real.__module__ in _PLAIN_MODULES
        is_number = any(each.__name__ == "generic" for each in real.__mro__)  # Of numpy's.
        is_shared = self.is_shared(real.__module__)
        return real if is_plain or is_number or is_shared else super().as_a_value(kind)

    def imitate(self, shape: ClassShape, bases: list[type], members: dict[str, Any]) -> type:
        if (shape.module, shape.qualname) == ("builtins", "BaseException"):
            bases = [StudentError]
        if self.precedent.is_recording:
            members = guards.noting_operators(shape, bases) | members
        return super().imitate(shape, bases, members)

    def adopt(self, key: int, kind: type, content: Any) -> Any:
        real = real_class(kind)
        if real and issubclass(real, tuple) and self.is_shared(real.__module__):
            return tuple.__new__(real, content)
        proxy = super().adopt(key, kind, content[-1] if issubclass(kind, StudentError) else content)
        if issubclass(kind, ModuleType):
            proxy.__name__ = "" + content
        elif isinstance(proxy, StudentError):
            words, brief, place, _ = content
            vars(proxy).update(__words__="" + words, words=("" + brief)[:MAX_MESSAGE])
            proxy.place = self.program.place(*_as_place(*place)) if place else None
        elif real is CoroutineType:
            awaited: Any = self._await(key)
            awaited.__name__ = awaited.__qualname__ = content
            return awaited
        return proxy

    async def _await(self, key: int) -> Any:
        """asyncio accepts only a real coroutine. The student's is a task that runs by turns."""
        task = self.ask("start_task", self._proxies[key])
        seconds = 0.001
        while True:
            is_cancelled = False
            try:
                await _next_turn()
            except CancelledError:
                is_cancelled = True
            # Short turns keep the test's own timers nearly right.
            seconds = min(1.1 * seconds, 0.1)
            match self.ask("advance_task", task, seconds, is_cancelled):
                case [result]:
                    return result


@coroutine
def _next_turn() -> Generator[None, None, None]:
    """Not `asyncio.sleep`, which tests patch."""
    yield


def call_each(function: Any, rows: Iterable[Sequence[Any]]) -> list[Any]:
    """Call once for each row, in one trip. A call that raised gives its StudentError."""
    rows = list(rows)
    if not is_proxy(function):
        return [function(*row) for row in rows]
    # One flat list is far cheaper to send than many short ones.
    flat, widths = list(chain.from_iterable(rows)), list(map(len, rows))
    results = peer_of(function).ask("call_each", function, flat, widths, copies=True)
    if type(results) is not list or len(results) != len(rows):
        raise Stopped("crash")
    return results


@contextmanager
def _untrusted() -> Iterator[None]:
    """What makes no sense was written by student code in the Agent's place."""
    try:
        yield
    except GraderFault:
        raise
    except (Exception, StudentError):
        raise Stopped("crash") from None


def _as_place(cell: Any, line: Any) -> tuple[int | str, int]:
    if type(cell) not in (int, str) or type(line) is not int:
        raise TypeError("not a place")
    return cell, line


async def _then_none(awaitable: Any) -> None:
    await awaitable


def _loggers() -> dict[str, logging.Logger]:
    """The root, and those whose level was set, as `caplog` and `assertLogs` do."""
    loggers: dict[str, Any] = logging.root.manager.loggerDict
    return {"": logging.root} | {
        name: each for name, each in list(loggers.items()) if getattr(each, "level", 0)
    }


def _as_events(told: Any) -> list[Any]:
    printed, warned, *events = told
    if type(printed) is not str or type(warned) is not str:
        raise TypeError("not text")
    return [printed, warned, *map(_as_event, events[:_MAX_EVENTS])]


def _as_event(value: Any) -> Warning | logging.LogRecord:
    match value:
        case Warning():
            return value
        case str(name), int(level), str(message), str(file), int(line), str(function), error:
            about = (type(error), error, None) if isinstance(error, BaseException) else None
            return logging.LogRecord(
                name, level, file, line, encodable(message), None, about, function
            )
    raise ValueError("not an event")
