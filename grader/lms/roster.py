"""The class list, as a registrar, Excel or an LMS saves it."""

import re
from pathlib import Path
from typing import TypeAlias
from unicodedata import normalize

from grader.errors import InputError
from grader.gradebook.people import Person, Roster
from grader.intake.submission import clean_name
from grader.sheets import read_sheet

# Headers in lower case, with only letters and digits. The earlier in a list wins.
HEADERS = {
    "number": "학번 학생번호 수험번호 studentid studentnumber studentno studentnum sisuserid"
    " idnumber id번호 학생id sid matriculationnumber matricno rollnumber rollno",
    "id": "id userid 사용자id",
    "participant": "identifier 식별자",
    "login": "username 사용자명 사용자이름 아이디 sisloginid loginid login netid",
    "email": "email emailaddress 이메일 이메일주소 메일",
    "name": "fullname 전체이름 성명 학생명 학생이름 한글성명 studentname name student 학생",
    "given": "이름 firstname givenname",
    "family": "성 lastname surname familyname",
}
ROLES = {header: role for role, headers in HEADERS.items() for header in headers.split()}
RANKS = {header: rank for rank, header in enumerate(ROLES)}
IDENTIFYING = ("number", "id", "login", "participant", "email")
NO_STUDENT = re.compile(
    r"(합계|총계|소계|총원|total|총 ?\d+ ?명)\b.*|points possible", re.IGNORECASE
)

Columns: TypeAlias = dict[str, int]


def read_roster(path: Path) -> Roster:
    sheet = read_sheet(path, wanted=lambda row: _columns(row).keys() & IDENTIFYING)
    rows = [[_clean(cell) for cell in row] for row in sheet.rows]
    start, columns = _header(path, rows)
    people: dict[str, tuple[int, Person]] = {}
    for number, row in enumerate(rows[start + 1 :], start + 2):
        cells = {role: row[index] for role, index in columns.items() if index < len(row)}
        person = _person(cells, is_canvas=_is_canvas(rows[start]))
        if row == rows[start] or not _is_student(person, row):
            continue
        where = f"{path}, row {number}"
        if not person.id:
            raise InputError(f"{where}: {person.name} has no id. Add it, or remove the row.")
        if re.fullmatch(r"\d[.,]\d+E\+\d+", person.id, re.IGNORECASE):
            raise InputError(
                f"{where}: Excel has rounded an id to {person.id}. Format the column as text."
            )
        first, known = people.setdefault(person.id, (number, person))
        if name_key(known.name) != name_key(person.name) or known.lms_id != person.lms_id:
            raise InputError(
                f"{where}: the id {person.id} is also that of another student, in row {first}. "
                "Correct one of them."
            )
    if not people:
        raise InputError(f"{path} lists no students. Put one in each row under the header.")
    return [person for _, person in people.values()]


def name_key(name: str) -> str:
    """Letters and digits only, as Canvas writes a name."""
    return re.sub(r"[\W_]", "", normalize("NFKC", name).casefold())


def _clean(cell: str) -> str:
    """Less invisible marks and the ways in which spreadsheets dress up a number."""
    cell = " ".join(re.sub("[\u200b-\u200f\ufeff]", "", normalize("NFKC", cell)).split())
    dressed = re.fullmatch(r"""'(\d+)|="(.*)"|(\d+)[.,]00?|(\d{1,3}(?:,\d{3})+)""", cell)
    return clean_name("".join(dressed.groups("")).replace(",", "") if dressed else cell)


def _header(path: Path, rows: list[list[str]]) -> tuple[int, Columns]:
    """The first row that names the most of the columns that we know. Titles may stand above."""
    headers = [(index, _columns(row)) for index, row in enumerate(rows[:50])]
    headers = [each for each in headers if each[1].keys() & IDENTIFYING]
    if not headers:
        raise InputError(
            f"{path} has no column of student ids. Give it the header 학번, id or Student ID."
        )
    start, columns = max(headers, key=lambda each: len(each[1]))
    keys = [name_key(cell) for cell in rows[start]]
    identifying = next(keys[columns[role]] for role in IDENTIFYING if role in columns)
    if keys.count(identifying) > 1:
        raise InputError(
            f"{path}, row {start + 1}: several columns are headed {identifying}. Keep one of them."
        )
    return start, columns


def _columns(row: list[str]) -> Columns:
    known = []
    for index, cell in enumerate(row):
        # Such as "학번(Student ID)" and "성명 (한글)".
        keys = map(name_key, [cell, *re.split(r"[(/\[]", cell)])
        if header := next((key for key in keys if key in ROLES), None):
            known.append((RANKS[header], index, ROLES[header]))
    return {role: index for _, index, role in sorted(known, reverse=True)}


def _is_student(person: Person, row: list[str]) -> bool:
    """Not an empty row, a total, or a remark such as "Printed: 2 March"."""
    label = person.id or person.name
    is_alone = sum(map(bool, row)) == 1
    is_remark = is_alone and (re.search("^[#*※]|:", label) or re.search(r"\D | \D", person.id))
    return bool(name_key(label)) and not is_remark and not NO_STUDENT.fullmatch(label)


def _is_canvas(header: list[str]) -> bool:
    return {"student", "id", "section"} <= set(map(name_key, header))


def _person(cells: dict[str, str], is_canvas: bool) -> Person:
    cells["participant"] = re.sub(r"^\D+(?=\d+$)", "", cells.get("participant", ""))
    ids = [cells[role] for role in IDENTIFYING if cells.get(role)]
    given, family = cells.get("given", ""), cells.get("family", "")
    full = family + given if re.fullmatch("[가-힣]+", family + given) else f"{given} {family}"
    return Person(
        id=ids[0] if ids else "",
        name=cells.get("name") or full.strip(),
        lms_id=cells.get("id", "") if is_canvas else cells["participant"],
        aliases=tuple(dict.fromkeys(ids[1:])),
    )
