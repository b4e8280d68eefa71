"""Who is who. One student may have several accounts: in an LMS, in the service, as a file name."""

import unicodedata
from dataclasses import dataclass

from grader.errors import InputError
from grader.gradebook.database import Section

BY_ID = "id"
"""The source of the account that a student has by being on a roster, or named by staff."""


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

    def link(self, source: str, handle: str, student: str | None, name: str = "") -> Account:
        """Say whose an account is. With None it stays whose it was, or is a new student."""
        with self.database.transaction(durable=False):
            known = self._where("handle = ? AND source = ?", handle, source)
            if known and student in (None, known[0].student):
                if name in ("", known[0].name) or (student is None and known[0].name):
                    return known[0]
                student = known[0].student
            [(number,)] = self.database.run(
                "INSERT INTO accounts (assignment, source, handle, student, name) "
                "VALUES (?1, ?2, ?3, ?4, ?5) "
                "ON CONFLICT DO UPDATE SET student = ?4, name = ?5 RETURNING number",
                *(self.assignment, source, handle, student or handle, name),
            )
        return Account(number, source, handle, student or handle, name)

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
        students = sorted({each.student for each in self._where("? IN (student, handle)", typed)})
        if len(students) > 1:
            raise InputError(
                f"{typed!r} could mean {' or '.join(students)}. "
                "Name the student by another id, such as the one in the LMS."
            )
        return students[0] if students else None

    def _where(self, condition: str, *values: object) -> list[Account]:
        rows = self.database.run(
            "SELECT number, source, handle, student, name FROM accounts "
            f"WHERE assignment = ? AND {condition}",
            *(self.assignment, *values),
        )
        return [Account(*row) for row in rows]
