"""Each student's total for the course, from weighted categories less their lowest scores."""

from collections.abc import Container, Iterable, Mapping, Sequence
from datetime import datetime
from fnmatch import fnmatchcase
from pathlib import Path
from statistics import mode

from msgspec.structs import replace

from grader.assignment import (
    COURSE_FILE,
    Category,
    load_assignment,
    load_course_spec,
    require_assignments,
)
from grader.errors import InputError
from grader.gradebook.database import Database
from grader.gradebook.deadlines import deadline_order
from grader.gradebook.fingerprint import Fingerprint
from grader.gradebook.grades import Gradebook, StudentRecord
from grader.gradebook.people import People
from grader.messages import say
from grader.reports.totals import CourseTotals, Standing, StudentTotal, TermScore
from grader.results import Grade


def course_totals(course: Path, database: Database, now: datetime) -> CourseTotals:
    books = [
        Gradebook(database, load_assignment(course, name)) for name in require_assignments(course)
    ]
    return totals_of(
        course, {book: Fingerprint(book.assignment) for book in books}, students_in(books), now
    )


def students_in(books: Iterable[Gradebook]) -> list[str]:
    return sorted({student for book in books for student in book.students()})


def totals_of(
    course: Path,
    fingerprints: Mapping[Gradebook, Fingerprint],
    students: Sequence[str],
    now: datetime,
    withheld: Container[str] = (),
) -> CourseTotals:
    """Of some students. Assignments that are `withheld` only use up late days."""
    rules, categories = load_course_spec(course), load_categories(course)
    books = sorted(fingerprints, key=lambda book: deadline_order(book.assignment))
    language, people = mode(book.assignment.spec.language for book in books), books[0].people
    totals = CourseTotals(rules.late_days, categories, language)
    totals.students = [StudentTotal(each, people.name(each), rules.late_days) for each in students]
    by_student = {each.id: each for each in totals.students}

    for book in books:
        name = book.assignment.name
        if not book.has_work():
            totals.left_out.append(say("totals.no_work", assignment=name))
            continue
        # Even an assignment that counts for nothing may use up late days.
        scores = _scores(book, fingerprints[book], by_student, now)
        if categories and not any(name in each.assignments for each in categories):
            totals.left_out.append(say("totals.no_category", assignment=name))
        elif name not in withheld:
            totals.max_scores[name] = book.assignment.spec.max_score
            for total, score in zip(totals.students, scores, strict=True):
                total.scores[name] = score

    for total in totals.students:
        add_up(total, categories)
    return totals


def add_up(total: StudentTotal, categories: Sequence[Category]) -> None:
    """A category in which nothing counts yet is left out, and the others share its weight."""
    counting = {name: each for name, each in total.scores.items() if each.score is not None}
    if not categories:
        total.percent = _percent(list(counting.values()))
        return
    weighted = weights = 0.0
    for category in categories:
        scores = [counting[name] for name in category.assignments if name in counting]
        drop_lowest(scores, category.drop_lowest)
        total.categories.append(percent := _percent(scores))
        if percent is not None:
            weighted, weights = weighted + category.weight * percent, weights + category.weight
    total.percent = weighted / weights if weights else None


def drop_lowest(scores: list[TermScore], count: int) -> None:
    """Drop those that leave the best percentage. One score always stays.

    Where assignments differ in points, those need not be the lowest percentages. Keeping the
    scores that lie most points above a percentage gives a better one unless it is the best, so
    that is repeated until nothing improves (Dinkelbach's method).
    """
    count, best = min(count, len(scores) - 1), -1.0
    while count > 0:
        ranked = sorted(scores, key=lambda each: 100 * (each.score or 0) - best * each.max_score)
        for position, each in enumerate(ranked):
            each.is_dropped = position < count
        if (percent := _percent(scores) or 0) <= best:
            return
        best = percent


def _percent(scores: list[TermScore]) -> float | None:
    kept = [each for each in scores if not each.is_dropped]
    possible = sum(each.max_score for each in kept)
    return 100 * sum(each.score or 0 for each in kept) / possible if possible else None


def load_categories(course: Path) -> list[Category]:
    """With the assignments' names in place of the patterns."""
    names = require_assignments(course)
    categories = []
    for category in load_course_spec(course).categories:
        patterns = category.assignments
        if unknown := [each for each in patterns if each not in names and "*" not in each]:
            about = {"file": COURSE_FILE, "name": unknown[0], "names": ", ".join(names)}
            raise InputError(say("totals.no_such_assignment", **about))
        matching = {name for each in patterns for name in names if fnmatchcase(name, each)}
        members = [name for name in names if name in patterns or name in matching]
        categories.append(replace(category, assignments=members))
    for name in names:
        if (homes := sum(name in each.assignments for each in categories)) > 1:
            raise InputError(say("totals.in_several", file=COURSE_FILE, name=name, count=homes))
    return categories


def _scores(
    book: Gradebook, fingerprint: Fingerprint, totals: dict[str, StudentTotal], now: datetime
) -> list[TermScore]:
    """One assignment's score for each student. It spends their late days."""
    # Work is not called missing while some may be waiting, or may be in a download yet to come.
    absent: Standing = "held" if book.attempts.held_imports() else "missing"
    if book.attempts.waiting():
        absent = "file_waiting"

    def standing(record: StudentRecord, grade: Grade) -> Standing:
        if grade.status == "not_submitted" and not grade.marks:
            return "not_due" if book.has_time_left(grade.id, now) else absent
        if grade.is_held:
            return "held"
        if grade.status == "pending" or record.is_outdated(fingerprint):
            return "ungraded"
        if grade.status == "grader_error":
            return "grader_error"
        return "unmarked" if grade.awaiting_marks else "graded"

    def term_score(student: str) -> TermScore:
        record, total = StudentRecord(book, student), totals[student]
        grade = record.grade(outline=True, late_days=total.late_days_left)
        used, state = grade.late_days.used if grade.late_days else 0, standing(record, grade)
        total.late_days_left -= used
        score = grade.score if state in ("graded", "missing") else None
        return TermScore(state, score, book.assignment.spec.max_score, used)

    return People.read_each(book.database, term_score, list(totals))
