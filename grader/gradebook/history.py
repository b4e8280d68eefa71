"""Whatever staff do is an act, with an author and a time, and any act can be undone."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

import msgspec

from grader.errors import InputError
from grader.gradebook.database import Database, now

PERMANENT = 0
"""In the place of an act's number, for what nobody can undo."""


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


@contextmanager
def acting(
    database: Database,
    author: str,
    kind: str,
    assignment: str,
    summary: str,
    target: int | None = None,
) -> Iterator[int]:
    """A transaction with a new act, whose number goes into each row that is written."""
    with database.transaction():
        yield database.insert("acts", (None, kind, assignment, summary, author, now(), target, 0))


def history(database: Database) -> list[Act]:
    """Oldest first."""
    rows = database.run("SELECT * FROM acts ORDER BY number")
    return msgspec.convert(rows, list[Act], strict=False)


def find_act(database: Database, number: int) -> Act:
    if not (rows := database.run("SELECT * FROM acts WHERE number = ?", number)):
        raise InputError(f"There is no act {number}. `grader history` lists them.")
    return msgspec.convert(rows[0], Act, strict=False)


def undo(database: Database, number: int, author: str) -> Act:
    """Undoing is an act too, so undoing that brings the first one back."""
    with database.transaction():
        act = find_act(database, number)
        if act.is_undone:
            query = "SELECT max(number) FROM acts WHERE kind = 'undo' AND target = ?"
            by = database.value(f"{query} AND NOT is_undone", number)
            raise InputError(f"Act {number} is undone already. Undo act {by} to bring it back.")
        with acting(database, author, "undo", act.assignment, f"Undid act {number}", number):
            undone: set[int] = set()
            query = "SELECT number, target FROM acts WHERE kind = 'undo' ORDER BY number DESC"
            for each, target in database.run(query):
                if each not in undone:
                    undone.add(target)
            database.run("UPDATE acts SET is_undone = 0 WHERE is_undone = 1")
            for target in undone:
                database.run("UPDATE acts SET is_undone = 1 WHERE number = ?", target)
    return act
