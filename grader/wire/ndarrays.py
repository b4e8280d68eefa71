"""The kinds of numpy's values, and of scipy's sparse matrices."""

import re
import sys
from functools import lru_cache, partial
from typing import Any

from grader.wire.kinds import Foreign, Kind, Library, Unsupported, all_are, require, size_of
from grader.wire.tree import MAX_BLOB_BYTES, TooLarge

numpy: Any = Library("numpy")
sparse: Any = Library("scipy.sparse")

# One item with no fields. numpy divides by the count of a time unit, so that may not be zero.
_SIMPLE_DTYPE = re.compile(r"[<>|](O|[biufcSUMmV]\d{1,8}(\[([1-9]\d{0,5})?[a-zA-Z]{1,2}\])?)")
_SERIES = ("Polynomial", "Chebyshev", "Legendre", "Laguerre", "Hermite", "HermiteE")
TWISTER_WORDS = 624
# Most sparse operations take memory for each row or column, however few of them hold anything.
_MAX_SIDE = 50_000_000
_MAX_LISTS = 1_000_000  # The rows of the LIL format, which are Python lists.
_SENT_AS = {"lil": "csr", "dok": "coo"}
_FORMATS = ("csr", "csc", "bsr", "coo", "dia", "lil", "dok")


def is_array(value: Any, dimensions: int | None = None, kinds: str = "biufcSUMmVOT") -> bool:
    """Whether this part is a plain array, with one of these kinds of dtype."""
    is_plain = type(value) is numpy.ndarray
    return is_plain and dimensions in (None, value.ndim) and value.dtype.kind in kinds


def _split_dtype(dtype: Any) -> list[Any]:
    if dtype.names is not None:
        formats = tuple(dtype[name] for name in dtype.names)
        return ["fields", dtype.names, formats, dtype.isalignedstruct]
    if dtype.subdtype:
        return ["block", *dtype.subdtype]
    if dtype.kind == "T" and not hasattr(dtype, "na_object"):
        return ["text"]
    if not _SIMPLE_DTYPE.fullmatch(dtype.str):
        raise Unsupported
    return [dtype.str]


def _join_dtype(*parts: Any) -> Any:
    match parts:
        case "fields", tuple(names), tuple(formats), bool(aligned):
            require(all_are(str, names) and all_are(numpy.dtype, formats))
            return numpy.dtype({"names": names, "formats": formats}, align=aligned)
        case "block", numpy.dtype() as item, shape:
            size_of(shape)
            return numpy.dtype((item, shape))
        case ("text",):
            return numpy.dtypes.StringDType()
    return _simple_dtype(*parts)


@lru_cache(256)
def _simple_dtype(name: str) -> Any:
    require(_SIMPLE_DTYPE.fullmatch(name))
    return numpy.dtype(name)


def _split_array(array: Any) -> list[Any]:
    array = numpy.asarray(array)
    dtype, flags = array.dtype, array.flags
    if array.nbytes > MAX_BLOB_BYTES:  # A broadcast array may be far larger than memory.
        raise TooLarge
    order = "F" if flags.fnc else "C"
    content: Any
    if dtype.names is not None:  # Field by field, since some may hold objects.
        content = tuple(array[name] for name in dtype.names)
    elif dtype.kind in "OT":
        content = Foreign(array.ravel(order).tolist())
    else:
        content = memoryview(array.ravel(order).view("u1"))
        if _SIMPLE_DTYPE.fullmatch(dtype.str):
            dtype = dtype.str  # The usual case, which is quicker as text.
    return [dtype, array.shape, order, flags.writeable, content]


def _join_array(dtype: Any, shape: Any, order: str, writeable: bool, content: Any) -> Any:
    size = size_of(shape)
    require(order in ("C", "F") and type(writeable) is bool)
    match dtype, content:
        case str(), memoryview():
            array = _read_items(content, _simple_dtype(dtype)).reshape(shape, order=order)
        case numpy.dtype(kind="O" | "T"), Foreign(items):
            require(len(items) == size and (dtype.kind == "O" or all_are(str, items)))
            array = numpy.fromiter(items, object, size).astype(dtype, copy=False)
            array = array.reshape(shape, order=order)
        case numpy.dtype(names=tuple(names)), tuple(fields) if names:
            # The fields are checked first, as they are what bounds the memory for the whole.
            for name, field in zip(names, fields, strict=True):
                require(is_array(field) and field.dtype == dtype[name].base)
                require(field.shape == shape + dtype[name].shape)
            array = numpy.zeros(shape, dtype, order)
            for name, field in zip(names, fields, strict=True):
                array[name] = field
        case _:
            raise ValueError("not an array")
    array = array.copy(order)  # So that it owns its items, as an array that was just made does.
    array.flags.writeable = writeable
    return array


