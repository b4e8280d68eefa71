"""Opening an upload in the service's own process is bounded, and never loses a student's work."""

from types import SimpleNamespace

import pytest

from grader.assignment import load_assignment
from grader.files import zipped
from grader.gradebook.database import Database
from grader.intake.submission import Submission
from grader.service import student
from grader.service.context import Refusal
from grader.service.course import LoadedAssignment
from tests.classes import FOUR, SIX, TEN, make_course, write


@pytest.fixture
def send(tmp_path):
    with Database(make_course(tmp_path)) as database:
        assignment = LoadedAssignment(database, load_assignment(tmp_path, "sums"))
        service = SimpleNamespace(opening_paid_at={})

        def send(who, data):
            person = SimpleNamespace(id=who)
            context = SimpleNamespace(service=service, assignment=assignment, person=person)
            try:
                student.require_work(context, Submission(who, {"hw.py": data}))
            except Refusal as refusal:
                return refusal.status
            return 202

        yield send


def test_a_student_whose_files_cost_too_much_waits_and_nobody_else_does(send, monkeypatch):
    monkeypatch.setattr(student, "SHARE_OF_A_CORE", 1e-9)
    assert [send("ann", b"%PDF-1.7"), send("ann", b"%PDF-1.7")] == [400, 429]
    assert send("bo", TEN.encode()) == 202


def test_a_file_that_we_fail_to_open_is_taken(send, monkeypatch, caplog):
    monkeypatch.setattr(student, "opener", lambda _: 1 / 0)
    assert send("ann", TEN.encode()) == 202
    assert "ZeroDivisionError" in caplog.text


def test_a_suites_modules_are_taken_together_and_its_handout_is_not(tmp_path):
    spec = 'title = "A"\n[suite]\nstudent = ["double.py", "half.py"]\n'
    spec += '[[exercise]]\nid = "a"\npoints = 1\ntests = ["*"]\n'
    modules = {"double.py": SIX, "half.py": FOUR}
    write(tmp_path / "assignments/a", {"assignment.toml": spec, "suite/test_a.py": ""})
    write(tmp_path / "solutions/a", modules)
    with Database(tmp_path) as database:
        assignment = LoadedAssignment(database, load_assignment(tmp_path, "a"))
        screen = student.Screen(assignment)
    work = zipped((name, code.encode()) for name, code in modules.items())
    assert screen.lack_of_work(Submission("ann", {"hw.zip": work})) is None
    why = screen.lack_of_work(Submission("ann", {"hw.zip": assignment.handout}))
    assert "none of your work" in why["en"]
