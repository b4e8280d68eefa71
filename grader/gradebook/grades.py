"""What staff decided about an assignment, and how that and the tests' results add up to grades."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime
from functools import cached_property

import msgspec

from grader.assignment import Assignment, Deadline, Exercise
from grader.errors import InputError
from grader.gradebook.attempts import Attempt, Attempts, ResultLabel, Results
from grader.gradebook.database import Cache, Database, slots
from grader.gradebook.deadlines import (
    LateDayRules,
    days_late,
    deadline_order,
    due,
    end_of_grace,
    instant,
    late_day_rules,
    late_days_to_spend,
    penalty_percent,
    schedule_changes,
    scheduled,
    zoned,
)
from grader.gradebook.fingerprint import Fingerprint
from grader.gradebook.people import SELF, SERVICE, Decision, People
from grader.messages import Text, say
from grader.results import Grade, LateDays, Mark, Result

MOST_GRANTED = 1000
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
        super().__init__(say("people.mark_changed", author=current.author))
        self.current = current


def read_score(typed: str) -> float:
    if not re.fullmatch(r"-?(\d+|\d*[.,]\d\d?)", typed.strip()):
        raise InputError(say("people.no_score", typed=typed[:100]))
    return float(typed.replace(",", ".")) + 0  # The sum turns -0 into 0.


class Gradebook:
    """One assignment's part of the database. Cheap to make, and safe to share between threads."""

    def __init__(self, database: Database, assignment: Assignment) -> None:
        self.database, self.in_file = database, assignment
        self.assignment = assignment = scheduled(database, assignment)
        """As `in_file`, unless staff have opened it or moved its deadline in the browser."""
        self.attempts = Attempts(database, assignment)
        self.cache = Cache(database, assignment.name)
        self.results = Results(database, assignment.name, is_public=False)
        self.public_results = Results(database, assignment.name, is_public=True)
        self._name, self._deadline = assignment.name, assignment.spec.deadline
        self.exercises = {exercise.id: exercise for exercise in assignment.spec.exercises}

    @property
    def people(self) -> People:
        return People.of(self.database)

    def students(self) -> list[str]:
        """The roster, and anyone else with work, a mark or a decision here, less the dropped."""
        identities, people = [*self.attempts.identities(), *self._marked()], self.people
        decided = people.decided(self._name, "extension") | people.decided(self._name, "group")
        return sorted(people.owners_of(identities).union(people.roster, decided) - people.dropped)

    def handed_in(self) -> set[str]:
        """The students who have an attempt, their own or their group's."""
        identities, people = self.attempts.identities(), self.people
        return people.groups_of(people.owners_of(identities), self._name) - people.dropped

    def has_work(self) -> bool:
        """Whether any student has an attempt or a mark, or a file waits."""
        if self.handed_in() or self.attempts.waiting():
            return True
        marked, people = self._marked(), self.people
        marks = map(self.latest_markings, people.owners_of(marked) - people.dropped)
        return any(each.score is not None for own in marks for each in own.values())

    def counted(self, student: str) -> Attempt | None:
        """The attempt that the student's grade comes from."""
        return StudentRecord(self, student).counted

    def ungraded(self, students: Sequence[str], fingerprint: Fingerprint) -> list[list[Attempt]]:
        """For each student, the attempts that decide their grade and lack a current result."""
        return People.read_each(
            self.database, lambda each: StudentRecord(self, each).ungraded(fingerprint), students
        )

    def grade(
        self, student: str, attempt: Attempt | None = None, *, outline: bool = False
    ) -> Grade:
        """With one attempt: by default, the one that counts."""
        return StudentRecord(self, student, attempt).grade(outline=outline)

    def outlines(self, *, late_days: int | None = None) -> list[Grade]:
        """The whole class, in just enough detail for a list. See `StudentRecord.grade`."""

        def outline(student: str) -> Grade:
            return StudentRecord(self, student).grade(outline=True, late_days=late_days)

        return People.read_each(self.database, outline, self.students())

    def exercise(self, typed: str) -> Exercise:
        alike = [each for each in self.exercises if each.casefold() == typed.casefold()]
        if exercise := self.exercises.get(alike[0] if len(alike) == 1 else typed):
            return exercise
        raise InputError(
            say("people.no_exercise", typed=typed[:100], ids=", ".join(self.exercises))
        )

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
        act: int | None = None,
    ) -> None:
        """Set a mark by hand, or with a score of None give the exercise back to the tests.

        `seen` is the number of the last Marking that the author saw for the first student, or 0
        for none; if there is a later one, MarkConflict is raised and nothing changes.
        `attempt` is the one that the author read, by default the one that counts.
        `act` is one that is under way, if the mark is part of it.
        """
        if score is not None and not (math.isfinite(score) and 0 <= score <= exercise.points):
            raise InputError(say("people.score_range", exercise=exercise.id, most=exercise.points))
        about = {"students": ", ".join(students), "exercise": exercise.id, "score": score}
        summary = say("acts.mark_cleared" if score is None else "acts.marked", **about)
        with nullcontext(act) if act else self.acting(author, "mark", summary) as act:
            current = self.latest_markings(students[0]).get(exercise.id)
            if current and seen not in (None, current.number):
                raise MarkConflict(current)
            people, attempts = self.people, [attempt or self.counted(each) for each in students]
            for student, marked in zip(students, attempts, strict=True):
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

    def teammates(self, student: str) -> list[str]:
        """The student first, and then whoever shares the attempt that counts."""
        people, attempt = self.people, self.counted(student)
        sharing = people.owners[attempt.identity] if attempt else []
        return list(dict.fromkeys([student, *sharing, *people.group_of(student, self._name)]))

    def groups(self) -> list[tuple[str, ...]]:
        """Everyone who is in a group, or shares the attempt that counts."""
        with People.pinned(self.database):
            people = self.people
            shared = (people.owners[each] for each in self.attempts.identities())
            sharing = {student for owners in shared if owners[1:] for student in owners}
            students = sharing.union(people.decided(self._name, "group")) - people.dropped
            found = {tuple(sorted(self.teammates(student))) for student in students}
        return sorted(each for each in found if each[1:])

    def set_groups(self, groups: Sequence[Sequence[str]], author: str) -> None:
        """Each group's work counts for all its members. A group of one works alone again."""
        self.check_group_size(max(groups, key=len, default=()))
        memberships = Counter(student for group in groups for student in group)
        if twice := [student for student, count in memberships.items() if count > 1]:
            raise InputError(say("people.two_groups", student=twice[0]))
        summary = say("acts.groups", groups="; ".join(" + ".join(group) for group in groups))
        with self.acting(author, "group", summary) as act:
            people = self.people
            for position, group in enumerate(groups):
                people.put_together(act, group, self._name, f"{act}.{position}")

    def check_group_size(self, group: Sequence[str]) -> None:
        if len(group) > (most := self.assignment.spec.max_group):
            raise InputError(say("people.group_too_large", ids=", ".join(group), most=most))

    def choose(self, student: str, attempt: Attempt | None, author: str) -> None:
        """Have this attempt count for the student or, with None, the latest again."""
        words = say("acts.latest_counts")
        if attempt:
            numbers = [each.number for each in self.attempts.of(student)]
            words = say("acts.chosen", position=numbers.index(attempt.number) + 1)
        self._decide([student], "choice", attempt.public_id if attempt else None, words, author)

    def grant_attempts(self, student: str, count: int, author: str) -> None:
        if not 1 <= count <= MOST_GRANTED:
            raise InputError(say("people.grant_range", most=MOST_GRANTED))
        with self.database.transaction():
            total = int(self.people.decided(self._name, "extra attempts").get(student, 0)) + count
            words = say("acts.granted", total=total)
            self._decide([student], "extra attempts", str(total), words, author)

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
            times = {"until": zoned(until, deadline), "at": deadline.at, "zone": deadline.timezone}
            raise InputError(say("people.not_after_deadline", **times))
        time = zoned(until, deadline).isoformat() if until else None
        students = self.teammates(student) if with_group else [student]
        words = say("acts.extended" if time else "acts.extension_cleared", time=time)
        self._decide(students, "extension", time, words, author)

    def extension(self, student: str) -> datetime | None:
        until = self.people.decided(self._name, "extension").get(student)
        return datetime.fromisoformat(until) if until else None

    def is_extended(self, student: str) -> bool:
        """An extension is none once the deadline has been moved past it."""
        until, deadline = self.extension(student), self._deadline
        return bool(until and (not deadline or until > due(deadline, None)))

    def is_overdue(self, student: str, time: datetime) -> bool:
        deadline = self._deadline
        return bool(deadline and time > end_of_grace(deadline, self.extension(student)))

    def has_time_left(self, student: str, time: datetime) -> bool:
        """Before their deadline or, if there is none, while an extension runs."""
        if self._deadline:
            return not self.is_overdue(student, time)
        return time <= until if (until := self.extension(student)) else False

    def is_still_working(self, student: str, time: datetime) -> bool:
        """An extension of theirs or a teammate's is running, so they must not see feedback yet."""
        extended = self.people.decided(self._name, "extension")
        team = self.teammates(student) if extended else []
        return any(each in extended and self.has_time_left(each, time) for each in team)

    def set_released(self, released: bool, author: str) -> None:
        summary = say("acts.released" if released else "acts.withdrew")
        with self.acting(author, "release" if released else "withdrawal", summary):
            pass  # The act is all that there is to record.

    def is_released(self) -> bool:
        query = (
            "SELECT kind FROM acts WHERE kind IN ('release', 'withdrawal') AND assignment = ? "
            "AND NOT +is_undone ORDER BY number DESC"
        )
        return bool(self.database.value(query, self._name) == "release")

    def is_released_to(self, student: str, time: datetime) -> bool:
        return self.is_released() and not self.is_still_working(student, time)

    def acting(self, author: str, kind: str, summary: Text) -> AbstractContextManager[int]:
        return self.database.acting(author, kind, self._name, summary)

    def _marked(self) -> list[int]:
        """The identities that have marks."""
        return self.database.column(f"SELECT DISTINCT identity FROM {_LIVE_MARKS}", self._name)

    def _decide(
        self, students: list[str], kind: Decision, value: str | None, words: Text, author: str
    ) -> None:
        summary = say("acts.about", who=", ".join(students), what=words)
        with self.acting(author, kind, summary) as act:
            for student in students:
                self.people.decide(act, student, self._name, kind, value)


