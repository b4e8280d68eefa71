"""What the tests made of each attempt, and under which tests and software."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from grader.gradebook.attempts import Attempt
from grader.gradebook.database import Database
from grader.gradebook.fingerprint import Fingerprint
from grader.results import Result, Status

_OF_ATTEMPT = "WHERE assignment = ? AND identity = ? AND checksum = ? AND is_public = ?"


@dataclass(frozen=True)
class ResultLabel:
    """What a stored result was graded with. It can be read without decoding the result."""

    tests: str
    software: str
    status: Status
    digest: str

    def is_current(self, fingerprint: Fingerprint) -> bool:
        return (self.tests, self.software) == (fingerprint.tests, fingerprint.software)

    def is_reusable(self, fingerprint: Fingerprint) -> bool:
        return self.is_current(fingerprint) and self.status != "grader_error"


@dataclass
class Results:
    database: Database
    assignment: str
    is_public: bool
    """These are from runs with no hidden test: all that a student sees before the release."""

    def store(self, attempt: Attempt, result: Result, fingerprint: Fingerprint) -> bool:
        """Keep a result, unless someone else got there first. Tells whether it was kept.

        The caller checks `fingerprint.edited()` first: a result may have seen half an edit.
        """
        encoded = [msgspec.msgpack.encode(each) for each in (result.outline(), result)]
        about = fingerprint.tests, fingerprint.software, result.status, result.score
        row = None, *self._key(attempt), *about, *map(_sha256, encoded), *encoded
        with self.database.transaction(durable=False):
            if (stored := self.label(attempt)) and stored.is_reusable(fingerprint):
                return False
            number = self.database.insert("results", row, "OR REPLACE")
            if not self.is_public:
                for name, each in result.exercises.items():
                    tested = number, name, each.score, each.max_score, each.outcome
                    self.database.insert("scores", tested)
        return True

    def expire(self, attempt: Attempt) -> None:
        """Have it graded again. The old result can be read until then."""
        self.database.run(f"UPDATE results SET tests = '' {_OF_ATTEMPT}", *self._key(attempt))

    def label(self, attempt: Attempt) -> ResultLabel | None:
        row = self._select("tests, software, status, result_hash", attempt)
        return ResultLabel(*row) if row else None

    def is_current(self, attempt: Attempt, fingerprint: Fingerprint) -> bool:
        """A current `grader_error` counts, so that the service does not try it for ever."""
        return bool((label := self.label(attempt)) and label.is_current(fingerprint))

    def read(self, attempt: Attempt, *, outline: bool = False) -> Result:
        """The stored result, current or not. If there is none, its status is `pending`.

        One that is damaged is thrown away, so that the attempt is graded again.
        """
        column = "outline" if outline else "result"
        with self.database.lock:
            if row := self._select(f"CAST({column} AS BLOB), {column}_hash", attempt):
                with suppress(msgspec.DecodeError):
                    if _sha256(row[0]) == row[1]:
                        result = msgspec.msgpack.decode(row[0], type=Result)
                        return replace(result, id=attempt.student)
                self.database.run(f"DELETE FROM results {_OF_ATTEMPT}", *self._key(attempt))
        return Result(attempt.student, "pending")

    def _select(self, columns: str, attempt: Attempt) -> Any:
        query = f"SELECT {columns} FROM results {_OF_ATTEMPT}"
        return next(iter(self.database.run(query, *self._key(attempt))), None)

    def _key(self, attempt: Attempt) -> tuple[str, int, str, bool]:
        return self.assignment, attempt.identity, attempt.checksum, self.is_public


def _sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
