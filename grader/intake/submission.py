"""What a student handed in, how much that may be, and safe names for its files."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime
from posixpath import join
from unicodedata import normalize

from grader.messages import Text, say
from grader.results import Cell


@dataclass
class Submission:
    """One attempt, byte for byte as it arrived."""

    id: str
    files: dict[str, bytes]
    """By relative path. Archives are still packed."""
    submitted_at: datetime | None = None
    """Only where the source states a time. Without a zone, it is in the deadline's."""
    late: bool = False
    """The LMS said so."""
    refusal: Text | None = None
    """Why the files could not even be fetched, which makes the submission unreadable."""
    links: list[str] = field(default_factory=list)
    """Paths of links and special files, which are never opened."""


@dataclass
class Work:
    """An opened submission: the cells to run and the files to put beside them."""

    main_file: str
    is_script: bool
    cells: list[Cell]
    files: dict[str, bytes] = field(default_factory=dict)
    """By path in the scratch folder. No path has "..", or leads through another file."""
    folder: str = ""
    """The main file's folder among `files`, which is its code's working directory."""
    notes: list[Text] = field(default_factory=list)
    attention: list[Text] = field(default_factory=list)
    module: str = ""
    """For a package with no main file, what `python -m` runs. The cells only import from it."""
    other_modules: dict[str, list[Cell]] = field(default_factory=dict)
    """In a suite, the modules after the main file, for the listing. Each starts with its name."""
    notebook: bytes = b""
    """The main file as it was handed in, if it is a notebook."""
    subfolder: str = ""
    """The end of `folder` that is the assignment's own, as in `Assignment.subfolder`."""

    @property
    def root(self) -> str:
        """Where the assignment's files go."""
        return self.folder.removesuffix(self.subfolder).rstrip("/")

    def in_subfolder(self, subfolder: str) -> "Work":
        """With the main file's folder moved down into one of this name, unless it is there."""
        if not subfolder or f"/{self.folder}".endswith(f"/{subfolder}"):
            return replace(self, subfolder=subfolder)
        old, new = join(self.folder, ""), join(self.folder, subfolder)
        moved = {
            join(new, name.removeprefix(old)) if name.startswith(old) else name: data
            for name, data in self.files.items()
        }
        return replace(self, files=moved, folder=new, subfolder=subfolder)


class Unreadable(Exception):
    """Nothing in the submission can be graded. `why` says what it appears to be."""

    def __init__(self, why: Text) -> None:
        super().__init__(why["en"])
        self.why = why


MAX_BYTES = 100_000_000
"""For all files together as handed in, and separately for all that is unpacked."""
MAX_FILES = 2_000
MAX_LISTED = 50_000
"""Members of zips, counting folders and litter. A virtual environment has thousands."""
MAX_NESTING = 4
MAX_CELLS = 5_000
MAX_CODE = 2_000_000
"""Characters, in all notebooks and scripts together."""
MAX_CODE_FILES = 300
MAX_JSON_VALUES = 3_000_000


