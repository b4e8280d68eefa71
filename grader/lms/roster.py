"""Sheets that list people, as a registrar, Excel or an LMS saves them, and enrolling a roster."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from grader.assignment import Spec, load_assignment
from grader.errors import InputError
from grader.gradebook.database import Database
from grader.gradebook.people import EMAIL, FILE, ID, NUMBER, SELF, TEAM, Identity, People, name_key
from grader.intake.submission import clean_name, listed, safe_id
from grader.lms.download import SYSTEMS
from grader.lms.identify import (
    FROM_ROSTER,
    SYSTEM_NAMED,
    Claim,
    Directory,
    Evidence,
    RowIndex,
    StudentIndex,
    as_submitter,
    folded,
    is_from_roster,
    settle_rivals,
    spellings,
    student_ids,
    unused_id,
)
from grader.lms.model import LMS, PeopleSheet, PersonRow, Submitter, clean_cell, columns_headed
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
_NO_ID = re.compile(r"(?i)\d{,4}|\W*|n/?a|none|null")


def read_roster(path: Path) -> PeopleSheet:
    return _only_students(read_people(path))


def _only_students(sheet: PeopleSheet) -> PeopleSheet:
    """With one row for each student, and no others."""
    path, people = sheet.file.path, dict[str, PersonRow]()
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
    sheet = read_people(path)  # It keeps a student's second row, which may name another group.
    students = {row.ids[0] for row in _only_students(sheet).rows}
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


# Enrolling. A roster adds to what is known, and takes nothing from the students whom it omits.


def enrol(database: Database, roster: PeopleSheet, author: str, assignment: str = "") -> list[str]:
    """Returns each row's student. A roster that says nothing new leaves no trace."""
    with database.transaction():
        before = People.of(database)
        students, merged = _students_of_rows(roster, before, assignment)
        names = {
            student: row.name or before.roster.get(student, "")
            for student, row in zip(students, roster.rows, strict=True)
        }
        new_names = {id: name for id, name in names.items() if before.roster.get(id) != name}
        stated = _identities(roster, students, assignment)
        known = {_key(each): each for each in before.identities.values() if is_from_roster(each)}
        news = {
            each: owners
            for each, owners in stated.items()
            if not (old := known.get(_key(each))) or before.owners[old.number] != owners
        }
        if new_names or news or merged:
            added = len(names.keys() - before.roster.keys() - set(merged.values()))
            summary = say("acts.roster", file=roster.file.path.name, count=len(names), new=added)
            with database.acting(author, "roster", assignment, summary) as act:
                before.merge(act, merged)
                for student, name in new_names.items():
                    before.enrol(act, student, name)
                for identity, owners in news.items():
                    if old := known.get(_key(identity)):
                        before.tie(act, old.number, owners)
                    else:
                        before.add_identity(identity, owners, act)
                _match_again(database, act, before)
    return students


def add_student(database: Database, typed: str, name: str, email: str, author: str) -> str:
    """Put one student on the roster, or correct their name or address. Returns their id."""
    if not typed.strip():
        raise InputError(say("people.empty_id"))
    if email and not EMAIL.fullmatch(email):
        raise InputError(say("people.no_email", typed=email[:100]))
    student, name = safe_id(typed.strip()), clean_name(name.strip())
    with database.transaction():
        people = People.of(database)
        alike = [each for each in people.everyone() if folded(each) == folded(student)]
        if alike and student not in alike:
            raise InputError(say("people.spell_it", student=alike[0]))
        if email and (owner := people.find(email)) not in (None, student):
            raise InputError(say("people.email_taken", email=email, student=owner))
        is_listed = student in people.roster
        summary = say("acts.corrected" if is_listed else "acts.added", student=student)
        with database.acting(author, "roster", "", summary) as act:
            people.enrol(act, student, name or people.name(student))
            if email and email != people.email(student):
                people.add_identity(Identity(ID, email, origin=FROM_ROSTER), [student], act)
    return student


