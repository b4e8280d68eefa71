"""Students are told apart in a folder or a zip. Nobody is merged, and nobody dropped."""

import contextlib
import os
import random
import re
import subprocess
import sys
import unicodedata

import pytest

from grader.errors import InputError
from grader.intake.submission import MAX_BYTES
from grader.lms.download import open_download
from tests.intake.support import mutated, written, zipped
from tests.lms.support import handed_in, received
from tests.support import notebook

NFD = unicodedata.normalize("NFD", "김민수")


@pytest.mark.parametrize("name", ["class", "class.zip"])
def test_each_file_folder_or_zip_is_one_student(tmp_path, name):
    files = {
        "kim.minsu.ipynb": b"1",
        "kim.jisu.IPYNB.json": b"2",
        f"{NFD}.py": b"3",
        "lee/hw.py": b"4",
        "lee/data/rows.csv": b"5",
        "park.zip": b"6",
        ".DS_Store": b"",
        ".ipynb_checkpoints/kim-checkpoint.ipynb": b"",
    }
    found = handed_in(written(tmp_path / name, files))
    assert list(found) == ["kim.jisu", "kim.minsu", "lee", "park", "김민수"]
    assert found["lee"] == {"hw.py": b"4", "data/rows.csv": b"5"}


@pytest.mark.parametrize(
    ("files", "ids"),
    [
        ({"week1/kim.py": b"", "week1/lee.py": b""}, ["kim", "lee"]),
        ({"kim/hw.py": b"", "lee/hw.py": b""}, ["kim", "lee"]),
        ({"hw/hw.ipynb": b"", "hw/rows.csv": b"", "hw/hw.ipynb - Colab.pdf": b""}, ["upload"]),
        ({"hw.ipynb": notebook("x = 1\nfrom gates import AND"), "gates.py": b""}, ["upload"]),
        ({"hw.ipynb": notebook("import gates\nx = 1")[:-5], "gates.py": b""}, ["upload"]),
        ({"hw.py": b"import os, sys, gates", "gates.py": b""}, ["upload"]),
        ({"kim.py": b"# I did not import lee", "lee.py": b""}, ["kim", "lee"]),
        ({"hw.py": b"import lib.gates", "lib/gates.py": b""}, ["upload"]),
    ],
)
def test_a_zip_is_a_class_when_it_holds_several_works(tmp_path, files, ids):
    assert list(handed_in(written(tmp_path / "upload.zip", files))) == ids


@pytest.mark.parametrize(
    ("name", "inside", "is_class"),
    [
        ("20260001_김민수", ["hw.ipynb", "hw_final.ipynb"], False),
        ("kim", ["hw.ipynb", "Untitled1.ipynb"], False),
        ("kim", ["sums_en.ipynb", "sums_en.py", "sums_ko.ipynb", "check_sums.py"], False),
        ("20260001", ["20260001.ipynb", "20260002.ipynb"], True),
        ("hw_20260302", ["kim.ipynb", "lee.ipynb"], True),
        ("kim", ["hw.ipynb", "practice.ipynb"], False),
        ("김민수", ["과제1.ipynb", "연습.ipynb", "덧셈 최종.ipynb"], False),
        ("kim", ["hw.ipynb", "experiments.ipynb", "playground.ipynb"], False),
        ("kim_hw1", ["kim_part1.py", "kim_part2.py"], False),
        ("kim", ["sums2.ipynb", "neuron.ipynb", "Copy of Sums.ipynb"], False),
        ("hw", ["hw.ipynb", "scratch.ipynb"], False),
        ("week1", ["hw.ipynb", "kim.ipynb"], True),
        ("week1", ["hw_1.ipynb", "hw_2.ipynb"], True),
        ("cs1", ["hw_kim.ipynb", "hw_lee.ipynb"], True),
        ("cs1", ["hw_0001.ipynb", "hw_0002.ipynb"], True),
        ("cs1", ["1.py", "2.py"], True),
        ("cs1", [f"submission{number}.py" for number in range(5)], True),
        ("section A", ["hw.ipynb", "final.ipynb"], True),
        ("class", ["minsu_ko.ipynb", "jiho_ko.ipynb", "Untitled.ipynb"], True),
    ],
)
def test_names_tell_a_students_several_notebooks_from_a_class(tmp_path, name, inside, is_class):
    files = dict.fromkeys(inside, b"from check_sums import set_up")
    found = handed_in(written(tmp_path / f"{name}.zip", files))
    assert set(found) == ({each.split(".")[0] for each in inside} if is_class else {name})


@pytest.mark.parametrize(
    ("name", "roster", "doubted"),
    [("kim", None, ["neuron", "xor"]), ("class", None, []), ("kim", "id\nxor\nneuron\n", [])],
)
def test_staff_are_told_of_a_class_that_may_be_one_students_zip(tmp_path, name, roster, doubted):
    path = written(tmp_path / f"{name}.zip", {"neuron.ipynb": b"1", "xor.ipynb": b"2"})
    assert received(path, roster).imported.may_be_one_students == doubted


def test_one_file_is_one_student_and_its_date_is_no_submission_time(tmp_path):
    submission = received(written(tmp_path, {"kim.py": b"1"}) / "kim.py").counted()["kim"]
    assert (submission.id, submission.files) == ("kim", {"kim.py": b"1"})
    assert submission.submitted_at is None


def test_ids_that_would_share_a_file_name_are_kept_apart(tmp_path):
    names = ["kim.py", "kim.ipynb", "Lee.py", "lee.py", "김민수.py", f"{NFD}.py", "park.py"]
    path = written(tmp_path / "class.zip", dict.fromkeys(names, b""))
    course = received(path)
    ids = {student: bool(course.doubts(student)) for student in course.counted()}
    clashing = ["kim.py", "kim.ipynb", "Lee.py", "lee.py~2", "김민수.py", "김민수.py~2"]
    assert ids == {**dict.fromkeys(clashing, True), "park": False}


