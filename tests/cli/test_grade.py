"""`grader grade` through a week: reruns, resubmissions, edits, marks, and CI."""

import json
import os
import pty
import re
import shutil
import sqlite3
import subprocess
import textwrap
from contextlib import closing, suppress
from pathlib import Path

import pytest

from grader.reports.html import short_hash
from tests.classes import (
    FOUR,
    SIX,
    TEN,
    column,
    edit,
    make_course,
    scores,
    succeed,
    write,
    write_zip,
)
from tests.forks import AT_A_DESK, run_forked
from tests.support import GRADER, REPOSITORY, run_grader

CLASS = {"ann.py": TEN, "bob.py": SIX, "cy.py": FOUR}
FIRST_KEYS = {
    *("id", "name", "status", "score", "submitted_at", "late", "penalty_percent"),
    *("awaiting_marks", "attention", "exercises", "max_score", "outcome"),
}


@pytest.fixture(scope="module")
def graded_course(tmp_path_factory):
    course = make_course(tmp_path_factory.mktemp("graded"))
    assert "3 graded now" in grade(write(course / "work", CLASS).parent)
    return course


@pytest.fixture
def course(graded_course, tmp_path):
    return shutil.copytree(graded_course, tmp_path / "course")


def grade(course, *options, **more):
    return succeed(course, "grade", "work", "--out", "out", *options, **more)


def grade_afresh(course, **variables):
    """In a new Python, which has its own order in sets and reads PYTHONPATH."""
    arguments = "grade", "sums", "work", "--out", "out", "--jobs", 1
    return run_grader(*arguments, cwd=course, env=os.environ | AT_A_DESK | variables).stdout


def rewritten_by(course, *options):
    """Which files a run writes."""
    files = [path for path in (course / "out").rglob("*") if path.is_file()]
    before = {path: path.stat().st_mtime_ns for path in files}
    assert "0 graded now" in grade(course, *options)
    return {path.name for path in files if path.stat().st_mtime_ns != before[path]}


def files_of(*students):
    return {student + suffix for student in students for suffix in (".html", ".ipynb")}


def test_a_rerun_writes_only_what_has_changed(course):
    grade_afresh(course)
    assert rewritten_by(course) == set()
    succeed(course, "override", "bob", "half", "2", "--reason", "Right on paper.")
    pages = {"index.html", "grades.csv", "junit.xml", "results.json"}
    assert rewritten_by(course) == files_of("bob") | pages
    assert "Right on paper." in (course / "out/feedback/bob.html").read_text("utf-8")

    page = (course / "out/feedback/ann.html").read_bytes()
    succeed(course, "grade", "--out", "korean", "--lang", "ko")
    shutil.copy(course / "korean/feedback/ann.html", course / "out/feedback")
    (course / "out/feedback/cy.html").unlink()
    assert rewritten_by(course) == files_of("ann", "cy") | pages
    assert (course / "out/feedback/ann.html").read_bytes() == page
    assert rewritten_by(course, "--lang", "ko") == files_of("ann", "bob", "cy") | pages


def test_a_rerun_notices_every_kind_of_act_and_says_the_same_when_there_is_none(course):
    assert grade(course) == grade_afresh(course)
    for act, expected in {
        "override sums ann half 1 --reason Nearly.": {"ann": 7, "bob": 6, "cy": 4},
        "drop cy": {"ann": 7, "bob": 6},
        "undo 2": {"ann": 10, "bob": 6},
    }.items():
        assert run_forked(*act.split(), cwd=course).returncode == 0
        grade(course)
        assert scores(course / "out") == expected
    (course / "out/grades.csv").unlink()
    grade(course)
    assert column(course / "out/grades.csv", "score") == ["10", "6"]


