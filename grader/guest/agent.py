"""Carry out the tests' requests on the student's objects.

A request is how to begin a test (in its first request), an operation's name, and the arguments. The
answer is the outcome, the arguments that changed in place, and what was printed meanwhile.
"""

import builtins
import inspect
import io
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from itertools import accumulate
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from grader.guest.cells import places_of, summary_of
from grader.guest.snapshots import GlobalSnapshots
from grader.guest.tracing import Tracer, is_helper
from grader.wire.tree import MAX_PRINTED, OPERATORS, TooLarge, Tree, is_mutable
from grader.wire.values import Codec


class Agent:
    def __init__(
        self,
        namespace: dict[str, Any],
        folder: Path,
        call_back: Callable[[list[Tree]], list[Tree]],
        is_fatal: Callable[[BaseException], object] = lambda _: False,
    ) -> None:
        self.definitions = GlobalSnapshots(namespace)
        self._namespace = namespace
        self._folder = folder
        self._start = Path.cwd()
        self._call_back = call_back
        self._is_fatal = is_fatal
        self._codec = Codec(self._refer, self._resolve)
        self._one_callback_at_a_time = threading.RLock()
        self._objects: dict[int, Any] = {}
        self._bound: set[str] = set()
        self._moment = 0

    def answer(self, request: list[Tree]) -> list[Tree]:
        opening, operation, *trees = request
        if opening:
            self._begin(*self._codec.decode(opening))
        arguments = self._codec.decode_each(trees, 0)
        printed, warned = _Printed(), _Printed()
        with redirect_stdout(printed), redirect_stderr(warned):
            outcome = self._attempt(getattr(self, f"_do_{operation}"), arguments)
        try:
            changed = self._changed(trees, arguments) if operation == "call" else []
        except Exception:
            changed = []
        return [outcome, changed, *self._codec.encode_each((printed.text, warned.text), 0)]

    def too_large(self) -> list[Tree]:
        return [self._raised(TooLarge()), [], "", ""]

    def _attempt(self, function: Callable[..., Any], arguments: Any) -> Tree:
        try:
            return ["returned", self._codec.encode(function(*arguments))]
        except BaseException as error:
            if self._is_fatal(error):
                raise
            return self._raised(error)

    def _raised(self, error: BaseException) -> Tree:
        places = places_of(error)
        place = list(places[-1]) if places else None
        return ["raised", self._refer(type(error)), summary_of(error)[1], place, self._refer(error)]

    def _changed(self, trees: list[Tree], arguments: list[Any]) -> list[Tree]:
        return [
            [position, after]
            for position, (before, argument) in enumerate(zip(trees, arguments, strict=True))
            if is_mutable(argument) and (after := self._codec.encode(argument, 1)) != before
        ]

    def _begin(self, moment: int, stand_ins: dict[str, Any]) -> None:
        self.definitions.restore()
        self.definitions.reused_names()
        self._objects.clear()
        self._moment, self._bound = moment, set()
        if stand_ins:
            self._stand_in(stand_ins)
        sys.stdin = io.StringIO()

    def _stand_in(self, stand_ins: dict[str, Any]) -> None:
        """Under their other names too, and in the student's own modules."""
        modules = (getattr(module, "__dict__", {}) for module in list(sys.modules.values()))
        helpers = [
            each
            for each in modules
            if is_helper(each, self._folder) and each is not self._namespace
        ]
        replaced = {
            id(old): new
            for name, new in stand_ins.items()
            if callable(old := self._namespace.get(name))
        }
        for namespace in (self._namespace, *helpers):
            aliases = {
                name: replaced[id(old)] for name, old in namespace.items() if id(old) in replaced
            }
            for name, stand_in in (aliases | stand_ins).items():
                self.definitions.bind(namespace, name, stand_in)
                self._bound.add(name)

    def _do_bind(self, name: str, *value: Any) -> None:
        self.definitions.bind(self._namespace, name, *value)
        self._bound.add(name)

    def _do_look_up(self, name: str) -> tuple[Any, ...]:
        """Its value and the moments at which its globals were different, or nothing."""
        if name not in self._namespace:
            return ()
        value = self._namespace[name]
        return value, self.definitions.snapshots_to_try(value)

    def _do_names(self) -> dict[str, bool]:
        """Each with whether it can be called."""
        return {
            name: callable(value)
            for name, value in self._namespace.items()
            if not name.startswith("_") and not isinstance(value, ModuleType)
        }

    def _do_signature(self, function: Any) -> list[tuple[Any, ...]]:
        return [
            (each.name, int(each.kind), () if each.default is each.empty else (each.default,))
            for each in inspect.signature(function).parameters.values()
        ]

    def _do_definitions(self, name: str) -> list[Any]:
        return self.definitions.history.get(name, [])

    def _do_call(self, function: Any, keywords: tuple[str, ...], *values: Any) -> Any:
        self._rewind(function)
        positional = len(values) - len(keywords)
        options = dict(zip(keywords, values[positional:], strict=True))
        result = function(*values[:positional], **options)
        for position, value in enumerate(values):
            if result is value and is_mutable(value):
                return _Encoded(["argument", position])
        return result

    def _do_call_each(self, function: Any, flat: list[Any], widths: list[int]) -> list[Any]:
        self._rewind(function)
        results = []
        for end, width in zip(accumulate(widths), widths, strict=True):
            try:
                results.append(function(*flat[end - width : end]))
            except BaseException as error:
                if self._is_fatal(error):
                    raise
                results.append(_Encoded(self._raised(error)))
        return results

    def _do_trace(self, function: Any, *values: Any) -> tuple[Any, ...]:
        self._rewind(function)
        trace = Tracer(self._namespace, self._folder)
        return (
            trace.run(lambda: function(*values)),
            trace.calls,
            trace.returned,
            sorted(trace.packages),
        )

    def _do_apply(self, name: str, *operands: Any) -> Any:
        return getattr(operator if name in OPERATORS else builtins, name)(*operands)

    def _do_type(self, lines: list[str]) -> None:
        sys.stdin = io.StringIO(sys.stdin.read() + "".join(f"{line}\n" for line in lines))

    def _do_read(self, name: str) -> str:
        return (self._start / name).read_text("utf-8")

    def _do_write(self, name: str, text: str) -> None:
        (self._start / name).write_text(text, "utf-8")

    def _rewind(self, function: object) -> None:
        if self._moment:
            self.definitions.rewind(function, self._moment, keep=self._bound)

    def _refer(self, value: Any) -> Tree:
        if type(value) is _Encoded:
            return value.tree
        if type(value) is _Callback:
            return ["callback", value.number]
        if isinstance(value, type) and issubclass(value, BaseException):
            ancestors = (kind for kind in value.__mro__ if issubclass(kind, BaseException))
            return ["error_class", *(f"{kind.__module__}.{kind.__name__}" for kind in ancestors)]
        self._objects[id(value)] = value
        kind = type(value)
        has_repr = isinstance(kind.__repr__, FunctionType)
        return ["handle", id(value), kind.__name__, callable(value), has_repr]

    def _resolve(self, tag: str, key: Any) -> Any:
        if tag == "handle":
            return self._objects[key]
        if tag == "built_in":
            return getattr(builtins, key)
        callback = _Callback(key, self._run_callback)
        return _items_from(callback) if tag == "iterator" else callback

    def _run_callback(
        self, number: int, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        with self._one_callback_at_a_time:
            match self._call_back([number, self._codec.encode((arguments, options))]):
                case "returned", tree:
                    return self._codec.decode(tree)
                case _, name, message:
                    raise getattr(builtins, name)(message)


def _items_from(take: Callable[[], list[Any]]) -> Iterator[Any]:
    while items := take():
        yield from items


class _Encoded:
    """A tree that crosses as it is."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree


class _Callback:
    def __init__(self, number: int, run: Callable[..., Any]) -> None:
        self.number = number
        self._run = run
        self.__name__ = self.__qualname__ = "callback"

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._run(self.number, arguments, options)


class _Printed(io.TextIOBase):
    encoding = "utf-8"

    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._room = MAX_PRINTED

    def write(self, text: str) -> int:
        if self._room > 0:
            self._pieces.append(text[: self._room])
            self._room -= len(text)
        return len(text)

    @property
    def text(self) -> str:
        return "".join(self._pieces)
