"""The `student` fixture, and handles on the objects that stay in the sandbox."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, Protocol

from grader.checks.failures import Missing
from grader.sandbox.stopped import Stopped
from grader.sandbox.tree import ARITHMETIC


class Asker(Protocol):
    def ask(self, operation: str, *arguments: Any) -> Any: ...

    def look_up(self, name: str) -> Any: ...


class Student:
    """The names that the student's code left behind. It has none of its own to hide them."""

    def __init__(self, conversation: Asker) -> None:
        self.__conversation = conversation

    def __getitem__(self, name: str) -> Any:
        return self.__conversation.look_up(name)

    def __getattr__(self, name: str) -> Any:
        if _is_special(name):
            raise AttributeError(name)
        return self[name]

    def __contains__(self, name: str) -> bool:
        try:
            self[name]
        except Missing:
            return False
        return True

    def __repr__(self) -> str:
        return "student"


def _forward(operation: str, *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: "Handle", *others: Any) -> Any:
        operands = (*others, self) if reflected else (self, *others)
        return _ask(self, "apply", operation, *operands)

    return method


class Handle:
    """A student's object. It equals only itself and has no order, so it decides no comparison."""

    def __init__(self, conversation: Asker, key: int, name: str) -> None:
        vars(self).update(_conversation=conversation, _key=key, _name=name)

    def __call__(self, /, *arguments: Any, **options: Any) -> Any:
        return _ask(self, "call", self, tuple(options), *arguments, *options.values())

    def __getattr__(self, name: str) -> Any:
        # numpy and pytest probe for special names, and must not take the student's word.
        if _is_special(name) and name not in ("__name__", "__doc__"):
            raise AttributeError(name)
        value = _ask(self, "apply", "getattr", self, name)
        if isinstance(value, Handle):
            vars(value)["_name"] = f"{self!r}.{name}"
        return value

    def __repr__(self) -> str:
        return str(vars(self)["_name"])

    __setattr__ = _forward("setattr")
    __getitem__ = _forward("getitem")
    __setitem__ = _forward("setitem")
    __delitem__ = _forward("delitem")
    __iter__ = _forward("iter")
    __next__ = _forward("next")
    __len__ = _forward("len")
    __bool__ = _forward("bool")
    __str__ = _forward("str")
    __neg__ = _forward("neg")


for _operation in ARITHMETIC:
    setattr(Handle, f"__{_operation}__", _forward(_operation))
    setattr(Handle, f"__r{_operation}__", _forward(_operation, reflected=True))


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


def _ask(handle: Handle, operation: str, *arguments: Any) -> Any:
    return vars(handle)["_conversation"].ask(operation, *arguments)


def _is_special(name: str) -> bool:
    return name.startswith("__") and name.endswith("__")
