"""A new `pytest` for each student, with the tests beside their code. No sandbox and no pages."""

import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

from benchmarks.contestants import Findings, serve


def hand_in(students: list[Path]) -> None:
    for student in students:
        shutil.rmtree(student.name, ignore_errors=True)
        shutil.copytree("given", student.name)
        shutil.copytree(student, student.name, dirs_exist_ok=True)


def run(students: list[Path]) -> Findings:
    findings: Findings = {}
    for student in students:
        command = [sys.executable, "-m", "pytest", "-q", "--junitxml=report.xml"]
        # Other plugins that happen to be installed would only slow it down.
        command.append("--disable-plugin-autoload")
        subprocess.run(command, cwd=student.name, capture_output=True, check=False)
        tests = ElementTree.parse(Path(student.name, "report.xml")).iter("testcase")
        failed = {test.attrib["classname"] for test in tests if len(test)}
        lost = [name.rpartition(".Test")[2].lower() for name in failed]
        findings[student.name] = {"lost": lost, "has_plot": False}
    return findings


if __name__ == "__main__":
    serve(run, hand_in)
