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
from grader.intake.modules import opener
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
        with suppress(InputError), ZipFile(io.BytesIO(assignment.handout)) as archive:
            files = {name: archive.read(name) for name in archive.namelist()}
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