def join_students(people: People, old: str, new: str, author: str) -> None:
    """Give all that is `old`'s to `new`. A slip must not join two different people."""
    if old == new:
        hint = "To move a file, give its whole name."
        raise InputError(say("people.same_student", student=new), at_terminal=hint)
    people.require_not_dropped([new])
    names = [spellings(people.name(each)) for each in (old, new)]
    have_numbers = people.has_number(old) and people.has_number(new)
    if have_numbers and all(names) and names[0].isdisjoint(names[1]):
        hint = "`grader people --add` renames one. To move a file, give its whole name."
        raise InputError(say("people.different_names", old=old, new=new), at_terminal=hint)
    summary = say("acts.joined", old=old, new=new)
    with people.database.acting(author, "assign", "", summary) as act:
        people.merge(act, {old: new})


def _key(identity: Identity) -> tuple[str, str, str]:
    return identity.issuer, identity.handle, identity.assignment


def _aliases(roster: PeopleSheet) -> list[list[str]]:
    """Each row's ids, less those that tell nobody apart: a row's number, or "N/A" in many rows."""
    ids = [list(dict.fromkeys(student_ids(roster, row))) for row in roster.rows]
    uses = Counter(id.casefold() for own in ids for id in own if not _NO_ID.fullmatch(id))
    return [
        [id for id in own if id == row.ids[0] or uses[id.casefold()] == 1]
        for row, own in zip(roster.rows, ids, strict=True)
    ]


def _identities(
    roster: PeopleSheet, students: list[str], assignment: str
) -> dict[Identity, list[str]]:
    """All that the roster says, with whom it says it of."""
    stated: dict[Identity, list[str]] = defaultdict(list)
    lms = roster.lms
    for row, student, aliases in zip(roster.rows, students, _aliases(roster), strict=True):
        own = [
            Identity(NUMBER if row.has_number and id == row.ids[0] else ID, id) for id in aliases
        ]
        if lms and row.account and not lms.uses_logins:
            scope = assignment if lms.sheet_is_for_one_assignment else ""
            own.append(Identity(lms.name, row.account, row.name, scope))
        if row.team and assignment:
            own.append(Identity(TEAM, row.team, assignment=assignment))
        for identity in own:
            stated[identity._replace(origin=FROM_ROSTER)].append(student)
    return stated


def _students_of_rows(
    roster: PeopleSheet, people: People, assignment: str
) -> tuple[list[str], dict[str, str]]:
    """Who each row is, and the new id of each known student who turns out to have one."""
    found, earlier_ids = _look_up(roster, people, assignment)
    # Someone with this row's login or account is this student, unless they have a number of
    # their own. Even then, with the same name and a number that is new, the row is a correction.
    merged, placed = {}, set(found.values())
    for row in roster.rows:
        for old in sorted(earlier_ids.get(row.index, set()) - placed):
            has_same_name = not row.name or spellings(row.name) & spellings(people.roster[old])
            if not people.has_number(old) or (row.index not in found and has_same_name):
                merged[old] = found.setdefault(row.index, safe_id(row.ids[0]))
                placed.add(merged[old])
    for row, old in _same_names(roster, people, found, merged):
        if row.has_number:
            found[row.index] = merged[old] = safe_id(row.ids[0])
        else:
            found[row.index] = old

    taken = {folded(each) for each in (*people.roster, *found.values())}
    students = [found.get(row.index) or unused_id(row.ids[0], taken) for row in roster.rows]
    if twice := [student for student, count in Counter(students).items() if count > 1]:
        raise InputError(say("people.two_rows", file=roster.file.path, student=twice[0]))
    return students, merged


def _look_up(
    roster: PeopleSheet, people: People, assignment: str
) -> tuple[dict[int, str], dict[int, set[str]]]:
    """By row: the student whom its best id names, and those whom only its other ids name."""
    index = RowIndex(roster, people, assignment, people.roster, only_rosters=True)
    by_id = StudentIndex()
    for student in people.roster:
        by_id.add(student, student)
        for each in people.identities_of(student):
            if each.issuer == NUMBER and student.startswith(f"{each.handle}~"):
                by_id.add(each.handle, student)  # It clashed with an id in another case.

    listed_ids = {safe_id(row.ids[0]) for row in roster.rows if row.has_number}
    found, earlier_ids = {}, {}
    for row, aliases in zip(roster.rows, _aliases(roster), strict=True):
        id = safe_id(row.ids[0])
        matches = index.get(row.account, aliases)
        if row.has_number:
            same = {each for each in by_id.get(id) if each == id or each not in listed_ids}
            earlier_ids[row.index] = matches - same - listed_ids
            matches = same
        if len(matches) > 1:
            about = {"file": roster.file.path, "row": row.index + 1, "ids": listed(matches)}
            why = say("people.row_could_be", **about)
            raise InputError(why, at_terminal="`grader assign` joins them.")
        if matches:
            found[row.index] = min(matches)
    return found, earlier_ids


