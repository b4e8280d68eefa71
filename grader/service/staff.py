"""The staff's pages of one assignment: the class, dates, groups, and files in and out."""

import base64
import io
import secrets
from collections import defaultdict
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from starlette.responses import Response

from grader.assignment import COURSE_FILE, Deadline
from grader.comparing import Comparison
from grader.errors import InputError
from grader.files import zipped
from grader.gradebook.deadlines import due, move_deadline, read_time, set_open
from grader.gradebook.fingerprint import digest, stamp
from grader.gradebook.people import Identity
from grader.intake.main_file import open_submission
from grader.intake.submission import CODE_NAME, MAX_BYTES, Submission, Unreadable, listed, safe_id
from grader.lms.export import export
from grader.lms.importing import assign, discard, import_download, movable_files, waiting_files
from grader.lms.roster import read_groups, read_roster
from grader.messages import say
from grader.reports.files import data_files, executed_notebook
from grader.reports.overview import class_body
from grader.reports.similar import similar_body
from grader.service.context import (
    Context,
    Paged,
    Refusal,
    download,
    file_name,
    found,
    not_found,
    zone_names,
)
from grader.service.course import LoadedAssignment
from grader.service.views import AssignmentStatus, AttemptView, feedback

GROUPS_PER_PAGE = 200
SECONDS_FOR_A_SHORT_COMPARISON = 2
FILES_PER_PAGE = 30


class ClassList:
    """The class's grades, as far as they are known."""

    def __init__(self, assignment: LoadedAssignment, *, late_days: int | None = None) -> None:
        self._assignment, everyone = assignment, assignment.book.outlines(late_days=late_days)
        self.grades = [each for each in everyone if each.status != "pending"]
        self.ungraded = [each.id for each in everyone if each.status == "pending"]

    @cached_property
    def pending(self) -> int:
        """How many grades are missing, or about to change."""
        book, fingerprint = self._assignment.book, self._assignment.fingerprint
        outdated = book.ungraded([each.id for each in self.grades], fingerprint)
        return len(self.ungraded) + sum(map(bool, outdated))

    def not_final(self) -> dict[str, list[str]]:
        """Whose grade is not ready to be seen, by the key of a message that says why."""
        whose = defaultdict(list)
        for grade in self.grades:
            reasons = {
                "service.unmarked": grade.awaiting_marks and not grade.needs_newer_python,
                "service.marked_earlier": any(mark.stale for mark in grade.marks.values()),
                "service.without_score": grade.score is None or grade.is_held,
            }
            for key in filter(reasons.get, reasons):
                whose[key].append(grade.id)
        return whose


def overview(context: Context) -> Response:
    assignment, course = context.assignment, context.course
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
        [*waiting_files(assignment.book).values()],
        lambda student: context.url("staff", assignment.name, "student", student=student),
    )
    return context.page(
        "overview.html", class_list=class_list, body=body, version=version, shape=shape
    )


def student(context: Context) -> Response:
    book, who = context.book, context.student
    own = AssignmentStatus(context.assignment, who, context.now)
    grade, seen = book.grade(who, outline=True), own.counted and AttemptView(context, own.counted)
    sources = {each.identity for each in book.attempts.of(who)}
    return context.page(
        "student.html",
        grade=grade,
        own=own,
        seen=seen,
        body=seen.body() if seen else feedback(context, grade, "staff") if grade.marks else "",
        files=[each for each in movable_files(book) if each.number in sources],
        history=book.markings(who)[::-1],
    )


def choose_attempt(context: Context) -> Response:
    book, student, named = context.book, context.student, context.field("attempt")
    attempt = None if named == "latest" else found(book.attempts.get(named, student))
    with context.watching_scores():
        book.choose(student, attempt, context.person.id)
    return context.report_act_on("student", student=student)


def grant_attempts(context: Context) -> Response:
    context.book.grant_attempts(context.student, context.number("count"), context.person.id)
    return context.report_act_on("student", student=context.student)


