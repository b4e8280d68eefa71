"""The class as staff see it, their decisions about it, and its way from and to an LMS."""

import base64
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from starlette.datastructures import UploadFile
from starlette.responses import Response

from grader.errors import InputError
from grader.gradebook.deadlines import due, read_time
from grader.gradebook.fingerprint import digest
from grader.gradebook.people import Roster
from grader.lms.download import find_submissions
from grader.lms.enrolment import enrol, hand_in
from grader.lms.export import export
from grader.lms.roster import read_roster
from grader.messages import Text, say
from grader.reports.files import grades_csv, junit_xml, results_json
from grader.reports.overview import class_body
from grader.reports.rows import Row, row_of
from grader.service.context import Context, Refusal, download, not_found
from grader.service.course import LoadedAssignment
from grader.service.student import body_of, name_of, one_file, receipts, status_of, view

UNMATCHED = "unmatched"


@dataclass
class ClassList:
    rows: list[Row] = field(default_factory=list)
    ungraded: list[str] = field(default_factory=list)
    """Students who have no row yet."""
    outdated: int = 0
    """How many rows are about to change."""

    @classmethod
    def of(cls, edition: LoadedAssignment) -> "ClassList":
        roll = cls()
        for entry, standing in edition.book.outlines():
            if standing is None:
                roll.ungraded.append(entry.student)
                continue
            roll.rows.append(row_of(edition.spec, standing))
            roll.outdated += bool(entry.stored and not entry.stored.is_current(edition.fingerprint))
        return roll

    @property
    def pending(self) -> int:
        return len(self.ungraded) + self.outdated

    @property
    def unmarked(self) -> int:
        return sum(score.awaiting_mark for row in self.rows for score in row.exercises.values())


def unmatched(edition: LoadedAssignment) -> list[Text]:
    """The files of the last LMS download that belong to nobody known."""
    return edition.book.memos.get(UNMATCHED, "", list[Text]) or []


def home(visit: Context) -> Response:
    return visit.page("staff_home.html", course=visit.service.course)


def overview(visit: Context) -> Response:
    edition, course = visit.edition, visit.service.course
    shape = digest(edition.spec)
    version = digest(course.database.changes(), course.problems, edition.tables is None, shape)
    if visit.field("unless") == version:
        return Response(status_code=204)
    roll = ClassList.of(edition)
    body = class_body(
        edition.spec,
        roll.rows,
        visit.language,
        edition.tables or [],
        unmatched(edition),
        lambda student: visit.url("staff", edition.name, "student", student=student),
    )
    return visit.page("overview.html", roll=roll, body=body, version=version, shape=shape)


def student(visit: Context) -> Response:
    edition, book, who = visit.edition, visit.edition.book, named_student(visit)
    own = status_of(edition, who, visit.now)
    seen = view(visit, own.counted) if own.counted else None
    return visit.page(
        "student.html",
        entry=book.entry(who),
        own=own,
        seen=seen,
        body=seen and body_of(visit, seen),
        receipts=receipts(edition, who),
        history=book.decisions.markings(who)[::-1],
    )


def manage(visit: Context) -> Response:
    book = visit.edition.book
    students = book.students.ids()
    extensions = {each: until for each in students if (until := book.decisions.extension(each))}
    deadline = visit.edition.spec.deadline
    return visit.page(
        "manage.html",
        roll=ClassList.of(visit.edition),
        students=students,
        extensions=extensions,
        is_before_deadline=deadline and visit.now < due(deadline, None),
    )


def extend(visit: Context) -> Response:
    book, who, typed = visit.edition.book, named_student(visit), visit.field("until")
    deadline = book.deadline()
    try:
        until = None if visit.field("clear") else read_time(typed, deadline)
        book.extend(who, until, visit.person.id)
    except InputError as error:
        raise Refusal(400, say("service.bad_extension", why=str(error))) from None
    return visit.redirect("staff", visit.edition.name, "student", student=who, done="saved")


