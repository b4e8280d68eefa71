"""The staff's pages, except marking: the class, one student, the release, imports and exports.

A new staff page is a function here, a template in templates/, and a line in `app.ROUTES`.
To give it a tab, add a link to `tabs` in templates/parts.html.
"""

import base64
import io
import secrets
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile, ZipFile

from starlette.datastructures import UploadFile
from starlette.responses import Response

from grader.assignment import COURSE_FILE, Deadline
from grader.errors import InputError
from grader.gradebook.deadlines import due, read_time
from grader.gradebook.fingerprint import digest, stamp
from grader.intake.main_file import open_submission
from grader.intake.submission import CODE_NAME, MAX_BYTES, Submission, Unreadable, listed, safe_id
from grader.lms.export import export
from grader.lms.files import PeopleSheet
from grader.lms.importing import import_download, waiting_files
from grader.lms.roster import read_roster
from grader.messages import Text, say
from grader.reports.executed import executed_notebook
from grader.reports.files import DATA_FILES, data_files
from grader.reports.overview import class_body
from grader.service.context import Context, Refusal, download, file_name, not_found
from grader.service.course import LoadedAssignment
from grader.service.student import AssignmentStatus, AttemptView, feedback, is_extension


class ClassList:
    """The class's grades, as far as they are known."""

    def __init__(self, assignment: LoadedAssignment) -> None:
        self._assignment, everyone = assignment, list(assignment.book.outlines())
        self.grades = [each for each in everyone if each.status != "pending"]
        self.ungraded = [each.id for each in everyone if each.status == "pending"]

    @cached_property
    def pending(self) -> int:
        """How many grades are missing, or about to change."""
        book, fingerprint = self._assignment.book, self._assignment.fingerprint
        with book.database.lock:
            outdated = sum(bool(book.ungraded(each.id, fingerprint)) for each in self.grades)
        return len(self.ungraded) + outdated

    def not_final(self) -> dict[str, list[str]]:
        """Whose grade is not ready to be seen, by the key of a message that says why."""
        found = defaultdict(list)
        for grade in self.grades:
            reasons = {
                "service.unmarked": grade.awaiting_marks and not grade.needs_newer_python,
                "service.marked_earlier": any(mark.stale for mark in grade.marks.values()),
                "service.without_score": grade.score is None or grade.is_held,
            }
            for key in filter(reasons.get, reasons):
                found[key].append(grade.id)
        return found


def overview(context: Context) -> Response:
    assignment, course = context.assignment, context.service.course
    # The open page asks again every few seconds. It reloads whole if `shape` has changed.
    shape = digest(assignment.spec)
    rules = stamp(course.root / COURSE_FILE)
    version = digest(course.database.changes(), course.problems, rules, shape)
    if context.field("unless") == version:
        return Response(status_code=204)
    class_list = ClassList(assignment)
    body = class_body(
        assignment.spec,
        class_list.grades,
        context.language,
        _unmatched(assignment),
        lambda student: context.url("staff", assignment.name, "student", student=student),
    )
    return context.page(
        "overview.html", class_list=class_list, body=body, version=version, shape=shape
    )


def student(context: Context) -> Response:
    book, who = context.assignment.book, named_student(context)
    own = AssignmentStatus(context.assignment, who, context.now)
    grade, seen = book.grade(who, outline=True), own.counted and AttemptView(context, own.counted)
    return context.page(
        "student.html",
        grade=grade,
        own=own,
        seen=seen,
        body=seen.body() if seen else feedback(context, grade, "staff") if grade.marks else "",
        receipts=own.receipts(),
        history=book.markings(who)[::-1],
    )


def notebook(context: Context) -> Response:
    attempt = context.attempt
    result = context.assignment.book.results.read(attempt)
    if not result.cells:
        raise not_found()
    return download(f"{safe_id(attempt.student)}.ipynb", executed_notebook(result))


def manage(context: Context) -> Response:
    book = context.assignment.book
    students = book.students()
    granted = {each: book.extension(each) for each in students}
    extensions = {
        each: until
        for each, until in granted.items()
        if is_extension(context.assignment, until) and book.is_still_working(each, context.now)
    }
    deadline = context.assignment.spec.deadline
    return context.page(
        "manage.html",
        class_list=ClassList(context.assignment),
        students=students,
        extensions=extensions,
        waiting=len(book.attempts.waiting()),
        is_before_deadline=deadline and context.now < due(deadline, None),
    )


