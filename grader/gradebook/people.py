"""Who is who: the accounts of students, and the links that let people into the service."""

import hashlib
import json
import secrets
import time
import unicodedata
from dataclasses import dataclass
from typing import TypeAlias

import msgspec

from grader.errors import InputError
from grader.gradebook.database import AssignmentTables, Database, now
from grader.messages import Text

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


class Students(AssignmentTables):
    def enrol(self, student: str, name: str = "", source: str = BY_ID) -> Account:
        """The account in a source that calls students by their own ids."""
        return self.link(source, student, student, name)

    def link(self, source: str, handle: str, student: str, name: str = "") -> Account:
        """Say whose an account is. Its work, marks and extensions go with it."""
        known = self.account(source, handle)
        if known and known.student == student and name in ("", known.name):
            return known
        with self.database.transaction(durable=False):
            self.database.run(
                "INSERT INTO accounts VALUES (NULL, ?1, ?2, ?3, ?4, ?5) "
                "ON CONFLICT (assignment, handle, source) DO UPDATE SET student = ?4, name = ?5",
                *(self.assignment, source, handle, student, name),
            )
            return self._where("handle = ? AND source = ?", handle, source)[0]

    def release_handle(self, account: Account) -> None:
        """Let someone else have the handle. The work stays, under one that no file can have."""
        query = "UPDATE accounts SET handle = handle || '/' || number WHERE number = ?"
        self.database.run(query, account.number)

    def remember_folder(self, participant: str, folder: str) -> None:
        self.database.insert("moodle_folders", (self.assignment, participant, folder), "OR REPLACE")

    def folder(self, participant: str) -> str | None:
        """Moodle takes feedback back in the folder in which it gave out the work."""
        query = "SELECT folder FROM moodle_folders WHERE assignment = ? AND participant = ?"
        folder: str | None = self.database.value(query, self.assignment, participant)
        return folder

    def set_unmatched(self, files: list[Text]) -> None:
        self.database.insert("unmatched", (self.assignment, json.dumps(files)), "OR REPLACE")

    def unmatched(self) -> list[Text]:
        """The files of the last download that was uploaded to the service, that are nobody's."""
        query = "SELECT files FROM unmatched WHERE assignment = ?"
        return list(json.loads(self.database.value(query, self.assignment) or "[]"))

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


SIGN_IN_SECONDS = 30 * 24 * 3600
BROWSERS_PER_LINK = 20


@dataclass(frozen=True)
class Person:
    id: str
    """As the roster writes it, leading zeros and all."""
    name: str = ""
    lms_id: str = ""
    """Canvas's user id or Moodle's participant number, where the roster is that LMS's sheet."""
    aliases: tuple[str, ...] = ()
    """Logins, email addresses and other ids."""


Roster: TypeAlias = list[Person]


@dataclass(frozen=True)
class Invitation:
    """One personal link. A person may have several."""

    number: int
    person: Person
    is_staff: bool


class Invitations:
    """Tokens and cookies are long and random, so keeping a fast hash of each is enough."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, person: Person, *, is_staff: bool = False) -> str:
        """The new link's token, which cannot be had again."""
        token = new_secret()
        with self._database.transaction():
            row = None, _hashed(token), person.id, is_staff, msgspec.msgpack.encode(person), None
            self._database.insert("invitations", row)
        return token

    def revoke(self, person: str, *, is_staff: bool) -> None:
        """End all of a person's links, and so every sign-in made with them."""
        with self._database.transaction():
            self._database.run(
                "UPDATE invitations SET revoked_at = ? "
                "WHERE person = ? AND is_staff = ? AND revoked_at IS NULL",
                *(now(), person, is_staff),
            )

    def live(self) -> list[Invitation]:
        return self._where("true")

    def roster(self) -> Roster:
        """The students who have a link, each as their latest invitation describes them."""
        people = {each.person.id: each.person for each in self.live() if not each.is_staff}
        return list(people.values())

    def with_token(self, token: str) -> Invitation | None:
        return next(iter(self._where("token_hash = ?", _hashed(token))), None)

    def with_cookie(self, cookie: str) -> Invitation | None:
        found = self._where(
            "number = (SELECT invitation FROM sign_ins WHERE cookie_hash = ? AND expires_at > ?)",
            *(_hashed(cookie), time.time()),
        )
        return next(iter(found), None)

    def sign_in(self, invitation: Invitation) -> str:
        """A new cookie. It is not the token, so signing out can end it."""
        cookie = new_secret()
        with self._database.transaction(durable=False):
            row = None, _hashed(cookie), invitation.number, time.time() + SIGN_IN_SECONDS
            self._database.insert("sign_ins", row)
            self._database.run(
                "DELETE FROM sign_ins WHERE number IN (SELECT number FROM sign_ins "
                "WHERE invitation = ? ORDER BY number DESC LIMIT -1 OFFSET ?)",
                *(invitation.number, BROWSERS_PER_LINK),
            )
        return cookie

    def sign_out(self, cookie: str) -> None:
        with self._database.transaction():
            self._database.run("DELETE FROM sign_ins WHERE cookie_hash = ?", _hashed(cookie))

    def _where(self, condition: str, *values: object) -> list[Invitation]:
        rows = self._database.run(
            "SELECT number, details, is_staff FROM invitations "
            f"WHERE revoked_at IS NULL AND {condition} ORDER BY number",
            *values,
        )
        return [
            Invitation(number, msgspec.msgpack.decode(details, type=Person), bool(is_staff))
            for number, details, is_staff in rows
        ]


def new_secret() -> str:
    """Letters and digits only, which no mail program or spreadsheet takes apart."""
    return f"g{secrets.token_hex(20)}"


def _hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
