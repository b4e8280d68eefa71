"""The released checker, run as students run it."""

import io
import json
import os
import re
import subprocess
import sys
import zipfile
from textwrap import dedent
from types import SimpleNamespace

import nbformat
import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from grader.assignment import load_assignment
from grader.authoring.release import release_files
from grader.checker import alarm
from grader.wire.tree import Stopped
from tests.support import REPOSITORY, grade_all, make_course, notebook

# One process for many files, in which nothing of the staff's can be imported.
CHECK_EACH = """
import runpy, sys
staff = "grader msgspec highspy IPython nbformat jinja2 click charset_normalizer matplotlib"
sys.modules.update(dict.fromkeys(staff.split()))
checker = runpy.run_path(sys.argv[1])["_checker"]
for file in sys.argv[2:]:
    checker.call("main", [file, "--json", "--lang=en"])
"""
DEMO = {
    "assignment.toml": """
        title = "Demo"
        limits = { statement_seconds = 0.2, test_seconds = 0.2 }
        [[exercise]]
        id = "greet"
        points = 3
        defines = ["greet()"]
    """,
    "test_public.py": '''
        import pytest
        from helpers import NAME
        pytestmark = pytest.mark.exercise("greet")

        def test_asks(student, submission):
            """It greets whoever answers."""
            submission.write("notes.txt", "written by a test")
            submission.type(NAME)
            assert student.greet() == "Hello Kim"

        def test_prints(student, submission):
            """The program prints the data."""
            assert "42" in submission.output
    ''',
    "helpers.py": "NAME = 'Kim'",
    "data/number.txt": "42",
}
GREET = "def greet():\n    return 'Hello ' + input()\n"
PRINT = "print(open('data/number.txt').read())\n"
RIGHT = GREET + PRINT


def zipped(files):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


ACCIDENTS = {
    "exit.py": f"import sys\nsys.exit(3)\nexit()\n{RIGHT}",
    "dies.py": f"import os\nos._exit(0)\n{RIGHT}",
    "awaits.ipynb": notebook("import asyncio\nawait asyncio.sleep(0)", RIGHT),
    "floods.py": f"{RIGHT}for _ in range(3): print('x' * 10**6)",
    "prompts.ipynb": notebook(">>> def greet():\n...     return 'Hello ' + input()\n...", PRINT),
    "browser.ipynb.json": b"\xef\xbb\xbf" + notebook(RIGHT),
    "empty.ipynb": b"",
    "web_page.ipynb": b"<!DOCTYPE html><html></html>",
    "from_a_mac.zip": zipped(
        {
            "hw/hw.ipynb": notebook(f"from mine import greet\n{PRINT}"),
            "hw/mine.py": GREET,
            "hw/.ipynb_checkpoints/hw-checkpoint.ipynb": notebook("def greet(): return 0"),
            "__MACOSX/hw/._hw.ipynb": b"\0\5\x16\7",
        }
    ),
    "zip_in_a_zip.zip": zipped({"hw.zip": zipped({"hw.py": RIGHT, "hw-old.py": "greet = ..."})}),
    "input.py": f"name = input()\n{RIGHT}",
    "loop.py": f"while True:\n    pass\n{RIGHT}",
    "retry.py": f"while True:\n  try: n = int(input()); break\n  except: pass\n{RIGHT}",
    "undone.py": f"{RIGHT}while True:\n    greet = None\n",
    "syntax.py": f"def broken(:\n    pass\n{RIGHT}",
    "hangs.py": f"{RIGHT}def greet():\n    while True:\n        pass\n",
    "quits.py": f"{RIGHT}def greet():\n    exit()\n",
    "cp949.py": f"인사 = 'Hello '\n{RIGHT}".replace("'Hello ' +", "인사 +").encode("cp949"),
    "magics.ipynb": notebook("%%bash\nls -l", f"!pip install x\n%matplotlib inline\n{RIGHT}"),
    "helper.ipynb": notebook(f"from accident_prone import greet\n{PRINT}"),
    "package.ipynb": notebook(f"from mine.words import greet\n{PRINT}"),
    "fallback.ipynb": notebook(
        f"try:\n    from fast import greet\nexcept ImportError:\n    from accident_prone import *\n{PRINT}"
    ),
    "replayed.ipynb": notebook(
        f"from plain import words\nwhile True: pass\ngreet = words.hello\na = b = 0\n{PRINT}"
    ),
    "runs.ipynb": notebook("%run accident_prone.py", PRINT),
    "writes.ipynb": notebook(
        "%%writefile made.py\nimport nope",
        f"%%writefile -a made.py\n{RIGHT}",
        "from made import *",
    ),
    "captured.ipynb": notebook(f"%%capture out\n1 / 0\n{GREET}", PRINT),
    "last_value.ipynb": notebook("'Hello '", "word = %time _", RIGHT.replace("'Hello '", "word")),
    "last_word.py": f"word = 'Hello '\ndef greet(): return word + input()\nword = 'Bye '\n{PRINT}",
    "reused.ipynb": notebook(
        f"word = 'Hello '\ndef greet(): return word + input()\n{PRINT}", "word = 0"
    ),
}
HELPERS = {
    "accident_prone.py": f"import nope\nif x\nwhile True: pass\n{GREET}input()",
    "mine/__init__.py": "1 / 0",
    "mine/words.py": "from .inner import hello as greet",
    "mine/inner.py": f"# 인사\nexit()\n{GREET}".replace("greet", "hello").encode("cp949"),
    "plain/words.py": GREET.replace("greet", "hello") + "a = 1",
    "fast.py": "import nope\ndef greet(): return nope.greet()",
}
FOLDER = {"folder/hw.ipynb": notebook(f"from own import *\n{PRINT}"), "folder/own.py": GREET}
USES = {
    "helper.ipynb": ["accident_prone.py"],
    "package.ipynb": ["mine/__init__.py", "mine/words.py", "mine/inner.py"],
    "fallback.ipynb": ["fast.py", "accident_prone.py"],
    "replayed.ipynb": ["plain/words.py"],
    "runs.ipynb": ["accident_prone.py"],
}


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def python(folder, *arguments, **environment):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=folder,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )


