"""Carry out the tests' requests on the student's objects.

A request is how to begin a test (in its first request), the test's logging levels, an operation's
name, and the arguments. The answer is the outcome, the arguments that changed in place, what was
printed meanwhile, and then each warning and log record.
"""

import asyncio
import builtins
import gc
import inspect
import io
import logging
import operator
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from functools import cache, cached_property, partial
from itertools import accumulate
from pathlib import Path
from types import FrameType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from grader.guest.cells import CellRunner, places_of, summary_of
from grader.guest.programs import Interpreter, MainFile, StandardInput
from grader.guest.snapshots import GlobalSnapshots
from grader.guest.tracing import Decoy, Tracer, as_numbers
from grader.wire.tree import MAX_PRINTED, OPERATORS, TooLarge, Tree, is_mutable
from grader.wire.values import Codec

_MAX_EVENTS = 100
_CACHED: Any = type(cache(len))
# Stand-ins are not looked for in what is deeper or larger, which can only be data.
_MAX_DEPTH, _MAX_ITEMS = 8, 1000
# Types that are not the student's, each with the attributes that can lead to a student's function.
_HOLDERS = {
    "function": ["__defaults__", "__kwdefaults__", "__closure__"],
    "cell": ["cell_contents"],
    "method": ["__self__"],
    "vectorize": ["pyfunc"],
}


