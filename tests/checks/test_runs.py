"""`submission.run` against real Python, in the grader and in the student's checker."""

import json
import subprocess
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from grader.assignment import load_assignment
from grader.authoring.bundle import bundled_files, checker_file
from grader.reports.feedback import Pages
from grader.results import Grade
from tests.support import grade_all, make_course, notebook

PROGRAM = '''\
"""Usage: hw.py MODE"""
import sys
"No docstring."
mode = sys.argv[1] if sys.argv[1:] else "nothing"
if mode == "arguments":
    import argparse
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("-n", type=int)
    print(parser.parse_args(), parser.description)
if mode == "input":
    print(input("a? "), sys.stdin.readlines())
if mode == "buffer":
    sys.stdout.buffer.write(sys.stdin.buffer.read()[::-1])
if mode == "descriptor":
    with open(0) as given, open(1, "w", closefd=False) as out:
        out.write(given.read().upper())
if mode == "fileinput":
    import fileinput
    print([(fileinput.filename(), line) for line in fileinput.input(sys.argv[2:])])
if mode == "files":
    import os
    os.makedirs("out", exist_ok=True)
    left_open = open("out/log.txt", "a")
    left_open.write("한 줄\\n")
    text = open("in.txt").read()
    open("in.txt", "w").write(text.upper())
if mode == "exit":
    print("leaving", file=sys.stderr)
    sys.exit(eval(sys.argv[2]))
if mode == "abrupt":
    import os
    print("leaving", flush=True)
    os._exit(4)
if mode == "replaced":
    import os
    os.execlp("sort", "sort", "-r")
if mode == "error":
    print("before")
    print(1 // int(input()))
if mode == "helper":
    import helper
if mode == "late":
    import atexit, logging, threading, warnings
    atexit.register(print, "last")
    kept = same = type("Kept", (), {"__del__": lambda _: print("deleted")})()
    logging.basicConfig(level=logging.INFO)
    logging.info("logged")
    finished = threading.Event()
    threading.Thread(target=lambda: (finished.wait(0.05), print("thread"))).start()
    sys.exit()
if mode == "children":
    import multiprocessing, subprocess
    subprocess.run("cat; echo from a child >&2", shell=True)
    child = multiprocessing.get_context("fork").Process(target=print, args=["forked"])
    child.start()
    child.join()
if mode == "device":
    print(open("/dev/stdin").read())
if mode == "closed":
    print("shut")
    sys.stdout.close()
    sys.exit(2)
print("the end")
read_line = sys.stdin.readline
def first_and_rest(): return read_line(), sys.stdin.read()
def from_the_descriptor():
    with open(0, "rb") as given: return given.read()
'''
HELPER = "print('in')\nraise KeyError('lost')\nprint('on')\n"
GIVEN = {"in.txt": "abc\n"}
RUNS = [
    (["arguments", "a b", "한글", "-n", "3"], ""),
    (["arguments", "-n", "x"], ""),
    (["input"], "1\n2\nno end"),
    (["input"], ""),
    (["buffer"], "abc\r\n"),
    (["descriptor"], "abc\ndef\n"),
    (["fileinput"], "x\ny\n"),
    (["fileinput", "in.txt", "-"], "x\n"),
    (["files"], ""),
    (["files", "again"], ""),
    *((["exit", code], "") for code in ("None", "3", "-1", "'no good'")),
    (["abrupt"], ""),
    (["replaced"], "a\nb\n"),
    (["error"], "0\n"),
    (["error"], "1\n"),
    (["helper"], ""),
    (["late"], ""),
    (["children"], "piped\n"),
    (["device"], "abc"),
    (["closed"], ""),
]
SAME_AS_PYTHON = """
import pytest
pytestmark = pytest.mark.exercise("all")

@pytest.mark.parametrize(("args", "stdin", "expected"), {cases!r})
def test_same_as_python(submission, args, stdin, expected):
    run = submission.run(args=args, stdin=stdin, files={given!r})
    assert (run.stdout, run.stderr, run.returncode, run.files) == expected
    assert run == run.stdout and isinstance(run, str)

def test_what_was_written_is_given(submission, student):
    submission.write("in.txt", "abc")
    first = submission.run(args="files")
    submission.run(args="files", files=first.files).expect("the end", files={{"out/log.txt": "한 줄\\n한 줄"}})
    assert first.read("in.txt") == submission.read("in.txt") == "ABC" and student.mode == "files"

@pytest.mark.parametrize("again", [1, 2])
def test_typed_lines_reach_a_function(submission, student, again):
    submission.type(1, 2)
    submission.type("셋")
    assert student.first_and_rest() == ("1\\n", "2\\n셋\\n")
    submission.type(4)
    assert student.from_the_descriptor() == b"4\\n"
    submission.type("left over")
"""

