"""Bytes to text, for every file that people bring."""

from math import inf

from charset_normalizer import from_bytes

# Left to choose among all encodings, the library misreads short files.
ENCODINGS = ["utf_8", "utf_16", "cp949", "cp1252"]


class NotText(ValueError):
    """The bytes are not text in any of the encodings that we read."""


def decode(data: bytes) -> str:
    """The text, without any byte order mark. Line ends stay as they are."""
    return decode_with_encoding(data)[0]


def decode_with_encoding(data: bytes) -> tuple[str, str]:
    # The library rates a reading by how much it looks like prose, which code and numbers do
    # not: it would take the UTF-8 of "−1" for CP1252. So none is ruled out, and UTF-8 wins.
    matches = from_bytes(
        data,
        cp_isolation=ENCODINGS,
        threshold=inf,
        language_threshold=inf,
        preemptive_behaviour=False,
    )
    match = min(matches, key=lambda each: each.encoding != "utf_8", default=None)
    if match is None or "\0" in str(match):
        raise NotText("not text in UTF-8, UTF-16, CP949 or CP1252")
    return str(match), match.encoding