def extend(context: Context) -> Response:
    book, who, typed = context.book, context.student, context.field("until")
    deadline = context.assignment.spec.deadline
    if not deadline and context.zone:  # The time is on the reader's clock, and counts from now.
        now = context.now.astimezone(context.zone).replace(tzinfo=None, microsecond=0)
        deadline = Deadline(at=now, timezone=context.zone.key)
    try:
        until = None if context.field("clear") else read_time(typed, deadline)
        with context.watching_scores():
            book.extend(who, until, context.person.id, with_group=bool(context.field("group")))
    except InputError as error:
        raise Refusal(400, say("service.bad_extension", why=error.text)) from None
    return context.report_act_on("student", student=who)


def notebook(context: Context) -> Response:
    attempt = context.attempt
    result = context.book.results.read(attempt)
    if not result.cells:
        raise not_found()
    return download(f"{safe_id(attempt.student)}.ipynb", executed_notebook(result))


def manage(context: Context) -> Response:
    book = context.book
    extended = filter(book.is_extended, book.students())
    extensions = {
        each: book.extension(each) for each in extended if book.is_still_working(each, context.now)
    }
    deadline = context.assignment.spec.deadline
    return context.page(
        "manage.html",
        class_list=ClassList(context.assignment),
        extensions=extensions,
        waiting=len(book.attempts.waiting()),
        is_before_deadline=deadline and context.now < due(deadline, None),
    )


def regrade(context: Context) -> Response:
    book, who = context.book, context.field("student") and context.student
    counted = list(filter(None, map(book.counted, [who] if who else book.students())))
    with book.database.transaction():
        for attempt in counted:
            book.results.expire(attempt)
            book.public_results.expire(attempt)
    context.service.scheduler.catch_up(context.assignment)
    return context.to_staff_page("student", student=who) if who else context.to_staff_page()


def release(context: Context) -> Response:
    context.book.set_released(context.is_yes("released"), context.person.id)
    context.service.scheduler.await_last_grades(context.assignment)
    return context.to_staff_page("manage")


def dates(context: Context) -> Response:
    book = context.assignment_or_draft().book
    return context.page("dates.html", in_file=book.in_file.spec, zones=sorted(zone_names()))


def open_or_hide(context: Context) -> Response:
    book, is_open = context.assignment_or_draft().book, context.is_yes("open")
    if is_open == book.assignment.spec.draft:
        set_open(book.database, book.in_file, is_open, context.person.id)
    return context.report_act_on("dates")


def deadline(context: Context) -> Response:
    book, typed = context.assignment_or_draft().book, context.field("at")
    with context.watching_scores():
        move_deadline(book.database, book.in_file, typed, context.field("zone"), context.person.id)
    return context.report_act_on("dates")


def groups(context: Context) -> Response:
    every = context.book.groups()
    matching = set(context.matching([student for group in every for student in group]))
    shown = [group for group in every if matching.intersection(group)]
    return context.page("groups.html", paged=Paged(context, shown, GROUPS_PER_PAGE))


def set_groups(context: Context) -> Response:
    book = context.book
    if context.files("file"):
        with context.on_disk("file") as path:
            typed = read_groups(path)
        wanted = [book.people.require_all(each, context.assignment.name) for each in typed]
    else:
        wanted = [context.students]
    with context.watching_scores():
        book.set_groups(wanted, context.person.id)
    return context.report_act_on("groups")


def similar(context: Context) -> Response:
    name, book, comparisons = context.assignment.name, context.book, context.service.comparisons
    fingerprint, has_waited = context.assignment.fingerprint, context.field("waited")
    with book.database.lock:
        comparison = comparisons.get(name)
        # A reader who has waited gets the result, even if more work has come in meanwhile.
        if not comparison or (comparison.is_outdated(book, fingerprint) and not has_waited):
            comparisons[name] = comparison = Comparison(book, fingerprint)
            comparison.start()
    comparison.join(SECONDS_FOR_A_SHORT_COMPARISON)
    is_running, body = comparison.is_alive(), ""
    if not is_running:
        alike, students = comparison.result()
        links = {
            label: context.url("staff", name, "student", student=id)
            for label, id in students.items()
        }
        body = similar_body(book.assignment.spec, alike, context.language, links)
    return context.page("similar_work.html", is_running=is_running, body=body)


