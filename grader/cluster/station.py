"""What runs on a Dask worker: for each run, the assignment's files and a Pool on them.

Requests and answers travel ready pickled, so that the scheduler never opens them. Errors are
returned, not raised, since Dask writes a failed task's arguments into the worker's log.
"""

import asyncio
import pickle
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from distributed import Worker, WorkerPlugin, get_worker

from grader.assignment import Assignment, Limits
from grader.cluster.software import Software, installed
from grader.errors import GraderFault
from grader.grading.pool import Pool
from grader.grading.worker import Tables
from grader.runner.settings import new_sandbox_settings
from grader.sandbox import scratch
from grader.sandbox.process import WarmProcess

# Its input closes when the station does, and also when the Dask worker is killed.
_SWEEPER = ["sh", "-c", 'read _; rm -rf -- "$0"']


class Station(WorkerPlugin):
    """Lasts as long as the task that has its name, which Dask drops when the client goes away."""

    def __init__(self, name: str, worker: Worker) -> None:
        self.name, self._worker = name, worker
        self._lock = threading.Lock()
        self._held = ExitStack()
        self._is_closed = False

    def open(self, assignment: Assignment, files: dict[str, bytes]) -> None:
        with self._lock:
            if self._is_closed:
                raise GraderFault("grading was stopped")
            course = Path(tempfile.mkdtemp(prefix="course-", dir=self._worker.local_directory))
            self._held.enter_context(
                subprocess.Popen([*_SWEEPER, course], stdin=subprocess.PIPE, start_new_session=True)
            )
            scratch.fill(course, files)
            pool = Pool(replace(assignment, course=course.resolve()), self._worker.state.nthreads)
            self.pool = self._held.enter_context(pool)

    def transition(self, key: object, start: str, finish: str, **kwargs: Any) -> None:
        if key == self.name and finish == "forgotten":
            self._worker.loop.add_callback(leave, self.name, self._worker)

    async def teardown(self, worker: Worker) -> None:
        await asyncio.to_thread(self._close)

    def _close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._held.close()


# The coordinator calls these three through `Client.run`, which passes `dask_worker`.


async def describe(packages: list[str], dask_worker: Worker) -> tuple[str, str, Software]:
    """Which process this is, how it reaches the scheduler, and what it would grade with."""
    software = await asyncio.to_thread(installed, packages)
    return dask_worker.id, dask_worker.scheduler.address, software


async def join(name: str, process: str, dask_worker: Worker) -> None:
    """Prove the sandbox, then offer the resource without which no task of the run comes here."""
    if dask_worker.id != process:
        raise GraderFault("another worker has taken its address")
    await asyncio.to_thread(_try_the_sandbox)
    await dask_worker.plugin_add(Station(name, dask_worker), name, catch_errors=False)
    await dask_worker.set_resources(**{name: dask_worker.state.nthreads})


async def leave(name: str, dask_worker: Worker) -> None:
    if name in dask_worker.plugins:
        await dask_worker.plugin_remove(name)


# These two are tasks.


def receive(name: str, parcel: bytes) -> bytes:
    return _answer(lambda: _station(name).open(*pickle.loads(parcel)))


def serve(name: str, pickled: bytes) -> bytes:
    def ask() -> object:
        pool, request = _station(name).pool, pickle.loads(pickled)
        return pool.tables() if isinstance(request, Tables) else pool.grade(request)

    return _answer(ask)


def _station(name: str) -> Station:
    station = get_worker().plugins[name]
    assert isinstance(station, Station)
    return station


def _answer(work: Callable[[], object]) -> bytes:
    try:
        return pickle.dumps(work())
    except Exception as error:
        return pickle.dumps(error)


def _try_the_sandbox() -> None:
    with closing(WarmProcess(new_sandbox_settings(Limits(), [], []))) as warm:
        warm.close_sandbox(warm.open_sandbox({}))
