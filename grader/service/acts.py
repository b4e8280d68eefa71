"""What follows an act of staff's: the service catches up, and the next page reports it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from starlette.responses import Response

from grader.errors import InputError
from grader.gradebook.history import Act, acts_where
from grader.service.context import Context

# These change which attempt counts for nobody, so there is nothing new to grade after them.
_IDLE_KINDS = {"link", "reply", "extra attempts", "mark", "comment", "extension"}


def done(context: Context, *steps: object, **query: str) -> Response:
    """Go to a page that names this request's act, and offers to undo it."""
    if act := own_act(context):
        context.course.refresh()
        for name, each in context.course.assignments.items():
            # A roster that came with one assignment's download can move any assignment's work.
            if act.kind == "undo" or (act.kind not in _IDLE_KINDS and act.assignment in ("", name)):
                each.is_caught_up = False
    return context.redirect(*steps, **query, did=str(act.number if act else 0))


def back_to(context: Context, *steps: object, **query: str) -> Response:
    """As `done`, to a page of the request's assignment."""
    return done(context, "staff", context.assignment.name, *steps, **query)


def own_act(context: Context) -> Act | None:
    condition = "author = ? AND time >= ? ORDER BY number DESC LIMIT 1"
    database, since = context.course.database, context.now.isoformat()
    return next(iter(acts_where(database, condition, context.person.id, since)), None)


@contextmanager
def watching_scores(context: Context, assignment: str = "") -> Iterator[None]:
    """For an act that can lower scores in passing. The page that reports it lists them."""
    name = assignment or context.request.path_params.get("assignment", "")
    before = _scores(context, name)
    yield
    context.course.refresh()
    if act := own_act(context):
        context.service.lowered[act.number] = {
            student: (old, new)
            for student, new in _scores(context, name).items()
            if (old := before.get(student)) and (new is None or new < old)
        }


def _scores(context: Context, name: str) -> dict[str, float | None]:
    with suppress(InputError):  # A broken course.toml must not stand in the way of the act.
        if assignment := context.course.everything.get(name):
            return {each.id: each.score for each in assignment.book.outlines()}
    return {}
