"""The checker's files ship as they are written, so they must suit a student's Python."""

import ast
import base64
import io
import re
import subprocess
import sys
import zipfile

import pytest

from grader.assignment import load_assignment
from grader.authoring.release import release_files
from tests.support import REPOSITORY

# Imports every shipped module with only what students have, and prints each pattern it compiles.
IMPORT_ALL = """
import importlib, os, re, sys
import numpy, pytest

class OnlyWhatStudentsHave:
    def find_spec(name, path, target=None):
        allowed = {*sys.stdlib_module_names, "grader", "charset_normalizer", "_pytest", "numpy"}
        if name.partition(".")[0] not in allowed and not name.startswith("_sysconfigdata"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, OnlyWhatStudentsHave)
for name in sys.argv[1:]:
    module = importlib.import_module(name)
    assert module.__file__.startswith(os.getcwd()), name
    for value in vars(module).values():
        if isinstance(value, re.Pattern):
            print(ascii(value.pattern))
"""
# Possessive quantifiers and atomic groups came with Python 3.11.
NEW_IN_PATTERNS = re.compile(r"(?:[\])}.]|\\[a-zA-Z])[*+?]\+|\d,?\}\+|\(\?>")
NEW_NAMES = {
    "add_note", "batched", "BaseExceptionGroup", "ExceptionGroup", "co_qualname", "exception",
    "file_digest", "Never", "NotRequired", "override", "Self", "StrEnum", "TaskGroup", "UTC",
}  # fmt: skip


@pytest.fixture(scope="module")
def shipped():
    checker = release_files(load_assignment(REPOSITORY, "perceptron"))["check_perceptron.py"]
    text = re.search(rb'_BUNDLE = """(.*)"""', checker, re.DOTALL)[1]
    return zipfile.ZipFile(io.BytesIO(base64.b64decode(text)))


def ours(shipped):
    return [name for name in shipped.namelist() if re.fullmatch(r"grader/.*\.py", name)]


def test_the_graders_files_ship_unchanged_and_the_library_has_its_licence(shipped):
    assert [
        name for name in ours(shipped) if shipped.read(name) != (REPOSITORY / name).read_bytes()
    ] == []
    assert b"MIT License" in shipped.read("charset_normalizer/LICENSE")


def test_they_use_nothing_that_python_3_10_lacks(shipped):
    for name in [*ours(shipped), "grader/checker/loader.py"]:
        nodes = list(ast.walk(ast.parse((REPOSITORY / name).read_bytes(), feature_version=(3, 10))))
        strings = [node.value for node in nodes if isinstance(getattr(node, "value", 0), str)]
        assert list(filter(NEW_IN_PATTERNS.search, strings)) == [], name
        used = {getattr(node, field, None) for node in nodes for field in ("id", "attr", "name")}
        assert used & NEW_NAMES == set(), name
        imported = {
            (node.module, each.name)
            for node in nodes
            if isinstance(node, ast.ImportFrom)
            for each in node.names
        }
        assert ("contextlib", "chdir") not in imported, name


def test_each_imports_with_only_the_others_and_what_students_have(shipped, tmp_path):
    shipped.extractall(tmp_path)
    modules = [re.sub(r"(/__init__)?\.py$", "", name).replace("/", ".") for name in ours(shipped)]
    done = subprocess.run(
        [sys.executable, "-c", IMPORT_ALL, *modules, "charset_normalizer"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert done.stderr == ""
    patterns = [str(ast.literal_eval(line)) for line in done.stdout.splitlines()]
    assert patterns
    assert list(filter(NEW_IN_PATTERNS.search, patterns)) == []
