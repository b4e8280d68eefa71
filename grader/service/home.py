"""The course's home for staff: its assignments, totals, history and requests for a regrade."""

import re
from collections import Counter
from collections.abc import Sequence

from starlette.responses import Response

from grader.errors import InputError
from grader.gradebook import regrades
from grader.gradebook.deadlines import end_of_grace
from grader.gradebook.grades import read_score
from grader.gradebook.history import acts_where, find_act, undo
from grader.gradebook.lateness import deadline_order
from grader.gradebook.totals import course_totals, totals_of
from grader.messages import Text, say
from grader.reports.totals import CourseTotals, totals_body, totals_csv
from grader.reports.written import written_answer
from grader.service.context import Context, download, not_found
from grader.service.course import LoadedAssignment
from grader.service.office import (
    Paged,
    assignment_or_draft,
    done,
    matching,
    page,
    people_of,
    whole_number,
)

ACTS_PER_PAGE = 100
REQUESTS_PER_PAGE = 20
TOTALS_PER_PAGE = 200


class AssignmentCard:
    def __init__(self, context: Context, assignment: LoadedAssignment) -> None:
        book, deadline, people = assignment.book, assignment.spec.deadline, people_of(context)
        handed_in = book.handed_in()
        self.name, self.spec = assignment.name, assignment.spec
        self.handed_in = len(handed_in)
        self.students = len(handed_in.union(people.roster) - people.dropped)
        self.waiting, self.held = len(book.attempts.waiting()), len(book.attempts.held_imports())
        self.is_released = book.is_released()
        self.is_overdue = bool(deadline and context.now > end_of_grace(deadline, None))


class QueuedRequest:
    """A request for a regrade, with what staff need in order to answer it."""

    def __init__(self, assignment: LoadedAssignment, request: regrades.RegradeRequest) -> None:
        book, student = assignment.book, request.student
        self.request, self.spec = request, assignment.spec
        self.exercise = book.exercises.get(request.exercise)
        self.grade = book.grade(student)
        self.marking = book.latest_markings(student).get(request.exercise)
        self.teammates = book.teammates(student)[1:]
        own = regrades.requests_of(book, student)
        self.earlier = [each for each in own if each.exercise == request.exercise and each.reply]


def assignments(context: Context) -> Response:
    course = context.service.course
    ordered = sorted(course.everything.values(), key=lambda e: deadline_order(e.book.assignment))
    return page(
        context,
        "course_home.html",
        course=course,
        cards=[AssignmentCard(context, each) for each in ordered],
        requests=Counter(each.assignment for each in regrades.open_requests(course.database)),
    )


def totals_for(context: Context, students: Sequence[str], *withheld: str) -> CourseTotals:
    course = context.service.course
    if not (books := {each.book: each.fingerprint for each in course.everything.values()}):
        return CourseTotals(0, [], context.language)
    return totals_of(course.root, books, students, context.now, withheld)


def totals(context: Context) -> Response:
    """A large class comes a page at a time, since each total reads every assignment."""
    course = context.service.course
    everyone = sorted({id for each in course.everything.values() for id in each.book.students()})
    found = matching(context, everyone)
    paged = Paged(context, found, len(found) + 1 if context.field("all") else TOTALS_PER_PAGE)
    is_whole = len(paged.items) == len(everyone)
    body = totals_body(
        totals_for(context, paged.items),
        context.language,
        lambda student: context.url("course", "person", student=student),
        is_whole=is_whole,
    )
    return page(context, "course_totals.html", paged=paged, body=body, is_whole=is_whole)


def totals_sheet(context: Context) -> Response:
    course = context.service.course
    found = course_totals(course.root, course.database, context.now)
    return download("totals.csv", totals_csv(found, context.language))


def history(context: Context) -> Response:
    database, people = context.service.course.database, people_of(context)
    searched = "lower(summary || ' ' || translations || ' ' || author || ' ' || assignment)"
    words = context.field("q")
    # Summaries name students by id, so a name is looked for as the ids that have it.
    terms = [words, *(matching(context, people.everyone())[:20] if words else ())]
    has_a_term = " OR ".join([f"instr({searched}, lower(?))"] * len(terms))
    acts = acts_where(
        database,
        f"number < ? AND ({has_a_term}) ORDER BY number DESC LIMIT {ACTS_PER_PAGE + 1}",
        whole_number(context.field("before")) or 10**15,
        *terms,
    )
    targets = {act.number: find_act(database, act.target) for act in acts if act.target}

    def pieces(summary: Text, language: str) -> list[tuple[str, bool]]:
        """Its words, and whether each is a student's id."""
        words = re.split(r"([\s,:;']+)", summary.get(language, summary["en"])[:500])
        return [(each, each in people.roster or bool(people.identities_of(each))) for each in words]

    return page(
        context,
        "history.html",
        acts=acts[:ACTS_PER_PAGE],
        has_more=len(acts) > ACTS_PER_PAGE,
        targets=targets,
        pieces=pieces,
    )


def undo_act(context: Context) -> Response:
    course = context.service.course
    with course.database.transaction():
        undo(course.database, whole_number(context.field("act")), context.person.id)
        if not course.invitations.works(context.person):
            raise InputError(say("home.own_link"))
    return done(context, "course", "history")


def requests(context: Context) -> Response:
    course = context.service.course
    assignments = course.everything
    queue = [e for e in regrades.open_requests(course.database) if e.assignment in assignments]
    paged = Paged(context, queue, REQUESTS_PER_PAGE)
    shown = [QueuedRequest(assignments[each.assignment], each) for each in paged.items]
    return page(context, "requests.html", paged=paged, shown=shown, written_answer=written_answer)


def reply(context: Context) -> Response:
    book, score = assignment_or_draft(context).book, context.field("score")
    if not (number := whole_number(context.field("request"))):
        raise not_found()
    regrades.reply(
        book,
        number,
        context.field("reply"),
        read_score(score) if score else None,
        context.person.id,
        seen=whole_number(context.field("seen")),
        with_group=bool(context.field("group")),
    )
    return done(context, "course", "requests")
