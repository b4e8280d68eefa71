"""Sheets that list people, as a registrar, Excel or an LMS saves them, and the roster in one."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from grader.errors import InputError
from grader.lms.download import SYSTEMS
from grader.lms.files import LMS, PeopleSheet, PersonRow, clean_cell, columns_headed, name_key
from grader.messages import say
from grader.sheets import find_header, read_sheet

# Headings, in the form that `name_key` gives. The earlier in a list wins.
NUMBER_HEADINGS = [
    *("학번", "학생번호", "수험번호", "studentid", "studentnumber", "studentno", "studentnum"),
    *("sisuserid", "idnumber", "id번호", "학생id", "sid", "matriculationnumber", "matricno"),
    *("rollnumber", "rollno", "id", "userid", "사용자id"),
]
ID_HEADINGS = [
    *NUMBER_HEADINGS,
    *("username", "사용자명", "사용자이름", "아이디", "sisloginid", "loginid", "login", "netid"),
    *(heading for lms in SYSTEMS for heading in lms.account_headings),
    *("email", "emailaddress", "이메일", "이메일주소", "email주소", "메일", "메일주소", "전자우편"),
]
FULL_NAME_HEADINGS = [
    *("fullname", "전체이름", "성명", "학생명", "학생이름", "한글성명"),
    *("studentname", "name", "student", "학생"),
]
GIVEN_NAME_HEADINGS = ["이름", "firstname", "givenname"]
FAMILY_NAME_HEADINGS = ["성", "lastname", "surname", "familyname"]
GROUP_HEADINGS = ["group", "team", "groupname", "teamname", "조", "팀", "모둠", "그룹"]
# What people and spreadsheets write for a student who is in no group.
NO_GROUP = re.compile(r"(?i)\W*|#?n/?a|nan|none|null|tbd|solo|individual|없음|미정|개인|#.*[!?]")
NAME_HEADINGS = (FULL_NAME_HEADINGS, GIVEN_NAME_HEADINGS, FAMILY_NAME_HEADINGS)
KNOWN_HEADINGS = set(ID_HEADINGS).union(*NAME_HEADINGS)
NOT_A_STUDENT = re.compile(r"(합계|총계|소계|총원|total|총 ?\d+ ?명)\b.*|points possible", re.I)


def read_roster(path: Path) -> PeopleSheet:
    """With one row for each student, and no others."""
    sheet = read_people(path)
    people: dict[str, PersonRow] = {}
    for row in sheet.rows:
        if list(map(clean_cell, row.cells)) == sheet.header or not _is_student(row):
            continue
        where = say("people.row", file=path, row=row.index + 1)
        if not row.ids:
            raise InputError(say("people.row_without_id", where=where, name=row.name))
        id = row.ids[0]
        if re.fullmatch(r"\d[.,]\d+E\+\d+", id, re.IGNORECASE):
            raise InputError(say("people.rounded_id", where=where, id=id))
        known = people.setdefault(id, row)
        if name_key(known.name) != name_key(row.name) or known.account != row.account:
            raise InputError(say("people.id_twice", where=where, id=id, row=known.index + 1))
    if not people:
        raise InputError(say("people.no_students", file=path))
    return replace(sheet, rows=list(people.values()))


def read_groups(path: Path) -> list[list[str]]:
    """The ids in each group of a roster with a column of groups. Someone in none is alone."""
    students = {row.ids[0] for row in read_roster(path).rows}
    sheet = read_people(path)  # It keeps a student's second row, which may name another group.
    if not (columns := columns_headed(sheet.header, *GROUP_HEADINGS)):
        raise InputError(say("people.no_group_column", file=path))
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for row in sheet.rows:
        if row.ids and (id := row.ids[0]) in students:
            name = row.cell(columns[0])
            groups[("", id) if NO_GROUP.fullmatch(name) else (_group_key(name), "")].append(id)
    return list(groups.values())


def _group_key(name: str) -> str:
    """`Team A` is `team-a`, but `1-11` is not `11-1`."""
    return name_key(re.sub(r"(?<=\d)[\W_]+(?=\d)", "x", name))


def read_people(path: Path) -> PeopleSheet:
    """Find a roster's or a grade sheet's header, and read who is in each row under it."""
    file = read_sheet(path, _header_score)
    top = find_header(file.rows, _header_score)
    if top is None:
        raise InputError(say("people.no_id_column", file=path))
    header = list(map(clean_cell, file.rows[top]))
    lms, columns = _system_of(header), _known_columns(header)
    id_columns, *name_columns = (
        _among(columns, headings) for headings in (ID_HEADINGS, *NAME_HEADINGS)
    )
    account_column = _among(columns, lms.account_headings)[0] if lms else -1
    if len(columns_headed(header, key := name_key(header[id_columns[0]]))) > 1:
        raise InputError(say("people.two_id_columns", file=path, row=top + 1, heading=key))

    number_columns = set(_among(columns, NUMBER_HEADINGS)) - {account_column}
    team_columns = columns_headed(header, *lms.team_headings) if lms else []

    rows = []
    for index, cells in enumerate(file.rows[top + 1 :], top + 1):
        row = PersonRow(index, cells)
        ids = {column: _plain_id(row.cell(column)) for column in id_columns}
        if lms:
            row.account = ids[account_column] = lms.account(ids[account_column])
        row.ids = [id for id in ids.values() if id]
        row.has_number = any(ids[column] for column in number_columns)
        row.team = row.cell(team_columns[0]) if team_columns else ""
        row.name = _name(*(row.cell(found[0]) if found else "" for found in name_columns))
        rows.append(row)
    return PeopleSheet(file, lms, header, id_columns, rows)


def _header_score(row: list[str]) -> int:
    columns = _known_columns(list(map(clean_cell, row)))
    return len(columns) if _among(columns, ID_HEADINGS) else 0


def _system_of(header: list[str]) -> LMS | None:
    """Any system's sheet may list logins, so one that is known only by those comes last."""
    systems = [lms for lms in SYSTEMS if lms.recognises(header)]
    return min(systems, key=lambda lms: lms.uses_logins, default=None)


