"""Search what students get for what they must not: answers, hidden tests and the course's seed.

This finds copies, whatever their spacing and comments. It cannot find an answer put in other words.
"""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from grader.assignment import Assignment
from grader.authoring.mutants import Solution, Statement, read_statements
from grader.notebooks import read_cells

_HIDDEN_FILES = ("test_hidden.py", "diagnoses.py")
_TEST_PREFIXES = ("test", "diagnose_", "show_")
# A shorter body or seed could be there by chance.
_SHORTEST_BODY = 60
_SHORTEST_SEED = 8


def find_leaks(assignment: Assignment, released: Mapping[str, bytes]) -> list[str]:
    """`released` is everything that a student can read, unpacked, by where it comes from."""
    secrets = list(_secrets(assignment))
    seed = assignment.seed.encode()
    leaks = []
    for name, data in released.items():
        if name.removeprefix(f"assignments/{assignment.name}/") in _HIDDEN_FILES:
            leaks.append(f"{name} is imported by public code. Move what they share to a module")
            continue
        if len(seed) >= _SHORTEST_SEED and seed in data:
            leaks.append(f"{name} holds the course's seed. Take it out")
        text = data.decode(errors="replace")
        if name.endswith(".ipynb"):
            with suppress(ValueError):
                text = "\n".join(cell.source for cell in read_cells(data))
        text = _normalised(text.splitlines())
        leaks += (f"{name} holds {what}. Take it out" for what, code in secrets if code in text)
    return list(dict.fromkeys(leaks))


def _secrets(assignment: Assignment) -> Iterator[tuple[str, str]]:
    for main, files in assignment.solutions().items():
        for each in Solution(main, files).statements:
            # The main file may repeat code that the handout gives. A helper module is all answer.
            is_helper = each.file != main and isinstance(each.tree, ast.FunctionDef | ast.ClassDef)
            for name in sorted(each.names if is_helper else each.names & {*assignment.spec.names}):
                yield from ((f"the solution's {name}", code) for code in _forms(each))
    for path in filter(Path.is_file, (assignment.folder / name for name in _HIDDEN_FILES)):
        for each in read_statements(path.name, path.read_bytes()):
            if isinstance(each.tree, ast.FunctionDef) and each.tree.name.startswith(_TEST_PREFIXES):
                yield f"{each.tree.name} of {path.name}", _normalised(each.text.split("\n"))


def _forms(statement: Statement) -> Iterator[str]:
    """The whole definition, that less its docstring, and its body under any other name."""
    tree, lines = statement.tree, statement.text.split("\n")
    start = tree.lineno - 1 if tree else 0
    yield _normalised(lines[start:])
    if isinstance(tree, ast.FunctionDef | ast.ClassDef):
        rest = tree.body[1:] if ast.get_docstring(tree) else tree.body
        if body := rest and lines[rest[0].lineno - 1 :]:
            yield _normalised([lines[start], *body])
            if len(_normalised(body)) >= _SHORTEST_BODY:
                yield _normalised(body)


def _normalised(lines: list[str]) -> str:
    """Whole lines, with no spaces or comments, and with one kind of quote."""
    bare = ("".join(line.partition("#")[0].split()) for line in lines)
    return "\n".join(["", *filter(None, bare), ""]).replace("'", '"')
