"""The student's code, with its errors in place, its output, and markdown and written answers."""

import keyword
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from html import escape as escape_html
from itertools import count
from typing import TYPE_CHECKING

from markupsafe import Markup, escape

from grader.messages import Text, pick, say
from grader.reports.definitions import Snippet, StudentCode, is_accident
from grader.reports.html import ByteBudget, clip, printable, render, without_our_paths
from grader.results import Cell, Incident, Output, Place, Result

if TYPE_CHECKING:
    from grader.master.model import Master

LONGEST_LINE = 400
LONGEST_PROSE = 4000
LONGEST_PROSE_HTML = 60_000
MOST_TABLE_CELLS = 4000
OUTPUT_LINES = 40
TAG_BYTES = 300
"""Enough for the tags round a cell, an error or an output."""
LINE_TAG_BYTES = 45
EXCERPT_LINES = 40
LONGEST_ANSWER = 20_000
_BYTES_FOR_MARKING = 1_000_000
_LINE_BREAK = re.compile(r"<br ?/?>\n?(?![^\n|]{0,200}\|)")  # Outside a table, which it would end.
_PICTURE = re.compile(r"!\[([^\]\n]{0,300})\]\((?:attachment:(\d{1,2})|unread)\)")
_TERMINAL_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}[A-Za-z]")


@dataclass
class ListedCell:
    """As much of a cell, or of a part of one, as fits on the page."""

    cell: Cell
    source: list[str]
    lines: dict[int, str] = field(default_factory=dict)
    """HTML, by line number."""
    incidents: dict[int, list[Incident]] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)
    prose: str = ""


def listing(
    result: Result, language: str, budget: ByteBudget, written: StudentCode | None = None
) -> Markup:
    """Where not everything fits, room goes first to errors, then to code, output and markdown."""
    cells = [ListedCell(cell, cell.source.rstrip().split("\n")) for cell in result.cells]
    code = [each for each in cells if each.cell.kind == "code" and each.cell.source.strip()]
    raised = _raised_in_tests(result, written or StudentCode(result.cells))
    budget.start_section(0.25)
    for each in code:
        _add_incidents(each, raised.get(each.cell.number, {}), language, budget)
    budget.start_section(0.8)
    for each in code:
        _add_lines(each, budget)
    budget.start_section(0.7)
    for each in code:
        _add_outputs(each, language, budget)
    budget.start_section(1)
    for each in cells:
        _add_prose(each, budget)
    return render("listing.html", language, result=result, cells=cells, is_cut=budget.is_exceeded)


def _raised_in_tests(result: Result, code: StudentCode) -> dict[int, dict[int, Text]]:
    """By cell and line. The line at which a hidden test failed would give something away."""
    raised: dict[int, dict[int, Text]] = {}
    for failure in (check.failure for check in result.checks if not check.hidden):
        if failure and failure.place:
            reason = failure.reason
            # A line that only met a missing name is not to be blamed for it.
            if (cause := code.why_undefined(failure.undefined)) and cause.is_certain:
                place = cause.place.in_words(result.is_script, cause.snippet.cell.file)
                reason = say("runner.echo", name=cause.name, place=place)
            raised.setdefault(failure.place.cell, {}).setdefault(failure.place.line, reason)
    return raised


def excerpt(snippet: Snippet, places: Sequence[Place]) -> tuple[ListedCell, list[Place]]:
    """With those of the places that it holds. A long one is shown down to just below the first."""
    marked = list(filter(snippet.holds, places))
    below = marked[0].line - snippet.line + 4 if marked else 0
    start = max(min(below, len(snippet.lines)) - EXCERPT_LINES, 0)
    lines = [clip(line, LONGEST_LINE) for line in snippet.lines[start : start + EXCERPT_LINES]]
    numbered = dict(enumerate(highlight("\n".join(lines)), snippet.line + start))
    incidents = {each.line: [each] for each in snippet.cell.incidents if is_accident(each)}
    return ListedCell(snippet.cell, snippet.lines, numbered, incidents), marked


