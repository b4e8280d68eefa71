"""A value as short text, as a student would write it, and where it differs from another.

No verdict depends on any of this.
"""

import math
import numbers
import re
import reprlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import islice
from typing import Any

from grader.errors import GraderFault
from grader.messages import Text, say
from grader.wire.proxies import is_proxy
from grader.wire.tree import ORIGINAL_BUILTINS, Stopped

__builtins__ = ORIGINAL_BUILTINS

_MAX_DESCRIPTION = 200
_MAX_ITEMS = 10
_LONG_FLOAT = re.compile(r"^(-?(?:0\.0*\d{4}|\d+\.\d{4}))\d{3,}")
_SCRATCH = re.compile(r"(?:/[\w.-]+)+?/grader-\w+/(?:\.tests-\w+/)?")
_OUR_PYTHON = re.compile(re.escape(sys.prefix) + r"/bin/python[\d.]*")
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
                return f"array({self.repr1(_corner(value).tolist(), level)})"
            # A float32 prints as it was typed only while it is still a float32.
            return self.repr1(float(str(value)) if value.dtype.kind == "f" else value.item(), level)
        if library == "pandas" and kind.__name__ == "DataFrame":
            return "<DataFrame {} × {}>".format(*value.shape)
        if library == "pandas" and kind.__name__.endswith(("Series", "Index")):
            return f"{kind.__name__}({self.repr1(list(value[: self.maxlist + 1].array), level)})"
        if library == "pandas" and kind.__name__.endswith(("Array", "Categorical")):
            return self.repr1(list(value[: self.maxlist + 1]), level)
        if (library, kind.__name__) == ("torch", "Tensor"):
            return f"tensor({self.repr1(_corner(value).tolist(), level)})"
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
        return _corner(value).copy()
    return value.copy() if is_small_frame(value) else value


def _corner(array: Any) -> Any:
    """One item more than is shown along each axis, so that `...` follows."""
    return array[(slice(_MAX_ITEMS + 1),) * array.ndim]


def is_small_frame(value: Any) -> bool:
    is_frame = (library_of(value), type(value).__name__) == ("pandas", "DataFrame")
    return is_frame and value.shape[0] <= 8 and value.shape[1] <= 6


def shortened(text: str, limit: int = _MAX_DESCRIPTION) -> str:
    """Fit to stand between backticks in a message."""
    text = _SCRATCH.sub("…/", encodable(text[: 4 * limit])).replace("`", "ˋ")
    text = _OUR_PYTHON.sub("python", text)
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def encodable(text: str) -> str:
    """A student's string may hold lone surrogates, which cannot be stored or shown."""
    return text.encode(errors="replace").decode()


def library_of(value: object) -> str:
    """Empty for an object of the student's, whose class may claim to be from anywhere."""
    return "" if is_proxy(value) else str(type(value).__module__).partition(".")[0]


_MAX_DEPTH = 12
_LETTERS_SHOWN = 50
_KINDS: list[Any] = [str, bytes, list, tuple, dict, (set, frozenset), numbers.Number]


