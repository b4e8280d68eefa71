"""Who is this? Every answer is given here, and none is a guess.

1. `find_submissions` ties a download's submitters to the people on the roster.
2. `enrol` and `hand_in` record those ties, and the work, in the gradebook.
3. `match_rows` ties the gradebook's students to the rows of a grade sheet.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from unicodedata import normalize

from grader.errors import InputError
from grader.gradebook.attempts import Attempt
from grader.gradebook.grades import Gradebook
from grader.gradebook.people import BY_ID, ROSTER_LMS, Account, Person, Roster
from grader.intake.submission import listed, safe_id, without_extensions
from grader.lms.download import SYSTEMS, IdPattern, list_class, may_hold_code, sort_files
from grader.lms.files import PeopleSheet, PersonRow, Submitter, name_key
from grader.messages import Text, say

# The sources of accounts. An LMS's own number for someone says nothing of their student number.
LOGIN_SOURCES = [lms.name for lms in SYSTEMS if lms.uses_logins]
NUMBER_SOURCES = [lms.name for lms in SYSTEMS if not lms.uses_logins]
FILE_SOURCE = "file"

# Hangul ends a token, as in 20260001김민수. A Latin letter does not: kim2 is not kim.
TOKEN = re.compile(r"[가-힣]+|[^\W_가-힣]+")
MAX_TOKENS = 8
LONG_NUMBER = re.compile(r"\d{5,}")


@dataclass
class Unmatched:
    """A file or folder that the roster or the pattern does not account for."""

    path: str
    reason: Text
    graded_as: str | None
    """It is graded under an id of its own, unless it is plainly no code."""

    @property
    def text(self) -> Text:
        return say("gradebook.unmatched", path=self.path, reason=self.reason)


@dataclass
class Found:
    students: list[Submitter]
    missing: list[Submitter]
    unmatched: list[Unmatched]


@contextmanager
def find_submissions(
    path: Path,
    roster: Roster | None = None,
    pattern: str | None = None,
    leave_out: Path | None = None,
) -> Iterator[Found]:
    """Attempts can be read until the block ends. `leave_out` is a folder that is nobody's."""
    id_pattern = IdPattern(pattern) if pattern else None
    index = RosterIndex(roster or [])

    def find_id(file_name: str) -> str | None:
        if id_pattern and (id_and_name := id_pattern.read(file_name)):
            return id_and_name[0]
        people, _ = index.candidates(Submitter(without_extensions(file_name)))
        return min((person.id for person in people), default=None)

    advice = "Name a folder, a zip or a file"
    with ExitStack() as stack:
        try:
            files = list_class(path, find_id, stack, leave_out)
        except (OSError, RuntimeError) as error:  # RuntimeError is for a loop of links.
            reason = getattr(error, "strerror", error)
            raise InputError(f"Cannot read {path}: {reason}. {advice}.") from None
        if not files:
            raise InputError(f"{path} holds no submissions. {advice} of them.")
        named, plain = sort_files(files, id_pattern)
        owners, reasons = _match_roster(named + plain, index) if roster is not None else ({}, {})
        if pattern and roster is None:
            reasons = dict.fromkeys(plain, say("intake.misses_pattern"))
        # A roster or a report among the submissions is listed, but is no student.
        documents = {each for each in plain if each in reasons and _is_document(each)}
        left_out = documents.union(*owners.values())
        enrolled = [_as_student(person, owners.get(person, [])) for person in roster or []]
        yield _found(enrolled, [each for each in named + plain if each not in left_out], reasons)


def _found(
    enrolled: list[Submitter], others: list[Submitter], reasons: dict[Submitter, Text]
) -> Found:
    """Settle everyone's id, and note what staff should look at."""
    _make_ids_distinct(enrolled, others)
    everyone = sorted(enrolled + others, key=lambda student: student.id)
    for student in everyone:
        student.sources = sorted(set(student.sources))
        if len(student.attempts) > 1:
            student.attention.append(say("intake.attempts", count=len(student.attempts)))
        if student in reasons:
            student.attention.append(reasons[student])
        for attempt in student.attempts:
            attempt.student = student.id
    graded_as = {student: student.id for student in others}
    unmatched = [
        Unmatched(source, reason, graded_as.get(submitter))
        for submitter, reason in reasons.items()
        for source in submitter.sources
    ]
    return Found(
        [student for student in everyone if student.attempts],
        [student for student in everyone if not student.attempts],
        sorted(unmatched, key=lambda each: each.path),
    )


