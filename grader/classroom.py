"""One run over a class: record the work, grade what has no current result, write the pages."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from grader.assignment import Assignment
from grader.errors import GraderFault, InputError
from grader.files import remove_drafts
from grader.gradebook.attempts import Attempt
from grader.gradebook.database import FILE_NAME, Database
from grader.gradebook.fingerprint import Fingerprint, digest, stamps
from grader.gradebook.grades import Gradebook
from grader.intake.submission import Submission, litter_in, safe_id
from grader.lms.files import Submitter
from grader.lms.identify import ClassMember, Found, Unmatched, enrol, find_submissions, hand_in
from grader.lms.roster import read_roster
from grader.messages import say
from grader.reports.files import CLASS_FILES, PAGE_FOLDERS, ClassReport
from grader.reports.html import page_name
from grader.reports.tables import TableVerdict, table_verdicts
from grader.results import Grade, Result

if TYPE_CHECKING:
    from grader.grading.pool import Executor

_WHOLE_CLASS = ""  # No student has this id.


@dataclass(frozen=True)
class GradeOptions:
    path: Path | None
    """The download. None stands for everyone in the gradebook."""
    out: Path
    language: str
    roster: Path | None
    pattern: str | None
    executor: Callable[[], "Executor"]
    """Called only if there is something to grade."""
    tell: Callable[[str], None]
    show_progress: Callable[[int, int], None]
    """Hears how many students are done, and of how many."""


@dataclass
class RunSummary:
    """What there is to tell of a run. Lists of students hold the ids that the pages show."""

    grades: list[Grade] = field(default_factory=list)
    graded: int = 0
    reused: int = 0
    tables: list[TableVerdict] = field(default_factory=list)
    unmatched: list[Unmatched] = field(default_factory=list)
    changes: dict[str, list[str]] = field(default_factory=dict)
    """The scores that differ from the last run's, by cause."""
    from_gradebook: list[str] = field(default_factory=list)
    """The attempt that counts is not the one in the download."""
    only_in_gradebook: list[str] = field(default_factory=list)
    """On the roster and shown as absent, although other work of theirs is on record."""
    went_back: list[str] = field(default_factory=list)
    """The download has no times, and holds work that a later attempt had replaced."""
    elsewhere: int = 0
    """How many others have work in the gradebook."""


@dataclass
class ReportedScore:
    score: float
    causes: dict[str, object]
    """What the score came from, under the words for a change in each."""


def grade_class(assignment: Assignment, options: GradeOptions) -> RunSummary:
    fingerprint, path, out = Fingerprint(assignment), options.path, options.out
    if out.is_relative_to(assignment.folder.resolve()):
        raise InputError("--out would become part of the assignment. Put it outside.")
    if not path and not (assignment.course / FILE_NAME).exists():
        raise InputError("This course has no gradebook yet. Name a folder, a zip or a file.")
    if path and path.is_dir() and assignment.course.is_relative_to(path.resolve()):
        raise InputError(f"{path} holds the course itself. Name a folder of submissions.")
    with ExitStack() as stack:
        found = None
        if path:
            roster = read_roster(options.roster) if options.roster else None
            finding = find_submissions(path, roster, options.pattern, _output_within(path, out))
            found = stack.enter_context(finding)
        course = None if path and _is_sample(path, assignment) else assignment.course
        book = Gradebook(stack.enter_context(Database(course)), assignment)
        if not path and not any(map(book.counted, book.students.ids())):
            raise InputError("Nobody has handed this in yet. Name a folder, a zip or a file.")
        stack.enter_context(_claimed(out, options.tell))
        return ClassRun(book, options, fingerprint).run(found)


