"""The students' pages: assignments, uploads, scores, groups and requests for a regrade."""

import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache

from starlette.datastructures import UploadFile
from starlette.responses import Response

from grader.errors import InputError
from grader.gradebook.attempts import Attempt, HashedSubmission
from grader.gradebook.grades import StudentRecord
from grader.gradebook.requests import (
    LONGEST_REASON,
    Proposals,
    ask_for_regrade,
    may_ask_for_regrade,
    requests_of,
)
from grader.intake.modules import opener
from grader.intake.submission import Submission, Unreadable, Work, listed
from grader.lms.identify import folded
from grader.messages import Text, joined, say
from grader.service.context import Context, Refusal, download, file_name, found, too_large
from grader.service.course import LoadedAssignment
from grader.service.views import AssignmentStatus, AttemptView, feedback

UPLOADS_PER_MINUTE = 30
# A refused file costs no attempt, so the time that opening it takes needs a limit of its own.
SHARE_OF_A_CORE = 0.1
SECONDS_OF_CREDIT = 60
"""How far ahead of that share a student may get."""

log = logging.getLogger(__name__)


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
    proposals = Proposals(context.book, context.now)
    may_ask = may_ask_for_regrade(context.book, context.person.id, context.now)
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
    book, earlier = context.book, context.attempt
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
    files = context.book.attempts.read(context.attempt).files
    by_position = {str(position): path for position, path in enumerate(files)}
    path = found(by_position.get(context.request.path_params["position"]))
    return download(path.rpartition("/")[2], files[path])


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
    book, person = context.book, context.person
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


def scores(context: Context) -> Response:
    course, student = context.course, context.person.id
    shown = [each for each in course.by_deadline() if not each.spec.draft]
    statuses = [AssignmentStatus(each, student, context.now) for each in shown]
    released = {each.assignment.name for each in statuses if each.is_released}
    totals = course.totals([student], context.now, withheld=course.everything.keys() - released)
    late_days = {e.name: StudentRecord(e.book, student).late_cost().late_days for e in shown}
    return context.page("scores.html", statuses=statuses, totals=totals, late_days=late_days)


def group(context: Context, mistake: Text | None = None) -> Response:
    book, student = context.book, context.person.id
    return context.page(
        "group.html",
        400 if mistake else 200,
        student=student,
        people=context.people,
        teammates=book.teammates(student)[1:],
        proposals=Proposals(book, context.now),
        mistake=mistake,
    )


def change_group(context: Context) -> Response:
    book, student = context.book, context.person.id
    proposals, wanted = Proposals(book, context.now), _ids(context)
    changes: dict[str, Callable[[], None]] = {
        "agree": lambda: proposals.agree(student, wanted),
        "decline": lambda: proposals.decline(student, tuple(sorted(wanted))),
        "withdraw": lambda: proposals.withdraw(student),
        "leave": lambda: proposals.leave(student),
    }
    try:
        changes[context.choice("action", *changes)]()
    except InputError as error:
        return group(context, error.text)
    return context.redirect("assignments", context.assignment.name, "group")


def _ids(context: Context) -> list[str]:
    """By id alone: looking up a name or an address would tell a classmate's id."""
    roster = context.book.people.roster
    spelled = {folded(each): each for each in roster}
    typed = context.fields("members")
    return [each if each in roster else spelled.get(folded(each), each) for each in typed]


def regrade(context: Context, mistake: Text | None = None) -> Response:
    book, student = context.book, context.person.id
    own = AssignmentStatus(context.assignment, student, context.now)
    return context.page(
        "regrade.html",
        400 if mistake else 200,
        grade=own.grade,
        may_ask=may_ask_for_regrade(book, student, context.now),
        # A reply may speak of hidden tests, so withdrawing the release hides it.
        requests=requests_of(book, student) if own.is_released else [],
        longest=LONGEST_REASON,
        mistake=mistake,
    )


def send_regrade_request(context: Context) -> Response:
    book = context.book
    exercise = found(book.exercises.get(context.field("exercise")))
    try:
        ask_for_regrade(book, context.person.id, exercise, context.field("reason"), context.now)
    except InputError as error:
        return regrade(context, error.text)
    return context.redirect("assignments", context.assignment.name, "regrade")


# An upload with no work in it is turned away at once, before it can use up an attempt. It is opened
# just as grading will open it, which runs none of its code.


def require_work(context: Context, submission: Submission) -> None:
    paid_at, student, now = context.service.opening_paid_at, context.person.id, time.monotonic()
    if (seconds := math.ceil(paid_at.get(student, now) - now - SECONDS_OF_CREDIT)) > 0:
        raise Refusal(429, say("service.too_fast", seconds=seconds), retry_after=seconds)
    started = time.thread_time()
    try:
        why = _screen_of(context.assignment).lack_of_work(submission)
    except Exception:  # Our own failure must not keep anyone from handing in.
        log.exception("An upload could not be opened")
        why = None
    owed = (time.thread_time() - started) / SHARE_OF_A_CORE
    paid_at[student] = max(paid_at.get(student, now), now) + owed
    if why:
        raise Refusal(400, joined([why, say("service.not_taken")]))


class Screen:
    """Knows how one assignment's submissions are opened, and what its handout holds."""

    def __init__(self, assignment: LoadedAssignment) -> None:
        self._open, files = opener(assignment.book.assignment), {}
        with suppress(InputError):
            files = assignment.release
        self._given = {b"", *files.values()}
        self._starters: set[tuple[str, ...]] = set()
        for name, data in files.items():
            with suppress(Unreadable):
                self._starters.add(_text(self._open(Submission("", {name: data}))))

    def lack_of_work(self, submission: Submission) -> Text | None:
        try:
            work = self._open(submission)
        except Unreadable as unreadable:
            return unreadable.why
        if not self._given.issuperset(work.files.values()):
            return None
        name, text = listed(submission.files), _text(work)
        if not text:
            return say("intake.empty", name=name)
        return say("service.untouched", name=name) if text in self._starters else None


_screen_of = lru_cache(maxsize=32)(Screen)


def _text(work: Work) -> tuple[str, ...]:
    """What running a notebook and saving it leaves as it was."""
    return tuple(filter(None, (cell.source.strip() for cell in work.cells)))
