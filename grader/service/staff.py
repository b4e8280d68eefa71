"""The class as staff see it, and their decisions about it."""

from dataclasses import dataclass, field

from starlette.responses import Response

from grader.errors import InputError
from grader.gradebook.fingerprint import digest
from grader.gradebook.lateness import due
from grader.gradebook.times import read_time
from grader.messages import Text, say
from grader.reports import Row, class_body, row_of
from grader.service.course import Edition
from grader.service.students import body_of
from grader.service.transport import Refusal
from grader.service.viewing import prospect, receipts, view
from grader.service.visit import Visit

UNMATCHED = "unmatched"


@dataclass
class Roll:
    rows: list[Row] = field(default_factory=list)
    ungraded: list[str] = field(default_factory=list)
    """Students who have no row yet."""
    outdated: int = 0
    """How many rows are about to change."""

    @classmethod
    def of(cls, edition: Edition) -> "Roll":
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


def unmatched(edition: Edition) -> list[Text]:
    """The files of the last LMS download that belong to nobody known."""
    return edition.book.memos.get(UNMATCHED, "", list[Text]) or []


def home(visit: Visit) -> Response:
    return visit.page("staff_home.html", course=visit.service.course)


def overview(visit: Visit) -> Response:
    edition, course = visit.edition, visit.service.course
    shape = digest(edition.spec)
    version = digest(course.database.changes(), course.problems, edition.tables is None, shape)
    if visit.field("unless") == version:
        return Response(status_code=204)
    roll = Roll.of(edition)
    body = class_body(
        edition.spec,
        roll.rows,
        visit.language,
        edition.tables or [],
        unmatched(edition),
        lambda student: visit.url("staff", edition.name, "student", student=student),
    )
    return visit.page("overview.html", roll=roll, body=body, version=version, shape=shape)


def student(visit: Visit) -> Response:
    edition, book, who = visit.edition, visit.edition.book, named_student(visit)
    own = prospect(edition, who, visit.now)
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


def manage(visit: Visit) -> Response:
    book = visit.edition.book
    students = book.students.ids()
    extensions = {each: until for each in students if (until := book.decisions.extension(each))}
    deadline = visit.edition.spec.deadline
    return visit.page(
        "manage.html",
        roll=Roll.of(visit.edition),
        students=students,
        extensions=extensions,
        is_before_deadline=deadline and visit.now < due(deadline, None),
    )


def extend(visit: Visit) -> Response:
    book, who, typed = visit.edition.book, named_student(visit), visit.field("until")
    deadline = book.deadline()
    try:
        until = None if visit.field("clear") else read_time(typed, deadline)
        book.extend(who, until, visit.person.id)
    except InputError as error:
        raise Refusal(400, say("service.bad_extension", why=str(error))) from None
    return visit.redirect("staff", visit.edition.name, "student", student=who, done="saved")


def regrade(visit: Visit) -> Response:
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


def release(visit: Visit) -> Response:
    wanted = visit.field("released")
    if wanted not in ("yes", "no"):
        raise Refusal(400, say("service.bad_form"))
    visit.edition.book.decisions.set_released(wanted == "yes", visit.person.id)
    return visit.redirect("staff", visit.edition.name, "manage")


def named_student(visit: Visit) -> str:
    typed = visit.field("student")
    if (found := visit.edition.book.students.find(typed)) is None:
        raise Refusal(404, say("service.no_such_student", student=typed[:100]))
    return found
