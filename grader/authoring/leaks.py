"""Search what students get for what they must not: answers, hidden tests and the course's seed.

This finds copies, whatever their spacing and comments. It cannot find an answer put in other words.
"""

import ast
from collections.abc import Iterator, Mapping
from contextlib import suppress

from grader.assignment import Assignment
from grader.authoring.solutions import Solution, names_bound
from grader.intake.formats import read_notebook
from grader.intake.submission import MAX_JSON_VALUES, Unreadable

_HIDDEN_FILES = ("test_hidden.py", "diagnoses.py")
_COLLECTED = ("test", "diagnose_", "show_")
# A shorter body or seed could be there by chance.
_TELLING_BODY = 60
_TELLING_SEED = 8


def find_leaks(assignment: Assignment, released: Mapping[str, bytes]) -> list[str]:
    """`released` is everything that a student can read, unpacked, by where it comes from."""
    secrets = list(_secrets(assignment))
    seed = assignment.seed.encode()
    leaks = []
    for name, data in released.items():
        if name.removeprefix(f"assignments/{assignment.name}/") in _HIDDEN_FILES:
            leaks.append(f"{name} is imported by public code. Move what they share to a module")
            continue
        if len(seed) >= _TELLING_SEED and seed in data:
            leaks.append(f"{name} holds the course's seed. Take it out")
        text = _bare(_readable(name, data))
        leaks += (f"{name} holds {what}. Take it out" for what, code in secrets if code in text)
    return list(dict.fromkeys(leaks))


def _readable(name: str, data: bytes) -> str:
    if name.endswith(".ipynb"):
        with suppress(Unreadable):
            return "\n".join(cell.source for cell in read_notebook(name, data, MAX_JSON_VALUES))
    return data.decode(errors="replace")


def _secrets(assignment: Assignment) -> Iterator[tuple[str, str]]:
    for solution in map(Solution.read, assignment.solutions):
        for number, source in solution.cells.items():
            for statement in solution.statements(number):
                for name in sorted(names_bound(statement).intersection(assignment.spec.names)):
                    for code in _forms(statement, source):
                        yield f"the solution's {name}", code
    for path in (assignment.folder / name for name in _HIDDEN_FILES):
        with suppress(OSError, SyntaxError, ValueError):  # Loading the tests reports these.
            source = path.read_text("utf-8-sig")
            for statement in ast.parse(source).body:
                if isinstance(statement, ast.FunctionDef) and statement.name.startswith(_COLLECTED):
                    decorators = statement.decorator_list
                    first = decorators[0].lineno if decorators else statement.lineno
                    code = _lines(source, first, statement.end_lineno)
                    yield f"{statement.name} of {path.name}", code


def _forms(statement: ast.stmt, source: str) -> Iterator[str]:
    """The whole definition, and its body under any other name."""
    yield _lines(source, statement.lineno, statement.end_lineno)
    if isinstance(statement, ast.FunctionDef | ast.ClassDef):
        for first in statement.body[bool(ast.get_docstring(statement)) :][:1]:
            body = _lines(source, first.lineno, statement.end_lineno)
            if len(body) >= _TELLING_BODY:
                yield body
            yield _lines(source, statement.lineno, statement.lineno) + body[1:]


def _lines(source: str, first: int, last: int | None) -> str:
    return _bare("\n".join(source.split("\n")[first - 1 : last]))


def _bare(text: str) -> str:
    """Whole lines, with no spaces or comments, and with one kind of quote."""
    lines = ("".join(line.partition("#")[0].split()) for line in text.splitlines())
    return "\n".join(["", *filter(None, lines), ""]).replace("'", '"')
