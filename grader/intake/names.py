"""Names of files and students, made safe to use on any system."""

import hashlib
import re
from collections.abc import Iterable
from unicodedata import normalize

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
    """The names along a path, less a drive, a root and every step upwards."""
    steps = re.split(r"[/\\]", re.sub(r"^[A-Za-z]:(?=[/\\])", "", path))
    return [step for step in steps if step not in ("", ".", "..")]


def litter_in(steps: Iterable[str]) -> str | None:
    """The first name along a path that a system or an editor made, and no student."""
    return next(filter(LITTER.fullmatch, steps), None)


def clean_name(name: str) -> str:
    return UNPRINTABLE.sub("_", normalize("NFC", name[:MAX_PATH_BYTES]))


def safe_path(path: str) -> str:
    steps = split_path(path)[-MAX_STEPS:]
    safe = "/".join(_shortened(clean_name(step)) for step in steps) or "_"
    return safe if len(safe.encode()) <= MAX_PATH_BYTES else safe.rpartition("/")[2]


def without_extensions(name: str) -> str:
    """`kim.minsu.ipynb.json` is `kim.minsu`."""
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
