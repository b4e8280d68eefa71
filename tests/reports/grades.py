"""Results built by hand, for tests of what the reports make of them."""

import html
import re

import msgspec

from grader.assignment import Assignment, Spec
from grader.messages import verbatim
from grader.results import (
    Cell,
    Check,
    ExerciseResult,
    Failure,
    Grade,
    Hint,
    Result,
    worst_outcome,
)

SPEC = msgspec.convert(
    {
        "title": {"ko": "통계", "en": "Statistics"},
        "deadline": {"at": "2027-03-01T23:59:00", "timezone": "Asia/Seoul"},
        "exercise": [
            {"id": "mean", "title": "The mean", "points": 4, "defines": ["mean(values)"]},
            {"id": "mode", "title": "The mode", "points": 4, "defines": ["mode(values)"]},
            {"id": "spread", "title": "The spread", "points": 6, "defines": ["spread(values)"]},
            {"id": "why", "title": "Why?", "points": 6, "defines": ["why"], "manual": True},
        ],
    },
    Spec,
)


def assignment(course):
    return Assignment(course, "statistics", SPEC, "")


def check(points, outcome="passed", reason="It is wrong.", hidden=False, **failure):
    told = None if outcome == "passed" else Failure(verbatim(reason), **failure)
    name = f"test_{'hidden' if hidden else 'public'}.py::test_it"
    return Check(name, verbatim("It gives the right value."), hidden, points, outcome, told)


def exercise(*checks, hint=None):
    return ExerciseResult(
        score=sum(each.points for each in checks if each.outcome == "passed"),
        max_score=sum(each.points for each in checks),
        outcome=worst_outcome(list(checks)),
        checks=list(checks),
        hints=[Hint(hint, verbatim(f"Look at the {hint}."))] if hint else [],
    )


def grade(id="20260001", cells=None, written=None, **exercises):
    """Every tested exercise is right, unless it is given."""
    right = {each.id: exercise(check(each.points)) for each in SPEC.exercises}
    right["why"] = ExerciseResult(0, 6, "failed" if written else "missing", written=written)
    cells = cells or [Cell(1, "code", "def mean(values):\n    return sum(values) / len(values)")]
    return Grade(Result(id, "graded", right | exercises, "work.ipynb", cells=cells))


def words(page):
    """The text of a page, or of a part of one."""
    spaced = re.sub(r"</t[dh]>", " ", page.rpartition("<main>")[2])
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split())
