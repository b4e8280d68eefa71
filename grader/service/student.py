"""What students do and see. The API and the staff pages use the same views."""

import logging
import math
from dataclasses import dataclass
from datetime import datetime, timedelta

from markupsafe import Markup
from starlette.datastructures import UploadFile
from starlette.responses import Response

from grader.errors import InputError
from grader.gradebook.attempts import Attempt
from grader.gradebook.deadlines import due
from grader.gradebook.grades import Gradebook
from grader.intake.submission import Submission, safe_path
from grader.messages import say
from grader.reports.feedback import Pages, Reader
from grader.results import Standing
from grader.service.context import Context, Refusal, download, not_found, too_large
from grader.service.course import LoadedAssignment
from grader.service.scheduler import SERVICE, State

UPLOADS_PER_MINUTE = 30


def uploads_of(book: Gradebook, student: str) -> list[Attempt]:
    return [each for each in book.attempts.of(student) if each.source == SERVICE]


def check_upload(visit: Context) -> None:
    book, student = visit.edition.book, visit.person.id
    if book.is_released_to(student, visit.now):
        raise Refusal(403, say("service.closed"))
    earlier, allowed = uploads_of(book, student), visit.edition.spec.max_attempts
    if len(earlier) >= allowed:
        raise Refusal(429, say("service.no_attempts_left", count=allowed))
    if len(earlier) >= UPLOADS_PER_MINUTE:
        wait = earlier[-UPLOADS_PER_MINUTE].recorded_at + timedelta(minutes=1) - visit.now
        if (seconds := math.ceil(wait.total_seconds())) > 0:
            raise Refusal(429, say("service.too_fast", seconds=seconds), retry_after=seconds)


def accept_upload(visit: Context) -> Attempt:
    book, person, file = visit.edition.book, visit.person, one_file(visit, "file")
    if (file.size or 0) > visit.service.max_upload:
        raise too_large(visit.service.max_upload)
    submission = Submission(person.id, {name_of(file): file.file.read()}, visit.now)
    with book.database.transaction():
        check_upload(visit)  # Again, now that no other upload or release can come in between.
        account = book.students.enrol(person.id, person.name, SERVICE)
        attempt = book.attempts.record(account, submission)
    visit.service.dispatcher.follow(visit.edition, attempt)
    return attempt


def one_file(visit: Context, field: str) -> UploadFile:
    files = visit.files(field)
    if len(files) != 1:
        raise Refusal(400, say("service.one_file"))
    if not files[0].size:
        raise Refusal(400, say("service.empty_file"))
    return files[0]


def name_of(file: UploadFile) -> str:
    return safe_path(file.filename or "").rpartition("/")[2]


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
class AssignmentStatus:
    """Where a student stands with an assignment."""

    edition: LoadedAssignment
    due: datetime | None
    is_extended: bool
    is_overdue: bool
    is_released: bool
    attempts_left: int
    counted: Attempt | None


def view(visit: Context, attempt: Attempt) -> View:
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


def receipts(edition: LoadedAssignment, student: str) -> list[Receipt]:
    """Newest first."""
    book = edition.book
    counted = book.counted(student)
    return [
        Receipt(each, book.attempts.hashes(each), book.is_late(each), each == counted)
        for each in reversed(book.attempts.of(student))
    ]


def status_of(edition: LoadedAssignment, student: str, now: datetime) -> AssignmentStatus:
    book, deadline = edition.book, edition.spec.deadline
    extension = book.decisions.extension(student)
    time = due(deadline, extension) if deadline else None
    return AssignmentStatus(
        edition,
        time,
        is_extended=bool(time and extension),
        is_overdue=bool(time and now > time),
        is_released=book.is_released_to(student, now),
        attempts_left=max(0, edition.spec.max_attempts - len(uploads_of(book, student))),
        counted=book.counted(student),
    )


log = logging.getLogger(__name__)


def home(visit: Context) -> Response:
    editions = visit.service.course.editions.values()
    prospects = [status_of(edition, visit.person.id, visit.now) for edition in editions]
    prospects.sort(key=lambda each: (each.is_released, each.due is None, each.due))
    return visit.page("home.html", prospects=prospects)


def assignment(visit: Context) -> Response:
    edition, student = visit.edition, visit.person.id
    own = status_of(edition, student, visit.now)
    return visit.page("assignment.html", own=own, receipts=receipts(edition, student))


def handout(visit: Context) -> Response:
    try:
        return download(f"{visit.edition.name}.zip", visit.edition.handout())
    except InputError as error:
        if visit.is_staff:
            raise
        log.error("%s has no handout: %s", visit.edition.name, error)
        raise Refusal(503, say("service.no_handout")) from None


def hand_in(visit: Context) -> Response:
    return visit.redirect("submissions", accept_upload(visit).public_id)


def submission(visit: Context) -> Response:
    seen = view(visit, visit.attempt)
    return visit.page("submission.html", seen=seen, body=body_of(visit, seen))


def file(visit: Context) -> Response:
    files = visit.edition.book.attempts.read(visit.attempt).files
    for position, (path, data) in enumerate(files.items()):
        if str(position) == visit.request.path_params["position"]:
            return download(path.rpartition("/")[2], data)
    raise not_found()


def body_of(visit: Context, seen: View) -> Markup | None:
    if seen.standing is None:
        return None
    return Pages(visit.edition.spec, seen.standing, visit.language).body(seen.reader)
