"""A TA's own pattern for the student's id in a file's name."""

import re
from dataclasses import dataclass
from unicodedata import normalize

from grader.errors import InputError
from grader.intake.names import clean_name, without_extensions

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
