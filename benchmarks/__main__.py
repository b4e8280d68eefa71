"""python -m benchmarks"""

import click

from benchmarks.compare import Comparison
from benchmarks.course import scratch_folder
from benchmarks.figures import print_machine, print_table
from benchmarks.growth import measure_growth
from benchmarks.rivals import rivals_for
from benchmarks.waits import WAITS, Waits
from benchmarks.workloads import WORKLOADS

POSITIVE = click.IntRange(1)

jobs_option = click.option("--jobs", type=POSITIVE, default=2, help="Processes, for every tool.")
rounds_option = click.option("--rounds", type=POSITIVE, default=3, help="Times to measure.")


@click.group(invoke_without_command=True, context_settings={"show_default": True})
@click.option(
    "--only",
    "names",
    type=click.Choice(list(WORKLOADS)),
    multiple=True,
    default=list(WORKLOADS),
    help="An assignment to time. It may be repeated.",
)
@click.option(
    "--count",
    "counts",
    type=click.IntRange(4),
    multiple=True,
    default=[300, 30],
    help="A class size. It may be repeated.",
)
@click.option(
    "--sample",
    type=POSITIVE,
    show_default="8, or 4 of the slow notebooks",
    help="Submissions for each of a rival's processes in a round.",
)
@rounds_option
@jobs_option
@click.option("--peers/--no-peers", default=True, help="Install and time Otter and nbgrader.")
@click.pass_context
def main(
    context: click.Context,
    names: tuple[str, ...],
    counts: tuple[int, ...],
    sample: int | None,
    rounds: int,
    jobs: int,
    peers: bool,
) -> None:
    """With no command, time Grader against its rivals on each assignment."""
    if context.invoked_subcommand:
        return
    print_machine(jobs)
    summaries = []
    for workload in (WORKLOADS[name] for name in names):
        with (
            scratch_folder() as folder,
            Comparison(workload, folder, counts, sample or workload.sample, jobs) as comparison,
        ):
            comparison.warm_up(rivals_for(workload, peers))
            for number in range(rounds):
                comparison.play_round(number)
            comparison.report()
            summaries.append(comparison.summary())
    sizes = (f"{count} students" for count in sorted(set(counts), reverse=True))
    print_table(["Assignment", "Grader, against", *sizes], summaries)
    click.echo(
        "\nEach figure is the median, and then the least and the most. Every grade of every "
        "exercise, and every plot, agreed with the generator. Grader is timed from a cold start to "
        "finished pages; the others once warm, on a sample."
    )


@main.command()
@click.argument("names", nargs=-1, type=click.Choice(list(WAITS)))
@click.option("--count", type=click.IntRange(8), default=3000, help="The large class's size.")
@rounds_option
@jobs_option
def waits(names: tuple[str, ...], count: int, rounds: int, jobs: int) -> None:
    """Time what users wait for: all of it, or only what is named."""
    print_machine(jobs)
    rows: list[tuple[str, str, str]] = []
    with scratch_folder() as folder:
        measures = Waits(folder, rounds, count, jobs)
        measures.warm_up()
        try:
            for name in names or WAITS:
                click.echo(f"Measuring: {name}", err=True)
                rows += WAITS[name](measures)
        finally:  # What was measured before a failure is still worth having.
            print_table(["Wait", "Input", "Median (least to most)"], rows)


@main.command()
@click.option("--count", type=click.IntRange(8), default=300, help="Class size.")
@jobs_option
def growth(count: int, jobs: int) -> None:
    """Time and memory for a class, and for one ten times as large."""
    print_machine(jobs)
    with scratch_folder() as folder:
        measure_growth(folder, count, jobs)


if __name__ == "__main__":
    main()
