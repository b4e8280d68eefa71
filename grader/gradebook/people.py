"""Who is who in a course.

A student is known by an id, and has identities: a student number, a login, an LMS's account, a file
that was handed in, a link to the service. Work, marks and decisions belong to an identity, and move
with it when staff correct whose it is. An identity may be a group's, or as yet nobody's.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Literal, NamedTuple, Self, TypeAlias, TypeVar
from unicodedata import normalize

from grader.errors import InputError
from grader.gradebook.database import PERMANENT, Database
from grader.intake.submission import listed
from grader.messages import say

# Issuers of identities. Each LMS is one too, under its own name.
NUMBER = "number"
"""A roster gave it as the student's number."""
ID = "id"
"""A login, an e-mail address or any other id on a roster."""
TEAM = "team"
"""The name of a team, as the LMS's sheet for one assignment gave it."""
FILE = "file"
SERVICE = "service"
STAFF = "staff"
SELF = "self"
"""Holds what was decided about a student, apart from any work."""

Decision: TypeAlias = Literal[
    "extension", "choice", "extra attempts", "group", "proposal", "drop", "discard"
]

T = TypeVar("T")

STUDENTS_PER_READ = 100
EMAIL = re.compile(r"(?a)[\w.+'%-]{1,64}@[\w-]{1,63}(\.[\w-]{1,63}){1,8}")

_VERSION = """
    SELECT (SELECT max(number) FROM ties), (SELECT max(number) FROM people),
    (SELECT max(number) FROM decisions), (SELECT max(number) FROM acts WHERE kind = 'undo')
"""


class Identity(NamedTuple):
    issuer: str
    handle: str
    """What the issuer calls the student."""
    name: str = ""
    assignment: str = ""
    """Empty if it holds for the whole course."""
    label: str = ""
    """The name of its file or folder in a download."""
    origin: str = ""
    """Which download that was."""
    doubt: str = ""
    """The key of a message for staff, if whose it is should be checked."""
    number: int = 0

    @property
    def file(self) -> str:
        """What staff call its work."""
        return self.label or self.handle


