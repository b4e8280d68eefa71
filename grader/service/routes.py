"""Every address, and who may use it."""

from functools import cache, partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp

from grader.reports import class_script, stylesheet
from grader.service import api, joining, lms, marking, staff, students, uploads
from grader.service.gate import Door, Gate
from grader.service.transport import Protected, not_found
from grader.service.visit import Service, Visit

STATIC = Path(__file__).with_name("static")


def home(visit: Visit) -> Response:
    return staff.home(visit) if visit.is_staff else students.home(visit)


def health(visit: Visit) -> Response:
    """For a monitor. It says nothing of any student, nor what a problem is."""
    course = visit.service.course
    course.database.changes()  # It raises if the gradebook cannot be read.
    state = "degraded" if course.problems else "ok"
    waiting = visit.service.dispatcher.waiting()
    return JSONResponse({"status": state, "waiting": waiting}, 503 if course.problems else 200)


def static(visit: Visit) -> Response:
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
    Door, "POST", admits="students", takes_files=True, check_first=uploads.check, is_crowded=True
)

DOORS = [
    Door("GET", "/health", "anyone", health),
    Door("GET", "/static/{file}", "anyone", static),
    Door("GET", "/join", "anyone", joining.form),
    Door("POST", "/join", "anyone", joining.join),
    Door("POST", "/leave", "invited", joining.leave),
    Door("GET", "/", "invited", home),
    Door("GET", "/assignments/{assignment}", "students", students.assignment),
    Door("GET", "/assignments/{assignment}/handout.zip", "invited", students.handout),
    _upload("/assignments/{assignment}/submissions", answer=students.hand_in),
    Door("GET", "/submissions/{submission}", "invited", students.submission),
    Door("GET", "/submissions/{submission}/files/{position}", "invited", students.file),
    Door("GET", "/api/assignments", "invited", api.assignments),
    _upload("/api/assignments/{assignment}/submissions", answer=api.hand_in),
    Door("GET", "/api/submissions/{submission}", "invited", api.submission, is_crowded=True),
    Door("GET", "/staff/{assignment}", "staff", staff.overview),
    Door("GET", "/staff/{assignment}/student", "staff", staff.student),
    Door("GET", "/staff/{assignment}/manage", "staff", staff.manage),
    Door("POST", "/staff/{assignment}/extend", "staff", staff.extend),
    Door("POST", "/staff/{assignment}/regrade", "staff", staff.regrade),
    Door("POST", "/staff/{assignment}/release", "staff", staff.release),
    Door("GET", "/staff/{assignment}/mark/{exercise}", "staff", marking.show),
    Door("POST", "/staff/{assignment}/mark/{exercise}", "staff", marking.save),
    Door("POST", "/staff/{assignment}/import", "staff", lms.take_in, takes_files=True),
    Door("POST", "/staff/{assignment}/sheet", "staff", lms.fill_sheet, takes_files=True),
    Door("GET", "/staff/{assignment}/export/{file}", "staff", lms.export_file),
]


def application(service: Service) -> ASGIApp:
    gate = Gate(service)
    app = Starlette(
        routes=[
            Route(each.path, partial(gate.enter, each), methods=[each.method]) for each in DOORS
        ],
        exception_handlers={HTTPException: gate.no_such_door},
    )
    app.router.redirect_slashes = False  # It would send people out of a proxy's prefix.
    return Protected(app)
