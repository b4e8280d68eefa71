"""Imports point one way. docs/contributing.md draws the same order."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

from tests.support import REPOSITORY

PACKAGE = REPOSITORY / "grader"
# Each part may import only from the lines below its own.
LAYERS = [
    "__main__",
    "cli",
    "service",
    "comparing",
    "authoring",
    "classroom doctor",
    "lms",
    "grading",
    "gradebook",
    "reports",
    "checker similarity",
    "toolkit",
    "checks",
    "runner",
    "intake",
    "sandbox",
    "guest",
    "wire",
    "assignment",
    "master",
    "sheets notebooks",
    "results source",
    "exhibits",
    "messages files",
    "errors __init__",
]
DEPTH = {part: depth for depth, line in enumerate(LAYERS) for part in line.split()}
MODULES = {
    ".".join(path.relative_to(REPOSITORY).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
    if "templates" not in path.parts
}


def imported_by(module):
    found = set()
    for node in ast.walk(ast.parse(MODULES[module].read_bytes())):
        if isinstance(node, ast.Import):
            found.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            for alias in node.names:
                inner = f"{node.module}.{alias.name}"
                found.add(inner if inner in MODULES else node.module)
    return found & MODULES.keys() - {module, "grader"}


def part(module):
    return [*module.split("."), "__init__"][1]


def test_each_part_imports_only_from_below():
    upward = [
        f"{module} imports {other}"
        for module in MODULES
        for other in imported_by(module)
        if part(other) != part(module) and DEPTH[part(other)] <= DEPTH[part(module)]
    ]
    assert upward == []


def test_no_modules_import_each_other():
    order = TopologicalSorter({module: imported_by(module) for module in MODULES})
    assert set(order.static_order()) == MODULES.keys()


def test_the_sandbox_imports_nothing_that_knows_of_grades():
    inside = [module for module in MODULES if part(module) in ("guest", "wire")]
    assert {part(other) for module in inside for other in imported_by(module)} == {
        "guest",
        "wire",
        "errors",
        "source",
    }


def test_only_the_reports_and_the_tools_for_tables_know_of_tables():
    knowing = {part(module) for module in MODULES if is_about_tables(module)}
    assert knowing <= {"toolkit", "reports", "authoring", "classroom", "cli"}


def is_about_tables(module):
    """It imports the toolkit, the verdicts, or a type that describes a table or its picture."""
    nodes = ast.walk(ast.parse(MODULES[module].read_bytes()))
    names = {each.name for node in nodes if isinstance(node, ast.ImportFrom) for each in node.names}
    return bool(names & {"TableSpec", "Plane"}) or any(
        part(other) == "toolkit" or other == "grader.reports.tables"
        for other in imported_by(module)
    )


def test_no_class_name_is_used_twice():
    classes = Counter(
        node.name
        for path in MODULES.values()
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in classes.items() if count > 1] == []


def test_the_grader_knows_no_assignment():
    names = ("train_perceptron", "table3", "NAND", "multilayer")
    sources = {module: path.read_text("utf-8") for module, path in MODULES.items()}
    assert [
        module for module, source in sources.items() if any(name in source for name in names)
    ] == []
