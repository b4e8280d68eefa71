"""Dead code, slow code, newer syntax and shell lines, in the grader and in the student's checker."""

import io
import json
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from grader.assignment import load_assignment
from grader.authoring.release import release_files
from tests.checker.test_checker import CHECK_EACH, python, write
from tests.support import grade_all, make_course, notebook, submission

COURSE = {
    "assignment.toml": """
        title = "Rescues"
        packages = ["numpy", "numpy.random"]
        limits = {statement_seconds = 0.1, test_seconds = 0.2, submission_seconds = 1}
        exercise = [
            {id = "double", points = 1, defines = ["double(x)"]},
            {id = "pair", points = 1, defines = ["pair"]},
        ]
    """,
    "test_public.py": '''
        import pytest

        @pytest.mark.exercise("double")
        def test_double(student):
            """It doubles."""
            assert student.double(2) == 4

        @pytest.mark.exercise("pair")
        def test_pair(student):
            """It is 1 and 2."""
            assert list(student.pair) == [1, 2]
    ''',
}
DOUBLE, PAIR = "def double(x): return 2 * x\n", "pair = [1, 2]\n"
BOTH = DOUBLE + PAIR
BY_K = "def double(x): return k[0] * x\n"
NOTES = "Notes from the lecture:\n"

# Right code, and a draft that would spoil it.
DRAFTS = {
    "redefines": (DOUBLE, "def double(x): return 0"),
    "deletes": (DOUBLE, "del double"),
    "imports": (DOUBLE, "from math import sqrt as double"),
    "rebinds_a_global": (f"k = [2]\n{BY_K}", "k = [5]"),
    "mutates": (f"k = [2]\n{BY_K}", "k[0] = 5"),
    "mutates_an_array": (f"import numpy\nk = numpy.full(10**5, 2)\n{BY_K}", "k *= 0"),
    "by_an_alias": (f"k = [2]\n{BY_K}", "other = k\nother.clear()"),
    "by_a_function": (f"k = [2]\n{BY_K}def reset(): k.clear()\n", "reset()"),
    "by_a_method": (
        "class M:\n    def fit(self, k): self.k = k\nm = M(); m.fit(2)\ndouble = lambda x: m.k * x\n",
        "m.fit(0)",
    ),
    "a_class": ("class M: k = [2]\ndouble = lambda x: M.k[0] * x\n", "M.k.clear()\nM.k = 0"),
    "a_closure": (
        "def make(k): return lambda x: k[0] * x, lambda: k.clear()\ndouble, reset = make([2])\n",
        "reset()",
    ),
    "a_library": ("import math\ndouble = lambda x: math.prod([2, x])\n", "math.prod = len"),
    "a_builtin": ("double = lambda x: sum([x, x])\n", "sum = 0"),
    "a_file": (
        "open('k.txt', 'w').write('2')\ndouble = lambda x: int(open('k.txt').read()) * x\n",
        "open('k.txt', 'w').write('0')\nimport os; os.mkdir('a'); os.chdir('a')",
    ),
    "a_generator": ("k = (2 for _ in 'a')\ndouble = lambda x: next(k) * x\n", "list(k)"),
    "a_generator_for_a_name": (
        "k = (2 for _ in 'a')\ndouble = lambda x: next(k) * x\n",
        "a = [*k]",
    ),
}
WRITTEN = "with open('k.txt', 'w') as f: f.write('12')\n"
# What deepcopy refuses, and a statement that needs it to supply `pair`.
HARD_TO_COPY = {
    "closed_file": (WRITTEN, "with open('k.txt') as f: pair = [*map(int, f.read())]"),
    "open_file": (f"{WRITTEN}f = open('k.txt')\n", "text = f.read()\npair = [*map(int, text)]"),
    "generator": ("g = (n for n in (1, 2))\n", "list(g)\npair = list(g)"),
    "half_copied": ("d = {'a': 1, 'keys': {2: 0}.keys()}\n", "print(d)\npair = d['a'], *d['keys']"),
    "deep": ("h = 2\nfor _ in range(4000): h = [h]\n", "pair = len(h), 2"),
    "module": ("import math\nk = [2, math]\ndouble = lambda x: k[0] * x\n", "pair = 1, k[0]"),
    "cached": (
        "import functools\nclass C:\n    @functools.cached_property\n    def v(self): return 1\n",
        "pair = C().v, 2",
    ),
    "empty_closure": (
        "def make():\n    return lambda: 1 or z\n    z = 0\none = make()\n",
        "pair = one(), 2",
    ),
}
STOPS = {
    "exit": "exit()",
    "in_main": "def main(): raise SystemExit\nif __name__ == '__main__':\n    main()",
    "raise": "raise Exception('stop here')",
    "assert": "assert False",
    "os_exit": "import os\nos._exit(0)",
    "abort": "import os\nos.abort()",
    "exec": "import os\nos.execlp('true', 'true')",
    "loop": "while True: pass",
}
PLACEHOLDERS = {
    "dots": "def double(x):\n    ...\npair = ...",
    "none": 'def double(x):\n    """Doc."""\n    pass\npair = None',
    "raises": "def double(x): raise NotImplementedError('to do')\npair = (..., ...)",
}
SLOW = "import time\ndef slow(value=2):\n    end = time.thread_time() + 0.22\n    while time.thread_time() < end: pass\n    return value\n"
SPINS = "def spin(*_):\n    while time: pass\n"


