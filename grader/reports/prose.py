"""Students' markdown cells, made inert: no HTML of their own, no link and no image."""

import html
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup
from math_core import LatexError, LatexToMathML
from mdit_py_plugins.dollarmath import dollarmath_plugin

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
    return f"<code>{html.escape(latex)}</code>"


def _words_only(_renderer: object, tokens: Sequence[Token], index: int, *_: object) -> str:
    return html.escape(tokens[index].content)


def _minor_heading(_renderer: object, tokens: Sequence[Token], index: int, *_: object) -> str:
    return "<h4>" if tokens[index].nesting > 0 else "</h4>"


_MARKDOWN = MarkdownIt("commonmark", {"html": False}).enable("table")
_MARKDOWN.use(dollarmath_plugin, renderer=_formula, allow_labels=False, double_inline=True)
for _rule in ("link_open", "link_close", "image"):
    _MARKDOWN.add_render_rule(_rule, _words_only)
for _rule in ("heading_open", "heading_close"):
    _MARKDOWN.add_render_rule(_rule, _minor_heading)
