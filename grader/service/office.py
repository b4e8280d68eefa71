"""What the pages that run the course share: finding students, long lists, and reporting an act."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Generic, TypeVar

from starlette.responses import Response

from grader.errors import InputError
from grader.gradebook.history import Act, acts_where
from grader.gradebook.people import People
from grader.intake.submission import listed
from grader.messages import say
from grader.service.context import Context, Refusal, not_found
from grader.service.course import LoadedAssignment

T = TypeVar("T")

# These change nobody's attempts, so there is nothing new to grade after them.
_IDLE_KINDS = {"link", "reply", "extra attempts"}


class Paged(Generic[T]):
    """The part of a long list that the request's `page` asks for."""

    def __init__(self, context: Context, items: Sequence[T], size: int) -> None:
        self.count, self.pages = len(items), max(1, math.ceil(len(items) / size))
        self.number = min(self.pages, whole_number(context.field("page")) or 1)
        self.items = items[(self.number - 1) * size : self.number * size]


def page(context: Context, template: str, **values: object) -> Response:
    """With the act that `done` has just reported, if there is one."""
    database, number = context.service.course.database, whole_number(context.field("did"))
    did = next(iter(acts_where(database, "number = ?", number)), None)
    return context.page(template, people=People.of(database), did=did, **values)


def done(context: Context, *steps: object, **query: str) -> Response:
    """Bring the service up to date with what this request did, and go to a page that says so."""
    course = context.service.course
    if act := own_act(context):
        course.refresh()
        for name, each in course.assignments.items():
            # A roster that came with one assignment's download can move any assignment's work.
            if act.kind == "undo" or (act.kind not in _IDLE_KINDS and act.assignment in ("", name)):
                each.is_caught_up = False
    return context.redirect(*steps, **query, did=str(act.number if act else 0))


def own_act(context: Context) -> Act | None:
    condition = "author = ? AND time >= ? ORDER BY number DESC LIMIT 1"
    database, since = context.service.course.database, context.now.isoformat()
    return next(iter(acts_where(database, condition, context.person.id, since)), None)


def assignment_or_draft(context: Context) -> LoadedAssignment:
    """As `context.assignment`, which then gives the same, but staff may name a draft."""
    draft = context.service.course.drafts.get(context.request.path_params["assignment"])
    if draft and context.is_staff:
        context.assignment = draft
    return context.assignment


def whole_number(typed: str) -> int:
    """0 for anything else."""
    return int(typed) if re.fullmatch(r"[0-9]{1,15}", typed) else 0


def entries(context: Context, name: str) -> list[str]:
    """What was typed into the fields of this name, less the empty ones."""
    values = context.form.getlist(name)
    return [each.strip() for each in values if isinstance(each, str) and each.strip()]


def choice(context: Context, name: str, *allowed: str) -> str:
    if (value := context.field(name)) not in allowed:
        raise Refusal(400, say("service.bad_form"))
    return value


def people_of(context: Context) -> People:
    return People.of(context.service.course.database)


def the_student(context: Context) -> str:
    """The one whom the request's `student` names by id."""
    if (student := people_of(context).find(context.field("student"))) is None:
        raise not_found()
    return student


def students_meant(context: Context, name: str) -> list[str]:
    """Those whom staff typed into these fields, by id or by a name that only one student has."""
    people, assignment = people_of(context), context.request.path_params.get("assignment", "")

    def meant(typed: str) -> str:
        if people.find(typed, assignment):
            return typed
        named = [each for each in people.everyone() if _folded(people.name(each)) == _folded(typed)]
        if named[1:]:
            raise InputError(say("people.could_mean", typed=typed, ids=listed(named)))
        return named[0] if named else typed

    if not (typed := entries(context, name)):
        raise InputError(say("people.empty_id"))
    return people.require_all(map(meant, typed), assignment)


def matching(context: Context, students: Sequence[str]) -> Sequence[str]:
    """Those with every word of the request's `q` in their id, name or address."""
    people, words = people_of(context), [*map(_folded, context.field("q").split()[:10])]

    def is_found(student: str) -> bool:
        about = _folded(f"{student}\n{people.name(student)}\n{people.email(student)}")
        return all(word in about for word in words)

    return [*filter(is_found, students)] if words else students


def _folded(words: str) -> str:
    """Spaces do not count, since 김 민수 is 김민수."""
    return unicodedata.normalize("NFKC", words).casefold().replace(" ", "")
