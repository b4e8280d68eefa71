import csv
import io
import random
import zipfile
from datetime import datetime

import openpyxl
import pytest

from grader import sheets
from grader.errors import InputError
from grader.files import NotText, decode
from grader.sheets import find_header, read_sheet, write_csv

ROSTER = [["학번", "이름", "점수"], ["00123", "홍길동", "9,5"], [], ["00124", "Doe, Jane", ""]]
ENCODINGS = ["utf-8", "utf-8-sig", "cp949", "utf-16-le", "utf-16-be"]


@pytest.fixture
def sheet(tmp_path):
    def read(data):
        (tmp_path / "sheet").write_bytes(data)
        return read_sheet(tmp_path / "sheet")

    return read


def saved(rows, encoding="utf-8", **dialect):
    text = io.StringIO("\ufeff" * ("16" in encoding), newline="")
    text.seek(0, io.SEEK_END)
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue().encode(encoding)


def workbook(rows, formats=()):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cell, pattern in formats:
        book.active[cell].number_format = pattern
    book.save(data := io.BytesIO())
    return data.getvalue()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("", "utf-8"),
        ("x1,x2,y\n0.3,0.6,−1\n", "utf-8"),
        ("# coding: cp1252\nprint('→ ✓ ★★★ 😀')", "utf-8"),
        ("def AND(a, b):  # 홍수준\r\n", "cp949"),
        ("id;name\n1;José Müller\n", "cp1252"),
        ("x = '★★★'", "utf-16"),
    ],
)
def test_short_texts_are_decoded(text, encoding):
    assert decode(text.encode(encoding)) == text


@pytest.mark.parametrize("data", [b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", bytes(9), bytes(range(1, 256))])
def test_binary_is_not_text(data):
    with pytest.raises(NotText):
        decode(data)


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("separator", ",;\t")
def test_every_way_of_saving_gives_the_same_rows(sheet, encoding, separator):
    rows = [["2026, 1학기; 명단"], *ROSTER]
    found = sheet(saved(rows, encoding, delimiter=separator))
    assert (found.rows, found.separator) == (rows, separator)


def test_the_header_is_the_first_row_with_the_best_score():
    rows = [["Spring"], ["id", "7"], [], ["id", "name"], ["1", "Kim"], ["id", "name"]]
    assert find_header(rows, lambda row: len({"id", "name"}.intersection(row))) == 3
    assert find_header(rows, lambda row: row.count("email")) is None


def test_excels_separator_line_is_obeyed_and_kept(sheet):
    found = sheet(b"\xef\xbb\xbfsep=;\r\na,b,c;d\r\n1,2,3\r\n")
    assert found.rows == [["a,b,c", "d"], ["1,2,3"]]
    assert found.filled({(1, 2): "9"}) == b"\xef\xbb\xbfsep=;\r\na,b,c;d\r\n1,2,3;;9\r\n"


def test_filling_keeps_untidy_quoting_and_line_ends(sheet):
    data = b'id,"note",grade\r\n1, "a,\n""b""",\n\n"2",5" disk,"0"\r3,x,7'
    filled = sheet(data).filled({(1, 2): "9,5", (3, 2): "80"})
    assert filled == b'id,"note",grade\r\n1, "a,\n""b""","9,5"\n\n"2",5" disk,"80"\r3,x,7'


def test_filling_gives_the_bytes_that_saving_the_changed_rows_would(sheet):
    rng = random.Random(1)
    cells = ["", "95", "a,b", "a;b", 'say "hi"', "two\r\nlines", "홍길동", "=1+1", "끝 "]
    for _ in range(200):
        style = {
            "encoding": rng.choice(ENCODINGS),
            "delimiter": rng.choice(",;\t"),
            "lineterminator": "\r\n",
            "quoting": rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
        }
        rows = [["학번", "이름", "성적", "비고"]]
        rows += [[*rng.choices(cells, k=2), "", rng.choice(cells)] for _ in range(4)]
        found = sheet(saved(rows, **style))
        assert found.rows == rows
        changes = {(row, 2): rng.choice(cells) for row in rng.sample(range(1, 5), 2)}
        for (row, column), value in changes.items():
            rows[row][column] = value
        assert found.filled(changes) == saved(rows, **style)


def test_what_cannot_be_filled_in_is_refused(sheet):
    with pytest.raises(InputError, match="cannot hold '😀'"):
        sheet(saved(ROSTER, "cp949")).filled({(1, 2): "😀"})
    with pytest.raises(InputError, match="as CSV"):
        sheet(workbook(ROSTER)).filled({})


def test_a_workbooks_cells_read_as_excel_shows_them(sheet):
    row = [20260001.0, 123, 2026001, 0.1 + 0.7, 0.125, True, datetime(2026, 3, 2), "007"]
    formats = [("B3", "00000"), ("C3", r"0000\-000"), ("E3", "0.0")]
    rows = sheet(workbook([["명단"], [], row], formats)).rows
    assert [any(each) for each in rows] == [True, False, True]
    assert rows[2] == ["20260001", "00123", "2026-001", "0.8", "0.125", "TRUE", "2026-03-02", "007"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "old Excel file"),
        (b"<html><table><tr><td>1", "web page"),
        (b"PK\3\4 cut short", "damaged"),
        (b"%PDF-1.7\n\0\x81", "not text"),
        (b'id,name\n1,"Doe\n2,Roe\n', "row 2: a quotation mark"),
    ],
)
def test_other_files_are_refused_with_the_cause(sheet, data, cause):
    with pytest.raises(InputError, match=cause):
        sheet(data)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    for path in (tmp_path / "absent.csv", tmp_path):
        with pytest.raises(InputError, match="Cannot read"):
            read_sheet(path)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "MAX_ROWS", "MAX_CELLS"])
def test_a_sheet_past_a_limit_is_refused(sheet, monkeypatch, limit):
    monkeypatch.setattr(sheets, limit, 3)
    for data in (saved(ROSTER), workbook(ROSTER)):
        with pytest.raises(InputError, match="over the limit"):
            sheet(data)


def test_a_workbook_is_measured_before_it_is_unpacked(sheet, monkeypatch):
    monkeypatch.setattr(sheets, "MAX_UNPACKED_BYTES", 10**6)
    with zipfile.ZipFile(data := io.BytesIO(workbook(ROSTER)), "a", zipfile.ZIP_DEFLATED) as book:
        book.writestr("padding", bytes(10**6))
    with pytest.raises(InputError, match="1 MB unpacked"):
        sheet(data.getvalue())


def test_our_sheets_open_in_korean_excel_with_no_live_formula():
    data = write_csv([["홍길동", -2.5, "-3", None], ["=1+1", " @A1", "-1+1", "\t=1"]])
    assert data.decode() == "\ufeff홍길동,-2.5,-3,\r\n'=1+1,' @A1,'-1+1,'\t=1\r\n"
