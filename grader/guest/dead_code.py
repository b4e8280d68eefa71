"""Keep code that Python would never have run from changing what the code above it made.

Such code is run so that it can supply a missing answer. It gets copies of the values that it can
reach, and when it ends, each name that was there before is put back.
"""

import builtins
import copy
import dis
import os
import random
import sys
from collections.abc import Collection, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from grader.guest.snapshots import GlobalSnapshots, codes_in, globals_in

_LARGEST_FILE_KEPT = 10_000_000
_MOST_WORDS_READ = 50
_OURS = ("get_ipython", "_magic")  # Magics are translated into calls of these.
_PREAMBLE = ("RESUME", "NOP", "COPY_FREE_VARS")


class Shield:
    """Protects one namespace, from when it is made until `remove` is called."""

    def __init__(
        self, namespace: dict[str, Any], snapshots: GlobalSnapshots, files: Collection[str]
    ) -> None:
        """`files` are those of the student's code, as its functions name them."""
        self._namespace, self._files = namespace, files
        answers = self._answers = snapshots.answers
        self._read_by_answers = snapshots.read_by_answers()
        self._protected = {
            name: value
            for name, value in namespace.items()
            if not _is_placeholder(value, none_counts=name in answers)
        }
        self._untouched = {name: each for name, each in self._protected.items() if name in answers}
        # One memo, so that two names for one list get one copy. What is in it is never copied.
        shared = (*sys.modules.values(), sys.stdin, sys.stdout, sys.stderr)
        self._copies: dict[int, Any] = {id(each): each for each in shared}
        self._lent: set[tuple[int, str]] = set()
        self._kept_files: set[str] = set()
        self._undo = ExitStack()
        self._undo.callback(os.chdir, Path.cwd())
        self._undo.callback(random.setstate, random.getstate())
        if numpy_random := sys.modules.get("numpy.random"):
            self._undo.callback(numpy_random.set_state, numpy_random.get_state())

    def cover(self, statement: CodeType) -> bool:
        """Put copies in the place of all that it can reach. Returns whether it may run."""
        self._may_supply = any(
            name not in self._protected for name in globals_in(statement, "STORE_NAME")
        )
        names: set[str] = set()
        holders: dict[int, Any] = {}
        pending: list[Any] = [FunctionType(statement, self._namespace)]
        try:
            while pending:
                while pending:
                    if id(value := pending.pop()) not in holders:
                        holders[id(value)] = value
                        pending += self._cover_value(value, names)
                # An attribute's name may turn up after its class or module did.
                found = (each for holder in holders.values() for each in self._lend(holder, names))
                pending = [each for each in found if id(each) not in holders]
        except Exception:  # It reaches something that can be neither copied nor lent.
            return False
        return True

    @property
    def lacks_nothing(self) -> bool:
        """Whether every answer, and all that it reads, was there before."""
        missing = self._read_by_answers.difference(self._protected, vars(builtins))
        return bool(self._answers) and not missing

    def newly_replaced_answers(self) -> list[str]:
        """Those that the code has bound to something other than their copies."""
        replaced = [
            name
            for name, value in self._untouched.items()
            if self._namespace.get(name) is not value
            and self._namespace.get(name) is not self._copies.get(id(value), value)
        ]
        for name in replaced:
            del self._untouched[name]
        return replaced

    def remove(self) -> None:
        with suppress(OSError):  # The code may have removed a folder.
            self._undo.close()
        # A new `sum = 0` would break an answer that calls the built-in.
        for name in (self._namespace.keys() & vars(builtins).keys()).difference(self._answers):
            del self._namespace[name]
        self._namespace.update(self._protected)

    def _cover_value(self, value: Any, names: set[str]) -> list[Any]:
        """Returns the values that it leads to, and adds the names that its code mentions."""
        if isinstance(value, MethodType | staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, type):
            is_own = self._is_students(value)
            special = [each for name, each in vars(value).items() if name.startswith("__")]
            return [*value.__bases__, *filter(callable, special)] if is_own else []
        if not isinstance(value, FunctionType):
            return [type(value)]
        found = [vars(value).get("__wrapped__")]
        if value.__code__.co_filename not in self._files:
            return found
        found.append(self._lend_attribute(value, "__defaults__"))
        cells = (each for each in value.__closure__ or () if each != CellType())  # Not empty.
        found += [self._lend_attribute(cell, "cell_contents") for cell in cells]
        for code in codes_in(value.__code__):
            names.update(code.co_names)
            found += [self._lend_global(value.__globals__, name) for name in code.co_names]
            for text in (each for each in code.co_consts if isinstance(each, str)):
                self._keep_files([text, *text.split()[:_MOST_WORDS_READ]])  # Also for `!rm a.txt`.
        return found

    def _lend(self, holder: Any, names: set[str]) -> list[Any]:
        """Modules, classes and functions cannot be copied, so their attributes are."""
        if not isinstance(holder, ModuleType | type | FunctionType):
            return []
        copies = self._is_students(holder)
        if not (copies or isinstance(holder, ModuleType)):
            return []
        mentioned = [name for name in names & vars(holder).keys() if not name.startswith("__")]
        return [self._lend_attribute(holder, name, copies=copies) for name in mentioned]

    def _lend_attribute(self, holder: Any, name: str, *, copies: bool = True) -> Any:
        value = vars(holder)[name] if isinstance(holder, type) else getattr(holder, name)
        if (id(holder), name) not in self._lent and not _is_placeholder(value, none_counts=False):
            _put_back(holder, name, self._copy(value) if copies else value)
            self._undo.callback(_put_back, holder, name, value)
        self._lent.add((id(holder), name))
        return value

    def _lend_global(self, namespace: dict[str, Any], name: str) -> Any:
        if name not in namespace or name in _OURS:
            return None
        value = namespace[name]
        if namespace is not self._namespace:
            if (id(namespace), name) not in self._lent:
                namespace[name] = self._copy(value)
                self._undo.callback(namespace.__setitem__, name, value)
                self._lent.add((id(namespace), name))
        elif name in self._protected and self._protected[name] is value:
            try:
                namespace[name] = self._copy(value)
            except Exception:  # A file, a generator, or data too large to be held twice.
                if name in self._read_by_answers or not self._may_supply:
                    raise
        return value

    def _keep_files(self, texts: Iterable[str]) -> None:
        """A file that the code names may be about to be overwritten."""
        for text in filter(os.path.isfile, set(texts) - self._kept_files):
            self._kept_files.add(text)
            file = Path(text).resolve()
            if file.is_relative_to(Path.cwd()) and file.stat().st_size <= _LARGEST_FILE_KEPT:
                self._undo.callback(file.write_bytes, file.read_bytes())

    def _copy(self, value: Any) -> Any:
        if hasattr(type(value), "__get__"):  # A method or a property.
            return value
        size = len(self._copies)
        try:
            return copy.deepcopy(value, self._copies)
        except Exception:
            while len(self._copies) > size:  # Or the next statement would get half a copy.
                self._copies.popitem()
            raise

    def _is_students(self, holder: Any) -> bool:
        module = holder if isinstance(holder, ModuleType) else sys.modules.get(holder.__module__)
        own = vars(module) if module else {}
        return own.get("__name__") == "__main__" or own.get("__file__") in self._files


