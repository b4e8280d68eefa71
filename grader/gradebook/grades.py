"""What staff decided, and how that and the tests' results add up to grades.

Marks, extensions and releases are only ever added, so their rows are also their history.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

import msgspec

from grader.assignment import Assignment, Deadline, Exercise
from grader.errors import InputError
from grader.gradebook.attempts import Attempt, Attempts, Results, contenders
from grader.gradebook.database import Cache, Database, now
from grader.gradebook.deadlines import days_late, due, instant, zoned
from grader.gradebook.people import Students
from grader.messages import say
from grader.results import Grade, Mark, Result

STUDENTS_PER_READ = 100
_OF_THIS_ASSIGNMENT = "JOIN accounts ON account = accounts.number WHERE assignment = ?"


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


class Gradebook:
    """One assignment's part of the database. Cheap to make, and safe to share between threads."""

    def __init__(self, database: Database, assignment: Assignment) -> None:
        self.database, self.assignment = database, assignment
        self.students = Students(database, assignment.name)
        self.attempts = Attempts(database, assignment.name)
        self.cache = Cache(database, assignment.name)
        self.results = Results(database, "results")
        self.public_results = Results(database, "public_results")
        """From runs with no hidden test: all that a student sees before the release."""
        self._name, self._deadline = assignment.name, assignment.spec.deadline
        self._exercises = {exercise.id: exercise for exercise in assignment.spec.exercises}

    def counted(self, student: str) -> Attempt | None:
        """The attempt that the student's grade comes from."""
        return next(iter(contenders(self.attempts.of(student), self._deadline)), None)

    def grade(
        self,
        student: str,
        attempt: Attempt | None = None,
        *,
        outline: bool = False,
        result: Result | None = None,
    ) -> Grade:
        """With one attempt: by default, the one that counts. `result` saves reading it again."""
        attempts = self.attempts.of(student)
        rivals = [attempt] if attempt else contenders(attempts, self._deadline)
        grade = Grade(Result(student, "not_submitted"), self.students.name(student))
        if len({rival.checksum for rival in rivals}) > 1:
            sources = {"counted": rivals[0].source, "other": rivals[1].source}
            grade.attention.append(say("gradebook.order_unknown", **sources))
        attempt = next(iter(rivals), None)
        self._add_marks(grade, attempt)
        if attempt:
            result = result or self.results.read(attempt, outline=outline)
            grade.result = replace(result, id=student)
            self._add_lateness(grade, attempt)
            if self._follows_release(attempt):
                grade.attention.append(say("gradebook.after_release"))
            if len(attempts) > 1 and grade.status == "unreadable":
                grade.attention.append(say("gradebook.unreadable_again"))
        return grade

    def outlines(self) -> Iterator[Grade]:
        """The whole class, in just enough detail for a list of grades."""
        students = self.students.ids()
        for start in range(0, len(students), STUDENTS_PER_READ):
            with self.database.lock:  # Small reads are far slower when other threads cut in.
                batch = students[start : start + STUDENTS_PER_READ]
                grades = [self.grade(student, outline=True) for student in batch]
            yield from grades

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
            current = self.latest_markings(student).get(exercise.id)
            if current and seen not in (None, current.number):
                raise MarkConflict(current)
            attempt = attempt or self.counted(student)
            account, checksum = self._account(student, attempt), attempt and attempt.checksum
            met = " ".join(map(str, criteria))
            row = None, account, exercise.id, score, reason, author, now(), checksum, met
            self.database.insert("marks", row)

    def markings(self, student: str) -> list[Marking]:
        """Oldest first."""
        query = (
            "SELECT marks.number, exercise, score, reason, author, set_at, checksum, criteria "
            f"FROM marks {_OF_THIS_ASSIGNMENT} AND student = ? ORDER BY 1"
        )
        return msgspec.convert(self.database.run(query, self._name, student), list[Marking])

    def latest_markings(self, student: str) -> dict[str, Marking]:
        """By exercise."""
        return {marking.exercise: marking for marking in self.markings(student)}

    def comments(self, exercise: str, limit: int) -> list[str]:
        """What staff have written about an exercise, the most used first."""
        query = (
            f"SELECT reason FROM marks {_OF_THIS_ASSIGNMENT} AND exercise = ? AND reason != '' "
            "GROUP BY reason ORDER BY count(DISTINCT student) DESC, max(marks.number) DESC LIMIT ?"
        )
        return [reason for (reason,) in self.database.run(query, self._name, exercise, limit)]

    def deadline(self) -> Deadline:
        if self._deadline is None:
            raise InputError(
                f"{self._name} has no deadline. Add [deadline] to its assignment.toml."
            )
        return self._deadline

    def extend(self, student: str, until: datetime | None, author: str) -> None:
        """Give a student a later deadline, or with None take it back."""
        deadline = self.deadline()
        if until and instant(until, deadline) <= due(deadline, None):
            raise InputError(
                f"{zoned(until, deadline):%Y-%m-%d %H:%M} is not after the deadline, "
                f"{deadline.at:%Y-%m-%d %H:%M} ({deadline.timezone}). Give a later time."
            )
        time = until and zoned(until, deadline).isoformat()
        with self.database.transaction():
            account = self._account(student, self.counted(student))
            self.database.insert("extensions", (None, account, time, author, now()))

    def extension(self, student: str) -> datetime | None:
        query = f"SELECT until FROM extensions {_OF_THIS_ASSIGNMENT} AND student = ?"
        until = self.database.value(f"{query} ORDER BY extensions.number DESC", self._name, student)
        return datetime.fromisoformat(until) if until else None

    def is_late(self, attempt: Attempt) -> bool:
        grade = Grade(Result(attempt.student, "pending"))
        self._add_lateness(grade, attempt)
        return grade.late

    def set_released(self, released: bool, author: str) -> None:
        with self.database.transaction():
            self.database.insert("releases", (None, self._name, released, author, now()))

    def is_released(self) -> bool:
        query = "SELECT released FROM releases WHERE assignment = ? ORDER BY number DESC"
        return bool(self.database.value(query, self._name))

    def is_released_to(self, student: str, time: datetime) -> bool:
        """While an extension runs, its holder may still hand in, and so must not see feedback."""
        return self.is_released() and not ((until := self.extension(student)) and time <= until)

    def _account(self, student: str, attempt: Attempt | None) -> int:
        """A decision stays with the work that it was about, whatever id that comes to have."""
        return attempt.account if attempt else self.students.enrol(student).number

    def _follows_release(self, attempt: Attempt) -> bool:
        """The first release counts: withdrawing it does not make anyone forget what they saw."""
        query = "SELECT min(set_at) FROM releases WHERE assignment = ? AND released"
        first = self.database.value(query, self._name)
        received = instant(attempt.received_at, self._deadline)
        return bool(first and received > datetime.fromisoformat(first))

    def _add_marks(self, grade: Grade, attempt: Attempt | None) -> None:
        for name, marking in self.latest_markings(grade.id).items():
            if (score := marking.score) is None:
                continue
            if (exercise := self._exercises.get(name)) is None:
                grade.attention.append(say("gradebook.mark_without_exercise", exercise=name))
                continue
            if score > exercise.points:
                grade.attention.append(
                    say("gradebook.mark_above_maximum", exercise=name, score=score)
                )
            if is_stale := marking.checksum != (attempt and attempt.checksum):
                grade.attention.append(say("gradebook.stale_mark", exercise=name))
            grade.marks[name] = Mark(min(score, exercise.points), marking.reason, is_stale)

    def _add_lateness(self, grade: Grade, attempt: Attempt) -> None:
        deadline = self._deadline
        extension = self.extension(grade.id) if deadline else None
        grade.submitted_at = time = attempt.submitted_at
        if time and deadline:
            days = days_late(time, deadline, extension)
            grade.submitted_at, grade.late = zoned(time, deadline), days > 0
            grade.penalty_percent = min(100, days * deadline.penalty_percent_per_day)
        elif attempt.late and extension:
            grade.attention.append(say("gradebook.late_with_extension"))
        elif attempt.late:
            grade.late = True
            if deadline and deadline.penalty_percent_per_day:
                grade.attention.append(say("gradebook.late_without_time"))