class People:
    """The course's people at one moment. After writing through it, get a new one from `of`."""

    @classmethod
    def of(cls, database: Database) -> Self:
        with database.lock:
            people: Self | None = database.derived.get("pinned people")
            if people:
                return people
            version = database.run(_VERSION)
            known_version, people = database.derived.get("people", (None, None))
            if not people or known_version != version:
                database.derived["people"] = version, (people := cls(database))
            return people

    @classmethod
    @contextmanager
    def pinned(cls, database: Database) -> Iterator[None]:
        """For many small reads: `of` does not look for changes, and no other thread cuts in."""
        with database.lock:
            database.derived["pinned people"] = cls.of(database)
            try:
                yield
            finally:
                database.derived.pop("pinned people", None)

    @classmethod
    def read_each(
        cls, database: Database, read: Callable[[str], T], students: Sequence[str]
    ) -> list[T]:
        """Pinned for a few students at a time, so that other threads need not wait for a class."""
        found: list[T] = []
        for start in range(0, len(students), STUDENTS_PER_READ):
            with cls.pinned(database):
                found += map(read, students[start : start + STUDENTS_PER_READ])
        return found

    def __init__(self, database: Database) -> None:
        self.database = database
        live = "WHERE act NOT IN undone ORDER BY number"
        rows = database.run(f"SELECT id, name, role FROM people {live}")
        latest = {student: (name, role) for student, name, role in rows}
        self.roster = {student: name for student, (name, role) in latest.items() if role}
        """The students whom a roster has named, with their names. Others have only handed in."""
        decisions = database.run(f"SELECT assignment, kind, identity, value FROM decisions {live}")
        ties = database.run(f"SELECT identity, act, student FROM ties {live}")
        # Read last, since another process may be adding to all of these.
        self.identities = {
            row[0]: Identity._make((*row[1:], row[0]))
            for row in database.run("SELECT * FROM identities")
        }

        self.owners: dict[int, list[str]] = {number: [] for number in self.identities}
        tied_by: dict[int, int] = {}
        for identity, act, student in ties:
            kept = self.owners[identity] if tied_by.get(identity) == act else []
            self.owners[identity], tied_by[identity] = kept + [student] * bool(student), act
        by_staff = set(database.column("SELECT number FROM acts WHERE kind = 'assign'"))
        self.assigned = {identity for identity, act in tied_by.items() if act in by_staff}
        """The identities whose owners staff have named. No rule overrides that."""
        self._owned: dict[str, list[Identity]] = defaultdict(list)
        for number, owners in self.owners.items():
            for student in owners:
                self._owned[student].append(self.identities[number])

        self.discarded = {each for _, kind, each, _ in decisions if kind == "discard"}
        self._decided: dict[tuple[str, Decision], dict[str, str]] = defaultdict(dict)
        for assignment, kind, identity, value in decisions:
            for student in self.owners[identity]:
                self._decided[assignment, kind][student] = value
                if value is None:
                    del self._decided[assignment, kind][student]
        self.dropped = self.decided("", "drop").keys()
        self.enrolled = self.roster.keys() - self.dropped
        self._groups: dict[tuple[str, str], list[str]] = defaultdict(list)
        for (assignment, kind), values in self._decided.items():
            for student, group in values.items() if kind == "group" else ():
                self._groups[assignment, group].append(student)

    def everyone(self) -> list[str]:
        others = self._owned.keys() - self.roster.keys()
        known = (each for each in others if not all(map(self._is_undone, self._owned[each])))
        return sorted([*self.roster, *known])

    def identities_of(self, student: str) -> list[Identity]:
        return self._owned.get(student, [])

    def owners_of(self, identities: Iterable[int]) -> set[str]:
        return {student for each in identities for student in self.owners[each]}

    def has_number(self, student: str) -> bool:
        return any(each.issuer == NUMBER for each in self.identities_of(student))

    def name(self, student: str) -> str:
        """The roster's spelling if there is one, or else the latest."""
        latest_first = reversed(self.identities_of(student))
        own = (each for each in latest_first if len(self.owners[each.number]) == 1)
        names = (each.name for each in own if each.name and not self._is_undone(each))
        return self.roster.get(student) or next(names, "")

    def find(self, typed: str, assignment: str = "") -> str | None:
        """The student whom staff mean by an id, or by what an LMS or a file calls them."""
        typed = normalize("NFC", typed.strip())
        if typed in self.roster or typed in self._owned:
            return typed
        called = self._by_handle.get(typed, [])
        here = [each for each in called if each.assignment in ("", assignment)]
        return _only(self.owners_of(each.number for each in here or called), typed)

    def named(self, typed: str) -> str | None:
        key = name_key(typed)
        return _only(
            {id for id in self.everyone() if key and name_key(self.name(id)) == key}, typed
        )

    def search(self, typed: str, students: Sequence[str]) -> Sequence[str]:
        """Those with each of the words in their id, name or address."""
        words = [name_key(each) for each in typed.split()[:10]]

        def is_found(student: str) -> bool:
            about = " ".join(map(name_key, (student, self.name(student), self.email(student))))
            return all(word in about for word in words)

        return [*filter(is_found, students)] if words else students

    def require(self, typed: str, assignment: str = "") -> str:
        if (student := self.find(typed, assignment) or self.named(typed)) is None:
            raise InputError(
                say("people.no_such_student", typed=typed[:100]),
                at_terminal="`grader people` lists them, and `grader people ROSTER` adds more.",
            )
        return student

    def require_all(self, typed: Iterable[str], assignment: str = "") -> list[str]:
        """Each student once, in the order of their ids."""
        return sorted({self.require(each, assignment) for each in typed})

    def require_not_dropped(self, students: Iterable[str]) -> None:
        if dropped := sorted(self.dropped & students):
            hint = f"Run `grader drop {dropped[0]} --clear`."
            raise InputError(say("people.is_dropped", student=dropped[0]), at_terminal=hint)

    def email(self, student: str) -> str:
        """The address that a roster or staff gave last, or nothing."""
        own = (each for each in self.identities_of(student) if each.issuer in (NUMBER, ID))
        return next((each.handle for each in reversed([*own]) if EMAIL.fullmatch(each.handle)), "")

    def known_as(self, student: str) -> list[str]:
        """Their numbers, logins and accounts, each after its issuer."""
        hidden = FILE, SELF, TEAM, SERVICE
        own = (each for each in self.identities_of(student) if each.issuer not in hidden)
        return sorted({f"{each.issuer}:{each.handle}" for each in own})

    def decided(self, assignment: str, kind: Decision) -> dict[str, str]:
        """By student."""
        return self._decided.get((assignment, kind), {})

    def group_of(self, student: str, assignment: str) -> list[str]:
        """The student, and those with whom staff have put them for this assignment."""
        group = self.decided(assignment, "group").get(student)
        return self._groups[assignment, group] if group else [student]

    def groups_of(self, students: Iterable[str], assignment: str) -> set[str]:
        return {each for student in students for each in self.group_of(student, assignment)}

    def add_identity(self, identity: Identity, owners: Sequence[str], act: int = PERMANENT) -> int:
        number = self.database.insert("identities", (None, *identity[:-1]))
        self.tie(act, number, owners)
        return number

    def own_identity(self, student: str, issuer: str) -> int:
        """One that was made for this very student, so that no undoing can hand it to another."""
        own = (each for each in self.identities_of(student) if not each.assignment)
        known = [each.number for each in own if (each.issuer, each.handle) == (issuer, student)]
        return known[0] if known else self.add_identity(Identity(issuer, student), [student])

    def tie(self, act: int, identity: int, owners: Sequence[str]) -> None:
        """Say whose an identity is. With no owner, its work waits for one."""
        self.database.run("DELETE FROM ties WHERE act = ? AND identity = ?", act, identity)
        # The new rows may get the numbers of those just deleted, which `of` would not notice.
        self.database.derived.pop("people", None)
        students: Sequence[str | None] = owners or [None]
        for student in students:
            self.database.insert("ties", (None, act, identity, student))

    def enrol(self, act: int, student: str, name: str) -> None:
        self.database.insert("people", (None, act, student, name, "student"))

    def merge(self, act: int, students: dict[str, str]) -> None:
        """Give all that is each key's to its value, as when a roster tells someone's real id."""
        for identity in {each.number for old in students for each in self.identities_of(old)}:
            owners = (students.get(each, each) for each in self.owners[identity])
            self.tie(act, identity, list(dict.fromkeys(owners)))
        for old in students.keys() & self.roster.keys():
            self.database.insert("people", (None, act, old, self.roster[old], ""))

    def decide(
        self, act: int, student: str, assignment: str, kind: Decision, value: str | None
    ) -> None:
        row = None, act, self.own_identity(student, SELF), assignment, kind, value
        self.database.insert("decisions", row)

    def discard(self, act: int, identity: Identity, assignment: str) -> None:
        self.database.insert(
            "decisions", (None, act, identity.number, assignment, "discard", "yes")
        )

    def put_together(self, act: int, group: Sequence[str], assignment: str, name: str) -> None:
        for student in group:
            self.decide(act, student, assignment, "group", name if len(group) > 1 else None)

    def set_dropped(self, student: str, is_dropped: bool, author: str) -> None:
        """A dropped student is in no list, statistic or export, and keeps their work."""
        if is_dropped == (student in self.dropped):
            why = say("people.dropped_already" if is_dropped else "people.not_dropped", id=student)
            raise InputError(why)
        summary = say("acts.dropped" if is_dropped else "acts.taken_back", student=student)
        with self.database.acting(author, "drop", "", summary) as act:
            self.decide(act, student, "", "drop", "yes" if is_dropped else None)

    @cached_property
    def _by_handle(self) -> dict[str, list[Identity]]:
        found = defaultdict(list)
        for each in self.identities.values():
            found[each.handle].append(each)
        return found

    def _is_undone(self, identity: Identity) -> bool:
        """All its work came in imports that were undone, and it holds no mark."""
        query = """
            SELECT min(act IN undone) FROM (
                SELECT act FROM attempts WHERE assignment = ?1 AND identity = ?2
                UNION ALL SELECT act FROM marks WHERE assignment = ?1 AND identity = ?2
            )
        """
        return bool(self.database.value(query, identity.assignment, identity.number))


def _only(students: set[str], typed: str) -> str | None:
    if len(students) > 1:
        raise InputError(say("people.could_mean", typed=typed, ids=listed(students)))
    return min(students, default=None)


def name_key(name: str) -> str:
    """Only the letters and digits, in lower case. Names and headings are compared in this form."""
    return re.sub(r"[\W_]", "", normalize("NFKC", name).casefold())
