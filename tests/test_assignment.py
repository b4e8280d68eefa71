"""A mistake in assignment.toml is answered with what to write."""

import msgspec
import pytest

from grader import assignment as spec
from grader.assignment import load_assignment
from grader.errors import InputError
from tests.support import make_course, notebook

SPEC = 'title = "t"\n[[exercise]]\nid = "f"\npoints = 6\n'


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        (SPEC.replace("points", "Point"), "Write points = 5"),
        (SPEC.replace("points = 6", ""), "Write points = 5"),
        (SPEC.replace("[[exercise]]", "[exercise]"), "Write [[exercise]] above"),
        (SPEC + 'defines = "f"', 'Write defines = ["'),
        (SPEC + 'packages = ["numpy"]', "Move it above the first [section]"),
        ("memory_mb = 5\n" + SPEC, "Move it under [limits]"),
        (SPEC + '[deadline]\nat = "2027-03-15 23:59"', "with no quotes"),
        (SPEC + '[deadline]\nat = 2027-03-15T23:59:00Z\ntimezone = "UTC"', "or offset"),
        (SPEC + '[deadline]\nat = 2027-03-15T23:59:00\ntimezone = "Seoul"', "Asia/Seoul"),
        (SPEC + "[tables.a]\nrows = [[0], [1]]", "Write rows = [["),
        (SPEC + "[tables.a]\nrows = []", "Write rows = [["),
        (SPEC + "[limits]\ncpu = 1", "The keys there are: statement_seconds, "),
        (SPEC.replace('"t"', '{ kr = "t" }'), "{ ko = "),
    ],
)
def test_the_message_says_what_to_write(tmp_path, text, hint):
    with pytest.raises(InputError) as error:
        load_assignment(make_course(tmp_path, {"assignment.toml": text}), "demo")
    assert hint in str(error.value)


@pytest.mark.parametrize(
    ("start", "section"),
    [
        ("", spec.Spec),
        (SPEC, spec.Exercise),
        (SPEC + "[limits]\n", spec.Limits),
        (SPEC + "[deadline]\n", spec.Deadline),
        (SPEC + "[tables.a]\n", spec.TableSpec),
    ],
)
def test_every_key_has_an_example(tmp_path, start, section):
    for key in (each.encode_name for each in msgspec.structs.fields(section)):
        course = make_course(tmp_path, {"assignment.toml": f"{start}{key.upper()} = 1"})
        with pytest.raises(InputError, match=rf"Write ({key} = [\d\"\[t]|\[+{key})"):
            load_assignment(course, "demo")


def test_a_solution_comes_with_what_it_uses_and_nothing_else(tmp_path):
    used = {
        "solution.py": "import math, first\nfrom package.inner import f\nopen('./weights.json')",
        "first.py": "second = importlib.import_module('second')",
        "second.py": "open('tables/a.csv'), 'sample_class'",
        "package/__init__.py": "",
        "package/inner.py": "import first",
        "weights.json": "[]",
        "tables/a.csv": "1",
    }
    unused = ["draft.py", "math_notes.md", "old/solution.py", "sample_class/a.py"]
    folder = make_course(tmp_path, {"assignment.toml": SPEC}) / "solutions/demo"
    for name, text in (used | dict.fromkeys(unused, "")).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "solution.ipynb").write_bytes(notebook("x = 1\nimport second"))
    assignment = load_assignment(tmp_path, "demo")
    assert {name: set(files) for name, files in assignment.solutions().items()} == {
        "solution.py": set(used),
        "solution.ipynb": {"solution.ipynb", "second.py", "tables/a.csv"},
    }
    listed = {path for path in assignment.files() if path.is_relative_to(folder)}
    assert listed == {folder / name for name in [*used, "solution.ipynb"]}
