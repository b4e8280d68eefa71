"""Give a master's autotests their values, by running its reference solution in a sandbox."""

from collections.abc import Callable
from dataclasses import replace

import msgspec

from grader.assignment import Assignment
from grader.errors import GraderFault, InputError
from grader.intake.submission import Submission
from grader.master.autotests import probe, with_values
from grader.master.model import Master
from grader.results import Result


def with_autotests(
    assignment: Assignment, grade: Callable[[Assignment, Submission], Result]
) -> Assignment:
    if not (master := assignment.master) or not (master.autotests or master.unsaved):
        return assignment
    spec = msgspec.structs.replace(assignment.spec, exercises=[])
    untested = replace(
        assignment,
        spec=spec,
        master=Master(master.dialect, (), (), master.seed, master.seed_variable),
    )
    result = grade(untested, Submission("autotests", {"autotests.ipynb": probe(master)}))
    if result.status == "grader_error":
        raise GraderFault(result.attention[0]["en"])
    outputs = (each for cell in result.cells for each in cell.outputs if each.kind == "stdout")
    try:
        return replace(
            assignment, master=with_values(master, "".join(it.content for it in outputs))
        )
    except ValueError as error:
        raise InputError(f"assignments/{assignment.name}: {error}.") from None
