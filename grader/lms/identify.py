"""Who is this? A file's name or a sheet's row is tied to a student only where that is certain."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import IntEnum
from unicodedata import normalize

from grader.assignment import Spec
from grader.gradebook.database import Database
from grader.gradebook.people import FILE, ID, NUMBER, TEAM, Identity, People, name_key
from grader.intake.submission import safe_id, without_extensions
from grader.lms.download import SYSTEMS
from grader.lms.model import (
    LMS,
    ListedFile,
    PeopleSheet,
    PersonRow,
    Submitter,
    Upload,
    is_routine_word,
    words_in,
)

SYSTEM_NAMED = {lms.name: lms for lms in SYSTEMS}
ANY_LMS = "lms"
"""The issuer of an account's number that was stored without the name of its LMS."""
FROM_ROSTER = "roster"
"""The origin of an identity that a roster gave."""
LONG_NUMBER = re.compile(r"\d{5,}")
_TEAM_NAME = re.compile(r"(?i)\b(?:team|group)\b|\d ?조$|(?:팀|모둠|그룹)\b")
_DOCUMENT = re.compile(r"(?i)\.(?:pdf|html?|docx?|hwpx?|pptx?|png|jpe?g)$")
_MAX_WORDS = 8


class Evidence(IntEnum):
    """What ties a submitter to a student, weakest first."""

    NONE = 0
    NAME = 1
    NUMBER = 2
    NUMBER_AND_NAME = 3
    ACCOUNT = 4


@dataclass(frozen=True)
class Claim:
    """Whose a submission is or, with no evidence, whose it may be."""

    students: frozenset[str] = frozenset()
    evidence: Evidence = Evidence.NONE

    @property
    def owners(self) -> list[str]:
        return sorted(self.students) if self.evidence else []


