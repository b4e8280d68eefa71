"""Carry out the tests' requests on the student's objects.

A request is how to begin a test (in its first request), the test's logging levels, the objects that
it has let go of, an operation's name, whether its values are mere copies, and then its values: the
stand-ins, changes to the surroundings, and the operands. An answer's values are what was printed,
warned and logged meanwhile, how the operation ended, and its result or error.
"""

import gc
import inspect
import io
import os
import sys
import threading
from abc import ABCMeta
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import field, make_dataclass
from itertools import accumulate
from pathlib import Path
from types import CoroutineType, FunctionType, MethodType, ModuleType, new_class
from typing import Any

from grader.guest.capture import Capture
from grader.guest.cells import CellRunner, summary_of
from grader.guest.modules import StudentFiles
from grader.guest.observations import OBSERVATIONS
from grader.guest.programs import Interpreter, MainFile, StandardInput
from grader.guest.snapshots import GlobalSnapshots
from grader.guest.stand_ins import Replacer, StandIn
from grader.guest.tracing import Tracer
from grader.wire.peer import (
    OPERATIONS,
    Patch,
    Patched,
    Peer,
    advance_task,
    import_path,
    look_up,
    start_task,
)
from grader.wire.proxies import (
    FORWARDED,
    UNCHANGEABLE,
    ClassShape,
    essentials_of,
    is_proxy,
    real_class,
)
from grader.wire.signatures import function_like
from grader.wire.tensors import show_small_leaves
from grader.wire.tree import MAX_PRINTED, ORIGINAL_BUILTINS, StackRoom, TooLarge, Tree

__builtins__ = ORIGINAL_BUILTINS

_ABSENT = object()


