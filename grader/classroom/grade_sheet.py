"""Find the way round a grade sheet from an LMS: who is in each row, and where the grade goes."""

import re
from dataclasses import dataclass
from unicodedata import normalize

from grader.assignment import Assignment
from grader.errors import InputError
from grader.intake.names import clean_name
from grader.intake.roster import HEADERS, IDENTIFYING, ROLES, name_key
from grader.sheets import Sheet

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