def packed(kind):
    data = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(data, "w") as archive:
            archive.writestr("k.txt", "2")
    else:
        with tarfile.open(fileobj=data, mode="w:gz") as archive:
            member = tarfile.TarInfo("k.txt")
            member.size = 1
            archive.addfile(member, io.BytesIO(b"2"))
    return data.getvalue()


RIGHT = {
    # In each of these the draft also supplies `pair`, which shows that it was run.
    **{f"exit_{name}": f"{a}exit()\n{b}\n{PAIR}" for name, (a, b) in DRAFTS.items()},
    **{f"notes_{name}": notebook(a, f"{NOTES}{b}\n{PAIR}") for name, (a, b) in DRAFTS.items()},
    **{f"hard_{name}": notebook(DOUBLE + a, NOTES + b) for name, (a, b) in HARD_TO_COPY.items()},
    "spares_a_generator": notebook(
        "g = (n for n in (1, 2))", f"{NOTES}list(g)", f"pair = *g,\n{DOUBLE}"
    ),
    **{f"stop_{name}": f"{DOUBLE}{stop}\ndouble = 0\n{PAIR}" for name, stop in STOPS.items()},
    **{f"fills_{name}": f"{code}\nexit()\n{BOTH}" for name, code in PLACEHOLDERS.items()},
    "fills_from_a_broken_cell": notebook(PLACEHOLDERS["dots"], f"{BOTH}print(1"),
    "supplies_a_helper": f"double = lambda x: twice(x)\n{PAIR}exit()\ntwice = lambda x: 2 * x",
    "magics_in_a_broken_cell": notebook(
        "open('k.txt', 'w').write('2')\ndouble = lambda x: int(open('k.txt').read()) * x",
        f"{NOTES}!rm k.txt\n%time {PAIR}",
    ),
    "stray_return": notebook(DOUBLE, f"return\ndouble = 0\n{PAIR}"),
    "exit_in_a_cell": notebook(f"{PAIR}double = 0\nexit()\npair.pop()", DOUBLE),
    "later_cells_see_the_old_value": notebook("k = 1", f"{NOTES}k = 5", f"pair = k, 2\n{DOUBLE}"),
    "supplied_once": notebook(f"{BOTH}if", f"{NOTES}pair = 0"),
    "supplied_with_a_reused_global": "k = 1\npair = k, 2\nexit()\nk = 2\ndouble = lambda x: k * x",
    "random_numbers_are_not_used_up": notebook(
        "import random\nrandom.seed(1)",
        f"{NOTES}random.random()",
        f"pair = [1, 2] * (random.random() == random.Random(1).random())\n{DOUBLE}",
    ),
    "exit_in_a_helper": {
        "hw.ipynb": notebook("from mine import double", PAIR),
        "mine.py": f"k = [2]\n{BY_K}exit()\nk.clear()\ndouble = 0".encode(),
    },
    "a_helpers_data": {
        "hw.ipynb": notebook("import mine\ndouble = mine.double", f"{NOTES}mine.k.clear()", PAIR),
        "mine.py": f"k = [2]\n{BY_K}".encode(),
    },
    "broken_helper": {
        "hw.ipynb": notebook(DOUBLE, "from mine import *"),
        "mine.py": f"{NOTES}double = 0\n{PAIR}".encode(),
    },
    "file_that_is_run_and_exits": {
        "hw.ipynb": notebook("double = 0", "%run mine.py", PAIR),
        "mine.py": f"{DOUBLE}import sys\nsys.exit()\ndouble = 0".encode(),
    },
    "file_that_is_run_with_arguments": {
        "hw.ipynb": notebook("n = 2", "%run 'mine.py' 1 {n}", DOUBLE),
        "mine.py": b"import sys\npair = [*map(int, sys.argv[1:])]",
    },
    "timeit": notebook(
        BOTH, "%%timeit -n 5 -r1 pair = 0\ndouble = 0", "%timeit pair = 0", "%%timeit\npair += [3]"
    ),
    "timeit_result": notebook(
        "def took(k):\n    t = %timeit -o -n 5 -q -r2 k + 1\n    return t.average",
        f"pair = took(1) >= 0, 2\n{DOUBLE}",
    ),
    "restarts_colab": notebook("import os\nos.kill(os.getpid(), 9)", BOTH),
    "exported": f"get_ipython().run_cell_magic('time', '', {BOTH!r})",
    "autoreload": notebook(
        "%load_ext autoreload\n%autoreload 2",
        "%%writefile mine.py\ndef twice(x): return 0",
        "%aimport mine\nfrom mine import twice as double",
        f"%%writefile mine.py\ndef twice(x): return 2 * x\n{PAIR}",
        "pair = mine.pair",
    ),
    "timeit_runs": notebook(f"{DOUBLE}pair = [1]", "%%timeit\nif pair == [1]: pair.append(2)"),
    "slow_value": notebook(SLOW, "pair = 1, slow()", DOUBLE),
    "slow_global": f"{SLOW}{BY_K}{PAIR}if __name__ == '__main__':\n    k = [slow()]",
    "slow_training": notebook(
        f"{SLOW}class M:\n    def fit(self): self.k[0] = slow()\nk = [0]\nm = M(); m.k = k",
        "%time m.fit()",
        BY_K + PAIR,
    ),
    "slow_file": notebook(
        SLOW,
        "open('k.txt', 'w').write(str(slow()))",
        f"pair = 1, int(open('k.txt').read())\n{DOUBLE}",
    ),
    "slow_helper": {
        "hw.ipynb": notebook("import mine", "double = mine.double", PAIR),
        "mine.py": f"{SLOW}{SPINS}spin()\nk = [slow()]\n{BY_K}".encode(),
    },
    "slow_and_replayed": notebook(SLOW + SPINS, "pair = 1, slow()", "n = spin()", DOUBLE),
    "shell_files": notebook(
        "name = 'lib'\n!mkdir -p {name + '/a'} 2>/dev/null && echo 'k = [2]' > lib/a/b.py\n%cp lib/a/b.py c.py",
        "%%bash\nset -e\ncd lib\nmv ../c.py d.py\nrm -r a",
        "mkdir lib/b",
        "%cd lib",
        f"from d import k\nfound = !ls\npair = 1, len(found)\n{BY_K}",
    ),
    **{
        f"shell_{kind}": {
            "hw.ipynb": notebook(f"!{command}", f"k = [int(open('k.txt').read())]\n{BY_K}{PAIR}"),
            f"k.{kind}": packed(kind),
        }
        for kind, command in {"zip": "unzip -qo k.zip", "tar.gz": "tar -xzf k.tar.gz"}.items()
    },
    "folder_of_data": {
        "hw.ipynb": notebook(f"import os\npair = 1, len(os.listdir('rows'))\n{DOUBLE}"),
        "rows/a.txt": b"a",
        "rows/b.txt": b"b",
    },
}
LOSES_DOUBLE = {
    "not_mended": f"def double(x): return 0\nexit()\n{BOTH}",
    "not_mended_by_a_global": f"k = [5]\n{BY_K}exit()\nk = [2]\n{PAIR}",
    "only_timed": notebook(f"%%timeit\n{DOUBLE}", PAIR),
    "endless_and_needed": notebook(f"import time\n{SPINS}", "k = spin()", BY_K + PAIR),
    "slow_in_a_test": f"import time\n{SPINS}double = spin\n{PAIR}",
    "plain_mistake": f'def double(x): return f"{{x["a"}}"\n{PAIR}',
}
NEWER = {
    "newer": f'def double(x): return int(f"{{{{"a": 2}}["a"]}}") * x\n{PAIR}'.replace("{{", "{ {"),
    "newer_in_a_helper": {
        "hw.ipynb": notebook("from mine import double", PAIR),
        "mine.py": b"def double[T](x: T): return 2 * x",
    },
    "newer_function": f"import math\ndef double(x): return math.sumprod([2], [x])\n{PAIR}",
    "newer_method": f"def double(x): return 2 * x * x.is_integer()\n{PAIR}",
    "newer_and_harmless": notebook("double = 0", f"type K = int\n{BOTH}"),
    "newer_and_blank": "type K = int",
}
RANDOM = "import random\nprint(random.Random().random(), random.Random().random())\nrandom.seed()\nprint(random.random())"
FILES = RIGHT | LOSES_DOUBLE | NEWER | {"random_1": RANDOM, "random_2": RANDOM}


