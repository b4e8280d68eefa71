import base64
import io
import json
import re
import subprocess
import sys
import zipfile

import nbformat
import pytest

from grader.assignment import load_assignment
from grader.authoring.release import release_files
from grader.authoring.starters import without_latex
from grader.errors import InputError
from tests.support import REPOSITORY, grade_all, make_course, run_grader

FILES = {
    "assignment.toml": """
        title = "Demo"
        [[exercise]]
        id = "double"
        points = 2
        defines = ["double(x)"]
        [[exercise]]
        id = "why"
        points = 1
        defines = ["why"]
        manual = true
        rubric = [{ text = "Mentions addition", points = 1 }]
        [tables.shown]
        rows = [[0.25, 0], [7, 1]]
        [tables.secret]
        rows = [[123456, 0], [1, 1]]
    """,
    "solution.py": "def double(x):\n    return x + x\n",
    "test_public.py": '''
        import pytest
        from shared import TWO

        @pytest.mark.exercise("double")
        def test_one(student):
            """One."""
            assert student.double(1) == TWO
    ''',
    "shared.py": "TWO = 2",
    "test_hidden.py": "import private",
    "private.py": "",
    "data/points.csv": "1,2",
}


def release(course, files):
    return release_files(load_assignment(make_course(course, FILES | files), "demo"))


def test_only_the_pictures_that_a_handout_shows_are_released(tmp_path):
    handout = '![a](./img/a%20b.png "A") <img src="c.svg">'
    pictures = dict.fromkeys(["img/a b.png", "c.svg", "answer.png"], "")
    released = release(tmp_path, {"handout.en.md": handout, **pictures})
    assert released.keys() & pictures == {"img/a b.png", "c.svg"}


def unpack(checker):
    text = re.search(r'_BUNDLE = """(.*)"""', checker.decode(), re.DOTALL)[1]
    archive = zipfile.ZipFile(io.BytesIO(base64.b64decode(text)))
    return {name: archive.read(name).decode() for name in archive.namelist()}


def test_the_checker_holds_only_what_is_public(tmp_path):
    files = release(tmp_path, {"handout.en.md": "{{ table shown }}"})
    assert set(files) == {"demo_en.ipynb", "demo_en.py", "check_demo.py", "data/points.csv"}
    bundle = unpack(files["check_demo.py"])
    own = {name.removeprefix("assignments/demo/") for name in bundle if name.startswith("assign")}
    assert own == {"assignment.json", "test_public.py", "shared.py", "data/points.csv"}
    spec = bundle["assignments/demo/assignment.json"]
    assert list(json.loads(spec)["tables"]) == ["shown"]
    assert "addition" not in spec


def test_perceptrons_checker_has_no_algorithm_or_verdict_and_is_the_same_each_time():
    files = release_files(load_assignment(REPOSITORY, "perceptron"))
    assert files == release_files(load_assignment(REPOSITORY, "perceptron"))
    names = " ".join(unpack(files["check_perceptron.py"]))
    assert not re.search("hidden|diagnoses|solution|learning|separability|marking", names)


def test_tables_and_stubs_go_where_the_handout_says(tmp_path):
    handout = "Let $x_1 \\le 2$.\n{{ table shown }}\n{{answer double}}\n```\n{{ table x }}\n```"
    files = release(tmp_path, {"handout.ko.md": handout})
    notebook = nbformat.reads(files["demo_ko.ipynb"].decode(), 4)
    nbformat.validate(notebook)
    _, prose, stub, check, rest, written, *_ = (cell.source for cell in notebook.cells)
    assert prose.startswith("Let $x_1 \\le 2$.\n\n| $x_{1}$ | $y$ |\n| --: | --: |\n| 0.25 | 0 |")
    assert ("# def double(x):" in stub, check) == (True, 'check("double")')
    assert "{{ table x }}" in rest
    assert '# why = """' in written
    assert "# Let x1 ≤ 2." in files["demo_ko.py"].decode()


