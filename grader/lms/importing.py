"""Bring a download into the gradebook. Work whose owner is not certain waits for staff."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from grader.errors import InputError
from grader.gradebook.attempts import Attempt, HashedSubmission
from grader.gradebook.grades import Gradebook
from grader.gradebook.history import acting
from grader.gradebook.people import FILE, Identity
from grader.intake.submission import clean_name, safe_id, without_extensions
from grader.lms.download import MAX_WORKS_UNDER_ONE_NUMBER, is_named_as_class, open_download
from grader.lms.enrol import as_submitter, enrol, folded, unused_id
from grader.lms.files import PeopleSheet, Submitter, Upload, name_key
from grader.lms.identify import FROM_ROSTER, LONG_NUMBER, Claim, Directory, Evidence, settle_rivals
from grader.messages import Text, say

_SECTION = re.compile(r"(?i)(?:\b|_)sec(?:t|tion)?[\W_]*\w{1,3}\b|분반|\d반")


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
    may_be_one_students: list[str] = field(default_factory=list)
    """The works of a small zip that was read as a class, though nothing shows that it is one."""


@dataclass
class WaitingFile:
    identity: Identity
    reason: Text

    @property
    def text(self) -> Text:
        path = self.identity.label or self.identity.handle
        return say("gradebook.unmatched", path=path, reason=self.reason)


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
        section = set(enrol(book.database, roster, author, book.assignment.name)) if roster else ()
        run = _Import(book, author, clean_name(origin or str(path.resolve())), section)
        title = run.directory.title_words
        with open_download(path, pattern, leave_out, run.find_student, title) as submitters:
            imported = run.record(submitters, has_pattern=bool(pattern))
    if path.is_file() and 1 < len(submitters) <= MAX_WORKS_UNDER_ONE_NUMBER:
        is_class = is_named_as_class(origin or path.name) or any(map(run.is_someone, submitters))
        imported.may_be_one_students = [] if is_class else [each.id for each in submitters]
    return imported


def waiting_files(book: Gradebook) -> list[WaitingFile]:
    if not (identities := book.attempts.waiting()):
        return []
    directory = _directory(book)
    return [
        WaitingFile(each, directory.claim(as_submitter(book.database, each)).why_nobodys)
        for each in identities
    ]


def assign(book: Gradebook, identities: Sequence[Identity], owners: list[str], author: str) -> None:
    """Say whose some work is. From now on its account or its file's name is theirs too."""
    if len(owners) > (most := book.assignment.spec.max_group):
        raise InputError(f"At most {most} may share this. Set max_group in its assignment.toml.")
    summary = f"{identities[0].label or identities[0].handle} is {' + '.join(owners)}'s"
    with acting(book.database, author, "assign", book.assignment.name, summary) as act:
        for identity in identities:
            book.people.tie(act, identity.number, owners)


def discard(book: Gradebook, identities: Sequence[Identity], author: str) -> None:
    """Take files off the waiting list. They are kept, and ignored when they are seen again."""
    summary = "Discarded " + ", ".join(each.label or each.handle for each in identities)
    with acting(book.database, author, "discard", book.assignment.name, summary) as act:
        for identity in identities:
            row = None, act, identity.number, book.assignment.name, "discard", "yes"
            book.database.insert("decisions", row)


def _directory(book: Gradebook) -> Directory:
    return Directory(book.people, book.assignment.name, book.assignment.spec)


