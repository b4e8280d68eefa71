"""The web service: students hand in and see results, and staff mark and release.

One process. Its event loop only moves bytes (`transport`, `gate`), and each page is a plain
function that runs in a thread (`routes` lists them all). An upload is committed to the gradebook
before it is acknowledged. The `queue` is only a view of what the gradebook has no result for,
so it is rebuilt at every start. The `dispatcher` hands its jobs to the `crew` of workers.
"""

import fcntl
import logging
import os
import signal
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.routing import Route as StarletteRoute
from starlette.types import ASGIApp

from grader.errors import InputError
from grader.gradebook.database import Database
from grader.gradebook.people import Invitations
from grader.reports.html import stylesheet
from grader.reports.overview import class_script
from grader.service import api, marking, staff, student
from grader.service.auth import Gate, Route, join, join_form, leave
from grader.service.context import Context, Protected, Service, not_found
from grader.service.course import Course
from grader.service.scheduler import Scheduler
from grader.service.staff import export_file, fill_sheet, take_in
from grader.service.student import check_upload

STATIC = Path(__file__).with_name("static")


def home(visit: Context) -> Response:
    return staff.home(visit) if visit.is_staff else student.home(visit)


def health(visit: Context) -> Response:
    """For a monitor. It says nothing of any student, nor what a problem is."""
    course = visit.service.course
    course.database.changes()  # It raises if the gradebook cannot be read.
    state = "degraded" if course.problems else "ok"
    waiting = visit.service.dispatcher.waiting()
    return JSONResponse({"status": state, "waiting": waiting}, 503 if course.problems else 200)


def static(visit: Context) -> Response:
    if (found := _static_files().get(visit.request.path_params["file"])) is None:
        raise not_found()
    text, kind = found
    return Response(text, headers={"cache-control": "max-age=300"}, media_type=kind)


@cache
def _static_files() -> dict[str, tuple[str, str]]:
    style, script = ((STATIC / name).read_text("utf-8") for name in ("service.css", "service.js"))
    return {
        "style.css": (stylesheet() + style, "text/css"),
        "script.js": (class_script() + script, "text/javascript"),
    }


_upload = partial(
    Route, "POST", admits="students", takes_files=True, check_first=check_upload, is_crowded=True
)

ROUTES = [
    Route("GET", "/health", "anyone", health),
    Route("GET", "/static/{file}", "anyone", static),
    Route("GET", "/join", "anyone", join_form),
    Route("POST", "/join", "anyone", join),
    Route("POST", "/leave", "invited", leave),
    Route("GET", "/", "invited", home),
    Route("GET", "/assignments/{assignment}", "students", student.assignment),
    Route("GET", "/assignments/{assignment}/handout.zip", "invited", student.handout),
    _upload("/assignments/{assignment}/submissions", answer=student.hand_in),
    Route("GET", "/submissions/{submission}", "invited", student.submission),
    Route("GET", "/submissions/{submission}/files/{position}", "invited", student.file),
    Route("GET", "/api/assignments", "invited", api.assignments),
    _upload("/api/assignments/{assignment}/submissions", answer=api.hand_in),
    Route("GET", "/api/submissions/{submission}", "invited", api.submission, is_crowded=True),
    Route("GET", "/staff/{assignment}", "staff", staff.overview),
    Route("GET", "/staff/{assignment}/student", "staff", staff.student),
    Route("GET", "/staff/{assignment}/manage", "staff", staff.manage),
    Route("POST", "/staff/{assignment}/extend", "staff", staff.extend),
    Route("POST", "/staff/{assignment}/regrade", "staff", staff.regrade),
    Route("POST", "/staff/{assignment}/release", "staff", staff.release),
    Route("GET", "/staff/{assignment}/mark/{exercise}", "staff", marking.show),
    Route("POST", "/staff/{assignment}/mark/{exercise}", "staff", marking.save),
    Route("POST", "/staff/{assignment}/import", "staff", take_in, takes_files=True),
    Route("POST", "/staff/{assignment}/sheet", "staff", fill_sheet, takes_files=True),
    Route("GET", "/staff/{assignment}/export/{file}", "staff", export_file),
]


def application(service: Service) -> ASGIApp:
    gate = Gate(service)
    app = Starlette(
        routes=[
            StarletteRoute(each.path, partial(gate.enter, each), methods=[each.method])
            for each in ROUTES
        ],
        exception_handlers={HTTPException: gate.no_such_door},
    )
    app.router.redirect_slashes = False  # It would send people out of a proxy's prefix.
    return Protected(app)


SECONDS_TO_FINISH_REQUESTS = 5


def serve(
    root: Path,
    address: tuple[str, int],
    jobs: int,
    max_upload: int,
    on_ready: Callable[[str, Invitations, Iterable[str]], None],
) -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)  # The client is told.
    # A query gives up the interpreter's lock, and must get it back from a page being drawn.
    sys.setswitchinterval(0.0005)
    with _alone_in(root), _listening(*address) as listener, Database(root) as database:
        course = Course(root, database)
        dispatcher = Scheduler(course, jobs)
        config = uvicorn.Config(
            application(Service(course, dispatcher, max_upload)),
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
        with dispatcher:
            host = f"[{address[0]}]" if ":" in address[0] else address[0]
            url = f"http://{host}:{listener.getsockname()[1]}"
            on_ready(url, course.invitations, course.drafts)
            server.run([listener])


@contextmanager
def _alone_in(root: Path) -> Iterator[None]:
    descriptor = os.open(root / "assignments", os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError("This course is already being served. Stop that first.") from None
        yield
    finally:
        os.close(descriptor)


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise InputError(
            f"Cannot listen: {error.strerror}. Give another --port or --host."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
