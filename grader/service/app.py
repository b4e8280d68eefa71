"""The web service: students hand in and see results, and staff mark and release.

It is one process. Its event loop only moves bytes, and each page is a plain function from a Context
to a response, which runs in a thread. To add a page, write that function in one of the modules here
and its template in templates/, and add a line to ROUTES that says who may open it.
"""

import asyncio
import fcntl
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.routing import Route as StarletteRoute
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from grader.errors import InputError
from grader.gradebook.database import Database
from grader.gradebook.invitations import Invitations
from grader.reports.html import stylesheet
from grader.reports.overview import class_script
from grader.service import api, auth, home, marking, staff, student
from grader.service.auth import Guard, Route
from grader.service.context import Context, Service, found
from grader.service.course import Course
from grader.service.mail import MailServer
from grader.service.scheduler import Scheduler

LINGER_SECONDS = 10
LINGER_SILENT_SECONDS = 1
LINGER_BYTES = 200_000_000

HEADERS = {
    b"content-security-policy": b"default-src 'none'; script-src 'self'; style-src 'self'; "
    b"img-src data:; font-src 'self'; connect-src 'self'; form-action 'self'; "
    b"base-uri 'none'; frame-ancestors 'none'",
    b"x-content-type-options": b"nosniff",
    b"x-frame-options": b"DENY",
    b"referrer-policy": b"no-referrer",
    b"cross-origin-opener-policy": b"same-origin",
    b"cross-origin-resource-policy": b"same-origin",
    b"cache-control": b"no-store",
}
SECONDS_TO_FINISH_REQUESTS = 5
STATIC = Path(__file__).with_name("static")
MATH_FONT = Path(
    str(distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSerif.ttf"))
)
"""Many phones have no font in which brackets stretch and accents find their place."""
STATIC_FILES: dict[str, tuple[str | bytes, str]] = {
    "style.css": (stylesheet() + (STATIC / "service.css").read_text("utf-8"), "text/css"),
    "script.js": (class_script() + (STATIC / "service.js").read_text("utf-8"), "text/javascript"),
    "math.ttf": (MATH_FONT.read_bytes(), "font/ttf"),
}


def front_page(context: Context) -> Response:
    return home.assignments(context) if context.is_staff else student.home(context)


def health(context: Context) -> Response:
    """For a monitor. It says nothing of any student, nor what a problem is."""
    course = context.course
    is_well = course.database.has_room(context.service.max_upload) and not course.problems
    state = {"status": "ok" if is_well else "degraded"}
    waiting = context.service.scheduler.waiting()
    return JSONResponse(state | {"waiting": waiting}, 200 if is_well else 503)


def static(context: Context) -> Response:
    text, kind = found(STATIC_FILES.get(context.request.path_params["file"]))
    return Response(text, headers={"cache-control": "max-age=300"}, media_type=kind)


def _upload(path: str, answer: Callable[[Context], Response]) -> Route:
    check = student.check_upload
    return Route("POST", path, "students", answer, takes_files=True, check=check, is_rushed=True)


ROUTES = [
    Route("GET", "/health", "anyone", health),
    Route("GET", "/static/{file}", "anyone", static),
    Route("GET", "/", "invited", front_page),
    Route("GET", "/join", "anyone", auth.sign_in_form),
    Route("POST", "/join", "anyone", auth.sign_in),
    Route("POST", "/leave", "invited", auth.sign_out),
    Route("GET", "/assignments/{assignment}", "students", student.assignment_page),
    Route("GET", "/assignments/{assignment}/handout.zip", "invited", student.handout),
    _upload("/assignments/{assignment}/submissions", student.hand_in),
    Route("GET", "/submissions/{submission}", "invited", student.submission),
    Route("POST", "/submissions/{submission}/again", "students", student.go_back),
    Route("GET", "/submissions/{submission}/files/{position}", "invited", student.submitted_file),
    Route("GET", "/assignments/{assignment}/task", "invited", student.task),
    Route("GET", "/scores", "students", student.scores),
    Route("GET", "/assignments/{assignment}/group", "students", student.group),
    Route("POST", "/assignments/{assignment}/group", "students", student.change_group),
    Route("GET", "/assignments/{assignment}/regrade", "students", student.regrade),
    Route("POST", "/assignments/{assignment}/regrade", "students", student.send_regrade_request),
    Route("GET", "/api/assignments", "invited", api.assignments),
    _upload("/api/assignments/{assignment}/submissions", api.hand_in),
    Route("GET", "/api/submissions/{submission}", "invited", api.submission, is_rushed=True),
    Route("GET", "/course/totals", "staff", home.totals),
    Route("GET", "/course/totals.csv", "staff", home.totals_sheet),
    Route("GET", "/course/history", "staff", home.history),
    Route("POST", "/course/undo", "staff", home.undo_act),
    Route("GET", "/course/requests", "staff", home.requests),
    Route("POST", "/staff/{assignment}/reply", "staff", home.reply),
    Route("GET", "/course/people", "staff", home.everyone),
    Route("GET", "/course/person", "staff", home.person),
    Route("POST", "/course/roster", "staff", home.load_roster, takes_files=True),
    Route("POST", "/course/add", "staff", home.add),
    Route("POST", "/course/drop", "staff", home.drop),
    Route("POST", "/course/join", "staff", home.join),
    Route("GET", "/course/links", "staff", home.links),
    Route("POST", "/course/links", "staff", home.make_links),
    Route("POST", "/course/revoke", "staff", home.revoke_links),
    Route("POST", "/course/mail", "staff", home.mail_links),
    Route("GET", "/submissions/{submission}/executed.ipynb", "staff", staff.notebook),
    Route("GET", "/staff/{assignment}", "staff", staff.overview),
    Route("GET", "/staff/{assignment}/student", "staff", staff.student),
    Route("GET", "/staff/{assignment}/manage", "staff", staff.manage),
    Route("POST", "/staff/{assignment}/extend", "staff", staff.extend),
    Route("POST", "/staff/{assignment}/regrade", "staff", staff.regrade),
    Route("POST", "/staff/{assignment}/release", "staff", staff.release),
    Route("GET", "/staff/{assignment}/dates", "staff", staff.dates),
    Route("POST", "/staff/{assignment}/open", "staff", staff.open_or_hide),
    Route("POST", "/staff/{assignment}/deadline", "staff", staff.deadline),
    Route("POST", "/staff/{assignment}/choose", "staff", staff.choose_attempt),
    Route("POST", "/staff/{assignment}/grant", "staff", staff.grant_attempts),
    Route("GET", "/staff/{assignment}/groups", "staff", staff.groups),
    Route("POST", "/staff/{assignment}/groups", "staff", staff.set_groups, takes_files=True),
    Route("GET", "/staff/{assignment}/similar", "staff", staff.similar),
    Route("POST", "/staff/{assignment}/import", "staff", staff.import_work, takes_files=True),
    Route("POST", "/staff/{assignment}/sheet", "staff", staff.fill_sheet, takes_files=True),
    Route("GET", "/staff/{assignment}/feedback.zip", "staff", staff.feedback_zip),
    Route("GET", "/staff/{assignment}/export/{file}", "staff", staff.export_file),
    Route("GET", "/staff/{assignment}/files", "staff", staff.waiting),
    Route("GET", "/staff/{assignment}/waiting", "staff", staff.waiting_file),
    Route("POST", "/staff/{assignment}/assign", "staff", staff.assign_file),
    Route("POST", "/staff/{assignment}/discard", "staff", staff.discard_file),
    Route("POST", "/staff/{assignment}/accept", "staff", staff.accept_import),
    Route("GET", "/staff/{assignment}/mark/{exercise}", "staff", marking.show),
    Route("POST", "/staff/{assignment}/mark/{exercise}", "staff", marking.save),
    Route("GET", "/staff/{assignment}/mark/{exercise}/comments", "staff", marking.comments),
    Route("POST", "/staff/{assignment}/mark/{exercise}/comments", "staff", marking.change_comment),
]


def application(service: Service) -> ASGIApp:
    guard = Guard(service)
    app = Starlette(
        routes=[
            StarletteRoute(each.path, partial(guard.handle, each), methods=[each.method])
            for each in ROUTES
        ],
        exception_handlers={HTTPException: guard.no_such_route},
    )
    app.router.redirect_slashes = False  # It would send people out of a proxy's prefix.
    return SecurityHeaders(app)


class SecurityHeaders:
    """Adds HEADERS to every answer, and makes sure that a client still sending can read it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        given = dict(scope["headers"])
        is_unread = b"transfer-encoding" in given or given.get(b"content-length", b"0") != b"0"

        async def receiving() -> Message:
            nonlocal is_unread
            message = await receive()
            is_unread = message.get("more_body", False)
            return message

        async def sending(message: Message) -> None:
            if message["type"] == "http.response.start":
                own = dict(message["headers"])
                added = HEADERS | ({b"connection": b"close"} if is_unread else {})
                message["headers"] += [each for each in added.items() if each[0] not in own]
            elif is_unread and not message.get("more_body"):
                await send({**message, "more_body": True})
                await _linger(receive)
                message = {"type": "http.response.body"}
            await send(message)

        await self._app(scope, receiving, sending)


async def _linger(receive: Receive) -> None:
    """Closing on unread bytes resets the connection, and the client never reads the answer."""
    dropped = 0
    with suppress(TimeoutError):
        async with asyncio.timeout(LINGER_SECONDS):
            while dropped < LINGER_BYTES:
                message = await asyncio.wait_for(receive(), LINGER_SILENT_SECONDS)
                if not message.get("more_body"):
                    return
                dropped += len(message["body"])


def serve(
    root: Path,
    address: tuple[str, int],
    jobs: int,
    max_upload: int,
    public_url: str,
    mail_server: MailServer | None,
    on_ready: Callable[[str, Invitations, Iterable[str]], None],
) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # The client is told.
    # Each query releases the GIL, and would wait 5 ms to get it back from a page being rendered.
    sys.setswitchinterval(0.0005)
    _lock_course(root)
    with _listening(*address) as listener, Database(root) as database:
        course = Course(root, database)
        scheduler = Scheduler(course, jobs)
        config = uvicorn.Config(
            application(Service(course, scheduler, max_upload, public_url, mail_server)),
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_keep_alive=75,
            timeout_graceful_shutdown=SECONDS_TO_FINISH_REQUESTS,
        )
        server = uvicorn.Server(config)
        # uvicorn hears signals only while it runs, and then raises them again.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        with scheduler.running():
            host = f"[{address[0]}]" if ":" in address[0] else address[0]
            url = f"http://{host}:{listener.getsockname()[1]}"
            on_ready(url, course.invitations, course.drafts)
            server.run([listener])


def _lock_course(root: Path) -> None:
    """The lock lasts until this process ends."""
    try:
        fcntl.flock(os.open(root / "assignments", os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise InputError("This course is already being served. Stop that first.") from None


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        message = f"Cannot listen: {error.strerror}. Give another --port or --host."
        raise InputError(message) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
