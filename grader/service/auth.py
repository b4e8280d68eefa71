"""The one way in to every page: who is asking, whether they may, and how much they may send."""

import asyncio
import hmac
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import python_multipart  # noqa: F401  Starlette would only miss it at the first upload.
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response

from grader.errors import GraderFault, InputError
from grader.gradebook.people import SIGN_IN_SECONDS, new_secret
from grader.messages import pick, say
from grader.service.context import Context, Refusal, Service, bounded, not_found, too_large

FORM_BYTES = 100_000
STAFF_FILE_BYTES = 500_000_000
UPLOADS_AT_ONCE = 16
THREADS_PER_PERSON = 2
THREADS_PER_CROWD = 2

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Route:
    method: Literal["GET", "POST"]
    path: str
    admits: Literal["anyone", "invited", "students", "staff"]
    answer: Callable[[Context], Response]
    takes_files: bool = False
    check_first: Callable[[Context], None] | None = None
    """Refuses what it can before the body is read."""
    is_crowded: bool = False
    """A whole class comes to it at a deadline. They queue apart, so that pages need not."""


class Gate:
    """Limits go by person and never by address, which a whole classroom may share."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._sending: Counter[str] = Counter()
        self._crowds: dict[Route, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(THREADS_PER_CROWD)
        )
        self._turns: dict[str, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(THREADS_PER_PERSON)
        )

    async def enter(self, door: Route, request: Request) -> Response:
        visit = Context(self._service, request)
        crowd = self._crowds[door] if door.is_crowded else nullcontext()
        try:
            if door.is_crowded and door.method == "GET":
                async with crowd:
                    return await run_in_threadpool(_admit_and_answer, door, visit)
            await run_in_threadpool(_admit, door, visit)
            if door.method == "POST":
                await self._read_form(door, visit)
            if visit.invitation is None:
                return await run_in_threadpool(door.answer, visit)
            async with self._turns[visit.person.id], crowd:
                return await run_in_threadpool(door.answer, visit)
        except Exception as error:
            return await run_in_threadpool(_refuse, visit, _as_refusal(error, visit))
        finally:
            await visit.form.close()

    def no_such_door(self, request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        response = _refuse(
            Context(self._service, request), Refusal(error.status_code, not_found().why)
        )
        response.headers.update(error.headers or {})
        return response

    async def _read_form(self, door: Route, visit: Context) -> None:
        files = STAFF_FILE_BYTES if visit.is_staff else self._service.max_upload
        if door.takes_files:
            request = bounded(visit.request, files + FORM_BYTES, too_large(files))
        else:
            request = bounded(visit.request, FORM_BYTES, Refusal(413, say("service.too_long")))
        sender = visit.person.id if door.takes_files else ""
        if sender and self._sending[sender] >= UPLOADS_AT_ONCE:
            raise Refusal(429, say("service.too_fast", seconds=5), retry_after=5)
        self._sending[sender] += 1
        try:
            visit.form = await request.form(max_files=10 * door.takes_files, max_fields=200)
        except (HTTPException, ClientDisconnect):
            raise Refusal(400, say("service.bad_form")) from None
        finally:
            self._sending[sender] -= 1
        # Not the first byte's time, or a request held open would beat any deadline.
        visit.now = datetime.now(UTC)
        if _bearer(visit.request) is None or door.admits == "anyone":
            sent = str(visit.form.get("form_key")).encode(errors="replace")
            if not (visit.cookie and hmac.compare_digest(sent, visit.form_key.encode())):
                raise Refusal(403, say("service.stale_form"))


def _bearer(request: Request) -> str | None:
    """Any other scheme is a proxy's business, and a browser would send it unasked."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def _admit(door: Route, visit: Context) -> None:
    invitations, token = visit.service.course.invitations, _bearer(visit.request)
    if token is not None:
        visit.invitation = invitations.with_token(token)
    elif visit.cookie:
        visit.invitation = invitations.with_cookie(visit.cookie)
    if door.admits != "anyone" and visit.invitation is None:
        raise Refusal(401, say("service.bad_link" if token else "service.signed_out"))
    if door.admits == "staff" and not visit.is_staff:
        raise Refusal(403, say("service.staff_only"))
    if door.admits == "students" and visit.is_staff:
        raise Refusal(403, say("service.students_only"))
    site = visit.request.headers.get("sec-fetch-site")
    if door.method == "POST" and site in ("cross-site", "same-site"):
        raise Refusal(403, say("service.stale_form"))
    if door.check_first:
        door.check_first(visit)


def _admit_and_answer(door: Route, visit: Context) -> Response:
    _admit(door, visit)
    return door.answer(visit)


def _as_refusal(error: Exception, visit: Context) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, InputError) and visit.is_staff:
        return Refusal(400, say("service.bad_input", why=str(error)))
    is_expected = isinstance(error, InputError | GraderFault | OSError)
    log.error("A request failed: %s", error, exc_info=None if is_expected else error)
    return Refusal(503 if is_expected else 500, say("service.fault"))


def _refuse(visit: Context, refusal: Refusal) -> Response:
    request, status = visit.request, refusal.status
    response: Response
    if request.scope["path"].startswith("/api/") or _bearer(request) is not None:
        response = JSONResponse({"error": pick(refusal.why, visit.language)}, status)
    elif status == 401 and request.method == "GET":
        return visit.redirect("join")
    else:
        response = visit.page("refusal.html", status, why=refusal.why)
    if status == 401:
        response.headers["www-authenticate"] = "Bearer"
    if refusal.retry_after:
        response.headers["retry-after"] = str(refusal.retry_after)
    return response


def join_form(visit: Context) -> Response:
    if visit.cookie:
        return visit.page("join.html", is_refused=False)
    # A cookie that signs nobody in, so that even this form has a key.
    visit.cookie = new_secret()
    return _with_cookie(visit.page("join.html", is_refused=False), visit, visit.cookie)


def join(visit: Context) -> Response:
    invitations = visit.service.course.invitations
    pasted = str(visit.form.get("link", ""))
    token = re.sub(r"\W", "", re.split("#|%23", pasted)[-1])
    if (invitation := invitations.with_token(token)) is None:
        return visit.page("join.html", 403, is_refused=True)
    if visit.invitation:
        invitations.sign_out(visit.cookie)
    return _with_cookie(visit.redirect(), visit, invitations.sign_in(invitation))


def leave(visit: Context) -> Response:
    visit.service.course.invitations.sign_out(visit.cookie)
    return visit.redirect("join")


def _with_cookie(response: Response, visit: Context, cookie: str) -> Response:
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
