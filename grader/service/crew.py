"""The workers: few at rest, more under load, and always warm before they get a job."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from grader.grading.pool import Pool
from grader.intake.submission import Submission
from grader.service.course import Edition
from grader.service.queue import OVERRUN_SECONDS, Job, Queue

IDLE_SECONDS = 600
NICENESS = 2
"""Enough for pages to come first. More would starve grading on a machine that is shared."""


@dataclass(eq=False)
class Hand:
    """A pool of one, so that it can be stopped alone."""

    edition: Edition
    pool: Pool
    state: Literal["warming", "idle", "busy"] = "warming"
    last_used: float = 0
    job: Job | None = None

    def warm(self) -> None:
        self.pool.grade(Submission("warm-up", {"warm_up.py": b"print()"}))
        if self.edition.tables is None:
            self.edition.tables = self.pool.tables() if self.edition.spec.tables else []


class Crew:
    """Only keeps the list. The dispatcher warms those it hires, and closes those that leave."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self.hands: list[Hand] = []

    def idle(self) -> dict[str, Hand]:
        """For each assignment, the last one used, so that the others can grow old and leave."""
        hands = sorted(self.hands, key=lambda hand: hand.last_used)
        return {hand.edition.name: hand for hand in hands if hand.state == "idle"}

    def hire(self, edition: Edition) -> Hand:
        self.hands.append(Hand(edition, Pool(edition.book.assignment, 1, niceness=NICENESS)))
        return self.hands[-1]

    def shortest_handed(self, editions: Iterable[Edition], now: float) -> Edition | None:
        if sum(hand.state == "warming" for hand in self.hands) >= self._queue.cores:
            return None
        lacking = {each: self._wanted(each, now) - self._count(each) for each in editions}
        return max(
            filter(lambda each: lacking[each] > 0, lacking), key=lacking.__getitem__, default=None
        )

    def next_to_leave(self, editions: Iterable[Edition], now: float) -> Hand | None:
        for hand in self.hands:
            is_old = hand.state == "idle" and now - hand.last_used > IDLE_SECONDS
            if hand.edition not in editions or (
                is_old and self._count(hand.edition) > self._wanted(hand.edition, now)
            ):
                return hand
        return None

    def _count(self, edition: Edition) -> int:
        return sum(hand.edition is edition for hand in self.hands)

    def _wanted(self, edition: Edition, now: float) -> int:
        queue = self._queue
        jobs = [job for job in queue.jobs.values() if job.assignment == edition.name]
        if any(job.has_run(OVERRUN_SECONDS, now) for job in jobs):
            # With spares, since stopping a job costs its worker.
            return min(len(jobs) + 1, queue.capacity + queue.cores)
        if jobs:
            return min(len(jobs), queue.cores)
        return int(edition.tables is None or edition.expects_uploads)
