"""Sort the files in a folder or a zip into submitters. Nobody is merged, and nobody dropped.

Which student each submitter is, is for `identify` to decide.
"""

import os
import re
import stat
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeAlias
from unicodedata import normalize
from zipfile import ZipFile

from grader.errors import InputError
from grader.intake.archives import (
    SIGNATURES,
    cost,
    decode_name,
    is_document,
    is_link,
    member_name,
    read_member,
)
from grader.intake.submission import (
    CODE_NAME,
    MAX_BYTES,
    Unreadable,
    clean_name,
    listed,
    litter_in,
    split_path,
    without_extensions,
)
from grader.lms.blackboard import Blackboard
from grader.lms.canvas import Canvas
from grader.lms.model import (
    LMS,
    ListedFile,
    NamedFiles,
    Submitter,
    Upload,
    is_routine_word,
    words_in,
)
from grader.lms.moodle import Moodle
from grader.messages import LANGUAGES, say
from grader.notebooks import is_notebook, notebook_cells, source_text
from grader.source import imports

# Every LMS that the grader knows. Each in turn takes its files from a download, so the one whose
# file names are the least distinctive comes last.
SYSTEMS: tuple[LMS, ...] = (Moodle(), Blackboard(), Canvas())

# A zip that holds more works than this is a class, whatever the names and imports say.
MAX_OWN_WORKS = 20
MAX_WORKS_UNDER_ONE_NUMBER = 4
# Not a date such as 20260302 or 2026030209, which a class's zip may well be named with.
STUDENT_NUMBER = re.compile(
    r"(?<![A-Za-z\d])(?!20\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]))\d{7,10}(?![A-Za-z\d])"
)
CLASS_WORD = re.compile(
    r"(?:class(?:es)?|students|submissions|download|all|sec(?:tion)?.?|전체|제출물|\d*분반|반)\d*"
)
PATTERN_FIELD = re.compile(r"(\{\w*}|\*)")
PATTERN_HELP = "Write it like '{name}_{id}_*', or as a regular expression with (?P<id>...)."
# A file swapped for a link or a pipe since it was listed must not be followed, or waited for.
OPEN_FLAGS = getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_NONBLOCK", 0)

Item: TypeAlias = list[ListedFile]
"""One file at the top of a download, or one folder there with all that is in it."""
FindId: TypeAlias = Callable[[str], str | None]
"""Gives the id that the roster or the pattern finds in a file's name."""


class IdPattern:
    """Where the TA says that the id is in a file's name."""

    def __init__(self, pattern: str) -> None:
        pattern = normalize("NFC", pattern)
        try:
            sources = [pattern] if "(?P<" in pattern else _as_regexes(pattern)
            self._regexes = [re.compile(source) for source in sources]
        except re.error as error:
            raise InputError(
                f"The pattern {pattern} is not valid: {error.msg}. {PATTERN_HELP}"
            ) from None
        if "id" not in self._regexes[0].groupindex:
            raise InputError(f"The pattern {pattern} does not say where the id is. {PATTERN_HELP}")

    def read(self, file_name: str) -> tuple[str, str] | None:
        """The id, and the student's name if the pattern has one."""
        for regex in self._regexes:
            for text in (without_extensions(file_name), clean_name(file_name)):
                if (match := regex.search(text)) and match["id"]:
                    return match["id"], match.groupdict().get("name") or ""
        return None


def _as_regexes(pattern: str) -> list[str]:
    """An id is tried as a number, then as a word with a digit, then as any word.

    That order finds 20260001, and not `min`, in kim_min_su_20260001.
    """
    # An id may hold a dot or a hyphen, unless the pattern uses that mark between its fields.
    literals = PATTERN_FIELD.sub("", without_extensions(pattern))
    joiners = "|".join(re.escape(mark) for mark in ".-" if mark not in literals) or "(?!)"
    # After a wildcard, an id may not begin in the middle of a word.
    start = r"(?<![a-z\d])" if re.search(r"[*}]\{id}", pattern) else ""
    return [
        r"(?i)\A" + "".join(_as_regex(piece, id) for piece in PATTERN_FIELD.split(pattern)) + r"\Z"
        for id in (
            rf"{start}(?P<id>\d{{4,}}+(?:(?:{joiners})\d+)*+)(?![a-z])",
            rf"{start}(?P<id>[a-z]*+\d[a-z\d]*+(?:(?:{joiners})[a-z\d]+)*+)",
            rf"(?P<id>[^\W_]++(?:(?:{joiners})[^\W_]+)*+)",
        )
    ]


