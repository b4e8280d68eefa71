"""One run over a class: record the work, grade what has no current result, write the pages."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Protocol

from msgspec import Struct

from grader.assignment import Assignment
from grader.errors import GraderFault, InputError
from grader.files import remove_drafts
from grader.gradebook.attempts import Attempt
from grader.gradebook.database import FILE_NAME, Database
from grader.gradebook.fingerprint import Fingerprint, digest, stamp
from grader.gradebook.grades import Entry, Gradebook
from grader.intake.submission import Submission, litter_in, safe_id
from grader.lms.download import find_submissions
from grader.lms.enrolment import ClassMember, enrol, hand_in
from grader.lms.files import Found, Submitter, Unmatched
from grader.lms.roster import read_roster
from grader.messages import Text, say
from grader.reports.files import ClassReport
from grader.reports.html import page_name
from grader.reports.rows import Row, row_of
from grader.reports.verdicts import TableVerdict
from grader.results import Result

WRITTEN = "written"
CLASS_FILES = ("index.html", "grades.csv", "junit.xml", "results.json")
PAGE_FOLDERS = ("feedback", "staff")
_WHOLE_CLASS = ""  # No student has this id.


class OutputFolder:
    """Remembers what each file shows, and notices a file that anything else has written."""

    def __init__(self, book: Gradebook, out: Path, language: str, fingerprint: Fingerprint) -> None:
        self._book, self._out = book, out
        self._report = ClassReport(book.assignment, out, language)
        self._style = digest(language, book.assignment.spec, fingerprint.software)
        self._key = digest(os.fsencode(out))
        self._before = book.memos.get(WRITTEN, self._key, dict[str, str]) or {}
        self._written: dict[str, str] = {}

    def add(self, entry: Entry, result: Result | None = None) -> Row:
        """`result` is the stored one, where it is at hand and need not be decoded."""
        pages = [self._out.joinpath(folder, page_name(entry.student)) for folder in PAGE_FOLDERS]
        intact = self._before.get(entry.student) == self._seal(entry, pages)
        standing = entry.standing(result) if result else self._book.standing(entry, outline=intact)
        if standing is None:
            raise GraderFault("A stored result cannot be read. Another grader is using the course.")
        if intact:
            row = row_of(self._book.assignment.spec, standing)
            self._report.keep(row)
        else:
            row = self._report.add(standing)
        self._written[entry.student] = (
            self._before[entry.student] if intact else self._seal(entry, pages)
        )
        return row

    def has_page(self, student: str) -> bool:
        """Under their id, or under one that they had before a roster was given."""
        ids = {student, *(account.handle for account in self._book.students.accounts(student))}
        return any((self._out / "feedback" / page_name(safe_id(each))).exists() for each in ids)

    def finish(self, tables: Sequence[TableVerdict], unmatched: Sequence[Text]) -> None:
        shown = (sorted(self._written.items()), tables, unmatched)
        # The folders are among them because pages of people who have left must go.
        files = [self._out / name for name in CLASS_FILES + PAGE_FOLDERS]
        if self._before.get(_WHOLE_CLASS) != self._seal(shown, files):
            self._report.finish(tables, unmatched)
            self._written[_WHOLE_CLASS] = self._seal(shown, files)
            self._book.memos.put(WRITTEN, {self._key: self._written})

    def _seal(self, shown: object, files: list[Path]) -> str:
        return digest(self._style, shown, list(map(stamp, files)))


@contextmanager
def claim(out: Path, waiting: Callable[[], None]) -> Iterator[None]:
    """Have the folder to oneself, and clear away the drafts that a killed run left in it."""
    if any(each.exists() and not each.is_dir() for each in (out, *out.parents)):
        raise InputError(f"--out must be a folder, and a file is in the way of {out}.")
    out.mkdir(parents=True, exist_ok=True)
    with _locked(out, waiting):
        for folder in ("", *PAGE_FOLDERS):
            remove_drafts(out / folder)
        yield


@contextmanager
def _locked(folder: Path, waiting: Callable[[], None]) -> Iterator[None]:
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network drives have no locks. Files are whole even so.
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                waiting()
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@dataclass(frozen=True)
class Download:
    path: Path
    roster: Path | None = None
    pattern: str | None = None

    def is_sample(self, assignment: Assignment) -> bool:
        """The sample class and the solutions are nobody's work."""
        staff_folders = (assignment.course / "solutions", assignment.solution_folder)
        path = self.path.resolve()
        return any(path.is_relative_to(folder.resolve()) for folder in staff_folders)

    @contextmanager
    def open(self, assignment: Assignment, out: Path) -> Iterator[Found]:
        if self.path.is_dir() and assignment.course.is_relative_to(self.path.resolve()):
            raise InputError(f"{self.path} holds the course itself. Name a folder of submissions.")
        roster = read_roster(self.roster) if self.roster else None
        output = self._output_among_the_work(out)
        with find_submissions(self.path, roster, self.pattern, leave_out=output) as found:
            yield found

    def _output_among_the_work(self, out: Path) -> Path | None:
        """`out` if it lies in the submissions' folder, or the folder there that is for outputs."""
        folder = self.path.resolve()
        if not out.is_relative_to(folder):
            return None
        if out == folder or (_contents(out) and not _has_pages(out)):
            raise InputError(
                f"--out would be mixed up with the work in {self.path}. Name a new folder."
            )
        while out.parent != folder and all(map(_has_pages, _contents(out.parent) - {out})):
            out = out.parent
        return out


