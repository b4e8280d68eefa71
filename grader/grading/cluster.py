"""Grade on a Dask distributed cluster."""

import asyncio
import logging
import pickle
import subprocess
import tempfile
import threading
import time
import warnings
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from ipaddress import ip_address
from itertools import islice
from pathlib import Path
from typing import Any, NoReturn, Self, TypeVar
from urllib.parse import urlsplit
from uuid import uuid4

from distributed import Client, Security, Worker, WorkerPlugin, get_worker
from distributed import Future as DaskFuture
from distributed.versions import VersionMismatchWarning
from tornado.platform.asyncio import BaseAsyncIOLoop

from grader.assignment import Assignment, Limits
from grader.errors import GraderFault, InputError, SandboxUnavailable
from grader.gradebook.fingerprint import Software, deciding_packages, differences, installed
from grader.grading.pool import Pool
from grader.grading.worker import Tables
from grader.intake.submission import Submission
from grader.reports.verdicts import TableVerdict
from grader.results import Result
from grader.sandbox.meter import fill_folder
from grader.sandbox.process import WarmProcess, new_sandbox_settings

TLS_OPTIONS = "--tls-ca-file, --tls-cert and --tls-key"


@dataclass(frozen=True)
class Tls:
    """What is left out comes from Dask's own configuration."""

    ca_file: Path | None = None
    cert: Path | None = None
    key: Path | None = None


def scheduler_address(given: str, tls: Tls) -> str:
    """The address written out in full. It is judged by its text: no name is looked up."""
    has_files = tls != Tls()
    try:
        scheme, host, port = _parts(given.strip(), "tls" if has_files else "tcp")
    except ValueError:
        raise InputError(
            f"{given!r} is no scheduler's address. Write tls://HOST:PORT, or tcp://127.0.0.1:PORT."
        ) from None
    address = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
    if not is_private(address):
        raise InputError(
            f"{address} is not on loopback, so hidden tests and students' work would cross the "
            f"network unencrypted. Use a TLS scheduler: tls://HOST:PORT with {TLS_OPTIONS}."
        )
    if has_files and scheme != "tls":
        raise InputError(f"{address} would not use the TLS files. Write tls:// in front.")
    return address


def is_private(address: str) -> bool:
    """Whether what is sent there is encrypted, or stays on the machine."""
    try:
        scheme, host, _ = _parts(address, "tcp")
        return scheme == "tls" or host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _parts(address: str, usual_scheme: str) -> tuple[str, str, int]:
    url = urlsplit(address if "://" in address else f"{usual_scheme}://{address}")
    extras = url.path.strip("/") or url.query or url.fragment or "@" in url.netloc
    if url.scheme not in ("tcp", "tls") or not url.hostname or not url.port or extras:
        raise ValueError(address)
    return url.scheme, url.hostname, url.port


SECONDS_TO_CONNECT = 10


