"""What a student handed in, before and after it is opened."""

from dataclasses import dataclass, field
from datetime import datetime

from grader.messages import Text
from grader.results import Cell


@dataclass
class Submission:
    """One attempt, byte for byte as it arrived."""

    id: str
    files: dict[str, bytes]
    """By relative path. Archives are still packed."""
    submitted_at: datetime | None = None
    """Only where the source states a time. Without a zone, it is in the deadline's."""
    late: bool = False
    """The LMS said so."""
    refusal: Text | None = None
    """Why the files could not even be fetched, which makes the submission unreadable."""
    links: list[str] = field(default_factory=list)
    """Paths of links and special files, which are never opened."""


@dataclass
class Work:
    """A submission, opened: the cells to run and the files to put beside them."""

    main_file: str
    is_script: bool
    cells: list[Cell]
    files: dict[str, bytes] = field(default_factory=dict)
    """By path in the scratch folder. No path has "..", or leads through another file."""
    folder: str = ""
    """Where among `files` the main file lies, and so where its code starts."""
    notes: list[Text] = field(default_factory=list)
    attention: list[Text] = field(default_factory=list)


class Unreadable(Exception):
    """Nothing in the submission can be graded. `why` says what it appears to be."""

    def __init__(self, why: Text) -> None:
        super().__init__(why["en"])
        self.why = why
