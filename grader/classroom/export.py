"""Grades and feedback on their way back to the LMS. When in doubt, a cell is left as it is."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from grader.classroom.enrolment import MOODLE_FOLDERS
from grader.classroom.grade_sheet import GradeSheet, Line
from grader.classroom.matching import match
from grader.errors import InputError
from grader.files import zipped
from grader.gradebook import Entry, Fingerprint, Gradebook
from grader.intake.names import safe_id
from grader.messages import say
from grader.reports import Row, feedback_page, row_of
from grader.sheets import read_sheet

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
    entries = {entry.student: entry for entry in map(book.entry, book.students.ids())}
    # A bare place on a roster is no rival to the same person's work under an LMS number.
    entries = {
        student: entry
        for student, entry in entries.items()
        if entry.attempt or entry.marks or book.decisions.extension(student)
    }
    lines, doubtful = match(sheet, [a for a in book.students.accounts() if a.student in entries])
    if not lines and not doubtful:
        raise InputError(
            f"No row of {path} matches anyone graded for {book.assignment.name}. Check that it is "
            "this assignment's sheet, or grade with --roster so that students have its ids."
        )
    rows = {student: _current_row(book, entries[student], fingerprint) for student in lines}
    if outdated := sum(row is None for row in rows.values()):
        raise InputError(
            f"{outdated} of these students have not been graded since the assignment or their "
            f"work changed. First run: grader grade {book.assignment.name} --out DIR"
        )

    done, changes = Export(heading=sheet.heading), {}
    for student, row in rows.items():
        line, entry = lines[student], entries[student]
        assert row is not None
        if reason := _reason_to_leave(row, line, entry):
            done.concerned[reason].append(student)
            continue
        maximum = sheet.maximum(line) or spec.max_score
        done.scaled_to |= {maximum} - {spec.max_score}
        grade = sheet.spell((row.score or 0) * maximum / spec.max_score)
        changes[line.row, sheet.column], done.filled[student] = grade, line
        if line.grade[:1].isdigit() and _amount(line.grade) != _amount(grade):
            done.concerned["gradebook.replaced_grade"].append(student)
        if any(mark.stale for mark in entry.marks.values()):
            done.concerned["gradebook.filled_stale"].append(student)
        elif row.attention:
            done.concerned["gradebook.filled_flagged"].append(student)
    taken = {line.row for line in lines.values()}
    for remark, concerned in {
        "gradebook.left_doubtful": sorted(doubtful),
        "gradebook.not_in_sheet": sorted(entries.keys() - lines - doubtful),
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
        graded = [(entries[student], line) for student, line in done.filled.items()]
        done.feedback = zipped(_feedback_files(book, graded, feedback_language))
    return done


def _current_row(book: Gradebook, entry: Entry, fingerprint: Fingerprint) -> Row | None:
    """The software may differ: a class graded in a container is exported outside it."""
    if entry.stored and entry.stored.tests != fingerprint.tests:
        return None
    standing = book.standing(entry, outline=True)
    return row_of(book.assignment.spec, standing) if standing else None


def _reason_to_leave(row: Row, line: Line, entry: Entry) -> str | None:
    if line.grade.casefold() in EXCUSED:
        return "gradebook.left_excused"
    if row.score is None:
        return "gradebook.left_fault"
    if any(score.awaiting_mark for score in row.exercises.values()):
        return "gradebook.left_unmarked"
    if not (entry.attempt or entry.marks):
        return "gradebook.left_absent"
    return None


def _amount(grade: str) -> str:
    whole, _, decimals = grade.replace(",", ".").partition(".")
    return f"{whole}.{decimals.rstrip('0')}"


def _feedback_files(
    book: Gradebook, graded: list[tuple[Entry, Line]], language: str
) -> Iterator[tuple[str, bytes]]:
    for entry, line in graded:
        if (standing := book.standing(entry)) is None:
            raise InputError("Another version of the grader graded this class. Grade it again.")
        # Moodle reads the number after the first underscore.
        name = safe_id(entry.name or entry.student).replace("_", " ")
        folder = book.memos.get(MOODLE_FOLDERS, line.handle, str)
        folder = folder or f"{name}_{safe_id(line.handle)}_assignsubmission_file_"
        page = feedback_page(book.assignment.spec, standing, language)
        yield f"{folder}/feedback.html", page.encode()