def _read_items(data: memoryview, dtype: Any) -> Any:
    items = numpy.frombuffer(data, dtype)  # Refuses objects, whose bytes would be pointers.
    if dtype.kind == "U":
        require((items.view(f"{dtype.str[0]}u4") <= sys.maxunicode).all())
    return items


def _array_state(array: Any) -> list[Any]:
    if array.dtype.kind in "OTV" or type(array) is not numpy.ndarray:
        return _split_array(array)
    content = memoryview(array.ravel("K").view("u1"))
    return [array.dtype.str, array.flags.writeable, content, *array.shape]


def _refill_array(target: Any, source: Any) -> None:
    require(target.size == source.size and numpy.can_cast(source.dtype, target.dtype, "equiv"))
    if target.shape != source.shape:
        target.shape = source.shape
    target.flags.writeable = True  # A read-only view changes with the array that it shows.
    numpy.asarray(target)[...] = source
    target.flags.writeable = source.flags.writeable


def _join_scalar(array: Any) -> Any:
    require(is_array(array, 0, "biufcSUMmV"))
    return array[()]


def _subclass(name: str, dimensions: int | None) -> Kind:
    def join(array: Any) -> Any:
        require(is_array(array, dimensions))
        return array.view(getattr(numpy, name))

    return Kind(f"numpy.{name}", lambda array: [numpy.asarray(array)], join, _refill_array)


def _split_masked(array: Any) -> list[Any]:
    if array is numpy.ma.masked:
        return []
    mask = None if array._mask is numpy.ma.nomask else numpy.asarray(array._mask)
    return [numpy.asarray(array), mask, numpy.asarray(array.fill_value), bool(array.hardmask)]


def _join_masked(*parts: Any) -> Any:
    if not parts:
        return numpy.ma.masked
    data, mask, fill, is_hard = parts
    require(is_array(data) and is_array(fill, 0) and type(is_hard) is bool)
    require(mask is None or (is_array(mask, kinds="bV") and mask.shape == data.shape))
    array = numpy.ma.MaskedArray(data, numpy.ma.nomask if mask is None else mask, hard_mask=is_hard)
    array._fill_value = fill  # The public way refuses numpy's own default for small integers.
    return array


def _refill_masked(target: Any, source: Any) -> None:
    require(target is not numpy.ma.masked and target.shape == source.shape)
    _refill_array(numpy.asarray(target), numpy.asarray(source))
    target.soften_mask().mask = source.mask
    target._fill_value, target._hardmask = source._fill_value, source.hardmask


def _join_poly1d(coefficients: Any, variable: str) -> Any:
    require(is_array(coefficients, 1, "biufcO") and type(variable) is str)
    return numpy.poly1d(coefficients, variable=variable)


def _split_series(series: Any) -> list[Any]:
    return [series.symbol, series.coef, series.domain, series.window]


def _join_series(name: str, symbol: str, *arrays: Any) -> Any:
    require(len(arrays) == 3 and all(is_array(each, 1, "fcO") for each in arrays))
    return getattr(numpy.polynomial, name)(*arrays, symbol)


def _refill_attributes(target: Any, source: Any) -> None:
    vars(target).update(vars(source))


def _split_generator(generator: Any) -> list[Any]:
    state = generator.bit_generator.state
    if state["bit_generator"] != "PCG64":  # The one that default_rng uses.
        raise Unsupported
    return [state["state"]["state"], state["state"]["inc"], state["has_uint32"], state["uinteger"]]


def _join_generator(*numbers: int) -> Any:
    require(all_are(int, numbers))
    state, step, has_spare, spare = numbers
    require(step % 2)  # With an even step it may give one number for ever, which hangs sampling.
    bits = numpy.random.PCG64(0)
    changed = {"state": {"state": state, "inc": step}, "has_uint32": has_spare, "uinteger": spare}
    bits.state |= changed
    return numpy.random.Generator(bits)


def _refill_generator(target: Any, source: Any) -> None:
    target.bit_generator.state = source.bit_generator.state


def _split_random_state(generator: Any) -> Any:
    if generator.get_state(legacy=False)["bit_generator"] != "MT19937":
        raise Unsupported
    return generator.get_state()[1:]


