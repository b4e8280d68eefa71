"""What staff decided, and how that and the tests' results add up to grades."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

import msgspec

from grader.assignment import Assignment, Deadline, Exercise
from grader.errors import InputError
from grader.gradebook.attempts import Attempt, Attempts, Results, Stored, contenders
from grader.gradebook.database import AssignmentTables, Database, Memos
from grader.gradebook.deadlines import days_late, due, instant, zoned
from grader.gradebook.fingerprint import Fingerprint
from grader.gradebook.people import Students
from grader.messages import Text, say
from grader.results import Mark, Result, Standing


class Marking(msgspec.Struct, frozen=True, array_like=True):
    """One time that a mark was set or cleared."""

    number: int
    exercise: str
    score: float | None
    """None where the mark was cleared."""
    reason: str
    author: str
    set_at: datetime
    checksum: str | None
    """Of the attempt that was marked, if there was one."""
    criteria: str
    """The positions of the rubric's lines that were met, separated by spaces."""


class MarkConflict(InputError):
    """Someone else changed a mark after it was last seen."""

    def __init__(self, current: Marking) -> None:
        super().__init__(f"{current.author} has just changed this mark. Look at it again.")
        self.current = current


class Decisions(AssignmentTables):
    def markings(self, student: str) -> list[Marking]:
        """Oldest first."""
        rows = self.database.run(
            "SELECT marks.number, exercise, score, reason, author, set_at, checksum, criteria "
            "FROM marks JOIN accounts ON account = accounts.number "
            "WHERE assignment = ? AND student = ?",
            *(self.assignment, student),
        )
        return msgspec.convert(sorted(rows), list[Marking])

    def latest_markings(self, student: str) -> dict[str, Marking]:
        """By exercise."""
        return {marking.exercise: marking for marking in self.markings(student)}

    def extension(self, student: str) -> datetime | None:
        rows = self.database.run(
            "SELECT extensions.number, until "
            "FROM extensions JOIN accounts ON account = accounts.number "
            "WHERE assignment = ? AND student = ?",
            *(self.assignment, student),
        )
        _, until = max(rows, default=(0, None))
        return datetime.fromisoformat(until) if until else None

    def comments(self, exercise: str, limit: int) -> list[str]:
        """What staff have written about an exercise, the most used first."""
        rows = self.database.run(
            "SELECT reason FROM marks JOIN accounts ON account = accounts.number "
            "WHERE assignment = ? AND exercise = ? AND reason != '' GROUP BY reason "
            "ORDER BY count(DISTINCT student) DESC, max(marks.number) DESC LIMIT ?",
            *(self.assignment, exercise, limit),
        )
        return [reason for (reason,) in rows]

    def is_released(self) -> bool:
        query = "SELECT released FROM releases WHERE assignment = ? ORDER BY number DESC LIMIT 1"
        return self.database.run(query, self.assignment) == [(1,)]

    def first_released(self) -> datetime | None:
        """Withdrawing a release does not make anyone forget what they saw."""
        query = "SELECT min(set_at) FROM releases WHERE assignment = ? AND released"
        [(time,)] = self.database.run(query, self.assignment)
        return datetime.fromisoformat(time) if time else None

    def set_released(self, released: bool, author: str) -> None:
        with self.database.transaction():
            self.database.run(
                "INSERT INTO releases VALUES (NULL, ?, ?, ?, ?)",
                *(self.assignment, released, author, datetime.now(UTC).isoformat()),
            )

    def add_marking(
        self,
        account: int,
        exercise: str,
        score: float | None,
        reason: str,
        author: str,
        checksum: str | None,
        criteria: Sequence[int] = (),
    ) -> None:
        self.database.run(
            "INSERT INTO marks VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(account, exercise, score, reason, author, datetime.now(UTC).isoformat(), checksum),
            " ".join(map(str, criteria)),
        )

    def add_extension(self, account: int, until: datetime | None, author: str) -> None:
        self.database.run(
            "INSERT INTO extensions VALUES (NULL, ?, ?, ?, ?)",
            *(account, until and until.isoformat(), author, datetime.now(UTC).isoformat()),
        )


