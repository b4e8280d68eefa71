"""Work that comes from an LMS, and grades that go back to it."""

import base64
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from starlette.datastructures import UploadFile
from starlette.responses import Response

from grader.classroom.enrolment import enrol, hand_in
from grader.classroom.export import export
from grader.errors import InputError
from grader.intake.finding import find_submissions
from grader.intake.roster import Roster, read_roster
from grader.messages import say
from grader.reports.formats import grades_csv, junit_xml, results_json
from grader.service.staff import UNMATCHED, Roll, unmatched
from grader.service.transport import Refusal, not_found
from grader.service.uploads import name_of, one_file
from grader.service.visit import Visit, download


def take_in(visit: Visit) -> Response:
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


def fill_sheet(visit: Visit) -> Response:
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


def export_file(visit: Visit) -> Response:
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


def _settled_roll(visit: Visit) -> Roll:
    roll = Roll.of(visit.edition)
    if roll.pending:
        raise Refusal(409, say("service.export_later", count=roll.pending), retry_after=5)
    return roll


def _roster(visit: Visit) -> Roster | None:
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
