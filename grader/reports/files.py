"""The output folder, and the files in it that other programs read."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from os.path import lexists
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgspec

from grader.assignment import Assignment, Spec
from grader.messages import Text, pick, say
from grader.reports.feedback import Pages
from grader.reports.html import clip, document, number, page_name, printable, render
from grader.reports.outputs import checksum, is_ours, notes_in, require_ours, write_page
from grader.reports.overview import MOST_REASONS, class_body, class_script
from grader.reports.tables import TableVerdict, table_verdicts
from grader.results import Cell, Grade, Output, Result
from grader.sheets import write_csv

CLASS_PAGE = "index.html"
DATA_FILES = ("grades.csv", "junit.xml", "results.json")
PAGE_FOLDERS = ("feedback", "staff")


def student_files(out: Path, student: str) -> list[str]:
    """Their own page, the staff's page about them, and their executed notebook.

    They are text, because making a Path for each would slow the rerun of a large class.
    """
    name = page_name(student).removesuffix(".html")
    return [f"{out}/feedback/{name}.html", f"{out}/staff/{name}.html", f"{out}/staff/{name}.ipynb"]


def student_pages_in(out: Path) -> list[Path]:
    return [page for folder in PAGE_FOLDERS for page in (out / folder).glob("*.html")]


def data_files(
    assignment: Assignment,
    grades: Sequence[Grade],
    unmatched: Sequence[Text],
    tables: Sequence[TableVerdict] = (),
) -> dict[str, bytes]:
    """Each of DATA_FILES, by name."""
    spec = assignment.spec
    results = {
        "format": 1,
        "assignment": assignment.name,
        "max_score": number(spec.max_score),
        "tables": {table.name: _table(table) for table in tables or table_verdicts(spec)},
        "students": [_student(spec, grade) for grade in grades],
        "unmatched": [printable(pick(reason, "en")) for reason in unmatched],
    }
    return _data_files(results, [exercise.id for exercise in spec.exercises])


def _data_files(results: dict[str, Any], exercises: list[str]) -> dict[str, bytes]:
    return {
        "grades.csv": _grades_csv(results["students"], exercises),
        "junit.xml": _junit_xml(results["students"], results["assignment"]),
        "results.json": msgspec.json.format(msgspec.json.encode(results), indent=1) + b"\n",
    }


def _table(table: TableVerdict) -> dict[str, object]:
    if table.separable:
        return {"separable": True, "w": table.w, "b": table.b, "threshold": table.threshold}
    return {"separable": False, "witness": table.witness}


def _student(spec: Spec, grade: Grade) -> dict[str, object]:
    score = grade.score
    return {
        "id": grade.id,
        "name": printable(grade.name),
        "status": grade.status,
        "score": None if score is None else number(score),
        "submitted_at": grade.submitted_at,
        "late": grade.late,
        "penalty_percent": number(grade.penalty_percent),
        "days_late": grade.days_late,
        "late_days": grade.late_days,
        "after_release": say("gradebook.after_release") in grade.attention,
        "awaiting_marks": grade.awaiting_marks,
        "attention": [clip(pick(each, "en"), 500) for each in grade.reasons_to_look[:MOST_REASONS]],
        "exercises": {
            each.id: {
                "score": None if score is None else number(grade.score_of(each.id)),
                "max_score": number(each.points),
                "outcome": grade.outcome_of(each.id, each.points),
                "manual": each.manual,
                "extra_credit": each.extra_credit,
            }
            for each in spec.exercises
        },
    }


def _grades_csv(students: list[dict[str, Any]], exercises: list[str]) -> bytes:
    rows: list[list[object]] = [
        ["id", "name", "status", "score", *exercises, "late", "penalty_percent"]
    ]
    for each in students:
        scores = [
            None if name in each["awaiting_marks"] else each["exercises"][name]["score"]
            for name in exercises
        ]
        lateness = ["yes" if each["late"] else "no", each["penalty_percent"]]
        rows.append([each["id"], each["name"], each["status"], each["score"], *scores, *lateness])
    flags = ["yes" if each.get("after_release") else "no" for each in students]
    if "yes" in flags:  # Otherwise the file keeps the columns that scripts expect.
        rows = [[*row, flag] for row, flag in zip(rows, ["after_release", *flags], strict=True)]
    return write_csv(rows)


def _junit_xml(students: list[dict[str, Any]], assignment: str) -> bytes:
    """A suite for each student, with a case for each exercise. It quotes no test and no code."""
    suites = {
        each["id"]: [_junit_case(each, name) for name in each["exercises"]] for each in students
    }
    counts = {id: Counter(case[1] for case in cases) for id, cases in suites.items()}
    values = {"suites": suites, "counts": counts, "total": sum(counts.values(), Counter[str]())}
    return render("junit.xml", "en", name=assignment, **values).encode()


def _junit_case(student: dict[str, Any], name: str) -> tuple[str, str, str, str]:
    """Its name, the element that it holds unless it passed, the cause, and any score."""
    status, exercise = student["status"], student["exercises"][name]
    if status == "grader_error":
        return name, "error", status, ""
    if exercise["outcome"] == "passed":
        return name, "", "", ""
    if name in student["awaiting_marks"]:
        return name, "skipped", "awaiting_mark", ""
    if status == "not_submitted":
        return name, "skipped", status, ""
    if exercise.get("extra_credit"):  # An older results.json has no such key.
        return name, "skipped", "extra_credit", ""
    score = f"{exercise['score']} of {exercise['max_score']}"
    return name, "failure", exercise["outcome"] if status == "graded" else status, score


def require_class_files_ours(out: Path) -> None:
    require_ours(out / CLASS_PAGE)
    checksums = notes_in(out / CLASS_PAGE) or _checksums_from_results(out / "results.json")
    for name in DATA_FILES:
        require_ours(out / name, checksums)


def _checksums_from_results(path: Path) -> list[str]:
    """Where the class page is gone or older than checksums, results.json says what we wrote."""
    not_ours = (OSError, msgspec.DecodeError, ValueError, LookupError, TypeError, RecursionError)
    with suppress(*not_ours):
        results = msgspec.json.decode(path.read_bytes() if path.is_file() else b"")
        exercises = [name for each in results["students"][:1] for name in each["exercises"]]
        return list(map(checksum, _data_files(results, exercises).values()))
    return []


def write_student_pages(
    out: Path, spec: Spec, grade: Grade, language: str, label: str = ""
) -> None:
    """A student who handed in nothing has a row and no pages."""
    if grade.status == "not_submitted":
        return
    pages, data = Pages(spec, grade, language), executed_notebook(grade.result)
    feedback, staff, notebook = map(Path, student_files(out, grade.id))
    write_page(feedback, pages.page("student"), label=label)
    links, companions = {"class_link": f"../{CLASS_PAGE}"}, {}
    # Jupyter saves a notebook that was only opened, so an edited one does not stop the run.
    if lexists(notebook) and not is_ours(notebook, [*notes_in(staff), checksum(data)]):
        links["edited_file"] = notebook.name
    elif grade.result.cells:
        links["notebook_link"], companions = f"./{quote(notebook.name)}", {notebook.name: data}
    else:
        notebook.unlink(missing_ok=True)
    write_page(staff, pages.page("staff", **links), companions, label)


def write_class_files(
    out: Path,
    assignment: Assignment,
    grades: Sequence[Grade],
    language: str,
    unmatched: Sequence[Text] = (),
    tables: Sequence[TableVerdict] = (),
) -> None:
    """It also removes the pages of anyone who has no grade here. Outlines of grades will do."""
    spec, grades = assignment.spec, sorted(grades, key=lambda grade: grade.id)
    body = class_body(spec, grades, language, unmatched, tables=tables)
    title = pick(say("class.title", assignment=spec.title), language)
    page = document(body, title, language, class_script())
    require_class_files_ours(out)
    write_page(out / CLASS_PAGE, page, data_files(assignment, grades, unmatched, tables))
    current = {page_name(each.id) for each in grades if each.status != "not_submitted"}
    for path in student_pages_in(out):
        if path.name not in current and is_ours(path):
            if is_ours(notebook := path.with_suffix(".ipynb"), notes_in(path)):
                notebook.unlink()
            path.unlink(missing_ok=True)


# The start of a tag, of a picture from elsewhere, or of a link that is not to a web page.
_ACTIVE_MARKDOWN = re.compile(r"<(?=[A-Za-z/!?])|!(?=\[)|\](?=[(:](?! ?https?://))|\\(?=href)")
_METADATA = {
    "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
    "language_info": {"name": "python"},
}


def executed_notebook(result: Result) -> bytes:
    """In nbformat 4.5. It is not validated, which would take longer than the student's pages."""
    counts = count(1)
    cells = [
        {"id": f"cell-{cell.number}", "cell_type": cell.kind, "metadata": {}}
        | (_code(cell, counts) if cell.kind == "code" else _markdown(cell))
        for cell in result.cells
    ]
    notebook = {"cells": cells, "metadata": _METADATA, "nbformat": 4, "nbformat_minor": 5}
    return msgspec.json.encode(notebook)