def regrade(visit: Context) -> Response:
    edition, book = visit.edition, visit.edition.book
    who = named_student(visit) if visit.field("student") else None
    counted = list(filter(None, map(book.counted, [who] if who else book.students.ids())))
    with book.database.transaction():
        for attempt in counted:
            book.results.expire(attempt)
    visit.service.dispatcher.catch_up(edition)
    if who:
        return visit.redirect("staff", edition.name, "student", student=who)
    return visit.redirect("staff", edition.name)


def release(visit: Context) -> Response:
    wanted = visit.field("released")
    if wanted not in ("yes", "no"):
        raise Refusal(400, say("service.bad_form"))
    visit.edition.book.decisions.set_released(wanted == "yes", visit.person.id)
    return visit.redirect("staff", visit.edition.name, "manage")


def named_student(visit: Context) -> str:
    typed = visit.field("student")
    if (found := visit.edition.book.students.find(typed)) is None:
        raise Refusal(404, say("service.no_such_student", student=typed[:100]))
    return found


def take_in(visit: Context) -> Response:
    book, roster = visit.edition.book, _roster(visit)
    with _on_disk(one_file(visit, "file")) as path, find_submissions(path, roster) as found:
        for member in enrol(book, found, renames=roster is not None):
            hand_in(book, member)
    strays = [each.text for each in found.unmatched]
    with book.database.transaction():  # It waits for the disk, on behalf of all the above.
        book.memos.put(UNMATCHED, {"": strays})
    visit.service.dispatcher.catch_up(visit.edition)
    told = {(each.graded_as, each.reason["en"]) for each in found.unmatched}
    flags = [
        say("gradebook.unmatched", path=student.id, reason=reason)
        for student in found.students
        for reason in student.attention
        if (student.id, reason["en"]) not in told
    ]
    return visit.page("imported.html", count=len(found.students), remarks=strays + flags)


def fill_sheet(visit: Context) -> Response:
    _settled_roll(visit)
    file, wants_feedback = one_file(visit, "file"), bool(visit.field("feedback"))
    with _on_disk(file) as path:
        language = visit.language if wants_feedback else None
        done = export(visit.edition.book, path, visit.field("column") or None, language)
    if wants_feedback:
        return download(f"{visit.edition.name}-feedback.zip", done.feedback)
    # The sheet travels in the page, so nobody gets it without seeing what was left alone.
    sheet = base64.b64encode(done.sheet).decode()
    return visit.page("filled.html", done=done, sheet=sheet, name=name_of(file))


def export_file(visit: Context) -> Response:
    edition, name = visit.edition, visit.request.path_params["file"]
    assignment, rows = edition.book.assignment, _settled_roll(visit).rows
    match name:
        case "grades.csv":
            data = grades_csv(edition.spec, rows)
        case "junit.xml":
            data = junit_xml(assignment, rows)
        case "results.json":
            data = results_json(assignment, rows, edition.tables or [], unmatched(edition))
        case _:
            raise not_found()
    return download(f"{edition.name}-{name}", data)


def _settled_roll(visit: Context) -> ClassList:
    roll = ClassList.of(visit.edition)
    if roll.pending:
        raise Refusal(409, say("service.export_later", count=roll.pending), retry_after=5)
    return roll


def _roster(visit: Context) -> Roster | None:
    """The one sent along, or else the invited students, with the LMS numbers learnt so far."""
    for file in visit.files("roster"):
        with _on_disk(file) as path:
            return read_roster(path)
    numbers = {
        account.student: account.handle
        for account in visit.edition.book.students.accounts()
        if account.source in ("canvas", "moodle")
    }
    invited = visit.service.course.invitations.roster()
    return [
        replace(each, lms_id=each.lms_id or numbers.get(each.id, "")) for each in invited
    ] or None


@contextmanager
def _on_disk(file: UploadFile) -> Iterator[Path]:
    with TemporaryDirectory(prefix="grader-") as folder:
        path = Path(folder, name_of(file))
        with path.open("wb") as copy:
            shutil.copyfileobj(file.file, copy)
        try:
            yield path
        except InputError as error:
            raise InputError(str(error).replace(f"{folder}/", "")) from None
