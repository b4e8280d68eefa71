"""The globals of a notebook's tests. The master decides whose each name is.

- A built-in, an import, or a helper that a given cell defines is made here from the master,
  whatever the student has bound to its name.
- What a test sets stays here, since it may be an expected value. It also goes to the student's
  globals if it is an input, and otherwise when the test is over.
- Every other name is the student's.
"""

import ast
import builtins
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

from grader.checks.accounts import Account
from grader.checks.failures import Missing, StudentError
from grader.checks.remote import RemoteSession
from grader.checks.rewrite import compile_test
from grader.master.model import CellTest
from grader.master.names import DEFINITIONS, MasterNames, MasterStatement, names_in, parse_cell
from grader.wire.proxies import is_proxy
from grader.wire.tree import Stopped, TooLarge

UNDEFINED = object()
_UNCHANGING = (ModuleType, int, float, complex, str, bytes, tuple, frozenset)
# What Jupyter adds. Nobody sees what a test displays.
_JUPYTERS = {"display": lambda *_, **__: None}
_HISTORY: dict[str, Any] = {"In": slice(None), "_ih": slice(None), "_i": -2, "_ii": -3, "_iii": -4}
_CHECK = re.compile(r"(grader\.)?check\(.*\)")


class CellGlobals(dict[str, Any]):
    def __init__(
        self, names: MasterNames, session: RemoteSession, mentioned: set[str], stateful: set[str]
    ) -> None:
        """`mentioned` are the words in the student's code. `stateful_in` gives `stateful`."""
        super().__init__(__name__="__main__", __builtins__=vars(builtins))
        self.names, self._session, self._mentioned = names, session, mentioned
        self._stateful, self._cell, self._code = stateful, 0, ""
        self._made: dict[MasterStatement, dict[str, Any]] = {}
        self._found: set[str] = set()  # Only kept here until the test ends.
        self._students: dict[str, Any] = {}
        self._inputs: set[str] = set()
        self._unsent: set[str] = set()
        self._replaced: dict[str, Any] = {}
        self._is_shared = False
        self.copies: dict[str, Any] = {}
        """Of the student's values, to be used in the place of the present ones."""
        self.last_claimed: Any = None
        """The value that the last `assert` tested."""

    def begin(self, cell: int, test: CellTest) -> None:
        """Names that earlier tests set last until a cell of the notebook sets them again."""
        self._cell, self._is_shared, self._code = cell, test.style == "cell", test.code
        for name in [each for each in super().__iter__() if not each.startswith("__")]:
            source = self._source(name)
            if name in self._found or not (source and source.role == "test"):
                super().__delitem__(name)
        self._found, self._students, self._unsent, self._replaced = set(), {}, set(), {}
        self._inputs = self._inputs_of(test) & self._mentioned if self._is_shared else set()
        # A given cell may have saved a library's function, which this test is about to replace.
        for each in self.names.behind_tests(cell):
            if isinstance(each.node, ast.Assign) and self.names.is_for_tests(each):
                with suppress(Exception, Stopped):  # The test then meets the same error.
                    self._make(each)

    def end(self, *, has_failed: bool) -> None:
        """Later cells get what the test set, as they would in Jupyter."""
        for name, original in self._replaced.items() if has_failed else ():
            super().pop(name, None)  # It failed before it could put the student's function back.
            self._bind(name, original)
        for name in sorted(self._unsent & self._mentioned & super().keys()):
            source = self.names.sources(name, self._cell + 1)[-1:]
            is_needed = self.names.is_read_after(name, self._cell)
            if any(isinstance(each.node, DEFINITIONS) for each in source):
                # The student's copy of the cell has made it there, unless that is gone.
                is_wanted = is_needed and name not in self._theirs()
            else:
                is_wanted = is_needed or not self.names.is_tested_after(name, self._cell)
            if is_wanted:
                self._bind(name, self[name])
        if self._is_shared and self._students.keys() - self.copies.keys():
            self._session.ask("look_up", "")  # Any request carries in what it changed in place.

    def apply_settings(self) -> None:
        for statement in self.names.settings():
            with suppress(Exception):  # Then it fails in the notebook too.
                self._make(statement)

    def patch(self, name: str, *value: Any) -> None:
        """Set one of the student's globals at once, or with no value delete it."""
        self._bind(name, *value)
        super().pop(name, None)
        if value:
            super().__setitem__(name, *value)
            self._found.add(name)

    def students_names(self, cell: int) -> set[str]:
        """Those that the tests at this cell would ask the student's program for."""
        self._cell = cell
        return set(filter(self._is_students, self.names.read_by_tests(cell)))

    def own_names(self) -> set[str]:
        """Those that tests have set, and the classes of tests that given cells define."""
        above = (each for each in self.names.statements if each.cell < self._cell)
        classes = (each for each in above if isinstance(each.node, ast.ClassDef))
        given = (name for it in classes if self.names.is_for_tests(it) for name in it.binds)
        return {*super().keys() - self._found, *given}

    def __missing__(self, name: str) -> Any:
        if name.startswith("@"):  # The rewritten code's own.
            return vars(builtins)[name]
        value = self._value_of(name, self._source(name))
        if name not in self.names.rebound_by_calls:
            super().__setitem__(name, value)
            self._found.add(name)
        return value

    def __setitem__(self, name: str, value: Any) -> None:
        if name.startswith("@"):
            self.last_claimed = value if name == "@0" else self.last_claimed
            super().__setitem__(name, value)
            return
        is_input = name in self._inputs and not callable(value)
        is_read = name in self.names.read_by_functions or name in self._students
        if self._is_shared and (is_input or is_read):
            self._replace(name, value)
        elif self._is_shared:
            self._unsent.add(name)
        self._found.discard(name)
        if not (self._is_shared and name in self.names.rebound_by_calls):
            super().__setitem__(name, value)

    def __delitem__(self, name: str) -> None:
        is_only_here = name.startswith("@") or name in self._unsent or not self._is_shared
        if not is_only_here:
            self[name]  # It may not be there.
            self._replace(name)
        super().pop(name, None)

    # For `"x" in dir()`, `globals().get("x")` and the like.

    def __contains__(self, name: object) -> bool:
        if super().__contains__(name) and name not in self._found:
            return True
        return name in self.keys()

    def __iter__(self) -> Iterator[str]:
        own = (name for name in super().__iter__() if name not in self._found and name[0] != "@")
        return iter(sorted({*own, *self._theirs()}))

    def keys(self) -> Any:
        return dict.fromkeys(iter(self)).keys()

    def items(self) -> Any:
        return [(name, self.get(name)) for name in self if not name.startswith("_")]

    def values(self) -> Any:
        return [value for _, value in self.items()]

    def get(self, name: str, default: Any = None) -> Any:
        if name.startswith("__"):  # Whatever walks the stack asks for these, even in mid-call.
            return super().get(name, default)
        try:
            return self[name]
        except KeyError:
            return default

    def _theirs(self) -> list[str]:
        return [name for name in self._session.ask("all_names", copies=True) if type(name) is str]

    def _source(self, name: str) -> MasterStatement | None:
        return next(reversed(self.names.sources(name, self._cell)), None)

    def _is_students(self, name: str) -> bool:
        if source := self._source(name):
            return source.role != "test" and not self.names.is_for_tests(source)
        return not (hasattr(builtins, name) or name in _JUPYTERS or self._exporter(name))

    def _value_of(self, name: str, source: MasterStatement | None) -> Any:
        """Raises KeyError if there is none."""
        if source is None:
            if (module := self._exporter(name)) and self._is_steady(name, getattr(module, name)):
                return getattr(module, name)
            if hasattr(builtins, name) or name in _JUPYTERS:
                return _JUPYTERS.get(name) or getattr(builtins, name)
            if name in _HISTORY:
                return self._history()[_HISTORY[name]]
        elif self.names.is_for_tests(source):
            if source.role == "answer" and name not in self._mentioned:
                self._session.found[name] = False  # Importing it may be the exercise.
                raise KeyError(name)
            if self._is_steady(name, value := self._make(source)[name]) or source.role == "test":
                return value
        elif source.role == "test" and name not in self.names.bound_by_program:
            raise KeyError(name)  # That test failed before it set this.
        return self._from_student(name)

    def _history(self) -> list[str]:
        """The text of the cells that have run. The last is this test, and not what stood for it."""
        cells, own = list(self._from_student("In")), {"", *self._code.split("\n")}
        while cells and (own.issuperset(cells[-1].split("\n")) or _CHECK.fullmatch(cells[-1])):
            cells.pop()
        return [*(cells or [""]), self._code]

    def account(self) -> Account:
        return Account(list(self._session.calls), self._students, self._students.values())

    def _is_steady(self, name: str, value: Any) -> bool:
        """False for an object that a module gives, and that the student's code works on."""
        if isinstance(value, FunctionType | ModuleType) and value.__name__ in self._stateful:
            return False
        is_fixed = callable(value) or isinstance(value, _UNCHANGING)
        return is_fixed or name not in self.names.used_by_program

    def _from_student(self, name: str) -> Any:
        try:
            value = self.copies[name] if name in self.copies else self._session.look_up(name)
        except Missing:
            value = UNDEFINED
        self._session.found[name] = value is not UNDEFINED
        if value is UNDEFINED:
            raise KeyError(name)
        self._students[name] = value
        return value

    def _make(self, statement: MasterStatement) -> dict[str, Any]:
        """Run one of the master's statements here. Returns the names that it sets."""
        if statement not in self._made:

            def earlier(name: str) -> Any:
                if name.startswith("@"):
                    return self[name]
                return self._value_of(name, self.names.source_for(name, statement))

            file = f"<cell {statement.number} of the master>"
            exec(compile_test(statement.code, file), self, made := _Names(earlier))
            self._made[statement] = made
        return self._made[statement]

    def _exporter(self, name: str) -> ModuleType | None:
        """The module from which `import *` takes this name."""
        for star in reversed(self.names.sources("*", self._cell)):
            if isinstance(star.node, ast.ImportFrom) and star.role != "answer":
                with suppress(ImportError):
                    module = import_module(star.node.module or "")
                    if not is_proxy(module) and name in _exported(module):
                        return module
        return None

    def _inputs_of(self, test: CellTest) -> set[str]:
        """The names in the arguments of the student's functions, which get to see them anyway."""
        tree = parse_cell(test.code)
        own, _ = names_in(*(each for each in tree.body if isinstance(each, DEFINITIONS)))
        calls = (each for each in ast.walk(tree) if isinstance(each, ast.Call))
        return {
            name
            for call in calls
            if isinstance(call.func, ast.Name) and call.func.id in self._mentioned
            if self._is_students(call.func.id) and call.func.id not in own
            for name in names_in(*call.args, *call.keywords)[1]
        }

    def _replace(self, name: str, *value: Any) -> None:
        if callable(original := self._students.get(name)):
            self._replaced.setdefault(name, original)
        self._bind(name, *value)

    def _bind(self, name: str, *value: Any) -> None:
        """With no value, delete it. What cannot cross is of no use to the student's code."""
        self._unsent.discard(name)
        with suppress(NotImplementedError, TooLarge, StudentError):
            self._session.ask("bind", name, *value)


class MainModule(ModuleType):
    """`__main__`, for `mock.patch("__main__.helper")`, `unittest.main()` and the like."""

    def __init__(self, namespace: CellGlobals) -> None:
        super().__init__("__main__")
        vars(self).update(__namespace__=namespace)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or (value := self.__namespace__.get(name, UNDEFINED)) is UNDEFINED:
            raise AttributeError(name)
        return value

    def __setattr__(self, name: str, value: Any) -> None:
        self.__namespace__.patch(name, value)

    def __delattr__(self, name: str) -> None:
        self.__namespace__.patch(name)

    def __dir__(self) -> list[str]:
        """Only the tests' own names, so that no test case of the student's is ever collected."""
        return [name for name in self.__namespace__.own_names() if name[0] not in "_@"]


class _Names(dict[str, Any]):
    def __init__(self, find: Callable[[str], Any]) -> None:
        self._find = find

    def __missing__(self, name: str) -> Any:
        return self._find(name)


def words_in(sources: list[str]) -> set[str]:
    return set(re.findall(r"\w+", "\n".join(sources)))


def _exported(module: ModuleType) -> list[str]:
    return getattr(module, "__all__", None) or [name for name in vars(module) if name[0] != "_"]
