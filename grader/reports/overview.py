"""The class page, for staff."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean, median
from urllib.parse import quote

from markupsafe import Markup

from grader.assignment import Exercise, Spec
from grader.messages import Text, say
from grader.reports.html import TEMPLATES, page_name, render
from grader.reports.tables import TableVerdict, figure, table_verdicts
from grader.results import Grade

BANDS = 10
MOST_REASONS = 10


@dataclass
class _Group:
    """Students who made the same mistake, or need attention for the same reason."""

    text: Text
    students: dict[str, Grade] = field(default_factory=dict)
    exercises: set[str] = field(default_factory=set)
    test: Text | None = None
    """The title of the test that they failed, where `text` is what it found."""


def staff_link(student: str) -> str:
    return f"staff/{quote(page_name(student))}"


def class_body(
    spec: Spec,
    grades: Sequence[Grade],
    language: str,
    unmatched: Sequence[Text] = (),
    link: Callable[[str], str] = staff_link,
    tables: Sequence[TableVerdict] = (),
) -> Markup:
    """A fragment to show with `stylesheet()`. With `class_script()` it sorts and searches.

    `link` gives the address of a student's page. `tables` are worked out if they are not given.
    """
    counted = class_scores(grades)
    scores, names = list(counted.values()), [each.id for each in spec.exercises]
    earned = {grade.id: {name: grade.score_of(name) for name in names} for grade in grades}
    graded = [earned[student] for student in counted]
    waiting = Counter(name for each in grades if each.id in counted for name in each.awaiting_marks)
    return render(
        "class.html",
        language,
        spec=spec,
        grades=grades,
        earned=earned,
        required={each.id: 0 if each.extra_credit else each.points for each in spec.exercises},
        counts=Counter(grade.status for grade in grades),
        averages=(fmean(scores), median(scores)) if scores else None,
        waiting=waiting,
        bands=_bands(scores, spec.max_score),
        rates=[(exercise, *_rates(exercise, graded)) for exercise in spec.exercises if graded],
        mistakes=_mistakes(grades),
        attention=_attention(spec, grades),
        tables=tables or table_verdicts(spec),
        unmatched=unmatched,
        link=cache(link),
        figure=figure,
    )


def class_scores(grades: Sequence[Grade]) -> dict[str, float]:
    """The scores that statistics are made of. Work that is held back is not yet anyone's."""
    graded = (grade for grade in grades if grade.status == "graded" and not grade.is_held)
    return {grade.id: score for grade in graded if (score := grade.score) is not None}


@cache
def class_script() -> str:
    return (TEMPLATES / "class.js").read_text("utf-8")


def _bands(scores: list[float], max_score: float) -> list[int]:
    """How many scores lie in each tenth. Full marks, and more, belong to the last."""
    counts = Counter(min(int(round(score * BANDS / max_score, 6)), BANDS - 1) for score in scores)
    return [counts[band] for band in range(BANDS)]


def _rates(exercise: Exercise, graded: list[dict[str, float]]) -> tuple[float, float]:
    """The percentages of students with full marks, and with at least some."""
    scores = [earned[exercise.id] for earned in graded]
    full = sum(score >= exercise.points for score in scores)
    return 100 * full / len(scores), 100 * sum(score > 0 for score in scores) / len(scores)


def _mistakes(grades: Sequence[Grade]) -> list[_Group]:
    """By hint or, for those who got none, by the test that they failed and what it found."""
    groups: dict[tuple[str, ...], _Group] = {}

    def add(key: tuple[str, ...], text: Text, test: Text | None, grade: Grade, name: str) -> None:
        group = groups.setdefault(key, _Group(text, test=test))
        if text != group.text:
            group.text = say("class.each_differently") if test else _first_sentence(group.text)
        group.students[grade.id] = grade
        group.exercises.add(name)

    unhinted = defaultdict(list)
    for grade in grades:
        for name, tested in grade.result.exercises.items():
            if tested.needs_newer_python:
                continue
            for hint in tested.hints:
                add((hint.key,), hint.text, None, grade, name)
            if not tested.hints and (check := tested.first_wrong) and check.failure:
                reason = check.failure.reason
                unhinted[name, check.name, *reason.values()].append((reason, check.title, grade))
    for key, alike in unhinted.items():
        for reason, title, grade in alike:  # Those who are alone in what a test found go together.
            add(key if len(alike) > 1 else key[:2], reason, title, grade, key[0])
    return sorted(groups.values(), key=lambda group: -len(group.students))


def _first_sentence(hint: Text) -> Text:
    """A hint's first sentence names the mistake. The rest may be about one student only."""
    return {
        language: "".join(words.partition(". ")[:2]).strip() for language, words in hint.items()
    }


def _attention(spec: Spec, grades: Sequence[Grade]) -> list[_Group]:
    """Students with no grade at all come first."""
    unmarked = {
        exercise.id: say("class.awaiting_mark", exercise=exercise.title)
        for exercise in spec.exercises
        if exercise.manual
    }
    groups: dict[tuple[str, ...], _Group] = {}
    flagged = (grade for grade in grades if grade.reasons_to_look or grade.awaiting_marks)
    for grade in sorted(
        flagged, key=lambda each: (each.score is not None, each.status == "graded")
    ):
        waiting = [unmarked[name] for name in grade.awaiting_marks if name in unmarked]
        for reason in grade.reasons_to_look[:MOST_REASONS] + waiting:
            groups.setdefault(tuple(reason.values()), _Group(reason)).students[grade.id] = grade
    return list(groups.values())
