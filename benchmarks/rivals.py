"""Install the peers, and keep a team of long-lived processes for each contestant."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import click

from benchmarks.contestants import Findings
from benchmarks.course import environment, timed
from benchmarks.workloads import PERCEPTRON, REPOSITORY, Workload

_SHARED = (
    "ipykernel",
    "nbclient",
    "numpy",
    "matplotlib",
    "pandas",
    "seaborn",
    "scikit-learn",
    "torch",
)


@dataclass(frozen=True)
class Rival:
    title: str
    module: str
    requirement: str = ""
    """Set for a peer, which has an environment of its own."""

    def python(self) -> Path:
        """Installs it if need be."""
        if not self.requirement:
            return Path(sys.executable)
        venv = REPOSITORY / "build" / "peers" / self.requirement.partition("==")[0]
        python, stamp = venv / "bin" / "python", venv / "installed.txt"
        wanted = [self.requirement, *(f"{name}=={version(name)}" for name in _SHARED)]
        record = "\n".join([sys.version, *wanted])
        if not stamp.exists() or stamp.read_text("utf-8") != record:
            click.echo(f"Installing {self.requirement} (once)...", err=True)
            timed(sys.executable, "-m", "venv", "--clear", venv, cwd=REPOSITORY)
            pip = (python, "-m", "pip")
            timed(*pip, "install", "--compile", "-c", "constraints.txt", *wanted, cwd=REPOSITORY)
            # Every new kernel would import the debugger, which grading never uses.
            timed(*pip, "uninstall", "--yes", "debugpy", cwd=REPOSITORY)
            stamp.write_text(record, "utf-8")
        return python


PEERS = [
    Rival("otter-grader 7.0.0", "otter_grader", "otter-grader==7.0.0"),
    Rival("nbgrader 0.9.6", "nbgrader_course", "nbgrader==0.9.6"),
]
NBCLIENT = Rival("stock nbclient", "stock_nbclient")
FLOOR = Rival("the floor: plain exec", "floor")
PYTEST = Rival("plain pytest", "plain_pytest")


def rivals_for(workload: Workload, with_peers: bool) -> list[Rival]:
    if workload.is_suite:
        return [PYTEST]
    return [*(PEERS if with_peers else []), NBCLIENT, *([FLOOR] if workload is PERCEPTRON else [])]


def jupyter_environment(python: Path, home: Path) -> dict[str, str]:
    """None of the user's kernels or start-up files."""
    folders = ("JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    own = {name: str(home / name.lower()) for name in folders}
    path = os.pathsep.join([str(python.parent), *os.get_exec_path()])
    return environment() | own | {"PATH": path, "PYTHONPATH": str(REPOSITORY)}


class Team(ExitStack):
    def __init__(self, rival: Rival, workload: Workload, parent: Path, jobs: int) -> None:
        super().__init__()
        self._rival, self._source = rival, workload.source
        self._members = [self._start(parent / f"{rival.module}-{job}") for job in range(jobs)]

    def run(self, shares: list[list[Path]]) -> tuple[float, Findings]:
        """Notebooks a second. Each process has its own clock, so none waits for the last."""
        for (process, _), share in zip(self._members, shares, strict=True):
            print(json.dumps(list(map(str, share))), file=process.stdin, flush=True)
        rate = 0.0
        findings: Findings = {}
        for (process, log), share in zip(self._members, shares, strict=True):
            assert process.stdout
            if not (line := process.stdout.readline()):
                raise click.ClickException(f"{self._rival.title} failed:\n{log.read_text('utf-8')}")
            seconds, found = json.loads(line)
            rate += len(share) / seconds
            findings |= found
        return rate, findings

    def _start(self, home: Path) -> tuple["subprocess.Popen[str]", Path]:
        home.mkdir()
        if self._source:
            for folder in (home, home / "given"):  # Kernels look for the data where they start.
                shutil.copytree(self._source.parent, folder, dirs_exist_ok=True)
        python, log = self._rival.python(), home / "log.txt"
        process = subprocess.Popen(
            [python, "-m", f"benchmarks.contestants.{self._rival.module}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.enter_context(log.open("wb")),
            text=True,
            cwd=home,
            env=jupyter_environment(python, home),
        )
        return self.enter_context(process), log
