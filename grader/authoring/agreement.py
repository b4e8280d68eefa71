"""Whether the student's checker gives the results that the grader gives."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from grader.authoring.release import Release
from grader.intake.submission import Submission
from grader.results import Result


def checker_faults(release: Release, solution: Submission, result: Result) -> list[str]:
    """The checker has no sandbox, so this is for staff's own code only."""
    with tempfile.TemporaryDirectory() as folder:
        for name, data in {release.checker_name: release.checker, **solution.files}.items():
            Path(folder, name).write_bytes(data)
        done = subprocess.run(
            [sys.executable, release.checker_name, *solution.files, "--json", "--lang=en"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
    if done.returncode or not done.stdout:
        return [f"It did not run: {(done.stdout + done.stderr).strip()[-600:]}"]
    local = json.loads(done.stdout.splitlines()[-1])["exercises"]
    faults = []
    for name, exercise in result.public_only().exercises.items():
        checks = local[name]["checks"]
        if [each["outcome"] for each in checks] != [each.outcome for each in exercise.checks]:
            reason = next((each["reason"] for each in checks if each["reason"]), "")
            faults.append(
                f"exercise {name!r} comes out differently. Public tests have only data/, "
                f"the modules that they import and the tables that they name. {reason}"
            )
    return faults
