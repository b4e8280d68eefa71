"""The staff's pages about one assignment's dates, files, attempts, groups and similar work."""

from zoneinfo import available_timezones

from starlette.responses import Response

from grader.errors import InputError
from grader.files import zipped
from grader.gradebook.history import acts_where
from grader.gradebook.people import Identity
from grader.gradebook.schedule import move_deadline, set_open
from grader.lms.importing import assign, discard, movable_files, waiting_files
from grader.lms.roster import read_groups
from grader.messages import say
from grader.reports.similar import similar_body
from grader.service.comparing import Comparison
from grader.service.context import Context, download, not_found
from grader.service.office import (
    Paged,
    assignment_or_draft,
    choice,
    done,
    matching,
    page,
    students_meant,
    the_student,
    whole_number,
)
from grader.service.staff import on_disk

FILES_PER_PAGE = 30
GROUPS_PER_PAGE = 200
SECONDS_FOR_A_SHORT_COMPARISON = 2
_ZONES = sorted(available_timezones())


def dates(context: Context) -> Response:
    book = assignment_or_draft(context).book
    return page(context, "dates.html", in_file=book.in_file.spec, zones=_ZONES)


def open_or_hide(context: Context) -> Response:
    book, is_open = assignment_or_draft(context).book, choice(context, "open", "yes", "no") == "yes"
    if is_open == book.assignment.spec.draft:
        set_open(book.database, book.in_file, is_open, context.person.id)
    return _back_to(context, "dates")


def deadline(context: Context) -> Response:
    book, typed = assignment_or_draft(context).book, context.field("at")
    move_deadline(book.database, book.in_file, typed, context.field("zone"), context.person.id)
    return _back_to(context, "dates")


def files(context: Context) -> Response:
    book = context.assignment.book
    condition = "kind = 'import' AND assignment = ? AND NOT is_undone ORDER BY number DESC"
    return page(
        context,
        "files.html",
        paged=Paged(context, [*waiting_files(book).items()], FILES_PER_PAGE),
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
    with book.database.transaction():
        was_waiting = not context.field("student")
        if was_waiting and file not in book.attempts.waiting():  # A colleague has just settled it.
            raise InputError(say("people.not_waiting", file=file.label or file.handle))
        owners = students_meant(context, "students")
        has_other_work = any(map(book.attempts.of, owners))
        assign(book, [file], owners, context.person.id)
    if was_waiting and not has_other_work:
        return _back_to(context, "files")
    return _back_to(context, "attempts", student=owners[0])  # It shows which attempt counts now.


def discard_file(context: Context) -> Response:
    discard(context.assignment.book, [_file(context)], context.person.id)
    return _back_to(context, "files")


def accept_import(context: Context) -> Response:
    number = whole_number(context.field("act"))
    context.assignment.book.attempts.accept_import(number, context.person.id)
    return _back_to(context, "files")


def attempts(context: Context) -> Response:
    book, student = context.assignment.book, the_student(context)
    own, movable = book.attempts.of(student), movable_files(book)
    return page(
        context,
        "attempts.html",
        book=book,
        student=student,
        attempts=own,
        counted=book.counted(student),
        is_chosen=student in book.people.decided(context.assignment.name, "choice"),
        files=[each for each in movable if any(each.number == one.identity for one in own)],
    )


def choose_attempt(context: Context) -> Response:
    book, student, named = context.assignment.book, the_student(context), context.field("attempt")
    attempt = book.attempts.get(named, student)
    if attempt is None and named != "latest":
        raise not_found()
    book.choose(student, attempt, context.person.id)
    return _back_to(context, "attempts", student=student)


def grant_attempts(context: Context) -> Response:
    student, count = the_student(context), whole_number(context.field("count"))
    context.assignment.book.grant_attempts(student, count, context.person.id)
    return _back_to(context, "attempts", student=student)


def groups(context: Context) -> Response:
    every = context.assignment.book.groups()
    found = set(matching(context, [student for group in every for student in group]))
    shown = [group for group in every if found.intersection(group)]
    return page(context, "groups.html", paged=Paged(context, shown, GROUPS_PER_PAGE))


def set_groups(context: Context) -> Response:
    book = context.assignment.book
    if context.files("file"):
        with on_disk(context.one_file("file")) as path:
            typed = read_groups(path)
        wanted = [book.people.require_all(each, context.assignment.name) for each in typed]
    else:
        wanted = [students_meant(context, "students")]
    book.set_groups(wanted, context.person.id)
    return _back_to(context, "groups")


def similar(context: Context) -> Response:
    assignment, comparisons = context.assignment, context.service.comparisons
    with assignment.book.database.lock:
        comparison = comparisons.get(assignment.name)
        # A reader who has waited gets the result, even if more work has come in meanwhile.
        if not comparison or (comparison.is_outdated(assignment) and not context.field("waited")):
            comparisons[assignment.name] = comparison = Comparison(assignment)
            comparison.start()
    comparison.join(SECONDS_FOR_A_SHORT_COMPARISON)
    is_running, body = comparison.is_alive(), ""
    if not is_running:
        alike = comparison.result()
        links = {
            label: context.url("staff", assignment.name, "student", student=students[0])
            for label, students in alike.students.items()
        }
        body = similar_body(assignment.spec, alike.found, context.language, links)
    return page(context, "similar_work.html", is_running=is_running, body=body)


def _file(context: Context) -> Identity:
    number = whole_number(context.field("file"))
    found = [each for each in movable_files(context.assignment.book) if each.number == number]
    if not found:
        raise not_found()
    return found[0]


def _back_to(context: Context, tab: str, **query: str) -> Response:
    return done(context, "staff", context.assignment.name, tab, **query)
