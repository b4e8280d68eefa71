"""A value as short text, in the way that a student would write it."""

import re
import reprlib
from fractions import Fraction
from itertools import islice
from typing import Any

from grader.errors import GraderFault
from grader.wire.proxies import is_proxy
from grader.wire.tree import Stopped

_MAX_DESCRIPTION = 200
_MAX_ITEMS = 10
_LONG_FLOAT = re.compile(r"^(-?(?:0\.0*\d{4}|\d+\.\d{4}))\d{3,}")
_SCRATCH = re.compile(r"(?:/[\w.-]+)+?/grader-\w+/(?:\.tests-\w+/)?")
_DEFAULT_REPR = re.compile(r"<(?:[\w<>]{1,60}\.){0,9}([\w ]+?)(?: at 0x[0-9a-f]+)?>")


class _Brief(reprlib.Repr):
    def __init__(self, *, all_digits: bool) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother = 3, 80, 80
        self.maxlist = self.maxtuple = self.maxset = _MAX_ITEMS
        self._all_digits = all_digits

    def repr1(self, value: Any, level: int) -> str:
        kind, library = type(value), library_of(value)
        if library == "numpy" and hasattr(kind, "tolist") and not isinstance(value, type):
            if value.ndim:
                corner = value[(slice(self.maxlist + 1),) * value.ndim]
                return f"array({self.repr1(corner.tolist(), level)})"
            # A float32 prints as it was typed only while it is still a float32.
            return self.repr1(float(str(value)) if value.dtype.kind == "f" else value.item(), level)
        if library == "pandas" and kind.__name__ == "DataFrame":
            return "<DataFrame {} × {}>".format(*value.shape)
        if library == "pandas" and kind.__name__.endswith(("Series", "Index")):
            return f"{kind.__name__}({self.repr1(list(value[: self.maxlist + 1].array), level)})"
        if library == "pandas" and kind.__name__.endswith(("Array", "Categorical")):
            return self.repr1(list(value[: self.maxlist + 1]), level)
        if (library, kind.__name__) == ("torch", "Tensor"):
            corner = value[(slice(self.maxlist + 1),) * value.ndim]
            return f"tensor({self.repr1(corner.tolist(), level)})"
        if kind is float:
            # Digits are cut and not rounded, or a wrong 0.9999999 would read as 1.
            return repr(value) if self._all_digits else _LONG_FLOAT.sub(r"\1…", repr(value))
        if value is ...:
            return "..."
        if kind is Fraction:
            return str(value)
        if kind is int and value.bit_length() > 1000:
            return f"<an int of {value.bit_length()} bits>"
        if issubclass(kind, type):
            return str(value.__name__)
        if issubclass(kind, BaseException):
            return ": ".join(filter(None, (kind.__name__, str(value))))
        # `reprlib` goes by the name of a class, and a student may call theirs `list`.
        return super().repr1(value, level) if library == "builtins" else self._other(value)

    def repr_dict(self, value: dict[Any, Any], level: int) -> str:
        """In its own order, where `reprlib` would sort it."""
        items = islice(value.items(), self.maxdict if level > 0 else 0)
        shown = [f"{self.repr1(key, level - 1)}: {self.repr1(it, level - 1)}" for key, it in items]
        return "{" + ", ".join(shown + ["..."] * (len(value) > len(shown))) + "}"

    def _other(self, value: object) -> str:
        text = shortened(_DEFAULT_REPR.sub(r"<\1>", repr(value)[:1000]), 1000)
        return text if len(text) <= self.maxother else f"{text[: self.maxother]}..."


def describe(value: object, *, all_digits: bool = False) -> str:
    """A value, briefly, as the student would write it."""
    try:
        text = _Brief(all_digits=all_digits).repr(value)
    except GraderFault:
        raise
    except (Exception, Stopped):  # The student's own `__repr__` may raise or hang.
        text = f"<{type(value).__name__}>"
    return shortened(re.sub(r"\n\s*", " ", text))


def preview(value: Any, depth: int = 4) -> Any:
    """A copy of as much as `describe` shows, which later changes to the value do not reach."""
    kind = type(value)
    if kind in (list, tuple) and depth:
        return kind([preview(each, depth - 1) for each in value[: _MAX_ITEMS + 1]])
    if kind in (set, dict) and depth:
        keys = list(islice(value, _MAX_ITEMS + 1))
        if all(type(key) in (str, int) for key in keys):  # To hash others may run their code.
            return (
                {key: preview(value[key], depth - 1) for key in keys} if kind is dict else {*keys}
            )
    if kind.__name__ == "ndarray" and library_of(value) == "numpy" and value.ndim:
        return value[(slice(_MAX_ITEMS + 1),) * value.ndim].copy()
    return value


def shortened(text: str, limit: int = _MAX_DESCRIPTION) -> str:
    """Fit to stand between backticks in a message."""
    text = _SCRATCH.sub("…/", encodable(text[: 4 * limit])).replace("`", "ˋ")
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def encodable(text: str) -> str:
    """A student's string may hold lone surrogates, which cannot be stored or shown."""
    return text.encode(errors="replace").decode()


def library_of(value: object) -> str:
    """Empty for an object of the student's, whose class may claim to be from anywhere."""
    return "" if is_proxy(value) else str(type(value).__module__).partition(".")[0]
