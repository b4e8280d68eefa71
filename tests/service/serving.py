"""A real service on loopback, for a tiny course with a hidden test and a written answer."""

import csv
import io
import os
import subprocess
import time
from contextlib import closing, contextmanager

import httpx

from tests import classes
from tests.support import GRADER

SPEC = """
[[exercise]]
id = "why"
title = { ko = "이유", en = "Why" }
points = 5
defines = ["why"]
manual = true
rubric = [{ text = "Names the rule", points = 3 }, { text = "Gives an example", points = 2 }]

[deadline]
at = 2999-03-15T23:59:00
timezone = "Asia/Seoul"
penalty_percent_per_day = 10

[limits]
statement_seconds = 20
"""
HIDDEN = '''
import pytest


@pytest.mark.exercise("double")
def test_secretly(student):
    """Large numbers double too."""
    assert student.double(7351) == 14702
'''
RIGHT = classes.TEN + "why = 'Because <b>twice</b> is two times.'\n"
PUBLICLY_RIGHT = RIGHT.replace("2 * x", "2 + x")
STUDENTS = [f"s{number:02}" for number in range(1, 25)]


def make_course(root):
    classes.make_course(root, SPEC)
    roster = "id,name\n" + "".join(f"{each},학생 {each}\n" for each in STUDENTS)
    return classes.write(
        root,
        {
            "assignments/sums/test_hidden.py": HIDDEN,
            "roster.csv": roster,
        },
    )


def invite(course, *arguments):
    printed = classes.do(course, "invite", *arguments)
    return {row["id"]: row["token"] for row in csv.DictReader(io.StringIO(printed))}


def until(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < give_up, "It never happened."
        time.sleep(0.05)
    return found


class Served:
    def __init__(self, course, tokens, process, url):
        self.course, self.tokens, self.process, self.url = course, tokens, process, url
        self.http = httpx.Client(base_url=url, timeout=60, trust_env=False)

    def ask(self, who, method, path, headers=None, **options):
        bearer = {"Authorization": f"Bearer {self.tokens[who]}"} if who else {}
        return self.http.request(method, path, headers=bearer | (headers or {}), **options)

    def get(self, who, path):
        return self.ask(who, "GET", path)

    def staff(self, action, **fields):
        return self.ask("Ann", "POST", f"/staff/sums/{action}", data=fields)

    def upload(self, who, content, name="hw.py"):
        path = "/api/assignments/sums/submissions"
        return self.ask(who, "POST", path, files={"file": (name, content)})

    def hand_in(self, who, content, name="hw.py"):
        answer = self.upload(who, content, name)
        assert answer.status_code == 202, answer.text
        return answer.json()["id"]

    def status(self, who, submission):
        return self.get(who, f"/api/submissions/{submission}").json()

    def result(self, who, submission):
        return until(lambda: (got := self.status(who, submission))["state"] == "done" and got)

    def grades(self):
        path = "/staff/sums/export/results.json"
        answer = until(lambda: (got := self.get("Ann", path)).status_code == 200 and got)
        return {each["id"]: each for each in answer.json()["students"]}

    def link(self, who):
        return f"{self.url}/join#{self.tokens[who]}"


@contextmanager
def released(service):
    service.staff("release", released="yes")
    try:
        yield
    finally:
        service.staff("release", released="no")


@contextmanager
def serving(course, tokens=None, *options):
    """Its scratch folders go to `scratch` in the course, and its errors to `service.log`."""
    tokens = tokens or invite(course, "roster.csv", "--staff", "Ann", "--staff", "Bo")
    (course / "scratch").mkdir(exist_ok=True)
    with (
        (course / "service.log").open("a") as log,
        subprocess.Popen(
            [GRADER, "serve", "--port", "0", "--jobs", "1", "--max-upload", "1", *options],
            cwd=course,
            env=os.environ | {"TMPDIR": str(course / "scratch")},
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
        ) as process,
    ):
        try:
            greeting = process.stdout.readline()
            assert greeting.startswith("Serving on http://127.0.0.1:"), greeting
            served = Served(course, tokens, process, greeting.split()[-1])
            with closing(served.http):
                yield served
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()
    assert "Traceback" not in (course / "service.log").read_text()
