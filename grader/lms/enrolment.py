"""Bring the people and the work in a download into the gradebook."""

from collections import Counter
from dataclasses import dataclass

from grader.gradebook.attempts import Attempt
from grader.gradebook.grades import Gradebook
from grader.gradebook.people import BY_ID, ROSTER_LMS, Account, Roster
from grader.intake.submission import without_extensions
from grader.lms.files import Found, Submitter
from grader.lms.systems import CANVAS


@dataclass
class ClassMember:
    """Someone in this run's class."""

    found: Submitter
    student: str
    """The gradebook's id. Without a roster, the download's may differ from it."""
    account: Account | None = None
    """Where the work in the download belongs."""


def enrol(book: Gradebook, found: Found, *, renames: bool) -> list[ClassMember]:
    """`renames` says that a roster or a pattern gave the ids, so they replace earlier ones."""
    members = [ClassMember(each, each.id) for each in found.students + found.missing]
    taken = {member.student for member in members}
    stems = Counter(stem for each in found.students for stem in _stems(each))
    logins = Counter(login for member in members for login in _logins(member.found))
    with book.database.transaction(durable=False):
        # A roster also speaks for those whose work came in an earlier download.
        for member in members:
            own = {login for login in _logins(member.found) if logins[login] == 1}
            _link_names(book, member, own - taken)
        for member in members[: len(found.students)]:
            each = member.found
            own = {stem for stem in _stems(each) if stems[stem] == 1} or {each.id}
            source, handles = (each.lms, [each.lms_id]) if each.lms else ("file", sorted(own))
            known = book.students.account(source, handles[0])
            if known and not renames and known.student not in taken:
                member.student = known.student
                taken.add(known.student)
            for handle in reversed(handles):
                if each.aliases and not each.lms:
                    _part_from_namesake(book, each, handle, taken)
                member.account = book.students.link(source, handle, member.student, each.name)
            _part_from_strangers(book, member)
            if each.moodle_folder:
                book.students.remember_folder(each.lms_id, each.moodle_folder)
    return members


def enrol_roster(book: Gradebook, roster: Roster) -> None:
    """Put people on the class list before they have handed anything in."""
    missing = [
        Submitter(each.id, each.name, lms_id=each.lms_id, aliases=(each.id, *each.aliases))
        for each in roster
    ]
    enrol(book, Found([], missing, []), renames=True)


def hand_in(book: Gradebook, member: ClassMember) -> Attempt | None:
    """Record the member's attempts in the download, and return the last."""
    attempts, recorded = member.found.attempts, None
    for attempt in attempts:
        assert member.account
        submission = attempt.read()
        # The download is still on disk, so the end of the run is soon enough to wait for it.
        with book.database.transaction(durable=False):
            recorded = book.attempts.record(
                member.account,
                submission,
                revision=_revision(member.found),
                anew=attempt is attempts[-1],
            )
    return recorded


def _stems(student: Submitter) -> list[str]:
    return [] if student.lms else list(map(without_extensions, student.sources))


def _logins(student: Submitter) -> set[str]:
    return {*student.aliases, *([student.lms_id] if student.lms == "blackboard" else [])}


def _link_names(book: Gradebook, member: ClassMember, logins: set[str]) -> None:
    """Record what else the roster calls a student, and give them the accounts of those names."""
    each, students = member.found, book.students
    if not each.aliases:
        return
    students.enrol(each.id, each.name)
    names = [(BY_ID, login, ["blackboard", "file"]) for login in logins]
    if each.lms_id and not each.lms:
        names.append((ROSTER_LMS, each.lms_id, ["canvas", "moodle"]))
    for kind, handle, systems in names:
        for source in (kind, *(system for system in systems if students.account(system, handle))):
            students.link(source, handle, each.id)


def _part_from_strangers(book: Gradebook, member: ClassMember) -> None:
    """Nobody has two accounts in one LMS. The other was tied to this id by an earlier roster."""
    if member.found.lms:
        for other in book.students.accounts(member.student):
            if other.source == member.found.lms and other.handle != member.found.lms_id:
                book.students.link(other.source, other.handle, other.handle)


def _part_from_namesake(book: Gradebook, student: Submitter, stem: str, ids: set[str]) -> None:
    """Two sections' rosters may each have a 김민수.py. The same files mean a corrected id."""
    known = book.students.account("file", stem)
    if known and known.student not in ids and book.students.account(BY_ID, known.student):
        files = student.attempts[-1].read().files
        earlier = map(book.attempts.read, book.attempts.of(known.student))
        if all(files != each.files for each in earlier):
            book.students.release_handle(known)


def _revision(student: Submitter) -> int:
    """Canvas numbers its uploads, which tells an older download from a resubmission."""
    uploads = map(CANVAS.fullmatch, student.sources if student.lms == "canvas" else [])
    return max((int((each["attachment"] or "0")[:18]) for each in uploads if each), default=0)
