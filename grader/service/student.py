"""What students do and see. The API and the staff pages use the same views."""

import logging
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property

from markupsafe import Markup
from starlette.datastructures import UploadFile
from starlette.responses import Response

from grader.errors import InputError
from grader.gradebook import regrades
from grader.gradebook.attempts import Attempt, HashedSubmission
from grader.gradebook.deadlines import due, end_of_grace
from grader.gradebook.grades import Gradebook, StudentRecord
from grader.gradebook.people import SERVICE
from grader.gradebook.proposals import Proposals
from grader.intake.submission import Submission
from grader.messages import Text, joined, say
from grader.reports.feedback import Pages, Reader
from grader.reports.html import number
from grader.results import Grade
from grader.service.context import Context, Refusal, download, file_name, not_found, too_large
from grader.service.course import LoadedAssignment
from grader.service.screening import require_work

UPLOADS_PER_MINUTE = 30

log = logging.getLogger(__name__)


class LateCost:
    """What lateness costs one attempt. No test has a part in it, so it is never a secret."""

    def __init__(self, grade: Grade) -> None:
        self.days, self.percent = grade.days_late, number(grade.penalty_percent)
        self.late_days = grade.late_days

    @property
    def _spent(self) -> int:
        return self.late_days.used if self.late_days else 0

    def __lt__(self, other: "LateCost") -> bool:
        return (self.percent, self._spent) < (other.percent, other._spent)

    def in_words(self) -> Text:
        words = [say("service.days_late", days=self.days)] if self.days else []
        if self.late_days and self._spent:
            words.append(say("page.late_days", used=self._spent, left=self.late_days.left))
        if self.percent:
            words.append(say("service.late_penalty", percent=self.percent))
        return joined(words if self.percent else [*words, say("service.no_late_penalty")])


class Receipt:
    def __init__(self, book: Gradebook, attempt: Attempt, counted: Attempt | None) -> None:
        self.attempt, self._record = attempt, StudentRecord(book, attempt.student, attempt)
        lateness = self._record.lateness()
        self.is_late, self.first_received_at = lateness.late, lateness.submitted_at
        self.counts = counted is not None and attempt.number == counted.number
        self.files = book.attempts.hashes(attempt)
        """Each file's SHA-256."""

    @cached_property
    def cost(self) -> LateCost:
        return LateCost(self._record.late_cost())


class AssignmentStatus:
    """Where a student stands with an assignment."""

    def __init__(self, assignment: LoadedAssignment, student: str, now: datetime) -> None:
        book, spec = assignment.book, assignment.spec
        extension = book.extension(student)
        if extension and not spec.deadline and extension < now:
            extension = None  # It only kept uploads open, and nothing is due.
        self.assignment, self._attempts = assignment, book.attempts.of(student)
        self._book, self._student, self._now = book, student, now
        self.due = due(spec.deadline, extension) if spec.deadline else extension
        self.is_extended = is_extension(assignment, extension)
        self.is_overdue = bool(spec.deadline and now > end_of_grace(spec.deadline, extension))
        self.is_released = book.is_released_to(student, now)
        self.uploads = [each for each in self._attempts if each.source == SERVICE]
        self.attempts_left = book.attempts_left(student)
        self.counted = book.counted(student)

    @cached_property
    def grade(self) -> Grade | None:
        """An outline of it, once the student may see it."""
        if not self.is_released or (self.counted and self.counted.is_held):
            return None
        return self._book.grade(self._student, outline=True).for_student()

    @property
    def is_chosen(self) -> bool:
        """Staff chose the attempt that counts, so a new one does not replace it."""
        choice = self._book.people.decided(self.assignment.name, "choice").get(self._student)
        return bool(self.counted and self.counted.public_id == choice)

    @cached_property
    def cost_now(self) -> LateCost:
        return LateCost(StudentRecord(self._book, self._student).late_cost(self._now))

    @property
    def teammates(self) -> list[str]:
        return self._book.teammates(self._student)[1:]

    @property
    def may_lose_by_handing_in(self) -> bool:
        """They or a teammate, who may lack their extension or their late days."""
        others = (AssignmentStatus(self.assignment, each, self._now) for each in self.teammates)
        return any(each._would_pay_more() for each in (self, *others))

    def _would_pay_more(self) -> bool:
        if not self.counted or self.counted.is_unreadable or self.is_chosen:
            return False
        return self.receipt(self.counted).cost < self.cost_now

    @cached_property
    def way_back(self) -> Receipt | None:
        """The latest attempt that a late one replaced, if its lateness costs less."""
        if not self.counted or self.is_released or self.is_chosen:
            return None
        if not (current := self.receipt(self.counted)).is_late:
            return None
        timed = (each for each in reversed(self._attempts) if each.submitted_at)
        usable = (self.receipt(each) for each in timed if not (each.is_unreadable or each.is_held))
        return next((each for each in usable if each.cost < current.cost), None)

    def receipt(self, attempt: Attempt) -> Receipt:
        return Receipt(self._book, attempt, self.counted)

    def receipts(self) -> list[Receipt]:
        """Newest first."""
        return [self.receipt(each) for each in reversed(self._attempts)]


