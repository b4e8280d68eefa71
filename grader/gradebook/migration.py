"""Make a gradebook's tables, and carry over all that one in an earlier format holds.

This works on the bare tables, so that later changes to the rest of the grader cannot alter it.
"""

import hashlib
import sqlite3
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

_FORMAT_1 = "accounts attempts files results marks extensions releases invitations sign_ins memos"
_MARK = ("account", "assignment", "exercise", "score", "reason", "checksum", "criteria")

# In format 1 an account belonged to one assignment. Each becomes an identity with the same number.
_COPY = """
INSERT INTO identities
SELECT number, source, handle, name, CASE source WHEN 'id' THEN '' ELSE assignment END,
    CASE source WHEN 'file' THEN handle ELSE coalesce((
        SELECT unpacked(value) FROM old_memos
        WHERE assignment = old_accounts.assignment AND topic = 'moodle folders' AND key = handle
    ), '') END, '', ''
FROM old_accounts;

INSERT INTO attempts
SELECT old_attempts.number, 0, account, assignment, public_id, checksum, coalesce((
        SELECT min(hash) FROM old_files WHERE attempt = old_attempts.number
        GROUP BY attempt HAVING count(*) = 1
    ), checksum), submitted_at, late, recorded_at, revision, details
FROM old_attempts JOIN old_accounts ON account = old_accounts.number;

INSERT INTO files SELECT * FROM old_files;

INSERT INTO results
SELECT NULL, assignment, account, checksum, 0, tests, software, status, NULL,
    sha256(outline), digest, outline, result
FROM old_results JOIN old_accounts ON account = old_accounts.number;

INSERT INTO sign_ins SELECT * FROM old_sign_ins;
INSERT INTO specs SELECT assignment, value FROM old_memos WHERE topic = 'last sound spec';
INSERT INTO cache SELECT * FROM old_memos WHERE topic = 'reported';
"""


def migrate(connection: sqlite3.Connection, found: int) -> None:
    """From format `found`, where 0 is an empty file. The caller holds a transaction."""
    old_tables = _FORMAT_1.split() if found == 1 else []
    for table in old_tables:
        connection.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    if found <= 1:
        _run_script(connection, Path(__file__).with_name("schema.sql").read_text("utf-8"))
    if found == 1:
        connection.create_function("sha256", 1, lambda data: hashlib.sha256(data).hexdigest())
        connection.create_function("unpacked", 1, msgspec.msgpack.decode)
        _run_script(connection, _COPY)
        _copy_people(connection)
        _copy_decisions(connection)
        _fill_scores(connection)
    for table in old_tables:
        connection.execute(f"DROP TABLE old_{table}")


def _run_script(connection: sqlite3.Connection, script: str) -> None:
    # executescript() would commit first, and so let another process in halfway.
    for statement in script.split(";\n"):
        connection.execute(statement)


def _insert(connection: sqlite3.Connection, table: str, *row: object) -> int | None:
    """Returns the row's number, which SQLite chooses where the first value is None."""
    statement = f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})"
    return connection.execute(statement, row).lastrowid


def _copy_people(connection: sqlite3.Connection) -> None:
    roster: dict[str, str] = {}
    listed_in = defaultdict(set)
    # An account was also made for any id that got a mark or an extension. That is no roster's word.
    for assignment, student, name in connection.execute(
        "SELECT assignment, student, name FROM old_accounts "
        "WHERE source = 'id' AND handle = student AND (name != '' OR number NOT IN "
        "(SELECT account FROM old_marks UNION SELECT account FROM old_extensions)) ORDER BY number"
    ):
        roster[student] = name or roster.get(student, "")
        listed_in[student].add(assignment)
    invitations = connection.execute("SELECT * FROM old_invitations ORDER BY number").fetchall()
    links: dict[tuple[str, int], int | None] = {}
    for number, token_hash, person, is_staff, details, revoked_at in invitations:
        about: dict[str, Any] = msgspec.msgpack.decode(details)
        if (person, is_staff) not in links:
            names = [] if is_staff else [("id", each) for each in about["aliases"]]
            names += [("lms", about["lms_id"])] if about["lms_id"] else []
            for issuer, handle in [*names, ("staff" if is_staff else "service", person)]:
                identity = _insert(connection, "identities", None, issuer, handle, *[""] * 5)
                _insert(connection, "ties", None, 0, identity, None if is_staff else person)
            links[person, is_staff] = identity
        _insert(connection, "invitations", number, token_hash, links[person, is_staff], revoked_at)
        if not is_staff:
            roster[person] = roster.get(person) or about["name"]
    for student, name in roster.items():
        _insert(connection, "people", None, 0, student, name, "student")

    accounts = connection.execute("SELECT * FROM old_accounts").fetchall()
    known_numbers = {
        (handle, student)
        for _, assignment, source, handle, student, _ in accounts
        if source != "id" and assignment in listed_in[student]
    }
    for number, assignment, source, handle, student, _ in accounts:
        # One assignment's LMS number may be another student's id on another assignment's roster.
        is_namesake = (
            source in ("canvas", "moodle")
            and handle == student
            and bool(listed_in[student])
            and assignment not in listed_in[student]
            and (handle, student) not in known_numbers
        )
        _insert(connection, "ties", None, 0, number, f"{student}~2" if is_namesake else student)


def _copy_decisions(connection: sqlite3.Connection) -> None:
    """Each becomes an act of its own, in the order in which they were made."""
    connection.row_factory = sqlite3.Row
    with_account = "decided.*, assignment, student FROM {} AS decided JOIN old_accounts ON {}"
    found = [
        (kind, row)
        for kind, query in {
            "mark": with_account.format("old_marks", "account = old_accounts.number"),
            "extension": with_account.format("old_extensions", "account = old_accounts.number"),
            "release": "* FROM old_releases",
        }.items()
        for row in connection.execute(f"SELECT {query} ORDER BY 1").fetchall()
    ]
    connection.row_factory = None
    for kind, row in found:
        if kind == "mark":
            score = "cleared" if row["score"] is None else f"set to {row['score']:g}"
            summary = f"{row['student']}: {row['exercise']} {score}"
        elif kind == "extension":
            summary = f"{row['student']}: extension {row['until'] or 'cleared'}"
        else:
            kind = "release" if row["released"] else "withdrawal"
            summary = "Released the grades" if row["released"] else "Withdrew the release"
        about = kind, row["assignment"], summary, row["author"], row["set_at"]
        act = _insert(connection, "acts", None, *about, None, False)
        if kind == "mark":
            _insert(connection, "marks", row["number"], act, *(row[each] for each in _MARK))
        elif kind == "extension":
            decision = row["account"], row["assignment"], kind, row["until"]
            _insert(connection, "decisions", None, act, *decision)


def _fill_scores(connection: sqlite3.Connection) -> None:
    query = "SELECT number, outline FROM results WHERE status != 'grader_error'"
    for number, outline in connection.execute(query).fetchall():
        # A damaged result has no scores until it is graded again.
        with suppress(msgspec.DecodeError, LookupError, TypeError, AttributeError):
            exercises = msgspec.msgpack.decode(outline)["exercises"]
            for name, each in exercises.items():
                tested = each["score"], each["max_score"], each["outcome"]
                _insert(connection, "scores", number, name, *tested)
            total = round(sum(each["score"] for each in exercises.values()), 2)
            connection.execute("UPDATE results SET score = ? WHERE number = ?", (total, number))