def _is_document(submitter: Submitter) -> bool:
    """It is a file whose extension says that it is something other than code."""
    has_extension = submitter.id != submitter.sources[0]
    return has_extension and not may_hold_code(submitter.attempts[0].files)


def _as_student(person: Person, owners: list[Submitter]) -> Submitter:
    """Join a person's files and folders under the roster's id. LMS accounts are never joined."""
    student, *others = owners or [Submitter(person.id)]
    for other in others:
        student.attempts[0].files += other.attempts[0].files
        student.sources += other.sources
    student.id, student.name = person.id, person.name or student.name
    student.lms_id = student.lms_id or person.lms_id
    student.aliases = (person.id, *person.aliases)
    return student


def _make_ids_distinct(enrolled: list[Submitter], others: list[Submitter]) -> None:
    """An id names a page, so it must be a file name of its own even where case does not count."""
    everyone = enrolled + others
    for student in everyone:
        student.id = safe_id(student.id)
    uses = Counter(_folded(student.id) for student in everyone)
    for student in others:
        if uses[_folded(student.id)] > 1:
            student.attention.append(say("intake.same_id", id=listed([student.id])))
            student.id = student.id if student.lms else safe_id(student.sources[0])
    # Of those who still share an id, the first keeps it, and the next get ~2, ~3 and so on.
    reserved = {_folded(student.id) for student in everyone}
    copies: Counter[str] = Counter()
    for student in everyone:
        id, key = student.id, _folded(student.id)
        copies[key] += 1
        if copies[key] > 1:
            while _folded(f"{id}~{copies[key]}") in reserved:
                copies[key] += 1
            student.id = f"{id}~{copies[key]}"


def _folded(id: str) -> str:
    return normalize("NFC", id.upper().casefold())


class Evidence(IntEnum):
    """What ties a submitter to a person, weakest first."""

    NAME = 1
    NUMBER = 2
    NUMBER_AND_NAME = 3
    ACCOUNT = 4


class RosterIndex:
    """The roster, indexed by everything that a file's name may call a person."""

    def __init__(self, roster: Roster) -> None:
        self.exact = {person.id: person for person in roster}
        self.accounts: dict[str, set[Person]] = defaultdict(set)
        self.ids: dict[str, set[Person]] = defaultdict(set)
        self.names: dict[str, set[Person]] = defaultdict(set)
        for person in roster:
            self.accounts[person.lms_id].add(person)
            # A column of row numbers must not claim the 1 in "hw 1".
            aliases = [each for each in person.aliases if not re.fullmatch(r"\d{,4}", each)]
            for each in {person.id, *set(aliases) - {person.lms_id}}:
                self.ids[" ".join(_tokens(each))].add(person)
            for key in _spellings(person.name):
                self.names[key].add(person)

    def candidates(self, submitter: Submitter) -> tuple[set[Person], Evidence]:
        """Everyone who the submitter could be, and why."""
        lms, account = submitter.lms, submitter.lms_id
        if not lms:
            return self._by_file_name(submitter)
        if people := self._called(account) if lms.uses_logins else self.accounts.get(account):
            return people, Evidence.ACCOUNT
        uploads = [file.path for attempt in submitter.attempts for file in attempt.files]
        texts = [submitter.name, account, *map(without_extensions, uploads)]
        # Files from an LMS need not carry an id, so a short one, like the 1 in "hw 1", is chance.
        numbered = {each for text in texts for each in self._ids_in(text) if len(each.id) > 3}
        named = {each for key in _spellings(submitter.name) for each in self.names.get(key, ())}
        people, evidence = _weigh(numbered, named)
        # Whoever has another LMS number on the roster is someone else.
        return {each for each in people if lms.uses_logins or not each.lms_id}, evidence

    def _by_file_name(self, submitter: Submitter) -> tuple[set[Person], Evidence]:
        numbered = self._called(submitter.id) or self._ids_in(submitter.id)
        text = f"{submitter.id} {submitter.name}"
        keys = [name_key("".join(run)) for _, run in _runs(text)]
        named = {person for key in keys for person in self.names.get(key, ())}
        # With a number that is not on the roster, it may be another student of the same name.
        return _weigh(numbered, named if numbered or not LONG_NUMBER.search(text) else set())

    def _called(self, word: str) -> set[Person]:
        if word in self.exact:
            return {self.exact[word]}
        return self._with_id(_tokens(word))

    def _with_id(self, tokens: list[str]) -> set[Person]:
        key = " ".join(tokens)
        if key not in self.ids and LONG_NUMBER.fullmatch(key):
            key = key.lstrip("0")  # Excel drops a roster's leading zeros.
        return self.ids.get(key, set()) if key else set()

    def _ids_in(self, text: str) -> set[Person]:
        """An id inside a longer one does not count: `kim.minsu` is not also `kim`."""
        people: set[Person] = set()
        reach = 0
        for end, run in _runs(text):
            if end > reach and (found := self._with_id(run)):
                people, reach = people | found, end
        return people


