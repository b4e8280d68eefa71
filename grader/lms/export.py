"""Grades and feedback on their way back to the LMS. When in doubt, a cell is left as it is."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from zipfile import BadZipFile, ZipFile, is_zipfile

from grader.assignment import Assignment
from grader.errors import InputError
from grader.files import zipped
from grader.gradebook.fingerprint import Fingerprint
from grader.gradebook.grades import Gradebook, StudentRecord
from grader.gradebook.people import Identity, name_key
from grader.lms.download import SYSTEMS
from grader.lms.identify import SYSTEM_NAMED, Directory, is_from_roster, match_rows, student_ids
from grader.lms.model import LMS, PeopleSheet, PersonRow, columns_headed
from grader.lms.roster import read_people
from grader.messages import Text, joined, say
from grader.reports.feedback import feedback_page
from grader.results import Grade

GRADE_HEADINGS = ("grade", "score", "성적", "점수")
NUMBERING = re.compile(r"(hw|homework|assignment|lab|week|과제|숙제|실습|주차|\d)*")
EXCUSED = ("ex", "excused", "exempt")


@dataclass
class Export:
    sheet: bytes = b""
    heading: str = ""
    filled: dict[str, PersonRow] = field(default_factory=dict)
    scaled_to: set[float] = field(default_factory=set)
    concerned: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Whom each remark is about, by its message's key."""
    feedback: bytes = b""
    only_adds: bool = True
    """The sheet still holds everything that the downloaded one did."""


def export(
    book: Gradebook, path: Path, column: str | None = None, feedback_language: str | None = None
) -> Export:
    """Fill in a sheet. With a language, also make the LMS's zip of feedback pages."""
    sheet = read_people(path)
    target = GradeColumn(sheet, book.assignment, column)
    feedback_path = sheet.lms.feedback_path if sheet.lms else None
    if feedback_language and not feedback_path:
        systems = " or ".join(lms.name.title() for lms in SYSTEMS if lms.feedback_path)
        raise InputError(
            say("sheets.no_feedback_zip", path=path, systems=systems),
            at_terminal="Leave out --feedback.",
        )
    grades, rows, doubtful = _match(book, sheet)
    spec = book.assignment.spec
    done, changes = Export(heading=target.heading), {}
    for student, row in rows.items():
        grade, before = grades[student], row.cell(target.index)
        if reason := _reason_to_leave(grade, before, sheet.lms):
            done.concerned[reason].append(student)
            continue
        maximum = target.maximum(row) or spec.max_score
        done.scaled_to |= {maximum} - {spec.max_score}
        score = round((grade.score or 0) * maximum / spec.max_score, 2)
        if score > maximum and sheet.lms and not sheet.lms.allows_extra_credit:
            done.concerned["gradebook.capped"].append(student)
            score = maximum
        cell = target.format(score)
        changes[row.index, target.index], done.filled[student] = cell, row
        if before and _comparable(before) != _comparable(cell):
            done.only_adds = False
            if before[0].isdigit():
                done.concerned["gradebook.replaced_grade"].append(student)
        if any(mark.stale for mark in grade.marks.values()):
            done.concerned["gradebook.filled_stale"].append(student)
        elif grade.reasons_to_look:
            done.concerned["gradebook.filled_flagged"].append(student)
    matched = {row.index for row in rows.values()}
    unmatched = [row for row in sheet.rows if row.ids and row.index not in matched]
    left_out = {
        "gradebook.left_doubtful": sorted(doubtful),
        "gradebook.not_in_sheet": sorted(grades.keys() - rows - doubtful),
        "gradebook.rows_unmatched": [(student_ids(sheet, row) or row.ids)[0] for row in unmatched],
    }
    done.concerned |= {remark: ids for remark, ids in left_out.items() if ids}
    columns = sheet.lms.upload_columns(sheet, target.index) if sheet.lms else None
    done.only_adds &= not columns or len(columns) == len(sheet.header)
    done.sheet = sheet.file.filled(changes, columns)
    if feedback_language and feedback_path:
        feedback = FeedbackZip(book, feedback_language, feedback_path, done)
        done.feedback = zipped(
            feedback.of_teams(rows) if sheet.has_teams else feedback.of_students()
        )
    return done


