"""Opening an upload in the service's own process is bounded, and never loses a student's work."""

from types import SimpleNamespace

import pytest

from grader.assignment import load_assignment
from grader.gradebook.database import Database
from grader.intake.submission import Submission
from grader.service import screening
from grader.service.context import Refusal
from grader.service.course import LoadedAssignment
from tests.classes import TEN, make_course


@pytest.fixture
def send(tmp_path):
    with Database(make_course(tmp_path)) as database:
        assignment = LoadedAssignment(database, load_assignment(tmp_path, "sums"))
        service = SimpleNamespace(opening_paid_at={})

        def send(student, data):
            person = SimpleNamespace(id=student)
            context = SimpleNamespace(service=service, assignment=assignment, person=person)
            try:
                screening.require_work(context, Submission(student, {"hw.py": data}))
            except Refusal as refusal:
                return refusal.status
            return 202

        yield send


def test_a_student_whose_files_cost_too_much_waits_and_nobody_else_does(send, monkeypatch):
    monkeypatch.setattr(screening, "SHARE_OF_A_CORE", 1e-9)
    assert [send("ann", b"%PDF-1.7"), send("ann", b"%PDF-1.7")] == [400, 429]
    assert send("bo", TEN.encode()) == 202


def test_a_file_that_we_fail_to_open_is_taken(send, monkeypatch, caplog):
    monkeypatch.setattr(screening, "opener", lambda _: 1 / 0)
    assert send("ann", TEN.encode()) == 202
    assert "ZeroDivisionError" in caplog.text
