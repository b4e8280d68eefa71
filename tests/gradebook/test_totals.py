import random
from datetime import UTC, timedelta
from itertools import combinations

import pytest

from grader.errors import InputError
from grader.gradebook.attempts import HashedSubmission
from grader.gradebook.database import Database
from grader.gradebook.people import Identity
from grader.gradebook.totals import course_totals, drop_lowest
from grader.intake.submission import Submission
from grader.messages import pick
from grader.reports.totals import TermScore
from tests.classes import write
from tests.gradebook.term import START, add_assignment, hand_in, set_course

NOW = START.replace(tzinfo=UTC) + timedelta(weeks=10)
CATEGORIES = """
[[category]]
title = "Homework"
assignments = ["hw*"]
weight = 30
drop_lowest = 1

[[category]]
title = "Exams"
assignments = ["exam*"]
weight = 10
"""


@pytest.fixture
def database(tmp_path):
    with Database(tmp_path) as opened:
        yield opened


def students(database):
    return {each.id: each for each in course_totals(database.path.parent, database, NOW).students}


def test_the_dropped_scores_are_the_best_of_all_choices():
    def share(scores):
        return sum(each.score for each in scores) / sum(each.max_score for each in scores)

    chance = random.Random(8)
    for _ in range(1000):
        maximums = chance.choices([1, 2.5, 10, 10, 100, 1000], k=chance.randint(1, 7))
        shares = [0, 1, 1.2, chance.random(), chance.random()]
        scores = [TermScore("graded", round(chance.choice(shares) * n, 2), n) for n in maximums]
        count = chance.randint(0, 7)
        drop_lowest(scores, count)
        kept = [each for each in scores if not each.is_dropped]
        assert len(kept) == max(1, len(scores) - count)
        assert share(kept) == pytest.approx(max(map(share, combinations(scores, len(kept)))))


def test_with_no_course_file_the_total_is_by_points(database):
    small, large = add_assignment(database, "a"), add_assignment(database, "b", None, points=30)
    add_assignment(database, "nobody_yet")
    hand_in(small, "ann", 10, days=1)
    hand_in(large, "ann", 21)
    hand_in(large, "bob", 30)
    hand_in(large, "gone", 30)
    large.people.set_dropped("gone", True, "ta")
    assert {id: each.percent for id, each in students(database).items()} == {"ann": 75, "bob": 75}


def test_categories_are_weighted_and_an_empty_one_gives_up_its_weight(database):
    set_course(database, CATEGORIES)
    for name, score in {"hw1": 2, "hw2": 8, "hw3": 10, "practice": 0}.items():
        hand_in(add_assignment(database, name), "ann", score)
    assert (students(database)["ann"].percent, students(database)["ann"].categories) == (
        90,
        [90, None],
    )
    hand_in(add_assignment(database, "exam1", points=50), "ann", 25)
    totals = course_totals(database.path.parent, database, NOW)
    assert totals.students[0].percent == 80
    assert ["`practice`" in pick(each, "en") for each in totals.left_out] == [True]


def test_a_grade_that_is_not_known_is_never_zero(database, tmp_path):
    first, book = add_assignment(database, "a"), add_assignment(database, "b", 1)
    for student in ("pending", "error", "unmarked", "held", "absent", "extended", "marked"):
        hand_in(first, student, 8)
    hand_in(book, "pending", status="pending")
    hand_in(book, "error", status="grader_error")
    hand_in(book, "unmarked", 0, written="Because.")
    held = hand_in(book, "held", 0)
    book.extend("extended", NOW + timedelta(days=1), "ta")
    book.mark(["marked"], book.exercise("f"), 2, "On paper.", "ta")
    act = database.value("SELECT max(number) FROM acts")
    database.insert("imports", (act, 1, True))
    database.run("UPDATE attempts SET act = ? WHERE number = ?", act, held.number)

    def found():
        everyone = students(database).items()
        return {id: (t.scores["b"].standing, t.percent, t.is_complete) for id, t in everyone}

    assert found() == {
        "pending": ("ungraded", 80, False),
        "error": ("grader_error", 80, False),
        "unmarked": ("unmarked", 80, False),
        "held": ("held", 80, False),
        "absent": ("held", 80, False),
        "extended": ("not_due", 80, True),
        "marked": ("graded", 50, True),
    }
    database.run("UPDATE imports SET is_held = 0")
    assert found()["absent"] == ("missing", 40, True)
    nobody = book.people.add_identity(Identity("file", "x", assignment="b"), [])
    book.attempts.record(nobody, HashedSubmission(Submission("", {"x.py": b""})))
    assert found()["absent"] == ("file_waiting", 80, False)
    write(tmp_path, {"assignments/a/test_hidden.py": "# Edited."})
    assert {each.scores["a"].standing for each in students(database).values()} == {"ungraded"}


@pytest.mark.parametrize(
    ("text", "hint"),
    [
        ("late_day = 3", "Write late_days = 3"),
        ("late_days = -1", "Write late_days = 3"),
        (CATEGORIES + "late_days = 3", "Move it above the first [section]"),
        ("weight = 3", "Move it under [[category]]"),
        (CATEGORIES.replace("weight = 10", ""), "Write weight = 40"),
        (CATEGORIES.replace('"exam*"', '"exma"'), "no assignment is named 'exma'"),
        (CATEGORIES.replace('"exam*"', '"hw1"'), "hw1 is in 2 categories"),
    ],
)
def test_a_mistake_in_the_course_file_is_explained(database, text, hint):
    add_assignment(database, "hw1")
    set_course(database, text)
    with pytest.raises(InputError, match=r"^assignments/course\.toml: ") as error:
        students(database)
    assert hint in str(error.value)
