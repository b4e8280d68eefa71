"""What each reader may know of a student's work. Pages and the API both take it from here."""

from dataclasses import replace
from datetime import datetime
from functools import cached_property

from markupsafe import Markup

from grader.gradebook.attempts import Attempt
from grader.gradebook.deadlines import due
from grader.gradebook.grades import Gradebook, StudentRecord
from grader.gradebook.people import SERVICE
from grader.messages import Text, joined, say
from grader.reports.feedback import Pages, Reader
from grader.reports.html import number
from grader.results import Grade
from grader.service.context import Context
from grader.service.course import LoadedAssignment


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
        book, deadline = assignment.book, assignment.spec.deadline
        self.assignment, self._record = assignment, StudentRecord(book, student)
        self._book, self._student, self._now = book, student, now
        self.counted, self.is_chosen = self._record.counted, self._record.is_chosen
        extension = book.extension(student)
        if not deadline and not book.has_time_left(student, now):
            extension = None  # It only kept uploads open, and nothing is due.
        self.due = due(deadline, extension) if deadline else extension
        self.is_extended = bool(extension) and book.is_extended(student)
        self.is_overdue = book.is_overdue(student, now)
        self.is_released = book.is_released_to(student, now)
        self.uploads = [each for each in self._record.attempts if each.source == SERVICE]
        self.attempts_left = book.attempts_left(student)

    @cached_property
    def grade(self) -> Grade | None:
        """An outline of it, once the student may see it."""
        if not self.is_released or (self.counted and self.counted.is_held):
            return None
        return self._book.grade(self._student, outline=True).for_student()

    @cached_property
    def cost_now(self) -> LateCost:
        return LateCost(self._record.late_cost(self._now))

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
        """The latest attempt that a late one replaced, if going back to it would cost less."""
        if not self.counted or self.is_released or self.is_chosen:
            return None
        if not (current := self.receipt(self.counted)).is_late:
            return None
        timed = (each for each in reversed(self._record.attempts) if each.submitted_at)
        usable = (self.receipt(each) for each in timed if not (each.is_unreadable or each.is_held))
        return next((each for each in usable if each.cost < current.cost), None)

    def receipt(self, attempt: Attempt) -> Receipt:
        return Receipt(self._book, attempt, self.counted)

    def receipts(self) -> list[Receipt]:
        """Newest first."""
        return [self.receipt(each) for each in reversed(self._record.attempts)]


class AttemptView:
    """What one reader may know of an attempt."""

    def __init__(self, context: Context, attempt: Attempt) -> None:
        self._context, self._attempt = context, attempt
        book, scheduler = context.book, context.service.scheduler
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
        book, attempt = self._context.book, self._attempt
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
        """What it costs, until the final feedback says so beside the score."""
        is_untold = self.receipt.is_late and self.receipt.counts and self.reader == "public"
        return self.receipt.cost.in_words() if is_untold else None

    @property
    def way_back(self) -> Receipt | None:
        return self.own.way_back if self.lateness else None

    @property
    def outlook(self) -> Text | None:
        """When a reader of the public results will see the rest."""
        book, attempt = self._context.book, self._attempt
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
