"""Find the students in a folder, a zip or a file. Nobody is merged, and nobody dropped."""

import re
import stat
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from unicodedata import normalize
from zipfile import ZipFile

from grader.errors import InputError
from grader.gradebook.people import Person, Roster
from grader.intake.archives import SIGNATURES, is_document
from grader.intake.submission import (
    CODE_NAME,
    MAX_BYTES,
    Unreadable,
    clean_name,
    listed,
    safe_id,
    without_extensions,
)
from grader.lms.files import (
    Found,
    ListedFile,
    Submitter,
    Unmatched,
    Upload,
    file_entry,
    list_folder,
    list_zip,
    name_of,
)
from grader.lms.identify import Directory, match_roster
from grader.lms.systems import lms_students
from grader.messages import LANGUAGES, Text, say

FIELD = re.compile(r"(\{\w*}|\*)")
EXAMPLE = "Write it like '{name}_{id}_*', or as a regular expression with (?P<id>...)."


@dataclass
class Pattern:
    readings: list[re.Pattern[str]]

    def read(self, file_name: str) -> tuple[str, str] | None:
        """The id, and the student's name if the pattern has one."""
        for reading in self.readings:
            for text in (without_extensions(file_name), clean_name(file_name)):
                if (match := reading.search(text)) and match["id"]:
                    return match["id"], match.groupdict().get("name") or ""
        return None


def parse_pattern(pattern: str) -> Pattern:
    pattern = normalize("NFC", pattern)
    try:
        sources = [pattern] if "(?P<" in pattern else _translate(pattern)
        readings = [re.compile(source) for source in sources]
    except re.error as error:
        raise InputError(f"The pattern {pattern} is not valid: {error.msg}. {EXAMPLE}") from None
    if "id" not in readings[0].groupindex:
        raise InputError(f"The pattern {pattern} does not say where the id is. {EXAMPLE}")
    return Pattern(readings)


def _translate(pattern: str) -> list[str]:
    """Ids that are numbers are tried first, so that kim_min_su_20260001 has the id it means."""
    pieces = FIELD.split(pattern)
    literals = "".join(FIELD.split(without_extensions(pattern))[::2])
    joiners = "|".join(re.escape(mark) for mark in ".-" if mark not in literals) or "(?!)"
    # After a wildcard, an id may not begin in the middle of a word.
    start = r"(?<![a-z\d])" if re.search(r"[*}]\{id}", pattern) else ""
    return [
        r"(?i)\A" + "".join(_piece(piece, id) for piece in pieces) + r"\Z"
        for id in (
            rf"{start}(?P<id>\d{{4,}}+(?:(?:{joiners})\d+)*+)(?![a-z])",
            rf"{start}(?P<id>[a-z]*+\d[a-z\d]*+(?:(?:{joiners})[a-z\d]+)*+)",
            rf"(?P<id>[^\W_]++(?:(?:{joiners})[^\W_]+)*+)",
        )
    ]


def _piece(piece: str, id: str) -> str:
    fields = {"{id}": id, "{name}": "(?P<name>.+?)"}
    return fields.get(piece) or (".*?" if FIELD.fullmatch(piece) else re.escape(piece))


MAX_OWN_ITEMS = 20
MAX_OWN_WORKS = 4
# Not a date such as 20260302 or 2026030209, which a class's zip may well be named with.
STUDENT_NUMBER = re.compile(
    r"(?<![A-Za-z\d])(?!20\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]))\d{7,10}(?![A-Za-z\d])"
)
IMPORTED = re.compile(rb"(?:from|import|%run) +\.?([\w\x80-\xff]+)(?: *, *(\w+))?")


def class_entries(
    path: Path, identify: Callable[[str], str | None], stack: ExitStack, leave_out: Path | None
) -> list[ListedFile]:
    """Entries whose first step is a student's file or folder.

    `identify` gives the id that the roster or the pattern finds in a name.
    """
    real = path.resolve(strict=True)
    status = real.stat()
    if stat.S_ISDIR(status.st_mode):
        return _folder_entries(real, stack, leave_out)
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path} is neither a file nor a folder. Name a folder, a zip or a file.")
    whole = file_entry((name_of(path),), real, status.st_size)
    entries = _zip_entries(real, stack)
    if entries is None:
        return [whole]
    if not entries:
        return []
    inside = _unwrapped(entries)
    if _is_download(inside) or _is_class(inside, whole.path, identify):
        return inside
    # A class of one: only the file inside says whose it is.
    items = by_item(inside)
    if len(items) == 1 and identify(items[0][0].steps[0]) and not identify(whole.path):
        return inside
    return [whole]


def by_item(entries: list[ListedFile]) -> list[list[ListedFile]]:
    """Each file at the top alone, even beside one of the same name, and each folder together."""
    folders = defaultdict(list)
    for entry in entries:
        if not entry.is_loose:
            folders[entry.steps[0]].append(entry)
    items = [[entry] for entry in entries if entry.is_loose] + list(folders.values())
    return sorted(items, key=lambda item: item[0].steps[0])


def may_hold_code(item: list[ListedFile]) -> bool:
    return any(CODE_NAME.search(each.path) or each.path.lower().endswith(".zip") for each in item)


def _folder_entries(folder: Path, stack: ExitStack, leave_out: Path | None) -> list[ListedFile]:
    """A folder is a class, unless all it holds is a download, packed or not."""
    entries = list(list_folder(folder, leave_out))
    inside = _unwrapped(entries)
    if len(entries) == 1 and entries[0].read and not _is_download(entries):
        with suppress(InputError, OSError):
            inside = _unwrapped(_zip_entries(folder / entries[0].path, stack) or [])
    return inside if _is_download(inside) else entries