def _known_columns(header: list[str]) -> dict[str, int]:
    """The first column for each known heading, which may be a part of "학번(Student ID)"."""
    ending = lms.heading_end if (lms := _system_of(header)) else None
    whole: dict[str, int] = {}
    partial: dict[str, int] = {}
    for column, heading in enumerate(header):
        if name_key(heading) in KNOWN_HEADINGS:
            whole.setdefault(name_key(heading), column)
        elif not (ending and ending.search(heading)):  # "Login (12)" is an assignment.
            parts = map(name_key, re.split(r"[(/\[]", heading))
            if key := next((part for part in parts if part in KNOWN_HEADINGS), None):
                partial.setdefault(key, column)
    return partial | whole


def _among(columns: dict[str, int], headings: Iterable[str]) -> list[int]:
    return [columns[heading] for heading in dict.fromkeys(headings) if heading in columns]


def _plain_id(cell: str) -> str:
    """Spreadsheets write the number 1234 as '1234, ="1234", 1234.0 or 1,234."""
    number = re.fullmatch(r"""'(\d+)|="(.*)"|(\d+)[.,]00?|(\d{1,3}(?:,\d{3})+)""", cell)
    return "".join(number.groups("")).replace(",", "") if number else cell


def _name(full: str, given: str, family: str) -> str:
    is_korean = re.fullmatch("[가-힣]+", family + given)
    return full or (family + given if is_korean else f"{given} {family}".strip())


def _is_student(row: PersonRow) -> bool:
    """Not an empty row, a total, or a remark such as "Printed: 2 March"."""
    id = row.ids[0] if row.ids else ""
    label = id or row.name
    is_alone = sum(bool(clean_cell(cell)) for cell in row.cells) == 1
    is_remark = is_alone and (re.search("^[#*※]|:", label) or re.search(r"\D | \D", id))
    return bool(name_key(label)) and not is_remark and not NOT_A_STUDENT.fullmatch(label)
