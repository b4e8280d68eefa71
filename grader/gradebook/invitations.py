"""The links that let people into the service, and the cookies that they are swapped for.

Both are long and random, so keeping a fast hash of each is enough, and guessing needs no limit.
"""

import hashlib
import secrets
import time
from collections.abc import Iterable
from dataclasses import dataclass

from grader.gradebook.database import Database, now
from grader.gradebook.people import SERVICE, STAFF, Identity, People

SIGN_IN_SECONDS = 30 * 24 * 3600
BROWSERS_PER_LINK = 20


@dataclass(frozen=True)
class Invitation:
    """One personal link. A person may have several."""

    number: int
    identity: int
    """Uploads through the link belong to it."""
    id: str
    """The student's id as it is now, or the name of a member of staff."""
    name: str
    is_staff: bool


class Invitations:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, ids: Iterable[str], *, is_staff: bool = False) -> dict[str, str]:
        """A new link for each person. Returns the tokens, which cannot be had again."""
        tokens = {each: new_secret() for each in ids}
        with self._database.transaction():
            people = People.of(self._database)
            for person, token in tokens.items():
                if is_staff:
                    identity = people.add_identity(Identity(STAFF, person), [])
                else:
                    identity = people.own_identity(person, SERVICE)
                self._database.insert("invitations", (None, _hashed(token), identity, None))
        return tokens

    def revoke(self, invitations: Iterable[Invitation]) -> None:
        """End these links, and so every sign-in made with them. This cannot be undone."""
        with self._database.transaction():
            for each in invitations:
                query = "UPDATE invitations SET revoked_at = ? WHERE number = ?"
                self._database.run(query, now(), each.number)

    def live(self) -> list[Invitation]:
        return self._where("true")

    def has_students(self) -> bool:
        return not all(each.is_staff for each in self.live())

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
        query = f"SELECT number, identity FROM invitations WHERE revoked_at IS NULL AND {condition}"
        rows, found = self._database.run(f"{query} ORDER BY number", *values), []
        people = People.of(self._database)
        for number, identity in rows:
            if (about := people.identities[identity]).issuer == STAFF:
                found.append(Invitation(number, identity, about.handle, "", is_staff=True))
            else:
                [student] = people.owners[identity]
                found.append(Invitation(number, identity, student, people.name(student), False))
        return found


def new_secret() -> str:
    """Letters and digits only, which no mail program or spreadsheet takes apart."""
    return f"g{secrets.token_hex(20)}"


def _hashed(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
