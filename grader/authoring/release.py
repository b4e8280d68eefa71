"""What students get: a notebook and a script in each language, the checker, data, pictures."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias
from urllib.parse import unquote

from grader.assignment import Assignment, Exercise, Spec, TableSpec
from grader.authoring.bundle import bundled_files, checker_file
from grader.authoring.leaks import find_leaks
from grader.authoring.maths import without_latex
from grader.checker.display import aligned
from grader.errors import InputError
from grader.files import NotText, decode
from grader.messages import LANGUAGES, Text, pick, say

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


# The notebook and the script in which students write.
#
# Every stub is a comment. So it defines nothing, and running it never undoes an answer.


GIVEN_NAMES = ("check", "submit", "set_up")

# One statement, which rules about source know by its `import set_up` and leave out.
_SET_UP = """\
# {title}
try:
    import os
    import sys

{colab}    from {module} import set_up

    check, submit = set_up("{language}")
except ImportError:
    check = submit = lambda *_, **__: None
    if "GRADER_SANDBOX" not in os.environ:
        print({no_checker})"""
_COLAB = """\
    if "google.colab" in sys.modules and not os.path.exists("{module}.py"):
        print({upload})
        sys.modules["google.colab"].files.upload()
"""


class Starter:
    def __init__(self, parts: list[Part], language: str, checker: str) -> None:
        self._parts, self._language, self._checker = parts, language, checker

    def notebook(self) -> bytes:
        cells = [("code", self._set_up(for_colab=True))]
        for part in self._parts:
            if isinstance(part, Exercise):
                cells += [("code", self._stub(part)), ("code", f'check("{part.id}")')]
            else:
                above = f"{cells.pop()[1]}\n\n" if cells[-1][0] == "markdown" else ""
                cells.append(("markdown", above + _as_markdown(part)))
        cells += [
            ("markdown", self._in_language(say("release.closing"))),
            ("code", "check()"),
            ("code", _commented(self._in_language(say("release.submit")) + "\nsubmit()")),
        ]
        document = {
            "cells": [_cell(number, *cell) for number, cell in enumerate(cells, 1)],
            "metadata": {
                "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
                "language_info": {"name": "python"},
            },
            "nbformat": 4,
            "nbformat_minor": 5,
        }
        return (json.dumps(document, ensure_ascii=False, indent=1) + "\n").encode()

    def script(self) -> bytes:
        closing = _commented(self._in_language(say("release.script_closing")))
        blocks = [self._set_up(for_colab=False), *map(self._as_comment, self._parts)]
        return "\n\n".join([*blocks, f"{closing}\ncheck()\n"]).encode()

    def _as_comment(self, part: Part) -> str:
        if isinstance(part, Exercise):
            return f"\n{self._stub(part)}\n"
        if isinstance(part, TableSpec):
            return _commented("\n".join(f"    {line}" for line in aligned(_rows(part, "x{}", "y"))))
        return _commented(without_latex(part))

    def _set_up(self, *, for_colab: bool) -> str:
        file = f"{self._checker}.py"

        def literal(text: Text) -> str:
            return json.dumps(self._in_language(text), ensure_ascii=False)

        upload = literal(say("release.upload", checker=file))
        code = _SET_UP.format(
            title=self._in_language(say("release.set_up")),
            colab=_COLAB.format(module=self._checker, upload=upload) if for_colab else "",
            module=self._checker,
            language=self._language,
            no_checker=literal(say("release.no_checker", checker=file)),
        )
        return code if for_colab else code.replace("import sys\n", "")

    def _stub(self, exercise: Exercise) -> str:
        if exercise.manual:
            words, code = say("release.written_stub"), f'{exercise.names[0]} = """\n\n"""'
        else:
            words = say("release.stub") if exercise.defines else say("release.free_stub")
            code = "\n".join(map(_outline, exercise.defines))
        # With two marks, the instruction stays a comment when an editor uncomments the whole cell.
        lines = [f"# {line}" for line in code.splitlines()]
        return "\n".join([f"## {self._in_language(words)}", "", *lines])

    def _in_language(self, text: Text) -> str:
        return pick(text, self._language)


def _outline(defined: str) -> str:
    if defined.startswith("class "):
        return f"{defined}:\n    ..."
    return f"def {defined}:\n    ..." if "(" in defined else f"{defined} = ..."


def _commented(text: str) -> str:
    return "\n".join(f"# {line}".rstrip() for line in text.splitlines())


def _rows(table: TableSpec, each_input: str, label: str) -> list[list[str]]:
    header = [each_input.format(axis) for axis in range(1, len(table.rows[0]))]
    return [[*header, label], *(list(map(str, row)) for row in table.rows)]


def _as_markdown(part: str | TableSpec) -> str:
    if isinstance(part, str):
        return part
    header, *rows = _rows(part, "$x_{{{}}}$", "$y$")
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["--:"] * len(header), *rows))


def _cell(number: int, kind: str, source: str) -> dict[str, Any]:
    cell = {"cell_type": kind, "id": f"cell-{number}", "metadata": {}}
    empty: dict[str, Any] = {"execution_count": None, "outputs": []} if kind == "code" else {}
    return {**cell, **empty, "source": source.splitlines(keepends=True)}


_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp")


@dataclass
class Release:
    starters: dict[str, bytes]
    checker_name: str
    checker: bytes
    data: dict[str, bytes]
    leaks: list[str]

    @property
    def files(self) -> dict[str, bytes]:
        return {**self.starters, self.checker_name: self.checker, **self.data}


def release_files(assignment: Assignment) -> dict[str, bytes]:
    """By relative path. Raises InputError rather than give anything hidden away."""
    release = draft_release(assignment)
    for leak in release.leaks:
        raise InputError(f"The release would give something away: {leak}.")
    return release.files


def draft_release(assignment: Assignment) -> Release:
    spec = assignment.spec
    for name in set(spec.names).intersection(GIVEN_NAMES):
        raise InputError(
            f"assignments/{assignment.name}/assignment.toml: the starter itself defines {name!r}. "
            "Ask students for another name."
        )
    handouts = read_handouts(assignment)
    module = "check_" + re.sub(r"\W", "_", assignment.name)
    starters = {}
    for language, parts in handouts.items():
        starter = Starter(parts, language, module)
        starters[f"{assignment.name}_{language}.ipynb"] = starter.notebook()
        starters[f"{assignment.name}_{language}.py"] = starter.script()
    shown = {
        name
        for name, table in spec.tables.items()
        if any(part is table for parts in handouts.values() for part in parts)
    }
    bundle = bundled_files(assignment, shown)
    return Release(
        starters,
        f"{module}.py",
        checker_file(bundle, f"{module}.py", spec.language),
        assignment.data_files() | _pictures(assignment, handouts),
        find_leaks(assignment, starters | bundle),
    )


def _pictures(assignment: Assignment, handouts: dict[str, list[Part]]) -> dict[str, bytes]:
    """Those in the assignment's folder that a handout shows, in Markdown or in an <img>."""
    prose = "\n".join(
        part for parts in handouts.values() for part in parts if isinstance(part, str)
    )
    links = re.findall(r"""(?:\]\(<?|src=["'])(?:\./)?([^\n)>"']+)""", prose)
    shown = {unquote(link.strip()) for link in links}
    pictures = (path for path in assignment.files() if path.suffix.lower() in _PICTURES)
    named = {path.relative_to(assignment.folder).as_posix(): path for path in pictures}
    return {name: path.read_bytes() for name, path in named.items() if name in shown}
