"""Stop slow code in the checker's own process, where there is no sandbox to throw away."""

import _thread
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from traceback import walk_stack
from types import FrameType
from typing import Any, NoReturn, TypeVar

from grader.wire.tree import Stopped

Value = TypeVar("Value")

_TICK_SECONDS = 0.01
# Code may wait three times its allowance, and three seconds more for a slow disk.
_WAITING_FACTOR, _WAITING_GRACE = 3, 3
# Code that computed for longer between two ticks was not asleep, however long it waited for a core.
_CPU_OF_A_SLEEPER = _TICK_SECONDS / 20


class Alarm:
    """Stops slow code. It raises at every tick, because a bare `except:` can swallow one."""

    def __init__(self) -> None:
        self._is_timing = False
        self.allow(0)

    def allow(self, seconds: float) -> None:
        self._cpu_start, _ = self._last_tick = time.thread_time(), time.monotonic()
        self.seconds = self._cpu_left = seconds
        self._sleep_left = seconds * _WAITING_FACTOR + _WAITING_GRACE

    @property
    def used(self) -> float:
        """CPU seconds since the last `allow`."""
        running = time.thread_time() - self._cpu_start if self._is_timing else 0
        return self.seconds - self._cpu_left + running

    def time(self, action: Callable[[], Value]) -> Value:
        """Only what runs in here uses up the allowance."""
        if self._is_timing:
            return action()
        self._cpu_start, _ = self._last_tick = time.thread_time(), time.monotonic()
        trace = sys.gettrace()
        try:
            self._is_timing = True
            value = action()
            self.tick()
        finally:
            self._is_timing = False
            if sys.gettrace() is not trace:
                sys.settrace(trace)
            self._cpu_left -= time.thread_time() - self._cpu_start
        return value

    @contextmanager
    def ticking(self) -> Iterator[None]:
        with ExitStack() as undo:
            # Signals reach only the main thread.
            if threading.current_thread() is threading.main_thread():
                has_timer = hasattr(signal, "setitimer")
                number = signal.SIGALRM if has_timer else signal.SIGTERM
                previous = signal.signal(number, self.tick)
                undo.callback(signal.signal, number, previous or signal.SIG_DFL)
                if has_timer:
                    timer = signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
                    undo.callback(signal.setitimer, signal.ITIMER_REAL, *timer)
                else:
                    undo.enter_context(_ticking_thread(number))
            yield

    def tick(self, *_: object) -> None:
        if not self._is_timing:
            return
        cpu_before, before = self._last_tick
        cpu, now = self._last_tick = time.thread_time(), time.monotonic()
        if cpu - cpu_before < _CPU_OF_A_SLEEPER:
            self._sleep_left -= now - before
        if cpu - self._cpu_start > self._cpu_left:
            _stop(Stopped("time"))
        if self._sleep_left < 0:
            _stop(Stopped("waiting"))


def _stop(stop: Stopped) -> NoReturn:
    """Raise it here, and again at the student's next line, which may be an `except:`."""

    def raise_again(_frame: FrameType, event: str, _value: object) -> Any:
        if event == "line":
            raise stop
        return raise_again

    for frame, _ in walk_stack(sys._getframe()):
        if frame.f_code is Alarm.time.__code__:
            break
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package != "grader" and package not in sys.stdlib_module_names:
            frame.f_trace = raise_again
    sys.settrace(lambda *_: None)  # Without one, Python ignores the frames' own.
    raise stop


@contextmanager
def _ticking_thread(number: signal.Signals) -> Iterator[None]:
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


def is_fatal(error: BaseException) -> bool:
    return isinstance(error, Stopped | KeyboardInterrupt)