def _same_names(
    roster: PeopleSheet, people: People, found: dict[int, str], merged: dict[str, str]
) -> list[tuple[PersonRow, str]]:
    """A registrar's list and an LMS's may share no id. Names tie them if most of them agree."""
    spare = defaultdict(set)
    for student in people.roster.keys() - found.values() - merged.keys():
        for key in spellings(people.roster[student]):
            spare[key].add(student)
    candidates = [
        (row, set().union(*(spare.get(key, ()) for key in spellings(row.name))))
        for row in roster.rows
        if row.index not in found
    ]
    claims = Counter(student for _, students in candidates for student in students)
    pairs = [
        (row, student)
        for row, students in candidates
        for student in students
        if len(students) == claims[student] == 1
        and not (row.has_number and people.has_number(student))
    ]
    shorter = min(len(roster.rows), max(len(people.roster), 2))  # One namesake may be chance.
    return pairs if 2 * (len(found) + len(pairs)) > shorter else []


def _match_again(database: Database, act: int, before: People) -> None:
    """Give the work that is already in the gradebook to whomever the roster now shows."""
    people = People.of(database)
    moves: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    # Work that an earlier roster matched takes stronger evidence to move. That includes a roster
    # which was undone, where this one lists the same student.
    earlier = set(database.column("SELECT id FROM people WHERE act != ?", act))
    on_rosters = before.roster.keys() | (people.roster.keys() & earlier)
    for assignment, works in _works(people).items():
        directory = Directory(people, assignment, _spec(database, assignment), only_rosters=True)
        identities = {as_submitter(database, own[-1]): own for own in works}
        claims: dict[Submitter, Claim] = {}
        # Only work that came the same way can be rivals: a student may use a file and an LMS.
        for lms in {each.lms for each in identities}:
            alike = (each for each in identities if each.lms is lms)
            claims |= settle_rivals({each: directory.claim(each) for each in alike})
        for submitter, own in identities.items():
            claim, owners = claims[submitter], people.owners[own[0].number]
            if on_rosters.intersection(before.owners[own[0].number]):
                is_mistaken = not claim.owners and directory.is_another_account(submitter, owners)
                renamed = any(before.roster.get(id) != people.roster.get(id) for id in owners)
                # Anyone can type a number into an upload's name, so there it takes the account.
                enough = Evidence.ACCOUNT if submitter.lms else Evidence.NUMBER
                is_moved = is_mistaken or claim.evidence >= (Evidence.NAME if renamed else enough)
            else:
                # An id that a file or an LMS gave may now be a different student's.
                is_taken = people.roster.keys() & owners and claim.students != set(owners)
                is_moved = bool(claim.owners or is_taken)
                for student in owners:
                    moves[student].add(tuple(claim.owners if is_moved else owners))
            if is_moved and claim.owners != owners:
                for identity in own:
                    people.tie(act, identity.number, claim.owners)
    # What was decided about a student who was on no roster follows their work.
    for student, targets in moves.items():
        if len(targets) == 1 and len(target := targets.pop()) == 1:
            for identity in people.identities_of(student):
                if identity.issuer in (SELF, ID) and identity.number in before.identities:
                    people.tie(act, identity.number, target)


def _works(people: People) -> dict[str, list[list[Identity]]]:
    """By assignment: each download's work that staff have not placed, with its resubmissions."""
    with_work = set(people.database.column("SELECT DISTINCT identity FROM attempts"))
    works: dict[str, dict[object, list[Identity]]] = defaultdict(lambda: defaultdict(list))
    for number in sorted(with_work - people.assigned - people.discarded):
        each = people.identities[number]
        if each.issuer == FILE or each.issuer in SYSTEM_NAMED:
            key = each.issuer, each.handle, tuple(people.owners[number]) or each.origin
            works[each.assignment][key].append(each)
    return {assignment: list(by_name.values()) for assignment, by_name in works.items()}


def _spec(database: Database, assignment: str) -> Spec | None:
    """None if the assignment is gone or does not load, which must not stop a roster."""
    with suppress(InputError):
        return load_assignment(database.path.parent, assignment).spec if database.path else None
    return None
