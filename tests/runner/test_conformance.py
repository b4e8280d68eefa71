"""Our runner against stock nbclient with ipykernel. docs/running.md lists where they differ."""

import json
import re

import nbformat
import pytest
from jupyter_client import KernelManager
from nbclient import NotebookClient

from grader.assignment import load_assignment
from grader.authoring.release import release_files
from grader.reports.files import executed_notebook
from tests.checker.test_checker import python, write
from tests.sandbox.test_promises import PRINTS
from tests.support import grade_all, make_course, notebook

NOTEBOOKS = {
    "values": [
        "1 + 1",
        "_ * 2",
        "x = 3",
        "x;",
        "x;  # quiet",
        "None",
        "'한글'",
        "{'b': [1, 2], 'a': {3}}",
        "list(range(40))",
        "if x:\n    x",
        "x\nx + 1",
        "__name__",
        "# only a comment",
    ],
    "history": ["'a'", "x = 1", "'b'", "'c'", "_, __, ___, _1, Out[3], sorted(Out), In[2]"],
    "slow": [
        "import time\nend = time.thread_time() + 0.3\nwhile time.thread_time() < end: a = 'found'",
        "time.thread_time() >= end, a",
    ],
    "never_run": [
        "w, kept = [1], 'first'\ndef f(): return 1",
        "Notes, do not run:\nw.append(2)\nkept = 'second'\ndef f(): return 2",
        "w, kept, f()",
        "raise ValueError\nw[0] = 5\ndel f",
        "%%timeit -q -n1 -r1\nkept = own = 0\nw.append(3)",
        "w, kept, f(), 'own' in dir()",
        "return\nkept = 'third'",
        "kept",
    ],
    "streams": [
        "print('a', 'b', sep='-', end='')\nprint()",
        "import sys\nprint('oops', file=sys.stderr)",
        "print('first')\n'then a value'",
        "from IPython.display import display, clear_output, Markdown\ndisplay(1, 'two', Markdown('*x*'))",
        "print('gone')\nclear_output()\nprint('kept')",
        "display([1])",
    ],
    "displays": [
        "from IPython.display import HTML, clear_output, update_display\nhandle = display('first', display_id=True)",
        "handle.display('again')\nprint('between')\nhandle.update('second')",
        "update_display('third', display_id=handle.display_id)\nupdate_display('lost', display_id='none')",
        "print('stays')\nclear_output(wait=True)",
        "for step in range(1200):\n    clear_output(wait=True)\n    print(step)",
        "print('replaced by the error')\nclear_output(wait=True)\n1 / 0",
        "bar = display(0, display_id='bar')\nfor step in range(2100):\n    bar.update(step)\nprint('done')",
        "HTML('<table><tr><td>1</td></tr></table>')",
        "class Broken:\n    def _repr_html_(self): return None\n    def __repr__(self): return 'plain'\nBroken()",
    ],
    "language": [
        "from __future__ import annotations",
        "def f(a: Undefined) -> Missing: return a\nf.__annotations__",
        "from dataclasses import dataclass\n@dataclass\nclass P:\n    x: int = 1\nP()",
        "import pickle\npickle.loads(pickle.dumps(P(2)))",
        "import inspect\ndef g():\n    return 1\ninspect.getsource(g)",
        "n = 0\ndef bump():\n    global n\n    n += 1\n[bump() for _k in range(3)], n",
        "match n:\n    case 3: print('three')",
        "import asyncio\nasync def h():\n    await asyncio.sleep(0)\n    return 5\nawait h()",
        "def depth(k): return k and 1 + depth(k - 1)\ndepth(2000)",
        "g, P",
        "d = {'a': 1}\nimport random\nrandom.Random(7).random(), random.Random().random() < 1",
        'f"{d["a"]}"',  # A value from Python 3.12 on, and an error before.
        "  1 + 2",
        ">>> 2 ** 5",
    ],
    "errors": [
        "1 / 0",
        "undefined",
        "def f(:\n    pass",
        "raise ValueError('나쁨')",
        "print('after')",
    ],
    "magics": [
        "%%writefile note.txt\nhello",
        "open('note.txt').read()",
        "%%capture caught\nprint('hidden')",
        "caught.stdout",
        "%precision 2",
        "1 / 3",
        "%precision",
        "a = %time 6 * 7\nfrom IPython.display import clear_output\nclear_output()",
        "a",
        "get_ipython() is not None",
        "%%writefile prog.py\nimport sys\nsaid = sys.argv[1:]\nprint(said)\nsys.exit()\nsaid = 0",
        "%run prog.py one 'two words'",
        "said",
        "%load_ext autoreload\n%autoreload 2",
        "%reload_ext autoreload\n%autoreload 0",
    ],
    "shell": [
        "name = 'a b'\n!mkdir -p lib/sub && echo {name} > lib/x && cp lib/x lib/sub && touch lib/y",
        "!cat lib/sub/x | tr a-z A-Z; echo $name >&2; exit 3",
        "found = !find lib -type f | sort\nfound, _exit_code",
        "def echo(word):\n    !echo $word\necho('local')",
        "%%bash --out kept\nfor n in 1 2; do echo $n; done",
        "kept",
        "%%bash\nexit 1",
        "%%writefile run.py\n#!/usr/bin/env python3\nimport sys, numpy\nprint(numpy.sum([1, 2]), sys.argv[1:])",
        "!chmod +x run.py && ./run.py one",
        "import os, subprocess, sys\nsubprocess.check_output([sys.executable, 'run.py', 'two'])",
        "slow = subprocess.Popen(['sleep', '9'], start_new_session=True)\nos.killpg(slow.pid, 9)\nslow.wait()",
        "os.system('exit 2')",
        "!mkdir pkg && echo 'k = 5' > pkg/a.py && echo 'from .a import k; exit(k)' > pkg/__main__.py",
        "!python3 -m pkg; echo $?",
        "%%writefile up.py\nimport sys\nopen('up.txt', 'w').write(open(0).read().upper())\nsys.exit('stop')\nprint(1)",
        "said = !echo abc | python3 up.py; echo $?; cat up.txt\nsaid",
    ],
    "processes": [
        "import multiprocessing as mp, os, random, time\ncalls = []\ndef square(x):\n    calls.append(x)\n    return x * x",
        "with mp.Pool(2) as pool:\n    print(pool.map(square, range(5)), calls)",
        "from concurrent.futures import ProcessPoolExecutor\nwith ProcessPoolExecutor(2) as pool:\n    print(list(pool.map(square, range(3))))",
        "with mp.get_context('spawn').Pool(1) as pool:\n    print(pool.map(abs, [-1]))",
        "def run(work, count):\n    workers = [mp.Process(target=work) for _ in range(count)]\n    for each in workers: each.start()\n    for each in workers: each.join()",
        "total, queue = mp.Value('i'), mp.Queue()\ndef add():\n    for _ in range(300):\n        with total.get_lock(): total.value += 1\n    queue.put((random.random(), __import__('numpy').random.default_rng().random()))",
        "run(add, 3)\ntotal.value, len({x for _ in range(3) for x in queue.get()})",
        "with mp.Manager() as manager:\n    shared = manager.list()\n    run(lambda: shared.append(1), 2)\n    print(shared)",
        "slow = mp.Process(target=time.sleep, args=[9])\nslow.start(); slow.terminate(); slow.join()\nslow.exitcode",
    ],
    "checked": [
        "!mkdir -p own && echo 'k = 2' > own/a.py",
        "%%writefile own/b.py\nfrom .a import k\ndef times(x): return k * x",
        "from own.b import times\nprint(times(2))",
        "Notes, do not run:\ntimes = None",
        "%%timeit -q -n1 -r1\ntimes = None",
        "import multiprocessing\nwith multiprocessing.Pool(2) as pool:\n    print(pool.map(times, [1, 2]))",
    ],
    "science": [
        "import numpy as np\nnp.random.seed(4)\nnp.random.rand(2, 2) @ np.eye(2)",
        "np.float64(2) ** 0.5, np.linalg.solve([[2.0]], [1.0])",
        "import pandas as pd\npd.DataFrame({'a': [1, 2], '이름': ['x', 'y']}).describe()",
        "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()\nprint('drawn')",
        "plt.figure()\nplt.bar([0], [1])\nplt.figure()\nplt.hist([1, 2]);",
        "figure, axes = plt.subplots()\naxes.set_title('t')",
    ],
}


