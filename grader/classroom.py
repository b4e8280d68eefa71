"""One run over a class: record the work, grade what has no current result, write the pages."""

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from grader.assignment import Assignment
from grader.errors import GraderFault, InputError
from grader.files import remove_drafts
from grader.gradebook.attempts import Attempt
from grader.gradebook.database import FILE_NAME, Database
from grader.gradebook.fingerprint import Fingerprint, digest, stamps
from grader.gradebook.grades import Gradebook, StudentRecord
from grader.gradebook.people import Identity, People
from grader.intake.submission import litter_in
from grader.lms.download import open_download
from grader.lms.importing import Imported, import_download, waiting_files
from grader.lms.roster import read_roster
from grader.messages import Text
from grader.reports.files import (
    CLASS_PAGE,
    DATA_FILES,
    PAGE_FOLDERS,
    require_class_files_ours,
    student_files,
    student_pages_in,
    write_class_files,
    write_student_pages,
)
from grader.reports.html import page_name
from grader.reports.outputs import is_ours, notes_in, require_folder, require_ours
from grader.reports.tables import TableVerdict, table_verdicts
from grader.results import Grade, Result

if TYPE_CHECKING:
    from grader.grading.pool import Executor

_SAMPLE = "sample"  # The label of pages that show nobody's real work.
_result_key = attrgetter("identity", "checksum")  # Attempts that agree in these share one result.


@dataclass(frozen=True)
class GradeOptions:
    path: Path | None
    """A download to bring into the gradebook first."""
    out: Path
    language: str
    roster: Path | None
    pattern: str | None
    author: str
    executor: Callable[[], "Executor"]
    """Called only if there is something to grade."""
    tell: Callable[[str], None]
    show_progress: Callable[[int, int], None]
    """Hears how many students are done, and of how many."""


@dataclass
class RunSummary:
    """What there is to tell of a run."""

    grades: list[Grade] = field(default_factory=list)
    graded: set[str] = field(default_factory=set)
    """The students whose work was run, as against reused."""
    imported: Imported = field(default_factory=Imported)
    superseded: list[str] = field(default_factory=list)
    """The attempt that counts is not the one in the download."""
    held_imports: list[int] = field(default_factory=list)
    waiting: dict[Identity, Text] = field(default_factory=dict)
    tables: list[TableVerdict] = field(default_factory=list)
    changes: dict[str, list[str]] = field(default_factory=dict)
    """The scores that differ from the last run's, by cause."""


@dataclass
class ReportedScore:
    """A score as the last run told it, so that the next can say what has changed and why."""

    score: float
    causes: dict[str, object]
    """What the score came from, under the words for a change in each."""
    identity: int | None = None
    """That of the work, unless it is a teammate's."""


class Written(NamedTuple):
    """A student's pages. They are written again if either part changes."""

    shown: str
    """A digest of what they show."""
    stamps: str
    """A digest that changes when anything writes to them."""


def grade_class(assignment: Assignment, options: GradeOptions) -> RunSummary:
    fingerprint, path, out = Fingerprint(assignment), options.path, options.out
    require_folder(out, [assignment.folder], PAGE_FOLDERS)
    if not path and not (assignment.course / FILE_NAME).exists():
        raise InputError("This course has no gradebook yet. Name a folder, a zip or a file.")
    if path and path.is_dir() and assignment.course.is_relative_to(path.resolve()):
        raise InputError(f"{path} holds the course itself. Name a folder of submissions.")
    roster = read_roster(options.roster) if options.roster else None
    leave_out = _output_within(path, out) if path else None
    course = None if path and _is_sample(path, assignment) else assignment.course
    if path and course and not (course / FILE_NAME).exists():
        with open_download(path, options.pattern, leave_out):
            pass  # A wrong path must not leave an empty gradebook behind.
    with _claimed(out, options.tell):
        require_class_files_ours(out)
        if not course:
            _refuse_real_class(out, assignment.course)
        with Database(course) as database:
            book, imported = Gradebook(database, assignment), Imported()
            # Only the import tells whose pages will be written. A refusal takes it back.
            with database.transaction(durable=False):
                if path:
                    imported = import_download(
                        book, path, options.author, roster, options.pattern, leave_out
                    )
                elif not book.attempts.identities():
                    raise InputError(
                        "Nobody has handed this in yet. Name a folder, a zip or a file."
                    )
                run = ClassRun(book, options, fingerprint, imported)
                run.require_pages_ours()
            return run.run()


