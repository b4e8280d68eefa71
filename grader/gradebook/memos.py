"""What one run leaves for the next. Losing a memo costs time, never a grade."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TypeVar

import msgspec

from grader.gradebook.database import Section

T = TypeVar("T")


class Memos(Section):
    def get(self, topic: str, key: str, shape: type[T]) -> T | None:
        for (value,) in self.database.run(
            "SELECT value FROM memos WHERE assignment = ? AND topic = ? AND key = ?",
            *(self.assignment, topic, key),
        ):
            with suppress(msgspec.DecodeError):  # Another version of the grader wrote it.
                return msgspec.msgpack.decode(value, type=shape)
        return None

    def put(self, topic: str, values: Mapping[str, object]) -> None:
        with self.database.transaction(durable=False):
            for key, value in values.items():
                self.database.run(
                    "INSERT OR REPLACE INTO memos VALUES (?, ?, ?, ?)",
                    *(self.assignment, topic, key, msgspec.msgpack.encode(value)),
                )
