"""The links that let people into the service, and the cookies that they are swapped for.

Both are long and random, so keeping a fast hash of each is enough, and guessing needs no limit.
"""

import re
import secrets
import time
from collections import Counter
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass

from grader.errors import InputError
from grader.gradebook.database import Database
from grader.gradebook.fingerprint import sha256
from grader.gradebook.people import SERVICE, STAFF, Identity, People
from grader.messages import Text, say, verbatim

SIGN_IN_SECONDS = 30 * 24 * 3600
BROWSERS_PER_LINK = 20
MOST_NAMED = 5
_WORKS = """act NOT IN undone AND NOT EXISTS (
    SELECT 1 FROM revocations WHERE invitation = number AND revocations.act NOT IN undone
)"""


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


@dataclass
class Invitations:
    database: Database

    def add(
        self, ids: Iterable[str], author: str, *, is_staff: bool = False, replace: bool = False
    ) -> dict[str, str]:
        """A new link for each person. Returns the tokens, which cannot be had again."""
        if not (tokens := {each: new_secret() for each in ids}):
            return {}
        summary = say("acts.replaced_links" if replace else "acts.made_links", who=named(tokens))
        with self.database.acting(author, "link", "", summary) as act:
            if replace:
                self.end(act, self.of(tokens, is_staff=is_staff))
            for person, identity in self.identities(tokens, is_staff=is_staff).items():
                self.store(act, identity, tokens[person])
        return tokens

    def identities(self, ids: Iterable[str], *, is_staff: bool = False) -> dict[str, int]:
        """What each person's next link will belong to."""
        people = People.of(self.database)
        if is_staff:
            return {each: people.add_identity(Identity(STAFF, each), []) for each in ids}
        return {each: people.own_identity(each, SERVICE) for each in ids}

    def store(self, act: int, identity: int, token: str) -> None:
        self.database.insert("invitations", (None, act, _hashed(token), identity))

    def revoke(self, links: Sequence[Invitation], author: str) -> None:
        summary = say("acts.revoked_links", who=named({each.id for each in links}))
        with self.database.acting(author, "link", "", summary) as act:
            self.end(act, links)

    def end(self, act: int, links: Iterable[Invitation]) -> None:
        """Undoing the act brings the links back, but not the browsers that were signed in."""
        for each in links:
            self.database.insert("revocations", (each.number, act), "OR IGNORE")
            self.database.run("DELETE FROM sign_ins WHERE invitation = ?", each.number)

    def of(self, ids: Container[str], *, is_staff: bool = False) -> list[Invitation]:
        """These people's links that work."""
        return [each for each in self.live() if each.id in ids and each.is_staff == is_staff]

    def works(self, link: Invitation) -> bool:
        return bool(self._where("number = ?", link.number))

    def live(self) -> list[Invitation]:
        return self._where("true")

    def counts(self, *, is_staff: bool = False) -> Counter[str]:
        """How many links that work each person has."""
        return Counter(each.id for each in self.live() if each.is_staff == is_staff)

    def with_token(self, token: str) -> Invitation | None:
        return next(iter(self._where("token_hash = ?", _hashed(token))), None)

    def with_cookie(self, cookie: str) -> Invitation | None:
        query = "SELECT invitation FROM sign_ins WHERE cookie_hash = ? AND expires_at > ?"
        return next(iter(self._where(f"number = ({query})", _hashed(cookie), time.time())), None)

    def sign_in(self, invitation: Invitation, cookie: str = "") -> str:
        """By default with a new cookie. It is not the token, so signing out can end it."""
        cookie = cookie or new_secret()
        with self.database.transaction(durable=False):
            row = None, _hashed(cookie), invitation.number, time.time() + SIGN_IN_SECONDS
            self.database.insert("sign_ins", row, "OR REPLACE")
            self.database.run(
                "DELETE FROM sign_ins WHERE number IN (SELECT number FROM sign_ins "
                "WHERE invitation = ? ORDER BY number DESC LIMIT -1 OFFSET ?)",
                *(invitation.number, BROWSERS_PER_LINK),
            )
        return cookie

    def sign_out(self, cookie: str) -> None:
        with self.database.transaction():
            self.database.run("DELETE FROM sign_ins WHERE cookie_hash = ?", _hashed(cookie))

    def _where(self, condition: str, *values: object) -> list[Invitation]:
        query = f"SELECT number, identity FROM invitations WHERE {_WORKS} AND {condition}"
        rows, found = self.database.run(f"{query} ORDER BY number", *values), []
        people = People.of(self.database)
        for number, identity in rows:
            if (about := people.identities[identity]).issuer == STAFF:
                found.append(Invitation(number, identity, about.handle, "", is_staff=True))
            else:
                [student] = people.owners[identity]
                found.append(Invitation(number, identity, student, people.name(student), False))
        return found


def named(ids: Collection[str]) -> Text:
    """For an act's summary."""
    is_many = len(ids) > MOST_NAMED
    return say("acts.people", count=len(ids)) if is_many else verbatim(", ".join(sorted(ids)))


def personal_link(url: str, token: str) -> str:
    """Browsers send a fragment to no server, so the token reaches no log and no referrer."""
    return f"{url.rstrip('/')}/join#{token}"


def links_table(url: str, tokens: Iterable[tuple[str, str]]) -> list[tuple[str, str, str]]:
    """The rows of a CSV file for a mail merge."""
    return [("id", "token", "link"), *((id, t, personal_link(url, t)) for id, t in tokens)]


def require_address(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#@]+(/[^\s?#]*)?", url):
        why = say("people.no_address", typed=url[:100])
        raise InputError(why, at_terminal="Write --url as https://grader.example.edu.")
    return url


def new_secret() -> str:
    """Letters and digits only, which no mail program or spreadsheet takes apart."""
    return f"g{secrets.token_hex(20)}"


def _hashed(secret: str) -> str:
    return sha256(secret.encode(errors="replace"))
