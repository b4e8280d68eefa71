"""Blackboard: a flat zip with every attempt's files and receipt, and a Grade Center sheet.

    Week 1_mkim_attempt_2026-03-02-09-00-00_hw.ipynb
    Week 1_mkim_attempt_2026-03-02-09-00-00.txt

A grade column is headed like `Week 1 [Total Pts: 20 Score] |664617`. One that is displayed as a
`Percentage` is downloaded in percent, whatever its points.
"""

import re
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from itertools import takewhile

from grader.files import NotText, decode
from grader.intake.submission import Unreadable, clean_name
from grader.lms.model import LMS, NamedFiles, PeopleSheet, Submitter, Upload

RECEIPT = re.compile(r"[^:\n]+: *(?P<name>.*) \((?P<username>[^()\s]+)\)")
MAX_RECEIPT_BYTES = 100_000


class Blackboard(LMS):
    name = "blackboard"
    # The owner is the assignment's title and the username together.
    file_name = re.compile(
        r"(?P<owner>.+?_.+?)_attempt_(?P<time>\d{4}(?:-\d\d){5})(?:_(?P<file>.+)|\.txt)"
    )
    heading_end = re.compile(r"(?:\[(?P<points>[^\[\]]*)\])?\s*\|\s*(?P<number>\d+)$")
    account_headings = ("username", "사용자명", "사용자이름")
    uses_logins = True

    def submitters(self, by_owner: dict[str, NamedFiles]) -> list[Submitter]:
        # The title and the username may both hold underscores. A receipt shows where they meet.
        # Without one, the title is taken to be the words that all the owners start with.
        receipts = {owner: _read_receipt(files) for owner, files in by_owner.items()}
        words = zip(*(owner.split("_")[:-1] for owner in by_owner), strict=False)
        shared = takewhile(lambda column: len(set(column)) == 1, words)
        titles = (owner.removesuffix(user) for owner, (_, user) in receipts.items() if user)
        title = next(titles, "".join(f"{column[0]}_" for column in shared))
        found = []
        for owner, (name, user) in receipts.items():
            rest = owner[len(title) :] if owner.startswith(title) else owner.rpartition("_")[2]
            user = user or rest
            found.append(Submitter(user, name, _attempts(by_owner[owner]), self))
        return found

    def maximums(self, sheet: PeopleSheet, column: int) -> list[str]:
        end = self.heading_end.search(sheet.header[column])
        about = (end and end["points"]) or ""
        if re.search("percent|백분율", about, re.IGNORECASE):
            return ["100"] * len(sheet.rows)
        points = re.search(r"\d+(?:[.,]\d+)*", about)
        return [points[0]] * len(sheet.rows) if points else []


def _read_receipt(files: NamedFiles) -> tuple[str, str]:
    """The name and username in a receipt's first line, `Name: Minsu Kim (mkim)`."""
    for match, file in files:
        if not match["file"] and file.read and file.size < MAX_RECEIPT_BYTES:
            with suppress(Unreadable, NotText):
                line = RECEIPT.match(decode(file.read())[:500])
                if line and match["owner"].endswith("_" + line["username"]):
                    return clean_name(line["name"]), line["username"]
    return "", ""


def _attempts(files: NamedFiles) -> list[Upload]:
    """An attempt with no files holds its receipt, where any text that was typed in is."""
    receipts = {match["time"]: [file] for match, file in files if not match["file"]}
    uploads = defaultdict(list)
    for match, file in files:
        if match["file"]:
            uploads[match["time"]].append(file.renamed(match["file"]))
    return [Upload(own, _time(stamp)) for stamp, own in sorted((receipts | uploads).items())]


def _time(stamp: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.strptime(stamp, "%Y-%m-%d-%H-%M-%S")
    return None
