"""Small and large inputs for the things that users wait for."""

import zipfile
from pathlib import Path
from random import Random

from benchmarks.answers import Author
from benchmarks.coursework import code, coursework, notebook_of, write_notebook

_ARRAY_SPEC = """\
title = "An array"
packages = ["numpy"]

[[exercise]]
id = "double"
points = 1
defines = ["double(values)"]
"""
_ARRAY_TEST = '''\
import numpy as np
import pytest


@pytest.mark.exercise("double")
def test_double(student):
    """It doubles every number."""
    values = np.arange({count}, dtype=float)
    expected = 2 * values
    assert np.array_equal(student.double(values), expected)
'''
_DOUBLE = "def double(values):\n    return 2 * values\n"
_SUITE_SPEC = """\
title = "A suite"
suite = {student = ["answer.py"]}
limits = {test_seconds = 60}
exercise = [{id = "double", points = 1, tests = ["test_answer.py"]}]
"""
CALLS_TEST = """\
from answer import double


def test_double():
    for number in range({size}):
        assert double(number) == 2 * number
"""
TENSOR_TEST = """\
import torch
from answer import double


def test_double():
    values = torch.ones({size} // 4, requires_grad=True)
    double(values).sum().backward()
    assert (values.grad == 2).all()
"""


def right_notebook(folder: Path, *, has_plot: bool = False, cells: int = 0) -> Path:
    """Filled up to `cells` with scratch work."""
    own = coursework("20990000", Author(Random(0), None), has_plot)["cells"]
    scratch = [
        code(f"trial_{n} = [XOR(a, {n % 2}) for a in (0, 1)]\nprint('trial {n}:', trial_{n})")
        for n in range(len(own), cells)
    ]
    path = folder / f"notebook-{cells}-{has_plot}" / "20990000.ipynb"
    write_notebook(path, notebook_of(own + scratch))
    return path


def student_zip(folder: Path, files: int, megabytes: int) -> Path:
    """A folder that holds one student's zip: the notebook, and data that does not compress."""
    path = folder / f"zip-{files}" / "20990000.zip"
    path.parent.mkdir()
    random = Random(0)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(right_notebook(folder), "perceptron.ipynb")
        for number in range(files):
            archive.writestr(f"data/{number}.bin", random.randbytes(megabytes * 10**6 // files))
    return path.parent


def table(folder: Path, rows: int, columns: int, *, separable: bool) -> Path:
    random = Random(0)
    weights = [random.randint(1, 9) for _ in range(columns)]
    lines = [",".join([*(f"x{column}" for column in range(columns)), "y"])]
    for row in range(rows):
        point = [random.randint(-999, 999) for _ in weights]
        fires = sum(w * x for w, x in zip(weights, point, strict=True)) > 0
        label = fires != (not separable and row % 50 == 0)
        lines.append(",".join([*(str(x / 100) for x in point), str(int(label))]))
    path = folder / f"table-{rows}-{separable}.csv"
    path.write_text("\n".join(lines), "utf-8")
    return path


def canvas_sheet(folder: Path, students: list[str]) -> Path:
    lines = ["Student,ID,SIS User ID,SIS Login ID,Section,Marks (1)", "Points Possible,,,,,100"]
    lines += [f"Made Up {n},{n},{student},user{n},A," for n, student in enumerate(students, 1)]
    path = folder / f"sheet-{len(students)}.csv"
    path.write_text("\n".join(lines), "utf-8")
    return path


def array_assignment(course: Path, size: int) -> None:
    """`array`, whose test sends `size` bytes and gets as many back, and answer.py to pass it."""
    folder = course / "assignments" / "array"
    folder.mkdir()
    (folder / "assignment.toml").write_text(_ARRAY_SPEC, "utf-8")
    (folder / "test_public.py").write_text(_ARRAY_TEST.format(count=size // 8), "utf-8")
    (course / "answer.py").write_text(_DOUBLE, "utf-8")


def suite_assignment(course: Path, test: str, size: int) -> None:
    """`suite`, made of one of the ordinary tests above, and a class of one who passes it."""
    files = {
        "assignments/suite/assignment.toml": _SUITE_SPEC,
        "assignments/suite/suite/test_answer.py": test.format(size=size),
        "solutions/suite/answer.py": _DOUBLE,
        "class/20990000/answer.py": _DOUBLE,
    }
    for name, text in files.items():
        (course / name).parent.mkdir(parents=True, exist_ok=True)
        (course / name).write_text(text, "utf-8")
