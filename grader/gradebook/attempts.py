"""Everything that was ever handed in, which of it counts, and what the tests made of it."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

import msgspec

from grader.assignment import Assignment
from grader.errors import InputError
from grader.gradebook.database import PERMANENT, Database, now, slots
from grader.gradebook.deadlines import instant
from grader.gradebook.fingerprint import Fingerprint, digest, sha256
from grader.gradebook.people import Identity, People
from grader.intake.submission import Submission
from grader.messages import say
from grader.results import Result, Status

# An import is held back if this share of its submissions have no answer at all, or if most would
# replace answers with none. A few blank submissions are ordinary, so there must also be SEVERAL of
# them, or two that would replace answers. One is enough where the LMS orders its uploads, since
# grading the right download again would not bring the answers back.
BLANK_SHARE, SEVERAL = 0.8, 5

_IS_HELD = """is_held AND act NOT IN (
    SELECT target FROM acts WHERE kind = 'accept' AND NOT is_undone
)"""
_SELECT = f"""
    SELECT attempts.number, attempts.act, public_id, identity, issuer, checksum, work, submitted_at,
        late, recorded_at, revision, CASE WHEN {_IS_HELD} THEN 1 ELSE 0 END, coalesce((
            SELECT status = 'unreadable' FROM results WHERE assignment = attempts.assignment
            AND identity = attempts.identity AND checksum = attempts.checksum ORDER BY is_public
        ), 0)
    FROM attempts JOIN identities ON identity = identities.number LEFT JOIN imports USING (act)
    WHERE attempts.assignment = ? AND attempts.act NOT IN undone
"""
_OF_ATTEMPT = "WHERE assignment = ? AND identity = ? AND checksum = ? AND is_public = ?"


class Attempt(msgspec.Struct, frozen=True, array_like=True):
    number: int
    """Rises in the order in which attempts reached the gradebook."""
    act: int
    public_id: str
    """Cannot be guessed, so it is the one to show in a receipt or a link."""
    identity: int
    source: str
    checksum: str
    """Of every file's name and bytes. `Attempts.hashes` gives each file's own."""
    work: str
    """The same for the same bytes, even if a lone file has been renamed on its way."""
    submitted_at: datetime | None
    """As the source stated it, with or without a zone. Never invented."""
    late: bool
    """The LMS said so."""
    recorded_at: datetime
    revision: int
    """Where a source has no times but numbers its uploads. Otherwise 0."""
    is_held: bool
    """It came in an import that is probably another assignment's."""
    is_unreadable: bool
    student: str = ""
    """The one for whom it was looked up. A group's attempt is every member's."""

    @property
    def received_at(self) -> datetime:
        return self.submitted_at or self.recorded_at


class HashedSubmission:
    """A submission with its checksums."""

    def __init__(self, submission: Submission) -> None:
        self.submission = submission
        self.hashes = {path: sha256(data) for path, data in submission.files.items()}
        self.details = msgspec.msgpack.encode(
            replace(submission, id="", files={}, submitted_at=None, late=False)
        )
        self.checksum = digest(sorted(self.hashes.items()), self.details)
        self.work = next(iter(self.hashes.values())) if len(self.hashes) == 1 else self.checksum


