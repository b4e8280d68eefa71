"""What staff decided about an assignment, and how that and the tests' results add up to grades."""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import datetime

import msgspec

from grader.assignment import Assignment, Deadline, Exercise
from grader.errors import InputError
from grader.gradebook.attempts import Attempt, Attempts
from grader.gradebook.database import Cache, Database, slots
from grader.gradebook.deadlines import due, end_of_grace, instant, zoned
from grader.gradebook.fingerprint import Fingerprint, digest
from grader.gradebook.history import acting
from grader.gradebook.lateness import (
    add_lateness,
    deadline_order,
    late_day_rules,
    late_days_to_spend,
    penalty_percent,
)
from grader.gradebook.people import SELF, SERVICE, Decision, People
from grader.gradebook.results import ResultLabel, Results
from grader.messages import say
from grader.results import Grade, LateDays, Mark, Result

STUDENTS_PER_READ = 100
_LIVE_MARKS = "marks JOIN acts ON act = acts.number WHERE marks.assignment = ? AND NOT is_undone"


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
        self.attempts = Attempts(database, assignment)
        self.cache = Cache(database, assignment.name)
        self.results = Results(database, assignment.name, is_public=False)
        self.public_results = Results(database, assignment.name, is_public=True)
        self._name, self._deadline = assignment.name, assignment.spec.deadline
        self._exercises = {exercise.id: exercise for exercise in assignment.spec.exercises}

    @property
    def people(self) -> People:
        return People.of(self.database)

    def students(self) -> list[str]:
        """The roster, and anyone else with work, a mark or a decision here, less the dropped."""
        marked = self.database.run(f"SELECT DISTINCT identity FROM {_LIVE_MARKS}", self._name)
        identities = [*self.attempts.identities(), *(identity for (identity,) in marked)]
        people = self.people
        found = {student for each in identities for student in people.owners[each]}
        decided = people.decided(self._name, "extension") | people.decided(self._name, "group")
        return sorted(found.union(people.roster, decided) - people.dropped)

    def state(self) -> str | None:
        """A digest that changes with anything in the gradebook that a grade depends on.

        None if the course has late days, since other assignments then play a part.
        """
        if late_day_rules(self.assignment.course):
            return None
        growing = "acts", "people", "ties", "decisions", "attempts", "marks"
        ends = [self.database.value(f"SELECT max(number) FROM {table}") for table in growing]
        query = (
            "SELECT number, tests, software, result_hash, CAST(outline AS BLOB) FROM results "
            "WHERE assignment = ?"
        )
        return digest(ends, self.database.run(query, self._name), self.attempts.held_imports())

    def counted(self, student: str) -> Attempt | None:
        """The attempt that the student's grade comes from."""
        return next(iter(self._contenders(student, self.attempts.of(student))), None)

    def ungraded(
        self, student: str, fingerprint: Fingerprint, *, retry_errors: bool = False
    ) -> list[Attempt]:
        """Those of the student's attempts that decide their grade, and lack a current result."""
        attempts = self.attempts.of(student)
        deciding = self._contenders(student, attempts)[:1]
        # An upgrade may be able to read a later attempt, and edited tests to find a held answer.
        later = (each for each in attempts if each.number > deciding[0].number)
        deciding += [each for each in later if each.is_unreadable or each.is_held]
        is_done = ResultLabel.is_reusable if retry_errors else ResultLabel.is_current
        labels = {each: self.results.label(each) for each in deciding}
        return [
            each for each, label in labels.items() if not (label and is_done(label, fingerprint))
        ]

    def is_outdated(self, student: str, fingerprint: Fingerprint) -> bool:
        """Other software does not count, since a class graded in a container is read outside."""
        labels = map(self.results.label, self.ungraded(student, fingerprint))
        return any(not label or label.tests != fingerprint.tests for label in labels)

    def grade(
        self,
        student: str,
        attempt: Attempt | None = None,
        *,
        outline: bool = False,
        result: Result | None = None,
        late_days: int | None = None,
    ) -> Grade:
        """With one attempt: by default, the one that counts.

        A caller that has its `result`, or the `late_days` that earlier assignments left, can
        save looking them up.
        """
        attempts = self.attempts.of(student)
        rivals = [attempt] if attempt else self._contenders(student, attempts)
        grade = Grade(Result(student, "not_submitted"), self.people.name(student))
        same_work = [each for each in attempts if rivals and each.work == rivals[0].work]
        self._add_marks(grade, same_work)
        if rivals:
            result = result or self.results.read(rivals[0], outline=outline)
            grade.result, grade.is_held = replace(result, id=student), rivals[0].is_held
            add_lateness(grade, same_work, self._deadline, self.extension(student))
            self._add_doubts(grade, rivals, attempts)
        if self._deadline:
            self._add_penalty(grade, self._deadline, late_days)
        return grade

    def outlines(self) -> Iterator[Grade]:
        """The whole class, in just enough detail for a list of grades."""
        students = self.students()
        for start in range(0, len(students), STUDENTS_PER_READ):
            with People.pinned(self.database):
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
        students: Sequence[str],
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

        `seen` is the number of the last Marking that the author saw for the first student, or 0
        for none; if there is a later one, MarkConflict is raised and nothing changes.
        `attempt` is the one that the author read, by default the one that counts.
        """
        if score is not None and not (math.isfinite(score) and 0 <= score <= exercise.points):
            raise InputError(f"Give {exercise.id} a score from 0 to {exercise.points:g}.")
        change = "cleared" if score is None else f"set to {score:g}"
        with self._acting(author, "mark", f"{', '.join(students)}: {exercise.id} {change}") as act:
            current = self.latest_markings(students[0]).get(exercise.id)
            if current and seen not in (None, current.number):
                raise MarkConflict(current)
            for student in students:
                people, marked = self.people, attempt or self.counted(student)
                # A mark stays with the work that it is about, unless others share that work.
                if marked and people.owners[marked.identity] == [student]:
                    identity = marked.identity
                else:
                    identity = people.own_identity(student, SELF)
                mark = score, reason, marked and marked.checksum, " ".join(map(str, criteria))
                self.database.insert("marks", (None, act, identity, self._name, exercise.id, *mark))

    def markings(self, student: str) -> list[Marking]:
        """Oldest first."""
        identities = [each.number for each in self.people.identities_of(student)]
        query = (
            "SELECT marks.number, exercise, score, reason, author, time, checksum, criteria "
            f"FROM {_LIVE_MARKS} AND identity IN ({slots(identities)}) ORDER BY 1"
        )
        return msgspec.convert(self.database.run(query, self._name, *identities), list[Marking])

    def latest_markings(self, student: str) -> dict[str, Marking]:
        """By exercise."""
        return {marking.exercise: marking for marking in self.markings(student)}

    def comments(self, exercise: str, limit: int) -> list[str]:
        """What staff have written about an exercise, the most used first."""
        query = (
            f"SELECT reason FROM {_LIVE_MARKS} AND exercise = ? AND reason != '' "
            "GROUP BY reason ORDER BY count(DISTINCT identity) DESC, max(marks.number) DESC LIMIT ?"
        )
        return [reason for (reason,) in self.database.run(query, self._name, exercise, limit)]

    def teammates(self, student: str) -> list[str]:
        """The student first, and then whoever shares the attempt that counts."""
        people, attempt = self.people, self.counted(student)
        sharing = people.owners[attempt.identity] if attempt else []
        return list(dict.fromkeys([student, *sharing, *people.group_of(student, self._name)]))

    def set_groups(self, groups: Sequence[Sequence[str]], author: str) -> None:
        """Each group's work counts for all its members. A group of one works alone again."""
        most = self.assignment.spec.max_group
        if too_large := next((group for group in groups if len(group) > most), None):
            raise InputError(
                f"{', '.join(too_large)} are {len(too_large)}, and {self._name} allows {most}. "
                "Set max_group in its assignment.toml."
            )
        summary = "; ".join(" + ".join(group) for group in groups)
        with self._acting(author, "group", summary) as act:
            people = self.people
            for position, group in enumerate(groups):
                people.put_together(act, group, self._name, f"{act}.{position}")

    def choose(self, student: str, attempt: Attempt | None, author: str) -> None:
        """Have this attempt count for the student or, with None, the latest again."""
        words = f"attempt {attempt.number} counts" if attempt else "the latest attempt counts"
        self._decide([student], "choice", attempt.public_id if attempt else None, words, author)

    def grant_attempts(self, student: str, count: int, author: str) -> None:
        total = int(self.people.decided(self._name, "extra attempts").get(student, 0)) + count
        self._decide([student], "extra attempts", str(total), f"{total} extra attempts", author)

    def attempts_left(self, student: str) -> int:
        """Only uploads use them up. A group shares its members' attempts."""
        extra = self.people.decided(self._name, "extra attempts")
        granted = sum(int(extra.get(each, 0)) for each in self.people.group_of(student, self._name))
        used = sum(each.source == SERVICE for each in self.attempts.of(student))
        return max(0, self.assignment.spec.max_attempts + granted - used)

    def extend(
        self, student: str, until: datetime | None, author: str, *, with_group: bool = False
    ) -> None:
        """Give a student a later deadline, or with None take it back."""
        deadline = self._deadline
        if until and deadline and instant(until, deadline) <= due(deadline, None):
            raise InputError(
                f"{zoned(until, deadline):%Y-%m-%d %H:%M} is not after the deadline, "
                f"{deadline.at:%Y-%m-%d %H:%M} ({deadline.timezone}). Give a later time."
            )
        time = zoned(until, deadline).isoformat() if until else None
        students = self.teammates(student) if with_group else [student]
        self._decide(students, "extension", time, f"extension {time or 'cleared'}", author)

    def extension(self, student: str) -> datetime | None:
        until = self.people.decided(self._name, "extension").get(student)
        return datetime.fromisoformat(until) if until else None

    def is_still_working(self, student: str, time: datetime) -> bool:
        """An extension of theirs or a teammate's is running, so they must not see feedback yet."""
        if not self.people.decided(self._name, "extension"):
            return False
        deadline, extensions = self._deadline, map(self.extension, self.teammates(student))
        ends = (end_of_grace(deadline, each) if deadline else each for each in extensions if each)
        return any(time <= end for end in ends)

    def is_late(self, attempt: Attempt) -> bool:
        return self._lateness(attempt, self.attempts.of(attempt.student)).late

    def set_released(self, released: bool, author: str) -> None:
        summary = "Released the grades" if released else "Withdrew the release"
        with self._acting(author, "release" if released else "withdrawal", summary):
            pass  # The act is all that there is to record.

    def is_released(self) -> bool:
        query = (
            "SELECT kind FROM acts WHERE kind IN ('release', 'withdrawal') AND assignment = ? "
            "AND NOT +is_undone ORDER BY number DESC"
        )
        return bool(self.database.value(query, self._name) == "release")

    def is_released_to(self, student: str, time: datetime) -> bool:
        return self.is_released() and not self.is_still_working(student, time)

    def _acting(self, author: str, kind: str, summary: str) -> AbstractContextManager[int]:
        return acting(self.database, author, kind, self._name, summary)

    def _decide(
        self, students: list[str], kind: Decision, value: str | None, words: str, author: str
    ) -> None:
        with self._acting(author, kind, f"{', '.join(students)}: {words}") as act:
            for student in students:
                self.people.decide(act, student, self._name, kind, value)

    def _contenders(self, student: str, attempts: list[Attempt]) -> list[Attempt]:
        choice = self.people.decided(self._name, "choice").get(student)
        chosen = [each for each in attempts if each.public_id == choice]
        return chosen or self.attempts.contenders(attempts)

    def _add_doubts(self, grade: Grade, rivals: list[Attempt], attempts: list[Attempt]) -> None:
        """Whatever about the choice of attempt, or about whose it is, a person should check."""
        counted, people, tell = rivals[0], self.people, grade.attention.append
        identity = people.identities[counted.identity]
        if identity.doubt and identity.number not in people.assigned:
            tell(say(identity.doubt, name=identity.name, id=identity.handle))
        if people.roster and grade.id not in people.roster:
            tell(say("gradebook.not_on_roster"))
        if rivals[-1].work != counted.work:
            tell(say("gradebook.order_unknown", counted=counted.source, other=rivals[-1].source))
        later = [each for each in attempts if each.number > counted.number]
        if held := [each.act for each in (counted, *later) if each.is_held]:
            tell(say("gradebook.held", act=held[-1]))
        if any(each.is_unreadable for each in later):
            tell(say("gradebook.later_unreadable"))
        if later and people.decided(self._name, "choice").get(grade.id) == counted.public_id:
            tell(say("gradebook.chosen"))
        # Even a release that was withdrawn or undone counts: nobody forgets what they saw.
        query = "SELECT min(time) FROM acts WHERE kind = 'release' AND assignment = ?"
        released = self.database.value(query, self._name)
        first_seen = min(
            instant(each.received_at, self._deadline)
            for each in attempts
            if each.work == counted.work
        )
        if released and first_seen > datetime.fromisoformat(released):
            tell(say("gradebook.after_release"))

    def _add_marks(self, grade: Grade, same_work: list[Attempt]) -> None:
        checksums: Sequence[str | None] = [each.checksum for each in same_work] or [None]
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
            if is_stale := marking.checksum not in checksums:
                grade.attention.append(say("gradebook.stale_mark", exercise=name))
            grade.marks[name] = Mark(min(score, exercise.points), marking.reason, is_stale)

    def _lateness(self, attempt: Attempt, attempts: list[Attempt]) -> Grade:
        """A grade that says only how late one of a student's attempts is."""
        grade = Grade(Result(attempt.student, "pending"), is_held=attempt.is_held)
        same_work = [each for each in attempts if each.work == attempt.work]
        add_lateness(grade, same_work, self._deadline, self.extension(attempt.student))
        return grade

    def _add_penalty(self, grade: Grade, deadline: Deadline, left: int | None) -> None:
        try:
            left = self._late_days_before(grade.id) if left is None else left
        except InputError as error:
            problem = say("gradebook.late_days_unknown", error=error)
            if penalty_percent(grade.days_late, deadline):
                raise InputError(problem["en"]) from None
            grade.attention.append(problem)  # This score is right even so.
        used = late_days_to_spend(grade, deadline, left) if left else 0
        grade.late_days = None if left is None else LateDays(used, left - used)
        grade.penalty_percent = penalty_percent(grade.days_late - used, deadline)

    def _late_days_before(self, student: str) -> int | None:
        """How many the assignments that were due earlier have left. None without a budget."""
        if not (rules := late_day_rules(self.assignment.course)):
            return None
        query = "SELECT 1 FROM attempts WHERE assignment = ? AND act NOT IN undone LIMIT 1"
        for name, error in rules.broken.items():
            if name != self._name and self.database.value(query, name):
                raise InputError(error)
        left, own_place = rules.budget, deadline_order(self.assignment)
        for other in rules.assignments:
            deadline = other.spec.deadline
            if not left or not deadline or deadline_order(other) >= own_place:
                break
            book = Gradebook(self.database, other)
            attempts = book.attempts.of(student) if other.name != self._name else []
            if rivals := book._contenders(student, attempts):
                left -= late_days_to_spend(book._lateness(rivals[0], attempts), deadline, left)
        return left
