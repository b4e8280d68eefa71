"""Everything that was ever handed in, and which of it counts."""

import hashlib
import secrets
from dataclasses import replace
from datetime import UTC, datetime

import msgspec

from grader.assignment import Deadline
from grader.gradebook.database import Database, Section
from grader.gradebook.fingerprint import digest
from grader.gradebook.lateness import instant
from grader.gradebook.students import Account
from grader.intake.submission import Submission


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


class Attempts(Section):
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
            [(number,)] = self.database.run(
                "INSERT INTO attempts VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING number",
                *(secrets.token_hex(16), account.number, checksum, time, submission.late),
                *(datetime.now(UTC).isoformat(), revision, details),
            )
            for position, (path, data) in enumerate(submission.files.items()):
                self.database.run(
                    "INSERT OR IGNORE INTO contents VALUES (?, ?)", hashes[path], data
                )
                self.database.run(
                    "INSERT INTO files VALUES (?, ?, ?, ?)", number, position, path, hashes[path]
                )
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