def _match(
    book: Gradebook, sheet: PeopleSheet
) -> tuple[dict[str, Grade], dict[str, PersonRow], set[str]]:
    """By student, their grades and their rows. Then those whose row is in doubt."""
    path, fingerprint = sheet.file.path, Fingerprint(book.assignment)
    # Someone who is only on a roster is left out. If their work is under an LMS number, the two
    # would otherwise compete for one row.
    grades = {
        grade.id: grade
        for grade in book.outlines()
        if grade.status != "not_submitted" or grade.marks or book.extension(grade.id)
    }
    people, name = book.people, book.assignment.name
    if sheet.has_teams and not Directory(people, name).teams:
        raise InputError(
            say("sheets.teams_unknown", path=path),
            at_terminal=f"First run: grader grade {name} DOWNLOAD --roster {path} --out DIR",
        )
    rows, doubtful = match_rows(sheet, people, name, grades)
    if not rows and not doubtful:
        raise InputError(
            say("sheets.no_row_matches", path=path, assignment=name),
            at_terminal="Give it to `grader grade` with --roster.",
        )
    if outdated := sum(
        grades[student].status == "pending" or StudentRecord(book, student).is_outdated(fingerprint)
        for student in rows
    ):
        raise InputError(
            say("sheets.outdated", count=outdated),
            at_terminal=f"First run: grader grade {name} --out DIR",
        )
    return grades, rows, doubtful


def is_earlier_export(path: Path, sheet: Path, heading: str) -> bool:
    """Whether a file looks like the sheet with one column filled in, or like a zip of feedback."""

    def without_grades(path: Path) -> bytes:
        sheet = read_people(path)
        column = sheet.header.index(heading)
        return sheet.file.filled({(row.index, column): "" for row in sheet.rows})

    with suppress(InputError, ValueError, BadZipFile):
        if not is_zipfile(path):
            return without_grades(path) == without_grades(sheet)
        with ZipFile(path) as archive:
            return all(name.endswith("/feedback.html") for name in archive.namelist())
    return False


def _reason_to_leave(grade: Grade, cell: str, lms: LMS | None) -> str | None:
    if cell.casefold() in EXCUSED:
        return "gradebook.left_excused"
    if lms and cell.upper() == lms.unassigned_cell:
        return "gradebook.left_unassigned"
    if grade.needs_newer_python:
        return "gradebook.left_newer_python"
    if grade.score is None:
        return "gradebook.left_fault"
    if grade.is_held:
        return "gradebook.left_held"
    if grade.awaiting_marks:
        return "gradebook.left_unmarked"
    if grade.status == "not_submitted" and not grade.marks:
        return "gradebook.left_absent"
    return None


def _comparable(grade: str) -> str:
    """The same for 7,50 as for 7.5."""
    whole, _, decimals = grade.replace(",", ".").partition(".")
    return f"{whole}.{decimals.rstrip('0')}"


@dataclass
class FeedbackZip:
    """The pages for the grades that were filled in, each with its path in the LMS's zip."""

    book: Gradebook
    language: str
    path_of: Callable[[str, str, str | None], str]
    done: Export

    def of_students(self) -> Iterator[tuple[str, bytes]]:
        for student in self._ready(self.done.filled):
            grade, account = self._grade(student), self.done.filled[student].account
            folders = [each.label for each in self._uploaders(student) if each.handle == account]
            path = self.path_of(account, grade.name or student, max(folders, default=None))
            yield path, self._page(grade)

    def of_teams(self, rows: dict[str, PersonRow]) -> Iterator[tuple[str, bytes]]:
        """Every member gets what is in the team's folder, so it must show nothing of one alone."""
        teams = defaultdict(list)
        for student, row in rows.items():
            teams[row.team].append(student)
        for team, members in teams.items():
            if not (ready := self._ready(members)):
                continue
            uploaders = (each for student in members for each in self._uploaders(student))
            folders = [each for each in uploaders if name_key(each.name) == name_key(team)]
            pages = {
                self._page(replace(grade, name=team, result=replace(grade.result, id="")))
                for grade in map(self._grade, members)
            }
            if len({each.handle for each in folders}) == len(pages) == 1:
                yield self.path_of(folders[0].handle, team, folders[0].label), pages.pop()
            else:
                self.done.concerned["gradebook.no_team_feedback"] += ready

    def _ready(self, students: Iterable[str]) -> list[str]:
        """Feedback gives the answers away, so it waits for the end of an extension."""
        ready = []
        for student in (each for each in students if each in self.done.filled):
            if self.book.is_still_working(student, datetime.now(UTC)):
                self.done.concerned["gradebook.no_feedback_yet"].append(student)
            else:
                ready.append(student)
        return ready

    def _uploaders(self, student: str) -> list[Identity]:
        """The accounts, theirs or a team's, under which downloads have held their work."""
        own, name = self.book.people.identities_of(student), self.book.assignment.name
        accounts = (each for each in own if each.issuer in SYSTEM_NAMED and each.assignment == name)
        return [each for each in accounts if not is_from_roster(each)]

    def _grade(self, student: str) -> Grade:
        if (grade := self.book.grade(student)).status == "pending":
            raise InputError(
                say("sheets.damaged_result"),
                at_terminal=f"First run: grader grade {self.book.assignment.name} --out DIR",
            )
        return grade

    def _page(self, grade: Grade) -> bytes:
        return feedback_page(self.book.assignment.spec, grade, self.language).encode()