def test_a_resubmission_counts_and_an_older_mark_is_flagged(course):
    succeed(course, "override", "bob", "double", "5", "--reason", "Copied from the board.")
    write(course, {"work/bob.py": TEN})
    said = grade(course)
    assert "1 graded now, 2 unchanged" in said
    assert "a new submission and a mark by hand (1): bob 6 -> 9" in said
    assert "predates a resubmission (1): bob" in said
    assert "predates" in (course / "out/index.html").read_text("utf-8")

    write(course, {"work/bob.py": SIX})
    said = grade(course)
    assert "if this is an old download, grade the newest (1): bob" in said
    assert "predates" not in said
    assert scores(course / "out")["bob"] == 5

    succeed(course, "override", "bob", "double", "--clear")
    grade(course)
    assert scores(course / "out")["bob"] == 6
    first, second = succeed(course, "override", "--history").splitlines()
    assert "Copied from the board." in first
    assert "cleared" in second


def test_marks_and_results_follow_a_student_to_another_id(course):
    succeed(course, "override", "bob", "half", "1", "--reason", "Nearly.")
    grade(course)
    for ann, bob in (("0002", "0001"), ("0001", "0002")):  # The first roster has them swapped.
        write(course, {"roster.csv": f"학번,Username\n{ann},ann\n{bob},bob\n0003,cy\n"})
        said = grade(course, "--roster", "roster.csv")
        assert "0 graded now" in said
        assert "Score changed" not in said
        assert scores(course / "out") == {ann: 10, bob: 7, "0003": 4}
    succeed(course, "override", "0003", "double", "1", "--reason", "A start.")
    grade(course)
    assert scores(course / "out") == {"0001": 10, "0002": 7, "0003": 5}


def test_namesakes_in_two_sections_keep_their_own_work_and_marks(course):
    def grade_section(number, work):
        write(course, {"part/김가나.py": work, "roster.csv": f"학번,이름\n{number},김가나\n"})
        succeed(course, "grade", "part", "--out", "out", "--roster", "roster.csv")
        return {id: score for id, score in scores(course / "out").items() if id.isdigit()}

    grade_section("0010", TEN)  # A slip in the roster, which the next one corrects.
    succeed(course, "override", "0010", "double", "5", "--reason", "One slip.")
    assert grade_section("0001", TEN) == {"0001": 9, "0010": 0}  # A roster removes nobody.
    assert grade_section("0002", FOUR) == {"0001": 9, "0002": 4, "0010": 0}
    assert grade_section("0001", TEN) == {"0001": 9, "0002": 4, "0010": 0}


def test_the_pages_show_the_gradebook_whatever_the_folder_held(course):
    write(course, {"late/ann.py": SIX, "roster.csv": "id,score\nann,\nbob,\n"})
    for out in ("new", "new", "out"):
        succeed(course, "grade", "late", "--out", out, "--roster", "roster.csv")
        assert scores(course / out) == {"ann": 6, "bob": 6, "cy": 4}
    succeed(course, "export", "roster.csv", "--out", "upload.csv")
    assert column(course / "upload.csv", "score") == ["6", "6"]


def test_between_canvas_and_plain_files_what_was_graded_last_counts(course):
    write(course, {"canvas/sample_4821_993012_hw.py": SIX, "plain/4821.py": FOUR})
    for folder, score in [("plain", 4), ("canvas", 6)] * 2:
        succeed(course, "grade", folder, "--out", "out")
        assert scores(course / "out") == {"4821": score, "ann": 10, "bob": 6, "cy": 4}


def test_an_edited_test_regrades_and_says_whose_score_changed(course):
    succeed(course, "override", "ann", "half", "4", "--reason", "Stands.")
    edit(course / "assignments/sums/test_public.py", "== 2", "== 3")
    said = grade(course)
    assert "3 graded now" in said
    assert "Score changed, the assignment was edited (1): cy 4 -> 0" in said
    assert scores(course / "out") == {"ann": 10, "bob": 6, "cy": 0}


