"""One student's files become cells to run, or a refusal that says what they appear to be."""

import importlib.util
import json
import random
import stat
import struct
import unicodedata
import zipfile

import pytest

from grader.authoring.bundle import checker_file
from grader.intake.main_file import CHECKER_BUNDLE, open_submission
from grader.intake.submission import (
    MAX_BYTES,
    MAX_CELLS,
    MAX_CODE,
    MAX_FILES,
    MAX_JSON_VALUES,
    MAX_NESTING,
    Submission,
    Unreadable,
)
from tests.intake.support import mutated, zipped
from tests.support import notebook

NAMES = ["AND", "OR", "XOR", "weights"]
AND = "def AND(a, b):\n    # 둘 다 1일 때만 1을 돌려준다\n    return int(a + b > 1)"
OR = "def OR(a, b):\n    return int(a + b > 0)"
REST = ["def XOR(a, b):\n    return OR(a, b) - AND(a, b)", "weights = (1, 1, 0.5)"]
ANSWER = notebook(AND, OR, *REST)
SCRIPT = "\n\n".join([AND, OR, *REST])
HANDOUT = notebook(
    'def AND(a, b):\n    """Return 0 or 1."""\n    ...  # Your code',
    "def OR(a: float, b: float) -> int:\n    raise NotImplementedError('OR')",
    "def XOR(a, b):\n    pass",
    "weights = (None, None, None)",
)


def opened(files):
    return open_submission(Submission("20260001", files), NAMES)


def test_a_file_that_was_uploaded_again_replaces_the_earlier_one_with_a_flag():
    versions = {"hw.py": "> 3", "hw-2.py": "> 2", "hw-10.py": "> 1"}
    work = opened({name: SCRIPT.replace("> 1", end).encode() for name, end in versions.items()})
    assert work.main_file == "hw-10.py" and "hw-2.py" in work.attention[0]["en"]
    with pytest.raises(Unreadable):  # These are parts, and neither has the other's answer.
        opened({"hw-1.py": AND.encode(), "hw-2.py": OR.encode()})


def refusal(files):
    with pytest.raises(Unreadable) as caught:
        opened(files)
    assert caught.value.why["ko"] != caught.value.why["en"]
    return caught.value.why["en"]


def sources(work):
    return [cell.source for cell in work.cells]


def said(texts):
    return " ".join(text["en"] for text in texts)


@pytest.mark.parametrize("name", ["hw.ipynb", "hw.ipynb.json", "hw.py", "hw.txt", "hw.zip", "hw"])
def test_a_notebook_is_known_by_its_content(name):
    work = opened({name: ANSWER})
    assert (work.main_file, work.is_script, work.notes) == (name, False, [])
    assert sources(work) == [AND, OR, *REST]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp949"])
def test_every_encoding_of_korean_windows_reads_the_same(encoding):
    assert sources(opened({"hw.ipynb": ANSWER.decode().encode(encoding)}))[0] == AND
    work = opened({"hw.ipynb": SCRIPT.replace("\n", "\r\n").encode(encoding)})
    assert work.is_script
    assert "\n".join(sources(work)) == SCRIPT


def test_a_script_keeps_its_line_numbers_even_if_it_does_not_parse():
    work = opened({"hw.py": b"import os\ndef f(:\n  pass\n\n# One\nx = 1\0\0\0"})
    assert [(cell.number, cell.first_line) for cell in work.cells] == [(1, 1), (2, 2), (3, 5)]
    assert work.cells[-1].source == "# One\nx = 1"


def test_only_the_type_and_source_of_a_cell_matter():
    cells = [
        {"cell_type": "raw", "source": "not run"},
        {"cell_type": "markdown", "source": ["# A\n", "b"], "attachments": 7},
        None,
        {"cell_type": "code", "source": "x = '\ud800\0'", "outputs": [float("nan")]},
        {"cell_type": "code", "source": None, "metadata": None},
    ]
    work = opened({"hw.ipynb": json.dumps({"cells": cells, "nbformat": "9"}).encode() + b"\0\0"})
    assert [(cell.number, cell.kind, cell.source) for cell in work.cells if cell.source] == [
        (2, "markdown", "# A\nb"),
        (4, "code", "x = ''"),
    ]


def test_nbformat_3():
    cells = [
        {"cell_type": "heading", "source": ["Gates"]},
        {"cell_type": "code", "input": ["x = 1", "y = 2"]},
    ]
    data = json.dumps({"nbformat": 3, "worksheets": [{"cells": cells}]}).encode()
    assert sources(opened({"old.ipynb": data})) == ["# Gates", "x = 1\ny = 2"]


