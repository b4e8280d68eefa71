"""A student's request that staff look at one exercise again, and their reply."""

from datetime import datetime

import msgspec

from grader.assignment import Exercise
from grader.errors import InputError
from grader.gradebook.database import Database, slots
from grader.gradebook.grades import Gradebook
from grader.gradebook.history import acting
from grader.gradebook.people import SELF, People
from grader.messages import say

MOST_FOR_AN_EXERCISE = 3
LONGEST_REASON = 2000

_SELECT = """
    SELECT requests.number, identity, requests.assignment, exercise, reason, requests.time,
        words, author, acts.time
    FROM requests LEFT JOIN replies ON request = requests.number AND act NOT IN undone
    LEFT JOIN acts ON acts.number = act
"""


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
    return [each for each in _where(database, "words IS NULL") if each.student not in dropped]


def requests_of(book: Gradebook, student: str) -> list[RegradeRequest]:
    """Their own, and never a teammate's."""
    own = [each.number for each in book.people.identities_of(student) if each.issuer == SELF]
    condition = f"requests.assignment = ? AND identity IN ({slots(own)})"
    return _where(book.database, condition, book.assignment.name, *own)


def may_ask(book: Gradebook, student: str, now: datetime) -> bool:
    if student in book.people.dropped or not book.is_released_to(student, now):
        return False
    return bool(book.counted(student) or book.markings(student))


def ask(book: Gradebook, student: str, exercise: Exercise, reason: str, now: datetime) -> None:
    if not 0 < len(reason) <= LONGEST_REASON:
        raise InputError(say("people.give_a_reason", most=LONGEST_REASON))
    with book.database.transaction():
        if not may_ask(book, student, now):
            raise InputError(say("people.nothing_to_regrade"))
        earlier = [each for each in requests_of(book, student) if each.exercise == exercise.id]
        if any(each.reply is None for each in earlier):
            raise InputError(say("people.asked_already"))
        if len(earlier) >= MOST_FOR_AN_EXERCISE:
            raise InputError(say("people.asked_too_often", most=MOST_FOR_AN_EXERCISE))
        identity, name = book.people.own_identity(student, SELF), book.assignment.name
        row = None, identity, name, exercise.id, reason, now.isoformat()
        book.database.insert("requests", row)


def reply(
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
        found = _where(database, "requests.number = ? AND requests.assignment = ?", number, name)
        if not found:
            raise InputError(say("people.no_such_request"))
        student, exercise = found[0].student, found[0].exercise
        if other := found[0].replied_by:
            raise InputError(say("people.replied_already", author=other))
        summary = say("acts.replied", student=student, exercise=exercise)
        if score is not None:
            summary = say("acts.regraded", student=student, exercise=exercise, score=score)
        with acting(database, author, "reply", name, summary) as act:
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


def _where(database: Database, condition: str, *values: object) -> list[RegradeRequest]:
    rows = database.run(f"{_SELECT} WHERE {condition} ORDER BY 1, replies.number", *values)
    owners = People.of(database).owners
    # Undoing can bring back a reply after another was written. The latest counts.
    latest = {row[0]: (owners[row[1]][0], *row) for row in rows if owners[row[1]]}
    return msgspec.convert(list(latest.values()), list[RegradeRequest])
