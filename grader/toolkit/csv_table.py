"""A table of labelled points, read from a spreadsheet.

No row that could be data is passed over. It is read, or an error names it, and whatever
is left out is told in a note.
"""

import re
from dataclasses import dataclass
from fractions import Fraction
from itertools import zip_longest
from math import lcm

from grader.errors import InputError
from grader.sheets import Sheet
from grader.toolkit.csv_layout import MISSING, Row, is_remark, label_value, start_of_data
from grader.toolkit.numerals import MAX_EXPONENT, MAX_LENGTH, plain, readings, under

MAX_COLUMNS = 2_000
MAX_CELLS = 1_000_000
MAX_DIGITS = 200_000_000
"""In the whole table, once all its numbers are written over one denominator."""


@dataclass(frozen=True)
class LabelledPoints:
    names: list[str]
    points: list[tuple[Fraction, ...]]
    labels: list[bool]
    """True where a row has the larger label."""
    label_names: dict[bool, str]
    row_numbers: list[int]
    notes: list[str]

    @property
    def has_both_labels(self) -> bool:
        return len(self.label_names) == 2


def read_points(sheet: Sheet, decimal_mark: str | None = None) -> LabelledPoints:
    """Read a header, then rows whose last column is the label."""
    return _Reader(sheet).read(decimal_mark)


