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
from grader.gradebook.attempts import Attempt, Attempts
from grader.gradebook.database import Cache, Database, slots
from grader.gradebook.deadlines import days_late, due, end_of_grace, instant, zoned
from grader.gradebook.fingerprint import Fingerprint
from grader.gradebook.history import acting
from grader.gradebook.lateness import (
    LateDayRules,
    add_lateness,
    deadline_order,
    late_day_rules,
    late_days_to_spend,
    penalty_percent,
)
from grader.gradebook.people import SELF, SERVICE, Decision, People
from grader.gradebook.results import ResultLabel, Results
from grader.gradebook.schedule import schedule_changes, scheduled
from grader.messages import Text, say
from grader.results import Grade, LateDays, Mark, Result

STUDENTS_PER_READ = 100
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
        marked = self.database.run(f"SELECT DISTINCT identity FROM {_LIVE_MARKS}", self._name)
        identities = [*self.attempts.identities(), *(identity for (identity,) in marked)]
        people = self.people
        found = {student for each in identities for student in people.owners[each]}
        decided = people.decided(self._name, "extension") | people.decided(self._name, "group")
        return sorted(found.union(people.roster, decided) - people.dropped)

    def handed_in(self) -> set[str]:
        """The students who have an attempt, their own or their group's."""
        identities, people = self.attempts.identities(), self.people
        owners = {student for each in identities for student in people.owners[each]}
        groups = (people.group_of(student, self._name) for student in owners)
        return owners.union(*groups) - people.dropped

    def has_work(self) -> bool:
        """Whether any student has an attempt or a mark, or a file waits."""
        identities, people = self.attempts.identities(), self.people
        owners = (student for each in identities for student in people.owners[each])
        if any(each not in people.dropped for each in owners) or self.attempts.waiting():
            return True
        marked = self.database.run(f"SELECT DISTINCT identity FROM {_LIVE_MARKS}", self._name)
        students = {each for (number,) in marked for each in self.people.owners[number]}
        marks = (self.latest_markings(each).values() for each in students - people.dropped)
        return any(each.score is not None for own in marks for each in own) or bool(
            self.handed_in()
        )

    def counted(self, student: str) -> Attempt | None:
        """The attempt that the student's grade comes from."""
        return StudentRecord(self, student).counted

    def ungraded(self, student: str, fingerprint: Fingerprint) -> list[Attempt]:
        return StudentRecord(self, student).ungraded(fingerprint)

    def grade(
        self, student: str, attempt: Attempt | None = None, *, outline: bool = False
    ) -> Grade:
        """With one attempt: by default, the one that counts."""
        return StudentRecord(self, student, attempt).grade(outline=outline)

    def outlines(self) -> Iterator[Grade]:
        """The whole class, in just enough detail for a list of grades."""
        students = self.students()
        for start in range(0, len(students), STUDENTS_PER_READ):
            with People.pinned(self.database):
                batch = students[start : start + STUDENTS_PER_READ]
                grades = [self.grade(student, outline=True) for student in batch]
            yield from grades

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
        with nullcontext(act) if act else self._acting(author, "mark", summary) as act:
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
        most = self.assignment.spec.max_group
        if too_large := next((group for group in groups if len(group) > most), None):
            raise InputError(say("people.group_too_large", ids=", ".join(too_large), most=most))
        memberships = Counter(student for group in groups for student in group)
        if twice := [student for student, count in memberships.items() if count > 1]:
            raise InputError(say("people.two_groups", student=twice[0]))
        summary = say("acts.groups", groups="; ".join(" + ".join(group) for group in groups))
        with self._acting(author, "group", summary) as act:
            people = self.people
            for position, group in enumerate(groups):
                people.put_together(act, group, self._name, f"{act}.{position}")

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

    def is_still_working(self, student: str, time: datetime) -> bool:
        """An extension of theirs or a teammate's is running, so they must not see feedback yet."""
        if not self.people.decided(self._name, "extension"):
            return False
        deadline, extensions = self._deadline, map(self.extension, self.teammates(student))
        ends = (end_of_grace(deadline, each) if deadline else each for each in extensions if each)
        return any(time <= end for end in ends)

    def is_late(self, attempt: Attempt) -> bool:
        return StudentRecord(self, attempt.student, attempt).lateness().late

    def set_released(self, released: bool, author: str) -> None:
        summary = say("acts.released" if released else "acts.withdrew")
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

    def _acting(self, author: str, kind: str, summary: Text | str) -> AbstractContextManager[int]:
        return acting(self.database, author, kind, self._name, summary)

    def _decide(
        self, students: list[str], kind: Decision, value: str | None, words: Text, author: str
    ) -> None:
        summary = say("acts.about", who=", ".join(students), what=words)
        with self._acting(author, kind, summary) as act:
            for student in students:
                self.people.decide(act, student, self._name, kind, value)


