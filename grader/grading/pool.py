"""The one way to have a submission graded: an Executor. A Pool is one on this machine.

Each of a pool's workers is a process that runs this module. It starts its warm process, collects
the tests, and then grades one submission after another.
"""

import ctypes
import gc
import os
import signal
import subprocess
import sys
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from itertools import islice
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar

from grader.assignment import Assignment
from grader.errors import GraderFault, InputError, SandboxUnavailable
from grader.intake.submission import Submission
from grader.results import ListedTest, Result
from grader.sandbox.meter import remove_path
from grader.sandbox.process import ONE_THREAD, WarmProcess, new_sandbox_settings

Tag = TypeVar("Tag")

TRIES = 5
_SECONDS_TO_EXIT = 0.5
_SET_PARENT_DEATH_SIGNAL = 1
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


class WorkerLost(GraderFault):
    """A worker died or failed. Another may well succeed."""


class Executor(ABC):
    """Grades submissions, on this machine or on a cluster. Any thread may submit."""

    window: int
    """How many submissions it needs at hand to keep every worker busy."""

    def __init__(self, threads: int) -> None:
        self._threads = ThreadPoolExecutor(threads)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(
        self, assignment: Assignment, submission: Submission, *, public_only: bool = False
    ) -> Future[Result]:
        """A submission that loses one worker after another ends as a `grader_error`."""

        def grade() -> Result:
            for _ in range(TRIES):
                try:
                    return self.try_once(assignment, submission, public_only)
                except WorkerLost as lost:
                    why = str(lost)
            return Result.grader_error(submission.id, why)

        return self._threads.submit(grade)

    def grade_all(
        self, assignment: Assignment, submissions: Iterable[tuple[Tag, Submission]]
    ) -> Iterator[tuple[Tag, Result]]:
        """Results as they come. Only a few submissions are in memory at once."""
        waiting = iter(submissions)
        running: dict[Future[Result], Tag] = {}
        while True:
            for tag, submission in islice(waiting, max(0, self.window - len(running))):
                running[self.submit(assignment, submission)] = tag
            if not running:
                return
            # The timeout lets a window that has grown be filled.
            for done in wait(running, timeout=0.25, return_when=FIRST_COMPLETED).done:
                yield running.pop(done), done.result()

    @abstractmethod
    def try_once(self, assignment: Assignment, submission: Submission, public_only: bool) -> Result:
        """Raises WorkerLost if it is worth trying again."""

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)


class Worker:
    """A process that grades for one assignment."""

    def __init__(self, assignment: Assignment, private: Sequence[Path], core: int | None) -> None:
        self.assignment, self.core = assignment, core
        self.submission: Submission | None = None
        """The one that it is grading."""
        self.is_ready = False
        self.last_used = time.monotonic()
        spec = assignment.spec
        self._settings = new_sandbox_settings(
            spec.limits, spec.packages, [assignment.course, *private]
        )
        self._connection, theirs = Pipe()
        # A suspended worker must wake up if its coordinator is killed, or it would stay for ever.
        # It may be suspended before it has run a line, so this is arranged before it starts.
        wake = partial(ctypes.CDLL(None).prctl, _SET_PARENT_DEATH_SIGNAL, signal.SIGCONT, 0, 0, 0)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "grader.grading.pool", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                cwd=assignment.folder,
                env=_environment(),
                preexec_fn=wake,
                process_group=0,  # Ctrl-C is for the coordinator, which then tidies up.
            )
        with suppress(ConnectionError):
            self._connection.send((assignment, self._settings, core))

    def grade(self, public_only: bool) -> Result:
        result: Result = self.call("grade", self.submission, public_only=public_only)
        return result

    def call(self, method: str, *arguments: object, **options: object) -> Any:
        """One of its Grader's."""
        try:
            with suppress(ConnectionError):  # It may have said why before it exited.
                self._connection.send((method, arguments, options))
            if not self._connection.poll(min(self._settings.cpu_seconds, 1e6)):
                raise WorkerLost("a worker stopped answering")
            answer = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerLost("a worker died") from None
        if isinstance(answer, InputError | SandboxUnavailable):
            raise answer
        if isinstance(answer, Exception):
            raise WorkerLost(str(answer))
        self.is_ready, self.last_used, self.submission = True, time.monotonic(), None
        return answer

    def send_signal(self, number: int) -> None:
        """To the worker, its warm process and its sandbox."""
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def close(self) -> None:
        """Returns once its processes and its folder are gone."""
        assert self.process.stdin
        self.process.stdin.close()
        self.send_signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_SECONDS_TO_EXIT)
        if self.process.returncode != 0:
            self.send_signal(signal.SIGKILL)
            self.process.wait()
        remove_path(Path(self._settings.scratch))