class Directory:
    """The course's people, indexed by everything that a download may call them.

    With `only_rosters`, it leaves out what earlier downloads were matched to.
    """

    def __init__(
        self,
        people: People,
        assignment: str,
        spec: Spec | None = None,
        *,
        only_rosters: bool = False,
    ) -> None:
        self._people, self._assignment = people, assignment
        self._max_group = spec.max_group if spec else 1
        self.title_words = set(
            words_in(" ".join([assignment, *(spec.title.values() if spec else ())]))
        )
        self._ids: dict[str, set[str]] = defaultdict(set)
        self._names: dict[str, set[str]] = defaultdict(set)
        self.teams: dict[str, list[str]] = {}
        self._accounts: dict[tuple[str, str], str] = {}
        """Whose each account is, by the name of its LMS and its number or login."""
        self._file_names: dict[str, set[frozenset[str]]] = defaultdict(set)
        self._maybe_stale: set[tuple[str, str]] = set()
        """Accounts that hold for one assignment, from a sheet that did not say for which."""
        for student, name in people.roster.items():
            self._add(student, student, name)
        # A later one wins: what a match found, then what a roster said, then what staff said.
        for identity in sorted(
            people.identities.values(),
            key=lambda each: (each.number in people.assigned, is_from_roster(each)),
        ):
            is_stated = identity.number in people.assigned or is_from_roster(identity)
            if is_stated or identity.issuer == ID or not only_rosters:
                self._learn(identity, people.owners[identity.number], is_stated)
        self._has_account = {
            (system, student)
            for (system, account), student in self._accounts.items()
            if (system, account) not in self._maybe_stale
        }

    def _learn(self, identity: Identity, owners: list[str], is_stated: bool) -> None:
        issuer, handle = identity.issuer, identity.handle
        is_here = identity.assignment == self._assignment
        is_listed = len(owners) == 1 and owners[0] in self._people.roster
        if issuer == TEAM and is_here and owners:
            self.teams[name_key(handle)] = owners
        elif issuer == FILE and owners and (is_here or is_stated):
            self._file_names[handle.casefold()].add(frozenset(owners))
        elif issuer in (ID, NUMBER) and is_listed:
            self._add(owners[0], handle, identity.name)
        elif issuer in (*SYSTEM_NAMED, ANY_LMS) and len(owners) == 1:
            # An LMS spells a name the same way next time, even if its number has changed.
            if is_stated and is_listed and not _TEAM_NAME.search(identity.name):
                self._add(owners[0], owners[0], identity.name)
            for lms in systems_of(identity, self._assignment):
                self._accounts[lms.name, handle] = owners[0]
                if lms.sheet_is_for_one_assignment and not is_here:
                    self._maybe_stale.add((lms.name, handle))
                else:
                    self._maybe_stale.discard((lms.name, handle))

    def _add(self, student: str, id: str, name: str) -> None:
        self._ids[" ".join(words_in(id))].add(student)
        for key in spellings(name):
            self._names[key].add(student)

    def claim(self, submitter: Submitter, section: Collection[str] = ()) -> Claim:
        """`section` is the students of a roster that came with the download, if one did."""
        if submitter.lms:
            return self._by_account(submitter, submitter.lms, section)
        text = f"{submitter.id} {submitter.name}"
        if exact := self._called(submitter.id):
            _, named, unsure = self._mentions(submitter.name)
            numbered = [exact]
        else:
            numbered, named, unsure = self._mentions(text)
        # With a number that is not on the roster, it may be another student of the same name.
        if LONG_NUMBER.search(text) and not numbered:
            return Claim(frozenset().union(*named, unsure))
        claim = _weigh(numbered, named, section, self._max_group)
        return claim if claim.students else self._by_file_name(submitter.id, unsure, section)

    def is_another_account(self, submitter: Submitter, owners: list[str]) -> bool:
        """Nobody has two accounts in one LMS, so a match to such an owner was a mistake."""
        lms = submitter.lms
        return bool(lms and len(owners) == 1 and (lms.name, owners[0]) in self._has_account)

    def named_in_uploads(self, submitter: Submitter) -> list[set[str]]:
        """An LMS's files need not carry an id, so a short one, like the 1 in "hw 1", is chance."""
        uploads = {file.path for attempt in submitter.attempts for file in attempt.files}
        texts = [submitter.name, *map(without_extensions, sorted(uploads))]
        found = (students for text in texts for students in self._mentions(text)[0])
        return [students for students in found if len(min(students)) > 3]

    def _by_file_name(self, name: str, unsure: set[str], section: Collection[str]) -> Claim:
        """Whose the earlier files of this name were, unless anyone might use it, like `hw.py`."""
        earlier = self._file_names.get(name.casefold(), set())
        if all(map(self._is_routine, words_in(name))):
            return Claim(frozenset(unsure))
        if len(earlier) == 1 and not (section and min(earlier).isdisjoint(section)):
            return Claim(min(earlier), Evidence.NAME)
        return Claim(frozenset(unsure.union(*earlier)))

    def _by_account(self, submitter: Submitter, lms: LMS, section: Collection[str]) -> Claim:
        account = submitter.id
        if lms.uses_logins and len(called := self._called(account)) == 1:
            return Claim(frozenset(called), Evidence.ACCOUNT)
        if lms.team_headings and (members := self.teams.get(name_key(submitter.name))):
            return Claim(frozenset(members), Evidence.ACCOUNT)
        owner = self._accounts.get((lms.name, account))
        # A number that may be a team's, or another assignment's, needs its owner's name beside it.
        may_be_team = lms.team_headings and (self.teams or _TEAM_NAME.search(submitter.name))
        needs_name = may_be_team or (lms.name, account) in self._maybe_stale
        if needs_name and not (owner and self._is_name_of(owner, submitter.name)):
            if self.teams:
                return Claim()
            owner = None
        by_number = Claim(frozenset([owner]), Evidence.ACCOUNT) if owner else None
        if by_number and owner in self._people.roster:
            return by_number
        # The account is unknown, or its owner is on no roster, which may know them by name.
        by_name = self._by_lms_name(submitter, lms, section)
        return by_name if by_name.owners else by_number or by_name

    def _is_name_of(self, student: str, name: str) -> bool:
        """A student who is in no team hands in under a name such as `Default group-Minsu Kim`."""
        own = spellings(self._people.name(student))
        return student in self._named(name) or any(each in name_key(name) for each in own)

    def _by_lms_name(self, submitter: Submitter, lms: LMS, section: Collection[str]) -> Claim:
        """For an account that no roster lists: by its holder's name, and by ids in its uploads."""
        named, numbered = self._named(submitter.name), self.named_in_uploads(submitter)
        if len(submitter.id) > 3 and (called := self._called(submitter.id)):
            numbered.append(called)
        if self._max_group > 1:  # The other ids are those of partners.
            numbered = [each for each in numbered if each & named] or numbered
        # Whoever has another account in this LMS is someone else.
        taken = {each for each in named.union(*numbered) if (lms.name, each) in self._has_account}
        claim = _weigh(numbered, [named - taken] if named - taken else [], section, 1)
        return Claim(claim.students) if claim.students & taken else claim

    def _named(self, name: str) -> set[str]:
        return {each for key in spellings(name) for each in self._names.get(key, ())}

    def _called(self, word: str) -> set[str]:
        return {word} if word in self._people.roster else self._with_id(words_in(word))

    def _with_id(self, words: list[str]) -> set[str]:
        key = " ".join(words)
        if key not in self._ids and LONG_NUMBER.fullmatch(key):
            key = key.lstrip("0")  # Excel drops a roster's leading zeros.
        return self._ids.get(key, set()) if key else set()

    def _mentions(self, text: str) -> tuple[list[set[str]], list[set[str]], set[str]]:
        """Who is meant by each id in the text and by each name, and who only may be.

        A name or a login with an unknown word beside it may be part of another student's name:
        `Kim Min Su` is not Kim Min.
        """
        words, found, reach = words_in(text), [], 0
        for start in range(len(words)):
            for end in range(min(len(words), start + _MAX_WORDS), start, -1):
                run = words[start:end]
                by_id, by_name = self._with_id(run), self._names.get(name_key("".join(run)), set())
                if start >= reach and (by_id or by_name):  # `kim.minsu` is not also `kim`.
                    found.append((start, end, by_id, by_name))
                    reach = end
        explained = {-1, len(words)}.union(*(range(start, end) for start, end, _, _ in found))
        explained.update(at for at, word in enumerate(words) if self._is_routine(word))
        numbered, named, unsure = [], [], set()
        for start, end, by_id, by_name in found:
            has_digits = any(map(str.isdigit, "".join(words[start:end])))
            if not has_digits and not {start - 1, end} <= explained:
                unsure |= by_id | by_name
                continue
            numbered += [by_id] if by_id else []
            named += [by_name] if by_name else []
        return numbered, named, unsure

    def _is_routine(self, word: str) -> bool:
        return is_routine_word(word, self.title_words)


