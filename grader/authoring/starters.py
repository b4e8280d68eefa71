"""Make the notebooks and scripts that students start from, of a handout or of a master.

A handout is read into parts: prose, tables, given code and the places of exercises.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from textwrap import dedent
from typing import Any, TypeAlias
from unicodedata import normalize

from pylatexenc.latex2text import LatexNodes2Text

from grader.assignment import Assignment, Exercise, Spec, TableSpec
from grader.authoring.leaks import normalised
from grader.authoring.mutants import Solution, Statement
from grader.checker.display import aligned
from grader.errors import InputError
from grader.files import NotText, decode
from grader.master.model import Master, cell_entry, new_entry, notebook_file
from grader.master.names import IMPORTS, names_in
from grader.master.set_up import master_set_up, set_up_code, takes_our_names
from grader.messages import LANGUAGES, pick, say
from grader.source import split_blocks

STARTERS_NAMES = {"check", "submit", "set_up"}
_DIRECTIVE = re.compile(r"\s*\{\{\s*(\w+)\s+(\S+?)\s*\}\}\s*")
_STRAY_DIRECTIVE = re.compile(r"\{\{\s*(table|answer)\b")
_FENCE = re.compile(r" {0,3}(```|~~~)")
_CODE_DIRECTIVE = re.compile(r" {0,3}(?:```|~~~)+ *python +(given|answer)(?: +(\S+))?\s*")
_CODE_OR_FORMULA = re.compile(
    r"(```.*?```|`[^`\n]*`)|\$\$(.+?)\$\$|(?<!\\)\$(?!\s)([^$`]+?)(?<!\s)\$(?!\d)", re.DOTALL
)
# Common spellings that pylatexenc does not know, or misreads.
_SYNONYMS = {r"\ne": r"\neq", r"\dfrac": r"\frac", r"\operatorname": r"\mathrm", "''": "′′"}


@dataclass
class Given:
    """Code that a handout gives students to run."""

    code: str


@dataclass
class AnswerPlace:
    exercise: Exercise
    scaffold: str | None = None


Part: TypeAlias = str | TableSpec | Given | AnswerPlace


def master_starter(master: Master, language: str, checker: str, *, filled: bool = False) -> bytes:
    """The master's cells as students get them. If `filled`, the answers are the reference's."""
    cells = [
        cell_entry(cell, cell.solution if filled and cell.role == "answer" else cell.starter)
        for cell in master.cells
        if cell.starter is not None
    ]
    set_up = master_set_up(master, checker, language)
    closing = _closing(language, "grader." if takes_our_names(master) else "")
    ends = (new_entry(f"grader-{n}", *each) for n, each in enumerate([("code", set_up), *closing]))
    return notebook_file([next(ends), *cells, *ends])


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
        try:
            parts = _parts(decode(path.read_bytes()), shown, spec)
        except NotText:
            raise InputError(f"{shown} is not text. Save it again as UTF-8.") from None
        handouts[language] = [each for each in parts if not isinstance(each, str) or each.strip()]
    if not handouts:
        languages = spec.wording if isinstance(spec.wording, dict) else [spec.language]
        handouts = {each: [f"# {pick(spec.title, each)}"] for each in languages}
    for language, handout in handouts.items():
        placed = {each.exercise.id for each in handout if isinstance(each, AnswerPlace)}
        for exercise in (each for each in spec.exercises if each.id not in placed):
            heading = say("release.heading", title=exercise.title, points=f"{exercise.points:g}")
            handout += [f"## {pick(heading, language)}", AnswerPlace(exercise)]
    return handouts


def _parts(text: str, shown: str, spec: Spec) -> Iterator[Part]:
    known: dict[str, dict[str, Part]] = {
        "table": dict(spec.tables),
        "answer": {exercise.id: AnswerPlace(exercise) for exercise in spec.exercises},
    }
    prose: list[str] = []
    in_code = False
    lines = enumerate(text.splitlines(), 1)

    def look_up(kind: str, name: str, number: int) -> Part:
        if name not in known[kind]:
            raise InputError(
                f"{shown}, line {number}: the spec has no {kind.replace('answer', 'exercise')} "
                f"{name!r}. It has: {', '.join(known[kind]) or 'none'}."
            )
        return known[kind][name]

    def code_after(start: int) -> str:
        code: list[str] = []
        for _, line in lines:
            if _FENCE.match(line):
                return dedent("\n".join(code))
            code.append(line)
        raise InputError(f"{shown}, line {start}: this block of code never ends. Add ``` after it.")

    for number, line in lines:
        if not in_code and (block := _CODE_DIRECTIVE.fullmatch(line)):
            place = block[1] == "answer" and look_up("answer", block[2] or "", number)
            yield "\n".join(prose).strip("\n")
            code, prose = code_after(number), []
            yield replace(place, scaffold=code) if isinstance(place, AnswerPlace) else Given(code)
            continue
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
        yield "\n".join(prose).strip("\n")
        yield look_up(directive[1], directive[2], number)
        prose = []
    yield "\n".join(prose).strip("\n")


class Starter:
    """Stubs are comments, so an untouched one defines nothing and never undoes an answer."""

    def __init__(self, parts: list[Part], language: str, checker: str) -> None:
        self._parts, self._language, self._checker = parts, language, checker

    def filled(self, solution: Solution) -> "Starter":
        """With the solution's statements divided among the exercises, in their order.

        What is no student's job is left out, so the starter has to supply it: the given code, and
        any name that the starter's code uses though no exercise asks for it.
        """
        places = [each for each in self._parts if isinstance(each, AnswerPlace)]
        given = [each.code for each in self._parts if isinstance(each, Given)]
        repeated = {normalised(it.text.split("\n")) for code in given for it in split_blocks(code)}
        promised = _names_taken_for_granted([*given, *(each.scaffold or "" for each in places)])
        promised -= {name for each in places for name in each.exercise.names}

        def is_supplied(statement: Statement) -> bool:
            is_import = isinstance(statement.tree, IMPORTS)
            binds = names_in(statement.tree)[0] if statement.tree and is_import else statement.names
            return normalised(statement.text.split("\n")) in repeated or bool(binds & promised)

        parts: list[Part] = []
        left = solution.main
        for part in self._parts:
            if not isinstance(part, AnswerPlace):
                parts.append(part)
                continue
            if part is places[-1]:
                end = len(left)
            elif names := set(part.exercise.names):
                end = max((at for at, each in enumerate(left, 1) if each.names & names), default=0)
            else:  # It may be about anything, so it runs on to the next given code.
                start = next((at for at, each in enumerate(left) if not is_supplied(each)), 0)
                end = next(
                    (at for at in range(start, len(left)) if is_supplied(left[at])), len(left)
                )
            own = "".join(f"{each.text}\n" for each in left[:end] if not is_supplied(each))
            parts.append(replace(part, scaffold=own))
            left = left[end:]
        return Starter(parts, self._language, self._checker)

    def notebook(self) -> bytes:
        cells = [("code", set_up_code(self._checker, self._language, for_colab=True))]
        for part in self._parts:
            if isinstance(part, AnswerPlace):
                cells += [("code", self._stub(part)), ("code", f'check("{part.exercise.id}")')]
            elif isinstance(part, Given):
                cells.append(("code", part.code))
            else:
                above = f"{cells.pop()[1]}\n\n" if cells[-1][0] == "markdown" else ""
                cells.append(("markdown", above + _as_markdown(part)))
        cells += _closing(self._language)
        return notebook_file(new_entry(f"cell-{n}", *cell) for n, cell in enumerate(cells, 1))

    def script(self) -> bytes:
        closing = _commented(pick(say("release.script_closing"), self._language))
        set_up = set_up_code(self._checker, self._language, for_colab=False)
        blocks = [set_up, *map(self._in_a_script, self._parts), f"{closing}\ncheck()\n"]
        return "\n\n".join(blocks).encode()

    def _in_a_script(self, part: Part) -> str:
        if isinstance(part, AnswerPlace):
            return f"\n{self._stub(part)}\n"
        if isinstance(part, Given):
            return re.sub(r"(?m)^(?=[%!])", "# ", part.code)  # Only IPython knows such lines.
        if isinstance(part, TableSpec):
            return _commented("\n".join(f"    {line}" for line in aligned(_rows(part, "x{}", "y"))))
        return _commented(without_latex(part))

    def _stub(self, place: AnswerPlace) -> str:
        exercise = place.exercise
        if place.scaffold is not None:
            return place.scaffold
        if exercise.manual:
            words, code = say("release.written_stub"), f'{exercise.names[0]} = """\n\n"""'
        else:
            words = say("release.stub") if exercise.defines else say("release.free_stub")
            code = "\n".join(map(_outline, exercise.defines))
        # With two marks, the instruction stays a comment when an editor uncomments the whole cell.
        lines = [f"# {line}" for line in code.splitlines()]
        return "\n".join([f"## {pick(words, self._language)}", "", *lines])


def _names_taken_for_granted(sources: list[str]) -> set[str]:
    """Those that this code reads, and binds nowhere."""
    nodes: list[ast.AST] = []
    for block in (each for source in sources for each in split_blocks(source)):
        with suppress(SyntaxError, ValueError):
            nodes.append(ast.parse(block.text))
    binds, reads = names_in(*nodes)
    return reads - binds


def _closing(language: str, owner: str = "") -> list[tuple[str, str]]:
    """The kind and the text of a notebook's last cells."""
    return [
        ("markdown", pick(say("release.closing"), language)),
        ("code", f"{owner}check()"),
        ("code", _commented(pick(say("release.submit"), language) + f"\n{owner}submit()")),
    ]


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
