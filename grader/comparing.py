"""The most alike of the attempts that count, found at once or in a process of its own."""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from grader.assignment import load_assignment
from grader.errors import GraderFault, InputError
from grader.gradebook.database import Database
from grader.gradebook.fingerprint import Fingerprint
from grader.gradebook.grades import Gradebook
from grader.intake.modules import opener

if TYPE_CHECKING:
    from grader.similarity import Similarity

PAIRS = 20
NICENESS = 10

AlikeWork: TypeAlias = tuple["Similarity", dict[str, str]]
"""What was found, and a student for each of its labels."""


def alike_work(book: Gradebook, top: int) -> AlikeWork:
    """An attempt that a group shares is compared once."""
    from grader.authoring.release import any_release  # Both are slow to import.
    from grader.similarity import compare

    assignment, people, sharing = book.assignment, book.people, defaultdict(list)
    for attempt in filter(None, map(book.counted, book.students())):
        sharing[attempt.number].append(attempt)
    labelled = {
        ", ".join(f"{each.student} {people.name(each.student)}".strip() for each in own): own[0]
        for own in sharing.values()
    }
    works = ((label, book.attempts.read(each)) for label, each in labelled.items())
    given, names = any_release(assignment).files, assignment.spec.names
    found = compare(works, given, names, top, opener(assignment))
    return found, {label: each.student for label, each in labelled.items()}


class Comparison(threading.Thread):
    """A large class takes many seconds of CPU time, which the service must not wait for."""

    def __init__(self, book: Gradebook, fingerprint: Fingerprint) -> None:
        super().__init__(daemon=True)
        self._assignment, self._version = book.assignment, _version(book, fingerprint)
        self._outcome: AlikeWork | Exception = GraderFault("The search for similar work failed.")

    def run(self) -> None:
        course, name = self._assignment.course, self._assignment.name
        command = [sys.executable, "-P", "-m", __name__, str(course), name]
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
            atexit.register(process.kill)
            output, _ = process.communicate()
            atexit.unregister(process.kill)
        if process.returncode == 0:
            self._outcome = pickle.loads(output)  # Our own process wrote it, and ran no one's code.

    def result(self) -> AlikeWork:
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def is_outdated(self, book: Gradebook, fingerprint: Fingerprint) -> bool:
        has_failed = isinstance(self._outcome, Exception)
        return not self.is_alive() and (has_failed or self._version != _version(book, fingerprint))


def _version(book: Gradebook, fingerprint: Fingerprint) -> object:
    """It differs once other work may count, or may be another student's."""
    query = "SELECT max(number) FROM attempts WHERE assignment = ?"
    last, held = book.database.value(query, book.assignment.name), book.attempts.held_imports()
    return last, held, book.people, fingerprint.tests


def _compare(course: Path, name: str) -> AlikeWork | InputError:
    try:
        with Database(course) as database:
            return alike_work(Gradebook(database, load_assignment(course, name)), PAIRS)
    except InputError as error:
        return error


if __name__ == "__main__":
    os.nice(NICENESS)
    sys.stdout.buffer.write(pickle.dumps(_compare(Path(sys.argv[1]), sys.argv[2])))