def _weigh(
    numbered: list[set[str]], named: list[set[str]], section: Collection[str], most: int
) -> Claim:
    """Each set is who one id or one name can be. They must add up to `most` students or fewer."""
    by_number = set().union(*numbered)
    named = [each & by_number or each.intersection(section) or each for each in named]
    everyone = frozenset(by_number.union(*named))
    is_clear = all(len(each) == 1 for each in numbered + named) and len(everyone) <= most
    # An id beside someone else's name is a slip more often than a pair.
    if not everyone or not is_clear or (by_number and everyone != by_number):
        return Claim(everyone)
    if not numbered:
        return Claim(everyone, Evidence.NAME)
    return Claim(everyone, Evidence.NUMBER_AND_NAME if named else Evidence.NUMBER)


def settle_rivals(claims: dict[Submitter, Claim]) -> dict[Submitter, Claim]:
    """Where several submissions claim a student, those that are not certainly theirs lose."""
    rivals: dict[str, dict[Submitter, Claim]] = defaultdict(dict)
    for submitter, claim in claims.items():
        for student in claim.owners:
            rivals[student][submitter] = claim
    losers = {each for own in rivals.values() for each in own.keys() - _winners(own)}
    return claims | {each: Claim(claims[each].students) for each in losers}


def _winners(rivals: dict[Submitter, Claim]) -> list[Submitter]:
    """Files that carry one number are one student's. Two accounts or namesakes never are."""
    if len(rivals) == 1:
        return list(rivals)
    evidence = {submitter: claim.evidence for submitter, claim in rivals.items()}
    if any(submitter.lms for submitter in rivals):
        # An LMS vouches for its user's name, but anyone can type a classmate's number.
        best = max(evidence.values())
        leaders = [submitter for submitter in rivals if evidence[submitter] == best]
        is_sure = best == Evidence.ACCOUNT or (len(leaders) == 1 and best > Evidence.NUMBER)
        return leaders if is_sure else []
    # Nobody replaces a classmate's own work by putting their number on another file.
    fewest = min(len(claim.students) for claim in rivals.values())
    own = [each for each in rivals if len(rivals[each].students) == fewest]
    numbered = [each for each in own if evidence[each] >= Evidence.NUMBER]
    if len({rivals[each].students for each in numbered}) == 1:
        return numbered
    # A PDF or a report under the same name is no rival to the code.
    own = [each for each in own if not any(map(_DOCUMENT.search, each.sources))] or own
    return own if len(own) == 1 else []


