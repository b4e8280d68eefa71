"""The notebook and the script in which students write.

Every stub is a comment. So it defines nothing, and running it never undoes an answer.
"""

import json
from typing import Any

from grader.assignment import Exercise, TableSpec
from grader.authoring.handout import Part
from grader.authoring.maths import without_latex
from grader.checker.display import aligned
from grader.messages import Text, pick, say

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
