"""The real service on loopback: one student at a quiet hour, then a class at its deadline.

Run it as `python -m benchmarks.service`. The clients share the machine with the service.
"""

import csv
import io
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from itertools import cycle
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import click

from benchmarks.coursework import Losses, write_class

REPOSITORY = Path(__file__).parent.parent
GRADER = [sys.executable, "-m", "grader"]
ASSIGNMENT = "perceptron"
QUIET_UPLOADS = 20
PATIENCE_SECONDS = 300


@dataclass
class Client:
    address: str
    token: str

    def ask(self, path: str, file: Path | None = None) -> bytes:
        headers, body = {"Authorization": f"Bearer {self.token}"}, None
        if file:
            headers["Content-Type"] = "multipart/form-data; boundary=edge"
            head = f'--edge\r\nContent-Disposition: form-data; name="file"; filename="{file.name}"'
            body = head.encode() + b"\r\n\r\n" + file.read_bytes() + b"\r\n--edge--\r\n"
        with closing(HTTPConnection(self.address, timeout=PATIENCE_SECONDS)) as connection:
            connection.request("POST" if file else "GET", path, body, headers)
            answer = connection.getresponse()
            if answer.status not in (200, 202):
                raise click.ClickException(f"{path} was refused: {answer.read().decode()}")
            return answer.read()

    def hand_in(self, file: Path, pause: float, longest_pause: float) -> "Trip":
        """Upload, then ask ever less often until the result is there, as the page does."""
        sent = time.monotonic()
        submission = json.loads(self.ask(f"/api/assignments/{ASSIGNMENT}/submissions", file))["id"]
        accepted = time.monotonic()
        while json.loads(self.ask(f"/api/submissions/{submission}"))["state"] != "done":
            if time.monotonic() - sent > PATIENCE_SECONDS:
                raise click.ClickException(f"{file.name} was never graded.")
            time.sleep(pause)
            pause = min(pause * 1.3, longest_pause)
        self.ask(f"/submissions/{submission}")
        return Trip(sent, accepted, time.monotonic())


@dataclass
class Trip:
    sent: float
    accepted: float
    shown: float


@click.command()
@click.option("--students", type=click.IntRange(1), default=500, show_default=True)
@click.option("--seconds", type=click.FloatRange(0), default=10, show_default=True)
def main(students: int, seconds: float) -> None:
    """Exits with 1 if an upload is refused, lost or wrongly graded."""
    with TemporaryDirectory() as temporary:
        course = Path(temporary)
        for folder in (f"assignments/{ASSIGNMENT}", f"solutions/{ASSIGNMENT}"):
            shutil.copytree(REPOSITORY / folder, course / folder)
        losses = write_class(course / "work", QUIET_UPLOADS + students)
        files = sorted((course / "work").iterdir())
        with _serving(course, list(losses)) as clients:
            quiet = [clients[f.stem].hand_in(f, 0.01, 0.01) for f in files[:QUIET_UPLOADS]]
            _tell("Idle, upload to result page", [each.shown - each.sent for each in quiet])
            _rush(clients, files[QUIET_UPLOADS:], seconds)
            results = _await_grades(clients["staff"])
        _check(json.loads(results)["students"], losses)


@contextmanager
def _serving(course: Path, students: list[str]) -> Iterator[dict[str, Client]]:
    (course / "roster.csv").write_text("\n".join(["id", *students]), "utf-8")
    invite = [*GRADER, "invite", "roster.csv", "--staff", "staff"]
    links = csv.DictReader(io.StringIO(subprocess.check_output(invite, cwd=course, text=True)))
    serve = [*GRADER, "serve", "--port", "0"]
    with subprocess.Popen(serve, cwd=course, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            if not (address := process.stdout.readline().strip().partition("//")[2]):
                raise click.ClickException("The service did not start.")
            yield {row["id"]: Client(address, row["token"]) for row in links}
        finally:
            process.terminate()


def _rush(clients: dict[str, Client], files: list[Path], seconds: float) -> None:
    start = time.monotonic()

    def student(position: int, file: Path) -> Trip:
        time.sleep(max(0, start + seconds * position / len(files) - time.monotonic()))
        return clients[file.stem].hand_in(file, 0.1, 3)

    with ThreadPoolExecutor(len(files) + 2) as threads:
        futures = [threads.submit(student, *each) for each in enumerate(files)]
        own = ["/", f"/assignments/{ASSIGNMENT}"]
        pages = threads.submit(_browse, clients[files[0].stem], own, 0.1, futures)
        overview = threads.submit(_browse, clients["staff"], [f"/staff/{ASSIGNMENT}"], 2, futures)
    trips = [each.result() for each in futures]
    last_accepted = max(each.accepted for each in trips) - start
    click.echo(f"Rush: {len(trips)} uploads accepted in {last_accepted:.1f} s, none refused")
    _tell("  upload to receipt", [each.accepted - each.sent for each in trips])
    _tell("  a student's pages", pages.result())
    _tell("  the class page", overview.result())
    last_shown = max(each.shown for each in trips) - start
    click.echo(f"  everyone had their result {last_shown:.1f} s after the first upload")


def _await_grades(staff: Client) -> bytes:
    """Hidden tests wait until no student does."""
    start = time.monotonic()
    while b'class="pending' in staff.ask(f"/staff/{ASSIGNMENT}"):
        if time.monotonic() - start > PATIENCE_SECONDS:
            raise click.ClickException("Some work was never graded in full.")
        time.sleep(1)
    click.echo(f"  staff had every grade {time.monotonic() - start:.1f} s after that")
    return staff.ask(f"/staff/{ASSIGNMENT}/export/results.json")


def _browse(
    client: Client, paths: list[str], pause: float, rush: list[Future[Trip]]
) -> list[float]:
    times = []
    for path in cycle(paths):
        asked = time.monotonic()
        client.ask(path)
        times.append(time.monotonic() - asked)
        if all(each.done() for each in rush):
            break
        time.sleep(pause)
    return times


def _check(students: list[dict[str, Any]], expected: Losses) -> None:
    found = {
        student["id"]: {id for id, e in student["exercises"].items() if e["outcome"] != "passed"}
        for student in students
    }
    if wrong := [student for student in expected if found.get(student) != expected[student]]:
        raise click.ClickException(f"Lost or wrongly graded: {', '.join(wrong)}")
    click.echo(f"All {len(expected)} grades are right.")


def _tell(what: str, seconds: list[float]) -> None:
    click.echo(f"{what}: median {median(seconds):.3f} s, longest {max(seconds):.3f} s")


if __name__ == "__main__":
    main()
