"""An Executor on a Dask distributed cluster. Each Dask worker runs a Pool.

A worker is examined when it joins. If it passes, it offers a Dask resource with a random name, and
every task requires one such resource. So no hidden test and no student's work can reach any other
process, not even one that restarts at the same address.
"""

import asyncio
import logging
import pickle
import queue
import subprocess
import tempfile
import threading
import time
import warnings
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from ipaddress import ip_address
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit
from uuid import uuid4

from distributed import Client, Future, Security, Worker, WorkerPlugin, get_worker
from distributed.versions import VersionMismatchWarning

from grader.assignment import Assignment, Limits
from grader.errors import GraderFault, InputError, SandboxUnavailable
from grader.gradebook.fingerprint import deciding_packages, versions
from grader.grading.pool import Executor, Pool, WorkerLost
from grader.intake.submission import Submission
from grader.results import Result
from grader.sandbox.meter import fill_folder
from grader.sandbox.process import WarmProcess, new_sandbox_settings

SECONDS_TO_CONNECT = 10
WAIT_SECONDS = 300
# Where every worker so far was refused, the next is unlikely to be different.
WAIT_AFTER_REFUSALS = 5
_SECONDS_BETWEEN_LOOKS = 0.25
_SECONDS_TO_ANSWER = 120
_SECONDS_TO_TIDY_UP = 10
_MOST_THREADS = 4096
_TLS_OPTIONS = "--tls-ca-file, --tls-cert and --tls-key"


@dataclass(frozen=True)
class Tls:
    """What is left out comes from Dask's own configuration."""

    ca_file: Path | None = None
    cert: Path | None = None
    key: Path | None = None


class UnfitWorker(Exception):
    """Why a worker may not grade."""


@dataclass(eq=False)
class DaskWorker:
    address: str
    threads: int
    folder: str
    """Dask makes one for each process, so it tells this worker from a later one at its address."""
    name: str = field(default_factory=lambda: f"grader-{uuid4().hex}")
    """Of its resource, of its plugin, and of the task that keeps the plugin alive."""
    opening: "Future[bytes] | None" = None
    is_admitted: bool = False
    refusal: str = ""
    gone: threading.Event = field(default_factory=threading.Event)


