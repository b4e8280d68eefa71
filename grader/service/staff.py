"""The staff's pages, except marking: the class, one student, the release, imports and exports.

A new staff page is a function here, a template in templates/, and a line in `app.ROUTES`.
To give it a tab, add a link to `tabs` in templates/parts.html.
"""

import base64
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from starlette.datastructures import UploadFile
from starlette.responses import Response

from grader.assignment import COURSE_FILE
from grader.errors import InputError
from grader.gradebook.deadlines import due, read_time
from grader.gradebook.fingerprint import digest, stamp
from grader.intake.submission import listed, safe_id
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
from grader.service.student import AssignmentStatus, AttemptView


class ClassList:
    """The class's grades, as far as they are known."""

    def __init__(self, assignment: LoadedAssignment) -> None:
        book, everyone = assignment.book, list(assignment.book.outlines())
        self.grades = [each for each in everyone if each.status != "pending"]
        self.ungraded = [each.id for each in everyone if each.status == "pending"]
        self.unmarked = sum(len(each.awaiting_marks) for each in self.grades)
        with book.database.lock:
            outdated = sum(bool(book.ungraded(g.id, assignment.fingerprint)) for g in self.grades)
        self.pending = len(self.ungraded) + outdated
        """How many grades are missing, or about to change."""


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
    return context.page(
        "student.html",
        grade=book.grade(who, outline=True),
        own=own,
        seen=own.counted and AttemptView(context, own.counted),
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
    extensions = {each: until for each in students if (until := book.extension(each))}
    deadline = context.assignment.spec.deadline
    return context.page(
        "manage.html",
        class_list=ClassList(context.assignment),
        students=students,
        extensions=extensions,
        is_before_deadline=deadline and context.now < due(deadline, None),
    )


def extend(context: Context) -> Response:
    book, who, typed = context.assignment.book, named_student(context), context.field("until")
    deadline = context.assignment.spec.deadline
    try:
        until = None if context.field("clear") else read_time(typed, deadline)
        book.extend(who, until, context.person.id)
    except InputError as error:
        raise Refusal(400, say("service.bad_extension", why=str(error))) from None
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
    context.service.scheduler.catch_up(context.assignment)
    remarks = _unmatched(context.assignment) + [
        say("gradebook.unmatched", path=student, reason=reason)
        for student in sorted(imported.works)
        for reason in book.grade(student, outline=True).attention
    ]
    if works := imported.may_be_one_students:
        remarks.append(say("gradebook.may_be_one_students", ids=listed(works)))
    return context.page("imported.html", count=imported.count, remarks=remarks)


def fill_sheet(context: Context) -> Response:
    _graded_class(context)
    file, wants_feedback = context.one_file("file"), bool(context.field("feedback"))
    with on_disk(file) as path:
        language = context.language if wants_feedback else None
        done = export(context.assignment.book, path, context.field("column") or None, language)
    if wants_feedback:
        return download(f"{context.assignment.name}-feedback.zip", done.feedback)
    # The sheet travels in the page, so nobody gets it without seeing what was left alone.
    sheet = base64.b64encode(done.sheet).decode()
    return context.page("filled.html", done=done, sheet=sheet, name=file_name(file))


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
            raise InputError(str(error).replace(f"{folder}/", "")) from None
