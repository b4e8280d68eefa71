import json
import random
from fractions import Fraction
from pathlib import Path
from xml.etree import ElementTree

import pytest
from click.testing import CliRunner

from grader.cli import main
from grader.toolkit.spreadsheet import plain, readings
from tests.support import run_grader
from tests.test_sheets import workbook

AND = "x1,x2,y\n0,0,0\n1,0,0\n0,1,0\n1,1,1\n"
XOR = "x1,x2,y\n0,0,0\n1,0,1\n0,1,1\n1,1,0\n"
TABLE_3 = "x1,x2,y\n0.3,0.6,-1\n0.5,0.1,1\n0.7,2,1\n1.2,0.5,1\n"
BODY = TABLE_3.partition("\n")[2]
PICTURE = Path("build/separable/table.svg")


@pytest.fixture
def separable(tmp_path, monkeypatch):
    """The command, run in this process because there are so many cases."""
    monkeypatch.chdir(tmp_path)

    def run(table, *options):
        Path("table.csv").write_bytes(table.encode() if isinstance(table, str) else table)
        arguments = ["separable", "table.csv", *options]
        return CliRunner().invoke(main, arguments, catch_exceptions=False)

    return run


def test_certificates_have_the_fixed_form(separable):
    assert json.loads(separable(AND, "--json").stdout) == {
        "separable": True,
        "w": ["2", "2"],
        "b": "-3",
    }
    run = separable(XOR, "--json")
    assert json.loads(run.stdout) == {"separable": False, "witness": ["1/2"] * 4}
    assert run.exit_code == 0
    assert not PICTURE.exists()


@pytest.mark.parametrize(
    "table",
    [
        TABLE_3.replace(",", ";").replace(".", ","),
        TABLE_3.replace(",", "\t").replace(".", ",").encode("utf-16"),
        TABLE_3.replace("0.3,0.6", '"0,3","0,6"'),
        TABLE_3.replace("\n", ",,\r\n,,,,\r\n"),
        TABLE_3.replace("\n", "\r").replace(",", " , "),
        TABLE_3.replace("-1", "−1").replace("0.1,1", "1E-01,+1.0").replace("0.5", "50%"),
        TABLE_3.replace("-1", "No").replace(",1\n", ",YES\n", 1).replace(",1\n", ",yes\n"),
        TABLE_3.replace("-1", "n").replace(",1\n", ",y\n"),
        TABLE_3.replace("-1", "-").replace(",1\n", ",+\n"),
        "".join(f",{line}\n" for line in TABLE_3.splitlines()),
        f"표 3\n\n가로,세로,정답\n{BODY}출처: 강의 노트\n".encode("cp949"),
        f"Homework,3\nSaved,Monday,by a TA\n{TABLE_3}",
        BODY,
        f"0,1,2\n{BODY}",
        f"1,2,label\n{BODY}",
        "".join(f"{at or ''},{line}\n" for at, line in enumerate(TABLE_3.splitlines())),
        workbook([["표"], [*"aby"], [0.3, 0.6, -1], [0.5, 0.1, 1], ["0.7", 2, 1], [1.2, 0.5, 1]]),
    ],
    ids=lambda table: ascii(table[:10]),
)
def test_a_table_saved_another_way_gives_the_same_answer(separable, table):
    run = separable(table, "--json")
    assert run.stdout == '{"separable": true, "w": ["190", "-20"], "b": "-69"}\n', run.stderr


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("", "no table"),
        ("x1 x2 y\n0 0 1\n", "no table"),
        ("x1,x2,y\n", "no data"),
        (f"x1,x2,y\n0.3,oops,1\n{BODY}", "row 2: 'oops' under 'x2'"),
        (f"x1,x2,y\nten,six,yes\n{BODY.replace(',1', ',yes')}", "row 2: 'ten'"),
        (f"x1,x2,y\nNA,NA,maybe\n{BODY}", "row 2: 'NA'"),
        (f"x1,x2,y\n7\n{BODY}", "row 2: 'x2' is empty"),
        (f"oops,0.3,1\n{BODY}", "row 1: 'oops'"),
        (f"0.3,0.6\n{BODY}", "row 1 has 2"),
        (f"{TABLE_3}1,nan,1\n", "row 6: 'nan'"),
        (f"{TABLE_3}1,1\n", "row 6: the label is missing"),
        (f"{TABLE_3}1,1,2\n", "row 6: the last column holds '-1', '1', '2'"),
        (f"{TABLE_3}0,5,0,5,1\n", "row 6: it has 5 cells"),
        (f"{TABLE_3}1e99999,1,1\n", "past the limit"),
        ("5,2\n1,0\n2,1\n", "row 3: the last column"),
        ("x,y\n1,1\n2,one\n", "row 3: the last column"),
        ("x,y\n1,a\n2,NaN\n", "row 3: the label is missing"),
        ("name,x,y\nAda,1,0\nBo,2,1\n", "row 2: 'Ada' under 'name'"),
        ('x,y\n"1,234",0\n5,1\n', "--decimal"),
        ("x;y\n1.234;0\n5;1\n", "--decimal"),
        ("0," * 2001 + "1\n", "the limit is"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_doubtful_table_gets_one_line_that_names_the_cause(separable, table, cause):
    run = separable(table)
    assert (run.exit_code, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert cause in run.stderr


@pytest.mark.parametrize(
    ("row", "options", "w"),
    [
        ("", ["--decimal", "point"], -1),
        ("", ["--decimal", "comma"], 1),
        ("5.5,1", [], -1),
        ('"5,5",1', [], 1),
    ],
)
def test_the_option_or_other_cells_settle_a_doubtful_comma(separable, row, options, w):
    run = separable(f'x,y\n"1,234",0\n5,1\n{row}', "--json", *options)
    assert int(json.loads(run.stdout)["w"][0]) * w > 0


def test_numbers_in_any_style_read_back_exactly():
    rng = random.Random(1)
    for _ in range(500):
        whole, decimals = rng.randrange(10 ** rng.randint(1, 12)), f"{rng.randrange(10**5):05}"
        mark, grouping = rng.choice([".,", ",.", ",\u202f", ".'", (".", ""), (",", "")])
        sign, exponent = rng.choice(["", "+", "-", "−"]), rng.choice(["", "e-12", "E+300"])
        cell = f"{sign}{f'{whole:,}'.replace(',', grouping)}{mark}{decimals}{exponent}"
        value = Fraction(f"{sign.replace('−', '-')}{whole}.{decimals}{exponent}")
        assert readings(plain(cell)) == {mark: value}


@pytest.mark.parametrize(
    "cell", ["", ".", "1.2.3", "1 2", "1,23,4", "1²", "2026-01-02", "1/0", "e5"]
)
def test_what_is_not_a_number_has_no_reading(cell):
    assert not readings(plain(cell))


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (TABLE_3, "widest margin is 0.125622"),
        (XOR, "Not separable: the point (0.5, 0.5)"),
        ("a,b,y\n0.1,0.3,1\n0.2,0.6,0\n0.3,0.9,1\n", "Not separable: the point (0.2, 0.6)"),
        ("a,b,y\n0,0,1\n2,0,1\n1,1e-12,0\n", "widest margin is 5e-13"),
        ("a,b,y\n0,1e900,1\n1e-900,1e900,0\n", "widest margin is 5e-901"),
        (f"{AND}\n1.0,1,0\n", "rows 5 and 7 give the point (1, 1) both labels"),
    ],
)
def test_the_verdict_is_explained_and_drawn(separable, table, words):
    assert words in separable(table).stdout
    assert ElementTree.parse(PICTURE).getroot().tag.endswith("svg")