def is_extension(assignment: LoadedAssignment, until: datetime | None) -> bool:
    """It is none once the deadline has been moved past it."""
    deadline = assignment.spec.deadline
    return bool(until and (not deadline or due(deadline, until) > due(deadline, None)))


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
    def own(self) -> AssignmentStatus:
        return AssignmentStatus(self._context.assignment, self._attempt.student, self._context.now)

    @cached_property
    def grade(self) -> Grade | None:
        """Holds only what the reader may see. During a regrade it is the earlier result."""
        book, attempt = self._context.assignment.book, self._attempt
        if self.reader == "public":
            grade = Grade(book.public_results.read(attempt)).public_only()
        else:
            grade = book.grade(attempt.student, None if self.receipt.counts else attempt)
            grade = grade if self.reader == "staff" else grade.for_student()
        if grade.status == "unreadable" and (self.own.is_released or not self.own.attempts_left):
            # A note says what the file is, and then to hand in another, which they cannot do.
            grade.result.notes = list(map(_first_sentence, grade.result.notes))
        return None if grade.status == "pending" else grade

    @property
    def lateness(self) -> Text | None:
        """Final feedback says it by itself, beside the score."""
        is_untold = self.receipt.is_late and self.receipt.counts and self.reader == "public"
        return self.receipt.cost.in_words() if is_untold else None

    @property
    def way_back(self) -> Receipt | None:
        return self.own.way_back if self.lateness else None

    @property
    def outlook(self) -> Text | None:
        """When a reader of the public results will see the rest."""
        book, attempt = self._context.assignment.book, self._attempt
        if self.reader != "public" or not self.receipt.counts:
            return None
        if attempt.is_held and book.is_released():
            return say("service.rest_after_check")
        if not book.is_still_working(attempt.student, self._context.now):
            return say("service.rest_at_release")
        return say("service.rest_after_extension" if book.is_released() else "service.rest_at_both")

    def body(self) -> Markup | str:
        notebook = self._context.url("submissions", self._attempt.public_id, "executed.ipynb")
        return feedback(self._context, self.grade, self.reader, notebook) if self.grade else ""


def feedback(context: Context, grade: Grade, reader: Reader, notebook: str = "") -> Markup:
    spec, time = context.assignment.spec, grade.submitted_at
    if time and time.tzinfo and not spec.deadline:
        grade = replace(grade, submitted_at=time.astimezone(context.zone))
    return Pages(spec, grade, context.language).body(reader, notebook_link=notebook)


def _first_sentence(text: Text) -> Text:
    return {
        language: "".join(words.partition(". ")[:2]).strip() for language, words in text.items()
    }


def home(context: Context) -> Response:
    assignments = context.course.assignments.values()
    statuses = [AssignmentStatus(each, context.person.id, context.now) for each in assignments]
    statuses.sort(key=lambda each: (each.is_released, each.due is None, each.due))
    return context.page("home.html", statuses=statuses)


def assignment_page(context: Context) -> Response:
    own = AssignmentStatus(context.assignment, context.person.id, context.now)
    # With no attempt, there is no other page on which to read the marks.
    marked = own.grade if own.grade and own.grade.marks and not own.counted else None
    body = feedback(context, marked, "student") if marked else ""
    proposals = Proposals(context.assignment.book, context.now)
    may_ask = regrades.may_ask(context.assignment.book, context.person.id, context.now)
    return context.page("assignment.html", own=own, proposals=proposals, may_ask=may_ask, body=body)


def task(context: Context) -> Response:
    with _from_the_release(context):
        return context.page("task.html", tasks=context.assignment_or_draft().tasks)


def handout(context: Context) -> Response:
    with _from_the_release(context):
        return download(f"{context.assignment.name}.zip", context.assignment.handout)


@contextmanager
def _from_the_release(context: Context) -> Iterator[None]:
    """Why there is none is for staff alone, since it may quote a hidden test."""
    try:
        yield
    except InputError as error:
        if context.is_staff:
            raise
        log.error("%s has no handout: %s", context.assignment.name, error)
        raise Refusal(503, say("service.no_handout")) from None


def hand_in(context: Context) -> Response:
    """Several files may come together, since a zip is hard to make on a phone."""
    files = context.files("file")
    attempt = accept_upload(context, files if files[1:] else [context.one_file("file")])
    return context.redirect("submissions", attempt.public_id)


def go_back(context: Context) -> Response:
    """Hand in an earlier attempt's files again, since the same bytes keep their first time.

    It needs no attempt to be left, or a late last attempt could not be taken back.
    """
    book, earlier = context.assignment.book, context.attempt
    work = HashedSubmission(replace(book.attempts.read(earlier), submitted_at=context.now))
    with book.database.transaction():
        way_back = AssignmentStatus(context.assignment, context.person.id, context.now).way_back
        if not way_back or way_back.attempt.number != earlier.number:
            raise Refusal(409, say("service.no_way_back"))
        attempt = book.attempts.record(context.person.identity, work)
    context.service.scheduler.add_upload(context.assignment, attempt)
    return context.redirect("submissions", attempt.public_id)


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


def accept_upload(context: Context, files: list[UploadFile]) -> Attempt:
    """The files are on the disk before this returns, and so before the student has a receipt."""
    book, person = context.assignment.book, context.person
    if sum(each.size or 0 for each in files) > context.service.max_upload:
        raise too_large(context.service.max_upload)
    contents = {file_name(each): each.file.read() for each in files}
    if len(contents) < len(files):
        raise Refusal(400, say("service.same_names"))
    work = HashedSubmission(Submission(person.id, contents, context.now))
    require_work(context, work.submission)
    with book.database.transaction():
        check_upload(context)  # Again, now that no other upload or release can come in between.
        attempt = book.attempts.record(person.identity, work)
    context.service.scheduler.add_upload(context.assignment, attempt)
    return attempt
