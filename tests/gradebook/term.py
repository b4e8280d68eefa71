"""A course of several assignments, with work and results put straight into its gradebook."""

from datetime import datetime, timedelta

from grader.assignment import load_assignment
from grader.gradebook.attempts import HashedSubmission
from grader.gradebook.fingerprint import Fingerprint
from grader.gradebook.grades import Gradebook
from grader.intake.submission import Submission
from grader.results import ExerciseResult, Result
from tests.classes import write

START = datetime(2020, 3, 1, 18, 0)


def add_assignment(database, name, week=0, rules="", *, points=10, percent=10):
    """It is due `week` weeks after START, or with None never. `rules` go under [deadline]."""
    spec = f'title = "{name}"\n[[exercise]]\nid = "f"\npoints = {points}\n'
    if week is not None:
        spec += (
            f'[deadline]\nat = {(START + timedelta(weeks=week)).isoformat()}\ntimezone = "UTC"\n'
        )
        spec += f"penalty_percent_per_day = {percent}\n{rules}\n"
    course = write(database.path.parent, {f"assignments/{name}/assignment.toml": spec})
    return Gradebook(database, load_assignment(course, name))


def set_course(database, text):
    write(database.path.parent, {"assignments/course.toml": text})


def hand_in(
    book, student, score=10, *, status="graded", written=None, late=False, **after_deadline
):
    """With no `days`, `minutes` or the like, the work has no time."""
    spec = book.assignment.spec
    time = spec.deadline.at + timedelta(**after_deadline) if after_deadline else None
    work = Submission(student, {"a.py": f"# {time} {score} {status}".encode()}, time, late)
    attempt = book.attempts.record(
        book.people.own_identity(student, "file"), HashedSubmission(work)
    )
    if status != "pending":
        tested = {"f": ExerciseResult(score, spec.max_score, "failed", written=written)}
        result = Result(student, status, tested if status == "graded" else {})
        book.results.store(attempt, result, Fingerprint(book.assignment))
    return attempt