@dataclass
class Comparer:
    is_loose: bool = False
    """A list, a tuple and an array count as alike, as they do for numpy."""
    is_rough: bool = False
    """Numbers need only be close. The test's tolerance is not known here."""

    def difference(self, expected: Any, got: Any) -> Text | None:
        """The first thing that is wrong, in a sentence."""
        return next(self._differences(expected, got, "", 0), None)

    def _differences(self, expected: Any, got: Any, at: str, depth: int) -> Iterator[Text]:
        if depth > _MAX_DEPTH:
            return
        expected, got = self._alike(expected, got)
        kind = _kind(expected)
        if library_of(got) == "sympy":  # Its types are the shapes of expressions.
            return
        if kind != _kind(got):
            types = {"expected": type(expected).__name__, "got": shortened(type(got).__name__)}
            yield _at(at, say("differences.type", **types))
        elif kind in (list, tuple):
            if len(expected) != len(got):
                yield _at(at, say("differences.length", expected=len(expected), got=len(got)))
            for index, pair in enumerate(zip(expected, got, strict=False)):
                yield from self._differences(*pair, f"{at}[{index}]", depth + 1)
        elif kind is dict:
            yield from _members(expected, got, at, "differences.no_key", "differences.extra_key")
            for key in (key for key in expected if key in got):
                inner = f"{at}[{describe(key)}]"
                yield from self._differences(expected[key], got[key], inner, depth + 1)
        elif kind == (set, frozenset):
            yield from _members(expected, got, at, "differences.no_item", "differences.extra_item")
        elif kind == "ndarray":
            yield from self._in_arrays(expected, got, at)
        elif kind in ("DataFrame", "Series"):
            yield from self._in_frames(expected, got, at)
        elif kind is str and expected != got:
            yield _at(at, text_difference(expected, got))
        elif at and not self._is_same(expected, got):
            yield _wrong_value(expected, got, at)

    def _alike(self, expected: Any, got: Any) -> tuple[Any, Any]:
        pair = [_plain(expected), _plain(got)]
        kinds = set(map(_kind, pair))
        if self.is_loose and len(kinds) > 1:
            if kinds == {list, tuple}:
                pair = list(map(list, pair))
            elif kinds <= {list, tuple, "ndarray", "Series", "DataFrame"}:
                pair = list(map(sys.modules["numpy"].asarray, pair))
            elif _kind(pair[0]) is numbers.Number and kinds & {"ndarray", "Series", "DataFrame"}:
                numpy = sys.modules["numpy"]
                pair = [numpy.full(pair[1].shape, pair[0]), numpy.asarray(pair[1])]
        return pair[0], pair[1]

    def _in_arrays(self, expected: Any, got: Any, at: str) -> Iterator[Text]:
        if expected.shape != got.shape:
            yield _at(at, say("differences.shape", expected=expected.shape, got=got.shape))
        elif (index := self._wrong_index(expected, got)) is not None:
            place = f"{at}[{', '.join(map(str, index))}]"
            yield _wrong_value(expected[index], got[index], place)

    def _wrong_index(self, expected: Any, got: Any) -> tuple[int, ...] | None:
        """Of the first wrong item. Where they need only be close, of the one furthest out."""
        numpy = sys.modules["numpy"]
        if not {expected.dtype.kind, got.dtype.kind} <= set("biuf"):
            indices = numpy.ndindex(got.shape)
            return next((at for at in indices if not self._is_same(expected[at], got[at])), None)
        wrong = (expected != got) & ~(numpy.isnan(expected) & numpy.isnan(got))
        if self.is_rough:
            with numpy.errstate(all="ignore"):
                gap = numpy.nan_to_num(abs(expected.astype(float) - got), nan=math.inf)
            wrong = numpy.where(wrong & ~numpy.isclose(got, expected, 1e-9, 0), gap, 0)
        return numpy.unravel_index(wrong.argmax(), got.shape) if wrong.any() else None

    def _in_frames(self, expected: Any, got: Any, at: str) -> Iterator[Text]:
        is_frame = got.ndim == 2
        if is_frame and (columns := list(expected.columns)) != list(got.columns):
            yield _at(at, say("differences.columns", **side_by_side(columns, list(got.columns))))
        elif len(expected) != len(got):
            yield _at(at, say("differences.rows", expected=len(expected), got=len(got)))
        elif (
            row := self._wrong_index(expected.index.to_numpy(), got.index.to_numpy())
        ) is not None:
            labels = side_by_side(expected.index[row[0]], got.index[row[0]])
            yield _at(at, say("differences.index", row=row[0] + 1, **labels))
        elif is_frame:
            for number, name in enumerate(got.columns):
                pair = expected.iloc[:, number], got.iloc[:, number]
                yield from self._in_frames(*pair, f"{at}[{describe(name)}]")
        elif (row := self._wrong_index(expected.to_numpy(), got.to_numpy())) is not None:
            place = f"{at}.loc[{describe(got.index[row[0]])}]"
            yield _wrong_value(expected.iloc[row[0]], got.iloc[row[0]], place)
        elif expected.dtype != got.dtype:
            yield _wrong_value(str(expected.dtype), str(got.dtype), f"{at}.dtype")
        elif expected.name != got.name:
            yield _wrong_value(expected.name, got.name, f"{at}.name")

    def _is_same(self, expected: Any, got: Any) -> bool:
        expected, got = _plain(expected), _plain(got)
        if _kind(expected) is _kind(got) is numbers.Number:
            is_near = self.is_rough and abs(expected - got) <= 1e-6 * abs(expected)
            return bool(expected == got or is_near or (expected != expected and got != got))
        if _kind(expected) is _kind(got) and _kind(got) in (str, bytes):
            return bool(expected == got)
        # A student's own `__eq__` is not to be asked.
        return describe(expected, all_digits=True) == describe(got, all_digits=True)


