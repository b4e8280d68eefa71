"""Read handout.<language>.md into prose, tables and the places for answers."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

from grader.assignment import Assignment, Exercise, Spec, TableSpec
from grader.errors import InputError
from grader.messages import LANGUAGES, pick, say
from grader.text import NotText, decode

Part: TypeAlias = str | TableSpec | Exercise

_DIRECTIVE = re.compile(r"\s*\{\{\s*(\w+)\s+(\S+?)\s*\}\}\s*")
_STRAY_DIRECTIVE = re.compile(r"\{\{\s*(table|answer)\b")
_FENCE = re.compile(r" {0,3}(```|~~~)")


def read_handouts(assignment: Assignment) -> dict[str, list[Part]]:
    """By language. With no handout, the spec's titles make one."""
    spec = assignment.spec
    handouts = {}
    for path in sorted(assignment.folder.glob("handout*.md")):
        shown = f"assignments/{assignment.name}/{path.name}"
        language = path.stem.removeprefix("handout.")
        if language not in LANGUAGES:
            names = " or ".join(f"handout.{each}.md" for each in LANGUAGES)
            raise InputError(f"{shown} is never used. Name it {names}.")
        handouts[language] = list(_parts(_text(path, shown), shown, spec))
    if not handouts:
        languages = spec.wording if isinstance(spec.wording, dict) else [spec.language]
        handouts = {each: [f"# {pick(spec.title, each)}"] for each in languages}
    for language, parts in handouts.items():
        for exercise in (each for each in spec.exercises if each not in parts):
            heading = say("release.heading", title=exercise.title, points=f"{exercise.points:g}")
            parts += [f"## {pick(heading, language)}", exercise]
    return handouts


def _text(path: Path, shown: str) -> str:
    try:
        return decode(path.read_bytes())
    except NotText:
        raise InputError(f"{shown} is not text. Save it again as UTF-8.") from None


def _parts(text: str, shown: str, spec: Spec) -> Iterator[Part]:
    known: dict[str, dict[str, Part]] = {
        "table": dict(spec.tables),
        "answer": {exercise.id: exercise for exercise in spec.exercises},
    }
    prose: list[str] = []
    in_code = False
    for number, line in enumerate(text.splitlines(), 1):
        in_code ^= bool(_FENCE.match(line))
        directive = _DIRECTIVE.fullmatch(line)
        if in_code or not (directive or _STRAY_DIRECTIVE.search(line)):
            prose.append(line)
            continue
        if not directive or directive[1] not in known:
            raise InputError(
                f"{shown}, line {number}: write {{{{ table NAME }}}} or {{{{ answer EXERCISE }}}}, "
                "on a line of its own."
            )
        kind, name = directive.groups()
        if name not in known[kind]:
            raise InputError(
                f"{shown}, line {number}: the spec has no {kind.replace('answer', 'exercise')} "
                f"{name!r}. It has: {', '.join(known[kind]) or 'none'}."
            )
        yield from _paragraphs(prose)
        yield known[kind][name]
        prose = []
    yield from _paragraphs(prose)


def _paragraphs(lines: list[str]) -> list[str]:
    text = "\n".join(lines).strip("\n")
    return [text] if text.strip() else []
