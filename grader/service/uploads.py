"""Taking a student's file: the limits, and the commit that comes before the receipt."""

import math
from datetime import timedelta

from starlette.datastructures import UploadFile

from grader.gradebook import Attempt, Gradebook
from grader.intake.names import safe_path
from grader.intake.submission import Submission
from grader.messages import say
from grader.service.dispatcher import SERVICE
from grader.service.transport import Refusal, too_large
from grader.service.visit import Visit

UPLOADS_PER_MINUTE = 30


def uploads_of(book: Gradebook, student: str) -> list[Attempt]:
    return [each for each in book.attempts.of(student) if each.source == SERVICE]


def check(visit: Visit) -> None:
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


def accept(visit: Visit) -> Attempt:
    book, person, file = visit.edition.book, visit.person, one_file(visit, "file")
    if (file.size or 0) > visit.service.max_upload:
        raise too_large(visit.service.max_upload)
    submission = Submission(person.id, {name_of(file): file.file.read()}, visit.now)
    with book.database.transaction():
        check(visit)  # Again, now that no other upload or release can come in between.
        account = book.students.enrol(person.id, person.name, SERVICE)
        attempt = book.attempts.record(account, submission)
    visit.service.dispatcher.follow(visit.edition, attempt)
    return attempt


def one_file(visit: Visit, field: str) -> UploadFile:
    files = visit.files(field)
    if len(files) != 1:
        raise Refusal(400, say("service.one_file"))
    if not files[0].size:
        raise Refusal(400, say("service.empty_file"))
    return files[0]


def name_of(file: UploadFile) -> str:
    return safe_path(file.filename or "").rpartition("/")[2]
