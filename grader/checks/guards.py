"""How a test's operators and methods reach a student's object, which must decide no comparison."""

import operator
import re
import sys
from typing import Any

from grader.checks.failures import Failed
from grader.messages import say
from grader.wire.peer import import_path
from grader.wire.proxies import COMPARISONS, is_proxy, peer_of, real_class
from grader.wire.tree import ORIGINAL_BUILTINS

__builtins__ = ORIGINAL_BUILTINS

_PLAIN_TYPES = (str, bytes, list, tuple, dict, set, frozenset, int, float, complex)
_LIBRARY_TYPES = {
    "numpy": ["ndarray"],
    "pandas": ["DataFrame", "Series"],
    "torch": ["Tensor"],
    "sympy": ["Expr", "Matrix"],
}
_COMPARES = re.compile(
    r"(?i)assert|approx|equal|(all|is)_?close|equiv|^(eq|ne|lt|le|gt|ge|ok|is_same|compare\w*)_?$"
)


def compares(module: str, name: str) -> bool:
    """Whether a library's function gives a verdict, so that it must never run in the sandbox."""
    return bool(_COMPARES.search(name)) or "testing" in module


def compare(proxy: Any, method: str, other: Any) -> Any:
    """For a class with its own `__eq__`, `__lt__` or the like."""
    session = peer_of(proxy)
    if is_proxy(other):
        match session.ask("compare", proxy, method, other):
            case [result]:
                return result
    elif base := content_base(proxy):
        return getattr(base, method)(proxy, other)
    elif method in ("__eq__", "__ne__") and is_same(proxy, other):
        return method == "__eq__"
    else:
        kind = type(other).__name__ if type(other) in _PLAIN_TYPES else ""
        match session.ask("equal_value", proxy, kind):
            case [value] if not is_proxy(value):
                return getattr(operator, method)(value, other)
            case tuple():
                session.doubt(
                    f"it compares a `{type(proxy).__name__}` with a value of the test's own, which "
                    "never goes to the student's code. Compare one of its attributes, or build "
                    "the expected value with the student's class"
                )
                return NotImplemented
    raise Failed(say("boundary.equals_anything", kind=type(proxy).__name__), None)


def is_same(proxy: Any, other: Any) -> bool:
    """`is`, which also knows a library's class or function in the sandbox as the one here."""
    if proxy is other or is_proxy(other) or other is None:
        return proxy is other
    if issubclass(type(proxy), type):
        return real_class(proxy) is other
    path = import_path(other)
    return bool(path) and path == peer_of(proxy).ask("library_path", proxy)


def on_plain_value(proxy: Any, method: str, arguments: tuple[Any, ...]) -> Any:
    """An operator with the test's own data, where the reference gave a plain value."""
    if (base := content_base(proxy)) and hasattr(base, method):
        return getattr(base, method)(proxy, *arguments)
    if method == "__contains__":
        return any(each == arguments[0] for each in proxy)
    if base:
        return NotImplemented
    found = getattr(plain_view(proxy), method, None)
    return found(*arguments) if found else NotImplemented


def plain_method(proxy: Any, name: str) -> Any:
    """The same for a method, such as `startswith` or `equals`."""
    if (base := content_base(proxy)) and hasattr(base, name):
        return getattr(base, name).__get__(proxy)
    if found := getattr(plain_view(proxy), name, None):
        return found
    raise Failed(say("boundary.not_plain", kind=type(proxy).__name__, name=name), None)


def is_plain_method(name: str) -> bool:
    """Whether a test may call it on an answer that is plain data."""
    loaded = (
        vars(sys.modules[library]).get(kind)
        for library, kinds in _LIBRARY_TYPES.items()
        if library in sys.modules
        for kind in kinds
    )
    return name not in COMPARISONS and any(hasattr(each, name) for each in (*_PLAIN_TYPES, *loaded))


def plain_view(proxy: Any) -> Any:
    match peer_of(proxy).ask("plain_view", proxy):
        case [value] if not is_proxy(value):
            return value
    return None


def content_base(proxy: Any) -> Any:
    """For a named tuple, a subclass of `list` and so on, the built-in type of its content."""
    return next((each for each in _PLAIN_TYPES if issubclass(type(proxy), each)), None)
