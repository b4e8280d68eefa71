"""What the class page says."""

import re
from dataclasses import replace

from grader.reports.overview import class_body
from grader.results import Grade, Mark
from tests.reports.grades import SPEC, check, exercise, grade, words


def class_page(grades, language="en"):
    outlines = [replace(each, result=each.result.outline()) for each in grades]
    return str(class_body(SPEC, outlines, language))


def mistakes(grades):
    section = re.search(r'(?s)id="mistakes".*?</section>', class_page(grades))[0]
    return [words(each) for each in re.findall(r"(?s)<li>.*?</li>", section)]


def test_mistakes_with_no_hint_are_grouped_by_test_and_wrong_value():
    def wrong(name, reason, **options):
        checks = check(1, "missing"), check(3, "failed", reason, hidden=True)
        return grade(name, mean=exercise(*checks, **options))

    grades = [
        *(wrong(name, "It gave 2.") for name in "ab"),
        *(wrong(name, "It gave 3.") for name in "cdef"),
        *(wrong(name, f"It gave {name}.") for name in "ghi"),
        wrong("j", "It gave 3.", hint="sum"),
        grade("k", mean=exercise(check(4, "missing"))),
    ]
    failed = "Failed the check “It gives the right value.”"
    assert mistakes(grades) == [
        f"4 {failed} It gave 3. The mean c d e f",
        f"3 {failed} Each of these students failed it in a different way. The mean g h i",
        f"2 {failed} It gave 2. The mean a b",
        "1 Look at the sum. The mean j",
    ]


def test_figures_are_provisional_until_every_answer_is_marked():
    grades = [grade("a", written="So."), grade("b", written="So."), grade("c")]
    grades[0].marks["why"] = Mark(6, "")
    before = words(class_page(grades))
    grades[1].marks["why"] = Mark(6, "")
    after = words(class_page(grades))
    assert "Mean provisional" in before
    assert "Why? awaiting a mark: 1" in before
    assert "provisional" not in after
    assert "Why? 66.7%" in after


def test_the_list_is_headed_by_titles_and_shows_penalties():
    late = Grade(grade().result, late=True, penalty_percent=10)
    page = words(class_page([late], "ko").partition('id="students"')[2])
    assert "점수 The mean The mode The spread Why?" in page
    assert "지각 −10%" in page