class _Import:
    """It goes by the people as they were when it began, so its own guesses prove nothing."""

    def __init__(self, book: Gradebook, author: str, origin: str, section: Collection[str]) -> None:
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
            if each.assignment == self._name and each.origin != FROM_ROSTER:
                name = each.label if each.issuer == FILE else each.handle
                self._earlier[each.issuer, name].append(each)
        self._doubts: dict[Submitter, str] = {}
        self._works: dict[Upload, str] = {}
        self._submissions: Counter[str] = Counter()
        """How many in this download count for each student."""

    @cached_property
    def _act(self) -> int:
        summary = f"{Path(self._origin).name}: {self._imported.count} submissions"
        with acting(self._book.database, self._author, "import", self._name, summary) as act:
            self._book.database.insert("imports", (act, self._imported.count, False))
        return act

    def find_student(self, file_name: str) -> str | None:
        claim = self.directory.claim(Submitter(without_extensions(file_name)), self._section)
        return min(claim.students, default=None)

    def is_someone(self, submitter: Submitter) -> bool:
        """An LMS, a pattern, a student number or the roster shows that it is a student's."""
        has_id = submitter.lms or submitter.is_named_by_pattern or LONG_NUMBER.search(submitter.id)
        return bool(has_id or (self._people.roster and self.find_student(submitter.id)))

    def record(self, submitters: list[Submitter], *, has_pattern: bool) -> Imported:
        labels = Counter(map(_label, submitters))
        claims = {each: self._claim(each, labels[_label(each)] == 1) for each in submitters}
        claims = _join_files(settle_rivals(claims))
        self._imported.count = len(claims)
        known = {each: identity for each in claims if (identity := self._same_as_before(each))}
        owners = {each: self._owners(claims[each], known.get(each)) for each in claims}
        # Work that had no owner before is checked against what its new owners already have.
        fresh = [each for each in claims if not (each in known and self._is_settled(known[each]))]
        doubtful = self._maybe_another_section(fresh, claims, owners)
        for submitter in fresh:
            if submitter in doubtful or self._takes_over(submitter, owners[submitter]):
                owners[submitter] = []
        if not self._people.roster:
            strangers = [each for each in claims if each not in known and not owners[each]]
            if has_pattern:
                strangers = [each for each in strangers if each.lms or each.is_named_by_pattern]
            doubtful |= {each for each in strangers if len(claims[each].students) > 1}
            owners |= self._name_strangers(strangers, owners, doubtful)
        self._submissions.update(
            each for own in owners.values() for each in self._with_partners(own)
        )
        for submitter, claim in claims.items():
            if submitter.lms and submitter.name and claim.evidence == Evidence.NUMBER:
                self._doubts[submitter] = "gradebook.tied_by_number"
            self._record(submitter, known.get(submitter), owners[submitter])
        self._form_groups(owners)
        return self._imported

    def _claim(self, submitter: Submitter, is_name_unique: bool) -> Claim:
        claim = self.directory.claim(submitter, self._section)
        if self._people.roster or submitter.lms:
            return claim
        if submitter.is_named_by_pattern or LONG_NUMBER.fullmatch(submitter.id):
            by_id = Claim(frozenset([safe_id(submitter.id)]), Evidence.NUMBER)
            return claim if claim.owners else by_id
        # With no roster, the same name in the same folder is the same student as last time.
        for identity in reversed(self._earlier[FILE, _label(submitter)] if is_name_unique else []):
            if identity.origin == self._origin and (owners := self._people.owners[identity.number]):
                return Claim(frozenset(owners), Evidence.ACCOUNT)
        return claim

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

    def _is_settled(self, identity: Identity) -> bool:
        return (
            bool(self._people.owners[identity.number]) or identity.number in self._people.discarded
        )

    def _is_listed(self, students: list[str]) -> bool:
        return any(student in self._people.roster for student in students)

    def _attempts_of(self, student: str) -> list[Attempt]:
        own = self._people.identities_of(student)
        return [attempt for each in own for attempt in self._attempts.get(each.number, ())]

    def _owners(self, claim: Claim, known: Identity | None) -> list[str]:
        """Work that is known keeps its owner, unless this download shows better."""
        if known is None or not self._is_settled(known):
            return claim.owners
        before = self._people.owners[known.number]
        if known.number in self._people.assigned or not before:
            return before
        is_numbered = claim.evidence >= Evidence.NUMBER
        is_elsewhere = bool(self._section) and not any(each in self._section for each in before)
        if self._is_listed(before):
            moves = self._is_listed(claim.owners) and (is_numbered or is_elsewhere)
            return claim.owners if moves else before
        if self._is_listed(claim.owners):
            return claim.owners
        if is_elsewhere:  # The download's roster has no place for it. Marked work stays, flagged.
            return before if any(map(self._book.markings, before)) else []
        return claim.owners if is_numbered else before

    def _takes_over(self, submitter: Submitter, owners: list[str]) -> bool:
        """It names several students, and would replace what one of them did without the rest."""
        if submitter.lms or len(owners) < 2:
            return False
        for student in owners:
            attempts = self._attempts_of(student)
            partners = self._people.group_of(student, self._name)
            sharers = (self._people.owners[each.identity] for each in attempts)
            is_with_them = set(owners) <= set(partners).union(*sharers)
            is_same_work = any(each.work == self._work(submitter) for each in attempts)
            if attempts and not (is_with_them or is_same_work):
                return True
        return False

    def _maybe_another_section(
        self,
        fresh: list[Submitter],
        claims: dict[Submitter, Claim],
        owners: dict[Submitter, list[str]],
    ) -> set[Submitter]:
        """A known name among strangers, from another folder, may be another student's `kim.py`."""
        origins = {each: self._earlier_origins(owners[each]) for each in claims}
        familiar = sum(bool(origins[each]) or self._is_listed(owners[each]) for each in claims)
        are_others_strangers = 2 * (familiar - 1) < len(claims) - 1

        def is_doubtful(submitter: Submitter) -> bool:
            if submitter.lms or claims[submitter].evidence != Evidence.NAME:
                return False
            if any(each in self._section for each in owners[submitter]):
                return False
            earlier = origins[submitter]
            if not earlier or earlier & {self._origin, ""}:
                return False
            names = (Path(each).name for each in (self._origin, *earlier))
            return are_others_strangers or all(map(_SECTION.search, names))

        return set(filter(is_doubtful, fresh))

    def _earlier_origins(self, students: list[str]) -> set[str]:
        attempts = (each for student in students for each in self._attempts_of(student))
        return {self._people.identities[each.identity].origin for each in attempts}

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
                self._doubts[submitter] = "gradebook.other_section"
            if not student or submitter in doubtful or self._has_other_name(student, submitter):
                student = unused_id(wanted, taken)
            named[submitter] = [student]
            in_download.add(folded(student))
        return named

    def _has_other_name(self, student: str, submitter: Submitter) -> bool:
        known = self._people.name(student)
        return bool(known and submitter.name) and name_key(known) != name_key(submitter.name)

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
            self._imported.works |= dict.fromkeys(owners, work)
            if not attempts.is_new(earlier, work, time, revision):
                continue
            if not (time or revision) and any(each.work == work for each in earlier):
                # Two works of one student that lie side by side must not take turns at each run.
                if any(self._submissions[each] > 1 for each in self._with_partners(owners)):
                    continue
                self._imported.went_back += owners
            number = number or people.add_identity(self._identity(submitter), owners)
            hashed = hashed or HashedSubmission(upload.read())
            earlier.append(attempts.record(number, hashed, act=self._act, revision=revision))
        if submitter.lms and not number:  # Its work came another way, but the account is news.
            people.add_identity(self._identity(submitter), owners)

    def _with_partners(self, students: list[str]) -> set[str]:
        return {each for student in students for each in self._people.group_of(student, self._name)}

    def _earlier_attempts(self, identity: int | None, owners: list[str]) -> list[Attempt]:
        """Those of the identity, and those that all of its owners already share, oldest first."""
        theirs = [
            {
                each
                for member in self._with_partners([student])
                for each in self._attempts_of(member)
            }
            for student in owners
        ]
        shared = set.intersection(*theirs) if theirs else set()
        return sorted(
            shared.union(self._attempts.get(identity or 0, ())), key=lambda each: each.number
        )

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
        rows = self._book.database.run(f"{query} AND act NOT IN undone", self._name)
        decided = {student for (each,) in rows for student in self._people.owners[each]}
        groups = set(named.values())
        memberships = Counter(student for group in groups for student in group)

        def is_free(student: str) -> bool:
            works_alone = student not in named and self._attempts_of(student)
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


def _label(submitter: Submitter) -> str:
    return submitter.feedback_folder or ", ".join(sorted(set(submitter.sources)))
