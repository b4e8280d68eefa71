"""The staff's pages of the whole course: assignments, totals, history, requests, people, links."""

import base64
import re
from collections import Counter

from starlette.responses import Response

from grader.errors import InputError
from grader.gradebook.grades import read_score
from grader.gradebook.invitations import links_table, personal_link, require_address
from grader.gradebook.requests import open_requests, reply_to_request, requests_of
from grader.gradebook.totals import course_totals, students_in
from grader.intake.submission import clean_name
from grader.lms.roster import add_student, enrol, join_students, read_roster
from grader.messages import Text, say
from grader.reports.listing import written_answer
from grader.reports.totals import totals_body, totals_csv
from grader.service.context import Context, Paged, download, not_found
from grader.service.mail import LONGEST_NAME, Letter, Mailing, Recipient
from grader.sheets import write_csv

ACTS_PER_PAGE = 100
REQUESTS_PER_PAGE = 20
TOTALS_PER_PAGE = 200
PEOPLE_PER_PAGE = 200
SECONDS_FOR_A_SHORT_MAILING = 2


def assignments(context: Context) -> Response:
    requests = Counter(each.assignment for each in open_requests(context.course.database))
    return context.page("course_home.html", requests=requests)


def totals(context: Context) -> Response:
    """A large class comes a page at a time, since each total reads every assignment."""
    course = context.course
    everyone = students_in(each.book for each in course.everything.values())
    found = context.matching(everyone)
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
    """From the files, so that an assignment which does not load is an error, and not left out."""
    totals = course_totals(context.course.root, context.course.database, context.now)
    return download("totals.csv", totals_csv(totals, context.language))


def history(context: Context) -> Response:
    database, people = context.course.database, context.people
    searched = "lower(summary || ' ' || translations || ' ' || author || ' ' || assignment)"
    words = context.field("q")
    # Summaries name students by id, so a name is looked for as the ids that have it.
    terms = [words, *(context.matching(people.everyone())[:20] if words else ())]
    has_a_term = " OR ".join([f"instr({searched}, lower(?))"] * len(terms))
    acts = database.acts(
        f"number < ? AND ({has_a_term}) ORDER BY number DESC LIMIT {ACTS_PER_PAGE + 1}",
        context.number("before") or 10**15,
        *terms,
    )
    targets = {act.number: database.act(act.target) for act in acts if act.target}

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
    course, act = context.course, context.course.database.act(context.number("act"))
    with context.watching_scores(act.assignment), course.database.transaction():
        course.database.undo(act.number, context.person.id)
        if not course.invitations.works(context.person):
            raise InputError(say("home.own_link"))
    return context.report_act("course", "history")


def requests(context: Context) -> Response:
    assignments, queue = context.course.everything, open_requests(context.course.database)
    queue = [each for each in queue if each.assignment in assignments]
    return context.page(
        "requests.html",
        paged=Paged(context, queue, REQUESTS_PER_PAGE),
        assignments=assignments,
        requests_of=requests_of,
        written_answer=written_answer,
    )


def reply(context: Context) -> Response:
    book, score = context.assignment_or_draft().book, context.field("score")
    if not (number := context.number("request")):
        raise not_found()
    reply_to_request(
        book,
        number,
        context.field("reply"),
        read_score(score) if score else None,
        context.person.id,
        seen=context.number("seen"),
        with_group=bool(context.field("group")),
    )
    return context.report_act("course", "requests")


# People, and their links.


def everyone(context: Context) -> Response:
    students = context.people.everyone()
    paged = Paged(context, context.matching(students), PEOPLE_PER_PAGE)
    return context.page("people.html", paged=paged, links=context.course.invitations.counts())


def person(context: Context) -> Response:
    student, course = context.student, context.course
    try:
        totals, problem = course.totals([student], context.now), None
    except InputError as error:  # A broken course.toml must not stand between staff and a link.
        totals, problem = None, error.text
    return context.page(
        "person.html",
        student=student,
        links=context.course.invitations.counts()[student],
        assignments=course.assignments.values(),
        totals=totals,
        problem=problem,
    )