def assert_agreement(name, folder, results):
    """`results` has the grader's for each file. Returns the checker's reports."""
    done = python(folder, "-c", CHECK_EACH, f"check_{name}.py", *results)
    assert done.returncode == 0, done.stderr
    reports = dict(zip(results, map(json.loads, done.stdout.splitlines()), strict=True))
    for file, report in reports.items():
        assert {
            name: [(check["title"], check["outcome"]) for check in exercise["checks"]]
            for name, exercise in report.get("exercises", {}).items()
        } == {
            name: [(check.title["en"], check.outcome) for check in exercise.checks]
            for name, exercise in results[file].public_only().exercises.items()
        }, file
    return reports


def assert_agreement_on_the_sample_class(name, folder, results):
    assignment = load_assignment(REPOSITORY, name)
    files = sorted((assignment.solution_folder / "sample_class").iterdir())
    write(folder, release_files(assignment))
    assert_agreement(name, folder, {file: results[file.stem] for file in files})


def refusals(folder, calls, **environment):
    """What the command prints for each list of words. Each must end with the status 2."""
    code = f"import check_demo\nfor words in {calls}: print('status', check_demo._checker.call('main', words))"
    done = python(folder, "-c", code, **environment)
    *answers, rest = done.stdout.split("status 2\n")
    assert (len(answers), rest, done.stderr) == (len(calls), "", "")
    return answers


def run_in_jupyter(folder, document):
    NotebookClient(document, timeout=120, resources={"metadata": {"path": folder}}).execute()
    return [cell.outputs for cell in document.cells if cell.cell_type == "code"]


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    course = make_course(tmp_path_factory.mktemp("course"), DEMO)
    return release_files(load_assignment(course, "demo"))


@pytest.fixture
def demo(tmp_path, released):
    make_course(tmp_path, DEMO)
    return write(tmp_path / "desk", released)