STUDENTS_PER_READ = 100


@dataclass
class Entry:
    """All that decides a student's grade, short of decoding the result."""

    student: str
    name: str
    attempt: Attempt | None
    stored: Stored | None
    resubmitted: bool
    marks: dict[str, Mark] = field(default_factory=dict)
    submitted_at: datetime | None = None
    late: bool = False
    penalty_percent: float = 0
    attention: list[Text] = field(default_factory=list)

    def standing(self, result: Result) -> Standing:
        lost = self.resubmitted and result.status == "unreadable"
        return Standing(
            replace(result, id=self.student),
            self.name,
            self.marks,
            self.submitted_at,
            self.late,
            self.penalty_percent,
            [*self.attention, say("gradebook.unreadable_again")] if lost else self.attention,
        )


class Gradebook:
    """Cheap to make, and safe to share between threads."""

    def __init__(self, database: Database, assignment: Assignment) -> None:
        self.database = database
        self.assignment = assignment
        self.students = Students(database, assignment.name)
        self.attempts = Attempts(database, assignment.name)
        self.results = Results(database, assignment.name)
        self.decisions = Decisions(database, assignment.name)
        self.memos = Memos(database, assignment.name)
        self._exercises = {exercise.id: exercise for exercise in assignment.spec.exercises}
        self._deadline = assignment.spec.deadline

    def counted(self, student: str) -> Attempt | None:
        """The attempt that the student's grade comes from."""
        return next(iter(contenders(self.attempts.of(student), self._deadline)), None)

    def ungraded(self, fingerprint: Fingerprint) -> list[Attempt]:
        """The attempts that lack a current result. Oldest first.

        A current grader_error is left out, so that a queue does not go round in circles.
        """
        lacking = (
            attempt
            for student in self.students.ids()
            for attempt in self.attempts.of(student)
            if not ((stored := self.results.label(attempt)) and stored.is_current(fingerprint))
        )
        return sorted(lacking, key=lambda attempt: attempt.number)

    def entry(self, student: str, attempt: Attempt | None = None) -> Entry:
        """How a student stands with one attempt: by default, the one that counts."""
        attempts = self.attempts.of(student)
        rivals = [attempt] if attempt else contenders(attempts, self._deadline)
        attempt = next(iter(rivals), None)
        stored = self.results.label(attempt) if attempt else None
        entry = Entry(student, self.students.name(student), attempt, stored, len(attempts) > 1)
        if len({rival.checksum for rival in rivals}) > 1:
            entry.attention.append(
                say("gradebook.order_unknown", counted=rivals[0].source, other=rivals[1].source)
            )
        self._add_marks(entry)
        if attempt:
            self._add_lateness(entry, attempt)
            if self._follows_release(attempt):
                entry.attention.append(say("gradebook.after_release"))
        return entry

    def standing(self, entry: Entry, *, outline: bool = False) -> Standing | None:
        """None until the attempt is graded. `entry.stored` tells whether the result is current."""
        if entry.attempt is None:
            return entry.standing(Result(entry.student, "not_submitted"))
        result = self.results.read(entry.attempt, outline=outline)
        return entry.standing(result) if result else None

    def outlines(self) -> Iterator[tuple[Entry, Standing | None]]:
        """The whole class, in just enough detail for a list of grades."""
        students = self.students.ids()
        for start in range(0, len(students), STUDENTS_PER_READ):
            with self.database.held():
                entries = map(self.entry, students[start : start + STUDENTS_PER_READ])
                batch = [(entry, self.standing(entry, outline=True)) for entry in entries]
            yield from batch

    def exercise(self, typed: str) -> Exercise:
        alike = [each for each in self._exercises if each.casefold() == typed.casefold()]
        if exercise := self._exercises.get(alike[0] if len(alike) == 1 else typed):
            return exercise
        raise InputError(f"No exercise {typed!r}. Name one of: {', '.join(self._exercises)}.")

    def mark(
        self,
        student: str,
        exercise: Exercise,
        score: float | None,
        reason: str,
        author: str,
        *,
        seen: int | None = None,
        attempt: Attempt | None = None,
        criteria: Sequence[int] = (),
    ) -> None:
        """Set a mark by hand, or with a score of None give the exercise back to the tests.

        `seen` is the number of the last Marking that the author saw for this exercise, or 0
        for none; if there is a later one, MarkConflict is raised and nothing changes.
        `attempt` is the one that the author read, by default the one that counts.
        """
        if score is not None and not (math.isfinite(score) and 0 <= score <= exercise.points):
            raise InputError(f"Give {exercise.id} a score from 0 to {exercise.points:g}.")
        with self.database.transaction():
            current = self.decisions.latest_markings(student).get(exercise.id)
            if current and seen not in (None, current.number):
                raise MarkConflict(current)
            attempt = attempt or self.counted(student)
            self.decisions.add_marking(
                self._account(student, attempt),
                *(exercise.id, score, reason, author),
                attempt.checksum if attempt else None,
                criteria,
            )

    def extend(self, student: str, until: datetime | None, author: str) -> None:
        """Give a student a later deadline, or with None take it back."""
        deadline = self.deadline()
        if until and instant(until, deadline) <= due(deadline, None):
            raise InputError(
                f"{zoned(until, deadline):%Y-%m-%d %H:%M} is not after the deadline, "
                f"{deadline.at:%Y-%m-%d %H:%M} ({deadline.timezone}). Give a later time."
            )
        with self.database.transaction():
            account = self._account(student, self.counted(student))
            self.decisions.add_extension(account, until and zoned(until, deadline), author)

    def is_late(self, attempt: Attempt) -> bool:
        entry = Entry(attempt.student, "", attempt, None, resubmitted=False)
        self._add_lateness(entry, attempt)
        return entry.late

    def is_released_to(self, student: str, now: datetime) -> bool:
        """While an extension runs, its holder may still hand in, and so must not see feedback."""
        if not self.decisions.is_released():
            return False
        extension = self.decisions.extension(student)
        return not (extension and now <= extension)

    def deadline(self) -> Deadline:
        if self._deadline is None:
            raise InputError(
                f"{self.assignment.name} has no deadline. Add [deadline] to its assignment.toml."
            )
        return self._deadline

    def _account(self, student: str, attempt: Attempt | None) -> int:
        """A decision stays with the work that it was about, whatever id that comes to have."""
        return attempt.account if attempt else self.students.enrol(student).number

    def _follows_release(self, attempt: Attempt) -> bool:
        released = self.decisions.first_released()
        return released is not None and instant(attempt.received_at, self._deadline) > released

    def _add_marks(self, entry: Entry) -> None:
        checksum = entry.attempt.checksum if entry.attempt else None
        for name, marking in self.decisions.latest_markings(entry.student).items():
            if marking.score is None:
                continue
            if (exercise := self._exercises.get(name)) is None:
                entry.attention.append(say("gradebook.mark_without_exercise", exercise=name))
                continue
            if marking.score > exercise.points:
                entry.attention.append(
                    say("gradebook.mark_above_maximum", exercise=name, score=marking.score)
                )
            score = min(marking.score, exercise.points)
            entry.marks[name] = Mark(score, marking.reason, stale=marking.checksum != checksum)
            if entry.marks[name].stale:
                entry.attention.append(say("gradebook.stale_mark", exercise=name))

    def _add_lateness(self, entry: Entry, attempt: Attempt) -> None:
        deadline = self._deadline
        extension = self.decisions.extension(entry.student) if deadline else None
        entry.submitted_at = time = attempt.submitted_at
        if time and deadline:
            days = days_late(time, deadline, extension)
            entry.submitted_at = zoned(time, deadline)
            entry.late = days > 0
            entry.penalty_percent = min(100, days * deadline.penalty_percent_per_day)
        elif attempt.late and extension:
            entry.attention.append(say("gradebook.late_with_extension"))
        elif attempt.late:
            entry.late = True
            if deadline and deadline.penalty_percent_per_day:
                entry.attention.append(say("gradebook.late_without_time"))
