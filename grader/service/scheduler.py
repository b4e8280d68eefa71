"""Whose work is graded next.

Before the release, nothing that a student can see or time may depend on a hidden test. So work is
graded in two passes, each with its own queue, lock, thread and workers. The public pass does all
that students wait for, and runs no hidden test for a student whose grade is not yet released. The
full pass gives staff the grades. It is suspended whenever the public pass has work, so it does not
even take CPU time from an upload.

The queues are never stored: they only hold attempts for which the gradebook has no current result.
"""

import logging
import threading
import time
from collections.abc import Callable, Container, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Literal, TypeAlias

from grader.errors import GraderFault, InputError, SandboxUnavailable, TooLittleRoom
from grader.gradebook.attempts import Attempt
from grader.grading.pool import Pool
from grader.reports.feedback import Reader
from grader.results import Result
from grader.service.course import Course, LoadedAssignment

OVERRUN_SECONDS = 0.5
SLOW_SECONDS = 2
SLOW_LANES = 4
IDLE_SECONDS = 600
NICENESS = 2
"""Enough for pages to come first. More would starve grading on a machine that is shared."""
REFRESH_SECONDS = 0.5
TURN_SECONDS = 0.1

log = logging.getLogger(__name__)

State: TypeAlias = Literal["queued", "running", "done"]


@dataclass(eq=False)
class Job:
    assignment: str
    attempt: Attempt
    is_urgent: bool
    """Someone is waiting for its first result. A regrade is not urgent."""
    arrived: float
    public_only: bool = False
    started: float | None = None
    was_stopped: bool = False
    must_repeat: bool = False
    """It was asked for again while it ran, so its result may be out of date already."""

    def has_run(self, seconds: float, now: float) -> bool:
        return self.started is not None and now - self.started >= seconds

    def is_slow(self, now: float) -> bool:
        return self.was_stopped or self.has_run(SLOW_SECONDS, now)


class Queue:
    """The order of jobs. It has no thread, clock or worker of its own.

    At most `cores` new jobs run at once. One that overruns no longer counts as new, and up to
    SLOW_LANES of those run beside the rest. If still more overrun while an upload waits, the latest
    is stopped, and starts again when a slow lane is free. While a slow job runs, every other turn
    goes to the newest job, so that it need not wait behind a whole burst of endless loops.
    """

    def __init__(self, cores: int) -> None:
        self.cores, self.capacity = cores, cores + SLOW_LANES
        self.jobs: dict[tuple[int, str, bool], Job] = {}
        self.running: list[Job] = []
        self._last_turn: dict[str, float] = {}
        self._newest_went_last = False

    def add(self, job: Job) -> None:
        known = self.jobs.setdefault(_key(job.attempt, job.public_only), job)
        known.is_urgent |= job.is_urgent
        known.must_repeat = known.started is not None

    def state(self, attempt: Attempt, public_only: bool = False) -> State:
        job = self.jobs.get(_key(attempt, public_only))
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
        job.started, job.must_repeat = None, False

    def finish(self, job: Job, now: float) -> None:
        if not job.must_repeat:
            del self.jobs[_key(job.attempt, job.public_only)]
        self.put_back(job)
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


def _key(attempt: Attempt, public_only: bool) -> tuple[int, str, bool]:
    """Attempts with the same files share a result, and so a job."""
    return attempt.identity, attempt.checksum, public_only


