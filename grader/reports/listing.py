"""The student's code, with its errors in place, its output and its markdown cells."""

import keyword
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from html import escape as escape_html
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape
from math_core import LatexError, LatexToMathML
from mdit_py_plugins.dollarmath import dollarmath_plugin

from grader.messages import pick, say
from grader.reports.html import clip, printable, render, rich, size
from grader.results import Cell, Incident, Output, Result

# Colour Python source in one pass.
#
# A full lexer costs more than the rest of a page together. Here every pattern that can start
# also matches, closed or not, so no text is read twice however broken the code is.


_TOKEN = re.compile(
    r"""
      (?P<comment> \#.* )
    | (?P<string>  (?P<fence>\"\"\"|''') (?s: \\. | (?!(?P=fence)). )*+ (?P=fence)?
                 | (?P<quote>["'])       (?: \\(?s:.) | (?!(?P=quote)). )*+ (?P=quote)? )
    | (?P<number>  \d [\w.]* )
    | (?P<definer> def | class ) (?P<gap> [ ]{1,8} ) (?P<defined> \w+ )
    | \w+
    """,
    re.VERBOSE,
)
_KEYWORDS = {word: f'<span class="k">{word}</span>' for word in keyword.kwlist}


def highlight(source: str) -> list[str]:
    """The HTML of each line."""
    return _TOKEN.sub(_colour, escape_html(source, quote=False)).split("\n")


def _colour(token: re.Match[str]) -> str:
    kind, words = token.lastgroup, token[0]
    if kind is None:
        return _KEYWORDS.get(words, words)
    if kind == "defined":
        return f'{_KEYWORDS[token["definer"]]}{token["gap"]}<span class="d">{token[kind]}</span>'
    opening = f'<span class="{kind[0]}">'
    return opening + words.replace("\n", f"</span>\n{opening}") + "</span>"


LONGEST_FORMULA = 500
MOST_CELLS = 4000
LONGEST_HTML = 60_000

# Attributes that could restyle the page, or lead to or pose as a part of it.
_TAG = re.compile(r"<\w[^>]*>")
_ACTIVE = re.compile(r' (?:style|href|id|class)="[^"]*"')
_LATEX = LatexToMathML(max_expansions=16)


# Most cells come from the handout, and so are the same for the whole class.
@lru_cache(maxsize=256)
def prose(source: str) -> Markup:
    """Source that would swell, as short rows under a wide header or macros do, stays as typed."""
    lines = source.splitlines()
    if len(lines) * max((line.count("|") for line in lines), default=0) <= MOST_CELLS:
        rendered = _MARKDOWN.render(source)
        if len(rendered) <= LONGEST_HTML:
            return Markup(_TAG.sub(lambda tag: _ACTIVE.sub("", tag[0]), rendered))
    return Markup("<pre>{}</pre>").format(source)


def _formula(latex: str, options: dict[str, Any]) -> str:
    # A macro with a parameter (#1) can double its text at each step, until memory runs out.
    if len(latex) <= LONGEST_FORMULA and "#" not in latex:
        try:
            return _LATEX.convert_with_local_state(latex, displaystyle=options["display_mode"])
        except LatexError:
            pass
    return f"<code>{escape_html(latex)}</code>"


def _words_only(_renderer: object, tokens: Sequence[Token], index: int, *_: object) -> str:
    return escape_html(tokens[index].content)


def _minor_heading(_renderer: object, tokens: Sequence[Token], index: int, *_: object) -> str:
    return "<h4>" if tokens[index].nesting > 0 else "</h4>"


_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")
_MARKDOWN.use(dollarmath_plugin, renderer=_formula, allow_labels=False, double_inline=True)
for _rule in ("link_open", "link_close", "image"):
    _MARKDOWN.add_render_rule(_rule, _words_only)
for _rule in ("heading_open", "heading_close"):
    _MARKDOWN.add_render_rule(_rule, _minor_heading)


# The student's code, with its errors in place and its output, in no more than a given room.
#
# Where not everything fits, room goes first to errors, then to code, output and prose. Each
# leaves a part for those after it. Lines are the hot path, so they are built without a template.


LONGEST_LINE = 400
LONGEST_PROSE = 4000
OUTPUT_LINES = 40
FRAME = 300
"""Bytes for what goes around a cell, or for a note on what was left out."""

_TERMINAL_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}[A-Za-z]")


@dataclass
class _Room:
    left: float
    reserved: float = 0
    refused: bool = False

    def allow(self, share: float) -> None:
        self.reserved = self.left * (1 - share)

    @property
    def free(self) -> int:
        return max(0, int(self.left - self.reserved))

    def take(self, cost: int) -> bool:
        """Once something does not fit, nothing more of its kind is even tried."""
        if cost > self.free:
            self.reserved, self.refused = self.left, True
            return False
        self.left -= cost
        return True


