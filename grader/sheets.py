"""Spreadsheets: reading them as people save them, filling one in, and writing our own."""

import codecs
import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from grader.errors import InputError
from grader.files import NotText, decode_with_encoding
from grader.messages import Text, say

MAX_BYTES = 32_000_000
MAX_UNPACKED_BYTES = 100_000_000
MAX_ROWS = 1_048_576  # Excel's own limit.
MAX_CELLS = 2_500_000
MAX_HEADER_ROW = 50

# If several fit equally well the first wins, since commas also occur in names and numbers.
SEPARATORS = "\t;|,"


@dataclass(frozen=True)
class Sheet:
    path: Path
    rows: list[list[str]]
    """Every row, empty ones too, so `rows[0]` is a spreadsheet's row 1. Lengths may differ."""
    separator: str = ","
    text: str | None = None
    """A CSV or TSV file as it was written. None for a workbook."""
    encoding: str = ""
    preamble: bytes = b""
    """The byte order mark and Excel's `sep=` line, where there are any."""

    def filled(
        self, changes: dict[tuple[int, int], str], columns: Collection[int] | None = None
    ) -> bytes:
        """The original file with only these cells replaced, and if given, only these columns.

        Rows and columns count from 0.
        """
        if self.text is None:
            raise InputError(say("sheets.workbook", path=self.path))
        records = [written for _, written in _records(self.text, self.separator)]
        for (row, column), value in changes.items():
            records[row] = self._replaced(records[row], column, value)
        if columns:
            records = [self._narrowed(record, columns) for record in records]
        try:
            return self.preamble + "".join(records).encode(self.encoding)
        except UnicodeEncodeError as error:
            letters = error.object[error.start : error.end]
            raise InputError(
                say("sheets.cannot_hold", path=self.path, encoding=self.encoding, letters=letters)
            ) from None

    def _replaced(self, record: str, column: int, value: str) -> str:
        cells, line_end = self._split(record)
        cells += [""] * (column + 1 - len(cells))
        if cells[column].lstrip(" ").startswith('"') or set(value) & {self.separator, *'"\r\n'}:
            value = '"' + value.replace('"', '""') + '"'
        cells[column] = value
        return self.separator.join(cells) + line_end

    def _narrowed(self, record: str, columns: Collection[int]) -> str:
        cells, line_end = self._split(record)
        kept = (cell for column, cell in enumerate(cells) if column in columns)
        return self.separator.join(kept) + line_end

    def _split(self, record: str) -> tuple[list[str], str]:
        """Each cell as it was written, which the csv module does not tell, and the line's end."""
        body, mark = record.rstrip("\r\n"), re.escape(self.separator)
        cells = re.findall(f'( *"(?:[^"]|"")*"|[^{mark}]*){mark}', body + self.separator)
        return cells, record[len(body) :]


def read_sheet(path: Path, wanted: Callable[[list[str]], object] = any) -> Sheet:
    """Read a CSV, TSV or xlsx file. Its content tells which it is, not its name.

    In a workbook, worksheets with no `wanted` row are passed over.
    """
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(say("sheets.cannot_read", path=path, reason=error.strerror)) from None
    if len(data) > MAX_BYTES:
        raise _too_large(path, f"{MAX_BYTES // 10**6} MB")
    if data.startswith(b"PK\3\4"):
        return Sheet(path, _workbook_rows(path, data, wanted))
    return _read_delimited(path, data)


def find_header(rows: list[list[str]], score: Callable[[list[str]], int]) -> int | None:
    """The index of the first row with the best score above 0. Titles may stand above it."""
    scores = list(map(score, rows[:MAX_HEADER_ROW]))
    return scores.index(max(scores)) if any(scores) else None


def write_csv(rows: Iterable[Iterable[object]]) -> bytes:
    """A new sheet, in which None is an empty cell and no text can act as a formula."""
    output = io.StringIO()
    csv.writer(output).writerows(map(_not_a_formula, row) for row in rows)
    # Without the byte order mark, Korean Excel reads the file as CP949.
    return output.getvalue().encode("utf-8-sig", errors="replace")


def _not_a_formula(cell: object) -> object:
    if isinstance(cell, str) and re.match(r"(?!-\d+(\.\d+)?\Z)(\s*[-=+@－＝＋＠]|[\t\r\n])", cell):
        return "'" + cell
    return cell


