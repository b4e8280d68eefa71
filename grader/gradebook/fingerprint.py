"""What a result depends on, beside the submission's own bytes."""

import ast
import hashlib
import os
import platform
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import TypeAlias

import msgspec

from grader.assignment import SPEC_FILE, Assignment
from grader.files import PACKAGE

Stamp: TypeAlias = tuple[int, int, int, int] | None


def digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(parts)).hexdigest()


def stamp(path: Path) -> Stamp:
    """Differs once the file has been written, replaced or removed, without reading it."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class Fingerprint:
    """An assignment and the software that grades it, as they are at this moment."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        files = assignment.files()
        self._files = _stamps(files)
        self._folders = _stamps({file.parent for file in files})
        # The spec counts as it was understood, less the rules that apply after grading.
        spec = msgspec.structs.replace(assignment.spec, deadline=None, max_attempts=1, draft=False)
        others = (file for file in files if file != assignment.folder / SPEC_FILE)
        self.tests = digest(spec, _contents(others, assignment.course))
        self.software = _software()

    def edited(self) -> bool:
        """Whether the assignment has been written to since. Cheap enough for every result."""
        if _stamps(self._files) != self._files:
            return True
        # A folder also changes when an editor leaves a swap file in it.
        if (folders := _stamps(self._folders)) != self._folders:
            if self._assignment.files() != list(self._files):
                return True
            self._folders = folders
        return False


@cache
def _software() -> str:
    """The grader's source, Python, and the name and version of every installed package."""
    source: list[Path] = []
    for folder, subfolders, names in os.walk(PACKAGE):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        source += (Path(folder, name) for name in names if not name.startswith("."))
    packages: set[str] = set()
    for entry in sys.path:
        with suppress(OSError):
            packages.update(each.name for each in os.scandir(entry) if each.name.endswith("-info"))
    return digest(_contents(source, PACKAGE), sys.version, platform.machine(), sorted(packages))


def _stamps(paths: Iterable[Path]) -> dict[Path, Stamp]:
    return {path: stamp(path) for path in paths}


def _contents(files: Iterable[Path], root: Path) -> list[tuple[bytes, bytes]]:
    contents = []
    for path in files:
        with path.open("rb") as file:
            name = os.fsencode(path.relative_to(root).as_posix())
            contents.append((name, hashlib.file_digest(file, "sha256").digest()))
    return sorted(contents)


Software: TypeAlias = dict[str, str]

_ALWAYS = (
    "grader",
    "charset-normalizer",
    "distributed",
    "highspy",
    "ipython",
    "matplotlib",
    "matplotlib-inline",
    "msgspec",
    "nbclient",
    "nbformat",
    "numpy",
    "pytest",
)


def deciding_packages(assignment: Assignment) -> list[str]:
    """The grader's own, those that the spec lists, and those that its Python files import."""
    modules = {*assignment.spec.packages}
    for path in assignment.files():
        if path.suffix == ".py":
            modules.update(_imports(path))
    providers = metadata.packages_distributions()
    found = (name for module in modules for name in providers.get(module.partition(".")[0], []))
    return sorted({*_ALWAYS, *found})


def installed(packages: Iterable[str]) -> Software:
    """Read afresh, since grading processes start from what is on disk now."""
    source = hashlib.sha256()
    for path in _package_files(PACKAGE):
        content = path.read_bytes().replace(b"\r\n", b"\n")  # As git may check it out on Windows.
        source.update(
            path.relative_to(PACKAGE).as_posix().encode() + hashlib.sha256(content).digest()
        )
    return {
        "Python": "{}.{}".format(*sys.version_info),
        "grader's source": source.hexdigest()[:12],
        **{name: _version(name) for name in packages},
    }


def differences(ours: Software, theirs: Software) -> list[str]:
    return [
        f"{name} is {theirs.get(name, 'unknown')} there and {version} here"
        for name, version in ours.items()
        if theirs.get(name) != version
    ]


def _package_files(package: Path) -> Iterator[Path]:
    """Not the folders of templates and examples, which differ between a checkout and a wheel."""
    for path in sorted(package.iterdir(), key=lambda each: each.name):
        if path.is_dir() and path.name not in ("templates", "examples", "__pycache__"):
            yield from _package_files(path)
        elif path.suffix in (".py", ".toml", ".ini") and not path.name.startswith("."):
            yield path


def _imports(path: Path) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):  # Loading the tests will report it.
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module:
                yield node.module


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "missing"