class GradeColumn:
    """The column to fill in: where it is, its full marks, and how its numbers are written.

    Every system's way of heading a column and giving its maximum is understood in any sheet,
    since a sheet that the TA has edited may no longer be recognised as that system's.
    """

    def __init__(self, sheet: PeopleSheet, assignment: Assignment, wanted: str | None) -> None:
        self._sheet = sheet
        self._headings = list(map(_split_heading, sheet.header))
        self.index = self._named(wanted) if wanted else self._titled_like(assignment)
        self.heading = sheet.header[self.index]
        stated = next(filter(any, [lms.maximums(sheet, self.index) for lms in SYSTEMS]), [])
        self._maximums = {row.index: text for row, text in zip(sheet.rows, stated, strict=False)}
        self._decimal_mark = self._find_decimal_mark()

    def maximum(self, row: PersonRow) -> float | None:
        """What the LMS takes as full marks, if the sheet says."""
        if (written := self._maximums.get(row.index)) is None:
            return None
        number = re.fullmatch(r"(\d+|\d{1,3}(?:[.,]\d{3})+(?=[.,]))(?:[.,](\d+))?", written)
        if number is None or len(number[2] or "") == 3:  # 1,000 could be one or a thousand.
            path = self._sheet.file.path
            raise InputError(
                say("sheets.unclear_maximum", path=path, column=self.heading, written=written)
            )
        maximum = float(f"{re.sub('[.,]', '', number[1])}.{number[2] or 0}")
        if not maximum:
            raise InputError(say("sheets.worth_nothing", column=self.heading))
        return maximum

    def format(self, score: float) -> str:
        return f"{score:.2f}".rstrip("0").rstrip(".").replace(".", self._decimal_mark)

    def _find_decimal_mark(self) -> str:
        for row in (each for each in self._sheet.rows if each.ids):
            for number in (self._maximums.get(row.index, ""), row.cell(self.index)):
                if decimals := re.fullmatch(r"[\d.,]+([.,])\d+", number):
                    return decimals[1]
        return "," if self._sheet.file.separator == ";" else "."

    def _named(self, wanted: str) -> int:
        header = self._sheet.header
        exact = [column for column, heading in enumerate(header) if heading == wanted.strip()]
        loose = [
            column
            for column, (title, number) in enumerate(self._headings)
            if name_key(wanted) in (name_key(header[column]), title, number)
        ]
        return self._only(exact or loose, say("sheets.named", name=wanted))

    def _titled_like(self, assignment: Assignment) -> int:
        """The assignment's title, alone or after a number such as "HW 3". Not "<title> quiz"."""
        own = (assignment.name, *assignment.spec.title.values())
        names = {_split_heading(name)[0] for name in own} - {""}
        titles = [title for title, _ in self._headings]
        exact = [column for column, title in enumerate(titles) if title in names]
        numbered = [
            column
            for column, title in enumerate(titles)
            for before, name, after in map(title.partition, names)
            if name and NUMBERING.fullmatch(before) and not after
        ]
        lms, header = self._sheet.lms, self._sheet.header
        is_for_one = not lms or lms.sheet_is_for_one_assignment
        general = columns_headed(header, *GRADE_HEADINGS) if is_for_one else []
        return self._only(exact or numbered or general, say("sheets.titled", name=assignment.name))

    def _only(self, columns: list[int], description: Text) -> int:
        header = self._sheet.header
        fillable = set(range(len(header))) - set(self._sheet.id_columns)
        if len(found := fillable.intersection(columns)) == 1:
            return found.pop()
        graded = {column for column in fillable if self._headings[column][1]}
        choices = [repr(header[column]) for column in sorted(found or graded or fillable)[:40]]
        path, listed = self._sheet.file.path, ", ".join(choices)
        if found:
            why = say("sheets.many_columns", path=path, count=len(found), which=description)
        else:
            why = say("sheets.no_column", path=path, which=description)
        if not choices:
            raise InputError(joined([why, say("sheets.add_column")]))
        why = joined([why, say("sheets.name_column", choices=listed)])
        raise InputError(why, at_terminal="Give it with --column.")


def _split_heading(heading: str) -> tuple[str, str | None]:
    """A column's title, in the form in which titles are compared, and the LMS's number for it."""
    ends = (lms.heading_end.search(heading) for lms in SYSTEMS if lms.heading_end)
    end = next(filter(None, ends), None)
    title = heading[: end.start()] if end else heading
    return name_key(re.sub(r"(?i)\bthe\b", "", title)), end["number"] if end else None
