"""The `submission` fixture: what a test can learn beyond the values of names."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from grader.checks.failures import Missing
from grader.checks.remote import RemoteSession
from grader.source import split_blocks, without_comments, without_strings_and_comments
from grader.wire.tree import Stopped

_CHECKER = re.compile(r'^_BUNDLE = """', re.M)
_SET_UP = re.compile(r"^    from check_\w+ import set_up$", re.M)
_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*(?:from[ \t]+(\w+)[\w. \t]*?\bimport\b|import[ \t]+([^;\n]*))", re.M
)


@dataclass
class Trace:
    value: Any
    calls: list[str]
    """The student's own functions that were called, in order, once for each call."""
    returned: list[Any]
    """What each of those gave, if it was a number or a few; otherwise None."""
    packages: set[str]


class Inspection:
    def __init__(self, conversation: RemoteSession) -> None:
        self._conversation = conversation

    def __repr__(self) -> str:
        return "submission"

    @cached_property
    def _blocks(self) -> list[str]:
        """The student's own top-level statements, without comments or what the release added."""
        return [
            without_comments(block).strip("\n")
            for source in self._conversation.link.sources
            if not _CHECKER.search(source)
            for _, block in split_blocks(source)
            if not _SET_UP.search(block)
        ]

    @property
    def source(self) -> str:
        return "\n".join(self._blocks)

    def source_of(self, name: str) -> str:
        defines = re.compile(rf"^(?:(?:async +)?def +|class +){name}\b|^{name} *[:=]", re.M)
        for block in reversed(self._blocks):
            if defines.search(block):
                return block
        raise Missing(name)

    @property
    def imports(self) -> set[str]:
        """Read without a parser, so that a syntax error elsewhere hides none."""
        code = "\n".join(map(without_strings_and_comments, self._blocks))
        return {
            name
            for origin, names in _IMPORT.findall(code.replace("\\\n", " "))
            for name in re.findall(r"(?:^|,)\s*(\w+)", origin or names)
        }

    @property
    def output(self) -> str:
        return self._conversation.link.output

    def type(self, *lines: str) -> None:
        self._conversation.ask("type", list(map(str, lines)))

    def run(self, *lines: str) -> str:
        return self._conversation.rerun(tuple(map(str, lines)))

    def read(self, name: str) -> Any:
        return self._conversation.ask("read", name)

    def write(self, name: str, text: str) -> None:
        self._conversation.ask("write", name, text)

    def method(self, handle: Any, name: str) -> Any:
        return self._conversation.ask("apply", "getattr", handle, name)

    def definitions(self, name: str) -> list[Any]:
        return list(self._conversation.ask("definitions", name))

    def trace(self, function: Any, *arguments: Any) -> Trace:
        match self._conversation.ask("trace", function, *arguments):
            case value, list(calls), list(returned), list(used):
                if set(map(type, calls + used)) <= {str}:
                    return Trace(value, calls, returned, set(used))
        raise Stopped("crash")
