"""Grades and feedback on their way back to the LMS. When in doubt, a cell is left as it is."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from unicodedata import normalize

from grader.assignment import Assignment
from grader.errors import InputError
from grader.files import zipped
from grader.gradebook.fingerprint import Fingerprint
from grader.gradebook.grades import Gradebook
from grader.gradebook.people import BY_ID, ROSTER_LMS, Account
from grader.intake.submission import clean_name, safe_id
from grader.lms.roster import HEADERS, IDENTIFYING, ROLES, name_key
from grader.messages import say
from grader.reports.feedback import feedback_page
from grader.results import Grade
from grader.sheets import Sheet, read_sheet

HEADER_WITHIN = 30
# Headings are compared in the form that `name_key` gives them.
LMS_ID_HEADINGS = {
    "moodle": set(HEADERS["participant"].split()),
    "blackboard": {"username", "사용자명", "사용자이름"},
    "canvas": {"id"},
}
ID_HEADINGS = {heading for heading, role in ROLES.items() if role in IDENTIFYING}
GRADE_HEADINGS = {"grade", "score", "성적", "점수"}
MAXIMUM_HEADINGS = {"maximumgrade", "최대성적"}

# Canvas ends a heading with the column's number, and Blackboard with its points and number.
COLUMN_NUMBER = re.compile(r"\s*(?:\((\d+)\)|(?:\[([^\[\]]*)\])?\s*\|\s*(\d+))\s*$")
NUMBERING = re.compile(r"(hw|homework|assignment|lab|week|과제|숙제|실습|주차|\d)*")
NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


@dataclass(frozen=True)
class Line:
    """A person's row."""

    row: int
    handle: str
    """The LMS's own number or login for them, as in the names of downloaded files."""
    ids: list[str]
    """Their student number, login and e-mail address, where the sheet has them."""
    grade: str


