"""Bring a download into the gradebook. Work whose owner is not certain waits for staff."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from posixpath import basename

from grader.errors import InputError
from grader.gradebook.attempts import Attempt, HashedSubmission
from grader.gradebook.grades import Gradebook
from grader.gradebook.people import FILE, SERVICE, Identity, name_key
from grader.intake.archives import Unpacked
from grader.intake.submission import (
    Submission,
    Unreadable,
    clean_name,
    listed,
    safe_id,
    without_extensions,
)
from grader.lms.download import STUDENT_NUMBER, may_be_one_students, open_download
from grader.lms.identify import (
    FROM_ROSTER,
    LONG_NUMBER,
    Claim,
    Directory,
    Evidence,
    as_submitter,
    folded,
    settle_rivals,
    unused_id,
)
from grader.lms.model import PeopleSheet, Submitter, Upload
from grader.lms.roster import enrol
from grader.messages import Text, say

_SECTION = re.compile(r"(?i)(?:\b|_)sec(?:t|tion)?[\W_]*\w{1,3}\b|분반|[\da-z]반")


@dataclass
class Imported:
    count: int = 0
    """How many submissions the download held."""
    works: dict[str, str] = field(default_factory=dict)
    """The latest work that it held for each student, as `Attempt.work` names it."""
    listed: set[str] = field(default_factory=set)
    """The students on the roster that came with it."""
    went_back: list[str] = field(default_factory=list)
    """It has no times, and holds work of theirs that a later attempt had replaced."""
    renamed: list[str] = field(default_factory=list)
    """The waiting files that it discarded, since it holds the same work with an owner."""
    may_be_one_students: list[str] = field(default_factory=list)
    """The works of a small zip that was read as a class, though nothing shows that it is one."""


def import_download(
    book: Gradebook,
    path: Path,
    author: str,
    roster: PeopleSheet | None = None,
    pattern: str | None = None,
    leave_out: Path | None = None,
    origin: str = "",
) -> Imported:
    """All of it or none. A download that holds nothing new leaves no trace.

    `origin` tells it from other downloads, and is by default its path.
    """
    with book.database.transaction(durable=False):  # The download itself is still on disk.
        section = set(enrol(book.database, roster, author, book.assignment.name) if roster else ())
        run = _Import(book, author, clean_name(origin or str(path.resolve())), section)
        title = run.directory.title_words
        with open_download(path, pattern, leave_out, run.find_student, title) as submitters:
            imported = run.record(submitters, has_pattern=bool(pattern))
    if path.is_file() and may_be_one_students(origin or path.name, submitters):
        ids = [each.id for each in submitters]
        are_listed = book.people.roster and any(map(run.find_student, ids))
        imported.may_be_one_students = [] if are_listed else ids
    return imported


def waiting_files(book: Gradebook) -> dict[Identity, Text]:
    """Each with a line that names it, and says whose it may be."""
    if not (identities := book.attempts.waiting()):
        return {}
    directory, lines = _directory(book), {}
    for each in identities:
        maybe = directory.claim(as_submitter(book.database, each)).students
        why = say("gradebook.may_be" if maybe else "gradebook.matches_no_one", ids=listed(maybe))
        lines[each] = say("gradebook.unmatched", path=each.file, reason=why)
    return lines


def assign(book: Gradebook, identities: Sequence[Identity], owners: list[str], author: str) -> None:
    """Say whose some work is. From now on its account or its file's name is theirs too."""
    book.people.require_not_dropped(owners)
    book.check_group_size(owners)
    summary = say("acts.assigned", file=identities[0].file, owners=" + ".join(owners))
    with book.acting(author, "assign", summary) as act:
        for identity in identities:
            book.people.tie(act, identity.number, owners)


def movable_files(book: Gradebook) -> list[Identity]:
    """Those that staff may assign: all but uploads, whose owner is certain."""
    numbers, identities = book.attempts.identities(), book.people.identities
    return [identities[each] for each in numbers if identities[each].issuer != SERVICE]