def _contents(folder: Path) -> set[Path]:
    paths = folder.iterdir() if folder.is_dir() else ()
    return {path for path in paths if not litter_in([path.name])}


def _has_pages(folder: Path) -> bool:
    return all((folder / name).is_dir() for name in PAGE_FOLDERS)


REPORTED = "reported"


class Reported(Struct):
    score: float
    causes: dict[str, object]
    """What the score came from, under the words for a change in each."""


@dataclass
class Change:
    student: str
    before: float
    after: float
    why: str


class Changes:
    def __init__(self, book: Gradebook) -> None:
        self._book = book
        self._reported: dict[str, Reported] = {}
        self.found: list[Change] = []

    def note(self, student: str, entry: Entry, score: float | None) -> None:
        if score is None:
            return
        now = Reported(
            score,
            {
                "a new submission": entry.attempt and entry.attempt.checksum,
                "the assignment was edited": entry.stored and entry.stored.tests,
                "a mark by hand": {name: mark.score for name, mark in entry.marks.items()},
                "the late penalty": entry.penalty_percent,
                "the grader or a package was updated": entry.stored and entry.stored.software,
            },
        )
        before = self._book.memos.get(REPORTED, student, Reported)
        if now != before:
            self._reported[student] = now
        if before and before.score != score:
            # Where there was no work, there was no result whose tests could have changed.
            causes = [why for why, value in now.causes.items() if before.causes.get(why) != value]
            if None in before.causes.values() or entry.attempt is None:
                causes = causes[:1]
            why = " and ".join(causes) or "graded again"
            self.found.append(Change(entry.student, before.score, score, why))

    def remember(self) -> None:
        self._book.memos.put(REPORTED, self._reported)


TABLES = "tables"


class Graders(Protocol):
    """This machine's cores, or a cluster's."""

    def grade_all(self, work: Iterable[tuple[int, Submission]]) -> Iterator[tuple[int, Result]]: ...

    def tables(self) -> list[TableVerdict]: ...


class Progress(Protocol):
    def waiting(self) -> None:
        """Another run has the output folder."""

    def advance(self, done: int, total: int) -> None: ...


@dataclass(frozen=True)
class GradeOptions:
    assignment: Assignment
    download: Download | None
    """None for everyone in the gradebook."""
    out: Path
    language: str
    jobs: int
    cluster: AbstractContextManager[Graders] | None = None

    def graders(self, only: Submission | None) -> AbstractContextManager[Graders]:
        """The one place that decides where submissions run."""
        if self.cluster:
            return self.cluster
        from grader.grading.pool import Pool

        work = [self.download.path.resolve()] if self.download else []
        private = [*work, self.out]
        if only:
            return Pool.for_one(self.assignment, only, private)
        return Pool(self.assignment, self.jobs, private)


@dataclass
class RunSummary:
    """What there is to tell of a run. Lists of students hold the ids that the pages show."""

    rows: list[Row] = field(default_factory=list)
    graded: int = 0
    reused: int = 0
    tables: list[TableVerdict] = field(default_factory=list)
    unmatched: list[Unmatched] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    from_gradebook: list[str] = field(default_factory=list)
    """The attempt that counts is not the one in the download."""
    only_in_gradebook: list[str] = field(default_factory=list)
    """On the roster and shown as absent, although other work of theirs is on record."""
    went_back: list[str] = field(default_factory=list)
    """The download has no times, and holds work that a later attempt had replaced."""
    stale_marks: list[str] = field(default_factory=list)
    elsewhere: int = 0
    """How many others have work in the gradebook."""


def grade_class(job: GradeOptions, progress: Progress) -> RunSummary:
    assignment, download = job.assignment, job.download
    fingerprint = Fingerprint(assignment)
    if job.out.is_relative_to(assignment.folder.resolve()):
        raise InputError("--out would become part of the assignment. Put it outside.")
    if not download and not (assignment.course / FILE_NAME).exists():
        raise InputError("This course has no gradebook yet. Name a folder, a zip or a file.")
    with ExitStack() as stack:
        found = stack.enter_context(download.open(assignment, job.out)) if download else None
        course = None if download and download.is_sample(assignment) else assignment.course
        book = Gradebook(stack.enter_context(Database(course)), assignment)
        if not download and not any(map(book.counted, book.students.ids())):
            raise InputError("Nobody has handed this in yet. Name a folder, a zip or a file.")
        stack.enter_context(claim(job.out, progress.waiting))
        return _Run(job, book, fingerprint, progress, stack).grade(found)


