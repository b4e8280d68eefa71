"""Print measurements, with their spread and the machine that gave them."""

import os
import platform
from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import median

import click


def spread(values: Sequence[float], unit: str = "") -> str:
    """The median, then the least and the most."""
    middle = f"{_short(median(values))}{unit}"
    if len(values) == 1:
        return middle
    return f"{middle} ({_short(min(values))} to {_short(max(values))})"


def ratios(these: Sequence[float], those: Sequence[float]) -> list[float]:
    """Round by round, so that a slow minute touches both sides."""
    return [this / that for this, that in zip(these, those, strict=True)]


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As Markdown, for the docs."""
    lines = [header, ["---"] * len(header), *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    click.echo()
    for line in lines:
        click.echo(f"| {' | '.join(map(str.ljust, line, widths))} |")


def print_machine(jobs: int) -> None:
    models = (
        line.partition(":")[2].strip()
        for line in Path("/proc/cpuinfo").read_text("utf-8").splitlines()
        if line.startswith("model name")
    )
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    click.echo(
        f"{next(models, platform.machine())}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory:.0f} GiB, Linux {platform.release()}, Python {platform.python_version()}. "
        f"{jobs} processes. Load before the run: {os.getloadavg()[0]:.1f}."
    )


def _short(value: float) -> str:
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
