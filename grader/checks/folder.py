"""The folder that a suite's tests and the student's code share, as the tests see it.

Both work in the sandbox's scratch folder, so that a file written by one is read by the other. The
suite's own files are there by name, but those that students do not get are empty. The tests read
them from memory, where the student can neither see nor change them.
"""

import builtins
import io
import os
import posixpath
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from grader.checks.failures import Failed
from grader.checks.precedent import Precedent, test_frame
from grader.messages import say
from grader.wire.tree import ORIGINAL_BUILTINS

__builtins__ = ORIGINAL_BUILTINS

# Where Gradescope puts the submission and the tests.
_ALIASES = ("/autograder/submission", "/autograder/source")
_open, _working_folder = io.open, os.getcwd


class SharedFolder:
    def __init__(self, real: Path, scratch: Path, files: Mapping[str, bytes]) -> None:
        """`files` are the suite's, which lie under `real`."""
        self.real, self.scratch, self.files = real, scratch, files
        self._roots = (str(scratch), str(real), *_ALIASES)
        self.last_read_is_students = False
        self.inputs: set[str] = set()
        """Given files that a test fails to read once the student's code has changed them."""
        self.begin("")

    def relative(self, path: Any) -> str | None:
        """For a path in either copy of the folder."""
        if not isinstance(path, str | bytes | os.PathLike):
            return None
        full = posixpath.normpath(posixpath.join(_working_folder(), os.fsdecode(path)))
        root = next((each for each in self._roots if f"{full}/".startswith(f"{each}/")), None)
        return None if root is None else full[len(root) + 1 :]

    def enter(self, precedent: Precedent, given: Mapping[str, bytes]) -> None:
        """In the test process, for each new sandbox. It may read the files that are `given`."""
        self._precedent, self._given = precedent, given
        self._written: set[str] = set()
        os.chdir(self.scratch)
        builtins.open = io.open = _opening(self)

    def begin(self, test: str) -> None:
        self._test = test
        self._reads: Counter[str] = Counter()

    def open(self, file: Any, mode: str, *rest: Any, **options: Any) -> Any:
        if (name := self.relative(file)) is None:
            return _open(file, mode, *rest, **options)
        if set(mode) & set("wax+"):
            self._written.add(name)
        elif self._reads_original(name):
            self.last_read_is_students = False
            return _in_memory(self.files[name], os.fspath(file), mode, *rest, **options)
        else:
            self.last_read_is_students = True
        is_in_scratch = not os.fsdecode(file).startswith(self._roots[1:])
        return _open(file if is_in_scratch else self.scratch / name, mode, *rest, **options)

    def _reads_original(self, name: str) -> bool:
        if name not in self.files or name in self._written:
            return False
        change = f"change the file {name}"
        is_recording = self._precedent.is_recording
        is_changed = (is_recording or name in self.inputs) and self._is_changed(name)
        if change in self._precedent.done or (is_changed and self._precedent.allows(change)):
            return False
        if is_changed:  # The original would hide that, and the changed one could forge a verdict.
            raise Failed(say("boundary.changed_file", name=name), None)
        # Otherwise a student could name the expected output as the file that they wrote.
        frame = test_frame()
        if name in self._given or not frame:
            return True
        step = frame.f_lasti if frame.f_code.co_name != "<module>" else 0
        read = f"read {name} at {frame.f_code.co_filename}:{frame.f_lineno}:{step}"
        # One helper may read both files, so a second reading needs a precedent of its own.
        self._reads[read] += 1
        if (count := self._reads[read]) > 1:
            read += f" {count} times in {self._test}"
        return self._precedent.allows(read, if_unknown=True)

    def _is_changed(self, name: str) -> bool:
        placed = self._given.get(name, b"")
        with suppress(OSError), _open(self.scratch / name, "rb") as file:
            return file.read(len(placed) + 1) != placed
        return False


def _opening(folder: SharedFolder) -> Any:
    def open(file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
        return folder.open(file, mode, *rest, **options)

    open.__module__, open.__qualname__ = "builtins", "open"
    return open


class _NamedBytes(io.BytesIO):
    name = ""


def _in_memory(
    data: bytes,
    name: str,
    mode: str,
    buffering: int = -1,
    encoding: str | None = None,
    errors: str | None = None,
    newline: str | None = None,
    *_: object,
    **__: object,
) -> Any:
    stream = _NamedBytes(data)
    stream.name = name
    if "b" in mode:
        return stream
    is_default = encoding in (None, "locale")
    return io.TextIOWrapper(stream, "utf-8" if is_default else encoding, errors, newline)
