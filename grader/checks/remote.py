"""How a test reaches the student's objects, which stay in the sandbox."""

import builtins
import copy
import logging
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from inspect import Parameter, Signature
from itertools import chain, islice
from typing import Any, NamedTuple, Protocol

from grader.checks.failures import Missing, RemoteExceptions, StudentError, encodable
from grader.checks.runs import ProgramRun, transcript_of
from grader.errors import GraderFault
from grader.guest.programs import MainFile
from grader.guest.snapshots import SNAPSHOTS
from grader.messages import Text
from grader.results import Excerpt, Place
from grader.wire.tree import ARITHMETIC, MAX_MESSAGE, MAX_PRINTED, Stopped, Tree, is_mutable
from grader.wire.values import Codec

_MAX_NESTED_CALLBACKS = 50
_MAX_TYPE_NAME = 60
_MAX_EVENTS = 200


class Program(Protocol):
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

    def place(self, cell: int, line: int) -> Place | None:
        """Where a line that the Agent names is."""

    def explain(self, stop: Stopped) -> Text:
        """Why a test was stopped."""

    def close(self) -> None:
        """Give up on this run of the program."""


def _forward(operation: str) -> Callable[..., Any]:
    return lambda self, *others: _ask(self, "apply", operation, self, *others)


def _arithmetic(operation: str, *, reflected: bool) -> Callable[..., Any]:
    """An object that is close to everything must not pass `abs(answer - expected) < 0.01`."""

    def method(self: "Handle", other: Any) -> Any:
        is_mixed = not isinstance(other, Handle)
        if is_mixed and operation == "sub":
            return NotImplemented
        result = _ask(self, "apply", operation, *((other, self) if reflected else (self, other)))
        return NotImplemented if is_mixed and not isinstance(result, Handle) else result

    return method


class Handle:
    # A student's object. It equals only itself and has no order, so it decides no comparison.
    __doc__ = property(lambda self: _attribute(self, "__doc__"))

    def __init__(self, session: "RemoteSession", key: int, name: str | None) -> None:
        vars(self).update(_session=session, _key=key, _name=name)

    def __getattr__(self, name: str) -> Any:
        # numpy and pytest probe for special names, and must not take the student's word.
        if is_special(name) and name not in ("__name__", "__annotations__"):
            raise AttributeError(name)
        return _attribute(self, name)

    def __repr__(self) -> str:
        return str(vars(self)["_name"] or _ask(self, "apply", "repr", self))

    def __enter__(self) -> Any:
        return _attribute(self, "__enter__")()

    def __exit__(self, kind: type | None, *_: object) -> None:
        # It is not told of an error, and so can never swallow a failed assert.
        _attribute(self, "__exit__")(None, None, None)

    __setattr__ = _forward("setattr")
    __getitem__ = _forward("getitem")
    __setitem__ = _forward("setitem")
    __delitem__ = _forward("delitem")
    __contains__ = _forward("contains")
    __iter__ = _forward("iter")
    __next__ = _forward("next")
    __len__ = _forward("len")
    __bool__ = _forward("bool")
    __float__ = _forward("float")
    __int__ = _forward("int")
    __str__ = _forward("str")
    __neg__ = _forward("neg")


for _operation in ARITHMETIC:
    setattr(Handle, f"__{_operation}__", _arithmetic(_operation, reflected=False))
    setattr(Handle, f"__r{_operation}__", _arithmetic(_operation, reflected=True))


class CallableHandle(Handle):
    __doc__ = vars(Handle)["__doc__"]

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return _ask(self, "call", self, tuple(options), *arguments, *options.values())

    def __instancecheck__(self, value: object) -> bool:
        return isinstance(value, Handle) and _ask(self, "apply", "isinstance", value, self) is True

    def __subclasscheck__(self, kind: object) -> bool:
        return isinstance(kind, Handle) and _ask(self, "apply", "issubclass", kind, self) is True

    @property
    def __signature__(self) -> Signature:
        return Signature(
            [
                Parameter(name, kind, default=next(iter(default), Parameter.empty))
                for name, kind, default in _ask(self, "signature", self)
            ]
        )


def name_it(value: object, name: str) -> None:
    """So that a failed assert reads `mean([1, 2])`."""
    if isinstance(value, CallableHandle):
        vars(value)["_name"] = name


def call_each(function: Any, rows: Iterable[Sequence[Any]]) -> list[Any]:
    """Call once for each row, in one trip. A call that raised gives its StudentError."""
    rows = list(rows)
    if not isinstance(function, Handle):
        return [function(*row) for row in rows]
    # One flat list is far cheaper to send than many short ones.
    flat = list(chain.from_iterable(rows))
    results = _ask(function, "call_each", function, flat, list(map(len, rows)))
    if type(results) is not list or len(results) != len(rows):
        raise Stopped("crash")
    return results


def _attribute(handle: Handle, name: str) -> Any:
    value = _ask(handle, "apply", "getattr", handle, name)
    name_it(value, f"{vars(handle)['_name'] or '…'}.{name}")
    return value


