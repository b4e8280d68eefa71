"""Files in and out, for staff: an LMS's download, waiting files, grade sheets and exports."""

import base64
import io
import secrets
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from starlette.responses import Response

from grader.errors import InputError
from grader.files import zipped
from grader.gradebook.history import acts_where
from grader.gradebook.people import Identity
from grader.intake.main_file import open_submission
from grader.intake.submission import CODE_NAME, MAX_BYTES, Submission, Unreadable, listed
from grader.lms.export import export
from grader.lms.importing import assign, discard, import_download, movable_files, waiting_files
from grader.lms.roster import read_roster
from grader.messages import say
from grader.reports.files import DATA_FILES, data_files
from grader.service.acts import back_to, watching_scores
from grader.service.context import Context, Paged, Refusal, download, file_name, not_found, on_disk
from grader.service.lookup import the_students
from grader.service.staff import ClassList

FILES_PER_PAGE = 30


def import_work(context: Context) -> Response:
    book, file, roster = context.assignment.book, context.one_file("file"), None
    if context.files("roster"):
        with on_disk(context.one_file("roster")) as path:
            roster = read_roster(path)
    # The outer transaction waits for the disk, since the uploaded file is not kept.
    with on_disk(file) as path, book.database.transaction():
        imported = import_download(book, path, context.person.id, roster, origin=file_name(file))
        if not _holds_work(path):
            raise Refusal(400, say("service.no_work_inside", name=listed([path.name])))
    context.service.scheduler.catch_up(context.assignment)
    remarks = [*waiting_files(context.assignment.book).values()] + [
        say("gradebook.unmatched", path=student, reason=reason)
        for student in sorted(imported.works)
        for reason in book.grade(student, outline=True).attention
    ]
    if imported.renamed:
        remarks.append(say("gradebook.renamed", files=listed(imported.renamed)))
    if works := imported.may_be_one_students:
        remarks.append(say("gradebook.may_be_one_students", ids=listed(works)))
    return context.page("imported.html", count=len(imported.works), remarks=remarks)


def _holds_work(download: Path) -> bool:
    """It is a class's zip with some code in it, or one student's work."""
    with suppress(BadZipFile), ZipFile(download) as archive:
        names = archive.namelist()
        if any(CODE_NAME.search(each) or each.lower().endswith(".zip") for each in names):
            return True
    with suppress(Unreadable), download.open("rb") as file:
        return bool(open_submission(Submission("", {download.name: file.read(MAX_BYTES + 1)}), ()))
    return False


def waiting(context: Context) -> Response:
    book = context.assignment.book
    condition = "kind = 'import' AND assignment = ? AND NOT is_undone ORDER BY number DESC"
    return context.page(
        "files.html",
        paged=Paged(context, [*waiting_files(book).items()], FILES_PER_PAGE),
        discarded=book.attempts.waiting(discarded=True)[-FILES_PER_PAGE:],
        imports=acts_where(book.database, condition, context.assignment.name),
        held=book.attempts.held_imports(),
    )


def waiting_file(context: Context) -> Response:
    """To see whose it is."""
    attempts = context.assignment.book.attempts
    contents = attempts.read(attempts.through([_file(context).number])[-1]).files
    if len(contents) != 1:
        return download("waiting.zip", zipped(contents.items()))
    [(path, data)] = contents.items()
    return download(path.rpartition("/")[2], data)


def assign_file(context: Context) -> Response:
    book, file = context.assignment.book, _file(context)
    with watching_scores(context), book.database.transaction():
        was_waiting = not context.field("student")
        if was_waiting and book.people.owners[file.number]:  # A colleague has just assigned it.
            raise InputError(say("people.not_waiting", file=file.label or file.handle))
        owners = the_students(context)
        has_other_work = any(map(book.attempts.of, owners))
        assign(book, [file], owners, context.person.id)
    if was_waiting and not has_other_work:
        return back_to(context, "files")
    return back_to(context, "student", student=owners[0])  # It shows which attempt counts now.


def discard_file(context: Context) -> Response:
    discard(context.assignment.book, [_file(context)], context.person.id)
    return back_to(context, "files")


def accept_import(context: Context) -> Response:
    with watching_scores(context):
        context.assignment.book.attempts.accept_import(context.number("act"), context.person.id)
    return back_to(context, "files")


def _file(context: Context) -> Identity:
    number = context.number("file")
    found = [each for each in movable_files(context.assignment.book) if each.number == number]
    if not found:
        raise not_found()
    return found[0]


def fill_sheet(context: Context) -> Response:
    _graded_class(context)
    file, wants_feedback = context.one_file("file"), bool(context.field("feedback"))
    with on_disk(file) as path:
        language = context.language if wants_feedback else None
        done = export(context.assignment.book, path, context.field("column") or None, language)
    # Both come by way of a page, so nobody gets them without seeing who was left out.
    values = {"done": done, "sheet": base64.b64encode(done.sheet).decode(), "file": file_name(file)}
    if not wants_feedback:
        return context.page("filled.html", **values, zip_key=None)
    key, pages = secrets.token_hex(8), len(ZipFile(io.BytesIO(done.feedback)).namelist())
    context.service.feedback_zips[context.person.id] = key, done.feedback
    return context.page("filled.html", **values, zip_key=key, pages=pages)


def feedback_zip(context: Context) -> Response:
    key, data = context.service.feedback_zips.get(context.person.id, (None, b""))
    if key != context.field("key"):
        raise Refusal(404, say("service.zip_gone"))
    return download(f"{context.assignment.name}-feedback.zip", data)


def export_file(context: Context) -> Response:
    name = context.request.path_params["file"]
    assignment, grades = context.assignment.book.assignment, _graded_class(context).grades
    if name not in DATA_FILES:
        raise not_found()
    data = data_files(assignment, grades, [*waiting_files(context.assignment.book).values()])[name]
    return download(f"{assignment.name}-{name}", data)


def _graded_class(context: Context) -> ClassList:
    """Refuses while any grade is missing or about to change."""
    context.service.scheduler.await_last_grades(context.assignment)
    class_list = ClassList(context.assignment)
    if class_list.pending:
        raise Refusal(409, say("service.export_later", count=class_list.pending), retry_after=5)
    return class_list
