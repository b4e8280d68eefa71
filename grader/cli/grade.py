"""`grader grade`: check the options, run the class, and print its progress and summary."""

import gc
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from statistics import fmean, median
from typing import TYPE_CHECKING, Any

import click

from grader.assignment import Spec, load_assignment
from grader.classroom import GradeOptions, RunSummary, grade_class
from grader.cli.gradebook import author, count_or_list, in_ci, language_option, usable_cores
from grader.errors import InputError
from grader.messages import pick, say
from grader.reports.overview import class_scores

if TYPE_CHECKING:
    from grader.grading.pool import Executor

SECONDS_BETWEEN_LINES = 5
OBJECTS_BETWEEN_COLLECTIONS = 100_000
tell = partial(click.echo, err=True)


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
    """Bring a folder, an LMS zip or one file into the gradebook, and grade the class.

    Only work that has changed, or whose tests have, is run again.
    """
    loaded = load_assignment(Path.cwd(), assignment)
    spec = loaded.spec
    if "" in (path, out):  # An unset shell variable, which Path would take for this folder.
        raise InputError("PATH or --out is empty. Name a folder.")
    if path is None and (roster or pattern):
        raise InputError("--roster and --pattern apply to files. Name a folder, a zip or a file.")
    if min_score is not None and not 0 <= min_score <= spec.max_with_extra_credit:
        raise InputError(f"Give --min-score a number from 0 to {spec.max_with_extra_credit:g}.")
    if scheduler is None and (wait is not None or any(tls.values())):
        raise InputError("--wait and the TLS options apply to a cluster. Add --scheduler ADDRESS.")
    cluster = None if scheduler is None else _cluster(scheduler, wait, tls)
    # Not every shell expands the ~ in `make grade SUBMISSIONS=~/class.zip`.
    # Path.expanduser would raise for a file named ~draft.
    work = Path(os.path.expanduser(path)) if path else None  # noqa: PTH111
    folder = Path(os.path.expanduser(out))  # noqa: PTH111

    def executor() -> "Executor":
        from grader.grading.pool import Pool  # An unchanged rerun never needs it.

        return cluster or Pool(jobs or usable_cores(), [folder, *filter(None, [work])])

    # By default, the collector searches a large class's grades again and again as they pile up.
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    with _stopping_cleanly(), _progress() as progress:
        options = GradeOptions(
            work,
            folder.resolve(),
            language or spec.language,
            roster,
            pattern,
            author(),
            executor,
            tell,
            progress,
        )
        summary = grade_class(loaded, options)
    # The pages cover the whole gradebook, but the exit status is about what the command was given.
    given = summary.imported.works.keys() | summary.imported.listed
    scores = {each.id: each.score for each in summary.grades if not work or each.id in given}
    below = [id for id, score in scores.items() if score is not None and score < (min_score or 0)]
    lines = list(_summary_lines(spec, summary))
    if below:
        lines.append(count_or_list(f"Below {min_score:g}", sorted(below)))
    if is_unjudged := bool(min_score and not scores):
        lines.append("Nobody in these files has a score, so --min-score is not met.")
    if job_summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        with Path(job_summary).open("a", encoding="utf-8") as file:
            file.write(f"### {loaded.name}\n\n" + "".join(f"- {line}\n" for line in lines) + "\n")
    click.echo("\n".join([*lines, f"Open {folder / 'index.html'}"]))
    if below or is_unjudged or None in scores.values():
        raise SystemExit(1)


def _cluster(address: str, wait: int | None, tls: dict[str, Path | None]) -> "Executor":
    try:
        from grader.grading.cluster import Cluster, Tls
    except ModuleNotFoundError:
        raise InputError("--scheduler needs Dask. Install the grader's `cluster` extra.") from None
    return Cluster(address, Tls(tls["tls_ca_file"], tls["tls_cert"], tls["tls_key"]), tell, wait)


def _summary_lines(spec: Spec, summary: RunSummary) -> Iterator[str]:
    """In CI, where logs are widely read, it has counts and names nobody."""
    grades = summary.grades
    handed_in = sum(each.status != "not_submitted" for each in grades)
    graded_now = sum(each.id in summary.graded for each in grades)
    yield from (pick(say("gradebook.held", act=act), "en") for act in summary.held_imports)
    graded = [each for each in grades if each.status == "graded"]
    yield (
        f"{handed_in} submission{'s' * (handed_in != 1)}: "
        f"{graded_now} graded now, {handed_in - graded_now} unchanged."
    )
    scores = list(class_scores(grades).values())
    if scores and not in_ci():  # In a small class, an average is as good as someone's grade.
        yield f"Mean {fmean(scores):.1f}, median {median(scores):g}, out of {spec.max_score:g}."
        if any(each.awaiting_marks for each in graded):
            yield "These are provisional, since some answers await a mark."
    # A verdict can be the answer to an exercise, but whoever reads the log has the tests too.
    for table in summary.tables:
        if title := spec.tables[table.name].title:
            yield f"{pick(title, 'en')}: {pick(table.statement, 'en')}".replace("`", "")
    went_back = summary.imported.went_back
    remarks = {
        "Did not submit": [each.id for each in grades if each.status == "not_submitted"],
        "Files that match no one for certain; see `grader waiting`": [
            each.file for each in summary.waiting
        ],
        "No longer waiting, since the same work came in under a name": summary.imported.renamed,
        "Taken for a class; if the zip is one student's, undo and grade it alone in a folder": (
            summary.imported.may_be_one_students
        ),
        "Unreadable": [each.id for each in grades if each.status == "unreadable"],
        "Late": [each.id for each in grades if each.late],
        "Written answers to mark": [
            each.id for each in grades if each.awaiting_marks and not each.needs_newer_python
        ],
        "No total yet; grade again with a newer Python, or mark by hand": [
            each.id for each in grades if each.needs_newer_python
        ],
        "The attempt that counts is in the gradebook, not in these files": summary.superseded,
        "Back to earlier work; if this is an old download, grade the newest": went_back,
        **{f"Score changed, {why}": changes for why, changes in summary.changes.items()},
        "A mark by hand predates a resubmission": [
            each.id for each in grades if any(mark.stale for mark in each.marks.values())
        ],
        "The class page asks for a look at": [each.id for each in graded if each.reasons_to_look],
        "The grader failed, and the class page says why": [
            each.id for each in grades if each.status == "grader_error"
        ],
    }
    yield from (count_or_list(remark, sorted(who)) for remark, who in remarks.items() if who)
    untimed = sum(not (each.submitted_at or each.days_late) for each in graded)
    if untimed and spec.deadline and spec.deadline.penalty_percent_per_day:
        yield f"No time came with {untimed} of the submissions, so they had no late penalty."


@contextmanager
def _progress() -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal, and a line now and then in a log."""
    last_line = time.monotonic()

    @cache
    def bar(total: int) -> Any:
        return stack.enter_context(
            click.progressbar(length=total, label="Grading", show_pos=True, file=sys.stderr)
        )

    def show(done: int, total: int) -> None:
        nonlocal last_line
        if sys.stderr.isatty():
            bar(total).update(done - bar(total).pos)
        elif time.monotonic() - last_line >= SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            tell(f"{done} of {total} done")

    with ExitStack() as stack:
        yield show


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