def test_large_saved_outputs_do_no_harm():
    document = json.loads(ANSWER)
    document["cells"][0]["outputs"] = [{"text": "[0, 1], " * MAX_JSON_VALUES}]
    assert sources(opened({"hw.ipynb": json.dumps(document).encode()}))[0] == AND


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf \r\n", "empty"),
        (b"\n<!DOCTYPE html><pre>\ndef AND(a, b):", "web page"),
        (b"%PDF-1.7", "PDF"),
        (zipped({"[Content_Types].xml": b"", "word/document.xml": b""}), "Word"),
        (zipped({"mimetype": b"application/hwp+zip"}, zipfile.ZIP_STORED), "HWP"),
        (b"\xd0\xcf\x11\xe0" + "HwpSummary".encode("utf-16-le"), "HWP"),
        (b"\x89PNG\r\n", "image"),
        (b"Rar!\x1a\x07", "RAR"),
        (b"7z\xbc\xaf\x27\x1c", "7z"),
        (ANSWER[:200], "cut off"),
        (ANSWER.replace(b"[{", b"[\n<<<<<<< HEAD\n{"), "merge conflict"),
        (b'{"cells": 3}', "damaged notebook"),
        (b'{"cells": ' + b"[" * 5000 + b"]" * 5000 + b"}", "damaged notebook"),
        (b'{"url": "", "doc_id": "1a"}', "Google Drive"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"Sorry, I will send it tomorrow.", "text without Python"),
        (bytes(range(256)), "binary"),
        (zipped({"hw.ipynb": ANSWER})[:-30], "zip is damaged"),
        (zipped({"hw.ipynb": ANSWER}, zipfile.ZIP_BZIP2), "unusual method"),
        (zipped({".ipynb_checkpoints/hw-checkpoint.ipynb": ANSWER}), ".ipynb_checkpoints"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_says_what_the_file_appears_to_be(data, words):
    assert words in refusal({"hw.ipynb": data})


@pytest.mark.parametrize(
    "others",
    [
        {"a.ipynb": HANDOUT},
        {"hw (1).ipynb": ANSWER},
        {"a.py": f'"""Made by Colab."""\n# In[1]:\n{SCRIPT}\nprint(AND(0, 1))'.encode()},
        {"a.ipynb": notebook(AND, OR, REST[0])},
        {"test.py": b"from hw import *\nassert AND(1, 1)"},
        {"README.md": SCRIPT.replace("0.5", "2").encode(), "hw.ipynb - Colab.pdf": b"%PDF-"},
    ],
    ids=["handout", "copy", "export", "earlier state", "tests", "paperwork"],
)
def test_files_that_add_no_answer_leave_no_doubt(others):
    work = opened({"hw.ipynb": ANSWER, **others})
    assert (work.main_file, work.attention) == ("hw.ipynb", [])
    assert all(name in said(work.notes) for name in ["hw.ipynb", *others])


def test_a_script_wins_over_the_handout_and_over_files_that_try_it_out():
    files = {
        "handout.ipynb": HANDOUT,
        "gates.py": SCRIPT.encode(),
        "check.py": b"from gates import *",
        "demo.ipynb": notebook("from gates import AND"),
    }
    assert opened(files).main_file == "gates.py"


@pytest.mark.parametrize(
    "unanswered",
    [
        "@cache\ndef AND(a, b):\n    pass",
        "def AND(\n    a: int,\n    b: int = 0,\n) -> int:\n    ...",
        "class AND:\n    pass",
        "weights: tuple = ()",
        "text = '''\ndef AND(a, b):\n    return a\n'''",
    ],
)
def test_a_placeholder_in_any_form_is_no_answer(unanswered):
    work = opened({"hw.ipynb": ANSWER, "handout.ipynb": notebook(unanswered)})
    assert (work.main_file, work.attention) == ("hw.ipynb", [])


@pytest.mark.parametrize(
    "line",
    ["from lib import gates", "import lib.gates", "%run 'lib/gates.py'", "x = 1; import gates"],
)
def test_a_helper_is_known_however_it_is_imported(line):
    work = opened({"hw.ipynb": notebook(line, OR), "lib/gates.py": AND.encode()})
    assert work.main_file == "hw.ipynb"


def test_a_long_string_hides_no_answer_below_it():
    script = f'table = """\n0 1\n"""\n{SCRIPT}'.encode()
    assert opened({"hw.py": script, "a.ipynb": notebook(AND)}).main_file == "hw.py"


def test_a_file_that_gathers_its_modules_answers_is_the_main_one():
    files = {"a.py": AND.encode(), "b.py": OR.encode()}
    files["main.py"] = b"from a import AND\nfrom b import *"
    assert opened(files).main_file == "main.py"


KIT = {
    "kit/__init__.py": b"from .core import *",
    "kit/core.py": f"from .util import one\n{SCRIPT}".encode(),
    "kit/util.py": b"one = 1",
    "kit/unused.py": b"def AND(a, b):\n    return 0",
}
ALL = "AND, OR, XOR, weights"


@pytest.mark.parametrize("main", ["hw.py", "hw.ipynb"])
@pytest.mark.parametrize(
    ("code", "files"),
    [
        (f"from kit import {ALL}", KIT),
        ("from kit import AND", KIT),
        ("from kit import *", KIT | {"kit/__init__.py": f"from kit.core import {ALL}".encode()}),
        ("from kit.core import *", KIT | {"kit/__init__.py": b""}),
        ("from kit.core import *", {"kit/core.py": SCRIPT.encode()}),
        ("from kit import *", KIT | {"tests/test_it.py": b"from kit import *\ndef test(): AND(1)"}),
        ("from kit.deep.core import *", {k.replace("/", "/deep/"): v for k, v in KIT.items()}),
        ("import kit.util", KIT | {"kit/core.py": b"two = 2", "kit/unused.py": b"three = 3"}),
        (
            "from gates import OR, both as AND",
            {"gates.py": f"{OR}\n{AND.replace('AND', 'both')}".encode()},
        ),
        (
            "from middle import AND\nfrom b import OR",
            {"middle.py": b"from a import *", "a.py": AND.encode(), "b.py": OR.encode()},
        ),
    ],
)
def test_a_file_whose_answers_are_all_imported_is_the_main_one(main, code, files):
    data = code.encode() if main == "hw.py" else notebook(code)
    work = open_submission(Submission("1", {main: data, **files}), [*NAMES, "kit"])
    assert work.main_file == main
    assert work.files.keys() == files.keys()


@pytest.mark.parametrize(
    ("first", "line"), [(b"from .core import *", "kit"), (b"", "kit.core")], ids=["init", "module"]
)
def test_a_package_that_comes_alone_is_imported_from_outside(first, line):
    files = {f"hw-1/{path}": data for path, data in (KIT | {"kit/__init__.py": first}).items()}
    work = opened(files)
    assert work.folder == "hw-1" and f"from {line} import *" in sources(work)
    assert work.files.keys() == files.keys()


def test_tests_in_a_folder_of_their_own_are_not_the_main_file():
    files = {"src/gates.py": SCRIPT.encode(), "tests/test_gates.py": b"from src.gates import *"}
    assert opened(files).main_file == "src/gates.py"


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_checkers_megabytes_of_data_do_not_count_as_code(line_end):
    checker = checker_file({"data": random.Random(0).randbytes(5 * 10**6)}, "check_gates.py", "en")
    main = notebook("from check_gates import check", AND)
    work = opened({"hw.ipynb": main, "check_gates.py": checker.replace(b"\n", line_end)})
    assert work.main_file == "hw.ipynb"


def test_a_checker_beside_the_work_stays_whole_and_importable():
    checker = checker_file({"test_public.py": b"..."}, "check_gates.py", "en")
    main = notebook("from check_gates import check", AND)
    work = opened({"hw.ipynb": main, "check_gates-1.py": checker})
    assert (work.main_file, work.files["check_gates.py"]) == ("hw.ipynb", checker)
    assert len(CHECKER_BUNDLE.sub("", checker.decode())) < len(checker) / 4


@pytest.mark.parametrize(
    "files",
    [
        {"a.ipynb": ANSWER, "b.ipynb": ANSWER.replace(b"> 1", b"> 2")},
        {"a.ipynb": ANSWER, "b.py": SCRIPT.replace("> 1", "> 2").encode()},
        {"a.py": AND.encode(), "b.py": OR.encode()},
        {"a.ipynb": notebook("w = 1", AND), "b.ipynb": notebook("w = 2", AND)},
    ],
)
def test_two_files_that_could_be_meant_are_both_named(files):
    assert all(name in refusal(files) for name in files)


def test_staff_hear_of_other_answers_and_of_a_broken_notebook():
    files = {"hw.ipynb": ANSWER, "lecture.py": b"def AND(a, b): return a", "new.ipynb": ANSWER[:99]}
    work = opened(files)
    assert work.main_file == "hw.ipynb"
    assert "lecture.py" in said(work.attention)
    assert "new.ipynb" in said(work.attention)


@pytest.mark.parametrize("name", ["gates.py", "gates-1.py", "gates (2).py", "20260001_gates.py"])
def test_a_helper_module_becomes_importable_utf8(name):
    helper = f"# -*- coding: euc-kr -*-\n{AND}\nword = '논리곱'".encode("cp949")
    data = "가,나".encode("cp949")
    main = notebook("from gates import AND", OR)
    work = opened({"hw.ipynb": main, name: helper, "rows.csv": data})
    assert (work.main_file, work.attention, work.files["rows.csv"]) == ("hw.ipynb", [], data)
    assert "word = '논리곱'" in importlib.util.decode_source(work.files["gates.py"])


def test_a_renamed_helper_never_hides_a_real_package():
    work = opened({"hw.ipynb": notebook("import numpy", AND), "20260001_numpy.py": b"x = 1"})
    assert "numpy.py" not in work.files


def test_nested_zips_with_korean_names_and_litter():
    inner = zipped(
        {
            "과제\\답안.ipynb".encode("cp949"): ANSWER,
            unicodedata.normalize("NFD", "과제/자료.csv").encode(): b"1,2",
            "과제/lib/__init__.py": b"",
            "__MACOSX/과제/._답안.ipynb": b"\0\5",
            "과제/.ipynb_checkpoints/답안-checkpoint.ipynb": notebook(OR.replace("0", "9")),
        }
    )
    work = opened({"outer.zip": zipped({"inner.zip": inner})})
    assert (work.main_file, work.folder, work.attention) == ("과제/답안.ipynb", "과제", [])
    assert work.files == {"과제/자료.csv": b"1,2", "과제/lib/__init__.py": b""}


def test_a_zip_of_data_stays_packed_for_the_code_to_open():
    data = zipped({"rows.csv": b"1,2"})
    assert opened({"hw.ipynb": ANSWER, "data.zip": data}).files == {"data.zip": data}


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_paths_and_links_stay_inside_and_nothing_is_overwritten():
    link = zipfile.ZipInfo("link.py")
    link.external_attr = stat.S_IFLNK << 16
    members = [("../../hw.ipynb", ANSWER), (link, b"../secret"), ("/a", b"1"), ("C:\\a\\b", b"2")]
    work = opened({"hw.zip": zipped([*members, ("c.csv", b"3"), ("c.csv", b"4")])})
    assert work.files == {"a (2)": b"1", "a/b": b"2", "c.csv": b"3", "c (2).csv": b"4"}
    assert "link.py" in said(work.notes)


def patched(offset, layout, value):
    """A zip whose one member says something else of itself."""
    data = bytearray(zipped({"hw.ipynb": ANSWER}))
    struct.pack_into(layout, data, data.index(b"PK\1\2") + offset, value)
    return {"hw.zip": bytes(data)}


def test_what_a_member_says_of_itself_is_checked():
    assert "password" in refusal(patched(8, "<H", 1))
    assert "too large" in refusal(patched(24, "<I", MAX_BYTES + 1))
    assert "damaged" in refusal(patched(24, "<I", 10))


def test_limits():
    nested = ANSWER
    for _ in range(MAX_NESTING):
        nested = zipped({"hw.zip": nested})
    assert opened({"hw.zip": nested}).cells
    assert "zips inside zips" in refusal({"hw.zip": zipped({"hw.zip": nested})})
    many = {f"{number}.csv": b"" for number in range(MAX_FILES + 1)}
    assert "too many files" in refusal({"hw.zip": zipped(many)})
    assert "too many cells" in refusal({"hw.ipynb": notebook(*[""] * (MAX_CELLS + 1))})
    assert "too many cells" in refusal({"hw.py": b"x = 1\n" * (MAX_CELLS + 1)})
    assert "too much code" in refusal({"hw.py": b"#" * (MAX_CODE + 1)})
    values = b'{"cells": [], "metadata": [' + b"[]," * MAX_JSON_VALUES + b"0]}"
    assert "past the limit" in refusal({"hw.ipynb": values})


def generated_files(chance, depth=0):
    steps = ["hw", "..", "", "gates", "과제", "a" * 300, "\n", "C:", "__init__", "x.py", "`"]
    seeds = [ANSWER, HANDOUT, SCRIPT.encode("cp949"), SCRIPT.encode("utf-16"), b"import gates"]
    files = {}
    for _ in range(chance.randint(1, 3)):
        name = chance.choice("/\\").join(chance.choices(steps, k=chance.randint(1, 3)))
        packed = depth < 2 and chance.random() < 0.3
        data = zipped(generated_files(chance, depth + 1)) if packed else chance.choice(seeds)
        files[name + chance.choice([".py", ".ipynb", ".zip", "x"])] = mutated(data, chance)
    return files


def check_any_bytes(seed):
    try:
        work = opened(generated_files(random.Random(seed)))
    except Unreadable as error:
        assert error.why["ko"].encode()
        return "refused"
    assert b"\0" not in "".join([work.main_file, *sources(work), *work.files]).encode()
    for path in work.files:
        assert all(0 < len(step.encode()) < 256 and step != ".." for step in path.split("/"))
        assert not any(other.startswith(path + "/") for other in [*work.files, work.main_file])
    return "opened"


def test_any_bytes_end_in_work_or_a_refusal():
    assert {check_any_bytes(seed) for seed in range(400)} == {"opened", "refused"}
