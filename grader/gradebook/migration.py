"""Make a gradebook's tables, and carry over all that one in an earlier format holds.

This works on the bare tables, so that later changes to the rest of the grader cannot alter it.
"""

import hashlib
import heapq
import re
import sqlite3
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

_FORMAT_1 = "accounts attempts files results marks extensions releases invitations sign_ins memos"
_MARK = ("account", "assignment", "exercise", "score", "reason", "checksum", "criteria")
_NUMBERING_SYSTEMS = ("canvas", "moodle")

_COPY = """
INSERT INTO attempts
SELECT old_attempts.number, 0, account, assignment, public_id, checksum, coalesce((
        SELECT min(hash) FROM old_files WHERE attempt = old_attempts.number
        GROUP BY attempt HAVING count(*) = 1
    ), checksum), submitted_at, late, recorded_at, revision, details
FROM old_attempts JOIN old_accounts ON account = old_accounts.number;

INSERT INTO files SELECT * FROM old_files;
INSERT INTO sign_ins SELECT * FROM old_sign_ins;
INSERT INTO specs SELECT assignment, value FROM old_memos WHERE topic = 'last sound spec';
INSERT INTO cache SELECT * FROM old_memos WHERE topic = 'reported';
"""


class _Account(NamedTuple):
    """Format 1's name for a student in one assignment.

    A roster made one with the source "id" for each id in a row, and one with the source "lms" for
    the row's LMS number. The other sources are where work came from.
    """

    number: int
    assignment: str
    source: str
    handle: str
    student: str
    name: str


def migrate(connection: sqlite3.Connection, found: int) -> None:
    """From format `found`, where 0 is an empty file. The caller holds a transaction."""
    old_tables = _FORMAT_1.split() if found == 1 else []
    for table in old_tables:
        connection.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    _run_script(connection, Path(__file__).with_name("schema.sql").read_text("utf-8"))
    if found == 1:
        _run_script(connection, _COPY)
        _copy_people(connection)
        _copy_decisions(connection)
        _copy_results(connection)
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


def _unpack(data: bytes) -> Any:
    """None if it is damaged."""
    with suppress(msgspec.DecodeError, TypeError, UnicodeError):
        return msgspec.msgpack.decode(data)
    return None


def _add_identity(
    connection: sqlite3.Connection, account: _Account, label: str = "", origin: str = ""
) -> int | None:
    """It keeps the account's number, if that has one, so that work and marks need no change."""
    about = account.source, account.handle, account.name, account.assignment, label, origin, ""
    identity = _insert(connection, "identities", account.number or None, *about)
    _insert(connection, "ties", None, 0, identity, account.student or None)
    return identity


def _copy_people(connection: sqlite3.Connection) -> None:
    query = "SELECT * FROM old_accounts ORDER BY number"
    accounts = list(map(_Account._make, connection.execute(query)))
    query = "SELECT account FROM old_marks UNION SELECT account FROM old_extensions"
    decided = {number for (number,) in connection.execute(query)}
    # An extension for an unknown id also made an "id" account. It has no name, so it can be told
    # from a roster's, unless the roster gave no names either.
    own_ids = [each for each in accounts if (each.source, each.handle) == ("id", each.student)]
    nameless = {each.assignment for each in own_ids if not each.name and each.number not in decided}
    listed = [each for each in own_ids if each.name or each.assignment in nameless]
    accounts = _part_namesakes(accounts, listed)

    query = "SELECT assignment, key, value FROM old_memos WHERE topic = 'moodle folders'"
    folders = {(name, key): _unpack(value) for name, key, value in connection.execute(query)}
    for each in accounts:
        if each.source == "file":
            # A name that another student took over was marked with a slash and a number.
            handle = each.handle.partition("/")[0]
            _add_identity(connection, each._replace(handle=handle), handle)
        elif each.source not in ("id", "lms"):
            folder = each.source == "moodle" and folders.get((each.assignment, each.handle))
            _add_identity(connection, each, str(folder or ""))
        elif each.number in decided:
            own = _Account(each.number, "", "self", each.student, each.student, "")
            _add_identity(connection, own)

    invited = _copy_invitations(connection)
    roster: dict[str, str] = {}
    for each in listed + invited:
        roster[each.student] = each.name or roster.get(each.student, "")
    for student, name in roster.items():
        _insert(connection, "people", None, 0, student, name, "student")
    ids = _roster_ids([each for each in accounts + invited if each.student in roster])
    # Where assignments' rosters disagree about an id, the later one is believed.
    for each in {(each.assignment, each.source, each.handle): each for each in ids}.values():
        _add_identity(connection, each, origin="roster")
    _join_doubles(connection, roster, ids)


