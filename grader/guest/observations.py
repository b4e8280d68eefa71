"""What a test can learn of a student's object without showing it an expected value."""

import builtins
import operator
import re
from collections import UserList, UserString
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set, Sized
from contextlib import suppress
from fractions import Fraction
from functools import partial
from itertools import permutations
from numbers import Number
from types import FunctionType
from typing import Any

from grader.wire.peer import OPERATIONS
from grader.wire.tree import ORIGINAL_BUILTINS

__builtins__ = ORIGINAL_BUILTINS

_MAX_FIELDS = 50
_RATIOS = (operator.floordiv, operator.truediv)


def equals_anything(value: Any) -> bool:
    """Not by `__ne__`, in which honest students return False for an object of another type."""
    for other in (object(), "\0unrelated"):
        with suppress(Exception):
            if value == other:
                return True
    return False


def compare(left: Any, method: str, right: Any) -> tuple[Any, ...]:
    """Two of the student's objects, by their own method. Empty if its word is worth nothing."""
    result = OPERATIONS["special"](left, method, right)
    says_different = result is NotImplemented or result is (method == "__ne__")
    is_doubtful = method in ("__eq__", "__ne__") and not says_different
    return () if is_doubtful and equals_anything(left) else (result,)


def equal_value(value: Any, kind: str, method: str) -> tuple[Any, ...] | None:
    """A plain value that this object says it equals, if possible of the built-in type `kind`.

    The test then compares that by `method`. None if the object claims to equal anything.
    """
    if equals_anything(value):
        return None
    wanted: Any = getattr(builtins, kind, None) or type(None)
    wanted = Number if issubclass(wanted, Number) else wanted
    # An AttributeError comes through, as it would from an `__eq__` that assumes its own type.
    candidates = [each for each in _candidates(value, wanted) if _says_equal(value, each)]
    best = sorted(candidates, key=lambda each: not isinstance(each, wanted))[:1]
    if kind and best and OPERATIONS["special"](value, method, best[0]) is NotImplemented:
        return (NotImplemented,)  # It may equal a text, and have no order among texts.
    return tuple(best)


def _says_equal(value: Any, candidate: Any) -> bool:
    try:
        return candidate is not value and (value == candidate) is True
    except (TypeError, ValueError, LookupError, ArithmeticError):
        return False


def _candidates(value: Any, wanted: Any) -> Iterator[Any]:
    """Only of the wanted type, unless that is no built-in one."""
    slots = [name for each in type(value).__mro__ for name in vars(each).get("__slots__", ())]
    names = [*getattr(value, "__dict__", ()), *slots][:_MAX_FIELDS]
    fields = {name: getattr(value, name, None) for name in names if not name.startswith("__")}
    makers: list[Callable[[], Any]] = [lambda: plain_view(value)[0]]
    members = (pair for each in type(value).__mro__ for pair in vars(each).items())
    makers += [partial(getattr, value, name) for name, each in members if type(each) is property]
    if wanted is Number:
        makers += [partial(kind, value) for kind in (int, float, complex)]
        # As when it keeps cents and prints dollars.
        makers += [partial(_number_shown, kind, value) for kind in (int, float)]
        whole = [each for each in fields.values() if type(each) is int][:4]
        makers += [partial(ratio, *pair) for pair in permutations(whole, 2) for ratio in _RATIOS]
    elif wanted in (list, tuple, set):
        parts = (each.values() if type(each) is dict else each for each in fields.values())
        makers += [partial(wanted, each) for each in parts if isinstance(each, Collection)]
    if wanted is str or (isinstance(value, Sized) and not isinstance(value, Iterator)):
        makers.append(lambda: wanted(value))
    makers += [lambda: wanted(fields if wanted is dict else fields.values()), wanted]
    made = []
    for make in makers:
        with suppress(Exception):
            made.append(make())
    is_built_in = wanted is not type(None)
    return (
        each for each in [*fields.values(), *made] if not is_built_in or isinstance(each, wanted)
    )


def _number_shown(kind: type, value: Any) -> Any:
    return kind(Fraction(re.findall(r"-?\d+(?:[./]\d+)?", str(value).replace(",", ""))[0]))


def plain_view(value: Any) -> tuple[Any, ...]:
    """The plain value that it is most like, if there is one."""
    if isinstance(value, UserString | UserList):
        return (value.data,)
    for family, kind in ((Mapping, dict), (Set, set), (Sequence, list)):
        if isinstance(value, family):
            return (kind(value),)
    if hasattr(type(value), "__array__"):
        import numpy

        return (numpy.asarray(value),)
    return (float(value),) if hasattr(type(value), "__float__") else ()


def steady_repr(value: Any) -> str:
    """Without an address, which would make a result differ from run to run."""
    if isinstance(type(value).__repr__, FunctionType):
        return repr(value)
    return repr(value).replace(f" at {id(value):#x}", "")


OBSERVATIONS: dict[str, Callable[..., Any]] = {
    "compare": compare,
    "equal_value": equal_value,
    "plain_view": plain_view,
    "repr": steady_repr,
    "drain": tuple,
}
