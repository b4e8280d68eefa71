"""Remember the globals that each function read when the student saw it work.

Beginners reuse `w` and `b` from one answer to the next, which breaks the earlier answer. Three
snapshots are kept, because they set the values above the function, or below it in the same cell,
or in the lines up to the next function.

A change in the function's own cell is different. Unless another answer reads that global, the
student meant it for this function, and no snapshot undoes it.
"""

import ast
import builtins
import copy
import dis
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from grader.source import reachable

AFTER_ITS_CELL, WHEN_DEFINED, BEFORE_THE_NEXT = SNAPSHOTS = (1, 2, 3)

_ABSENT = object()
_MAX_ITEMS_COPIED = 10_000
_MAX_DEPTH_COPIED = 4
_MAX_BYTES_KEPT = 2**25
_MAX_NAMES_IN_A_BYTE = 128

Globals = dict[str, Any]


class GlobalSnapshots:
    def __init__(self, namespace: Globals) -> None:
        self.namespace = namespace
        self.sources: dict[str, str] = {}
        """The text of each cell and helper module that has run, by its file's name."""
        self.statements: list[tuple[ast.stmt, CodeType, Globals]] = []
        """Those that have run, each with its code and its namespace."""
        self.history: dict[str, list[Callable[..., Any]]] = {}
        """Every function or class that each name has held, in order."""
        self.answers: set[str] = set()
        """The names that the exercises ask for. Empty if any exercise does not say."""
        self._is_script = False
        self._snapshots: dict[tuple[int, int], Globals] = {}  # By function id, then snapshot.
        self._of_this_cell: list[object] = []
        self._latest: list[object] = []
        self._reused: set[str] | None = None
        # A section is a notebook's cell, or a script's lines from one answer up to the next.
        self._of_this_section: list[object] = []
        # Each function, its section, a snapshot from it, and what had changed by its end.
        self._late_changes: list[tuple[object, list[object], Globals, Globals]] = []
        # For each global, the names read by the statements that set it.
        self._made_from: dict[str, list[set[str]]] = defaultdict(list)
        self._value_ids: dict[str, int] = {}
        # What the present test has changed.
        self.undo: list[Callable[[], object]] = []
        self._rewound: object = None
        self._as_rewound: Globals = {}
        self._changed_by_calls: set[str] = set()

    def expect(self, answers: list[list[str]], is_script: bool) -> None:
        """Each exercise's names. If an exercise lists none, any function may be an answer."""
        self.answers = {name for names in answers for name in names} if all(answers) else set()
        self._is_script = is_script

    def record(self, names: Iterable[str]) -> None:
        """Call after each statement, with the names that it mentions."""
        self._reused = None
        values = {name: self.namespace[name] for name in names if name in self.namespace}
        bound = {name for name in values if self._value_ids.get(name) != id(values[name])}
        read = values.keys() - bound
        for name in bound:
            self._value_ids[name] = id(values[name])
            self._made_from[name].append(read)
        new = []
        for name, value in values.items():
            known = self.history.get(name, [])
            if callable(value) and not (known and known[-1] is value):
                self.history[name] = [*known, value]
                new.append(value)
        if self._is_script and (self.answers & bound if self.answers else new):
            self._end_section()
        if new:
            self._remember(self._latest, BEFORE_THE_NEXT)
            self._remember(new, WHEN_DEFINED)
            self._latest = new
            self._of_this_cell += new
            self._of_this_section += new

    def end_cell(self) -> None:
        if not self._is_script:
            self._end_section()
        self._remember(self._of_this_cell, AFTER_ITS_CELL)
        self._of_this_cell = []

    def cut(self) -> None:
        """Nothing that runs after this belongs in the snapshots of the functions so far."""
        self._end_section()
        self._remember(self._of_this_cell, AFTER_ITS_CELL)
        self._remember(self._latest, BEFORE_THE_NEXT)
        self._of_this_cell, self._latest = [], []

    def read_by_answers(self) -> set[str]:
        """The answers, and every global that they read."""
        return set[str]().union(*map(self._globals_read_by, self.answers or self.history))

    def snapshots_to_try(self, function: object) -> list[int]:
        """Those in which its globals differ from the present ones, and from each other."""
        snapshots, tried = [], [self.namespace]
        for snapshot in SNAPSHOTS:
            then = self._then(function, snapshot)
            if not any(_agree(other, then) for other in tried):
                snapshots.append(snapshot)
                tried.append(then)
        return snapshots

    def rewind(self, function: object, snapshot: int, keep: Iterable[str]) -> None:
        """What the test's earlier calls did to a global stays, or a broken `clear` would pass."""
        then = self._then(function, snapshot)
        if function is self._rewound or (self._as_rewound and not then):
            return
        self._changed_by_calls.update(self._differing(self._as_rewound))
        for name in then.keys() - set(keep) - self._changed_by_calls:
            self.bind(self.namespace, name, then[name])
        self._rewound = function
        self._as_rewound = self._copies(self.reused_names())
        if then and hasattr(function, "cache_clear"):
            function.cache_clear()

    @contextmanager
    def rewound(self, function: object, snapshot: int, keep: Iterable[str]) -> Iterator[None]:
        """For one call, made by a function that may need other values of the same globals."""
        then, before = self._then(function, snapshot), len(self.undo)
        for name in then.keys() - set(keep):
            self.bind(self.namespace, name, then[name])
        try:
            yield
        finally:
            self.undo_since(before)

    def bind(self, namespace: Globals, name: str, value: object = _ABSENT) -> None:
        """Set or delete a name, until `restore` is called."""
        self.undo.append(partial(_set, namespace, name, namespace.get(name, _ABSENT)))
        _set(namespace, name, value)

    def undo_since(self, length: int) -> None:
        """Take back the changes that were made since `undo` had this length."""
        while len(self.undo) > length:
            self.undo.pop()()

    def restore(self) -> None:
        self.undo_since(0)
        self._rewound, self._as_rewound, self._changed_by_calls = None, {}, set()

    def reused_names(self) -> set[str]:
        """The globals that the cells changed. Call before any test can change others."""
        if self._reused is None:
            self._end_section()
            self._keep_deliberate_changes()
            self._reused = {
                name for then in self._snapshots.values() for name in self._differing(then)
            }
        return self._reused

    def _end_section(self) -> None:
        """Note what changed between each snapshot in this section and the section's end."""
        section, self._of_this_section = self._of_this_section, []
        for function in section:
            for snapshot in SNAPSHOTS:
                then = self._snapshots.get((id(function), snapshot), {})
                if changed := self._differing(then):
                    with suppress(Exception):  # Looking at a student's object can run their code.
                        self._late_changes.append((function, section, then, self._copies(changed)))

    def _keep_deliberate_changes(self) -> None:
        """Write into the snapshots each of those changes that no other answer accounts for."""
        answers = (self.answers or self.history) if self._late_changes else ()
        reads = {name: self._globals_read_by(name) for name in answers if name in self.namespace}
        for function, section, then, changes in self._late_changes:
            # An answer that it calls is no excuse if both are in the section that made the change.
            # Where answers are unknown, whatever it calls is taken for its own helper.
            called = {
                name
                for name, value in then.items()
                if not self.answers or any(value is each for each in section)
            }
            others = [
                names
                for answer, names in reads.items()
                if self.namespace[answer] is not function and answer not in called
            ]
            then.update({name: changes[name] for name in set(changes).difference(*others)})
        self._late_changes = []

    def _globals_read_by(self, answer: str) -> set[str]:
        """By its code or by the statements that made it, but not by way of another answer."""

        def read_by(name: str) -> set[str]:
            names = set[str]().union(*self._made_from.get(name, ()))
            with suppress(Exception):
                for code in self._codes_of(self.namespace.get(name), set()):
                    names.update(globals_in(code, "LOAD_GLOBAL"))
            return names - self.answers

        return set(reachable([answer], read_by))

    def _differing(self, then: Globals) -> list[str]:
        return [name for name in then if not _agree(self.namespace, {name: then[name]})]

    def _copies(self, names: Iterable[str]) -> Globals:
        values = {name: self.namespace.get(name, _ABSENT) for name in names}
        return {name: _copy(value) for name, value in values.items() if not _is_too_big(value)}

    def _then(self, function: object, snapshot: int) -> Globals:
        reused = self.reused_names()
        then = self._snapshots.get((id(function), snapshot), {})
        return {name: then[name] for name in then.keys() & reused}

    def _remember(self, functions: list[object], snapshot: int) -> None:
        for function in functions:
            with suppress(Exception):
                self._snapshots[id(function), snapshot] = self._snapshot(function)

    def _snapshot(self, function: object) -> Globals:
        names: set[str] = set()
        own_state: set[str] = set()
        pending, seen = [function], set[int]()
        while pending:
            for code in self._codes_of(pending.pop(), seen):
                own_state.update(globals_in(code, "STORE_GLOBAL"))
                pending += map(self.namespace.get, set(code.co_names) - names)
                names.update(code.co_names)
        # A built-in is kept as absent, because a later `sum = 0` hides it.
        read = {name for name in names if name in self.namespace or hasattr(builtins, name)}
        # A function that carries state from call to call is wrong by its own doing.
        return self._copies(read - own_state)

    def _codes_of(self, value: object, seen: set[int]) -> Iterator[CodeType]:
        """The code from the student's cells that runs when this value is used."""
        pending = [value]
        while pending:
            if id(current := pending.pop()) in seen:
                continue
            seen.add(id(current))
            pending.extend(_parts(current))
            if isinstance(current, FunctionType) and current.__globals__ is self.namespace:
                yield from codes_in(current.__code__)