# Files: an LMS's download, waiting files, grade sheets and exports.


def import_work(context: Context) -> Response:
    book, file, roster = context.book, context.one_file("file"), None
    if context.files("roster"):
        with context.on_disk("roster") as path:
            roster = read_roster(path)
    # The outer transaction waits for the disk, since the uploaded file is not kept.
    with context.on_disk("file") as path, book.database.transaction():
        imported = import_download(book, path, context.person.id, roster, origin=file_name(file))
        if not _holds_work(path):
            raise Refusal(400, say("service.no_work_inside", name=listed([path.name])))
    context.course.refresh()
    context.service.scheduler.catch_up(context.assignment)
    remarks = [*waiting_files(context.book).values()] + [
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
    book = context.book
    condition = "kind = 'import' AND assignment = ? AND NOT is_undone ORDER BY number DESC"
    return context.page(
        "files.html",
        paged=Paged(context, [*waiting_files(book).items()], FILES_PER_PAGE),
        discarded=book.attempts.waiting(discarded=True)[-FILES_PER_PAGE:],
        imports=book.database.acts(condition, context.assignment.name),
        held=book.attempts.held_imports(),
    )


def waiting_file(context: Context) -> Response:
    """To see whose it is."""
    attempts = context.book.attempts
    contents = attempts.read(attempts.through([_file(context).number])[-1]).files
    if len(contents) != 1:
        return download("waiting.zip", zipped(contents.items()))
    [(path, data)] = contents.items()
    return download(path.rpartition("/")[2], data)


def assign_file(context: Context) -> Response:
    book, file = context.book, _file(context)
    with context.watching_scores(), book.database.transaction():
        was_waiting = not context.field("student")
        if was_waiting and book.people.owners[file.number]:  # A colleague has just assigned it.
            raise InputError(say("people.not_waiting", file=file.file))
        owners = context.students
        has_other_work = any(map(book.attempts.of, owners))
        assign(book, [file], owners, context.person.id)
    if was_waiting and not has_other_work:
        return context.report_act_on("files")
    return context.report_act_on("student", student=owners[0])  # It shows which attempt counts now.


def discard_file(context: Context) -> Response:
    discard(context.book, [_file(context)], context.person.id)
    return context.report_act_on("files")


def accept_import(context: Context) -> Response:
    with context.watching_scores():
        context.book.attempts.accept_import(context.number("act"), context.person.id)
    return context.report_act_on("files")


def _file(context: Context) -> Identity:
    files = {each.number: each for each in movable_files(context.book)}
    return found(files.get(context.number("file")))


def fill_sheet(context: Context) -> Response:
    _graded_class(context)
    file, wants_feedback = context.one_file("file"), bool(context.field("feedback"))
    with context.on_disk("file") as path:
        language = context.language if wants_feedback else None
        done = export(context.book, path, context.field("column") or None, language)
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
    book, name = context.book, context.request.path_params["file"]
    grades, waiting = _graded_class(context).grades, [*waiting_files(book).values()]
    data = found(data_files(book.assignment, grades, waiting).get(name))
    return download(f"{book.assignment.name}-{name}", data)


def _graded_class(context: Context) -> ClassList:
    """Refuses while any grade is missing or about to change."""
    context.service.scheduler.await_last_grades(context.assignment)
    class_list = ClassList(context.assignment)
    if class_list.pending:
        raise Refusal(409, say("service.export_later", count=class_list.pending), retry_after=5)
    return class_list