class ClassRun:
    def __init__(self, book: Gradebook, options: GradeOptions, fingerprint: Fingerprint) -> None:
        self._book, self._options, self._fingerprint = book, options, fingerprint
        self._report = ClassReport(book.assignment, options.out, options.language)
        self._summary = RunSummary()
        self._started = datetime.now(UTC)
        self._members: list[ClassMember] = []
        self._scores: dict[str, ReportedScore] = {}
        # A file is written again only if its signature differs from the one that it had then.
        self._folder_key = digest(os.fsencode(options.out))
        self._old_signatures = book.cache.get("written", self._folder_key, dict[str, str]) or {}
        self._signatures: dict[str, str] = {}

    def run(self, found: Found | None) -> RunSummary:
        book, options, summary = self._book, self._options, self._summary
        if found:
            self._members = enrol(book, found, renames=bool(options.roster or options.pattern))
            summary.unmatched = found.unmatched
        else:
            self._members = [ClassMember(Submitter(each), each) for each in book.students.ids()]
        work = self._ungraded()
        if first := list(islice(work, 1)):
            with options.executor() as executor:
                for tag, result in executor.grade_all(book.assignment, chain(first, work)):
                    self._store(*tag, result)
        self._refuse_if_edited()
        self._write_class_files()
        with book.database.transaction():  # It waits for the disk, on behalf of the whole run.
            book.cache.put("reported", self._scores)
        summary.grades = list(self._report.grades.values())
        others = set(book.students.ids()) - {member.student for member in self._members}
        summary.elsewhere = sum(bool(book.counted(student)) for student in others)
        return summary

    def _ungraded(self) -> Iterator[tuple[tuple[ClassMember, Attempt], Submission]]:
        """Goes through the class as workers ask for more, and reports who needs no worker."""
        book, members = self._book, self._members
        handed_in: list[Attempt | None] = []
        sent = 0
        for position, member in enumerate(members):
            # While the workers start up, record all the rest. If the run is then cut short,
            # the gradebook knows whose grade is out of date.
            ahead = len(members) if sent > 1 else position + 1
            handed_in += [hand_in(book, each) for each in members[len(handed_in) : ahead]]
            attempt = book.counted(member.student)
            if attempt and self._options.path:
                if not (handed_in[position] or self._has_page(member.student)):
                    self._report_absent(member)
                    continue
                self._compare_with_download(member, attempt, handed_in[position])
            label = attempt and book.results.label(attempt)
            if attempt and not (label and label.is_reusable(self._fingerprint)):
                sent += 1
                yield (member, attempt), book.attempts.read(attempt)
            else:
                self._summary.reused += bool(attempt)
                self._write_pages(member, attempt)

    def _has_page(self, student: str) -> bool:
        """Under their id, or under one that they had before a roster was given."""
        ids = {student, *(account.handle for account in self._book.students.accounts(student))}
        pages = self._options.out / "feedback"
        return any((pages / page_name(safe_id(each))).exists() for each in ids)

    def _report_absent(self, member: ClassMember) -> None:
        """The pages describe the download, so work from elsewhere is only pointed out."""
        name, why = self._book.students.name(member.student), say("gradebook.work_elsewhere")
        self._report.add(Grade(Result(member.found.id, "not_submitted"), name, attention=[why]))
        self._signatures[member.found.id] = digest(name)
        self._summary.only_in_gradebook.append(member.found.id)

    def _compare_with_download(
        self, member: ClassMember, counted: Attempt, new: Attempt | None
    ) -> None:
        if new != counted:
            member.found.attention.append(say("gradebook.not_in_download"))
            self._summary.from_gradebook.append(member.found.id)
        elif (
            counted.recorded_at >= self._started
            and not (counted.submitted_at or counted.revision)
            and self._book.results.label(counted)
        ):
            self._summary.went_back.append(member.found.id)

    def _store(self, member: ClassMember, attempt: Attempt, result: Result) -> None:
        self._refuse_if_edited()
        is_first = self._book.results.store(attempt, result, self._fingerprint)
        self._summary.graded += 1
        self._write_pages(member, attempt, result if is_first else None)

    def _write_pages(
        self, member: ClassMember, attempt: Attempt | None, result: Result | None = None
    ) -> None:
        """`result` is the stored one, where it is at hand and need not be decoded."""
        book, student = self._book, member.found.id
        grade = book.grade(member.student, outline=True, result=result and result.outline())
        grade.result.id, grade.attention = student, member.found.attention + grade.attention
        label = attempt and book.results.label(attempt)
        pages = [self._options.out / folder / page_name(student) for folder in PAGE_FOLDERS]
        signature = self._signature((grade, label), pages)
        if signature == self._old_signatures.get(student):
            self._report.keep(grade)
        else:
            whole = result or (book.results.read(attempt) if attempt else grade.result)
            if whole.status == "pending":
                raise GraderFault("A stored result cannot be read. Another grader uses the course.")
            self._report.add(replace(grade, result=replace(whole, id=student)))
            signature = self._signature((grade, label), pages)
        self._signatures[student] = signature
        causes: dict[str, object] = {
            "a new submission": attempt and attempt.checksum,
            "the assignment was edited": label and label.tests,
            "a mark by hand": {name: mark.score for name, mark in grade.marks.items()},
            "the late penalty": grade.penalty_percent,
            "the grader or a package was updated": label and label.software,
        }
        self._note_change(member.student, grade, causes)
        if self._summary.graded:
            self._options.show_progress(len(self._signatures), len(self._members))

    def _note_change(self, student: str, grade: Grade, causes: dict[str, object]) -> None:
        before = self._book.cache.get("reported", student, ReportedScore)
        if grade.score is None or before == ReportedScore(grade.score, causes):
            return
        self._scores[student] = ReportedScore(grade.score, causes)
        if before and before.score != grade.score:
            changed = [why for why, value in causes.items() if before.causes.get(why) != value]
            # Where there was no work, there was no result whose tests could have changed.
            if None in (*before.causes.values(), *causes.values()):
                changed = changed[:1]
            changes = self._summary.changes.setdefault(" and ".join(changed) or "graded again", [])
            changes.append(f"{grade.id} {before.score:g} -> {grade.score:g}")

    def _write_class_files(self) -> None:
        cache, spec, summary = self._book.cache, self._book.assignment.spec, self._summary
        key = digest(spec.tables, self._fingerprint.software)
        # Working the verdicts out would take longer than all the rest of an unchanged rerun.
        if (tables := cache.get("tables", key, list[TableVerdict])) is None:
            cache.put("tables", {key: (tables := table_verdicts(spec))})
        summary.tables, unmatched = tables, [each.text for each in summary.unmatched]
        shown = sorted(self._signatures.items()), unmatched
        # The folders are among them because pages of people who have left must go.
        files = [self._options.out / name for name in (*CLASS_FILES, *PAGE_FOLDERS)]
        if self._signature(shown, files) != self._old_signatures.get(_WHOLE_CLASS):
            self._report.finish(unmatched, tables)
            self._signatures[_WHOLE_CLASS] = self._signature(shown, files)
            cache.put("written", {self._folder_key: self._signatures})

    def _signature(self, shown: object, files: list[Path]) -> str:
        """Changes with what the files should show, and when anything else writes to them."""
        style = self._options.language, self._book.assignment.spec, self._fingerprint.software
        return digest(style, shown, list(stamps(files).values()))

    def _refuse_if_edited(self) -> None:
        if self._fingerprint.edited():
            raise InputError(
                f"{self._book.assignment.name} was edited while it was being graded. "
                "Run the same command again, so that everyone meets the same tests."
            )