class Agent:
    runner: CellRunner
    """Set by its owner, before a test runs the whole program."""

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
        self._input = StandardInput()
        self._call_back = call_back
        self._is_fatal = is_fatal
        self._codec = Codec(self._refer, self._resolve)
        self._one_callback_at_a_time = threading.RLock()
        self._objects: dict[int, Any] = {}
        self._bound: set[str] = set()
        self._snapshot = 0
        self._is_uncached = False
        self._tracer = Tracer(self._name_of)

    def answer(self, request: list[Tree]) -> list[Tree]:
        opening, levels, operation, *trees = request
        if opening:
            self._begin(*self._codec.decode(opening))
        arguments = self._codec.decode_each(trees, 0)
        capture = _Capture(levels)
        with nullcontext() if operation == "run" else capture:
            outcome = self._attempt(getattr(self, f"_do_{operation}"), arguments)
        changed = []
        if operation == "call":
            with suppress(Exception):  # The call may have left an argument that cannot be sent.
                changed = self._changed(trees, arguments)
        printed = [stream.getvalue() for stream in capture.streams]
        warned = [_Encoded(self._raised(each)) for each in capture.warnings]
        rest = (*printed, *warned, *capture.records)
        return [outcome, changed, *self._codec.encode_each(rest, 0)]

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

    def _begin(
        self,
        snapshot: int,
        stand_ins: dict[str, Any],
        rewound: dict[str, int],
        kept: list[str],
        handles: dict[str, int],
    ) -> None:
        """`handles` are those of `_do_functions` that the test took. The rest is an `Opening`."""
        self.definitions.restore()
        self.definitions.reused_names()
        self._objects = {key: self._namespace.get(name) for name, key in handles.items()}
        self._snapshot, self._bound, self._is_uncached = snapshot, set(), False
        self._tracer = Tracer(self._name_of)
        for name, stand_in in stand_ins.items():
            if type(stand_in) is _Callback:
                stand_in.stands_for, stand_in.original = name, self._namespace.get(name)
        for name, earlier in rewound.items():
            if callable(own := self._namespace.get(name)):
                stand_ins[name] = self.definitions.rewound(own, earlier, stand_ins)(own)
        if stand_ins:
            self._stand_in(stand_ins, kept)
        self._input.take()

    def _stand_in(self, stand_ins: dict[str, Any], kept: list[str]) -> None:
        """Wherever the student's code keeps the function, unless it is a `kept` answer too."""
        replacements = {
            id(old): new
            for name, new in stand_ins.items()
            if callable(old := self._namespace.get(name))
            and all(old is not self._namespace.get(each) for each in kept)
        }

        def replacement_of(value: Any) -> Any:
            if is_cached := _uncached(value) is not value:
                # What it remembers came from the other version of the function that it calls.
                value.cache_clear()
                self.definitions.undo.append(value.cache_clear)
            inner = value.__wrapped__ if is_cached or type(value) is staticmethod else value
            return replacements.get(id(value), replacements.get(id(inner), value))

        self._replace_everywhere(replacement_of)
        for name, stand_in in stand_ins.items():
            self._do_bind(name, stand_in)

    def _replace_everywhere(self, replacement_of: Callable[[Any], Any]) -> None:
        """In all that the student's globals lead to, until the test ends."""
        searched: dict[int, Any] = {}

        def replaced(value: Any, depth: int) -> Any:
            new = replacement_of(value)
            if new is not value or depth > _MAX_DEPTH or id(value) in searched:
                return new
            make = tuple if type(value) is tuple else getattr(type(value), "_make", None)
            if make and isinstance(value, tuple) and len(value) <= _MAX_ITEMS:
                items = [replaced(each, depth + 1) for each in value]
                return value if all(map(operator.is_, items, value)) else make(items)
            searched[id(value)] = value
            for put, key, old in self._contents(value):
                if (new := replaced(old, depth + 1)) is not old:
                    with suppress(AttributeError, TypeError):  # Not everything can be changed.
                        put(value, key, new)
                        self.definitions.undo.append(partial(put, value, key, old))
            return value

        before = dict(self._namespace)
        replaced(self._namespace, 0)
        self._bound.update(name for name in before if before[name] is not self._namespace[name])

    def _contents(self, value: Any) -> list[tuple[Callable[..., None], Any, Any]]:
        """What a value holds, each with the function and key by which it can be replaced."""
        names: list[str] = []
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            is_small = len(value) <= _MAX_ITEMS or value is self._namespace
            return [(operator.setitem, key, item) for key, item in items] if is_small else []
        if isinstance(value, partial):
            state = value.func, value.args, value.keywords, vars(value)
            return [(lambda each, _, new: each.__setstate__(new), None, state)]
        if isinstance(value, type):
            members = vars(value) if self._is_students_class(value) else {}
            return [(setattr, name, member) for name, member in members.items()]
        if type(value).__name__ in _HOLDERS:
            names = _HOLDERS[type(value).__name__]
        elif isinstance(value, ModuleType):
            names = list(vars(value)) if self._is_students(vars(value)) else []
        elif type(value) is SimpleNamespace or self._is_students_class(type(value)):
            names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
        put = object.__setattr__  # It may be frozen.
        contents = []
        for name in names:
            with suppress(Exception):  # It may be unset, and reading it can run the student's code.
                contents.append((put, name, getattr(value, name)))
        return contents

    def _is_students_class(self, kind: type) -> bool:
        module_globals = getattr(sys.modules.get(kind.__module__), "__dict__", {})
        return kind.__module__ == "__main__" or self._is_students(module_globals)

    def _is_students(self, module_globals: dict[str, Any]) -> bool:
        if module_globals is self._namespace:
            return True
        file = str(module_globals.get("__file__"))
        return file.startswith(str(self._folder)) and "site-packages" not in file

    def _name_of(self, frame: FrameType) -> str | None:
        """The name of the student's function, or of the stand-in, that a frame runs."""
        code = frame.f_code
        if code is _Callback.__call__.__code__:
            return str(frame.f_locals["self"].stands_for) or None
        if not self._is_students(frame.f_globals):
            return None
        if code.co_name == "<lambda>":
            for name, value in self._namespace.items():
                if type(value) is FunctionType and value.__code__ is code:
                    return name
        return code.co_name

    def _do_bind(self, name: str, *value: Any) -> None:
        self.definitions.bind(self._namespace, name, *value)
        self._bound.add(name)

    def _do_look_up(self, name: str) -> tuple[Any, ...]:
        """Its value and the snapshots in which its globals differ, or nothing."""
        if name not in self._namespace:
            return ()
        value = self._namespace[name]
        return value, self.definitions.snapshots_to_try(value)

    def _do_functions(self, names: list[str]) -> dict[str, int]:
        """Keys for handles that any test can use, unless the globals may have to be rewound."""
        if self.definitions.reused_names():
            return {}
        functions = {name: value for name in names if callable(value := self._namespace.get(name))}
        # An exception class does not cross as a handle.
        return {name: id(each) for name, each in functions.items() if not isinstance(each, type)}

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

    def _do_await(self, coroutine: Any) -> Any:
        return asyncio.run(coroutine)

    def _do_trace(self, function: Any, *values: Any) -> tuple[Any, ...]:
        function, tracer = self._for_tracing(function), Tracer(self._name_of)
        tracer.packages = set()
        with tracer.watching(0, {}):
            result = function(*values)
        names = [call.partition("#")[0] for call in tracer.calls]
        return result, names, list(map(tracer.returned.get, tracer.calls)), sorted(tracer.packages)

    def _do_trace_each(self, function: Any, rows: list[Any], changes: dict[str, Any]) -> list[Any]:
        function, tracer, traces = self._for_tracing(function), self._tracer, []
        for number, row in enumerate(rows):
            result = None
            with tracer.watching(number, changes), suppress(Exception):
                result = function(*row)
            outputs = {
                call: tracer.stored.get(call, each) for call, each in tracer.returned.items()
            }
            traces.append(outputs | {"": as_numbers(result)})
        return traces

    def _do_call_with_decoys(self, function: Any, row: list[float], decoys: list[float]) -> Any:
        with suppress(Exception):
            return as_numbers(self._for_tracing(function)(*map(Decoy, row, decoys)))

    def _for_tracing(self, function: Any) -> Any:
        """A call that `functools.cache` answered would not be seen."""
        self._rewind(function)
        if not self._is_uncached:
            self._is_uncached = True
            if self._has_caches:
                self._replace_everywhere(_uncached)
        return _uncached(function)

    @cached_property
    def _has_caches(self) -> bool:
        """Asking the collector once is much quicker than a search for each test."""
        return _CACHED in set(map(type, gc.get_objects()))

    def _do_apply(self, name: str, *operands: Any) -> Any:
        return getattr(operator if name in OPERATORS else builtins, name)(*operands)

    def _do_type(self, typed: bytes) -> None:
        self._input.add(typed)

    def _do_run(self, main: tuple[Any, ...], *given: Any) -> tuple[Any, ...]:
        return Interpreter(MainFile(*main), self._namespace, self.runner).run(*given)

    def _do_read(self, name: str) -> str:
        return (self._start / name).read_text("utf-8")

    def _do_write(self, name: str, text: str) -> None:
        (self._start / name).write_text(text, "utf-8")

    def _rewind(self, function: object) -> None:
        if self._snapshot:
            self.definitions.rewind(function, self._snapshot, keep=self._bound)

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


