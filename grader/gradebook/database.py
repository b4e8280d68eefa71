"""The gradebook's SQLite file, which threads and processes share. schema.sql has its tables.

Whatever staff do to it is an act, with an author and a time, and any act can be undone.
"""

import os
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from grader.errors import GraderFault, InputError
from grader.files import draft_beside, remove_drafts
from grader.messages import Text, say

FILE_NAME = "gradebook.db"
FORMAT = 2
PATIENCE_SECONDS = 60
_SECONDS_THOUGHT_FULL = 300
_LOG_BYTES = 4_000_000
T = TypeVar("T")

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


class Database:
    """A course's gradebook file or, with no course, one that vanishes when it is closed."""

    def __init__(self, course: Path | None) -> None:
        self.path = course / FILE_NAME if course else None
        self.lock = threading.RLock()
        self.derived: dict[str, Any] = {}
        """What others have worked out from the tables. It is emptied when a transaction fails."""
        self._is_full_until = 0.0
        self._log = Path(f"{self.path.resolve()}-wal") if self.path else None
        if self.path:
            # SQLite gives its side files the same mode. An existing file must not be opened
            # here: closing it would drop the locks that this process holds on it.
            with suppress(OSError):  # If it cannot be made, connecting says so.
                self.path.touch(0o600, exist_ok=False)
        with self._explained():
            self._connection = sqlite3.connect(
                self.path or "",
                timeout=PATIENCE_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
        try:
            self._prepare()
        except BaseException:
            self._connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self._connection.close()

    def run(self, statement: str, *values: object) -> list[Any]:
        """The rows that one statement gives."""
        try:  # Not `with self._explained()`, which would cost a third of a small query's time.
            with self.lock:
                return self._connection.execute(statement, values).fetchall()
        except sqlite3.DatabaseError:
            with self._explained():
                raise

    def column(self, query: str, *values: object) -> list[Any]:
        """The first column of each row."""
        return [row[0] for row in self.run(query, *values)]

    def value(self, query: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        return next(iter(self.column(query, *values)), None)

    def insert(self, table: str, row: Sequence[object], on_conflict: str = "") -> int:
        """Returns the new row's number."""
        statement = f"INSERT {on_conflict} INTO {table} VALUES ({slots(row)})"
        with self.lock, self._explained():
            return self._connection.execute(statement, row).lastrowid or 0

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        """All or nothing, with no other writer in between. A nested one joins the outer.

        Every commit survives `kill -9`. A durable one also waits for the disk, so that it
        and all before it survive a power cut; what can be worked out again need not wait.
        """
        with self.lock:
            if self._connection.in_transaction:
                yield
                return
            self.run(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
            try:
                self._checkpoint_if_due()
                self.run("BEGIN IMMEDIATE")
                yield
                self.run("COMMIT")
            except BaseException:
                self._connection.rollback()
                self.derived.clear()
                raise

    @contextmanager
    def acting(
        self, author: str, kind: str, assignment: str, summary: Text, target: int | None = None
    ) -> Iterator[int]:
        """A transaction with a new act, whose number goes into each row that is written."""
        others = {language: words for language, words in summary.items() if language != "en"}
        translations = msgspec.json.encode(others).decode()
        with self.transaction():
            row = None, kind, assignment, summary["en"], author, now(), target, False, translations
            yield self.insert("acts", row)

    def acts(self, condition: str = "true ORDER BY number", *values: object) -> list[Act]:
        rows = self.run(f"SELECT * FROM acts WHERE {condition}", *values)
        return msgspec.convert(rows, list[Act], strict=False)

    def act(self, number: int) -> Act:
        if not (found := self.acts("number = ?", number)):
            why = say("people.no_such_act", act=number)
            raise InputError(why, at_terminal="`grader history` lists them.")
        return found[0]

    def last_act(self) -> int:
        """The number of the last thing that staff did, or 0."""
        query = "SELECT number FROM acts WHERE kind != ? ORDER BY number DESC LIMIT 1"
        return int(self.value(query, BY_STUDENTS) or 0)

    def undo(self, number: int, author: str) -> Act:
        """Undoing is an act too, so undoing that brings the first one back."""
        summary = say("acts.undid", act=number)
        with self.transaction():
            act = self.act(number)
            if undoings := self.acts("kind = 'undo' AND target = ? AND NOT is_undone", number):
                raise InputError(say("people.undone_already", act=number, by=undoings[-1].number))
            with self.acting(author, "undo", act.assignment, summary, number):
                undone: set[int | None] = set()
                for each in self.acts("kind = 'undo' ORDER BY number DESC"):
                    if each.number not in undone:
                        undone.add(each.target)
                self.run("UPDATE acts SET is_undone = 0 WHERE is_undone = 1")
                for target in undone:
                    self.run("UPDATE acts SET is_undone = 1 WHERE number = ?", target)
        return act

    def changes(self) -> tuple[int, int]:
        """Two counters: one moves when this process writes, and one when another does."""
        [counters] = self.run("SELECT total_changes(), data_version FROM pragma_data_version")
        return counters[0], counters[1]

    def has_room(self, size: int) -> bool:
        """A quota does not show in the free space, so a recent failure counts too."""
        self.changes()  # It raises if the gradebook cannot be read.
        free = shutil.disk_usage(self.path or ".").free
        return free > 2 * size and time.monotonic() > self._is_full_until

    def back_up(self, path: Path) -> None:
        """Write one moment's state to a new file, while others go on writing."""
        if path.exists() or path.name.startswith(f"{FILE_NAME}-"):
            raise InputError(f"{path} is taken. Give the backup a new name.")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = draft_beside(path.absolute())
        draft.touch(0o600)
        try:
            with self._second_connection() as other:
                other.execute("VACUUM INTO ?", (str(draft),))
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _checkpoint_if_due(self) -> None:
        """Copy the write-ahead log into the file, while no other connection can write.

        Before SQLite 3.51.3, a commit just as a checkpoint starts can make a later checkpoint
        skip data (sqlite.org/wal.html, "The WAL-Reset Bug"). SQLite's automatic checkpoints take
        no write lock, so they are switched off, and here one connection holds it for another.
        The checkpoint on closing is safe, since it runs only when no other connection is open.
        """
        try:
            is_due = self._log and self._log.stat().st_size > _LOG_BYTES
        except FileNotFoundError:
            is_due = False
        if is_due:
            self.run("BEGIN IMMEDIATE")
            with self._second_connection() as other:
                other.execute("PRAGMA wal_checkpoint(PASSIVE)")
            self._connection.rollback()

    @contextmanager
    def _second_connection(self) -> Iterator[sqlite3.Connection]:
        """For the statements that SQLite refuses inside a transaction."""
        with self._explained(), closing(sqlite3.connect(self.path or "")) as other:
            yield other

    def _prepare(self) -> None:
        found = self._format()
        self._use_write_ahead_log()
        self.run("PRAGMA wal_autocheckpoint = 0")
        self.run(f"PRAGMA journal_size_limit = {_LOG_BYTES}")
        if found < FORMAT:
            self._bring_up_to_date()
        self.run("PRAGMA foreign_keys = ON")

    def _bring_up_to_date(self) -> None:
        """The backup is made under the write lock, so it holds exactly what is migrated."""
        from grader.gradebook.migration import migrate

        backup = None
        try:
            with self.transaction(), self._explained():
                if (found := self._format()) == FORMAT:  # Another process came first.
                    return
                if found and self.path:
                    remove_drafts(self.path.parent)  # A killed upgrade may have left one.
                    names = (f"{self.path}.format-{found}{f'.{n}' * (n > 1)}" for n in count(1))
                    backup = next(path for path in map(Path, names) if not path.exists())
                    self.back_up(backup)
                migrate(self._connection, found)
                self.run(f"PRAGMA user_version = {FORMAT}")
        except GraderFault:
            # On a full disk nothing has changed, and each new try would add another copy.
            if backup and self._format() < FORMAT:
                backup.unlink(missing_ok=True)
            raise

    def _format(self) -> int:
        [(found, tables)] = self.run(
            "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        )
        if found > FORMAT:
            raise InputError(
                f"{self.path} was written by a newer grader (version {found} of the format; "
                f"this one knows {FORMAT}). Upgrade the grader."
            )
        if tables and not found:
            raise InputError(f"{self.path} belongs to another program. Move it elsewhere.")
        return int(found)

    def _use_write_ahead_log(self) -> None:
        # The one statement for which SQLite does not itself wait for another process.
        give_up = time.monotonic() + PATIENCE_SECONDS
        with self._explained():
            while True:
                try:
                    self._connection.execute("PRAGMA journal_mode = WAL")
                    return
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up:
                        raise
                    time.sleep(0.01)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            where = self.path or "The temporary gradebook"
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if str(error).startswith("Could not decode"):  # Python met text that SQLite passed.
                code, error.args = sqlite3.SQLITE_CORRUPT, ("garbled text",)
            match code:
                case sqlite3.SQLITE_NOTADB | sqlite3.SQLITE_CORRUPT:
                    raise InputError(
                        f"{where} is damaged ({error}). Restore it from a backup, or move it away."
                    ) from None
                case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                    self._is_full_until = time.monotonic() + _SECONDS_THOUGHT_FULL
                    advice = "Free some disk space and run again: what was saved is kept"
                case sqlite3.SQLITE_BUSY:
                    advice = "Close the program that is writing to it and run again"
                case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY:
                    advice = "Run as a user who may write to it and to its folder"
                case _:
                    raise
            raise GraderFault(f"{where}: {error}. {advice}.") from None


@dataclass
class Cache:
    """What one run on an assignment leaves for the next. Losing it costs time, never a grade."""

    database: Database
    assignment: str

    def get(self, topic: str, key: str, shape: type[T]) -> T | None:
        query = "SELECT value FROM cache WHERE assignment = ? AND topic = ? AND key = ?"
        if value := self.database.value(query, self.assignment, topic, key):
            with suppress(msgspec.DecodeError):  # Another version of the grader wrote it.
                return msgspec.msgpack.decode(value, type=shape)
        return None

    def all(self, topic: str, shape: type[T]) -> dict[str, T]:
        query = "SELECT key, value FROM cache WHERE assignment = ? AND topic = ?"
        rows = self.database.run(query, self.assignment, topic)
        with suppress(msgspec.DecodeError):
            return {key: msgspec.msgpack.decode(value, type=shape) for key, value in rows}
        return {}

    def put(self, topic: str, values: Mapping[str, object]) -> None:
        with self.database.transaction(durable=False):
            for key, value in values.items():
                row = self.assignment, topic, key, msgspec.msgpack.encode(value)
                self.database.insert("cache", row, "OR REPLACE")


def now() -> str:
    return datetime.now(UTC).isoformat()


def slots(values: Sequence[object]) -> str:
    """A question mark for each value, for a statement."""
    return ", ".join("?" * len(values))