def names_used_by(statement: CodeType) -> Iterator[str]:
    """Those that it mentions, and the globals that its class bodies and comprehensions read."""
    yield from statement.co_names
    for code in statement.co_consts:
        if isinstance(code, CodeType):
            yield from globals_in(code, "LOAD_NAME")  # Only a class body has this instruction.
            if code.co_name.endswith(("comp>", "<genexpr>")):
                for inner in codes_in(code):
                    yield from globals_in(inner, "LOAD_GLOBAL")


def _set(namespace: Globals, name: str, value: object) -> None:
    if value is _ABSENT:
        namespace.pop(name, None)
    else:
        namespace[name] = value


def codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_in(constant)


def globals_in(code: CodeType, operation: str) -> list[str]:
    if len(code.co_names) > _MAX_NAMES_IN_A_BYTE:
        return [each.argval for each in dis.get_instructions(code) if each.opname == operation]
    # This is much quicker than `dis`. From Python 3.11 on, LOAD_GLOBAL's lowest bit is a flag.
    shift = operation == "LOAD_GLOBAL" and sys.version_info >= (3, 11)
    wanted, steps = dis.opmap[operation], zip(code.co_code[::2], code.co_code[1::2], strict=True)
    return [code.co_names[argument >> shift] for step, argument in steps if step == wanted]


