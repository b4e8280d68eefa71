"""Real pytest, on the trusted side. These are the names that an assignment's tests import."""

from grader.checks.failures import StudentError, describe, fail
from grader.checks.remote import Handle, call_each
from grader.checks.runs import ProgramRun

__all__ = ["Handle", "ProgramRun", "StudentError", "call_each", "describe", "fail"]