def _match_roster(
    submitters: list[Submitter], index: RosterIndex
) -> tuple[dict[Person, list[Submitter]], dict[Submitter, Text]]:
    """Which submitters each person is, and why the others are nobody."""
    claims: dict[Person, dict[Submitter, Evidence]] = defaultdict(dict)
    reasons = {}
    for submitter in submitters:
        people, evidence = index.candidates(submitter)
        if len(people) == 1:
            claims[next(iter(people))][submitter] = evidence
        elif people:
            ids = listed(person.id for person in people)
            reasons[submitter] = say("intake.matches_several", ids=ids)
        else:
            reasons[submitter] = say("intake.matches_no_one")
    owners = {person: _winners(rivals) for person, rivals in claims.items()}
    for person, rivals in claims.items():
        for submitter, evidence in rivals.items():
            if submitter not in owners[person]:
                reasons[submitter] = say("intake.contested", id=listed([person.id]))
            elif submitter.lms and submitter.name and person.name and evidence == Evidence.NUMBER:
                submitter.attention.append(say("intake.tied_by_number", name=submitter.name))
    return owners, reasons


def _winners(rivals: dict[Submitter, Evidence]) -> list[Submitter]:
    """Files that carry one number are one student's. Two accounts or namesakes never are."""
    numbered = [submitter for submitter in rivals if rivals[submitter] >= Evidence.NUMBER]
    if numbered and not any(submitter.lms for submitter in rivals):
        return numbered
    # An LMS vouches for its user's name, but anyone can type a classmate's number.
    best = max(rivals.values())
    leaders = [submitter for submitter in rivals if rivals[submitter] == best]
    return leaders if len(rivals) == 1 or (len(leaders) == 1 and best > Evidence.NUMBER) else []


def _weigh(numbered: set[Person], named: set[Person]) -> tuple[set[Person], Evidence]:
    if numbered & named:
        return numbered, Evidence.NUMBER_AND_NAME
    return numbered | named, Evidence.NUMBER if numbered else Evidence.NAME


def _tokens(text: str) -> list[str]:
    return TOKEN.findall(text.casefold())


def _runs(text: str) -> Iterable[tuple[int, list[str]]]:
    """Every run of tokens, with where it ends, from left to right and longest first."""
    tokens = _tokens(text)
    for start in range(len(tokens)):
        for end in range(min(len(tokens), start + MAX_TOKENS), start, -1):
            yield end, tokens[start:end]


def _spellings(name: str) -> set[str]:
    """With the family name first or last. Moodle may add the student's number."""
    words = re.split(r"[\s,]+", LONG_NUMBER.sub("", name))
    keys = {name_key("".join(words[cut:] + words[:cut])) for cut in range(len(words))}
    return {key for key in keys if len(key) > 1}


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
    # A file name or a login that two people share identifies neither.
    stem_uses = Counter(stem for each in found.students for stem in _stems(each))
    login_uses = Counter(login for member in members for login in _logins(member.found))
    with book.database.transaction(durable=False):
        # A roster also applies to those whose work came in an earlier download.
        for member in members:
            logins = {login for login in _logins(member.found) if login_uses[login] == 1}
            _link_aliases(book, member.found, logins - taken)
        for member in members[: len(found.students)]:
            submitter, lms = member.found, member.found.lms
            stems = sorted({stem for stem in _stems(submitter) if stem_uses[stem] == 1})
            source = lms.name if lms else FILE_SOURCE
            handles = [submitter.lms_id] if lms else stems or [submitter.id]
            known = book.students.account(source, handles[0])
            if known and not renames and known.student not in taken:
                member.student = known.student
                taken.add(known.student)
            for handle in reversed(handles):  # The work goes to the first, which is linked last.
                if submitter.aliases and not lms:
                    _release_reused_file_name(book, submitter, handle, taken)
                member.account = book.students.link(source, handle, member.student, submitter.name)
            if lms:
                _unlink_other_accounts(book, member, lms.name)
            if submitter.feedback_folder:
                book.students.remember_folder(submitter.lms_id, submitter.feedback_folder)
    return members