def _add_incidents(
    listed: ListedCell, raised: dict[int, Text], language: str, budget: ByteBudget
) -> None:
    """A line at which a test failed is marked like an error, unless it has an error already."""
    cell = listed.cell
    unmarked = raised.keys() - {each.line for each in cell.incidents}
    for incident in (*cell.incidents, *(Incident("error", at, raised[at]) for at in unmarked)):
        index = min(max(incident.line - cell.first_line, 0), len(listed.source) - 1)
        line = escape(clip(listed.source[index], LONGEST_LINE))
        words = clip(incident.error, 500) + clip(pick(incident.advice, language), 1000)
        if not budget.take(line + words, 2 * TAG_BYTES + 7 * words.count("`")):
            break
        listed.lines[cell.first_line + index] = line
        listed.incidents.setdefault(cell.first_line + index, []).append(incident)


def _add_lines(listed: ListedCell, budget: ByteBudget) -> None:
    if not budget.take("", TAG_BYTES):
        return
    # Long lines are cut after colouring, or a string left open would colour the lines below.
    coloured = highlight(printable("\n".join(listed.source)[: budget.free]))
    for number, line, html in zip(count(listed.cell.first_line), listed.source, coloured):
        html = html if len(line) <= LONGEST_LINE else escape(clip(line, LONGEST_LINE))
        if not budget.take(html, LINE_TAG_BYTES):
            break
        listed.lines[number] = html


def _add_outputs(listed: ListedCell, language: str, budget: ByteBudget) -> None:
    for output in listed.cell.outputs if listed.lines else ():
        if output.kind == "error":  # It is shown at its line.
            continue
        # A table that would take most of what is left gives way to its text, which can be cut.
        if output.html and 2 * len((html := printable(output.html)).encode()) <= budget.free:
            shown, charged = replace(output, html=html), html
        elif output.kind in ("png", "jpeg"):
            shown, charged = output, ""
        else:
            text = _printed(output.content, language)
            shown = Output(
                output.kind, without_our_paths(text) if output.kind == "stderr" else text
            )
            charged = escape(shown.content)
        if not budget.take(charged, TAG_BYTES):
            break
        listed.outputs.append(shown)


def _printed(text: str, language: str) -> str:
    """The start and the end, as a terminal would have shown them."""
    lines, half = text.rstrip().split("\n"), OUTPUT_LINES // 2
    if (left_out := len(lines) - OUTPUT_LINES) > 1:
        lines[half:-half] = [pick(say("page.lines_left_out", count=left_out), language)]
    last_writes = (line.rstrip("\r").rpartition("\r")[2] for line in lines)
    return "\n".join(clip(_TERMINAL_COLOUR.sub("", line), LONGEST_LINE) for line in last_writes)


def _add_prose(listed: ListedCell, budget: ByteBudget) -> None:
    if listed.cell.kind == "markdown" and budget.take("", TAG_BYTES):
        source = clip(listed.cell.source, LONGEST_PROSE)
        html = prose_html(source)
        # Source that shows as nothing is charged too, which bounds the time spent on it.
        if budget.take(max(html, source, key=len)):
            listed.prose = html


# A full lexer such as Pygments costs more than the rest of a page together. Every pattern here
# matches once it has started, closed or not, so no text is read twice however broken the code is.
_TOKEN = re.compile(
    r"""
      (?P<comment> \#.* )
    | (?P<string>  (?P<fence>\"\"\"|''') (?s: \\. | (?!(?P=fence)). )*+ (?P=fence)?
                 | (?P<quote>["'])       (?: \\(?s:.) | (?!(?P=quote)). )*+ (?P=quote)? )
    | \b (?: (?P<number>  \d [\w.]* )
           | (?P<definer> def | class ) (?P<gap> [ ]{1,8} ) (?P<defined> \w+ )
           | (?P<keyword> KEYWORDS ) \b )
    """.replace("KEYWORDS", "|".join(keyword.kwlist)),
    re.VERBOSE,
)


