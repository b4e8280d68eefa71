"""The staff's pages about people: the roster, one student, and everyone's links."""

import base64
from collections import Counter

from starlette.responses import Response

from grader.errors import InputError
from grader.gradebook.invitations import links_table, personal_link, require_address
from grader.intake.submission import clean_name
from grader.lms.enrol import add_student, enrol, join_students
from grader.lms.roster import read_roster
from grader.messages import say
from grader.service.acts import done, own_act
from grader.service.context import Context, Paged, on_disk
from grader.service.lookup import matching, the_student, the_students
from grader.service.mail import LONGEST_NAME, Letter, Mailing, Recipient
from grader.sheets import write_csv

PEOPLE_PER_PAGE = 200
SECONDS_FOR_A_SHORT_MAILING = 2


def everyone(context: Context) -> Response:
    students = context.people.everyone()
    paged = Paged(context, matching(context, students), PEOPLE_PER_PAGE)
    return context.page("people.html", paged=paged, links=_link_counts(context))


def person(context: Context) -> Response:
    student, course = the_student(context), context.course
    try:
        totals, problem = course.totals([student], context.now), None
    except InputError as error:  # A broken course.toml must not stand between staff and a link.
        totals, problem = None, error.text
    return context.page(
        "person.html",
        student=student,
        links=_link_counts(context)[student],
        assignments=course.assignments.values(),
        totals=totals,
        problem=problem,
    )


def load_roster(context: Context) -> Response:
    with on_disk(context.one_file("file")) as path:
        enrol(context.course.database, read_roster(path), context.person.id)
    return done(context, "course", "people")


def add(context: Context) -> Response:
    typed, name, email = map(context.field, ("id", "name", "email"))
    student = add_student(context.course.database, typed, name, email, context.person.id)
    return done(context, "course", "person", student=student)


def drop(context: Context) -> Response:
    is_dropped, student = context.choice("dropped", "yes", "no") == "yes", the_student(context)
    context.people.set_dropped(student, is_dropped, context.person.id)
    return done(context, "course", "person", student=student)


def join(context: Context) -> Response:
    new = the_students(context)[0]
    join_students(context.people, the_student(context), new, context.person.id)
    return done(context, "course", "person", student=new)


def links(context: Context) -> Response:
    people, live = context.people, context.course.invitations.live()
    students = _enrolled(context)
    return context.page(
        "links.html",
        count=len(students),
        unlinked=len(set(students) - {each.id for each in live if not each.is_staff}),
        without_email=sum(not people.email(each) for each in students),
        staff=sorted({each.id for each in live if each.is_staff}),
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
        did=own_act(context),
    )


def revoke_links(context: Context) -> Response:
    invitations = context.course.invitations
    [id], is_staff = _chosen(context, "student", "staff")
    if is_staff and id == context.person.id:
        raise InputError(say("home.own_link"))
    if ending := invitations.of([id], is_staff=is_staff):
        invitations.revoke(ending, context.person.id)
    if is_staff:
        return done(context, "course", "links")
    return done(context, "course", "person", student=id)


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
        return [the_student(context)], False
    linked = _link_counts(context) if who == "unlinked" else Counter()
    if not (ids := [each for each in _enrolled(context) if each not in linked]):
        raise InputError(say("home.nobody_needs_a_link"))
    return ids, False


def _enrolled(context: Context) -> list[str]:
    people = context.people
    return sorted(people.roster.keys() - people.dropped)


def _link_counts(context: Context) -> Counter[str]:
    live = context.course.invitations.live()
    return Counter(each.id for each in live if not each.is_staff)


def _public_address(context: Context) -> str:
    """Behind a proxy, only the browser knows it, and service.js puts it into the form."""
    seen = context.field("address") or str(context.request.base_url)
    return require_address(context.service.url or seen)