def _join_doubles(
    connection: sqlite3.Connection, roster: dict[str, str], ids: list[_Account]
) -> None:
    """Moodle numbers a student anew in each assignment, and each number served as their id.

    Ids with the same name and the same login or address become one, by an act that can be undone.
    """
    staying = {each.student for each in ids if each.source == "number"}
    first: dict[tuple[str, str], str] = {}
    joined: dict[str, str] = {}
    for each in sorted(ids, key=lambda each: each.student not in staying):
        if each.source == "id":
            kept = first.setdefault((each.handle, roster[each.student]), each.student)
            kept = joined.get(kept, kept)
            if kept != each.student and each.student not in staying:
                joined[each.student] = kept
                staying.add(kept)
    if not joined:
        return
    summary = f"Joined {len(joined)} ids to students with the same name and login or address"
    time = datetime.now(UTC).isoformat()
    act = _insert(connection, "acts", None, "roster", "", summary, "upgrade", time, None, 0, "{}")
    for identity, student in connection.execute("SELECT identity, student FROM ties").fetchall():
        if student in joined:
            _insert(connection, "ties", None, act, identity, joined[student])
    for student in joined:
        _insert(connection, "people", None, act, student, roster[student], "")


def _part_namesakes(accounts: list[_Account], listed: list[_Account]) -> list[_Account]:
    """With no roster, an LMS's number was the student's id. On a roster it may be another's."""
    on_roster = {(each.assignment, each.student) for each in listed}
    numbered = [
        (each.assignment, each.student)
        for each in accounts
        if each.source in (*_NUMBERING_SYSTEMS, "lms") and each.handle == each.student
    ]
    confirmed = {student for _, student in on_roster.intersection(numbered)}
    clashing = {student for _, student in on_roster} - confirmed
    taken = {each.student for each in accounts}
    new_ids = {
        (assignment, student): next(id for n in count(2) if (id := f"{student}~{n}") not in taken)
        for assignment, student in numbered
        if student in clashing
    }
    return [
        each._replace(student=new_ids.get((each.assignment, each.student), each.student))
        for each in accounts
    ]


def _roster_ids(accounts: list[_Account]) -> list[_Account]:
    """What rosters called their students, with the issuers that format 2 gives them."""
    systems: dict[tuple[str, str], str] = {}
    handed_in_as, owners = defaultdict(set), {}
    for each in accounts:
        if each.source == "lms":
            systems.setdefault((each.student, each.handle), "lms")
        elif each.source in _NUMBERING_SYSTEMS:
            systems[each.student, each.handle] = each.source
            handed_in_as[each.student, each.assignment].add(each.handle)
            handed_in_as[each.student, ""].add(each.handle)
            owners[each.assignment, each.handle] = each.student
    found = []
    for _, assignment, source, handle, student, _ in accounts:
        if source not in ("id", "lms"):
            continue
        if system := systems.get((student, handle)):
            # An invitation's Moodle number was copied to every assignment, and is true of one.
            is_only = handed_in_as[student, assignment] <= {handle}
            if is_only and owners.get((assignment, handle), student) == student:
                found.append(("" if system == "canvas" else assignment, system, handle, student))
        else:
            is_number = handle == student and re.fullmatch(r"[^@]*\d{5}[^@]*", handle)
            found.append(("", "number" if is_number else "id", handle, student))
    return [_Account(0, *each, "") for each in found]