def load_roster(context: Context) -> Response:
    with context.on_disk("file") as path:
        enrol(context.course.database, read_roster(path), context.person.id)
    return context.report_act("course", "people")


def add(context: Context) -> Response:
    typed, name, email = map(context.field, ("id", "name", "email"))
    student = add_student(context.course.database, typed, name, email, context.person.id)
    return context.report_act("course", "person", student=student)


def drop(context: Context) -> Response:
    is_dropped = context.is_yes("dropped")
    context.people.set_dropped(context.student, is_dropped, context.person.id)
    return context.report_act("course", "person", student=context.student)


def join(context: Context) -> Response:
    new = context.students[0]
    join_students(context.people, context.student, new, context.person.id)
    return context.report_act("course", "person", student=new)


def links(context: Context) -> Response:
    people, invitations = context.people, context.course.invitations
    students = people.enrolled
    return context.page(
        "links.html",
        count=len(students),
        unlinked=len(students - invitations.counts().keys()),
        without_email=sum(not people.email(each) for each in students),
        staff=sorted(invitations.counts(is_staff=True)),
        mailing=context.service.mailing,
    )


def make_links(context: Context) -> Response:
    """This answer is the only place where the new links are ever shown."""
    invitations, author = context.course.invitations, context.person.id
    ids, is_staff = _chosen(context, "student", "staff", "unlinked", "everyone")
    url, replace = _public_address(context), bool(context.field("replace"))
    with context.course.database.transaction():
        tokens = invitations.add(ids, author, is_staff=is_staff, replace=replace)
        if not invitations.works(context.person):  # They replaced their own, and stay signed in.
            invitations.sign_in(invitations.of([author], is_staff=True)[-1], context.cookie)
    return context.page(
        "new_links.html",
        made={id: personal_link(url, token) for id, token in tokens.items()},
        sheet=base64.b64encode(write_csv(links_table(url, tokens.items()))).decode(),
        is_staff=is_staff,
        did=context.own_act(),
    )


def revoke_links(context: Context) -> Response:
    invitations = context.course.invitations
    [id], is_staff = _chosen(context, "student", "staff")
    if is_staff and id == context.person.id:
        raise InputError(say("home.own_link"))
    if ending := invitations.of([id], is_staff=is_staff):
        invitations.revoke(ending, context.person.id)
    if is_staff:
        return context.report_act("course", "links")
    return context.report_act("course", "person", student=id)


def mail_links(context: Context) -> Response:
    service, people = context.service, context.people
    if service.mail_server is None:
        raise InputError(say("home.no_mail_server"))
    ids, _ = _chosen(context, "student", "unlinked", "everyone")
    recipients = [Recipient(each, people.name(each), people.email(each)) for each in ids]
    name = clean_name(context.field("course"))[:LONGEST_NAME] or service.course.root.name
    letter = Letter(name, _public_address(context), context.language)
    with service.course.database.lock:  # Two presses of the button must not mail everyone twice.
        if service.mailing and service.mailing.is_alive():
            raise InputError(say("home.mailing_already"))
        replace, author = bool(context.field("replace")), context.person.id
        mailing = Mailing(service.course, service.mail_server, letter, recipients, author, replace)
        service.mailing = mailing
        mailing.start()
    mailing.join(SECONDS_FOR_A_SHORT_MAILING)
    return context.redirect("course", "links")


def _chosen(context: Context, *allowed: str) -> tuple[list[str], bool]:
    """Whose links a form is about, and whether they are staff."""
    who = context.choice("who", *allowed)
    if who == "staff":
        if not (name := clean_name(context.field("name"))[:LONGEST_NAME]):
            raise InputError(say("home.empty_name"))
        return [name], True
    if who == "student":
        return [context.student], False
    linked = context.course.invitations.counts() if who == "unlinked" else ()
    if not (ids := sorted(context.people.enrolled.difference(linked))):
        raise InputError(say("home.nobody_needs_a_link"))
    return ids, False


def _public_address(context: Context) -> str:
    """Behind a proxy, only the browser knows it, and service.js puts it into the form."""
    seen = context.field("address") or str(context.request.base_url)
    return require_address(context.service.url or seen)