class GradingPass:
    """A queue and the workers that grade it. While it has work, the pass `below` is suspended."""

    def __init__(self, course: Course, cores: int, below: "GradingPass | None" = None) -> None:
        self.queue = Queue(cores)
        self.pool = Pool(2 * self.queue.capacity, niceness=NICENESS)
        self.lock = threading.Condition()
        self.wake = threading.Event()
        self._course, self._below = course, below
        self._threads = ThreadPoolExecutor(4 * self.queue.capacity)
        self._is_suspended = self._is_closed = False
        self._last_turn, self._now = time.monotonic(), 0.0
        """`_now` stands still during a suspension, or every suspended job would look slow."""

    def add(self, name: str, attempt: Attempt, *, is_urgent: bool, public_only: bool) -> None:
        with self.lock:
            self.queue.add(Job(name, attempt, is_urgent, self._now, public_only))
        self.wake.set()

    def set_suspended(self, is_suspended: bool) -> None:
        if is_suspended != self._is_suspended:
            self._is_suspended = is_suspended
            self.pool.set_suspended(is_suspended)
            self.wake.set()

    def take_turn(self) -> None:
        """Stop and start workers and jobs. Only this pass's own thread calls it."""
        self.wake.clear()
        before, self._last_turn = self._last_turn, time.monotonic()
        if self._is_suspended:
            return
        with self.lock:
            self._now += self._last_turn - before
            gradable = self._course.gradable()
            if self._below:
                jobs = self.queue.jobs.values()
                self._below.set_suspended(any(job.assignment in gradable for job in jobs))
            self._stop_workers(gradable)
            while job := self.queue.start_next(self._with_a_free_worker(gradable), self._now):
                self._threads.submit(self._run, gradable[job.assignment], job, self._now)
            while gradable and sum(not w.is_ready for w in self.pool.workers) < self.queue.cores:
                neediest = max(gradable.values(), key=self._workers_lacking)
                if self._workers_lacking(neediest) <= 0:
                    break
                starting = self.pool.start_worker(neediest.book.assignment)
                self._threads.submit(self.await_worker, neediest, starting)
                if starting.done():  # It failed, and the assignment is about to be paused.
                    break

    def await_worker(self, assignment: LoadedAssignment, starting: Future[Result]) -> None:
        if self._succeeds(assignment, starting.result) and not assignment.paused_at:
            assignment.has_loaded_tests = True
            self._course.report(assignment.name, None)
        self.wake.set()

    def close(self) -> None:
        self._is_closed = True
        self.pool.close()
        self._threads.shutdown()

    def _with_a_free_worker(self, gradable: dict[str, LoadedAssignment]) -> set[str]:
        """Only a worker that is ready counts, so that start-up is not mistaken for slow work."""
        return {
            name
            for name, each in gradable.items()
            if sum(worker.is_ready for worker in self.pool.workers_for(each.book.assignment))
            > sum(job.assignment == name for job in self.queue.running)
        }

    def _stop_workers(self, gradable: dict[str, LoadedAssignment]) -> None:
        """Those of an edited assignment, those long idle, and one whose job must give way."""
        stopped = self.queue.stop_next(gradable, self._now)
        long_ago = time.monotonic() - IDLE_SECONDS
        for worker in self.pool.workers:
            assignment = gradable.get(worker.assignment.name)
            if assignment is None or assignment.book.assignment is not worker.assignment:
                self.pool.stop(worker)
            elif submission := worker.submission:
                if stopped and submission.id == stopped.attempt.student:
                    self.pool.stop(worker)
            elif worker.last_used < long_ago and self._workers_lacking(assignment) < 0:
                self.pool.stop(worker)

    def _workers_lacking(self, assignment: LoadedAssignment) -> int:
        jobs = [job for job in self.queue.jobs.values() if job.assignment == assignment.name]
        if any(job.has_run(OVERRUN_SECONDS, self._now) for job in jobs):
            # With spares, since stopping a job costs its worker.
            wanted = min(len(jobs) + 1, self.queue.capacity + self.queue.cores)
        else:
            wanted = min(len(jobs), self.queue.cores) or assignment.needs_a_worker
        return wanted - len(self.pool.workers_for(assignment.book.assignment))

    def _run(self, assignment: LoadedAssignment, job: Job, started: float) -> None:
        is_done = self._succeeds(assignment, lambda: self._grade(assignment, job))
        with self.lock:
            if job.started != started:  # It had to give way, and is back in the queue.
                return
            if is_done:
                self.queue.finish(job, self._now)
                self.lock.notify_all()
            else:
                self.queue.put_back(job)
        self.wake.set()

    def _grade(self, assignment: LoadedAssignment, job: Job) -> None:
        book, results = assignment.book, assignment.results(job.public_only)
        # A current `grader_error` counts too, or it would be tried for ever.
        if (label := results.label(job.attempt)) and label.is_current(assignment.fingerprint):
            return
        submission = book.attempts.read(job.attempt)
        grading = self.pool.submit(book.assignment, submission, public_only=job.public_only)
        try:
            result = grading.result()
        except InputError as error:
            # Not a pause, which would show everyone that this work tripped a hidden test.
            result = Result.grader_error(submission.id, str(error))
        if assignment.fingerprint.edited():  # The result may have seen half of the edit.
            assignment.paused_at = time.monotonic()  # Until the next refresh replaces it.
            raise CancelledError
        results.store(job.attempt, result, assignment.fingerprint)
        if not job.public_only and (job.attempt.is_held or not result.has_answers):
            assignment.is_caught_up = False  # Another attempt may count now.

    def _succeeds(self, assignment: LoadedAssignment, action: Callable[[], object]) -> bool:
        """A failure pauses the assignment. A worker that we stopped has not failed."""
        try:
            action()
        except Exception as error:
            if not (self._is_closed or isinstance(error, CancelledError)):
                if not isinstance(error, InputError | GraderFault):
                    log.error("Grading failed", exc_info=error)
                self._course.pause(assignment, str(error) or repr(error))
            return False
        return True


