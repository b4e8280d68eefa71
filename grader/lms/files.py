"""The files in a download, and the students and attempts into which they are sorted."""

import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Literal
from zipfile import ZipFile

from grader.intake.archives import cost, decode_name, is_link, member_name, read_member
from grader.intake.submission import (
    Submission,
    Unreadable,
    check_size,
    listed,
    litter_in,
    numbered,
    split_path,
)
from grader.messages import Text, say

# A file swapped for a link or a pipe since it was listed must not be followed, or waited for.
CAREFULLY = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)


@dataclass(frozen=True, slots=True)
class ListedFile:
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

    def inner(self) -> "ListedFile":
        """As seen from inside its first folder."""
        return replace(self, steps=self.steps[1:])

    def renamed(self, name: str) -> "ListedFile":
        return replace(self, steps=(name, *self.steps[1:]))


def name_of(path: Path) -> str:
    """Unzipping on Linux leaves names from Korean Windows in CP949."""
    return decode_name(os.fsencode(path.name))


def file_entry(steps: tuple[str, ...], path: Path, size: int) -> ListedFile:
    return ListedFile(steps, size, partial(_read_file, str(path), size))


def list_folder(root: Path, leave_out: Path | None) -> Iterator[ListedFile]:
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
                yield ListedFile(steps, is_folder=True)
            elif stat.S_ISREG(status.st_mode):
                yield file_entry(steps, path, status.st_size)
            else:
                yield ListedFile(steps)
        except OSError:
            yield file_entry(steps, path, 0)  # Reading it fails too, for its student alone.


def list_zip(archive: ZipFile) -> Iterator[ListedFile]:
    for member in archive.infolist():
        name = member_name(member)
        steps = tuple(split_path(name))
        if not steps or litter_in(steps):
            continue
        if name.endswith(("/", "\\")) or is_link(member):
            yield ListedFile(steps, is_folder=not is_link(member))
        else:
            yield ListedFile(steps, cost(member), partial(read_member, archive, member))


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


@dataclass
class Upload:
    entries: list[ListedFile] = field(default_factory=list)
    submitted_at: datetime | None = None
    late: bool = False
    student: str = ""

    def read(self) -> Submission:
        """Fetch the files. If that fails, the submission carries the reason."""
        submission = Submission(self.student, {}, self.submitted_at, self.late)
        entries = sorted((e for e in self.entries if not e.is_folder), key=lambda e: e.steps)
        try:
            check_size([entry.size for entry in entries])
            for entry in entries:
                if entry.read:
                    submission.files[numbered(entry.path, submission.files)] = entry.read()
                else:
                    submission.links.append(entry.path)
        except Unreadable as error:
            submission.files, submission.refusal = {}, error.why
        return submission


@dataclass(eq=False)
class Submitter:
    id: str
    name: str = ""
    attempts: list[Upload] = field(default_factory=list)
    """Oldest first. The last one counts. Empty for a student who did not submit."""
    lms: Literal["canvas", "moodle", "blackboard"] | None = None
    lms_id: str = ""
    """Canvas's user id, Moodle's participant number or Blackboard's username."""
    aliases: tuple[str, ...] = ()
    """What else the roster calls the student: number as written, login, email address."""
    moodle_folder: str = ""
    sources: list[str] = field(default_factory=list)
    """The names of the student's files and folders in the download."""
    attention: list[Text] = field(default_factory=list)


@dataclass
class Unmatched:
    """A file or folder that the roster or the pattern does not account for."""

    path: str
    reason: Text
    graded_as: str | None
    """It is graded under an id of its own, unless it is plainly no code."""

    @property
    def text(self) -> Text:
        return say("gradebook.unmatched", path=self.path, reason=self.reason)


@dataclass
class Found:
    students: list[Submitter]
    missing: list[Submitter]
    unmatched: list[Unmatched]
