"""One try of one test: its requests to the student's program, and what came back."""

import builtins
import copy
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import islice
from typing import Any

from grader.checks.failures import Missing, StudentError, encodable
from grader.checks.link import Link
from grader.checks.mirrors import Mirrors
from grader.checks.student import CallableHandle, Handle, name_it
from grader.sandbox.guest.definitions import MOMENTS
from grader.sandbox.stopped import Stopped
from grader.sandbox.tree import MAX_MESSAGE, MAX_PRINTED, Tree, is_mutable
from grader.sandbox.values import Codec

_MAX_NESTED_CALLBACKS = 50
_MAX_TYPE_NAME = 60


class Conversation:
    def __init__(
        self,
        link: Link,
        seconds: float,
        *,
        moment: int = 0,
        stand_ins: Mapping[str, object] | None = None,
    ) -> None:
        self.link = link
        self._seconds = seconds
        self._opening: object = (moment, dict(stand_ins or {}))
        self._codec = Codec(self._refer, self._resolve)
        self._mirrors = Mirrors()
        self._handles: dict[int, Handle] = {}
        self._callbacks: list[Callable[..., Any]] = []
        self._calls: list[tuple[Any, ...]] = []
        self._undo: dict[int, Callable[[], None]] = {}
        self._room_to_print = MAX_PRINTED
        self._callback_failure: BaseException | None = None
        self.stopped: Stopped | None = None
        self.moments: set[int] = set()
        """When the globals of the functions that it used were other than they are now."""
        self.found: dict[str, bool] = {}

    def look_up(self, name: str) -> Any:
        match self.ask("look_up", name):
            case (value, list(moments)):
                self.found[name] = True
                self.moments.update(
                    each for each in moments if type(each) is int and each in MOMENTS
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
                self.link.allow(self._seconds)
            return self._exchange(operation, *arguments)
        except Stopped as stop:
            self.stopped = stop
            self.link.close()
            raise

    def rerun(self, typed: tuple[str, ...]) -> str:
        try:
            output = self.link.rerun(typed)
        except Stopped as stop:
            self.stopped = stop
            raise
        self._opening = None
        return output

    def end(self) -> None:
        """The next student must find the test's data as the author wrote it."""
        while self._undo:
            self._undo.popitem()[1]()

    def _exchange(self, operation: str, *arguments: Any) -> Any:
        if len(self._calls) > _MAX_NESTED_CALLBACKS:
            raise Stopped("crash")
        request = [
            self._codec.encode(self._opening),
            operation,
            *self._codec.encode_each(arguments, 0),
        ]
        self._opening = None
        self._calls.append(arguments)
        try:
            answer = self.link.ask(request, self._serve_callback)
            outcome = _untrusted(self._take_in, answer, operation)
        finally:
            self._calls.pop()
        if failure := self._callback_failure:
            self._callback_failure = None
            raise failure
        if isinstance(outcome, StudentError):
            raise outcome
        return outcome

    def _take_in(self, answer: list[Tree], operation: str) -> Any:
        outcome, changed, *printed = answer
        for stream, tree in zip((sys.stdout, sys.stderr), printed, strict=True):
            if text := self._codec.decode(tree)[: self._room_to_print]:
                self._room_to_print -= len(text)
                stream.write(encodable(text))
        for position, tree in changed if operation == "call" else ():
            self._change(self._calls[-1][position], self._codec.decode(tree))
        match outcome:
            case "returned", tree:
                return self._codec.decode(tree)
            case "raised", *parts:
                return self._resolve("raised", *parts)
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

    def _resolve(self, tag: str, *parts: Any) -> Any:
        match tag, *parts:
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
                    error.place = self.link.place(*map(int, place))
                return error
        raise ValueError("not a value")


def _untrusted(read: Callable[..., Any], *arguments: Any) -> Any:
    """What makes no sense was written by student code in the Agent's place."""
    try:
        return read(*arguments)
    except Exception:
        raise Stopped("crash") from None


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
