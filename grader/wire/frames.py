"""The kinds of pandas' values. A column is a numpy array, or one of pandas' extension arrays."""

import re
from contextlib import suppress
from datetime import tzinfo
from typing import Any

from grader.wire.kinds import Foreign, Kind, Library, Unsupported, all_are, require
from grader.wire.ndarrays import is_array, numpy
from grader.wire.standard import portable_zone
from grader.wire.tree import TooLarge

pandas: Any = Library("pandas")

_MAX_RANGE = 10_000_000
# The dtypes that their name describes in full. pandas reads others by opening files.
_NAMED_DTYPE = re.compile(r"(U?Int|Float)\d\d?|boolean|\w{1,12}(\[\w{1,3}\])?\[pyarrow\]")
_FREQUENCY = re.compile(r"-?\d{0,6}[A-Za-z]{1,5}(-\w{1,8}){0,4}")


def _column(values: Any) -> Any:
    """The array that holds the items of a series or an index."""
    return values.to_numpy() if isinstance(values.dtype, numpy.dtype) else values.array


def _own(column: Any) -> Any:
    """The column, checked, as an array that pandas may keep and write to."""
    if isinstance(column, pandas.api.extensions.ExtensionArray):
        return column
    require(is_array(column, 1, "biufcSMmO"))
    return column if column.flags.writeable else column.copy()


def _listed(index: Any) -> Any:
    """For where pandas would spell out a range, which may be far larger than its parts."""
    if isinstance(index, pandas.RangeIndex):
        return pandas.Index(index.to_numpy(), name=index.name)
    return index


def _is_listed(part: Any) -> bool:
    return isinstance(part, pandas.Index) and not isinstance(part, pandas.RangeIndex)


def _by_name(zone: tzinfo) -> tzinfo | str:
    """So that pandas makes its usual class of time zone, which before version 3 is pytz's."""
    return getattr(zone, "key", zone)


def _split_frame(frame: Any) -> list[Any]:
    # Here and in `_join_frame`, the public way makes a series of each column, which is far slower.
    columns = tuple(frame._iter_column_arrays())
    are_plain = columns and all(type(each) is numpy.ndarray for each in columns)
    if are_plain and len(frame.index) and len({each.dtype for each in columns}) == 1:
        return [frame.index, frame.columns, frame.to_numpy()]
    return [frame.index, frame.columns, columns]


def _join_frame(index: Any, names: Any, columns: Any) -> Any:
    require(all_are(pandas.Index, (index, names)))
    if type(columns) is not tuple:
        require(is_array(columns, 2, "biufcSO") and columns.size)
        return pandas.DataFrame(columns, index, names, columns.dtype, copy=True)
    columns = list(map(_own, columns))
    require(len(columns) == len(names) and all(len(each) == len(index) for each in columns))
    return pandas.DataFrame._from_arrays(columns, names, index, verify_integrity=False)


def _split_series(series: Any) -> list[Any]:
    return [series.index, _column(series), Foreign([series.name])]


def _join_series(index: Any, column: Any, name: Foreign) -> Any:
    column = _own(column)
    require(isinstance(index, pandas.Index) and len(column) == len(index))
    return pandas.Series(column, index, column.dtype, *name.items, copy=False)


def _refill_frame(target: Any, source: Any) -> None:
    target._update_inplace(source.copy())  # pandas has no public way.


def _refill_series(target: Any, source: Any) -> None:
    _refill_frame(target, source)
    target.name = source.name


def _split_index(index: Any) -> list[Any]:
    frequency = getattr(index, "freq", None) if index.dtype.kind in "Mm" else None
    frequency = frequency if frequency is not None and _has_name(frequency) else None
    return [_column(index), Foreign([index.name]), frequency]


def _join_index(column: Any, name: Foreign, frequency: Any) -> Any:
    column, (label,) = _own(column), name.items
    index = pandas.Index(column, column.dtype, name=label, tupleize_cols=False)
    if frequency is not None:
        require(isinstance(frequency, pandas.offsets.BaseOffset) and index.dtype.kind in "Mm")
        with suppress(ValueError):  # pandas itself makes some indexes that fail this check.
            index.freq = frequency
    return index


