"""What staff decided: marks, extensions, releases. Rows are only added, so they are the history."""

from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from grader.errors import InputError
from grader.gradebook.database import Section


class Marking(msgspec.Struct, frozen=True, array_like=True):
    """One time that a mark was set or cleared."""

    number: int
    exercise: str
    score: float | None
    """None where the mark was cleared."""
    reason: str
    author: str
    set_at: datetime
    checksum: str | None
    """Of the attempt that was marked, if there was one."""
    criteria: str
    """The positions of the rubric's lines that were met, separated by spaces."""


class MarkConflict(InputError):
    """Someone else changed a mark after it was last seen."""

    def __init__(self, current: Marking) -> None:
        super().__init__(f"{current.author} has just changed this mark. Look at it again.")
        self.current = current


class Decisions(Section):
    def markings(self, student: str) -> list[Marking]:
        """Oldest first."""
        rows = self.database.run(
            "SELECT marks.number, exercise, score, reason, author, set_at, checksum, criteria "
            "FROM marks JOIN accounts ON account = accounts.number "
            "WHERE assignment = ? AND student = ?",
            *(self.assignment, student),
        )
        return msgspec.convert(sorted(rows), list[Marking])

    def latest_markings(self, student: str) -> dict[str, Marking]:
        """By exercise."""
        return {marking.exercise: marking for marking in self.markings(student)}

    def extension(self, student: str) -> datetime | None:
        rows = self.database.run(
            "SELECT extensions.number, until "
            "FROM extensions JOIN accounts ON account = accounts.number "
            "WHERE assignment = ? AND student = ?",
            *(self.assignment, student),
        )
        _, until = max(rows, default=(0, None))
        return datetime.fromisoformat(until) if until else None

    def comments(self, exercise: str, limit: int) -> list[str]:
        """What staff have written about an exercise, the most used first."""
        rows = self.database.run(
            "SELECT reason FROM marks JOIN accounts ON account = accounts.number "
            "WHERE assignment = ? AND exercise = ? AND reason != '' GROUP BY reason "
            "ORDER BY count(DISTINCT student) DESC, max(marks.number) DESC LIMIT ?",
            *(self.assignment, exercise, limit),
        )
        return [reason for (reason,) in rows]

    def is_released(self) -> bool:
        query = "SELECT released FROM releases WHERE assignment = ? ORDER BY number DESC LIMIT 1"
        return self.database.run(query, self.assignment) == [(1,)]

    def first_released(self) -> datetime | None:
        """Withdrawing a release does not make anyone forget what they saw."""
        query = "SELECT min(set_at) FROM releases WHERE assignment = ? AND released"
        [(time,)] = self.database.run(query, self.assignment)
        return datetime.fromisoformat(time) if time else None

    def set_released(self, released: bool, author: str) -> None:
        with self.database.transaction():
            self.database.run(
                "INSERT INTO releases VALUES (NULL, ?, ?, ?, ?)",
                *(self.assignment, released, author, datetime.now(UTC).isoformat()),
            )

    def add_marking(
        self,
        account: int,
        exercise: str,
        score: float | None,
        reason: str,
        author: str,
        checksum: str | None,
        criteria: Sequence[int] = (),
    ) -> None:
        self.database.run(
            "INSERT INTO marks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(account, exercise, score, reason, author, datetime.now(UTC).isoformat(), checksum),
            " ".join(map(str, criteria)),
        )

    def add_extension(self, account: int, until: datetime | None, author: str) -> None:
        self.database.run(
            "INSERT INTO extensions VALUES (NULL, ?, ?, ?, ?)",
            *(account, until and until.isoformat(), author, datetime.now(UTC).isoformat()),
        )