class Cluster(Executor):
    """Connects at the first submission, and grades only that submission's assignment.

    `tell` hears of workers that are refused, lost or waited for. `wait` is how many seconds the
    run may be without a worker that can grade.
    """

    def __init__(
        self, address: str, tls: Tls, tell: Callable[[str], None], wait: float | None = None
    ) -> None:
        super().__init__(_MOST_THREADS)
        self.window = 1
        self._address, self._tls = scheduler_address(address, tls), tls
        self._tell, self._wait = tell, wait
        self._lock = threading.Lock()
        self._client: Any = None
        self._workers: dict[str, DaskWorker] = {}
        self._free: queue.SimpleQueue[DaskWorker] = queue.SimpleQueue()
        self._has_had_workers = False
        self._end: BaseException | None = None
        """Why nothing more can be graded."""

    def try_once(self, assignment: Assignment, submission: Submission, public_only: bool) -> Result:
        with self._lock:
            if not (self._client or self._end):
                self._client = connect(self._address, self._tls)
                threading.Thread(target=self._watch, args=[assignment], daemon=True).start()
        worker = self._next_free()
        try:
            task = self._submit(worker, _grade, (submission, public_only), f"grade-{uuid4().hex}")
            result: Result = self._answer_to(worker, task)
        except SandboxUnavailable as error:
            self._refuse(worker, error)
            raise WorkerLost(str(error)) from None
        finally:
            self._free.put(worker)
        return result

    def close(self) -> None:
        """Returns once the workers have removed the assignment's files."""
        super().close()
        with self._lock:
            self._end = CancelledError()
        if self._client:
            # A worker that does not answer tidies up by itself once the client has gone.
            with suppress(Exception):
                for worker in [each for each in self._workers.values() if each.is_admitted]:
                    self._call(worker, _leave, worker.name, seconds=_SECONDS_TO_TIDY_UP)
            self._client.close()

    def _next_free(self) -> DaskWorker:
        while not self._end:
            with suppress(queue.Empty):
                worker = self._free.get(timeout=_SECONDS_BETWEEN_LOOKS)
                if not (worker.gone.is_set() or worker.refusal):
                    return worker
        raise self._end

    def _watch(self, assignment: Assignment) -> None:
        """Follow the workers as they come and go, until the run is over or cannot go on."""
        last_had_workers, has_told = time.monotonic(), False
        while not self._end:
            try:
                self._list_workers(assignment)
            except Exception:
                self._end = GraderFault("The scheduler went away. Start it, and grade again.")
                return
            hopeful = [each for each in self._workers.values() if not each.refusal]
            threads = sum(each.threads for each in hopeful if each.is_admitted)
            self.window = 2 * threads or 1
            all_refused = self._workers and not self._has_had_workers
            usual_wait = WAIT_AFTER_REFUSALS if all_refused else WAIT_SECONDS
            wait = usual_wait if self._wait is None else self._wait
            if threads:
                last_had_workers, has_told = time.monotonic(), False
            elif not hopeful and time.monotonic() - last_had_workers >= wait:
                self._end = GraderFault(self._why_nobody_grades(wait))
            elif not hopeful and not has_told:
                self._tell(f"Waiting up to {wait:g} s for a worker that can grade.")
                has_told = True
            time.sleep(_SECONDS_BETWEEN_LOOKS)

    def _list_workers(self, assignment: Assignment) -> None:
        listed = self._client.sync(
            self._client.scheduler.identity, n_workers=-1, callback_timeout=_SECONDS_TO_ANSWER
        )["workers"]
        for address, worker in list(self._workers.items()):
            if listed.get(address, {}).get("local_directory") != worker.folder:
                self._workers.pop(address).gone.set()
                if worker.is_admitted:
                    self._tell(f"The worker {address} has gone. Others will finish its share.")
        for address in listed.keys() - self._workers.keys():
            about = listed[address]
            worker = DaskWorker(address, about["nthreads"], about["local_directory"])
            self._workers[address] = worker
            threading.Thread(target=self._admit, args=[worker, assignment], daemon=True).start()

    def _admit(self, worker: DaskWorker, assignment: Assignment) -> None:
        try:
            self._examine(worker, deciding_packages(assignment))
            files = {
                path.relative_to(assignment.course).as_posix(): path.read_bytes()
                for path in assignment.files()
            }
            worker.opening = self._submit(worker, _open, (assignment, files), worker.name)
            self._answer_to(worker, worker.opening)
        except Exception as error:
            if not worker.gone.wait(2 * _SECONDS_BETWEEN_LOOKS):  # Dying just now is no fault.
                self._refuse(worker, error)
            return
        worker.is_admitted = self._has_had_workers = True
        for _ in range(worker.threads):
            self._free.put(worker)

    def _examine(self, worker: DaskWorker, packages: list[str]) -> None:
        unencrypted = UnfitWorker("it is on another host and has no TLS. Use tls:// on every side.")
        if not _is_private(worker.address):
            raise unencrypted
        process, its_scheduler, theirs = self._call(worker, _describe, packages)
        if not _is_private(its_scheduler):
            raise unencrypted
        differences = [
            f"{name} is {theirs.get(name, 'unknown')} there and {version} here"
            for name, version in versions(packages).items()
            if theirs.get(name) != version
        ]
        if differences:
            raise UnfitWorker(
                f"it has a different version: {'; '.join(differences)}. Install the same."
            )
        self._call(worker, _join, worker.name, process)

    def _call(
        self, worker: DaskWorker, function: Any, *values: object, seconds: int = _SECONDS_TO_ANSWER
    ) -> Any:
        """Run a function on the worker itself, not as a task."""

        async def run() -> Any:
            return await self._client.run(function, *values, workers=[worker.address])

        return self._client.sync(run, callback_timeout=seconds)[worker.address]

    def _submit(self, worker: DaskWorker, task: Any, values: object, key: str) -> "Future[bytes]":
        # Requests and answers travel ready pickled, so that the scheduler never opens them.
        request = pickle.dumps((task, worker.name, values))
        return self._client.submit(_run_task, request, key=key, resources={worker.name: 1})  # type: ignore[no-any-return]

    def _answer_to(self, worker: DaskWorker, task: "Future[bytes]") -> Any:
        answer: Any = WorkerLost("it went away")
        while not (worker.gone.is_set() or self._end):
            try:
                answer = pickle.loads(task.result(timeout=_SECONDS_BETWEEN_LOOKS))
            except TimeoutError:
                continue
            except Exception as error:
                answer = error
            break
        if isinstance(answer, InputError | SandboxUnavailable):
            raise answer
        if isinstance(answer, Exception):
            raise self._end or WorkerLost(f"the worker {worker.address} failed: {answer}")
        return answer

    def _refuse(self, worker: DaskWorker, error: Exception) -> None:
        if worker.refusal or self._end:
            return
        if isinstance(error, UnfitWorker):
            worker.refusal = str(error)
        elif isinstance(error, SandboxUnavailable):
            worker.refusal = f"it has no working sandbox. {error}"
        else:
            words = " ".join(str(error).split())
            worker.refusal = (
                f"it could not start grading ({type(error).__name__}: {words}). "
                "Install the same version of grader on the scheduler and on every worker."
            )
        self._tell(f"Refused the worker {worker.address}: {worker.refusal}")

    def _why_nobody_grades(self, waited: float) -> str:
        if refused := next(iter(self._workers.values()), None):
            return f"No worker can grade. {refused.address} was refused: {refused.refusal}"
        return (
            f"The scheduler has had no worker for {waited:g} s. Start some, "
            "or allow for a longer queue with --wait SECONDS."
        )