def discard(book: Gradebook, identities: Sequence[Identity], author: str) -> None:
    """Take files off the waiting list. They are kept, and ignored when they are seen again."""
    files = ", ".join(each.file for each in identities)
    summary = say("acts.discarded", files=files)
    with book.acting(author, "discard", summary) as act:
        if not set(identities) <= set(book.attempts.waiting()):
            why = say("people.not_waiting", file=files)
            raise InputError(why, at_terminal="`grader waiting` lists what is.")
        people = book.people
        for identity in identities:
            people.discard(act, identity, book.assignment.name)


def _directory(book: Gradebook) -> Directory:
    return Directory(book.people, book.assignment.name, book.assignment.spec)


class _Import:
    """It goes by the people as they were when it began, so no match rests on another in it."""

    def __init__(self, book: Gradebook, author: str, origin: str, section: set[str]) -> None:
        self._book, self._author, self._origin, self._section = book, author, origin, section
        self._people, self._name = book.people, book.assignment.name
        self._imported = Imported(listed=set(section))
        self.directory = _directory(book)
        self._attempts: dict[int, list[Attempt]] = defaultdict(list)
        """By identity, from before this import."""
        for attempt in book.attempts.everyones():
            self._attempts[attempt.identity].append(attempt)
        self._earlier: dict[tuple[str, str], list[Identity]] = defaultdict(list)
        for each in self._people.identities.values():
            if each.issuer == FILE:
                self._earlier[FILE, each.label].append(each)
            elif each.assignment == self._name and each.origin != FROM_ROSTER:
                self._earlier[each.issuer, each.handle].append(each)
        self._doubts: dict[Submitter, str] = {}
        self._works: dict[Upload, str] = {}
        self._submissions: Counter[str] = Counter()
        """How many in this download count for each student."""

    @cached_property
    def _act(self) -> int:
        summary = say("acts.imported", file=Path(self._origin).name, count=self._imported.count)
        with self._book.acting(self._author, "import", summary) as act:
            self._book.database.insert("imports", (act, self._imported.count, False))
        return act

    def find_student(self, file_name: str) -> str | None:
        claim = self.directory.claim(Submitter(without_extensions(file_name)), self._section)
        return min(claim.students, default=None)

    def record(self, submitters: list[Submitter], *, has_pattern: bool) -> Imported:
        familiar, labels = self._familiar(submitters), Counter(map(_label, submitters))
        claims = {
            each: self._claim(each, familiar if labels[_label(each)] == 1 else set())
            for each in submitters
        }
        claims = _join_files(settle_rivals(claims))
        self._imported.count = len(claims)
        known = {each: identity for each in claims if (identity := self._same_as_before(each))}
        owners = {each: self._owners(claims[each], known.get(each)) for each in claims}
        # Work that had no owner before is checked against what its new owners already have.
        doubtful = self._maybe_another_section(claims, owners, familiar)
        for each in claims:
            is_unowned = not (each in known and self._is_settled(known[each]))
            if is_unowned and (each in doubtful or self._takes_over(each, owners[each])):
                owners[each] = []
        if not self._people.roster:
            strangers = [
                each
                for each in claims
                if not (each in known or owners[each] or self._partners_in(each))
                and (each.lms or each.is_named_by_pattern or not has_pattern)
            ]
            doubtful |= {each for each in strangers if len(claims[each].students) > 1}
            owners |= self._name_strangers(strangers, owners, doubtful)
        self._submissions.update(each for own in owners.values() for each in self._groups_of(own))
        for submitter, claim in claims.items():
            if submitter.lms and submitter.name and claim.evidence == Evidence.NUMBER:
                self._doubts[submitter] = "gradebook.tied_by_number"
            self._record(submitter, known.get(submitter), owners[submitter])
        self._form_groups(owners)
        self._discard_renamed({each.number for each in known.values()})
        return self._imported

    def _discard_renamed(self, still_there: set[int]) -> None:
        """A waiting file that has come in again, under a name that tells whose it is."""
        owned = (own for number, own in self._attempts.items() if self._people.owners.get(number))
        newly_owned = set(self._imported.works.values()) - {
            each.work for own in owned for each in own
        }
        for identity in self._book.attempts.waiting():
            works = {each.work for each in self._attempts[identity.number]}
            is_gone = identity.issuer == FILE and identity.number not in still_there
            if is_gone and works and works <= newly_owned:
                self._people.discard(self._act, identity, self._name)
                self._imported.renamed.append(identity.file)

    def _familiar(self, submitters: list[Submitter]) -> set[str]:
        """The students whose earlier files came with mostly the same names as in this download.

        It is probably their section's, so a file with a name of theirs is no namesake's.
        """
        downloads = defaultdict(list)
        query = "SELECT DISTINCT act, identity FROM attempts WHERE act NOT IN undone"
        for act, number in self._book.database.run(query):
            if (identity := self._people.identities[number]).issuer == FILE:
                downloads[act].append(identity)
        names, familiar = {each.id for each in submitters}, set[str]()
        # Later ones overrule earlier ones, so the largest of this assignment comes last.
        by_size = sorted(downloads.values(), key=len)
        for files in sorted(by_size, key=lambda files: files[0].assignment == self._name):
            students = self._people.owners_of(each.number for each in files)
            is_alike = 2 * sum(each.handle in names for each in files) > min(len(files), len(names))
            familiar = familiar | students if is_alike else familiar - students
        return familiar

    def _claim(self, submitter: Submitter, familiar: set[str]) -> Claim:
        claim, owners = self.directory.claim(submitter, self._section), self._people.owners
        if self._people.roster or submitter.lms:
            return claim
        has_id = submitter.is_named_by_pattern or LONG_NUMBER.fullmatch(submitter.id)
        if ids := self._partners_in(submitter) or (has_id and {safe_id(submitter.id)}):
            return claim if claim.owners else Claim(frozenset(ids), Evidence.NUMBER)
        # With no roster, the same name among the same classmates is the same student. Only a file
        # from the same folder is sure enough to replace their work.
        namesakes = self._earlier[FILE, _label(submitter)]
        earlier = [each for each in namesakes if familiar.intersection(owners[each.number])]
        if any(self._attempts_of(owners[each.number]) for each in earlier):
            earlier = [each for each in earlier if each.origin == self._origin]
        found = {frozenset(owners[each.number]) for each in earlier}
        return Claim(found.pop(), Evidence.ACCOUNT) if len(found) == 1 else claim

    def _partners_in(self, submitter: Submitter) -> set[str]:
        """The student numbers in a plain file's name, if they are enough for a group."""
        numbers = set(STUDENT_NUMBER.findall("" if submitter.lms else submitter.id))
        return numbers if 1 < len(numbers) <= self._book.assignment.spec.max_group else set()

    def _same_as_before(self, submitter: Submitter) -> Identity | None:
        """The identity of this account or, for a plain file, of these bytes under this name."""
        if submitter.lms:
            candidates = self._earlier[submitter.lms.name, submitter.id]
            if candidates and candidates[-1].number not in self._people.discarded:
                return candidates[-1]
        else:
            # A gradebook in format 1 has no labels, and knew a file by its name without extensions.
            names = {_label(submitter), *map(without_extensions, submitter.sources)}
            candidates = [each for name in sorted(names) for each in self._earlier[FILE, name]]
        for identity in reversed(candidates):
            if any(each.work == self._work(submitter) for each in self._attempts[identity.number]):
                return identity
        return None

    def _work(self, submitter: Submitter) -> str:
        """The checksum of their latest upload."""
        if (upload := submitter.attempts[-1]) not in self._works:
            self._works[upload] = HashedSubmission(upload.read()).work
        return self._works[upload]

    def _is_settled(self, known: Identity) -> bool:
        return bool(self._people.owners[known.number]) or known.number in self._people.discarded

    def _is_listed(self, students: list[str]) -> bool:
        return any(student in self._people.roster for student in students)

    def _attempts_of(self, students: Iterable[str]) -> set[Attempt]:
        own = (each for student in students for each in self._people.identities_of(student))
        return {attempt for each in own for attempt in self._attempts.get(each.number, ())}

    def _groups_of(self, students: list[str]) -> set[str]:
        return self._people.groups_of(students, self._name)

    def _owners(self, claim: Claim, known: Identity | None) -> list[str]:
        """Work that is known keeps its owner, unless this download shows better."""
        if known is None or not self._is_settled(known):
            return claim.owners
        before = self._people.owners[known.number]
        if known.number in self._people.assigned or not before:
            return before
        is_numbered = claim.evidence >= Evidence.NUMBER
        is_elsewhere = bool(self._section) and self._section.isdisjoint(before)
        if self._is_listed(claim.owners):
            moves = is_numbered or is_elsewhere or not self._is_listed(before)
            return claim.owners if moves else before
        if self._is_listed(before):
            return before
        if is_elsewhere:  # Its owner is not on the download's roster. It waits, unless marked.
            return before if any(map(self._book.markings, before)) else []
        return claim.owners if is_numbered else before

    def _takes_over(self, submitter: Submitter, owners: list[str]) -> bool:
        """It names several students, and would replace what one of them did without the rest."""
        if submitter.lms or len(owners) < 2:
            return False
        for student in owners:
            attempts = self._attempts_of([student])
            sharers = (self._people.owners[each.identity] for each in attempts)
            is_with_them = set(owners) <= self._groups_of([student]).union(*sharers)
            is_same_work = any(each.work == self._work(submitter) for each in attempts)
            if attempts and not (is_with_them or is_same_work):
                return True
        return False

    def _maybe_another_section(
        self, claims: dict[Submitter, Claim], owners: dict[Submitter, list[str]], familiar: set[str]
    ) -> set[Submitter]:
        """A known name among strangers, or in another section's folder, may be another `kim.py`."""
        known = [ids for ids in owners.values() if self._is_listed(ids) or self._attempts_of(ids)]

        def is_doubtful(own: list[str]) -> bool:
            identities = (self._people.identities[each.identity] for each in self._attempts_of(own))
            origins = {each.origin for each in identities}
            is_same_section = self._origin in origins and familiar.intersection(own)
            if not origins or "" in origins or is_same_section or self._section & set(own):
                return False
            are_sections = (_are_two_sections(self._origin, each) for each in origins)
            return 2 * len(known) <= len(owners) or all(are_sections)

        by_name = (each for each in claims if claims[each].evidence == Evidence.NAME)
        return {each for each in by_name if not each.lms and is_doubtful(owners[each])}

    def _name_strangers(
        self,
        strangers: list[Submitter],
        owners: dict[Submitter, list[str]],
        doubtful: set[Submitter],
    ) -> dict[Submitter, list[str]]:
        """With no roster, a student is called what their file or their account is."""
        existing = {folded(each): each for each in self._people.everyone()}
        in_download = {folded(student) for own in owners.values() for student in own}
        uses = Counter(folded(safe_id(each.id)) for each in strangers)
        taken, named = in_download | existing.keys(), {}
        for submitter in strangers:
            key, wanted = folded(safe_id(submitter.id)), submitter.id
            if uses[key] > 1 or key in in_download:
                self._doubts[submitter] = "gradebook.same_id"
                wanted = submitter.id if submitter.lms else submitter.sources[0]
                key = folded(safe_id(wanted))
            student = None if key in in_download else existing.get(key)
            if submitter in doubtful:
                self._doubts[submitter], student = "gradebook.other_section", None
            names = {name_key(submitter.name), name_key(self._people.name(student or ""))} - {""}
            if not student or len(names) > 1:
                student = unused_id(wanted, taken)
            named[submitter] = [student]
            in_download.add(folded(student))
        return named

    def _record(self, submitter: Submitter, known: Identity | None, owners: list[str]) -> None:
        people, attempts = self._people, self._book.attempts
        number = known.number if known else None
        if number and (before := people.owners[number]) != owners:
            if len(before) == len(owners) == 1 and before[0] not in people.roster:
                people.merge(self._act, {before[0]: owners[0]})
            people.tie(self._act, number, owners)
        earlier = self._earlier_attempts(number, owners)
        for upload in submitter.attempts:
            time, revision, hashed = upload.submitted_at, submitter.revision, None
            if not (work := self._works.get(upload)):
                work = (hashed := HashedSubmission(upload.read())).work
            if not submitter.lms and (original := self._original_of(upload, earlier)):
                work = original.work
            self._imported.works |= dict.fromkeys(owners, work)
            if not attempts.is_new(earlier, work, time, revision):
                continue
            if not (time or revision) and any(each.work == work for each in earlier):
                # If the download holds two works of one student, each run would swap them.
                if any(self._submissions[each] > 1 for each in self._groups_of(owners)):
                    continue
                self._imported.went_back += owners
            number = number or people.add_identity(self._identity(submitter), owners)
            hashed = hashed or HashedSubmission(upload.read())
            earlier.append(attempts.record(number, hashed, act=self._act, revision=revision))
        if submitter.lms and not number:  # The work is known from elsewhere. The account is new.
            people.add_identity(self._identity(submitter), owners)

    def _original_of(self, upload: Upload, earlier: list[Attempt]) -> Attempt | None:
        """The attempt with a time that this is a copy of, perhaps unzipped or zipped anew."""
        if not (timed := [each for each in reversed(earlier) if each.submitted_at]):
            return None
        copy, read = _contents(upload.read()), self._book.attempts.read
        return next((each for each in timed if copy and _contents(read(each)) == copy), None)

    def _earlier_attempts(self, identity: int | None, owners: list[str]) -> list[Attempt]:
        """Those of the identity, and those that all of its owners already share, oldest first."""
        theirs = [self._attempts_of(self._groups_of([student])) for student in owners]
        shared = set.intersection(*theirs) if theirs else set()
        return sorted(shared.union(self._attempts[identity or 0]), key=lambda each: each.number)

    def _identity(self, submitter: Submitter) -> Identity:
        issuer = submitter.lms.name if submitter.lms else FILE
        about = submitter.name, self._name, _label(submitter), self._origin
        return Identity(issuer, submitter.id, *about, self._doubts.get(submitter, ""))

    def _form_groups(self, owners: dict[Submitter, list[str]]) -> None:
        """One member hands in through the LMS, with everyone's id in the file's name."""
        if (most := self._book.assignment.spec.max_group) == 1:
            return
        named = {
            own[0]: frozenset(own).union(*self.directory.named_in_uploads(submitter))
            for submitter, own in owners.items()
            if submitter.lms and len(own) == 1
        }
        # Staff may have grouped or parted them already, and that stands.
        query = "SELECT identity FROM decisions WHERE kind = 'group' AND assignment = ?"
        identities = self._book.database.column(f"{query} AND act NOT IN undone", self._name)
        decided = self._people.owners_of(identities)
        groups = set(named.values())
        memberships = Counter(student for group in groups for student in group)

        def is_free(student: str) -> bool:
            works_alone = student not in named and self._attempts_of([student])
            return memberships[student] == 1 and student not in decided and not works_alone

        for members in sorted(map(sorted, groups)):
            if 1 < len(members) <= most and all(map(is_free, members)):
                self._people.put_together(self._act, members, self._name, " + ".join(members))


