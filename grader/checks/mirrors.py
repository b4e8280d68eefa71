"""Classes on the tests' side that stand for a student's exception classes."""

import builtins
from operator import attrgetter

from grader.checks.failures import StudentError

_MAX_MIRRORS = 500
_MAX_NAME = 100


class Mirrors:
    """A mirror descends from the mirrors of its ancestors and from the real built-in ones."""

    def __init__(self) -> None:
        self._classes: dict[str, type[StudentError]] = {}

    def of(self, lineage: list[str]) -> type[StudentError]:
        """`lineage` is the qualified name of the class, and then those of its ancestors."""
        name, *ancestors = lineage
        if name not in self._classes:
            if len(self._classes) + len(lineage) > _MAX_MIRRORS:
                raise ValueError("too many exception classes")
            module, _, short = name.rpartition(".")
            bases: list[type] = [self.of(ancestors[at:]) for at in range(len(ancestors))]
            mirror = _subclass(short[:_MAX_NAME], [*bases, StudentError, *_built_in(module, short)])
            self._classes[name] = mirror
        return self._classes[name]


def _built_in(module: str, name: str) -> list[type]:
    real = getattr(builtins, name, None) if module == "builtins" else None
    is_exception = isinstance(real, type) and issubclass(real, BaseException)
    # A group cannot be made without its members.
    return [real] if real and is_exception and not name.endswith("ExceptionGroup") else []


def _subclass(name: str, bases: list[type]) -> type[StudentError]:
    needed = [
        base
        for base in bases
        if not any(each is not base and issubclass(each, base) for each in bases)
    ]
    # Some built-in ones want particular arguments, and have their own way to print them.
    members: dict[str, object] = {
        "__init__": BaseException.__init__,
        "__str__": StudentError.__str__,
    }
    members |= {
        name: property(attrgetter(f"original.{name}")) for name in ("args", "code", "errno")
    }
    try:
        return type(name, tuple(needed), members)
    except TypeError:  # Python cannot put these in one order.
        return type(name, tuple(needed[:1]), members)
