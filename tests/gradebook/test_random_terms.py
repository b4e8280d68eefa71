"""Play random terms against a model that knows whose each work and mark truly is.

No work or mark may be lost or reach another person, and undoing an act restores what was there.
For a longer run: python -m tests.gradebook.test_random_terms FIRST_SEED LAST_SEED
"""

import random
import sys
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import pytest

from grader.assignment import load_assignment
from grader.gradebook.attempts import HashedSubmission
from grader.gradebook.database import Database
from grader.gradebook.grades import Gradebook
from grader.gradebook.invitations import Invitations
from grader.gradebook.people import People
from grader.intake.submission import Submission
from grader.lms.importing import assign, import_download
from grader.lms.roster import enrol, read_roster
from tests.classes import SPEC, TEN, TESTS, write

ASSIGNMENTS = ("sums", "more")
NAMES = ["Ann Lee", "Bo Park", "Kim Min", "Kim Min Su", "홍길동", "Sam Twin", "Sam Twin"]
STEPS = 30


@dataclass(frozen=True)
class Person:
    index: int
    name: str

    @property
    def number(self):
        return str(20265001 + self.index)

    @property
    def canvas(self):
        return str(4801 + self.index)

    def moodle(self, assignment):
        return str(7001 + 100 * ASSIGNMENTS.index(assignment) + self.index)


CLASS = [Person(index, name) for index, name in enumerate(NAMES)]
NUMBERED = {person.number: person for person in CLASS}
TWINS = CLASS[-2:]


@dataclass
class Fact:
    """A work or a mark, which its text identifies."""

    person: Person
    assignment: str
    acts: set[int]
    """It counts while any of these stands. 0 is for an upload."""


