"""Make the student's Python look like the grader's for a while, and put it back."""

import builtins
import io
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from grader.checker.cells import as_text

_LARGEST_FILE_COPIED = 100_000_000


@contextmanager
def as_when_graded(home: Path, code: str, data: Path) -> Iterator[None]:
    """Tests and the code under them write files, so they work in a folder of their own."""
    with ExitStack() as undo:
        scratch = Path(undo.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        for name in set(re.findall(r"""["']([\w./ -]+\.\w+)["']""", code)):
            _copy_if_beside(home, name, scratch)
        if data.is_dir():
            shutil.copytree(data, scratch / "data", dirs_exist_ok=True)
        undo.enter_context(working_in(scratch))
        # With this variable, `check` and `submit` in the student's code do nothing.
        undo.enter_context(patch.dict(os.environ, GRADER_SANDBOX="1"))
        undo.enter_context(patch.object(builtins, "input", _input))
        undo.enter_context(
            patch.multiple(sys, stdin=io.StringIO(), path=[str(home), "", *sys.path])
        )
        undo.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
        yield


@contextmanager
def working_in(folder: Path) -> Iterator[None]:
    """Python 3.10 has no `contextlib.chdir`."""
    start = Path.cwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(start)


@contextmanager
def left_as_it_was(namespace: dict[str, Any]) -> Iterator[None]:
    before = dict(namespace)
    namespace.update(exit=sys.exit, quit=sys.exit)  # IPython's own would end the kernel.
    try:
        yield
    finally:
        for name in namespace.keys() - before.keys():
            del namespace[name]
        namespace.update(before)


def helper_sources(home: Path, code: str) -> list[str]:
    """The student's own modules that this code imports."""
    names = set(re.findall(r"^[ \t]*(?:from|import) +(\w+)(?! import set_up)\b", code, re.M))
    files = (home / f"{name}.py" for name in sorted(names))
    return [as_text(file.read_bytes()) for file in files if file.is_file()]


def _copy_if_beside(home: Path, name: str, scratch: Path) -> None:
    file = home / name
    is_inside = not name.startswith("/") and ".." not in name and len(name) < 200
    if is_inside and file.is_file() and file.stat().st_size <= _LARGEST_FILE_COPIED:
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, scratch / name)


def _input(prompt: object = "") -> str:
    """Jupyter's own `input` asks the browser, whatever sys.stdin is."""
    print(prompt, end="")
    if line := sys.stdin.readline():
        return line.removesuffix("\n")
    raise EOFError("EOF when reading a line")
