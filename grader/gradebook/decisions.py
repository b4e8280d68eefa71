"""What staff decided: marks and extensions. Rows are only ever added, so they are the history."""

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


class MarkConflict(InputError):
    """Someone else changed a mark after it was last seen."""

    def __init__(self, current: Marking) -> None:
        super().__init__(f"{current.author} has just changed this mark. Look at it again.")
        self.current = current


class Decisions(Section):
    def markings(self, student: str) -> list[Marking]:
        """Oldest first."""
        rows = self.database.run(
            "SELECT marks.number, exercise, score, reason, author, set_at, checksum "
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

    def add_marking(
        self,
        account: int,
        exercise: str,
        score: float | None,
        reason: str,
        author: str,
        checksum: str | None,
    ) -> None:
        self.database.run(
            "INSERT INTO marks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)",
            *(account, exercise, score, reason, author, datetime.now(UTC).isoformat(), checksum),
        )

    def add_extension(self, account: int, until: datetime | None, author: str) -> None:
        self.database.run(
            "INSERT INTO extensions VALUES (NULL, ?, ?, ?, ?)",
            *(account, until and until.isoformat(), author, datetime.now(UTC).isoformat()),
        )