class ClassRun:
    """It works out every grade anew, so that what it writes depends on the gradebook alone.

    Only the writing is saved: a page is kept if it was made from the very same grade.
    """

    def __init__(
        self, book: Gradebook, options: GradeOptions, fingerprint: Fingerprint, imported: Imported
    ) -> None:
        self._book, self._options, self._fingerprint = book, options, fingerprint
        self._summary = RunSummary(imported=imported)
        self._students = book.students()
        self._tried: set[tuple[int, str]] = set()
        self._done: dict[str, tuple[StudentRecord, Grade]] = {}
        self._style = digest(options.language, book.assignment.spec, fingerprint.software)
        self._folder_key = digest(os.fsencode(options.out))
        self._written: dict[str, Written] = {}

    def require_pages_ours(self) -> None:
        """Only pages that have been touched since the last run are read."""
        last_run = self._book.cache.get("written", self._folder_key, dict[str, Written]) or {}
        for student in self._students:
            files, before = student_files(self._options.out, student), last_run.get(student)
            if before and before.stamps == stamps(files):
                self._written[student] = before
            elif self._book.counted(student):
                for page in files[:2]:  # An edited notebook is left alone, and stops nothing.
                    require_ours(Path(page))

    def run(self) -> RunSummary:
        book, summary = self._book, self._summary
        for folder in PAGE_FOLDERS:  # They mark it as an output folder, even if the run is killed.
            (self._options.out / folder).mkdir(exist_ok=True)
        with ExitStack() as stack:
            executor = cache(lambda: stack.enter_context(self._options.executor()))
            # A result can change which attempt counts, which may then need grading in its turn.
            # Each round grades an attempt that no round has, or finishes the pages, so this ends.
            while len(self._done) < len(self._students):
                if attempts := self._finish_graded():
                    work = ((each, book.attempts.read(each)) for each in attempts)
                    for attempt, result in executor().grade_all(book.assignment, work):
                        self._store(attempt, result)
                if book.attempts.review_imports():
                    self._done.clear()
        self._refuse_if_edited()
        for student, (record, grade) in sorted(self._done.items()):
            summary.grades.append(grade)
            given = summary.imported.works.get(student)
            if given and record.counted and record.counted.work != given:
                summary.superseded.append(student)
        summary.waiting, summary.held_imports = waiting_files(book), book.attempts.held_imports()
        # Working the verdicts out would take longer than all the rest of an unchanged rerun.
        if (tables := book.cache.get("tables", self._style, list[TableVerdict])) is None:
            book.cache.put(
                "tables", {self._style: (tables := table_verdicts(book.assignment.spec))}
            )
        summary.tables = tables
        self._write_class_files()
        summary.changes = _score_changes(book, self._done.values())
        return summary

    def _finish_graded(self) -> list[Attempt]:
        """Finish the students who have nothing left to grade. Returns the others' attempts.

        Each is given once in a run, even if a group shares it or the grader fails on it.
        """
        ungraded: dict[tuple[int, str], Attempt] = {}
        with People.pinned(self._book.database):
            for student in sorted(set(self._students) - self._done.keys()):
                record = StudentRecord(self._book, student)
                attempts = record.ungraded(self._fingerprint, retry_errors=True)
                if untried := [each for each in attempts if _result_key(each) not in self._tried]:
                    ungraded |= {_result_key(each): each for each in untried}
                else:
                    self._finish(record)
        self._tried.update(ungraded)
        return list(ungraded.values())

    def _store(self, attempt: Attempt, result: Result) -> None:
        self._refuse_if_edited()
        self._book.results.store(attempt, result, self._fingerprint)
        for student in self._book.teammates(attempt.student):
            self._summary.graded.add(student)
            self._done.pop(student, None)  # Their pages may show another attempt of theirs.
        # Pages are written while the workers carry on, unless the attempt may yet be held back.
        record = StudentRecord(self._book, attempt.student)
        if result.has_answers and attempt == record.counted:
            self._finish(record)

    def _finish(self, record: StudentRecord) -> None:
        """Work out a student's grade, and bring their pages up to date."""
        book, out = self._book, self._options.out
        student, attempt, grade = record.student, record.counted, record.grade(outline=True)
        shown, written = digest(self._style, grade, record.label), self._written.get(student)
        if not written or written.shown != shown:
            whole = replace(grade, result=book.results.read(attempt)) if attempt else grade
            if attempt and whole.status == "pending":
                if _result_key(attempt) in self._tried:
                    raise GraderFault(
                        f"A result that was just saved in {FILE_NAME} cannot be read back. "
                        "Run again, and if this recurs, check the disk."
                    )
                return  # It was damaged and is now deleted, so the next round grades it again.
            label = "" if book.database.path else _SAMPLE
            write_student_pages(out, book.assignment.spec, whole, self._options.language, label)
            self._written[student] = Written(shown, stamps(student_files(out, student)))
        self._done[student] = record, grade
        if self._summary.graded:
            self._options.show_progress(len(self._done), len(self._students))

    def _write_class_files(self) -> None:
        book, out, summary = self._book, self._options.out, self._summary
        unmatched = list(summary.waiting.values())
        shown = digest(self._style, sorted(self._written.items()), unmatched)
        # The folders are among them because pages of people who have left must go.
        files = [out / name for name in (CLASS_PAGE, *DATA_FILES, *PAGE_FOLDERS)]
        if shown + stamps(files) != book.cache.get("class files", self._folder_key, str):
            language = self._options.language
            write_class_files(
                out, book.assignment, summary.grades, language, unmatched, summary.tables
            )
            with book.database.transaction():  # It waits for the disk, for the whole run.
                book.cache.put("written", {self._folder_key: self._written})
                book.cache.put("class files", {self._folder_key: shown + stamps(files)})

    def _refuse_if_edited(self) -> None:
        if self._fingerprint.edited():
            raise InputError(
                f"{self._book.assignment.name} was edited while it was being graded. "
                "Run the same command again, so that everyone meets the same tests."
            )


