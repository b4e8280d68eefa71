"""Who is who. One student may have several accounts: in an LMS, in the service, as a file name."""

import unicodedata
from dataclasses import dataclass

from grader.errors import InputError
from grader.gradebook.database import Section

BY_ID = "id"
"""The source of an account that is only a name for someone: an id on a roster, or a login."""
ROSTER_LMS = "lms"
"""The source of an LMS's own number for someone, where it is known only from a roster."""


@dataclass(frozen=True)
class Account:
    number: int
    source: str
    """Such as "canvas", "file" or "service"."""
    handle: str
    """What that source calls the student."""
    student: str
    name: str


class Students(Section):
    def enrol(self, student: str, name: str = "", source: str = BY_ID) -> Account:
        """The account in a source that calls students by their own ids."""
        return self.link(source, student, student, name)

    def link(self, source: str, handle: str, student: str, name: str = "") -> Account:
        """Say whose an account is. Its work, marks and extensions go with it."""
        known = self.account(source, handle)
        if known and known.student == student and name in ("", known.name):
            return known
        with self.database.transaction(durable=False):
            [(number,)] = self.database.run(
                "INSERT INTO accounts (assignment, source, handle, student, name) "
                "VALUES (?1, ?2, ?3, ?4, ?5) "
                "ON CONFLICT DO UPDATE SET student = ?4, name = ?5 RETURNING number",
                *(self.assignment, source, handle, student, name),
            )
        return Account(number, source, handle, student, name)

    def release_handle(self, account: Account) -> None:
        """Let someone else have the handle. The work stays, under one that no file can have."""
        query = "UPDATE accounts SET handle = handle || '/' || number WHERE number = ?"
        self.database.run(query, account.number)

    def account(self, source: str, handle: str) -> Account | None:
        return next(iter(self._where("handle = ? AND source = ?", handle, source)), None)

    def accounts(self, student: str | None = None) -> list[Account]:
        """One student's, or everyone's."""
        return self._where("true") if student is None else self._where("student = ?", student)

    def ids(self) -> list[str]:
        return sorted({account.student for account in self.accounts()})

    def name(self, student: str) -> str:
        """The roster's spelling if there is one, or else the latest."""
        named = [account for account in self.accounts(student) if account.name]
        latest = max(named, key=lambda each: (each.source == BY_ID, each.number), default=None)
        return latest.name if latest else ""

    def find(self, typed: str) -> str | None:
        """The student whom staff mean by an id, or by what an LMS or a file calls them."""
        typed = unicodedata.normalize("NFC", typed.strip())
        accounts = self.accounts(typed) or self._where("handle = ?", typed)
        if len(students := sorted({account.student for account in accounts})) > 1:
            raise InputError(f"{typed!r} could mean {' or '.join(students)}. Give that id instead.")
        return students[0] if students else None

    def _where(self, condition: str, *values: object) -> list[Account]:
        rows = self.database.run(
            "SELECT number, source, handle, student, name FROM accounts "
            f"WHERE assignment = ? AND {condition}",
            *(self.assignment, *values),
        )
        return [Account(*row) for row in rows]
