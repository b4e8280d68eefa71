"""The course's home for staff: its assignments, totals, history and requests for a regrade."""

import re
from collections import Counter

from starlette.responses import Response

from grader.errors import InputError
from grader.gradebook import regrades
from grader.gradebook.deadlines import end_of_grace
from grader.gradebook.grades import read_score
from grader.gradebook.history import acts_where, find_act, undo
from grader.gradebook.totals import course_totals
from grader.messages import Text, say
from grader.reports.listing import written_answer
from grader.reports.totals import totals_body, totals_csv
from grader.service.acts import done, watching_scores
from grader.service.context import Context, Paged, download, not_found
from grader.service.course import LoadedAssignment
from grader.service.lookup import matching

ACTS_PER_PAGE = 100
REQUESTS_PER_PAGE = 20
TOTALS_PER_PAGE = 200


class AssignmentCard:
    def __init__(self, context: Context, assignment: LoadedAssignment) -> None:
        book, deadline, people = assignment.book, assignment.spec.deadline, context.people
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
    course = context.course
    return context.page(
        "course_home.html",
        course=course,
        cards=[AssignmentCard(context, each) for each in course.by_deadline()],
        requests=Counter(each.assignment for each in regrades.open_requests(course.database)),
    )


def totals(context: Context) -> Response:
    """A large class comes a page at a time, since each total reads every assignment."""
    course = context.course
    everyone = sorted({id for each in course.everything.values() for id in each.book.students()})
    found = matching(context, everyone)
    paged = Paged(context, found, len(found) + 1 if context.field("all") else TOTALS_PER_PAGE)
    is_whole = len(paged.items) == len(everyone)
    body = totals_body(
        course.totals(paged.items, context.now),
        context.language,
        lambda student: context.url("course", "person", student=student),
        is_whole=is_whole,
    )
    return context.page("course_totals.html", paged=paged, body=body, is_whole=is_whole)


def totals_sheet(context: Context) -> Response:
    course = context.course
    found = course_totals(course.root, course.database, context.now)
    return download("totals.csv", totals_csv(found, context.language))


def history(context: Context) -> Response:
    database, people = context.course.database, context.people
    searched = "lower(summary || ' ' || translations || ' ' || author || ' ' || assignment)"
    words = context.field("q")
    # Summaries name students by id, so a name is looked for as the ids that have it.
    terms = [words, *(matching(context, people.everyone())[:20] if words else ())]
    has_a_term = " OR ".join([f"instr({searched}, lower(?))"] * len(terms))
    acts = acts_where(
        database,
        f"number < ? AND ({has_a_term}) ORDER BY number DESC LIMIT {ACTS_PER_PAGE + 1}",
        context.number("before") or 10**15,
        *terms,
    )
    targets = {act.number: find_act(database, act.target) for act in acts if act.target}

    def pieces(summary: Text, language: str) -> list[tuple[str, bool]]:
        """Its words, and whether each is a student's id."""
        words = re.split(r"([\s,:;']+)", summary.get(language, summary["en"])[:500])
        return [(each, each in people.roster or bool(people.identities_of(each))) for each in words]

    return context.page(
        "history.html",
        acts=acts[:ACTS_PER_PAGE],
        has_more=len(acts) > ACTS_PER_PAGE,
        targets=targets,
        pieces=pieces,
    )


def undo_act(context: Context) -> Response:
    course, act = context.course, find_act(context.course.database, context.number("act"))
    with watching_scores(context, act.assignment), course.database.transaction():
        undo(course.database, act.number, context.person.id)
        if not course.invitations.works(context.person):
            raise InputError(say("home.own_link"))
    return done(context, "course", "history")


def requests(context: Context) -> Response:
    course = context.course
    assignments = course.everything
    queue = [e for e in regrades.open_requests(course.database) if e.assignment in assignments]
    paged = Paged(context, queue, REQUESTS_PER_PAGE)
    shown = [QueuedRequest(assignments[each.assignment], each) for each in paged.items]
    return context.page("requests.html", paged=paged, shown=shown, written_answer=written_answer)


def reply(context: Context) -> Response:
    book, score = context.assignment_or_draft().book, context.field("score")
    if not (number := context.number("request")):
        raise not_found()
    regrades.reply(
        book,
        number,
        context.field("reply"),
        read_score(score) if score else None,
        context.person.id,
        seen=context.number("seen"),
        with_group=bool(context.field("group")),
    )
    return done(context, "course", "requests")
