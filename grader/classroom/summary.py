"""The closing summary. In CI, where logs are widely read, it has counts and names nobody."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, median
from typing import TYPE_CHECKING

from grader.assignment import Spec
from grader.messages import pick

if TYPE_CHECKING:
    from grader.classroom.run import Outcome


def in_ci() -> bool:
    return any(
        os.environ.get(name, "").lower() not in ("", "0", "false")
        for name in ("CI", "GITHUB_ACTIONS", "GITHUB_STEP_SUMMARY")
    )


def count_or_list(remark: str, items: Sequence[str]) -> str:
    return f"{remark}: {len(items)}" if in_ci() else f"{remark} ({len(items)}): {', '.join(items)}"


def below(outcome: "Outcome", min_score: float | None) -> list[str]:
    """Who fails the gate."""
    scored = ((row.id, row.score) for row in outcome.rows if row.score is not None)
    return [student for student, score in scored if min_score and score < min_score]


def summarise(spec: Spec, outcome: "Outcome", min_score: float | None) -> Iterator[str]:
    rows = outcome.rows
    handed_in = outcome.graded + outcome.reused
    yield (
        f"{handed_in} submission{'s' * (handed_in != 1)}: "
        f"{outcome.graded} graded now, {outcome.reused} unchanged."
    )
    # In a small class, an average is as good as someone's grade.
    scores = [row.score for row in rows if row.status == "graded" and row.score is not None]
    if scores and not in_ci():
        yield f"Mean {fmean(scores):.1f}, median {median(scores):g}, out of {spec.max_score:g}."
    # A verdict can be the answer to an exercise, but whoever reads the log has the tests too.
    for table in outcome.tables:
        if title := spec.tables[table.name].title:
            yield f"{pick(title, 'en')}: {pick(table.statement, 'en')}".replace("`", "")

    changed = defaultdict(list)
    for each in outcome.changes:
        changed[f"Score changed, {each.why}"].append(
            f"{each.student} {each.before:g} -> {each.after:g}"
        )
    penalised = spec.deadline and spec.deadline.penalty_percent_per_day
    untimed = [row for row in rows if row.status == "graded" and not row.submitted_at]
    remarks = {
        "Did not submit": [row.id for row in rows if row.status == "not_submitted"],
        "Of those, export uses earlier work, which grading with no PATH shows, for": (
            outcome.only_in_gradebook
        ),
        "Files that match no one": [each.path for each in outcome.unmatched],
        "Unreadable": [row.id for row in rows if row.status == "unreadable"],
        "Late": [row.id for row in rows if row.late],
        "Written answers to mark": [
            row.id for row in rows if any(each.awaiting_mark for each in row.exercises.values())
        ],
        "The attempt that counts is in the gradebook, not in these files": outcome.from_gradebook,
        "Back to earlier work; if this is an old download, grade the newest": outcome.went_back,
        **changed,
        "A mark by hand predates a resubmission": outcome.stale_marks,
        "The class page asks for a look at": [
            row.id for row in rows if row.attention and row.status == "graded"
        ],
        "The grader failed, and the class page says why": [r.id for r in rows if r.score is None],
        f"Below {min_score or 0:g}": below(outcome, min_score),
    }
    yield from (count_or_list(remark, sorted(who)) for remark, who in remarks.items() if who)
    if penalised and untimed:
        yield f"No time came with {len(untimed)} of the submissions, so they had no late penalty."
    if outcome.elsewhere:
        yield f"{outcome.elsewhere} more in the gradebook were not in these files."


def add_to_job_summary(title: str, lines: Sequence[str]) -> None:
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(path).open("a", encoding="utf-8") as file:
            file.write(f"### {title}\n\n" + "".join(f"- {line}\n" for line in lines) + "\n")
