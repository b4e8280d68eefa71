"""Finding the students whom staff mean, by id or by name."""

import unicodedata
from collections.abc import Sequence

from grader.errors import InputError
from grader.intake.submission import listed
from grader.messages import say
from grader.service.context import Context, Refusal


def the_student(context: Context) -> str:
    """The one whom the request's `student` names."""
    return _meant(context, context.field("student"), missing_status=404)


def the_students(context: Context) -> list[str]:
    """Those typed into the fields `students`, each once."""
    if not (typed := context.fields("students")):
        raise InputError(say("people.empty_id"))
    return sorted({_meant(context, each, missing_status=400) for each in typed})


def _meant(context: Context, typed: str, missing_status: int) -> str:
    people, name = context.people, _folded(typed)
    if student := people.find(typed, context.request.path_params.get("assignment", "")):
        return student
    named = [each for each in people.everyone() if name and _folded(people.name(each)) == name]
    if not named:
        raise Refusal(missing_status, say("people.no_such_student", typed=typed[:100]))
    if named[1:]:
        raise InputError(say("people.could_mean", typed=typed, ids=listed(named)))
    return named[0]


def matching(context: Context, students: Sequence[str]) -> Sequence[str]:
    """Those with every word of the request's `q` in their id, name or address."""
    people, words = context.people, [*map(_folded, context.field("q").split()[:10])]

    def is_found(student: str) -> bool:
        about = _folded(f"{student}\n{people.name(student)}\n{people.email(student)}")
        return all(word in about for word in words)

    return [*filter(is_found, students)] if words else students


def _folded(words: str) -> str:
    """Spaces do not count, since 김 민수 is 김민수."""
    return unicodedata.normalize("NFKC", words).casefold().replace(" ", "")
