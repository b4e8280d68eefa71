"""Let a test's random draws continue from a seed that a cell of the notebook sets.

They continue from where the reference's generator stood. From the student's, an extra draw would
fail a right answer, and a cheat could choose the test's inputs.
"""

import ast
import re
from contextlib import suppress
from importlib import import_module

from grader.checks.failures import StudentError
from grader.checks.lending import call_inside
from grader.checks.remote import RemoteSession
from grader.checks.surroundings import GENERATORS, ImportPath
from grader.master.names import MasterNames
from grader.wire.tree import Stopped

_SEEDS = {
    "random": re.compile(r"(?<![\w.])(?:random\.)?seed\([^)]"),
    "numpy.random": re.compile(r"(?s)\b(?:np|numpy)\.random\.seed\([^)]|from numpy.*\bseed\([^)]"),
}
_MAY_DRAW = re.compile(r"rand|sample|shuffle|choice|rvs")


def continued_generators(names: MasterNames, cell: int, code: str) -> list[str]:
    """Those that a cell above seeds, if the tests with this code may draw from them."""
    read = (it for name in names.read_by_tests(cell) for it in names.sources(name, cell)[-1:])
    if not _MAY_DRAW.search("\n".join([code, *(it.code for it in read if it.role != "answer")])):
        return []
    above = "\n".join(it.code for it in names.statements if it.cell < cell and it.role != "test")
    return [module for module, seeds in _SEEDS.items() if seeds.search(above)]


def continue_draws(session: RemoteSession, module: str, cell: int, *, hidden: bool) -> None:
    """Call once a test has begun. The state reaches the student's code too."""
    (getter, setter), states = GENERATORS[module], session.precedent.generators
    public, key = (f"{module} {cell} {each}" for each in (False, hidden))
    if session.precedent.is_recording and key not in states:
        with suppress(Stopped, StudentError):
            state = call_inside(session, ImportPath(module, getter))
            states[key] = repr(tuple(it.tolist() if hasattr(it, "tolist") else it for it in state))
    if saved := states.get(key) or states.get(public):
        getattr(import_module(module), setter)(ast.literal_eval(saved))
        session.surroundings.note_seed(module)