class StudentRecord:
    """One student's attempts as they are now, and the grade that they lead to.

    It is about the attempt that counts, unless it is given another.
    """

    def __init__(self, book: Gradebook, student: str, attempt: Attempt | None = None) -> None:
        self._book, self.student, self._attempts = book, student, book.attempts.of(student)
        self._name, self._deadline = book.assignment.name, book.assignment.spec.deadline
        self._choice = book.people.decided(self._name, "choice").get(student)
        chosen = [each for each in self._attempts if each.public_id == self._choice]
        self._contenders = (
            [attempt] if attempt else chosen or book.attempts.contenders(self._attempts)
        )
        self.counted = counted = next(iter(self._contenders), None)
        self._same_work = [each for each in self._attempts if counted and each.work == counted.work]
        self._later = [each for each in self._attempts if counted and each.number > counted.number]

    @cached_property
    def label(self) -> ResultLabel | None:
        return self._book.results.label(self.counted) if self.counted else None

    def ungraded(self, fingerprint: Fingerprint, *, retry_errors: bool = False) -> list[Attempt]:
        """The attempts that decide the grade, and lack a current result."""
        is_done = ResultLabel.is_reusable if retry_errors else ResultLabel.is_current
        labels = self._deciding().items()
        return [each for each, label in labels if not (label and is_done(label, fingerprint))]

    def is_outdated(self, fingerprint: Fingerprint) -> bool:
        """Other software does not count, since a class graded in a container is read outside."""
        labels = self._deciding().values()
        return any(not label or label.tests != fingerprint.tests for label in labels)

    def grade(self, *, outline: bool = False, late_days: int | None = None) -> Grade:
        """A caller that knows how many `late_days` earlier assignments left saves a look-up."""
        grade = self.lateness()
        self._add_marks(grade)
        if self.counted:
            grade.result = self._book.results.read(self.counted, outline=outline)
            grade.attention += self._doubts(self.counted)
        if self._deadline:
            self._add_penalty(grade, self._deadline, late_days)
        return grade

    def lateness(self) -> Grade:
        """A grade that says only whose the work is, and how late."""
        grade = Grade(Result(self.student, "not_submitted"), self._book.people.name(self.student))
        if self.counted:
            grade.is_held = self.counted.is_held
            add_lateness(grade, self._same_work, self._deadline, self._book.extension(self.student))
        return grade

    def late_cost(self, time: datetime | None = None) -> Grade:
        """`lateness` with its penalty or, given a time, what new work would pay then."""
        grade = self.lateness()
        if deadline := self._deadline:
            if time:
                grade.days_late = days_late(time, deadline, self._book.extension(self.student))
            try:
                self._add_penalty(grade, deadline, None)
            except InputError:  # A file of the course is broken, so promise no late days.
                self._add_penalty(grade, deadline, 0)
        return grade

    def _deciding(self) -> dict[Attempt, ResultLabel | None]:
        # An upgrade may be able to read a later attempt, and edited tests to find a held answer.
        later = (each for each in self._later if each.is_unreadable or each.is_held)
        labels = {each: self._book.results.label(each) for each in later}
        return {self.counted: self.label, **labels} if self.counted else {}

    def _doubts(self, counted: Attempt) -> Iterator[Text]:
        """Whatever about the choice of attempt, or about whose it is, a person should check."""
        people, rival = self._book.people, self._contenders[-1]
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
        if self._later and self._choice == counted.public_id:
            yield say("gradebook.chosen")
        # Even a release that was withdrawn or undone counts: nobody forgets what they saw.
        query = "SELECT min(time) FROM acts WHERE kind = 'release' AND assignment = ?"
        if released := self._book.database.value(query, self._name):
            first_seen = min(instant(each.received_at, self._deadline) for each in self._same_work)
            if first_seen > datetime.fromisoformat(released):
                yield say("gradebook.after_release")

    def _add_marks(self, grade: Grade) -> None:
        checksums: Sequence[str | None] = [each.checksum for each in self._same_work] or [None]
        tell = grade.attention.append
        for name, marking in self._book.latest_markings(self.student).items():
            if (score := marking.score) is None:
                continue
            if (exercise := self._book.exercises.get(name)) is None:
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
        database, assignment = self._book.database, self._book.assignment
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