def enrol_roster(book: Gradebook, roster: Roster) -> None:
    """Put people on the class list before they have handed anything in."""
    enrol(book, Found([], [_as_student(person, []) for person in roster], []), renames=True)


def hand_in(book: Gradebook, member: ClassMember) -> Attempt | None:
    """Record the member's attempts in the download, and return the last."""
    uploads, revision, recorded = member.found.attempts, member.found.revision, None
    for upload in uploads:
        assert member.account
        submission, is_last = upload.read(), upload is uploads[-1]
        # The download is still on disk, so waiting for the disk can be left to the run's end.
        with book.database.transaction(durable=False):
            recorded = book.attempts.record(
                member.account, submission, revision=revision, anew=is_last
            )
    return recorded


def _stems(submitter: Submitter) -> list[str]:
    return [] if submitter.lms else list(map(without_extensions, submitter.sources))


def _logins(submitter: Submitter) -> set[str]:
    has_login = submitter.lms and submitter.lms.uses_logins
    return {*submitter.aliases, submitter.lms_id} if has_login else set(submitter.aliases)


def _link_aliases(book: Gradebook, student: Submitter, logins: set[str]) -> None:
    """Record what else the roster calls a student, and give them the accounts of those names."""
    if not student.aliases:
        return
    book.students.enrol(student.id, student.name)
    aliases = [(BY_ID, login, [*LOGIN_SOURCES, FILE_SOURCE]) for login in logins]
    if student.lms_id and not student.lms:
        aliases.append((ROSTER_LMS, student.lms_id, NUMBER_SOURCES))
    for roster_source, handle, sources in aliases:
        existing = [source for source in sources if book.students.account(source, handle)]
        for source in (roster_source, *existing):
            book.students.link(source, handle, student.id)


def _unlink_other_accounts(book: Gradebook, member: ClassMember, source: str) -> None:
    """Nobody has two accounts in one LMS, so an earlier roster tied any other one by mistake."""
    for other in book.students.accounts(member.student):
        if other.source == source and other.handle != member.found.lms_id:
            book.students.link(source, other.handle, other.handle)


def _release_reused_file_name(
    book: Gradebook, student: Submitter, stem: str, ids: set[str]
) -> None:
    """Two sections may each have a 김민수.py, and the first keeps its work.

    If the files are the same, it is one student whose id was corrected, and the work moves.
    """
    known = book.students.account(FILE_SOURCE, stem)
    if known and known.student not in ids and book.students.account(BY_ID, known.student):
        files = student.attempts[-1].read().files
        earlier = map(book.attempts.read, book.attempts.of(known.student))
        if all(files != each.files for each in earlier):
            book.students.release_handle(known)


def match_rows(
    sheet: PeopleSheet, accounts: list[Account]
) -> tuple[dict[str, PersonRow], set[str]]:
    """The row of each student who clearly has one, and the students whose row is in doubt."""
    source = sheet.lms and sheet.lms.name
    account_sources = (source, ROSTER_LMS) if source in NUMBER_SOURCES else (source,)
    lms_numbers = {
        (account.handle, account.student)
        for account in accounts
        if account.source in (*NUMBER_SOURCES, ROSTER_LMS)
    }
    by_account, by_id = _StudentIndex(), _StudentIndex()
    for account in accounts:
        if account.source in account_sources:
            by_account.add(account.handle, account.student)
        is_login = account.source in (BY_ID, *LOGIN_SOURCES)
        for id in (account.student, account.handle) if is_login else (account.student,):
            if (id, account.student) not in lms_numbers:
                by_id.add(id, account.student)
    in_this_lms = {account.student for account in accounts if account.source == source}
    rows: dict[str, PersonRow] = {}
    doubtful: set[str] = set()
    for row in sheet.rows:
        certain = by_account.get(row.account)
        students = certain.union(*map(by_id.get, student_ids(sheet, row)))
        has_other_account = row.account and (students & in_this_lms) - certain
        if len(students) > 1 or has_other_account or students & rows.keys():
            doubtful |= students
        rows |= dict.fromkeys(students, row)
    return {student: row for student, row in rows.items() if student not in doubtful}, doubtful


def student_ids(sheet: PeopleSheet, row: PersonRow) -> list[str]:
    """A row's ids, without the LMS's own number, and with any that an address starts with."""
    ids = row.ids + [found[1] for id in row.ids if (found := re.match(r"(\d{5,})@", id))]
    if sheet.lms and not sheet.lms.uses_logins and row.account:
        ids.remove(row.account)
    return ids


class _StudentIndex:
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
