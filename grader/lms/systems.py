"""How Canvas, Moodle and Blackboard name the files in a download.

Each reader takes the entries that are its own and returns their students, then the rest.
"""

import re
from collections import defaultdict
from contextlib import suppress
from datetime import datetime
from itertools import takewhile
from typing import TypeAlias

from grader.files import NotText, decode
from grader.intake.submission import CODE_NAME, COPY_MARK, Unreadable, clean_name
from grader.lms.files import ListedFile, Submitter, Upload

Sorted: TypeAlias = tuple[list[Submitter], list[ListedFile]]

MOODLE = re.compile(
    r"(?P<folder>(?P<name>.*?)_(?P<id>\d+)_assignsubmission_(?P<plugin>[a-z]+)_?)(?P<file>.*)"
)
BLACKBOARD = re.compile(
    r"(?P<who>.+?_.+?)_attempt_(?P<time>\d{4}(?:-\d\d){5})(?:_(?P<file>.+)|\.txt)"
)
RECEIPT = re.compile(r"[^:\n]+: *(?P<name>.*) \((?P<username>[^()\s]+)\)")
MAX_RECEIPT_BYTES = 100_000
CANVAS = re.compile(
    r"(?:(?P<late_anon>LATE_)?anon_(?P<anon>[A-Za-z0-9]+)"
    r"|(?P<name>[^A-Z\s.]*?)(?P<late>_LATE|_late)?_(?P<id>\d+))"
    r"_(?:(?P<attachment>[1-9]\d*)_(?P<file>.+)|(?P<typed>(?:text|link)\.html))"
)


def lms_students(entries: list[ListedFile]) -> Sorted:
    students = []
    for read in (_moodle, _blackboard, _canvas):
        found, entries = read(entries)
        students += found
    return students, entries


def _matching(
    pattern: re.Pattern[str], entries: list[ListedFile]
) -> tuple[list[tuple[re.Match[str], ListedFile]], list[ListedFile]]:
    matches = [(pattern.fullmatch(clean_name(entry.steps[0])), entry) for entry in entries]
    return [(m, entry) for m, entry in matches if m], [entry for m, entry in matches if not m]


def _moodle(entries: list[ListedFile]) -> Sorted:
    matches, rest = _matching(MOODLE, entries)
    students: dict[str, Submitter] = {}
    for match, entry in matches:
        number = match["id"]
        student = students.setdefault(
            number, Submitter(number, match["name"], [Upload()], "moodle", number)
        )
        if match["plugin"] == "file" or not student.moodle_folder:
            student.moodle_folder = match["folder"]
        student.sources.append(match[0])
        is_named = match["file"] or entry.is_loose
        student.attempts[0].entries.append(
            entry.renamed(match["file"] or match[0]) if is_named else entry.inner()
        )
    return list(students.values()), rest


def _blackboard(entries: list[ListedFile]) -> Sorted:
    matches, rest = _matching(BLACKBOARD, entries)
    uploads: dict[str, dict[str, list[ListedFile]]] = defaultdict(lambda: defaultdict(list))
    receipts: dict[str, dict[str, ListedFile]] = defaultdict(dict)
    sources = defaultdict(list)
    for match, entry in matches:
        sources[match["who"]].append(match[0])
        if match["file"]:
            uploads[match["who"]][match["time"]].append(entry.renamed(match["file"]))
        else:
            receipts[match["who"]][match["time"]] = entry

    # The title and the username may both hold underscores. A receipt settles where they meet.
    signed = {who: _signature(who, [*receipts[who].values()]) for who in sources}
    words = zip(*(who.split("_")[:-1] for who in sources), strict=False)
    title = "".join(f"{each[0]}_" for each in takewhile(lambda each: len(set(each)) == 1, words))
    title = next((who.removesuffix(user) for who, (_, user) in signed.items() if user), title)
    students = []
    for who, (name, username) in signed.items():
        username = username or (
            who.removeprefix(title) if who.startswith(title) else who.rpartition("_")[2]
        )
        attempts = [
            Upload(uploads[who].get(time) or [receipts[who][time]], _time(time))
            for time in sorted({*uploads[who], *receipts[who]})
        ]
        students.append(
            Submitter(username, name, attempts, "blackboard", username, sources=sources[who])
        )
    return students, rest


def _signature(who: str, receipts: list[ListedFile]) -> tuple[str, str]:
    """The name and username in a receipt's first line, `Name: Minsu Kim (mkim)`."""
    for receipt in receipts:
        if receipt.read and receipt.size < MAX_RECEIPT_BYTES:
            with suppress(Unreadable, NotText):
                match = RECEIPT.match(decode(receipt.read())[:500])
                if match and who.endswith("_" + match["username"]):
                    return clean_name(match["name"]), match["username"]
    return "", ""


def _time(stamp: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.strptime(stamp, "%Y-%m-%d-%H-%M-%S")
    return None


def _canvas(entries: list[ListedFile]) -> Sorted:
    matches, rest = _matching(CANVAS, entries)
    uploads = defaultdict(list)
    for match, entry in sorted(matches, key=lambda pair: int(pair[0]["attachment"] or 0)):
        uploads[match["id"] or match["anon"]].append((match, entry))
    if not _is_canvas([[match for match, _ in each] for each in uploads.values()], rest):
        return [], entries
    students = []
    for user, files in uploads.items():
        name = files[0][0]["name"] or ""
        sources = [match[0] for match, _ in files]
        students.append(Submitter(user, name, _attempts(files), "canvas", user, sources=sources))
    return students, rest


def _is_canvas(users: list[list[re.Match[str]]], rest: list[ListedFile]) -> bool:
    """People name files much as Canvas does: `hw_1_20260001_kim.py` is not from user 1."""
    names = [{match["name"] or "anon" for match in matches} for matches in users]
    if any(len(each) > 1 for each in names) or all(min(each).isdigit() for each in names):
        return False
    if len(set().union(*names)) == 1:  # Perhaps the assignment's name, then, and no student's.
        for matches in users:
            files = {_unmarked(match["file"] or "") for match in matches}
            is_short = len(matches[0]["id"] or "anon") < 3
            code = [file for file in files if file.endswith((".ipynb", ".py", ".zip"))]
            notebooks = [file for file in code if file.endswith(".ipynb")]
            if (is_short and len(code) > 1) or len(notebooks) > 2:
                return False
    others = {entry.steps[0] for entry in rest if CODE_NAME.search(entry.path)}
    return len(users) >= len(others)


def _attempts(files: list[tuple[re.Match[str], ListedFile]]) -> list[Upload]:
    """A file uploaded again, as `hw.py` or `hw-1.py`, replaces the first in a new attempt."""
    attempts = []
    current: dict[str, list[ListedFile]] = defaultdict(list)
    attachments: dict[str, str] = {}
    late = False
    for match, entry in files:
        name = match["file"] or match["typed"]
        key = _unmarked(name) if _unmarked(name) in current else name
        if attachments.get(key, match["attachment"]) != match["attachment"]:
            attempts.append(Upload([e for each in current.values() for e in each], late=late))
            del current[key]
        attachments[key] = match["attachment"]
        current[key].append(entry.renamed(name))
        late = late or bool(match["late"] or match["late_anon"])
    return [*attempts, Upload([e for each in current.values() for e in each], late=late)]


def _unmarked(name: str) -> str:
    return re.sub(rf"{COPY_MARK}(?=\.\w+$)", "", name)
