"""Whose work is graded next."""

import logging
import threading
import time
from collections.abc import Callable, Container, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

from grader.errors import GraderFault, InputError, SandboxUnavailable
from grader.gradebook.attempts import Attempt
from grader.grading.pool import Pool
from grader.intake.submission import Submission
from grader.service.course import Course, LoadedAssignment

# Whose work is graded next. No thread, clock or worker is in here.
#
# Only `cores` jobs start at a time, but one that overruns stops counting, and up to SLOW_LANES
# of those run beside the rest. If yet more overrun while an upload waits, the latest is stopped,
# and starts again when a slow lane is free. Slow jobs come in bursts, so while one is running,
# every other turn goes to the newest job, which need not wait for the whole burst to start.


OVERRUN_SECONDS = 0.5
SLOW_SECONDS = 2
SLOW_LANES = 4

State: TypeAlias = Literal["queued", "running", "done"]


@dataclass(eq=False)
class Job:
    assignment: str
    attempt: Attempt
    is_fresh: bool
    """A student is waiting for it. Regrades and LMS downloads are not fresh."""
    arrived: float
    started: float | None = None
    was_stopped: bool = False

    def has_run(self, seconds: float, now: float) -> bool:
        return self.started is not None and now - self.started >= seconds

    def is_slow(self, now: float) -> bool:
        return self.was_stopped or self.has_run(SLOW_SECONDS, now)


class Queue:
    def __init__(self, cores: int) -> None:
        self.cores, self.capacity = cores, cores + SLOW_LANES
        self.jobs: dict[tuple[int, str], Job] = {}
        self.running: list[Job] = []
        self._last_turn: dict[str, float] = {}
        self._newest_went_last = False

    def add(self, job: Job) -> None:
        known = self.jobs.setdefault(_key(job.attempt), job)
        known.is_fresh |= job.is_fresh

    def state(self, attempt: Attempt) -> State:
        job = self.jobs.get(_key(attempt))
        return "done" if job is None else "queued" if job.started is None else "running"

    def start_next(self, ready: Container[str], now: float) -> Job | None:
        """`ready` holds the assignments that have a worker free."""
        young = sum(not job.has_run(OVERRUN_SECONDS, now) for job in self.running)
        if young >= self.cores or len(self.running) >= self.capacity:
            return None
        has_slow_lane = sum(job.is_slow(now) for job in self.running) < SLOW_LANES
        waiting = (job for job in self._waiting(ready) if has_slow_lane or not job.was_stopped)
        newest_first = young < len(self.running) and not self._newest_went_last
        if job := min(waiting, key=lambda each: self._place(each, newest_first), default=None):
            job.started, self._newest_went_last = now, newest_first
            self.running.append(job)
        return job

    def stop_next(self, gradable: Container[str], now: float) -> Job | None:
        """A job that must give way. It goes back among the waiting."""
        slow = [job for job in self.running if job.is_slow(now)]
        newcomers = [job for job in slow if not job.was_stopped]
        if len(slow) <= SLOW_LANES or len(self.running) < self.capacity or not newcomers:
            return None
        if not any(job.is_fresh and not job.was_stopped for job in self._waiting(gradable)):
            return None
        job = newcomers[-1]
        job.was_stopped = True
        self.put_back(job)
        return job

    def put_back(self, job: Job) -> None:
        self.running.remove(job)
        job.started = None

    def finish(self, job: Job, now: float) -> None:
        self.running.remove(job)
        del self.jobs[_key(job.attempt)]
        self._last_turn[job.attempt.student] = now

    def _waiting(self, assignments: Container[str]) -> list[Job]:
        busy = {job.attempt.student for job in self.running}
        return [
            job
            for job in self.jobs.values()
            if job.assignment in assignments and job.attempt.student not in busy
        ]

    def _place(self, job: Job, newest_first: bool) -> tuple[bool, bool, float]:
        """After each turn, a student goes to the back."""
        turn = max(job.arrived, self._last_turn.get(job.attempt.student, 0))
        return not job.is_fresh, job.was_stopped, -job.arrived if newest_first else turn


