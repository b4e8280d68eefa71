"""What one reader may know of an attempt or an assignment. Pages and the API both ask here."""

from dataclasses import dataclass
from datetime import datetime

from grader.gradebook import Attempt
from grader.gradebook.lateness import due
from grader.reports import Reader
from grader.service.course import Edition
from grader.service.queue import State
from grader.service.uploads import uploads_of
from grader.service.visit import Visit
from grader.standing import Standing


@dataclass
class Receipt:
    attempt: Attempt
    files: dict[str, str]
    """Each file's SHA-256."""
    is_late: bool
    counts: bool


@dataclass
class View:
    receipt: Receipt
    state: State
    reader: Reader
    standing: Standing | None
    """Holds only what the reader may see. During a regrade it is the earlier result."""


@dataclass
class Prospect:
    """Where a student stands with an assignment."""

    edition: Edition
    due: datetime | None
    is_extended: bool
    is_overdue: bool
    is_released: bool
    attempts_left: int
    counted: Attempt | None


def view(visit: Visit, attempt: Attempt) -> View:
    edition, book = visit.edition, visit.edition.book
    state = visit.service.dispatcher.follow(edition, attempt)
    entry = book.entry(attempt.student)
    if not (counts := attempt == entry.attempt):
        entry = book.entry(attempt.student, attempt)
    receipt = Receipt(attempt, book.attempts.hashes(attempt), entry.late, counts)
    standing = book.standing(entry)
    if standing is None and state == "done":
        state = "queued"
    if visit.is_staff:
        return View(receipt, state, "staff", standing)
    if counts and book.is_released_to(attempt.student, visit.now):
        if standing:
            standing.result, standing.attention = standing.result.for_student(), []
        return View(receipt, state, "student", standing)
    return View(receipt, state, "public", standing and Standing(standing.result.public_only()))


def receipts(edition: Edition, student: str) -> list[Receipt]:
    """Newest first."""
    book = edition.book
    counted = book.counted(student)
    return [
        Receipt(each, book.attempts.hashes(each), book.is_late(each), each == counted)
        for each in reversed(book.attempts.of(student))
    ]


def prospect(edition: Edition, student: str, now: datetime) -> Prospect:
    book, deadline = edition.book, edition.spec.deadline
    extension = book.decisions.extension(student)
    time = due(deadline, extension) if deadline else None
    return Prospect(
        edition,
        time,
        is_extended=bool(time and extension),
        is_overdue=bool(time and now > time),
        is_released=book.is_released_to(student, now),
        attempts_left=max(0, edition.spec.max_attempts - len(uploads_of(book, student))),
        counted=book.counted(student),
    )
