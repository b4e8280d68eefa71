"""What a result depends on, beside the submission's own bytes."""

import hashlib
import os
import platform
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

import msgspec

from grader.assignment import SPEC_FILE, Assignment
from grader.files import PACKAGE, files_under
from grader.source import imports

# The packages that run and check code, whatever the assignment.
_ALWAYS_DECIDING = """
    grader charset-normalizer distributed highspy ipython matplotlib matplotlib-inline msgspec
    nbclient nbformat nh3 numpy pytest
"""


class Fingerprint:
    """An assignment and the software that grades it, as they are at this moment."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._files = assignment.files()
        self._folders = {file.parent for file in self._files}
        self._file_stamps, self._folder_stamps = stamps(self._files), stamps(self._folders)
        # The spec counts as it was understood, less the rules that apply after grading.
        spec = msgspec.to_builtins(assignment.spec)
        spec.update(deadline=None, max_attempts=1, draft=False)
        # Newer keys are removed instead, so that results stored without them stay current.
        del spec["max_group"]
        for key in ("suite", "notebook"):
            if not spec[key]:
                del spec[key]
        for exercise in spec["exercise"]:
            del exercise["extra_credit"]
            if not exercise["tests"]:
                del exercise["tests"]
        others = (file for file in self._files if file != assignment.folder / SPEC_FILE)
        self.tests = digest(spec, _contents(others, assignment.course))
        self.software = _software()

    def edited(self) -> bool:
        """Whether the assignment has been written to since. Cheap enough for every result."""
        if stamps(self._files) != self._file_stamps:
            return True
        # A folder also changes when an editor leaves a swap file in it.
        if (folders := stamps(self._folders)) != self._folder_stamps:
            if self._assignment.files() != self._files:
                return True
            self._folder_stamps = folders
        return False


def digest(*parts: object) -> str:
    return sha256(msgspec.msgpack.encode(parts))


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def stamp(path: Path | str) -> tuple[int, ...]:
    """It differs once the file has been written, replaced or removed. The file is not read."""
    try:
        status = os.stat(path)  # noqa: PTH116  Making a Path would take longer than the call.
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def stamps(paths: Iterable[Path | str]) -> str:
    return digest(*map(stamp, paths))


def deciding_packages(assignment: Assignment) -> list[str]:
    """The grader's own, those that the spec lists, and those that its Python files import."""
    from importlib import metadata  # Slow to import, and only a cluster needs it.

    modules = {*assignment.spec.packages}
    for path in assignment.files():
        if path.suffix == ".py":
            modules.update(imports(path.read_text("utf-8", "replace")))
    providers = metadata.packages_distributions()
    found = (name for module in modules for name in providers.get(module.partition(".")[0], []))
    return sorted({*_ALWAYS_DECIDING.split(), *found})


def versions(packages: Iterable[str]) -> dict[str, str]:
    """What a cluster's workers must have in common with the coordinator, as it is on disk now."""
    from importlib import metadata

    found = {"Python": "{}.{}".format(*sys.version_info), "grader's source": _source()[:12]}
    for name in packages:
        found[name] = next((each.version for each in metadata.distributions(name=name)), "missing")
    return found


@cache
def _software() -> str:
    """The grader's source, Python, and the name and version of every installed package."""
    packages: set[str] = set()
    for entry in sys.path:
        with suppress(OSError):
            packages.update(each.name for each in os.scandir(entry) if each.name.endswith("-info"))
    return digest(_source(), sys.version, platform.machine(), sorted(packages))


def _source() -> str:
    """The same for a wheel, which carries the examples, and for a checkout on any system."""
    files = (path for path in files_under(PACKAGE) if PACKAGE / "examples" not in path.parents)
    contents = {
        path.relative_to(PACKAGE).as_posix(): path.read_bytes().replace(b"\r\n", b"\n")
        for path in files
    }
    return digest(sorted(contents.items()))


def _contents(files: Iterable[Path], root: Path) -> list[tuple[bytes, bytes]]:
    contents = []
    for path in files:
        with path.open("rb") as file:
            name = os.fsencode(path.relative_to(root).as_posix())
            contents.append((name, hashlib.file_digest(file, "sha256").digest()))
    return sorted(contents)
