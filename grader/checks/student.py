"""The `student` fixture, and handles on the objects that stay in the sandbox."""

from collections.abc import Callable, Iterable, Sequence
from inspect import Parameter, Signature
from itertools import chain
from typing import Any, Protocol

from grader.sandbox.stopped import Stopped
from grader.sandbox.tree import ARITHMETIC


class Asker(Protocol):
    def ask(self, operation: str, *arguments: Any) -> Any: ...

    def look_up(self, name: str) -> Any: ...


class Student:
    """The names that the student's code left behind. It has none of its own to hide them."""

    def __init__(self, conversation: Asker) -> None:
        vars(self)["_conversation"] = conversation

    def __getitem__(self, name: str) -> Any:
        return vars(self)["_conversation"].look_up(name)

    def __getattr__(self, name: str) -> Any:
        if _is_special(name):
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: object) -> None:
        """Until the test ends."""
        _ask(self, "bind", name, value)

    def __delattr__(self, name: str) -> None:
        _ask(self, "bind", name)

    def __contains__(self, name: str) -> bool:
        return bool(_ask(self, "look_up", name))

    def __repr__(self) -> str:
        return "student"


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

    def __init__(self, conversation: Asker, key: int, name: str | None) -> None:
        vars(self).update(_conversation=conversation, _key=key, _name=name)

    def __getattr__(self, name: str) -> Any:
        # numpy and pytest probe for special names, and must not take the student's word.
        if _is_special(name) and name not in ("__name__", "__annotations__"):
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


def _ask(handle: Handle | Student, operation: str, *arguments: Any) -> Any:
    return vars(handle)["_conversation"].ask(operation, *arguments)


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")
