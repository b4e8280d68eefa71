"""Who may use the service. Only hashes of tokens and cookies are kept.

Both are long and random, so a fast hash is enough, and guessing needs no limit.
"""

import hashlib
import secrets
import time
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from grader.gradebook.database import Database
from grader.intake.roster import Person, Roster

SIGN_IN_SECONDS = 30 * 24 * 3600
BROWSERS_PER_LINK = 20


@dataclass(frozen=True)
class Invitation:
    """One personal link. A person may have several."""

    number: int
    person: Person
    is_staff: bool


class Invitations:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, person: Person, *, is_staff: bool = False) -> str:
        """The new link's token, which cannot be had again."""
        token = new_secret()
        with self._database.transaction():
            self._database.run(
                "INSERT INTO invitations VALUES (NULL, ?, ?, ?, ?, NULL)",
                *(_hashed(token), person.id, is_staff, msgspec.msgpack.encode(person)),
            )
        return token

    def revoke(self, person: str, *, is_staff: bool) -> None:
        """End all of a person's links, and so every sign-in made with them."""
        with self._database.transaction():
            self._database.run(
                "UPDATE invitations SET revoked_at = ? "
                "WHERE person = ? AND is_staff = ? AND revoked_at IS NULL",
                *(datetime.now(UTC).isoformat(), person, is_staff),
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
            self._database.run(
                "INSERT INTO sign_ins VALUES (NULL, ?, ?, ?)",
                *(_hashed(cookie), invitation.number, time.time() + SIGN_IN_SECONDS),
            )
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
