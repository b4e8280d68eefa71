"""Values of libraries as trees, and back. No library is imported until a value needs it."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

from grader.wire import arrays
from grader.wire.tree import Tree

LIBRARIES = ("numpy", "pandas")
MAX_DECIMAL_EXPONENT = 10_000
_DATES_AND_TIMES: dict[str, Any] = {kind.__name__: kind for kind in (datetime, date, time)}


def encode(value: Any, encode_part: Callable[[Any], Tree], as_base: bool = False) -> Tree | None:
    """None for any other value, and for a student's subclass unless `as_base` is true."""
    kind = type(value)
    if kind is Fraction:
        return ["library", "fraction", *map(encode_part, value.as_integer_ratio())]
    if kind is Decimal:
        return ["library", "decimal", str(value)]
    if kind is timedelta:
        return ["library", "timedelta", value.days, value.seconds, value.microseconds]
    if kind in _DATES_AND_TIMES.values():
        return ["library", kind.__name__, value.isoformat()]
    if as_base or kind.__module__.partition(".")[0] in LIBRARIES:
        tree = arrays.encode(value, encode_part)
        return tree and ["library", *tree]
    return None


def decode(tree: Tree, decode_part: Callable[[Tree], Any]) -> Any:
    """Raises some Exception for anything that `encode` cannot have written."""
    match tree[1:]:
        case "fraction", numerator, denominator:
            return Fraction(decode_part(numerator), decode_part(denominator))
        case "decimal", str(digits) if abs(Decimal(digits).adjusted()) <= MAX_DECIMAL_EXPONENT:
            return Decimal(digits)
        case "timedelta", int(days), int(seconds), int(microseconds):
            return timedelta(days, seconds, microseconds)
        case (("datetime" | "date" | "time") as kind, str(text)):
            return _DATES_AND_TIMES[kind].fromisoformat(text)
    return arrays.decode(tree[1:], decode_part)


def library_of(tree: Tree) -> str | None:
    """The one of LIBRARIES that decoding would import."""
    return tree[1] if tree[1] in LIBRARIES else None


def is_mutable(value: Any) -> bool:
    return type(value).__name__ in ("ndarray", "DataFrame", "Series")


def snapshot(value: Any) -> object:
    if type(value).__name__ == "ndarray":
        return value.shape, value.dtype, value.tobytes()
    return value.copy()


def has_changed(value: Any, before: object) -> bool:
    if type(value).__name__ == "ndarray":
        return snapshot(value) != before
    return not value.equals(before)


def refill(target: Any, source: Any) -> None:
    if type(target).__name__ == "ndarray":
        target[...] = source
    else:
        target._update_inplace(source)
