"""Standard input and output, and whatever else a cell shows, kept within bounds."""

import io
import sys
from typing import Any, Literal

from grader.wire.protocol import MAX_IMAGE_BYTES, MAX_IMAGES, MAX_OUTPUTS, Shown


class Console:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pieces: list[tuple[Any, bytearray]] = []
        self.flooded = False
        self._reset()

    def _reset(self) -> None:
        self._pieces.clear()
        self._room, self._outputs = self._limit, MAX_OUTPUTS
        self._images, self._image_room = MAX_IMAGES, MAX_IMAGE_BYTES

    def attach(self, typed: list[str]) -> None:
        self._reset()
        sys.stdin = io.TextIOWrapper(io.BytesIO("".join(f"{line}\n" for line in typed).encode()))
        sys.stdout, sys.stderr = self._open("stdout"), self._open("stderr")
        sys.__stdout__, sys.__stderr__ = sys.stdout, sys.stderr  # type: ignore[misc]

    def mend(self) -> None:
        """Replace a stream that the last statement closed or broke."""
        for name in ("stdout", "stderr"):
            try:
                getattr(sys, name).flush()
            except Exception:
                setattr(sys, name, self._open(name))

    def write(self, kind: str, data: bytes) -> None:
        continues = kind != "value" and self._pieces and self._pieces[-1][0] == kind
        kept = data[: self._room] if continues or self._outputs else b""
        self.flooded |= len(kept) < len(data)
        self._room -= len(kept)
        if continues:
            self._pieces[-1][1].extend(kept)
        elif kept:
            self._add(kind, kept)

    @property
    def has_room_for_images(self) -> bool:
        return self._images > 0 and self._outputs > 0

    def show_image(self, kind: Literal["png", "jpeg"], data: bytes) -> None:
        if self.has_room_for_images and len(data) <= self._image_room:
            self._images -= 1
            self._image_room -= len(data)
            self._add(kind, data)
        else:
            self.flooded = True

    def clear(self) -> None:
        if self._outputs:
            self._add("clear", b"")

    def take(self) -> list[Shown]:
        pieces, self._pieces = self._pieces, []
        return [
            Shown(kind, image=bytes(data))
            if kind in ("png", "jpeg")
            else Shown(kind, data.decode(errors="replace"))
            for kind, data in pieces
        ]

    def _add(self, kind: str, data: bytes) -> None:
        self._outputs -= 1
        self._pieces.append((kind, bytearray(data)))

    def _open(self, name: str) -> io.TextIOWrapper:
        # A real wrapper, because scripts call `reconfigure`, `detach` and `buffer` on it.
        return io.TextIOWrapper(_Sink(self, name), "utf-8", "replace", write_through=True)


class _Sink(io.RawIOBase):
    def __init__(self, console: Console, name: str) -> None:
        self._console = console
        self.name = name

    def write(self, data: Any) -> int:
        self._console.write(self.name, data)
        return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 1

    def close(self) -> None:
        """A wrapper that is thrown away must not take the stream with it."""
