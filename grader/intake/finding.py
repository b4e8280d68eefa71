"""Finding the students in a folder, a zip or a file. Nobody is merged, and nobody dropped."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unicodedata import normalize

from grader.errors import InputError
from grader.intake.layout import by_item, class_entries, may_hold_code
from grader.intake.listing import Entry
from grader.intake.lms import lms_students
from grader.intake.matching import Directory, match_roster
from grader.intake.names import clean_name, listed, safe_id, without_extensions
from grader.intake.patterns import Pattern, parse_pattern
from grader.intake.roster import Person, Roster
from grader.intake.students import Attempt, Found, Student, Unmatched
from grader.messages import Text, say


@contextmanager
def find_submissions(
    path: Path,
    roster: Roster | None = None,
    pattern: str | None = None,
    leave_out: Path | None = None,
) -> Iterator[Found]:
    """Attempts can be read until the block ends. `leave_out` is a folder that is nobody's."""
    parsed = parse_pattern(pattern) if pattern else None
    directory = Directory(roster or [])

    def identify(name: str) -> str | None:
        if parsed and (reading := parsed.read(name)):
            return reading[0]
        people = directory.claim(Student(without_extensions(name))).people
        return min((person.id for person in people), default=None)

    with ExitStack() as stack:
        try:
            entries = class_entries(path, identify, stack, leave_out)
        except (OSError, RuntimeError) as error:  # The latter is a loop of links.
            reason = getattr(error, "strerror", error)
            raise InputError(
                f"Cannot read {path}: {reason}. Name a folder, a zip or a file."
            ) from None
        if not entries:
            raise InputError(
                f"{path} holds no submissions. Name a folder, a zip or a file of them."
            )
        yield _find(entries, roster, parsed)


def _find(entries: list[Entry], roster: Roster | None, pattern: Pattern | None) -> Found:
    students, entries = _by_pattern(entries, pattern) if pattern else ([], entries)
    from_lms, entries = lms_students(entries)
    plain = [
        _student(without_extensions(item[0].steps[0]), "", [item]) for item in by_item(entries)
    ]
    students += from_lms + plain

    reasons: dict[Student, Text] = {}
    enrolled: list[Student] = []
    if roster is not None:
        matched, reasons = match_roster(students, roster)
        enrolled = [_enrolled(person, matched.get(person, [])) for person in roster]
        students = [student for student in students if student in reasons]
    elif pattern:
        reasons = dict.fromkeys(plain, say("intake.misses_pattern"))
    # A roster or a report among the submissions is listed, but is no student.
    ungraded = {each for each in plain if each in reasons and _is_paperwork(each)}
    students = [student for student in students if student not in ungraded]

    _settle_ids(enrolled, students)
    for student in enrolled + students:
        student.sources = sorted(set(student.sources))
        if len(student.attempts) > 1:
            student.attention.append(say("intake.attempts", count=len(student.attempts)))
        if student in reasons:
            student.attention.append(reasons[student])
        for attempt in student.attempts:
            attempt.student = student.id
    everyone = sorted(enrolled + students, key=lambda student: student.id)
    unmatched = [
        Unmatched(source, reason, None if student in ungraded else student.id)
        for student, reason in reasons.items()
        for source in student.sources
    ]
    return Found(
        [student for student in everyone if student.attempts],
        [student for student in everyone if not student.attempts],
        sorted(unmatched, key=lambda each: each.path),
    )


def _by_pattern(entries: list[Entry], pattern: Pattern) -> tuple[list[Student], list[Entry]]:
    groups = defaultdict(list)
    rest = []
    for item in by_item(entries):
        if reading := pattern.read(item[0].steps[0]):
            groups[reading].append(item)
        else:
            rest += item
    return [_student(id, name, items) for (id, name), items in groups.items()], rest


def _student(id: str, name: str, items: list[list[Entry]]) -> Student:
    entries = [entry if entry.is_loose else entry.inner() for item in items for entry in item]
    sources = [clean_name(item[0].steps[0]) for item in items]
    return Student(id, name, [Attempt(entries)], sources=sources)


def _is_paperwork(student: Student) -> bool:
    """It is a file whose extension says that it is something other than code."""
    entries = student.attempts[0].entries
    return student.id != student.sources[0] and not may_hold_code(entries)


def _enrolled(person: Person, owners: list[Student]) -> Student:
    """One student under the roster's id. Only loose files and folders come several at a time."""
    student, *others = owners or [Student(person.id)]
    for other in others:
        student.attempts[0].entries += other.attempts[0].entries
        student.sources += other.sources
    student.id, student.name = person.id, person.name or student.name
    student.lms_id = student.lms_id or person.lms_id
    student.aliases = (person.id, *person.aliases)
    return student


def _settle_ids(enrolled: list[Student], others: list[Student]) -> None:
    """Give each an id that is a file name of its own, even where letter case does not count."""
    for student in enrolled + others:
        student.id = safe_id(student.id)
    wanted = Counter(_folded(student.id) for student in enrolled + others)
    for student in others:
        if wanted[_folded(student.id)] > 1:
            student.attention.append(say("intake.same_id", id=listed([student.id])))
            student.id = student.id if student.lms else safe_id(student.sources[0])
    taken = set()
    numbers: Counter[str] = Counter()
    natural = {_folded(student.id) for student in enrolled + others}
    for student in enrolled + others:
        base = student.id
        while _folded(student.id) in taken or (
            student.id != base and _folded(student.id) in natural
        ):
            numbers[_folded(base)] += 1
            student.id = f"{base}~{numbers[_folded(base)] + 1}"
        taken.add(_folded(student.id))


def _folded(id: str) -> str:
    return normalize("NFC", id.upper().casefold())
