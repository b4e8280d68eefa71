"""The course's totals, and their page and sheet."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import Literal, TypeAlias

from markupsafe import Markup

from grader.assignment import Category
from grader.messages import Text, pick, say
from grader.reports.html import document, number, printable, render
from grader.reports.overview import class_script
from grader.sheets import write_csv

Standing: TypeAlias = Literal[
    "graded", "missing", "not_due", "ungraded", "grader_error", "held", "unmarked", "file_waiting"
]
_WHY_UNKNOWN: dict[Standing, str] = {
    "ungraded": "totals.ungraded",
    "grader_error": "totals.grader_error",
    "held": "totals.held",
    "unmarked": "totals.unmarked",
    "file_waiting": "totals.file_waiting",
}


@dataclass
class TermScore:
    """What one assignment brings to one student's total."""

    standing: Standing
    score: float | None
    """After any penalty. None if it is not known or not yet due."""
    max_score: float
    late_days_used: int = 0
    is_dropped: bool = False

    @property
    def is_unknown(self) -> bool:
        return self.standing in _WHY_UNKNOWN


@dataclass
class StudentTotal:
    id: str
    name: str
    late_days_left: int
    scores: dict[str, TermScore] = field(default_factory=dict)
    categories: list[float | None] = field(default_factory=list)
    percent: float | None = None
    """Of the scores that are known. So are the categories' percentages."""

    @property
    def is_complete(self) -> bool:
        return not any(each.is_unknown for each in self.scores.values())


@dataclass
class CourseTotals:
    late_days: int
    categories: list[Category]
    language: str
    """That of most assignments."""
    max_scores: dict[str, float] = field(default_factory=dict)
    """Of the assignments that count, in the order of their deadlines."""
    left_out: list[Text] = field(default_factory=list)
    """Why each of the others does not."""
    students: list[StudentTotal] = field(default_factory=list)

    def unknown(self) -> list[tuple[Text, list[str]]]:
        """Each reason why grades are not known, with the students whom it concerns."""
        students = defaultdict(list)
        for total in self.students:
            for name, each in total.scores.items():
                if each.is_unknown:
                    students[name, _WHY_UNKNOWN[each.standing]].append(total.id)
        return [(say(why, assignment=name), who) for (name, why), who in sorted(students.items())]


def totals_page(totals: CourseTotals, language: str) -> str:
    title = pick(say("totals.title"), language)
    return document(totals_body(totals, language), title, language, class_script())


def totals_body(
    totals: CourseTotals,
    language: str,
    link: Callable[[str], str] | None = None,
    *,
    is_whole: bool = True,
) -> Markup:
    """`link` gives a student's address. Part of a class gets no figures, sorting or search."""
    known = [
        each.percent for each in totals.students if each.is_complete and each.percent is not None
    ]
    averages = (fmean(known), median(known)) if known else None
    values = {"totals": totals, "averages": averages, "link": link, "is_whole": is_whole}
    return render("totals.html", language, **values)


def totals_csv(totals: CourseTotals, language: str) -> bytes:
    """Whatever is not known is an empty cell, and so are that student's percentages."""
    categories = [f"{pick(each.title, language)} %" for each in totals.categories]
    heading = ["id", "name", "total", *categories, "total_so_far", *totals.max_scores]
    rows: list[list[object]] = [[*heading, "dropped", "unknown", "late_days_left"]]
    for total in totals.students:
        scores = total.scores.items()
        final = [each if total.is_complete else None for each in (total.percent, *total.categories)]
        figures = [*final, total.percent, *(each.score for _, each in scores)]
        rows.append(
            [
                total.id,
                printable(total.name),
                *(None if each is None else number(each) for each in figures),
                " ".join(name for name, each in scores if each.is_dropped),
                " ".join(f"{name}:{each.standing}" for name, each in scores if each.is_unknown),
                total.late_days_left if totals.late_days else None,
            ]
        )
    return write_csv(rows)
