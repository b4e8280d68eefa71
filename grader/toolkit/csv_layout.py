"""Which rows of a spreadsheet are a table's data, and which are titles, header and remarks."""

import re
import unicodedata
from fractions import Fraction
from typing import NamedTuple

from grader.toolkit.numerals import readings, under

MISSING = re.compile(r"|-+|\?|\.|n/?a|[-+]?(nan|inf|infinity)|null|none|#\S+[!?]|#n/a", re.I)
SIGNS = {"-": "-1", "+": "1"}


class Row(NamedTuple):
    number: int
    cells: list[str]
    """Up to the last that is not empty."""


def start_of_data(rows: list[Row]) -> int:
    """The first row that is data, or was meant to be. The header and titles stand above it."""
    width = len(rows[-1].cells)
    wide = [at for at, row in enumerate(rows) if len(row.cells) > 1]
    numeric = (at for at in wide if _looks_like_data(rows[at], width))
    start = next(numeric, wide[0] + 1)
    if start == wide[0] and _is_numbered_header(rows[start:]):
        return start + 1
    # A row of words between the header and the numbers may be data gone wrong.
    labels = {label_value(row.cells[-1]) for row in rows[start:]}
    full = [at for at in wide if at < start and len(rows[at].cells) == width]
    for at in full[1:]:
        if len(labels) < 2 or label_value(rows[at].cells[-1]) in labels:
            start = at
            break
    # So may a lone cell there.
    headers = [at for at in full if at < start]
    return headers[-1] + 1 if headers else start


def _looks_like_data(row: Row, width: int) -> bool:
    *features, label = row.cells
    given = [cell for cell in features if not MISSING.fullmatch(cell)]
    numbers = sum(bool(readings(cell)) for cell in given)
    if len(row.cells) != width:  # A title such as "Homework, 3" is not.
        return 0 < numbers == len(given)
    return bool(numbers or readings(label)) or not given


def _is_numbered_header(rows: list[Row]) -> bool:
    """Columns named 0, 1, 2, as pandas names them, above rows with other labels than that."""
    *names, label = [cell for cell in rows[0].cells if cell]
    labels = {label_value(row.cells[-1]) for row in rows[1:]}
    if len(labels) != 2 or label_value(label) in labels:
        return False
    numbered = [*names, label] if readings(label) else names
    return any(numbered == [str(first + at) for at in range(len(numbered))] for first in (0, 1))


def is_remark(row: Row) -> bool:
    """A lone cell of prose, such as a source."""
    text = row.cells[0]
    prose = re.match(r"[#*※]|[^\W\d].*[\s:]", text) and not MISSING.fullmatch(text)
    return len(row.cells) == 1 and bool(prose)


def label_value(cell: str, mark: str = ".") -> Fraction | str:
    values = readings(SIGNS.get(cell, cell))
    return under(mark, values) if values else unicodedata.normalize("NFC", cell).casefold()
