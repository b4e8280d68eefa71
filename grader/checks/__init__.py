"""Real pytest, on the trusted side. These are the names that an assignment's tests import."""

from grader.checks.describing import describe
from grader.checks.failures import StudentError, fail
from grader.checks.remote import call_each
from grader.checks.runs import ProgramRun
from grader.wire.proxies import Handle

__all__ = ["Handle", "ProgramRun", "StudentError", "call_each", "describe", "fail"]
