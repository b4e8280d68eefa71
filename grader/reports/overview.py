"""The class page, for staff."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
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
        mistakes=sorted(
            _hinted(grades) + _failed_alike(grades), key=lambda group: -len(group.students)
        ),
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


def _hinted(grades: Sequence[Grade]) -> list[_Group]:
    groups: dict[str, _Group] = {}
    for grade in grades:
        for name, exercise in grade.result.exercises.items():
            for hint in () if exercise.needs_newer_python else exercise.hints:
                group = groups.setdefault(hint.key, _Group(hint.text))
                if hint.text != group.text:
                    group.text = _first_sentence(group.text)
                group.students[grade.id] = grade
                group.exercises.add(name)
    return list(groups.values())


def _failed_alike(grades: Sequence[Grade]) -> list[_Group]:
    """Those who got no hint, by the test that they failed and what it found."""
    tests: dict[tuple[str, str], dict[tuple[str, ...], _Group]] = defaultdict(dict)
    titles = {}
    for grade in grades:
        for name, exercise in grade.result.exercises.items():
            check = exercise.first_wrong
            if check and check.failure and not (exercise.hints or exercise.needs_newer_python):
                reason, titles[name, check.name] = check.failure.reason, check.title
                group = _Group(reason, exercises={name})
                group = tests[name, check.name].setdefault(tuple(reason.values()), group)
                group.students[grade.id] = grade
    groups: list[_Group] = []
    for test, reasons in tests.items():
        alike = [group for group in reasons.values() if len(group.students) > 1]
        alone = [group for group in reasons.values() if len(group.students) == 1]
        if len(alone) > 1:
            students = {id: grade for group in alone for id, grade in group.students.items()}
            alone = [_Group(say("class.each_differently"), students, alone[0].exercises)]
        groups += (replace(group, test=titles[test]) for group in alike + alone)
    return groups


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
