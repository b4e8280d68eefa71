"""One side of the boundary: the objects that it has lent out, and its proxies of the other's.

The tests' side is `checks.remote.RemoteSession`, and the student's is `guest.agent.Agent`.
"""

import asyncio
import copy
import inspect
import sys
import types
from abc import ABC, abstractmethod
from argparse import Namespace
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from enum import Enum
from functools import partial, reduce
from threading import active_count
from typing import Any, TypeAlias

from grader.wire.links import LinkingCodec
from grader.wire.proxies import (
    IMMUTABLE,
    REAL_BASES,
    ClassShape,
    imitate,
    is_proxy,
    new_proxy,
    peer_of,
    real_class,
    shape_of,
)
from grader.wire.signatures import decode_hint, encode_hint
from grader.wire.tree import ORIGINAL_BUILTINS, TooLarge, Tree
from grader.wire.values import Codec

__builtins__ = ORIGINAL_BUILTINS

Patch: TypeAlias = tuple[Any, str, tuple[Any, ...]]
"""A module or class, a name, and its value there: one, or none if it is deleted."""

_NO_CHANGE = nullcontext()
_wait = asyncio.wait  # A test may patch it.
_MAX_CLASSES, _MAX_ANCESTORS, _MAX_NAME = 20_000, 100, 200
# Their module is `builtins`, which does not list them.
UNLISTED = {
    each.__qualname__: each
    for each in vars(types).values()
    if type(each) is type and each.__module__ == "builtins"
}