def _agree(other: Globals, then: Globals) -> bool:
    try:
        return all(_same(other.get(name, _ABSENT), then[name]) for name in then)
    except Exception:  # Looking at a student's object can run their code.
        return False


def _is_students(kind: type) -> bool:
    return kind.__module__ == "__main__"


def _parts(value: Any) -> list[Any]:
    """What else runs when this is called."""
    if isinstance(value, FunctionType):
        return [cell.cell_contents for cell in value.__closure__ or ()]
    if isinstance(value, MethodType | staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, partial):
        return [value.func]
    if isinstance(value, type):
        return [*vars(value).values(), *value.__bases__] if _is_students(value) else []
    if _is_students(type(value)):
        return [type(value)]
    # Only numpy.vectorize is asked for `pyfunc`, since a mock would make up a new one each time.
    name = "pyfunc" if type(value).__name__ == "vectorize" else "__wrapped__"
    return [getattr(value, name)] if callable(value) and hasattr(value, name) else []


def is_from_numpy(value: object) -> bool:
    return type(value).__module__ == "numpy" and not callable(value)


def is_array(value: object) -> bool:
    return type(value).__name__ == "ndarray" and is_from_numpy(value)


def _is_small_array(value: Any) -> bool:
    return is_array(value) and bool(value.size <= _MAX_ITEMS_COPIED)


def _is_too_big(value: Any) -> bool:
    """Its old versions would use up memory that the student believes to be free."""
    return is_array(value) and bool(value.nbytes > _MAX_BYTES_KEPT)


def _is_small(value: Any) -> bool:
    """Whether it has few enough items, counting the nested ones too."""
    room, pending = _MAX_ITEMS_COPIED, [value]
    while pending and room >= 0:
        if type(each := pending.pop()) in (list, dict):
            if (room := room - len(each)) >= 0:
                pending.extend(each.values() if type(each) is dict else each)
        elif _is_small_array(each):
            room -= each.size // 10  # Its items are far cheaper to copy.
    return room >= 0


def _copy(value: Any, depth: int = 0) -> Any:
    """Small data is copied, because `w[0] = -1` reuses a global too."""
    kind = type(value)
    if _is_small_array(value):
        return value.copy()
    if kind in (list, dict) and depth < _MAX_DEPTH_COPIED and _is_small(value):
        if kind is list:
            return [_copy(item, depth + 1) for item in value]
        return {key: _copy(item, depth + 1) for key, item in value.items()}
    if not depth and _is_students(kind) and hasattr(value, "__dict__") and not callable(value):
        twin = copy.copy(value)
        vars(twin).update({name: _copy(field, 1) for name, field in vars(value).items()})
        return twin
    return value


def _same(now: Any, then: Any) -> bool:
    if now is then:
        return True
    if type(now) is not type(then):
        return False
    if _is_small_array(now):
        return bool(now.shape == then.shape and now.tobytes() == then.tobytes())
    if type(now) is list:
        return len(now) == len(then) and all(map(_same, now, then))
    if type(now) is dict:
        return _same(list(now), list(then)) and _same(list(now.values()), list(then.values()))
    if type(now) in (int, float, str):
        return bool(now == then)
    return _is_students(type(now)) and not callable(now) and _same(vars(now), vars(then))
