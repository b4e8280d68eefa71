"""Read a table of labelled points from a spreadsheet, as people save it.

No row that could be data is passed over in silence. It is read, or an error names it, or a note
says that it was left out.
"""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from math import lcm
from typing import NamedTuple

from grader.errors import InputError
from grader.sheets import Sheet

MAX_COLUMNS = 2_000
MAX_CELLS = 1_000_000
MAX_DIGITS = 200_000_000
"""In the whole table, once all its numbers are written over one denominator."""
MAX_LENGTH, MAX_EXPONENT = 500, 999
"""Of one number."""

_TYPOGRAPHY = str.maketrans(
    "−–—‐‑－＋０１２３４５６７８９．，\u00a0\u202f\u2009’",
    "------+0123456789.,   '",
    "\u200b\u200e\u200f\ufeff",
)
_NUMERAL = re.compile(
    r"([-+]?) ?([.,]?\d[\d.,' ]*?)(?:[eE]([-+]?\d+))?(?: ?(%)|/([1-9]\d*))?", re.A
)
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}(?:[{other}' ]\d{{3}})+)(?:[{mark}](\d*))?")
    for mark, other in (".,", ",.")
}
_EVERYDAY = re.compile(r"-?\d{1,40}(\.(\d{1,2}|\d{4,40}))?([eE][-+]?\d{1,3})?", re.A)
_TRUTH = {"false": "0", "true": "1"}
_MISSING = re.compile(r"|-+|\?|\.|n/?a|[-+]?(nan|inf|infinity)|null|none|#\S+[!?]|#n/a", re.I)
_SIGNS = {"-": "-1", "+": "1"}


@dataclass(frozen=True)
class LabelledPoints:
    names: list[str]
    points: list[tuple[Fraction, ...]]
    labels: list[bool]
    """True where a row has the larger label."""
    label_names: dict[bool, str]
    row_numbers: list[int]
    notes: list[str]


class _Row(NamedTuple):
    number: int
    cells: list[str]


class _TableError(Exception):
    """Its arguments are what is wrong and, if one row is to blame, that row."""


def read_points(sheet: Sheet, decimal_mark: str | None = None) -> LabelledPoints:
    """Read a header, then rows whose last column is the label."""
    notes: list[str] = []
    try:
        header, rows = _header_and_rows(sheet, notes)
        *columns, last = _columns(header, rows, notes)
        names = [header.cells[at] or f"x{order}" for order, at in enumerate(columns, 1)]
        named = list(zip(columns, names, strict=True))
        values = [[_number(row, at, name) for at, name in named] for row in rows]
        mark = decimal_mark or _decimal_mark(sheet, rows, columns, values)
        points = [tuple(_under(mark, each) for each in point) for point in values]
        _check_digits(points)
        labels, label_names = _labels(rows, last, mark, notes)
    except _TableError as error:
        problem, *blamed = error.args
        place = f"{sheet.path}, row {blamed[0].number}" if blamed else sheet.path
        raise InputError(f"{place}: {problem}") from None
    return LabelledPoints(names, points, labels, label_names, [row.number for row in rows], notes)


def _header_and_rows(sheet: Sheet, notes: list[str]) -> tuple[_Row, list[_Row]]:
    """The rows that hold anything, each up to its last filled cell. A missing header is row 0."""
    rows = []
    for number, written in enumerate(sheet.rows, 1):
        cells = [*map(plain, written)]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            rows.append(_Row(number, cells))
    if not any(len(row.cells) > 1 for row in rows):
        raise _TableError(
            "there is no table. Give a header, then rows of numbers that end in a label, "
            "with commas, semicolons or tabs between the cells."
        )
    while _is_remark(rows[-1]):
        notes.append(f"Row {rows.pop().number} is taken as a remark, and left out.")
    start = _start_of_data(rows)
    if start == len(rows):
        raise _TableError("there is a header but no data. Add rows under it.")
    above = [row for row in rows[:start] if len(row.cells) > 1]
    header = above[-1] if above else _Row(0, [])
    if not above:
        notes.append(f"There is no header, so row {rows[start].number} is read as data.")
    elif any(map(readings, header.cells)):
        notes.append(f"Row {header.number} is taken as the header, and left out.")
    if titles := [str(row.number) for row in rows[:start] if row is not header]:
        notes.append(f"Left out as titles: row {', '.join(titles[:10])}.")
    return header, rows[start:]


def _start_of_data(rows: list[_Row]) -> int:
    """The first row that is data, or was meant to be. The header and titles stand above it."""
    width = len(rows[-1].cells)
    wide = [at for at, row in enumerate(rows) if len(row.cells) > 1]
    numeric = (at for at in wide if _looks_like_data(rows[at], width))
    start = next(numeric, wide[0] + 1)
    if start == wide[0] and _is_numbered_header(rows[start:]):
        return start + 1
    # A row of words under the header counts as mistyped data if it ends in a label.
    labels = {_label_value(row.cells[-1]) for row in rows[start:]}
    full = [at for at in wide if at < start and len(rows[at].cells) == width]
    for at in full[1:]:
        if len(labels) < 2 or _label_value(rows[at].cells[-1]) in labels:
            start = at
            break
    # Data starts right under the header, so that an error names any lone cell in between.
    headers = [at for at in full if at < start]
    return headers[-1] + 1 if headers else start


def _looks_like_data(row: _Row, width: int) -> bool:
    *features, label = row.cells
    given = [cell for cell in features if not _MISSING.fullmatch(cell)]
    numbers = sum(bool(readings(cell)) for cell in given)
    if len(row.cells) != width:  # A title such as "Homework, 3" has a number too.
        return 0 < numbers == len(given)
    return bool(numbers or readings(label)) or not given


def _is_numbered_header(rows: list[_Row]) -> bool:
    """Columns named 0, 1, 2, as pandas names them, above rows with other labels than that."""
    *names, label = [cell for cell in rows[0].cells if cell]
    labels = {_label_value(row.cells[-1]) for row in rows[1:]}
    if len(labels) != 2 or _label_value(label) in labels:
        return False
    numbered = [*names, label] if readings(label) else names
    return any(numbered == [str(first + at) for at in range(len(numbered))] for first in (0, 1))


def _is_remark(row: _Row) -> bool:
    """A lone cell of prose, such as a source."""
    text = row.cells[0]
    prose = re.match(r"[#*※]|[^\W\d].*[\s:]", text) and not _MISSING.fullmatch(text)
    return len(row.cells) == 1 and bool(prose)


def _columns(header: _Row, rows: list[_Row], notes: list[str]) -> list[int]:
    """The columns that hold the table, with the label's last. Short rows are padded in place."""
    width = len(header.cells or rows[0].cells)
    for row in rows:
        if len(row.cells) > width:
            raise _TableError(
                f"it has {len(row.cells)} cells, but row {header.number or rows[0].number} "
                f"has {width}. Name every column, and quote numbers that hold a separator.",
                row,
            )
    if width > MAX_COLUMNS or width * len(rows) > MAX_CELLS:
        raise _TableError(
            f"the limit is {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Use fewer."
        )
    every = [header, *rows]
    for row in every:
        row.cells.extend([""] * (width - len(row.cells)))
    columns = [at for at in range(width) if any(row.cells[at] for row in every)]
    if header.number and header.cells[columns[0]] in ("", "Unnamed: 0") and len(columns) > 2:
        # pandas and R save row numbers there. As an input, they would change the verdict.
        first = [row.cells[columns[0]] for row in rows]
        if len(set(first)) < len(first) or not all(map(str.isdigit, first)):
            raise _TableError("the first column has no name. Name it or delete it.", header)
        notes.append("The unnamed first column is taken as row numbers, and left out.")
        del columns[0]
    if len(columns) < 2:
        raise _TableError("there is one column. Give at least one of numbers, then the label.")
    return columns


def _number(row: _Row, column: int, name: str) -> dict[str, Fraction]:
    """The readings of a cell that must be a number."""
    cell = row.cells[column]
    if values := readings(cell):
        return values
    if not cell:
        raise _TableError(f"{_quoted(name)} is empty. Fill it in or delete the row.", row)
    if len(cell) > MAX_LENGTH or re.fullmatch(r"[-+\d.,]+[eE][-+]?\d{4,}", cell):
        raise _TableError(
            f"{_quoted(cell)} is past the limit of {MAX_LENGTH} characters and exponents "
            f"of ±{MAX_EXPONENT}. Round or rescale {_quoted(name)}.",
            row,
        )
    raise _TableError(
        f"{_quoted(cell)} under {_quoted(name)} is not a finite number. "
        "Correct it, or delete its row or column.",
        row,
    )


def plain(cell: str) -> str:
    """The cell without typography: true minus signs, full-width digits, special spaces."""
    return (cell if cell.isascii() else cell.translate(_TYPOGRAPHY)).strip()


def readings(cell: str) -> dict[str, Fraction]:
    """The value of a plain cell under each decimal mark that makes a number of it.

    `0,5` has one reading. `1,234` has two that differ, `7` two that agree, and `seven` none.
    """
    if _EVERYDAY.fullmatch(cell):  # Nearly every cell is, and this way is three times as quick.
        value = Fraction(*Decimal(cell).as_integer_ratio())
        return dict.fromkeys("." if "." in cell else ".,", value)
    if cell.startswith("(") and cell.endswith(")"):  # Accountants write -2 as (2).
        cell = "-" + cell[1:-1]
    numeral = len(cell) <= MAX_LENGTH and _NUMERAL.fullmatch(_TRUTH.get(cell.lower(), cell))
    if not numeral or abs(int(numeral[3] or 0)) > MAX_EXPONENT:
        return {}
    sign, digits, exponent, percent, divisor = numeral.groups()
    if divisor and not digits.isdigit():  # 1 100/3 could be a mixed number.
        return {}
    values = {}
    for mark, pattern in _DIGITS.items():
        if parts := pattern.fullmatch(digits):
            whole = re.sub(r"\D", "", parts[1])
            value = Fraction(Decimal(f"{sign}{whole}.{parts[2] or ''}e{exponent or 0}"))
            values[mark] = value / (100 if percent else int(divisor or 1))
    return values


def _under(mark: str, values: dict[str, Fraction]) -> Fraction:
    """The reading under this mark, or else the only one."""
    return values[mark] if mark in values else next(iter(values.values()))


def _decimal_mark(
    sheet: Sheet, rows: list[_Row], columns: list[int], values: list[list[dict[str, Fraction]]]
) -> str:
    """The mark for numbers such as 1,234, judged by those that can be read only one way."""
    seen: set[str] = set()
    doubtful: dict[str, tuple[_Row, str]] = {}
    for row, point in zip(rows, values, strict=True):
        for column, each in zip(columns, point, strict=True):
            if len(each) == 1:
                seen.update(each)
            elif each["."] is not each[","] and each["."] != each[","]:
                cell = row.cells[column]
                doubtful.setdefault("," if "," in cell else ".", (row, cell))
    if len(seen) == 1:
        return seen.pop()
    # Semicolons are what spreadsheets put between numbers with decimal commas.
    usual = "," if sheet.separator == ";" else "."
    if not doubtful or (doubtful.keys() == {usual} and not seen):
        return usual
    row, cell = doubtful.get(",") or doubtful["."]
    raise _TableError(
        f"the mark in {_quoted(cell)} could set off decimals or thousands. "
        "Say how decimals are written, with --decimal point or --decimal comma.",
        row,
    )


def _check_digits(points: list[tuple[Fraction, ...]]) -> None:
    allowed_bits = min(10_000, 3.33 * MAX_DIGITS / (len(points) * len(points[0])))
    unit = 1
    for denominator in {value.denominator for point in points for value in point}:
        unit = lcm(unit, denominator)
        if unit.bit_length() > allowed_bits:
            raise _TableError("its numbers need too many digits in all. Round the finest.")


def _labels(
    rows: list[_Row], column: int, mark: str, notes: list[str]
) -> tuple[list[bool], dict[bool, str]]:
    """Numbers are compared by value, and words alphabetically, whatever their case."""
    first_rows: dict[Fraction | str, _Row] = {}
    keys = []
    for row in rows:
        cell = row.cells[column]
        keys.append(_label_value(cell, mark))
        if isinstance(keys[-1], str) and _MISSING.fullmatch(cell):
            raise _TableError("the label is missing from the last column. Fill it in.", row)
        first_rows.setdefault(keys[-1], row)
        if len(first_rows) > 2 or type(keys[-1]) is not type(keys[0]):
            found = ", ".join(_quoted(each.cells[column]) for each in first_rows.values())
            raise _TableError(
                f"the last column holds {found}. It must be the label: "
                "one of two numbers, or one of two words.",
                row,
            )
    if len(first_rows) == 1:
        only = _quoted(rows[0].cells[column])
        notes.append(f"The last column is the label, and it is {only} in every row.")
    larger = max(first_rows)
    names = {key == larger: row.cells[column] for key, row in first_rows.items()}
    return [key == larger for key in keys], names


def _label_value(cell: str, mark: str = ".") -> Fraction | str:
    values = readings(_SIGNS.get(cell, cell))
    return _under(mark, values) if values else unicodedata.normalize("NFC", cell).casefold()


def _quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 30 else cell[:30] + "…")