def extend(context: Context) -> Response:
    book, who, typed = context.assignment.book, named_student(context), context.field("until")
    deadline = context.assignment.spec.deadline
    if not deadline and context.zone:  # The time is on the reader's clock, and counts from now.
        now = context.now.astimezone(context.zone).replace(tzinfo=None, microsecond=0)
        deadline = Deadline(at=now, timezone=context.zone.key)
    try:
        until = None if context.field("clear") else read_time(typed, deadline)
        book.extend(who, until, context.person.id)
    except InputError as error:
        raise Refusal(400, say("service.bad_extension", why=error.text)) from None
    return context.to_staff_page("student", student=who, done="saved")


def regrade(context: Context) -> Response:
    book, who = context.assignment.book, context.field("student") and named_student(context)
    counted = list(filter(None, map(book.counted, [who] if who else book.students())))
    with book.database.transaction():
        for attempt in counted:
            book.results.expire(attempt)
            book.public_results.expire(attempt)
    context.service.scheduler.catch_up(context.assignment)
    return context.to_staff_page("student", student=who) if who else context.to_staff_page()


def release(context: Context) -> Response:
    wanted = context.field("released")
    if wanted not in ("yes", "no"):
        raise Refusal(400, say("service.bad_form"))
    context.assignment.book.set_released(wanted == "yes", context.person.id)
    context.service.scheduler.await_last_grades(context.assignment)
    return context.to_staff_page("manage")


def named_student(context: Context) -> str:
    typed = context.field("student")
    if (found := context.assignment.book.people.find(typed, context.assignment.name)) is None:
        raise Refusal(404, say("service.no_such_student", student=typed[:100]))
    return found


def import_work(context: Context) -> Response:
    book, file, roster = context.assignment.book, context.one_file("file"), _roster(context)
    # The outer transaction waits for the disk, since the uploaded file is not kept.
    with on_disk(file) as path, book.database.transaction():
        imported = import_download(book, path, context.person.id, roster, origin=file_name(file))
        if not _holds_work(path):
            raise Refusal(400, say("service.no_work_inside", name=listed([path.name])))
    context.service.scheduler.catch_up(context.assignment)
    remarks = _unmatched(context.assignment) + [
        say("gradebook.unmatched", path=student, reason=reason)
        for student in sorted(imported.works)
        for reason in book.grade(student, outline=True).attention
    ]
    if works := imported.may_be_one_students:
        remarks.append(say("gradebook.may_be_one_students", ids=listed(works)))
    return context.page("imported.html", count=len(imported.works), remarks=remarks)


def fill_sheet(context: Context) -> Response:
    _graded_class(context)
    file, wants_feedback = context.one_file("file"), bool(context.field("feedback"))
    with on_disk(file) as path:
        language = context.language if wants_feedback else None
        done = export(context.assignment.book, path, context.field("column") or None, language)
    # Both come by way of a page, so nobody gets them without seeing who was left out.
    values = {"done": done, "sheet": base64.b64encode(done.sheet).decode(), "name": file_name(file)}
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
    data = data_files(assignment, grades, _unmatched(context.assignment))[name]
    return download(f"{assignment.name}-{name}", data)


def _graded_class(context: Context) -> ClassList:
    """Refuses while any grade is missing or about to change."""
    context.service.scheduler.await_last_grades(context.assignment)
    class_list = ClassList(context.assignment)
    if class_list.pending:
        raise Refusal(409, say("service.export_later", count=class_list.pending), retry_after=5)
    return class_list


def _unmatched(assignment: LoadedAssignment) -> list[Text]:
    return list(waiting_files(assignment.book).values())


def _holds_work(download: Path) -> bool:
    """It is a class's zip with some code in it, or one student's work."""
    with suppress(BadZipFile), ZipFile(download) as archive:
        names = archive.namelist()
        if any(CODE_NAME.search(each) or each.lower().endswith(".zip") for each in names):
            return True
    with suppress(Unreadable), download.open("rb") as file:
        return bool(open_submission(Submission("", {download.name: file.read(MAX_BYTES + 1)}), ()))
    return False


def _roster(context: Context) -> PeopleSheet | None:
    if not (files := context.files("roster")):
        return None
    with on_disk(files[0]) as path:
        return read_roster(path)


@contextmanager
def on_disk(file: UploadFile) -> Iterator[Path]:
    with TemporaryDirectory(prefix="grader-") as folder:
        path = Path(folder, file_name(file))
        with path.open("wb") as copy:
            shutil.copyfileobj(file.file, copy)
        try:
            yield path
        except InputError as error:
            why = {each: words.replace(f"{folder}/", "") for each, words in error.text.items()}
            raise InputError(why) from None