class GradeSheet:
    def __init__(self, sheet: Sheet, assignment: Assignment, column: str | None) -> None:
        self._sheet = sheet
        self._top = self._header_row()
        self._written = [self._cell(self._top, n) for n in range(len(sheet.rows[self._top]))]
        self._headings = list(map(name_key, self._written))
        self.lms = self._which_lms()
        self._handles = self._columns(LMS_ID_HEADINGS.get(self.lms, set()))[:1]
        self._ids = [
            each
            for each in self._columns(ID_HEADINGS)
            if self.lms == "blackboard" or each not in self._handles
        ]
        self.column = self._named_column(column) if column else self._own_column(assignment)
        self.heading = self._written[self.column]
        body = list(map(self._line, range(self._top + 1, len(sheet.rows))))
        self.lines = [line for line in body if line.handle or line.ids]
        self._possible = self._points_possible(body) if self.lms == "canvas" else ""
        self._maximums = self._columns(MAXIMUM_HEADINGS)
        if self.lms == "moodle" and self._columns({"scale", "척도"}):
            raise InputError(f"{sheet.path} grades on a scale. In Moodle, make the grade points.")
        self._decimal_mark = self._find_decimal_mark()

    def maximum(self, line: Line) -> float | None:
        """What the LMS takes as full marks, if the sheet says."""
        if not (written := self._written_maximum(line)):
            return None
        number = re.fullmatch(r"(\d+|\d{1,3}(?:[.,]\d{3})+(?=[.,]))(?:[.,](\d+))?", written)
        if number is None or len(number[2] or "") == 3:
            raise InputError(
                f"{self._sheet.path}: the maximum for {self.heading!r} is {written!r}, which is "
                "not clearly one number. Write it with no thousands mark and 0 to 2 decimals."
            )
        maximum = float(f"{re.sub('[.,]', '', number[1])}.{number[2] or 0}")
        if not maximum:
            raise InputError(
                f"{self.heading!r} is worth 0 points in the LMS. Give it points and download again."
            )
        return maximum

    def spell(self, score: float) -> str:
        return f"{score:.2f}".rstrip("0").rstrip(".").replace(".", self._decimal_mark)

    def _written_maximum(self, line: Line) -> str:
        ending = COLUMN_NUMBER.search(self.heading[:500])
        if ending and (points := NUMBER.search(ending[2] or "")):
            return points[0]
        return self._cell(line.row, self._maximums[0]) if self._maximums else self._possible

    def _points_possible(self, body: list[Line]) -> str:
        """Canvas gives it in a row without ids, whose label may be translated."""
        extras = [line for line in body if not (line.handle or line.ids)]
        labelled = [
            each for each in extras if name_key(self._cell(each.row, 0)) == "pointspossible"
        ]
        numbers = [each for each in body[:3] if each in extras[:3] and NUMBER.match(each.grade)]
        return next((each.grade for each in labelled + numbers), "")

    def _find_decimal_mark(self) -> str:
        numbers = (
            each for line in self.lines for each in (self._written_maximum(line), line.grade)
        )
        for number in numbers:
            if decimals := re.fullmatch(r"[\d.,]+([.,])\d+", number):
                return decimals[1]
        return "," if self._sheet.separator == ";" else "."

    def _header_row(self) -> int:
        for number, row in enumerate(self._sheet.rows[:HEADER_WITHIN]):
            if ID_HEADINGS.intersection(map(name_key, row)):
                return number
        raise InputError(
            f"{self._sheet.path} has no column of ids, such as ID, Identifier, Username or 학번. "
            "Use the grade sheet as the LMS gives it, in English or Korean."
        )

    def _which_lms(self) -> str:
        if self._columns(LMS_ID_HEADINGS["moodle"]):
            return "moodle"
        if self._columns({"id"}) and self._columns({"section", "sisuserid", "sisloginid"}):
            return "canvas"
        return "blackboard" if self._columns(LMS_ID_HEADINGS["blackboard"]) else ""

    def _named_column(self, wanted: str) -> int:
        exact = [n for n, heading in enumerate(self._written) if heading == wanted.strip()]
        loose = [
            number
            for number, heading in enumerate(self._written)
            if name_key(wanted) in (name_key(heading), _title(heading), _column_number(heading))
        ]
        return self._only(exact or loose, f"named {wanted!r}")

    def _own_column(self, assignment: Assignment) -> int:
        """The assignment's title, alone or with a number such as "HW 3". Not "<title> quiz"."""
        names = {_title(each) for each in (assignment.name, *assignment.spec.title.values())} - {""}
        titles = list(map(_title, self._written))
        exact = [number for number, title in enumerate(titles) if title in names]
        numbered = [
            number
            for number, title in enumerate(titles)
            for before, name, after in map(title.partition, names)
            if name and NUMBERING.fullmatch(before) and not after
        ]
        general = self._columns(GRADE_HEADINGS) if self.lms in ("moodle", "") else []
        return self._only(exact or numbered or general, f"for {assignment.name}")

    def _only(self, columns: list[int], description: str) -> int:
        others = set(range(len(self._written))) - {*self._ids, *self._handles}
        if len(found := others.intersection(columns)) == 1:
            return found.pop()
        graded = {number for number in others if _column_number(self._written[number])}
        choices = ", ".join(repr(self._written[n]) for n in sorted(found or graded or others)[:40])
        raise InputError(
            f"{self._sheet.path} has {len(found) or 'no'} columns {description}. "
            f"Choose one with --column: {choices or 'add one to the sheet first'}."
        )

    def _line(self, row: int) -> Line:
        handle = "".join(self._cell(row, column) for column in self._handles)
        if self.lms == "moodle":  # "Participant 5176644", in the TA's language.
            handle = re.sub(r"^\D+", "", handle)
        ids = [cell for column in self._ids if (cell := self._cell(row, column))]
        return Line(row, handle, ids, self._cell(row, self.column))

    def _columns(self, headings: set[str]) -> list[int]:
        return [number for number, heading in enumerate(self._headings) if heading in headings]

    def _cell(self, row: int, column: int) -> str:
        cell = "".join(self._sheet.rows[row][column : column + 1])
        return normalize("NFKC", clean_name(cell.strip()))


