"""The gradebook's SQLite file, which threads and processes share, and its tables.

A change to the tables is a new migration at the end of the list, never an edit to a released one.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from grader.errors import GraderFault, InputError
from grader.files import draft_beside

FILE_NAME = "gradebook.db"
PATIENCE_SECONDS = 60
T = TypeVar("T")

# Work, marks and extensions belong to an account, and an account points at a student. So
# when a roster gives someone another id, one row changes, and a corrected roster undoes it.
MIGRATIONS = [
    """
    CREATE TABLE accounts (
        number INTEGER PRIMARY KEY,
        assignment TEXT NOT NULL,
        source TEXT NOT NULL,
        handle TEXT NOT NULL,
        student TEXT NOT NULL,
        name TEXT NOT NULL,
        UNIQUE (assignment, handle, source)
    );
    CREATE INDEX accounts_by_student ON accounts (assignment, student);

    CREATE TABLE attempts (
        number INTEGER PRIMARY KEY,
        public_id TEXT NOT NULL UNIQUE,
        account INTEGER NOT NULL REFERENCES accounts,
        checksum TEXT NOT NULL,
        submitted_at TEXT,
        late INTEGER NOT NULL,
        recorded_at TEXT NOT NULL,
        revision INTEGER NOT NULL,
        details BLOB NOT NULL
    );
    CREATE INDEX attempts_by_account ON attempts (account);

    CREATE TABLE contents (hash TEXT PRIMARY KEY, data BLOB NOT NULL);

    CREATE TABLE files (
        attempt INTEGER NOT NULL REFERENCES attempts,
        position INTEGER NOT NULL,
        path TEXT NOT NULL,
        hash TEXT NOT NULL REFERENCES contents,
        PRIMARY KEY (attempt, position)
    ) WITHOUT ROWID;

    CREATE TABLE results (
        account INTEGER NOT NULL REFERENCES accounts,
        checksum TEXT NOT NULL,
        tests TEXT NOT NULL,
        software TEXT NOT NULL,
        status TEXT NOT NULL,
        digest TEXT NOT NULL,
        outline BLOB NOT NULL,
        result BLOB NOT NULL,
        PRIMARY KEY (account, checksum)
    );

    CREATE TABLE marks (
        number INTEGER PRIMARY KEY,
        account INTEGER NOT NULL REFERENCES accounts,
        exercise TEXT NOT NULL,
        score REAL,
        reason TEXT NOT NULL,
        author TEXT NOT NULL,
        set_at TEXT NOT NULL,
        checksum TEXT,
        criteria TEXT NOT NULL
    );
    CREATE INDEX marks_by_account ON marks (account);

    CREATE TABLE extensions (
        number INTEGER PRIMARY KEY,
        account INTEGER NOT NULL REFERENCES accounts,
        until TEXT,
        author TEXT NOT NULL,
        set_at TEXT NOT NULL
    );
    CREATE INDEX extensions_by_account ON extensions (account);

    CREATE TABLE releases (
        number INTEGER PRIMARY KEY,
        assignment TEXT NOT NULL,
        released INTEGER NOT NULL,
        author TEXT NOT NULL,
        set_at TEXT NOT NULL
    );

    CREATE TABLE invitations (
        number INTEGER PRIMARY KEY,
        token_hash TEXT NOT NULL UNIQUE,
        person TEXT NOT NULL,
        is_staff INTEGER NOT NULL,
        details BLOB NOT NULL,
        revoked_at TEXT
    );
    CREATE INDEX invitations_by_person ON invitations (person);

    CREATE TABLE sign_ins (
        number INTEGER PRIMARY KEY,
        cookie_hash TEXT NOT NULL UNIQUE,
        invitation INTEGER NOT NULL REFERENCES invitations,
        expires_at REAL NOT NULL
    );
    CREATE INDEX sign_ins_by_invitation ON sign_ins (invitation);

    CREATE TABLE memos (
        assignment TEXT NOT NULL,
        topic TEXT NOT NULL,
        key TEXT NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (assignment, topic, key)
    );
    """,
    """
    CREATE TABLE public_results AS SELECT * FROM results WHERE false;
    CREATE UNIQUE INDEX public_results_by_attempt ON public_results (account, checksum);

    CREATE TABLE moodle_folders (assignment, participant, folder, UNIQUE (assignment, participant));
    INSERT INTO moodle_folders SELECT assignment, key, text_of(value) FROM memos
        WHERE topic = 'moodle folders';
    CREATE TABLE unmatched (assignment TEXT PRIMARY KEY, files TEXT NOT NULL);
    INSERT INTO unmatched SELECT assignment, text_of(value) FROM memos WHERE topic = 'unmatched';
    CREATE TABLE enrolled (assignment TEXT PRIMARY KEY, roster TEXT NOT NULL);
    INSERT INTO enrolled SELECT assignment, text_of(value) FROM memos WHERE topic = 'enrolled';
    CREATE TABLE specs (assignment TEXT PRIMARY KEY, spec TEXT NOT NULL);
    INSERT INTO specs SELECT assignment, text_of(value) FROM memos WHERE topic = 'last sound spec';

    DELETE FROM memos WHERE topic != 'reported';
    ALTER TABLE memos RENAME TO cache;
    """,
]


class Database:
    """A course's gradebook file or, with no course, one that vanishes when it is closed."""

    def __init__(self, course: Path | None) -> None:
        self.path = course / FILE_NAME if course else None
        self.lock = threading.RLock()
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
        self.close()

    def close(self) -> None:
        with self.lock:
            self._connection.close()

    def run(self, statement: str, *values: object) -> list[Any]:
        """The rows that one statement gives."""
        with self.lock, self._explained():
            return self._connection.execute(statement, values).fetchall()

    def value(self, query: str, *values: object) -> Any:
        """The first column of the first row, or None."""
        return next((row[0] for row in self.run(query, *values)), None)

    def insert(self, table: str, row: Sequence[object], on_conflict: str = "") -> int:
        """Returns the new row's number."""
        statement = f"INSERT {on_conflict} INTO {table} VALUES ({', '.join('?' * len(row))})"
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
                self.run("BEGIN IMMEDIATE")
                yield
                self.run("COMMIT")
            finally:
                self._connection.rollback()

    def changes(self) -> tuple[int, int]:
        """Two counters: one moves when this process writes, and one when another does."""
        [counters] = self.run("SELECT total_changes(), data_version FROM pragma_data_version")
        return counters[0], counters[1]

    def back_up(self, path: Path) -> None:
        """Write one moment's state to a new file, while others go on writing."""
        if path.exists() or path.name.startswith(f"{FILE_NAME}-"):
            raise InputError(f"{path} is taken. Give the backup a new name.")
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = draft_beside(path.absolute())
        draft.touch(0o600)
        try:
            self.run("VACUUM INTO ?", str(draft))
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def _prepare(self) -> None:
        up_to_date = self._version() == len(MIGRATIONS)
        self._use_write_ahead_log()
        self.run("PRAGMA foreign_keys = ON")
        if up_to_date:
            return
        self._connection.create_function("text_of", 1, _text_of)
        with self.transaction():
            for migration in MIGRATIONS[self._version() :]:
                # executescript() would commit first, and so let another process in halfway.
                for statement in migration.split(";"):
                    self.run(statement)
            self.run(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def _version(self) -> int:
        [(version, tables)] = self.run(
            "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
        )
        if version > len(MIGRATIONS):
            raise InputError(
                f"{self.path} was written by a newer grader (version {version} of the format; "
                f"this one knows {len(MIGRATIONS)}). Upgrade the grader."
            )
        if tables and not version:
            raise InputError(f"{self.path} belongs to another program. Move it elsewhere.")
        return int(version)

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
            match getattr(error, "sqlite_errorcode", 0) & 0xFF:
                case sqlite3.SQLITE_NOTADB | sqlite3.SQLITE_CORRUPT:
                    raise InputError(
                        f"{where} is damaged ({error}). Restore it from a backup, or move it away."
                    ) from None
                case sqlite3.SQLITE_FULL | sqlite3.SQLITE_IOERR:
                    cure = "Free some disk space and run again: what was saved is kept"
                case sqlite3.SQLITE_BUSY:
                    cure = "Close the program that is writing to it and run again"
                case sqlite3.SQLITE_CANTOPEN | sqlite3.SQLITE_READONLY:
                    cure = "Run as a user who may write to it and to its folder"
                case _:
                    raise
            raise GraderFault(f"{where}: {error}. {cure}.") from None


@dataclass
class AssignmentTables:
    """One assignment's share of some tables."""

    database: Database
    assignment: str


class Cache(AssignmentTables):
    """What one run leaves for the next. Losing it costs time, never a grade."""

    def get(self, topic: str, key: str, shape: type[T]) -> T | None:
        query = "SELECT value FROM cache WHERE assignment = ? AND topic = ? AND key = ?"
        if value := self.database.value(query, self.assignment, topic, key):
            with suppress(msgspec.DecodeError):  # Another version of the grader wrote it.
                return msgspec.msgpack.decode(value, type=shape)
        return None

    def put(self, topic: str, values: Mapping[str, object]) -> None:
        with self.database.transaction(durable=False):
            for key, value in values.items():
                row = self.assignment, topic, key, msgspec.msgpack.encode(value)
                self.database.insert("cache", row, "OR REPLACE")


def now() -> str:
    return datetime.now(UTC).isoformat()


def _text_of(packed: bytes) -> str:
    """A value from format 1's `memos`: a string as it is, and anything else as JSON."""
    value = msgspec.msgpack.decode(packed)
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
