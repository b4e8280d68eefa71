"""An upload with no work in it is turned away at once, before it can use up an attempt.

It is opened just as grading will open it, which runs none of its code.
"""

import io
import logging
import math
import time
from contextlib import suppress
from functools import lru_cache
from zipfile import ZipFile

from grader.errors import InputError
from grader.intake.main_file import open_submission
from grader.intake.submission import Submission, Unreadable, Work, listed
from grader.messages import Text, joined, say
from grader.service.context import Context, Refusal
from grader.service.course import LoadedAssignment

# A refused file costs no attempt, so the time that opening it takes needs a limit of its own.
SHARE_OF_A_CORE = 0.1
SECONDS_OF_CREDIT = 60
"""How far ahead of that share a student may get."""

log = logging.getLogger(__name__)


def require_work(context: Context, submission: Submission) -> None:
    paid_at, student, now = context.service.opening_paid_at, context.person.id, time.monotonic()
    if (seconds := math.ceil(paid_at.get(student, now) - now - SECONDS_OF_CREDIT)) > 0:
        raise Refusal(429, say("service.too_fast", seconds=seconds), retry_after=seconds)
    started = time.thread_time()
    try:
        why = _lack_of_work(context.assignment, submission)
    except Exception:  # Our own failure must not keep anyone from handing in.
        log.exception("An upload could not be opened")
        why = None
    owed = (time.thread_time() - started) / SHARE_OF_A_CORE
    paid_at[student] = max(paid_at.get(student, now), now) + owed
    if why:
        raise Refusal(400, joined([why, say("service.not_taken")]))


def _lack_of_work(assignment: LoadedAssignment, submission: Submission) -> Text | None:
    try:
        work = open_submission(submission, assignment.spec.names)
    except Unreadable as unreadable:
        return unreadable.why
    starters, given = _handout(assignment)
    if not given.issuperset(work.files.values()):
        return None
    if not (text := _text(work)):
        return say("intake.empty", name=listed(submission.files))
    return say("service.untouched", name=listed(submission.files)) if text in starters else None


@lru_cache(maxsize=32)
def _handout(assignment: LoadedAssignment) -> tuple[set[tuple[str, ...]], set[bytes]]:
    """The text of each of its notebooks and scripts, and the bytes of all its files."""
    try:
        with ZipFile(io.BytesIO(assignment.handout)) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
    except InputError:
        return set(), set()
    starters = set()
    for name, data in files.items():
        with suppress(Unreadable):
            starters.add(_text(open_submission(Submission("", {name: data}), ())))
    return starters, set(files.values())


def _text(work: Work) -> tuple[str, ...]:
    """What running a notebook and saving it leaves as it was."""
    return tuple(filter(None, (cell.source.strip() for cell in work.cells)))