@pytest.fixture(scope="module")
def graded(tmp_path_factory):
    course = make_course(tmp_path_factory.mktemp("course"), COURSE)
    desk = write(course / "desk", release_files(load_assignment(course, "demo")))
    mains = []
    for name, content in FILES.items():
        files = submission(name, content).files
        mains.append(write(desk / name, files) / next(iter(files)))
    with ThreadPoolExecutor() as threads:
        checked = threads.submit(python, desk, "-c", CHECK_EACH, "check_demo.py", *mains)
        results = grade_all(course, "demo", FILES)
    assert checked.result().returncode == 0, checked.result().stderr
    reports = map(json.loads, checked.result().stdout.splitlines())
    return results, dict(zip(FILES, reports, strict=True))


@pytest.fixture
def results(graded):
    return graded[0]


def advice(result):
    return " ".join(each.advice["en"] for cell in result.cells for each in cell.incidents)


@pytest.mark.parametrize("name", RIGHT)
def test_right_answers_keep_their_points(results, name):
    assert (results[name].score, results[name].attention) == (2, []), advice(results[name])


@pytest.mark.parametrize("name", LOSES_DOUBLE)
def test_no_rescue_makes_up_for_a_wrong_answer(results, name):
    assert [each.score for each in results[name].exercises.values()] == [0, 1]
    assert not results[name].exercises["double"].needs_newer_python


