"""What this package's modules share: a download's files, a sheet's rows, and what an LMS does.

To add an LMS, subclass `LMS` in a module of its own, and list it in `download.SYSTEMS`.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from datetime import datetime
from string import digits
from typing import TypeAlias
from unicodedata import normalize

from grader.gradebook.people import name_key
from grader.intake.submission import Submission, Unreadable, check_size, clean_name, numbered
from grader.sheets import Sheet

# Korean is often typed without spaces. No name holds these few words, so they split 김민수과제.
_WORD = re.compile(r"[가-힣](?:(?!과제|숙제|실습|제출)[가-힣])*|[^\W_가-힣]+")
_ROUTINE_WORD = re.compile(
    r"""(?:
        hw|homework|assign(?:ment)?|lab|week|ex|exercises?|problems?|pset|project|task|part|q|v
        |solutions?|answers?|submi(?:ssion|t|tted)|final|draft|copy|fixed|new|old|late|revised
        |practice|scratch|tests?|notes?|main|work|code|notebook|untitled|report|helpers?|utils?
        |demo|examples?|lecture|handout|starter|backup|temp|tmp|my|of|the|and|with|by
        |experiments?|exploration|playground|sandbox|scratchpad|extra|bonus|tutorial|template
        |과제|숙제|실습|연습|문제|주차|제출용?|최종본?|수정본?|복사본|사본|풀이|답안
        |예제|테스트|실험|복습|보고서|\d
    )+""",
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class ListedFile:
    """A file, a link or a folder. Names are as found, so NFC and NFD are still distinct."""

    steps: tuple[str, ...]
    size: int = 0
    read: Callable[[], bytes] | None = None
    """None for a folder, a link or a special file. Raises Unreadable."""
    is_folder: bool = False

    @property
    def path(self) -> str:
        return "/".join(self.steps)

    @property
    def is_loose(self) -> bool:
        """It lies at the top, and is no folder."""
        return len(self.steps) == 1 and not self.is_folder

    def inner(self) -> "ListedFile":
        """As seen from inside its first folder."""
        return replace(self, steps=self.steps[1:])

    def renamed(self, name: str) -> "ListedFile":
        return replace(self, steps=(name, *self.steps[1:]))


@dataclass(eq=False)
class Upload:
    """One attempt in a download."""

    files: list[ListedFile] = field(default_factory=list)
    submitted_at: datetime | None = None
    late: bool = False

    def read(self) -> Submission:
        """Fetch the files. If that fails, the submission carries the reason."""
        submission = Submission("", {}, self.submitted_at, self.late)
        files = sorted((file for file in self.files if not file.is_folder), key=lambda f: f.steps)
        try:
            check_size([file.size for file in files])
            for file in files:
                if file.read:
                    submission.files[numbered(file.path, submission.files)] = file.read()
                else:
                    submission.links.append(file.path)
        except Unreadable as error:
            submission.files, submission.refusal = {}, error.why
        return submission


@dataclass(eq=False)
class Submitter:
    """Someone's work in a download. `identify` decides which student that is."""

    id: str
    """Their account in the LMS, or else what a pattern or their file's name calls them."""
    name: str = ""
    attempts: list[Upload] = field(default_factory=list)
    """Oldest first."""
    lms: "LMS | None" = None
    revision: int = 0
    """Higher for later work, where the LMS numbers its uploads but gives no times."""
    feedback_folder: str = ""
    """Where the LMS expects their feedback, if the download shows that."""
    sources: list[str] = field(default_factory=list)
    """The names of their files and folders in the download."""
    is_named_by_pattern: bool = False


@dataclass
class PersonRow:
    """A row under the header of a roster or a grade sheet."""

    index: int
    cells: list[str]
    name: str = ""
    account: str = ""
    """In the LMS that the sheet is from, spelled as in the names of downloaded files."""
    ids: list[str] = field(default_factory=list)
    """Every id in the row, the account included. The best one to call the student by is first."""
    has_number: bool = False
    """That first id is a student number, rather than a login or an account."""
    team: str = ""
    """Where the sheet is for an assignment that teams hand in."""

    def cell(self, column: int) -> str:
        return clean_cell(self.cells[column]) if column < len(self.cells) else ""


@dataclass(frozen=True)
class PeopleSheet:
    """A roster or a grade sheet."""

    file: Sheet
    lms: "LMS | None"
    header: list[str]
    id_columns: list[int]
    rows: list[PersonRow]

    @property
    def has_teams(self) -> bool:
        return any(row.team for row in self.rows)


NamedFiles: TypeAlias = list[tuple[re.Match[str], ListedFile]]
"""One account's files, each with the match of `LMS.file_name` on its name."""


class LMS(ABC):
    """All that the grader knows about one learning management system."""

    name: str
    """Gradebooks store it as the source of accounts, so it must never change."""
    file_name: re.Pattern[str]
    """Fits each file or folder at the top of its download. The group `owner` tells whose it is."""
    heading_end: re.Pattern[str] | None = None
    """What it adds to the title of a grade column. The group `number` is the column's number."""
    account_headings: tuple[str, ...]
    """What its sheet may call the column of accounts, in the form that `name_key` gives."""
    team_headings: tuple[str, ...] = ()
    """What its sheet may call the column of teams. A team's files carry the team's name."""
    uses_logins = False
    """Its accounts are logins, which any roster may list, and not numbers of its own."""
    sheet_is_for_one_assignment = False
    """If so, its accounts hold for that one alone, and "Grade" is enough to find the column."""
    allows_extra_credit = True
    """Otherwise it skips a grade above the maximum."""
    unassigned_cell: str | None = None
    """What its sheet shows where the assignment is not a student's, and takes no grade."""
    feedback_path: Callable[[str, str, str | None], str] | None = None
    """If it takes a zip of feedback: a page's path, given account, name and `feedback_folder`."""

    @abstractmethod
    def submitters(self, by_owner: dict[str, NamedFiles]) -> list[Submitter]:
        """One for each owner, in the same order, with their attempts."""

    @abstractmethod
    def maximums(self, sheet: PeopleSheet, column: int) -> list[str]:
        """Full marks for each row, as written. Empty if the sheet does not give them our way."""

    def is_download(self, by_owner: dict[str, NamedFiles], others: list[ListedFile]) -> bool:
        """False if the names fit `file_name` only by chance. `others` are those that do not."""
        return True

    def recognises(self, header: list[str]) -> bool:
        """Whether a sheet with this header is this system's."""
        return bool(columns_headed(header, *self.account_headings))

    def upload_columns(self, sheet: PeopleSheet, column: int) -> Collection[int] | None:
        """Those that an upload may hold, with the grades in `column`. None for all of them."""
        return None

    def account(self, cell: str) -> str:
        """The account that a cell in the column of accounts stands for."""
        return cell


def words_in(text: str) -> list[str]:
    """In lower case. Hangul ends a word, as in 20260001김민수, but a digit does not: kim2."""
    return _WORD.findall(text.casefold())


def is_routine_word(word: str, title: Collection[str] = ()) -> bool:
    """People put such words into a file's name, and none is anybody's name.

    `title` is the words by which the assignment goes.
    """
    return word.rstrip(digits) in title or word in title or bool(_ROUTINE_WORD.fullmatch(word))


def clean_cell(cell: str) -> str:
    """Without invisible marks, full-width letters and spare spaces."""
    visible = re.sub("[\u200b-\u200f\ufeff]", "", normalize("NFKC", cell))
    return clean_name(" ".join(visible.split()))


def columns_headed(header: list[str], *keys: str) -> list[int]:
    return [column for column, heading in enumerate(header) if name_key(heading) in keys]
