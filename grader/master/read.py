"""Read a master notebook of either format."""

from dataclasses import replace
from pathlib import Path

from grader.errors import InputError
from grader.master.model import Master, Question
from grader.master.nbgrader import is_nbgrader, read_nbgrader
from grader.master.otter import is_otter, read_otter
from grader.master.source import Beside, MalformedMaster, source_cells


def load_master(path: Path, shown: str, beside: Beside | None = None) -> Master:
    """Its files of settings lie beside it, wherever they were before it was imported."""

    def in_its_folder(name: str) -> bytes | None:
        file = path.parent / Path(name).name
        return file.read_bytes() if file.is_file() else None

    try:
        return read_master(path.read_bytes(), beside or in_its_folder)
    except OSError as error:
        raise InputError(f"{shown} cannot be read: {error.strerror}.") from None
    except MalformedMaster as error:
        raise InputError(f"{shown}: {error}.") from None


def read_master(data: bytes, beside: Beside) -> Master:
    cells = source_cells(data)
    if is_otter(cells):
        master = read_otter(cells, beside)
    elif is_nbgrader(cells):
        master = read_nbgrader(cells, beside)
    else:
        raise MalformedMaster(
            "it has no graded nbgrader cell and no Otter question. "
            "Use the instructor's notebook, not the one that students get"
        )
    if not master.questions:
        raise MalformedMaster("no question has a test or `manual: true`. Add one")
    questions, notes = master.questions, master.notes
    if not any(each.points for each in questions):
        questions = tuple(it if it.manual and master.tests else _worth_one(it) for it in questions)
        notes += ("it gives no points at all, so each question with tests is worth 1",)
    # Nobody need mark an answer that can earn nothing.
    questions = tuple(each for each in questions if each.points or not each.manual)
    return replace(master, questions=questions, notes=notes)


def _worth_one(question: Question) -> Question:
    shares = [test.style != "cell" or test is question.tests[-1] for test in question.tests]
    tests = zip(question.tests, shares, strict=True)
    shared = tuple(replace(test, points=share / sum(shares)) for test, share in tests)
    return replace(question, points=1, tests=shared)