def connect(address: str, tls: Tls) -> Client:
    # The run reports what goes wrong itself, once and without a traceback.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL + 1)
    warnings.simplefilter("ignore", VersionMismatchWarning)
    try:
        return Client(
            address,
            security=_security(tls) if address.startswith("tls:") else False,
            timeout=SECONDS_TO_CONNECT,
            set_as_default=False,
            direct_to_workers=False,  # Workers are often out of this machine's reach.
        )
    except (OSError, RuntimeError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        words = str(getattr(cause, "real_error", None) or cause) or "no answer"
        raise InputError(
            f"Cannot connect to {address} ({words}). Check that the scheduler runs there, "
            "and that both sides use tcp://, or tls:// with the same authority."
        ) from None


def _security(tls: Tls) -> Security:
    files = {"tls_ca_file": tls.ca_file, "tls_client_cert": tls.cert, "tls_client_key": tls.key}
    given = {name: str(path) for name, path in files.items() if path}
    security = Security(require_encryption=True, **given)
    try:
        context = security.get_connection_args("client")["ssl_context"]
    except OSError as error:
        raise InputError(
            f"The TLS files cannot be used ({error}). Give {TLS_OPTIONS} as PEM files, "
            "with the key that belongs to the certificate."
        ) from None
    if context is None:
        raise InputError(f"A tls:// scheduler needs {TLS_OPTIONS}. See docs/cluster.md.")
    return security


# What runs on a Dask worker: for each run, the assignment's files and a Pool on them.
#
# Requests and answers travel ready pickled, so that the scheduler never opens them. Errors are
# returned, not raised, since Dask writes a failed task's arguments into the worker's log.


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
            fill_folder(course, files)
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


def serve_request(name: str, pickled: bytes) -> bytes:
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


# Which of the cluster's workers may grade, as they come and go. It runs on Dask's event loop.
#
# Every task of a run requires a Dask resource that only one admitted worker process offers. So
# nothing reaches any other, not even one that restarts at the same address.


WAIT_SECONDS = 300
# Where every worker so far was refused, the next is unlikely to be different.
WAIT_AFTER_REFUSALS = 5
_ROLL_CALL_SECONDS = 0.25
_SECONDS_TO_ANSWER = 120


class Lost(GraderFault):
    """The worker went away before it answered."""


class Refused(Exception):
    """Why a worker may not grade."""


@dataclass(eq=False)
class DaskWorker:
    address: str
    threads: int
    started: object
    """Tells this process from a later one at the same address."""
    name: str = field(default_factory=lambda: f"grader-{uuid4().hex}")
    """Of its station, of its resource, and of the task that keeps its station open."""
    is_admitted: bool = False
    refusal: str = ""
    gone: asyncio.Event = field(default_factory=asyncio.Event)


class DaskWorkers:
    def __init__(self, client: Client, assignment: Assignment, tell: Callable[[str], None]) -> None:
        self._client, self._tell = client, tell
        self._packages = deciding_packages(assignment)
        self._software = installed(self._packages)
        files = {
            path.relative_to(assignment.course).as_posix(): path.read_bytes()
            for path in assignment.files()
        }
        self._parcel = pickle.dumps((assignment, files))
        self._members: dict[str, DaskWorker] = {}
        self._free: asyncio.Queue[DaskWorker] = asyncio.Queue()
        self._has_had_workers = False
        self.threads = 0

    async def watch(self, wait: float | None) -> NoReturn:
        """Ends only by raising why the run cannot go on."""
        hosting: set[asyncio.Task[None]] = set()
        staffed_at, has_told = time.monotonic(), False
        try:
            while True:
                for member in await self._roll_call():
                    hosting.add(task := asyncio.create_task(self._host(member)))
                    task.add_done_callback(hosting.discard)
                unrefused = [each for each in self._members.values() if not each.refusal]
                self.threads = sum(each.threads for each in unrefused if each.is_admitted)
                if self.threads:
                    staffed_at, has_told = time.monotonic(), False
                elif not unrefused:
                    patience = self._patience(wait)
                    if time.monotonic() - staffed_at >= patience:
                        raise GraderFault(self._why_nobody(patience))
                    if not has_told:
                        self._tell(f"Waiting up to {patience:g} s for a worker that can grade.")
                        has_told = True
                await asyncio.sleep(_ROLL_CALL_SECONDS)
        finally:
            for task in hosting:
                task.cancel()

    async def ask(self, request: object) -> Any:
        """The answer of the next free worker, or Lost."""
        while (member := await self._free.get()).gone.is_set() or member.refusal:
            pass
        try:
            task = self._submit(
                member, serve_request, pickle.dumps(request), f"grade-{uuid4().hex}"
            )
            return await self._outcome(member, task)
        except SandboxUnavailable as error:
            self._refuse(member, _as_refusal(error))
            raise Lost(str(error)) from None
        except Lost:
            member.gone.set()  # If it is still there, it is examined anew.
            raise
        finally:
            self._free.put_nowait(member)

    async def dismiss(self) -> None:
        """Returns once the workers have removed the assignment's files."""
        admitted = [member for member in self._members.values() if member.is_admitted]
        leaving = (self._call(member, leave, member.name) for member in admitted)
        await asyncio.gather(*leaving, return_exceptions=True)

    async def _roll_call(self) -> list[DaskWorker]:
        """Notes who has gone, and returns who is new."""
        try:
            async with asyncio.timeout(_SECONDS_TO_ANSWER):
                assert self._client.scheduler
                workers = (await self._client.scheduler.identity(n_workers=-1))["workers"]
        except Exception:
            raise GraderFault("The scheduler went away. Start it, and grade again.") from None
        for address, member in list(self._members.items()):
            if member.gone.is_set() or _started(workers.get(address)) != member.started:
                self._members.pop(address).gone.set()
        new = [
            DaskWorker(address, worker["nthreads"], _started(worker))
            for address, worker in workers.items()
            if address not in self._members
        ]
        self._members.update((member.address, member) for member in new)
        return new

    async def _host(self, member: DaskWorker) -> None:
        try:
            await self._examine(member)
            keeps_it_open = self._submit(member, receive, self._parcel, member.name)
            await self._outcome(member, keeps_it_open)
        except Exception as error:
            with suppress(TimeoutError):  # One that died just now is not at fault.
                await asyncio.wait_for(member.gone.wait(), 2 * _ROLL_CALL_SECONDS)
            self._refuse(member, _as_refusal(error))
            return
        member.is_admitted = self._has_had_workers = True
        for _ in range(member.threads):
            self._free.put_nowait(member)
        await member.gone.wait()
        self._tell(f"The worker {member.address} has gone. Others will finish its share.")

    async def _examine(self, member: DaskWorker) -> None:
        unencrypted = Refused("it is on another host and has no TLS. Use tls:// on every side.")
        if not is_private(member.address):
            raise unencrypted
        process, its_scheduler, software = await self._call(member, describe, self._packages)
        if not is_private(its_scheduler):
            raise unencrypted
        if found := differences(self._software, software):
            raise Refused(f"it has a different version: {'; '.join(found)}. Install the same.")
        await self._call(member, join, member.name, process)

    async def _call(
        self, member: DaskWorker, function: Callable[..., Any], *arguments: object
    ) -> Any:
        async with asyncio.timeout(_SECONDS_TO_ANSWER):
            answers = await self._client.run(function, *arguments, workers=[member.address])
        return answers[member.address]

    def _submit(
        self, member: DaskWorker, function: Callable[..., bytes], content: bytes, key: str
    ) -> "DaskFuture[bytes]":
        return self._client.submit(
            function, member.name, content, key=key, resources={member.name: 1}
        )

    async def _outcome(self, member: DaskWorker, task: "DaskFuture[bytes]") -> Any:
        answered, gone = asyncio.ensure_future(task), asyncio.create_task(member.gone.wait())
        try:
            await asyncio.wait([answered, gone], return_when=asyncio.FIRST_COMPLETED)
            has_answer = answered.done() and not answered.cancelled()
            answer = pickle.loads(answered.result()) if has_answer else Lost("it went away")
        except Exception as error:
            answer = error
        finally:
            answered.cancel()
            gone.cancel()
        if isinstance(answer, InputError | SandboxUnavailable):
            raise answer
        if isinstance(answer, BaseException):
            raise Lost(f"the worker {member.address} failed: {answer}")
        return answer

    def _refuse(self, member: DaskWorker, why: str) -> None:
        if not member.refusal and not member.gone.is_set():
            member.refusal = why
            self._tell(f"Refused the worker {member.address}: {why}")

    def _patience(self, wait: float | None) -> float:
        if wait is not None:
            return wait
        return WAIT_AFTER_REFUSALS if self._members and not self._has_had_workers else WAIT_SECONDS

    def _why_nobody(self, patience: float) -> str:
        for member in self._members.values():
            return f"No worker can grade. {member.address} was refused: {member.refusal}"
        return (
            f"The scheduler has had no worker for {patience:g} s. Start some, "
            "or allow for a longer queue with --wait SECONDS."
        )


def _started(worker: dict[str, Any] | None) -> object:
    return worker and worker["local_directory"]  # Dask makes a new one for each process.


def _as_refusal(error: Exception) -> str:
    if isinstance(error, Refused):
        return str(error)
    if isinstance(error, SandboxUnavailable):
        return f"it has no working sandbox. {error}"
    words = " ".join(str(error).split())
    return (
        f"it could not start grading ({type(error).__name__}: {words}). "
        "Install the same version of grader on the scheduler and on every worker."
    )


Tag = TypeVar("Tag")
Answer = TypeVar("Answer")

_TRIES = 5
_SECONDS_TO_LEAVE = 10


class Cluster:
    """Connects at first use. `tell` hears of workers that are refused, lost or waited for.

    `wait_seconds` is how long the run may be without a worker that can grade.
    """

    def __init__(
        self,
        assignment: Assignment,
        address: str,
        tls: Tls,
        tell: Callable[[str], None],
        wait_seconds: float | None = None,
    ) -> None:
        self._address = scheduler_address(address, tls)
        self._assignment, self._tls, self._tell = assignment, tls, tell
        self._wait_seconds = wait_seconds
        self._held = ExitStack()
        self._running: set[Future[Any]] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def grade_all(
        self, submissions: Iterable[tuple[Tag, Submission]]
    ) -> Iterator[tuple[Tag, Result]]:
        """Results as they come. At most two submissions for each thread are in memory at once."""
        waiting = iter(submissions)
        tags: dict[Future[Result], Tag] = {}
        threads = 0
        while True:
            for tag, submission in islice(waiting, max(0, (2 * threads or 1) - len(tags))):
                tags[self._start(self._grade, submission)] = tag
            if not tags:
                return
            for done in self._finished(tags):
                yield tags.pop(done), done.result()
            threads = self._crew.threads

    def tables(self) -> list[TableVerdict]:
        asked: Future[list[TableVerdict]] = self._start(self._ask, Tables())
        while not self._finished([asked]):
            pass
        return asked.result()

    def close(self) -> None:
        self._held.close()

    @cached_property
    def _crew(self) -> DaskWorkers:
        client = connect(self._address, self._tls)
        self._held.callback(client.close)
        assert isinstance(client.loop, BaseAsyncIOLoop)
        self._loop = client.loop.asyncio_loop
        crew = DaskWorkers(client, self._assignment, self._tell)
        self._watch = asyncio.run_coroutine_threadsafe(crew.watch(self._wait_seconds), self._loop)
        self._held.callback(self._dismiss, crew)
        return crew

    def _start(
        self, work: Callable[[DaskWorkers, Any], Coroutine[Any, Any, Answer]], request: object
    ) -> Future[Answer]:
        started = asyncio.run_coroutine_threadsafe(work(self._crew, request), self._loop)
        self._running.add(started)
        return started

    def _finished(self, futures: Iterable[Future[Answer]]) -> set[Future[Answer]]:
        """Returns now and then with nothing, so that workers who have joined get their share."""
        watched: list[Future[Any]] = [self._watch, *futures]
        done = wait(watched, timeout=0.25, return_when=FIRST_COMPLETED).done
        if done == {self._watch}:
            self._watch.result()
        self._running -= done
        return done - {self._watch}

    async def _grade(self, crew: DaskWorkers, submission: Submission) -> Result:
        try:
            result: Result = await self._ask(crew, submission)
        except Lost as lost:
            return Result.grader_error(submission.id, str(lost))
        return result

    async def _ask(self, crew: DaskWorkers, request: Submission | Tables) -> Any:
        for _ in range(_TRIES - 1):
            with suppress(Lost):
                return await crew.ask(request)
        return await crew.ask(request)

    def _dismiss(self, crew: DaskWorkers) -> None:
        for future in (self._watch, *self._running):
            future.cancel()
        # A worker that does not answer in time tidies up by itself once the client has gone.
        wait([asyncio.run_coroutine_threadsafe(crew.dismiss(), self._loop)], _SECONDS_TO_LEAVE)
