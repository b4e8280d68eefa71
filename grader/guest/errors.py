"""Say what a student's exception was and where it was raised, without trusting it to behave."""

import re
from traceback import walk_tb

from grader.wire.tree import MAX_MESSAGE

_CELL_FILE = re.compile(r"<cell (\d+)>")


def cell_file(number: int) -> str:
    return f"<cell {number}>"


def places_of(error: BaseException) -> list[tuple[int, int]]:
    """The cell and line of each frame that is in the student's cells, outermost first."""
    return [
        (int(cell[1]), line or 1)
        for frame, line in walk_tb(error.__traceback__)
        if (cell := _CELL_FILE.fullmatch(frame.f_code.co_filename))
    ]


def summary_of(error: BaseException) -> tuple[str, str]:
    """The name of its type, and its message."""
    try:
        message = str(error.msg if isinstance(error, SyntaxError) else error)
    except Exception:
        message = ""
    name = type(error).__name__[:MAX_MESSAGE]
    return name, message[:MAX_MESSAGE].encode(errors="replace").decode()
