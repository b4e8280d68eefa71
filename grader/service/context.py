"""Context, which every page's function is given: one request, and the ways to answer it."""

import math
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache, cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Generic, TypeVar
from urllib.parse import quote, urlencode
from zoneinfo import ZoneInfo, available_timezones

from jinja2 import Environment, FileSystemLoader
from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from grader.assignment import Spec
from grader.comparing import Comparison
from grader.errors import InputError
from grader.gradebook.attempts import Attempt
from grader.gradebook.database import Act
from grader.gradebook.deadlines import zoned
from grader.gradebook.fingerprint import sha256
from grader.gradebook.grades import Gradebook
from grader.gradebook.invitations import Invitation
from grader.gradebook.people import People
from grader.intake.submission import safe_path
from grader.messages import LANGUAGES, Text, say
from grader.reports.html import environment
from grader.service.course import Course, LoadedAssignment
from grader.service.mail import Mailing, MailServer
from grader.service.scheduler import Scheduler

LANGUAGE_COOKIE = "grader_language"
ZONE_COOKIE = "grader_zone"
"""service.js sets it."""

T = TypeVar("T")

zone_names = cache(available_timezones)
_readers_zone: ContextVar[ZoneInfo | None] = ContextVar("readers_zone", default=None)
"""For the `clock` filter, since a macro cannot see its page's variables."""


class Refusal(Exception):
    """Becomes a page or a JSON error, in the reader's language."""

    def __init__(self, status: int, why: Text, retry_after: int | None = None) -> None:
        super().__init__(why["en"])
        self.status, self.why, self.retry_after = status, why, retry_after


def not_found() -> Refusal:
    return Refusal(404, say("service.not_found"))


def found(value: T | None) -> T:
    if value is None:
        raise not_found()
    return value