def _as_regex(piece: str, id: str) -> str:
    fields = {"{id}": id, "{name}": "(?P<name>.+?)"}
    return fields.get(piece) or (".*?" if PATTERN_FIELD.fullmatch(piece) else re.escape(piece))


@contextmanager
def open_download(
    path: Path,
    pattern: str | None = None,
    leave_out: Path | None = None,
    find_student: FindId = lambda _: None,
    title: Collection[str] = (),
) -> Iterator[list[Submitter]]:
    """Their files can be read until the block ends.

    `leave_out` is a folder that is nobody's. `title` is the words by which the assignment goes.
    """
    id_pattern = IdPattern(pattern) if pattern else None

    def find_id(file_name: str) -> str | None:
        id_and_name = id_pattern and id_pattern.read(file_name)
        return id_and_name[0] if id_and_name else find_student(file_name)

    advice = "Name a folder, a zip or a file"
    with ExitStack() as stack:
        try:
            files = _list_class(path, partial(_is_class, find_id, title), stack, leave_out)
        except (OSError, RuntimeError) as error:  # RuntimeError is for a loop of links.
            reason = getattr(error, "strerror", error)
            raise InputError(f"Cannot read {path}: {reason}. {advice}.") from None
        if not files:
            raise InputError(
                say("sheets.no_submissions", path=path), at_terminal=f"{advice} of them."
            )
        yield _sort_files(files, id_pattern)


def _list_class(
    path: Path,
    is_class: Callable[[str, list[Item]], bool],
    stack: ExitStack,
    leave_out: Path | None,
) -> list[ListedFile]:
    """The files, as seen from where each item is a student's. `stack` keeps any zip open."""
    real = path.resolve(strict=True)
    if real.is_dir():
        return _list_class_folder(real, stack, leave_out)
    if not real.is_file():
        raise InputError(f"{path} is neither a file nor a folder. Name a folder, a zip or a file.")
    whole = _on_disk((_name_of(path),), real, real.stat().st_size)
    members = _list_zip(real, stack)
    if not members:
        return [whole] if members is None else []
    inside = _without_outer_folders(members)
    return inside if _is_download(inside) or is_class(whole.path, _items(inside)) else [whole]


def _sort_files(files: list[ListedFile], pattern: IdPattern | None) -> list[Submitter]:
    """The submitters that the pattern or an LMS names, and then one for each item left over."""
    by_pattern, others = defaultdict(list), []
    for item in _items(files):
        if pattern and (id_and_name := pattern.read(_top_name(item))):
            by_pattern[id_and_name].append(item)
        else:
            others += item
    named = [_submitter(id, name, items) for (id, name), items in by_pattern.items()]
    for submitter in named:
        submitter.is_named_by_pattern = True
    for lms in SYSTEMS:
        by_owner, others = _files_from(lms, others)
        for submitter, own in zip(lms.submitters(by_owner), by_owner.values(), strict=True):
            submitter.sources = [match[0] for match, _ in own]
            named.append(submitter)
    return named + [_submitter(_stem(item), "", [item]) for item in _items(others)]


def _may_hold_code(files: list[ListedFile]) -> bool:
    return any(CODE_NAME.search(file.path) or file.path.lower().endswith(".zip") for file in files)


def _files_from(
    lms: LMS, files: list[ListedFile]
) -> tuple[dict[str, NamedFiles], list[ListedFile]]:
    """The files that this LMS named, by owner, and then the others."""
    by_owner, others = defaultdict(list), []
    for file in files:
        if match := lms.file_name.fullmatch(clean_name(file.steps[0])):
            by_owner[match["owner"]].append((match, file))
        else:
            others.append(file)
    return (by_owner, others) if lms.is_download(by_owner, others) else ({}, files)


def _submitter(id: str, name: str, items: list[Item]) -> Submitter:
    files = [file if file.is_loose else file.inner() for item in items for file in item]
    sources = [clean_name(_top_name(item)) for item in items]
    return Submitter(id, name, [Upload(files)], sources=sources)


