"""Files and folders: list them, pack them, write them whole, and read them as text."""

import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from math import inf
from pathlib import Path

PACKAGE = Path(__file__).parent
# Left to choose among all encodings, charset_normalizer misreads short files.
ENCODINGS = ["utf_8", "utf_16", "cp949", "cp1252"]


class NotText(ValueError):
    """The bytes are not text in any of the encodings that we read."""


def write_atomically(path: Path, data: bytes) -> None:
    draft = draft_beside(path)
    try:
        draft.write_bytes(data)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def draft_beside(path: Path) -> Path:
    return path.with_name(f".{os.urandom(8).hex()}.draft")


def remove_drafts(folder: Path) -> None:
    """Delete the drafts that a killed process left behind."""
    for draft in folder.glob(f".{'[0-9a-f]' * 16}.draft"):
        draft.unlink(missing_ok=True)


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Sorted, without hidden files. Links are followed, since courses share data that way."""
    if not folder.is_dir() or (real := folder.resolve()) in above:  # A loop of links.
        return
    for path in sorted(folder.iterdir()):
        if not path.name.startswith((".", "__pycache__")):
            yield from [path] if path.is_file() else files_under(path, (*above, real))


def contents_under(folder: Path) -> dict[str, bytes]:
    """Each file's bytes, by relative path."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files_under(folder)}


def zipped(files: Iterable[tuple[str, bytes]]) -> bytes:
    from zipfile import ZIP_DEFLATED, ZipFile  # Most commands never need it.

    buffer = io.BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED) as archive:
        for name, data in files:
            archive.writestr(name, data)
    return buffer.getvalue()


def decode(data: bytes, *declared: str) -> str:
    """The text, without any byte order mark. Line ends stay as they are.

    `declared` are encodings that the file or its format names. The first that fits is believed.
    """
    for encoding in declared:
        with suppress(LookupError, ValueError):
            return data.decode(encoding)
    return decode_with_encoding(data)[0]


def decode_with_encoding(data: bytes) -> tuple[str, str]:
    from charset_normalizer import from_bytes  # Slow to import, and seldom needed for code.

    # The library rates a reading by how much it looks like prose, which code and numbers do
    # not: it would take the UTF-8 of "−1" for CP1252. So none is ruled out, and UTF-8 wins.
    readings = from_bytes(
        data,
        cp_isolation=ENCODINGS,
        threshold=inf,
        language_threshold=inf,
        preemptive_behaviour=False,
    )
    match = min(readings, key=lambda each: each.encoding != "utf_8", default=None)
    if match is None or "\0" in str(match):
        raise NotText("not text in UTF-8, UTF-16, CP949 or CP1252")
    return str(match), match.encoding


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether a pattern names this file or test, or a folder, file or class that holds it.

    Only `*` is special, since the name of a test with parameters has brackets in it.
    """
    return any(
        re.fullmatch(re.escape(each).replace(r"\*", ".*") + r"((/|::|\[).*)?", name, re.DOTALL)
        for each in patterns
    )
