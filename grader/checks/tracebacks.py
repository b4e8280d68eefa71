"""Find the line at which a program raised, when a test ran it whole and saw only its output."""

import re
from collections.abc import Iterable, Sequence
from posixpath import basename

from grader.checks.describing import shortened
from grader.messages import joined, say
from grader.results import Cell, ExerciseResult, Place
from grader.runner.advice import meaning

_FRAME = re.compile(r'File "([^"\n]+\.py)", line (\d{1,7})')
_ERROR = re.compile(r"[\w.]+(?:Error|Exception)(?:: .*)?")


def place_tracebacks(exercises: Iterable[ExerciseResult], cells: Sequence[Cell], main: str) -> None:
    """Make each failure whose error output ends in a traceback lead with that error."""
    label = say("checks.run_stderr")
    checks = (check for exercise in exercises for check in exercise.checks)
    for failure in (each.failure for each in checks if each.failure and not each.failure.place):
        stderr = "".join(each.text for each in failure.transcript if each.label == label)
        error = stderr.rstrip().rpartition("\n")[2]
        places = [
            Place(cell.number, int(line))
            for file, line in _FRAME.findall(stderr)
            for cell in cells
            if cell.kind == "code" and basename(cell.file or main) == basename(file)
            if 0 <= int(line) - cell.first_line <= cell.source.rstrip().count("\n")
        ]
        if places and _ERROR.fullmatch(error):
            failure.place, failure.error = places[-1], shortened(error, 300)
            is_syntax = error.startswith(("SyntaxError", "IndentationError", "TabError"))
            said = [say("checks.raised", error=failure.error), meaning(error, is_syntax=is_syntax)]
            lead = joined(list(filter(None, said)))
            failure.reason = {key: f"{lead[key]}\n{it}" for key, it in failure.reason.items()}