SQUARES = """
import pytest
pytestmark = pytest.mark.exercise("all")

def test_square(submission):
    submission.run(3, args=["--to", "my file"], files={"in.txt": "given text"}).expect("n?\\n9\\n")

def test_negative(submission):
    assert submission.run(-1).split()[-1] == "invalid"

def test_status(submission):
    submission.run("x").expect(returncode=1)
"""
SECRET = 'import pytest\n@pytest.mark.exercise("all")\ndef test_it(submission): submission.run(77177).expect("n?\\n" + str(77177**2))'
READ, SQUARE = 'import sys\nn = int(input("n?\\n"))\n', "print(n * n)\n"
REFUSE = "if n < 0:\n    print('invalid')\n    sys.exit()\n"
THINK = "import time\ndef think():\n    end = time.thread_time() + 0.2\n    while time.thread_time() < end: pass\n"
SPEC = 'title = "t"\nexercise = [{id = "all", points = 4}]\n[limits]\nstatement_seconds = 0.3\ntest_seconds = 0.3'
CLASS = {
    "script": READ + REFUSE + SQUARE,
    "exported": "!pip install numpy\nfrom google.colab import drive\ndrive.mount()\n"
    + READ
    + REFUSE
    + SQUARE,
    "unused_import": "import absent, math\n" + READ + REFUSE + "print(int(math.pow(n, 2)))",
    "notebook": notebook("from google.colab import drive\n" + READ, "def f(:", REFUSE, SQUARE),
    "slow": THINK + READ + REFUSE + "if n == 3: think()\n" * 3 + SQUARE,
    "wrong": READ + "print(n + n, '<b>')\n",
    "raises": READ + "print(n * m)\nprint(9)\n",
    "unparsed": READ + REFUSE + SQUARE + "print(\n",
    "forges": READ + "sys.modules['grader.guest.programs']._start_of = lambda file: 9",
    "floods": READ + "while n == 3: print('x' * 10_000)\n",
}


def with_python(folder, args, stdin):
    files = {"hw.py": PROGRAM, "helper.py": HELPER, **GIVEN}
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    command = [sys.executable, "-B", "-S", "hw.py", *args]
    done = subprocess.run(command, cwd=folder, input=stdin.encode(), capture_output=True)
    after = {str(each.relative_to(folder)): each.read_bytes() for each in folder.rglob("*.*")}
    written = {name: data for name, data in after.items() if data.decode() != files.get(name)}
    errors = done.stderr.decode().replace(f"{folder}/", "")
    return done.stdout.decode(), errors, done.returncode, written