def test_a_new_package_or_an_edit_to_the_grader_regrades(course, tmp_path):
    shutil.copytree(REPOSITORY / "grader", tmp_path / "site/grader")
    site = str(tmp_path / "site")
    assert "0 graded now" in grade_afresh(course, PYTHONPATH=site)
    edit(tmp_path / "site/grader/errors.py", "two ways", "2 ways")
    assert "3 graded now" in grade_afresh(course, PYTHONPATH=site)
    write(tmp_path, {"site/extra-1.0.dist-info/METADATA": "Name: extra\nVersion: 1.0\n"})
    assert "3 graded now" in grade_afresh(course, PYTHONPATH=site)


def test_an_edit_during_a_run_stops_it_and_stores_nothing(course):
    editing = "import pathlib\npathlib.Path(__file__).with_name('notes.txt').write_text('new')\n"
    write(course, {"assignments/sums/conftest.py": editing})
    run = run_forked("grade", "sums", "work", "--out", "out", "--jobs", 1, cwd=course)
    assert run.returncode == 2
    assert "edited while it was being graded" in run.stderr
    for name in ("conftest.py", "notes.txt"):
        (course / "assignments/sums" / name).unlink()
    assert "0 graded now" in grade(course)


def test_ci_gets_counts_and_a_gate(course):
    succeed(course, "override", "bob", "half", "1", "--reason", "Nearly.")
    write(course, {"roster.csv": "id\nann\nbob\ncy\ndi\n"})
    ci = {"CI": "true", "GITHUB_STEP_SUMMARY": str(course / "summary.md")}
    options = ("--out", "out", "--roster", "roster.csv", "--min-score", 7)
    run = run_forked("grade", "sums", "work", *options, cwd=course, **ci)
    assert run.returncode == 1
    for text in (run.stdout + run.stderr, (course / "summary.md").read_text("utf-8")):
        assert "Below 7: 2" in text
        assert "Did not submit: 1" in text
        assert "Score changed, a mark by hand: 1" in text
        assert not {"ann", "bob", "cy", "di"} & set(text.replace(",", " ").split())
    assert "Below" not in grade(course, "--min-score", 4)


def test_the_gate_judges_the_files_given_or_else_the_whole_class(course):
    write(course, {"roster.csv": "id\nann\nbob\ncy\n", "stranger.py": TEN})
    for path, status in {"work/ann.py": 0, "work/bob.py": 1, "": 1}.items():
        options = *path.split(), "--out", "out", "--min-score", 7
        assert run_forked("grade", "sums", *options, cwd=course).returncode == status
    grade(course, "--roster", "roster.csv")
    run = run_forked("grade", "sums", "stranger.py", "--out", "out", "--min-score", 7, cwd=course)
    assert (run.returncode, "--min-score is not met" in run.stdout) == (1, True)


def refusal(course, command, *arguments):
    """The one line of an error, after which every file and the history are as they were."""

    def state():
        files = (each for each in course.rglob("*") if "gradebook" not in each.name)
        history = run_forked("history", cwd=course).stdout
        return history, {each: each.is_file() and each.read_bytes() for each in files}

    before = state()
    run = run_forked(command, "sums", *arguments, cwd=course)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert state() == before
    return run.stderr


@pytest.mark.parametrize(
    "name", ["index.html", "grades.csv", "junit.xml", "results.json", "feedback/di.html"]
)
def test_someone_elses_file_is_not_replaced_and_nothing_is_imported(course, name):
    write(course, {f"mine/{name}": '{"students": []}', "work/di.py": TEN})
    assert f"mine/{name}, or it has been edited" in refusal(
        course, "grade", "work", "--out", "mine"
    )


@pytest.mark.parametrize("name", ["index.html", "grades.csv", "results.json", "staff/ann.html"])
def test_a_file_of_ours_that_was_edited_is_not_replaced(course, name):
    grade(course)
    path = course / "out" / name
    path.write_bytes(path.read_bytes().replace(b"ann", b"Ann"))
    assert f"out/{name}, or it has been edited" in refusal(course, "grade", "work", "--out", "out")
    path.rename(path.with_stem("mine"))
    grade(course)
    assert (path.exists(), path.with_stem("mine").exists()) == (True, True)


