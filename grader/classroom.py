"""One run over a class: record the work, grade what has no current result, write the pages."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from grader.assignment import Assignment
from grader.errors import GraderFault, InputError
from grader.files import remove_drafts
from grader.gradebook.attempts import Attempt
from grader.gradebook.database import FILE_NAME, Database
from grader.gradebook.fingerprint import Fingerprint, digest, stamp
from grader.gradebook.grades import Gradebook
from grader.gradebook.people import People
from grader.intake.submission import Submission, litter_in
from grader.lms.download import open_download
from grader.lms.importing import Imported, WaitingFile, import_download, waiting_files
from grader.lms.roster import read_roster
from grader.reports.files import (
    CLASS_PAGE,
    DATA_FILES,
    PAGE_FOLDERS,
    ClassReport,
    require_class_files_ours,
    student_files,
)
from grader.reports.html import page_name
from grader.reports.outputs import is_ours, notes_in, require_ours
from grader.reports.tables import TableVerdict, table_verdicts
from grader.results import Grade, Result

if TYPE_CHECKING:
    from grader.grading.pool import Executor

_WHOLE_CLASS = ""  # No student has this id.
_SAMPLE = "sample"  # The label of pages that show nobody's real work.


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
    waiting: list[WaitingFile] = field(default_factory=list)
    tables: list[TableVerdict] = field(default_factory=list)
    changes: dict[str, list[str]] = field(default_factory=dict)
    """The scores that differ from the last run's, by cause."""


@dataclass
class ReportedScore:
    score: float
    causes: dict[str, object]
    """What the score came from, under the words for a change in each."""


class Written(NamedTuple):
    """A student's pages, or the class's files. They are written again if either part changes."""

    shown: str
    """A digest of what they show."""
    stamps: str
    """A digest that changes when anything writes to them."""


@dataclass
class LastRun:
    """What a rerun reports, if nothing has changed. Working every grade out again takes longer."""

    state: str
    grades: dict[str, Grade]
    works: dict[str, str]


