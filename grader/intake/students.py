"""The students found in a download, and what each handed in."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from grader.intake import limits
from grader.intake.listing import Entry
from grader.intake.names import numbered
from grader.intake.submission import Submission, Unreadable
from grader.messages import Text, say


@dataclass
class Attempt:
    entries: list[Entry] = field(default_factory=list)
    submitted_at: datetime | None = None
    late: bool = False
    student: str = ""

    def read(self) -> Submission:
        """Fetch the files. If that fails, the submission carries the reason."""
        submission = Submission(self.student, {}, self.submitted_at, self.late)
        entries = sorted((e for e in self.entries if not e.is_folder), key=lambda e: e.steps)
        try:
            limits.check_size([entry.size for entry in entries])
            for entry in entries:
                if entry.read:
                    submission.files[numbered(entry.path, submission.files)] = entry.read()
                else:
                    submission.links.append(entry.path)
        except Unreadable as error:
            submission.files, submission.refusal = {}, error.why
        return submission


@dataclass(eq=False)
class Student:
    id: str
    name: str = ""
    attempts: list[Attempt] = field(default_factory=list)
    """Oldest first. The last one counts. Empty for a student who did not submit."""
    lms: Literal["canvas", "moodle", "blackboard"] | None = None
    lms_id: str = ""
    """Canvas's user id, Moodle's participant number or Blackboard's username."""
    aliases: tuple[str, ...] = ()
    """What else the roster calls the student: number as written, login, email address."""
    moodle_folder: str = ""
    sources: list[str] = field(default_factory=list)
    """The names of the student's files and folders in the download."""
    attention: list[Text] = field(default_factory=list)


@dataclass
class Unmatched:
    """A file or folder that the roster or the pattern does not account for."""

    path: str
    reason: Text
    graded_as: str | None
    """It is graded under an id of its own, unless it is plainly no code."""

    @property
    def text(self) -> Text:
        return say("gradebook.unmatched", path=self.path, reason=self.reason)


@dataclass
class Found:
    students: list[Student]
    missing: list[Student]
    unmatched: list[Unmatched]
