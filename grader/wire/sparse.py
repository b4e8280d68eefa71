"""The kinds of scipy's sparse matrices and arrays.

scipy's compiled code trusts their indices, and its own `check_format` has gaps, so they are all
checked here before scipy sees them.
"""

from functools import partial
from typing import Any

from grader.wire.kinds import Kind, Library, all_are, require
from grader.wire.ndarrays import is_array, numpy, refill_attributes
from grader.wire.tree import TooLarge

sparse: Any = Library("scipy.sparse")

# Most operations take memory for each row or column, however few of them hold anything.
_MAX_SIDE = 50_000_000
_MAX_LISTS = 1_000_000  # The rows of the LIL format, which are Python lists.
_SENT_AS = {"lil": "csr", "dok": "coo"}
_FORMATS = ("csr", "csc", "bsr", "coo", "dia", "lil", "dok")


def _split(matrix: Any) -> list[Any]:
    matrix = matrix.asformat(_SENT_AS.get(matrix.format))
    if matrix.format == "coo":
        indices = matrix.coords
    elif matrix.format == "dia":
        indices = (matrix.offsets,)
    else:
        indices = (matrix.indices, matrix.indptr)
    return [tuple(map(int, matrix.shape)), matrix.data, *indices]


def _join(layout: str, family: str, shape: Any, data: Any, *indices: Any) -> Any:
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


def _refill(target: Any, source: Any) -> None:
    # Whether the indices are sorted is remembered, and is not known of the new ones.
    for name in ("_has_sorted_indices", "_has_canonical_format"):
        vars(target).pop(name, None)
    refill_attributes(target, source.copy())


KINDS = [
    Kind(f"scipy.sparse.{layout}_{family}", _split, partial(_join, layout, family), _refill)
    for layout in _FORMATS
    for family in ("array", "matrix")
]
