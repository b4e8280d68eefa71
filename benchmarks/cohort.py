"""A generated class, and the check that a tool found in it what the generator put there."""

import re
from pathlib import Path

import click

from benchmarks.contestants import Findings
from benchmarks.workloads import PERCEPTRON, Workload

_DRAWS = re.compile(rb"plt\.show\(\)|sns\.scatterplot")


class Cohort:
    def __init__(self, parent: Path, count: int, workload: Workload = PERCEPTRON) -> None:
        self.folder = parent / f"class-of-{count}"
        self._losses = workload.write_class(self.folder, count)
        self.submissions = sorted(self.folder.iterdir())

    def confirm(self, tool: str, findings: Findings, sample: list[Path] | None = None) -> None:
        """Tools that each agree with the generator agree with each other."""
        faults = []
        for path in sample or self.submissions:
            found, expected = findings.get(path.stem), sorted(self._losses[path.stem])
            if found is None:
                faults.append(f"{path.stem} has no result")
            elif found["lost"] is not None and sorted(found["lost"]) != expected:
                faults.append(f"{path.stem} lost {sorted(found['lost'])}, not {expected}")
            elif found["has_plot"] != has_plot(path):
                faults.append(f"{path.stem} has {'a stray' if found['has_plot'] else 'no'} plot")
        if faults:
            raise click.ClickException(
                f"{tool} disagrees with the generator on {len(faults)} submissions, "
                "so no figure counts:\n" + "\n".join(faults[:10])
            )


def has_plot(submission: Path) -> bool:
    return submission.is_file() and bool(_DRAWS.search(submission.read_bytes()))