class Pool(Executor):
    """Up to `jobs` submissions at once. Student code cannot read the `private` paths."""

    def __init__(self, jobs: int, private: Sequence[Path] = (), *, niceness: int = 0) -> None:
        super().__init__(jobs)
        self.window = 3 * jobs
        self.workers: list[Worker] = []
        """The list is replaced and never changed, so any thread may read it."""
        self._jobs, self._private, self._niceness = jobs, private, niceness
        self._closing = ThreadPoolExecutor(jobs)
        self._lock = threading.RLock()
        self._is_closed = self._is_suspended = False

    def try_once(self, assignment: Assignment, submission: Submission, public_only: bool) -> Result:
        with self._lock:
            idle = [each for each in self.workers_for(assignment) if not each.submission]
            # The one used last, so that those that are not needed grow old and can be stopped.
            worker = max(idle, key=lambda each: each.last_used) if idle else self._start(assignment)
            worker.submission = submission
        return self._grade_on(worker, public_only)

    def list_tests(self, assignment: Assignment) -> list[ListedTest]:
        """Those of a `[suite]`, with how the reference solution does in each."""
        with self._lock:
            worker = self._start(assignment)
            worker.submission = Submission("", {})
        try:
            listing: list[ListedTest] = worker.call("list_tests")
        finally:
            self.stop(worker)
        return listing

    def workers_for(self, assignment: Assignment) -> list[Worker]:
        # Not `==`: an assignment that was loaded again may have other tests under the same spec.
        return [each for each in self.workers if each.assignment is assignment]

    def start_worker(self, assignment: Assignment) -> Future[Result]:
        """Ahead of need. The future is done when the worker is ready, or says why it is not."""
        with self._lock:
            try:
                worker = self._start(assignment)
            except (GraderFault, OSError) as error:
                failed: Future[Result] = Future()
                failed.set_exception(error)
                return failed
            worker.submission = Submission("", {"warm_up.py": b"print()"})
        return self._threads.submit(self._grade_on, worker, public_only=True)

    def stop(self, worker: Worker) -> None:
        """If it is grading, that submission's future raises CancelledError."""
        with self._lock:
            if worker in self.workers:
                self.workers = [each for each in self.workers if each is not worker]
                self._closing.submit(worker.close)

    def set_suspended(self, is_suspended: bool) -> None:
        """Suspended workers use no CPU. Limits count CPU time, so no grade changes."""
        with self._lock:
            if is_suspended != self._is_suspended:
                self._is_suspended = is_suspended
                for worker in self.workers:
                    worker.send_signal(signal.SIGSTOP if is_suspended else signal.SIGCONT)

    def close(self) -> None:
        super().close()
        with self._lock:
            self._is_closed = True
            for worker in self.workers:
                self.stop(worker)
        self._closing.shutdown()

    def _grade_on(self, worker: Worker, public_only: bool) -> Result:
        try:
            return worker.grade(public_only)
        except (GraderFault, InputError):
            if worker not in self.workers:
                raise CancelledError from None
            self.stop(worker)
            raise

    def _start(self, assignment: Assignment) -> Worker:
        if self._is_closed:
            raise CancelledError
        worker = Worker(assignment, self._private, self._core_of_its_own())
        self.workers = [*self.workers, worker]
        with suppress(OSError):
            os.setpriority(os.PRIO_PGRP, worker.process.pid, os.nice(0) + self._niceness)
        if self._is_suspended:
            worker.send_signal(signal.SIGSTOP)
        return worker

    def _core_of_its_own(self) -> int | None:
        """A worker and its sandbox take turns hundreds of times, which is quicker on one core."""
        cores = os.sched_getaffinity(0) if sys.platform == "linux" else set()
        if len(cores) != self._jobs or self._niceness:  # The pool is to share the machine.
            return None
        return min(cores - {worker.core for worker in self.workers}, default=None)


def _environment() -> dict[str, str]:
    """Tests run alike for everyone: one order in sets, and none of the user's pytest options."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    own.pop("PYTHONOPTIMIZE", None)  # It would remove every `assert` from the toolkit.
    return own | ONE_THREAD | {"PYTHONHASHSEED": "0"}


def _be_a_worker(coordinator: Connection) -> NoReturn:
    assignment, settings, core = coordinator.recv()
    warm = WarmProcess(settings)

    def exit_when_told() -> NoReturn:
        """Standard input closes when the coordinator is done with this worker, or is killed."""
        os.read(sys.stdin.fileno(), 1)
        os.killpg(0, signal.SIGCONT)
        warm.close()
        os._exit(0)

    threading.Thread(target=exit_when_told, daemon=True).start()
    try:
        from grader.grading.grade import Grader  # While the warm process does its own imports.

        grader = Grader(assignment, warm)
        if core is not None:  # Only now, so that the two can use any idle core to start.
            os.sched_setaffinity(0, {core})
        gc.freeze()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        gc.enable()
        while True:
            method, arguments, options = coordinator.recv()
            coordinator.send(getattr(grader, method)(*arguments, **options))
    except (InputError, GraderFault) as error:
        failure = error
    except BaseException as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        failure = GraderFault(f"{type(error).__name__}: {error} ({place.filename}:{place.lineno})")
    with suppress(OSError):
        coordinator.send(failure)
    exit_when_told()


if __name__ == "__main__":
    gc.disable()
    _be_a_worker(Connection(int(sys.argv[1])))
