"""Grader beside its peers, stock nbclient and the floor, on one class in interleaved rounds."""

from collections import defaultdict
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import click

from benchmarks.cohort import Cohort
from benchmarks.course import Course
from benchmarks.figures import print_table, ratios, spread
from benchmarks.rivals import FLOOR, Rival, Team


class Comparison(ExitStack):
    """`sample` is how many notebooks each of a rival's processes takes in a round."""

    def __init__(self, folder: Path, count: int, sample: int, jobs: int) -> None:
        super().__init__()
        self._folder, self._sample, self._jobs = folder, sample, jobs
        self._whole, self._part = Cohort(folder, count), Cohort(folder, max(1, count // 3))
        self._rates: dict[Cohort | Rival, list[float]] = defaultdict(list)
        self._reruns: list[float] = []
        self._teams: dict[Rival, Team] = {}

    def warm_up(self, rivals: list[Rival]) -> None:
        """Bytecode, font caches and the rivals' own start-up are not counted."""
        few = Cohort(self._folder, 4)
        Course.new(self._folder).grade(few.folder, self._jobs)
        with_plot = next(path for path in few.notebooks if b"plt" in path.read_bytes())
        for rival in rivals:
            self._teams[rival] = self.enter_context(Team(rival, self._folder, self._jobs))
            self._teams[rival].run([[with_plot]] * self._jobs)

    def play_round(self, number: int) -> None:
        """Who goes first changes from round to round."""
        turns: list[Cohort | Rival] = [self._whole, *self._teams, self._part]
        for turn in turns[:: -1 if number % 2 else 1]:
            rate = self._grade(turn) if isinstance(turn, Cohort) else self._race(turn, number)
            self._rates[turn].append(rate)
            click.echo(f"Round {number + 1}: {_title(turn)}: {rate:.2f} a second", err=True)

    def report(self) -> None:
        rates, whole, part = self._rates, self._whole, self._part
        rows = [[_title(each), spread(rates[each]), "", ""] for each in (whole, part)]
        for rival in self._teams:
            times = (spread(ratios(rates[each], rates[rival]), "×") for each in (whole, part))
            rows.append([rival.title, spread(rates[rival]), *times])
        against = (f"Grader on {len(each.notebooks)}, against it" for each in (whole, part))
        print_table(["Median (least to most)", "Notebooks a second", *against], rows)
        click.echo()
        if peers := [rival for rival in self._teams if rival.requirement]:
            faster = max(peers, key=lambda peer: median(rates[peer]))
            times_faster = spread(ratios(rates[whole], rates[faster]), "×")
            click.echo(f"Against the faster peer, {faster.title}: {times_faster}.")
        firsts = [len(whole.notebooks) / rate for rate in rates[whole]]
        click.echo(
            f"The unchanged rerun took {spread(self._reruns, ' s')} and the first run "
            f"{spread(firsts, ' s')}: {spread(ratios(firsts, self._reruns), '×')} as fast."
        )
        click.echo(
            "Every grade of every exercise, and every plot, agreed with the generator. Grader is "
            "timed from a cold start to finished pages; the others once warm, on a sample."
        )

    def _grade(self, cohort: Cohort) -> float:
        course = Course.new(self._folder)
        seconds = course.grade(cohort.folder, self._jobs)
        cohort.confirm("Grader", course.findings())
        if cohort is self._whole:
            self._reruns.append(course.grade(cohort.folder, self._jobs))
            cohort.confirm("Grader's rerun", course.findings())
        return len(cohort.notebooks) / seconds

    def _race(self, rival: Rival, number: int) -> float:
        """Each round takes the next notebooks of the class. The quick floor takes more."""
        size = self._sample * (8 if rival is FLOOR else 1)
        notebooks = islice(cycle(self._whole.notebooks), number * size * self._jobs, None)
        # A share is no longer than the class, so that no notebook is in it twice.
        size = min(size, len(self._whole.notebooks))
        shares = [list(islice(notebooks, size)) for _ in range(self._jobs)]
        rate, findings = self._teams[rival].run(shares)
        self._whole.confirm(rival.title, findings, [path for share in shares for path in share])
        return rate


def _title(turn: Cohort | Rival) -> str:
    return turn.title if isinstance(turn, Rival) else f"Grader, {len(turn.notebooks)} notebooks"
