"""Run a master notebook's tests, each at its place among the student's cells.

A student's code can echo whatever it is given. So the run whose outputs they see meets only the
public tests. Hidden tests that merely read values then get copies that were taken in that run, and
any others get a second run, which nobody sees.
"""

import math
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

from grader.checks.cell_draws import continue_draws, continued_generators
from grader.checks.cell_globals import UNDEFINED, CellGlobals, MainModule, words_in
from grader.checks.cell_tests import CellRun, CellVerdict
from grader.checks.failures import StudentError
from grader.checks.remote import Opening, RemoteSession
from grader.checks.suite import seed_of
from grader.checks.surroundings import undo_patches
from grader.guest.startup.sitecustomize import after_import
from grader.master.model import CellTest, Master
from grader.master.names import DEFINITIONS, MasterNames
from grader.results import Failure
from grader.wire.proxies import is_proxy
from grader.wire.tree import Stopped

# Past this many, tests that are already decided are left out of a replay, to bound its cost.
_MOST_FULL_REPLAYS = 10
_GENERATORS = ("random", "numpy.random")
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
    def __init__(self, master: Master, course_seed: str = "") -> None:
        self.names = {hidden: MasterNames(master, hidden=hidden) for hidden in (False, True)}
        self._cell_of = {cell.id: index for index, cell in enumerate(master.cells)}
        questions = (
            replace(it, tests=tuple(map(self._as_run, it.tests))) for it in master.questions
        )
        self.master = master = replace(master, questions=tuple(questions))
        self.course_seed = course_seed
        self.needs_a_run = {
            test.id for test in master.tests if test.hidden and not self._only_reads(test)
        }
        """The hidden tests for which copies will not do."""
        self.continued: dict[int, list[str]] = {}
        """For each test cell, the generators whose draws it continues."""
        for place in {test.place for test in master.tests}:
            code = "\n".join(test.code for test in master.tests if test.place == place)
            cell = self._cell_of[place]
            self.continued[cell] = continued_generators(self.names[True], cell, code)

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

    def _only_reads(self, test: CellTest) -> bool:
        names, cell = self.names[True], self._cell_of[test.place]
        sources = [
            each for name in names.read_by_tests(cell) for each in names.sources(name, cell)[-1:]
        ]
        return not _ABOUT_IDENTITY.search(test.code) and all(
            names.is_for_tests(each)
            or (each.role != "test" and not isinstance(each.node, DEFINITIONS))
            for each in sources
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
        last = self._last_needing_a_run()
        wanted = [each for each in self._stops[last + 1 :] if _has_hidden(each) and takes_copies]
        self._walk([*public, Stop(end, 0, [])], {each.cell: each for each in wanted}, hidden=False)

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
                verdict = CellRun(test, namespace, self._session).run(stop.cell, self._names(True))
                if not (self._session.is_used or self._session.stopped):
                    self.verdicts[test.id] = verdict
                    decided.append(test.id)
        return decided

    def run_hidden(self) -> None:
        """Those that are still undecided, and all tests above them, in a run of their own."""
        stops = [
            replace(it, tests=it.tests[-1:] if _is_cell(it) else it.tests) for it in self._stops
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
                verdict = run.run(stop.cell, self._names(hidden), most_steps.get(test.id, math.inf))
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
        master = self._tests.master
        is_otters = master.seed is not None and not master.seed_variable
        if is_otters and stop.tests:
            for module in _GENERATORS:
                import_module(module).seed(master.seed)
                self._session.surroundings.note_seed(module)
        elif self._stops and stop.cell == self._stops[0].cell and self._program.is_sandboxed:
            seed = seed_of("notebook", self._tests.course_seed if hidden else "")
            for module in _GENERATORS:
                after_import(module, lambda imported: imported.seed(seed))

    def _continue_draws(self, stop: Stop, hidden: bool) -> bool:
        master = self._tests.master
        if not self._program.is_sandboxed or (master.seed is not None and not master.seed_variable):
            return False
        modules = self._tests.continued.get(stop.cell, [])
        for module in modules:
            self._session.begin(self._seconds)
            continue_draws(self._session, module, stop.cell, hidden=hidden)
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

    def _last_needing_a_run(self) -> int:
        needs = self._tests.needs_a_run
        found = (at for at, it in enumerate(self._stops) if any(t.id in needs for t in it.tests))
        return max(found, default=-1)

    def _names(self, hidden: bool) -> MasterNames:
        return self._tests.names[hidden]

    def _new_globals(self, hidden: bool) -> CellGlobals:
        return CellGlobals(self._names(hidden), self._session, self._mentioned)


def _has_hidden(stop: Stop) -> bool:
    return any(test.hidden for test in stop.tests)


def _is_cell(stop: Stop) -> bool:
    """Its last test is then the whole cell, and holds the other."""
    return stop.tests[0].style == "cell"