def _copy_invitations(connection: sqlite3.Connection) -> list[_Account]:
    """Returns what the students' working links say of them, as a roster would have stored it."""
    links: dict[_Account, int | None] = {}
    invited = {}
    for number, token_hash, person, is_staff, details, revoked_at in connection.execute(
        "SELECT * FROM old_invitations ORDER BY number"
    ):
        issuer, student = ("staff", "") if is_staff else ("service", person)
        if (link := _Account(0, "", issuer, person, student, "")) not in links:
            links[link] = _add_identity(connection, link)
        _insert(connection, "invitations", number, 0, token_hash, links[link])
        if revoked_at:
            _insert(connection, "revocations", number, 0)
        if student and not revoked_at:
            invited[student] = _unpack(details) or {}
    return [
        _Account(0, "", source, handle, student, about.get("name", ""))
        for student, about in invited.items()
        for source, handle in [
            *(("id", id) for id in (student, *about.get("aliases", ()))),
            ("lms", about.get("lms_id")),
        ]
        if handle
    ]


def _copy_decisions(connection: sqlite3.Connection) -> None:
    """Each becomes an act of its own, in the order in which they were made."""
    cursor = connection.cursor()
    cursor.row_factory = sqlite3.Row
    of_student = (
        "SELECT '{0}' AS kind, old_{0}s.*, assignment, student FROM old_{0}s "
        "JOIN old_accounts ON account = old_accounts.number ORDER BY old_{0}s.number"
    )
    queries = (
        of_student.format("mark"),
        of_student.format("extension"),
        "SELECT 'release' AS kind, * FROM old_releases ORDER BY number",
    )
    tables = [cursor.execute(query).fetchall() for query in queries]
    # Merging keeps each table's own order, even if the clock was once set back.
    for row in heapq.merge(*tables, key=lambda row: row["set_at"]):
        kind = row["kind"]
        if kind == "mark":
            score = "cleared" if row["score"] is None else f"set to {row['score']:g}"
            summary = f"{row['student']}: {row['exercise']} {score}"
        elif kind == "extension":
            summary = f"{row['student']}: extension {row['until'] or 'cleared'}"
        else:
            kind = "release" if row["released"] else "withdrawal"
            summary = "Released the grades" if row["released"] else "Withdrew the release"
        about = kind, row["assignment"], summary, row["author"], row["set_at"]
        act = _insert(connection, "acts", None, *about, None, 0, "{}")
        if kind == "mark":
            _insert(connection, "marks", row["number"], act, *(row[each] for each in _MARK))
        elif kind == "extension":
            decision = row["account"], row["assignment"], kind, row["until"]
            _insert(connection, "decisions", None, act, *decision)


def _copy_results(connection: sqlite3.Connection) -> None:
    """A damaged result is left behind, so that its attempt is graded again."""
    for *key, tests, software, status, result_hash, encoded in connection.execute(
        "SELECT assignment, account, checksum, tests, software, status, digest, "
        "CAST(result AS BLOB) FROM old_results JOIN old_accounts ON account = old_accounts.number"
    ):
        if hashlib.sha256(encoded).hexdigest() != result_hash:
            continue
        # Format 1 kept no hash of the outline, so it is made anew from the result.
        result = msgspec.msgpack.decode(encoded)
        exercises = result["exercises"]
        for each in exercises.values():
            each.update(checks=[], exhibits=[])
        outline = msgspec.msgpack.encode(result | {"cells": []})
        total = round(sum(each["score"] for each in exercises.values()), 2)
        about = tests, software, status, None if status == "grader_error" else total
        stored = hashlib.sha256(outline).hexdigest(), result_hash, outline, encoded
        number = _insert(connection, "results", None, *key, False, *about, *stored)
        for name, each in exercises.items():
            tested = each["score"], each["max_score"], each["outcome"]
            _insert(connection, "scores", number, name, *tested)