def listing(result: Result, language: str, room_in_bytes: int) -> Markup:
    room = _Room(room_in_bytes - 3 * FRAME)
    code = _code_with_failures(result)
    room.allow(0.25)
    incidents = {cell.number: _incidents(cell, language, room) for cell in code}
    room.allow(0.8)
    sources = {cell.number: _source(cell, incidents[cell.number], language, room) for cell in code}
    room.allow(0.7)
    outputs = {cell.number: _outputs(cell, language, room) for cell in code if sources[cell.number]}
    room.allow(1)
    blocks = [
        (cell, Markup(html), Markup(outputs.get(cell.number, "")))
        for cell in result.cells
        if (html := sources.get(cell.number) if cell.kind == "code" else _prose(cell, room))
    ]
    return render("listing.html", language, result=result, blocks=blocks, cut=room.refused)


def _code_with_failures(result: Result) -> list[Cell]:
    """A line at which a public test failed is marked as an error is, unless it has one."""
    code = {
        cell.number: replace(cell, incidents=list(cell.incidents))
        for cell in result.cells
        if cell.kind == "code" and cell.source.strip()
    }
    for exercise in result.exercises.values():
        for failure in (check.failure for check in exercise.checks if not check.hidden):
            if failure and (place := failure.place) and place.cell in code:
                incidents = code[place.cell].incidents
                if all(incident.line != place.line for incident in incidents):
                    incidents.append(Incident("error", place.line, failure.reason))
    return list(code.values())


def _incidents(cell: Cell, language: str, room: _Room) -> dict[int, str]:
    """What to show under each line, by its index. The line itself is paid for here too."""
    under: dict[int, str] = defaultdict(str)
    if not cell.incidents:
        return under
    lines = cell.source.rstrip().split("\n")
    for incident in cell.incidents:
        index = min(max(incident.line - cell.first_line, 0), len(lines) - 1)
        html = _incident(incident, language)
        if not room.take(size(html + _plain(lines[index])) + 2 * FRAME):
            break
        under[index] += html
    return under


def _incident(incident: Incident, language: str) -> str:
    kind = "skipped" if incident.kind == "skipped" else "error"
    error = f"<samp>{escape(clip(incident.error, 500))}</samp>" if incident.error else ""
    return f'<div class="incident {kind}">{error}{rich(pick(incident.advice, language))}</div>'


def _source(cell: Cell, incidents: dict[int, str], language: str, room: _Room) -> str:
    if not room.take(2 * FRAME) and not incidents:
        return ""
    lines = cell.source.rstrip().split("\n")
    # Cut after colouring would split a tag, and a cut string would colour the lines below it.
    coloured = highlight(printable("\n".join(lines)[: room.free]))
    items: dict[int, str] = {}
    for index, (line, html) in enumerate(zip(lines, coloured, strict=False)):
        html = html if len(line) <= LONGEST_LINE else _plain(line)
        if not room.take(size(html) + 45):
            break
        items[index] = html
    for index in sorted(incidents):
        items[index] = (items.get(index) or _plain(lines[index])) + incidents[index]
    listed = "".join(
        f'<li id="c{cell.number}-{index + cell.first_line}" value="{index + cell.first_line}">'
        f"{html}</li>"
        for index, html in items.items()
    )
    left_out = len(lines) - len(items)
    note = f'<p class="cut">{_lines_left_out(left_out, language)}</p>' if left_out else ""
    return f'<ol class="source">{listed}</ol>{note}'


def _plain(line: str) -> str:
    return str(escape(clip(line, LONGEST_LINE)))


def _outputs(cell: Cell, language: str, room: _Room) -> str:
    shown = []
    for output in cell.outputs:
        if output.kind in ("png", "jpeg"):
            alt = pick(say("page.plot"), language)
            source = f"data:image/{output.kind};base64,{escape(output.content)}"
            html, cost = f'<img alt="{alt}" src="{source}">', FRAME
        else:
            html = f'<pre class="{output.kind}">{escape(_printed(output, language))}</pre>'
            cost = size(html)
        if not room.take(cost):
            break
        shown.append(html)
    return "".join(shown)


def _printed(output: Output, language: str) -> str:
    """The start and the end, as a terminal would have shown them."""
    lines = output.content.rstrip().split("\n")
    half = OUTPUT_LINES // 2
    if len(lines) > OUTPUT_LINES + 1:
        lines[half:-half] = [_lines_left_out(len(lines) - OUTPUT_LINES, language)]
    last_writes = (line.rstrip("\r").rpartition("\r")[2] for line in lines)
    return "\n".join(clip(_TERMINAL_COLOUR.sub("", line), LONGEST_LINE) for line in last_writes)


def _lines_left_out(count: int, language: str) -> str:
    return pick(say("page.lines_left_out", count=count), language)


def _prose(cell: Cell, room: _Room) -> str:

    if not cell.source.strip() or not room.take(FRAME):
        return ""
    source = clip(cell.source, LONGEST_PROSE)
    html = prose(source)
    # Source that shows as nothing is charged too, which bounds the time spent on it.
    return html if room.take(max(size(html), len(source))) else ""
