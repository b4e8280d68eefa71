"""Run a master notebook's tests, each at its place among the student's cells.

A student's code can echo whatever it is given. So the run whose outputs they see meets only the
public tests. Hidden tests that merely read values then get copies that were taken in that run, and
any others get a second run, which nobody sees.
"""

import json
import math
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

from grader.checks.cell_globals import UNDEFINED, CellGlobals, MainModule, words_in
from grader.checks.cell_tests import CellRun, CellVerdict
from grader.checks.failures import StudentError
from grader.checks.lending import call_inside
from grader.checks.remote import Opening, RemoteSession
from grader.checks.suite import seed_of
from grader.checks.surroundings import GENERATORS, ImportPath, undo_patches
from grader.guest.startup.sitecustomize import after_import
from grader.master.model import CellTest, Master
from grader.master.names import DEFINITIONS, MasterNames
from grader.results import Failure
from grader.wire.proxies import is_proxy
from grader.wire.tree import Stopped

# Past this many, tests that are already decided are left out of a replay, to bound its cost.
_MOST_FULL_REPLAYS = 10
_SEEDED_BY_OTTER = ("random", "numpy.random")
_SEEDS = {
    "random": re.compile(r"(?<![\w.])(?:random\.)?seed\([^)]"),
    "numpy.random": re.compile(r"(?s)\b(?:np|numpy)\.random\.seed\([^)]|from numpy.*\bseed\([^)]"),
    "torch": re.compile(r"\btorch\.(?:random\.)?manual_seed\("),
}
# A layer of torch draws its first weights.
_MAY_DRAW = re.compile(r"rand|sample|shuffle|choice|rvs|\bnn\.(Linear|Conv\w+|Embedding)\(")
# Copies cannot show whether two values are one object.
_ABOUT_IDENTITY = re.compile(
    r"\bis\b(?! +(not +)?(None|True|False)\b)|\bid\(|share|\.base\b|\.flags\b"
)


@dataclass
class Stop:
    """The tests at one place."""

    place: int
    cell: int
    """An index in `Master.cells`."""
    tests: list[CellTest]
    copies: dict[str, Any] | None = field(default=None, repr=False)


class NotebookTests:
    def __init__(
        self, master: Master, course_seed: str = "", modules: Mapping[str, str] = {}
    ) -> None:
        """`modules` has the text of those that come with the master, by path."""
        self.names = {hidden: MasterNames(master, hidden=hidden) for hidden in (False, True)}
        self._cell_of = {cell.id: index for index, cell in enumerate(master.cells)}
        self.master = master = master.with_tests(self._as_run)
        self.course_seed = course_seed
        self.stateful = self.names[True].stateful_in(modules)
        self.needs_a_run = {
            test.id for test in master.tests if test.hidden and not self._only_reads(test)
        }
        """The hidden tests for which copies will not do."""
        self.has_otters_seed = master.seed is not None and not master.seed_variable
        self.continued = {
            stop.cell: self._continued_generators(stop)
            for stop in self.stops({test.place: 0 for test in master.tests})
        }
        """For each test cell, the generators whose draws it continues."""

    def stops(self, places: Mapping[str, int]) -> list[Stop]:
        """`places` has how many of the student's cells run before each test cell, by its id."""
        found = [
            Stop(places[cell.id], index, [it for it in self.master.tests if it.place == cell.id])
            for index, cell in enumerate(self.master.cells)
            if cell.id in places
        ]
        return sorted(found, key=lambda stop: stop.place)

    def _as_run(self, test: CellTest) -> CellTest:
        """One that reads what only a hidden test sets can only run with the hidden tests."""
        public, whole, cell = self.names[False], self.names[True], self._cell_of[test.place]
        read = public.read_by_tests(cell) if test.points else ()
        needs_hidden = any(whole.sources(it, cell) and not public.sources(it, cell) for it in read)
        return replace(test, hidden=True) if needs_hidden else test

    def _continued_generators(self, stop: Stop) -> list[str]:
        """Those that a cell above seeds, if these tests may draw from them."""
        names = self.names[True]
        helpers = (each.code for each in names.behind_tests(stop.cell) if each.role != "answer")
        if not _MAY_DRAW.search("\n".join([*helpers, *(test.code for test in stop.tests)])):
            return []
        above = (it.code for it in names.statements if it.cell < stop.cell and it.role != "test")
        code, reseeded = "\n".join(above), _SEEDED_BY_OTTER if self.has_otters_seed else ()
        return [name for name in _SEEDS if _SEEDS[name].search(code) and name not in reseeded]

    def _only_reads(self, test: CellTest) -> bool:
        names = self.names[True]
        return not _ABOUT_IDENTITY.search(test.code) and all(
            names.is_for_tests(each)
            or (each.role != "test" and not isinstance(each.node, DEFINITIONS))
            for each in names.behind_tests(self._cell_of[test.place])
        )