class StudentRecord:
    """One student's attempts as they are now, and the grade that they lead to.

    It is about the attempt that counts, unless it is given another.
    """

    def __init__(self, book: Gradebook, student: str, attempt: Attempt | None = None) -> None:
        self.book, self.student, self.attempts = book, student, book.attempts.of(student)
        self._name, self._deadline = book.assignment.name, book.assignment.spec.deadline
        choice = book.people.decided(self._name, "choice").get(student)
        chosen = [each for each in self.attempts if each.public_id == choice]
        self._contenders = (
            [attempt] if attempt else chosen or book.attempts.contenders(self.attempts)
        )
        self.is_chosen = bool(chosen) and self._contenders == chosen
        """Staff chose the attempt, so a new one does not replace it."""
        self.counted = counted = next(iter(self._contenders), None)
        self._same_work = [each for each in self.attempts if counted and each.work == counted.work]
        self._later = [each for each in self.attempts if counted and each.number > counted.number]

    @cached_property
    def label(self) -> ResultLabel | None:
        return self.book.results.label(self.counted) if self.counted else None

    def ungraded(self, fingerprint: Fingerprint, *, retry_errors: bool = False) -> list[Attempt]:
        is_done = ResultLabel.is_reusable if retry_errors else ResultLabel.is_current
        labels = self._deciding().items()
        return [each for each, label in labels if not (label and is_done(label, fingerprint))]

    def is_outdated(self, fingerprint: Fingerprint) -> bool:
        """Other software does not count, since a class graded in a container is read outside."""
        labels = self._deciding().values()
        return any(not label or label.tests != fingerprint.tests for label in labels)

    def grade(self, *, outline: bool = False, late_days: int | None = None) -> Grade:
        """Unless it is told how many `late_days` are left, it reads every earlier assignment."""
        grade = self.lateness()
        self._add_marks(grade)
        if self.counted:
            grade.result = self.book.results.read(self.counted, outline=outline)
            grade.attention += self._doubts(self.counted)
        if self._deadline:
            self._add_penalty(grade, self._deadline, late_days)
        return grade

    def lateness(self) -> Grade:
        """A grade that says only whose the work is, and how late.

        The same bytes are the same attempt, so their first arrival decides.
        """
        grade = Grade(Result(self.student, "not_submitted"), self.book.people.name(self.student))
        if not self.counted:
            return grade
        grade.is_held, same_work = self.counted.is_held, self._same_work
        deadline, extension = self._deadline, self.book.extension(self.student)
        if any(each.submitted_at for each in same_work):
            grade.submitted_at = time = self._first_arrival()
            if deadline:
                grade.days_late = days_late(time, deadline, extension)
                grade.submitted_at, grade.late = zoned(time, deadline), grade.days_late > 0
        elif next((each for each in same_work if each.revision), same_work[0]).late:
            grade.late = not extension
            if extension:
                grade.attention.append(say("gradebook.late_with_extension"))
            elif deadline and deadline.assumed_days_late:
                grade.days_late = deadline.assumed_days_late
            elif deadline and deadline.penalty_percent_per_day:
                grade.attention.append(say("gradebook.late_without_time"))
        return grade

    def late_cost(self, time: datetime | None = None) -> Grade:
        """`lateness` with its penalty or, given a time, what new work would pay then."""
        grade = self.lateness()
        if deadline := self._deadline:
            if time:
                grade.days_late = days_late(time, deadline, self.book.extension(self.student))
            try:
                self._add_penalty(grade, deadline, None)
            except InputError:  # A file of the course is broken, so promise no late days.
                self._add_penalty(grade, deadline, 0)
        return grade

    def _first_arrival(self) -> datetime:
        times = (each.received_at for each in self._same_work)
        return min(times, key=lambda each: instant(each, self._deadline))

    def _deciding(self) -> dict[Attempt, ResultLabel | None]:
        # A later attempt may come to count: an upgrade may read it, or edited tests find answers.
        later = (each for each in self._later if each.is_unreadable or each.is_held)
        labels = {each: self.book.results.label(each) for each in later}
        return {self.counted: self.label, **labels} if self.counted else {}

    def _doubts(self, counted: Attempt) -> Iterator[Text]:
        """Whatever about the choice of attempt, or about whose it is, a person should check."""
        people, rival = self.book.people, self._contenders[-1]
        identity = people.identities[counted.identity]
        if identity.doubt and identity.number not in people.assigned:
            yield say(identity.doubt, name=identity.name, id=identity.handle)
        if people.roster and self.student not in people.roster:
            yield say("gradebook.not_on_roster")
        if rival.work != counted.work:
            yield say("gradebook.order_unknown", counted=counted.source, other=rival.source)
        if held := [each.act for each in (counted, *self._later) if each.is_held]:
            yield say("gradebook.held", act=held[-1])
        if any(each.is_unreadable for each in self._later):
            yield say("gradebook.later_unreadable")
        if self._later and self.is_chosen:
            yield say("gradebook.chosen")
        # Even a release that was withdrawn or undone counts: nobody forgets what they saw.
        query = "SELECT min(time) FROM acts WHERE kind = 'release' AND assignment = ?"
        if released := self.book.database.value(query, self._name):
            first_seen = instant(self._first_arrival(), self._deadline)
            if first_seen > datetime.fromisoformat(released):
                yield say("gradebook.after_release")

    def _add_marks(self, grade: Grade) -> None:
        checksums: Sequence[str | None] = [each.checksum for each in self._same_work] or [None]
        tell = grade.attention.append
        for name, marking in self.book.latest_markings(self.student).items():
            if (score := marking.score) is None:
                continue
            if (exercise := self.book.exercises.get(name)) is None:
                tell(say("gradebook.mark_without_exercise", exercise=name))
                continue
            if score > exercise.points:
                tell(say("gradebook.mark_above_maximum", exercise=name, score=score))
            if is_stale := marking.checksum not in checksums:
                tell(say("gradebook.stale_mark", exercise=name))
            grade.marks[name] = Mark(min(score, exercise.points), marking.reason, is_stale)

    def _add_penalty(self, grade: Grade, deadline: Deadline, left: int | None) -> None:
        try:
            left = self._late_days_left() if left is None else left
        except InputError as error:
            problem = say("gradebook.late_days_unknown", error=error)
            if penalty_percent(grade.days_late, deadline):
                raise InputError(problem) from None
            grade.attention.append(problem)  # This score is right even so.
        used = late_days_to_spend(grade, deadline, left) if left else 0
        grade.late_days = None if left is None else LateDays(used, left - used)
        grade.penalty_percent = penalty_percent(grade.days_late - used, deadline)

    def _late_days_left(self) -> int | None:
        """After the assignments that were due earlier. None if the course has no budget."""
        database, assignment = self.book.database, self.book.assignment
        if not (rules := late_day_rules(assignment.course)):
            return None
        query = "SELECT 1 FROM attempts WHERE assignment = ? AND act NOT IN undone LIMIT 1"
        for name, error in rules.broken.items():
            if name != self._name and database.value(query, name):
                raise InputError(error)
        left, own_place = rules.budget, deadline_order(assignment)
        for book in _in_deadline_order(database, rules):
            other = book.assignment
            deadline = other.spec.deadline
            if not left or not deadline or deadline_order(other) >= own_place:
                break
            if other.name != self._name:
                earlier = StudentRecord(book, self.student)
                left -= late_days_to_spend(earlier.lateness(), deadline, left)
        return left


def _in_deadline_order(database: Database, rules: LateDayRules) -> list[Gradebook]:
    """Kept until a file is edited or a deadline is moved, since every grade needs it."""
    version = rules, schedule_changes(database)
    known, books = database.derived.get("books", (None, []))
    if known != version:
        books = [Gradebook(database, each) for each in rules.assignments]
        books.sort(key=lambda book: deadline_order(book.assignment))
        database.derived["books"] = version, books
    return list(books)
