"""The output folder, and the files in it that other programs read."""

from collections.abc import Sequence
from pathlib import Path

import msgspec
from markupsafe import escape

from grader.assignment import Assignment, Spec
from grader.files import write_atomically
from grader.messages import Text, pick
from grader.reports.feedback import Pages, Reader
from grader.reports.html import number, page_name, printable, short_hash
from grader.reports.overview import class_page
from grader.reports.rows import Row, Score, row_of
from grader.reports.verdicts import TableVerdict
from grader.results import Standing
from grader.sheets import write_csv


def results_json(
    assignment: Assignment,
    rows: Sequence[Row],
    tables: Sequence[TableVerdict],
    unmatched: Sequence[Text],
) -> bytes:
    spec = assignment.spec
    points = {exercise.id: number(exercise.points) for exercise in spec.exercises}
    results = {
        "format": 1,
        "assignment": assignment.name,
        "max_score": number(spec.max_score),
        "tables": {table.name: _table(table) for table in tables},
        "students": [_student(row, points) for row in rows],
        "unmatched": [printable(pick(reason, "en")) for reason in unmatched],
    }
    return msgspec.json.format(msgspec.json.encode(results), indent=1) + b"\n"


def _table(table: TableVerdict) -> dict[str, object]:
    if table.separable:
        return {"separable": True, "w": table.w, "b": table.b, "threshold": table.threshold}
    return {"separable": False, "witness": table.witness}


def _student(row: Row, points: dict[str, float]) -> dict[str, object]:
    return {
        "id": row.id,
        "name": row.name,
        "status": row.status,
        "score": _score(row.score),
        "submitted_at": row.submitted_at,
        "late": row.late,
        "penalty_percent": number(row.penalty_percent),
        "awaiting_marks": [name for name, each in row.exercises.items() if each.awaiting_mark],
        "attention": [pick(reason, "en") for reason in row.attention],
        "exercises": {
            name: {"score": _score(each.score), "max_score": points[name], "outcome": each.outcome}
            for name, each in row.exercises.items()
        },
    }


def grades_csv(spec: Spec, rows: Sequence[Row]) -> bytes:
    exercises = [exercise.id for exercise in spec.exercises]
    header = ["id", "name", "status", "score", *exercises, "late", "penalty_percent"]
    return write_csv([header, *map(_grades, rows)])


def _grades(row: Row) -> list[str | float | None]:
    scores = [None if each.awaiting_mark else _score(each.score) for each in row.exercises.values()]
    lateness: list[str | float] = ["yes" if row.late else "no", number(row.penalty_percent)]
    return [row.id, row.name, row.status, _score(row.score), *scores, *lateness]


def _score(score: float | None) -> float | None:
    return None if score is None else number(score)


def junit_xml(assignment: Assignment, rows: Sequence[Row]) -> bytes:
    """A suite for each student, with a case for each exercise. It quotes no test and no code."""
    points = {exercise.id: number(exercise.points) for exercise in assignment.spec.exercises}
    suites: list[str] = []
    everything: list[str] = []
    for row in rows:
        student = str(escape(printable(row.id)))
        verdicts = {name: _verdict(row, each, points[name]) for name, each in row.exercises.items()}
        cases = "".join(
            f'  <testcase classname="{student}" name="{name}">{verdict}</testcase>\n'
            for name, verdict in verdicts.items()
        )
        counts = _counts(list(verdicts.values()))
        suites.append(f' <testsuite name="{student}" {counts}>\n{cases} </testsuite>\n')
        everything.extend(verdicts.values())
    return (
        '<?xml version="1.0" encoding="utf-8"?>\n'
        f'<testsuites name="{escape(assignment.name)}" {_counts(everything)}>\n'
        f"{''.join(suites)}</testsuites>\n"
    ).encode()


def _verdict(row: Row, exercise: Score, points: float) -> str:
    if exercise.score is None:
        return '<error message="grader_error"/>'
    if exercise.outcome == "passed":
        return ""
    if row.status == "not_submitted" or exercise.awaiting_mark:
        return f'<skipped message="{"awaiting_mark" if exercise.awaiting_mark else row.status}"/>'
    cause = exercise.outcome if row.status == "graded" else row.status
    return f'<failure type="{cause}" message="{cause}: {number(exercise.score)} of {points}"/>'


def _counts(verdicts: list[str]) -> str:
    tags = "".join(verdicts)
    failures, errors, skipped = map(tags.count, ("<failure", "<error", "<skipped"))
    return f'tests="{len(verdicts)}" failures="{failures}" errors="{errors}" skipped="{skipped}"'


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
