"""A cluster in the place of this machine's Pool."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, suppress
from functools import cached_property
from itertools import islice
from typing import Any, Self, TypeVar

from tornado.platform.asyncio import BaseAsyncIOLoop

from grader.assignment import Assignment
from grader.cluster.address import Tls, scheduler_address
from grader.cluster.connection import connect
from grader.cluster.crew import Crew, Lost
from grader.grading.worker import Tables
from grader.intake.submission import Submission
from grader.reports.verdicts import TableVerdict
from grader.results import Result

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
    def _crew(self) -> Crew:
        client = connect(self._address, self._tls)
        self._held.callback(client.close)
        assert isinstance(client.loop, BaseAsyncIOLoop)
        self._loop = client.loop.asyncio_loop
        crew = Crew(client, self._assignment, self._tell)
        self._watch = asyncio.run_coroutine_threadsafe(crew.watch(self._wait_seconds), self._loop)
        self._held.callback(self._dismiss, crew)
        return crew

    def _start(
        self, work: Callable[[Crew, Any], Coroutine[Any, Any, Answer]], request: object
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

    async def _grade(self, crew: Crew, submission: Submission) -> Result:
        try:
            result: Result = await self._ask(crew, submission)
        except Lost as lost:
            return Result.grader_error(submission.id, str(lost))
        return result

    async def _ask(self, crew: Crew, request: Submission | Tables) -> Any:
        for _ in range(_TRIES - 1):
            with suppress(Lost):
                return await crew.ask(request)
        return await crew.ask(request)

    def _dismiss(self, crew: Crew) -> None:
        for future in (self._watch, *self._running):
            future.cancel()
        # A worker that does not answer in time tidies up by itself once the client has gone.
        wait([asyncio.run_coroutine_threadsafe(crew.dismiss(), self._loop)], _SECONDS_TO_LEAVE)