def _join_random_state(words: Any, place: int, has_spare: int, spare: float) -> Any:
    require(is_array(words, 1, "u") and len(words) == TWISTER_WORDS and words[1:].any())
    require(type(place) is int and 0 <= place <= TWISTER_WORDS)  # numpy reads there unchecked.
    generator = numpy.random.RandomState(0)
    generator.set_state(("MT19937", words, place, has_spare, spare))
    return generator


def _split_sparse(matrix: Any) -> list[Any]:
    matrix = matrix.asformat(_SENT_AS.get(matrix.format))
    if matrix.format == "coo":
        indices = matrix.coords
    elif matrix.format == "dia":
        indices = (matrix.offsets,)
    else:
        indices = (matrix.indices, matrix.indptr)
    return [tuple(map(int, matrix.shape)), matrix.data, *indices]


def _join_sparse(name: str, shape: Any, data: Any, *indices: Any) -> Any:
    """scipy's compiled code trusts the indices, and its own `check_format` has gaps."""
    layout, family = name.split("_")
    require(type(shape) is tuple and shape and all_are(int, shape) and min(shape) >= 0)
    if max(shape) > _MAX_SIDE or (layout == "lil" and shape[0] > _MAX_LISTS):
        raise TooLarge
    sent_as = _SENT_AS.get(layout, layout)
    require(is_array(data, {"dia": 2, "bsr": 3}.get(sent_as, 1), "biufc"))
    require(all(is_array(each, 1, "i") for each in indices))
    require(all(each.dtype.isnative for each in (data, *indices)))
    if sent_as == "coo":
        for places, side in zip(indices, shape, strict=True):
            require(len(places) == len(data) and _are_within(places, 0, side))
        indices = (indices,)
    elif sent_as == "dia":
        (offsets,) = indices
        require(len(offsets) == len(data) and _are_within(offsets, -_MAX_SIDE, _MAX_SIDE))
    else:
        _check_compressed(sent_as, shape, data, *indices)
    matrix = getattr(sparse, f"{sent_as}_{family}")((data, *indices), shape=shape, copy=True)
    return matrix.asformat(layout)


def _check_compressed(layout: str, shape: Any, data: Any, places: Any, starts: Any) -> None:
    lines, width = (1, *shape) if len(shape) == 1 else shape
    if layout == "csc":
        lines, width = width, lines
    elif layout == "bsr":
        _, block_height, block_width = data.shape
        require(lines % block_height == 0 and width % block_width == 0)
        lines, width = lines // block_height, width // block_width
    require(len(starts) == lines + 1 and starts[0] == 0 and numpy.all(starts[:-1] <= starts[1:]))
    require(starts[-1] <= len(places) == len(data) and _are_within(places[: starts[-1]], 0, width))


def _are_within(numbers: Any, start: int, stop: int) -> bool:
    return not len(numbers) or (start <= int(numbers.min()) and int(numbers.max()) < stop)


def _refill_sparse(target: Any, source: Any) -> None:
    # Whether the indices are sorted is remembered, and is not known of the new ones.
    for name in ("_has_sorted_indices", "_has_canonical_format"):
        vars(target).pop(name, None)
    _refill_attributes(target, source.copy())


KINDS = [
    Kind("numpy.dtype", _split_dtype, _join_dtype),
    Kind("numpy.ndarray", _split_array, _join_array, _refill_array, _array_state),
    Kind("numpy.generic", lambda scalar: [numpy.asarray(scalar)], _join_scalar),
    _subclass("matrix", 2),
    _subclass("recarray", None),
    Kind("numpy.ma.MaskedArray", _split_masked, _join_masked, _refill_masked),
    Kind("numpy.poly1d", lambda p: [p.coeffs, p.variable], _join_poly1d, _refill_attributes),
    *(
        Kind(f"numpy.polynomial.{name}", _split_series, partial(_join_series, name))
        for name in _SERIES
    ),
    Kind("numpy.random.Generator", _split_generator, _join_generator, _refill_generator),
    Kind(
        "numpy.random.RandomState",
        _split_random_state,
        _join_random_state,
        lambda target, source: target.set_state(source.get_state()),
    ),
    *(
        Kind(f"scipy.sparse.{name}", _split_sparse, partial(_join_sparse, name), _refill_sparse)
        for name in (f"{layout}_{family}" for layout in _FORMATS for family in ("array", "matrix"))
    ),
]