def _key(attempt: Attempt) -> tuple[int, str]:
    """Attempts with the same files share a result, and so a job."""
    return attempt.account, attempt.checksum


IDLE_SECONDS = 600
NICENESS = 2
"""Enough for pages to come first. More would starve grading on a machine that is shared."""


@dataclass(eq=False)
class Hand:
    """A pool of one, so that it can be stopped alone."""

    edition: LoadedAssignment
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

    def hire(self, edition: LoadedAssignment) -> Hand:
        self.hands.append(Hand(edition, Pool(edition.book.assignment, 1, niceness=NICENESS)))
        return self.hands[-1]

    def shortest_handed(
        self, editions: Iterable[LoadedAssignment], now: float
    ) -> LoadedAssignment | None:
        if sum(hand.state == "warming" for hand in self.hands) >= self._queue.cores:
            return None
        lacking = {each: self._wanted(each, now) - self._count(each) for each in editions}
        return max(
            filter(lambda each: lacking[each] > 0, lacking), key=lacking.__getitem__, default=None
        )

    def next_to_leave(self, editions: Iterable[LoadedAssignment], now: float) -> Hand | None:
        for hand in self.hands:
            is_old = hand.state == "idle" and now - hand.last_used > IDLE_SECONDS
            if hand.edition not in editions or (
                is_old and self._count(hand.edition) > self._wanted(hand.edition, now)
            ):
                return hand
        return None

    def _count(self, edition: LoadedAssignment) -> int:
        return sum(hand.edition is edition for hand in self.hands)

    def _wanted(self, edition: LoadedAssignment, now: float) -> int:
        queue = self._queue
        jobs = [job for job in queue.jobs.values() if job.assignment == edition.name]
        if any(job.has_run(OVERRUN_SECONDS, now) for job in jobs):
            # With spares, since stopping a job costs its worker.
            return min(len(jobs) + 1, queue.capacity + queue.cores)
        if jobs:
            return min(len(jobs), queue.cores)
        return int(edition.tables is None or edition.expects_uploads)


SERVICE = "service"
"""The source of the accounts that uploads go to."""
SECONDS_BETWEEN_LOOKS = 0.5
SECONDS_BETWEEN_TURNS = 0.1

log = logging.getLogger(__name__)


