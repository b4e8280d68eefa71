"""Grader never replaces a file that it did not write, or one that someone has edited since.

A page shows by itself whose it is: its head holds a checksum of its name and content. Files with
no room for one, such as a CSV, have theirs in the head of the page that is written with them.
So a folder is still recognised after it was copied, and without its gradebook.
"""

import hashlib
import os
import re
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from grader.errors import InputError
from grader.files import write_atomically
from grader.reports.html import short_hash

_SIGNATURE = re.compile(rb'(?<=<meta name="generator" content="Grader )[\w ]*')
_HEAD_BYTES = 300


def write_page(
    path: Path, html: str, companions: Mapping[str, bytes] | None = None, label: str = ""
) -> None:
    """Sign and write a page, and the `companions` beside it. `notes_in` gives the label back.

    The caller checks each companion first, with `require_ours(companion, notes_in(path))`.
    """
    require_ours(path)
    page, companions = html.encode(), companions or {}
    words = [checksum(path.name.encode() + page), *map(checksum, companions.values()), label]
    path.parent.mkdir(parents=True, exist_ok=True)
    # Wherever this is killed, no file is left that the page on disk does not vouch for.
    for name in companions:
        path.with_name(name).unlink(missing_ok=True)
    write_atomically(path, _SIGNATURE.sub(" ".join(words).strip().encode(), page, count=1))
    for name, data in companions.items():
        write_atomically(path.with_name(name), data)


def require_ours(path: Path, checksums: Collection[str] = ()) -> None:
    """`checksums` are those of files that Grader is known to have written.

    An empty file may be replaced too: it holds nothing, and a power cut can leave ours so.
    """
    has_content = os.path.lexists(path) and (not _is_plain_file(path) or path.stat().st_size)
    if has_content and not is_ours(path, checksums):
        raise InputError(
            f"Grader did not write {path}, or it has been edited since, so it is not replaced. "
            "Move or rename it, or write somewhere else."
        )


def require_folder(out: Path, assignments: Iterable[Path], inside: Iterable[str] = ()) -> None:
    """It, and the folders `inside` it, exist or can be made, and would change no assignment."""
    if any(out.resolve().is_relative_to(folder.resolve()) for folder in assignments):
        raise InputError("--out would become part of the assignment. Put it outside.")
    for each in (*(out / folder for folder in inside), out, *out.parents):
        if each.exists() and not each.is_dir():
            raise InputError(f"--out needs a folder where the file {each} is. Name another.")


def is_ours(path: Path, checksums: Collection[str] = ()) -> bool:
    if words := _signature(path):
        unsigned = _SIGNATURE.sub(b"", path.read_bytes(), count=1)
        # Earlier versions signed only a student's page, and only with its name.
        earlier = "" if path.name == "index.html" else short_hash(path.name)
        return words[0] in (checksum(path.name.encode() + unsigned), earlier)
    return bool(checksums) and _is_plain_file(path) and checksum(path.read_bytes()) in checksums


def notes_in(page: Path) -> list[str]:
    """The checksums of its companions, and its label."""
    return _signature(page)[1:]


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _signature(path: Path) -> list[str]:
    """Empty unless the file is one of our pages."""
    if path.suffix == ".html" and _is_plain_file(path):
        with suppress(OSError), path.open("rb") as file:
            if found := _SIGNATURE.search(file.read(_HEAD_BYTES)):
                return found[0].decode().split(" ")
    return []


def _is_plain_file(path: Path) -> bool:
    return path.is_file() and not path.is_symlink()
