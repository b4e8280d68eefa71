"""Workers on this machine. One that dies is replaced, and its submission is graded again."""

import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from itertools import islice
from multiprocessing import Pipe
from pathlib import Path
from typing import Any, Self, TypeVar

from grader.assignment import Assignment
from grader.errors import GraderFault, InputError, SandboxUnavailable
from grader.grading.worker import Tables
from grader.intake.submission import Submission
from grader.reports.verdicts import TableVerdict
from grader.results import Result
from grader.sandbox.meter import remove_path
from grader.sandbox.process import ONE_THREAD, new_sandbox_settings
from grader.wire.protocol import Settings

Tag = TypeVar("Tag")

_TRIES = 4
_SECONDS_TO_LEAVE = 0.5


class Worker:
    def __init__(self, assignment: Assignment, settings: Settings, core: int | None) -> None:
        self.core = core
        self._scratch = Path(settings.scratch)
        self._patience = settings.cpu_seconds
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "grader.grading.worker", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                cwd=assignment.folder,
                env=_environment(),
                start_new_session=True,  # Ctrl-C is for the coordinator, which then tidies up.
            )
        with suppress(ConnectionError):
            self._connection.send((assignment, settings, core))

    def ask(self, request: Submission | Tables) -> Any:
        try:
            with suppress(ConnectionError):  # It may have left its last words.
                self._connection.send(request)
            if not self._connection.poll(min(self._patience, 1e6)):
                raise GraderFault("a worker stopped answering")
            answer = self._connection.recv()
        except (EOFError, OSError):
            raise GraderFault("a worker died") from None
        if isinstance(answer, Exception):
            raise answer
        return answer

    def give_way(self, niceness: int) -> None:
        """Lower its priority, and so that of the processes that it is about to start."""
        pid = self._process.pid
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, pid, os.nice(0) + niceness)
            # Linux may share the CPU out by session first, and takes ten such changes a second.
            for _ in range(10):
                with suppress(BlockingIOError):
                    Path(f"/proc/{pid}/autogroup").write_bytes(b"%d" % niceness)
                    return
                time.sleep(0.1)

    def dismiss(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()

    def close(self) -> None:
        """Returns once its processes and its folder are gone."""
        self.dismiss()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_SECONDS_TO_LEAVE)
        if self._process.returncode != 0:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
        remove_path(self._scratch)


class Pool:
    """Workers start at first use. Any number of threads may grade at once."""

    def __init__(
        self, assignment: Assignment, jobs: int, private: Sequence[Path] = (), *, niceness: int = 0
    ) -> None:
        self._assignment, self._jobs, self._private = assignment, jobs, private
        self._packages, self._niceness = assignment.spec.packages, niceness
        self._workers: set[Worker] = set()
        self._idle: queue.SimpleQueue[Worker | None] = queue.SimpleQueue()
        for _ in range(jobs):
            self._idle.put(None)
        self._lock = threading.Lock()
        self._is_closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @classmethod
    def for_one(
        cls, assignment: Assignment, submission: Submission, private: Sequence[Path]
    ) -> Self:
        """With nobody to share them, packages that the submission never names are not preloaded."""
        pool = cls(assignment, 1, private)
        contents = submission.files.values()
        pool._packages = [
            name
            for name in pool._packages
            if any(name.partition(".")[0].encode() in each for each in contents)
        ]
        return pool

    def grade(self, submission: Submission) -> Result:
        try:
            result: Result = self._ask(submission)
        except GraderFault as fault:
            if isinstance(fault, SandboxUnavailable) or self._is_closed:
                raise
            return Result.grader_error(submission.id, str(fault))
        return result

    def grade_all(
        self, submissions: Iterable[tuple[Tag, Submission]]
    ) -> Iterator[tuple[Tag, Result]]:
        """Results as they come. Only a few submissions are in memory at once."""
        waiting = iter(submissions)
        running: dict[Future[Result], Tag] = {}
        threads = ThreadPoolExecutor(self._jobs)
        try:
            while True:
                for tag, submission in islice(waiting, 3 * self._jobs - len(running)):
                    running[threads.submit(self.grade, submission)] = tag
                if not running:
                    return
                for done in wait(running, return_when=FIRST_COMPLETED).done:
                    yield running.pop(done), done.result()
        finally:
            threads.shutdown(wait=False, cancel_futures=True)

    def tables(self) -> list[TableVerdict]:
        verdicts: list[TableVerdict] = self._ask(Tables())
        return verdicts

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for worker in self._workers:
                worker.dismiss()
            while self._workers:
                self._workers.pop().close()

    def _ask(self, request: Submission | Tables) -> Any:
        worker = self._idle.get()
        try:
            for tries_left in reversed(range(_TRIES)):
                worker = worker or self._hire()
                try:
                    return worker.ask(request)
                except (GraderFault, InputError) as error:
                    self._let_go(worker)
                    worker = None
                    if isinstance(error, InputError | SandboxUnavailable) or not tries_left:
                        raise
        finally:
            self._idle.put(worker)

    def _hire(self) -> Worker:
        with self._lock:
            if self._is_closed:
                raise GraderFault("grading was stopped")
            assignment = self._assignment
            private = [assignment.course, *self._private]
            settings = new_sandbox_settings(assignment.spec.limits, self._packages, private)
            worker = Worker(assignment, settings, self._core_of_its_own())
            self._workers.add(worker)
        if self._niceness:
            worker.give_way(self._niceness)
        return worker

    def _core_of_its_own(self) -> int | None:
        """A worker and its sandbox take turns hundreds of times, which is quicker on one core."""
        cores = os.sched_getaffinity(0)
        if len(cores) != self._jobs:
            return None
        return min(cores - {worker.core for worker in self._workers})

    def _let_go(self, worker: Worker) -> None:
        with self._lock:
            if worker in self._workers:
                self._workers.remove(worker)
                worker.close()


def _environment() -> dict[str, str]:
    """Tests run alike for everyone: one order in sets, and none of the user's pytest options."""
    own = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    own.pop("PYTHONOPTIMIZE", None)  # It would remove every `assert` from the toolkit.
    return own | ONE_THREAD | {"PYTHONHASHSEED": "0"}
