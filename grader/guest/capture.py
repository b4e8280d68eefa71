"""What the student's code prints, warns and logs while it works for a test."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from grader.wire.tree import MAX_PRINTED, ORIGINAL_BUILTINS

__builtins__ = ORIGINAL_BUILTINS
from grader.wire.proxies import is_proxy

_MAX_EVENTS = 100


class _Printed(io.BytesIO):
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self.heard_up_to: int | None = None
        """In the file behind the descriptor, while the test listens to that too."""

    def fileno(self) -> int:
        return self._descriptor

    def write(self, data: Any) -> int:
        if self.heard_up_to is not None:
            self._catch_up(self.heard_up_to)
        super().write(data[: max(MAX_PRINTED - self.tell(), 0)])
        return len(data)

    def close(self) -> None:
        """The student's code cannot take back what it printed."""

    def _catch_up(self, start: int) -> None:
        with suppress(OSError):
            data = os.pread(self._descriptor, max(MAX_PRINTED - self.tell(), 0), start)
            self.heard_up_to = start + super().write(data)

    def take(self) -> str:
        if self.heard_up_to is not None:
            self._catch_up(self.heard_up_to)
        data = self.getvalue()
        self.truncate(self.seek(0))
        return data.decode(errors="replace")


class Capture:
    """Its streams last, since a module may keep `sys.stdout` from when it was imported."""

    def __init__(self) -> None:
        self._printed = _Printed(1), _Printed(2)
        self._streams = [
            io.TextIOWrapper(each, "utf-8", "replace", newline="\n", write_through=True)
            for each in self._printed
        ]
        self._events: list[Any] = []
        self._handler = logging.Handler()
        self._handler.emit = self._log  # type: ignore[method-assign]

    def take(self) -> tuple[Any, ...]:
        """The two streams' text since the last time, and then each warning and log record."""
        events, self._events = self._events, []
        return self._printed[0].take(), self._printed[1].take(), *events

    def hear_descriptors(self, is_on: bool) -> None:
        """As `capfd` does: what `os.write` and child processes print counts from now on."""
        for each in self._printed:
            with suppress(OSError):
                each.heard_up_to = os.fstat(each.fileno()).st_size if is_on else None

    @contextmanager
    def listening(self, levels: list[tuple[str, int]]) -> Iterator[None]:
        """`levels` are those of the test's loggers. It has none if it does not listen to logs."""
        before = sys.stdout, sys.stderr, logging.root.handlers
        own_levels = [(name, logging.getLogger(name).level) for name, _ in levels]
        sys.stdout, sys.stderr = self._streams
        if levels:
            logging.root.handlers = [self._handler]
        _set_levels(levels)
        try:
            with warnings.catch_warnings():
                # The student's code may rely on a filter that raises, so those stay.
                errors = [each for each in warnings.filters if each[0] == "error"]
                warnings.filters = [*errors, ("always", None, Warning, None, 0)]
                warnings.showwarning = self._warn
                yield
        finally:
            # A level that the student's code set meanwhile is its own, and stays.
            pairs = zip(own_levels, levels, strict=True)
            _set_levels([own for own, (name, lent) in pairs if _level_of(name) == lent])
            sys.stdout, sys.stderr, logging.root.handlers = before

    def _warn(self, message: Warning | str, *_: Any, **__: Any) -> None:
        # In the checker both sides share a process, so the test's repeat of a warning comes here.
        if len(self._events) < 2 * _MAX_EVENTS and not is_proxy(message):
            self._events.append(message)

    def _log(self, record: logging.LogRecord) -> None:
        if len(self._events) < 2 * _MAX_EVENTS:
            place = record.filename, record.lineno, record.funcName
            text = record.getMessage()[:MAX_PRINTED]
            error = record.exc_info[1] if record.exc_info else None
            self._events.append((record.name, record.levelno, text, *place, error))


def _level_of(name: str) -> int:
    return logging.getLogger(name).level


def _set_levels(levels: list[tuple[str, int]]) -> None:
    for name, level in levels:
        if _level_of(name) != level:
            logging.getLogger(name).setLevel(level)