class Peer(ABC):
    def __init__(self, *, is_trusted: bool) -> None:
        self._is_trusted = is_trusted
        self.copier = Codec(self)
        self.forget()

    def forget(self) -> None:
        """Start again, as the other side has."""
        self.links = LinkingCodec(self, decides=self._is_trusted)
        self._lent: dict[int, Any] = {}
        self._lent_keys: dict[int, int] = {}  # By id, as is `_proxy_keys`.
        self._last_key = 0
        self._proxies: dict[int, Any] = {}
        self._proxy_keys: dict[int, int] = {}
        self._classes: dict[int, type] = {}
        self._new_shapes: list[ClassShape] = []
        self._sent_shapes: list[ClassShape] = []
        self._is_unpacking = False

    @abstractmethod
    def ask(self, operation: str, *operands: Any) -> Any:
        """Have the other side carry out one of its operations."""

    @abstractmethod
    def is_shared(self, module: str) -> bool:
        """Whether this is one of the assignment's modules of which each side has its own copy."""

    @abstractmethod
    def find_class(self, module: str, qualname: str) -> type | None:
        """This side's own copy of a library's class."""

    # What a proxy does when it is used.

    def attribute(self, proxy: Any, name: str) -> Any:
        return self.ask("getattr", proxy, name)

    def variable(self, proxy: Any, name: str) -> Any:
        """An entry of its `__dict__`."""
        return self.ask("get_var", proxy, name)

    def set_attribute(self, proxy: Any, name: str, value: object) -> None:
        self.ask("setattr", proxy, name, value)

    def special(self, proxy: Any, name: str, arguments: tuple[Any, ...], options: Any) -> Any:
        if name == "__call__":
            return self.ask("call", proxy, tuple(options), *arguments, *options.values())
        if name == "__array__":  # numpy sees to the dtype.
            arguments = ()
        if name in ("__exit__", "__aexit__"):  # A traceback leads to every frame.
            arguments = (*arguments[:2], None)
        return self.ask("special", proxy, name, *arguments)

    def missing_special(self, proxy: Any, name: str) -> Any:
        """An attribute such as `__wrapped__`, which libraries probe for and a proxy lacks."""
        raise AttributeError(name)

    def class_of(self, proxy: Any) -> type:
        return type(proxy)

    def is_same(self, proxy: Any, other: object) -> bool:
        return proxy is other

    def signature_of(self, proxy: Any) -> inspect.Signature | None:
        if (found := self.ask("signature", proxy)) is None:
            return None
        parameters = [
            inspect.Parameter(name, kind, **dict(extras)) for name, kind, extras in found[1:]
        ]
        return inspect.Signature(parameters, **dict(found[0]))

    def holds(self, value: object) -> bool:
        """Whether this stands for an object on the other side."""
        return id(value) in self._proxy_keys

    def has_lent(self, value: object) -> bool:
        return id(value) in self._lent_keys

    # Messages.

    def pack(self, values: Any, *, copies: bool = False) -> list[Tree]:
        """With `copies`, mutable values are not linked, which is quicker."""
        codec = self.copier if copies else self.links
        with self._unpatched():
            message = self.links.pack(values, codec, syncs=not self._is_unpacking)
        self._sent_shapes, self._new_shapes = self._new_shapes, []
        return [list(map(list, self._sent_shapes)), *message]

    def take_back(self) -> None:
        """The last message could not be sent."""
        self._new_shapes[:0], self._sent_shapes = self._sent_shapes, []
        self.links.take_back()

    def unpack(self, message: list[Tree]) -> list[Any]:
        shapes, *rest = message
        # Filling a set hashes its proxies, which asks the other side while links are half made.
        was_unpacking, self._is_unpacking = self._is_unpacking, True
        try:
            with self._unpatched():
                for shape in shapes:
                    self._add_class(ClassShape(*shape))
                return self.links.unpack(rest)
        finally:
            self._is_unpacking = was_unpacking

    def originals(self) -> Sequence[Patch]:
        """What would undo the patches that are in place now."""
        return ()

    def _unpatched(self) -> AbstractContextManager[object]:
        """Values cross by the real `map` or `DataFrame`, unless a thread could see the change."""
        originals = self.originals()
        return Patched(originals) if originals and active_count() == 1 else _NO_CHANGE

    # What is not plain data.

    def is_record(self, kind: type) -> bool:
        if kind is types.SimpleNamespace or kind is Namespace:
            return True
        if type(kind) is not type or not self.is_shared(kind.__module__):
            return False
        ancestors = kind.__mro__[:-1]
        is_simple = all(self.is_shared(each.__module__) for each in ancestors)
        return is_simple and not any("__slots__" in vars(each) for each in ancestors)

    def is_sentinel(self, value: object) -> bool:
        return bool(_path_of_sentinel(value))

    def refer(self, value: Any, encode_part: Callable[[Any], Tree]) -> Tree:
        if (key := self._proxy_keys.get(id(value))) is not None:
            return ["yours", key]
        if is_proxy(value) and peer_of(value) is self:
            raise NotImplementedError("this object is from before the program was started again")
        kind = type(value)
        if hint := encode_hint(value, encode_part):
            return hint
        if issubclass(kind, type):
            return ["class", self._describe(value)]
        if issubclass(kind, Enum) and self.is_shared(kind.__module__):
            return ["member", self._describe(kind), encode_part(value.value)]
        base = next((each for each in IMMUTABLE if issubclass(kind, each)), None)
        content = plain_content(value, base) if base else self.about(value)
        return ["object", self._lend(value), self._describe(kind), encode_part(content)]

    def about(self, value: Any) -> Any:
        """What the other side's `adopt` is told of an object that has no plain content."""
        return None

    def resolve(self, tree: Tree, decode_part: Callable[[Tree], Any]) -> Any:
        match tree:
            case "yours", int(key):
                return self._lent[key]
            case "hint", *_:
                return decode_hint(tree, decode_part)
            case "class", int(key) | str(key):
                return self.as_a_value(self._class(key))
            case "member", int(key), value:
                if issubclass(kind := self.as_a_value(self._class(key)), Enum):
                    return kind(decode_part(value))
            case "object", int(key), int(kind) | str(kind), content:
                if key not in self._proxies:
                    self.hold(key, self.adopt(key, self._class(kind), decode_part(content)))
                return self._proxies[key]
        raise ValueError("not a value")

    def as_a_value(self, kind: type) -> Any:
        """What stands for a class that is sent for its own sake."""
        return real if (real := real_class(kind)) and self.is_record(real) else kind

    def adopt(self, key: int, kind: type, content: Any) -> Any:
        """What stands for a new object of the other side's."""
        return new_proxy(kind, content)

    def hold(self, key: int, proxy: Any) -> None:
        self._proxies[key], self._proxy_keys[id(proxy)] = proxy, key

    def unused_proxies(self, among: Iterable[int] | None = None) -> list[int]:
        """Let go of those that nothing else holds, and return their keys."""
        # One reference is the table's, and the other is this call's.
        among = self._proxies if among is None else self._proxies.keys() & among
        keys = [key for key in among if sys.getrefcount(self._proxies[key]) <= 2]
        for key in keys:
            del self._proxy_keys[id(self._proxies.pop(key))]
        return keys

    def release(self, keys: list[int]) -> None:
        for key in keys:
            del self._lent_keys[id(self._lent.pop(key))]

    def _lend(self, value: Any) -> int:
        if (key := self._lent_keys.get(id(value))) is None:
            key = self._last_key = self._lent_keys[id(value)] = self._last_key + 1
            self._lent[key] = value
        return key

    def _describe(self, kind: type) -> int | str:
        if REAL_BASES.get(kind.__name__) is kind:
            return kind.__name__
        if self.holds(kind):  # Its own side would not know it as a base.
            return "object"
        if not self.has_lent(kind):
            bases = [self._describe(each) for each in kind.__bases__]
            self._new_shapes.append(shape_of(kind, self._lend(kind), bases))
        return self._lend(kind)

    def _class(self, key: int | str) -> type:
        return REAL_BASES[key] if isinstance(key, str) else self._classes[key]

    def _add_class(self, shape: ClassShape) -> None:
        bases = [self._class(key) for key in shape.bases]
        ancestors = {each for base in bases for each in base.__mro__}
        names = shape.module + shape.qualname
        if len(self._classes) > _MAX_CLASSES or len(ancestors) > _MAX_ANCESTORS:
            raise TooLarge
        if shape.key in self._classes or not names.isprintable():
            raise ValueError("not a new class")
        shape = shape._replace(module=shape.module[:_MAX_NAME], qualname=shape.qualname[:_MAX_NAME])
        find = partial(self.find_class, shape.module, shape.qualname)
        members = {"__peer__": self, "__find_real__": staticmethod(find)}
        kind = self._classes[shape.key] = self.imitate(shape, bases, members)
        self._proxy_keys[id(kind)] = shape.key

    def imitate(self, shape: ClassShape, bases: list[type], members: dict[str, Any]) -> type:
        """The imitation of a library's exception derives from the real one, for `except`."""
        if (shape.module, shape.qualname) == ("builtins", "module"):
            return imitate(shape, [types.ModuleType], members)
        is_error = shape.qualname == "BaseException" or any(map(_is_error, bases))
        real = self.find_class(shape.module, shape.qualname) if is_error else None
        if type(real) is type and _is_error(real):
            try:
                return imitate(shape, [*bases, real], dict(members))
            except TypeError:  # Python cannot put these in one order.
                pass
        return imitate(shape, bases, members)


