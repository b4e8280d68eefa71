"""Whose work is graded next.

Before the release, nothing that a student can see or time may depend on a hidden test. So work is
graded in two passes, each with its own queue and workers. The public pass runs no hidden test, and
is all that students see or wait for. The full pass gives the grade. Its workers are suspended
whenever the public pass has anything to do, so it does not even take CPU time from an upload.

The queues are only a view of what the gradebook has no result for, and are rebuilt at every start.
"""

import logging
import threading
import time
from collections.abc import Callable, Container
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self, TypeAlias

from grader.errors import GraderFault, InputError, SandboxUnavailable
from grader.gradebook.attempts import Attempt, Results
from grader.grading.pool import Pool
from grader.results import Result
from grader.service.course import Course, LoadedAssignment

OVERRUN_SECONDS = 0.5
SLOW_SECONDS = 2
SLOW_LANES = 4
IDLE_SECONDS = 600
NICENESS = 2
"""Enough for pages to come first. More would starve grading on a machine that is shared."""
SECONDS_BETWEEN_LOOKS = 0.5
SECONDS_BETWEEN_TURNS = 0.1

log = logging.getLogger(__name__)

State: TypeAlias = Literal["queued", "running", "done"]


@dataclass(eq=False)
class Job:
    assignment: str
    attempt: Attempt
    is_urgent: bool
    """Someone is waiting for its first result. A regrade is not urgent."""
    arrived: float
    started: float | None = None
    was_stopped: bool = False

    def has_run(self, seconds: float, now: float) -> bool:
        return self.started is not None and now - self.started >= seconds

    def is_slow(self, now: float) -> bool:
        return self.was_stopped or self.has_run(SLOW_SECONDS, now)


class Queue:
    """The order of jobs. No thread, clock or worker is in here.

    Only `cores` jobs start at a time, but one that overruns stops counting, and up to SLOW_LANES
    of those run beside the rest. If yet more overrun while an upload waits, the latest is stopped,
    and starts again when a slow lane is free. Slow jobs come in bursts, so while one is running,
    every other turn goes to the newest job, which need not wait for the whole burst to start.
    """

    def __init__(self, cores: int) -> None:
        self.cores, self.capacity = cores, cores + SLOW_LANES
        self.jobs: dict[tuple[int, str], Job] = {}
        self.running: list[Job] = []
        self._last_turn: dict[str, float] = {}
        self._newest_went_last = False

    def add(self, job: Job) -> None:
        known = self.jobs.setdefault(_key(job.attempt), job)
        known.is_urgent |= job.is_urgent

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
        if not any(job.is_urgent and not job.was_stopped for job in self._waiting(gradable)):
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
        return not job.is_urgent, job.was_stopped, -job.arrived if newest_first else turn


def _key(attempt: Attempt) -> tuple[int, str]:
    """Attempts with the same files share a result, and so a job."""
    return attempt.account, attempt.checksum


class GradingPass:
    """A queue, and the pool that grades it. The scheduler's lock guards it."""

    def __init__(self, cores: int, *, public_only: bool) -> None:
        self.queue, self.public_only = Queue(cores), public_only
        self.pool = Pool(2 * self.queue.capacity, niceness=NICENESS)

    def results_of(self, assignment: LoadedAssignment) -> Results:
        return assignment.book.public_results if self.public_only else assignment.book.results

    def next_job(self, gradable: dict[str, LoadedAssignment], now: float) -> Job | None:
        """One for which a worker is ready, so that start-up is not mistaken for slow work."""
        ready = {
            name
            for name, each in gradable.items()
            if sum(worker.is_ready for worker in self.pool.workers_for(each.book.assignment))
            > sum(job.assignment == name for job in self.queue.running)
        }
        return self.queue.start_next(ready, now)

    def stop_workers(self, gradable: dict[str, LoadedAssignment], now: float) -> None:
        """Those of an edited assignment, those long idle, and one whose job must give way."""
        stopped = self.queue.stop_next(gradable, now)
        by_source = {id(each.book.assignment): each for each in gradable.values()}
        for worker in self.pool.workers:
            if (assignment := by_source.get(id(worker.assignment))) is None:
                self.pool.stop(worker)
            elif worker.submission:
                if stopped and worker.submission.id == stopped.attempt.student:
                    self.pool.stop(worker)
            elif now - worker.last_used > IDLE_SECONDS and self._lacking(assignment, now) < 0:
                self.pool.stop(worker)

    def most_short_of_workers(
        self, gradable: dict[str, LoadedAssignment], now: float
    ) -> LoadedAssignment | None:
        if sum(not worker.is_ready for worker in self.pool.workers) >= self.queue.cores:
            return None
        short = {each: n for each in gradable.values() if (n := self._lacking(each, now)) > 0}
        return max(short, key=short.__getitem__, default=None)

    def _lacking(self, assignment: LoadedAssignment, now: float) -> int:
        """How many more workers it should have."""
        queue = self.queue
        jobs = [job for job in queue.jobs.values() if job.assignment == assignment.name]
        if any(job.has_run(OVERRUN_SECONDS, now) for job in jobs):
            # With spares, since stopping a job costs its worker.
            wanted = min(len(jobs) + 1, queue.capacity + queue.cores)
        else:
            wanted = min(len(jobs), queue.cores) or assignment.needs_a_worker
        return wanted - len(self.pool.workers_for(assignment.book.assignment))


