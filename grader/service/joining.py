"""From a personal link to a cookie, and out again."""

import re

from starlette.responses import Response

from grader.gradebook.invitations import SIGN_IN_SECONDS, new_secret
from grader.service.visit import Visit


def form(visit: Visit) -> Response:
    if visit.cookie:
        return visit.page("join.html", is_refused=False)
    # A cookie that signs nobody in, so that even this form has a key.
    visit.cookie = new_secret()
    return _with_cookie(visit.page("join.html", is_refused=False), visit, visit.cookie)


def join(visit: Visit) -> Response:
    invitations = visit.service.course.invitations
    pasted = str(visit.form.get("link", ""))
    token = re.sub(r"\W", "", re.split("#|%23", pasted)[-1])
    if (invitation := invitations.with_token(token)) is None:
        return visit.page("join.html", 403, is_refused=True)
    if visit.invitation:
        invitations.sign_out(visit.cookie)
    return _with_cookie(visit.redirect(), visit, invitations.sign_in(invitation))


def leave(visit: Visit) -> Response:
    visit.service.course.invitations.sign_out(visit.cookie)
    return visit.redirect("join")


def _with_cookie(response: Response, visit: Visit, cookie: str) -> Response:
    response.set_cookie(
        visit.service.cookie_name,
        cookie,
        max_age=SIGN_IN_SECONDS,
        path=None,  # The browser then takes the folder of /join, with any prefix.
        secure=visit.request.scope["scheme"] == "https",
        httponly=True,
        samesite="lax",
    )
    return response
