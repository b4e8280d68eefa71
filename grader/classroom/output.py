"""The --out folder: one run at a time, and nothing drawn again that is already right."""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from grader.errors import GraderFault, InputError
from grader.files import remove_drafts
from grader.gradebook import Entry, Fingerprint, Gradebook
from grader.gradebook.fingerprint import digest, stamp
from grader.intake.names import safe_id
from grader.messages import Text
from grader.reports import ClassReport, Row, TableVerdict, page_name, row_of
from grader.results import Result

WRITTEN = "written"
CLASS_FILES = ("index.html", "grades.csv", "junit.xml", "results.json")
PAGE_FOLDERS = ("feedback", "staff")
_WHOLE_CLASS = ""  # No student has this id.


class Output:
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
