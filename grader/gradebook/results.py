"""What the tests made of each attempt, and under which tests and software."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from grader.gradebook.attempts import Attempt
from grader.gradebook.database import Section
from grader.gradebook.fingerprint import Fingerprint
from grader.results import Result, Status


@dataclass(frozen=True)
class Stored:
    """A result's label. It tells whether the result can be trusted, without decoding it."""

    tests: str
    software: str
    status: Status
    digest: str

    def is_current(self, fingerprint: Fingerprint) -> bool:
        return (self.tests, self.software) == (fingerprint.tests, fingerprint.software)

    def is_reusable(self, fingerprint: Fingerprint) -> bool:
        return self.is_current(fingerprint) and self.status != "grader_error"


class Results(Section):
    """An account's attempts with the same files share one result."""

    def store(self, attempt: Attempt, result: Result, fingerprint: Fingerprint) -> bool:
        """Keep a result, unless someone else got there first. Tells whether it was kept.

        The caller checks `fingerprint.edited()` first: a result may have seen half an edit.
        """
        whole = msgspec.msgpack.encode(result)
        with self.database.transaction(durable=False):
            if (stored := self.label(attempt)) and stored.is_reusable(fingerprint):
                return False
            self.database.run(
                "INSERT OR REPLACE INTO results VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                *(attempt.account, attempt.checksum, fingerprint.tests, fingerprint.software),
                *(result.status, hashlib.sha256(whole).hexdigest()),
                *(msgspec.msgpack.encode(_outline(result)), whole),
            )
        return True

    def expire(self, attempt: Attempt) -> None:
        """Have it graded again. The old result can be read until then."""
        query = "UPDATE results SET tests = '' WHERE account = ? AND checksum = ?"
        self.database.run(query, attempt.account, attempt.checksum)

    def label(self, attempt: Attempt) -> Stored | None:
        row = self._select("tests, software, status, digest", attempt)
        return Stored(*row) if row else None

    def read(self, attempt: Attempt, *, outline: bool = False) -> Result | None:
        """The stored result, current or not. An outline has no cells, checks or exhibits."""
        row = self._select("outline" if outline else "result", attempt)
        try:
            return msgspec.msgpack.decode(row[0], type=Result) if row else None
        except msgspec.ValidationError:  # Another version of the grader wrote it.
            return None

    def _select(self, columns: str, attempt: Attempt) -> Any:
        query = f"SELECT {columns} FROM results WHERE account = ? AND checksum = ?"
        return next(iter(self.database.run(query, attempt.account, attempt.checksum)), None)


def _outline(result: Result) -> Result:
    exercises = {
        name: replace(exercise, checks=[], exhibits=[])
        for name, exercise in result.exercises.items()
    }
    return replace(result, exercises=exercises, cells=[])
