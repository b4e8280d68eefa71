"""Search what students get for what they must not: answers, hidden tests and the course's seed.

This finds copies, whatever their spacing and comments. It cannot find an answer put in other words.
"""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from grader.assignment import Assignment
from grader.authoring.mutants import Solution, Statement, read_statements
from grader.master.model import Master
from grader.notebooks import read_cells
from grader.source import split_blocks

_HIDDEN_FILES = ("test_hidden.py", "diagnoses.py")
_TEST_PREFIXES = ("test", "diagnose_", "show_")
# A shorter body or seed could be there by chance.
SHORTEST_BODY = 60
SHORTEST_SEED = 8
_TEXT_TYPES = (".py", ".ipynb", ".md", ".txt", ".rst", ".bak", ".orig", "~")
_REGION = re.compile(rb"BEGIN (SOLUTION|HIDDEN TESTS|TESTS|MARK SCHEME)|# SOLUTION")


def find_leaks(assignment: Assignment, released: Mapping[str, bytes]) -> list[str]:
    """`released` is everything that a student can read, unpacked, by where it comes from."""
    secrets = [] if assignment.master else list(_secrets(assignment))
    seed = assignment.seed.encode()
    found = master_leaks(assignment.master, released) if assignment.master else {}
    leaks = [f"{name} holds {what}. Take it out" for name, what in found.items()]
    for name, data in released.items():
        if name.removeprefix(f"assignments/{assignment.name}/") in _HIDDEN_FILES:
            leaks.append(f"{name} is imported by public code. Move what they share to a module")
            continue
        if len(seed) >= SHORTEST_SEED and seed in data:
            leaks.append(f"{name} holds the course's seed. Take it out")
        text = _readable(name, data) if secrets else ""
        leaks += (f"{name} holds {what}. Take it out" for what, code in secrets if code in text)
    return list(dict.fromkeys(leaks))


def master_leaks(master: Master, released: Mapping[str, bytes]) -> dict[str, str]:
    """What each file gives away. What the master itself shows to students is no secret."""
    public = master.public()
    shown = [*(cell.solution for cell in public.cells), *(test.code for test in public.tests)]
    in_the_open = normalised("\n".join(shown).split("\n"))
    secrets = {}
    answers = ((f"the solution of cell {each.number}", each.solution) for each in master.cells)
    tests = ((f"the hidden test of cell {each.number}", each.code) for each in master.tests)
    for what, text in (*answers, *tests):
        for part in (text, *(block.text for block in split_blocks(text))):
            code = normalised(part.split("\n"))
            if len(code) >= SHORTEST_BODY and code not in in_the_open:
                secrets[code] = what
    leaks = {}
    for name, data in released.items():
        if name.endswith(_TEXT_TYPES):
            text = _readable(name, data)
            if held := next((what for code, what in secrets.items() if code in text), None):
                leaks[name] = held
            elif name.endswith(".ipynb") and _REGION.search(data):
                leaks[name] = "the solutions or hidden tests of another notebook"
    return leaks


def _readable(name: str, data: bytes) -> str:
    text = data.decode(errors="replace")
    if name.endswith(".ipynb"):
        with suppress(ValueError):
            text = "\n".join(cell.source for cell in read_cells(data))
    return normalised(text.splitlines())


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
                yield f"{each.tree.name} of {path.name}", normalised(each.text.split("\n"))


def _forms(statement: Statement) -> Iterator[str]:
    """The whole definition, that less its docstring, and its body under any other name."""
    tree, lines = statement.tree, statement.text.split("\n")
    start = tree.lineno - 1 if tree else 0
    yield normalised(lines[start:])
    if isinstance(tree, ast.FunctionDef | ast.ClassDef):
        rest = tree.body[1:] if ast.get_docstring(tree) else tree.body
        if body := rest and lines[rest[0].lineno - 1 :]:
            yield normalised([lines[start], *body])
            if len(normalised(body)) >= SHORTEST_BODY:
                yield normalised(body)


def normalised(lines: list[str]) -> str:
    """Whole lines, with no spaces or comments, and with one kind of quote."""
    bare = ("".join(line.partition("#")[0].split()) for line in lines)
    return "\n".join(["", *filter(None, bare), ""]).replace("'", '"')
