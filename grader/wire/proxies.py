"""Stand-ins for the objects and classes that stay on the other side.

Each class over there has a class here, with the same name, ancestry and special methods. So `type`,
`isinstance`, `callable` and Python's own error messages are right with no further help. A proxy
of an instance of a built-in type's subclass, such as a named tuple, also holds its plain content.
"""

import builtins
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, MutableMapping, Sequence
from types import MethodType, ModuleType
from typing import Any, NamedTuple

from grader.wire.tree import ORIGINAL_BUILTINS

__builtins__ = ORIGINAL_BUILTINS


def _special(names: str) -> frozenset[str]:
    return frozenset(f"__{name}__" for name in names.split())


_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
ARITHMETIC = _special(" ".join(f"{name} r{name} i{name}" for name in _OPERATORS.split()))
COMPARISONS = _special("eq ne lt le gt ge")
# Never `__reduce__` or `__array_interface__`, which would choose what is called or read here.
FORWARDED = (
    ARITHMETIC
    | COMPARISONS
    | _special(
        "call repr str bytes format hash bool len iter next reversed contains getitem setitem "
        "delitem missing int float complex index round trunc floor ceil neg pos abs invert enter "
        "exit aenter aexit await aiter anext get set delete set_name fspath array length_hint"
    )
)
# Libraries probe for special attributes, and must not take the other side's word for any but these.
_DESCRIPTIVE = _special("doc name qualname module annotations slots members all init match_args")
_DESCRIPTIVE |= {"__post_init__"}
_OF_THE_IMPORT_SYSTEM = _special("name spec loader package path file cached warningregistry")
_OF_EXCEPTIONS = _special("traceback context cause suppress_context notes dict words")
_OF_EXCEPTIONS |= {"with_traceback", "add_note"}
# The checker also runs on Python 3.10, which has none.
_EXCEPTION_GROUP: Any = getattr(builtins, "BaseExceptionGroup", ())

UNCHANGEABLE = "this attribute of the test's object cannot be changed"
IMMUTABLE: tuple[type, ...] = (int, float, complex, str, bytes, tuple, frozenset)
REAL_BASES = {each.__name__: each for each in (object, *IMMUTABLE, list, dict, set, deque)}
# Bases that make `match` take a proxy for a sequence or a mapping, by CPython's flag for each.
_PATTERNS: dict[int, type] = {
    1 << 5: Sequence.register(type("Sequence", (), {})),
    1 << 6: Mapping.register(type("Mapping", (), {})),
}


class ClassShape(NamedTuple):
    """What the other side needs in order to imitate a class."""

    key: int
    module: str
    qualname: str
    bases: list[int | str]
    """The key of a class described earlier, or the name of one of REAL_BASES."""
    specials: list[str]
    disabled: list[str]
    """Special names that it sets to None."""
    is_container: bool
    """Whether the class itself can be iterated over, as an enum can."""
    pattern: int
    """The flag by which `match` knows its instances for sequences or mappings, or 0."""


def is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")


def is_proxy(value: object) -> bool:
    return issubclass(type(value), (Handle, ProxyClass))


def peer_of(proxy: Any) -> Any:
    return _of_class(proxy if issubclass(type(proxy), type) else type(proxy), "__peer__")


_of_class: Any = type.__getattribute__


def _get(proxy: Any, name: str, get_locally: Callable[[Any, str], Any]) -> Any:
    if is_special(name):
        if name == "__dict__":
            return RemoteVars(proxy)
        if name == "__signature__" and callable(proxy):
            return peer_of(proxy).signature_of(proxy)
        if name not in _DESCRIPTIVE:
            try:
                return get_locally(proxy, name)
            except AttributeError:
                return peer_of(proxy).missing_special(proxy, name)
    return peer_of(proxy).attribute(proxy, name)


def _set(proxy: Any, name: str, value: object) -> None:
    peer_of(proxy).set_attribute(proxy, name, value)


def _delete(proxy: Any, name: str) -> None:
    peer_of(proxy).ask("delattr", proxy, name)


def _forwarding(name: str) -> Callable[..., Any]:
    def method(self: Any, /, *arguments: Any, **options: Any) -> Any:
        return peer_of(self).special(self, name, arguments, options)

    return method


def _await(self: Any) -> Generator[None, None, Any]:
    yield from ()
    return peer_of(self).ask("await", self)


def _bind(function: Any, instance: object, _: object = None) -> Any:
    return function if instance is None else MethodType(function, instance)


