"""Whether a path holds a class or one student, and which entries are each student's."""

import re
import stat
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from zipfile import ZipFile

from grader.errors import InputError
from grader.intake.archives import SIGNATURES, is_document
from grader.intake.limits import MAX_BYTES
from grader.intake.listing import Entry, file_entry, list_folder, list_zip, name_of
from grader.intake.lms import lms_students
from grader.intake.names import CODE_NAME, clean_name, without_extensions
from grader.intake.submission import Unreadable
from grader.messages import LANGUAGES

MAX_OWN_ITEMS = 20
MAX_OWN_WORKS = 4
# Not a date such as 20260302 or 2026030209, which a class's zip may well be named with.
STUDENT_NUMBER = re.compile(
    r"(?<![A-Za-z\d])(?!20\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]))\d{7,10}(?![A-Za-z\d])"
)
IMPORTED = re.compile(rb"(?:from|import|%run) +\.?([\w\x80-\xff]+)(?: *, *(\w+))?")


def class_entries(
    path: Path, identify: Callable[[str], str | None], stack: ExitStack, leave_out: Path | None
) -> list[Entry]:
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


def by_item(entries: list[Entry]) -> list[list[Entry]]:
    """Each file at the top alone, even beside one of the same name, and each folder together."""
    folders = defaultdict(list)
    for entry in entries:
        if not entry.is_loose:
            folders[entry.steps[0]].append(entry)
    items = [[entry] for entry in entries if entry.is_loose] + list(folders.values())
    return sorted(items, key=lambda item: item[0].steps[0])


def may_hold_code(item: list[Entry]) -> bool:
    return any(CODE_NAME.search(each.path) or each.path.lower().endswith(".zip") for each in item)


def _folder_entries(folder: Path, stack: ExitStack, leave_out: Path | None) -> list[Entry]:
    """A folder is a class, unless all it holds is a download, packed or not."""
    entries = list(list_folder(folder, leave_out))
    inside = _unwrapped(entries)
    if len(entries) == 1 and entries[0].read and not _is_download(entries):
        with suppress(InputError, OSError):
            inside = _unwrapped(_zip_entries(folder / entries[0].path, stack) or [])
    return inside if _is_download(inside) else entries


def _zip_entries(path: Path, stack: ExitStack) -> list[Entry] | None:
    """None if the file is no zip."""
    with path.open("rb") as file:
        if not file.read(4).startswith(SIGNATURES):
            return None
    try:
        archive = stack.enter_context(ZipFile(path))
    except Exception:  # A damaged zip raises any of a dozen types.
        raise InputError(f"{path} is a damaged or unfinished zip. Download it again.") from None
    return None if is_document(path.name, archive) else list(list_zip(archive))


def _unwrapped(entries: list[Entry]) -> list[Entry]:
    """Less the folders round everything, which zipping a folder adds."""
    for _ in range(10):
        tops = {entry.steps[0] for entry in entries}
        if len(tops) != 1 or any(entry.is_loose for entry in entries) or _is_download(entries):
            break
        entries = [entry.inner() for entry in entries if entry.steps[1:]]
    return entries


def _is_download(entries: list[Entry]) -> bool:
    return bool(lms_students(entries)[0])


def _is_class(entries: list[Entry], name: str, identify: Callable[[str], str | None]) -> bool:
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


def _imported(item: list[Entry]) -> set[str]:
    modules = set()
    for entry in [each for each in item if CODE_NAME.search(each.path)][:MAX_OWN_ITEMS]:
        if entry.read and entry.size < MAX_BYTES // MAX_OWN_ITEMS:
            with suppress(Unreadable):
                modules |= {name for pair in IMPORTED.findall(entry.read()) for name in pair}
    return {clean_name(name.decode(errors="replace")) for name in modules}
