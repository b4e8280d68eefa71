"""Hide disguised copies in a generated class, and time `grader similar` on it.

python -m benchmarks.similarity [--count 3000]
"""

import ast
import json
import re
import resource
import subprocess
import time
from pathlib import Path
from random import Random

import click

from benchmarks.course import GRADER, NAME, Course, scratch_folder
from benchmarks.coursework import code, notebook_of, write_class
from benchmarks.figures import print_machine, print_table
from grader.assignment import load_assignment
from grader.gradebook.attempts import HashedSubmission
from grader.gradebook.database import Database
from grader.gradebook.grades import Gradebook
from grader.gradebook.people import FILE, Identity, People
from grader.intake.submission import Submission
from grader.notebooks import read_cells

_DEAD_CODE = [
    "{name} = {number}",
    "{name} = [{number}] * 2",
    "if False:\n    print({number})",
    "for {name} in range(0):\n    {name} += {number}",
    "assert {number} > 0",
]


class Disguiser(ast.NodeTransformer):
    """Does to code all that a careful copier would do without understanding it."""

    def __init__(self, random: Random, required: list[str]) -> None:
        self._random, self._required = random, set(required)
        self._new_names: dict[str, str] = {}

    def disguise(self, cells: list[str]) -> list[str]:
        trees = [ast.parse(cell) for cell in cells]
        for node in (node for tree in trees for node in ast.walk(tree)):
            match node:
                case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name):
                    if name not in self._required:
                        self._new_names[name] = self._fresh_name()
        self._random.shuffle(trees)
        return [self._restyled(ast.unparse(self.visit(tree))) for tree in trees]

    def generic_visit(self, node: ast.AST) -> ast.AST:
        super().generic_visit(node)
        match node:
            case ast.Name():
                node.id = self._new_names.get(node.id, node.id)
            case ast.arg():
                node.arg = self._new_names.get(node.arg, node.arg)
            case ast.Constant(str()):
                node.value = self._fresh_name()
            case ast.Module() | ast.For() | ast.While() | ast.If():
                self._rearrange(node.body)
            case ast.FunctionDef():
                node.name = self._new_names.get(node.name, node.name)
                self._rearrange(node.body)
                node.body.insert(0, ast.Expr(ast.Constant(f"Works out {self._fresh_name()}.")))
        return node

    def _rearrange(self, body: list[ast.stmt]) -> None:
        for index in range(len(body) - 1):
            if _independent(body[index], body[index + 1]) and self._random.random() < 0.7:
                body[index], body[index + 1] = body[index + 1], body[index]
        if self._random.random() < 0.5:
            values = {"name": self._fresh_name(), "number": self._random.randint(1, 999)}
            dead = ast.parse(self._random.choice(_DEAD_CODE).format(**values))
            body.insert(self._random.randint(0, len(body)), dead.body[0])

    def _restyled(self, source: str) -> str:
        source = re.sub(r"(?m)^(?:    )+", lambda indent: "\t" * (len(indent[0]) // 4), source)
        source = re.sub(r" ([-+*=]) ", r"\1", source).replace(", ", ",")
        endings = ["", "", "", "\n", f"  # {self._fresh_name()}"]
        return "\n".join(line + self._random.choice(endings) for line in source.splitlines())

    def _fresh_name(self) -> str:
        return "my_" + "".join(self._random.choices("abcdefghijklmnopqrstuvwxyz", k=5))


def _independent(first: ast.stmt, second: ast.stmt) -> bool:
    """Both are assignments, and neither sets a name that the other mentions."""

    def names(*nodes: ast.AST) -> set[str]:
        return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}

    return (
        isinstance(first, ast.Assign)
        and isinstance(second, ast.Assign)
        and not names(*first.targets) & names(second)
        and not names(*second.targets) & names(first)
    )


def class_with_copies(
    folder: Path, count: int, required: list[str], seed: int = 0
) -> tuple[dict[str, dict[str, bytes]], set[tuple[str, str]]]:
    """Each student's files, and the ten pairs in which one copied from the other.

    Every second copy is a script. Every third takes only half, and keeps the copier's own rest.
    """
    write_class(folder, count, seed)
    files = {path.stem: {"hw.ipynb": path.read_bytes()} for path in sorted(folder.iterdir())}
    random = Random(seed)
    involved = random.sample(sorted(files), 20)
    pairs = list(zip(involved[:10], involved[10:], strict=True))
    for number, pair in enumerate(pairs):
        taken, own = (
            [cell.source for cell in read_cells(files[each]["hw.ipynb"]) if cell.kind == "code"]
            for each in pair
        )
        half = len(taken) // 2
        taken, own = (taken[:half], own[half:]) if number % 3 == 2 else (taken, [])
        cells = Disguiser(random, required).disguise(taken) + own
        if number % 2:
            files[pair[1]] = {"hw.py": "\n\n".join(cells).encode()}
        else:
            files[pair[1]] = {"hw.ipynb": json.dumps(notebook_of([*map(code, cells)])).encode()}
    return files, {(min(pair), max(pair)) for pair in pairs}


def record(course: Path, name: str, files: dict[str, dict[str, bytes]]) -> None:
    """Put the class in the gradebook ungraded, since the comparison needs no results."""
    with Database(course) as database, database.transaction():
        book = Gradebook(database, load_assignment(course, name))
        people = People.of(database)
        for student, its in files.items():
            identity = people.add_identity(Identity(FILE, student), [student])
            book.attempts.record(identity, HashedSubmission(Submission(student, its)))


@click.command()
@click.option("--count", type=click.IntRange(20), default=3000, help="Class size.")
@click.option("--seed", default=0, help="Another seed gives another class and other disguises.")
def main(count: int, seed: int) -> None:
    print_machine(1)
    with scratch_folder() as folder:
        course = Course.new(folder).root
        required = load_assignment(course, NAME).spec.names
        files, copies = class_with_copies(folder / "class", count, required, seed)
        record(course, NAME, files)
        command = [str(GRADER), "similar", NAME, "--out", "out", "--top", "10"]
        started = time.perf_counter()
        printed = subprocess.check_output(command, cwd=course, env={}, text=True)
        seconds = time.perf_counter() - started
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    found = copies.intersection(re.findall(r"(\d+) and (\d+)", printed))
    figures = {
        "Submissions": str(count),
        "Copies in the top ten": f"{len(found)} of {len(copies)}",
        "Clock, s": f"{seconds:.1f}",
        "CPU, s": f"{usage.ru_utime + usage.ru_stime:.1f}",
        "Peak MB": f"{usage.ru_maxrss * 1024 / 1e6:.0f}",
    }
    print_table(list(figures), [list(figures.values())])


if __name__ == "__main__":
    main()
