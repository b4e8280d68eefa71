"""What students ask for: to work as a group, and to have an exercise looked at again."""

from collections.abc import Sequence
from datetime import datetime

import msgspec

from grader.assignment import Exercise
from grader.errors import InputError
from grader.gradebook.database import BY_STUDENTS, PERMANENT, Database, slots
from grader.gradebook.grades import Gradebook
from grader.gradebook.people import SELF, People
from grader.messages import say

MOST_PROPOSALS = 30
MOST_FOR_AN_EXERCISE = 3
LONGEST_REASON = 2000

_SELECT = """
    SELECT requests.number, identity, requests.assignment, exercise, reason, requests.time,
        words, author, acts.time
    FROM requests LEFT JOIN replies ON request = requests.number AND act NOT IN undone
    LEFT JOIN acts ON acts.number = act
"""


class Proposal(msgspec.Struct, frozen=True):
    """A group to which a student has agreed."""

    members: tuple[str, ...]
    declined_by: str = ""


class Proposals:
    """Each member must name the very same group, so nobody shares work without agreeing to it.

    Forming a group never replaces anyone's work, and leaving one never takes work from anyone.
    """

    def __init__(self, book: Gradebook, now: datetime) -> None:
        self._book, self._name, self._now = book, book.assignment.name, now

    def of(self, student: str) -> Proposal | None:
        value = self._book.people.decided(self._name, "proposal").get(student)
        return msgspec.json.decode(value, type=Proposal) if value else None

    def agreeing(self, members: tuple[str, ...]) -> list[str]:
        return [each for each in members if self.of(each) == Proposal(members)]

    def made_to(self, student: str) -> list[tuple[str, ...]]:
        """The groups that wait for this student's answer."""
        values = self._book.people.decided(self._name, "proposal").values()
        proposals = {msgspec.json.decode(each, type=Proposal) for each in values}
        return sorted(
            each.members
            for each in proposals - {self.of(student)}
            if student in each.members and not each.declined_by
        )

    def is_open_to(self, student: str) -> bool:
        """Otherwise someone who missed the deadline could join work that met it."""
        is_too_late = self._book.is_overdue(student, self._now) or self._book.is_released()
        return not is_too_late and student not in self._book.people.dropped

    def agree(self, student: str, others: Sequence[str]) -> None:
        """Propose a group, or accept one. It forms when the last member agrees."""
        book, members = self._book, tuple(sorted({student, *others}))
        with book.database.transaction():
            self._check(student, members)
            self._set([student], Proposal(members))
            if len(self.agreeing(members)) == len(members):
                self._set(members, None)
                summary = say("acts.formed", members=" + ".join(members))
                with book.acting(student, BY_STUDENTS, summary) as act:
                    book.people.put_together(act, members, self._name, f"{act}.0")

    def withdraw(self, student: str) -> None:
        if self.of(student):
            with self._book.database.transaction():
                self._set([student], None)

    def decline(self, student: str, members: tuple[str, ...]) -> None:
        with self._book.database.transaction():
            if members in self.made_to(student):
                self._set(self.agreeing(members), Proposal(members, declined_by=student))

    def may_leave(self, student: str) -> bool:
        book = self._book
        is_in_a_group = len(book.people.group_of(student, self._name)) > 1
        return is_in_a_group and self.is_open_to(student) and not book.attempts.of(student)

    def leave(self, student: str) -> None:
        book, summary = self._book, say("acts.left", student=student)
        with book.acting(student, BY_STUDENTS, summary) as act:
            if not self.may_leave(student):
                raise InputError(say("people.cannot_leave"))
            book.people.put_together(act, [student], self._name, "")

    def _check(self, student: str, members: tuple[str, ...]) -> None:
        book, most = self._book, self._book.assignment.spec.max_group
        if not self.is_open_to(student):
            raise InputError(say("people.groups_closed"))
        if not 1 < len(members) <= most:
            raise InputError(say("people.group_size", most=most))
        if len(book.teammates(student)) > 1:
            raise InputError(say("people.in_a_group"))
        for each in members:
            # One message for every cause, since those are a classmate's own business.
            is_known = each in book.people.roster and self.is_open_to(each)
            if not is_known or len(book.teammates(each)) > 1:
                raise InputError(say("people.cannot_join", student=each[:100]))
        is_last = set(self.agreeing(members)) | {student} == set(members)
        if is_last and sum(bool(book.attempts.of(each)) for each in members) > 1:
            raise InputError(say("people.two_works"))
        query = "SELECT count(value) FROM decisions WHERE identity = ? AND assignment = ?"
        own = book.people.own_identity(student, SELF)
        made = book.database.value(f"{query} AND kind = 'proposal'", own, self._name)
        if made >= MOST_PROPOSALS:
            raise InputError(say("people.too_many_proposals"))

    def _set(self, students: Sequence[str], proposal: Proposal | None) -> None:
        people = self._book.people
        value = msgspec.json.encode(proposal).decode() if proposal else None
        for student in students:
            people.decide(PERMANENT, student, self._name, "proposal", value)