def grade_class(assignment: Assignment, options: GradeOptions) -> RunSummary:
    fingerprint, path, out = Fingerprint(assignment), options.path, options.out
    if out.is_relative_to(assignment.folder.resolve()):
        raise InputError("--out would become part of the assignment. Put it outside.")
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
    """It covers the whole class, so that what it writes depends on the gradebook alone."""

    def __init__(
        self, book: Gradebook, options: GradeOptions, fingerprint: Fingerprint, imported: Imported
    ) -> None:
        self._book, self._options, self._fingerprint = book, options, fingerprint
        self._summary = RunSummary(imported=imported)
        self._others_changes = book.database.changes()[1]
        self._students = book.students()
        self._tried: set[tuple[int, str]] = set()
        self._has_errors = False
        self._causes: dict[str, dict[str, object]] = {}
        """For each grade that this run worked out, as `ReportedScore` has them."""
        self._works: dict[str, str] = {}
        """The work that counts for each student, as `Attempt.work` names it."""
        self._stamps: dict[str, str] = {}
        self._folder_key = digest(os.fsencode(options.out))
        self._before = book.cache.get("written", self._folder_key, dict[str, Written]) or {}
        self._written: dict[str, Written] = {}
        spec = book.assignment.spec
        self._style = digest(options.language, spec, fingerprint.software)

    @cached_property
    def _report(self) -> ClassReport:
        label = "" if self._book.database.path else _SAMPLE
        return ClassReport(self._book.assignment, self._options.out, self._options.language, label)

    def require_pages_ours(self) -> None:
        """Only pages that have been touched since the last run are read."""
        for student in self._students:
            pages, before = student_files(self._options.out, student), self._before.get(student)
            self._stamps[student] = _stamps(pages)
            is_untouched = before and before.stamps == self._stamps[student]
            if not is_untouched and self._book.counted(student):
                for page in pages[:2]:  # An edited notebook is left alone, and stops nothing.
                    require_ours(page)

    def run(self) -> RunSummary:
        book, summary = self._book, self._summary
        last = book.cache.get("last run", self._folder_key, LastRun)
        if last and self._before and last.state == self._state():
            self._report.grades, self._works = last.grades, last.works
            self._written = {id: each for id, each in self._before.items() if id != _WHOLE_CLASS}
        else:
            self._update_students()
        summary.grades = [self._report.grades[student] for student in self._students]
        summary.waiting, summary.held_imports = waiting_files(book), book.attempts.held_imports()
        summary.superseded = [
            student
            for student, work in summary.imported.works.items()
            if self._works.get(student, work) != work
        ]
        self._write_class_files()
        if self._causes:
            self._remember()
        return summary

    def _state(self) -> str | None:
        """Changes with the gradebook, the assignment, the software and the students' pages."""
        state = self._book.state()
        return state and digest(state, self._style, self._fingerprint.tests, self._stamps)

    def _update_students(self) -> None:
        """Grade whatever has no current result, and bring everyone's pages up to date."""
        book = self._book
        with ExitStack() as stack:
            executor = cache(lambda: stack.enter_context(self._options.executor()))
            # A result can change which attempt counts, which may then need grading in its turn.
            # Each round grades an attempt that no round has, or finishes the pages, so this ends.
            while len(self._written) < len(self._students):
                work = self._ungraded(self._write_graded())
                if first := list(islice(work, 1)):
                    for attempt, result in executor().grade_all(
                        book.assignment, chain(first, work)
                    ):
                        self._store(attempt, result)
                if book.attempts.review_imports():
                    self._written.clear()
        self._refuse_if_edited()

    def _remember(self) -> None:
        """Leave what the next run needs. If another process wrote meanwhile, it starts afresh."""
        book = self._book
        with book.database.transaction():  # It waits for the disk, on behalf of the whole run.
            book.cache.put("reported", self._note_changes())
            was_alone = book.database.changes()[1] == self._others_changes
            if was_alone and not self._has_errors and (state := self._state()):
                last = LastRun(state, self._report.grades, self._works)
                book.cache.put("last run", {self._folder_key: last})

    def _write_graded(self) -> list[str]:
        """Write the missing pages of those who have nothing left to grade. Returns the others."""
        others = []
        for student in self._students:
            if student not in self._written:
                with People.pinned(self._book.database):
                    if self._to_grade(student):
                        others.append(student)
                    else:
                        self._write_pages(student)
        return others

    def _to_grade(self, student: str) -> list[Attempt]:
        """Each is tried once in a run. A `grader_error` from an earlier run is tried again."""
        attempts = self._book.ungraded(student, self._fingerprint, retry_errors=True)
        return [each for each in attempts if (each.identity, each.checksum) not in self._tried]

    def _ungraded(self, students: list[str]) -> Iterator[tuple[Attempt, Submission]]:
        """Read only as workers ask for more. A group's work is graded once."""
        for student in students:
            for attempt in self._to_grade(student):
                self._tried.add((attempt.identity, attempt.checksum))
                yield attempt, self._book.attempts.read(attempt)

    def _store(self, attempt: Attempt, result: Result) -> None:
        self._refuse_if_edited()
        book = self._book
        self._has_errors |= result.status == "grader_error"  # The next run must try it again.
        is_first = book.results.store(attempt, result, self._fingerprint)
        for student in book.teammates(attempt.student):
            self._summary.graded.add(student)
            self._written.pop(student, None)  # Their pages may show another attempt of theirs.
        # Pages are written while the workers carry on, unless the attempt may yet be held back.
        if is_first and result.has_answers and attempt == book.counted(attempt.student):
            self._write_pages(attempt.student, result)

    def _write_pages(self, student: str, result: Result | None = None) -> None:
        """`result` is the stored one, where it is at hand and need not be decoded."""
        book, attempt = self._book, self._book.counted(student)
        grade = book.grade(student, outline=True, result=result and result.outline())
        label = attempt and book.results.label(attempt)
        written = Written(digest(self._style, grade, label), self._stamps[student])
        if written == self._before.get(student):
            self._report.keep(grade)
        else:
            whole = result or (book.results.read(attempt) if attempt else grade.result)
            if attempt and whole.status == "pending":
                if (attempt.identity, attempt.checksum) in self._tried:
                    raise GraderFault(
                        f"A result that was just saved in {FILE_NAME} cannot be read back. "
                        "Run again, and if this recurs, check the disk."
                    )
                return  # It was damaged and is now deleted, so the next round grades it again.
            self._report.add(replace(grade, result=replace(whole, id=student)))
            self._stamps[student] = _stamps(student_files(self._options.out, student))
        self._written[student] = Written(written.shown, self._stamps[student])
        if attempt:
            self._works[student] = attempt.work
        self._causes[student] = {
            "a new submission": attempt and attempt.checksum,
            "the assignment was edited": label and label.tests,
            "a mark by hand": {name: mark.score for name, mark in grade.marks.items()},
            "the late penalty": grade.penalty_percent,
            "the grader or a package was updated": label and label.software,
        }
        if self._summary.graded:
            self._options.show_progress(len(self._written), len(self._students))

    def _note_changes(self) -> dict[str, ReportedScore]:
        """Add the scores that changed to the summary. Returns what the next run must know."""
        news = {}
        for grade in self._summary.grades:
            before = self._book.cache.get("reported", grade.id, ReportedScore)
            score, causes = grade.score, self._causes[grade.id]
            if score is None or before == ReportedScore(score, causes):
                continue
            news[grade.id] = ReportedScore(score, causes)
            if before and before.score != score:
                changed = [why for why, value in causes.items() if before.causes.get(why) != value]
                # Where there was no work, there was no result whose tests could have changed.
                if None in (*before.causes.values(), *causes.values()):
                    changed = changed[:1]
                why = " and ".join(changed) or "graded again"
                change = f"{grade.id} {before.score:g} -> {score:g}"
                self._summary.changes.setdefault(why, []).append(change)
        return news

    def _write_class_files(self) -> None:
        stored, spec, summary = self._book.cache, self._book.assignment.spec, self._summary
        key = digest(spec.tables, self._fingerprint.software)
        # Working the verdicts out would take longer than all the rest of an unchanged rerun.
        if (tables := stored.get("tables", key, list[TableVerdict])) is None:
            stored.put("tables", {key: (tables := table_verdicts(spec))})
        summary.tables, unmatched = tables, [each.text for each in summary.waiting]
        shown = digest(self._style, sorted(self._written.items()), unmatched)
        # The folders are among them because pages of people who have left must go.
        files = [self._options.out / name for name in (CLASS_PAGE, *DATA_FILES, *PAGE_FOLDERS)]
        if Written(shown, _stamps(files)) != self._before.get(_WHOLE_CLASS):
            self._report.finish(unmatched, tables)
            written = self._written | {_WHOLE_CLASS: Written(shown, _stamps(files))}
            stored.put("written", {self._folder_key: written})

    def _refuse_if_edited(self) -> None:
        if self._fingerprint.edited():
            raise InputError(
                f"{self._book.assignment.name} was edited while it was being graded. "
                "Run the same command again, so that everyone meets the same tests."
            )


def _stamps(files: list[Path]) -> str:
    return digest(*map(stamp, files))


def _refuse_real_class(out: Path, course: Path) -> None:
    """A run on samples knows no real student, so it would delete or replace their pages."""
    pages = [page for folder in PAGE_FOLDERS for page in (out / folder).glob("*.html")]
    names = {page.name for page in pages if _SAMPLE not in notes_in(page) and is_ours(page)}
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
    for each in (*(out / folder for folder in PAGE_FOLDERS), out, *out.parents):
        if each.exists() and not each.is_dir():
            raise InputError(f"--out needs a folder where the file {each} is. Name another.")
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
