"""The one folder in which student code may write. Nothing here opens a file that it left."""

import os
import shutil
import stat
import subprocess
from collections.abc import Mapping
from pathlib import Path

_LEAST_BYTES_PER_ENTRY = 4096


def fill(scratch: Path, files: Mapping[str, bytes]) -> None:
    for name, data in files.items():
        path = scratch / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)


def size(scratch: Path, limit: float) -> float:
    """The bytes in it, counted no further than `limit`. What cannot be counted is too much."""
    total = 0
    folders = [str(scratch)]
    while folders:
        try:
            with os.scandir(folders.pop()) as entries:
                for entry in entries:
                    total += _size_of(entry, folders)
                    if total > limit:
                        return total
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return float("inf")
    return total


def empty(scratch: Path) -> None:
    """The folder itself stays, because Landlock's grant is on its inode."""
    for path in scratch.iterdir():
        remove(path)


def remove(path: Path) -> None:
    try:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    except (OSError, RecursionError):
        # Folders that are unreadable, or nested deeper than Python can follow.
        for command in (["chmod", "-R", "u+rwx"], ["rm", "-rf"]):
            subprocess.run([*command, "--", path], capture_output=True, check=False)


def _size_of(entry: os.DirEntry[str], folders: list[str]) -> int:
    try:
        status = entry.stat(follow_symlinks=False)
    except FileNotFoundError:
        return 0
    if stat.S_ISDIR(status.st_mode):
        folders.append(entry.path)
    return max(status.st_size, _LEAST_BYTES_PER_ENTRY)
