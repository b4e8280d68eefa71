"""`grader grade`: check the options, run the class and print its summary."""

import os
import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import click

from grader.assignment import Assignment, load_assignment
from grader.classroom.download import Download
from grader.classroom.run import Graders, Job, grade_class
from grader.classroom.summary import add_to_job_summary, below, summarise
from grader.cli.progress import Display
from grader.cli.shared import language_option, usable_cores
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
@click.option("--scheduler", metavar="ADDRESS", help="Grade on this Dask scheduler's workers.")
@click.option("--wait", type=click.IntRange(0), metavar="SECONDS", help="For a worker to join it.")
@click.option("--tls-ca-file", type=Path, metavar="FILE", help="The cluster's authority.")
@click.option("--tls-cert", type=Path, metavar="FILE", help="Your certificate for the cluster.")
@click.option("--tls-key", type=Path, metavar="FILE", help="That certificate's key.")
def command(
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
    job = Job(loaded, download, Path(out).resolve(), language, jobs or usable_cores(), cluster)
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
        from grader.cluster.address import Tls
        from grader.cluster.pool import Cluster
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
