import random
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import msgspec
import pytest

from grader.assignment import Spec
from grader.errors import InputError
from grader.gradebook.database import Database
from grader.gradebook.fingerprint import Fingerprint
from grader.gradebook.grades import Gradebook
from grader.gradebook.totals import course_totals
from grader.messages import pick
from grader.reports.feedback import feedback_page
from grader.results import LateDays
from tests.classes import edit, write
from tests.gradebook.term import START, add_assignment, hand_in, set_course


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path) as opened:
        yield opened


def charged(book, student="ann"):
    grade = book.grade(student)
    return grade.penalty_percent, grade.late_days


@pytest.mark.parametrize(
    ("rules", "minutes", "percent"),
    [
        ("", 0, 0),
        ("", 1, 10),
        ("", 30 * 1440, 100),
        ("grace_minutes = 15", 15, 0),
        ("grace_minutes = 15", 16, 10),
        ("grace_minutes = 15", 1440 + 15, 10),
        ("grace_minutes = 15", 1440 + 16, 20),
        ("max_penalty_percent = 25", 2 * 1440, 20),
        ("max_penalty_percent = 25", 9 * 1440, 25),
    ],
)
def test_the_penalty_follows_the_grace_period_and_the_cap(database, rules, minutes, percent):
    book = add_assignment(database, "a", 0, rules)
    attempt = hand_in(book, "ann", minutes=minutes)
    assert charged(book) == (percent, None)
    assert book.grade("ann").late == book.grade("ann", attempt).late == bool(percent)


def test_an_extension_has_the_grace_period_too(database):
    book, until = add_assignment(database, "a", 0, "grace_minutes = 15"), START + timedelta(days=2)
    hand_in(book, "ann", days=2, minutes=15)
    book.extend("ann", until, "ta")
    assert not book.grade("ann").late
    assert book.is_still_working("ann", until.replace(tzinfo=UTC, minute=15))
    assert not book.is_still_working("ann", until.replace(tzinfo=UTC, minute=16))


def test_late_with_no_time_costs_only_what_the_spec_assumes(database):
    plain = add_assignment(database, "a")
    strict = add_assignment(database, "b", 1, "assumed_days_late = 2")
    for book in (plain, strict):
        hand_in(book, "ann", late=True)
    assert (charged(plain), charged(strict)) == ((0, None), (20, None))
    assert "taken to be 2" in feedback_page(strict.assignment.spec, strict.grade("ann"), "en")
    set_course(database, "late_days = 1")
    assert (charged(plain), charged(strict)) == ((0, LateDays(0, 1)), (10, LateDays(1, 0)))
    strict.extend("ann", START + timedelta(weeks=2), "ta")
    assert charged(strict) == (0, LateDays(0, 1))
    assert "check in the LMS" in pick(strict.grade("ann").attention[0], "en")


def test_a_kept_gradebook_follows_every_change_to_earlier_late_days(database, tmp_path):
    later = add_assignment(database, "a", 5)
    hand_in(later, "ann", days=2)
    assert charged(later) == (20, None)
    set_course(database, "late_days = 3")
    assert charged(later) == (0, LateDays(2, 1))
    page = feedback_page(later.assignment.spec, later.grade("ann"), "en")
    assert "Your late days cover it" in page
    assert "used here: 2. Left after this assignment: 1." in page

    earlier = add_assignment(database, "b", 1)
    hand_in(earlier, "ann", days=2)
    assert (charged(earlier), charged(later)) == ((0, LateDays(2, 1)), (10, LateDays(1, 0)))
    earlier.extend("ann", START + timedelta(weeks=2), "ta")
    assert charged(later) == (0, LateDays(2, 1))
    database.undo(database.value("SELECT max(number) FROM acts"), "ta")
    assert charged(later) == (10, LateDays(1, 0))
    edit(tmp_path / "assignments/b/assignment.toml", "03-08", "03-09")
    assert charged(later) == (0, LateDays(2, 0))
    (tmp_path / "assignments/course.toml").unlink()
    assert charged(later) == (20, None)