_FORWARDERS: dict[str, Any] = {name: _forwarding(name) for name in FORWARDED}
_FORWARDERS["__await__"] = _await


class Handle:
    """An object on the other side."""

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return peer_of(self).class_of(self)
        if name == "__copy__":  # `copy` finds it on the class. `itertools.tee` must not find it.
            raise AttributeError(name)
        return _get(self, name, object.__getattribute__)

    def __eq__(self, other: object) -> Any:
        is_equal = super().__eq__(other)
        return (is_equal is NotImplemented and peer_of(self).is_same(self, other)) or is_equal

    def __hash__(self) -> int:
        return super().__hash__()

    def __dir__(self) -> list[str]:
        return list(peer_of(self).ask("dir", self))

    def __copy__(self) -> Any:
        return peer_of(self).ask("copy", self, False)

    def __deepcopy__(self, _: object) -> Any:
        return peer_of(self).ask("copy", self, True)

    def __reduce_ex__(self, _: object) -> Any:
        raise TypeError(f"cannot pickle {type(self).__name__!r} object")

    __setattr__, __delattr__, __repr__ = _set, _delete, _FORWARDERS["__repr__"]


class ModuleHandle(Handle):
    """It can stand in `sys.modules`, and keeps what the import system notes on it."""

    def __getattribute__(self, name: str) -> Any:
        get = object.__getattribute__ if name in _OF_THE_IMPORT_SYSTEM else Handle.__getattribute__
        return get(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        (ModuleType.__setattr__ if name in _OF_THE_IMPORT_SYSTEM else _set)(self, name, value)


class ErrorHandle(Handle):
    """It can be raised. What is noted on it on its way up, which may be secret, stays here."""

    def __getattribute__(self, name: str) -> Any:
        is_local = name in _OF_EXCEPTIONS or name in object.__getattribute__(self, "__dict__")
        return (object.__getattribute__ if is_local else Handle.__getattribute__)(self, name)

    def __str__(self) -> str:
        return str(self.__words__)

    __setattr__ = BaseException.__setattr__  # type: ignore[assignment]


class ClassBody(dict[str, Any]):
    """It keeps every assignment, since a metaclass may care that a name was defined twice."""

    def __init__(self) -> None:
        self.assignments: list[tuple[str, Any]] = []

    def __setitem__(self, name: str, value: object) -> None:
        self.assignments.append((name, value))
        super().__setitem__(name, value)


class ProxyClass(type):
    """The class of the classes that stand for those on the other side."""

    def __new__(cls, name: str, bases: tuple[type, ...], members: Any, **options: Any) -> Any:
        """Only a `class` statement comes here. The subclass is made where its base is."""
        base = next(each for each in bases if is_proxy(each))
        return peer_of(base).subclass(name, bases, members, options)

    @classmethod
    def __prepare__(cls, *_: object, **__: object) -> "ClassBody":
        return ClassBody()

    def __init__(cls, *_: object, **__: object) -> None:
        pass

    def __getattribute__(cls, name: str) -> Any:
        if name in ("__module__", "__name__", "__qualname__"):
            return _of_class(cls, name)
        return _get(cls, name, _of_class)

    def __instancecheck__(cls, value: object) -> bool:
        return type.__subclasscheck__(cls, type(value)) or cls.__subclasscheck__(type(value))

    def __subclasscheck__(cls, kind: type) -> bool:
        if type.__subclasscheck__(cls, kind):
            return True
        return bool((real := real_class(cls)) and issubclass(real_class(kind) or kind, real))

    def __eq__(cls, other: object) -> bool:
        return cls is other or (other is not None and real_class(cls) is other)

    def __hash__(cls) -> int:
        is_error = type.__subclasscheck__(BaseException, cls)
        return type.__hash__((is_error and real_class(cls)) or cls)

    def __bool__(cls) -> bool:
        return True

    def __dir__(cls) -> list[str]:
        return list(peer_of(cls).ask("dir", cls))

    __call__, __getitem__ = _FORWARDERS["__call__"], _FORWARDERS["__getitem__"]
    __setattr__, __delattr__ = _set, _delete


class ContainerClass(ProxyClass):
    __iter__, __reversed__ = _FORWARDERS["__iter__"], _FORWARDERS["__reversed__"]
    __len__, __contains__ = _FORWARDERS["__len__"], _FORWARDERS["__contains__"]


# As a failure names the type of a class.
ProxyClass.__name__ = ContainerClass.__name__ = "type"


class RemoteVars(MutableMapping[str, Any]):
    """A proxy's `__dict__`, read one entry at a time, since a module's may hold anything."""

    def __init__(self, proxy: Any) -> None:
        self.proxy, self._ask = proxy, peer_of(proxy).ask

    def __getitem__(self, name: str) -> Any:
        return peer_of(self.proxy).variable(self.proxy, name)

    def __setitem__(self, name: str, value: object) -> None:
        self._ask("set_var", self.proxy, name, value)

    def __delitem__(self, name: str) -> None:
        self._ask("set_var", self.proxy, name)

    def __contains__(self, name: object) -> bool:
        if name in FORWARDED and issubclass(type(self.proxy), type):  # Abstract classes ask this.
            return name in _of_class(self.proxy, "__dict__")
        return super().__contains__(name)

    def __iter__(self) -> Iterator[str]:
        return iter(list(self._ask("var_names", self.proxy)))

    def __len__(self) -> int:
        return len(list(iter(self)))


def real_class(kind: Any) -> type | None:
    """For a proxy of a library's class, that class as this side has it."""
    if type(kind) not in (ProxyClass, ContainerClass):
        return None
    found: type | None = _of_class(kind, "__find_real__")()
    return found


def shape_of(kind: type, key: int, bases: list[int | str]) -> ClassShape:
    members = vars(kind)
    names = sorted(FORWARDED.intersection(members))
    disabled = [name for name in (*names, "__array_ufunc__") if members.get(name, kind) is None]
    specials = [name for name in names if name not in disabled]
    module = kind.__module__ if isinstance(kind.__module__, str) else ""
    is_container = hasattr(type(kind), "__iter__")
    pattern = next((flag for flag in _PATTERNS if kind.__flags__ & flag), 0)
    name = kind.__qualname__
    return ClassShape(key, module, name, bases, specials, disabled, is_container, pattern)


def imitate(shape: ClassShape, bases: list[type], members: dict[str, Any]) -> type:
    """`members` must have `__peer__` and `__find_real__`."""

    def derives_from(kind: type) -> bool:
        return any(type.__subclasscheck__(kind, base) for base in bases)

    own: dict[str, Any] = {name: _FORWARDERS[name] for name in shape.specials}
    own |= {name: None for name in shape.disabled if name in (*FORWARDED, "__array_ufunc__")}
    if (shape.module, shape.qualname) == ("builtins", "function"):
        own["__get__"] = _bind
    if "__hash__" in shape.disabled and any(map(derives_from, IMMUTABLE)):
        own["__hash__"] = Handle.__hash__  # A test compares its content, so that may be a key too.
    root = ModuleHandle if derives_from(ModuleType) else Handle
    if derives_from(BaseException):
        root = ErrorHandle
        own.pop("__str__", None)
    own |= members | {"__module__": shape.module, "__qualname__": shape.qualname}
    pattern = [_PATTERNS[shape.pattern]] if shape.pattern else []
    # The imitations come first, so that no real base answers for them.
    bases = [
        *filter(is_proxy, bases),
        root,
        *pattern,
        *(each for each in bases if not is_proxy(each)),
    ]
    needed = tuple(
        base
        for base in bases
        if not any(each is not base and type.__subclasscheck__(base, each) for each in bases)
    )
    is_container = shape.is_container or ContainerClass in map(type, bases)
    name = shape.qualname.rpartition(".")[2]
    return type.__new__(ContainerClass if is_container else ProxyClass, name, needed, own)


def new_proxy(kind: type, content: Any) -> Any:
    """An instance of an imitation, made without its constructor.

    An exception's `content` is what `essentials_of` gave.
    """
    if issubclass(kind, _EXCEPTION_GROUP):
        return _EXCEPTION_GROUP.__new__(kind, *content)
    if issubclass(kind, StopIteration):
        StopIteration.__init__(stop := StopIteration.__new__(kind), *content)
        return stop
    for base in _of_class(kind, "__mro__"):
        if not is_proxy(base) and base.__module__ in ("builtins", "collections"):
            try:
                return base.__new__(kind, content) if base in IMMUTABLE else base.__new__(kind)
            except TypeError:  # An exception with two built-in bases can be made by only one.
                if not issubclass(base, BaseException):
                    raise
    raise TypeError("it cannot be made")


def essentials_of(error: BaseException) -> tuple[Any, ...]:
    """What `yield from` and `except*` read straight from an exception, without asking a proxy."""
    if isinstance(error, _EXCEPTION_GROUP):
        return error.message, error.exceptions
    return (error.value,) if isinstance(error, StopIteration) else ()
