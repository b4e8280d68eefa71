"""A test's function, as the student's code gets it: a real one that has the same parameters.

So it can be decorated, inspected and made a method. Its body only calls the test's function.
"""

import inspect
from contextlib import suppress
from types import FunctionType
from typing import Any

_OF_THE_CODE = "co_name co_argcount co_posonlyargcount co_kwonlyargcount co_varnames co_nlocals"
_ATTRIBUTES = ["__name__", "__qualname__", "__doc__", "__module__", "__annotations__"]
_ATTRIBUTES += ["__defaults__", "__kwdefaults__", "__isabstractmethod__"]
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


def outline_of(function: Any) -> tuple[Any, ...]:
    """Nothing of its body, its constants or its closure."""
    code = function.__code__
    body = "generator" if inspect.isgeneratorfunction(function) else "plain"
    body = "coroutine" if inspect.iscoroutinefunction(function) else body
    attributes = []
    for name in (*_ATTRIBUTES, *(each for each in vars(function) if not each.startswith("_"))):
        with suppress(AttributeError, NameError):  # Python 3.14 evaluates annotations only now.
            attributes.append((name, getattr(function, name)))
    fields = tuple((name, getattr(code, name)) for name in _OF_THE_CODE.split())
    return body, code.co_flags & _STARRED, fields, tuple(attributes)


def function_like(outline: tuple[Any, ...], proxy: Any) -> FunctionType:
    body, starred, fields, attributes = outline
    template = _BODIES[body].__code__
    code = template.replace(co_flags=template.co_flags | starred, **dict(fields))
    names, rest, more_options = inspect.getargs(code)

    def call(values: dict[str | None, Any]) -> Any:
        arguments = [values[name] for name in names[: code.co_argcount]]
        options = {name: values[name] for name in names[code.co_argcount :]}
        return proxy(*arguments, *values.get(rest, ()), **options, **values.get(more_options, {}))

    function = FunctionType(code, {"call": call})
    for name, value in (*attributes, ("__wrapped__", proxy)):
        setattr(function, name, value)
    return function
