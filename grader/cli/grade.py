import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from grader.assignment import load_assignment
from grader.classroom.download import Download
from grader.classroom.run import Job, grade_class
from grader.classroom.summary import add_to_job_summary, below, summarise
from grader.cli.progress import Display
from grader.cli.shared import language_option, say_line
from grader.errors import InputError


@click.command()
@click.argument("assignment")
@click.argument("path", required=False)
@click.option("--out", required=True, metavar="DIR", help="The folder for the pages and grades.")
@click.option("--jobs", type=click.IntRange(1), metavar="N", help="By default, one for each core.")
@language_option
@click.option("--roster", type=Path, metavar="FILE", help="The class list, as CSV or xlsx.")
@click.option("--pattern", help="Where the id is in a file's name, such as 'hw1_{id}_{name}'.")
@click.option("--min-score", type=float, metavar="N", help="Exit with 1 if anyone scores less.")
def command(
    assignment: str,
    path: str | None,
    out: str,
    jobs: int | None,
    language: str | None,
    roster: Path | None,
    pattern: str | None,
    min_score: float | None,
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
    download = Download(Path(path), roster, pattern) if path else None
    job = Job(loaded, download, Path(out).resolve(), language or spec.language, jobs or _cores())
    with _stopping_cleanly(), Display() as display:
        outcome = grade_class(job, display)
    lines = list(summarise(spec, outcome, min_score))
    add_to_job_summary(loaded.name, lines)
    say_line("\n".join([*lines, f"Open {Path(out) / 'index.html'}"]))
    if below(outcome, min_score) or any(row.score is None for row in outcome.rows):
        raise SystemExit(1)


def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return usable or 1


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
