"""How a test's operators and methods reach a student's object, which must decide no comparison."""

import operator
import re
import sys
from typing import Any

from grader.checks.failures import Failed
from grader.messages import say
from grader.wire.peer import import_path, plain_content
from grader.wire.proxies import ARITHMETIC, COMPARISONS, ClassShape, is_proxy, peer_of, real_class
from grader.wire.tree import ORIGINAL_BUILTINS

__builtins__ = ORIGINAL_BUILTINS

_PLAIN_TYPES = (str, bytes, list, tuple, dict, set, frozenset, int, float, complex)
_LIBRARY_TYPES = {
    "numpy": ["ndarray"],
    "pandas": ["DataFrame", "Series"],
    "torch": ["Tensor"],
    "sympy": ["Expr", "Matrix"],
}
# These keep or fetch a value and give no verdict, so a student's own container may have them.
_STORING = {"append", "appendleft", "add", "insert", "extend", "update", "setdefault", "get"}
_STORING |= {"pop", "popleft", "remove", "discard", "clear", "sort", "reverse"}
_COMPARES = re.compile(
    r"(?i)assert|approx|equal|(all|is)_?close|equiv|^(eq|ne|lt|le|gt|ge|ok|is_same|compare\w*)_?$"
)
_JUDGES = re.compile(r"score|cross_val|_curve|importance|isomorphic|gradcheck")


def judges(name: str) -> bool:
    """Whether a library's function measures the student's object against the test's data."""
    return bool(_JUDGES.search(name))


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
        return _compare_content(proxy, base, method, other)
    elif method in ("__eq__", "__ne__") and is_same(proxy, other):
        return method == "__eq__"
    else:
        precedent = session.precedent
        has_run = precedent.is_known or precedent.is_recording
        is_expected = has_run and precedent.allows_here("compare with data")
        kind = type(other).__name__ if type(other) in _PLAIN_TYPES else ""
        match session.ask("equal_value", proxy, kind, method):
            case [value] if value is NotImplemented:
                return NotImplemented
            case [value] if not is_proxy(value):
                return getattr(operator, method)(value, other)
            case tuple():
                session.is_unsure |= is_expected
                _doubt_comparison(proxy)
                return NotImplemented
    raise Failed(say("boundary.equals_anything", kind=type(proxy).__name__), None)


def _compare_content(proxy: Any, base: Any, method: str, other: Any) -> Any:
    """A subclass of `tuple`, say, may refuse to equal a plain one. It is shown only its own."""
    result = getattr(base, method)(proxy, other)
    if result is NotImplemented or real_class(type(proxy)):
        return result
    _doubt_comparison(proxy)
    if method in ("__eq__", "__ne__"):
        different = method == "__ne__"
        if peer_of(proxy).ask("special", proxy, method, plain_content(proxy, base)) is different:
            return different
    return result


def _doubt_comparison(proxy: Any) -> None:
    peer_of(proxy).doubt(
        f"it compares a `{type(proxy).__name__}` with a value of the test's own, which never goes "
        "to the student's code. Compare one of its attributes, or build the expected value with "
        "the student's class"
    )


def is_same(proxy: Any, other: Any) -> bool:
    """`is`, which also knows a library's class or function in the sandbox as the one here."""
    if proxy is other or is_proxy(other) or other is None:
        return proxy is other
    if issubclass(type(proxy), type):
        return real_class(proxy) is other
    path = import_path(other)
    return bool(path) and path == peer_of(proxy).ask("library_path", proxy)


def use_of(method: str) -> str:
    """One class may have `__iadd__` where another makes do with `__add__`."""
    plain = method.replace("__i", "__", 1)
    return plain if plain in ARITHMETIC else method


def noting_operators(shape: ClassShape, bases: list[type]) -> dict[str, Any]:
    """For a reference's subclass of `list` or the like, since a student's class may have none."""

    def noting(base: type, name: str) -> Any:
        def method(proxy: Any, *arguments: Any) -> Any:
            peer_of(proxy).precedent.allows_here(use_of(name))
            return getattr(base, name)(proxy, *arguments)

        return method

    names = {*ARITHMETIC, "__contains__"} - {*shape.specials}
    built_in = (each for each in bases if not is_proxy(each))
    return {name: noting(base, name) for base in built_in for name in names if name in vars(base)}


def on_plain_value(proxy: Any, method: str, arguments: tuple[Any, ...]) -> Any:
    """An operator with the test's own data, where the reference gave a plain value."""
    if (base := content_base(proxy)) and hasattr(base, method):
        return getattr(base, method)(proxy, *arguments)
    if not base and (view := plain_view(proxy)) is not None:
        if hasattr(view, method):
            return getattr(view, method)(*arguments)
        if method == "__radd__":  # Lists and strings have none.
            return arguments[0] + view
    if method != "__contains__":
        return NotImplemented
    try:
        items = iter(proxy)
    except TypeError:
        raise _not_plain(proxy, "in") from None
    return arguments[0] in (each for each in items)


def plain_method(proxy: Any, name: str, own: Any) -> Any:
    """The same for a method, such as `startswith` or `equals`. `own` is the student's."""
    if (base := content_base(proxy)) and hasattr(base, name):
        return getattr(base, name).__get__(proxy)

    def method(*arguments: Any, **options: Any) -> Any:
        if found := getattr(plain_view(proxy), name, None):
            return found(*arguments, **options)
        if arguments or options:
            raise _not_plain(proxy, name)
        return own()

    return method


def _not_plain(proxy: Any, name: str) -> Failed:
    peer_of(proxy).is_unsure = True
    return Failed(say("boundary.not_plain", kind=type(proxy).__name__, name=name), None)


def is_plain_method(name: str) -> bool:
    """Whether a test may call it on an answer that is plain data."""
    loaded = (
        vars(sys.modules[library]).get(kind)
        for library, kinds in _LIBRARY_TYPES.items()
        if library in sys.modules
        for kind in kinds
    )
    is_harmless = name in COMPARISONS or name in _STORING
    return not is_harmless and any(hasattr(each, name) for each in (*_PLAIN_TYPES, *loaded))


def plain_view(proxy: Any) -> Any:
    match peer_of(proxy).ask("plain_view", proxy):
        case [value] if not is_proxy(value):
            return value
    return None


def content_base(proxy: Any) -> Any:
    """For a named tuple, a subclass of `list` and so on, the built-in type of its content."""
    return next((each for each in _PLAIN_TYPES if issubclass(type(proxy), each)), None)