class Patched:
    """Within its block these are in place. It gives the patches that would undo them."""

    def __init__(self, patches: Sequence[Patch]) -> None:
        self._patches = patches

    def __enter__(self) -> list[Patch]:
        self._undo = [_put(*each) for each in self._patches][::-1]
        return self._undo

    def __exit__(self, *_: object) -> None:
        for each in self._undo:
            _put(*each)


def _put(owner: Any, name: str, value: tuple[Any, ...]) -> Patch:
    before = (vars(owner)[name],) if name in vars(owner) else ()
    if value or before:
        setattr(owner, name, *value) if value else delattr(owner, name)
    return owner, name, before


def _is_error(kind: type) -> bool:
    return type.__subclasscheck__(BaseException, kind)


def plain_content(value: Any, base: Any) -> Any:
    """Read through the base's own methods, so that a subclass cannot pose as another value."""
    if base in (tuple, frozenset, list, set, dict):
        return base(dict.items(value) if base is dict else base.__iter__(value))
    return base.__getnewargs__(value)[0] if base is not complex else complex.__add__(value, 0)


def look_up(module: str, qualname: str) -> Any:
    """In a module that is loaded already. Raises KeyError if it is not there."""
    if module == "builtins" and qualname in UNLISTED:
        return UNLISTED[qualname]
    if is_proxy(found := sys.modules[module]):
        raise KeyError(module)
    return reduce(lambda owner, name: vars(owner)[name], filter(None, qualname.split(".")), found)


def import_path(value: Any) -> tuple[str, str] | None:
    """The module and the name under which this very module, class or function is found."""
    if is_proxy(value):
        return None
    if isinstance(value, types.ModuleType):
        return (value.__name__, "") if sys.modules.get(value.__name__) is value else None
    if not callable(value):
        return _path_of_sentinel(value)
    module = getattr(value, "__module__", None) or type(value).__module__
    for attribute in ("__qualname__", "__name__"):
        try:
            if look_up(module, name := getattr(value, attribute)) is value:
                return module, name
        except (AttributeError, KeyError, TypeError):
            continue
    return None