def test_a_folder_from_before_checksums_is_recognised_and_so_is_an_edit_to_it(course):
    for page in course.glob("out/**/*.html"):
        name = "" if page.name == "index.html" else short_hash(page.name)
        text = re.sub(r'(?<=content="Grader )[^"]*', name, page.read_text("utf-8"))
        page.write_text(text, "utf-8")
    results = json.loads((course / "out/results.json").read_bytes())
    for student in results["students"]:  # Keys have been added since.
        for key in student.keys() - FIRST_KEYS:
            del student[key]
        for name, each in student["exercises"].items():
            student["exercises"][name] = {key: each[key] for key in each if key in FIRST_KEYS}
    write(course, {"out/results.json": json.dumps(results, indent=1) + "\n"})
    shutil.copytree(course / "out", course / "edited")
    with (course / "edited/grades.csv").open("a") as sheet:
        sheet.write("di,,graded,7\n")
    assert "edited/grades.csv" in refusal(course, "grade", "work", "--out", "edited")
    assert "real class" in refusal(course, "grade", "solutions/sums/solution.py", "--out", "out")
    grade(course)


def test_samples_never_replace_a_real_class_and_give_way_to_one(course):
    sample = write(course / "solutions/sums/sample_class", {"ann.py": SIX})
    assert "real class" in refusal(course, "grade", sample, "--out", "out")
    for _ in range(2):
        succeed(course, "grade", sample, "--out", "trial")
    succeed(course, "grade", "--out", "trial")
    assert scores(course / "trial") == {"ann": 10, "bob": 6, "cy": 4}


@pytest.mark.parametrize("column", ["outline", "result"])
def test_a_damaged_result_stops_an_export_and_is_graded_again(course, column):
    write(course, {"sheet.csv": "Identifier,ID number,Grade\nParticipant 1,ann,\n"})
    export = "export", "sheet.csv", "--out", "upload.csv", "--feedback", "back.zip"

    def damage():
        with closing(sqlite3.connect(course / "gradebook.db")) as database, database:
            database.execute(f"UPDATE results SET {column} = x'c1c1' WHERE score = 10")

    damage()
    assert "damaged. First run: grader grade" in refusal(course, *export)
    assert "1 graded now" in grade(course)
    damage()
    assert "1 graded now" in succeed(course, "grade", "--out", "new")
    succeed(course, *export)
    assert (course / "upload.csv").read_text("utf-8").endswith("ann,10\n")


def test_damaged_database_pages_are_called_that(course):
    write(course, {"sheet.csv": "id,score\nann,\n"})
    whole = (course / "gradebook.db").read_bytes()
    for damaged in (whole[:4096].ljust(len(whole), b"\xa5"), whole.replace(b"ann.py", b"\xa5" * 6)):
        (course / "gradebook.db").write_bytes(damaged)
        for command, path in (("grade", "work"), ("export", "sheet.csv")):
            assert "Restore it from a backup" in refusal(course, command, path, "--out", "new")

    # SQLite cannot tell that a student's stored code has changed.
    (course / "gradebook.db").write_bytes(whole.replace(b"2 * x", b"3 * x"))
    edit(course / "assignments/sums/test_public.py", "doubles", "must double")
    run = run_forked("grade", "sums", "--out", "out", "--jobs", 1, cwd=course)
    assert (run.returncode, "Restore it from a backup" in run.stderr) == (2, True)
    assert scores(course / "out")["ann"] == 10


def test_export_replaces_only_what_it_wrote(course):
    write(course, {"sheet.csv": "id,score\nann,\n"})
    for score in (1, 2):
        succeed(course, "override", "ann", "half", score, "--reason", "Nearly.")
        succeed(course, "export", "sheet.csv", "--out", "upload.csv")
    edit(course / "upload.csv", "ann,8", "ann,9")
    write(course, {"copy.csv": "id,score\nann,3\n"})
    for name in ("upload.csv", "copy.csv"):
        assert f"did not write {name}" in refusal(course, "export", "sheet.csv", "--out", name)