def test_what_is_assumed_or_left_out_is_told(separable):
    notes = separable("Title\n1,1,0\n2,2,0\nSource: none\n").stderr
    for words in ("no header", "titles: row 1", "Row 4 is taken as a remark", "'0' in every row"):
        assert words in notes


def test_names_that_the_terminal_cannot_show_do_not_stop_the_answer(tmp_path):
    (tmp_path / "table.csv").write_text("키,y\n0,0\n1,1\n", "utf-8")
    run = CliRunner(charset="cp1252").invoke(main, ["separable", str(tmp_path / "table.csv")])
    assert "widest margin is 0.5" in run.stdout


def test_labels_stay_text_in_the_picture(separable):
    separable("a,b,y\n0,0,<script>\n1,1,&\n", "--picture", "mine.svg")
    assert "y = <script>" in ElementTree.parse("mine.svg").getroot().itertext()


def test_a_picture_replaces_only_an_earlier_picture(separable):
    separable(AND)
    assert "replaces" in separable(XOR).stderr
    PICTURE.write_text("mine")
    assert separable(AND).exit_code == 0
    assert separable(AND, "--picture", "table.csv").exit_code == 2
    assert (PICTURE.read_text(), Path("table.csv").read_text()) == ("mine", AND)
    assert "two inputs" in separable("x,y\n0,0\n1,1\n", "--picture", "line.svg").stderr


def test_ten_thousand_rows_of_twenty_columns(tmp_path):
    rng = random.Random(2)
    points = [[rng.randint(-9999, 9999) for _ in range(20)] for _ in range(10_000)]
    lines = [",".join([*(f"{x}e-2" for x in point), str(sum(point) > 0)]) for point in points]
    (tmp_path / "long.csv").write_text("\n".join(["x," * 20 + "y", *lines]))
    found = json.loads(run_grader("separable", "long.csv", "--json", cwd=tmp_path).stdout)
    w, b = [*map(int, found["w"])], int(found["b"])
    for point in points:
        assert (sum(map(int.__mul__, w, point)) + 100 * b > 0) == (sum(point) > 0)