def _uncached(value: Any) -> Any:
    return value.__wrapped__ if type(value) is _CACHED else value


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
        self.stands_for = ""
        self.original: Any = None
        self._run = run
        self.__name__ = self.__qualname__ = "callback"

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if options and self.original:  # The student may have named the parameters differently.
            with suppress(TypeError, ValueError):
                bound = inspect.signature(self.original).bind(*arguments, **options)
                arguments, options = bound.args, bound.kwargs
        return self._run(self.number, arguments, options)


class _Printed(io.StringIO):
    encoding = "utf-8"

    def write(self, text: str) -> int:
        super().write(text[: MAX_PRINTED - self.tell()])
        return len(text)

    def close(self) -> None:
        """The student's code cannot take back what it printed."""


class _Capture:
    """What the student's code prints, warns and logs during one request."""

    def __init__(self, levels: list[Tree]) -> None:
        """`levels` are those of the test's loggers. It has none if it does not listen to logs."""
        self.streams = _Printed(), _Printed()
        self.warnings: list[Any] = []
        self.records: list[tuple[str, int, str]] = []
        self._levels = [(logging.getLogger(name), level) for name, level in levels]
        self._catcher = warnings.catch_warnings()

    def __enter__(self) -> None:
        self._before = sys.stdout, sys.stderr, logging.root.handlers
        sys.stdout, sys.stderr = self.streams
        self._catcher.__enter__()
        # The student's code may rely on a filter that raises, so those stay.
        errors = [each for each in warnings.filters if each[0] == "error"]
        warnings.filters = [*errors, ("always", None, Warning, None, 0)]
        warnings.showwarning = self._warn
        if self._levels:
            handler = logging.Handler()
            handler.emit = self._log  # type: ignore[method-assign]
            logging.root.handlers = [handler]
            self._swap_levels()

    def __exit__(self, *_: object) -> None:
        self._swap_levels()
        self._catcher.__exit__(None, None, None)
        sys.stdout, sys.stderr, logging.root.handlers = self._before

    def _swap_levels(self) -> None:
        for index, (logger, level) in enumerate(self._levels):
            self._levels[index] = logger, logger.level
            logger.setLevel(level)

    def _warn(self, message: Warning | str, *_: Any, **__: Any) -> None:
        if len(self.warnings) < _MAX_EVENTS:
            self.warnings.append(message)

    def _log(self, record: logging.LogRecord) -> None:
        if len(self.records) < _MAX_EVENTS:
            self.records.append((record.name, record.levelno, record.getMessage()[:MAX_PRINTED]))
