"""What student code may read: Python, its libraries, and little else."""

import os
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from grader.sandbox.landlock import Access

_SYSTEM_LIBRARIES = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib")
_SYSTEM_DATA = ("/etc/ld.so.cache", "/etc/localtime", "/usr/share/zoneinfo", "/dev/urandom")
_PACKAGE = Path(__file__).resolve().parent.parent


def package_folders() -> list[Path]:
    """Where packages are installed. Not an editable project's folder, which may be a course."""
    folders = (Path(each).resolve() for each in sys.path if each)
    return [
        each for each in folders if each.name.endswith("-packages") or any(each.glob("*.dist-info"))
    ]


def library_folders() -> list[Path]:
    folders: list[str | Path] = [
        *_SYSTEM_LIBRARIES,
        Path(sys.base_prefix, "lib"),
        sysconfig.get_path("stdlib"),
        *filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep)),
    ]
    return list(dict.fromkeys(Path(folder).resolve() for folder in folders))


def grants(scratch: Path, private: list[Path]) -> Iterator[tuple[Path, Access]]:
    libraries, packages = library_folders(), package_folders()
    # An installed grader carries the example assignments, and so may any other environment's.
    hidden = {_PACKAGE, *(path.resolve() for path in private)}
    hidden.update(folder / _PACKAGE.name for folder in packages)
    for folder in libraries:
        hidden.update(path.resolve() for path in folder.glob("python3*/*-packages"))
    hidden.difference_update(packages)
    for folder in (*libraries, *packages):
        yield from ((path, Access.READ) for path in _all_but(folder, hidden))
        if folder in packages or folder.name.startswith("python3"):
            yield folder, Access.READ_DIR  # `import` lists them.
    yield from ((Path(path), Access.READ) for path in _SYSTEM_DATA)
    yield Path(os.devnull), Access.ON_FILES
    yield scratch, Access.OWN


def _all_but(path: Path, hidden: set[Path]) -> Iterator[Path]:
    """Landlock can only grant, so a folder with a secret in it is granted piece by piece."""
    if path in hidden:
        return
    inside = {secret for secret in hidden if secret.is_relative_to(path) and secret.exists()}
    if not inside:
        yield path
        return
    on_the_way = {secret.relative_to(path).parts[0] for secret in inside}
    for entry in os.scandir(path):
        if entry.name in on_the_way:
            yield from _all_but(Path(entry), inside)
        elif not entry.is_symlink():  # A grant on a link would be a grant on its target.
            yield Path(entry)
