"""The course's assignments, kept in step with the files while the service runs."""

import logging
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from grader.assignment import Assignment, Spec, assignment_names, load_assignment
from grader.errors import InputError
from grader.files import zipped
from grader.gradebook.database import Database, Memos
from grader.gradebook.fingerprint import Fingerprint
from grader.gradebook.grades import Gradebook
from grader.gradebook.people import Invitations, Person
from grader.lms.enrolment import enrol_roster
from grader.reports.verdicts import TableVerdict

ENROLLED = "enrolled"
LAST_SOUND_SPEC = "last sound spec"
SECONDS_BEFORE_A_RETRY = 30

log = logging.getLogger(__name__)


@dataclass(eq=False)
class LoadedAssignment:
    """An assignment from one edit to the next."""

    book: Gradebook
    fingerprint: Fingerprint
    paused_at: float | None = None
    """Since when it cannot be graded. Uploads are still taken."""
    tables: list[TableVerdict] | None = None
    """None until a worker has loaded the tests."""
    expects_uploads: bool = True
    _handout: bytes = b""
    _packing: threading.Lock = field(default_factory=threading.Lock)

    @property
    def name(self) -> str:
        return self.book.assignment.name

    @property
    def spec(self) -> Spec:
        return self.book.assignment.spec

    def handout(self) -> bytes:
        """The release, as a zip."""
        from grader.authoring.release import release_files

        with self._packing:
            if not self._handout:
                self._handout = zipped(release_files(self.book.assignment).items())
            return self._handout


class Course:
    """Its dictionaries are replaced and never changed, so any thread may read them."""

    def __init__(self, root: Path, database: Database) -> None:
        self.root, self.database = root, database
        self.invitations = Invitations(database)
        self.editions: dict[str, LoadedAssignment] = {}
        self.drafts: dict[str, LoadedAssignment] = {}
        """Watched for edits, and neither served nor graded."""
        self.problems: dict[str, str] = {}
        """For staff alone, by assignment: they may quote a hidden test."""
        self._lock = threading.Lock()

    def refresh(self) -> None:
        before = self.editions | self.drafts
        # Some editors take a file away for a moment as they save it.
        known = {name for name in before if (self.root / "assignments" / name).is_dir()}
        names = sorted(known.union(assignment_names(self.root)))
        current = {name: self._current(name, before.get(name)) for name in names}
        loaded = {name: edition for name, edition in current.items() if edition}
        self.drafts = {name: each for name, each in loaded.items() if each.spec.draft}
        self.editions = {name: each for name, each in loaded.items() if not each.spec.draft}
        for name in self.problems.keys() - current.keys():
            self.report(name, None)

    def enrol_invited(self, edition: LoadedAssignment) -> None:
        """Only after new invitations, or an old roster would undo a corrected one's work."""
        book, roster = edition.book, self.invitations.roster()
        if set(roster).difference(book.memos.get(ENROLLED, "", list[Person]) or []):
            enrol_roster(book, roster)
            book.memos.put(ENROLLED, {"": roster})

    def pause(self, edition: LoadedAssignment, problem: str) -> None:
        edition.paused_at = time.monotonic()
        self.report(edition.name, problem)

    def report(self, name: str, problem: str | None) -> None:
        with self._lock:
            if problem and problem != self.problems.get(name):
                log.error("%s cannot be graded: %s", name, problem)
            others = {each: why for each, why in self.problems.items() if each != name}
            self.problems = others | ({name: problem} if problem else {})

    def _current(self, name: str, edition: LoadedAssignment | None) -> LoadedAssignment | None:
        if edition and not edition.fingerprint.edited():
            # The cure may lie outside the folder: a package installed, or disk space freed.
            paused = edition.paused_at
            if paused is None or time.monotonic() - paused < SECONDS_BEFORE_A_RETRY:
                return edition
        try:
            return self._load(name) or edition
        except (InputError, OSError) as error:
            self.report(name, str(error))
            return self._last_sound(name, edition)

    def _load(self, name: str) -> LoadedAssignment | None:
        assignment = load_assignment(self.root, name)
        edition = LoadedAssignment(Gradebook(self.database, assignment), Fingerprint(assignment))
        if load_assignment(self.root, name) != assignment:
            return None  # The fingerprint may have missed that edit.
        edition.book.memos.put(LAST_SOUND_SPEC, {"": assignment.spec})
        if assignment.spec.draft:
            self.report(name, None)  # No worker will come to do so.
        return edition

    def _last_sound(self, name: str, edition: LoadedAssignment | None) -> LoadedAssignment | None:
        """Enough to take uploads and show pages by, even after a restart."""
        spec = Memos(self.database, name).get(LAST_SOUND_SPEC, "", Spec)
        if spec is None:
            return None
        assignment = Assignment(self.root, name, spec, seed="")
        try:
            fingerprint = Fingerprint(assignment)
        except OSError:
            return edition
        return LoadedAssignment(Gradebook(self.database, assignment), fingerprint, time.monotonic())
