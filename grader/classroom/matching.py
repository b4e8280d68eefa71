"""Tie the rows of a grade sheet to students, by ids alone. Names are never compared."""

import re
from collections import defaultdict

from grader.classroom.grade_sheet import GradeSheet, Line
from grader.gradebook import Account
from grader.gradebook.students import BY_ID, ROSTER_LMS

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