def test_the_checker_agrees(graded):
    results, reports = graded
    checked = {
        name: [each["checks"][0]["outcome"] for each in report["exercises"].values()]
        for name, report in reports.items()
    }
    assert checked == {name: [each.outcome for each in results[name].checks] for name in FILES}


def test_a_student_hears_which_definition_was_graded(results):
    assert "your earlier `double` was graded" in advice(results["not_mended"])


def test_only_a_needed_statement_gets_more_time(results):
    assert "limit of 0.1 s" in advice(results["slow_and_replayed"])
    assert "limit of 0.1 s" in advice(results["slow_helper"])
    assert "limit of 0.9" in advice(results["endless_and_needed"])


@pytest.mark.parametrize("name", ["endless_and_needed", "slow_in_a_test"])
def test_staff_hear_when_a_limit_costs_points(results, name):
    assert "met a limit" in results[name].attention[0]["en"]


def test_a_plain_mistake_in_an_f_string_gets_its_advice(results):
    assert "no partner" in advice(results["plain_mistake"])


def test_newer_syntax_holds_only_the_exercises_that_it_may_have_cost(results):
    is_old = sys.version_info < (3, 12)
    held = {
        name: [key for key, each in results[name].exercises.items() if each.needs_newer_python]
        for name in NEWER
    }
    assert held == {
        "newer": ["double"] * is_old,
        "newer_in_a_helper": ["double"] * is_old,
        "newer_function": ["double"] * is_old,
        "newer_method": ["double"] * is_old,
        "newer_and_harmless": [],
        "newer_and_blank": [],
    }
    assert [results[name].score for name in NEWER] == [*[2 - is_old] * 4, 2, 0]
    told = NEWER.keys() - {"newer_method"}  # That one shows only when the test calls it.
    assert all(("from Python 3.12" in advice(results[name])) == is_old for name in told)


def test_every_generator_of_random_numbers_is_seeded(results):
    first, second = (
        "".join(each.content for cell in results[name].cells for each in cell.outputs)
        for name in ("random_1", "random_2")
    )
    assert first == second
    assert len(set(first.split())) == 3
