"""Read a whole nbgrader course: its source notebooks, their due dates, and its students."""

import csv
import io
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from grader.errors import InputError
from grader.master.model import question_id
from grader.master.nbgrader import CONFIG_FILE, read_settings
from grader.master.source import as_mapping

_STUDENT_COLUMNS = {
    "id": "id",
    "first_name": "first name",
    "last_name": "last name",
    "email": "email",
}


class NbgraderCourse:
    def __init__(self, root: Path) -> None:
        self._root, config = root, root / CONFIG_FILE
        self._settings = read_settings(config.read_bytes() if config.is_file() else None)
        source = root / str(self._settings.get("CourseDirectory.source_directory", "source"))
        self.notebooks = sorted(source.glob("[!.]*/[!.]*.ipynb"))
        if not self.notebooks:
            raise InputError(
                f"{root} is no nbgrader course, since it has no source/ASSIGNMENT/NOTEBOOK.ipynb. "
                "For a folder of pytest tests, say which files students write with --student."
            )
        self._due = {str(row.get("name")): row.get("duedate") for row in self._rows("assignment")}
        self._students = [row for row in self._rows("student") if row.get("id")]

    def name_for(self, notebook: Path) -> str:
        """An assignment here is one notebook, so one that had several becomes several."""
        is_alone = sum(each.parent == notebook.parent for each in self.notebooks) == 1
        return question_id(notebook.parent.name + ("" if is_alone else f"-{notebook.stem}"))

    def deadline_for(self, notebook: Path) -> str:
        """As a section of the spec. nbgrader keeps its times in UTC."""
        if not (text := self._due.get(notebook.parent.name)):
            return ""
        try:
            due = datetime.fromisoformat(str(text).removesuffix("UTC").strip())
        except ValueError:
            raise InputError(f"{notebook}: its due date is {text!r}. Give it in UTC.") from None
        due = due.astimezone(UTC) if due.tzinfo else due
        return f'\n[deadline]\nat = {due:%Y-%m-%dT%H:%M:%S}\ntimezone = "UTC"\n'

    def roster(self) -> bytes | None:
        """Its students, as CSV."""
        rows = ([row.get(key) or "" for key in _STUDENT_COLUMNS] for row in self._students)
        text = io.StringIO()
        csv.writer(text).writerows([_STUDENT_COLUMNS.values(), *rows])
        return text.getvalue().encode() if self._students else None

    def _rows(self, table: str) -> list[dict[str, Any]]:
        """From its gradebook. Before version 0.7, they could be listed in its settings."""
        listed = self._settings.get(f"CourseDirectory.db_{table}s")
        rows = list(map(as_mapping, listed)) if isinstance(listed, list) else []
        if not (file := self._root / "gradebook.db").is_file():
            return rows
        try:
            address = f"{file.resolve().as_uri()}?mode=ro"
            with closing(sqlite3.connect(address, uri=True)) as database:
                database.row_factory = sqlite3.Row
                return [*map(dict, database.execute(f"SELECT * FROM {table}"))] or rows
        except sqlite3.Error as error:
            raise InputError(
                f"{file} is not nbgrader's gradebook ({error}). Move it away to import without it."
            ) from None
