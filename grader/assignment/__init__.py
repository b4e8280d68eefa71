"""Courses and their assignments, as they lie on disk."""

from grader.assignment.loading import Assignment, assignment_names, load_assignment
from grader.assignment.spec import Deadline, Exercise, Limits, Spec, TableSpec

__all__ = [
    "Assignment",
    "Deadline",
    "Exercise",
    "Limits",
    "Spec",
    "TableSpec",
    "assignment_names",
    "load_assignment",
]