def _score_changes(
    book: Gradebook, done: Iterable[tuple[StudentRecord, Grade]]
) -> dict[str, list[str]]:
    """The scores that differ from the last run's, by cause. It leaves today's for the next run."""
    reported, owners = book.cache.all("reported", ReportedScore), book.people.owners
    # When work passes to another id, as a corrected roster has it do, nobody's score has changed.
    moved: set[str] = set()
    for student, each in reported.items():
        if each.identity and student not in owners[each.identity]:
            moved.update([student], owners[each.identity])
    changes, news = defaultdict(list), {}
    for record, grade in done:
        if (score := grade.score) is None:
            continue
        attempt, label, before = record.counted, record.label, reported.get(grade.id)
        causes: dict[str, object] = {
            "a new submission": attempt and attempt.checksum,
            "the assignment was edited": label and label.tests,
            "a mark by hand": {name: mark.score for name, mark in grade.marks.items()},
            "the late penalty": grade.penalty_percent,
            "the grader or a package was updated": label and label.software,
        }
        is_own = attempt and grade.id in owners[attempt.identity]
        now = ReportedScore(score, causes, attempt.identity if attempt and is_own else None)
        if now != before:
            news[grade.id] = now
        if before and before.score != score and grade.id not in moved:
            changed = [why for why, value in causes.items() if before.causes.get(why) != value]
            # Where there was no work, there was no result whose tests could have changed.
            if None in (*before.causes.values(), *causes.values()):
                changed = changed[:1]
            why = " and ".join(changed) or "graded again"
            changes[why].append(f"{grade.id} {before.score:g} -> {score:g}")
    book.cache.put("reported", news)
    return changes


def _refuse_real_class(out: Path, course: Path) -> None:
    """A run on samples knows no real student, so it would delete or replace their pages."""
    ours = filter(is_ours, student_pages_in(out))
    names = {page.name for page in ours if _SAMPLE not in notes_in(page)}
    if names and (course / FILE_NAME).exists():
        with Database(course) as database:
            if not names.isdisjoint(map(page_name, People.of(database).everyone())):
                raise InputError(
                    f"{out} holds a real class's pages, which samples and solutions must not "
                    "replace. Give --out another folder."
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
    new_folders = [each for each in (out, *out.parents) if not each.exists()]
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
        try:
            yield
        except InputError:
            with suppress(OSError):  # A wrong call leaves no empty folder behind.
                for each in new_folders:
                    each.rmdir()
            raise
