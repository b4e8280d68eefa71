"""What students do and see. The API and the staff pages use the same views."""

import logging
import math
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cached_property

from markupsafe import Markup
from starlette.responses import Response

from grader.errors import InputError
from grader.gradebook.attempts import Attempt, HashedSubmission
from grader.gradebook.deadlines import due, end_of_grace
from grader.gradebook.grades import Gradebook
from grader.gradebook.lateness import late_day_rules
from grader.gradebook.people import SERVICE
from grader.intake.submission import Submission
from grader.messages import say
from grader.reports.feedback import Pages, Reader
from grader.results import Grade
from grader.service.context import Context, Refusal, download, file_name, not_found, too_large
from grader.service.course import LoadedAssignment

UPLOADS_PER_MINUTE = 30

log = logging.getLogger(__name__)


class Receipt:
    def __init__(self, book: Gradebook, attempt: Attempt, counted: Attempt | None) -> None:
        self.attempt, self.is_late = attempt, book.is_late(attempt)
        self.counts = counted is not None and attempt.number == counted.number
        self.files = book.attempts.hashes(attempt)
        """Each file's SHA-256."""


class AttemptView:
    """What one reader may know of an attempt. The pages and the API both ask here."""

    def __init__(self, context: Context, attempt: Attempt) -> None:
        self._context, self._attempt = context, attempt
        book, scheduler = context.assignment.book, context.service.scheduler
        self.receipt = Receipt(book, attempt, book.counted(attempt.student))
        is_released = book.is_released_to(attempt.student, context.now)
        is_final = is_released and self.receipt.counts and not attempt.is_held
        self.reader: Reader = "staff" if context.is_staff else "student" if is_final else "public"
        self.state = scheduler.follow(context.assignment, attempt, self.reader)
        if self.state != "done" and context.is_staff:
            scheduler.await_last_grades(context.assignment)
            self.state = scheduler.follow(context.assignment, attempt, self.reader)

    @cached_property
    def grade(self) -> Grade | None:
        """Holds only what the reader may see. During a regrade it is the earlier result."""
        book, attempt = self._context.assignment.book, self._attempt
        if self.reader == "public":
            grade = Grade(book.public_results.read(attempt)).public_only()
        else:
            grade = book.grade(attempt.student, None if self.receipt.counts else attempt)
            grade = grade if self.reader == "staff" else grade.for_student()
        return None if grade.status == "pending" else grade

    def body(self) -> Markup | str:
        spec, language = self._context.assignment.spec, self._context.language
        if not self.grade:
            return ""
        notebook = self._context.url("submissions", self._attempt.public_id, "executed.ipynb")
        return Pages(spec, self.grade, language).body(self.reader, notebook_link=notebook)


class AssignmentStatus:
    """Where a student stands with an assignment."""

    def __init__(self, assignment: LoadedAssignment, student: str, now: datetime) -> None:
        book, spec = assignment.book, assignment.spec
        extension = book.extension(student)
        self.assignment, self._attempts = assignment, book.attempts.of(student)
        self.due = due(spec.deadline, extension) if spec.deadline else extension
        self.is_extended = bool(self.due and extension)
        self.is_overdue = bool(spec.deadline and now > end_of_grace(spec.deadline, extension))
        self.is_released = book.is_released_to(student, now)
        self.uploads = [each for each in self._attempts if each.source == SERVICE]
        self.attempts_left = book.attempts_left(student)
        self.counted = book.counted(student)

    @property
    def may_use_late_days(self) -> bool:
        assignment = self.assignment.book.assignment
        if (deadline := assignment.spec.deadline) and deadline.max_late_days != 0:
            with suppress(InputError):  # The staff's page tells of a course file that is broken.
                return bool(late_day_rules(assignment.course))
        return False

    def receipts(self) -> list[Receipt]:
        """Newest first."""
        book = self.assignment.book
        return [Receipt(book, each, self.counted) for each in reversed(self._attempts)]


def home(context: Context) -> Response:
    assignments = context.service.course.assignments.values()
    statuses = [AssignmentStatus(each, context.person.id, context.now) for each in assignments]
    statuses.sort(key=lambda each: (each.is_released, each.due is None, each.due))
    return context.page("home.html", statuses=statuses)


def assignment_page(context: Context) -> Response:
    own = AssignmentStatus(context.assignment, context.person.id, context.now)
    return context.page("assignment.html", own=own, receipts=own.receipts())


def handout(context: Context) -> Response:
    try:
        return download(f"{context.assignment.name}.zip", context.assignment.handout)
    except InputError as error:
        if context.is_staff:
            raise
        log.error("%s has no handout: %s", context.assignment.name, error)
        raise Refusal(503, say("service.no_handout")) from None


def hand_in(context: Context) -> Response:
    return context.redirect("submissions", accept_upload(context).public_id)


def submission(context: Context) -> Response:
    return context.page("submission.html", seen=AttemptView(context, context.attempt))


def submitted_file(context: Context) -> Response:
    files = context.assignment.book.attempts.read(context.attempt).files
    for position, (path, data) in enumerate(files.items()):
        if str(position) == context.request.path_params["position"]:
            return download(path.rpartition("/")[2], data)
    raise not_found()


def check_upload(context: Context) -> None:
    own = AssignmentStatus(context.assignment, context.person.id, context.now)
    if own.is_released:
        raise Refusal(403, say("service.closed"))
    if not own.attempts_left:
        raise Refusal(429, say("service.no_attempts_left", count=len(own.uploads)))
    if len(own.uploads) >= UPLOADS_PER_MINUTE:
        wait = own.uploads[-UPLOADS_PER_MINUTE].recorded_at + timedelta(minutes=1) - context.now
        if (seconds := math.ceil(wait.total_seconds())) > 0:
            raise Refusal(429, say("service.too_fast", seconds=seconds), retry_after=seconds)


def accept_upload(context: Context) -> Attempt:
    """The file is on the disk before this returns, and so before the student has a receipt."""
    book, person, file = context.assignment.book, context.person, context.one_file("file")
    if (file.size or 0) > context.service.max_upload:
        raise too_large(context.service.max_upload)
    work = HashedSubmission(Submission(person.id, {file_name(file): file.file.read()}, context.now))
    with book.database.transaction():
        check_upload(context)  # Again, now that no other upload or release can come in between.
        attempt = book.attempts.record(person.identity, work)
    context.service.scheduler.add_upload(context.assignment, attempt)
    return attempt
