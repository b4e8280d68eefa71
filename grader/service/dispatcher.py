"""Keeps every attempt graded: watches the course, fills the queue, and sets the crew to work."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self

from grader.errors import GraderFault, InputError, SandboxUnavailable
from grader.gradebook import Attempt
from grader.service.course import Course, Edition
from grader.service.crew import Crew, Hand
from grader.service.queue import Job, Queue, State

SERVICE = "service"
"""The source of the accounts that uploads go to."""
SECONDS_BETWEEN_LOOKS = 0.5
SECONDS_BETWEEN_TURNS = 0.1

log = logging.getLogger(__name__)


class Dispatcher:
    def __init__(self, course: Course, cores: int) -> None:
        self._course = course
        self._queue = Queue(cores)
        self._crew = Crew(self._queue)
        self._lock = threading.RLock()
        """Guards the queue and the crew. Nothing slow is done under it."""
        self._closing = threading.Event()
        self._threads = ThreadPoolExecutor(4 * self._queue.capacity)
        self._outside_changes = 0
        self._caught_up: set[Edition] = set()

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

    def follow(self, edition: Edition, attempt: Attempt) -> State:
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

    def catch_up(self, edition: Edition) -> None:
        """Queue every upload that was never graded, and every outdated attempt that counts."""
        book = edition.book
        for attempt in book.ungraded(edition.fingerprint):
            is_fresh = attempt.source == SERVICE and not book.results.label(attempt)
            if is_fresh or (not edition.paused_at and attempt == book.counted(attempt.student)):
                self._add(edition, attempt, is_fresh=is_fresh)

    def waiting(self) -> int:
        with self._lock:
            return len(self._queue.jobs)

    def _add(self, edition: Edition, attempt: Attempt, *, is_fresh: bool) -> None:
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

    def _gradable(self) -> dict[str, Edition]:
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