class Scheduler:
    """Watches the course, fills the queues, and starts their jobs."""

    def __init__(self, course: Course, cores: int) -> None:
        self._course = course
        self._public = GradingPass(cores, public_only=True)
        self._full = GradingPass(cores, public_only=False)
        self._lock = threading.Condition()
        self._closing = threading.Event()
        self._threads = ThreadPoolExecutor(8 * self._public.queue.capacity)
        self._outside_changes = 0
        self._caught_up: set[LoadedAssignment] = set()

    def __enter__(self) -> Self:
        try:
            self._look()
            # Better not to start than to take uploads that this machine can never grade.
            if first := next(iter(self._course.gradable().values()), None):
                starting = self._public.pool.start_worker(first.book.assignment)
                if isinstance(error := starting.exception(), SandboxUnavailable):
                    raise error
                self._await_worker(first, starting)
        except BaseException:
            self.__exit__()
            raise
        self._threads.submit(self._repeat, self._look, SECONDS_BETWEEN_LOOKS)
        self._threads.submit(self._repeat, self._turn, SECONDS_BETWEEN_TURNS)
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closing.set()
        self._public.pool.close()
        self._full.pool.close()
        self._threads.shutdown()

    def follow(self, assignment: LoadedAssignment, attempt: Attempt, *, public_only: bool) -> State:
        """How far an attempt has got in one pass. One without a current result joins the queue."""
        grading = self._public if public_only else self._full
        with self._lock:
            if (state := grading.queue.state(attempt)) != "done":
                return state
        label = grading.results_of(assignment).label(attempt)
        if label and (label.is_current(assignment.fingerprint) or assignment.paused_at):
            return "done"
        with self._lock:
            grading.queue.add(Job(assignment.name, attempt, not label, time.monotonic()))
        self._turn()
        return "queued"

    def catch_up(self, assignment: LoadedAssignment) -> None:
        """Queue every attempt that counts and has no current grade."""
        book = assignment.book
        for attempt in filter(None, map(book.counted, book.students.ids())):
            if not book.results.is_current(attempt, assignment.fingerprint):
                with self._lock:
                    self._full.queue.add(Job(assignment.name, attempt, False, time.monotonic()))

    def finish_last_grades(self) -> None:
        """Wait a moment if the full pass is nearly done, which spares staff asking again."""
        queue = self._full.queue
        with self._lock:
            if len(queue.jobs) <= queue.capacity and not self._course.problems:
                self._lock.wait_for(lambda: not queue.jobs, SLOW_SECONDS)

    def waiting(self) -> int:
        """Anyone may know this, so it leaves out the full pass."""
        return len(self._public.queue.jobs)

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
        assignments = set(course.assignments.values())
        for each in assignments:
            each.needs_a_worker = not (each.has_loaded_tests and each.book.is_released())
            if each not in self._caught_up or changes != self._outside_changes:
                course.enrol_invited(each)
                self.catch_up(each)
        self._caught_up, self._outside_changes = assignments, changes

    def _turn(self) -> None:
        with self._lock:
            if self._closing.is_set():
                return
            gradable, now = self._course.gradable(), time.monotonic()
            is_busy = any(job.assignment in gradable for job in self._public.queue.jobs.values())
            self._full.pool.set_suspended(is_busy)
            for grading in [self._public] if is_busy else [self._public, self._full]:
                grading.stop_workers(gradable, now)
                while job := grading.next_job(gradable, now):
                    self._threads.submit(self._work, grading, gradable[job.assignment], job, now)
                while short := grading.most_short_of_workers(gradable, now):
                    starting = grading.pool.start_worker(short.book.assignment)
                    self._threads.submit(self._await_worker, short, starting)

    def _await_worker(self, assignment: LoadedAssignment, starting: Future[Result]) -> None:
        if self._succeeds(assignment, starting.result) and not assignment.paused_at:
            assignment.has_loaded_tests = True
            self._course.report(assignment.name, None)
        self._turn()

    def _work(
        self, grading: GradingPass, assignment: LoadedAssignment, job: Job, started: float
    ) -> None:
        book, fingerprint, attempt = assignment.book, assignment.fingerprint, job.attempt
        results = grading.results_of(assignment)

        def grade() -> None:
            if results.is_current(attempt, fingerprint):
                return
            submission, public_only = book.attempts.read(attempt), grading.public_only
            result = grading.pool.submit(
                book.assignment, submission, public_only=public_only
            ).result()
            if fingerprint.edited():  # The result may have seen half of the edit.
                assignment.paused_at = time.monotonic()  # Until the next look replaces it.
                raise CancelledError
            results.store(attempt, result, fingerprint)

        is_done = self._succeeds(assignment, grade)
        with self._lock:
            if job.started != started:  # It had to give way, and is back in the queue.
                return
            if is_done:
                grading.queue.finish(job, time.monotonic())
                self._lock.notify_all()
            else:
                grading.queue.put_back(job)
        self._turn()

    def _succeeds(self, assignment: LoadedAssignment, action: Callable[[], object]) -> bool:
        """A failure pauses the assignment. A worker that we stopped has not failed."""
        try:
            with suppress(CancelledError):
                action()
                return True
        except Exception as error:
            if not self._closing.is_set():
                if not isinstance(error, InputError | GraderFault):
                    log.error("Grading failed", exc_info=error)
                self._course.pause(assignment, str(error) or repr(error))
        return False