@dataclass
class Attempts:
    database: Database
    assignment: Assignment

    def record(
        self, identity: int, hashed: HashedSubmission, *, act: int = PERMANENT, revision: int = 0
    ) -> Attempt:
        submission, name = hashed.submission, self.assignment.name
        time = submission.submitted_at and submission.submitted_at.isoformat()
        about = secrets.token_hex(16), hashed.checksum, hashed.work, time, submission.late, now()
        with self.database.transaction():
            row = None, act, identity, name, *about, revision, hashed.details
            number = self.database.insert("attempts", row)
            for position, (path, data) in enumerate(submission.files.items()):
                self.database.insert("contents", (hashed.hashes[path], data), "OR IGNORE")
                self.database.insert("files", (number, position, path, hashed.hashes[path]))
            return self._where(submission.id, "attempts.number = ?", number)[0]

    def is_new(
        self, known: Sequence[Attempt], work: str, time: datetime | None, revision: int
    ) -> bool:
        """Whether a file in a download adds anything to these attempts.

        The same bytes are the same attempt, so a copy of one changes neither its time nor what
        counts. Only where nothing tells the order does seeing older work again put it in front.
        """
        if not (twins := [each for each in known if each.work == work]):
            return True
        if time:
            return self._instant(time) not in {self._instant(each.received_at) for each in twins}
        if any(each.submitted_at for each in twins):
            return False
        if revision > max(each.revision for each in twins):
            return True
        untimed = [each for each in known if not each.submitted_at]
        latest = self._latest(untimed)[0]
        is_superseded = latest.revision > max(each.revision for each in twins) > 0
        return latest.work != work and not is_superseded

    def of(self, student: str) -> list[Attempt]:
        """Their own and their group's, in the order in which they reached the gradebook."""
        people, name = People.of(self.database), self.assignment.name
        members = people.group_of(student, name)
        identities = [each.number for member in members for each in people.identities_of(member)]
        return self.through(identities, student)

    def everyones(self) -> list[Attempt]:
        return self._where("", "true")

    def through(self, identities: Sequence[int], student: str = "") -> list[Attempt]:
        return self._where(student, f"identity IN ({slots(identities)})", *identities)

    def get(self, public_id: str, student: str | None = None) -> Attempt | None:
        """With a student, only if it is theirs. Otherwise as its first owner has it."""
        if student is None:
            query = "SELECT identity FROM attempts WHERE public_id = ?"
            owners = People.of(self.database).owners.get(self.database.value(query, public_id))
            student = owners[0] if owners else ""
        return next((each for each in self.of(student) if each.public_id == public_id), None)

    def contenders(self, attempts: list[Attempt]) -> list[Attempt]:
        """The attempt that counts by the rules, and then any that may in truth be later."""

        def rank(attempt: Attempt) -> tuple[bool, bool]:
            return attempt.is_unreadable, attempt.is_held

        best = min(map(rank, attempts), default=None)
        return self._latest([each for each in attempts if rank(each) == best])

    def waiting(self, *, discarded: bool = False) -> list[Identity]:
        """Those that have work for this assignment, and are nobody's."""
        people = People.of(self.database)
        return [
            people.identities[number]
            for number in self.identities()
            if not people.owners[number] and (number in people.discarded) == discarded
        ]

    def identities(self) -> list[int]:
        """Those that have work for this assignment."""
        query = "SELECT DISTINCT identity FROM attempts WHERE assignment = ? AND act NOT IN undone"
        return self.database.column(query, self.assignment.name)

    def hashes(self, attempt: Attempt) -> dict[str, str]:
        """The SHA-256 of each file, by path."""
        query = "SELECT path, hash FROM files WHERE attempt = ? ORDER BY position"
        return dict(self.database.run(query, attempt.number))

    def read(self, attempt: Attempt) -> Submission:
        query = "SELECT path, data, hash FROM files JOIN contents USING (hash) WHERE attempt = ?"
        files = self.database.run(f"{query} ORDER BY position", attempt.number)
        # SQLite does not notice damage inside a value, and the student must not pay for it.
        if any(sha256(data) != hash for _, data, hash in files):
            raise InputError(
                f"{self.database.path} is damaged (a file of attempt {attempt.number}). "
                "Restore it from a backup, or move it away."
            )
        query = "SELECT details FROM attempts WHERE number = ?"
        return replace(
            msgspec.msgpack.decode(self.database.value(query, attempt.number), type=Submission),
            id=attempt.student,
            files={path: data for path, data, _ in files},
            submitted_at=attempt.submitted_at,
            late=attempt.late,
        )

    def review_imports(self) -> bool:
        """Hold back each import in which almost nobody has an answer. Tells if any has changed."""
        name, people = self.assignment.name, People.of(self.database)
        graded = self.database.run(
            "SELECT act, identity, max(outcome != 'missing') FROM attempts "
            "JOIN results USING (assignment, identity, checksum) "
            "JOIN scores ON scores.result = results.number "
            "WHERE assignment = ? AND act NOT IN undone GROUP BY act, identity",
            name,
        )
        answered = people.owners_of(each for _, each, has_answers in graded if has_answers)
        blank = defaultdict(list)
        for act, identity, has_answers in graded:
            if not has_answers:
                blank[act].append(not answered.isdisjoint(people.owners[identity]))
        query = (
            "SELECT act, size, is_held, max(revision > 0 OR submitted_at NOT NULL) "
            "FROM imports JOIN attempts USING (act) WHERE assignment = ? GROUP BY act"
        )
        has_changed = False
        for act, size, was_held, is_ordered in self.database.run(query, name):
            blanks, losses = len(blank[act]), sum(blank[act])
            is_telling = blanks >= SEVERAL or losses >= (1 if is_ordered else 2)
            is_most = blanks >= BLANK_SHARE * size or 2 * losses > size
            if (is_held := is_telling and is_most) != was_held:
                self.database.run("UPDATE imports SET is_held = ? WHERE act = ?", is_held, act)
                has_changed = True
        return has_changed

    def held_imports(self) -> list[int]:
        query = "SELECT act FROM imports JOIN acts ON act = number WHERE assignment = ?"
        condition = f"NOT is_undone AND {_IS_HELD}"
        return self.database.column(f"{query} AND {condition}", self.assignment.name)

    def accept_import(self, number: int, author: str) -> None:
        if number not in self.held_imports():
            raise InputError(say("people.not_held", act=number))
        summary = say("acts.accepted", what=self.database.act(number).text)
        with self.database.acting(author, "accept", self.assignment.name, summary, number):
            pass  # The act is all that there is to record.

    def _latest(self, attempts: list[Attempt]) -> list[Attempt]:
        """The latest with a time and the latest without one.

        Neither can be shown to be the later, so the one that reached the gradebook last is first.
        """
        timed = [each for each in attempts if each.submitted_at]
        untimed = [each for each in attempts if not each.submitted_at]
        if untimed and untimed[-1].revision:  # An older download may have been graded last.
            untimed = sorted(untimed, key=lambda each: each.revision)
        timed.sort(key=lambda each: self._instant(each.received_at))
        return sorted(timed[-1:] + untimed[-1:], key=lambda each: -each.number)

    def _instant(self, time: datetime) -> datetime:
        return instant(time, self.assignment.spec.deadline)

    def _where(self, student: str, condition: str, *values: object) -> list[Attempt]:
        query = f"{_SELECT} AND {condition} ORDER BY attempts.number"
        rows = self.database.run(query, self.assignment.name, *values)
        return msgspec.convert([(*row, student) for row in rows], list[Attempt], strict=False)


