"""A worker process: it starts its warm process, collects the tests, then grades on request."""

import gc
import os
import sys
import threading
import traceback
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import NoReturn

from grader.assignment import Assignment
from grader.errors import GraderFault, InputError
from grader.sandbox.process import WarmProcess
from grader.wire.protocol import Settings


@dataclass
class Tables:
    """Asks for the verdicts on the assignment's tables. Any other request is a Submission."""


def main(coordinator: Connection) -> NoReturn:
    assignment: Assignment
    settings: Settings
    assignment, settings, core = coordinator.recv()
    if core is not None:
        os.sched_setaffinity(0, {core})
    warm = WarmProcess(settings)
    threading.Thread(target=_leave_with_the_coordinator, args=[warm], daemon=True).start()
    try:
        # These imports overlap with the warm process's.
        from grader.grading.grade import Grader
        from grader.grading.tables import verdicts

        grader = Grader(assignment, warm)
        gc.freeze()
        gc.enable()
        while True:
            request = coordinator.recv()
            coordinator.send(
                verdicts(assignment.spec) if isinstance(request, Tables) else grader.grade(request)
            )
    except (InputError, GraderFault) as error:
        failure = error
    except BaseException as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        failure = GraderFault(f"{type(error).__name__}: {error} ({place.filename}:{place.lineno})")
    try:
        coordinator.send(failure)
    finally:
        warm.close()
        os._exit(0)


def _leave_with_the_coordinator(warm: WarmProcess) -> None:
    """Standard input closes when the coordinator is done with this worker, or is killed."""
    os.read(sys.stdin.fileno(), 1)
    warm.close()
    os._exit(0)


if __name__ == "__main__":
    gc.disable()

    from grader.grading import worker  # Requests are pickled with this name for the module.

    worker.main(Connection(int(sys.argv[1])))
