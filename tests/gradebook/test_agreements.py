"""Moved deadlines, groups that students form, and requests for a regrade."""

import random
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import pytest

from grader.assignment import load_assignment
from grader.errors import InputError
from grader.gradebook.database import Database
from grader.gradebook.deadlines import follow_file, move_deadline, set_open
from grader.gradebook.grades import Gradebook, MarkConflict
from grader.gradebook.requests import (
    Proposals,
    ask_for_regrade,
    open_requests,
    reply_to_request,
    requests_of,
)
from grader.gradebook.totals import course_totals
from grader.lms.roster import add_student
from tests.classes import edit
from tests.gradebook.term import START, add_assignment, hand_in, set_course

IN_TIME = START.replace(tzinfo=UTC) - timedelta(days=1)
CLASS = ["ann", "bob", "cy", "di", "ed"]


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path) as opened:
        opened.run("PRAGMA journal_mode = MEMORY")  # No wait for the disk.
        for student in CLASS:
            add_student(opened, student, "", "", "ta")
        yield opened


def reloaded(book, *change):
    """As a new process would have it, after any change to the spec."""
    if change:
        edit(book.assignment.folder / "assignment.toml", *change)
    return Gradebook(book.database, load_assignment(book.assignment.course, book.assignment.name))


@pytest.fixture
def book(database):
    return reloaded(add_assignment(database, "lab"), "title", "max_group = 3\ntitle")


def test_a_moved_deadline_changes_where_late_days_go_until_it_is_undone(database):
    set_course(database, "late_days = 1")
    first, second = add_assignment(database, "a", 0), add_assignment(database, "b", 1)
    hand_in(first, "ann", days=14, hours=1)
    hand_in(second, "ann", hours=1)

    def scores():
        [total, *_] = course_totals(database.path.parent, database, datetime.now(UTC)).students
        found = [reloaded(each).grade("ann").score for each in (first, second)]
        assert found == [total.scores[name].score for name in "ab"]
        return found

    assert scores() == [0, 10]
    move_deadline(database, first.in_file, "2 weeks", "UTC", "ta")
    assert scores() == [9, 10]  # Now `b` is due first, and takes the one late day.
    database.undo(database.last_act(), "ta")
    assert scores() == [0, 10]


def test_an_edit_of_the_file_takes_over_and_nothing_revives_the_change(book):
    book = reloaded(book, "title", "draft = true\ntitle")
    set_open(book.database, book.in_file, True, "ta")
    move_deadline(book.database, book.in_file, "2020-04-01 09:00", "Asia/Seoul", "ta")
    spec = reloaded(book, "per_day = 10", "per_day = 20").assignment.spec
    assert not spec.draft
    assert (spec.deadline.at.month, spec.deadline.penalty_percent_per_day) == (4, 20)
    assert reloaded(book, "2020-03-01", "2020-05-01").assignment.spec.deadline.at.month == 5
    follow_file(book.database, reloaded(book, "draft = true", "draft = false").in_file)
    assert reloaded(book, "draft = false", "draft = true").assignment.spec.draft


@pytest.mark.parametrize(
    ("typed", "zone"),
    [("soon", "UTC"), ("1 day", "../x"), ("1 day", ""), ("2027-10-31 02:30 +01:00", "Europe/Rome")],
)
def test_a_time_that_is_unclear_moves_nothing(book, typed, zone):
    with pytest.raises(InputError) as raised:
        move_deadline(book.database, book.in_file, typed, zone, "ta")
    assert "ko" in raised.value.text and reloaded(book).assignment == book.assignment


@pytest.mark.parametrize("seed", range(4))
def test_whatever_students_do_nobody_shares_or_loses_work_without_agreeing(book, seed):
    chance, proposals, agreed = random.Random(seed), Proposals(book, IN_TIME), {}
    for step in range(120):
        student = chance.choice(CLASS)
        offers, others = proposals.made_to(student), chance.sample(CLASS, chance.randint(1, 3))
        members = chance.choice(offers) if offers else tuple(sorted({student, *others}))
        before = {each: (book.counted(each), set(book.teammates(each))) for each in CLASS}
        move = chance.choice(["agree"] * 9 + ["decline", "withdraw", "leave"] * 2 + ["upload"])
        if move == "upload":
            hand_in(book, student, minutes=step - 999)
            continue
        with suppress(InputError):
            getattr(proposals, move)(student, *[members][: move in ("agree", "decline")])
            if move in ("agree", "withdraw"):
                agreed[student] = set(members) if move == "agree" else None
        for each, (counted, group) in before.items():
            assert counted in (None, book.counted(each))
            assert (now := set(book.teammates(each))) <= group or now == agreed[each]
    assert any("agreed to be a group" in act.summary for act in book.database.acts())
    assert book.database.last_act() == len(
        CLASS
    )  # A bare `grader undo` passes over students' acts.


def test_nobody_joins_work_after_their_deadline_or_the_release(book):
    hand_in(book, "ann", hours=-30)
    Proposals(book, IN_TIME).agree("ann", ["bob"])
    book.extend("bob", START + timedelta(days=9), "ta")
    with pytest.raises(InputError, match="ann cannot join"):
        Proposals(book, IN_TIME + timedelta(days=2)).agree("bob", ["ann"])
    book.set_released(True, "ta")
    with pytest.raises(InputError, match="too late"):
        Proposals(book, IN_TIME).agree("bob", ["ann"])
    assert book.attempts.of("bob") == []


def test_a_reply_never_lowers_a_teammate_and_is_undone_with_its_score(book):
    def scores():
        return [book.grade(each).score for each in CLASS[:3]]

    exercise, database = book.exercise("f"), book.database
    book.set_groups([CLASS[:3]], "ta")
    hand_in(book, "ann", 6, hours=-1)
    book.mark(["cy"], exercise, 2, "Absent", "ta")
    with pytest.raises(InputError, match="once your grade"):
        ask_for_regrade(book, "ann", exercise, "Look", IN_TIME)
    book.set_released(True, "ta")
    ask_for_regrade(book, "ann", exercise, "Look", IN_TIME)
    with pytest.raises(InputError, match="already"):
        ask_for_regrade(book, "ann", exercise, "Look again", IN_TIME)
    assert requests_of(book, "bob") == []

    [request] = open_requests(database)
    reply_to_request(book, request.number, "For Ann alone", 4, "ta", seen=0, with_group=True)
    assert scores() == [4, 6, 4] and "Ann" not in book.grade("cy").marks["f"].reason
    with pytest.raises(InputError, match="ta has answered"):
        reply_to_request(book, request.number, "Mine", 9, "other")
    database.undo(database.last_act(), "ta")
    assert scores() == [6, 6, 2] and open_requests(database) == [request]

    book.mark(["ann"], exercise, 7, "Meanwhile", "other")
    with pytest.raises(MarkConflict):
        reply_to_request(book, request.number, "Mine", 9, "ta", seen=0)
    assert open_requests(database) == [request]
