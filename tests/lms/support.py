"""A course with a real gradebook and no tests, which is enough to tell whose work is whose."""

from itertools import count

import msgspec

from grader.assignment import Assignment, Spec
from grader.gradebook.database import Database
from grader.gradebook.grades import Gradebook
from grader.lms.importing import import_download, waiting_files
from grader.lms.roster import enrol, read_roster
from tests.intake.support import written


class Course:
    """Rosters and downloads are written into `folder`, and then read as the commands read them."""

    def __init__(self, folder, max_group=1):
        self.folder, self.database, self._numbers = folder, Database(None), count()
        exercise = {"id": "double", "points": 6, "defines": ["double(x)"]}
        spec = {
            "title": {"ko": "덧셈", "en": "Sums"},
            "exercise": [exercise],
            "max_group": max_group,
        }
        self._spec = msgspec.convert(spec, Spec)

    def book(self, assignment="sums"):
        return Gradebook(self.database, Assignment(self.folder, assignment, self._spec, ""))

    def enrol(self, roster):
        return enrol(self.database, self._sheet(roster), "ta")

    def receive(self, download, roster=None, pattern=None, assignment="sums", name=None):
        """`download` is a path, or files for a folder or zip called `name`, by default a new one."""
        if isinstance(download, dict):
            download = written(self.folder / (name or f"{next(self._numbers)}.d"), download)
        sheet = roster and self._sheet(roster)
        self.imported = import_download(self.book(assignment), download, "ta", sheet, pattern)
        return self

    def counted(self, assignment="sums"):
        """The submission that counts, for each student who has one."""
        book = self.book(assignment)
        attempts = {student: book.counted(student) for student in book.students()}
        return {student: book.attempts.read(each) for student, each in attempts.items() if each}

    def work(self, assignment="sums"):
        """The bytes of the submission that counts, by student."""
        return {id: b"".join(each.files.values()) for id, each in self.counted(assignment).items()}

    def waiting(self, assignment="sums"):
        return sorted(each.label for each in waiting_files(self.book(assignment)))

    def doubts(self, student, assignment="sums"):
        return " ".join(each["en"] for each in self.book(assignment).grade(student).attention)

    def acts(self):
        return self.database.acts()

    def undo(self, number=None):
        self.database.undo(number or self.acts()[-1].number, "ta")

    def _sheet(self, text):
        path = self.folder / "roster.csv"
        path.write_text(text, "utf-8")
        return read_roster(path)


def received(path, roster=None, pattern=None):
    """A new course with this one download. Its roster is written beside the download."""
    return Course(path.parent).receive(path, roster, pattern)


def handed_in(path, roster=None, pattern=None):
    """The files of the attempt that counts, by student."""
    return {id: each.files for id, each in received(path, roster, pattern).counted().items()}