def _items(files: list[ListedFile]) -> list[Item]:
    """Two files of one name, which a zip can hold, stay two items."""
    folders = defaultdict(list)
    for file in files:
        if not file.is_loose:
            folders[file.steps[0]].append(file)
    return sorted([[file] for file in files if file.is_loose] + [*folders.values()], key=_top_name)


def _top_name(item: Item) -> str:
    return item[0].steps[0]


def _stem(item: Item) -> str:
    return without_extensions(_top_name(item))


def _list_class_folder(folder: Path, stack: ExitStack, leave_out: Path | None) -> list[ListedFile]:
    """A folder is a class, unless all that it holds is an LMS's download, zipped or not."""
    files = list(_list_folder(folder, leave_out))
    inside = _without_outer_folders(files)
    if len(files) == 1 and files[0].read and not _is_download(files):
        with suppress(InputError, OSError):
            inside = _without_outer_folders(_list_zip(folder / files[0].path, stack) or [])
    return inside if _is_download(inside) else files


def _without_outer_folders(files: list[ListedFile]) -> list[ListedFile]:
    """Zipping a folder puts that folder round everything."""
    for _ in range(10):
        tops = {file.steps[0] for file in files}
        if len(tops) != 1 or any(file.is_loose for file in files) or _is_download(files):
            break
        files = [file.inner() for file in files if file.steps[1:]]
    return files


def _is_download(files: list[ListedFile]) -> bool:
    return any(_files_from(lms, files)[0] for lms in SYSTEMS)


def _is_class(find_id: FindId, title: Collection[str], zip_name: str, items: list[Item]) -> bool:
    """Whether a zip that no LMS made holds a class, rather than one student's work."""
    ids = {find_id(_top_name(item)) for item in items} - {None}
    if len(ids) > 1:
        return True
    if find_id(zip_name):
        return False
    if ids and len(items) == 1:  # A class of one: only the item inside says whose it is.
        return True
    works = [item for item in items if _may_hold_code(item)]
    if len(works) < 2 or len(works) > MAX_OWN_WORKS:
        return len(works) > 1
    # The zip is named with a student's or a group's numbers, and its few works with no other.
    outside = set(STUDENT_NUMBER.findall(zip_name))
    inside = {number for work in works for number in re.findall(r"\d{4,}", _top_name(work))}
    if outside and inside <= outside and len(works) <= MAX_WORKS_UNDER_ONE_NUMBER:
        return False
    imported = [_imported_names(work) for work in works]
    separate = [
        _stem(work)
        for at, work in enumerate(works)
        if not _is_helper(work, imported[:at] + imported[at + 1 :])
        and not _is_default_name(_stem(work), imported)
    ]
    return len(separate) > 1 and not _are_one_students(separate, zip_name, title)


def _are_one_students(works: list[str], zip_name: str, title: Collection[str]) -> bool:
    """A class's works are named after its students, and one student's after what they hold."""
    if _is_named_as_class(zip_name):
        return False
    outside = words_in(without_extensions(zip_name))
    shared = {*title, *outside}
    named = [work for work in works if _may_name_someone(words_in(work), shared)]
    is_series = len({re.sub(r"\d+", "0", work) for work in works}) == 1  # hw_1, hw_2 and so on.
    if is_series and len(works) > MAX_WORKS_UNDER_ONE_NUMBER:
        return False
    return len(named) < 2 if _may_name_someone(outside, title) else not (named or is_series)


def _may_name_someone(words: list[str], title: Collection[str]) -> bool:
    is_number = all(map(str.isdigit, words))
    others = [word for word in words if word not in title]
    has_long_number = any(re.search(r"\d{3}", word) for word in others)
    return is_number or has_long_number or not all(is_routine_word(each, title) for each in others)


def may_be_one_students(zip_name: str, found: list[Submitter]) -> bool:
    """A zip was read as a small class, though no LMS, id or word shows that it is one."""
    ids = (each.lms or each.is_named_by_pattern or re.search(r"\d{5}", each.id) for each in found)
    is_small = 1 < len(found) <= MAX_WORKS_UNDER_ONE_NUMBER
    return is_small and not any(ids) and not _is_named_as_class(zip_name)