def _is_sample(path: Path, assignment: Assignment) -> bool:
    """The sample class and the solutions are nobody's work, and stay out of the gradebook."""
    folders = (assignment.course / "solutions", assignment.solution_folder)
    return any(path.resolve().is_relative_to(folder.resolve()) for folder in folders)


def _output_within(path: Path, out: Path) -> Path | None:
    """`out` if it lies in the submissions' folder, or the folder there that is for outputs."""

    def contents(folder: Path) -> set[Path]:
        return {each for each in folder.glob("*") if not litter_in([each.name])}

    def has_pages(folder: Path) -> bool:
        return all((folder / name).is_dir() for name in PAGE_FOLDERS)

    if not out.is_relative_to(work := path.resolve()):
        return None
    if out == work or (contents(out) and not has_pages(out)):
        raise InputError(f"--out would be mixed up with the work in {path}. Name a new folder.")
    while out.parent != work and all(map(has_pages, contents(out.parent) - {out})):
        out = out.parent
    return out


@contextmanager
def _claimed(out: Path, tell: Callable[[str], None]) -> Iterator[None]:
    """Have the folder to oneself, and clear away the drafts that a killed run left in it."""
    if any(each.exists() and not each.is_dir() for each in (out, *out.parents)):
        raise InputError(f"--out must be a folder, and a file is in the way of {out}.")
    out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            stack.callback(os.close, descriptor := os.open(out, os.O_RDONLY))
            with suppress(OSError):  # Some network drives have no locks. Files are whole even so.
                try:
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    tell("Waiting for another run that is writing to the same folder...")
                    fcntl.flock(descriptor, fcntl.LOCK_EX)
        for folder in ("", *PAGE_FOLDERS):
            remove_drafts(out / folder)
        yield
