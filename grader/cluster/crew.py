"""Which of the cluster's workers may grade, as they come and go. It runs on Dask's event loop.

Every task of a run requires a Dask resource that only one admitted worker process offers. So
nothing reaches any other, not even one that restarts at the same address.
"""

import asyncio
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NoReturn
from uuid import uuid4

from distributed import Client, Future

from grader.assignment import Assignment
from grader.cluster import station
from grader.cluster.address import is_private
from grader.cluster.software import deciding_packages, differences, installed
from grader.errors import GraderFault, InputError, SandboxUnavailable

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
class Member:
    address: str
    threads: int
    started: object
    """Tells this process from a later one at the same address."""
    name: str = field(default_factory=lambda: f"grader-{uuid4().hex}")
    """Of its station, of its resource, and of the task that keeps its station open."""
    is_admitted: bool = False
    refusal: str = ""
    gone: asyncio.Event = field(default_factory=asyncio.Event)


class Crew:
    def __init__(self, client: Client, assignment: Assignment, tell: Callable[[str], None]) -> None:
        self._client, self._tell = client, tell
        self._packages = deciding_packages(assignment)
        self._software = installed(self._packages)
        files = {
            path.relative_to(assignment.course).as_posix(): path.read_bytes()
            for path in assignment.files()
        }
        self._parcel = pickle.dumps((assignment, files))
        self._members: dict[str, Member] = {}
        self._free: asyncio.Queue[Member] = asyncio.Queue()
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
                member, station.serve, pickle.dumps(request), f"grade-{uuid4().hex}"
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
        leaving = (self._call(member, station.leave, member.name) for member in admitted)
        await asyncio.gather(*leaving, return_exceptions=True)

    async def _roll_call(self) -> list[Member]:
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
            Member(address, worker["nthreads"], _started(worker))
            for address, worker in workers.items()
            if address not in self._members
        ]
        self._members.update((member.address, member) for member in new)
        return new

    async def _host(self, member: Member) -> None:
        try:
            await self._examine(member)
            keeps_it_open = self._submit(member, station.receive, self._parcel, member.name)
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

    async def _examine(self, member: Member) -> None:
        unencrypted = Refused("it is on another host and has no TLS. Use tls:// on every side.")
        if not is_private(member.address):
            raise unencrypted
        process, its_scheduler, software = await self._call(
            member, station.describe, self._packages
        )
        if not is_private(its_scheduler):
            raise unencrypted
        if found := differences(self._software, software):
            raise Refused(f"it has a different version: {'; '.join(found)}. Install the same.")
        await self._call(member, station.join, member.name, process)

    async def _call(self, member: Member, function: Callable[..., Any], *arguments: object) -> Any:
        async with asyncio.timeout(_SECONDS_TO_ANSWER):
            answers = await self._client.run(function, *arguments, workers=[member.address])
        return answers[member.address]

    def _submit(
        self, member: Member, function: Callable[..., bytes], content: bytes, key: str
    ) -> "Future[bytes]":
        return self._client.submit(
            function, member.name, content, key=key, resources={member.name: 1}
        )

    async def _outcome(self, member: Member, task: "Future[bytes]") -> Any:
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

    def _refuse(self, member: Member, why: str) -> None:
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
