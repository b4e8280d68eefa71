"""Zips, read in memory. No member's name is ever used as a path on disk."""

import io
import re
import stat
from dataclasses import dataclass, field
from posixpath import dirname, join
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from grader.files import decode
from grader.intake.submission import (
    CODE_NAME,
    MAX_FILES,
    MAX_LISTED,
    MAX_NESTING,
    Unreadable,
    check_size,
    folders_of,
    listed,
    litter_in,
    numbered,
    safe_path,
    split_path,
    without_extensions,
)
from grader.messages import Text, say

ENCRYPTED, UTF8_NAME = 0x1, 0x800
SIGNATURES = (b"PK\3\4", b"PK\5\6")
# Word, Excel, HWPX, OpenDocument, numpy and PyTorch files are zips too.
DOCUMENT_PART = re.compile(r"\[Content_Types]\.xml|mimetype")
DOCUMENT_NAME = re.compile(r"\.(npz|pth?|keras|whl|jar)\Z", re.IGNORECASE)


def decode_name(raw: bytes) -> str:
    """A name is too short for detection: it is UTF-8, from Korean Windows, or in zip's default."""
    return decode(raw, "utf-8", "cp949", "cp437")


def member_name(member: ZipInfo) -> str:
    name = member.orig_filename
    return name if member.flag_bits & UTF8_NAME else decode_name(name.encode("cp437"))


def is_link(member: ZipInfo) -> bool:
    return stat.S_ISLNK(member.external_attr >> 16)


def is_document(name: str, archive: ZipFile) -> bool:
    return bool(DOCUMENT_NAME.search(name)) or any(map(DOCUMENT_PART.fullmatch, archive.namelist()))


def read_member(archive: ZipFile, member: ZipInfo) -> bytes:
    """At most the size that the member claims, which the caller has checked."""
    name = listed([member_name(member)])
    if member.flag_bits & ENCRYPTED:
        raise Unreadable(say("intake.encrypted", name=name))
    # With the other methods, zipfile sets no bound on what one block may expand to.
    if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
        raise Unreadable(say("intake.compression", name=name))
    try:
        with archive.open(member) as stream:
            return stream.read(member.file_size + 1)
    except Exception:  # A damaged zip raises any of a dozen types.
        raise Unreadable(say("intake.damaged_zip", name=name)) from None


def cost(member: ZipInfo) -> int:
    """The bytes that it counts for against the size limit."""
    return max(member.file_size, member.compress_size)


@dataclass
class Unpacked:
    """One student's files, with every zip of code opened in place."""

    files: dict[str, bytes] = field(default_factory=dict)
    litter: set[str] = field(default_factory=set)
    links: list[str] = field(default_factory=list)
    faults: list[Text] = field(default_factory=list)
    """Why some file could not be taken out."""
    _sizes: list[int] = field(default_factory=list)
    _listed: int = 0

    def add(self, files: list[tuple[str, bytes]], folder: str = "", depth: int = 0) -> None:
        zips = []
        for path, data in files:
            path = safe_path(join(folder, safe_path(path)))
            if data.startswith(SIGNATURES):
                zips.append((path, data))
            else:
                self._keep(path, data)
        for path, data in zips:
            self._open(path, data, depth + 1)

    def wanted(self, path: str) -> bool:
        litter = litter_in(split_path(path))
        if litter:
            self.litter.add(litter)
        return not litter

    def tree(self) -> dict[str, bytes]:
        """The files, where one that has a folder's name makes way for the folder."""
        folders = folders_of(self.files)
        taken = folders | set(self.files)
        for path in sorted(folders & set(self.files)):
            free = numbered(path, taken)
            taken.add(free)
            self.files[free] = self.files.pop(path)
        return dict(sorted(self.files.items()))

    def _keep(self, path: str, data: bytes) -> None:
        if self.files.get(path) != data:
            self.files[numbered(path, self.files)] = data

    def _open(self, path: str, data: bytes, depth: int) -> None:
        self._listed += data.count(b"PK\1\2")  # Count first: ZipFile would load any number.
        if self._listed > MAX_LISTED:
            raise Unreadable(say("intake.too_many_files", limit=MAX_FILES))
        try:
            archive = ZipFile(io.BytesIO(data))
        except Exception:  # As in read_member.
            self.faults.append(say("intake.damaged_zip", name=listed([path])))
            return
        if is_document(path, archive) or self._is_data(archive):
            self._keep(path, data)
            return
        if depth > MAX_NESTING:
            raise Unreadable(say("intake.too_deep", limit=MAX_NESTING))
        files = self._members(archive)
        folder = dirname(path)
        if any(self.files.get(join(folder, safe_path(name)), each) != each for name, each in files):
            folder = without_extensions(path)
        self.add(files, folder, depth)

    def _is_data(self, archive: ZipFile) -> bool:
        """A zip without code, beside code, is there for that code to open."""
        return any(map(CODE_NAME.search, self.files)) and not any(
            CODE_NAME.search(name) or name.lower().endswith(".zip") for name in archive.namelist()
        )

    def _members(self, archive: ZipFile) -> list[tuple[str, bytes]]:
        members = [
            (name, member)
            for member in archive.infolist()
            if self.wanted(name := member_name(member)) and not name.endswith(("/", "\\"))
        ]
        self._sizes += [cost(member) for _, member in members]
        check_size(self._sizes)
        files = []
        for name, member in members:
            try:
                if is_link(member):
                    self.links.append(name)
                else:
                    files.append((name, read_member(archive, member)))
            except Unreadable as error:
                self.faults.append(error.why)
        return files
