"""An accident costs only its own statement, and the feedback says what happened."""

import base64
import io
import re

import numpy as np
import pytest
from PIL import Image

from tests.support import grade_all, make_course, notebook

COURSE = {
    "assignment.toml": """
        title = "Accidents"
        packages = ["numpy", "matplotlib.pyplot"]
        limits = {statement_seconds = 0.5, test_seconds = 0.2, submission_seconds = 3, disk_mb = 5, memory_mb = 200}
        exercise = [
            {id = "double", points = 1, defines = ["double(x)"]},
            {id = "triple", points = 1, defines = ["triple(x)"]},
        ]
    """,
    "test_public.py": '''
        import pytest

        @pytest.mark.exercise("double")
        def test_double(student):
            """It doubles."""
            assert student.double(2) == 4

        @pytest.mark.exercise("triple")
        def test_triple(student):
            """It triples."""
            assert student.triple(2) == 6
    ''',
    "diagnoses.py": '''
        import pytest

        @pytest.mark.exercise("double")
        def diagnose_slow(student):
            """It is marked as slow."""
            assert student.is_slow
    ''',
}
DOUBLE = "def double(x):\n    return 2 * x"
TRIPLE = "def triple(x):\n    return 3 * x"
BY_K = "k = 2\ndef double(x): return k * x\n"

