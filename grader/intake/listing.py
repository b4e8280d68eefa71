"""The files in a folder or a zip, listed now and read when they are needed."""

import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from zipfile import ZipFile

from grader.intake.archives import cost, decode_name, is_link, member_name, read_member
from grader.intake.names import listed, litter_in, split_path
from grader.intake.submission import Unreadable
from grader.messages import say

# A file swapped for a link or a pipe since it was listed must not be followed, or waited for.
CAREFULLY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


@dataclass(frozen=True, slots=True)
class Entry:
    """A file, a link or a folder. Names are as found, so NFC and NFD are still distinct."""

    steps: tuple[str, ...]
    size: int = 0
    read: Callable[[], bytes] | None = None
    """None for a folder, a link or a special file. Raises Unreadable."""
    is_folder: bool = False

    @property
    def path(self) -> str:
        return "/".join(self.steps)

    @property
    def is_loose(self) -> bool:
        """It lies at the top, and is no folder."""
        return len(self.steps) == 1 and not self.is_folder

    def inner(self) -> "Entry":
        """As seen from inside its first folder."""
        return replace(self, steps=self.steps[1:])

    def renamed(self, name: str) -> "Entry":
        return replace(self, steps=(name, *self.steps[1:]))


def name_of(path: Path) -> str:
    """Unzipping on Linux leaves names from Korean Windows in CP949."""
    return decode_name(os.fsencode(path.name))


def file_entry(steps: tuple[str, ...], path: Path, size: int) -> Entry:
    return Entry(steps, size, partial(_read_file, str(path), size))


def list_folder(root: Path, leave_out: Path | None) -> Iterator[Entry]:
    pending: list[tuple[tuple[str, ...], Path]] = [((), path) for path in root.iterdir()]
    while pending:
        above, path = pending.pop()
        steps = (*above, name_of(path))
        if path == leave_out or litter_in(steps[-1:]):
            continue
        try:
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode):
                pending += [(steps, child) for child in path.iterdir()]
                yield Entry(steps, is_folder=True)
            elif stat.S_ISREG(status.st_mode):
                yield file_entry(steps, path, status.st_size)
            else:
                yield Entry(steps)
        except OSError:
            yield file_entry(steps, path, 0)  # Reading it fails too, for its student alone.


def list_zip(archive: ZipFile) -> Iterator[Entry]:
    for member in archive.infolist():
        name = member_name(member)
        steps = tuple(split_path(name))
        if not steps or litter_in(steps):
            continue
        if name.endswith(("/", "\\")) or is_link(member):
            yield Entry(steps, is_folder=not is_link(member))
        else:
            yield Entry(steps, cost(member), partial(read_member, archive, member))


def _read_file(path: str, size: int) -> bytes:
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | CAREFULLY)) as file:
            data = file.read(size + 1)
    except OSError as error:
        reason = error.strerror
    else:
        if data is not None and len(data) == size:
            return data
        reason = "it changed during grading"
    raise Unreadable(say("intake.cannot_read", name=listed([name_of(Path(path))]), reason=reason))