class Agent(Peer):
    runner: CellRunner
    """Set by its owner, before a test runs the whole program."""

    def __init__(
        self,
        namespace: dict[str, Any],
        folder: Path,
        call_back: Callable[[list[Tree]], list[Tree]],
        is_fatal: Callable[[BaseException], object] = lambda _: False,
    ) -> None:
        super().__init__(is_trusted=False)
        show_small_leaves()
        self.definitions = GlobalSnapshots(namespace)
        self.is_testing = False
        self._namespace, self._files = namespace, StudentFiles(namespace, folder)
        self._start = Path.cwd()
        self._input, self._capture = StandardInput(), Capture()
        self._call_back, self._is_fatal = call_back, is_fatal
        # Whoever holds it may use the channel. It is free only while an operation runs.
        self._turn = threading.RLock()
        self._turn.acquire()
        self._begin_test({}, 0, {}, [])

    def forget(self) -> None:
        super().forget()
        self._shared: list[str] = []
        self._poses: dict[int, type] = {}
        self._behind_functions: dict[int, Any] = {}
        self._kept_here: dict[tuple[int, str], Any] = {}
        self._patches: tuple[Patch, ...] = ()
        self._undo_patches: list[Patch] = []
        self._originals: dict[tuple[int, str], Any] = {}

    def answer(self, request: list[Tree]) -> list[Tree]:
        opening, levels, released, operation, copies, message = request
        if opening:
            self._end_test(*opening[:3])
        with self._capture.listening(levels) if operation != "run" else nullcontext():
            try:
                stand_ins, surroundings, *operands = self.unpack(message)
                self.release(released)
                if opening:
                    self._begin_test(dict(stand_ins), *opening[3:])
                if surroundings:
                    self._surround(*surroundings)
                with self._testing(operation):
                    result = self._operation(operation)(*operands)
                # A copy of a tuple or a text would not be the one that the test gave.
                same = (at for at, each in enumerate(operands) if each is result and at > 1)
                position = next(same, None) if operation == "call" else None
                outcome = ("returned", result) if position is None else ("operand", position)
                return self._answer(*outcome, copies=copies)
            except BaseException as error:
                if self._is_fatal(error):
                    raise
                return self._answer("raised", error)

    def too_large(self) -> list[Tree]:
        self.take_back()
        return self._answer("raised", TooLarge())

    def _answer(self, how: str, value: Any, *, copies: bool = False) -> list[Tree]:
        if type(value) is TooLarge:  # A student is not to read the name of a class of ours.
            value = OverflowError(str(value))
        return self.pack((self._capture.take(), how, value), copies=copies)

    def _operation(self, name: str) -> Callable[..., Any]:
        return getattr(self, f"_do_{name}", None) or OBSERVATIONS.get(name) or OPERATIONS[name]

    def ask(self, operation: str, *operands: Any) -> Any:
        """The student's code is using one of the test's objects."""
        callers = self._files.callers(inspect.currentframe())
        with self._turn, StackRoom():
            request = self.pack((self._capture.take(), callers, operation, *operands))
            try:
                reply = self._call_back(request)
            except TooLarge:
                self.take_back()
                raise
            how, value = self.unpack(reply)
        try:
            if how == "raised":
                raise value
            return value
        finally:
            del value  # An error's traceback has this frame, and a cycle would keep both.

    # How the test's objects look from here.

    def is_shared(self, module: str) -> bool:
        return module in self._shared

    def find_class(self, module: str, qualname: str) -> type | None:
        with suppress(KeyError, TypeError):
            if isinstance(found := look_up(module, qualname), type):
                return found
        return None

    def resolve(self, tree: Tree, decode_part: Callable[[Tree], Any]) -> Any:
        match tree:
            case "import", module, qualname:
                return self._files.import_library(module, qualname, self._originals)
            case "made", maker, *parts:
                return decode_part(maker)(*map(decode_part, parts))
        return super().resolve(tree, decode_part)

    def adopt(self, key: int, kind: type, content: Any) -> Any:
        real = real_class(kind)
        if issubclass(kind, BaseException):
            words, arguments, attributes, essentials = content
            with suppress(Exception):
                if real and str(error := real(*arguments)) == words:
                    vars(error).update(attributes)
                    return error
            error = super().adopt(key, kind, essentials)
            error.__words__ = words
            return error
        proxy = super().adopt(key, kind, content)
        if real is FunctionType:
            self.hold(key, proxy)
            self._behind_functions[key] = proxy
            return function_like(content, proxy)
        if isinstance(content, type):
            self._poses[id(proxy)] = content
        return proxy

    def attribute(self, proxy: Any, name: str) -> Any:
        found = self._kept_here.get((id(proxy), name), _ABSENT)
        return super().attribute(proxy, name) if found is _ABSENT else found

    def variable(self, proxy: Any, name: str) -> Any:
        """`isinstance(x, Iterable)` reads a class's special methods, which the test keeps."""
        if name in FORWARDED and issubclass(type(proxy), type):
            return type.__getattribute__(proxy, "__dict__")[name]
        return super().variable(proxy, name)

    def set_attribute(self, proxy: Any, name: str, value: object) -> None:
        """A change that the test must not see, as to a method, holds for the student's code."""
        try:
            super().set_attribute(proxy, name, value)
        except AttributeError as error:
            if error.args != (UNCHANGEABLE,):
                raise
            self._kept_here[id(proxy), name] = value

    def missing_special(self, proxy: Any, name: str) -> Any:
        """What `dataclasses`, or a library such as scikit-learn, looks for on the test's object."""
        if name == "__dataclass_fields__" and (fields := self.ask("fields", proxy)):
            like = [(each, Any, field(init=is_given)) for each, is_given in fields]
            return getattr(make_dataclass("Like", like), name)
        kind = type if issubclass(type(proxy), type) else self._library_class(proxy)
        if kind is MethodType and name == "__func__":
            return lambda _, /, *arguments, **options: proxy(*arguments, **options)
        if kind is MethodType and name in ("__code__", "__defaults__", "__kwdefaults__"):
            return getattr(function_like(self.ask("outline", proxy), proxy), name)
        member = None if is_proxy(kind) else getattr(kind, name, None)
        if not isinstance(member, FunctionType | property):
            raise AttributeError(name)
        return member.__get__(proxy)  # The library's own, which works through the proxy.

    def imitate(self, shape: ClassShape, bases: list[type], members: dict[str, Any]) -> type:
        """pandas asks a stream's very type whether it is for text."""
        kind = super().imitate(shape, bases, members)
        if shape.module == "_io" and shape.qualname in ("StringIO", "TextIOWrapper"):
            io.TextIOBase.register(kind)
        return kind

    def class_of(self, proxy: Any) -> type:
        """So that `isinstance` knows a test's StringIO, or its mock of the student's class."""
        kind = self._library_class(proxy)
        is_derived = id(proxy) not in self._poses and not real_class(type(proxy))
        if is_derived and type(kind) is ABCMeta:  # It can be told, and `__class__` keeps its name.
            return kind.register(type(proxy))
        return kind

    def _library_class(self, proxy: Any) -> type:
        classes = filter(None, map(real_class, type(proxy).__mro__))
        return self._poses.get(id(proxy)) or next(classes, type(proxy))

    def special(self, proxy: Any, name: str, arguments: tuple[Any, ...], options: Any) -> Any:
        if name == "__call__" and (real := real_class(proxy)):
            return real(*arguments, **options)
        return super().special(proxy, name, arguments, options)

    def subclass(self, name: str, bases: tuple[type, ...], members: Any, options: Any) -> Any:
        own = (self.ask("copy_class", each) if is_proxy(each) else each for each in bases)
        return self._do_subclass(name, tuple(own), tuple(members.items()), (*options.items(),))

    def about(self, value: Any) -> Any:
        if isinstance(value, BaseException):
            try:
                words = str(value)[:MAX_PRINTED]
            except Exception:
                words = ""
            return words, summary_of(value)[1], self._files.place_of(value), essentials_of(value)
        is_named = isinstance(value, ModuleType | CoroutineType)
        return str(getattr(value, "__name__", "")) if is_named else None

    # Setting the scene for a test.

    def _end_test(self, is_new: bool, shared: list[str], undoes: bool) -> None:
        if is_new:
            self.forget()
        self._shared = shared
        self._capture.hear_descriptors(False)
        if undoes:
            self.links.end_all()
            self.definitions.restore()
            self.definitions.reused_names()
            self._input.take()
            if (pyplot := sys.modules.get("matplotlib.pyplot")) and "GRADER_SCRATCH" in os.environ:
                pyplot.close("all")
        self.links.renew_credit()

    def _begin_test(
        self, stand_ins: dict[str, Any], snapshot: int, rewound: dict[str, int], kept: list[str]
    ) -> None:
        """The last three are as in an `Opening`."""
        self._snapshot, self._replacer = snapshot, Replacer(self.definitions, self._files)
        self._tracer = Tracer(self._replacer)
        for name, stand_in in stand_ins.items():
            if self.holds(stand_in) and callable(stand_in):
                stand_ins[name] = StandIn(name, stand_in, self._namespace.get(name))
        for name, earlier in rewound.items():
            if callable(own := self._namespace.get(name)):
                stand_ins[name] = self.definitions.rewound(own, earlier, stand_ins)(own)
        if stand_ins:
            self._replacer.stand_in(stand_ins, kept)
        elif snapshot:
            self._replacer.forget_memos()

    def _surround(self, patches: Any, environment: Any, settings: Any) -> None:
        """As in `checks.surroundings`."""
        self._patches = patches
        for name, value in environment:
            os.environ.pop(name, None) if value is None else os.environ.update({name: value})
        for setter, value in settings:
            setter(value)

    @contextmanager
    def _testing(self, operation: str) -> Iterator[None]:
        """The test's patches are in place, and the student's threads may call back."""
        for owner, name, _ in self._patches:
            self._originals.setdefault((id(owner), name), getattr(owner, name, None))
        outer = self._undo_patches
        with Patched(self._patches) as undo:
            self._undo_patches = undo + outer
            was_testing, self.is_testing = self.is_testing, operation != "run"
            self._turn.release()
            try:
                yield
            finally:
                self._turn.acquire()
                self.is_testing, self._undo_patches = was_testing, outer

    def originals(self) -> list[Patch]:
        return self._undo_patches

    # The operations that only this side has.

    _do_start_task, _do_advance_task = staticmethod(start_task), staticmethod(advance_task)

    def _do_hear_descriptors(self) -> None:
        self._capture.hear_descriptors(True)

    def _do_free_unused(self, keys: tuple[int, ...], collects: bool) -> tuple[int, ...]:
        """Those of these proxies that nothing holds. A function goes before the proxy it calls."""
        if collects:
            gc.collect()
        for key in self.unused_proxies(self._behind_functions.keys() & keys):
            self._proxies[key] = self._behind_functions.pop(key)
        noted = {*self._poses, *(owner for owner, _ in self._kept_here)}
        return tuple(self.unused_proxies(k for k in keys if id(self._proxies.get(k)) not in noted))

    def _do_import(self, *how: Any) -> ModuleType:
        return self._files.import_own(*how)

    def _do_exported(self, module: ModuleType, private: bool) -> tuple[str, ...]:
        names = (name for name in vars(module) if not name.startswith("__" if private else "_"))
        return tuple(names if private else vars(module).get("__all__", names))

    def _do_library_path(self, value: Any) -> tuple[str, str] | None:
        if not (path := import_path(value)):
            return None
        is_given = self.is_shared(path[0]) and self.is_sentinel(value)
        return path if is_given or not self._files.owns(vars(sys.modules[path[0]])) else None

    def _do_call(self, function: Any, *rest: Any) -> Any:
        self._rewind(function)
        return OPERATIONS["call"](function, *rest)

    def _do_call_library(self, function: Any, *rest: Any) -> Any:
        is_given = self.is_shared(getattr(function, "__module__", ""))
        if not is_given and self._files.has_replaced(function):
            raise RuntimeError("your code has replaced a library's function that this test uses")
        return OPERATIONS["call"](function, *rest)

    def _do_evaluate(self, how: str, source: Any, names: Any, scope: Any) -> tuple[Any, ...]:
        """Its value, and the names that it set. `scope` is the test's own dict, if it gave one."""
        scope = dict(names) if scope is None else scope
        before = dict(scope)
        try:
            value = ORIGINAL_BUILTINS[how](source, scope)
        finally:
            scope.pop("__builtins__", None)
        return value, tuple(
            pair for pair in scope.items() if before.get(pair[0], scope) is not pair[1]
        )

    def _do_subclass(self, name: str, bases: Any, members: Any, options: Any) -> type:
        def fill(namespace: dict[str, Any]) -> None:
            for key, member in members:
                namespace[key] = member

        return new_class(name, bases, dict(options), fill)

    def _do_bind(self, name: str, *value: Any) -> None:
        self._replacer.bind(name, *value)

    def _do_look_up(self, name: str) -> tuple[Any, ...]:
        """Its value and the snapshots in which its globals differ, or nothing."""
        if name not in self._namespace:
            return ()
        value = self._namespace[name]
        return value, tuple(self.definitions.snapshots_to_try(value))

    def _do_functions(self, names: list[str]) -> dict[str, Any]:
        """Those that any test can use, unless the globals may have to be rewound."""
        if self.definitions.reused_names():
            return {}
        return {name: value for name in names if callable(value := self._namespace.get(name))}

    def _do_names(self) -> dict[str, bool]:
        """Each with whether it can be called."""
        return {
            name: callable(value)
            for name, value in self._namespace.items()
            if not name.startswith("_") and not isinstance(value, ModuleType)
        }

    def _do_all_names(self) -> tuple[str, ...]:
        return tuple(self._namespace)

    def _do_definitions(self, name: str) -> list[Any]:
        return self.definitions.history.get(name, [])

    def _do_call_each(self, function: Any, flat: list[Any], widths: list[int]) -> list[Any]:
        self._rewind(function)
        results = []
        for end, width in zip(accumulate(widths), widths, strict=True):
            try:
                results.append(function(*flat[end - width : end]))
            except BaseException as error:
                if self._is_fatal(error):
                    raise
                results.append(error)
        return results

    def _do_trace(self, how: str, function: Any, *rest: Any) -> Any:
        self._rewind(function)
        return getattr(self._tracer, how)(function, *rest)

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
            self.definitions.rewind(function, self._snapshot, keep=self._replacer.changed)