def test_it_recovers_from_accidents_as_the_grader_does(demo):
    write(demo, ACCIDENTS | HELPERS | FOLDER | {"notes.txt": "my own"})
    handed_in = {
        name: {each: (demo / each).read_bytes() for each in (name, *USES.get(name, ()))}
        for name in ACCIDENTS
    }
    handed_in["folder"] = {name: (demo / name).read_bytes() for name in FOLDER}
    results = grade_all(demo.parent, "demo", handed_in)
    reports = assert_agreement("demo", demo, results)
    notes = " ".join(reports["helper.ipynb"]["notes"])
    assert re.findall(r"accident_prone.py:(\d)", notes) == ["1", "2", "3", "6"]
    lost = {name for name, each in results.items() if each.score < 3}
    assert lost == {"hangs.py", "quits.py", "last_word.py", "empty.ipynb", "web_page.ipynb"}
    assert not (demo / "made.py").exists()
    assert (demo / "notes.txt").read_text() == "my own"


def test_a_shell_line_changes_nothing_outside_the_scratch_folder(demo):
    lines = [
        f"!rm {demo}/notes.txt",
        f"!echo lost > {demo}/notes.txt",
        f"!cd {demo} && rm notes.txt",
        f"!mv notes.txt {demo}/moved.txt",
        f"!sh -c 'rm {demo}/notes.txt'",
        f"%%writefile {demo}/notes.txt\nlost",
        f"%cd {demo}",
        "!rm notes.txt",
    ]
    # The command must not wait for this thread or child, nor import the student's random.py.
    lines += ["import threading, time\nthreading.Thread(target=time.sleep, args=[150]).start()"]
    lines += [
        "import multiprocessing\nmultiprocessing.Process(target=time.sleep, args=[150]).start()"
    ]
    write(
        demo, {"work.ipynb": notebook(*lines, RIGHT), "notes.txt": "my own", "random.py": "1 / 0"}
    )
    done = python(demo, "check_demo.py", "work.ipynb")
    assert done.returncode == 0
    assert (done.stdout.count("does not run this"), "passed: 2 of 2" in done.stdout) == (7, True)
    assert ((demo / "notes.txt").read_text(), (demo / "moved.txt").exists()) == ("my own", False)


def test_an_old_pytest_gets_a_plain_answer(demo):
    write(demo, {"work.py": RIGHT, "old/pytest.py": "__version__ = '7.4.4'"})
    calls = [["work.py", "--lang", language] for language in ("en", "ko")]
    english, korean = refusals(demo, calls, PYTHONPATH=str(demo / "old"))
    assert ("pytest 8 or later" in english, "pytest 8 이상" in korean) == (True, True)


def test_the_students_own_charset_normalizer_is_neither_used_nor_disturbed(demo):
    code = """
import sys, types
theirs = sys.modules["charset_normalizer"] = types.ModuleType("an old one")
import check_demo
check_demo._checker.call("main", ["cp949.py"])
assert {name: each for name, each in sys.modules.items() if "charset_n" in name} == {"charset_normalizer": theirs}
"""
    done = python(write(demo, ACCIDENTS), "-c", code)
    assert (done.stderr, "passed: 2 of 2" in done.stdout) == ("", True)


def test_when_colab_does_not_send_the_notebook_the_student_is_told_what_to_do(demo):
    code = """
import sys
from types import SimpleNamespace
class MessageError(Exception): pass
def refuse(*_, **__): raise MessageError
message = SimpleNamespace(MessageError=MessageError, blocking_request=None)
sys.modules["google.colab"] = SimpleNamespace(_message=message)
import check_demo
for message.blocking_request in (lambda *_, **__: None, lambda *_, **__: {}, refuse):
    check_demo.submit()
"""
    done = python(demo, "-c", code, GRADER_LINK="")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count("nothing was handed in") == done.stdout.count("Download .ipynb") == 3


def test_without_a_timer_or_hangul_it_still_stops_a_loop_and_prints(demo):
    as_on_windows = "import runpy, signal, sys; del signal.setitimer, signal.SIGALRM; "
    run = "del sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    write(demo, ACCIDENTS)
    words = ["-c", as_on_windows + run, "check_demo.py", "retry.py", "--lang=ko"]
    done = python(demo, *words, PYTHONIOENCODING="ascii")
    assert (done.returncode, done.stdout.count("[??]")) == (0, 2), done.stderr


def test_waiting_for_a_busy_computer_is_not_taken_for_sleep(monkeypatch):
    clock = SimpleNamespace(cpu=0, wall=0)
    clock.thread_time, clock.monotonic = lambda: clock.cpu, lambda: clock.wall
    monkeypatch.setattr(alarm, "time", clock)
    (timer := alarm.Alarm()).allow(1)
    timer.time(lambda: vars(clock).update(cpu=0.003, wall=60))
    with pytest.raises(Stopped, match="waiting"):
        timer.time(lambda: vars(clock).update(wall=120))