def _ask(handle: Handle, operation: str, *arguments: Any) -> Any:
    return vars(handle)["_session"].ask(operation, *arguments)


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


class Opening(NamedTuple):
    """How the Agent sets the scene for a test. It goes with the test's first request."""

    snapshot: int
    """Functions that the test calls get their globals from this one, if it is not 0."""
    stand_ins: dict[str, Any]
    rewound: dict[str, int]
    """Answers that get their globals from these snapshots, whoever calls them."""
    kept: list[str]
    """Answers that no stand-in may replace, even if they are the same function as one it does."""


class RemoteSession:
    """One try of one test. Tries share `functions`, which saves each a trip to look one up."""

    def __init__(
        self,
        program: Program,
        seconds: float,
        opening: Opening | None = None,
        functions: dict[str, int] | None = None,
    ) -> None:
        self.program, self._seconds = program, seconds
        self._functions = {} if functions is None else functions
        self._assumed: dict[str, int] = {}
        self._has_stand_ins = bool(opening and (opening.stand_ins or opening.rewound))
        self._opening: object = (*(opening or (0, {}, {}, [])), self._assumed)
        self._codec = Codec(self._refer, self._resolve)
        self._mirrors = RemoteExceptions()
        self._handles: dict[int, Handle] = {}
        self._callbacks: list[Callable[..., Any]] = []
        self._calls: list[tuple[Any, ...]] = []
        self._undo: dict[int, Callable[[], None]] = {}
        self._room_to_print = MAX_PRINTED
        self._callback_failure: BaseException | None = None
        self.stopped: Stopped | GraderFault | None = None
        self.other_snapshots: set[int] = set()
        """Those in which the globals of the functions that it used differ from the final ones."""
        self.found: dict[str, bool] = {}
        self.hears_logs = False
        self.transcript: list[Excerpt] = []
        """Of its last run of the whole program."""

    @property
    def is_unused(self) -> bool:
        return bool(self._opening) and not self.found

    def find_functions(self, names: list[str]) -> None:
        """Fill `functions`, in one trip."""
        with suppress(Stopped, StudentError):
            if type(keys := self.ask("functions", names)) is dict:
                self._functions.update(
                    (name, key) for name, key in keys.items() if type(key) is int
                )

    def look_up(self, name: str) -> Any:
        self.found[name] = True
        is_untouched = self._opening and not self._has_stand_ins
        if is_untouched and (key := self._functions.get(name)):
            self._assumed[name] = key
            return self._handles.setdefault(key, CallableHandle(self, key, name))
        match self.ask("look_up", name):
            case value, list(snapshots):
                self.other_snapshots.update(
                    each for each in snapshots if type(each) is int and each in SNAPSHOTS
                )
                name_it(value, name)
                return value
        self.found[name] = False
        raise Missing(name)

    def ask(self, operation: str, *arguments: Any) -> Any:
        if self.stopped:
            raise self.stopped
        try:
            if self._opening:
                self.program.allow(self._seconds)
            return self._exchange(operation, *arguments)
        except (Stopped, GraderFault) as stop:
            self._give_up(stop)
            raise

    def run(
        self, module: str, arguments: list[str], typed: bytes, files: dict[str, bytes]
    ) -> ProgramRun:
        if self.stopped:
            raise self.stopped
        self._functions.clear()
        self._opening = None
        try:
            with self.program.afresh() as main:
                module = module or main.module
                self.transcript = transcript_of(main, module, arguments, typed, files)
                answer = self._exchange("run", tuple(main), module, arguments, typed, files)
            run = ProgramRun.from_answer(answer, self.transcript)
        except (Stopped, GraderFault) as stop:
            self._give_up(stop)
            raise
        self.transcript = run.transcript
        return run

    def _give_up(self, stop: Stopped | GraderFault) -> None:
        self.stopped = stop
        self._functions.clear()
        self.program.close()

    def restore_arguments(self) -> None:
        """The next student must find the test's data as the author wrote it."""
        while self._undo:
            self._undo.popitem()[1]()

    def _exchange(self, operation: str, *arguments: Any) -> Any:
        if len(self._calls) > _MAX_NESTED_CALLBACKS:
            raise Stopped("crash")
        loggers = _loggers() if self.hears_logs else {}
        request = [
            self._codec.encode(self._opening),
            [[name, logger.level] for name, logger in loggers.items()],
            operation,
            *self._codec.encode_each(arguments, 0),
        ]
        self._opening = None
        self._calls.append(arguments)
        try:
            answer = self.program.ask(request, self._serve_callback)
            outcome, events = _untrusted(self._take_in, answer, operation)
        finally:
            self._calls.pop()
        for event in events:
            if isinstance(event, Warning):
                warnings.warn(event, stacklevel=1)
            elif loggers:
                owners = (name for name in loggers if f"{event.name}.".startswith(f"{name}."))
                loggers[max(owners, key=len, default="")].handle(event)
        if failure := self._callback_failure:
            self._callback_failure = None
            raise failure
        if isinstance(outcome, StudentError):
            raise outcome
        return outcome

    def _take_in(self, answer: list[Tree], operation: str) -> Any:
        outcome, changed, printed, warned, *told = answer
        events = [_as_event(self._codec.decode(tree)) for tree in told[:_MAX_EVENTS]]
        for stream, tree in (sys.stdout, printed), (sys.stderr, warned):
            if text := self._codec.decode(tree)[: self._room_to_print]:
                self._room_to_print -= len(text)
                stream.write(encodable(text))
        for position, tree in changed if operation == "call" else ():
            self._change(self._calls[-1][position], self._codec.decode(tree))
        match outcome:
            case "returned", tree:
                return self._codec.decode(tree), events
            case "raised", *parts:
                return self._resolve("raised", *parts), events
        raise ValueError("not an outcome")

    def _change(self, argument: Any, after: Any) -> None:
        if not is_mutable(argument) or not isinstance(argument, type(after)):
            raise TypeError("not a change in place")
        if id(argument) not in self._undo:
            self._undo[id(argument)] = partial(_overwrite, argument, copy.copy(argument))
        _overwrite(argument, after)

    def _serve_callback(self, request: list[Tree]) -> list[Tree]:
        callback, (arguments, options) = _untrusted(
            lambda: (self._callbacks[request[0]], _as_call(self._codec.decode(request[1])))
        )
        try:
            return ["returned", self._codec.encode(callback(*arguments, **options))]
        except Stopped:
            raise
        except BaseException as error:
            if not isinstance(error, Exception) or isinstance(error, AssertionError | Missing):
                self._callback_failure = error  # The student's `except` must not hide it.
            kind = next(each for each in type(error).__mro__ if each.__module__ == "builtins")
            return ["raised", kind.__name__, encodable(str(error))[:MAX_MESSAGE]]

    def _refer(self, value: Any) -> Tree:
        if isinstance(value, Handle):
            return ["handle", vars(value)["_key"]]
        name = getattr(value, "__name__", "")
        if getattr(builtins, name, None) is value:
            return ["built_in", name]
        if isinstance(value, Iterator):
            return ["iterator", self._refer(lambda: list(islice(value, 1)))[1]]
        if not callable(value):
            raise NotImplementedError(
                f"a test cannot pass a {type(value).__name__} to student code"
            )
        self._callbacks.append(value)
        return ["callback", len(self._callbacks) - 1]

    async def _await(self, coroutine: Handle) -> Any:
        """asyncio accepts only a real coroutine. The student's runs when this one is awaited."""
        return self.ask("await", coroutine)

    def _resolve(self, tag: str, *parts: Any) -> Any:
        match tag, *parts:
            case "handle", int(key), "coroutine", *_:
                return self._await(Handle(self, key, None))
            case "handle", int(key), str(kind), bool(is_callable), bool(has_repr):
                name = None if has_repr else f"<{kind[:_MAX_TYPE_NAME]}>"
                handle = (CallableHandle if is_callable else Handle)(self, key, name)
                return self._handles.setdefault(key, handle)
            case "callback", int(number):
                return self._callbacks[number]
            case "argument", int(position) if position >= 0:
                return self._calls[-1][2 + position]
            case "error_class", *lineage:
                return self._mirrors.of(lineage)
            case "raised", ["error_class", *lineage], str(message), place, ["handle", *handle]:
                error = self._mirrors.of(lineage)()
                error.words = message[:MAX_MESSAGE]
                error.original = self._resolve("handle", *handle)
                if place:
                    error.place = self.program.place(*map(int, place))
                return error
        raise ValueError("not a value")


