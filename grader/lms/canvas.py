"""Canvas: a flat zip named by user and attachment number, and the gradebook's CSV export.

    kimminsu_4821_993012_hw.ipynb
    kimminsu_LATE_4821_993013_hw-1.ipynb

There are no times, but a later upload has a higher attachment number. The user's number is the
sheet's `ID` column, and a grade column is headed like `Perceptron (1234)`.
"""

import re

from grader.gradebook.people import name_key
from grader.intake.submission import CODE_NAME, COPY_MARK
from grader.lms.model import (
    LMS,
    ListedFile,
    NamedFiles,
    PeopleSheet,
    Submitter,
    Upload,
    columns_headed,
)

IDENTITY_HEADINGS = ("student", "lastname", "firstname", "id", "sisuserid", "sisloginid", "section")


class Canvas(LMS):
    name = "canvas"
    # With anonymous grading, the name is `anon`, LATE comes first, and the owner has letters too.
    file_name = re.compile(
        r"(?:(?P<anon>(?P<late_anon>LATE_)?anon)|(?P<name>[^A-Z\s.]*?)(?P<late>_LATE|_late)?)"
        r"_(?P<owner>(?(anon)[A-Za-z0-9]+|\d+))"
        r"_(?:(?P<attachment>[1-9]\d*)_(?P<file>.+)|(?P<typed>(?:text|link)\.html))"
    )
    heading_end = re.compile(r"\((?P<number>\d+)\)$")
    account_headings = ("id",)
    unassigned_cell = "N/A"

    def submitters(self, by_owner: dict[str, NamedFiles]) -> list[Submitter]:
        found = []
        for user, files in by_owner.items():
            files.sort(key=lambda pair: int(pair[0]["attachment"] or 0))
            name, last_attachment = files[0][0]["name"] or "", files[-1][0]["attachment"] or "0"
            revision = int(last_attachment[:18])  # SQLite's integers hold no more digits.
            found.append(Submitter(user, name, [_attempt(files)], self, revision))
        return found

    def is_download(self, by_owner: dict[str, NamedFiles], others: list[ListedFile]) -> bool:
        """People name files much as Canvas does: `hw_1_20260001_kim.py` is not from user 1."""
        names = [{match["name"] or "anon" for match, _ in files} for files in by_owner.values()]
        if any(len(own) > 1 for own in names) or all(min(own).isdigit() for own in names):
            return False
        # A name that every file starts with may be the assignment's, and no student's.
        if len(set().union(*names)) == 1 and any(map(_looks_like_class, by_owner.values())):
            return False
        other_works = {file.steps[0] for file in others if CODE_NAME.search(file.path)}
        return len(by_owner) >= len(other_works)

    def recognises(self, header: list[str]) -> bool:
        """A registrar's list may have ID and Section too, so those two are not enough."""
        keys = set(map(name_key, header))
        has_names = "student" in keys or {"LastName", "FirstName"} <= set(header)
        has_sis_ids = bool(keys & {"sisuserid", "sisloginid"})
        return "id" in keys and (has_sis_ids or (has_names and "section" in keys))

    def maximums(self, sheet: PeopleSheet, column: int) -> list[str]:
        """They are in a row without ids, near the top, whose label may be translated."""
        if sheet.lms is not self:
            return []
        labelled = [row for row in sheet.rows if name_key(row.cell(0)) == "pointspossible"]
        numeric = [row for row in sheet.rows[:3] if row.cell(column)[:1].isdecimal()]
        points = next((row.cell(column) for row in labelled + numeric if not row.ids), "")
        return [points] * len(sheet.rows)

    def upload_columns(self, sheet: PeopleSheet, column: int) -> set[int]:
        """Canvas takes every cell, even a blank, so other columns would undo newer marks."""
        last = max(columns_headed(sheet.header, *IDENTITY_HEADINGS))
        headings = enumerate(sheet.header[: last + 1])
        return {column, *(each for each, text in headings if not self.heading_end.search(text))}


def _looks_like_class(files: NamedFiles) -> bool:
    """One user has many notebooks, or several works and a number as short as a homework's."""
    names = {_without_copy_mark(match["file"] or "") for match, _ in files}
    works = sum(name.endswith((".ipynb", ".py", ".zip")) for name in names)
    has_short_number = not files[0][0]["anon"] and len(files[0][0]["owner"]) < 3
    return (has_short_number and works > 1) or sum(name.endswith(".ipynb") for name in names) > 2


def _attempt(files: NamedFiles) -> Upload:
    """A download holds only each student's current attempt."""
    return Upload(
        [file.renamed(match["file"] or match["typed"]) for match, file in files],
        late=any(match["late"] or match["late_anon"] for match, _ in files),
    )


def _without_copy_mark(name: str) -> str:
    return re.sub(rf"{COPY_MARK}(?=\.\w+$)", "", name)