def test_each_member_of_a_group_has_their_own_late_days_and_extension(database, tmp_path):
    set_course(database, "late_days = 2")
    hand_in(add_assignment(database, "a"), "bob", days=2)
    assignment = add_assignment(database, "b", 1).assignment
    spec = msgspec.structs.replace(assignment.spec, max_group=3)
    book = Gradebook(database, replace(assignment, spec=spec))
    book.set_groups([["ann", "bob", "cy"]], "ta")
    hand_in(book, "ann", days=1)
    book.extend("cy", START + timedelta(weeks=2), "ta")
    found = [charged(book, each) for each in ("ann", "bob", "cy")]
    assert found == [(0, LateDays(1, 1)), (10, LateDays(0, 0)), (0, LateDays(0, 2))]
    book.extend("cy", START + timedelta(weeks=2), "ta", with_group=True)
    assert not any(book.grade(each).late for each in ("ann", "bob", "cy"))


@pytest.mark.parametrize("file", ["assignments/course.toml", "assignments/a/assignment.toml"])
def test_a_broken_file_never_gives_a_wrong_penalty(database, tmp_path, file):
    set_course(database, "late_days = 2")
    hand_in(add_assignment(database, "a"), "ann", days=2)
    book = add_assignment(database, "b", 1)
    hand_in(book, "ann", days=1)
    hand_in(book, "bob", days=0)
    write(tmp_path, {"assignments/unused/assignment.toml": "title = "})
    assert charged(book) == (10, LateDays(0, 0))
    write(tmp_path, {file: "late_days = "})
    with pytest.raises(InputError, match=f"Late days cannot be counted .* {file}"):
        book.grade("ann")
    assert charged(book, "bob") == (0, None)
    assert file in pick(book.grade("bob").attention[0], "en")


def test_late_days_match_spending_them_one_at_a_time(database):
    chance, budget = random.Random(3), 4
    set_course(database, f"late_days = {budget}")
    weeks, policies = chance.sample(range(7), 7), {}
    for position, week in enumerate(weeks):
        percent, cap, most = chance.choice([0, 10, 40]), chance.choice([30, 100]), position % 5
        rules = f"max_penalty_percent = {cap}\nmax_late_days = {most}"
        book = add_assignment(database, f"a{position}", week, rules, percent=percent)
        policies[week] = book, percent, cap, most
    expected = {}
    for student in map(str, range(25)):
        left = budget
        for book, percent, cap, most in map(policies.get, sorted(weeks)):
            unpaid = days = chance.choice([0, 0, 1, 2, 3, 6])
            hand_in(book, student, days=days)
            while unpaid and days - unpaid < min(left, most):
                unpaid -= 1
            if min(cap, unpaid * percent) == min(cap, days * percent):
                unpaid = days
            left -= days - unpaid
            penalty = min(cap, unpaid * percent)
            assert charged(book, student) == (penalty, LateDays(days - unpaid, left))
            expected[student, book.assignment.name] = 10 - penalty / 10, days - unpaid
    totals = course_totals(database.path.parent, database, datetime.now(UTC))
    assert expected == {
        (total.id, name): (each.score, each.late_days_used)
        for total in totals.students
        for name, each in total.scores.items()
    }


def test_rules_that_apply_after_grading_regrade_nothing(database, tmp_path):
    before = Fingerprint(add_assignment(database, "a").assignment)
    rules = "grace_minutes = 5\nmax_penalty_percent = 9\nmax_late_days = 1\nassumed_days_late = 1"
    set_course(database, "late_days = 2")
    assignment = add_assignment(database, "a", 0, rules).assignment
    assignment.spec.exercises[0].extra_credit = True
    assert Fingerprint(assignment).tests == before.tests


def test_a_spec_stored_without_the_newer_keys_decodes():
    deadline = {"at": START, "timezone": "UTC", "penalty_percent_per_day": 10.0}
    stored = {"title": "t", "exercise": [{"id": "f", "points": 3.0}], "deadline": deadline}
    spec = msgspec.msgpack.decode(msgspec.msgpack.encode(stored), type=Spec)
    assert (spec.max_score, spec.deadline.max_penalty_percent) == (3, 100)