def _is_placeholder(value: Any, *, none_counts: bool) -> bool:
    """Whether it is what a starter puts where an answer goes: `...`, or an empty function."""
    if type(value) in (tuple, list, dict):
        items = value.values() if type(value) is dict else value
        return bool(items) and all(each is ... or (none_counts and each is None) for each in items)
    if type(value) is FunctionType:
        return _does_nothing(value.__code__)
    if issubclass(type(value), type):
        methods = [each.__code__ for each in vars(value).values() if type(each) is FunctionType]
        return bool(methods) and all(map(_does_nothing, methods))
    return value is ... or value is NotImplemented or (none_counts and value is None)


def _does_nothing(code: CodeType) -> bool:
    steps = (each for each in dis.get_instructions(code) if each.opname not in _PREAMBLE)
    first = next(steps)
    if first.opname == "LOAD_GLOBAL":
        return first.argval in ("NotImplementedError", "NotImplemented")
    is_blank = first.opname.endswith("_CONST") and first.argval in (None, ...)
    return is_blank and "RETURN" in (first if "RETURN" in first.opname else next(steps)).opname


def _put_back(holder: Any, name: str, value: Any) -> None:
    if getattr(holder, name, _put_back) is not value:  # An enum's members may not be set at all.
        setattr(holder, name, value)