def test_links_and_pipes_are_never_opened(tmp_path):
    folder = written(tmp_path / "class", {"kim/hw.py": b"1"})
    outside = written(tmp_path / "outside", {"secret.py": b"2"})
    (folder / "kim/more").symlink_to(outside)
    (folder / "lee.py").symlink_to(outside / "secret.py")
    (folder / "empty").mkdir()
    os.mkfifo(folder / "park.py")
    writer = os.open(folder / "park.py", os.O_RDWR)  # So that opening it could not block.
    read = received(folder).counted()
    os.close(writer)
    assert {id: (each.files, each.links) for id, each in read.items()} == {
        "empty": ({}, []),
        "kim": ({"hw.py": b"1"}, ["more"]),
        "lee": ({}, ["lee.py"]),
        "park": ({}, ["park.py"]),
    }


def test_a_file_that_cannot_be_fetched_costs_only_its_student(tmp_path):
    written(tmp_path, {"big.py": b"", "gone.py": b"1", "good.py": b"1"})
    os.truncate(tmp_path / "big.py", MAX_BYTES + 1)
    with open_download(tmp_path) as submitters:
        (tmp_path / "gone.py").unlink()
        big, gone, good = (each.attempts[-1].read() for each in submitters)
    assert "too large" in big.refusal["en"]
    assert "could not be read" in gone.refusal["en"]
    assert (good.refusal, good.files) == (None, {"good.py": b"1"})


@pytest.mark.parametrize("name", ["absent", "litter", "empty.zip", "cut.zip"])
def test_a_path_without_submissions_is_an_input_error(tmp_path, name):
    files = {"litter/.DS_Store": b"", "empty.zip": zipped({}), "cut.zip": zipped({"a": b""})[:40]}
    with pytest.raises(InputError, match=name):
        handed_in(written(tmp_path, files) / name)


@pytest.mark.parametrize(
    ("pattern", "name", "id"),
    [
        ("{name}_{id}_*", "김민수_20260001_과제_1.ipynb", "20260001"),
        ("{name}_{id}_*", "kim_min_su_2026-01234_hw.py", "2026-01234"),
        ("{name}({id})*", f"{NFD}(0042) 최종.ipynb", "0042"),
        ("*{id}*", "hw1 김민수20260001.py", "20260001"),
        ("hw{id}", "HW20260001.ipynb", "20260001"),
        ("{id}-*.py", "m.kim-hw-1.py", "m.kim"),
        (r"(?P<id>\d{8})", "hw20260001final.py", "20260001"),
    ],
)
def test_a_pattern_finds_the_id(tmp_path, pattern, name, id):
    assert list(handed_in(written(tmp_path, {name: b""}), pattern=pattern)) == [id]


def test_a_pattern_gathers_a_students_files_and_lists_those_that_miss_it(tmp_path):
    written(tmp_path, dict.fromkeys(["kim_1_hw.py", "kim_1_gates.py", "lee.py", "list.csv"], b""))
    course = received(tmp_path, pattern="{name}_{id}_*")
    assert {id: len(each.files) for id, each in course.counted().items()} == {"1": 2}
    assert course.waiting() == ["lee.py", "list.csv"]


@pytest.mark.parametrize("pattern", ["{name}_*", "(?P<id>", "{id}_{id}"])
def test_a_wrong_pattern_is_an_input_error(tmp_path, pattern):
    with pytest.raises(InputError, match="pattern"):
        handed_in(tmp_path, pattern=pattern)


def test_finding_students_loads_no_heavy_library():
    code = "import sys, grader.lms.importing; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"nbformat", "openpyxl", "numpy"} & set(loaded)


def check_any_names(path, seed):
    chance = random.Random(seed)
    words = ["kim", "KIM", "김민수", NFD, "_", ".", " ", "CON", "a:b?", "\n", "가" * 90, "~2"]
    words += ["20260001", "_12_34_", "_7_assignsubmission_file", "_a_attempt_2026-03-01-10-00-00_"]
    names = {"".join(chance.choices(words, k=chance.randint(1, 4))) + ".py" for _ in range(8)}
    files = {name: name.encode() for name in sorted(names | {"a.ipynb", "b.ipynb"})}
    roster = chance.choice([None, "id,name\n20260001,김민수\nkim,\nKIM,\n"])
    pattern = chance.choice([None, None, "{name}_{id}*"])
    course = received(written(path, files), roster, pattern)
    acts, book = course.acts(), course.book()
    assert course.receive(path, roster, pattern).acts() == acts
    ids = book.students()
    attempts = [book.attempts.of(student) for student in ids]
    attempts += [book.attempts.through([each.number]) for each in book.attempts.waiting()]
    contents = [
        {data for attempt in own for data in book.attempts.read(attempt).files.values()}
        for own in attempts
    ]
    kept = [data for name, data in files.items() if not name.startswith("._")]
    assert sorted(data for each in contents for data in each) == sorted(kept)
    assert len({unicodedata.normalize("NFD", id).lower() for id in ids}) == len(ids)
    for id in ids:
        assert re.fullmatch(r'(?!CON *(\.|$))[^<>:"/\\|?*\x00-\x1f]+', id)
        assert len(id.encode()) < 200

    path.write_bytes(mutated(path.read_bytes(), chance))
    with contextlib.suppress(InputError):
        handed_in(path, roster, pattern)


def test_any_names_give_each_file_one_owner_with_a_safe_id(tmp_path):
    for seed in range(120):
        check_any_names(tmp_path / "class.zip", seed)