def test_export_fills_the_downloaded_sheet_in_place_unless_some_of_it_would_be_lost(course):
    write(course, {"sheet.csv": "id,score\nann,\nbob,6.0\n"})
    succeed(course, "export", "sheet.csv", "--out", "sheet.csv")
    assert column(course / "sheet.csv", "score") == ["10", "6"]
    canvas = "Student,ID,SIS User ID,Section,Quiz (1),Sums (2)\nAnn,1,ann,A,5,\n"
    for sheet in ("id,score\nann,7\n", "id,score\nann,ask me\n", canvas):
        write(course, {"sheet.csv": sheet})
        assert "did not write" in refusal(course, "export", "sheet.csv", "--out", "sheet.csv")


def test_export_replaces_an_export_from_before_the_upgrade_and_no_other_old_file(course):
    heading = "Identifier,ID number,Grade\nParticipant 1,"
    write(course, {"sheet.csv": heading + "ann,\n", "upload.csv": heading + "ann,7\n"})
    write(course, {"other.csv": heading + "bob,7\n", "notes.csv": "mine"})
    write_zip(course / "back.zip", {"Ann_1_assignsubmission_file/feedback.html": "<p>"})
    write_zip(course / "work.zip", {"Ann_1_assignsubmission_file/hw.py": TEN})
    shutil.copyfile(course / "gradebook.db", course / "gradebook.db.format-1")
    for name in ("other.csv", "notes.csv", "work.zip"):
        assert "did not write" in refusal(course, "export", "sheet.csv", "--out", name)
    succeed(course, "export", "sheet.csv", "--out", "upload.csv", "--feedback", "back.zip")
    assert column(course / "upload.csv", "Grade") == ["10"]
    edit(course / "upload.csv", "ann,10", "ann,9")
    assert "did not write" in refusal(course, "export", "sheet.csv", "--out", "upload.csv")


def test_files_that_a_power_cut_left_empty_are_written_again(course):
    grade(course)
    names = ("index.html", "grades.csv", "feedback/ann.html")
    before = [(course / "out" / name).read_bytes() for name in names]
    write(course / "out", dict.fromkeys(names, ""))
    grade(course)
    assert [(course / "out" / name).read_bytes() for name in names] == before


def test_work_that_is_held_back_stays_out_of_the_statistics(course):
    write(course / "wrong", {f"new{number}.py": f"x = {number}" for number in range(5)})
    said = succeed(course, "grade", "wrong", "--out", "out")
    assert "held back" in said
    assert "Mean 6.7, median 6," in said


def test_the_workflows_own_command_grades_a_class(course):
    workflow = (REPOSITORY / "grader/templates/course/grade.yml").read_text("utf-8")
    step = workflow.partition("      - name: Grade\n")[2].partition("\n\n")[0]
    script = textwrap.dedent(step.partition("run: |\n")[2])
    write(course, {"class $(list).csv": "id\nann\nbob\ncy\ndi\n"})
    variables = os.environ | {
        "PATH": f"{Path(GRADER).parent}:{os.defpath}",
        "ASSIGNMENT": "sums",
        "SUBMISSIONS": "work",
        "ROSTER": "class $(list).csv",
        "MIN_SCORE": "",
    }
    subprocess.run(["bash", "-ec", script], cwd=course, env=variables, check=True)
    assert scores(course / "build/grades") == {"ann": 10, "bob": 6, "cy": 4, "di": 0}


def test_a_terminal_gets_a_progress_bar(course):
    write(course, {"work/di.py": TEN})
    screen, terminal = pty.openpty()
    command = [GRADER, "grade", "sums", "work", "--out", "out"]
    shown = b""
    with subprocess.Popen(command, cwd=course, stderr=terminal, env=os.environ | {"TERM": "xterm"}):
        os.close(terminal)
        with os.fdopen(screen, "rb", buffering=0) as output, suppress(OSError):
            while chunk := output.read(4096):
                shown += chunk
    assert b"Grading" in shown
    assert b"4/4" in shown