class Scheduler:
    """Watches the course, and puts each attempt into the queue of the right pass."""

    def __init__(self, course: Course, cores: int) -> None:
        self._course = course
        self._full = GradingPass(course, cores)
        self._public = GradingPass(course, cores, below=self._full)
        self._closing = threading.Event()
        self._outside_changes = 0

    @contextmanager
    def running(self) -> Iterator[None]:
        with closing(self._full), closing(self._public), ThreadPoolExecutor(3) as threads:
            self._refresh()
            # Better not to start than to take uploads that this machine can never grade.
            if first := next(iter(self._course.gradable().values()), None):
                starting = self._public.pool.start_worker(first.book.assignment)
                error = starting.exception()
                if isinstance(error, SandboxUnavailable) and not isinstance(error, TooLittleRoom):
                    raise error
                self._public.await_worker(first, starting)
            try:
                threads.submit(self._repeat, self._refresh, self._closing, REFRESH_SECONDS)
                for each in (self._public, self._full):
                    threads.submit(self._repeat, each.take_turn, each.wake, TURN_SECONDS)
                yield
            finally:
                self._closing.set()

    def add_upload(self, assignment: LoadedAssignment, attempt: Attempt) -> None:
        self.follow(assignment, attempt, "public")
        # Without asking how far the full pass has got, which the upload's time would show.
        self._full.add(assignment.name, attempt, is_urgent=True, public_only=False)

    def follow(self, assignment: LoadedAssignment, attempt: Attempt, reader: Reader) -> State:
        """How far the result that a reader may see has got. If there is none, it is queued."""
        grading, public_only = self._full if reader == "staff" else self._public, reader == "public"
        if (state := grading.queue.state(attempt, public_only)) != "done":
            return state
        label = assignment.results(public_only).label(attempt)
        if label and (label.is_current(assignment.fingerprint) or assignment.paused_at):
            return "done"
        grading.add(assignment.name, attempt, is_urgent=not label, public_only=public_only)
        return "queued"

    def catch_up(self, assignment: LoadedAssignment) -> None:
        """Queue every attempt that decides a grade and has no current result."""
        book, assignment.is_caught_up = assignment.book, True
        book.attempts.review_imports()
        for attempt in chain(*book.ungraded(book.students(), assignment.fingerprint)):
            self._full.add(assignment.name, attempt, is_urgent=False, public_only=False)

    def await_last_grades(self, assignment: LoadedAssignment) -> None:
        """For staff only. If few grades are missing, a short wait spares them asking again."""
        queue = self._full.queue

        def missing() -> int:
            return sum(job.assignment == assignment.name for job in queue.jobs.values())

        with self._full.lock:
            if missing() <= queue.capacity and not assignment.paused_at:
                self._full.lock.wait_for(lambda: not missing(), SLOW_SECONDS)
        if not assignment.is_caught_up:
            self.catch_up(assignment)

    def waiting(self) -> int:
        """Anyone may know this, so it counts only runs that have no hidden test."""
        with self._public.lock:
            jobs = self._public.queue.jobs.values()
            return sum(j.public_only and j.assignment in self._course.assignments for j in jobs)

    def _repeat(self, step: Callable[[], None], wake: threading.Event, seconds: float) -> None:
        while not self._closing.is_set():
            try:
                step()
            except Exception:
                log.exception("Grading is held up")
                self._closing.wait(5)
            wake.wait(seconds)

    def _refresh(self) -> None:
        """Notice edits, and what a command wrote to the gradebook."""
        course = self._course
        course.refresh()
        _, changes = course.database.changes()
        for each in course.assignments.values():
            each.needs_a_worker = not (each.has_loaded_tests and each.book.is_released())
            if not each.is_caught_up or changes != self._outside_changes:
                self.catch_up(each)
        self._outside_changes = changes
