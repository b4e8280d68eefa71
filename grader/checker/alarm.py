"""Stop code that takes too long, from inside its own process."""

import _thread
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from grader.wire.tree import Stopped

Value = TypeVar("Value")

_TICK_SECONDS = 0.01
# A busy laptop must not look like code that sleeps.
_WAITING_FACTOR, _WAITING_GRACE = 3, 3


class Alarm:
    """It strikes at every tick once the time is up, because a bare `except:` can swallow one."""

    def __init__(self) -> None:
        self._is_timing = False
        self.allow(0)

    def allow(self, seconds: float) -> None:
        self.seconds = self._cpu_left = seconds
        self._wall_left = seconds * _WAITING_FACTOR + _WAITING_GRACE

    def time(self, action: Callable[[], Value]) -> Value:
        """Only what runs in here uses up the allowance."""
        if self._is_timing:
            return action()
        self._cpu_end = time.thread_time() + self._cpu_left
        self._wall_end = time.monotonic() + self._wall_left
        try:
            self._is_timing = True
            value = action()
            self._tick()
        finally:
            self._is_timing = False
            self._cpu_left = self._cpu_end - time.thread_time()
            self._wall_left = self._wall_end - time.monotonic()
        return value

    @contextmanager
    def ticking(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield  # No signal can reach this thread.
            return
        has_timer = hasattr(signal, "setitimer")
        number = signal.SIGALRM if has_timer else signal.SIGTERM
        previous = signal.signal(number, self._tick)
        try:
            with _timer() if has_timer else _thread_for_a_timer(number):
                yield
        finally:
            signal.signal(number, previous or signal.SIG_DFL)

    def _tick(self, *_: object) -> None:
        if self._is_timing and time.thread_time() > self._cpu_end:
            raise Stopped("time")
        if self._is_timing and time.monotonic() > self._wall_end:
            raise Stopped("waiting")


@contextmanager
def _timer() -> Iterator[None]:
    previous = signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *previous)


@contextmanager
def _thread_for_a_timer(number: signal.Signals) -> Iterator[None]:
    """For Windows. It cannot cut short one long call into C, such as a `sleep`."""
    done = threading.Event()

    def tick() -> None:
        while not done.wait(_TICK_SECONDS):
            _thread.interrupt_main(number)

    thread = threading.Thread(target=tick, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
