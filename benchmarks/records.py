"""Time what a large course asks of its gradebook: the upgrade from format 1, and then the totals.

python -m benchmarks.records [--count 300 --count 3000] [--assignments 12]

Nothing is graded. Each student has one small attempt, a made-up result and a mark for each
assignment, so a real gradebook has as many rows and more bytes.
"""

import csv
import os
import re
import sqlite3
import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path

import click
from msgspec.msgpack import encode

from benchmarks.course import GRADER, environment, scratch_folder
from benchmarks.figures import print_machine, print_table
from benchmarks.workloads import REPOSITORY
from grader.assignment import load_assignment
from grader.gradebook.attempts import HashedSubmission
from grader.gradebook.fingerprint import Fingerprint, sha256
from grader.intake.submission import Submission
from grader.results import ExerciseResult, Result

FORMAT_1 = REPOSITORY / "tests/gradebook/format_1.sql"
FIRST_DEADLINE = datetime(2020, 3, 1, tzinfo=UTC)
EXERCISES = [f"e{number}" for number in range(8)]
RULES = """
late_days = 3
category = [{ title = "All", assignments = ["*"], weight = 1, drop_lowest = 1 }]
"""


def write_course(root: Path, students: int, assignments: int) -> None:
    """With its gradebook as version 0.1 would have left it."""
    (root / "assignments").mkdir(parents=True)
    (root / "assignments/course.toml").write_text(RULES, "utf-8")
    accounts = count(1)
    with closing(sqlite3.connect(root / "gradebook.db")) as database, database:
        database.executescript(re.sub(r"(?ms)^INSERT .*?\);$", "", FORMAT_1.read_text("utf-8")))

        def insert(table: str, *row: object) -> int | None:
            statement = f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})"
            return database.execute(statement, row).lastrowid

        for week in range(assignments):
            name, due = f"week{week}", FIRST_DEADLINE + timedelta(weeks=week)
            _write_spec(root / "assignments" / name, due)
            tests = Fingerprint(load_assignment(root, name)).tests
            for number in range(students):
                id, own = str(30_000_000 + number), next(accounts)
                insert("accounts", 2 * own, name, "id", id, id, f"Student {number}")
                account = insert("accounts", 2 * own + 1, name, "blackboard", id, id, "")
                time = (due + timedelta(hours=5 if own % 7 == 0 else -5)).isoformat()
                work = HashedSubmission(Submission(id, {"hw.py": f"# {own}".encode()}))
                about = work.checksum, time, False, time, 0, work.details
                attempt = insert("attempts", None, f"{own:032x}", account, *about)
                insert("contents", work.work, work.submission.files["hw.py"])
                insert("files", attempt, 0, "hw.py", work.work)
                tested = ExerciseResult(own % 11, 10, "failed")
                result = Result(id, "graded", dict.fromkeys(EXERCISES, tested))
                stored = sha256(encode(result)), encode(result.outline()), encode(result)
                insert("results", account, work.checksum, tests, "", "graded", *stored)
                insert("marks", None, account, "e0", 7, "Nearly.", "ta", time, work.checksum, "")


def _write_spec(folder: Path, due: datetime) -> None:
    exercises = "".join(f'[[exercise]]\nid = "{each}"\npoints = 10\n' for each in EXERCISES)
    deadline = f'at = {due:%Y-%m-%dT%H:%M:%S}\ntimezone = "UTC"\npenalty_percent_per_day = 10\n'
    folder.mkdir()
    spec = f'title = "{folder.name}"\n{exercises}[deadline]\n{deadline}'
    (folder / "assignment.toml").write_text(spec, "utf-8")


def cost(root: Path, *arguments: str) -> list[str]:
    """A command's CPU seconds and peak megabytes."""
    command = [str(GRADER), *arguments]
    process = subprocess.Popen(command, cwd=root, env=environment(), stdout=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    if process.returncode:
        raise click.ClickException(f"grader {arguments[0]} failed.")
    return [f"{usage.ru_utime + usage.ru_stime:.2f}", f"{usage.ru_maxrss * 1024 / 1e6:.0f}"]


@click.command()
@click.option("--count", "counts", type=click.IntRange(1), multiple=True, default=[300, 3000])
@click.option("--assignments", type=click.IntRange(1), default=12)
def main(counts: tuple[int, ...], assignments: int) -> None:
    print_machine(1)
    rows = []
    for students in counts:
        with scratch_folder() as root:
            write_course(root, students, assignments)
            upgrade, totals = cost(root, "people"), cost(root, "totals", "--out", "out")
            with (root / "out/totals.csv").open(encoding="utf-8-sig") as sheet:
                if sum(bool(row["total"]) for row in csv.DictReader(sheet)) != students:
                    raise click.ClickException("Some students have no total.")
        rows.append([str(students), *upgrade, *totals])
    print_table(["Students", "Upgrade, CPU s", "Peak MB", "Totals, CPU s", "Peak MB"], rows)


if __name__ == "__main__":
    main()