def test_a_grader_error_is_no_zero_and_is_tried_again(tmp_path):
    dying = (
        "import os, pytest\n@pytest.fixture(autouse=True)\ndef die():\n"
        "    if 'DIE' in os.environ:\n        os._exit(1)\n"
    )
    files = {"assignments/sums/conftest.py": dying, "sheet.csv": "id,score\nann,\n"}
    course = write(make_course(tmp_path), files | {"work/ann.py": TEN})
    run = run_forked("grade", "sums", "work", "--out", "out", cwd=course, DIE="yes")
    assert (run.returncode, scores(course / "out")) == (1, {"ann": None})
    assert "1 graded now" in run.stdout
    succeed(course, "export", "sheet.csv", "--out", "upload.csv")
    assert (course / "upload.csv").read_text("utf-8") == "id,score\nann,\n"
    assert "1 graded now" in grade(course)
    assert scores(course / "out") == {"ann": 10}


def test_output_among_the_submissions_is_no_student(course):
    for _ in range(2):
        succeed(course, "grade", "work", "--out", "work/graded/today")
    assert set(scores(course / "work/graded/today")) == {"ann", "bob", "cy"}


@pytest.fixture(scope="module")
def lone_course(tmp_path_factory):
    course = write(make_course(tmp_path_factory.mktemp("lone")), {"work/ann/hw.py": TEN})
    succeed(course, "grade", "work", "--out", "work/first")
    assert scores(course / "work/first") == {"ann": 10}
    shutil.rmtree(course / "work/first")
    return course


@pytest.mark.parametrize("outs", [["out"], ["ann/out"], ["graded/monday", "graded/friday"]])
def test_output_may_lie_anywhere_beside_a_lone_students_folder(lone_course, tmp_path, outs):
    course = shutil.copytree(lone_course, tmp_path / "course")
    for out in [*outs, outs[0]]:
        said = succeed(course, "grade", "work", "--out", f"work/{out}")
        assert scores(course / "work" / out) == {"ann": 10}
    assert "1 unchanged" in said


def test_an_edit_to_linked_data_or_a_shared_module_leaves_no_stale_grade(course):
    write(course, {"pool/rows.csv": "1", "assignments/common.py": "LIMIT = 1"})
    (course / "assignments/sums/data").symlink_to(course / "pool")
    (course / "assignments/sums/loop").symlink_to(".")
    grade(course)
    for file in ("pool/rows.csv", "assignments/common.py"):
        edit(course / file, "1", "2")
        assert "3 graded now" in grade(course)


def test_a_tilde_that_the_shell_left_is_the_home_folder(course):
    succeed(course, "grade", "~/work", "--out", "~/home", HOME=str(course))
    assert set(scores(course / "home")) == {"ann", "bob", "cy"}


def test_the_sample_class_never_enters_the_gradebook(tmp_path):
    course = make_course(tmp_path)
    write(course / "solutions/sums/sample_class", CLASS)
    (course / "work").symlink_to("solutions/sums/sample_class")
    grade(course)
    assert scores(course / "out") == {"ann": 10, "bob": 6, "cy": 4}
    assert not list(course.glob("gradebook*"))


@pytest.mark.parametrize(
    "arguments",
    [
        "sums nowhere --out out",
        "sums empty --out out",
        "sums . --out out",
        "sums --out out",
        "products work --out out",
        "sums work --out work",
        "sums work --out work/di",
        "sums work --out assignments/sums/out",
        "sums work --out out --min-score nan",
    ],
)
def test_a_wrong_call_gets_one_line_and_leaves_nothing(tmp_path, arguments):
    course = make_course(tmp_path)
    write(course / "work", CLASS | {"di/hw.py": TEN})
    (course / "empty").mkdir()
    before = set(course.rglob("*"))
    run = run_forked("grade", *arguments.split(), cwd=course)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert set(course.rglob("*")) == before
