"""Make what students get: a notebook and a script in each language, the checker, and data.

A handout is read into parts: prose, tables and the places of exercises. A starter sets them out.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias
from unicodedata import normalize
from urllib.parse import unquote

from pylatexenc.latex2text import LatexNodes2Text

from grader.assignment import Assignment, Exercise, Spec, TableSpec
from grader.authoring.bundle import bundled_files, checker_file
from grader.authoring.leaks import find_leaks
from grader.checker.display import aligned
from grader.errors import InputError
from grader.files import NotText, decode, files_under
from grader.messages import LANGUAGES, Text, pick, say

Part: TypeAlias = str | TableSpec | Exercise

_STARTERS_NAMES = {"check", "submit", "set_up"}
_PICTURE_TYPES = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp")
_LINK = re.compile(r"""(?:\]\(<?|src=["'])(?:\./)?([^\n)>"']+)""")
_DIRECTIVE = re.compile(r"\s*\{\{\s*(\w+)\s+(\S+?)\s*\}\}\s*")
_STRAY_DIRECTIVE = re.compile(r"\{\{\s*(table|answer)\b")
_FENCE = re.compile(r" {0,3}(```|~~~)")
_CODE_OR_FORMULA = re.compile(
    r"(```.*?```|`[^`\n]*`)|\$\$(.+?)\$\$|(?<!\\)\$(?!\s)([^$`]+?)(?<!\s)\$(?!\d)", re.DOTALL
)
# Common spellings that pylatexenc does not know, or misreads.
_SYNONYMS = {r"\ne": r"\neq", r"\dfrac": r"\frac", r"\operatorname": r"\mathrm", "''": "′′"}

# A single statement, so that tests of a student's source can find it and leave it out.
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
    if release.leaks:
        raise InputError(f"The release would give something away: {release.leaks[0]}.")
    return release.files


def draft_release(assignment: Assignment) -> Release:
    spec, folder = assignment.spec, assignment.folder
    if taken := _STARTERS_NAMES.intersection(spec.names):
        raise InputError(
            f"assignments/{assignment.name}/assignment.toml: the starter itself defines "
            f"{min(taken)!r}. Ask students for another name."
        )
    module = "check_" + re.sub(r"\W", "_", assignment.name)
    starters, shown = {}, []
    for language, parts in _read_handouts(assignment).items():
        starter = Starter(parts, language, module)
        starters[f"{assignment.name}_{language}.ipynb"] = starter.notebook()
        starters[f"{assignment.name}_{language}.py"] = starter.script()
        shown += parts
    tables = {name for name, table in spec.tables.items() if any(each is table for each in shown)}
    bundle = bundled_files(assignment, tables)
    checker = checker_file(bundle, f"{module}.py", spec.language)

    prose = "\n".join(each for each in shown if isinstance(each, str))
    links = {unquote(link.strip()) for link in _LINK.findall(prose)}
    data = assignment.data_files()
    for path in files_under(folder):
        name = path.relative_to(folder).as_posix()
        if name in links and path.suffix.lower() in _PICTURE_TYPES:
            data[name] = path.read_bytes()
    leaks = find_leaks(assignment, starters | bundle)
    return Release(starters, f"{module}.py", checker, data, leaks)


def _read_handouts(assignment: Assignment) -> dict[str, list[Part]]:
    """By language. With no handout, the spec's titles make one."""
    spec = assignment.spec
    handouts = {}
    for path in sorted(assignment.folder.glob("handout*.md")):
        shown = f"assignments/{assignment.name}/{path.name}"
        language = path.stem.removeprefix("handout.")
        if language not in LANGUAGES:
            names = " or ".join(f"handout.{each}.md" for each in LANGUAGES)
            raise InputError(f"{shown} is never used. Name it {names}.")
        try:
            parts = _parts(decode(path.read_bytes()), shown, spec)
        except NotText:
            raise InputError(f"{shown} is not text. Save it again as UTF-8.") from None
        handouts[language] = [each for each in parts if not isinstance(each, str) or each.strip()]
    if not handouts:
        languages = spec.wording if isinstance(spec.wording, dict) else [spec.language]
        handouts = {each: [f"# {pick(spec.title, each)}"] for each in languages}
    for language, handout in handouts.items():
        for exercise in (each for each in spec.exercises if each not in handout):
            heading = say("release.heading", title=exercise.title, points=f"{exercise.points:g}")
            handout += [f"## {pick(heading, language)}", exercise]
    return handouts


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
        yield "\n".join(prose).strip("\n")
        yield known[kind][name]
        prose = []
    yield "\n".join(prose).strip("\n")


class Starter:
    """Stubs are comments, so an untouched one defines nothing and never undoes an answer."""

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
            ("markdown", self._pick(say("release.closing"))),
            ("code", "check()"),
            ("code", _commented(self._pick(say("release.submit")) + "\nsubmit()")),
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
        closing = _commented(self._pick(say("release.script_closing")))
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
            return json.dumps(self._pick(text), ensure_ascii=False)

        upload = literal(say("release.upload", checker=file))
        code = _SET_UP.format(
            title=self._pick(say("release.set_up")),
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
        return "\n".join([f"## {self._pick(words)}", "", *lines])

    def _pick(self, text: Text) -> str:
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


def without_latex(markdown: str) -> str:
    """With its formulas as plain text, for the comments of a script."""
    maths = _PlainMaths(
        strict_latex_spaces=True, keep_braced_groups=True, keep_braced_groups_minlen=1
    )

    def plain(latex: str) -> str:
        latex = re.sub(r"\\[a-z]+|''", lambda found: _SYNONYMS.get(found[0], found[0]), latex)
        latex = re.sub(r"(?<=[_^])\{(\w)\}", r"\1", latex)
        # Bold and italic letters become ordinary ones, which every editor's font has.
        text = normalize("NFKC", maths.latex_to_text(latex))
        text = re.sub(r"(?<=\w)_(?=\d\b)|\^(?=\*)", "", text)  # x1 and w*
        return "\n    ".join(" ".join(line.split()) for line in text.strip().splitlines())

    return _CODE_OR_FORMULA.sub(lambda found: found[1] or plain(found[2] or found[3]), markdown)


class _PlainMaths(LatexNodes2Text):  # type: ignore[misc]
    """pylatexenc would drop a fraction's grouping, a root's index and any unknown command."""

    def macro_node_to_text(self, node: Any) -> Any:
        arguments = node.nodeargd.argnlist if node.nodeargd else []
        if node.macroname == "frac" and len(arguments) == 2:
            parts = (self.nodelist_to_text(getattr(each, "nodelist", [each])) for each in arguments)
            return "/".join(each if re.fullmatch(r"\w+", each) else f"({each})" for each in parts)
        is_known = self.latex_context.get_macro_spec(node.macroname) and node.macroname != "frac"
        if not is_known or (node.macroname == "sqrt" and arguments[:1] != [None]):
            return node.latex_verbatim()
        return super().macro_node_to_text(node) + ("" if arguments else node.macro_post_space)
