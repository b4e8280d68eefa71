"""Bring a roster into the course. It adds to what is known, and never unties what it omits."""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from unicodedata import normalize

from grader.assignment import Spec, load_assignment
from grader.errors import InputError
from grader.gradebook.database import Database
from grader.gradebook.history import acting
from grader.gradebook.people import EMAIL, FILE, ID, NUMBER, SELF, TEAM, Identity, People
from grader.intake.submission import clean_name, listed, safe_id
from grader.lms.files import ListedFile, PeopleSheet, PersonRow, Submitter, Upload
from grader.lms.identify import (
    FROM_ROSTER,
    SYSTEM_NAMED,
    Claim,
    Directory,
    Evidence,
    RowIndex,
    StudentIndex,
    is_from_roster,
    settle_rivals,
    spellings,
    student_ids,
)
from grader.messages import say

_NO_ID = re.compile(r"(?i)\d{,4}|\W*|n/?a|none|null")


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
            with acting(database, author, "roster", assignment, summary) as act:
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
        with acting(database, author, "roster", "", summary) as act:
            people.enrol(act, student, name or people.name(student))
            if email and email != people.email(student):
                people.add_identity(Identity(ID, email, origin=FROM_ROSTER), [student], act)
    return student


def join_students(people: People, old: str, new: str, author: str) -> None:
    """Give all that is `old`'s to `new`. A slip must not join two different people."""
    if old == new:
        hint = "To move a file, give its whole name."
        raise InputError(say("people.same_student", student=new), at_terminal=hint)
    require_in_course(people, [new])
    names = [spellings(people.name(each)) for each in (old, new)]
    have_numbers = all(
        any(each.issuer == NUMBER for each in people.identities_of(student))
        for student in (old, new)
    )
    if have_numbers and all(names) and names[0].isdisjoint(names[1]):
        hint = "`grader people --add` renames one. To move a file, give its whole name."
        raise InputError(say("people.different_names", old=old, new=new), at_terminal=hint)
    summary = say("acts.joined", old=old, new=new)
    with acting(people.database, author, "assign", "", summary) as act:
        people.merge(act, {old: new})


def require_in_course(people: People, students: list[str]) -> None:
    if dropped := sorted(people.dropped & students):
        hint = f"Run `grader drop {dropped[0]} --clear`."
        raise InputError(say("people.is_dropped", student=dropped[0]), at_terminal=hint)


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
    numbered = {
        student
        for student in people.roster
        if any(each.issuer == NUMBER for each in people.identities_of(student))
    }
    found, earlier_ids = _look_up(roster, people, assignment)
    # Someone with this row's login or account is this student, unless they have a number of
    # their own. Even then, with the same name and a number that is new, the row is a correction.
    merged, seated = {}, set(found.values())
    for row in roster.rows:
        for old in sorted(earlier_ids.get(row.index, set()) - seated):
            has_same_name = not row.name or spellings(row.name) & spellings(people.roster[old])
            if old not in numbered or (row.index not in found and has_same_name):
                merged[old] = found.setdefault(row.index, safe_id(row.ids[0]))
                seated.add(merged[old])
    for row, old in _same_names(roster, people, found, merged, numbered):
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
    roster: PeopleSheet,
    people: People,
    found: dict[int, str],
    merged: dict[str, str],
    numbered: set[str],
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
        if len(students) == claims[student] == 1 and not (row.has_number and student in numbered)
    ]
    shorter = min(len(roster.rows), max(len(people.roster), 2))  # One namesake may be chance.
    return pairs if 2 * (len(found) + len(pairs)) > shorter else []


def _match_again(database: Database, act: int, before: People) -> None:
    """Give the work that is already in the gradebook to whomever the roster now shows."""
    people = People.of(database)
    moves: dict[str, set[tuple[str, ...]]] = defaultdict(set)
    # An id from a roster that was undone is no guess either, once this roster repeats it.
    earlier = {id for (id,) in database.run("SELECT id FROM people WHERE act != ?", act)}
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
    rows = people.database.run("SELECT DISTINCT identity FROM attempts")
    works: dict[str, dict[object, list[Identity]]] = defaultdict(lambda: defaultdict(list))
    for number in sorted({number for (number,) in rows} - people.assigned - people.discarded):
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


def as_submitter(database: Database, identity: Identity) -> Submitter:
    """As much of the download as says whose the work is."""
    submitter = Submitter(identity.handle, identity.name, lms=SYSTEM_NAMED.get(identity.issuer))
    if submitter.lms:
        query = "SELECT DISTINCT path FROM attempts JOIN files ON attempt = number"
        rows = database.run(
            f"{query} WHERE assignment = ? AND identity = ?", identity.assignment, identity.number
        )
        submitter.attempts = [Upload([ListedFile((path,)) for (path,) in rows])]
    return submitter


def unused_id(wanted: str, taken: set[str]) -> str:
    """An id names a page, so it must be a file name of its own even where case does not count."""
    id, copy = safe_id(wanted), 1
    while folded(id) in taken:
        copy += 1
        id = f"{safe_id(wanted)}~{copy}"
    taken.add(folded(id))
    return id


def folded(id: str) -> str:
    return normalize("NFC", id.upper().casefold())
