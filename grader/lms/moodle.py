"""Moodle: a folder for each participant, a grading worksheet, and a zip of feedback.

    Minsu Kim_5176644_assignsubmission_file/hw.ipynb

The number is a participant's for this one assignment. Where teams hand in, the name and the number
are the team's, in the zip of feedback too. Before Moodle 4.1 the folder's name ends with `_`, and
with folders turned off the file's name follows that. There are no times.
"""

import re

from grader.errors import InputError
from grader.intake.submission import safe_id
from grader.lms.model import LMS, NamedFiles, PeopleSheet, Submitter, Upload, columns_headed
from grader.messages import say


class Moodle(LMS):
    name = "moodle"
    file_name = re.compile(
        r"(?P<folder>(?P<name>.*?)_(?P<owner>\d+)_assignsubmission_(?P<plugin>[a-z]+)_?)"
        r"(?P<file>.*)"
    )
    account_headings = ("identifier", "식별자")
    team_headings = ("group", "모둠", "그룹")
    sheet_is_for_one_assignment = True
    allows_extra_credit = False

    def submitters(self, by_owner: dict[str, NamedFiles]) -> list[Submitter]:
        return [self._submitter(number, files) for number, files in by_owner.items()]

    def _submitter(self, number: str, files: NamedFiles) -> Submitter:
        submitter = Submitter(number, files[0][0]["name"], [upload := Upload()], self)
        for match, file in files:
            if match["plugin"] == "file" or not submitter.feedback_folder:
                submitter.feedback_folder = match["folder"]
            is_in_folder = not (match["file"] or file.is_loose)
            upload.files.append(
                file.inner() if is_in_folder else file.renamed(match["file"] or match[0])
            )
        return submitter

    def account(self, cell: str) -> str:
        """The cell reads "Participant 5176644", in the TA's language."""
        return re.sub(r"^\D+(?=\d+$)", "", cell)

    def maximums(self, sheet: PeopleSheet, column: int) -> list[str]:
        if sheet.lms is self and columns_headed(sheet.header, "scale", "척도"):
            raise InputError(say("sheets.scale", path=sheet.file.path))
        columns = columns_headed(sheet.header, "maximumgrade", "최대성적")
        return [row.cell(columns[0]) for row in sheet.rows] if columns else []

    def feedback_path(self, account: str, name: str, folder: str | None) -> str:
        # Moodle takes what follows the first underscore for the participant's number.
        name = safe_id(name).replace("_", " ")
        folder = folder or f"{name}_{safe_id(account)}_assignsubmission_file_"
        return f"{folder}/feedback.html"