def check_size(sizes: list[int]) -> None:
    if len(sizes) > MAX_FILES:
        raise Unreadable(say("intake.too_many_files", limit=MAX_FILES))
    if sum(sizes) > MAX_BYTES:
        raise Unreadable(say("intake.too_large", limit=MAX_BYTES // 10**6))


MAX_NAME_BYTES = 180  # Of the usual 255. The rest is for extensions and temporary names.
MAX_PATH_BYTES = 1000
MAX_STEPS = 30
SHOWN = 8

LITTER = re.compile(
    r"__MACOSX|__pycache__|\.DS_Store|\._.*|Thumbs\.db|desktop\.ini|Icon\r|~\$.*|\.~lock\..*|.*~"
    r"|\..*\.sw[op]|.*Zone\.Identifier|\.git(ignore|keep|attributes|hub)?|\.idea|\.vscode"
    r"|\.ipynb_checkpoints|\.virtual_documents|\.\w+_cache|\.?venv|site-packages|node_modules",
    re.IGNORECASE | re.DOTALL,
)
EXTENSIONS = (
    "ipynb|pyw?|pyc|zip|json|txt|md|html?|mht(?:ml)?|pdf|docx?|hwpx?|pptx?|xlsx?|rtf|odt|csv"
    "|png|jpe?g|gif|heic|rar|7z|alz|egg|tar|t?gz|bz2|xz|url|lnk|webloc|crdownload"
)
CODE_NAME = re.compile(r"\.(ipynb|pyw?)( ?\(\d+\))?(\.txt|\.json)?\Z", re.IGNORECASE)
COPY_MARK = r"(?: ?\(\d+\)|-\d+)"
"""What browsers and Canvas add to the name of a second copy."""
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
DEVICE = re.compile(r"(con|prn|aux|nul|com[\d¹²³]|lpt[\d¹²³]|conin\$|conout\$) *(\.|$)", re.I)


def split_path(path: str) -> list[str]:
    """The names along a path, without any drive, root, "." or ".."."""
    steps = re.split(r"[/\\]", re.sub(r"^[A-Za-z]:(?=[/\\])", "", path))
    return [step for step in steps if step not in ("", ".", "..")]


def folders_of(paths: Iterable[str]) -> set[str]:
    return {path[: each.start()] for path in paths for each in re.finditer("/", path)}


def litter_in(steps: Iterable[str]) -> str | None:
    """The first name along a path that was made by a system or an editor."""
    return next(filter(LITTER.fullmatch, steps), None)


def clean_name(name: str) -> str:
    return UNPRINTABLE.sub("_", normalize("NFC", name[:MAX_PATH_BYTES]))


def safe_path(path: str) -> str:
    steps = split_path(path)[-MAX_STEPS:]
    safe = "/".join(_shortened(clean_name(step)) for step in steps) or "_"
    return safe if len(safe.encode()) <= MAX_PATH_BYTES else safe.rpartition("/")[2]


def without_extensions(name: str) -> str:
    """`kim.minsu` for `kim.minsu.ipynb.json`."""
    name = clean_name(name)
    while match := re.fullmatch(rf"(.+)\.(?:{EXTENSIONS})", name, re.IGNORECASE):
        name = match[1]
    return name.strip()


def safe_id(wanted: str) -> str:
    """An id that can name a file. A changed one gains a digest, which keeps it distinct."""
    wanted = normalize("NFC", wanted)
    safe = re.sub(r'[<>:"/\\|?*]|^\.+$|^$', "_", clean_name(wanted))
    if DEVICE.match(safe):
        safe = "_" + safe
    return _shortened(safe if safe == wanted else f"{safe}~{_digest(wanted)}")


def numbered(path: str, taken: set[str] | dict[str, bytes]) -> str:
    """The path, or else the first free one of `name (2).py`, `name (3).py` and so on."""
    extension = "".join(re.findall(r"\.\w+\Z", path))
    free, number = path, 1
    while free in taken:
        number += 1
        free = f"{path.removesuffix(extension)} ({number}){extension}"
    return free


def listed(names: Iterable[str]) -> str:
    """A few names, as code, for a message."""
    shown = [f"`{clean_name(name).replace('`', '_')}`" for name in sorted(set(names))]
    return ", ".join(shown[:SHOWN]) + (f", … (+{len(shown) - SHOWN})" if shown[SHOWN:] else "")


def _shortened(name: str) -> str:
    if len(name.encode()) <= MAX_NAME_BYTES:
        return name
    start = name.encode()[: MAX_NAME_BYTES - 50].decode(errors="ignore")
    return f"{start}~{_digest(name)}~{name[-10:]}"


def _digest(name: str) -> str:
    return hashlib.sha256(name.encode(errors="surrogatepass")).hexdigest()[:8]