class Term:
    def __init__(self, course, database, seed):
        self.course, self.database, self.chance = course, database, random.Random(seed)
        self.books = [Gradebook(database, load_assignment(course, name)) for name in ASSIGNMENTS]
        self.works, self.marks, self.downloads, self.log = {}, {}, [], []
        self.uploads, self.settled = 9000, set()

    @property
    def people(self):
        return People.of(self.database)

    def play(self):
        moves = [self.download] * 4 + [self.roster, self.mark, self.undo] * 2
        moves += [self.download_again, self.upload, self.assign, self.drop, self.group]
        for _ in range(STEPS):
            move, book = self.chance.choice(moves), self.chance.choice(self.books)
            self.log.append(f"{move.__name__} {book.assignment.name}")
            before, first_act = self.view(), self.last_act() + 1
            move(book)
            settled = self.check()
            if move != self.undo:
                assert self.settled <= settled, f"{self.settled - settled} left their students"
            self.settled = settled
            acts = range(first_act, self.last_act() + 1)
            if acts and move != self.upload and self.chance.random() < 0.3:
                self.check_undoing(acts, before)

    # What staff and students do.

    def roster(self, book):
        sheet = self.sheet(self.chance.choice(["plain", "canvas", "moodle"]), book, [])
        enrol(self.database, sheet, "ta", book.assignment.name)

    def download(self, book):
        kind = self.chance.choice(["plain", "canvas", "moodle"])
        senders = self.chance.sample(CLASS, self.chance.randint(2, 5))
        files = {}
        for person in senders:
            text = self.new_work(person, book)
            files[self.file_name(kind, person, book)] = text
        path = write(Path(tempfile.mkdtemp(dir=self.course)), files)
        sheet = self.sheet(kind, book, senders) if self.chance.random() < 0.4 else None
        self.downloads.append((book, path, files))
        self.take_in(book, path, files, sheet)

    def download_again(self, _):
        if self.downloads:
            self.take_in(*self.chance.choice(self.downloads))

    def upload(self, book):
        if students := sorted(self.people.roster.keys() - self.people.dropped):
            student, invitations = self.chance.choice(students), Invitations(self.database)
            link = invitations.with_token(invitations.add([student], "ta")[student])
            text = self.new_work(NUMBERED[student], book)
            submission = Submission(student, {"hw.py": text.encode()}, datetime.now(UTC))
            book.attempts.record(link.identity, HashedSubmission(submission))
            self.works[text].acts.add(0)
            self.log.append(f"  {student}")

    def mark(self, book):
        if known := [(id, who) for id in book.students() if (who := self.person_called(id))]:
            (student, person), reason = self.chance.choice(known), f"mark {len(self.marks)}"
            book.mark([student], book.exercise("half"), self.chance.randint(0, 4), reason, "ta")
            self.marks[reason] = Fact(person, book.assignment.name, {self.last_act()})
            self.log.append(f"  {student}: {reason}")

    def assign(self, book):
        if waiting := book.attempts.waiting():
            identity = self.chance.choice(waiting)
            person = self.works[self.text(book, book.attempts.through([identity.number])[0])].person
            if person.number in self.people.roster.keys() - self.people.dropped:
                assign(book, [identity], [person.number], "ta")
                self.log.append(f"  {identity.label} to {person.number}")

    def drop(self, book):
        if students := sorted(self.people.roster):
            student = self.chance.choice(students)
            self.people.set_dropped(student, student not in self.people.dropped, "ta")

    def group(self, book):
        if len(students := sorted(self.people.roster)) > 1:
            group = self.chance.sample(students, self.chance.randint(1, 2))
            book.set_groups([group], "ta")
            self.log.append(f"  {group}")

    def undo(self, _):
        if acts := [act for act in self.database.acts() if not act.is_undone]:
            act = self.database.undo(self.chance.choice(acts).number, "ta")
            self.log.append(f"  {act.number} {act.kind} {act.summary}")

    # The files that they do it with.

    def new_work(self, person, book):
        text = f"# work {len(self.works)}\n"
        self.works[text] = Fact(person, book.assignment.name, set())
        return text

    def file_name(self, kind, person, book):
        self.uploads += 1
        if kind == "canvas":
            name = "".join(reversed(person.name.lower().split()))
            return f"{name}_{person.canvas}_{self.uploads}_hw.py"
        if kind == "moodle":
            return f"{person.name}_{person.moodle(book.assignment.name)}_assignsubmission_file/a.py"
        names = [person.number, f"{person.number}_{person.name}", f"Untitled{self.uploads}"]
        # Nobody could tell namesakes' files apart. The gradebook can know that only from a roster.
        if person not in TWINS or (person == TWINS[0] and self.knows_both_twins()):
            names.append(person.name)
        return f"{self.chance.choice(names)}.py"

    def knows_both_twins(self):
        return all(each.number in self.people.roster for each in TWINS)

    def sheet(self, kind, book, senders):
        """A section's roster. One that lists a namesake lists both, or a name would mislead."""
        listed = {*senders, *self.chance.sample(CLASS, self.chance.randint(2, len(CLASS)))}
        listed |= set(TWINS) if listed & set(TWINS) else set()
        header, row = {
            "plain": ("Student ID,Name", "{0.number},{0.name}"),
            "canvas": ("Student,ID,SIS User ID,Section", "{0.name},{0.canvas},{0.number},A"),
            "moodle": ("Identifier,Full name,ID number", "Participant {1},{0.name},{0.number}"),
        }[kind]
        name = book.assignment.name
        rows = [row.format(each, each.moodle(name)) for each in CLASS if each in listed]
        self.log.append(f"  roster {rows}")
        return read_roster(write(self.course, {"r.csv": "\n".join([header, *rows])}) / "r.csv")

    def take_in(self, book, path, files, sheet=None):
        self.log.append(f"  {book.assignment.name} {files}")
        import_download(book, path, "ta", sheet)
        # Work that is seen again may or may not get another attempt, so the gradebook is asked.
        recorded = [(self.text(book, each), each.act) for each in book.attempts.everyones()]
        assert {text for text, _ in recorded} >= set(files.values()), "Work was not taken in"
        for text, act in recorded:
            self.works[text].acts.add(act)

    # What must hold.

    def check(self):
        """Returns the works and marks that are with a student under their true number."""
        people, undone, settled = self.people, self.undone(), set()
        owned = {student: set() for student in people.everyone()}
        for book in self.books:
            name, found = book.assignment.name, set()
            for identity in book.attempts.waiting():
                found |= {
                    self.text(book, each) for each in book.attempts.through([identity.number])
                }
            # A mark stays with its work while that is nobody's.
            query = "SELECT identity, reason FROM marks WHERE assignment = ?"
            found |= {
                text for each, text in self.database.run(query, name) if not people.owners[each]
            }
            for student in owned:
                attempts, marks = book.attempts.of(student), book.markings(student)
                own = [each for each in attempts if student in people.owners[each.identity]]
                texts = {self.text(book, each) for each in own} | {each.reason for each in marks}
                owned[student] |= {(self.works | self.marks)[text].person for text in texts}
                found |= texts
                settled |= texts if student in NUMBERED else set()
                assert not texts or student in book.students() or student in people.dropped
                group = people.group_of(student, name)
                assert all(people.owners[each.identity][0] in group for each in attempts)
                assert book.counted(student) in (attempts or [None])
            for text, fact in (self.works | self.marks).items():
                is_due = fact.assignment == name and bool(fact.acts - undone)
                assert not is_due or text in found, f"{text!r} of {fact.person} is lost"
                assert text not in found or fact.assignment == name
        for student, persons in owned.items():
            persons |= {NUMBERED[student]} if student in NUMBERED else set()
            assert len(persons) <= 1, f"{student} has what belongs to {persons}"
        return settled

    def check_undoing(self, acts, before):
        after, undoings = self.view(), []
        for act in reversed(acts):
            self.database.undo(act, "ta")
            undoings.append(self.last_act())
        assert self.view() == before, "Undoing did not restore what was there"
        for act in reversed(undoings):
            self.database.undo(act, "ta")
        assert self.view() == after, "Undoing the undoing did not bring it back"

    def view(self):
        """All that staff see of the course."""
        people = self.people
        seen = {"roster": people.roster, "dropped": set(people.dropped)}
        seen["everyone"] = people.everyone()
        for book in self.books:
            name = book.assignment.name
            seen[name] = [each.number for each in book.attempts.waiting()]
            for student in book.students():
                seen[name, student] = (
                    people.name(student),
                    book.attempts.of(student),
                    book.counted(student),
                    book.markings(student),
                    sorted(book.teammates(student)),
                )
        return seen

    def person_called(self, student):
        """As staff would know it: by the student's number, or else by their work."""
        texts = [self.text(book, each) for book in self.books for each in book.attempts.of(student)]
        return NUMBERED.get(student) or (texts and self.works[texts[0]].person)

    def text(self, book, attempt):
        [data] = book.attempts.read(attempt).files.values()
        return data.decode()

    def last_act(self):
        return self.database.value("SELECT max(number) FROM acts") or 0

    def undone(self):
        return {act.number for act in self.database.acts() if act.is_undone}


def play(course, seed):
    for name in ASSIGNMENTS:
        files = {
            f"assignments/{name}/assignment.toml": "max_group = 2\n" + SPEC,
            f"assignments/{name}/test_public.py": TESTS,
            f"solutions/{name}/solution.py": TEN,
        }
        write(course, files)
    with Database(None) as database:
        term = Term(course, database, seed)
        try:
            term.play()
        except Exception as error:
            error.add_note("\n".join([f"Seed {seed}:", *term.log]))
            raise


@pytest.mark.parametrize("seed", range(15))
def test_no_work_or_mark_is_lost_or_moves_to_another_person(tmp_path, seed):
    play(tmp_path, seed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(int(sys.argv[1]), int(sys.argv[2]) + 1):
            play(Path(folder), seed)