def highlight(source: str) -> list[str]:
    """The HTML of each line."""
    return _TOKEN.sub(_colour, escape_html(source, quote=False)).split("\n")


def _colour(token: re.Match[str]) -> str:
    if token["defined"]:
        definer, gap, name = token.group("definer", "gap", "defined")
        return f'<span class="k">{definer}</span>{gap}<span class="d">{name}</span>'
    opening = f'<span class="{str(token.lastgroup)[0]}">'
    return opening + token[0].replace("\n", f"</span>\n{opening}") + "</span>"


# Attributes that could restyle the page, or lead to or pose as a part of it.
_TAG = re.compile(r"<\w[^>]*>")
_ACTIVE = re.compile(r' (?:style|href|id|class)="[^"]*"')


@lru_cache(maxsize=256)  # Most cells come from the handout, and parsing one takes 0.3 ms.
def prose_html(source: str) -> Markup:
    """A cell whose tables or formulas would swell to a huge size is shown as typed."""
    from grader.reports.markdown import MARKDOWN  # Slow to import, and a rerun needs none.

    lines = source.splitlines()
    if len(lines) * max((line.count("|") for line in lines), default=0) <= MOST_TABLE_CELLS:
        rendered = MARKDOWN.render(source)
        if len(rendered) <= LONGEST_PROSE_HTML:
            return Markup(_TAG.sub(lambda tag: _ACTIVE.sub("", tag[0]), rendered))
    return Markup("<pre>{}</pre>").format(source)


def written_answer(
    result: Result, exercise: str, language: str, budget: ByteBudget | None = None
) -> Markup:
    """It needs the whole result, since an outline has no cells."""
    budget, tested = budget or ByteBudget(_BYTES_FOR_MARKING), result.exercises[exercise]
    parts: list[ListedCell | Markup | Output | None] = []
    for cell in (each for each in result.cells if each.number in tested.answer_cells):
        if cell.kind == "markdown":
            parts += _prose(cell, budget)
        else:
            parts.append(listed := ListedCell(cell, cell.source.rstrip().split("\n")))
            _add_incidents(listed, {}, language, budget)
            _add_lines(listed, budget)
            _add_outputs(listed, language, budget)
    room = min(LONGEST_ANSWER, budget.free // 6)  # Escaped, a letter takes up to 5 bytes.
    text = "" if parts else clip((tested.written or "").strip(), room)
    budget.take(Markup.escape(text))
    return render("written.html", language, parts=parts, text=text, is_anywhere=tested.is_anywhere)


def guidance(master: "Master | None", exercise: str) -> Markup:
    """For the marker: the master's mark scheme, and its own answer."""
    question = next((it for it in (master.questions if master else ()) if it.id == exercise), None)
    if not (master and question and question.manual):
        return Markup()
    texts = [] if question.rubric else [question.mark_scheme]
    for cell in (
        it for it in master.cells if it.id in question.answers and it.solution != it.starter
    ):
        texts.append(f"````\n{cell.solution}\n````" if cell.kind == "code" else cell.solution)
    return prose_html(clip("\n\n".join(texts), LONGEST_ANSWER))


def _prose(cell: Cell, budget: ByteBudget) -> list[Markup | Output | None]:
    """Its text, with each picture in its place. None stands for one that could not be read."""
    pieces, parts = _PICTURE.split(cell.source), list[Markup | Output | None]()
    for at in range(0, len(pieces), 3):
        html = prose_html(_LINE_BREAK.sub("  \n", clip(pieces[at], LONGEST_ANSWER)))
        if not budget.take(html):
            return [*parts, Markup("<pre>{}</pre>").format(clip(pieces[at], 1000))]
        parts.append(html)
        for number in pieces[at + 2 : at + 3]:
            is_read = number and int(number) < len(cell.outputs)
            parts.append(cell.outputs[int(number)] if is_read else None)
    return parts
