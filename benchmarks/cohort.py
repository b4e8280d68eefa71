"""A generated class, and the check that a tool found in it what the generator put there."""

from pathlib import Path

import click

from benchmarks.contestants import Findings
from benchmarks.coursework import write_class


class Cohort:
    def __init__(self, parent: Path, count: int) -> None:
        self.folder = parent / f"class-of-{count}"
        self._losses = write_class(self.folder, count)
        self.notebooks = sorted(self.folder.iterdir())

    def confirm(self, tool: str, findings: Findings, notebooks: list[Path] | None = None) -> None:
        """Tools that each agree with the generator agree with each other."""
        faults = []
        for path in notebooks or self.notebooks:
            found, expected = findings.get(path.stem), sorted(self._losses[path.stem])
            if found is None:
                faults.append(f"{path.stem} has no result")
            elif found["lost"] is not None and sorted(found["lost"]) != expected:
                faults.append(f"{path.stem} lost {sorted(found['lost'])}, not {expected}")
            elif found["has_plot"] != (b"plt.show()" in path.read_bytes()):
                faults.append(f"{path.stem} has {'a stray' if found['has_plot'] else 'no'} plot")
        if faults:
            raise click.ClickException(
                f"{tool} disagrees with the generator on {len(faults)} notebooks, "
                "so no figure counts:\n" + "\n".join(faults[:10])
            )
