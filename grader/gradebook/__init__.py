"""Every attempt, result, mark and extension of a course, in `gradebook.db` at its root."""

from grader.gradebook.attempts import Attempt
from grader.gradebook.book import Entry, Gradebook
from grader.gradebook.database import Database
from grader.gradebook.decisions import MarkConflict, Marking
from grader.gradebook.fingerprint import Fingerprint
from grader.gradebook.students import Account

__all__ = [
    "Account",
    "Attempt",
    "Database",
    "Entry",
    "Fingerprint",
    "Gradebook",
    "MarkConflict",
    "Marking",
]