def _join_range(name: Foreign, start: int, stop: int, step: int) -> Any:
    (label,), span = name.items, range(start, stop, step)
    require(max(map(abs, (start, stop, step))) < 2**63)
    if span[_MAX_RANGE:]:
        raise TooLarge
    return pandas.RangeIndex(start, stop, step, name=label)


def _split_levels(index: Any) -> list[Any]:
    codes = tuple(map(numpy.asarray, index.codes))
    return [tuple(map(_listed, index.levels)), codes, Foreign(index.names)]


def _join_levels(levels: Any, codes: Any, names: Foreign) -> Any:
    require(type(levels) is tuple and type(codes) is tuple)
    for level, places in zip(levels, codes, strict=True):
        require(_is_listed(level) and is_array(places, 1, "i") and len(places) == len(codes[0]))
        require(((places >= -1) & (places < len(level))).all())
    # pandas' own check hashes the labels, which can be chosen to make that quadratic.
    return pandas.MultiIndex(levels, codes, names=names.items, verify_integrity=False)


def _split_dtype(dtype: Any) -> list[Any]:
    match dtype:
        case pandas.CategoricalDtype():
            return ["category", _listed(dtype.categories), dtype.ordered]
        case pandas.DatetimeTZDtype():
            return ["zoned", dtype.unit, portable_zone(dtype.tz, dtype.tz.utcoffset(None))]
        case pandas.PeriodDtype():
            return ["period", dtype.freq]
        case pandas.IntervalDtype():
            return ["interval", dtype.subtype, dtype.closed]
        case pandas.SparseDtype():
            return ["sparse", dtype.subtype, dtype.fill_value]
        case pandas.StringDtype():
            return ["string", dtype.storage, dtype.na_value is pandas.NA]
    if not _NAMED_DTYPE.fullmatch(dtype.name) or dtype.name == "string[pyarrow]":
        raise Unsupported
    return [dtype.name]


def _join_dtype(*parts: Any) -> Any:
    match parts:
        case "category", labels, bool() | None as ordered if labels is None or _is_listed(labels):
            return pandas.CategoricalDtype._from_fastpath(labels, ordered)  # Hashes no label.
        case "zoned", str(unit), tzinfo() as zone:
            return pandas.DatetimeTZDtype(unit, _by_name(zone))
        case "period", pandas.offsets.BaseOffset() as frequency:
            return pandas.PeriodDtype(frequency)
        case (
            "interval",
            None | numpy.dtype() | pandas.DatetimeTZDtype() as item,
            None | str() as closed,
        ):
            return pandas.IntervalDtype(item, closed)
        case "sparse", numpy.dtype() as item, fill if pandas.api.types.is_scalar(fill):
            return pandas.SparseDtype(item, fill)
        case "string", str(storage), bool(has_na):
            return pandas.StringDtype(storage) if has_na else pandas.StringDtype(storage, numpy.nan)
        case (str(name),) if _NAMED_DTYPE.fullmatch(name):
            return pandas.api.types.pandas_dtype(name)
    raise ValueError("not a dtype")


def _split_array(array: Any) -> list[Any]:
    arrays = pandas.arrays
    match array:
        case pandas.Categorical():
            return [array.dtype, array.codes]
        case arrays.IntervalArray():
            return [array.dtype, _column(array.left), _column(array.right)]
        case arrays.DatetimeArray() | arrays.TimedeltaArray() | arrays.PeriodArray():
            return [array.dtype, array.asi8]
        case arrays.IntegerArray() | arrays.FloatingArray() | arrays.BooleanArray():
            return [array.dtype, array._data, array._mask]
        case arrays.SparseArray():
            return [array.dtype, array.to_dense()]
    if type(array) is arrays.NumpyExtensionArray:
        return [None, array.to_numpy()]
    return [array.dtype, Foreign(array.to_numpy(object, na_value=None).tolist())]


def _array_state(array: Any) -> list[Any]:
    if isinstance(array, pandas.arrays.StringArray):  # Saves looking for missing items.
        return [array.dtype, numpy.asarray(array)]
    return _split_array(array)


