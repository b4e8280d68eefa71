"""`grader grade`: check the options, run the class, and print its progress and summary."""

import os
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from statistics import fmean, median
from typing import TYPE_CHECKING

import click

from grader.assignment import Assignment, Spec, load_assignment
from grader.classroom import Download, GradeOptions, Graders, RunSummary, grade_class
from grader.cli.gradebook import count_or_list, in_ci, language_option, usable_cores
from grader.errors import InputError
from grader.messages import pick

if TYPE_CHECKING:
    from rich.progress import Progress

SECONDS_BETWEEN_LINES = 5


class Display(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self._last_line = time.monotonic()

    def waiting(self) -> None:
        click.echo("Waiting for another run that is writing to the same folder...", err=True)

    def advance(self, done: int, total: int) -> None:
        if sys.stderr.isatty():
            self._bar.update(self._bar.task_ids[0], completed=done, total=total)
        elif time.monotonic() - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = time.monotonic()
            click.echo(f"{done} of {total} done", err=True)

    @cached_property
    def _bar(self) -> "Progress":
        """Made at first use, since a run with nothing to grade would mostly be importing rich."""
        from rich import progress
        from rich.console import Console

        bar = progress.Progress(
            "Grading",
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=5,
        )
        bar.add_task("")
        return self.enter_context(bar)


def below(outcome: RunSummary, min_score: float | None) -> list[str]:
    """Who fails the gate."""
    scored = ((row.id, row.score) for row in outcome.rows if row.score is not None)
    return [student for student, score in scored if min_score and score < min_score]


def summarise(spec: Spec, outcome: RunSummary, min_score: float | None) -> Iterator[str]:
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


@click.command()
@click.argument("assignment")
@click.argument("path", required=False)
@click.option("--out", required=True, metavar="DIR", help="The folder for the pages and grades.")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="By default, one for each core.")
@language_option
@click.option("--roster", type=Path, metavar="FILE", help="The class list, as CSV or xlsx.")
@click.option("--pattern", help="Where the id is in a file's name, such as 'hw1_{id}_{name}'.")
@click.option("--min-score", type=float, metavar="N", help="Exit with 1 if anyone scores less.")
@click.option("--scheduler", metavar="ADDRESS", help="Grade on this Dask scheduler's workers.")
@click.option("--wait", type=click.IntRange(0), metavar="SECONDS", help="For a worker to join it.")
@click.option("--tls-ca-file", type=Path, metavar="FILE", help="The cluster's authority.")
@click.option("--tls-cert", type=Path, metavar="FILE", help="Your certificate for the cluster.")
@click.option("--tls-key", type=Path, metavar="FILE", help="That certificate's key.")
def grade_command(
    assignment: str,
    path: str | None,
    out: str,
    jobs: int | None,
    language: str | None,
    roster: Path | None,
    pattern: str | None,
    min_score: float | None,
    scheduler: str | None,
    wait: int | None,
    **tls: Path | None,
) -> None:
    """Grade a folder, an LMS zip or one file. With no PATH, everyone in the gradebook.

    Only work that has changed, or whose tests have, is run again.
    """
    loaded = load_assignment(Path.cwd(), assignment)
    spec = loaded.spec
    if "" in (path, out):  # An unset shell variable, which Path would take for this folder.
        raise InputError("PATH or --out is empty. Name a folder.")
    if path is None and (roster or pattern):
        raise InputError("--roster and --pattern apply to files. Name a folder, a zip or a file.")
    if min_score is not None and not 0 <= min_score <= spec.max_score:
        raise InputError(f"Give --min-score a number from 0 to {spec.max_score:g}.")
    if scheduler is None and (wait is not None or any(tls.values())):
        raise InputError("--wait and the TLS options apply to a cluster. Add --scheduler ADDRESS.")
    cluster = None if scheduler is None else _cluster(loaded, scheduler, wait, tls)
    # Not every shell expands the ~ in `make grade SUBMISSIONS=~/class.zip`.
    # Path.expanduser would raise for a file named ~draft.
    path, out = map(os.path.expanduser, (path or "", out))
    download = Download(Path(path), roster, pattern) if path else None
    language = language or spec.language
    job = GradeOptions(
        loaded, download, Path(out).resolve(), language, jobs or usable_cores(), cluster
    )
    with _stopping_cleanly(), Display() as display:
        outcome = grade_class(job, display)
    lines = list(summarise(spec, outcome, min_score))
    add_to_job_summary(loaded.name, lines)
    click.echo("\n".join([*lines, f"Open {Path(out) / 'index.html'}"]))
    if below(outcome, min_score) or any(row.score is None for row in outcome.rows):
        raise SystemExit(1)


def _cluster(
    assignment: Assignment, address: str, wait: int | None, tls: dict[str, Path | None]
) -> AbstractContextManager[Graders]:
    try:
        from grader.grading.cluster import Cluster, Tls
    except ModuleNotFoundError:
        raise InputError("--scheduler needs Dask. Install the grader's `cluster` extra.") from None
    files = Tls(tls["tls_ca_file"], tls["tls_cert"], tls["tls_key"])
    return Cluster(assignment, address, files, lambda line: click.echo(line, err=True), wait)


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """SIGTERM unwinds as Ctrl-C does, and either exits with the shell's usual status."""

    def interrupt(number: int, _: object) -> None:
        raise KeyboardInterrupt(number)

    previous = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    except KeyboardInterrupt as stop:
        click.echo("Stopped. Run the same command again to carry on from here.", err=True)
        raise SystemExit(128 + next(iter(stop.args), signal.SIGINT)) from None
    finally:
        signal.signal(signal.SIGTERM, previous)