@dataclass(frozen=True)
class ResultLabel:
    """What a stored result was graded with. It can be read without decoding the result."""

    tests: str
    software: str
    status: Status
    digest: str

    def is_current(self, fingerprint: Fingerprint) -> bool:
        return (self.tests, self.software) == (fingerprint.tests, fingerprint.software)

    def is_reusable(self, fingerprint: Fingerprint) -> bool:
        return self.is_current(fingerprint) and self.status != "grader_error"


@dataclass
class Results:
    database: Database
    assignment: str
    is_public: bool
    """These are from runs with no hidden test: all that a student sees before the release."""

    def store(self, attempt: Attempt, result: Result, fingerprint: Fingerprint) -> bool:
        """Keep a result, unless someone else got there first. Tells whether it was kept.

        The caller checks `fingerprint.edited()` first: a result may have seen half an edit.
        """
        encoded = [msgspec.msgpack.encode(each) for each in (result.outline(), result)]
        about = fingerprint.tests, fingerprint.software, result.status, result.score
        row = None, *self._key(attempt), *about, *map(sha256, encoded), *encoded
        with self.database.transaction(durable=False):
            if (stored := self.label(attempt)) and stored.is_reusable(fingerprint):
                return False
            number = self.database.insert("results", row, "OR REPLACE")
            if not self.is_public:
                for name, each in result.exercises.items():
                    tested = number, name, each.score, each.max_score, each.outcome
                    self.database.insert("scores", tested)
        return True

    def expire(self, attempt: Attempt) -> None:
        """Have it graded again. The old result can be read until then."""
        self.database.run(f"UPDATE results SET tests = '' {_OF_ATTEMPT}", *self._key(attempt))

    def label(self, attempt: Attempt) -> ResultLabel | None:
        row = self._select("tests, software, status, result_hash", attempt)
        return ResultLabel(*row) if row else None

    def read(self, attempt: Attempt, *, outline: bool = False) -> Result:
        """The stored result, current or not. If there is none, its status is `pending`.

        One that is damaged is thrown away, so that the attempt is graded again.
        """
        column = "outline" if outline else "result"
        with self.database.lock:
            if row := self._select(f"CAST({column} AS BLOB), {column}_hash", attempt):
                with suppress(msgspec.DecodeError):
                    if sha256(row[0]) == row[1]:
                        result = msgspec.msgpack.decode(row[0], type=Result)
                        return replace(result, id=attempt.student)
                self.database.run(f"DELETE FROM results {_OF_ATTEMPT}", *self._key(attempt))
        return Result(attempt.student, "pending")

    def _select(self, columns: str, attempt: Attempt) -> Any:
        query = f"SELECT {columns} FROM results {_OF_ATTEMPT}"
        return next(iter(self.database.run(query, *self._key(attempt))), None)

    def _key(self, attempt: Attempt) -> tuple[str, int, str, bool]:
        return self.assignment, attempt.identity, attempt.checksum, self.is_public