class Scheduler:
    def __init__(self, course: Course, cores: int) -> None:
        self._course = course
        self._queue = Queue(cores)
        self._crew = Crew(self._queue)
        self._lock = threading.RLock()
        """Guards the queue and the crew. Nothing slow is done under it."""
        self._closing = threading.Event()
        self._threads = ThreadPoolExecutor(4 * self._queue.capacity)
        self._outside_changes = 0
        self._caught_up: set[LoadedAssignment] = set()

    def __enter__(self) -> Self:
        try:
            self._look()
            self._prove_the_sandbox()
        except BaseException:
            self.__exit__()
            raise
        self._threads.submit(self._repeat, self._look, SECONDS_BETWEEN_LOOKS)
        self._threads.submit(self._repeat, self._turn, SECONDS_BETWEEN_TURNS)
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closing.set()
            for hand in list(self._crew.hands):
                self._dismiss(hand)
        self._threads.shutdown()

    def follow(self, edition: LoadedAssignment, attempt: Attempt) -> State:
        """How far an attempt has got. One without a current result joins the queue."""
        with self._lock:
            if (state := self._queue.state(attempt)) != "done":
                return state
        stored = edition.book.results.label(attempt)
        if stored and (stored.is_current(edition.fingerprint) or edition.paused_at):
            return "done"
        self._add(edition, attempt, is_fresh=not stored and attempt.source == SERVICE)
        self._turn()
        return "queued"

    def catch_up(self, edition: LoadedAssignment) -> None:
        """Queue every upload that was never graded, and every outdated attempt that counts."""
        book = edition.book
        for attempt in book.ungraded(edition.fingerprint):
            is_fresh = attempt.source == SERVICE and not book.results.label(attempt)
            if is_fresh or (not edition.paused_at and attempt == book.counted(attempt.student)):
                self._add(edition, attempt, is_fresh=is_fresh)

    def waiting(self) -> int:
        with self._lock:
            return len(self._queue.jobs)

    def _add(self, edition: LoadedAssignment, attempt: Attempt, *, is_fresh: bool) -> None:
        with self._lock:
            self._queue.add(Job(edition.name, attempt, is_fresh, time.monotonic()))

    def _repeat(self, step: Callable[[], None], seconds: float) -> None:
        while not self._closing.wait(seconds):
            try:
                step()
            except Exception:
                log.exception("Grading is held up")
                self._closing.wait(5)

    def _look(self) -> None:
        """Notice edits, and what `grader invite` or `grader grade` wrote to the gradebook."""
        course = self._course
        course.refresh()
        _, changes = course.database.changes()
        editions = set(course.editions.values())
        for edition in editions:
            edition.expects_uploads = not edition.book.decisions.is_released()
            if edition not in self._caught_up or changes != self._outside_changes:
                course.enrol_invited(edition)
                self.catch_up(edition)
        self._caught_up, self._outside_changes = editions, changes

    def _prove_the_sandbox(self) -> None:
        """Better not to start than to take uploads that this machine can never grade."""
        for edition in self._gradable().values():
            if isinstance(error := self._warm(self._crew.hire(edition)), SandboxUnavailable):
                raise error
            return

    def _gradable(self) -> dict[str, LoadedAssignment]:
        return {name: each for name, each in self._course.editions.items() if not each.paused_at}

    def _turn(self) -> None:
        with self._lock:
            if self._closing.is_set():
                return
            queue, crew, editions, now = self._queue, self._crew, self._gradable(), time.monotonic()
            while hand := crew.next_to_leave(editions.values(), now):
                if hand.job:
                    queue.put_back(hand.job)
                self._dismiss(hand)
            if stopped := queue.stop_next(editions, now):
                self._dismiss(next(hand for hand in crew.hands if hand.job is stopped))
            while job := queue.start_next(idle := crew.idle(), now):
                hand = idle[job.assignment]
                hand.state, hand.job = "busy", job
                self._threads.submit(self._work, hand, job)
            while edition := crew.shortest_handed(editions.values(), now):
                self._threads.submit(self._warm, crew.hire(edition))

    def _dismiss(self, hand: Hand) -> None:
        self._crew.hands.remove(hand)
        self._threads.submit(hand.pool.close)

    def _warm(self, hand: Hand) -> Exception | None:
        try:
            hand.warm()
        except Exception as error:
            self._fail(hand, error)
            return error
        with self._lock:
            if hand in self._crew.hands and not hand.edition.paused_at:
                self._course.report(hand.edition.name, None)
            hand.state, hand.last_used = "idle", time.monotonic()
        self._turn()
        return None

    def _work(self, hand: Hand, job: Job) -> None:
        try:
            is_graded = self._grade(hand, job.attempt)
        except Exception as error:
            self._fail(hand, error)
            return
        with self._lock:
            if hand not in self._crew.hands:
                return
            if not is_graded:
                hand.edition.paused_at = time.monotonic()  # Until the next look replaces it.
            else:
                hand.state, hand.job, hand.last_used = "idle", None, time.monotonic()
                self._queue.finish(job, hand.last_used)
        self._turn()

    def _grade(self, hand: Hand, attempt: Attempt) -> bool:
        """False if the result cannot be trusted: it saw an edit, or its worker being stopped."""
        book, fingerprint = hand.edition.book, hand.edition.fingerprint
        stored = book.results.label(attempt)
        if stored and stored.is_current(fingerprint):
            return True
        result = hand.pool.grade(book.attempts.read(attempt))
        with self._lock:
            is_dismissed = hand not in self._crew.hands
        if is_dismissed or fingerprint.edited():
            return False
        book.results.store(attempt, result, fingerprint)
        return True

    def _fail(self, hand: Hand, error: Exception) -> None:
        """Its job is put back at the next turn. A hand that was dismissed is meant to fail."""
        with self._lock:
            if hand in self._crew.hands:
                if not isinstance(error, InputError | GraderFault):
                    log.error("Grading failed", exc_info=error)
                self._course.pause(hand.edition, str(error) or repr(error))