def test_a_wrong_call_gets_a_plain_answer(demo):
    write(demo, {"cut.ipynb": '{"cells": ['})
    absent, cut = refusals(demo, [["nowhere.py"], ["cut.ipynb"]])
    assert ("Cannot open" in absent, "`cut.ipynb`" in cut) == (True, True)
    done = python(demo, "check_demo.py", "demo_en.py", "greeet")
    assert (done.returncode, done.stderr, "No exercise has that name" in done.stdout) == (
        2,
        "",
        True,
    )


def test_the_script_starter_checks_itself_and_runs_without_the_checker(demo):
    starter = (demo / "demo_en.py").read_text("utf-8")
    write(demo, {"demo_en.py": starter.replace("# def greet():", RIGHT)})
    assert "passed: 2 of 2" in python(demo, "demo_en.py").stdout
    (demo / "check_demo.py").unlink()
    done = python(demo, "demo_en.py")
    assert (done.returncode, "put check_demo.py in the same folder" in done.stdout) == (0, True)


def test_the_released_notebook_shows_its_checks_in_jupyter(tmp_path):
    files = release_files(load_assignment(REPOSITORY, "perceptron"))
    document = nbformat.reads(files["perceptron_ko.ipynb"].decode(), 4)
    answers = [
        "w = 1\ndef AND(a, b):\n    return int(w * a + w * b > 1.5)",
        "w = -1\ndef OR(a, b):\n    return int(a + b > 0.5)",
        "def NAND(a, b):\n    return '<b>'",
        "def XOR(a, b):\n    return AND(NAND(a, b), OR(a, b))",
    ]
    document.cells[1:1] = map(new_code_cell, answers)
    outputs = run_in_jupyter(write(tmp_path, files), document)
    and_, nand, _, weights, _, xor, *_, whole = (
        output.data["text/html"] for cell in outputs for output in cell
    )
    assert (and_.count(">통과<"), "전역 변수" in and_) == (2, True)
    assert (">실패<" in nand, "<table" in nand, "&lt;b&gt;" in nand) == (True, True, True)
    assert weights.count(">답 없음<") == 2
    assert (xor.count(">통과<"), "두 번 감점하지" in xor) == (1, True)
    assert whole.count(">통과<") == 5


def test_in_colab_it_is_asked_for_and_then_leaves_the_notebook_as_it_was(demo, tmp_path):
    document = nbformat.read(demo / "demo_en.ipynb", 4)
    colab = f"""
        import builtins, os, shutil, sys, types
        upload = lambda: shutil.copy({str(demo / "check_demo.py")!r}, ".")
        files = types.SimpleNamespace(upload=upload)
        sys.modules["google.colab"] = types.SimpleNamespace(files=files)
        sys.modules.setdefault("helpers", types.ModuleType("the student's own"))
    """
    twice = """
        import grader
        def state():
            modules = [sys.modules.get(name) for name in ("grader", "helpers", "__main__")]
            hooks = [sys.stdin, builtins.input, *sys.path, *sys.meta_path, os.getcwd()]
            return [*modules, *hooks, dict(os.environ), calls, greet, exit]
        calls = 0
        def greet():
            global calls
            calls += 1
            return "Hello " + input()
        before = state()
        check("greet")
        check("greet")
        assert state() == before
    """
    stuck = "def greet():\n    while True:\n        pass\ncheck()"
    quits = "def greet():\n    exit()\ncheck()"
    sources = [dedent(colab), document.cells[0].source, RIGHT, "check()", dedent(twice)]
    document.cells = [new_code_cell(source) for source in (*sources, stuck, quits)]
    (tmp_path / "empty").mkdir()
    outputs = run_in_jupyter(tmp_path / "empty", document)
    shown = [output.data["text/plain"] for cell in outputs[3:] for output in cell]
    assert ["passed: 2 of 2" in each for each in shown] == [True, True, True, False, False]
    assert "[too slow]" in shown[3]
    assert "SystemExit" in shown[4]