def _zip_entries(path: Path, stack: ExitStack) -> list[ListedFile] | None:
    """None if the file is no zip."""
    with path.open("rb") as file:
        if not file.read(4).startswith(SIGNATURES):
            return None
    try:
        archive = stack.enter_context(ZipFile(path))
    except Exception:  # A damaged zip raises any of a dozen types.
        raise InputError(f"{path} is a damaged or unfinished zip. Download it again.") from None
    return None if is_document(path.name, archive) else list(list_zip(archive))


def _unwrapped(entries: list[ListedFile]) -> list[ListedFile]:
    """Less the folders round everything, which zipping a folder adds."""
    for _ in range(10):
        tops = {entry.steps[0] for entry in entries}
        if len(tops) != 1 or any(entry.is_loose for entry in entries) or _is_download(entries):
            break
        entries = [entry.inner() for entry in entries if entry.steps[1:]]
    return entries


def _is_download(entries: list[ListedFile]) -> bool:
    return bool(lms_students(entries)[0])


def _is_class(entries: list[ListedFile], name: str, identify: Callable[[str], str | None]) -> bool:
    items = by_item(entries)
    if len({identify(item[0].steps[0]) for item in items} - {None}) > 1:
        return True
    if identify(name):
        return False
    works = [item for item in items if may_hold_code(item)]
    if len(works) < 2 or len(works) > MAX_OWN_ITEMS:
        return len(works) > 1
    if _bears_one_number(name, [item[0].steps[0] for item in works]):
        return False
    # Only a script or a package can be a helper, and only to another item.
    imports = [_imported(item) for item in works]
    helpers = [
        item
        for item in works
        if not any(".ipynb" in entry.path or ".zip" in entry.path for entry in item)
        and any(
            without_extensions(item[0].steps[0]) in modules
            for other, modules in zip(works, imports, strict=True)
            if other is not item
        )
    ]
    stems = [without_extensions(item[0].steps[0]) for item in works if item not in helpers]
    return sum(not _is_default_name(stem, set().union(*imports)) for stem in stems) > 1


def _bears_one_number(name: str, inside: list[str]) -> bool:
    """The zip is named with a student's number, and its few works with no other."""
    own = set(STUDENT_NUMBER.findall(name))
    others = {number for each in inside for number in re.findall(r"\d{4,}", each)} - own
    return len(own) == 1 and not others and len(inside) <= MAX_OWN_WORKS


def _is_default_name(stem: str, imported: set[str]) -> bool:
    """Jupyter's name for a new notebook, or that of a starter, which imports its checker."""
    assignment, _, language = stem.rpartition("_")
    is_starter = language in LANGUAGES and f"check_{assignment}".replace("-", "_") in imported
    return is_starter or bool(re.fullmatch(r"Untitled\d*", stem))


def _imported(item: list[ListedFile]) -> set[str]:
    modules = set()
    for entry in [each for each in item if CODE_NAME.search(each.path)][:MAX_OWN_ITEMS]:
        if entry.read and entry.size < MAX_BYTES // MAX_OWN_ITEMS:
            with suppress(Unreadable):
                modules |= {name for pair in IMPORTED.findall(entry.read()) for name in pair}
    return {clean_name(name.decode(errors="replace")) for name in modules}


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
        people = directory.claim(Submitter(without_extensions(name))).people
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


def _find(entries: list[ListedFile], roster: Roster | None, pattern: Pattern | None) -> Found:
    students, entries = _by_pattern(entries, pattern) if pattern else ([], entries)
    from_lms, entries = lms_students(entries)
    plain = [
        _student(without_extensions(item[0].steps[0]), "", [item]) for item in by_item(entries)
    ]
    students += from_lms + plain

    reasons: dict[Submitter, Text] = {}
    enrolled: list[Submitter] = []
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


def _by_pattern(
    entries: list[ListedFile], pattern: Pattern
) -> tuple[list[Submitter], list[ListedFile]]:
    groups = defaultdict(list)
    rest = []
    for item in by_item(entries):
        if reading := pattern.read(item[0].steps[0]):
            groups[reading].append(item)
        else:
            rest += item
    return [_student(id, name, items) for (id, name), items in groups.items()], rest


def _student(id: str, name: str, items: list[list[ListedFile]]) -> Submitter:
    entries = [entry if entry.is_loose else entry.inner() for item in items for entry in item]
    sources = [clean_name(item[0].steps[0]) for item in items]
    return Submitter(id, name, [Upload(entries)], sources=sources)


def _is_paperwork(student: Submitter) -> bool:
    """It is a file whose extension says that it is something other than code."""
    entries = student.attempts[0].entries
    return student.id != student.sources[0] and not may_hold_code(entries)


def _enrolled(person: Person, owners: list[Submitter]) -> Submitter:
    """One student under the roster's id. Only loose files and folders come several at a time."""
    student, *others = owners or [Submitter(person.id)]
    for other in others:
        student.attempts[0].entries += other.attempts[0].entries
        student.sources += other.sources
    student.id, student.name = person.id, person.name or student.name
    student.lms_id = student.lms_id or person.lms_id
    student.aliases = (person.id, *person.aliases)
    return student


def _settle_ids(enrolled: list[Submitter], others: list[Submitter]) -> None:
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