def _plain(value: Any) -> Any:
    """A tensor or an index as an array, and numpy's scalars as Python's."""
    name = type(value).__name__
    if (library_of(value), name) == ("torch", "Tensor"):
        value = value.detach().numpy()
    elif library_of(value) == "pandas" and name.endswith("Index"):
        value = value.to_numpy()
    is_scalar = library_of(value) == "numpy" and getattr(value, "shape", None) == ()
    return value.item() if is_scalar and not name.endswith("DType") else value


def _kind(value: object) -> object:
    kind = type(value)
    if library_of(value) == "numpy" and hasattr(kind, "ravel"):
        return "ndarray"
    return next((each for each in _KINDS if issubclass(kind, each)), kind.__name__)


def _members(expected: Any, got: Any, at: str, lacking: str, extra: str) -> Iterator[Text]:
    for key, one, other in (lacking, expected, got), (extra, got, expected):
        if odd := [describe(each) for each in one if each not in other]:
            yield _at(at, say(key, value=min(odd)))


def _at(at: str, what: Text) -> Text:
    return say("differences.at", place=shortened(at), what=what) if at else what


def _wrong_value(expected: object, got: object, at: str) -> Text:
    return say("differences.value", place=shortened(at), **side_by_side(expected, got))


def side_by_side(expected: object, got: object) -> dict[str, str]:
    """With all their digits, if that is what it takes to tell them apart."""
    shorter, longer = sorted((describe(each).replace("…", "") for each in (expected, got)), key=len)
    exact = longer.startswith(shorter)
    return {
        "expected": describe(expected, all_digits=exact),
        "got": describe(got, all_digits=exact),
    }


def text_difference(expected: str, got: str) -> Text:
    """Quotes both from just before the first difference, with their white space made visible."""
    same = shared_start(expected, got)
    line_start = expected.rfind("\n", 0, same) + 1
    start = max(line_start, same - _LETTERS_SHOWN // 3)
    parts: dict[str, object] = {"column": same - line_start + 1}
    for name, text in ("expected", expected), ("got", got):
        shown = "".join(text[start : start + _LETTERS_SHOWN].partition("\n")[:2])
        before, after = "…" * (start > line_start), "…" * (start + len(shown) < len(text))
        parts[name] = shortened(f"{before}{shown!r}{after}".replace(" ", "␣"), 8 * _LETTERS_SHOWN)
    line = expected.count("\n", 0, same) + 1
    is_one_line = "\n" not in expected.rstrip("\n") + got.rstrip("\n")
    where = say("differences.text" if is_one_line else "differences.lines", line=line, **parts)
    if "".join(expected.split()) == "".join(got.split()):
        return say("differences.only_spaces", where=where)
    return say("differences.only_case", where=where) if expected.lower() == got.lower() else where


def shared_start(one: Any, other: Any) -> int:
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))
