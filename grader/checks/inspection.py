"""The `submission` fixture: what a test can learn beyond the values of names."""

import re
from dataclasses import dataclass
from typing import Any

from grader.blocks import without_strings_and_comments
from grader.checks.conversation import Conversation
from grader.sandbox.stopped import Stopped

_IMPORT = re.compile(
    r"(?:^|[;:])[ \t]*+(?:from[ \t]+(\w+)[\w. \t]*?\bimport\b|import[ \t]+([^;\n]*))", re.M
)


@dataclass
class Trace:
    value: Any
    calls: list[str]
    """The student's own functions that were called, in order, once for each call."""
    packages: set[str]


class Inspection:
    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation

    def __repr__(self) -> str:
        return "submission"

    @property
    def source(self) -> str:
        return "\n".join(self._conversation.link.sources)

    @property
    def imports(self) -> set[str]:
        """Read without a parser, so that a syntax error elsewhere hides none."""
        code = "\n".join(map(without_strings_and_comments, self._conversation.link.sources))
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
            case value, list(calls), list(used) if all(type(each) is str for each in calls + used):
                return Trace(value, calls, set(used))
        raise Stopped("crash")