def too_large(limit: int) -> Refusal:
    return Refusal(413, say("service.too_large", megabytes=limit // 10**6))


@dataclass
class Service:
    """What all requests share."""

    course: Course
    scheduler: Scheduler
    max_upload: int
    url: str = ""
    """Its public address, if it was told one."""
    mail_server: MailServer | None = None
    mailing: Mailing | None = None
    """The last one."""
    comparisons: dict[str, Comparison] = field(default_factory=dict)
    """The last search for similar work, by assignment."""
    being_marked: dict[tuple[str, str, str], tuple[str, float]] = field(default_factory=dict)
    """For an assignment, an exercise and a marker: whose answer they opened last, and when."""
    opening_paid_at: dict[str, float] = field(default_factory=dict)
    """By student: when their share of a core will have covered the opening of their uploads."""
    feedback_zips: dict[str, tuple[str, bytes]] = field(default_factory=dict)
    """The last one that each member of staff made, with the key in its link."""
    lowered: dict[int, dict[str, tuple[float, float | None]]] = field(default_factory=dict)
    """By act and student: a score before the act, and the lower or unknown one after it."""

    @cached_property
    def cookie_name(self) -> str:
        """Browsers share cookies between ports, where other courses may be served."""
        return f"grader_{sha256(bytes(self.course.root))[:8]}"


class Context:
    def __init__(self, service: Service, request: Request) -> None:
        self.service, self.course, self.request = service, service.course, request
        self.cookie = request.cookies.get(service.cookie_name, "")
        self.language = _language(request)
        self.zone = _zone(request)
        """The reader's time zone, once their browser has told it."""
        self.invitation: Invitation | None = None
        self.form = FormData()
        self.now = datetime.now(UTC)
        """When the request's last byte arrived."""

    @property
    def person(self) -> Invitation:
        assert self.invitation
        return self.invitation

    @property
    def is_staff(self) -> bool:
        return bool(self.invitation and self.invitation.is_staff)

    @property
    def people(self) -> People:
        return People.of(self.course.database)

    @property
    def form_key(self) -> str:
        """What a form must send back. Only our own pages can know it."""
        return sha256(f"form {self.cookie}".encode(errors="replace"))

    @cached_property
    def assignment(self) -> LoadedAssignment:
        """The assignment that the path names, or whose submission it names."""
        course, named = self.course, self.request.path_params
        query = "SELECT assignment FROM attempts WHERE public_id = ?"
        name = named.get("assignment") or course.database.value(query, named["submission"])
        return found(course.assignments.get(name))

    @property
    def book(self) -> Gradebook:
        return self.assignment.book

    def assignment_or_draft(self) -> LoadedAssignment:
        """As `assignment`, which then gives the same, but staff may name a draft."""
        draft = self.course.drafts.get(self.request.path_params["assignment"])
        if draft and self.is_staff:
            self.assignment = draft
        return self.assignment

    @cached_property
    def attempt(self) -> Attempt:
        """The attempt that the path names. Another student's is refused as if it did not exist."""
        named, student = self.request.path_params["submission"], self.person.id
        return found(self.book.attempts.get(named, None if self.is_staff else student))

    @cached_property
    def student(self) -> str:
        """The one whom staff name in the field `student`."""
        typed, assignment = self.field("student"), self.request.path_params.get("assignment", "")
        if student := self.people.find(typed, assignment) or self.people.named(typed):
            return student
        raise Refusal(404, say("people.no_such_student", typed=typed[:100]))

    @cached_property
    def students(self) -> list[str]:
        """Those whom staff name in the fields `students`, each once."""
        if not (typed := self.fields("students")):
            raise InputError(say("people.empty_id"))
        return self.people.require_all(typed, self.request.path_params.get("assignment", ""))

    def matching(self, students: Sequence[str]) -> Sequence[str]:
        """Those whom the search box finds."""
        return self.people.search(self.field("q"), students)

    def field(self, name: str) -> str:
        value = self.form.get(name, self.request.query_params.get(name))
        return value.replace("\r\n", "\n").strip() if isinstance(value, str) else ""

    def fields(self, name: str) -> list[str]:
        """What was typed into the fields of this name, less the empty ones."""
        values = self.form.getlist(name)
        return [each.strip() for each in values if isinstance(each, str) and each.strip()]

    def number(self, name: str) -> int:
        """0 for anything but a whole number."""
        return int(typed) if re.fullmatch(r"[0-9]{1,15}", typed := self.field(name)) else 0

    def choice(self, name: str, *allowed: str) -> str:
        if (value := self.field(name)) not in allowed:
            raise Refusal(400, say("service.bad_form"))
        return value

    def is_yes(self, name: str) -> bool:
        return self.choice(name, "yes", "no") == "yes"

    def files(self, name: str) -> list[UploadFile]:
        """A browser sends a nameless file for a field that was left empty."""
        sent = self.form.getlist(name)
        return [each for each in sent if isinstance(each, UploadFile) and each.filename]

    def one_file(self, name: str) -> UploadFile:
        if len(files := self.files(name)) != 1:
            raise Refusal(400, say("service.one_file"))
        if not files[0].size:
            raise Refusal(400, say("service.empty_file"))
        return files[0]

    @contextmanager
    def on_disk(self, name: str) -> Iterator[Path]:
        """A field's one file, under its own name. Errors do not show the temporary folder."""
        file = self.one_file(name)
        with TemporaryDirectory(prefix="grader-") as folder:
            path = Path(folder, file_name(file))
            with path.open("wb") as copy:
                shutil.copyfileobj(file.file, copy)
            try:
                yield path
            except InputError as error:
                why = {each: words.replace(f"{folder}/", "") for each, words in error.text.items()}
                raise InputError(why) from None

    def url(self, *steps: object, **query: str) -> str:
        """Relative, so that it holds under whatever prefix a proxy gives the service."""
        root = "../" * (self.request.scope["raw_path"].count(b"/") - 1) or "./"
        path = "/".join(quote(str(step), safe="") for step in steps)
        return root + path + (f"?{urlencode(query)}" if query else "")

    def in_language(self, language: str) -> str:
        if self.request.method != "GET":
            return self.url("" if self.invitation else "join", lang=language)
        return "?" + urlencode({**self.request.query_params, "lang": language})

    def redirect(self, *steps: object, **query: str) -> Response:
        return RedirectResponse(self.url(*steps, **query), 303)

    def to_staff_page(self, *steps: object, **query: str) -> Response:
        return self.redirect("staff", self.assignment.name, *steps, **query)

    def report_act(self, *steps: object, **query: str) -> Response:
        """Go to a page that names this request's act, and offers to undo it."""
        self.course.refresh()
        act = self.own_act()
        return self.redirect(*steps, **query, did=str(act.number if act else 0))

    def report_act_on(self, *steps: object, **query: str) -> Response:
        """The same, on a staff page of the request's assignment."""
        return self.report_act("staff", self.assignment.name, *steps, **query)

    def own_act(self) -> Act | None:
        condition = "author = ? AND time >= ? ORDER BY number DESC LIMIT 1"
        acts = self.course.database.acts(condition, self.person.id, self.now.isoformat())
        return next(iter(acts), None)

    @contextmanager
    def watching_scores(self, assignment: str = "") -> Iterator[None]:
        """For an act that may lower scores as a side effect. Its report then lists them."""
        name = assignment or self.request.path_params.get("assignment", "")
        before = self.course.scores(name)
        yield
        self.course.refresh()
        if act := self.own_act():
            self.service.lowered[act.number] = {
                student: (old, new)
                for student, new in self.course.scores(name).items()
                if (old := before.get(student)) and (new is None or new < old)
            }

    def page(self, template: str, status: int = 200, /, **values: object) -> Response:
        _readers_zone.set(self.zone)
        values |= {"is_refusal": status >= 400, "translation": ""}
        if self.is_staff:  # `did` names the act that led here.
            number = self.number("did")
            did = self.course.database.acts("number = ?", number) if number else []
            values = {"people": self.people, "did": next(iter(did), None)} | values
        if self.request.method != "GET":
            # The answer to a form cannot be asked for again, so it brings its translation along.
            other = copy(self)
            [other.language] = set(LANGUAGES) - {self.language}
            values["translation"] = other._render(template, values)
        response = HTMLResponse(self._render(template, values), status)
        if self.request.query_params.get("lang") == self.language:
            response.set_cookie(LANGUAGE_COOKIE, self.language, max_age=365 * 86400, httponly=True)
        return response

    def _render(self, template: str, values: dict[str, object]) -> str:
        html = _templates(self.language).get_template(template)
        return html.render(context=self, url=self.url, **values)


class Paged(Generic[T]):
    """The part of a long list that the request's `page` asks for."""

    def __init__(self, context: Context, items: Sequence[T], size: int) -> None:
        self.count, self.pages = len(items), max(1, math.ceil(len(items) / size))
        self.number = min(self.pages, context.number("page") or 1)
        self.items = items[(self.number - 1) * size : self.number * size]


def download(name: str, data: bytes) -> Response:
    """Never a type that a browser would show, since the bytes may be a student's."""
    disposition = f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    return Response(data, 200, {"content-disposition": disposition}, "application/octet-stream")


def file_name(file: UploadFile) -> str:
    return safe_path(file.filename or "").rpartition("/")[2]


def clock(time: datetime, spec: Spec | None = None) -> str:
    """On the deadline's clock if there is one, and otherwise on the reader's."""
    deadline = spec.deadline if spec else None
    shown = zoned(time, deadline) if deadline else time.astimezone(_readers_zone.get())
    return f"{shown:%Y-%m-%d %H:%M:%S %Z}"


def _zone(request: Request) -> ZoneInfo | None:
    name = request.cookies.get(ZONE_COOKIE)
    return ZoneInfo(name) if name and name in zone_names() else None


def _language(request: Request) -> str:
    wishes = [
        request.query_params.get("lang"),
        request.cookies.get(LANGUAGE_COOKIE),
        *re.findall(r"(?:^|,) *([a-z]+)", request.headers.get("accept-language", "").lower()),
    ]
    return next((each for each in wishes if each and each in LANGUAGES), "en")


@cache
def _templates(language: str) -> Environment:
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    templates = environment(language).overlay(loader=loader)
    templates.filters = {**templates.filters, "clock": clock}
    return templates
