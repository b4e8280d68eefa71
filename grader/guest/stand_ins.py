"""Put a test's right answers in the place of a student's, wherever their code keeps them."""

import inspect
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from types import ModuleType, SimpleNamespace
from typing import Any

from grader.guest.modules import StudentFiles
from grader.wire.proxies import is_proxy

CACHED: Any = type(cache(len))
# Stand-ins are not looked for in what is deeper or larger, which can only be data.
_MAX_DEPTH, _MAX_ITEMS = 8, 1000
# Types that are not the student's, each with the attributes that can lead to a student's function.
_HOLDERS = {
    "function": ["__defaults__", "__kwdefaults__", "__closure__"],
    "cell": ["cell_contents"],
    "method": ["__self__"],
    "vectorize": ["pyfunc"],
}


class StandIn:
    """A test's function, under the name of the student's that it replaces."""

    def __init__(self, name: str, function: Any, original: Any) -> None:
        self.__name__ = self.__qualname__ = name
        self._function, self._original = function, original

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        if options and self._original:  # The student may have named the parameters differently.
            with suppress(TypeError, ValueError):
                bound = inspect.signature(self._original).bind(*arguments, **options)
                arguments, options = bound.args, bound.kwargs
        return self._function(*arguments, **options)


class Replacer:
    """It adds to `undo` whatever puts things back."""

    def __init__(
        self, namespace: dict[str, Any], files: StudentFiles, undo: list[Callable[[], object]]
    ) -> None:
        self._namespace, self._files, self._undo = namespace, files, undo

    def stand_in(self, stand_ins: dict[str, Any], kept: list[str]) -> set[str]:
        """Unless the function is a `kept` answer too. Returns the globals that it changed."""
        replacements = {
            id(old): new
            for name, new in stand_ins.items()
            if callable(old := self._namespace.get(name))
            and all(old is not self._namespace.get(each) for each in kept)
        }

        def replacement_of(value: Any) -> Any:
            if is_cached := uncached(value) is not value:
                # What it remembers came from the other version of the function that it calls.
                value.cache_clear()
                self._undo.append(value.cache_clear)
            inner = value.__wrapped__ if is_cached or type(value) is staticmethod else value
            return replacements.get(id(value), replacements.get(id(inner), value))

        return self.replace_everywhere(replacement_of)

    def replace_everywhere(self, replacement_of: Callable[[Any], Any]) -> set[str]:
        """In all that the student's globals lead to. Returns the globals that it changed."""
        searched: dict[int, Any] = {}

        def replaced(value: Any, depth: int) -> Any:
            new = replacement_of(value)
            if new is not value or depth > _MAX_DEPTH or id(value) in searched or is_proxy(value):
                return new
            make = tuple if type(value) is tuple else getattr(type(value), "_make", None)
            if make and isinstance(value, tuple) and len(value) <= _MAX_ITEMS:
                items = [replaced(each, depth + 1) for each in value]
                return value if all(map(operator.is_, items, value)) else make(items)
            searched[id(value)] = value
            for put, key, old in self._contents(value):
                if (new := replaced(old, depth + 1)) is not old:
                    with suppress(AttributeError, TypeError):  # Not everything can be changed.
                        put(value, key, new)
                        self._undo.append(partial(put, value, key, old))
            return value

        before = dict(self._namespace)
        replaced(self._namespace, 0)
        return {name for name in before if before[name] is not self._namespace[name]}

    def _contents(self, value: Any) -> list[tuple[Callable[..., None], Any, Any]]:
        """What a value holds, each with the function and key by which it can be replaced."""
        names: list[str] = []
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            is_small = len(value) <= _MAX_ITEMS or value is self._namespace
            return [(operator.setitem, key, item) for key, item in items] if is_small else []
        if isinstance(value, partial):
            state = value.func, value.args, value.keywords, vars(value)
            return [(lambda each, _, new: each.__setstate__(new), None, state)]
        if isinstance(value, type):
            members = vars(value) if self._files.defines(value) else {}
            return [(setattr, name, member) for name, member in members.items()]
        if type(value).__name__ in _HOLDERS:
            names = _HOLDERS[type(value).__name__]
        elif isinstance(value, ModuleType):
            names = list(vars(value)) if self._files.owns(vars(value)) else []
        elif type(value) is SimpleNamespace or self._files.defines(type(value)):
            names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
        put = object.__setattr__  # It may be frozen.
        contents = []
        for name in names:
            with suppress(Exception):  # It may be unset, and reading it can run the student's code.
                contents.append((put, name, getattr(value, name)))
        return contents


def uncached(value: Any) -> Any:
    return value.__wrapped__ if type(value) is CACHED else value