# A stray statement between two right answers, and words that its advice must have.
STRAYS = {
    "raises": ("1 / 0", "Only this statement"),
    "loops": ("while True: pass", "never ends"),
    "ignores_interrupts": (
        "while True:\n    try:\n        while True: pass\n    except BaseException: pass",
        "never ends",
    ),
    "loops_in_c": ("sum(range(10**14))", "never ends"),
    "sleeps": ("__import__('time').sleep(999)", "waited too long"),
    "exits": ("import sys; sys.exit(1)", "ends the program"),
    "quits": ("quit()", "ends the program"),
    "interrupts": ("raise KeyboardInterrupt", "Only this statement"),
    "dies": ("import os; os._exit(0)", "brought Python itself down"),
    "kills_itself": ("import os; os.kill(os.getpid(), 9)", "brought Python itself down"),
    "segfaults": ("import ctypes; ctypes.string_at(0)", "brought Python itself down"),
    "closes_every_file": ("import os; os.closerange(0, 256)", "brought Python itself down"),
    "allocates": ("import numpy; big = numpy.ones(10**9)", "200 MB of memory"),
    "hoards": ("hoard = []\nfor _ in range(2000): hoard.append(bytes(10**6))", "200 MB of memory"),
    "fills_the_disk": ("for n in range(20): open(str(n), 'wb').write(bytes(10**6))", "5 MB"),
    "leaks_files": (
        "held = []\nfor n in range(999): held.append(open('f', 'w'))",
        "too many files",
    ),
    "recurses": ("def f(): f()\nf()", "kept calling itself"),
    "asks": ("name = input('name? ')", "Nobody is at the keyboard"),
    "colab": ("from google.colab import drive", "Colab"),
    "echo": ("from google.colab import drive\ndrive.mount('/content')", "This follows from"),
    "no_package": ("import no_such_package", "not available"),
    "no_file": ("open('C:/Users/kim/data.csv')", "a path on your computer"),
    "shell_line": ("!pip install numpy", "costs you nothing"),
    "install": ("%pip install numpy", "costs you nothing"),
    "unknown_magic": ("%no_such_magic", "magic"),
    "floods": ("for _ in range(30): print('x' * 10**5)", "cut from here"),
    "no_colon": ("if True\n    pass", "colon"),
    "open_bracket": ("print((1, 2)", "no partner"),
    "open_docstring": ('def f():\n    """oops\n    return 1', "no partner"),
    "smart_quotes": ("print(“hi”)", "copied from"),
    "stray_return": ("return 1", "indentation"),
    "backslashes": ("path = 'C:\\Users'", "backslash"),
    "odd_error": (
        "class E(Exception):\n    def __str__(self): 1 / 0\nraise E",
        "Only this statement",
    ),
    "deeply_nested": ("x = " + "(" * 500 + ")" * 500, "cannot read"),
}
HARMLESS = {
    "closes_stdout": "import sys; sys.stdout.close()",
    "rewraps_stdout": "import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding='utf-8')",
    "reconfigures_stdout": "import sys; sys.stdout.reconfigure(encoding='utf-8')",
    "lowers_recursion": "import sys; sys.setrecursionlimit(40)",
    "warns": "import warnings; warnings.warn('careful')",
    "sets_an_alarm": "import signal; signal.alarm(1)",
    "spins_a_thread": "import threading\ndef spin():\n    while True: pass\nthreading.Thread(target=spin).start()",
    "exits_in_a_thread": "import os, threading, time\nthreading.Timer(0.01, os._exit, [0]).start()\ntime.sleep(0.05)",
    "subprocess": "import subprocess; subprocess.run(['ls'])",
    "shadows_builtins": "print = len = list = type = None",
    "changes_folder": "import os; os.mkdir('a'); os.chdir('a')",
    "runs_asyncio": "import asyncio; asyncio.run(asyncio.sleep(0))",
    "magics": "%matplotlib inline\n%load_ext autoreload\n%autoreload 2\n%config InlineBackend.figure_format = 'retina'",
    "timeit": "%timeit sum(range(9))",
    "debugs": "breakpoint()",
    "help": "len?",
}
RIGHT = {
    "timed_cell": notebook("%%time\n1 / 0\n" + DOUBLE, "#@title 답\n%%capture\n" + TRIPLE),
    "awaits": notebook(
        "import asyncio\nk = await asyncio.sleep(0, 2)\ndouble = lambda x: k * x", TRIPLE
    ),
    "prompts": notebook(
        "In [1]: def double(x):\n   ...:   return 2 * x\n   ...:\n\nIn [2]: print(double(1))\n2 is it",
        ">>> def triple(x):\n...     return 3 * x\n...\n>>> triple(1)\n3",
    ),
    "indented_cell": notebook("  def double(x):\n      return 2 * x", TRIPLE),
    "one_import_missing": notebook(
        "import nope, math", "double = lambda x: math.prod([2, x])", TRIPLE
    ),
    "writes_its_helper": notebook(
        "%%writefile helper.py\n" + DOUBLE, "from helper import double", TRIPLE
    ),
    "own_random_py": {
        "hw.py": f"import random\nrandom.seed(1)\n{DOUBLE}\n{TRIPLE}".encode(),
        "random.py": b"1 / 0",
    },
    "pools": f"""
import multiprocessing as mp
from concurrent.futures import ProcessPoolExecutor
{DOUBLE}
if __name__ == "__main__":
    with mp.Pool(4) as pool, ProcessPoolExecutor(2) as executor:
        ones = list(executor.map(abs, pool.map(double, [0.5, 0.5])))
if __name__ == "__main__":
    with mp.get_context("spawn").Pool(1) as other:
        two = sum(other.map(double, ones)) // 2
if __name__ == "__main__":
    queue = mp.Queue()
    worker = mp.Process(target=queue.put, args=(1,))
    worker.start(); worker.join()
    with mp.Manager() as manager:
        three = sum(manager.list([two, queue.get()]))
triple = lambda x: three * x
""",
    "stray_indent": notebook("two = 2\n  print(two)\ndouble = lambda x: two * x", TRIPLE),
    "one_name_missing": notebook(
        "from math import nope, prod", "double = lambda x: prod([2, x])", TRIPLE
    ),
    "captured_cell": notebook(f"%%capture out\n1 / 0\nwhile True: pass\n{DOUBLE}", TRIPLE),
    "bracket_closed_far_below": "print((1)\ndouble = lambda x: 2 * x\ntriple = lambda x: 3 * x\nprint(1))",
    "helper_of_a_helper": {
        "hw.ipynb": notebook("from mine import double", TRIPLE),
        "mine/__init__.py": b"from .inner import double",
        "mine/inner.py": DOUBLE.encode(),
    },
    "accidents_in_a_helper": {
        "hw.ipynb": notebook("from helper import double", TRIPLE),
        "helper.py": f"import nope\nif x\nwhile True: pass\n{DOUBLE}\ninput()".encode(),
    },
    "accidents_in_a_file_that_is_run": {
        "hw.ipynb": notebook("%run helper.py", TRIPLE),
        "helper.py": f"import nope\nwhile True: pass\n{DOUBLE}".encode(),
    },
    "fallback_for_a_helper": {
        "hw.ipynb": notebook(
            "try:\n    from fast import twice as double\nexcept ImportError:\n    double = lambda x: 2 * x",
            "try:\n    from slow import thrice as triple\nexcept ImportError:\n    print('oh')",
        ),
        "fast.py": b"import nope\ndef twice(x): return nope.twice(x)",
        "slow.py": b"import nope\ndef thrice(x): return 3 * x",
    },
    "zipped_helper": notebook(
        "import sys, zipfile\nwith zipfile.ZipFile('h.zip', 'w') as z: z.writestr('h.py', 'k = 2')",
        "sys.path.append('h.zip')\nfrom h import k\ndouble = lambda x: k * x",
        TRIPLE,
    ),
    "big_data_in_globals": notebook(
        "import numpy\nrows = [numpy.ones(500) for _ in range(5000)]",
        *[f"X = numpy.empty(5 * 10**6)\ndef f{n}(): return rows, X" for n in range(6)],
        "k = len(bytes(5 * 10**7)) and 2\ndouble = lambda x: k * x",
        TRIPLE,
    ),
    "shared_value": "import multiprocessing as mp\nv = mp.Value('i', 2)\np = mp.Process(target=int); p.start(); p.terminate()\ndouble = lambda x: v.value * x\n"
    + TRIPLE,
    "many_hangs": notebook(DOUBLE, *["while True: pass"] * 9, TRIPLE),
}
REUSED = {
    "rebound": notebook("k = 2\ndef double(x): return k * x", "k = 3\ndef triple(x): return k * x"),
    "in_a_script": "k = 2\ndef double(x): return k * x\nk = 3\ndef triple(x): return k * x",
    "in_place": notebook(
        "import numpy\nk = numpy.array([2])\ndouble = lambda x: k[0] * x", "k += 1", TRIPLE
    ),
    "through_a_helper": notebook(
        "k = 2\ndef times(x): return k * x\ndef double(x): return times(x)", "k = 0", TRIPLE
    ),
    "helper_redefined": notebook(
        "def f(x): return 2 * x\ndef double(x): return f(x)", "def f(x): return 3 * x\ntriple = f"
    ),
    "builtin_hidden": notebook("def double(x): return sum([x, x])", "sum = 0", TRIPLE),
    "object_retrained": notebook(
        "class M: pass\nm = M(); m.k = 2\ndef double(x): return m.k * x", "m.k = 9", TRIPLE
    ),
    "in_one_cell": notebook(
        "k = 2\ndef double(x): return k * x\nk = 3\ndef triple(x): return k * x"
    ),
    "set_below_in_a_script": "def double(x): return k * x\nk = 2\ndef triple(x): return k * x\nk = 3",
    "cached": notebook(
        "import functools\nk = 2\n@functools.cache\ndef double(x): return k * x", "k = 0", TRIPLE
    ),
    "deleted": notebook("k = 2\ndef double(x): return k * x", "del k", TRIPLE),
    "set_for_the_next_cell": notebook(f"{BY_K}k = 3", "def triple(x): return k * x"),
    "through_a_shared_helper": notebook(
        "def times(x): return k * x\nk = 2\ndef double(x): return times(x)\n"
        "k = 3\ndef triple(x): return times(x)"
    ),
    "as_a_default": notebook(f"{BY_K}k = 3\ndef triple(x, k=k): return k * x"),
    "by_way_of_another_global": f"{BY_K}k = 3\nks = [k]\ndef triple(x): return ks[0] * x",
    "in_place_in_one_cell": notebook(
        "k = [2]\ndef double(x): return k[0] * x\nk[0] = 3\ndef triple(x): return k[0] * x"
    ),
    "below_the_next_answer_in_a_script": f"{BY_K}{TRIPLE}\nk = 0",
    "corrected_in_its_cell": notebook("k = 1\ndef double(x): return k * x\nk = 2", "k = 0", TRIPLE),
}
# The student changes a global in the answer's own cell, and no other answer reads it.
CHANGED_ON_PURPOSE = {
    "rebound": f"{BY_K}k = 5\nprint(double(1))",
    "in_place": "k = [2]\ndef double(x): return k[0] * x\nk[0] = 5",
    "in_an_object": "class M: pass\nm = M(); m.k = 2\ndef double(x): return m.k * x\nm.k = 5",
    "read_by_its_helper": "k = 2\ndef times(x): return k * x\ndef double(x): return times(x)\nk = 5",
    "read_by_no_answer": f"{BY_K}def show(): print(k)\nk = 5",
    "set_below": "def double(x): return k * x\nk = 2\ndef show(): pass\nk = 5",
    "helper_redefined": "def f(x): return 2 * x\ndef double(x): return f(x)\ndef f(x): return x",
    "deleted": f"{BY_K}del k",
}
LAST_WORDS = {
    **{f"cell_{name}": notebook(code, TRIPLE) for name, code in CHANGED_ON_PURPOSE.items()},
    **{f"script_{name}": f"{code}\n{TRIPLE}" for name, code in CHANGED_ON_PURPOSE.items()},
    "end_of_script": f"{TRIPLE}\n{BY_K}k = 5",
    "changed_again_later": notebook(f"{BY_K}k = 5", "k = 7", TRIPLE),
    "beside_a_reused_one": notebook(
        "k, b = 2, 0\ndef double(x): return k * x + b\nk, b = 3, 5\ndef triple(x): return k * x"
    ),
    "read_through_the_answer": notebook(f"{BY_K}k = 5", "def triple(x): return double(0) + 3 * x"),
    "attribute_of_that_name": notebook(
        f"{BY_K}k = 5", "class M: k = 3\ndef triple(x): return M.k * x"
    ),
}
LOSES_DOUBLE = {
    "hangs": ("def double(x):\n    while True: pass\ndouble(1)", "timeout"),
    "sleeps": ("def double(x): __import__('time').sleep(99)", "timeout"),
    "dies": ("def double(x): __import__('os')._exit(1)", "crashed"),
    "hoards": ("def double(x): return bytes(10**10)", "crashed"),
    "exits": ("def double(x): raise SystemExit", "failed"),
    "interrupts": ("def double(x): raise KeyboardInterrupt", "failed"),
    "endless_value": ("def double(x):\n    a = []; a.append(a)\n    return a", "failed"),
    "huge_value": ("def double(x): return [0.5] * 10**6", "failed"),
    "does_not_parse": ("def double(x)\n    return 2 * x", "missing"),
    "keeps_its_own_state": (
        "n = 1\ndef double(x):\n    global n\n    n += 1\n    return n * x\ndouble(1)",
        "failed",
    ),
    "redefined": (DOUBLE + "\ndef double(x): return x", "failed"),
}
PLOT = "import matplotlib.pyplot as plt\nplt.rc('font', family='Malgun Gothic')\nplt.plot([1, 2])\nplt.title('{}')\n"
OTHERS = {
    "located": notebook("x = 1", "def f():\n    return 1 / 0", "\n\nprint(1)\nf()"),
    "located_in_script": "x = 1\n\ndef f():\n    return 1 / 0\n\nf()\n",
    "near_miss": "def Double(x): return 2 * x\ndef triple_func(x): return 3 * x",
    # Each statement is charged 2 ms, and each hang makes a replay of them all.
    "too_slow": notebook(DOUBLE, "pass\n" * 300, TRIPLE),
    "too_many_replays": notebook(DOUBLE, "pass\n" * 245, "while double: pass\n" * 12, TRIPLE),
    "slow_and_hangs": notebook(
        *["import time\nend = time.process_time() + 0.06\nwhile time.process_time() < end: pass"]
        * 7,
        "k = 1\ndef double(x):\n    while k: pass\nk = 2",
        "is_slow = True",
        TRIPLE,
    ),
    "plot_a": notebook(PLOT.format("가나")),
    "plot_b": PLOT.format("다라") + "plt.show()",
    **{
        f"random_{n}": "import random, numpy as np\nprint(random.random(), np.random.rand(), np.random.default_rng().random(), hash('a'))"
        for n in (1, 2)
    },
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    files = {
        **{name: notebook(f"{DOUBLE}\n{code}\n{TRIPLE}") for name, (code, _) in STRAYS.items()},
        **{
            f"script_{name}": f'{DOUBLE}\n{STRAYS[name][0]}\ndef triple(x):\n    """Doc."""\n    return 3 * x'
            for name in SCRIPTS
        },
        **{
            name: notebook(DOUBLE, code, "print('fine')", TRIPLE) for name, code in HARMLESS.items()
        },
        **{
            f"loses_{name}": notebook(f"{code}\n{TRIPLE}")
            for name, (code, _) in LOSES_DOUBLE.items()
        },
        **RIGHT,
        **REUSED,
        **LAST_WORDS,
        **OTHERS,
    }
    endless = {name: files.pop(name) for name in ENDLESS}
    limits = "statement_seconds = 0.1, test_seconds = 0.1, submission_seconds = 0.6"
    spec = re.sub(r"packages.*\n.*", f"limits = {{{limits}}}", COURSE["assignment.toml"])
    course = make_course(tmp_path_factory.mktemp("course"), COURSE)
    make_course(course, COURSE | {"assignment.toml": spec}, "brief")
    return grade_all(course, "demo", files) | grade_all(course, "brief", endless)


# These use up their time, so they are given little.
ENDLESS = [
    *("loops", "ignores_interrupts", "loops_in_c", "sleeps", "loses_hangs", "loses_sleeps"),
    *("captured_cell", "accidents_in_a_helper", "accidents_in_a_file_that_is_run"),
    *("many_hangs", "too_slow", "too_many_replays", "slow_and_hangs"),
]
SCRIPTS = ["exits", "dies", "no_colon", "open_bracket", "open_docstring", "shell_line"]


def incidents(result):
    return [incident for cell in result.cells for incident in cell.incidents]


def outputs(result, kind):
    return [each.content for cell in result.cells for each in cell.outputs if each.kind == kind]


@pytest.mark.parametrize("name", [*STRAYS, *(f"script_{name}" for name in SCRIPTS)])
def test_a_stray_statement_costs_nothing_and_is_explained(results, name):
    assert results[name].score == 2
    words = STRAYS[name.removeprefix("script_")][1]
    assert words in incidents(results[name])[-1].advice["en"]


@pytest.mark.parametrize("name", HARMLESS)
def test_a_harmless_statement_disturbs_nothing(results, name):
    assert results[name].score == 2
    assert [each for each in results[name].cells[1].incidents if each.kind != "skipped"] == []
    assert name == "shadows_builtins" or outputs(results[name], "stdout")[-1] == "fine\n"


@pytest.mark.parametrize("name", RIGHT)
def test_answers_count_however_they_are_run(results, name):
    assert results[name].score == 2


@pytest.mark.parametrize("name", REUSED)
def test_a_function_is_tried_again_with_the_globals_of_its_cell(results, name):
    assert results[name].score == 2
    assert "global variable" in results[name].exercises["double"].checks[0].note["en"]
    assert results[name].exercises["triple"].checks[0].note is None


@pytest.mark.parametrize("name", LAST_WORDS)
def test_a_change_meant_for_the_answer_itself_is_not_undone(results, name):
    assert [each.outcome for each in results[name].exercises.values()] == ["failed", "passed"]


@pytest.mark.parametrize("name", LOSES_DOUBLE)
def test_an_accident_in_an_answer_costs_that_exercise_alone(results, name):
    exercises = results[f"loses_{name}"].exercises
    assert [each.outcome for each in exercises.values()] == [LOSES_DOUBLE[name][1], "passed"]


def test_an_error_is_shown_at_its_line_and_names_where_it_was_raised(results):
    (in_notebook,) = results["located"].cells[2].incidents
    assert (in_notebook.line, in_notebook.error) == (4, "ZeroDivisionError: division by zero")
    assert "cell 2, line 2" in in_notebook.advice["en"]
    (in_script,) = incidents(results["located_in_script"])
    assert in_script.line == 6
    assert "from line 4" in in_script.advice["en"]


def test_an_accident_in_a_helper_names_its_file_and_line(results):
    advice = [each.advice["en"] for each in results["accidents_in_a_helper"].cells[0].incidents]
    assert sorted(each.split("`")[1] for each in advice) == [f"helper.py:{n}" for n in (1, 2, 3, 6)]


def test_a_missing_name_says_what_was_found_instead(results):
    hints = [each.hints[0].text["en"] for each in results["near_miss"].exercises.values()]
    assert "`Double`" in hints[0]
    assert "`triple_func`" in hints[1]
    assert (
        "did not take effect"
        in results["loses_does_not_parse"].exercises["double"].hints[0].text["en"]
    )


@pytest.mark.parametrize("name", ["too_slow", "too_many_replays"])
def test_when_the_time_is_gone_the_answers_so_far_are_still_tested(results, name):
    result = results[name]
    assert [each.outcome for each in result.exercises.values()] == ["passed", "missing"]
    assert "whole submission ran out" in incidents(result)[-1].advice["en"]
    assert result.attention


def test_staff_hear_when_a_slow_submission_keeps_hanging(results):
    result = results["slow_and_hangs"]
    assert [each.outcome for each in result.exercises.values()] == ["timeout", "passed"]
    assert result.exercises["double"].hints == []  # Nothing more of that exercise was run.
    assert "restarted" in result.attention[0]["en"]


def test_output_is_cut_at_the_limit(results):
    assert sum(map(len, outputs(results["floods"], "stdout"))) == 1_000_000


def test_hangul_in_plots_is_drawn_as_hangul(results):
    (first,), (second,) = (outputs(results[name], "png") for name in ("plot_a", "plot_b"))
    pixels = [np.asarray(Image.open(io.BytesIO(base64.b64decode(png)))) for png in (first, second)]
    # Without a font for them, all syllables are the same box, and matplotlib warns.
    assert (pixels[0] != pixels[1]).any()
    assert outputs(results["plot_a"], "stderr") == []


def test_random_numbers_are_the_same_every_time(results):
    assert outputs(results["random_1"], "stdout") == outputs(results["random_2"], "stdout") != []
