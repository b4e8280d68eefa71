"""The staff's pages of one assignment: the class, one student, the release, dates and groups."""

from collections import defaultdict
from functools import cached_property

from starlette.responses import Response

from grader.assignment import COURSE_FILE, Deadline
from grader.errors import InputError
from grader.gradebook.deadlines import due, read_time
from grader.gradebook.fingerprint import digest, stamp
from grader.gradebook.schedule import move_deadline, set_open
from grader.intake.submission import safe_id
from grader.lms.importing import movable_files, waiting_files
from grader.lms.roster import read_groups
from grader.messages import say
from grader.reports.files import executed_notebook
from grader.reports.overview import class_body
from grader.reports.similar import similar_body
from grader.service.acts import back_to, watching_scores
from grader.service.comparing import Comparison
from grader.service.context import Context, Paged, Refusal, download, not_found, on_disk, zone_names
from grader.service.course import LoadedAssignment
from grader.service.lookup import matching, the_student, the_students
from grader.service.student import AssignmentStatus, AttemptView, feedback, is_extension

GROUPS_PER_PAGE = 200
SECONDS_FOR_A_SHORT_COMPARISON = 2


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
    book, who = context.assignment.book, the_student(context)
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
    book, student, named = context.assignment.book, the_student(context), context.field("attempt")
    attempt = book.attempts.get(named, student)
    if attempt is None and named != "latest":
        raise not_found()
    with watching_scores(context):
        book.choose(student, attempt, context.person.id)
    return back_to(context, "student", student=student)


def grant_attempts(context: Context) -> Response:
    student, count = the_student(context), context.number("count")
    context.assignment.book.grant_attempts(student, count, context.person.id)
    return back_to(context, "student", student=student)


def extend(context: Context) -> Response:
    book, who, typed = context.assignment.book, the_student(context), context.field("until")
    deadline = context.assignment.spec.deadline
    if not deadline and context.zone:  # The time is on the reader's clock, and counts from now.
        now = context.now.astimezone(context.zone).replace(tzinfo=None, microsecond=0)
        deadline = Deadline(at=now, timezone=context.zone.key)
    try:
        until = None if context.field("clear") else read_time(typed, deadline)
        with watching_scores(context):
            book.extend(who, until, context.person.id, with_group=bool(context.field("group")))
    except InputError as error:
        raise Refusal(400, say("service.bad_extension", why=error.text)) from None
    return back_to(context, "student", student=who)


def notebook(context: Context) -> Response:
    attempt = context.attempt
    result = context.assignment.book.results.read(attempt)
    if not result.cells:
        raise not_found()
    return download(f"{safe_id(attempt.student)}.ipynb", executed_notebook(result))


def manage(context: Context) -> Response:
    book = context.assignment.book
    granted = {each: book.extension(each) for each in book.students()}
    extensions = {
        each: until
        for each, until in granted.items()
        if is_extension(context.assignment, until) and book.is_still_working(each, context.now)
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
    book, who = context.assignment.book, context.field("student") and the_student(context)
    counted = list(filter(None, map(book.counted, [who] if who else book.students())))
    with book.database.transaction():
        for attempt in counted:
            book.results.expire(attempt)
            book.public_results.expire(attempt)
    context.service.scheduler.catch_up(context.assignment)
    return context.to_staff_page("student", student=who) if who else context.to_staff_page()


def release(context: Context) -> Response:
    wanted = context.choice("released", "yes", "no")
    context.assignment.book.set_released(wanted == "yes", context.person.id)
    context.service.scheduler.await_last_grades(context.assignment)
    return context.to_staff_page("manage")


def dates(context: Context) -> Response:
    book = context.assignment_or_draft().book
    return context.page("dates.html", in_file=book.in_file.spec, zones=sorted(zone_names()))


def open_or_hide(context: Context) -> Response:
    book, is_open = context.assignment_or_draft().book, context.choice("open", "yes", "no") == "yes"
    if is_open == book.assignment.spec.draft:
        set_open(book.database, book.in_file, is_open, context.person.id)
    return back_to(context, "dates")


def deadline(context: Context) -> Response:
    book, typed = context.assignment_or_draft().book, context.field("at")
    with watching_scores(context):
        move_deadline(book.database, book.in_file, typed, context.field("zone"), context.person.id)
    return back_to(context, "dates")


def groups(context: Context) -> Response:
    every = context.assignment.book.groups()
    found = set(matching(context, [student for group in every for student in group]))
    shown = [group for group in every if found.intersection(group)]
    return context.page("groups.html", paged=Paged(context, shown, GROUPS_PER_PAGE))


def set_groups(context: Context) -> Response:
    book = context.assignment.book
    if context.files("file"):
        with on_disk(context.one_file("file")) as path:
            typed = read_groups(path)
        wanted = [book.people.require_all(each, context.assignment.name) for each in typed]
    else:
        wanted = [the_students(context)]
    with watching_scores(context):
        book.set_groups(wanted, context.person.id)
    return back_to(context, "groups")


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
    return context.page("similar_work.html", is_running=is_running, body=body)
