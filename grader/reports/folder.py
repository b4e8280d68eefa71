"""The output folder, filled one student at a time."""

from collections.abc import Sequence
from pathlib import Path

from grader.assignment import Assignment
from grader.files import write_atomically
from grader.messages import Text
from grader.reports.feedback import Pages, Reader
from grader.reports.formats import grades_csv, junit_xml, results_json
from grader.reports.names import page_name, short_hash
from grader.reports.overview import class_page
from grader.reports.rows import Row, row_of
from grader.reports.verdicts import TableVerdict
from grader.standing import Standing

_FOLDERS: dict[str, Reader] = {"feedback": "student", "staff": "staff"}


class ClassReport:
    """Writes each student's pages as they come, and holds on to their Row alone."""

    def __init__(self, assignment: Assignment, out: Path, language: str) -> None:
        self._assignment, self._out, self._language = assignment, out, language
        self._rows: dict[str, Row] = {}
        for folder in _FOLDERS:
            (out / folder).mkdir(parents=True, exist_ok=True)

    def add(self, standing: Standing) -> Row:
        """A student who handed in nothing has a row and no pages."""
        row = row_of(self._assignment.spec, standing)
        if row.status != "not_submitted":
            name = page_name(row.id)
            pages = Pages(self._assignment.spec, standing, self._language)
            for folder, reader in _FOLDERS.items():
                page = pages.page(reader, seal=short_hash(name), class_link="../index.html")
                write_atomically(self._out / folder / name, page.encode())
        self.keep(row)
        return row

    def keep(self, row: Row) -> None:
        """Take in a student whose pages from an earlier run still hold."""
        self._rows[row.id] = row

    def finish(self, tables: Sequence[TableVerdict] = (), unmatched: Sequence[Text] = ()) -> None:
        assignment, spec = self._assignment, self._assignment.spec
        rows = [row for _, row in sorted(self._rows.items())]
        index = class_page(spec, rows, self._language, tables, unmatched)
        write_atomically(self._out / "index.html", index.encode())
        write_atomically(self._out / "grades.csv", grades_csv(spec, rows))
        write_atomically(self._out / "junit.xml", junit_xml(assignment, rows))
        results = results_json(assignment, rows, tables, unmatched)
        write_atomically(self._out / "results.json", results)
        self._remove_pages_except({page_name(r.id) for r in rows if r.status != "not_submitted"})

    def _remove_pages_except(self, current: set[str]) -> None:
        for folder in _FOLDERS:
            for path in (self._out / folder).iterdir():
                if path.name not in current and _is_ours(path):
                    path.unlink(missing_ok=True)


def _is_ours(path: Path) -> bool:
    """A page's head is sealed with its file's name, so even a copy of one is left alone."""
    if path.suffix != ".html" or path.is_symlink() or not path.is_file():
        return False
    try:
        with path.open("rb") as page:
            return short_hash(path.name).encode() in page.read(300)
    except OSError:
        return False
