"""List a folder, pack a zip, and write a file so that nobody ever finds half of one."""

import io
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

PACKAGE = Path(__file__).parent


def write_atomically(path: Path, data: bytes) -> None:
    draft = draft_beside(path)
    try:
        draft.write_bytes(data)
        draft.replace(path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise


def draft_beside(path: Path) -> Path:
    return path.with_name(f".{os.urandom(8).hex()}.draft")


def remove_drafts(folder: Path) -> None:
    """Those that a killed process left."""
    for draft in folder.glob(f".{'[0-9a-f]' * 16}.draft"):
        draft.unlink(missing_ok=True)


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """In order, less hidden files. Links are followed, since courses share data that way."""
    if not folder.is_dir() or (real := folder.resolve()) in above:  # A loop of links.
        return
    for path in sorted(folder.iterdir()):
        if not path.name.startswith((".", "__pycache__")):
            yield from [path] if path.is_file() else files_under(path, (*above, real))


def contents_under(folder: Path) -> dict[str, bytes]:
    """By relative path."""
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files_under(folder)}


def zipped(files: Iterable[tuple[str, bytes]]) -> bytes:
    from zipfile import ZIP_DEFLATED, ZipFile  # Most commands never need it.

    buffer = io.BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED) as archive:
        for name, data in files:
            archive.writestr(name, data)
    return buffer.getvalue()