def scheduler_address(given: str, tls: Tls) -> str:
    """The address written out in full. It is judged by its text: no name is looked up."""
    has_files = tls != Tls()
    try:
        scheme, host, port = _address_parts(given.strip(), "tls" if has_files else "tcp")
    except ValueError:
        raise InputError(
            f"{given!r} is no scheduler's address. Write tls://HOST:PORT, or tcp://127.0.0.1:PORT."
        ) from None
    address = f"{scheme}://{f'[{host}]' if ':' in host else host}:{port}"
    if not _is_private(address):
        raise InputError(
            f"{address} is not on loopback, so hidden tests and students' work would cross the "
            f"network unencrypted. Use a TLS scheduler: tls://HOST:PORT with {_TLS_OPTIONS}."
        )
    if has_files and scheme != "tls":
        raise InputError(f"{address} would not use the TLS files. Write tls:// in front.")
    return address


def _is_private(address: str) -> bool:
    """Whether what is sent there is encrypted, or stays on the machine."""
    try:
        scheme, host, _ = _address_parts(address, "tcp")
        return scheme == "tls" or host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _address_parts(address: str, usual_scheme: str) -> tuple[str, str, int]:
    url = urlsplit(address if "://" in address else f"{usual_scheme}://{address}")
    extras = url.path.strip("/") or url.query or url.fragment or "@" in url.netloc
    if url.scheme not in ("tcp", "tls") or not url.hostname or not url.port or extras:
        raise ValueError(address)
    return url.scheme, url.hostname, url.port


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
            f"The TLS files cannot be used ({error}). Give {_TLS_OPTIONS} as PEM files, "
            "with the key that belongs to the certificate."
        ) from None
    if context is None:
        raise InputError(f"A tls:// scheduler needs {_TLS_OPTIONS}. See docs/cluster.md.")
    return security


# The rest runs on the Dask workers.


class GradingPlugin(WorkerPlugin):
    """Holds one run's copy of the assignment, and a Pool.

    It lasts as long as the task that has its name, which Dask drops when the client goes away.
    """

    def __init__(self, name: str, worker: Worker) -> None:
        self.name, self._worker = name, worker
        self.course = Path(tempfile.mkdtemp(prefix="course-", dir=worker.local_directory)).resolve()
        self._held = ExitStack()
        # This shell removes the copy when its input closes, so even if the worker is killed.
        remover = ["sh", "-c", 'read _; rm -rf -- "$0"', str(self.course)]
        self._held.enter_context(subprocess.Popen(remover, stdin=subprocess.PIPE, process_group=0))
        self.pool = self._held.enter_context(Pool(worker.state.nthreads))
        self.assignment: Assignment

    def transition(self, key: object, start: str, finish: str, **kwargs: Any) -> None:
        if key == self.name and finish == "forgotten":
            self._worker.loop.add_callback(_leave, self.name, self._worker)

    async def teardown(self, worker: Worker) -> None:
        await asyncio.to_thread(self._held.close)


async def _describe(packages: list[str], dask_worker: Worker) -> tuple[str, str, dict[str, str]]:
    """Which process this is, how it reaches the scheduler, and what it would grade with."""
    software = await asyncio.to_thread(versions, packages)
    return dask_worker.id, dask_worker.scheduler.address, software


async def _join(name: str, process: str, dask_worker: Worker) -> None:
    """Prove the sandbox, then offer the resource without which no task of the run comes here."""
    if dask_worker.id != process:
        raise GraderFault("another worker has taken its address")
    await asyncio.to_thread(_try_the_sandbox)
    await dask_worker.plugin_add(GradingPlugin(name, dask_worker), name, catch_errors=False)
    await dask_worker.set_resources(**{name: dask_worker.state.nthreads})


def _try_the_sandbox() -> None:
    with closing(WarmProcess(new_sandbox_settings(Limits(), [], []))) as warm:
        warm.close_sandbox(warm.open_sandbox({}))


async def _leave(name: str, dask_worker: Worker) -> None:
    if name in dask_worker.plugins:
        await dask_worker.plugin_remove(name)


def _run_task(request: bytes) -> bytes:
    """Errors are returned, since Dask writes a failed task's arguments into the worker's log."""
    try:
        task, name, values = pickle.loads(request)
        return pickle.dumps(task(get_worker().plugins[name], *values))
    except Exception as error:
        return pickle.dumps(error)


def _open(plugin: GradingPlugin, assignment: Assignment, files: dict[str, bytes]) -> None:
    fill_folder(plugin.course, files)
    plugin.assignment = replace(assignment, course=plugin.course)


def _grade(plugin: GradingPlugin, submission: Submission, public_only: bool) -> Result:
    return plugin.pool.try_once(plugin.assignment, submission, public_only)