def _title(words: str) -> str:
    return name_key(re.sub(r"(?i)\bthe\b", "", COLUMN_NUMBER.sub("", words[:500])))


def _column_number(heading: str) -> str | None:
    ending = COLUMN_NUMBER.search(heading[:500])
    return (ending[1] or ending[3]) if ending else None


# These systems number people in their own way, which says nothing about a student number.
OWN_NUMBERS = ("canvas", "moodle", ROSTER_LMS)


def match(sheet: GradeSheet, accounts: list[Account]) -> tuple[dict[str, Line], set[str]]:
    """The row of each student who clearly has one, and the students of whom that is in doubt."""
    by_handle, by_id = _Index(), _Index()
    numbers = {(each.handle, each.student) for each in accounts if each.source in OWN_NUMBERS}
    for account in accounts:
        if account.source == sheet.lms or (
            account.source == ROSTER_LMS and sheet.lms in OWN_NUMBERS
        ):
            by_handle.add(account.handle, account.student)
        is_login = account.source in (BY_ID, "blackboard")
        for key in (account.student, account.handle) if is_login else (account.student,):
            if (key, account.student) not in numbers:
                by_id.add(key, account.student)
    in_this_lms = {account.student for account in accounts if account.source == sheet.lms}
    lines: dict[str, Line] = {}
    doubtful: set[str] = set()
    for line in sheet.lines:
        certain = by_handle.get(line.handle)
        students = certain.union(*(by_id.get(each) for each in _ids(line)))
        # The LMS knows this student by a different number from the one in the row.
        contradicted = line.handle and (students & in_this_lms) - certain
        if len(students) > 1 or contradicted or students & lines.keys():
            doubtful |= students
        lines |= dict.fromkeys(students, line)
    return {student: line for student, line in lines.items() if student not in doubtful}, doubtful


def _ids(line: Line) -> list[str]:
    """With the student number, where an e-mail address is made of one."""
    return [*line.ids, *(found[1] for each in line.ids if (found := re.match(r"(\d{5,})@", each)))]


class _Index:
    """Students by id. Failing an exact one, Excel may have dropped zeros or changed the case."""

    def __init__(self) -> None:
        self._exact: dict[str, set[str]] = defaultdict(set)
        self._loose: dict[str, set[str]] = defaultdict(set)

    def add(self, key: str, student: str) -> None:
        self._exact[key].add(student)
        self._loose[_loosely(key)].add(student)

    def get(self, key: str) -> set[str]:
        return self._exact.get(key) or self._loose.get(_loosely(key), set())


def _loosely(key: str) -> str:
    return re.sub(r"^0*(\d+)(\.0+)?$", r"\1", key).casefold()


EXCUSED = ("ex", "excused", "exempt")


@dataclass
class Export:
    sheet: bytes = b""
    heading: str = ""
    filled: dict[str, Line] = field(default_factory=dict)
    scaled_to: set[float] = field(default_factory=set)
    concerned: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Whom each remark is about, by its message's key."""
    feedback: bytes = b""

    @property
    def remarks(self) -> dict[str, list[str]]:
        """The same in English, for the command line."""
        return {say(key)["en"]: students for key, students in self.concerned.items()}


