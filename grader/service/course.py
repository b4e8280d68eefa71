"""The course's assignments, kept in step with its files and its gradebook as it is served."""

import logging
import threading
import time
from collections.abc import Container, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path

import msgspec

from grader.assignment import Assignment, Spec, assignment_names, load_assignment
from grader.errors import InputError
from grader.files import zipped
from grader.gradebook.attempts import Results
from grader.gradebook.database import BY_STUDENTS, Database
from grader.gradebook.deadlines import deadline_order, follow_file, scheduled
from grader.gradebook.fingerprint import Fingerprint
from grader.gradebook.grades import Gradebook
from grader.gradebook.invitations import Invitations
from grader.gradebook.totals import totals_of
from grader.messages import say
from grader.reports.totals import CourseTotals

SECONDS_BEFORE_A_RETRY = 30
# These acts change for nobody which attempt counts, so there is nothing new to grade after them.
_IDLE_ACTS = {"link", "reply", "extra attempts", "mark", "comment", "extension", BY_STUDENTS}

log = logging.getLogger(__name__)


class LoadedAssignment:
    """An assignment as it is now. An edit to its files or its dates replaces this."""

    def __init__(self, database: Database, assignment: Assignment) -> None:
        self.book, self.fingerprint = Gradebook(database, assignment), Fingerprint(assignment)
        self.name, self.spec = assignment.name, self.book.assignment.spec
        self.paused_at: float | None = None
        """Since when it cannot be graded. Uploads are still taken."""
        self.needs_a_worker = True
        """Whether to keep a worker warm: uploads are open, or its tests are still unchecked."""
        self.has_loaded_tests = False
        self.is_caught_up = False
        """Whether every attempt that decides a grade has been queued."""

    def results(self, public_only: bool) -> Results:
        return self.book.public_results if public_only else self.book.results

    @cached_property
    def release(self) -> dict[str, bytes]:
        from grader.authoring.release import release_files

        # If the master does not load, this was made from the last good spec, and has none.
        if self.spec.notebook and not self.book.assignment.master:
            raise InputError(say("service.no_handout"))
        return release_files(self.book.assignment)

    @cached_property
    def handout(self) -> bytes:
        """The release, as a zip."""
        return zipped(self.release.items())

    @cached_property
    def tasks(self) -> Mapping[str, str]:
        """The release's text as HTML, by language."""
        from grader.service.task import task_pages

        return task_pages(self.book.assignment, self.release)


class Course:
    """Its dictionaries are replaced and never changed, so any thread may read them."""

    def __init__(self, root: Path, database: Database) -> None:
        self.root, self.database = root, database
        self.invitations = Invitations(database)
        self.assignments: dict[str, LoadedAssignment] = {}
        self.drafts: dict[str, LoadedAssignment] = {}
        """Watched for edits, and neither served nor graded."""
        self.problems: dict[str, str] = {}
        """For staff alone, by assignment: they may quote a hidden test."""
        self._lock, self._refreshing = threading.Lock(), threading.Lock()
        self._last_act = database.last_act()

    @property
    def everything(self) -> dict[str, LoadedAssignment]:
        """Drafts too."""
        return self.assignments | self.drafts

    def by_deadline(self) -> list[LoadedAssignment]:
        """Drafts too."""
        return sorted(self.everything.values(), key=lambda e: deadline_order(e.book.assignment))

    def scores(self, name: str) -> dict[str, float | None]:
        """Empty if they cannot be worked out, as when course.toml is broken."""
        with suppress(InputError):
            if assignment := self.everything.get(name):
                return {each.id: each.score for each in assignment.book.outlines()}
        return {}

    def totals(
        self, students: Sequence[str], now: datetime, withheld: Container[str] = ()
    ) -> CourseTotals:
        books = {each.book: each.fingerprint for each in self.everything.values()}
        if not books:
            return CourseTotals(0, [], "en")
        return totals_of(self.root, books, students, now, withheld)

    def gradable(self) -> dict[str, LoadedAssignment]:
        return {name: each for name, each in self.assignments.items() if not each.paused_at}

    def refresh(self) -> None:
        with self._refreshing:
            self._follow_files()
            self._follow_acts()

    def _follow_acts(self) -> None:
        for act in self.database.acts("number > ? ORDER BY number", self._last_act):
            self._last_act = act.number
            # A roster that came with one assignment's download can move any assignment's work.
            concerns_all = act.kind in ("roster", "undo") or not act.assignment
            for name, each in self.assignments.items():
                if act.kind not in _IDLE_ACTS and (concerns_all or name == act.assignment):
                    each.is_caught_up = False

    def _follow_files(self) -> None:
        before = self.everything
        # Some editors take a file away for a moment as they save it.
        known = {name for name in before if (self.root / "assignments" / name).is_dir()}
        names = sorted(known.union(assignment_names(self.root)))
        loaded = {name: each for name in names if (each := self._reload(name, before.get(name)))}
        self.drafts = {name: each for name, each in loaded.items() if each.spec.draft}
        self.assignments = {name: each for name, each in loaded.items() if not each.spec.draft}
        for name in self.problems.keys() - names:
            self.report(name, None)

    def pause(self, assignment: LoadedAssignment, problem: str) -> None:
        assignment.paused_at = time.monotonic()
        self.report(assignment.name, problem)

    def report(self, name: str, problem: str | None) -> None:
        """Set an assignment's problem, or with None clear it."""
        with self._lock:
            if problem and problem != self.problems.get(name):
                log.error("%s cannot be graded: %s", name, problem)
            others = {each: why for each, why in self.problems.items() if each != name}
            self.problems = others | ({name: problem} if problem else {})

    def _reload(self, name: str, known: LoadedAssignment | None) -> LoadedAssignment | None:
        is_rescheduled = known and scheduled(self.database, known.book.in_file).spec != known.spec
        if known and not (is_rescheduled or known.fingerprint.edited()):
            # The fix may lie outside the folder: a package installed, or disk space freed.
            paused = known.paused_at
            if paused is None or time.monotonic() - paused < SECONDS_BEFORE_A_RETRY:
                return known
        try:
            loaded = LoadedAssignment(self.database, load_assignment(self.root, name))
            if load_assignment(self.root, name) != loaded.book.in_file:
                return known  # It was edited just now, and the fingerprint may have missed that.
        except (InputError, OSError) as error:
            self.report(name, str(error))
            return self._with_last_good_spec(name) or known
        in_file = loaded.book.in_file
        follow_file(self.database, in_file)
        self.database.insert("specs", (name, msgspec.msgpack.encode(in_file.spec)), "OR REPLACE")
        if loaded.spec.draft:
            self.report(name, None)  # Otherwise that waits until a worker has loaded the tests.
        return loaded

    def _with_last_good_spec(self, name: str) -> LoadedAssignment | None:
        """A paused assignment that still takes uploads and shows pages, even after a restart."""
        stored = self.database.value("SELECT spec FROM specs WHERE assignment = ?", name)
        with suppress(OSError, msgspec.DecodeError):
            spec = msgspec.msgpack.decode(stored or b"", type=Spec)
            loaded = LoadedAssignment(self.database, Assignment(self.root, name, spec, seed=""))
            loaded.paused_at = time.monotonic()
            return loaded
        return None
