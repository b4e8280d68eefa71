"""The pages that students use."""

import logging

from markupsafe import Markup
from starlette.responses import Response

from grader.errors import InputError
from grader.messages import say
from grader.reports import Pages
from grader.service import uploads
from grader.service.transport import Refusal, not_found
from grader.service.viewing import View, prospect, receipts, view
from grader.service.visit import Visit, download

log = logging.getLogger(__name__)


def home(visit: Visit) -> Response:
    editions = visit.service.course.editions.values()
    prospects = [prospect(edition, visit.person.id, visit.now) for edition in editions]
    prospects.sort(key=lambda each: (each.is_released, each.due is None, each.due))
    return visit.page("home.html", prospects=prospects)


def assignment(visit: Visit) -> Response:
    edition, student = visit.edition, visit.person.id
    own = prospect(edition, student, visit.now)
    return visit.page("assignment.html", own=own, receipts=receipts(edition, student))


def handout(visit: Visit) -> Response:
    try:
        return download(f"{visit.edition.name}.zip", visit.edition.handout())
    except InputError as error:
        if visit.is_staff:
            raise
        log.error("%s has no handout: %s", visit.edition.name, error)
        raise Refusal(503, say("service.no_handout")) from None


def hand_in(visit: Visit) -> Response:
    return visit.redirect("submissions", uploads.accept(visit).public_id)


def submission(visit: Visit) -> Response:
    seen = view(visit, visit.attempt)
    return visit.page("submission.html", seen=seen, body=body_of(visit, seen))


def file(visit: Visit) -> Response:
    files = visit.edition.book.attempts.read(visit.attempt).files
    for position, (path, data) in enumerate(files.items()):
        if str(position) == visit.request.path_params["position"]:
            return download(path.rpartition("/")[2], data)
    raise not_found()


def body_of(visit: Visit, seen: View) -> Markup | None:
    if seen.standing is None:
        return None
    return Pages(visit.edition.spec, seen.standing, visit.language).body(seen.reader)
