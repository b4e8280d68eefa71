"""Grader beside its rivals, on one assignment, in interleaved rounds."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path
from statistics import median

import click

from benchmarks.cohort import Cohort, has_plot
from benchmarks.course import Course
from benchmarks.figures import print_table, ratios, spread
from benchmarks.rivals import FLOOR, NBCLIENT, Rival, Team
from benchmarks.workloads import Workload


class Comparison(ExitStack):
    """`sample` is how many submissions each of a rival's processes takes in a round."""

    def __init__(
        self, workload: Workload, folder: Path, counts: Sequence[int], sample: int, jobs: int
    ) -> None:
        super().__init__()
        self._workload, self._folder, self._sample, self._jobs = workload, folder, sample, jobs
        self._cohorts = [Cohort(folder, count, workload) for count in sorted(set(counts))[::-1]]
        self._largest = self._cohorts[0]
        self._unused_course = Course.new(folder, workload)
        self._rates: dict[Cohort | Rival, list[float]] = defaultdict(list)
        self._reruns: list[float] = []
        self._teams: dict[Rival, Team] = {}

    def warm_up(self, rivals: list[Rival]) -> None:
        """Bytecode, font caches and the rivals' own start-up are not counted."""
        few = Cohort(self._folder / "few", 4, self._workload)
        self._unused_course.copy().grade(few.folder, self._jobs)
        first = max(few.submissions, key=has_plot)
        for rival in rivals:
            team = Team(rival, self._workload, self._folder, self._jobs)
            self._teams[rival] = self.enter_context(team)
            team.run([[first]] * self._jobs)

    def play_round(self, number: int) -> None:
        """Who goes first changes from round to round."""
        turns: list[Cohort | Rival] = [self._largest, *self._teams, *self._cohorts[1:]]
        for turn in turns[:: -1 if number % 2 else 1]:
            rate = self._grade(turn) if isinstance(turn, Cohort) else self._race(turn, number)
            self._rates[turn].append(rate)
            where = f"{self._workload.name}, round {number + 1}"
            click.echo(f"{where}: {_title(turn)}: {rate:.2f} a second", err=True)

    def report(self) -> None:
        rates = self._rates
        rows = [
            [_title(each), spread(rates[each]), *[""] * len(self._cohorts)]
            for each in self._cohorts
        ]
        rows += [
            [rival.title, spread(rates[rival]), *self._against(rival)] for rival in self._teams
        ]
        against = (f"Grader on {len(each.submissions)}, against it" for each in self._cohorts)
        print_table([self._workload.name, "Submissions a second", *against], rows)
        firsts = [len(self._largest.submissions) / rate for rate in rates[self._largest]]
        click.echo(
            f"\nThe others took {self._sample * self._jobs} submissions a round. "
            f"The unchanged rerun took {spread(self._reruns, ' s')} and the first run "
            f"{spread(firsts, ' s')}: {spread(ratios(firsts, self._reruns), '×')} as fast."
        )

    def summary(self) -> list[str]:
        """Against the fastest rival that grades, or else against the one that only runs them."""
        graders = [rival for rival in self._teams if rival not in (NBCLIENT, FLOOR)] or [NBCLIENT]
        fastest = max(graders, key=lambda rival: median(self._rates[rival]))
        return [self._workload.name, fastest.title, *self._against(fastest)]

    def _against(self, rival: Rival) -> list[str]:
        rates = self._rates
        return [spread(ratios(rates[each], rates[rival]), "×") for each in self._cohorts]

    def _grade(self, cohort: Cohort) -> float:
        course = self._unused_course.copy()
        seconds = course.grade(cohort.folder, self._jobs)
        cohort.confirm("Grader", course.findings())
        if cohort is self._largest:
            self._reruns.append(course.grade(cohort.folder, self._jobs))
            cohort.confirm("Grader's rerun", course.findings())
        return len(cohort.submissions) / seconds

    def _race(self, rival: Rival, number: int) -> float:
        """Each round takes the next submissions of the class. The quick floor takes more."""
        whole = self._largest.submissions
        size = self._sample * (8 if rival is FLOOR else 1)
        waiting = islice(cycle(whole), number * size * self._jobs, None)
        # A share is no longer than the class, so that no submission is in it twice.
        shares = [list(islice(waiting, min(size, len(whole)))) for _ in range(self._jobs)]
        rate, findings = self._teams[rival].run(shares)
        self._largest.confirm(rival.title, findings, [path for share in shares for path in share])
        return rate


def _title(turn: Cohort | Rival) -> str:
    return turn.title if isinstance(turn, Rival) else f"Grader, {len(turn.submissions)} students"