def _join_array(dtype: Any, *parts: Any) -> Any:
    arrays = pandas.arrays
    checked: list[Any] = [each if type(each) is Foreign else _own(each) for each in parts]
    match dtype, *checked:
        case None, items if is_array(items):
            return arrays.NumpyExtensionArray(items)
        case pandas.CategoricalDtype(), codes if is_array(codes, 1, "i"):
            return pandas.Categorical.from_codes(codes, dtype=dtype)
        case pandas.IntervalDtype(), left, right:
            return arrays.IntervalArray.from_arrays(left, right, dtype.closed, dtype=dtype)
        case pandas.PeriodDtype(), counts if is_array(counts, 1, "i"):
            return arrays.PeriodArray(counts, dtype)
        case pandas.DatetimeTZDtype() | numpy.dtype(kind="M" | "m"), counts:
            require(is_array(counts) and counts.dtype == "i8")
            times = pandas.array(counts.view(dtype.base))
            zone = getattr(dtype, "tz", None)
            return times.tz_localize("UTC").tz_convert(zone) if zone else times
        case pandas.SparseDtype(), items if is_array(items):
            return arrays.SparseArray(items, dtype=dtype)
        case pandas.StringDtype() | pandas.ArrowDtype(), Foreign(items):
            modules = {cls.__module__.partition(".")[0] for cls in set(map(type, items))}
            require(modules <= {"builtins", "datetime", "pandas"})
            if isinstance(dtype, pandas.StringDtype):
                require(all_are(str, (item for item in items if item is not None)))
            return pandas.array(numpy.fromiter(items, object, len(items)), dtype)
        case pandas.api.extensions.ExtensionDtype(), items, mask if is_array(mask, 1, "b"):
            require(is_array(items) and items.dtype == dtype.numpy_dtype)
            return dtype.construct_array_type()(items, mask)
    raise ValueError("not a column")


def _refill_array(target: Any, source: Any) -> None:
    require(len(target) == len(source))
    target[:] = source


def _has_name(offset: Any) -> bool:
    """Whether its name says all about it, which is not so for a calendar with holidays."""
    name = offset.freqstr
    return bool(_FREQUENCY.fullmatch(name) and _join_offset(name) == offset)


def _split_offset(offset: Any) -> list[Any]:
    if not _has_name(offset):
        raise Unsupported
    return [offset.freqstr]


def _join_offset(name: str) -> Any:
    require(_FREQUENCY.fullmatch(name))
    return pandas.tseries.frequencies.to_offset(name)


def _join_timestamp(utc: Any, zone: Any) -> Any:
    require(type(utc) is numpy.datetime64 and isinstance(zone, tzinfo | None))
    moment = pandas.Timestamp(utc)
    return moment.tz_localize("UTC").tz_convert(_by_name(zone)) if zone else moment


def _join_timedelta(span: Any) -> Any:
    require(type(span) is numpy.timedelta64)
    return pandas.Timedelta(span)


def _join_period(ordinal: int, frequency: Any) -> Any:
    require(type(ordinal) is int and isinstance(frequency, pandas.offsets.BaseOffset))
    return pandas.Period(ordinal=ordinal, freq=frequency)


KINDS = [
    Kind("pandas.DataFrame", _split_frame, _join_frame, _refill_frame),
    Kind("pandas.Series", _split_series, _join_series, _refill_series),
    Kind("pandas.Index", _split_index, _join_index),
    Kind(
        "pandas.RangeIndex",
        lambda index: [Foreign([index.name]), index.start, index.stop, index.step],
        _join_range,
    ),
    Kind("pandas.MultiIndex", _split_levels, _join_levels),
    Kind("pandas.api.extensions.ExtensionDtype", _split_dtype, _join_dtype),
    Kind(
        "pandas.api.extensions.ExtensionArray",
        _split_array,
        _join_array,
        _refill_array,
        _array_state,
    ),
    Kind("pandas.offsets.BaseOffset", _split_offset, _join_offset),
    Kind(
        "pandas.Timestamp",
        lambda moment: [moment.asm8, portable_zone(moment.tz, moment.utcoffset())],
        _join_timestamp,
    ),
    Kind("pandas.Timedelta", lambda span: [span.asm8], _join_timedelta),
    Kind("pandas.Period", lambda period: [period.ordinal, period.freq], _join_period),
    Kind(
        "pandas.Interval",
        lambda interval: [interval.left, interval.right, interval.closed],
        lambda left, right, closed: pandas.Interval(left, right, closed),
    ),
    Kind("pandas.api.typing.NAType", lambda _: [], lambda: pandas.NA),
    Kind("pandas.api.typing.NaTType", lambda _: [], lambda: pandas.NaT),
]
