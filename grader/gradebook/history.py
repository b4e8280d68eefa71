"""Whatever staff do is an act, with an author and a time, and any act can be undone."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

import msgspec

from grader.errors import InputError
from grader.gradebook.database import Database, now
from grader.messages import Text, say

PERMANENT = 0
"""In the place of an act's number, for what nobody can undo."""
BY_STUDENTS = "students"
"""The kind of the acts that students do: forming a group, and leaving one."""


class Act(msgspec.Struct, frozen=True, array_like=True):
    number: int
    kind: str
    assignment: str
    """Empty if it concerns the whole course."""
    summary: str
    author: str
    time: datetime
    target: int | None
    """The act that this one undoes or accepts."""
    is_undone: bool
    translations: str

    @property
    def text(self) -> Text:
        """The summary in every language that it has."""
        return {"en": self.summary} | msgspec.json.decode(self.translations, type=Text)


@contextmanager
def acting(
    database: Database,
    author: str,
    kind: str,
    assignment: str,
    summary: Text | str,
    target: int | None = None,
) -> Iterator[int]:
    """A transaction with a new act, whose number goes into each row that is written."""
    others = {"en": summary} if isinstance(summary, str) else dict(summary)
    english, translations = others.pop("en"), msgspec.json.encode(others).decode()
    with database.transaction():
        row = None, kind, assignment, english, author, now(), target, False, translations
        yield database.insert("acts", row)


def history(database: Database) -> list[Act]:
    """Oldest first."""
    return acts_where(database, "true ORDER BY number")


def acts_where(database: Database, condition: str, *values: object) -> list[Act]:
    rows = database.run(f"SELECT * FROM acts WHERE {condition}", *values)
    return msgspec.convert(rows, list[Act], strict=False)


def last_act(database: Database) -> int:
    """The number of the last thing that staff did, or 0."""
    query = "SELECT number FROM acts WHERE kind != ? ORDER BY number DESC LIMIT 1"
    return int(database.value(query, BY_STUDENTS) or 0)


def find_act(database: Database, number: int) -> Act:
    if not (found := acts_where(database, "number = ?", number)):
        why = say("people.no_such_act", act=number)
        raise InputError(why, at_terminal="`grader history` lists them.")
    return found[0]


def undo(database: Database, number: int, author: str) -> Act:
    """Undoing is an act too, so undoing that brings the first one back."""
    with database.transaction():
        act = find_act(database, number)
        if act.is_undone:
            query = "SELECT max(number) FROM acts WHERE kind = 'undo' AND target = ?"
            by = database.value(f"{query} AND NOT is_undone", number)
            raise InputError(say("people.undone_already", act=number, by=by))
        summary = say("acts.undid", act=number)
        with acting(database, author, "undo", act.assignment, summary, number):
            undone: set[int] = set()
            query = "SELECT number, target FROM acts WHERE kind = 'undo' ORDER BY number DESC"
            for each, target in database.run(query):
                if each not in undone:
                    undone.add(target)
            database.run("UPDATE acts SET is_undone = 0 WHERE is_undone = 1")
            for target in undone:
                database.run("UPDATE acts SET is_undone = 1 WHERE number = ?", target)
    return act
