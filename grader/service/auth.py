"""Signing in, and the guard that every request passes: who asks, for what, and how much."""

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
from urllib.parse import quote, unquote

import python_multipart  # noqa: F401  Starlette would only miss it at the first upload.
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import Message

from grader.errors import GraderFault, InputError
from grader.gradebook.invitations import SIGN_IN_SECONDS, new_secret
from grader.messages import in_browser, pick, say
from grader.service.context import Context, Refusal, Service, too_large

SILENT_SECONDS = 60
SECONDS_TO_FIND_LINK = 900
FORM_BYTES = 100_000
STAFF_FILE_BYTES = 500_000_000
UPLOADS_AT_ONCE = 16
FILES_AT_ONCE = 200
THREADS_AT_ONCE = 2
"""For each person, and for each rushed route."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Route:
    method: Literal["GET", "POST"]
    path: str
    allows: Literal["anyone", "invited", "students", "staff"]
    answer: Callable[[Context], Response]
    takes_files: bool = False
    check: Callable[[Context], None] | None = None
    """Refuses what it can before the body is read."""
    is_rushed: bool = False
    """A whole class uses it at a deadline. It gets few threads, so that pages stay quick."""


class Guard:
    """Authorises and limits requests. Limits go by person, since a class may share an address."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._sending: Counter[str] = Counter()
        self._limits: dict[object, asyncio.Semaphore] = defaultdict(
            lambda: asyncio.Semaphore(THREADS_AT_ONCE)
        )

    async def handle(self, route: Route, request: Request) -> Response:
        in_browser.set(True)
        context = Context(self._service, request)
        rush_limit = self._limits[route] if route.is_rushed else nullcontext()
        try:
            # An upload does not queue here, because that would make it later.
            async with rush_limit if route.method == "GET" else nullcontext():
                await run_in_threadpool(_authorise, route, context)
            if route.method == "POST":
                await self._read_form(route, context)
            person = context.invitation and (context.person.id, context.is_staff)
            own_limit = self._limits[person] if person else nullcontext()
            # Staff may wait for hidden tests, so they must hold no place that students need.
            async with own_limit, nullcontext() if context.is_staff else rush_limit:
                return await run_in_threadpool(route.answer, context)
        except Exception as error:
            return await run_in_threadpool(_refuse, context, _as_refusal(error, context))
        finally:
            await context.form.close()

    def no_such_route(self, request: Request, error: Exception) -> Response:
        assert isinstance(error, HTTPException)
        refusal = Refusal(error.status_code, say("service.not_found"))
        response = _refuse(Context(self._service, request), refusal)
        response.headers.update(error.headers or {})
        return response

    async def _read_form(self, route: Route, context: Context) -> None:
        files = STAFF_FILE_BYTES if context.is_staff else self._service.max_upload
        if route.takes_files:
            request = _bounded(context.request, files + FORM_BYTES, too_large(files))
        else:
            request = _bounded(context.request, FORM_BYTES, Refusal(413, say("service.too_long")))
        sender = context.person.id if route.takes_files else ""
        if sender and self._sending[sender] >= UPLOADS_AT_ONCE:
            raise Refusal(429, say("service.too_fast", seconds=5), retry_after=5)
        max_files = FILES_AT_ONCE if route.takes_files else 0
        self._sending[sender] += 1
        try:
            context.form = await request.form(max_files=max_files, max_fields=200)
        except (HTTPException, ClientDisconnect):
            raise Refusal(400, say("service.bad_form")) from None
        finally:
            self._sending[sender] -= 1
        # Not the first byte's time, or a request held open would beat any deadline.
        context.now = datetime.now(UTC)
        if _bearer(context.request) is None or route.allows == "anyone":
            sent = str(context.form.get("form_key")).encode(errors="replace")
            if not (context.cookie and hmac.compare_digest(sent, context.form_key.encode())):
                raise Refusal(403, say("service.stale_form"))


def _bounded(request: Request, limit: int, refusal: Refusal) -> Request:
    """The same request, whose body is refused as soon as it passes the limit or stalls."""
    if int(request.headers.get("content-length", 0)) > limit:
        raise refusal
    room = limit

    async def receive() -> Message:
        nonlocal room
        try:
            async with asyncio.timeout(SILENT_SECONDS):
                message = await request.receive()
        except TimeoutError:
            raise Refusal(408, say("service.stalled")) from None
        room -= len(message.get("body", b""))
        if room < 0:
            raise refusal
        return message

    return Request(request.scope, receive)


