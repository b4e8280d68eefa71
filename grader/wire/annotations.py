"""Type hints as trees, so that a test can compare a student's with its own."""

import operator
import types
import typing
from collections.abc import Callable
from functools import reduce
from typing import Any

from grader.wire.proxies import real_class
from grader.wire.tree import Tree

_BARE = {id(each): name for name, each in vars(typing).items() if name[0].isupper()}


def encode(value: Any, encode_part: Callable[[Any], Tree]) -> Tree:
    """None for anything else."""
    kind = type(value)
    if kind.__module__ == "typing" and id(value) in _BARE:
        return ["hint", _BARE[id(value)]]
    if kind.__module__ != "typing" and kind not in (types.GenericAlias, types.UnionType):
        return None
    origin, arguments = typing.get_origin(value), typing.get_args(value)
    if origin in (typing.Union, types.UnionType):
        origin = "|" if kind is types.UnionType else "Union"
    elif kind is not types.GenericAlias:
        origin = "Literal" if origin is typing.Literal else getattr(value, "_name", None)
    return ["hint", encode_part(origin), encode_part(arguments)] if origin and arguments else None


def decode(tree: Tree, decode_part: Callable[[Tree], Any]) -> Any:
    origin, *parts = map(decode_part, tree[1:])
    if type(origin) is str and origin != "|" and origin not in _BARE.values():
        raise ValueError("not a name in typing")
    if not parts:
        return getattr(typing, origin)
    if type(origin) is not str:
        return types.GenericAlias(real_class(origin) or origin, parts[0])
    # Text would become a forward reference, which `get_type_hints` evaluates.
    if origin != "Literal" and _has_text(parts[0]):
        raise ValueError("not a type")
    return reduce(operator.or_, parts[0]) if origin == "|" else getattr(typing, origin)[parts[0]]


def _has_text(value: Any) -> bool:
    return isinstance(value, str) or (type(value) in (list, tuple) and any(map(_has_text, value)))
