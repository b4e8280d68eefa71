"""The output folder, and the files in it that other programs read."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from grader.assignment import Assignment, Exercise, Spec
from grader.files import write_atomically
from grader.messages import Text, pick
from grader.reports.feedback import Pages, Reader
from grader.reports.html import clip, number, page_name, printable, render, short_hash
from grader.reports.overview import MOST_REASONS, class_page
from grader.reports.tables import TableVerdict, table_verdicts
from grader.results import Grade
from grader.sheets import write_csv

CLASS_FILES = ("index.html", "grades.csv", "junit.xml", "results.json")
PAGE_FOLDERS: dict[str, Reader] = {"feedback": "student", "staff": "staff"}


def results_json(
    assignment: Assignment,
    grades: Sequence[Grade],
    unmatched: Sequence[Text],
    tables: Sequence[TableVerdict] = (),
) -> bytes:
    spec = assignment.spec
    results = {
        "format": 1,
        "assignment": assignment.name,
        "max_score": number(spec.max_score),
        "tables": {table.name: _table(table) for table in tables or table_verdicts(spec)},
        "students": [_student(spec, grade) for grade in grades],
        "unmatched": [printable(pick(reason, "en")) for reason in unmatched],
    }
    return msgspec.json.format(msgspec.json.encode(results), indent=1) + b"\n"


def _table(table: TableVerdict) -> dict[str, object]:
    if table.separable:
        return {"separable": True, "w": table.w, "b": table.b, "threshold": table.threshold}
    return {"separable": False, "witness": table.witness}


def _student(spec: Spec, grade: Grade) -> dict[str, object]:
    return {
        "id": grade.id,
        "name": printable(grade.name),
        "status": grade.status,
        "score": None if grade.score is None else number(grade.score),
        "submitted_at": grade.submitted_at,
        "late": grade.late,
        "penalty_percent": number(grade.penalty_percent),
        "awaiting_marks": grade.awaiting_marks,
        "attention": [clip(pick(each, "en"), 500) for each in grade.reasons_to_look[:MOST_REASONS]],
        "exercises": {
            each.id: {
                "score": None if grade.score is None else number(grade.score_of(each.id)),
                "max_score": number(each.points),
                "outcome": grade.outcome_of(each.id, each.points),
            }
            for each in spec.exercises
        },
    }


def grades_csv(spec: Spec, grades: Sequence[Grade]) -> bytes:
    names = [exercise.id for exercise in spec.exercises]
    rows: list[list[object]] = [
        ["id", "name", "status", "score", *names, "late", "penalty_percent"]
    ]
    for grade in grades:
        total = None if grade.score is None else number(grade.score)
        blank = names if total is None else grade.awaiting_marks
        scores = [None if name in blank else number(grade.score_of(name)) for name in names]
        lateness = ["yes" if grade.late else "no", number(grade.penalty_percent)]
        rows.append([grade.id, printable(grade.name), grade.status, total, *scores, *lateness])
    return write_csv(rows)


def junit_xml(assignment: Assignment, grades: Sequence[Grade]) -> bytes:
    """A suite for each student, with a case for each exercise. It quotes no test and no code."""
    exercises = assignment.spec.exercises
    suites = {each.id: [_junit_case(each, exercise) for exercise in exercises] for each in grades}
    counts = {id: Counter(case[1] for case in cases) for id, cases in suites.items()}
    values = {"suites": suites, "counts": counts, "total": sum(counts.values(), Counter[str]())}
    return render("junit.xml", "en", name=assignment.name, **values).encode()


def _junit_case(grade: Grade, exercise: Exercise) -> tuple[str, str, str, str]:
    """Its name, the element that it holds unless it passed, the cause, and any score."""
    if grade.status == "grader_error":
        return exercise.id, "error", "grader_error", ""
    if (outcome := grade.outcome_of(exercise.id, exercise.points)) == "passed":
        return exercise.id, "", "", ""
    if exercise.id in grade.awaiting_marks:
        return exercise.id, "skipped", "awaiting_mark", ""
    if grade.status == "not_submitted":
        return exercise.id, "skipped", "not_submitted", ""
    score = f"{number(grade.score_of(exercise.id))} of {number(exercise.points)}"
    return exercise.id, "failure", outcome if grade.status == "graded" else grade.status, score


class ClassReport:
    """Writes each student's pages as they come, and holds on to only an outline of their grade."""

    def __init__(self, assignment: Assignment, out: Path, language: str) -> None:
        self._assignment, self._out, self._language = assignment, out, language
        self.grades: dict[str, Grade] = {}
        for folder in PAGE_FOLDERS:
            (out / folder).mkdir(parents=True, exist_ok=True)

    def add(self, grade: Grade) -> None:
        """A student who handed in nothing has a row and no pages."""
        if grade.status != "not_submitted":
            name = page_name(grade.id)
            pages = Pages(self._assignment.spec, grade, self._language)
            for folder, reader in PAGE_FOLDERS.items():
                page = pages.page(reader, signature=short_hash(name), class_link="../index.html")
                write_atomically(self._out / folder / name, page.encode())
        self.keep(replace(grade, result=grade.result.outline()))

    def keep(self, grade: Grade) -> None:
        """Add a student whose pages from an earlier run are still right."""
        self.grades[grade.id] = grade

    def finish(self, unmatched: Sequence[Text] = (), tables: Sequence[TableVerdict] = ()) -> None:
        assignment, spec = self._assignment, self._assignment.spec
        grades = [grade for _, grade in sorted(self.grades.items())]
        index = class_page(spec, grades, self._language, unmatched, tables)
        write_atomically(self._out / "index.html", index.encode())
        write_atomically(self._out / "grades.csv", grades_csv(spec, grades))
        write_atomically(self._out / "junit.xml", junit_xml(assignment, grades))
        results = results_json(assignment, grades, unmatched, tables)
        write_atomically(self._out / "results.json", results)
        handed_in = (each for each in grades if each.status != "not_submitted")
        self._remove_pages_except({page_name(each.id) for each in handed_in})

    def _remove_pages_except(self, current: set[str]) -> None:
        for folder in PAGE_FOLDERS:
            for path in (self._out / folder).iterdir():
                if path.name not in current and is_ours(path):
                    path.unlink(missing_ok=True)


def is_ours(path: Path) -> bool:
    """A page's head holds the signature of its file's name, so a renamed copy is left alone."""
    if path.suffix != ".html" or path.is_symlink() or not path.is_file():
        return False
    try:
        with path.open("rb") as page:
            return short_hash(path.name).encode() in page.read(300)
    except OSError:
        return False