class _Reader:
    def __init__(self, sheet: Sheet) -> None:
        self.sheet = sheet
        self.notes: list[str] = []

    def read(self, decimal_mark: str | None) -> LabelledPoints:
        header, rows = self._header_and_rows()
        *columns, last = self._columns(header, rows)
        names = {at: _cell(header, at) or f"x{order}" for order, at in enumerate(columns, 1)}
        values = [[self._readings(row, at, names[at]) for at in columns] for row in rows]
        mark = decimal_mark or self._decimal_mark(rows, columns, values)
        points = [tuple(under(mark, each) for each in point) for point in values]
        self._check_digits(points)
        labels, label_names = self._labels(rows, last, mark)
        numbers = [row.number for row in rows]
        return LabelledPoints([*names.values()], points, labels, label_names, numbers, self.notes)

    def _error(self, problem: str, row: Row | None = None) -> InputError:
        return InputError(f"{self.sheet.path}{f', row {row.number}' if row else ''}: {problem}")

    def _header_and_rows(self) -> tuple[Row, list[Row]]:
        rows = []
        for number, written in enumerate(self.sheet.rows, 1):
            cells = [*map(plain, written)]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows.append(Row(number, cells))
        if not any(len(row.cells) > 1 for row in rows):
            raise self._error(
                "there is no table. Give a header, then rows of numbers that end in a label, "
                "with commas, semicolons or tabs between the cells."
            )
        while is_remark(rows[-1]):
            self.notes.append(f"Row {rows.pop().number} is taken as a remark, and left out.")
        start = start_of_data(rows)
        if start == len(rows):
            raise self._error("there is a header but no data. Add rows under it.")
        above = [row for row in rows[:start] if len(row.cells) > 1]
        header = above[-1] if above else Row(0, [])
        if not above:
            self.notes.append(f"There is no header, so row {rows[start].number} is read as data.")
        elif any(map(readings, header.cells)):
            self.notes.append(f"Row {header.number} is taken as the header, and left out.")
        if titles := [str(row.number) for row in rows[:start] if row is not header]:
            self.notes.append(f"Left out as titles: row {', '.join(titles[:10])}.")
        return header, rows[start:]

    def _columns(self, header: Row, rows: list[Row]) -> list[int]:
        """The columns that hold the table, the label's last."""
        width = len(header.cells or rows[0].cells)
        for row in rows:
            if len(row.cells) > width:
                raise self._error(
                    f"it has {len(row.cells)} cells, but row {header.number or rows[0].number} "
                    f"has {width}. Name every column, and quote numbers that hold a separator.",
                    row,
                )
        if width > MAX_COLUMNS or width * len(rows) > MAX_CELLS:
            raise self._error(
                f"the limit is {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Use fewer."
            )
        every = zip_longest(header.cells, *(row.cells for row in rows))
        columns = [at for at, cells in enumerate(every) if any(cells)]
        if header.cells and _cell(header, columns[0]) in ("", "Unnamed: 0") and len(columns) > 2:
            # How pandas and R save a table. Row numbers would make most tables separable.
            first = [_cell(row, columns[0]) for row in rows]
            if len(set(first)) < len(first) or not all(map(str.isdigit, first)):
                raise self._error("the first column has no name. Name it or delete it.", header)
            self.notes.append("The unnamed first column is taken as row numbers, and left out.")
            del columns[0]
        if len(columns) < 2:
            raise self._error("there is one column. Give at least one of numbers, then the label.")
        return columns

    def _readings(self, row: Row, column: int, name: str) -> dict[str, Fraction]:
        cell = _cell(row, column)
        if values := readings(cell):
            return values
        if not cell:
            raise self._error(f"{_quoted(name)} is empty. Fill it in or delete the row.", row)
        if len(cell) > MAX_LENGTH or re.fullmatch(r"[-+\d.,]+[eE][-+]?\d{4,}", cell):
            raise self._error(
                f"{_quoted(cell)} is past the limit of {MAX_LENGTH} characters and exponents "
                f"of ±{MAX_EXPONENT}. Round or rescale {_quoted(name)}.",
                row,
            )
        raise self._error(
            f"{_quoted(cell)} under {_quoted(name)} is not a finite number. "
            "Correct it, or delete its row or column.",
            row,
        )

    def _decimal_mark(
        self, rows: list[Row], columns: list[int], values: list[list[dict[str, Fraction]]]
    ) -> str:
        """The mark for numbers such as 1,234, judged by those that can be read only one way."""
        seen: set[str] = set()
        doubtful: dict[str, tuple[Row, str]] = {}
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
        usual = "," if self.sheet.separator == ";" else "."
        if not doubtful or (doubtful.keys() == {usual} and not seen):
            return usual
        row, cell = doubtful.get(",") or doubtful["."]
        raise self._error(
            f"the mark in {_quoted(cell)} could set off decimals or thousands. "
            "Say how decimals are written, with --decimal point or --decimal comma.",
            row,
        )

    def _check_digits(self, points: list[tuple[Fraction, ...]]) -> None:
        allowed_bits = min(10_000, 3.33 * MAX_DIGITS / (len(points) * len(points[0])))
        unit = 1
        for denominator in {value.denominator for point in points for value in point}:
            unit = lcm(unit, denominator)
            if unit.bit_length() > allowed_bits:
                raise self._error("its numbers need too many digits in all. Round the finest.")

    def _labels(
        self, rows: list[Row], column: int, mark: str
    ) -> tuple[list[bool], dict[bool, str]]:
        """Numbers are compared by value, and words alphabetically, whatever their case."""
        first_rows: dict[Fraction | str, Row] = {}
        keys = []
        for row in rows:
            cell = _cell(row, column)
            keys.append(label_value(cell, mark))
            if isinstance(keys[-1], str) and MISSING.fullmatch(cell):
                raise self._error("the label is missing from the last column. Fill it in.", row)
            first_rows.setdefault(keys[-1], row)
            if len(first_rows) > 2 or type(keys[-1]) is not type(keys[0]):
                found = ", ".join(_quoted(each.cells[column]) for each in first_rows.values())
                raise self._error(
                    f"the last column holds {found}. It must be the label: "
                    "one of two numbers, or one of two words.",
                    row,
                )
        if len(first_rows) == 1:
            only = _quoted(rows[0].cells[column])
            self.notes.append(f"The last column is the label, and it is {only} in every row.")
        larger = max(first_rows)
        names = {key == larger: row.cells[column] for key, row in first_rows.items()}
        return [key == larger for key in keys], names


def _cell(row: Row, column: int) -> str:
    return row.cells[column] if column < len(row.cells) else ""


def _quoted(cell: str) -> str:
    return repr(cell if len(cell) <= 30 else cell[:30] + "…")