def comparable(outputs):
    """Streams come in pieces of any size, figures differ in their pixels, and HTML is cleaned."""
    result = []
    for output in outputs:
        kind, data = output.get("name") or output.output_type, output.get("data", {})
        content = output.get("text") or output.get("ename") or data.get("text/plain")
        if kind == "stdout":
            content = content.replace("\r\n", "\n")  # Jupyter gives shell lines a terminal.
        if "image/png" in data:
            content = "png"
        elif "text/html" in data:
            content = content, re.findall(r"<t[hd]\b[^>]*>([^<]*)", data["text/html"])
        elif result and kind == result[-1][0] and kind.startswith("std"):
            content = result.pop()[1] + content
        result.append((kind, content, output.get("execution_count")))
    return result


@pytest.fixture(scope="module")
def ours(tmp_path_factory):
    files = {name: notebook(*cells) for name, cells in NOTEBOOKS.items()}
    tight = {"assignment.toml": f"limits.statement_seconds = 0.1\n{PRINTS['assignment.toml']}"}
    course = make_course(tmp_path_factory.mktemp("course"), PRINTS)
    make_course(course, PRINTS | tight, "tight")
    slow = grade_all(course, "tight", {"slow": files.pop("slow")})
    return slow | grade_all(course, "demo", files)


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    """Each notebook as nbclient runs it. One kernel serves them all, and is reset in between."""
    kernel, documents = KernelManager(), {}
    kernel.start_kernel(cwd=tmp_path_factory.mktemp("jupyter"))
    client = kernel.blocking_client()
    try:
        for name, cells in NOTEBOOKS.items():
            # Only we have a limit on outputs to get past, and only the last steps stay in sight.
            cells = [re.sub(r"range\((\d{4})\)", r"range(\1 - 3, \1)", each) for each in cells]
            documents[name] = nbformat.reads(notebook(*cells).decode(), 4)
            jupyter = NotebookClient(documents[name], km=kernel, allow_errors=True)
            jupyter.execute()
            jupyter.kc.stop_channels()
            client.execute(
                "get_ipython().reset(); __spec__ = None", silent=True, reply=True, timeout=120
            )
    finally:
        client.stop_channels()
        kernel.shutdown_kernel(now=True)
    return documents


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_cells_give_the_same_outputs(ours, stock, name):
    executed = nbformat.reads(executed_notebook(ours[name]).decode(), 4)
    nbformat.validate(executed)
    for theirs, cell in zip(stock[name].cells, executed.cells, strict=True):
        assert comparable(cell.outputs) == comparable(theirs.outputs), cell.source
        assert cell.execution_count == theirs.execution_count


def test_the_checker_prints_the_same(stock, tmp_path):
    outputs = [each for cell in stock["checked"].cells[2:] for each in cell.outputs]
    printed = "".join(each.text for each in outputs if each.get("name") == "stdout")
    assert printed == "4\n[2, 4]\n"
    test = "import pytest\n@pytest.mark.exercise('a')\ndef test_a(submission):\n"
    test += f"    assert submission.output == {printed!r}"
    course = make_course(tmp_path, PRINTS | {"test_public.py": test})
    desk = write(tmp_path / "desk", release_files(load_assignment(course, "demo")))
    write(desk, {"hw.ipynb": notebook(*NOTEBOOKS["checked"])})
    report = json.loads(python(desk, "check_demo.py", "hw.ipynb", "--json").stdout)
    assert [each["outcome"] for each in report["exercises"]["a"]["checks"]] == ["passed"]
