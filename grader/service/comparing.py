"""The search for similar work, in a process of its own.

For a large class it takes many seconds of CPU time, which pages and uploads must not wait for.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING

from grader.assignment import load_assignment
from grader.errors import GraderFault, InputError
from grader.gradebook.database import Database
from grader.gradebook.grades import Gradebook
from grader.service.course import LoadedAssignment

if TYPE_CHECKING:
    from grader.gradebook.alike import AlikeWork

PAIRS = 20
NICENESS = 10


class Comparison(threading.Thread):
    def __init__(self, assignment: LoadedAssignment) -> None:
        super().__init__(daemon=True)
        self._assignment, self._version = assignment, _version(assignment)
        self._outcome: AlikeWork | Exception = GraderFault("The search for similar work failed.")

    def run(self) -> None:
        course, name = self._assignment.book.assignment.course, self._assignment.name
        command = [sys.executable, "-P", "-m", __name__, str(course), name]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
            atexit.register(process.kill)
            output, _ = process.communicate()
            atexit.unregister(process.kill)
        if process.returncode == 0:
            self._outcome = pickle.loads(output)  # Our own process wrote it, and ran no one's code.

    def result(self) -> "AlikeWork":
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def is_outdated(self, assignment: LoadedAssignment) -> bool:
        has_failed = isinstance(self._outcome, Exception)
        return not self.is_alive() and (has_failed or self._version != _version(assignment))


def _version(assignment: LoadedAssignment) -> object:
    """It differs once other work may count, or may be another student's."""
    query = "SELECT max(number) FROM attempts WHERE assignment = ?"
    last = assignment.book.database.value(query, assignment.name)
    return last, assignment.book.people, assignment.fingerprint.tests


def _compare(course: Path, name: str) -> "AlikeWork | InputError":
    from grader.authoring.release import any_release
    from grader.gradebook.alike import alike_work

    try:
        with Database(course) as database:
            book = Gradebook(database, load_assignment(course, name))
            return alike_work(book, any_release(book.assignment).files, PAIRS)
    except InputError as error:
        return error


if __name__ == "__main__":
    os.nice(NICENESS)
    sys.stdout.buffer.write(pickle.dumps(_compare(Path(sys.argv[1]), sys.argv[2])))