def _markdown(cell: Cell) -> dict[str, Any]:
    """A space after its first character makes markup into text, and does a formula no harm."""
    return {"source": _ACTIVE_MARKDOWN.sub(r"\g<0> ", cell.source)}


def _code(cell: Cell, counts: Iterator[int]) -> dict[str, Any]:
    number = next(counts) if cell.source.strip() else None
    outputs = [_output(each, number) for each in cell.outputs]
    return {"source": cell.source, "execution_count": number, "outputs": outputs}


def _output(output: Output, number: int | None) -> dict[str, Any]:
    if output.kind in ("stdout", "stderr"):
        return {"output_type": "stream", "name": output.kind, "text": output.content}
    if output.kind == "error":
        name, _, value = output.content.partition(": ")
        traceback = [output.line, "", output.content]
        return {"output_type": "error", "ename": name, "evalue": value, "traceback": traceback}
    data = {"text/plain" if output.kind == "value" else f"image/{output.kind}": output.content}
    if output.html:
        # The classes keep Jupyter from reading a table's dollar signs as mathematics.
        data["text/html"] = f'<div class="tex2jax_ignore mathjax_ignore">{output.html}</div>'
    shown = {"output_type": "display_data", "data": data, "metadata": {}}
    as_result = {"output_type": "execute_result", "execution_count": number}
    return shown | as_result if output.is_result else shown
