"""The `student` and `submission` fixtures."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import PureWindowsPath
from typing import Any

from grader.checks.failures import Missing
from grader.checks.remote import RemoteSession
from grader.checks.runs import ProgramRun
from grader.source import Block, imports, split_blocks, without_comments
from grader.wire.proxies import is_special
from grader.wire.tree import Stopped

_CHECKER = re.compile(r'^_BUNDLE = """', re.M)
_SET_UP = re.compile(r"^    from check_\w+ import set_up$", re.M)


class Student:
    """The names that the student's code left behind. It has none of its own to hide them."""

    def __init__(self, session: RemoteSession) -> None:
        vars(self)["_session"] = session

    def __getitem__(self, name: str) -> Any:
        return self._session.look_up(name)

    def __getattr__(self, name: str) -> Any:
        if is_special(name):
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: object) -> None:
        """Until the test ends."""
        self._session.ask("bind", name, value)

    def __delattr__(self, name: str) -> None:
        self._session.ask("bind", name)

    def __contains__(self, name: str) -> bool:
        return bool(self._session.ask("look_up", name))

    def __repr__(self) -> str:
        return "student"


@dataclass
class Trace:
    value: Any
    calls: list[str]
    """The student's own functions that were called, in order, once for each call."""
    returned: list[Any]
    """What each of those gave, if it was a number or a few; otherwise None."""
    packages: set[str]


class Inspection:
    """The `submission` fixture: what a test can learn beyond the values of names."""

    def __init__(self, session: RemoteSession) -> None:
        self._session = session
        self._files: dict[str, str | bytes] = {}

    def __repr__(self) -> str:
        return "submission"

    @cached_property
    def _blocks(self) -> list[Block]:
        """The student's own top-level statements, without comments or what the release added."""
        return [
            Block(line, without_comments(text).strip("\n"))
            for source in self._session.program.sources
            if not _CHECKER.search(source)
            for line, text in split_blocks(source)
            if not _SET_UP.search(text)
        ]

    @property
    def source(self) -> str:
        return "\n".join(block.text for block in self._blocks)

    def source_of(self, name: str) -> str:
        for block in reversed(self._blocks):
            if name in block.names:
                return block.text
        raise Missing(name)

    @property
    def imports(self) -> set[str]:
        modules = (module for block in self._blocks for module in imports(block.text))
        return {module.partition(".")[0] for module in modules} - {""}

    @property
    def output(self) -> str:
        return self._session.program.output

    def type(self, *lines: object) -> None:
        self._session.ask("type", _typed(lines))

    def run(
        self,
        *lines: object,
        args: Iterable[object] = (),
        stdin: str | bytes = b"",
        files: Mapping[str, str | bytes] | None = None,
        module: str = "",
    ) -> ProgramRun:
        """Run the program afresh, as `python prog.py` would. Its input is `lines`, then `stdin`."""
        arguments = shlex.split(args) if isinstance(args, str) else list(map(str, args))
        given = {**self._files, **(files or {})}
        contents = {_in_folder(name): _as_bytes(content) for name, content in given.items()}
        return self._session.run(module, arguments, _typed(lines) + _as_bytes(stdin), contents)

    def read(self, name: str) -> Any:
        return self._session.ask("read", name)

    def write(self, name: str, text: str) -> None:
        self._session.ask("write", name, text)
        self._files[name] = text

    def method(self, handle: Any, name: str) -> Any:
        return self._session.ask("getattr", handle, name)

    def definitions(self, name: str) -> list[Any]:
        return list(self._session.ask("definitions", name, copies=True))

    def trace(self, function: Any, *arguments: Any) -> Trace:
        match self._session.ask("trace", "call", function, *arguments, copies=True):
            case value, list(calls), list(returned), list(used):
                if set(map(type, calls + used)) <= {str}:
                    return Trace(value, calls, returned, set(used))
        raise Stopped("crash")

    def decides_with_numpy(self, function: Any, rows: Sequence[Any]) -> bool | None:
        """Whether numpy's numbers choose between its two results. None if that cannot be seen."""
        answer = self._session.ask("trace", "decides_with_numpy", function, rows, copies=True)
        return answer if type(answer) is bool else None

    def trace_each(
        self, function: Any, rows: Sequence[Any], changes: Mapping[str, Any] | None = None
    ) -> list[dict[str, Any]]:
        """For each row of arguments, what each inner call returned. "" is the whole call."""
        traces = self._session.ask("trace", "each", function, rows, changes or {}, copies=True)
        if type(traces) is not list or list(map(type, traces)) != [dict] * len(rows):
            raise Stopped("crash")
        return traces


def _typed(lines: Iterable[object]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()


def _as_bytes(content: str | bytes) -> bytes:
    return content.encode() if isinstance(content, str) else bytes(memoryview(content))


def _in_folder(name: str) -> str:
    """The checker has no sandbox, and would write anywhere on the student's computer."""
    path = PureWindowsPath(name)  # It knows both kinds of slash.
    if path.anchor or not path.parts or ".." in path.parts:
        raise NotImplementedError(f"{name!r} is not a path inside the student's folder")
    return path.as_posix()
