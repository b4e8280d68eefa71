"""How type hints cross, and how a test's function keeps its signature in the sandbox."""

import inspect
import operator
import types
import typing
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from typing import Any

from grader.wire.proxies import real_class
from grader.wire.tree import Tree

_BARE = {id(each): name for name, each in vars(typing).items() if name[0].isupper()}
_OF_THE_CODE = "co_name co_argcount co_posonlyargcount co_kwonlyargcount co_varnames co_nlocals"
_ATTRIBUTES = "__name__ __qualname__ __doc__ __module__ __defaults__ __isabstractmethod__"
# These go as their items, since a dict would be linked, and then looked at for every request.
_DICTS = ("__annotations__", "__kwdefaults__")
_STARRED = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
# None of these has a variable of its own, so its code can be given any parameters.
_BODIES: dict[str, Any] = {}
exec(
    """
def plain(): return call(locals())
def generator(): return (yield from call(locals()))
async def coroutine(): return await call(locals())
""",
    _BODIES,
)


def encode_hint(value: Any, encode_part: Callable[[Any], Tree]) -> Tree:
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


def decode_hint(tree: Tree, decode_part: Callable[[Tree], Any]) -> Any:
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


def outline_of(function: Any) -> tuple[Any, ...]:
    """What `function_like` needs, with nothing of the body, the constants or the closure."""
    code = function.__code__
    body = "generator" if inspect.isgeneratorfunction(function) else "plain"
    body = "coroutine" if inspect.iscoroutinefunction(function) else body
    attributes, public = [], (name for name in vars(function) if not name.startswith("_"))
    for name in (*_ATTRIBUTES.split(), *_DICTS, *public):
        with suppress(AttributeError, NameError):  # Python 3.14 evaluates annotations only now.
            if (value := getattr(function, name)) is not None:
                attributes.append((name, tuple(value.items()) if name in _DICTS else value))
    fields = tuple((name, getattr(code, name)) for name in _OF_THE_CODE.split())
    return body, code.co_flags & _STARRED, fields, tuple(attributes)


def function_like(outline: tuple[Any, ...], proxy: Any) -> types.FunctionType:
    """A real function, which can be decorated and inspected. Its body only calls the proxy."""
    body, starred, fields, attributes = outline
    template = _BODIES[body].__code__
    code = template.replace(co_flags=template.co_flags | starred, **dict(fields))
    names, rest, more_options = inspect.getargs(code)

    def call(values: dict[str | None, Any]) -> Any:
        arguments = [values[name] for name in names[: code.co_argcount]]
        options = {name: values[name] for name in names[code.co_argcount :]}
        return proxy(*arguments, *values.get(rest, ()), **options, **values.get(more_options, {}))

    function = types.FunctionType(code, {"call": call})
    for name, value in (*attributes, ("__wrapped__", proxy)):
        setattr(function, name, dict(value) if name in _DICTS else value)
    return function