def _path_of_sentinel(value: Any) -> tuple[str, str] | None:
    """For an object such as `dataclasses.MISSING`, which has nothing to it but its identity."""
    kind = type(value)
    if kind is ORIGINAL_BUILTINS.get("sentinel"):  # From Python 3.15 on.
        return value.__module__, value.__name__
    if kind.__bases__ != (object,) or not kind.__dictoffset__ or kind.__module__ == "builtins":
        return None
    if kind.__init__ is not object.__init__ or is_proxy(module := sys.modules.get(kind.__module__)):
        return None
    names = (name for name, each in getattr(module, "__dict__", {}).items() if each is value)
    return next(((kind.__module__, name) for name in names), None)


# The operations that each side carries out for the other.


def _call(function: Any, keywords: tuple[str, ...], *values: Any) -> Any:
    positional = len(values) - len(keywords)
    return function(*values[:positional], **dict(zip(keywords, values[positional:], strict=True)))


def _special(target: Any, name: str, *arguments: Any) -> Any:
    if issubclass(type(target), type) and name == "__getitem__":
        return target[arguments[0]]
    if name in ("__exit__", "__aexit__") and arguments[1] is not None:
        try:  # It gets a traceback, and is the error that `raise` and `sys.exc_info` know.
            raise arguments[1]
        except BaseException as error:
            return _method(target, name)(type(error), error, error.__traceback__)
    return _method(target, name)(*arguments)


def _method(target: Any, name: str) -> Any:
    """As Python finds it: on the class, and without the help of its metaclass."""
    method = next(vars(each)[name] for each in type(target).__mro__ if name in vars(each))
    bind = getattr(type(method), "__get__", None)
    return bind(method, target, type(target)) if bind else method


def _signature(function: Any) -> tuple[Any, ...] | None:
    def given(source: Any, *names: str) -> tuple[Any, ...]:
        pairs = ((name, getattr(source, name)) for name in names)
        return tuple(pair for pair in pairs if pair[1] is not source.empty)

    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        return None
    return given(signature, "return_annotation"), *(
        (each.name, int(each.kind), given(each, "default", "annotation"))
        for each in signature.parameters.values()
    )


def _set_var(target: Any, name: str, *value: Any) -> None:
    vars(target).__setitem__(name, *value) if value else vars(target).pop(name)


_idle_loops: list[asyncio.AbstractEventLoop] = []


def start_task(awaitable: Awaitable[Any]) -> asyncio.Future[Any]:
    # A loop is used again, since a task or a lock may outlive one call.
    if not _idle_loops:
        _idle_loops.append(asyncio.new_event_loop())
    return asyncio.ensure_future(awaitable, loop=_idle_loops[-1])


def advance_task(task: Any, seconds: float | None, is_cancelled: bool = False) -> tuple[Any, ...]:
    """Run its loop for a while, even from inside another coroutine. Empty until it has a result."""
    if is_cancelled:
        task.cancel()
    loop, outer = task.get_loop(), asyncio.events._get_running_loop()
    if not task.done():
        _idle_loops.remove(loop)
        # Since Python 3.14, a thread has one current task for all of its loops.
        if current := outer and asyncio.current_task(outer):
            asyncio.tasks._leave_task(outer, current)
        asyncio.events._set_running_loop(None)
        try:
            loop.run_until_complete(_wait([task], timeout=seconds))
        finally:
            asyncio.events._set_running_loop(outer)
            if outer and current:
                asyncio.tasks._enter_task(outer, current)
            _idle_loops.append(loop)
    return (task.result(),) if task.done() else ()


OPERATIONS: dict[str, Callable[..., Any]] = {
    "getattr": getattr,
    "setattr": setattr,
    "delattr": delattr,
    "copy": lambda target, is_deep: (copy.deepcopy if is_deep else copy.copy)(target),
    "dir": lambda target: tuple(dir(target)),
    "get_var": lambda target, name: vars(target)[name],
    "set_var": _set_var,
    "var_names": lambda target: tuple(vars(target)),
    "call": _call,
    "special": _special,
    "signature": _signature,
    "await": lambda awaitable: advance_task(start_task(awaitable), None)[0],
}