class NotebookRun:
    """One student's tests. Their program needs `advance`, and `rewind` for hidden tests.

    `on_start` hears the seconds allowed for each test, and `on_restart` of each new sandbox.
    """

    def __init__(
        self,
        tests: NotebookTests,
        session: RemoteSession,
        places: Mapping[str, int],
        seconds: float,
        on_start: Callable[[float], None] = lambda _: None,
        on_restart: Callable[[], None] = lambda: None,
    ) -> None:
        self._tests, self._session, self._seconds = tests, session, seconds
        self._on_start, self._on_restart = on_start, on_restart
        self._program: Any = session.program
        self._stops = tests.stops(places)
        self._mentioned = words_in(session.program.sources)
        self._unsendable: set[int] = set()
        self.verdicts: dict[str, CellVerdict] = {}

    def run_public(self, end: int = 0, *, takes_copies: bool = False) -> None:
        """The program then runs on to the place `end`."""
        public = [replace(it, tests=[t for t in it.tests if not t.hidden]) for it in self._stops]
        needs = (any(t.id in self._tests.needs_a_run for t in it.tests) for it in self._stops)
        last = max((at for at, needs_a_run in enumerate(needs) if needs_a_run), default=-1)
        later = self._stops[last + 1 :] if takes_copies else []
        wanted = {each.cell: each for each in later if any(test.hidden for test in each.tests)}
        self._walk([*public, Stop(end, 0, [])], wanted, hidden=False)

    def run_on_copies(self) -> list[str]:
        """Call once the program's outputs are final. Returns the tests that this decided."""
        decided = []
        for stop in (each for each in self._stops if each.copies is not None):
            namespace = self._new_globals(hidden=True)
            namespace.copies = stop.copies or {}
            self._seed(stop, hidden=True)
            self._continue_draws(stop, hidden=False)
            for test in (each for each in stop.tests if each.hidden):
                self._begin(test, namespace)
                verdict = CellRun(test, namespace, self._session).run(stop.cell)
                if not (self._session.is_used or self._session.stopped):
                    self.verdicts[test.id] = verdict
                    decided.append(test.id)
        return decided

    def run_hidden(self) -> None:
        """Those that are still undecided, and all tests above them, in a run of their own."""
        stops = [  # Of a cell's two tests, the last is the whole cell, and holds the other.
            replace(it, tests=it.tests[-1:]) if it.tests[0].style == "cell" else it
            for it in self._stops
        ]
        while stops and all(test.id in self.verdicts for test in stops[-1].tests):
            stops.pop()
        if stops:
            self._program.rewind()
            self._walk(stops, {}, hidden=True)

    def _walk(self, stops: list[Stop], wanted: dict[int, Stop], *, hidden: bool) -> None:
        """After a hang or a crash the program starts again, and so do the tests."""
        most_steps: dict[str, float] = {}
        replays = 0
        try:
            while not self._try_walk(stops, wanted, most_steps, replays, hidden):
                replays += 1
                if hidden and all(it.id in self.verdicts for each in stops for it in each.tests):
                    return
        except Stopped as stop:  # There is no time left for another replay.
            late = CellVerdict("timeout", Failure(self._program.explain(stop)))
            self.verdicts = {it.id: late for each in stops for it in each.tests} | self.verdicts

    def _try_walk(
        self,
        stops: list[Stop],
        wanted: dict[int, Stop],
        most_steps: dict[str, float],
        replays: int,
        hidden: bool,
    ) -> bool:
        session, namespace = self._session, self._new_globals(hidden)
        session.forget()
        undo_patches()
        for stop in stops:
            if not self._program.advance(stop.place, session._serve):
                return False
            if stop is stops[0]:
                self._on_restart()
            if stop.cell in wanted and not self._take_copies(wanted.pop(stop.cell)):
                return False
            self._seed(stop, hidden)
            draws = self._continue_draws(stop, hidden)
            for test in stop.tests:
                is_decided = test.id in self.verdicts
                if most_steps.get(test.id, 0) < 0 or (is_decided and replays > _MOST_FULL_REPLAYS):
                    continue
                self._begin(test, namespace)
                run = CellRun(test, namespace, session)
                verdict = run.run(stop.cell, most_steps.get(test.id, math.inf))
                self.verdicts.setdefault(test.id, verdict)
                if session.stopped:
                    # The others here would only wait as long again, and cost a replay each.
                    for each in stop.tests if self._program.is_slow_to_restart else ():
                        if self.verdicts.setdefault(each.id, verdict) is verdict:
                            most_steps[each.id] = -1
                    most_steps[test.id] = run.steps_done
                    return False
            if draws and stop.cell not in self._unsendable and not self._send_draws(stop):
                return False
        return True

    def _take_copies(self, stop: Stop) -> bool:
        """False if the program was stopped."""
        copies = {}
        self._session.begin(self._seconds)
        with suppress(Stopped, StudentError):
            for name in sorted(self._new_globals(hidden=True).students_names(stop.cell)):
                match self._session.ask("look_up", name, copies=True):
                    case value, _ if not is_proxy(value):
                        copies[name] = value
                    case _, _:
                        return True
                    case _:
                        copies[name] = UNDEFINED
            stop.copies = copies
        return not self._session.stopped

    def _seed(self, stop: Stop, hidden: bool) -> None:
        """Otter's seed reaches the sandbox too. Any other only makes the tests' inputs steady."""
        if self._tests.has_otters_seed and stop.tests:
            for module in _SEEDED_BY_OTTER:
                import_module(module).seed(self._tests.master.seed)
                self._session.surroundings.note_seed(module)
        elif self._stops and stop.cell == self._stops[0].cell and self._program.is_sandboxed:
            seed = seed_of("notebook", self._tests.course_seed if hidden else "")
            after_import("random", lambda module: module.seed(seed))
            after_import("numpy.random", lambda module: module.seed(seed))
            after_import("torch", lambda module: module.default_generator.manual_seed(seed))

    def _continue_draws(self, stop: Stop, hidden: bool) -> bool:
        """Put the generators, here and in the sandbox, where the reference's stood at this place.

        From the student's, an extra draw would fail a right answer, and a cheat could choose the
        test's inputs. False if there are none.
        """
        session, precedent = self._session, self._session.precedent
        modules = self._tests.continued.get(stop.cell, []) if self._program.is_sandboxed else []
        for module in modules:
            (getter, setter), states = GENERATORS[module], precedent.generators
            public, key = (f"{module} {stop.cell} {each}" for each in (False, hidden))
            if precedent.is_recording and key not in states:
                session.begin(self._seconds)
                with suppress(Stopped, StudentError):
                    state = call_inside(session, ImportPath(module, getter))
                    states[key] = json.dumps(state, default=lambda array: array.tolist())
            if saved := states.get(key) or states.get(public):
                generator, state = import_module(module), json.loads(saved)
                if module == "torch":
                    state = generator.ByteTensor(state)
                else:
                    state = tuple(tuple(it) if type(it) is list else it for it in state)
                getattr(generator, setter)(state)
                session.surroundings.note_seed(module)
        return bool(modules)

    def _send_draws(self, stop: Stop) -> bool:
        """Any request carries the generators in, for the cells below. False if it was stopped."""
        self._session.begin(self._seconds)
        with suppress(Stopped, StudentError):
            self._session.ask("all_names", copies=True)
        if self._session.stopped:
            self._unsendable.add(stop.cell)
        return not self._session.stopped

    def _begin(self, test: CellTest, namespace: CellGlobals) -> None:
        if self._program.is_sandboxed:
            sys.modules["__main__"] = MainModule(namespace)
        self._on_start(self._seconds)
        self._session.begin(self._seconds, None if test.style == "cell" else Opening())
        self._session.hears_logs = "Logs" in test.code

    def _new_globals(self, hidden: bool) -> CellGlobals:
        names, stateful = self._tests.names[hidden], self._tests.stateful
        namespace = CellGlobals(names, self._session, self._mentioned, stateful)
        if self._program.is_sandboxed:
            # pandas takes this process for a terminal, and would leave columns out.
            after_import("pandas", lambda module: module.set_option("display.max_columns", 20))
            namespace.apply_settings()
        return namespace