def _join_files(claims: dict[Submitter, Claim]) -> dict[Submitter, Claim]:
    """The loose files and folders that carry one student's number are one submission."""
    first: dict[object, Submitter] = {}
    for submitter, claim in claims.items():
        key = claim.students if claim.owners and not submitter.lms else submitter
        if (kept := first.setdefault(key, submitter)) is not submitter:
            kept.attempts[0].files += submitter.attempts[0].files
            kept.sources += submitter.sources
    return {submitter: claims[submitter] for submitter in first.values()}


def _are_two_sections(one: str, other: str) -> bool:
    """Both paths are named like sections in the steps where they differ."""
    first, second = set(Path(one).parts), set(Path(other).parts)
    return all(any(map(_SECTION.search, steps)) for steps in (first - second, second - first))


def _contents(submission: Submission) -> list[tuple[str, bytes]]:
    """Its files by name, wherever they lie in folders and zips. Empty if they cannot be read."""
    unpacked = Unpacked()
    try:
        unpacked.add(sorted(submission.files.items()))
    except Unreadable:
        return []
    files = [(basename(path), data) for path, data in unpacked.files.items()]
    return sorted(files) if files[1:] else [("", data) for _, data in files]


def _label(submitter: Submitter) -> str:
    return submitter.feedback_folder or ", ".join(sorted(set(submitter.sources)))