def _untrusted(read: Callable[..., Any], *arguments: Any) -> Any:
    """What makes no sense was written by student code in the Agent's place."""
    try:
        return read(*arguments)
    except Exception:
        raise Stopped("crash") from None


def _loggers() -> dict[str, logging.Logger]:
    """The root, and those whose level was set, as `caplog` and `assertLogs` do."""
    loggers: dict[str, Any] = logging.root.manager.loggerDict
    return {"": logging.root} | {
        name: each for name, each in list(loggers.items()) if getattr(each, "level", 0)
    }


def _as_event(value: Any) -> Warning | logging.LogRecord:
    match value:
        case Warning():
            return value
        case str(name), int(level), str(message):
            return logging.LogRecord(name, level, "", 0, encodable(message), None, None)
    raise ValueError("not an event")


def _as_call(value: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    arguments, options = value
    return tuple(arguments), dict(options)


def _overwrite(target: Any, source: Any) -> None:
    if isinstance(target, dict | set):
        target.clear()
        target.update(source)
    elif hasattr(target, "extend"):
        target.clear()
        target.extend(source)
    elif hasattr(target, "_update_inplace"):  # pandas has no public way.
        target._update_inplace(source)
    elif target.flags.writeable and target.size == source.size:
        target[...] = source.reshape(target.shape)