def _too_large(path: Path, limit: Text | str) -> InputError:
    return InputError(say("sheets.too_large", path=path, limit=limit))


def _bounded(path: Path, rows: Iterable[list[str]]) -> list[list[str]]:
    kept, cells = [], 0
    for row in rows:
        kept.append(row)
        cells += len(row)
        if cells > MAX_CELLS or len(kept) > MAX_ROWS:
            raise _too_large(path, say("sheets.rows_or_cells", rows=MAX_ROWS, cells=MAX_CELLS))
    return kept


def _read_delimited(path: Path, data: bytes) -> Sheet:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError(say("sheets.old_excel", path=path))
    try:
        text, encoding = decode_with_encoding(data)
    except NotText:
        raise InputError(say("sheets.not_text", path=path)) from None
    if re.match(r"\s*<(!doctype|html|table|meta|\?xml)", text, re.IGNORECASE):
        raise InputError(say("sheets.web_page", path=path))
    if encoding == "utf_16":  # That codec would write this machine's byte order, not the file's.
        encoding += "_be" if data.startswith(codecs.BOM_UTF16_BE) else "_le"
    declared = re.match(r'"?sep=([^"\r\n])"?[,;\t]*(\r\n?|\n)', text, re.IGNORECASE)
    text = text[declared.end() :] if declared else text
    separator = declared[1] if declared else max(SEPARATORS, key=lambda s: _even_rows(text, s))
    preamble = data[: len(data) - len(text.encode(encoding))]
    separator = separator if separator in text else ","
    rows = _bounded(path, _delimited_rows(path, text, separator))
    return Sheet(path, rows, separator, text, encoding, preamble)


def _even_rows(text: str, separator: str) -> int:
    """How many of the first rows this separator cuts into the same number of cells."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        for cells, _ in islice(_records(text[:1_000_000], separator, strict=False), 1000):
            widths[len(cells)] += len(cells) > 1
    return max(widths.values(), default=0)


def _records(text: str, separator: str, strict: bool = True) -> Iterator[tuple[list[str], str]]:
    """Each row's cells, and the row as it was written."""
    stream = io.StringIO(text, newline="")
    start = 0
    for cells in csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=strict):
        yield cells, text[start : stream.tell()]
        start = stream.tell()


def _delimited_rows(path: Path, text: str, separator: str) -> Iterator[list[str]]:
    number = 1
    try:
        for cells, _ in _records(text, separator):
            yield cells
            number += 1
    except csv.Error as error:
        raise InputError(say("sheets.bad_row", path=path, row=number, error=error)) from None


def _workbook_rows(
    path: Path, data: bytes, wanted: Callable[[list[str]], object]
) -> list[list[str]]:
    """The worksheet that Excel opens on, or failing that, the first with a wanted row."""
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise _too_large(path, say("sheets.unpacked", size=MAX_UNPACKED_BYTES // 10**6))
        with warnings.catch_warnings(action="ignore"):  # They are about styles and extensions.
            book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
            for sheet in sorted(book.worksheets, key=lambda each: each is not book.active):
                sheet.reset_dimensions()  # Some programs state a wrong size.
                rows = _bounded(path, ([_shown(cell) for cell in row] for row in sheet.rows))
                if sheet.sheet_state == "visible" and any(map(wanted, rows)):
                    return rows
    except InputError:
        raise
    except Exception:  # openpyxl has no error of its own for a damaged file.
        raise InputError(say("sheets.damaged", path=path)) from None
    return []


def _shown(cell: Any) -> str:
    """A cell as Excel shows it, except that a format never rounds or decorates a number."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, int | float):
        return str(value).removesuffix(" 00:00:00") if cell.is_date else str(value)
    if value != int(value) or abs(value) >= 1e21:
        return f"{value:.15g}"
    # Formats such as 00000 and 0000-000 are how a registrar keeps an id's leading zeros.
    pattern = re.sub(r'[\\"]|_.|;.*', "", cell.number_format).strip()
    digits = str(int(value)).zfill(pattern.count("0"))
    if value < 0 or not re.fullmatch(r"0[-0 ]*", pattern):
        return str(int(value))
    extra = len(digits) - pattern.count("0")
    return digits[:extra] + pattern.replace("0", "{}").format(*digits[extra:])