def _is_named_as_class(zip_name: str) -> bool:
    return any(map(CLASS_WORD.fullmatch, words_in(without_extensions(zip_name))))


def _is_helper(work: Item, imported_by_others: list[set[str]]) -> bool:
    is_importable = not any(".ipynb" in file.path or ".zip" in file.path for file in work)
    return is_importable and any(_stem(work) in names for names in imported_by_others)


def _is_default_name(stem: str, imported: list[set[str]]) -> bool:
    """Jupyter's name for a new notebook, or that of a starter, which imports its checker."""
    assignment, _, language = stem.rpartition("_")
    checker = f"check_{assignment}".replace("-", "_")
    is_starter = language in LANGUAGES and any(checker in names for names in imported)
    return is_starter or bool(re.fullmatch(r"Untitled\d*", stem))


def _imported_names(work: Item) -> set[str]:
    """Each imported package, and the names taken from it, as `from . import gates` takes one."""
    found = set()
    for file in [file for file in work if CODE_NAME.search(file.path)][:MAX_OWN_WORKS]:
        if file.read and file.size < MAX_BYTES // MAX_OWN_WORKS:
            with suppress(Unreadable):
                for module, names in imports(_code(file.read())[:100_000]).items():
                    found |= {module.lstrip(".").partition(".")[0], *names}
    return set(map(clean_name, found))


def _code(data: bytes) -> str:
    text = source_text(data)
    if not is_notebook(data):
        return text
    try:
        cells = notebook_cells(text, max_cells=10_000)
    except (ValueError, OverflowError):  # A damaged notebook still shows what it imports.
        return re.sub(r'\\n|"', "\n", text)
    return "\n".join(cell.source for cell in cells if cell.kind == "code")


def _list_zip(path: Path, stack: ExitStack) -> list[ListedFile] | None:
    """None if the file is no zip."""
    with path.open("rb") as file:
        if not file.read(4).startswith(SIGNATURES):
            return None
    try:
        archive = stack.enter_context(ZipFile(path))
    except Exception:  # A damaged zip raises any of a dozen types.
        raise InputError(say("sheets.damaged_zip", path=path)) from None
    if is_document(path.name, archive):
        return None
    files = []
    for member in archive.infolist():
        name = member_name(member)
        steps = tuple(split_path(name))
        if not steps or litter_in(steps):
            continue
        if name.endswith(("/", "\\")) or is_link(member):
            files.append(ListedFile(steps, is_folder=not is_link(member)))
        else:
            files.append(ListedFile(steps, cost(member), partial(read_member, archive, member)))
    return files


def _list_folder(root: Path, leave_out: Path | None) -> Iterator[ListedFile]:
    pending: list[tuple[tuple[str, ...], Path]] = [((), path) for path in root.iterdir()]
    while pending:
        above, path = pending.pop()
        steps = (*above, _name_of(path))
        if path == leave_out or litter_in(steps[-1:]):
            continue
        try:
            status = path.lstat()
            if stat.S_ISDIR(status.st_mode):
                pending += [(steps, child) for child in path.iterdir()]
                yield ListedFile(steps, is_folder=True)
            elif stat.S_ISREG(status.st_mode):
                yield _on_disk(steps, path, status.st_size)
            else:
                yield ListedFile(steps)
        except OSError:
            yield _on_disk(steps, path, 0)  # Reading will fail too, for this student only.


def _name_of(path: Path) -> str:
    """Unzipping on Linux leaves names from Korean Windows in CP949."""
    return decode_name(os.fsencode(path.name))


def _on_disk(steps: tuple[str, ...], path: Path, size: int) -> ListedFile:
    return ListedFile(steps, size, partial(_read_file, str(path), size))


def _read_file(path: str, size: int) -> bytes:
    try:
        with open(path, "rb", opener=lambda name, flags: os.open(name, flags | OPEN_FLAGS)) as file:
            data = file.read(size + 1)
    except OSError as error:
        reason = error.strerror
    else:
        if data is not None and len(data) == size:
            return data
        reason = "it changed during grading"
    raise Unreadable(say("intake.cannot_read", name=listed([_name_of(Path(path))]), reason=reason))