def is_from_roster(identity: Identity) -> bool:
    """A roster said whose it is. Any other account was met in a download."""
    return identity.issuer == ANY_LMS or identity.origin == FROM_ROSTER


def systems_of(identity: Identity, assignment: str) -> list[LMS]:
    """The systems in which this is someone's account, for this assignment's purposes."""
    if identity.issuer == ANY_LMS:
        systems = [lms for lms in SYSTEMS if not lms.uses_logins]
    else:
        systems = [lms for lms in SYSTEMS if lms.name == identity.issuer]
    is_here = identity.assignment in ("", assignment)
    return [lms for lms in systems if is_here or not lms.sheet_is_for_one_assignment]


def spellings(name: str) -> set[str]:
    """With the family name first or last. Moodle may add the student's number."""
    words = re.split(r"[\s,]+", LONG_NUMBER.sub("", name))
    keys = {name_key("".join(words[cut:] + words[:cut])) for cut in range(len(words))}
    return {key for key in keys if len(key) > 1}


def match_rows(
    sheet: PeopleSheet, people: People, assignment: str, students: Iterable[str]
) -> tuple[dict[str, PersonRow], set[str]]:
    """The row of each student who clearly has one, and the students whose row is in doubt."""
    # Where teams hand in, the numbers in a download are not the students' own.
    index = RowIndex(sheet, people, assignment, students, only_rosters=sheet.has_teams)
    rows: dict[str, PersonRow] = {}
    doubtful: set[str] = set()
    for row in sheet.rows:
        found = index.get(row.account, student_ids(sheet, row))
        has_other_account = row.account and (found & index.has_account) - index.get(row.account)
        if len(found) > 1 or has_other_account or found & rows.keys():
            doubtful |= found
        rows |= dict.fromkeys(found, row)
    return {student: row for student, row in rows.items() if student not in doubtful}, doubtful


def student_ids(sheet: PeopleSheet, row: PersonRow) -> list[str]:
    """A row's ids, without the LMS's own number, and with any that an address starts with."""
    ids = row.ids + [found[1] for id in row.ids if (found := re.match(r"(\d{5,})@", id))]
    if sheet.lms and not sheet.lms.uses_logins and row.account:
        ids.remove(row.account)
    return ids


class RowIndex:
    """Students by what a row of this sheet may call them: an account in its LMS, or an id.

    With `only_rosters`, it leaves out the accounts that only a download has shown.
    """

    def __init__(
        self,
        sheet: PeopleSheet,
        people: People,
        assignment: str,
        students: Iterable[str],
        *,
        only_rosters: bool,
    ) -> None:
        self._by_account, self._by_id = StudentIndex(), StudentIndex()
        self.has_account: set[str] = set()
        for student in students:
            ids, lms_numbers = {student}, set()
            own = people.identities_of(student)
            for each in (each for each in own if people.owners[each.number] == [student]):
                systems = systems_of(each, each.assignment)
                is_trusted = is_from_roster(each) or not only_rosters
                if any(not lms.uses_logins for lms in systems):
                    lms_numbers.add(each.handle)
                elif each.issuer == ID or (systems and is_trusted):
                    ids.add(each.handle)
                if is_trusted and sheet.lms in systems_of(each, assignment):
                    self._by_account.add(each.handle, student)
                    self.has_account |= {student} if each.issuer != ANY_LMS else set()
            # An LMS's own number for someone says nothing of their student number.
            for id in (ids - lms_numbers) | {each.handle for each in own if each.issuer == NUMBER}:
                self._by_id.add(id, student)

    def get(self, account: str, ids: Iterable[str] = ()) -> set[str]:
        return self._by_account.get(account).union(*map(self._by_id.get, ids))


class StudentIndex:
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


def as_submitter(database: Database, identity: Identity) -> Submitter:
    """As much of the download as says whose the work is."""
    submitter = Submitter(identity.handle, identity.name, lms=SYSTEM_NAMED.get(identity.issuer))
    if submitter.lms:
        query = "SELECT DISTINCT path FROM attempts JOIN files ON attempt = number"
        condition = "WHERE assignment = ? AND identity = ?"
        paths = database.column(f"{query} {condition}", identity.assignment, identity.number)
        submitter.attempts = [Upload([ListedFile((path,)) for path in paths])]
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
