"""The class page, for staff."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from statistics import fmean, median
from urllib.parse import quote

from markupsafe import Markup

from grader.assignment import Exercise, Spec
from grader.messages import Text, pick, say
from grader.reports.html import TEMPLATES, document, number, page_name, render
from grader.reports.rows import Row, Score
from grader.reports.verdicts import TableVerdict

BANDS = 10


@dataclass
class _Group:
    """Students of whom the same can be said."""

    text: Text
    students: dict[str, Row] = field(default_factory=dict)
    exercises: set[str] = field(default_factory=set)


def staff_link(student: str) -> str:
    return f"staff/{quote(page_name(student))}"


def class_page(
    spec: Spec,
    rows: Sequence[Row],
    language: str,
    tables: Sequence[TableVerdict] = (),
    unmatched: Sequence[Text] = (),
    link: Callable[[str], str] = staff_link,
) -> str:
    """`link` gives the address of a student's detail from their id."""
    body = class_body(spec, rows, language, tables, unmatched, link)
    title = pick(say("class.title", assignment=spec.title), language)
    return document(body, title, language, script=class_script())


def class_body(
    spec: Spec,
    rows: Sequence[Row],
    language: str,
    tables: Sequence[TableVerdict] = (),
    unmatched: Sequence[Text] = (),
    link: Callable[[str], str] = staff_link,
) -> Markup:
    """A fragment to show with `stylesheet()`. With `class_script()` it sorts and searches."""
    graded = [row for row in rows if row.status == "graded"]
    scores = [row.score or 0 for row in graded]
    return render(
        "class.html",
        language,
        spec=spec,
        rows=rows,
        counts=Counter(row.status for row in rows),
        averages=(fmean(scores), median(scores)) if scores else None,
        bands=_bands(scores, spec.max_score),
        rates=[(exercise, *_rates(exercise, graded)) for exercise in spec.exercises if graded],
        mistakes=_mistakes(rows),
        attention=_attention(spec, rows),
        tables=tables,
        unmatched=unmatched,
        link=cache(link),
        score_cells=_score_cells,
    )


@cache
def class_script() -> str:
    return (TEMPLATES / "class.js").read_text("utf-8")


def _bands(scores: list[float], max_score: float) -> list[int]:
    """How many scores lie in each tenth. Full marks belong to the last."""
    counts = Counter(min(int(round(score * BANDS / max_score, 6)), BANDS - 1) for score in scores)
    return [counts[band] for band in range(BANDS)]


def _rates(exercise: Exercise, graded: list[Row]) -> tuple[float, float]:
    """The percentages of students with full marks, and with at least some."""
    scores = [row.exercises[exercise.id].score or 0 for row in graded]
    full = sum(score >= exercise.points for score in scores)
    return 100 * full / len(scores), 100 * sum(score > 0 for score in scores) / len(scores)


def _mistakes(rows: Sequence[Row]) -> list[_Group]:
    groups: dict[str, _Group] = {}
    for row in rows:
        for mistake in row.mistakes:
            group = groups.setdefault(mistake.key, _Group(mistake.text))
            if mistake.text != group.text:
                group.text = _first_sentence(group.text)
            group.students[row.id] = row
            group.exercises.add(mistake.exercise)
    return sorted(groups.values(), key=lambda group: -len(group.students))


def _first_sentence(hint: Text) -> Text:
    """It names the mistake. The rest may name one student's function."""
    return {
        language: "".join(words.partition(". ")[:2]).strip() for language, words in hint.items()
    }


def _attention(spec: Spec, rows: Sequence[Row]) -> list[_Group]:
    """Students with no grade at all come first."""
    unmarked = {
        exercise.id: say("class.awaiting_mark", exercise=exercise.title)
        for exercise in spec.exercises
    }
    students: dict[tuple[tuple[str, str], ...], dict[str, Row]] = defaultdict(dict)
    for row in sorted(rows, key=lambda row: (row.score is not None, row.status == "graded")):
        waiting = [unmarked[name] for name, score in row.exercises.items() if score.awaiting_mark]
        for reason in row.attention + waiting:
            students[tuple(reason.items())][row.id] = row
    return [_Group(dict(reason), members) for reason, members in students.items()]


def _score_cells(row: Row) -> Markup:
    """These are most of a large class's page, so they are built without the template."""
    if row.status != "graded" and not row.score:
        return Markup("<td>–</td>" * len(row.exercises))
    return Markup("".join(map(_score_cell, row.exercises.values())))


def _score_cell(cell: Score) -> str:
    if cell.awaiting_mark:
        return "<td>…</td>"
    shown = f"{number(cell.score or 0)}{'*' if cell.by_hand else ''}"
    return f"<td>{shown}</td>" if cell.outcome == "passed" else f'<td class="lost">{shown}</td>'
