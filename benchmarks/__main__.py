"""python -m benchmarks"""

import click

from benchmarks.compare import Comparison
from benchmarks.course import scratch_folder
from benchmarks.figures import print_machine, print_table
from benchmarks.growth import measure_growth
from benchmarks.rivals import FLOOR, NBCLIENT, PEERS
from benchmarks.waits import WAITS, Waits

POSITIVE = click.IntRange(1)

jobs_option = click.option("--jobs", type=POSITIVE, default=2, help="Processes, for every tool.")
rounds_option = click.option("--rounds", type=POSITIVE, default=3, help="Times to measure.")
count_option = click.option("--count", type=click.IntRange(8), default=300, help="Class size.")


@click.group(invoke_without_command=True, context_settings={"show_default": True})
@count_option
@click.option(
    "--sample",
    type=POSITIVE,
    default=2,
    help="Sets of four notebooks for each of a peer's processes in a round.",
)
@rounds_option
@jobs_option
@click.option("--peers/--no-peers", default=True, help="Install and time Otter and nbgrader.")
@click.pass_context
def main(
    context: click.Context, count: int, sample: int, rounds: int, jobs: int, peers: bool
) -> None:
    """With no command, time Grader against its peers, stock nbclient and the floor."""
    if context.invoked_subcommand:
        return
    print_machine(jobs)
    # Every four notebooks hold two plots and two mistakes, as the whole class does.
    with scratch_folder() as folder, Comparison(folder, count, 4 * sample, jobs) as comparison:
        comparison.warm_up([*(PEERS if peers else []), NBCLIENT, FLOOR])
        for number in range(rounds):
            comparison.play_round(number)
        comparison.report()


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
@count_option
@jobs_option
def growth(count: int, jobs: int) -> None:
    """Time and memory for a class, and for one ten times as large."""
    print_machine(jobs)
    with scratch_folder() as folder:
        measure_growth(folder, count, jobs)


if __name__ == "__main__":
    main()
