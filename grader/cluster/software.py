"""The software that decides a grade, which a worker must share with the coordinator."""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import TypeAlias

from grader.assignment import Assignment
from grader.files import PACKAGE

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
        if (path / "__init__.py").is_file():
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