class RegradeRequest(msgspec.Struct, frozen=True, array_like=True):
    student: str
    number: int
    identity: int
    assignment: str
    exercise: str
    reason: str
    asked_at: datetime
    reply: str | None
    replied_by: str | None
    replied_at: datetime | None


def open_requests(database: Database) -> list[RegradeRequest]:
    """The whole course's, oldest first."""
    dropped = People.of(database).dropped
    return [each for each in _requests(database, "words IS NULL") if each.student not in dropped]


def requests_of(book: Gradebook, student: str) -> list[RegradeRequest]:
    """Their own, and never a teammate's."""
    own = [each.number for each in book.people.identities_of(student) if each.issuer == SELF]
    condition = f"requests.assignment = ? AND identity IN ({slots(own)})"
    return _requests(book.database, condition, book.assignment.name, *own)


def may_ask_for_regrade(book: Gradebook, student: str, now: datetime) -> bool:
    if student in book.people.dropped or not book.is_released_to(student, now):
        return False
    return bool(book.counted(student) or book.markings(student))


def ask_for_regrade(
    book: Gradebook, student: str, exercise: Exercise, reason: str, now: datetime
) -> None:
    if not 0 < len(reason) <= LONGEST_REASON:
        raise InputError(say("people.give_a_reason", most=LONGEST_REASON))
    with book.database.transaction():
        if not may_ask_for_regrade(book, student, now):
            raise InputError(say("people.nothing_to_regrade"))
        earlier = [each for each in requests_of(book, student) if each.exercise == exercise.id]
        if any(each.reply is None for each in earlier):
            raise InputError(say("people.asked_already"))
        if len(earlier) >= MOST_FOR_AN_EXERCISE:
            raise InputError(say("people.asked_too_often", most=MOST_FOR_AN_EXERCISE))
        identity, name = book.people.own_identity(student, SELF), book.assignment.name
        row = None, identity, name, exercise.id, reason, now.isoformat()
        book.database.insert("requests", row)


def reply_to_request(
    book: Gradebook,
    number: int,
    words: str,
    score: float | None,
    author: str,
    *,
    seen: int | None = None,
    with_group: bool = False,
) -> None:
    """Answer a request, with a new score or none. Both are one act, and are undone together.

    Teammates did not ask, so `with_group` gives the score only to those whom it raises.
    `seen` is as for `Gradebook.mark`.
    """
    database, name = book.database, book.assignment.name
    if not words:
        raise InputError(say("people.write_a_reply"))
    with database.transaction():
        found = _requests(database, "requests.number = ? AND requests.assignment = ?", number, name)
        if not found:
            raise InputError(say("people.no_such_request"))
        student, exercise = found[0].student, found[0].exercise
        if other := found[0].replied_by:
            raise InputError(say("people.replied_already", author=other))
        summary = say("acts.replied", student=student, exercise=exercise)
        if score is not None:
            summary = say("acts.regraded", student=student, exercise=exercise, score=score)
        with book.acting(author, "reply", summary) as act:
            database.insert("replies", (None, act, number, words))
            if score is None:
                return
            marked = book.exercise(exercise)
            book.mark([student], marked, score, words, author, seen=seen, act=act)
            # The reply was written to one student, so teammates get a comment of their own.
            comment = say("acts.regraded_for_group")[book.assignment.spec.language]
            for each in book.teammates(student)[1:] if with_group else []:
                if book.grade(each, outline=True).score_of(exercise) < score:
                    book.mark([each], marked, score, comment, author, act=act)


def _requests(database: Database, condition: str, *values: object) -> list[RegradeRequest]:
    rows = database.run(f"{_SELECT} WHERE {condition} ORDER BY 1, replies.number", *values)
    owners = People.of(database).owners
    # Undoing can bring back a reply after another was written. The latest counts.
    latest = {row[0]: (owners[row[1]][0], *row) for row in rows if owners[row[1]]}
    return msgspec.convert(list(latest.values()), list[RegradeRequest])