def _bearer(request: Request) -> str | None:
    """Other schemes are ignored: they belong to a proxy, and browsers send them unasked."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def _authorise(route: Route, context: Context) -> None:
    invitations, token = context.course.invitations, _bearer(context.request)
    if token is not None:
        context.invitation = invitations.with_token(token)
    elif context.cookie:
        context.invitation = invitations.with_cookie(context.cookie)
    if route.allows != "anyone" and context.invitation is None:
        raise Refusal(401, say("service.bad_link" if token else "service.signed_out"))
    if route.allows == "staff" and not context.is_staff:
        raise Refusal(403, say("service.staff_only"))
    if route.allows == "students" and context.is_staff:
        raise Refusal(403, say("service.students_only"))
    site = context.request.headers.get("sec-fetch-site")
    if route.method == "POST" and site in ("cross-site", "same-site"):
        raise Refusal(403, say("service.stale_form"))
    if route.check:
        route.check(context)


def _as_refusal(error: Exception, context: Context) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, InputError) and context.is_staff:
        return Refusal(400, error.text)
    is_expected = isinstance(error, InputError | GraderFault | OSError)
    log.error("A request failed: %s", error, exc_info=None if is_expected else error)
    return Refusal(503 if is_expected else 500, say("service.fault"))


def _refuse(context: Context, refusal: Refusal) -> Response:
    request, status = context.request, refusal.status
    response: Response
    if request.scope["path"].startswith("/api/") or _bearer(request) is not None:
        response = JSONResponse({"error": pick(refusal.why, context.language)}, status)
    elif status == 401 and request.method == "GET":
        asked = request.scope["raw_path"][1:].decode("latin-1")
        asked += f"?{request.url.query}" if asked and request.url.query else ""
        return context.redirect("join", **{"next": asked} if asked else {})
    else:
        response = context.page("refusal.html", status, why=refusal.why)
    if status == 401:
        response.headers["www-authenticate"] = "Bearer"
    if refusal.retry_after:
        response.headers["retry-after"] = str(refusal.retry_after)
    return response


def sign_in_form(context: Context) -> Response:
    # A cookie that signs nobody in, so that this form can have a key like every other.
    is_new, context.cookie = not context.cookie, context.cookie or new_secret()
    response = context.page("join.html", is_refused=False, other=None)
    if is_new:
        _set_cookie(response, context, "", context.cookie, SIGN_IN_SECONDS)
    if asked := context.field("next"):  # A cookie, since the link may be opened in another tab.
        _set_cookie(response, context, "_next", quote(asked[:1000], safe=""), SECONDS_TO_FIND_LINK)
    return response


def sign_in(context: Context) -> Response:
    invitations, current = context.course.invitations, context.invitation
    pasted = str(context.form.get("link", ""))
    token = re.sub(r"\W", "", re.split("#|%23", pasted)[-1])
    if (invitation := invitations.with_token(token)) is None:
        return context.page("join.html", 403, is_refused=True, other=None)
    is_other = current and (current.id, current.is_staff) != (invitation.id, invitation.is_staff)
    if is_other and not context.form.get("switch"):  # A link must not switch accounts unnoticed.
        return context.page("join.html", is_refused=False, other=invitation, token=token)
    response = RedirectResponse(context.url() + _page_asked_for(context), 303)
    if invitation != current:  # A new cookie would put the forms in other tabs out of date.
        if current:
            invitations.sign_out(context.cookie)
        _set_cookie(response, context, "", invitations.sign_in(invitation), SIGN_IN_SECONDS)
    _set_cookie(response, context, "_next", "", 0)
    return response


def _page_asked_for(context: Context) -> str:
    """Anyone can write the address that names it, so it must not lead out of the service."""
    asked = unquote(context.request.cookies.get(f"{context.service.cookie_name}_next", ""))
    steps = unquote(asked.partition("?")[0]).split("/")
    is_ours = re.fullmatch(r"[\w%+./?=&~-]+", asked) and {"", ".", ".."}.isdisjoint(steps)
    return asked if is_ours else ""


def sign_out(context: Context) -> Response:
    context.course.invitations.sign_out(context.cookie)
    return context.redirect("join")


def _set_cookie(
    response: Response, context: Context, suffix: str, value: str, seconds: int
) -> None:
    response.set_cookie(
        context.service.cookie_name + suffix,
        value,
        max_age=seconds,
        path=None,  # The browser then takes the folder of /join, with any prefix.
        secure=context.request.scope["scheme"] == "https",
        httponly=True,
        samesite="lax",
    )
