"""Whose work is graded next. No thread, clock or worker is in here.

Only `cores` jobs start at a time, but one that overruns stops counting, and up to SLOW_LANES
of those run beside the rest. If yet more overrun while an upload waits, the latest is stopped,
and starts again when a slow lane is free. Slow jobs come in bursts, so while one is running,
every other turn goes to the newest job, which need not wait for the whole burst to start.
"""

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal, TypeAlias

from grader.gradebook import Attempt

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
