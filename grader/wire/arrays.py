"""numpy and pandas values as trees. Neither library is imported until a value needs it."""

import math
import re
import sys
from collections.abc import Callable
from typing import Any

from grader.wire.tree import Blob, TooLarge, Tree

# No objects, whose bytes would be pointers, and no items of size zero.
_PLAIN_DTYPE = re.compile(r"[<>|][biufcSUMm][1-9]\d{0,6}(\[\w{1,8}\])?")
# Short, and with no time zone of dateutil's, which is a path that pandas would open.
_PANDAS_DTYPE = re.compile(r"(?!.*dateutil).{,79}")
_MAX_EMPTY_SHAPE = 1_000_000  # An empty array takes no bytes, but looping over its rows takes time.


def encode(value: Any, encode_part: Callable[[Any], Tree]) -> Tree:
    """None for a value that belongs to neither library."""
    if not (numpy := sys.modules.get("numpy")):
        return None
    if issubclass(type(value), numpy.ndarray | numpy.generic):
        array = numpy.asarray(value)
        if not _PLAIN_DTYPE.fullmatch(array.dtype.str):
            return ["numpy", "objects", list(array.shape), encode_part(array.ravel().tolist())]
        data = Blob(memoryview(numpy.ascontiguousarray(array).reshape(-1).view("u1")))
        if isinstance(value, numpy.generic):
            return ["numpy", "scalar", array.dtype.str, data]
        return ["numpy", "array", array.dtype.str, list(array.shape), data]
    if type(value).__module__.startswith("pandas") and (parts := _pandas_parts(value)):
        return ["pandas", parts[0], *map(encode_part, parts[1:])]
    return None


def decode(tree: Tree, decode_part: Callable[[Tree], Any]) -> Any:
    import numpy

    match tree:
        case "numpy", "scalar", str(dtype), Blob(data):
            return _items(data, dtype)[0]
        case "numpy", "array", str(dtype), list(shape), Blob(data):
            array = _items(data, dtype).reshape(shape)
        case "numpy", "objects", list(shape), ["list", *_] as items:
            array = numpy.fromiter(decode_part(items), object).reshape(shape)
        case "pandas", str(kind), *parts:
            return _from_pandas_parts(kind, *map(decode_part, parts))
        case _:
            raise ValueError("not an array")
    if not array.size and math.prod(side or 1 for side in array.shape) > _MAX_EMPTY_SHAPE:
        raise TooLarge
    return array


def _items(data: memoryview, dtype: str) -> Any:
    if not _PLAIN_DTYPE.fullmatch(dtype):
        raise ValueError("not a plain dtype")
    items = sys.modules["numpy"].frombuffer(data, dtype).copy()
    if items.dtype.kind == "U" and (items.view(f"{dtype[0]}u4") > sys.maxunicode).any():
        raise ValueError("not text")
    return items


def _pandas_parts(value: Any) -> list[Any]:
    pandas = sys.modules["pandas"]
    if value is pandas.NA or value is pandas.NaT:
        return ["NA" if value is pandas.NA else "NaT"]
    if isinstance(value, pandas.DataFrame):
        columns = [_column(column) for _, column in value.items()]
        return ["frame", columns, value.index, value.columns]
    if isinstance(value, pandas.Series):
        return ["series", _column(value), value.index, value.name]
    if isinstance(value, pandas.MultiIndex):
        return ["levels", [value.get_level_values(level) for level in range(value.nlevels)]]
    if isinstance(value, pandas.Index):
        return ["index", _column(value), value.name, getattr(value, "freqstr", None)]
    if isinstance(value, pandas.api.extensions.ExtensionArray):
        return ["column", _column(value)]
    if isinstance(value, pandas.Timestamp):
        return ["timestamp", value.isoformat()]
    if isinstance(value, pandas.Timedelta):
        return ["timedelta", value.to_timedelta64()]
    if isinstance(value, pandas.Period):
        return ["period", str(value), value.freqstr]
    if isinstance(value, pandas.Interval):
        return ["interval", value.left, value.right, value.closed]
    return []


def _column(values: Any) -> tuple[Any, ...]:
    if isinstance(values.dtype, sys.modules["numpy"].dtype):
        return ("plain", values.to_numpy())
    array = getattr(values, "array", values)
    if values.dtype.name == "category":
        return ("categories", array.codes, array.categories, array.ordered)
    return ("typed", list(array), str(values.dtype))


def _from_pandas_parts(kind: str, *parts: Any) -> Any:
    import pandas

    match kind, *parts:
        case (("NA" | "NaT"),):
            return getattr(pandas, kind)
        case "frame", list(columns), pandas.Index() as index, pandas.Index() as names:
            series = {at: _series(column) for at, column in enumerate(columns)}
            if any(len(column) != len(index) for column in series.values()):
                raise ValueError("ragged frame")
            frame = pandas.DataFrame(series, index=range(len(index)))
            return frame.set_axis(index).set_axis(names, axis="columns")
        case "series", column, pandas.Index() as index, name:
            return pandas.Series(_series(column).set_axis(index), name=name)
        case "levels", list(levels) if all(isinstance(each, pandas.Index) for each in levels):
            return pandas.MultiIndex.from_arrays(levels)
        case "index", column, name, frequency:
            values = _series(column)
            index = pandas.Index(values, dtype=values.dtype, name=name, tupleize_cols=False)
            if frequency and index.dtype.kind in "Mm":
                index.freq = frequency
            return index
        case "column", column:
            return _series(column).array
        case "timestamp", str(text):
            return pandas.Timestamp(text)
        case "timedelta", span:
            return pandas.Timedelta(span)
        case "period", str(period), str(frequency):
            return pandas.Period(period, frequency)
        case "interval", left, right, str(closed):
            return pandas.Interval(left, right, closed)
    raise ValueError("not a pandas value")


def _series(column: Any) -> Any:
    import numpy
    import pandas

    match column:
        case "plain", numpy.ndarray() as values:
            return pandas.Series(values, dtype=values.dtype)
        case "categories", numpy.ndarray() as codes, pandas.Index() as categories, bool(ordered):
            return pandas.Series(pandas.Categorical.from_codes(codes, categories, ordered))
        case "typed", list(values), str(dtype) if _PANDAS_DTYPE.fullmatch(dtype):
            kind = pandas.api.types.pandas_dtype(dtype)
            if isinstance(kind, pandas.api.extensions.ExtensionDtype):
                return pandas.Series(values, dtype=kind)
    raise ValueError("not a column")