@pytest.mark.parametrize(
    ("latex", "plain"),
    [
        (r"$w_1 x_1 + b > -\beta$", "w1 x1 + b > -β"),
        (r"$$\frac{a+b}{2} \cdot \mathbf{w}^*$$", "(a+b)/2 · w*"),
        (r"$e^{-x+1} \le \frac12 \sqrt{n}$", "e^{-x+1} ≤ 1/2 √(n)"),
        (r"$\nosuch{x}$", r"\nosuch{x}"),
        (r"$\sqrt[3]{x} \ne \frac$", r"\sqrt[3]{x} ≠ \frac"),
        (r"$\operatorname{sgn}(\dfrac{x_{1}}{n-1})$", "sgn(x1/(n-1))"),
        ("from $5 to $10, or `$x$`", "from $5 to $10, or `$x$`"),
    ],
)
def test_maths_reads_as_plain_text(latex, plain):
    assert without_latex(latex) == plain


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"handout.en.md": "\n{{ answer triple }}"}, "handout.en.md, line 2.*double, why"),
        ({"handout.en.md": "See {{ table shown }}"}, "line of its own"),
        ({"handout.md": "Hello"}, "Name it"),
        ({"handout.en.md": "```\ndef double(x):\n  return x+x # so\n```"}, "solution's double"),
        ({"shared.py": "def f():\n    import test_hidden"}, "test_hidden.py is imported"),
        ({"shared.py": "SEED = 'a-course-seed'", "../seed.txt": "a-course-seed"}, "seed"),
        ({"shared.py": "import grader.toolkit.learning"}, "Move that test"),
        ({"shared.py": "def ("}, "shared.py.*line 1"),
    ],
)
def test_a_mistake_or_a_leak_stops_the_release(tmp_path, files, words):
    with pytest.raises(InputError, match=words):
        release(tmp_path, files)


@pytest.mark.parametrize("name", ["double", "twice"])
def test_an_answer_in_a_helper_module_is_a_leak_too(tmp_path, name):
    answer = f"def {name}(x):\n    return x + x\n"
    files = {
        "solution.py": f"from kit.sums import {name} as double",
        "../../solutions/demo/kit/sums.py": answer,
        "data/notes.txt": answer,
    }
    with pytest.raises(InputError, match=f"notes.txt holds the solution's {name}"):
        release(tmp_path, files)


def test_the_command_refuses_broken_tests_and_a_folder_with_secrets(tmp_path):
    make_course(tmp_path, FILES | {"test_hidden.py": "import nothing_of_the_kind"})
    for out, words in (("out", "test_hidden.py, line 1"), (".", "hidden files")):
        done = run_grader("release", "demo", "--out", out, cwd=tmp_path)
        assert (done.returncode, words in done.stderr) == (2, True)
    assert not (tmp_path / "out").exists()


def test_init_new_and_release_need_nothing_of_linux(tmp_path):
    code = """
import os, sys
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pyseccomp", "grader.sandbox.process"]))
from grader.cli import main
for words in ("init .", "new first", "release first --out out"):
    assert "pytest" not in sys.modules
    main(words.split(), standalone_mode=False)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True, capture_output=True)
    assert (tmp_path / "out/check_first.py").is_file()


def test_a_starter_is_silent_when_graded_and_its_stubs_overwrite_nothing(tmp_path):
    files = release(tmp_path, {})
    checker = {"check_demo.py": files["check_demo.py"]}
    answered = b"double = lambda x: 2 * x\n" + files["demo_en.py"]
    results = grade_all(
        tmp_path,
        "demo",
        {
            "notebook": files["demo_en.ipynb"],
            "with checker": {"hw.ipynb": files["demo_en.ipynb"]} | checker,
            "whole release": files,
            "answered above": files | {"demo_en.py": answered},
        },
    )
    for name, result in results.items():
        outcomes = [each.outcome for each in result.exercises.values()]
        assert outcomes == ["passed" if name == "answered above" else "missing", "missing"], name
        assert not any(cell.incidents or cell.outputs for cell in result.cells), name


def test_given_code_and_a_scaffold_can_be_run_and_other_code_stays_text(tmp_path):
    handout = """
        ```python
        shown = 1
        ```
        ```python given
        %matplotlib inline
        factor = 2
        ```
        ~~~python answer double
        def double(x):
            return ...
        ~~~
    """
    released = release(tmp_path, {"handout.en.md": handout})
    cells = nbformat.reads(released["demo_en.ipynb"], 4).cells
    assert [(each.cell_type, each.source) for each in cells[1:5]] == [
        ("markdown", "```python\nshown = 1\n```"),
        ("code", "%matplotlib inline\nfactor = 2"),
        ("code", "def double(x):\n    return ..."),
        ("code", 'check("double")'),
    ]
    names = {}
    exec(released["demo_en.py"], names)
    assert (names["factor"], names["double"](1), "shown" in names) == (2, ..., False)
    with pytest.raises(InputError, match="line 1: this block of code never ends"):
        release(tmp_path, {"handout.en.md": "```python given\nx = 1"})
