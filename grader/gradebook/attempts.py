"""Everything that was ever handed in, which of it counts, and what the tests made of it."""

import hashlib
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

import msgspec

from grader.assignment import Deadline
from grader.gradebook.database import AssignmentTables, Database, now
from grader.gradebook.deadlines import instant
from grader.gradebook.fingerprint import Fingerprint, digest
from grader.gradebook.people import Account
from grader.intake.submission import Submission
from grader.results import Result, Status


class Attempt(msgspec.Struct, frozen=True, array_like=True):
    number: int
    """Rises in the order in which attempts reached the gradebook."""
    public_id: str
    """Cannot be guessed, so it is the one to show in a receipt or a link."""
    account: int
    student: str
    source: str
    checksum: str
    """Of every file's name and bytes. `Attempts.hashes` gives each file's own."""
    submitted_at: datetime | None
    """As the source stated it, with or without a zone. Never invented."""
    late: bool
    """The LMS said so."""
    recorded_at: datetime
    revision: int
    """Where a source has no times but numbers its uploads, as Canvas does. Otherwise 0."""

    @property
    def received_at(self) -> datetime:
        return self.submitted_at or self.recorded_at


class Attempts(AssignmentTables):
    def record(
        self, account: Account, submission: Submission, *, revision: int = 0, anew: bool = True
    ) -> Attempt:
        """Keep a submission durably. Seeing the same one again adds nothing.

        Work that goes back to an earlier state is a new attempt, unless `anew` is false.
        """
        hashes = {path: hashlib.sha256(data).hexdigest() for path, data in submission.files.items()}
        details = msgspec.msgpack.encode(
            replace(submission, id="", files={}, submitted_at=None, late=False)
        )
        checksum = digest(sorted(hashes.items()), details)
        time = submission.submitted_at.isoformat() if submission.submitted_at else None
        same = (account.number, checksum, submission.late)
        with self.database.transaction():
            rivals = self._where("student = ? AND submitted_at IS ?", account.student, time)
            if anew:
                rivals = [
                    each
                    for each in rivals
                    if each.revision == revision or each.account != account.number
                ][-1:]
            for known in rivals:
                if (known.account, known.checksum, known.late) == same:
                    return known
            number = self.database.insert(
                "attempts",
                (
                    None,
                    secrets.token_hex(16),
                    *same[:2],
                    time,
                    submission.late,
                    now(),
                    revision,
                    details,
                ),
            )
            for position, (path, data) in enumerate(submission.files.items()):
                self.database.insert("contents", (hashes[path], data), "OR IGNORE")
                self.database.insert("files", (number, position, path, hashes[path]))
            return self._where("attempts.number = ?", number)[0]

    def of(self, student: str) -> list[Attempt]:
        """In the order in which they reached the gradebook."""
        return self._where("student = ?", student)

    def get(self, public_id: str) -> Attempt | None:
        return next(iter(self._where("public_id = ?", public_id)), None)

    def hashes(self, attempt: Attempt) -> dict[str, str]:
        """The SHA-256 of each file, by path."""
        query = "SELECT path, hash FROM files WHERE attempt = ? ORDER BY position"
        return dict(self.database.run(query, attempt.number))

    def read(self, attempt: Attempt) -> Submission:
        files = self.database.run(
            "SELECT path, data FROM files JOIN contents USING (hash) "
            "WHERE attempt = ? ORDER BY position",
            attempt.number,
        )
        [(details,)] = self.database.run(
            "SELECT details FROM attempts WHERE number = ?", attempt.number
        )
        return replace(
            msgspec.msgpack.decode(details, type=Submission),
            id=attempt.student,
            files=dict(files),
            submitted_at=attempt.submitted_at,
            late=attempt.late,
        )

    def _where(self, condition: str, *values: object) -> list[Attempt]:
        rows = self.database.run(
            "SELECT attempts.number, public_id, account, student, source, checksum, "
            "submitted_at, late, recorded_at, revision "
            "FROM attempts JOIN accounts ON account = accounts.number "
            f"WHERE assignment = ? AND {condition}",
            *(self.assignment, *values),
        )
        return msgspec.convert(sorted(rows), list[Attempt], strict=False)


def assignment_of(database: Database, public_id: str) -> str | None:
    rows = database.run(
        "SELECT assignment FROM attempts JOIN accounts ON account = accounts.number "
        "WHERE public_id = ?",
        public_id,
    )
    return rows[0][0] if rows else None


def contenders(attempts: list[Attempt], deadline: Deadline | None) -> list[Attempt]:
    """The latest attempt with a time and the latest without one. The first of these counts.

    Neither can be shown to be the later, so the one that reached the gradebook last is first.
    """
    timed = {
        (instant(each.submitted_at, deadline), each.number): each
        for each in attempts
        if each.submitted_at
    }
    untimed = [each for each in attempts if not each.submitted_at]
    untimed = [each for each in untimed if each.account == untimed[-1].account]
    latest = sorted(untimed, key=lambda each: each.revision)[-1:]
    latest += [timed[max(timed)]] if timed else []
    return sorted(latest, key=lambda each: -each.number)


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
    """An account's attempts with the same files share one result."""

    database: Database
    table: Literal["results", "public_results"]

    def store(self, attempt: Attempt, result: Result, fingerprint: Fingerprint) -> bool:
        """Keep a result, unless someone else got there first. Tells whether it was kept.

        The caller checks `fingerprint.edited()` first: a result may have seen half an edit.
        """
        outline, whole = map(msgspec.msgpack.encode, (result.outline(), result))
        label = fingerprint.tests, fingerprint.software, result.status, digest(whole)
        with self.database.transaction(durable=False):
            if (stored := self.label(attempt)) and stored.is_reusable(fingerprint):
                return False
            row = attempt.account, attempt.checksum, *label, outline, whole
            self.database.insert(self.table, row, "OR REPLACE")
        return True

    def expire(self, attempt: Attempt) -> None:
        """Have it graded again. The old result can be read until then."""
        query = f"UPDATE {self.table} SET tests = '' WHERE account = ? AND checksum = ?"
        self.database.run(query, attempt.account, attempt.checksum)

    def label(self, attempt: Attempt) -> ResultLabel | None:
        row = self._select("tests, software, status, digest", attempt)
        return ResultLabel(*row) if row else None

    def is_current(self, attempt: Attempt, fingerprint: Fingerprint) -> bool:
        """A current `grader_error` counts, so that the service does not try it for ever."""
        return bool((label := self.label(attempt)) and label.is_current(fingerprint))

    def read(self, attempt: Attempt, *, outline: bool = False) -> Result:
        """The stored result, current or not. If there is none, its status is `pending`."""
        if row := self._select("outline" if outline else "result", attempt):
            with suppress(msgspec.ValidationError):  # Another version of the grader wrote it.
                return replace(msgspec.msgpack.decode(row[0], type=Result), id=attempt.student)
        return Result(attempt.student, "pending")

    def _select(self, columns: str, attempt: Attempt) -> Any:
        query = f"SELECT {columns} FROM {self.table} WHERE account = ? AND checksum = ?"
        return next(iter(self.database.run(query, attempt.account, attempt.checksum)), None)