def export(
    book: Gradebook, path: Path, column: str | None = None, feedback_language: str | None = None
) -> Export:
    """Fill in a sheet. With a language, also make Moodle's zip of feedback pages."""
    source = read_sheet(path)
    sheet = GradeSheet(source, book.assignment, column)
    if feedback_language and sheet.lms != "moodle":
        raise InputError(f"--feedback is for Moodle, and {path} is not its grading worksheet.")
    spec, fingerprint = book.assignment.spec, Fingerprint(book.assignment)
    # A bare place on a roster is no rival to the same person's work under an LMS number.
    grades = {
        grade.id: grade
        for grade in book.outlines()
        if grade.status != "not_submitted" or grade.marks or book.extension(grade.id)
    }
    lines, doubtful = match(sheet, [a for a in book.students.accounts() if a.student in grades])
    if not lines and not doubtful:
        raise InputError(
            f"No row of {path} matches anyone graded for {book.assignment.name}. Check that it is "
            "this assignment's sheet, or grade with --roster so that students have its ids."
        )
    if outdated := sum(_is_outdated(book, grades[student], fingerprint) for student in lines):
        raise InputError(
            f"{outdated} of these students have not been graded since the assignment or their "
            f"work changed. First run: grader grade {book.assignment.name} --out DIR"
        )

    done, changes = Export(heading=sheet.heading), {}
    for student, line in lines.items():
        grade = grades[student]
        if reason := _reason_to_leave(grade, line):
            done.concerned[reason].append(student)
            continue
        maximum = sheet.maximum(line) or spec.max_score
        done.scaled_to |= {maximum} - {spec.max_score}
        cell = sheet.spell((grade.score or 0) * maximum / spec.max_score)
        changes[line.row, sheet.column], done.filled[student] = cell, line
        if line.grade[:1].isdigit() and _amount(line.grade) != _amount(cell):
            done.concerned["gradebook.replaced_grade"].append(student)
        if any(mark.stale for mark in grade.marks.values()):
            done.concerned["gradebook.filled_stale"].append(student)
        elif grade.reasons_to_look:
            done.concerned["gradebook.filled_flagged"].append(student)
    taken = {line.row for line in lines.values()}
    for remark, concerned in {
        "gradebook.left_doubtful": sorted(doubtful),
        "gradebook.not_in_sheet": sorted(grades.keys() - lines - doubtful),
        "gradebook.rows_unmatched": [
            line.ids[0] if line.ids else line.handle
            for line in sheet.lines
            if line.row not in taken
        ],
    }.items():
        if concerned:
            done.concerned[remark] = concerned
    done.sheet = source.filled(changes)
    if feedback_language:
        done.feedback = zipped(_feedback_files(book, done.filled, feedback_language))
    return done


def _is_outdated(book: Gradebook, grade: Grade, fingerprint: Fingerprint) -> bool:
    """The software may differ: a class graded in a container is exported outside it."""
    label = (attempt := book.counted(grade.id)) and book.results.label(attempt)
    return grade.status == "pending" or bool(label and label.tests != fingerprint.tests)


def _reason_to_leave(grade: Grade, line: Line) -> str | None:
    if line.grade.casefold() in EXCUSED:
        return "gradebook.left_excused"
    if grade.score is None:
        return "gradebook.left_fault"
    if grade.awaiting_marks:
        return "gradebook.left_unmarked"
    if grade.status == "not_submitted" and not grade.marks:
        return "gradebook.left_absent"
    return None


def _amount(grade: str) -> str:
    whole, _, decimals = grade.replace(",", ".").partition(".")
    return f"{whole}.{decimals.rstrip('0')}"


def _feedback_files(
    book: Gradebook, lines: dict[str, Line], language: str
) -> Iterator[tuple[str, bytes]]:
    for student, line in lines.items():
        if (grade := book.grade(student)).status == "pending":
            raise InputError("Another version of the grader graded this class. Grade it again.")
        # Moodle reads the number after the first underscore.
        name = safe_id(grade.name or student).replace("_", " ")
        folder = book.students.folder(line.handle)
        folder = folder or f"{name}_{safe_id(line.handle)}_assignsubmission_file_"
        page = feedback_page(book.assignment.spec, grade, language)
        yield f"{folder}/feedback.html", page.encode()
