"""A student's pages for the term: the task, their scores, their group and their regrades."""

import logging
from collections.abc import Callable

from starlette.responses import Response

from grader.errors import InputError
from grader.gradebook import regrades
from grader.gradebook.grades import StudentRecord
from grader.gradebook.lateness import deadline_order
from grader.gradebook.proposals import Proposals
from grader.lms.enrol import folded
from grader.messages import Text, say
from grader.service.context import Context, Refusal, not_found
from grader.service.home import totals_for
from grader.service.office import assignment_or_draft, choice, entries
from grader.service.student import AssignmentStatus

log = logging.getLogger(__name__)


def task(context: Context) -> Response:
    assignment = assignment_or_draft(context)
    try:
        return context.page("task.html", tasks=assignment.tasks)
    except InputError as error:
        if context.is_staff:
            raise
        log.error("%s has no handout: %s", assignment.name, error)  # It may quote a hidden test.
        raise Refusal(503, say("service.no_handout")) from None


def scores(context: Context) -> Response:
    course, student = context.service.course, context.person.id
    shown = sorted(course.assignments.values(), key=lambda e: deadline_order(e.book.assignment))
    statuses = [AssignmentStatus(each, student, context.now) for each in shown]
    released = {each.assignment.name for each in statuses if each.is_released}
    totals = totals_for(context, [student], *(course.everything.keys() - released))
    late_days = {e.name: StudentRecord(e.book, student).late_cost().late_days for e in shown}
    return context.page("scores.html", statuses=statuses, totals=totals, late_days=late_days)


def group(context: Context, mistake: Text | None = None) -> Response:
    book, student = context.assignment.book, context.person.id
    return context.page(
        "group.html",
        400 if mistake else 200,
        student=student,
        people=book.people,
        teammates=book.teammates(student)[1:],
        proposals=Proposals(book, context.now),
        mistake=mistake,
    )


def change_group(context: Context) -> Response:
    book, student = context.assignment.book, context.person.id
    proposals, wanted = Proposals(book, context.now), _ids(context)
    changes: dict[str, Callable[[], None]] = {
        "agree": lambda: proposals.agree(student, wanted),
        "decline": lambda: proposals.decline(student, tuple(sorted(wanted))),
        "withdraw": lambda: proposals.withdraw(student),
        "leave": lambda: proposals.leave(student),
    }
    try:
        changes[choice(context, "action", *changes)]()
    except InputError as error:
        return group(context, error.text)
    return context.redirect("assignments", context.assignment.name, "group")


def _ids(context: Context) -> list[str]:
    """By id alone: looking up a name or an address would tell a classmate's id."""
    roster = context.assignment.book.people.roster
    spelled = {folded(each): each for each in roster}
    typed = entries(context, "members")
    return [each if each in roster else spelled.get(folded(each), each) for each in typed]


def regrade(context: Context, mistake: Text | None = None) -> Response:
    book, student = context.assignment.book, context.person.id
    own = AssignmentStatus(context.assignment, student, context.now)
    return context.page(
        "regrade.html",
        400 if mistake else 200,
        grade=own.grade,
        may_ask=regrades.may_ask(book, student, context.now),
        # A reply may speak of hidden tests, so withdrawing the release hides it.
        requests=regrades.requests_of(book, student) if own.is_released else [],
        longest=regrades.LONGEST_REASON,
        mistake=mistake,
    )


def ask_for_regrade(context: Context) -> Response:
    book = context.assignment.book
    if (exercise := book.exercises.get(context.field("exercise"))) is None:
        raise not_found()
    try:
        regrades.ask(book, context.person.id, exercise, context.field("reason"), context.now)
    except InputError as error:
        return regrade(context, error.text)
    return context.redirect("assignments", context.assignment.name, "regrade")