class _Run:
    def __init__(
        self,
        job: GradeOptions,
        book: Gradebook,
        fingerprint: Fingerprint,
        progress: Progress,
        stack: ExitStack,
    ) -> None:
        self._job, self._book, self._fingerprint = job, book, fingerprint
        self._progress, self._stack = progress, stack
        self._output = OutputFolder(book, job.out, job.language, fingerprint)
        self._changes = Changes(book)
        self._outcome = RunSummary()
        self._started = datetime.now(UTC)
        self._members: list[ClassMember] = []
        self._only: Submission | None = None
        self._grading: dict[int, Entry] = {}

    def grade(self, found: Found | None) -> RunSummary:
        book, outcome, download = self._book, self._outcome, self._job.download
        if download and found:
            self._members = enrol(book, found, renames=bool(download.roster or download.pattern))
            outcome.unmatched = found.unmatched
        else:
            self._members = [ClassMember(Submitter(each), each) for each in book.students.ids()]
        work = self._ungraded()
        if first := list(islice(work, 2)):
            self._only = first[0][1] if len(first) == 1 else None
            for position, result in self._graders.grade_all(chain(first, work)):
                self._keep(position, result)
        outcome.tables = self._tables()
        self._refuse_if_edited()
        self._output.finish(outcome.tables, [each.text for each in outcome.unmatched])
        with book.database.transaction():
            self._changes.remember()
        outcome.changes = self._changes.found
        others = set(book.students.ids()) - {member.student for member in self._members}
        outcome.elsewhere = sum(bool(book.counted(student)) for student in others)
        return outcome

    @cached_property
    def _graders(self) -> Graders:
        return self._stack.enter_context(self._job.graders(self._only))

    def _ungraded(self) -> Iterator[tuple[int, Submission]]:
        """Goes through the class as workers ask for more, and reports who needs no worker."""
        members = self._members
        handed_in: list[Attempt | None] = []
        for position, member in enumerate(members):
            # While the workers start up, record all the rest. If the run is then cut short,
            # the gradebook knows whose grade is out of date.
            ahead = len(members) if len(self._grading) >= self._job.jobs else position + 1
            handed_in += [hand_in(self._book, each) for each in members[len(handed_in) : ahead]]
            entry = self._book.entry(member.student)
            if entry.attempt and self._job.download:
                if not (handed_in[position] or self._output.has_page(member.student)):
                    self._report_absent(member, entry.name)
                    continue
                self._compare_with_download(member, entry, handed_in[position])
            reusable = bool(entry.stored and entry.stored.is_reusable(self._fingerprint))
            if entry.attempt and not reusable:
                self._grading[position] = entry
                yield position, self._book.attempts.read(entry.attempt)
            else:
                self._outcome.reused += reusable
                self._report(member, entry)

    def _report_absent(self, member: ClassMember, name: str) -> None:
        """The pages describe the download, so work from elsewhere is only pointed out."""
        entry = Entry(member.found.id, name, None, None, resubmitted=False)
        entry.attention.append(say("gradebook.work_elsewhere"))
        self._outcome.rows.append(self._output.add(entry))
        self._outcome.only_in_gradebook.append(entry.student)

    def _compare_with_download(
        self, member: ClassMember, entry: Entry, new: Attempt | None
    ) -> None:
        if new is None or new != entry.attempt:
            entry.attention.append(say("gradebook.not_in_download"))
            self._outcome.from_gradebook.append(member.found.id)
        elif (
            entry.stored
            and new.recorded_at >= self._started
            and not (new.submitted_at or new.revision)
        ):
            self._outcome.went_back.append(member.found.id)

    def _keep(self, position: int, result: Result) -> None:
        self._refuse_if_edited()
        entry = self._grading.pop(position)
        assert entry.attempt
        is_first = self._book.results.store(entry.attempt, result, self._fingerprint)
        entry.stored = self._book.results.label(entry.attempt)
        self._outcome.graded += 1
        self._report(self._members[position], entry, result if is_first else None)

    def _report(self, member: ClassMember, entry: Entry, result: Result | None = None) -> None:
        attention = member.found.attention + entry.attention
        shown = replace(entry, student=member.found.id, attention=attention)
        row = self._output.add(shown, result)
        self._changes.note(member.student, shown, row.score)
        self._outcome.rows.append(row)
        if any(mark.stale for mark in entry.marks.values()):
            self._outcome.stale_marks.append(row.id)
        if self._outcome.graded:
            self._progress.advance(len(self._outcome.rows), len(self._members))

    def _tables(self) -> list[TableVerdict]:
        if not self._job.assignment.spec.tables:
            return []
        key = self._fingerprint.tests + self._fingerprint.software
        known = self._book.memos.get(TABLES, "", dict[str, list[TableVerdict]]) or {}
        if key not in known:
            known = {key: self._graders.tables()}
            self._refuse_if_edited()
            self._book.memos.put(TABLES, {"": known})
        return known[key]

    def _refuse_if_edited(self) -> None:
        if self._fingerprint.edited():
            raise InputError(
                f"{self._job.assignment.name} was edited while it was being graded. "
                "Run the same command again, so that everyone meets the same tests."
            )
