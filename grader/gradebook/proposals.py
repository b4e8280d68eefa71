"""Groups that students form themselves.

Each member must name the very same group, so nobody shares work without agreeing to it. Forming
a group never replaces anyone's work, and leaving one never takes work away from anyone.
"""

from collections.abc import Sequence
from datetime import datetime

import msgspec

from grader.errors import InputError
from grader.gradebook.deadlines import end_of_grace
from grader.gradebook.grades import Gradebook
from grader.gradebook.history import BY_STUDENTS, PERMANENT, acting
from grader.gradebook.people import SELF
from grader.messages import say

MOST_PROPOSALS = 30


class Proposal(msgspec.Struct, frozen=True):
    """A group to which a student has agreed."""

    members: tuple[str, ...]
    declined_by: str = ""


class Proposals:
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
        book, deadline = self._book, self._book.assignment.spec.deadline
        is_in_time = not deadline or self._now <= end_of_grace(deadline, book.extension(student))
        return is_in_time and not book.is_released() and student not in book.people.dropped

    def agree(self, student: str, others: Sequence[str]) -> None:
        """Propose a group, or accept one. It forms when the last member agrees."""
        book, members = self._book, tuple(sorted({student, *others}))
        with book.database.transaction():
            self._check(student, members)
            self._set([student], Proposal(members))
            if len(self.agreeing(members)) == len(members):
                self._set(members, None)
                summary = say("acts.formed", members=" + ".join(members))
                with acting(book.database, student, BY_STUDENTS, self._name, summary) as act:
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
        with acting(book.database, student, BY_STUDENTS, self._name, summary) as act:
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
