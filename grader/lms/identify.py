"""Tying what was handed in to the people on the roster, without ever guessing."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from grader.gradebook.people import Person, Roster
from grader.intake.submission import listed, without_extensions
from grader.lms.files import Submitter
from grader.lms.roster import name_key
from grader.messages import Text, say

# Hangul ends a token, as in 20260001김민수. A Latin letter does not: kim2 is not kim.
TOKEN = re.compile(r"[가-힣]+|[^\W_가-힣]+")
MAX_TOKENS = 8
LONG_NUMBER = re.compile(r"\d{5,}")


class Evidence(IntEnum):
    NAME = 1
    NUMBER = 2
    NUMBER_AND_NAME = 3
    ACCOUNT = 4


@dataclass
class Claim:
    people: set[Person]
    evidence: Evidence


class Directory:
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

    def claim(self, student: Submitter) -> Claim:
        if student.lms == "blackboard":
            if people := self._called(student.lms_id):
                return Claim(people, Evidence.ACCOUNT)
        elif student.lms and student.lms_id in self.accounts:
            return Claim(self.accounts[student.lms_id], Evidence.ACCOUNT)
        if not student.lms:
            return self._by_file_name(student)
        uploads = [entry.path for attempt in student.attempts for entry in attempt.entries]
        texts = [student.name, student.lms_id, *map(without_extensions, uploads)]
        # The 1 in "hw 1" is no student's number here, where files need not bear one.
        numbered = {each for text in texts for each in self._ids_in(text) if len(each.id) > 3}
        named = {each for key in _spellings(student.name) for each in self.names.get(key, ())}
        claim = _weigh(numbered, named)
        if student.lms != "blackboard":  # Whoever has another account is someone else.
            claim.people = {each for each in claim.people if not each.lms_id}
        return claim

    def _by_file_name(self, student: Submitter) -> Claim:
        numbered = self._called(student.id) or self._ids_in(student.id)
        text = f"{student.id} {student.name}"
        named = {
            person
            for _, run in _runs(text)
            for person in self.names.get(name_key("".join(run)), ())
        }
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


def match_roster(
    students: list[Submitter], roster: Roster
) -> tuple[dict[Person, list[Submitter]], dict[Submitter, Text]]:
    """Whose each submission is, and why the others are nobody's."""
    directory = Directory(roster)
    claimants: dict[Person, list[tuple[Submitter, Evidence]]] = defaultdict(list)
    reasons = {}
    for student in students:
        claim = directory.claim(student)
        if len(claim.people) == 1:
            claimants[next(iter(claim.people))].append((student, claim.evidence))
        elif claim.people:
            ids = listed(person.id for person in claim.people)
            reasons[student] = say("intake.matches_several", ids=ids)
        else:
            reasons[student] = say("intake.matches_no_one")
    matched = {}
    for person, claims in claimants.items():
        owners = _owners(claims)
        if owners:
            matched[person] = owners
        for student, evidence in claims:
            if student not in owners:
                reasons[student] = say("intake.contested", id=listed([person.id]))
            elif student.lms and student.name and person.name and evidence == Evidence.NUMBER:
                student.attention.append(say("intake.tied_by_number", name=student.name))
    return matched, reasons


def _owners(claims: list[tuple[Submitter, Evidence]]) -> list[Submitter]:
    """Files that bear one number are one student's. Two accounts or namesakes never are."""
    if not any(student.lms for student, _ in claims):
        numbered = [student for student, evidence in claims if evidence >= Evidence.NUMBER]
        if numbered:
            return numbered
    # An LMS vouches for its user's name, but anyone can type a classmate's number.
    best = max(evidence for _, evidence in claims)
    leaders = [student for student, evidence in claims if evidence == best]
    return leaders if len(claims) == 1 or (len(leaders) == 1 and best > Evidence.NUMBER) else []


def _weigh(numbered: set[Person], named: set[Person]) -> Claim:
    if numbered & named:
        return Claim(numbered, Evidence.NUMBER_AND_NAME)
    return Claim(numbered | named, Evidence.NUMBER if numbered else Evidence.NAME)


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
