"""Threads in the place of processes, for the checker on macOS and Windows.

A child process there starts afresh, and would not find the functions that the checker has run.
"""

import multiprocessing
import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, process
from contextlib import nullcontext
from multiprocessing import context, dummy, pool
from types import SimpleNamespace
from typing import Any


class OneThreadPool(pool.ThreadPool):
    """One thread: tasks that were written for separate processes must not race over globals."""

    def __init__(
        self,
        processes: int | None = None,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        maxtasksperchild: int | None = None,
        context: object = None,
    ) -> None:
        super().__init__(1, initializer, initargs)


class OneThreadExecutor(ThreadPoolExecutor):
    def __init__(
        self,
        max_workers: int | None = None,
        mp_context: object = None,
        initializer: Callable[..., object] | None = None,
        initargs: tuple[Any, ...] = (),
        max_tasks_per_child: int | None = None,
    ) -> None:
        super().__init__(1, initializer=initializer, initargs=initargs)


class Process(threading.Thread):
    @property
    def pid(self) -> int | None:
        return self.native_id

    @property
    def exitcode(self) -> int | None:
        return 0 if self.ident and not self.is_alive() else None

    def close(self) -> None:
        """A thread holds nothing that needs closing."""

    terminate = kill = close  # Nor can it be stopped; it ends with the sandbox.


class Value:
    def __init__(self, kind: object, value: object = 0, lock: object = True) -> None:
        self.value = value
        self._lock = threading.RLock()

    def get_lock(self) -> object:
        return self._lock


class Manager(nullcontext[Any]):
    def __enter__(self) -> "Manager":
        return self

    def __getattr__(self, name: str) -> Any:
        shared = {"list": list, "dict": dict, "Namespace": SimpleNamespace}
        return shared.get(name) or getattr(dummy, name)


def use_threads() -> None:
    replacements: dict[str, Any] = {
        "Pool": OneThreadPool,
        "Process": Process,
        "Manager": Manager,
        "Value": Value,
        "Array": dummy.Array,
        "Queue": queue.Queue,
        "JoinableQueue": queue.Queue,
        **{
            name: getattr(threading, name)
            for name in ("Lock", "RLock", "Semaphore", "Condition", "Event", "Barrier")
        },
    }
    for name, replacement in replacements.items():
        setattr(multiprocessing, name, replacement)
        for kind in (context.BaseContext, *context.BaseContext.__subclasses__()):
            setattr(kind, name, staticmethod(replacement))
    process.ProcessPoolExecutor = OneThreadExecutor  # type: ignore[misc,assignment]
