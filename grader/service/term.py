"""A student's pages for the term: their scores, their group and their regrades."""

from collections.abc import Callable

from starlette.responses import Response

from grader.errors import InputError
from grader.gradebook import regrades
from grader.gradebook.grades import StudentRecord
from grader.gradebook.proposals import Proposals
from grader.lms.enrol import folded
from grader.messages import Text
from grader.service.context import Context, not_found
from grader.service.student import AssignmentStatus


def scores(context: Context) -> Response:
    course, student = context.course, context.person.id
    shown = [each for each in course.by_deadline() if not each.spec.draft]
    statuses = [AssignmentStatus(each, student, context.now) for each in shown]
    released = {each.assignment.name for each in statuses if each.is_released}
    totals = course.totals([student], context.now, withheld=course.everything.keys() - released)
    late_days = {e.name: StudentRecord(e.book, student).late_cost().late_days for e in shown}
    return context.page("scores.html", statuses=statuses, totals=totals, late_days=late_days)


def group(context: Context, mistake: Text | None = None) -> Response:
    book, student = context.assignment.book, context.person.id
    return context.page(
        "group.html",
        400 if mistake else 200,
        student=student,
        people=context.people,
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
        changes[context.choice("action", *changes)]()
    except InputError as error:
        return group(context, error.text)
    return context.redirect("assignments", context.assignment.name, "group")


def _ids(context: Context) -> list[str]:
    """By id alone: looking up a name or an address would tell a classmate's id."""
    roster = context.assignment.book.people.roster
    spelled = {folded(each): each for each in roster}
    typed = context.fields("members")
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
