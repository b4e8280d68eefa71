"""One run over a class: record the work, grade what has no current result, write the pages."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Protocol

from grader.assignment import Assignment
from grader.classroom.changes import Change, Changes
from grader.classroom.download import Download
from grader.classroom.enrolment import Member, enrol, hand_in
from grader.classroom.output import Output, claim
from grader.errors import InputError
from grader.gradebook import Attempt, Database, Entry, Fingerprint, Gradebook
from grader.gradebook.database import FILE_NAME
from grader.intake.students import Found, Student, Unmatched
from grader.intake.submission import Submission
from grader.messages import say
from grader.reports import Row, TableVerdict
from grader.results import Result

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
class Job:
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
class Outcome:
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


def grade_class(job: Job, progress: Progress) -> Outcome:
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
        job: Job,
        book: Gradebook,
        fingerprint: Fingerprint,
        progress: Progress,
        stack: ExitStack,
    ) -> None:
        self._job, self._book, self._fingerprint = job, book, fingerprint
        self._progress, self._stack = progress, stack
        self._output = Output(book, job.out, job.language, fingerprint)
        self._changes = Changes(book)
        self._outcome = Outcome()
        self._started = datetime.now(UTC)
        self._members: list[Member] = []
        self._only: Submission | None = None
        self._grading: dict[int, Entry] = {}

    def grade(self, found: Found | None) -> Outcome:
        book, outcome, download = self._book, self._outcome, self._job.download
        if download and found:
            self._members = enrol(book, found, renames=bool(download.roster or download.pattern))
            outcome.unmatched = found.unmatched
        else:
            self._members = [Member(Student(each), each) for each in book.students.ids()]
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

    def _report_absent(self, member: Member, name: str) -> None:
        """The pages describe the download, so work from elsewhere is only pointed out."""
        entry = Entry(member.found.id, name, None, None, resubmitted=False)
        entry.attention.append(say("gradebook.work_elsewhere"))
        self._outcome.rows.append(self._output.add(entry))
        self._outcome.only_in_gradebook.append(entry.student)

    def _compare_with_download(self, member: Member, entry: Entry, new: Attempt | None) -> None:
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

    def _report(self, member: Member, entry: Entry, result: Result | None = None) -> None:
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