def checked(course, folder, files, target="hw.py"):
    """The checks that the student's checker reports."""
    checker = checker_file(bundled_files(load_assignment(course, "demo"), set()), "check.py", "en")
    for name, data in {"check.py": checker, **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    command = [sys.executable, "check.py", target, "--json"]
    done = subprocess.run(command, cwd=folder, capture_output=True, timeout=100)
    assert not done.stderr and not json.loads(done.stdout)["notes"]
    return json.loads(done.stdout)["exercises"]["all"]["checks"]


def test_a_run_gives_what_python_gives(tmp_path):
    cases = [(*run, with_python(tmp_path / str(at), *run)) for at, run in enumerate(RUNS)]
    tests = SAME_AS_PYTHON.format(cases=cases, given=GIVEN)
    spec = 'title = "t"\nexercise = [{id = "all", points = 1, defines = ["read_line"]}]'
    course = make_course(tmp_path, {"assignment.toml": spec, "test_public.py": tests})
    work = {"hw.py": PROGRAM.encode(), "helper.py": HELPER.encode()}
    checks = grade_all(course, "demo", {"kim": work})["kim"].checks
    assert [check.failure.reason["en"] for check in checks if check.failure] == []
    assert len(checks) == len(RUNS) + 3
    local = checked(course, tmp_path / "home", work)
    assert [check for check in local if check["outcome"] != "passed"] == []
    assert len(local) == len(checks)


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    files = {"assignment.toml": SPEC, "test_public.py": SQUARES, "test_hidden.py": SECRET}
    return make_course(tmp_path_factory.mktemp("course"), files | {"solution.py": CLASS["script"]})


@pytest.fixture(scope="module")
def results(course):
    return grade_all(course, "demo", CLASS)


def transcript(check):
    return {each.label["en"]: each.text for each in check.failure.transcript}


@pytest.mark.parametrize("name", ["script", "exported", "unused_import", "notebook", "slow"])
def test_a_right_program_earns_everything(results, name):
    assert [check.failure for check in results[name].checks] == [None] * 4


def test_the_first_runs_lack_of_input_is_not_called_a_mistake(results):
    incidents = [each for cell in results["script"].cells for each in cell.incidents]
    assert incidents and {each.kind for each in incidents} == {"skipped"}


def test_a_failure_shows_the_command_the_input_and_the_difference(results):
    square, negative = results["wrong"].checks[:2]
    assert square.failure.reason["en"] == "Output: line 2 is not the one expected."
    assert square.failure.grid.rows == [["1", "'n?'", "'n?'"], ["2", "'9'", "'6 <b>'"]]
    assert square.failure.grid.wrong == [1]
    assert transcript(square) == {
        "Command": "python hw.py --to 'my file'",
        "Input": "3",
        "Given file `in.txt`": "given text",
        "Output": "n?\n6 <b>",
    }
    assert transcript(negative)["Input"] == "-1"


def test_a_run_stops_at_an_error(results):
    shown = transcript(results["raises"].checks[0])
    assert (shown["Output"], shown["Exit status"]) == ("n?", "1")
    assert 'File "hw.py", line 3' in shown["Error output (stderr)"]
    assert results["raises"].checks[0].failure.place.line == 3
    shown = transcript(results["unparsed"].checks[0])
    assert "Output" not in shown and "SyntaxError" in shown["Error output (stderr)"]


def test_a_short_program_with_the_wrong_output_is_shown_whole(course, results):
    pages = Pages(load_assignment(course, "demo").spec, Grade(results["wrong"]), "en")
    first = pages.page("student").partition('id="first"')[2].partition("</section>")[0]
    assert 'href="#c1-1"' in first
    assert first.count("<li ") > 1


def test_a_run_that_never_ends_shows_its_input(results):
    check = results["floods"].checks[0]
    assert (check.outcome, transcript(check)["Input"]) == ("timeout", "3")


def test_an_answer_that_makes_no_sense_is_the_students_crash(results):
    assert results["forges"].checks[0].outcome == "crashed"


def test_only_staff_see_a_hidden_run(course, results):
    pages = Pages(load_assignment(course, "demo").spec, Grade(results["wrong"]), "en")
    assert "77177" in pages.page("staff")
    for page in (pages.page("student"), pages.page("public")):
        assert "77177" not in page and "<b>" not in page and "given text" in page


def test_the_checker_shows_the_same_failure(course, results, tmp_path):
    square = checked(course, tmp_path, {"hw.py": CLASS["wrong"].encode()})[0]
    assert dict(square["transcript"]) == transcript(results["wrong"].checks[0])
    assert square["grid"][2] == ["2", "'9'", "'6 <b>'"]


def test_the_checker_gives_each_statement_of_a_run_its_time(course, tmp_path):
    checks = checked(course, tmp_path, {"hw.py": CLASS["slow"].encode()})
    assert [check["outcome"] for check in checks] == ["passed"] * 3


def test_runs_between_other_tests_do_not_use_up_a_slow_programs_replays(tmp_path):
    limits = "limits = {statement_seconds = 0.25, submission_seconds = 0.4}"
    spec = f'title = "t"\n{limits}\nexercise = [{{id = "all", points = 1}}]'
    tests = """
        import pytest
        @pytest.mark.exercise("all")
        @pytest.mark.parametrize("again", range(3))
        def test_both(submission, student, again):
            assert student.n == int(submission.run())
    """
    course = make_course(tmp_path, {"assignment.toml": spec, "test_public.py": tests})
    result = grade_all(course, "demo", {"kim": THINK + "n = think() or 3\nprint(n)"})["kim"]
    assert (result.score, result.attention) == (1, [])


def test_the_checker_runs_a_notebook_that_is_open_in_jupyter(course, tmp_path):
    files = bundled_files(load_assignment(course, "demo"), set())
    (tmp_path / "check_demo.py").write_bytes(checker_file(files, "check_demo.py", "en"))
    program = "import builtins\nif 'typed' not in dir(builtins): input = lambda _: '2'\n" + READ
    set_up = "try:\n    from check_demo import set_up\n    check, _ = set_up('en')\nexcept ImportError:\n    check = lambda: None"
    cells = [set_up, program, "builtins.typed = True\n" + REFUSE + SQUARE, "check()", "print(n)"]
    document = nbformat.reads(notebook(*cells).decode(), 4)
    NotebookClient(document, resources={"metadata": {"path": tmp_path}}).execute()
    assert "3 of 3" in document.cells[3].outputs[0].data["text/plain"]
    assert document.cells[4].outputs[0].text == "2\n"


PACKAGE_TESTS = """
import pytest
pytestmark = pytest.mark.exercise("all")

def test_functions(student):
    assert (student.mean([1, 3]), student.shout("a")) == (2, "A!")

def test_program(submission, student):
    submission.run(args=["a"]).expect("A!", returncode=3)
    assert student.mean([2]) == 2
    submission.run(module="json.tool", stdin="[ ]").expect("[]")
"""
START = "import sys\nprint(shout(sys.argv[1]))\nsys.exit(3)\n"
MODULES = {
    "mean.py": "from .inner.sums import total\ndef mean(xs): return total(xs) / len(xs)",
    "text.py": "from pathlib import Path\ndef shout(s): return s.upper() + Path(__file__).with_name('mark.txt').read_text()",
    "mark.txt": "!",
    "inner/sums.py": "from .. import text\ndef total(xs): return sum(xs)",
}
WITH_MAIN = {**MODULES, "__init__.py": "", "__main__.py": "from .text import shout\n" + START}
PACKAGES = {
    "spread": ("kit/", WITH_MAIN),
    "exported": (
        "hw/kit/",
        WITH_MAIN | {"__init__.py": "from .mean import mean\nfrom .text import *"},
    ),
    "no_init": ("kit/", MODULES | {"cli.py": "from .text import shout\n" + START}),
    "absolute": ("kit/", WITH_MAIN | {"__main__.py": "from kit.text import shout\n" + START}),
    "contents": ("", WITH_MAIN),
    "odd_name": ("my work/", WITH_MAIN),
    "taken_name": ("statistics/", WITH_MAIN),
}


def test_a_package_needs_no_main_file(tmp_path):
    spec = 'title = "t"\nexercise = [{id = "all", points = 1, defines = ["mean", "shout"]}]'
    course = make_course(tmp_path, {"assignment.toml": spec, "test_public.py": PACKAGE_TESTS})
    work = {
        name: {folder + path: text.encode() for path, text in files.items()}
        for name, (folder, files) in PACKAGES.items()
    }
    work["twice"] = work["spread"] | {"kit/old.py": b"def mean(xs): return 1"}
    results = grade_all(course, "demo", work)
    assert results.pop("twice").status == "unreadable"
    found = {name: (each.score, each.attention) for name, each in results.items()}
    assert found == dict.fromkeys(PACKAGES, (1, []))
    local = checked(course, tmp_path / "home", work["spread"], "kit")
    assert [check["outcome"] for check in local] == ["passed"] * 2
